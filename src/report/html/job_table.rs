//! The table of jobs. They are data in the page, and a script shows one page of them at a time.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

use crate::model::{JudgedJob, Report, Verdict};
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

/// Writes the JSON that `jobs.js` reads, a row at a time: the unmet checks, then the jobs with the
/// worst first. A row's shared texts are its suite, hosts, remark, parameters and details.
pub fn write_data(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "{{\"rows\":[")?;
    let (mut texts, mut separator) = (SharedTexts::default(), "");
    let mut write_row = |verdict: ShownVerdict, id: &str, figures: &str, shared: [String; 5]| {
        out.write_all(separator.as_bytes())?;
        separator = ",\n";
        let numbers = shared.map(|text| texts.number(text));
        write_json(&(verdict, printable(id), printable(figures), numbers), out)
    };
    for check in report.checks.iter().filter(|check| check.verdict > Verdict::Pass) {
        let shared = ["checks", "", &check.reason, "", ""].map(String::from);
        write_row(check.verdict.into(), &check.id, "", shared)?;
    }
    let mut jobs: Vec<&JudgedJob> = report.jobs.iter().collect();
    jobs.sort_by_key(|job| Reverse(ShownVerdict::of(job)));
    for job in jobs {
        let params: Vec<String> =
            job.params.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let shared = [
            job.suite.to_string(),
            // In full, so that the filter finds a host by its name.
            job.hosts.join(" "),
            summary::remark(job),
            format!("{}: {}", job.engine, params.join(" ")),
            details(job),
        ];
        write_row(ShownVerdict::of(job), &job.id, &job.figures(), shared)?;
    }
    write!(out, "],\"texts\":")?;
    write_json(&texts.in_order(), out)?;
    write!(out, "}}")
}
