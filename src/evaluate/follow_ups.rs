//! A follow-up job's speed has no verdict. A fault counts, whichever job met it.

use crate::model::{Check, Effect, JudgedJob, Measurement, Run, Verdict, hostlist};

/// Takes the follow-up jobs out of `jobs`. Returns a check for each that met wrong data, broken
/// hardware or a lost node, and those jobs.
pub fn remove(run: &Run, jobs: &mut Vec<JudgedJob>) -> (Vec<Check>, Vec<JudgedJob>) {
    let mut planned = run.record.plan.jobs.iter().zip(&run.attempts);
    let mut faults = (Vec::new(), Vec::new());
    jobs.retain(|judged| match planned.next() {
        Some((job, attempts)) if job.follow_up.is_some() => {
            faults.extend(check(judged, attempts).map(|check| (check, judged.clone())));
            false
        }
        _ => true,
    });
    faults
}

fn check(job: &JudgedJob, attempts: &[Measurement]) -> Option<Check> {
    let lost_a_node =
        |attempt: &Measurement| attempt.error.as_ref().is_some_and(|error| error.node_lost);
    let verdict = match job.cause.map(|code| code.effect()) {
        Some(Effect::Fails | Effect::FailsIfHardwareBroke) => Verdict::Fail,
        _ if attempts.iter().any(lost_a_node) => Verdict::Error,
        _ => return None,
    };
    let reason = format!("{} (on {})", job.reason, hostlist::compress(&job.hosts));
    Some(Check { id: format!("follow-up/{}", job.id), verdict, reason })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EngineError, FollowUp, Inventory, Job, Mismatch, Observed, Rank, Watched};

    #[test]
    fn wrong_data_broken_hardware_or_a_lost_node_in_a_follow_up_is_no_pass() {
        let verdicts = |spoil: fn(&mut Measurement)| {
            let (mut run, mut attempt) = (Run::default(), Measurement::default());
            let follow_up: FollowUp =
                serde_json::from_str(r#"{ "of": "a", "purpose": "probe" }"#).unwrap();
            run.record.inventory = Inventory::sample(1, 1);
            let ranks = [Rank::default()].into();
            run.record.plan.jobs.push(Job {
                follow_up: Some(follow_up.into()),
                ranks,
                ..Job::default()
            });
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
        let fell_off_the_bus = |attempt: &mut Measurement| {
            let gpus = vec![Watched { xids: vec![79], ..Watched::default() }];
            attempt.observed = vec![Observed { gpus, ..Observed::default() }];
        };
        assert_eq!(verdicts(fell_off_the_bus), [Verdict::Fail]);
        assert_eq!(
            verdicts(
                |attempt| attempt.error = Some(EngineError { node_lost: true, .."gone".into() })
            ),
            [Verdict::Error]
        );
        assert_eq!(verdicts(|attempt| attempt.error = Some("too large".into())), []);
    }
}
