//! Going on with a stored run: which of its results still stand on the hardware that is there now.

mod parts;
mod verdicts;

use std::collections::{HashMap, HashSet};

use crate::catalog::sampling::{company, is_soak};
use crate::evaluate::{self, diagnose};
use crate::model::names::counted;
use crate::model::{Job, JudgedJob, Measurement, Node, Run, RunRecord, SetAside, Text, Verdict};

/// `old` with the inventory of `new`, which is the same plan expanded again. Results that no longer
/// stand are set aside, and stay on record. With `failed`, so are those of jobs that did not pass.
pub fn merge(old: Run, mut new: RunRecord, failed: bool) -> Result<Run, String> {
    let carried = verdicts::carry_over(&old, &new, failed);
    let Run { record: mut old, attempts } = old;
    crate::model::secrets::restore(&mut old.plan.jobs, &new.plan.jobs);
    if old.plan.hash != new.plan.hash {
        return Err("the plan, a file that it uses, or a `--set` has changed since the run began; start a new run".into());
    }
    let flags = |record: &RunRecord| {
        let is_of_limits = |note: &&String| {
            ["--baseline", "--no-plan-limits"].iter().any(|flag| note.starts_with(flag))
        };
        (
            record.selection.clone(),
            record.plan.notes.iter().filter(is_of_limits).cloned().collect::<Vec<_>>(),
        )
    };
    if flags(&old) != flags(&new)
        || new.plan.repeat.is_some_and(|repeat| old.plan.repeat != Some(repeat))
    {
        return Err(
            "the run began with other filters, limits or repeats; leave out the plan and its flags"
                .into(),
        );
    }
    let has_faults =
        old.inventory.nodes.iter().chain(&new.inventory.nodes).any(|node| node.fault.is_some());
    let mut notes = vec![format!("resumed at {}", new.started)];
    let (mut has_kept_windows, mut has_lost_windows) = (false, false);
    for (job, tried) in old.plan.jobs.iter().zip(&attempts) {
        if !job.is_finished(tried) && is_soak(&job.params) {
            let was_interrupted = tried.last().is_some_and(|last| last.interrupted);
            has_kept_windows |= was_interrupted;
            has_lost_windows |= !was_interrupted;
        }
    }
    if has_kept_windows {
        notes[0] += "; a soak that was interrupted starts again, and its windows and Xids until then still count";
    } else if has_lost_windows {
        notes[0] += "; a soak that was cut short starts again, and its windows and Xids until then are not on record";
    }
    let (before, after) = (&old.inventory.nodes, &mut new.inventory.nodes);
    if before.len() != after.len() {
        return Err(format!(
            "the run had {}, and now has {}",
            counted(before.len(), "node"),
            after.len()
        ));
    }
    for (before, after) in before.iter().zip(after.iter_mut()) {
        let parts = |node: &Node| {
            format!("{} and {}", counted(node.gpus.len(), "GPU"), counted(node.nics.len(), "NIC"))
        };
        notes.extend(before.fault.iter().map(|fault| format!("before the resume, {fault}")));
        notes.extend(after.fault.iter().map(|fault| format!("on the resume, {fault}")));
        if after.fault.is_some() && before.host == after.host {
            // Its finished jobs stand, and the others will say that it is gone.
            *after = before.clone();
        } else if before.fault.is_none() && after.fault.is_none() && parts(before) != parts(after) {
            return Err(format!(
                "{} had {}, and {} has {}; mend that, or start a new run",
                before.host,
                parts(before),
                after.host,
                parts(after)
            ));
        }
        let loaded: Vec<_> = before
            .libraries
            .iter()
            .filter(|library| !after.libraries.contains(library))
            .cloned()
            .collect();
        after.libraries.extend(loaded);
    }

    let mut fresh: HashMap<_, _> =
        new.plan.jobs.iter().zip(0..).map(|(job, at)| (job.id.clone(), at)).collect();
    let mut jobs: Vec<(Job, Vec<Measurement>)> =
        new.plan.jobs.drain(..).map(|job| (job, Vec::new())).collect();
    let mut set_aside = old.set_aside.clone();
    for (job, tried) in old.plan.jobs.iter().zip(attempts).filter(|(job, _)| job.blocked.is_none())
    {
        let swapped = parts::swapped_part(job, &old, &new);
        let at = fresh.remove(&job.id);
        let judged = || evaluate::judge_job(&old, job, &tried);
        // Wrong data is not undone by right data from the same parts, nor a broken GPU by a quiet run.
        let had_wrong_data = tried.iter().any(|attempt| attempt.reading.mismatch.is_some());
        let seen = || tried.iter().flat_map(|attempt| &attempt.observed);
        let may_retry =
            || !had_wrong_data && !seen().flat_map(|seen| &seen.gpus).any(diagnose::is_damaged);
        // What failed before a node was lost, a soak's window included, is retried only on request.
        let had_failed = || {
            let JudgedJob { verdict, limits, soak, .. } = judged();
            verdict == Verdict::Fail
                || soak.is_some() && limits.iter().any(|limit| limit.held == Some(false))
        };
        let lost_a_node =
            tried.iter().any(|attempt| attempt.error.as_ref().is_some_and(|error| error.node_lost));
        if swapped.is_some() && !may_retry() && parts::are_all_in(job, &old, &new) {
            return Err(format!(
                "{} had {}, and its parts are still in the run, in other places or under another host name; \
                 give the hosts in their first order, or start a new run",
                job.id,
                if had_wrong_data { "wrong data" } else { "a hardware error" }
            ));
        }
        let demands = |job: &Job| {
            job.limits
                .iter()
                .map(|limit| (limit.metric.clone(), limit.bound, limit.target, limit.level))
                .collect::<Vec<_>>()
        };
        if at.is_some_and(|at: usize| {
            swapped.is_none()
                && jobs[at].0.blocked.is_none()
                && demands(&jobs[at].0) != demands(job)
        }) {
            return Err(format!(
                "the limits of {} have changed since the run began; `benchplan report` judges a run by new ones",
                job.id
            ));
        }
        let why = match &swapped {
            _ if tried.is_empty() => None,
            Some(swapped) => Some(swapped.clone()),
            None if lost_a_node && may_retry() && !had_failed() => {
                Some("a node was lost under it".into())
            }
            None if failed
                && may_retry()
                && judged().finished
                && judged().verdict > Verdict::Pass =>
            {
                Some("--failed asked for that".into())
            }
            None => None,
        };
        let stands = why.is_none();
        set_aside.extend(why.map(|why| first_result(&old, job, &tried, why)));
        match (at, swapped) {
            (_, Some(_)) => {}
            (None, None) if job.follow_up.is_some() && !stands => {}
            (at, None) => {
                let kept = (job.clone(), if stands { tried } else { Vec::new() });
                match at {
                    Some(at) if jobs[at].0.blocked.is_none() => {
                        jobs[at] = (Job { round: jobs[at].0.round, ..kept.0 }, kept.1)
                    }
                    Some(at) => jobs[at] = kept,
                    None => jobs.push(kept),
                }
            }
        }
    }
    set_aside.extend(recall_company(&old, &mut jobs));
    let with_results = jobs.iter().filter(|(_, tried)| !tried.is_empty());
    for node in with_results.flat_map(|(job, _)| job.nodes()) {
        let [before, after] = [&old, &new].map(|run| &run.inventory.nodes[node as usize].health);
        if before.telemetry == Some(false) && after.was_examined() {
            new.inventory.nodes[node as usize].health.telemetry = Some(false);
        }
    }
    // A job that keeps its old round may not fit beside the new ones.
    let (mut jobs, attempts): (Vec<Job>, Vec<_>) = jobs.into_iter().unzip();
    if has_faults || jobs.len() != old.plan.jobs.len() {
        crate::plan::schedule::assign_rounds(&mut jobs);
    }
    if jobs.iter().zip(&attempts).all(|(job, tried)| job.is_finished(tried)) {
        notes[0] += &format!(", when nothing was left to measure of the run of {}", old.started);
    }
    new.plan.jobs = jobs;
    new.plan.checks.extend(carried.checks);
    notes.extend(carried.notes);
    (new.plan.notes, new.plan.repeat) = (old.plan.notes, old.plan.repeat);
    new.plan.notes.extend(notes);
    new.plan.notes.extend(first_results(&set_aside[old.set_aside.len()..]));

    let record = RunRecord { started: old.started, commit: old.commit, set_aside, ..new };
    Ok(Run { record, attempts })
}

