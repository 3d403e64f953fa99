//! The table of jobs. They are data in the page, and a script shows one page of them at a time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use crate::model::{Check, Dimension, JudgedJob, Report, Verdict};
use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary;
use crate::report::text::{explanation, printable};

/// Texts that many jobs share, each kept once and known by its number.
#[derive(Default)]
struct SharedTexts(HashMap<String, usize>);

impl SharedTexts {
    fn number(&mut self, text: String) -> usize {
        let next = self.0.len();
        *self.0.entry(text).or_insert(next)
    }

    fn in_order(&self) -> Vec<std::borrow::Cow<'_, str>> {
        let mut texts: Vec<(&String, &usize)> = self.0.iter().collect();
        texts.sort_unstable_by_key(|(_, number)| **number);
        texts.into_iter().map(|(text, _)| printable(text)).collect()
    }
}

/// Without a `<`, nothing in the data can end the script element that holds it.
fn write_json(value: &impl serde::Serialize, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(serde_json::to_string(value)?.replace('<', "\\u003c").as_bytes())
}

/// What a click on a job shows, below its parameters.
fn details(job: &JudgedJob) -> String {
    let mut lines = Vec::new();
    if job.verdict != Verdict::Pass || !job.findings.is_empty() {
        lines.push(explanation(job));
    } else {
        lines.extend(
            job.limits.iter().map(|limit| format!("limit: {limit}, from {}", limit.source)),
        );
    }
    if job.attempts > 1 {
        lines.push(format!("attempts: {}", job.attempts));
    }
    if job.attempts > 0 {
        lines.push(format!("data verified: {}", if job.verified { "yes" } else { "no" }));
    }
    lines.join("\n").trim().to_owned()
}

/// A row of the table, as `jobs.js` reads it.
#[derive(Default)]
struct JobRow<'a> {
    /// What the id and the name begin with, and how each goes on.
    test: &'a str,
    id_end: String,
    name_end: String,
    figures: String,
    /// The leading figure in base units, to sort by.
    figure: Option<(f64, Dimension)>,
    suite: &'a str,
    /// In full, so that the filter finds a host by its name.
    hosts: &'a [String],
    remark: String,
    params: String,
    details: String,
}

impl<'a> JobRow<'a> {
    fn of(job: &'a JudgedJob) -> Self {
        let params: Vec<String> =
            job.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let test = job.id.test();
        Self {
            test,
            id_end: job.id[test.len()..].into(),
            name_end: job.name[test.len()..].into(),
            figures: job.figures(),
            figure: job.leading_metric().map(|(_, metric)| (metric.value, metric.unit)),
            suite: &job.suite,
            hosts: &job.hosts,
            remark: summary::remark(job),
            params: format!("{}: {}", job.engine, params.join(" ")),
            details: details(job),
        }
    }

    fn of_check(check: &'a Check, report: &'a Report) -> Self {
        let node = check.node().and_then(|node| report.inventory.nodes.get(node));
        let test = if node.is_some() { check.name() } else { &check.id };
        Self {
            test,
            id_end: check.id[test.len()..].into(),
            name_end: node.map_or(String::new(), |node| format!("@{}", node.host)),
            suite: "checks",
            hosts: node.map_or(&[], |node| std::slice::from_ref(&node.host)),
            remark: check.reason.clone(),
            ..Self::default()
        }
    }
}

/// Writes the JSON that `jobs.js` reads, a row at a time: the unmet checks, then the jobs with the
/// worst first.
pub fn write_data(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\"rows\":[")?;
    let (mut texts, mut separator) = (SharedTexts::default(), "");
    let mut write_row = |verdict: ShownVerdict, row: JobRow| {
        out.write_all(separator.as_bytes())?;
        separator = ",\n";
        let unit = row.figure.map_or("", |(_, unit)| unit.base_unit()).into();
        let (suite, hosts) = (row.suite.into(), row.hosts.join("\n"));
        let shared =
            [row.id_end, row.name_end, unit, suite, hosts, row.remark, row.params, row.details];
        let numbers = shared.map(|text| texts.number(text));
        let figure = row.figure.map(|(value, _)| value as f32);
        write_json(&(verdict, printable(row.test), printable(&row.figures), figure, numbers), out)
    };
    for check in report.checks.iter().filter(|check| check.verdict > Verdict::Pass) {
        write_row(check.verdict.into(), JobRow::of_check(check, report))?;
    }
    let mut jobs: Vec<&JudgedJob> = report.jobs.iter().collect();
    jobs.sort_by_key(|job| Reverse(ShownVerdict::of(job)));
    for job in jobs {
        write_row(ShownVerdict::of(job), JobRow::of(job))?;
    }
    write!(out, "],\"texts\":")?;
    write_json(&texts.in_order(), out)?;
    write!(out, "}}")
}
