//! The diff for a merge request: the verdict, then the jobs that changed.

use std::io::{self, Write};

use super::cells::{difference_rows, figures, sides};
use crate::evaluate::compare::diff::{Change, Diff, JobDiff};
use crate::model::Verdict;
use crate::model::names::{clip, counted};
use crate::report::markdown::{escape, table};

/// Rows in each table, which keeps the whole within what a forge takes as a comment.
const MAX_ROWS: usize = 50;

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "## benchplan diff: {}\n\n**{}**\n", diff.headline(), diff.totals())?;
    for line in sides(diff).iter().chain(&diff.notes) {
        writeln!(out, "- {}", escape(line))?;
    }
    let (same, changed): (Vec<&JobDiff>, Vec<&JobDiff>) =
        diff.worst_first().into_iter().partition(|job| job.change == Change::Same);
    if !changed.is_empty() {
        jobs(&changed, out)?;
    }
    if !diff.differences.is_empty() {
        writeln!(out, "\n### What else changed\n")?;
        table(&["what", "before", "after", "where"], difference_rows(diff).take(MAX_ROWS), out)?;
        rest(diff.differences.len(), out)?;
    }
    if !same.is_empty() {
        writeln!(out, "\n<details><summary>The same: {}</summary>", counted(same.len(), "job"))?;
        jobs(&same, out)?;
        writeln!(out, "\n</details>")?;
    }
    Ok(())
}

fn jobs(jobs: &[&JobDiff], out: &mut dyn Write) -> io::Result<()> {
    let row = |job: &&JobDiff| {
        let change = match job.change.verdict() {
            Verdict::Pass => job.change.to_string(),
            _ => job.change.to_string().to_uppercase(),
        };
        let [before, after, shift] = figures(job);
        [change, clip(&job.id, 200), before, after, shift, clip(&job.reason, 200)]
    };
    writeln!(out)?;
    let headings = ["change", "job", ">before", ">after", ">shift", "why"];
    table(&headings, jobs.iter().take(MAX_ROWS).map(row), out)?;
    rest(jobs.len(), out)
}

fn rest(rows: usize, out: &mut dyn Write) -> io::Result<()> {
    match rows.saturating_sub(MAX_ROWS) {
        0 => Ok(()),
        more => writeln!(out, "\nThe JSON has {more} more."),
    }
}
