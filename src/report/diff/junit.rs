//! The diff as JUnit XML: a regression is a failure, and what cannot be told is an error.

use std::collections::BTreeMap;
use std::io::{self, Write};

use junit_report::{TestCase, TestSuite};

use super::cells::{figures, sides};
use crate::evaluate::compare::diff::{Diff, JobChange, JobDiff};
use crate::model::names::counted;
use crate::model::{DiffRules, Verdict};
use crate::report::junit::{MAX_BYTES, attribute, case, finish, max_size, timestamp};

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    // GitLab merges cases of one name, and a pipeline may publish the run's own report too.
    let name = |suite: &str| format!("diff {suite}");
    let mut suites: BTreeMap<String, Vec<TestCase>> = BTreeMap::new();
    let whole = overview(diff);
    let mut room = MAX_BYTES.saturating_sub(max_size(&whole));
    suites.entry("diff".into()).or_default().push(whole);

    let mut folded: BTreeMap<JobChange, usize> = BTreeMap::new();
    for job in diff.worst_first() {
        let own = folded.is_empty().then(|| job_case(job, &name(&job.suite), diff.rules));
        match own.filter(|own| max_size(own) <= room) {
            Some(own) => {
                let cases = suites.entry(name(&job.suite)).or_default();
                // A suite's own element takes about as much as a case.
                room = room.saturating_sub(max_size(&own) * if cases.is_empty() { 2 } else { 1 });
                cases.push(own);
            }
            None => *folded.entry(job.change).or_default() += 1,
        }
    }
    for (change, count) in folded {
        let reason = format!("{change}: {}, folded to keep this file small", counted(count, "job"));
        let own = case(
            &format!("folded: {change}"),
            "diff",
            verdict(change, diff.rules),
            0.0,
            &reason,
            &reason,
        );
        suites.entry("diff".into()).or_default().push(own);
    }
    let suite = |(name, cases): (String, Vec<TestCase>)| {
        let mut suite = TestSuite::new(&attribute(&name));
        suite.timestamp = timestamp(diff.after.last().map_or("", |run| &run.started));
        suite.testcases = cases;
        suite
    };
    finish(suites.into_iter().map(suite).collect(), out)
}

/// A job that was not judged, and fails nothing, is a skip: servers show the reason for those.
fn verdict(change: JobChange, rules: DiffRules) -> Verdict {
    match (change, change.verdict(rules)) {
        (JobChange::Inconclusive | JobChange::Ignored, Verdict::Pass) => Verdict::Skip,
        (_, verdict) => verdict,
    }
}

/// The case that says what was compared, and errs if the evidence is missing.
fn overview(diff: &Diff) -> TestCase {
    let verdict = if diff.missing_evidence.is_some() { Verdict::Error } else { Verdict::Pass };
    let changed = diff.differences.iter().map(ToString::to_string);
    let lines: Vec<String> =
        sides(diff).into_iter().chain(changed).chain(diff.notes.clone()).collect();
    case(
        "runs compared",
        "diff",
        verdict,
        0.0,
        diff.missing_evidence.unwrap_or(""),
        &lines.join("\n"),
    )
}

fn job_case(job: &JobDiff, suite: &str, rules: DiffRules) -> TestCase {
    let reason = format!("{}: {}", job.change, job.reason);
    let text = match figures(job) {
        _ if job.metrics.is_empty() => reason.clone(),
        [before, after, shift] => {
            format!(
                "{reason}\nmeasured: {before} -> {after} ({shift}), on {}",
                job.hosts.join(", ")
            )
        }
    };
    case(&job.id, suite, verdict(job.change, rules), 0.0, &reason, &text)
}
