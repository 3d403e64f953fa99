//! What a run had against its nodes, which the fresh inventory of a resume would erase.

use std::collections::{BTreeMap, HashSet};

use super::parts::is_unchanged;
use crate::evaluate::{self, diagnose};
use crate::model::{
    Binding, Check, Counters, Job, Measurement, Node, Observed, Rank, ResolvedPlan, Run, RunRecord,
    Verdict, Watched,
};

/// How the id of a check begins that a resume carried over.
const EARLIER: &str = "before-resume/";
/// The same for one that `--failed` does not undo.
const DAMAGE: &str = "before-resume/damage@";

#[derive(Default)]
pub struct Carried {
    pub checks: Vec<Check>,
    pub notes: Vec<String>,
}

/// The unmet checks of `old` that `new` does not repeat. Like a job's failure, each stands until
/// `failed` asks for another try or a part of its node is swapped, and is a note from then on.
pub fn carry_over(old: &Run, new: &RunRecord, failed: bool) -> Carried {
    let (before, after) = (&old.record.inventory.nodes, &new.inventory.nodes);
    let is_same: Vec<bool> = (before.iter().zip(after))
        .map(|(before, after)| after.fault.is_some() || is_unchanged(before, after))
        .collect();
    let unmet = |record: &RunRecord| {
        evaluate::checks(record).into_iter().filter(|check| check.verdict > Verdict::Pass)
    };
    let ids = |record: &RunRecord| unmet(record).map(|check| check.id).collect::<HashSet<_>>();

    // The run as it would have begun on the nodes that have changed since.
    let ResolvedPlan { expect, fail_on, nics, .. } = &old.record.plan;
    let (expect, fail_on, nics) = (expect.clone(), fail_on.clone(), nics.clone());
    let plan = ResolvedPlan { expect, fail_on, nics, ..ResolvedPlan::default() };
    let mut then =
        RunRecord { inventory: old.record.inventory.clone(), plan, ..RunRecord::default() };
    // An absent node has a note of its own.
    let is_of_absence = |check: &Check| check.id.starts_with("node@") || check.id == "expect/nodes";
    let at_first: Vec<Check> = unmet(&then).filter(|check| !is_of_absence(check)).collect();
    for (at, _) in is_same.iter().enumerate().filter(|(_, is_same)| !**is_same) {
        then.inventory.nodes[at] = after[at].clone();
    }
    let (unmended, repeated) = (ids(&then), ids(new));

    let gone = at_first.into_iter().filter(|check| !repeated.contains(&check.id)).map(|check| {
        (unmended.contains(&check.id), Check { id: format!("{EARLIER}{}", check.id), ..check })
    });
    let earlier = old.record.plan.checks.iter().filter(|check| check.id.starts_with(EARLIER));
    let earlier = earlier.map(|check| {
        let node = check.id.rsplit_once("@n").and_then(|(_, at)| at.parse::<usize>().ok());
        (node.and_then(|at| is_same.get(at)) != Some(&false), check.clone())
    });
    let unseen = unseen_errors(old, new).into_iter().map(|check| (true, check));

    let (mut carried, mut kept) = (Carried::default(), HashSet::new());
    for (is_unmended, check) in earlier.chain(gone).chain(unseen) {
        let is_final = check.id.starts_with(DAMAGE);
        let stands = check.verdict > Verdict::Pass && is_unmended && (is_final || !failed);
        if stands && kept.insert(check.id.clone()) {
            carried.checks.push(check);
        } else {
            carried.notes.push(format!("before the resume: {}", check.reason.replace('\n', "; ")));
        }
    }
    carried
}

