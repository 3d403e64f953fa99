//! The report as one HTML file. The markup is in `templates/`, and the code here chooses what to
//! show and lays out the charts. Charts are SVG, so they print; only the table of jobs needs a
//! script. Every part but that table has a bound on its size.

mod bars;
mod causes;
pub(super) mod chart;
pub(super) mod checklist;
mod failed_parts;
mod heat;
mod inventory;
mod job_table;
mod nodes;
pub(super) mod page;
mod pairs;
mod plotted;
mod soak;
mod sweeps;
mod topology;

use std::cmp::Reverse;
use std::io::{self, Write};

use minijinja::{Value, context};

use super::shown_verdict::ShownVerdict;
use super::skips;
use super::summary::{self, SUITE_HEADINGS};
use super::text::explanation;
use crate::model::names::clip;
use crate::model::{JudgedJob, Report};
use chart::draw_worst;
use plotted::PlottedJob;

/// The most failures, and the most warnings, that are explained above the charts.
const MAX_EXPLAINED: usize = 8;
const MAX_SUITES: usize = 200;
/// The most nodes whose GPUs and ports are listed one by one.
const MAX_LISTED_NODES: usize = 64;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let word = report.verdict.to_string().to_uppercase();
    let lines = [summary::totals(report), summary::setting(report)];
    let values = context! {
        title => format!("{word}: {}", report.plan),
        banner => page::banner(report.verdict, &word, &report.plan, lines),
        nodes => nodes::of(report),
        causes => causes::of(report),
        failures => explained(&summary::bad_jobs(report)),
        warnings => explained(&summary::warned_jobs(report)),
        skipped => Value::from_iter(skips::of_jobs(&report.jobs).iter().take(MAX_SUITES).map(|suite| [suite.title(), suite.why.clone()])),
        notes => &report.notes,
        chart_groups => charts(report)?,
        suites => suites(report),
        topology => topology::of(report),
        inventory => inventory::of(&report.inventory.nodes, MAX_LISTED_NODES),
    };
    page::write_streamed("report.html", values, out, |out| job_table::write_data(report, out))
}

fn charts(report: &Report) -> io::Result<[Value; 4]> {
    let plotted: Vec<PlottedJob> = report.jobs.iter().filter_map(PlottedJob::of).collect();
    let (swept, single) = sweeps::split(&plotted);
    Ok([
        draw_worst(heat::charts(report), "heat.html", "heat map")?,
        draw_worst(soak::charts(report), "soak.html", "soak")?,
        draw_worst(sweeps::charts(&swept), "sweep.html", "sweep")?,
        draw_worst(bars::charts(&single), "bars.html", "bar chart")?,
    ])
}

/// The first of `jobs` in full, taking turns among the suites so that a large one hides no other.
fn explained(jobs: &[&JudgedJob]) -> Value {
    let by_suite = summary::grouped(jobs.iter().map(|job| (&job.suite, *job)));
    let mut by_turns = Vec::new();
    for turn in 0..MAX_EXPLAINED {
        by_turns.extend(by_suite.iter().filter_map(|(_, jobs)| jobs.get(turn).copied()));
    }
    let shown = by_turns.into_iter().take(MAX_EXPLAINED).map(|job| {
        context! {
            verdict => ShownVerdict::of(job),
            name => &*job.name,
            hosts => (*job.name == *job.id).then(|| clip(&summary::hosts(&job.hosts), 40)),
            remark => summary::remark(job),
            explanation => explanation(job),
        }
    });
    context! {
        jobs => Value::from_iter(shown),
        left_out => jobs.len().saturating_sub(MAX_EXPLAINED),
    }
}

fn suites(report: &Report) -> Value {
    let mut suites = summary::suites(report);
    let left_out = suites.len().saturating_sub(MAX_SUITES);
    if left_out > 0 {
        suites.sort_by_key(|(verdict, _)| Reverse(*verdict));
    }
    let rows = suites.into_iter().take(MAX_SUITES).map(|(_, cells)| cells);
    context! { headings => SUITE_HEADINGS, rows => Value::from_iter(rows), left_out }
}
