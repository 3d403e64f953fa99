//! The history for an issue or a chat message.

use std::io::{self, Write};

use super::wording::{self, FIGURE_HEADINGS, LATEST_HEADINGS};
use crate::evaluate::history::{ChangeState, History, HistoryChange};
use crate::report::markdown::{escape, table};

/// These keep the whole within what a forge takes as a comment.
const MAX_CHANGES: usize = 15;
const MAX_ROWS: usize = 10;

pub fn write(history: &History, out: &mut dyn Write) -> io::Result<()> {
    let (headline, reason) = (wording::headline(history), escape(&history.reason));
    writeln!(out, "## benchplan history: {headline}\n\n**{reason}**\n")?;
    for line in [wording::extent(history)].iter().chain(&wording::notes(history)) {
        writeln!(out, "- {}", escape(line))?;
    }
    for change in wording::worst_first(history).into_iter().take(MAX_CHANGES) {
        write_change(change, out)?;
    }
    write_rest(history.changes.len(), MAX_CHANGES, "change", out)?;

    writeln!(out, "\n### {}", escape(&wording::latest_totals(history)))?;
    let unusual = wording::unusual(history);
    if !unusual.is_empty() {
        writeln!(out)?;
        table(&LATEST_HEADINGS, unusual.iter().take(MAX_ROWS).map(wording::latest_cells), out)?;
    }
    write_rest(unusual.len(), MAX_ROWS, "figure", out)
}

fn write_change(change: &HistoryChange, out: &mut dyn Write) -> io::Result<()> {
    let (word, _) = wording::label(change.state);
    writeln!(out, "\n### {word}: {}\n", escape(&wording::what(change)))?;
    writeln!(out, "This is {}.", escape(&wording::when(change)))?;
    if change.state == ChangeState::Minor {
        return Ok(());
    }
    writeln!(out)?;
    table(&FIGURE_HEADINGS, change.figures.iter().take(MAX_ROWS).map(wording::figure_cells), out)?;
    write_rest(change.figures.len(), MAX_ROWS, "figure", out)?;
    if change.differences.is_empty() {
        return writeln!(out, "\nNothing else that the runs record changed.");
    }
    writeln!(out, "\nWhat else changed:\n")?;
    for difference in change.differences.iter().take(MAX_ROWS) {
        writeln!(out, "- {}", escape(&difference.to_string()))?;
    }
    write_rest(change.differences.len(), MAX_ROWS, "difference", out)
}

fn write_rest(count: usize, shown: usize, noun: &str, out: &mut dyn Write) -> io::Result<()> {
    wording::more(count, shown, noun).map_or(Ok(()), |rest| writeln!(out, "\n({rest})"))
}