/// For each node, the errors that its counters show and no result holds, on the devices of jobs
/// that were cut short or not begun.
fn unseen_errors(old: &Run, new: &RunRecord) -> Vec<Check> {
    let (before, after) = (&old.record.inventory.nodes, &new.inventory.nodes);
    let jobs = || old.record.plan.jobs.iter().zip(&old.attempts);
    let mut risen: BTreeMap<u32, [BTreeMap<u32, Counters>; 2]> = BTreeMap::new();
    let due = jobs().filter(|(job, tried)| !job.is_finished(tried));
    for (job, rank) in due.flat_map(|(job, _)| job.ranks.iter().map(move |rank| (job, rank))) {
        let at = rank.binding.node as usize;
        let Some((before, after)) = before.get(at).zip(after.get(at)) else { continue };
        let [gpus, nics] = risen.entry(rank.binding.node).or_default();
        for index in &rank.gpus {
            let gpu = |node: &'_ Node| {
                let at = *index as usize;
                Some((node.gpus.get(at)?.uuid.clone(), node.health.gpus.get(at)?.counters.clone()))
            };
            gpus.entry(*index).or_insert_with(|| rises(gpu(before), gpu(after)));
        }
        let spans_nodes = || job.ranks.iter().any(|other| other.binding.node != rank.binding.node);
        let uses_nics = rank.binding.nic.is_some() || spans_nodes();
        for index in rank.watched_nics(before).into_iter().filter(|_| uses_nics) {
            let nic = |node: &'_ Node| {
                let at = index as usize;
                Some((node.nics.get(at)?.guid.clone()?, node.health.nic_counters.get(at)?.clone()))
            };
            nics.entry(index).or_insert_with(|| rises(nic(before), nic(after)));
        }
    }
    for (job, tried) in jobs() {
        for (rank, seen) in tried.iter().flat_map(|one| job.ranks.iter().zip(&one.observed)) {
            let Some(kinds) = risen.get_mut(&rank.binding.node) else { continue };
            for (devices, watched) in kinds.iter_mut().zip([&seen.gpus, &seen.nics]) {
                for Watched { index, new_errors, .. } in watched {
                    for (name, rise) in devices.get_mut(index).into_iter().flatten() {
                        *rise = rise.saturating_sub(new_errors.get(name).copied().unwrap_or(0));
                    }
                }
            }
        }
    }
    let judge = |(node, kinds): (u32, [BTreeMap<u32, Counters>; 2])| {
        let [gpus, nics] = kinds.map(|devices| {
            let watched = devices.into_iter().map(|(index, mut new_errors)| {
                new_errors.retain(|_, rise| *rise > 0);
                Watched { index, new_errors, ..Watched::default() }
            });
            watched.filter(|watched| !watched.new_errors.is_empty()).collect()
        });
        judge_errors(&old.record, node, Observed { gpus, nics, ..Observed::default() })
    };
    risen.into_iter().filter_map(judge).collect()
}

/// By how much each counter of one device rose. A reset in between hides what came before it.
fn rises(before: Option<(String, Counters)>, after: Option<(String, Counters)>) -> Counters {
    match before.zip(after) {
        Some(((was, before), (is, after))) if was == is => (after.into_iter())
            .filter_map(|(name, now)| Some((name.clone(), now.checked_sub(*before.get(&name)?)?)))
            .collect(),
        _ => Counters::new(),
    }
}

/// Fails where a job that saw these errors would have failed, or `expect` allows fewer.
fn judge_errors(record: &RunRecord, node: u32, seen: Observed) -> Option<Check> {
    let (own, expect) = (&record.inventory.nodes[node as usize], &record.plan.expect);
    let mut said = Vec::new();
    let mut exceeds = false;
    for (watched, is_gpu) in
        seen.gpus.iter().map(|gpu| (gpu, true)).chain(seen.nics.iter().map(|nic| (nic, false)))
    {
        let (name, most) = match is_gpu {
            true => (format!("gpu{}", watched.index), expect.gpu.new_errors),
            false => (own.nics[watched.index as usize].name.clone(), expect.nic.new_errors),
        };
        let total = watched.new_errors.values().fold(0u64, |sum, rise| sum.saturating_add(*rise));
        exceeds |= most.is_some_and(|most| total > most.into());
        let counts = watched.new_errors.iter().map(|(name, rise)| format!("{name} {rise}"));
        said.push(format!("{name} counted {}", counts.collect::<Vec<_>>().join(", ")));
    }
    said.first()?;
    let id = match seen.gpus.iter().any(diagnose::is_damaged) {
        true => format!("{DAMAGE}n{node}"),
        false => format!("{EARLIER}errors@n{node}"),
    };
    let binding =
        Binding { node, nic: seen.nics.first().map(|nic| nic.index), ..Binding::default() };
    let job = Job { ranks: [Rank::at(&binding)].into(), ..Job::default() };
    let attempt = Measurement { observed: vec![seen], ..Measurement::default() };
    let fails = exceeds || evaluate::judge_job(record, &job, &[attempt]).verdict == Verdict::Fail;
    Some(Check {
        id,
        verdict: if fails { Verdict::Fail } else { Verdict::Pass },
        reason: format!(
            "on {}, in a job that was cut short or after it, {}",
            own.host,
            said.join("; ")
        ),
    })
}
