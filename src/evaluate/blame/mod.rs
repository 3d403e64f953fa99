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

use crate::model::{Check, Finding, Job, JudgedJob, Measurement, Purpose, Run, RunRecord, Verdict};

/// What blame adds to a report as a whole.
#[derive(Default)]
pub struct Conclusions {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    pub checks: Vec<Check>,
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

/// `jobs` come in the order of `run.record.plan.jobs`. Follow-up jobs are taken out, and what they
/// showed goes into the findings of the rest.
pub fn conclude(run: &Run, jobs: &mut Vec<JudgedJob>) -> Conclusions {
    let outcome = |(job, attempts): (&JudgedJob, &Vec<_>)| Outcome::of(job, attempts);
    let outcomes: Vec<Outcome> = jobs.iter().zip(&run.attempts).map(outcome).collect();
    let evidence = Evidence::new(&run.record, &outcomes);

    let (mut charges, mut notes) = Pairs::of(&evidence).conclude();
    charges.extend(gpu_pairs::charges(&evidence));
    for search in halving::searches(&evidence) {
        charges.extend(search.charges);
        notes.extend(search.note);
    }
    notes.extend(coverage::notes(&evidence));
    let findings = tell::findings(charges, &run.record, jobs);
    experiments::report(&evidence, jobs);

    let checks = alarms(run, jobs);
    let mut planned = run.record.plan.jobs.iter().map(|job| job.follow_up.is_none());
    jobs.retain(|_| planned.next().unwrap_or(true));
    Conclusions { findings, notes, checks }
}

/// A follow-up's figure has no verdict, but wrong data or a lost node counts whichever job met it.
fn alarms(run: &Run, jobs: &[JudgedJob]) -> Vec<Check> {
    let all = run.record.plan.jobs.iter().zip(&run.attempts).zip(jobs);
    let alarm = |((job, attempts), judged): ((&Job, &Vec<Measurement>), &JudgedJob)| {
        job.follow_up.as_ref()?;
        let verdict = attempts.iter().find_map(|attempt| {
            match (&attempt.reading.mismatch, &attempt.error) {
                (Some(_), _) => Some(Verdict::Fail),
                (_, Some(error)) if error.node_lost => Some(Verdict::Error),
                _ => None,
            }
        })?;
        Some(Check { id: format!("follow-up/{}", job.id), verdict, reason: judged.reason.clone() })
    };
    all.filter_map(alarm).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EngineError, FollowUp, Mismatch};

    #[test]
    fn wrong_data_or_a_lost_node_in_a_follow_up_is_no_pass() {
        let verdicts = |spoil: fn(&mut Measurement)| {
            let (mut run, mut attempt) = (Run::default(), Measurement::default());
            let follow_up: FollowUp =
                serde_json::from_str(r#"{ "of": "a", "purpose": "probe" }"#).unwrap();
            run.record.plan.jobs.push(Job { follow_up: Some(follow_up.into()), ..Job::default() });
            spoil(&mut attempt);
            run.attempts.push(vec![attempt]);
            let checks = crate::evaluate::judge(&run).checks.into_iter();
            checks
                .filter(|check| check.id.starts_with("follow-up"))
                .map(|check| check.verdict)
                .collect::<Vec<_>>()
        };
        let wrong = |attempt: &mut Measurement| {
            let (place, expected, found) = Default::default();
            attempt.reading.mismatch =
                Some(Mismatch { place, count: 1, index: None, expected, found });
        };
        assert_eq!(verdicts(wrong), [Verdict::Fail]);
        assert_eq!(
            verdicts(
                |attempt| attempt.error = Some(EngineError { node_lost: true, .."gone".into() })
            ),
            [Verdict::Error]
        );
        assert_eq!(verdicts(|attempt| attempt.error = Some("too large".into())), []);
    }
}
