//! The unmet checks and the findings, at the top of the report and of the checklist.

use std::cmp::Reverse;

use minijinja::{Value, context};

use crate::model::{Check, Effect, Finding, JudgedJob, Report, Verdict};
use crate::report::shown_verdict::ShownVerdict;

const MAX_CHECKS: usize = 12;
const MAX_FINDINGS: usize = 50;

/// The values for `causes.html`.
pub fn of(report: &Report) -> Value {
    let unmet: Vec<&Check> =
        report.checks.iter().filter(|check| check.verdict > Verdict::Pass).collect();
    let checks = unmet.iter().take(MAX_CHECKS).map(|check| {
        context! { verdict => check.verdict, id => &check.id, reason => &check.reason }
    });
    let first_findings = report.findings.iter().take(MAX_FINDINGS);
    let mut findings: Vec<_> =
        first_findings.map(|finding| (colour(finding, report), finding)).collect();
    findings.sort_by_key(|(verdict, _)| Reverse(*verdict));
    let findings = findings.into_iter().map(|(verdict, finding)| {
        let code = finding.code.name();
        context! { verdict, code, message => &*finding.message, fix => &*finding.fix }
    });
    context! {
        run_passed => report.verdict == Verdict::Pass,
        checks => Value::from_iter(checks),
        checks_left_out => unmet.len().saturating_sub(MAX_CHECKS),
        findings => Value::from_iter(findings),
        findings_left_out => report.findings.len().saturating_sub(MAX_FINDINGS),
    }
}

/// A finding takes the colour of the worst job that has it, and is grey if they all just passed.
fn colour(finding: &Finding, report: &Report) -> ShownVerdict {
    let has_it = |job: &&JudgedJob| job.has_finding(finding.code);
    match ShownVerdict::worst(report.jobs.iter().filter(has_it)) {
        bad @ (ShownVerdict::Fail | ShownVerdict::Error) => bad,
        _ if finding.code.effect() == Effect::Fails => ShownVerdict::Fail,
        ShownVerdict::Warn => ShownVerdict::Warn,
        _ => ShownVerdict::Skip,
    }
}
