//! One test over the runs: the median and range of its places, the places that changed, and a mark
//! at each change.

use std::fmt::Write;

use minijinja::{Value, context};

use super::wording::{date, dated, label, location};
use crate::evaluate::history::{HistoryRun, TestTrend};
use crate::report::html::chart::{MAX_SERIES, RIGHT};

/// The plot's edges, within a picture of 560 by 200. The left margin holds figures with their units.
const LEFT: f64 = 104.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = 172.0;
const MAX_DATES: usize = 5;
/// The axis spans at least this share of the figures, so that steady ones look steady.
const MIN_SPAN: f64 = 0.02;

/// The values for `trend.html`.
pub fn lay_out(trend: &TestTrend, runs: &[HistoryRun]) -> Value {
    let [low, high] = axis(trend);
    let x = |run: f64| LEFT + (RIGHT - LEFT) * run / (runs.len() - 1).max(1) as f64;
    let y = |figure: f64| BOTTOM - (BOTTOM - TOP) * (figure - low) / (high - low);
    let path = |figures: &mut dyn Iterator<Item = (usize, f64)>| {
        let mut path = String::new();
        for (run, figure) in figures {
            let command = if path.is_empty() { 'M' } else { 'L' };
            let _ = write!(path, "{command}{:.1} {:.1}", x(run as f64), y(figure));
        }
        // A line of no length still shows its round end, so a single run is a dot.
        path + "h0"
    };
    let column = |at: usize| trend.ranges.iter().map(move |(run, range)| (*run, range[at]));

    let places = trend.changed.iter().take(MAX_SERIES).filter(|_| trend.places > 1);
    let places = places.map(|place| {
        context! {
            end => place.figures.last().map(|(run, figure)| [x(*run as f64), y(*figure)]),
            name => location(&place.parts),
            word => label(place.state).0,
            path => path(&mut place.figures.iter().copied()),
        }
    });
    let marks = trend.marks.iter().map(|(index, state)| {
        let ((word, colour), run) = (label(*state), &runs[*index]);
        let title = format!("{word} at {}", dated(&run.run, &run.started));
        context! { x => x(*index as f64 - 0.5), colour, title }
    });
    let figure_ticks = [low, low.midpoint(high), high]
        .map(|figure| context! { y => y(figure), label => trend.unit.show(figure) });
    let dates = (0..runs.len()).step_by((runs.len() - 1).div_ceil(MAX_DATES - 1).max(1));
    let date_ticks =
        dates.map(|run| context! { x => x(run as f64), label => date(&runs[run].started) });
    context! {
        title => &*trend.test,
        metric => &*trend.metric,
        place_count => trend.places,
        left => LEFT,
        right => RIGHT,
        top => TOP,
        bottom => BOTTOM,
        band => path(&mut column(0).chain(column(2).rev())),
        median => path(&mut column(1)),
        places => Value::from_iter(places),
        marks => Value::from_iter(marks),
        figure_ticks,
        date_ticks => Value::from_iter(date_ticks),
    }
}

/// The ends of the vertical axis. It does not begin at zero, where a loss of 2% would not show.
fn axis(trend: &TestTrend) -> [f64; 2] {
    let low = trend.ranges.iter().map(|(_, range)| range[0]).fold(f64::INFINITY, f64::min);
    let high = trend.ranges.iter().map(|(_, range)| range[2]).fold(f64::NEG_INFINITY, f64::max);
    let middle = low.midpoint(high);
    let span = (1.1 * (high - low)).max(MIN_SPAN * middle.abs());
    let half = if span > 0.0 { span / 2.0 } else { 1.0 };
    [(middle - half).max(if low < 0.0 { f64::NEG_INFINITY } else { 0.0 }), middle + half]
}
