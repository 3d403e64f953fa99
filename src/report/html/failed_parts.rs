//! The nodes and parts that the results point at.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::names::counted;
use crate::model::{Code, JudgedJob, NodePart, Report, Verdict};

use crate::report::summary::grouped;

/// The jobs that did not pass and are put down to one part.
#[derive(Default)]
pub struct PartFailures {
    failures: usize,
    errors: usize,
    codes: BTreeSet<Code>,
}

impl PartFailures {
    fn add(&mut self, job: &JudgedJob) {
        match job.verdict {
            Verdict::Fail => self.failures += 1,
            _ => self.errors += 1,
        }
        self.codes.extend(job.findings.iter().map(|finding| finding.code));
    }

    pub fn verdict(&self) -> Verdict {
        if self.failures > 0 { Verdict::Fail } else { Verdict::Error }
    }

    /// "3 failures (throttled)".
    pub fn describe(&self) -> String {
        let counts = [(self.failures, "failure"), (self.errors, "error")];
        let counts: Vec<String> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| counted(*count, noun))
            .collect();
        let codes: Vec<&str> = self.codes.iter().map(|code| code.name()).collect();
        match codes.is_empty() {
            true => counts.join(", "),
            false => format!("{} ({})", counts.join(", "), codes.join(", ")),
        }
    }
}

fn parts_of(job: &JudgedJob) -> Vec<NodePart> {
    job.id.place().parts().to_vec()
}

fn did_not_pass(job: &JudgedJob) -> bool {
    job.verdict > Verdict::Pass
}

/// What blame named as the cause of a job's failure.
fn blamed_cause(job: &JudgedJob) -> Option<&str> {
    let blame = job.findings.iter().find(|own| matches!(own.code, Code::SlowNode | Code::SlowLink));
    blame.map(|finding| &*finding.message)
}

/// A bad part fails its partners' jobs too, and the partners must not be marked for it. So jobs
/// with one known cause mark what they have in common. Any other job marks those of its parts that
/// failed most of the jobs like it.
pub fn of(report: &Report) -> BTreeMap<NodePart, PartFailures> {
    let mut failed: BTreeMap<NodePart, PartFailures> = BTreeMap::new();
    let ran = report.jobs.iter().filter(|job| job.finished && job.attempts > 0);

    let bad = ran.clone().filter(|job| did_not_pass(job));
    for (_, jobs) in grouped(bad.filter_map(|job| Some((blamed_cause(job)?, job)))) {
        for part in in_common(&jobs) {
            for job in &jobs {
                failed.entry(part).or_default().add(job);
            }
        }
    }

    let unexplained = ran.filter(|job| blamed_cause(job).is_none());
    for (_, alike) in grouped(unexplained.map(|job| (job.id.test(), job))) {
        let mut bad_less_good: HashMap<NodePart, i64> = HashMap::new();
        for job in &alike {
            for part in parts_of(job) {
                *bad_less_good.entry(part).or_default() += if did_not_pass(job) { 1 } else { -1 };
            }
        }
        for job in alike.into_iter().filter(|job| did_not_pass(job)) {
            let mut parts = parts_of(job);
            // One bad link between parts that are otherwise well shows on both of its ends.
            if parts.iter().any(|part| bad_less_good[part] > 0) {
                parts.retain(|part| bad_less_good[part] > 0);
            }
            for part in parts {
                failed.entry(part).or_default().add(job);
            }
        }
    }
    failed
}

/// The parts that are in all these jobs, or else the nodes that are.
fn in_common(jobs: &[&JudgedJob]) -> Vec<NodePart> {
    let mut parts = parts_of(jobs[0]);
    let mut nodes: Vec<NodePart> = parts.iter().map(|own| NodePart::whole(own.node)).collect();
    for job in jobs {
        let own = parts_of(job);
        parts.retain(|part| own.contains(part));
        nodes.retain(|whole| own.iter().any(|part| part.node == whole.node));
    }
    if parts.is_empty() { nodes } else { parts }
}
