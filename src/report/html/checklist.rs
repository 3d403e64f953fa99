//! The page that a vendor hands over, to print and sign.

use std::collections::HashSet;
use std::io::{self, Write};

use minijinja::{Value, context};

use super::{causes, inventory, nodes, page};
use crate::model::names::{clip, counted};
use crate::model::{Check, JudgedJob, Report, Verdict, hostlist};

use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary::{self, grouped};

/// In a run of more jobs than this, passes that differ only in their place share a row.
const MAX_ROWS: usize = 1000;
/// Failures never share a row, so rows have no bound and are rendered this many at a time.
const ROWS_AT_A_TIME: usize = 500;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let word = report.verdict.to_string().to_uppercase();
    let title = format!("Acceptance checklist: {}", report.plan);
    let lines = [summary::totals(report), summary::setting(report)];
    let command = shlex::try_join(report.command.iter().map(String::as_str)).unwrap_or_default();
    let values = context! {
        banner => page::banner(report.verdict, &word, &title, lines),
        title,
        plan => &report.plan,
        plan_hash => report.plan_hash.as_deref(),
        command,
        started => summary::started(report),
        version => &report.benchplan,
        footer => footer(report, &word),
        nodes => nodes::of(report),
        node_totals => crate::report::nodes::totals(report).trim_start_matches("nodes: "),
        causes => causes::of(report),
        notes => &report.notes,
        retries => retries(report),
        gaps => gaps(report),
        inventory => inventory::of(&report.inventory.nodes, usize::MAX),
    };
    page::write_streamed("checklist.html", values, out, |out| write_items(report, out))
}

/// What ties each printed sheet to the run. It stands in a style sheet, where HTML's escapes do not
/// work, so it has only characters that need none.
fn footer(report: &Report, verdict: &str) -> String {
    let mut footer = format!("{verdict}: {}, {}", clip(&report.plan, 40), summary::started(report));
    footer.extend(report.plan_hash.iter().map(|hash| format!(", plan SHA-256 {hash:.16}")));
    footer.replace(|c: char| !c.is_alphanumeric() && !" .,:-_".contains(c), "_")
}

fn retries(report: &Report) -> Vec<String> {
    let again = report.jobs.iter().filter(|job| job.attempts > 1);
    let line = |(attempts, jobs): (usize, Vec<&str>)| match jobs.len() {
        count if count == report.jobs.len() && count > 1 => format!("Every job, {attempts} times."),
        _ => format!("{attempts} times, judged by the median: {}", jobs.join(", ")),
    };
    grouped(again.map(|job| (job.attempts, &*job.name))).into_iter().map(line).collect()
}

/// What a reader must not take the verdict to say.
fn gaps(report: &Report) -> Vec<String> {
    let mut gaps = Vec::new();
    for job in &report.jobs {
        let gap = match job.verdict {
            Verdict::Skip => format!("skipped: {}", job.reason),
            Verdict::Pass if !job.judged_for_speed && job.limits.is_empty() => {
                "with no limit, so not judged for speed".into()
            }
            Verdict::Pass if !job.judged_for_speed => {
                "with no limit that could fail, so not judged for speed".into()
            }
            _ if !job.finished => "not finished".into(),
            _ => continue,
        };
        gaps.push(((&job.suite, gap), job));
    }
    for job in report.jobs.iter().filter(|job| job.verdict == Verdict::Pass && !job.verified) {
        gaps.push(((&job.suite, "whose data was not checked".into()), job));
    }
    let lines = grouped(gaps)
        .into_iter()
        .map(|((suite, gap), jobs)| format!("{suite}: {} {gap}", counted(jobs.len(), "job")));
    lines.chain(unmeasured_parts(report)).collect()
}

