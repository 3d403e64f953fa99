//! The history as one HTML page: the changes, the latest run, and a trend for each test.

use std::io::{self, Write};

use minijinja::{Value, context};

use super::chart;
use super::wording::{self, FIGURE_HEADINGS, LATEST_HEADINGS, more};
use crate::evaluate::history::{ChangeState, History, HistoryChange, TestTrend};
use crate::model::quantity::show_percent;
use crate::report::html::page;

/// The worst are first, and a browser is slow with many more.
const MAX_CHANGES: usize = 100;
const MAX_ROWS: usize = 200;
const MAX_CHARTS: usize = 300;
/// Only a loss that holds, with at most this many figures, has them unfolded.
const MAX_OPEN_ROWS: usize = 8;

pub fn write(history: &History, out: &mut dyn Write) -> io::Result<()> {
    let mut trends: Vec<&TestTrend> = history.trends.iter().collect();
    trends.sort_by_key(|trend| {
        let worst = trend.marks.iter().map(|(_, state)| *state).min();
        (worst.is_none(), worst)
    });
    let draw = |trend: &&TestTrend| {
        page::render("trend.html", chart::lay_out(trend, &history.runs))
            .map(Value::from_safe_string)
    };
    let charts = trends.iter().take(MAX_CHARTS).map(draw).collect::<io::Result<Vec<_>>>()?;
    let changes = wording::worst_first(history).into_iter().take(MAX_CHANGES).map(change_card);
    let (headline, unusual) = (wording::headline(history), wording::unusual(history));
    let lines = [wording::extent(history), wording::latest_totals(history)];
    let values = context! {
        title => format!("benchplan history: {headline}"),
        banner => page::banner(history.verdict, headline, &history.reason, lines),
        changes => Value::from_iter(changes),
        more_changes => more(history.changes.len(), MAX_CHANGES, "change"),
        figure_headings => FIGURE_HEADINGS,
        latest_headings => LATEST_HEADINGS,
        unusual => Value::from_iter(unusual.iter().take(MAX_ROWS).map(wording::latest_cells)),
        more_unusual => more(unusual.len(), MAX_ROWS, "figure"),
        charts_left_out => trends.len() - charts.len(),
        charts,
        min_effect => show_percent(history.min_effect),
        notes => wording::notes(history),
    };
    out.write_all(page::render("history.html", values)?.as_bytes())
}

fn change_card(change: &HistoryChange) -> Value {
    let (word, colour) = wording::label(change.state);
    let figures = change.figures.iter().take(MAX_ROWS).map(wording::figure_cells);
    let differences = change.differences.iter().take(MAX_ROWS).map(ToString::to_string);
    context! {
        word,
        colour,
        what => wording::what(change),
        when => wording::when(change),
        figures => Value::from_iter(figures),
        is_open => change.state == ChangeState::Holds && change.figures.len() <= MAX_OPEN_ROWS,
        more_figures => more(change.figures.len(), MAX_ROWS, "figure"),
        differences => Value::from_iter(differences),
    }
}
