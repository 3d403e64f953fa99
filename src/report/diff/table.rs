//! The diff for a terminal: a row for each job, then what else changed, then the verdict.

use std::io::{self, Write};

use super::{figures, sides};
use crate::evaluate::compare::diff::{Change, Diff, JobDiff};
use crate::model::Verdict;
use crate::model::names::{clip, counted};
use crate::report::text::{self, one_line};

/// More unchanged jobs than this are counted, so that the others stand out.
const MAX_SAME: usize = 40;

pub fn write(diff: &Diff, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let paint = |verdict: Verdict, word: String| match verdict {
        _ if !colour => word,
        Verdict::Fail => format!("\x1b[1;31m{word}\x1b[0m"),
        Verdict::Error => format!("\x1b[1;33m{word}\x1b[0m"),
        Verdict::Pass | Verdict::Skip => format!("\x1b[32m{word}\x1b[0m"),
    };
    sides(diff).iter().try_for_each(|side| writeln!(out, "{}", one_line(side)))?;
    writeln!(out)?;

    let same = diff.summary[&Change::Same];
    let mut jobs = diff.worst_first();
    jobs.retain(|job| job.change != Change::Same || same <= MAX_SAME);
    let widths = text::widths(jobs.iter().map(|job| cells(job)));
    let label_width = jobs.iter().map(|job| job.change.to_string().len()).max().unwrap_or(0);
    for job in jobs {
        let (verdict, cells) = (job.change.verdict(), cells(job));
        let label = format!("{:label_width$}", job.change);
        let label = if verdict == Verdict::Pass { label } else { label.to_uppercase() };
        let line = match job.metrics.is_empty() {
            true => text::row(&[cells[0].clone(), cells[3].clone()], &[widths[0], 0]),
            false => text::row(&cells, &widths),
        };
        writeln!(out, "{}  {line}", paint(verdict, label))?;
    }
    if same > MAX_SAME {
        writeln!(out, "{} are the same; the JSON lists them", counted(same, "job"))?;
    }

    if !diff.differences.is_empty() {
        writeln!(out, "\nWhat else changed:")?;
    }
    for difference in &diff.differences {
        writeln!(out, "  {}", one_line(&difference.to_string()))?;
    }
    writeln!(out)?;
    diff.notes.iter().try_for_each(|note| writeln!(out, "note: {}", one_line(note)))?;
    writeln!(out, "{}: {}", paint(diff.verdict, diff.headline().to_uppercase()), diff.totals())
}

/// The id, the figures, the shift and the reason.
fn cells(job: &JobDiff) -> [String; 4] {
    let [before, after, shift] = figures(job);
    [job.id.to_string(), format!("{before} -> {after}"), shift, clip(&job.reason, 200)]
}
