//! What the reports for people all say of a run, as plain text.

use std::collections::HashMap;
use std::hash::Hash;

use super::shown_verdict::ShownVerdict;
use super::text::one_line;
use crate::evaluate::diagnose::explain_limit;
use crate::model::names::{clip, counted};
use crate::model::{Bound, JudgedJob, JudgedLimit, Report, Verdict, hostlist};

/// `items` by their keys, in the order in which the keys first come.
pub fn grouped<K: Eq + Hash + Clone, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for (key, item) in items {
        let at = *places.entry(key).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[at].1.push(item);
    }
    groups
}

/// "7 passed (2 with a warning), 1 failed, 0 errors, 0 skipped".
pub fn totals(report: &Report) -> String {
    let summary = report.summary;
    let unfinished =
        report.jobs.iter().filter(|job| !job.finished && job.verdict == Verdict::Error);
    format!(
        "{} passed{}, {} failed, {}{}, {} skipped",
        summary.pass,
        of_which(&[
            (summary.warnings, "with a warning"),
            (summary.unjudged, "not judged for speed")
        ]),
        summary.fail,
        counted(summary.error, "error"),
        of_which(&[(unfinished.count(), "unfinished")]),
        summary.skip
    )
}

/// The counts that are not zero, in brackets.
fn of_which(counts: &[(usize, &str)]) -> String {
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let said: Vec<String> = counts.map(|(count, what)| format!("{count} {what}")).collect();
    if said.is_empty() { String::new() } else { format!(" ({})", said.join(", ")) }
}

/// What a job that passed is warned of, if anything. Its finding adds where each limit is from.
fn warning(job: &JudgedJob) -> Option<String> {
    let missed = JudgedLimit::essential(&job.limits).filter(|limit| limit.held == Some(false));
    let misses = missed.map(|limit| explain_limit(limit, &job.metrics, job.soak.is_some()));
    job.has_warning().then(|| misses.collect::<Vec<_>>().join("; "))
}

/// The limits that a job met, its warning, or why it did not pass; then the codes of its findings.
pub fn remark(job: &JudgedJob) -> String {
    let mut remark = match (job.verdict, warning(job)) {
        (_, Some(warning)) => clip(&one_line(&warning), 160),
        (Verdict::Pass, None) if job.judged_for_speed => {
            let limits = limits(job);
            limits.strip_prefix("bandwidth ").unwrap_or(&limits).to_owned()
        }
        (Verdict::Pass, None) => "not judged for speed".into(),
        _ => clip(&one_line(job.short_reason()), 160),
    };
    if job.failed_on.is_some() && !remark.contains("`fail_on`") {
        remark += " (by `fail_on`)";
    }
    for finding in job.findings.iter().filter(|finding| Some(finding.code) != job.cause) {
        remark += &format!(" [{}]", finding.code.name());
    }
    remark
}

pub fn limits(job: &JudgedJob) -> String {
    JudgedLimit::essential(&job.limits).map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// The most common of some jobs' texts, each with its count if they differ.
pub fn most_common<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_TEXTS: usize = 2;
    let short = |text: &str| clip(&one_line(text), 160);
    let mut alike = grouped(texts.into_iter().map(|text| (text, ())));
    if let [(only, _)] = alike[..] {
        return short(only);
    }
    alike.sort_by_key(|(_, same)| std::cmp::Reverse(same.len()));
    let rest = alike.split_off(MAX_TEXTS.min(alike.len()));
    let mut said: Vec<String> = alike
        .iter()
        .map(|(text, same)| format!("{}: {}", counted(same.len(), "job"), short(text)))
        .collect();
    if let more @ 1.. = rest.iter().map(|(_, same)| same.len()).sum::<usize>() {
        said.push(counted(more, "other job"));
    }
    said.join(" | ")
}

/// "node[01-64]", cut short if the names share nothing.
pub fn hosts(names: &[String]) -> String {
    match names {
        [only] => only.clone(),
        _ => clip(&hostlist::compress(names), 200),
    }
}

