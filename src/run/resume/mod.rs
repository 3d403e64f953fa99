//! Going on with a stored run: which of its results still stand on the hardware that is there now.

use std::collections::HashMap;

use crate::evaluate;
use crate::model::names::counted;
use crate::model::{Job, Measurement, Node, Rank, Run, RunRecord, SetAside, Verdict};

/// `old` with the inventory of `new`, which is the same plan expanded again. Results that no longer
/// stand are set aside, and stay on record. With `failed`, so are those of jobs that did not pass.
pub fn merge(old: Run, mut new: RunRecord, failed: bool) -> Result<Run, String> {
    let Run { record: old, attempts } = old;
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
        let swapped = swapped_part(job, &old, &new);
        let at = fresh.remove(&job.id);
        let judged = || evaluate::judge_job(&old, job, &tried);
        // Wrong data is not undone by right data from the same parts.
        let may_retry = || tried.iter().all(|attempt| attempt.reading.mismatch.is_none());
        let lost_a_node = tried
            .iter()
            .any(|attempt| attempt.trouble.as_ref().is_some_and(|trouble| trouble.node_lost));
        if swapped.is_some()
            && !may_retry()
            && parts(job, &old).iter().all(|part| is_in(&new, part))
        {
            return Err(format!(
                "{} had wrong data, and its parts are still in the run, in other places; give the hosts in their first order",
                job.id
            ));
        }
        let demands = |job: &Job| {
            job.limits
                .iter()
                .map(|limit| (limit.metric.clone(), limit.bound, limit.target))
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
            None if lost_a_node && may_retry() => Some("a node was lost under it".into()),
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
        set_aside.extend(why.map(|why| {
            let first = judged();
            SetAside {
                job: job.id.clone(),
                attempts: tried.len() as u32,
                verdict: first.verdict,
                reason: first.reason,
                why,
            }
        }));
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
    // A job that keeps its old round may not fit beside the new ones.
    let (mut jobs, attempts): (Vec<Job>, Vec<_>) = jobs.into_iter().unzip();
    if has_faults || jobs.len() != old.plan.jobs.len() {
        crate::schedule::assign_rounds(&mut jobs);
    }
    if jobs.iter().zip(&attempts).all(|(job, tried)| job.is_finished(tried)) {
        notes[0] += &format!(", when nothing was left to measure of the run of {}", old.started);
    }
    new.plan.jobs = jobs;
    (new.plan.notes, new.plan.repeat) = (old.plan.notes, old.plan.repeat);
    new.plan.notes.extend(notes);
    new.plan.notes.extend(first_results(&set_aside[old.set_aside.len()..]));

    let record = RunRecord { started: old.started, commit: old.commit, set_aside, ..new };
    Ok(Run { record, attempts })
}

/// What every report says of results that were set aside: each failure, and how many passes.
fn first_results(set_aside: &[SetAside]) -> Vec<String> {
    const MOST_NAMED: usize = 100;

    let failures = set_aside.iter().filter(|first| first.verdict > Verdict::Pass);
    let note = |first: &SetAside| {
        let SetAside { job, verdict, reason, why, .. } = first;
        format!(
            "{job} was measured again because {why}; it first gave {verdict}: {}",
            reason.lines().next().unwrap_or("")
        )
    };
    let mut notes: Vec<String> = failures.take(MOST_NAMED).map(note).collect();
    if let rest @ 1.. = set_aside.len() - notes.len() {
        notes.push(format!(
            "{} measured again; `set_aside` in run.json has the first results",
            counted(rest, "more job")
        ));
    }
    notes
}

/// The host names, GPUs and NICs under `job`.
fn parts(job: &Job, record: &RunRecord) -> Vec<String> {
    let own = |rank: &Rank| {
        let node = record.inventory.nodes.get(rank.seat.node as usize)?;
        let gpus =
            rank.gpus.iter().filter_map(|gpu| Some(node.gpus.get(*gpu as usize)?.uuid.clone()));
        let nic = rank.seat.nic.and_then(|nic| node.nics.get(nic as usize)?.guid.clone());
        Some(gpus.chain(nic).chain([node.host.clone()]).collect::<Vec<_>>())
    };
    job.ranks.iter().filter_map(own).flatten().collect()
}

fn is_in(record: &RunRecord, part: &str) -> bool {
    record.inventory.nodes.iter().any(|node| {
        node.host == part
            || node.gpus.iter().any(|gpu| gpu.uuid == part)
            || node.nics.iter().any(|nic| nic.guid.as_deref() == Some(part))
    })
}

/// The first part under `job` that is not the one that was measured.
fn swapped_part(job: &Job, old: &RunRecord, new: &RunRecord) -> Option<String> {
    job.ranks.iter().find_map(|rank| {
        let [before, after] =
            [old, new].map(|record| record.inventory.nodes.get(rank.seat.node as usize));
        let (before, after) = before.zip(after)?;
        if before.host != after.host {
            return Some(format!("{} took the place of {}", after.host, before.host));
        }
        let uuid = |node: &Node, gpu: u32| node.gpus.get(gpu as usize).map(|gpu| gpu.uuid.clone());
        let guid = |node: &Node, nic: u32| {
            node.nics.get(nic as usize).map(|nic| (nic.name.clone(), nic.guid.clone()))
        };
        let gpu = rank.gpus.iter().find(|gpu| uuid(before, **gpu) != uuid(after, **gpu));
        // A library may have used any NIC of the node for a job that spans several.
        let is_used = |nic: &u32| {
            rank.seat.nic == Some(*nic) || &*job.engine != "rdma" && job.nodes().len() > 1
        };
        let nic = (0..before.nics.len() as u32)
            .filter(|nic| guid(before, *nic) != guid(after, *nic))
            .find(is_used);
        let part = gpu.map(|gpu| format!("gpu{gpu}")).or(nic.map(|nic| format!("nic{nic}")))?;
        Some(format!("{part} of {} was swapped", after.host))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Inventory, Mismatch, Reading, Seat};

    /// A finished job on each of two GPUs. The second's data was wrong.
    fn stored() -> Run {
        let job = |gpu: u32| Job {
            id: format!("s@gpu{gpu}").into(),
            ranks: [Rank::at(&Seat { gpu: Some(gpu), ..Seat::default() })].into(),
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
