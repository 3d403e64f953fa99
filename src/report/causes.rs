//! Which of a run's findings explain why it did not pass, and which were only noticed.

use std::collections::BTreeMap;

use super::shown_verdict::ShownVerdict;
use crate::model::{Check, Code, Effect, Finding, Report, Verdict};

/// Each finding with the worst verdict that it explains. It is `Skip` if it explains none.
pub fn with_verdicts(report: &Report) -> Vec<(ShownVerdict, &Finding)> {
    let mut by_message: BTreeMap<&str, ShownVerdict> = BTreeMap::new();
    let mut by_code: BTreeMap<Code, ShownVerdict> = BTreeMap::new();
    for job in &report.jobs {
        let verdict = ShownVerdict::of(job);
        for finding in &job.findings {
            let worst = by_message.entry(&finding.message).or_insert(verdict);
            *worst = verdict.max(*worst);
            let worst = by_code.entry(finding.code).or_insert(verdict);
            *worst = verdict.max(*worst);
        }
    }
    let verdict = |finding: &Finding| match by_message
        .get(&*finding.message)
        .or(by_code.get(&finding.code))
    {
        Some(bad @ (ShownVerdict::Fail | ShownVerdict::Error)) => *bad,
        _ if finding.code.effect() == Effect::Fails => ShownVerdict::Fail,
        Some(ShownVerdict::Warn) => ShownVerdict::Warn,
        Some(_) => ShownVerdict::Skip,
        None => worst_check(finding, report).map_or(ShownVerdict::Skip, ShownVerdict::from),
    };
    report.findings.iter().map(|finding| (verdict(finding), finding)).collect()
}

/// For a finding that no job has: the worst unmet check that is about its code or one of its hosts.
fn worst_check(finding: &Finding, report: &Report) -> Option<Verdict> {
    let is_accused = |host: &str| finding.parts.iter().any(|part| part.host() == Some(host));
    let is_about_it = |check: &&Check| match check.node() {
        Some(node) => report.inventory.nodes.get(node).is_some_and(|node| is_accused(&node.host)),
        None => check.id.ends_with(finding.code.name()),
    };
    let unmet = report.checks.iter().filter(|check| check.verdict > Verdict::Pass);
    unmet.filter(is_about_it).map(|check| check.verdict).max()
}

pub fn is_a_cause(verdict: ShownVerdict) -> bool {
    verdict > ShownVerdict::Warn
}

/// The findings that explain a failure or an error, and the others.
pub fn split(report: &Report) -> (Vec<&Finding>, Vec<&Finding>) {
    let (mut causes, mut others) = (Vec::new(), Vec::new());
    for (verdict, finding) in with_verdicts(report) {
        if is_a_cause(verdict) { &mut causes } else { &mut others }.push(finding);
    }
    (causes, others)
}