fn first_result(old: &RunRecord, job: &Job, tried: &[Measurement], why: String) -> SetAside {
    let first = evaluate::judge_job(old, job, tried);
    let (verdict, reason) = (first.verdict, first.reason);
    SetAside { job: job.id.text(), attempts: tried.len() as u32, verdict, reason, why }
}

/// Sets aside the passes of jobs that are `together` with one that is due on their nodes. Without
/// their load, it would pass more easily.
fn recall_company(old: &RunRecord, jobs: &mut [(Job, Vec<Measurement>)]) -> Vec<SetAside> {
    let places = |job: &Job| -> Vec<(Text, u32)> {
        let Some(name) = company(job) else { return Vec::new() };
        job.nodes().into_iter().map(|node| (name.clone(), node)).collect()
    };
    let due = jobs.iter().filter(|(job, tried)| !job.is_finished(tried));
    let due: HashSet<(Text, u32)> = due.flat_map(|(job, _)| places(job)).collect();
    let recall = |(job, tried): &mut (Job, Vec<Measurement>)| {
        places(job).iter().find(|place| due.contains(place))?;
        let first = first_result(old, job, tried, "it is together with a job that was due".into());
        (first.verdict == Verdict::Pass).then(|| {
            tried.clear();
            first
        })
    };
    jobs.iter_mut().filter_map(recall).collect()
}

