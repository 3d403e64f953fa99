//! The diff for a terminal: the verdict, a row for each test, and what else changed.

use std::io::{self, Write};

use super::cells::sides;
use super::rows::{DiffRow, rows};
use crate::evaluate::compare::diff::Diff;
use crate::model::Verdict;
use crate::model::names::{clip, counted};
use crate::report::shown_verdict::ShownVerdict;
use crate::report::text::{JobColumns, one_line};

/// The most rows of one kind of change. With more unchanged rows than this, none is shown.
const MAX_ROWS: usize = 40;
/// After more lines than this, the verdict has left the screen, and is printed again.
const ONE_SCREEN: usize = 20;

pub fn write(diff: &Diff, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let headline = paint(diff.verdict, diff.headline().to_uppercase(), colour);
    let verdict = format!("{headline}: {}", diff.totals());
    let changed =
        diff.differences.iter().map(|change| format!("  {}", one_line(&change.to_string())));
    let heading = (!diff.differences.is_empty()).then(|| "What else changed:".to_owned());
    let paragraphs: [Vec<String>; 3] = [
        job_lines(diff, colour),
        heading.into_iter().chain(changed).collect(),
        diff.notes.iter().map(|note| format!("note: {}", one_line(note))).collect(),
    ];

    writeln!(out, "{verdict}")?;
    sides(diff).iter().try_for_each(|side| writeln!(out, "{}", one_line(side)))?;
    for lines in paragraphs.iter().filter(|lines| !lines.is_empty()) {
        writeln!(out, "\n{}", lines.join("\n"))?;
    }
    if paragraphs.iter().map(Vec::len).sum::<usize>() > ONE_SCREEN {
        writeln!(out, "\n{verdict}")?;
    }
    Ok(())
}

fn paint(verdict: Verdict, word: String, colour: bool) -> String {
    ShownVerdict::from(verdict.max(Verdict::Pass)).paint(word, colour)
}

fn job_lines(diff: &Diff, colour: bool) -> Vec<String> {
    let mut rows = rows(diff);
    rows.sort_by_key(DiffRow::is_routine);
    let kinds = rows.chunk_by(|a, b| (a.change, a.is_routine()) == (b.change, b.is_routine()));
    let split = kinds.map(|kind| match kind[0].is_routine() && kind.len() > MAX_ROWS {
        true => kind.split_at(0),
        false => kind.split_at(kind.len().min(MAX_ROWS)),
    });
    let kinds: Vec<(&[DiffRow], &[DiffRow])> = split.collect();
    let all_shown = || kinds.iter().flat_map(|(shown, _)| *shown);
    let width = all_shown().map(|row| row.change.to_string().len()).max().unwrap_or(0);
    let columns = JobColumns::new(all_shown().map(cells), width + 2);
    let label = |row: &DiffRow| {
        paint(row.change.verdict(diff.rules), format!("{:width$}", row.label(diff.rules)), colour)
    };

    let mut lines = Vec::new();
    for (shown, hidden) in &kinds {
        for row in *shown {
            let mut cells = cells(row).to_vec();
            if cells[2].is_empty() {
                cells.drain(2..4);
            }
            lines.push(format!("{}  {}", label(row), columns.row(&cells)));
        }
        if let Some(first) = hidden.first() {
            let noun = if shown.is_empty() { "job" } else { "more job" };
            let jobs = counted(hidden.iter().map(|row| row.jobs).sum(), noun);
            lines.push(format!("{}  {jobs}, which --format json lists", label(first)));
        }
    }
    lines
}

/// The test, the place, the figures, the shift and the reason.
fn cells(row: &DiffRow) -> [String; 5] {
    let [before, after, shift] = row.figures.clone();
    let figures = if after.is_empty() { after } else { format!("{before} -> {after}") };
    [row.test.clone(), clip(&row.place, 69), figures, shift, clip(&row.reason, 240)]
}
