//! The history for a terminal: each change, then the latest figures that are not normal, then the
//! verdict.

use std::io::{self, Write};

use super::wording::{self, more};
use crate::evaluate::history::{ChangeState, History, HistoryChange};
use crate::report::shown_verdict::ShownVerdict;
use crate::report::text::{one_line, row, widths};

const MAX_CHANGES: usize = 20;
const MAX_MINOR_CHANGES: usize = 3;
/// Rows under one change.
const MAX_FIGURES: usize = 4;
const MAX_DIFFERENCES: usize = 12;
const MAX_UNUSUAL: usize = 10;

pub fn write(history: &History, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", one_line(&wording::extent(history)))?;
    let changes = wording::worst_first(history);
    let serious = changes.partition_point(|change| change.state != ChangeState::Minor);
    let shown = MAX_CHANGES.min(serious + MAX_MINOR_CHANGES);
    for change in changes.iter().take(shown) {
        write_change(change, colour, out)?;
    }
    if let Some(rest) = more(changes.len(), shown, "change") {
        writeln!(out, "\n{rest}")?;
    }

    writeln!(out, "\n{}", one_line(&wording::latest_totals(history)))?;
    let unusual = wording::unusual(history);
    let cells = |figure| {
        let mut cells = wording::latest_cells(figure);
        if !cells[5].is_empty() {
            cells[5].insert_str(0, "normal: ");
        }
        cells
    };
    write_rows(unusual.iter().take(MAX_UNUSUAL).map(cells).collect(), out)?;
    write_indented(more(unusual.len(), MAX_UNUSUAL, "figure"), out)?;

    writeln!(out)?;
    for note in wording::notes(history) {
        writeln!(out, "note: {}", one_line(&note))?;
    }
    let headline = wording::headline(history).to_uppercase();
    let headline = ShownVerdict::from(history.verdict).paint(headline, colour);
    writeln!(out, "{headline}: {}", one_line(&history.reason))
}

fn write_change(change: &HistoryChange, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let (word, verdict) = wording::label(change.state);
    let label = verdict.paint(word.into(), colour);
    writeln!(out, "\n{label}  {}", one_line(&wording::what(change)))?;
    write_indented([wording::when(change)], out)?;
    if change.state == ChangeState::Minor {
        return Ok(());
    }
    let cells = |figure| {
        let [test, place, before, after, shift] = wording::figure_cells(figure);
        [test, place, format!("{before} -> {after}"), shift]
    };
    write_rows(change.figures.iter().take(MAX_FIGURES).map(cells).collect(), out)?;
    write_indented(more(change.figures.len(), MAX_FIGURES, "figure"), out)?;
    if change.differences.is_empty() {
        return write_indented(["Nothing else that the runs record changed.".into()], out);
    }
    let differences = change.differences.iter().take(MAX_DIFFERENCES).map(ToString::to_string);
    let rest = more(change.differences.len(), MAX_DIFFERENCES, "difference");
    write_indented(["What else changed:".into()], out)?;
    write_indented(differences.chain(rest).map(|line| format!("  {line}")), out)
}

fn write_rows<const N: usize>(rows: Vec<[String; N]>, out: &mut dyn Write) -> io::Result<()> {
    let widths = widths(&rows);
    write_indented(rows.iter().map(|cells| row(cells, &widths)), out)
}

fn write_indented(lines: impl IntoIterator<Item = String>, out: &mut dyn Write) -> io::Result<()> {
    lines.into_iter().try_for_each(|line| writeln!(out, "  {}", one_line(&line)))
}