/// The machines, the time and the commit, on one line.
pub fn setting(report: &Report) -> String {
    let nodes = &report.inventory.nodes;
    let names: Vec<String> = nodes.iter().map(|node| node.host.clone()).collect();
    let mut parts = vec![match nodes.len() {
        ..=1 => hosts(&names),
        count => format!("{count} nodes, {}", clip(&hosts(&names), 60)),
    }];
    if let Some(node) = nodes.iter().find(|node| !node.gpus.is_empty()) {
        let is_alike = nodes.iter().all(|other| other.gpu_summary() == node.gpu_summary());
        parts.push(match nodes.len() > 1 {
            true if is_alike => format!("{} each", node.gpu_summary()),
            true => counted(nodes.iter().map(|node| node.gpus.len()).sum(), "GPU"),
            false => node.gpu_summary(),
        });
    }
    parts.push(started(report));
    parts.extend(report.commit.iter().map(|commit| format!("commit {commit:.12}")));
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

pub fn started(report: &Report) -> String {
    let time = report.started.parse::<jiff::Timestamp>();
    time.map_or(report.started.clone(), |time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
}

/// The jobs that failed, then those that erred, then those that never finished.
pub fn bad_jobs(report: &Report) -> Vec<&JudgedJob> {
    let mut bad: Vec<&JudgedJob> =
        report.jobs.iter().filter(|job| job.verdict > Verdict::Pass).collect();
    bad.sort_by_key(|job| (job.verdict != Verdict::Fail, !job.finished));
    bad
}

pub fn warned_jobs(report: &Report) -> Vec<&JudgedJob> {
    report.jobs.iter().filter(|job| job.has_warning()).collect()
}

/// A heading that begins with `>` is for a column that is aligned right.
pub const SUITE_HEADINGS: [&str; 7] =
    ["Result", "Suite", ">Passed", ">Failed", ">Errors", ">Skipped", "Measured"];

/// A row for each suite, under `SUITE_HEADINGS`.
pub fn suites(report: &Report) -> Vec<(ShownVerdict, [String; 7])> {
    let by_suite = grouped(report.jobs.iter().map(|job| (&*job.suite, job)));
    by_suite.into_iter().map(|(suite, jobs)| suite_row(suite, &jobs)).collect()
}

fn suite_row(suite: &str, jobs: &[&JudgedJob]) -> (ShownVerdict, [String; 7]) {
    let count = |verdict: Verdict| match jobs.iter().filter(|job| job.verdict == verdict).count() {
        0 => String::new(),
        count => count.to_string(),
    };
    let [pass, fail, error, skip] =
        [Verdict::Pass, Verdict::Fail, Verdict::Error, Verdict::Skip].map(count);
    let verdict = ShownVerdict::worst(jobs.iter().copied());
    let has_passed = matches!(verdict, ShownVerdict::Pass | ShownVerdict::Warn);
    let mut measured = match range(jobs) {
        Some(range) => range,
        None if has_passed || verdict == ShownVerdict::Skip => String::new(),
        None => clip(&one_line(jobs[0].short_reason()), 160),
    };
    let warnings = jobs.iter().filter(|job| job.has_warning()).count();
    measured += &of_which(&[(warnings, "with a warning")]);
    if has_passed && !jobs.iter().any(|job| job.judged_for_speed) {
        measured += " (not judged for speed)";
    }
    (verdict, [verdict.to_string(), suite.into(), pass, fail, error, skip, measured.trim().into()])
}

/// "busbw 53 GB/s to 480 GB/s": the leading metric of the first job that has one, over all of them.
pub fn range(jobs: &[&JudgedJob]) -> Option<String> {
    let (job, (name, first)) = jobs.iter().find_map(|job| Some((job, job.leading_metric()?)))?;
    let unit = first.unit;
    let metrics =
        jobs.iter().filter_map(|job| job.metrics.get(name)).filter(|own| own.unit == unit);
    let values = metrics.map(|metric| metric.value);
    let notation = job.notation(name, unit);
    let low = notation.show(values.clone().reduce(f64::min)?);
    let high = notation.show(values.reduce(f64::max)?);
    Some(if low == high { format!("{name} {low}") } else { format!("{name} {low} to {high}") })
}

/// The hardest to meet of the limits on one side of a metric that can fail the job.
pub fn strictest(job: &JudgedJob, metric: &str, bound: Bound) -> Option<f64> {
    strictest_of(job.limits.iter().filter(|limit| limit.decides), metric, bound)
}

/// As `strictest`, of the limits that only warn.
pub fn strictest_warning(job: &JudgedJob, metric: &str, bound: Bound) -> Option<f64> {
    strictest_of(job.limits.iter().filter(|limit| !limit.decides), metric, bound)
}

fn strictest_of<'a>(
    limits: impl Iterator<Item = &'a JudgedLimit>,
    metric: &str,
    bound: Bound,
) -> Option<f64> {
    let limits = limits.filter(|limit| *limit.metric == *metric && limit.bound == bound);
    let values = limits.filter_map(|limit| limit.value);
    match bound {
        Bound::Min => values.reduce(f64::max),
        Bound::Max => values.reduce(f64::min),
    }
}
