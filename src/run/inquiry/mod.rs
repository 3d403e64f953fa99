//! Follow-up jobs, chosen from the results so far and bounded in number and time.

mod build;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use crate::evaluate;
use crate::evaluate::blame::{self, Outcome, Question};
use crate::model::{Job, Purpose, Run};
use crate::plan::schedule;

/// No more are begun once follow-up jobs have taken this long, or there are this many.
const MAX_SECONDS: f64 = 600.0;
const MAX_JOBS: usize = 2000;
const MAX_EXPERIMENTS: usize = 16;
/// How many candidates are looked at for those, since many may come to the same job.
const MAX_CANDIDATES: usize = 1000;
/// Up to this many jobs run one at a time, with nothing else on the network.
const MAX_IN_TURN: usize = 6;
/// More are spread over about this many rounds, with one job on a node at a time.
const ROUNDS: usize = 4;
/// From this many nodes, this many jobs at once leave the network as good as idle.
const FLEET: usize = 256;
const FLEET_AT_ONCE: usize = 8;
/// The most rounds between two looks at the time.
const MAX_ROUNDS: u32 = 48;

pub struct Inquiry {
    experiments: bool,
    /// Of the jobs that have been looked at, which have all had their turn.
    outcomes: Vec<Outcome>,
}

impl Inquiry {
    /// Without `experiments`, no job is run again with one thing changed.
    pub fn new(experiments: bool) -> Self {
        Self { experiments, outcomes: Vec::new() }
    }

    /// More jobs to run, each with its `round` counted from 0, or none if nothing is left to ask.
    pub fn next(&mut self, run: &Run) -> Vec<Job> {
        let Run { record, attempts } = run;
        let outcome = |(job, attempts): (&Job, &Vec<_>)| {
            let is_on_one_node =
                job.ranks.iter().all(|rank| rank.binding.node == job.ranks[0].binding.node);
            match is_on_one_node && !record.plan.holds_to_a_limit(job) {
                true => Outcome::default(),
                false => Outcome::of(&evaluate::assess(record, job, attempts), attempts),
            }
        };
        let new = record.plan.jobs.iter().zip(attempts).skip(self.outcomes.len());
        self.outcomes.extend(new.map(outcome));

        let (count, seconds) = spent(run);
        if count >= MAX_JOBS || seconds >= MAX_SECONDS {
            return Vec::new();
        }
        let build =
            |question: Question| build::job(record, &question, &self.outcomes[question.job]);
        let questions = blame::questions(record, &self.outcomes, self.experiments);
        let mut jobs: Vec<Job> =
            questions.into_iter().filter_map(build).take(MAX_JOBS - count).collect();
        // A question whose other jobs cannot be built would be asked again without end.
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
                blame::experiments(record, &self.outcomes).into_iter().take(MAX_CANDIDATES);
            jobs.extend(candidates.filter_map(build).filter(is_new).take(MAX_EXPERIMENTS));
        }

        let spread = jobs.len().div_ceil(ROUNDS);
        let at_once = match record.inventory.nodes.len() >= FLEET {
            true => spread.max(FLEET_AT_ONCE),
            false if jobs.len() <= MAX_IN_TURN => 1,
            false => spread,
        } as u32;
        for job in &mut jobs {
            job.concurrency = Some(job.concurrency.map_or(at_once, |most| most.min(at_once)));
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
