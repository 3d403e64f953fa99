//! The diff for a terminal: a row for each job, then what else changed, then the verdict.

use std::io::{self, Write};

use super::cells::{figures, sides};
use crate::evaluate::compare::diff::{Change, Diff, JobDiff};
use crate::model::Verdict;
use crate::model::names::{clip, counted};
use crate::report::shown_verdict::ShownVerdict;
use crate::report::text::{JobColumns, one_line};

/// More unchanged jobs than this are counted, so that the others stand out.
const MAX_SAME: usize = 40;

pub fn write(diff: &Diff, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let paint = |verdict: Verdict, word: String| {
        ShownVerdict::from(verdict.max(Verdict::Pass)).paint(word, colour)
    };
    sides(diff).iter().try_for_each(|side| writeln!(out, "{}", one_line(side)))?;
    writeln!(out)?;

    let same = diff.summary[&Change::Same];
    let mut jobs = diff.worst_first();
    jobs.retain(|job| job.change != Change::Same || same <= MAX_SAME);
    let label_width = jobs.iter().map(|job| job.change.to_string().len()).max().unwrap_or(0);
    let columns = JobColumns::new(jobs.iter().map(|job| cells(job)), label_width + 2);
    for job in jobs {
        let (verdict, cells) = (job.change.verdict(), cells(job));
        let label = format!("{:label_width$}", job.change);
        let label = if verdict == Verdict::Pass { label } else { label.to_uppercase() };
        let line = match job.metrics.is_empty() {
            true => columns.row(&[cells[0].clone(), cells[3].clone()]),
            false => columns.row(&cells),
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