/// What every report says of results that were set aside: each failure, and how many passes.
fn first_results(set_aside: &[SetAside]) -> Vec<String> {
    const MAX_NAMED: usize = 100;

    let failures = set_aside.iter().filter(|first| first.verdict > Verdict::Pass);
    let note = |first: &SetAside| {
        let SetAside { job, verdict, reason, why, .. } = first;
        format!(
            "{job} was measured again because {why}; it first gave {verdict}: {}",
            reason.lines().next().unwrap_or("")
        )
    };
    let mut notes: Vec<String> = failures.take(MAX_NAMED).map(note).collect();
    if let rest @ 1.. = set_aside.len() - notes.len() {
        notes.push(format!(
            "{} measured again; `set_aside` in run.json has the first results",
            counted(rest, "more job")
        ));
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Binding, Inventory, Mismatch, Observed, Rank, Reading, Watched};

    /// A finished job on each of two GPUs. The second's data was wrong.
    fn stored() -> Run {
        let job = |gpu: u32| Job {
            id: format!("s@gpu{gpu}").into(),
            ranks: [Rank::at(&Binding { gpu: Some(gpu), ..Binding::default() })].into(),
            ..Job::default()
        };
        let mut record = RunRecord { inventory: Inventory::sample(1, 2), ..RunRecord::default() };
        record.plan.jobs = vec![job(0), job(1)];
        let wrong = Mismatch {
            place: "x".into(),
            count: 1,
            index: None,
            expected: "1".into(),
            found: "2".into(),
        };
        let attempt = |mismatch| {
            vec![Measurement {
                reading: Reading { mismatch, ..Reading::default() },
                ..Measurement::default()
            }]
        };
        Run { record, attempts: vec![attempt(None), attempt(Some(wrong))] }
    }

    fn kept(run: &Run) -> Vec<usize> {
        run.attempts.iter().map(Vec::len).collect()
    }

    #[test]
    fn only_a_swapped_gpu_is_measured_again_and_its_failure_stays_on_record() {
        let mut new = stored().record;
        assert_eq!(kept(&merge(stored(), new.clone(), false).unwrap()), [1, 1]);
        new.inventory.nodes[0].gpus[1].uuid = "GPU-spare".into();
        let run = merge(stored(), new, false).unwrap();
        assert_eq!(kept(&run), [1, 0]);
        let [first] = &run.record.set_aside[..] else { panic!() };
        assert_eq!(
            (first.verdict, first.why.as_str()),
            (Verdict::Fail, "gpu1 of node0 was swapped")
        );
    }

    #[test]
    fn a_retry_never_undoes_wrong_data() {
        assert_eq!(kept(&merge(stored(), stored().record, true).unwrap()), [0, 1]);
    }

    #[test]
    fn moving_a_part_does_not_undo_its_wrong_data() {
        let mut new = stored().record;
        new.inventory.nodes[0].gpus.reverse();
        assert!(merge(stored(), new, false).unwrap_err().contains("s@gpu1 had wrong data"));
    }

    #[test]
    fn a_new_host_name_does_not_undo_wrong_data() {
        let mut new = stored().record;
        new.inventory.nodes[0].host = "pod-b".into();
        assert!(merge(stored(), new, false).unwrap_err().contains("s@gpu1 had wrong data"));
    }

    #[test]
    fn a_retry_undoes_a_program_s_xid_and_not_the_hardware_s() {
        for (xid, stays) in [(13, 0), (79, 1)] {
            let mut old = stored();
            let gpus = vec![Watched { xids: vec![xid], ..Watched::default() }];
            old.attempts[0][0].observed = vec![Observed { gpus, ..Observed::default() }];
            assert_eq!(kept(&merge(old, stored().record, true).unwrap())[0], stays);
        }
    }

    #[test]
    fn results_from_a_time_without_telemetry_stay_unwatched() {
        let [mut old, mut new] = [stored(), stored()];
        old.record.inventory.nodes[0].health.telemetry = Some(false);
        new.record.inventory.nodes[0].health.telemetry = Some(true);
        let run = merge(old, new.record, false).unwrap();
        assert_eq!(run.record.inventory.nodes[0].health.telemetry, Some(false));
    }

    #[test]
    fn a_node_that_is_absent_is_noted_and_stands_in_only_for_itself() {
        for (host, is_fault) in [("node0", false), ("spare", true)] {
            let mut new = stored().record;
            new.inventory.nodes[0] =
                Node { host: host.into(), fault: Some("no route".into()), ..Node::default() };
            let record = merge(stored(), new, false).unwrap().record;
            assert_eq!(record.inventory.nodes[0].fault.is_some(), is_fault);
            assert!(record.plan.notes.contains(&"on the resume, no route".into()));
        }
    }

    #[test]
    fn a_missing_gpu_is_refused() {
        let mut new = stored().record;
        new.inventory.nodes[0].gpus.pop();
        assert!(
            merge(stored(), new, false)
                .unwrap_err()
                .contains("had 2 GPUs and 2 NICs, and node0 has 1 GPU")
        );
    }
}
