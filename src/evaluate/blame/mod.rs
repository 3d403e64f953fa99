//! From results to the part that explains them, and to the jobs that would tell more. Pure.
//!
//! Pair jobs that differ only in their place make a `series`. The `suspects` of a series are the
//! fewest parts that explain its slow pairs, and each gets a `trial` against controls. A collective
//! is searched by `halving`. All of it is worked out anew from the run each time, so a stored run
//! and a resumed one come to the same conclusions.

mod coverage;
mod experiments;
mod gpu_pairs;
mod halving;
mod outcome;
mod pairs;
mod part;
mod series;
mod suspects;
mod tell;
mod trial;

use std::collections::{HashMap, HashSet};

pub use outcome::Outcome;
use pairs::Pairs;
pub use series::End;

use super::job::Assessment;
use crate::model::{Finding, Purpose, Run, RunRecord};

/// What comparing the jobs adds to the report as a whole.
#[derive(Default)]
pub struct Conclusions {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// A job that would tell more: one of the run, with a change.
pub struct Question {
    pub job: usize,
    pub change: Change,
    pub purpose: Purpose,
}

pub enum Change {
    Nothing,
    /// Between these ends, the sender first.
    Ends([End; 2]),
    /// On only these of its nodes.
    Nodes(Vec<u32>),
    BindNear,
    Enlarge,
}

struct Evidence<'a> {
    record: &'a RunRecord,
    /// In the order of the jobs.
    outcomes: &'a [Outcome],
    /// Each follow-up job, with the job that it repeats or varies.
    by_purpose: HashMap<&'a Purpose, Vec<(usize, usize)>>,
}

impl<'a> Evidence<'a> {
    fn new(record: &'a RunRecord, outcomes: &'a [Outcome]) -> Self {
        let jobs = record.plan.jobs.iter().enumerate();
        let follow_ups = jobs.clone().filter_map(|(at, job)| Some((at, job.follow_up.as_deref()?)));
        let wanted: HashSet<&str> = follow_ups.clone().map(|(_, own)| &*own.of).collect();
        let positions: HashMap<&str, usize> =
            jobs.map(|(at, job)| (&*job.id, at)).filter(|(id, _)| wanted.contains(id)).collect();
        let mut by_purpose: HashMap<_, Vec<_>> = HashMap::new();
        for (at, follow_up) in follow_ups {
            let of = positions.get(&*follow_up.of).map(|of| (at, *of));
            by_purpose.entry(&follow_up.purpose).or_default().extend(of);
        }
        Self { record, outcomes, by_purpose }
    }

    fn follow_ups(&self, purpose: &Purpose) -> &[(usize, usize)] {
        self.by_purpose.get(purpose).map_or(&[], Vec::as_slice)
    }
}

/// The jobs that would find or confirm a part at fault. `outcomes` has one for each job of `record`.
pub fn questions(record: &RunRecord, outcomes: &[Outcome], experiments: bool) -> Vec<Question> {
    let evidence = Evidence::new(record, outcomes);
    let mut questions = Pairs::of(&evidence).questions(experiments);
    questions.extend(halving::searches(&evidence).into_iter().flat_map(|search| search.questions));
    questions
}

/// The jobs that would show a suspected cause by changing it, the most telling first.
pub fn experiments(record: &RunRecord, outcomes: &[Outcome]) -> Vec<Question> {
    experiments::questions(&Evidence::new(record, outcomes))
}

/// Gives each job the findings that explain it, with what follow-up jobs showed. `jobs` are in the
/// order of `run.record.plan.jobs`.
pub fn conclude(run: &Run, jobs: &mut [Assessment], conclusions: &mut Conclusions) {
    let outcome = |(job, attempts): (&Assessment, &Vec<_>)| Outcome::of(job, attempts);
    let outcomes: Vec<Outcome> = jobs.iter().zip(&run.attempts).map(outcome).collect();
    let evidence = Evidence::new(&run.record, &outcomes);

    let (mut charges, mut notes) = Pairs::of(&evidence).conclude();
    charges.extend(gpu_pairs::charges(&evidence));
    for search in halving::searches(&evidence) {
        charges.extend(search.charges);
        notes.extend(search.note);
    }
    notes.extend(coverage::notes(&evidence));
    conclusions.notes.extend(notes);
    conclusions.findings.extend(tell::findings(charges, &run.record, jobs));
    experiments::report(&evidence, jobs);
}
