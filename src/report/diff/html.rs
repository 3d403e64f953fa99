//! The diff as one HTML page, with each shift drawn against its noise.

use std::io::{self, Write};

use minijinja::{Value, context};

use super::cells::{difference_rows, figures, place, sides};
use crate::evaluate::compare::diff::{Diff, JobChange, JobDiff, Shift};
use crate::model::names::counted;
use crate::model::quantity::show_percent;
use crate::model::{DiffRules, Verdict};
use crate::report::html::page;

/// Rows in each table. The worst are first, and a browser is slow with many more.
const MAX_ROWS: usize = 2000;
/// Pixels on each side of a drawing's zero. The picture in `diff.html` adds a margin of 5.
const HALF_WIDTH: f64 = 80.0;

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let (same, changed): (Vec<&JobDiff>, Vec<&JobDiff>) =
        diff.worst_first().into_iter().partition(|job| job.change == JobChange::Same);
    let values = context! {
        title => format!("benchplan diff: {}", diff.headline()),
        banner => page::banner(diff.verdict, diff.headline(), &diff.totals(), sides(diff)),
        changed => job_table(&changed, diff.rules),
        differences => Value::from_iter(difference_rows(diff).take(MAX_ROWS)),
        same => job_table(&same, diff.rules),
        min_effect => show_percent(diff.rules.min_effect),
        resolution => show_percent(diff.rules.resolution),
        notes => &diff.notes,
    };
    out.write_all(page::render("diff.html", values)?.as_bytes())
}

fn job_table(jobs: &[&JobDiff], rules: DiffRules) -> Value {
    let shown = &jobs[..jobs.len().min(MAX_ROWS)];
    let reach = |shift: &Shift| shift.loss.abs() + shift.uncertainty.unwrap_or(0.0);
    let widest = shown.iter().filter_map(|job| job.metrics.first()).map(reach).fold(0.0, f64::max);
    // One job that collapsed must not shrink all the others to nothing.
    let span = (1.1 * widest).clamp(0.03, 0.5);
    let rows = shown.iter().map(|job| {
        let colour = match job.change {
            JobChange::Same | JobChange::Added | JobChange::Ignored => Verdict::Skip,
            JobChange::Inconclusive => Verdict::Error,
            change => change.verdict(rules),
        };
        context! {
            colour,
            change => job.change.to_string(),
            test => job.id.test(),
            place => place(job),
            reason => &*job.reason,
            figures => figures(job),
            drawing => job.metrics.first().map(|shift| drawing(shift, rules.min_effect, span)),
        }
    });
    let left_out = jobs.len() - shown.len();
    context! {
        rows => Value::from_iter(rows),
        left_out => (left_out > 0).then(|| counted(left_out, "more job")),
    }
}

/// Where the shift, its interval and the band of noise lie, on an axis from a loss of `span` to a
/// gain of `span`.
fn drawing(shift: &Shift, min_effect: f64, span: f64) -> Value {
    let x = |gain: f64| (gain / span).clamp(-1.0, 1.0) * HALF_WIDTH;
    let (gain, uncertainty) = (-shift.loss, shift.uncertainty.unwrap_or(0.0));
    context! {
        band => x(shift.noise.unwrap_or(0.0).max(min_effect)),
        low => x(gain - uncertainty),
        high => x(gain + uncertainty),
        dot => x(gain),
    }
}
