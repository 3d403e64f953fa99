//! Follow-up jobs, chosen from the results so far and bounded in number and time.

mod build;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use crate::evaluate;
use crate::evaluate::blame::{self, FollowUpRequest, ScoredJob};
use crate::model::{Job, Purpose, Run};
use crate::plan::schedule;

/// No more are started once follow-up jobs have taken this long, or there are this many.
const MAX_SECONDS: f64 = 600.0;
const MAX_JOBS: usize = 2000;
const MAX_EXPERIMENTS: usize = 16;
/// How many candidate experiments are considered. Many turn out to be the same job.
const MAX_CANDIDATES: usize = 1000;
/// Up to this many jobs run one at a time, with nothing else on the network.
const MAX_ONE_AT_A_TIME: usize = 6;
/// More are spread over about this many rounds, with one job on a node at a time.
const ROUNDS: usize = 4;
/// From this many nodes, this many jobs at once leave the network as good as idle.
const LARGE_CLUSTER: usize = 256;
const CONCURRENCY_IN_A_LARGE_CLUSTER: usize = 8;
/// The most rounds in one batch. `MAX_SECONDS` is checked only between batches.
const MAX_ROUNDS: u32 = 48;

pub struct Inquiry {
    experiments: bool,
    /// For the jobs seen so far. All of those have run, so their scores are final.
    scored_jobs: Vec<ScoredJob>,
}

impl Inquiry {
    /// Without `experiments`, no job is run again with one thing changed.
    pub fn new(experiments: bool) -> Self {
        Self { experiments, scored_jobs: Vec::new() }
    }

    /// More jobs to run, each with its `round` counted from 0, or none if nothing is left to find
    /// out.
    pub fn next(&mut self, run: &Run) -> Vec<Job> {
        let Run { record, attempts } = run;
        let scored = |(job, attempts): (&Job, &Vec<_>)| {
            let is_on_one_node =
                job.ranks.iter().all(|rank| rank.binding.node == job.ranks[0].binding.node);
            match is_on_one_node && !record.plan.holds_to_a_limit(job) {
                true => ScoredJob::default(),
                false => ScoredJob::of(&evaluate::assess(record, job, attempts), attempts),
            }
        };
        let new = record.plan.jobs.iter().zip(attempts).skip(self.scored_jobs.len());
        self.scored_jobs.extend(new.map(scored));

        let (count, seconds) = spent(run);
        if count >= MAX_JOBS || seconds >= MAX_SECONDS {
            return Vec::new();
        }
        let build =
            |request: FollowUpRequest| build::job(record, &request, &self.scored_jobs[request.job]);
        let requests = blame::requests(record, &self.scored_jobs, self.experiments);
        let mut jobs: Vec<Job> =
            requests.into_iter().filter_map(build).take(MAX_JOBS - count).collect();
        // If only the controls of a retest can be built, it would be requested again without end.
        if jobs.iter().all(is_control) {
            jobs.clear();
        }
        if jobs.is_empty() && self.experiments {
            let mut seen = HashSet::new();
            let is_new = |job: &Job| {
                let params = serde_json::to_string(&job.params).unwrap_or_default();
                seen.insert((job.suite.clone(), params, job.ranks.clone(), job.env.clone()))
            };
            let candidates =
                blame::experiments(record, &self.scored_jobs).into_iter().take(MAX_CANDIDATES);
            jobs.extend(candidates.filter_map(build).filter(is_new).take(MAX_EXPERIMENTS));
        }

        let spread = jobs.len().div_ceil(ROUNDS);
        let concurrency = match record.inventory.nodes.len() >= LARGE_CLUSTER {
            true => spread.max(CONCURRENCY_IN_A_LARGE_CLUSTER),
            false if jobs.len() <= MAX_ONE_AT_A_TIME => 1,
            false => spread,
        } as u32;
        for job in &mut jobs {
            job.concurrency =
                Some(job.concurrency.map_or(concurrency, |most| most.min(concurrency)));
        }
        schedule::assign_rounds(&mut jobs);
        // A low `concurrency` must not stretch one batch without bound.
        jobs.retain(|job| job.round < MAX_ROUNDS);
        for (job, number) in jobs.iter_mut().zip(count + 1..) {
            job.id = job.id.numbered(number);
        }
        jobs
    }
}

fn is_control(job: &Job) -> bool {
    job.follow_up.as_ref().is_some_and(|own| matches!(own.purpose, Purpose::Control(_)))
}

/// How many follow-up jobs the run has, and how long their rounds took.
fn spent(run: &Run) -> (usize, f64) {
    let (mut count, mut rounds) = (0, HashMap::<u32, f64>::new());
    for (job, attempts) in run.record.plan.jobs.iter().zip(&run.attempts) {
        if job.follow_up.is_some() {
            let longest = rounds.entry(job.round).or_default();
            *longest = longest.max(attempts.iter().map(|attempt| attempt.seconds).sum());
            count += 1;
        }
    }
    (count, rounds.values().sum())
}
