//! Errors that a node's counters show and no result holds, because their job was cut short.

use std::collections::BTreeMap;

use crate::evaluate::{self, diagnose};
use crate::model::{
    Binding, Counters, Job, Measurement, Node, Observed, Rank, Run, RunRecord, Verdict, Watched,
};

/// The verdict on one node's new errors.
pub struct UnseenErrors {
    pub node: u32,
    /// One of them shows that a GPU is broken.
    pub is_damage: bool,
    pub verdict: Verdict,
    pub reason: String,
}

/// By how much the counters of one node's devices have risen, by the device's index.
#[derive(Default)]
struct CounterRises {
    gpus: BTreeMap<u32, Counters>,
    nics: BTreeMap<u32, Counters>,
}

/// Looks at the devices of the jobs that were cut short or not begun.
pub fn unseen_errors(old: &Run, new: &RunRecord) -> Vec<UnseenErrors> {
    let mut by_node = rises_under_unfinished_jobs(old, new);
    for (job, attempts) in old.record.plan.jobs.iter().zip(&old.attempts) {
        for (rank, observed) in attempts.iter().flat_map(|one| job.ranks.iter().zip(&one.observed))
        {
            if let Some(rises) = by_node.get_mut(&rank.binding.node) {
                subtract(&mut rises.gpus, &observed.gpus);
                subtract(&mut rises.nics, &observed.nics);
            }
        }
    }
    let judge_node = |(node, rises): (u32, CounterRises)| {
        let (gpus, nics) = (with_errors(rises.gpus), with_errors(rises.nics));
        judge(&old.record, node, Observed { gpus, nics, ..Observed::default() })
    };
    by_node.into_iter().filter_map(judge_node).collect()
}

fn rises_under_unfinished_jobs(old: &Run, new: &RunRecord) -> BTreeMap<u32, CounterRises> {
    let mut by_node = BTreeMap::<u32, CounterRises>::new();
    let jobs = old.record.plan.jobs.iter().zip(&old.attempts);
    for (job, _) in jobs.filter(|(job, attempts)| !job.is_finished(attempts)) {
        let spans_nodes = job.nodes().len() > 1;
        for rank in job.ranks.iter() {
            let node = rank.binding.node;
            let [Some(before), Some(after)] =
                [&old.record, new].map(|record| record.inventory.nodes.get(node as usize))
            else {
                continue;
            };
            let rises = by_node.entry(node).or_default();
            for gpu in &rank.gpus {
                let increase = || rise(gpu_counters(before, *gpu), gpu_counters(after, *gpu));
                rises.gpus.entry(*gpu).or_insert_with(increase);
            }
            if rank.binding.nic.is_some() || spans_nodes {
                for nic in rank.watched_nics(before) {
                    let increase = || rise(nic_counters(before, nic), nic_counters(after, nic));
                    rises.nics.entry(nic).or_insert_with(increase);
                }
            }
        }
    }
    by_node
}

/// A device's UUID or GUID, and its counters.
type DeviceCounters<'a> = Option<(&'a str, &'a Counters)>;

fn gpu_counters(node: &Node, gpu: u32) -> DeviceCounters<'_> {
    Some((&node.gpus.get(gpu as usize)?.uuid, &node.health.gpus.get(gpu as usize)?.counters))
}

fn nic_counters(node: &Node, nic: u32) -> DeviceCounters<'_> {
    Some((node.nics.get(nic as usize)?.guid.as_ref()?, node.health.nic_counters.get(nic as usize)?))
}

/// By how much each counter rose, if the device is the same. A reset in between hides what came before it.
fn rise(before: DeviceCounters, after: DeviceCounters) -> Counters {
    let Some(((old_id, before), (new_id, after))) = before.zip(after) else {
        return Counters::new();
    };
    let increase =
        |(name, now): (&String, &u64)| Some((name.clone(), now.checked_sub(*before.get(name)?)?));
    if old_id == new_id { after.iter().filter_map(increase).collect() } else { Counters::new() }
}

/// Subtracts the errors that a stored result already reports.
fn subtract(rises: &mut BTreeMap<u32, Counters>, stored: &[Watched]) {
    for Watched { index, new_errors, .. } in stored {
        for (name, rise) in rises.get_mut(index).into_iter().flatten() {
            *rise = rise.saturating_sub(new_errors.get(name).copied().unwrap_or(0));
        }
    }
}

fn with_errors(rises: BTreeMap<u32, Counters>) -> Vec<Watched> {
    let watched = rises.into_iter().map(|(index, mut new_errors)| {
        new_errors.retain(|_, rise| *rise > 0);
        Watched { index, new_errors, ..Watched::default() }
    });
    watched.filter(|watched| !watched.new_errors.is_empty()).collect()
}

/// Fails where a job that saw these errors would have failed, or `expect` allows fewer.
fn judge(record: &RunRecord, node: u32, errors: Observed) -> Option<UnseenErrors> {
    let (Node { host, nics, .. }, expect) =
        (&record.inventory.nodes[node as usize], &record.plan.expect);
    let of_gpus =
        errors.gpus.iter().map(|gpu| (format!("gpu{}", gpu.index), gpu, expect.gpu.new_errors));
    let of_nics = errors
        .nics
        .iter()
        .map(|nic| (nics[nic.index as usize].name.clone(), nic, expect.nic.new_errors));
    let (mut sentences, mut is_over_the_limit) = (Vec::new(), false);
    for (device, Watched { new_errors, .. }, allowed) in of_gpus.chain(of_nics) {
        let total = new_errors.values().fold(0u64, |sum, rise| sum.saturating_add(*rise));
        is_over_the_limit |= allowed.is_some_and(|allowed| total > allowed.into());
        let counts: Vec<_> =
            new_errors.iter().map(|(name, rise)| format!("{name} {rise}")).collect();
        sentences.push(format!("{device} counted {}", counts.join(", ")));
    }
    if sentences.is_empty() {
        return None;
    }
    let is_damage = errors.gpus.iter().any(diagnose::is_damaged);
    let fails = is_over_the_limit || would_fail_a_job(record, node, errors);
    Some(UnseenErrors {
        node,
        is_damage,
        verdict: if fails { Verdict::Fail } else { Verdict::Pass },
        reason: format!(
            "on {host}, in a job that was cut short or after it, {}",
            sentences.join("; ")
        ),
    })
}

fn would_fail_a_job(record: &RunRecord, node: u32, errors: Observed) -> bool {
    let nic = errors.nics.first().map(|nic| nic.index);
    let rank = Rank::at(&Binding { node, nic, ..Binding::default() });
    let job = Job { ranks: [rank].into(), ..Job::default() };
    let attempt = Measurement { observed: vec![errors], ..Measurement::default() };
    evaluate::judge_job(record, &job, &[attempt]).verdict == Verdict::Fail
}
