//! Which stored results stand, and which jobs are measured again.

use std::collections::{HashMap, HashSet};

use super::parts;
use crate::catalog::sampling::together_group;
use crate::evaluate::{self, diagnose};
use crate::model::{
    Job, JobWithAttempts, JudgedJob, Measurement, RunRecord, SetAside, Text, Verdict,
};

/// The jobs of the resumed run, each with the attempts that stand, and the results that were set
/// aside. `attempts` are those of `old`, and `planned` are the jobs of `new`.
pub fn merge(
    old: &RunRecord,
    attempts: Vec<Vec<Measurement>>,
    new: &RunRecord,
    planned: Vec<Job>,
    retry_failed: bool,
) -> Result<(Vec<JobWithAttempts>, Vec<SetAside>), String> {
    let mut positions: HashMap<_, usize> =
        planned.iter().zip(0..).map(|(job, at)| (job.id.clone(), at)).collect();
    let mut jobs: Vec<JobWithAttempts> = planned.into_iter().map(|job| (job, Vec::new())).collect();
    let mut set_aside = Vec::new();
    for (job, mut attempts) in old.plan.jobs.iter().zip(attempts) {
        if job.blocked.is_some() {
            continue;
        }
        let stored = StoredResult { record: old, job, attempts: &attempts };
        let position = positions.remove(&job.id);
        if let Some(swap) = parts::swapped_part(job, old, new) {
            stored.refuse_if_only_moved(new)?;
            if !attempts.is_empty() {
                set_aside.push(stored.set_aside(swap));
            }
            // If the new hardware has such a job, it runs as planned.
            continue;
        }
        let mut job = job.clone();
        if let Some(planned) = position.map(|at| &jobs[at].0).filter(|own| own.blocked.is_none()) {
            require_same_limits(&job, planned)?;
            job.round = planned.round;
        }
        if let Some(why) = stored.reason_to_measure_again(retry_failed) {
            set_aside.push(stored.set_aside(why.into()));
            attempts.clear();
            // The run decides again which follow-up jobs it needs.
            if position.is_none() && job.follow_up.is_some() {
                continue;
            }
        }
        match position {
            Some(at) => jobs[at] = (job, attempts),
            None => jobs.push((job, attempts)),
        }
    }
    set_aside.extend(set_aside_companions(old, &mut jobs));
    Ok((jobs, set_aside))
}

/// One job of the stored run, with its attempts.
struct StoredResult<'a> {
    record: &'a RunRecord,
    job: &'a Job,
    attempts: &'a [Measurement],
}

impl StoredResult<'_> {
    fn judged(&self) -> JudgedJob {
        evaluate::judge_job(self.record, self.job, self.attempts)
    }

    /// A fault that no later attempt on the same parts can clear: wrong data, or a GPU hardware
    /// error.
    fn lasting_fault(&self) -> Option<&'static str> {
        let observed = self.attempts.iter().flat_map(|attempt| &attempt.observed);
        if self.attempts.iter().any(|attempt| attempt.reading.mismatch.is_some()) {
            Some("wrong data")
        } else if observed.flat_map(|observed| &observed.gpus).any(diagnose::is_damaged) {
            Some("a hardware error")
        } else {
            None
        }
    }

    /// Refuses the resume if parts with a lasting fault were only moved, which would discard their
    /// failure.
    fn refuse_if_only_moved(&self, new: &RunRecord) -> Result<(), String> {
        match self.lasting_fault() {
            Some(fault) if parts::are_all_in(self.job, self.record, new) => Err(format!(
                "{} had {fault}, and its parts are still in the run, in other places or under another host name; \
                 give the hosts in their first order, or start a new run",
                self.job.id
            )),
            _ => Ok(()),
        }
    }

    fn reason_to_measure_again(&self, retry_failed: bool) -> Option<&'static str> {
        let mut errors = self.attempts.iter().flat_map(|attempt| &attempt.error);
        let lost_a_node = errors.any(|error| error.node_lost);
        if !(lost_a_node || retry_failed)
            || self.attempts.is_empty()
            || self.lasting_fault().is_some()
        {
            return None;
        }
        let JudgedJob { verdict, limits, soak, finished, .. } = self.judged();
        // What failed before a node was lost, a soak's window included, is retried only on request.
        let had_failed = verdict == Verdict::Fail
            || soak.is_some() && limits.iter().any(|limit| limit.held == Some(false));
        if lost_a_node && !had_failed {
            Some("a node was lost under it")
        } else if retry_failed && finished && verdict > Verdict::Pass {
            Some("--failed asked for that")
        } else {
            None
        }
    }

    fn set_aside(&self, why: String) -> SetAside {
        let JudgedJob { verdict, reason, .. } = self.judged();
        let attempts = self.attempts.len() as u32;
        SetAside { job: self.job.id.text(), attempts, verdict, reason, why }
    }
}

fn require_same_limits(stored: &Job, planned: &Job) -> Result<(), String> {
    let demands = |job: &Job| -> Vec<_> {
        let limits = job.limits.iter();
        limits.map(|limit| (limit.metric.clone(), limit.bound, limit.target, limit.level)).collect()
    };
    if demands(stored) == demands(planned) {
        return Ok(());
    }
    Err(format!(
        "the limits of {} have changed since the run began; `benchplan report` judges a run by new ones",
        stored.id
    ))
}

/// Sets aside the passes of jobs that are `together` with one that is due on their nodes. Without
/// their load, it would pass more easily.
fn set_aside_companions(old: &RunRecord, jobs: &mut [JobWithAttempts]) -> Vec<SetAside> {
    let groups_and_nodes = |job: &Job| -> Vec<(Text, u32)> {
        let Some(group) = together_group(job) else { return Vec::new() };
        job.nodes().into_iter().map(|node| (group.clone(), node)).collect()
    };
    let due = jobs.iter().filter(|(job, attempts)| !job.is_finished(attempts));
    let due: HashSet<(Text, u32)> = due.flat_map(|(job, _)| groups_and_nodes(job)).collect();
    let mut set_aside = Vec::new();
    for (job, attempts) in jobs {
        if groups_and_nodes(job).iter().any(|own| due.contains(own)) {
            let stored = StoredResult { record: old, job, attempts };
            let first = stored.set_aside("it is together with a job that was due".into());
            if first.verdict == Verdict::Pass {
                attempts.clear();
                set_aside.push(first);
            }
        }
    }
    set_aside
}
