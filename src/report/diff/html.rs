//! The diff as one HTML page, with each shift drawn against its noise.

use std::io::{self, Write};

use super::{difference_rows, figures, sides};
use crate::evaluate::compare::diff::{Change, Diff, JobDiff, Shift};
use crate::model::Verdict;
use crate::model::names::counted;
use crate::model::quantity::show_percent;
use crate::report::html::{Badge, Escaped, banner, page, table};

/// Rows in each table. The worst are first, and a browser is slow with many more.
const MAX_ROWS: usize = 2000;
/// Pixels on each side of a drawing's zero.
const HALF_WIDTH: f64 = 80.0;

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    page(&format!("benchplan diff: {}", diff.headline()), out, |out| {
        banner(diff.verdict, diff.headline(), &diff.totals(), &sides(diff), out)?;
        let (same, changed): (Vec<&JobDiff>, Vec<&JobDiff>) =
            diff.worst_first().into_iter().partition(|job| job.change == Change::Same);
        jobs("Jobs that changed, or may have", &changed, diff, out)?;
        if !diff.differences.is_empty() {
            writeln!(out, "<h2>What else changed</h2>")?;
            let rows = difference_rows(diff).map(|row| row.map(|cell| Escaped(cell).to_string()));
            table(&["What", "Before", "After", "Where"], rows.take(MAX_ROWS), out)?;
        }
        jobs("Jobs that are the same", &same, diff, out)?;
        writeln!(
            out,
            "<h2>How this was judged</h2><div class=\"card\"><p>A change is beyond both the minimum \
             effect of {} and the noise, allowing for the number of jobs. A job is the same only if \
             a loss of {} is ruled out. In the drawings, the grey band is what does not count as a \
             change, and the line is the 95% interval.</p>",
            show_percent(diff.rules.min_effect),
            show_percent(diff.rules.resolution)
        )?;
        diff.notes.iter().try_for_each(|note| writeln!(out, "<p>Note: {}.</p>", Escaped(note)))?;
        writeln!(out, "</div>")
    })
}

fn jobs(heading: &str, jobs: &[&JobDiff], diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let shown = &jobs[..jobs.len().min(MAX_ROWS)];
    let reach = |shift: &Shift| shift.loss.abs() + shift.uncertainty.unwrap_or(0.0);
    let widest = shown.iter().filter_map(|job| job.metrics.first()).map(reach).fold(0.0, f64::max);
    // One job that collapsed must not shrink all the others to nothing.
    let span = (1.1 * widest).clamp(0.03, 0.5);
    let row = |job: &&JobDiff| {
        let tone = match job.change {
            Change::Same | Change::Added => Verdict::Skip,
            change => change.verdict(),
        };
        let [before, after, shift] = figures(job).map(|cell| Escaped(cell).to_string());
        let draw = |shift: &Shift| drawing(shift, tone, diff.rules.min_effect, span);
        [
            Badge(tone, job.change).to_string(),
            format!(
                "<code>{}</code><p class=\"soft\">{}</p>",
                Escaped(&job.id),
                Escaped(&job.reason)
            ),
            before,
            after,
            shift,
            job.metrics.first().map(draw).unwrap_or_default(),
        ]
    };
    writeln!(out, "<h2>{heading}</h2>")?;
    let headings = ["Change", "Job", ">Before", ">After", ">Shift", ">← worse · better →"];
    table(&headings, shown.iter().map(row), out)?;
    match jobs.len() - shown.len() {
        0 => Ok(()),
        more => writeln!(out, "<p class=\"soft\">The JSON has {}.</p>", counted(more, "more job")),
    }
}

/// The shift as a dot, on an axis from a loss of `span` to a gain of `span`.
fn drawing(shift: &Shift, tone: Verdict, min_effect: f64, span: f64) -> String {
    let x = |gain: f64| (gain / span).clamp(-1.0, 1.0) * HALF_WIDTH;
    let band = x(shift.noise.unwrap_or(0.0).max(min_effect));
    let (gain, doubt) = (-shift.loss, shift.uncertainty.unwrap_or(0.0));
    let edge = HALF_WIDTH + 5.0;
    format!(
        "<svg class=\"{tone}\" width=\"{width}\" height=\"18\" viewBox=\"-{edge} 0 {width} 18\" aria-hidden=\"true\">\
         <path d=\"M-{band:.1} 2H{band:.1}V16H-{band:.1}z\" fill=\"var(--line)\"/>\
         <path d=\"M0 0V18\" stroke=\"var(--soft)\"/>\
         <path d=\"M{:.1} 9H{:.1}\" stroke=\"var(--tone)\" stroke-width=\"2\"/>\
         <circle cx=\"{:.1}\" cy=\"9\" r=\"3.5\" fill=\"var(--tone)\"/></svg>",
        x(gain - doubt),
        x(gain + doubt),
        x(gain),
        width = 2.0 * edge
    )
}
