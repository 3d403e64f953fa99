//! The diff for a merge request: the verdict, then the jobs that changed.

use std::io::{self, Write};

use super::cells::{difference_rows, sides};
use super::rows::{DiffRow, rows};
use crate::evaluate::compare::diff::Diff;
use crate::model::names::{clip, counted};
use crate::report::markdown::{escape, table};

/// Rows in each table, which keeps the whole within what a forge takes as a comment.
const MAX_ROWS: usize = 50;

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## benchplan diff: {}\n\n**{}**\n", diff.headline(), diff.totals())?;
    for line in sides(diff).iter().chain(&diff.notes) {
        writeln!(out, "- {}", escape(line))?;
    }
    let (same, changed): (Vec<DiffRow>, Vec<DiffRow>) =
        rows(diff).into_iter().partition(DiffRow::is_routine);
    if !changed.is_empty() {
        jobs(&changed, diff, out)?;
    }
    if !diff.differences.is_empty() {
        writeln!(out, "\n### What else changed\n")?;
        table(&["what", "before", "after", "where"], difference_rows(diff).take(MAX_ROWS), out)?;
        rest(diff.differences.len(), out)?;
    }
    if !same.is_empty() {
        writeln!(
            out,
            "\n<details><summary>The same: {}</summary>",
            counted(same.iter().map(|row| row.jobs).sum(), "job")
        )?;
        jobs(&same, diff, out)?;
        writeln!(out, "\n</details>")?;
    }
    Ok(())
}

fn jobs(rows: &[DiffRow], diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let cells = |row: &DiffRow| {
        let [before, after, shift] = row.figures.clone();
        let [test, place, reason] =
            [&row.test, &row.place, &row.reason].map(|text| clip(text, 200));
        [row.label(diff.rules), test, place, before, after, shift, reason]
    };
    writeln!(out)?;
    let headings = ["change", "test", "where", ">before", ">after", ">shift", "why"];
    table(&headings, rows.iter().take(MAX_ROWS).map(cells), out)?;
    rest(rows.len(), out)
}

fn rest(rows: usize, out: &mut dyn Write) -> io::Result<()> {
    match rows.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "\nThe JSON has the {} that did not fit.", counted(more, "row")),
    }
}
