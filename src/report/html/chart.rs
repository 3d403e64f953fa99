//! What all charts share.

use std::cmp::Reverse;
use std::io;

use minijinja::{Value, context};

use super::page::render;
use crate::report::shown_verdict::ShownVerdict;

/// The most charts of one kind that are drawn.
const MAX_CHARTS: usize = 12;
/// For lines. Red and amber are kept for verdicts.
pub const COLOURS: [&str; 8] =
    ["#2563c9", "#0e9488", "#8250c8", "#5a8f1c", "#c2559c", "#48566a", "#38a3dc", "#8a6d3b"];
/// The left and right edges of a plot, within a picture that is 560 wide.
pub const LEFT: f64 = 48.0;
pub const RIGHT: f64 = 534.0;

/// A chart that is laid out only if it is shown.
pub struct Chart<'a> {
    /// The worst verdict in it.
    pub verdict: ShownVerdict,
    /// Gives the values for the chart's template.
    pub lay_out: Box<dyn Fn() -> Value + 'a>,
}

/// Draws charts of one kind. If there are too many, the passing ones are left out first.
pub fn draw_worst(mut charts: Vec<Chart>, template: &str, noun: &str) -> io::Result<Value> {
    charts.sort_by_key(|chart| Reverse(chart.verdict.max(ShownVerdict::Pass)));
    let mut drawn = Vec::new();
    for chart in charts.iter().take(MAX_CHARTS) {
        drawn.push(Value::from_safe_string(render(template, (chart.lay_out)())?));
    }
    Ok(context! { noun, left_out => charts.len() - drawn.len(), drawn })
}