/// The GPUs and ports on which no job that gave a figure was placed.
fn unmeasured_parts(report: &Report) -> Vec<String> {
    let (mut gpus, mut nics) = (HashSet::new(), HashSet::new());
    let measured = report.jobs.iter().filter(|job| !job.metrics.is_empty());
    for rank in measured.flat_map(|job| job.ranks.iter()) {
        gpus.extend(rank.gpus.iter().map(|gpu| (rank.binding.node, *gpu)));
        nics.extend(rank.binding.nic.map(|nic| (rank.binding.node, nic)));
    }
    let idle = (0..).zip(&report.inventory.nodes).map(|(index, node)| {
        let idle_gpus = (0..node.gpus.len() as u32).filter(|gpu| !gpus.contains(&(index, *gpu)));
        let idle_nics = node.network_ports().filter(|nic| !nics.contains(&(index, *nic)));
        let mut parts: Vec<String> = idle_gpus.map(|gpu| format!("gpu{gpu}")).collect();
        parts.extend(idle_nics.map(|nic| format!("nic{nic} ({})", node.nics[nic as usize].name)));
        (parts.join(", "), node.host.clone())
    });
    let alike = grouped(idle.filter(|(parts, _)| !parts.is_empty()));
    let line = |(parts, hosts): (String, Vec<String>)| {
        format!("No job was placed on {parts} of {}", hostlist::compress(&hosts))
    };
    alike.into_iter().map(line).collect()
}

/// The rows of the table of items: the checks, and then the jobs.
fn write_items(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let is_large = report.jobs.len() + report.checks.len() > MAX_ROWS;
    let checks = grouped(report.checks.iter().map(|check| {
        let is_folded = is_large && check.verdict == Verdict::Pass;
        (if is_folded { check.name() } else { &check.id }, check)
    }));
    let jobs = grouped(report.jobs.iter().map(|job| {
        let is_folded = is_large && ShownVerdict::of(job) == ShownVerdict::Pass;
        let name = if is_folded { job.id.test() } else { &job.id };
        ((name, summary::limits(job)), job)
    }));
    let checks = checks.into_iter().map(|(name, checks)| match checks[..] {
        [only] => check_item(&only.with_host(&report.inventory), &checks),
        _ => check_item(name, &checks),
    });
    let jobs = jobs.into_iter().map(|((name, limits), jobs)| job_item(name, limits, &jobs));
    let mut items = checks.chain(jobs).peekable();
    while items.peek().is_some() {
        let items = Value::from_iter(items.by_ref().take(ROWS_AT_A_TIME));
        out.write_all(page::render("checklist_items.html", context! { items })?.as_bytes())?;
    }
    Ok(())
}

/// A row, in the order of the columns: the item, where, the requirement, the result and the verdict.
fn item(name: &str, place: String, required: &str, measured: &str, verdict: ShownVerdict) -> Value {
    Value::from((name, place, required, measured, verdict))
}

fn check_item(name: &str, checks: &[&Check]) -> Value {
    let worst = checks.iter().max_by_key(|check| check.verdict).unwrap_or(&checks[0]);
    let place = if checks.len() > 1 { counted(checks.len(), "node") } else { String::new() };
    // A reason reads like "expected 8 GPUs, and node1 has 7".
    let (required, found) = worst.reason.split_once(", ").unwrap_or(("", &worst.reason));
    item(name, place, required, found.trim_start_matches("and "), worst.verdict.into())
}

fn job_item(name: &str, limits: String, jobs: &[&JudgedJob]) -> Value {
    let required = if limits.is_empty() { "none" } else { &limits };
    let verdict = ShownVerdict::worst(jobs.iter().copied());
    let [job] = jobs else {
        let range = summary::range(jobs).unwrap_or_default();
        return item(name, counted(jobs.len(), "place"), required, &range, verdict);
    };
    let mut measured = vec![job.figures()];
    if verdict != ShownVerdict::Pass {
        measured.push(summary::remark(job));
    }
    measured.retain(|text| !text.is_empty());
    item(&job.name, summary::hosts(&job.hosts), required, &measured.join("; "), verdict)
}
