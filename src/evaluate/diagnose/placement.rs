//! Ranks that ran far from their devices.

use super::evidence::{Evidence, stays_on_gpus};
use crate::catalog::{self, HomeDevice};
use crate::model::{Code, CpuList, Finding, Node, Rank, Value};

/// NUMA nodes within one socket are 11 or 12 apart, and sockets 16 or more.
const FAR: u32 = 16;

fn is_far(node: &Node, from: u32, to: u32) -> bool {
    let distance = || {
        let at = node.numa_nodes.iter().position(|numa| numa.id == to)?;
        node.numa(from)?.distances.get(at).copied()
    };
    from != to && distance().is_none_or(|distance| distance >= FAR)
}

impl Evidence<'_> {
    /// What the engine recorded of one rank under `name`.
    fn detail(&self, name: &str, rank: usize) -> Option<&Value> {
        self.attempts.first()?.reading.details.get(name)?.items().get(rank)
    }

    /// The name and NUMA node of the device that a rank's host memory and CPUs serve.
    fn device(&self, at: usize, rank: &Rank, node: &Node) -> Option<(String, u32)> {
        let nic = || {
            let nic = node.nics.get(rank.binding.nic? as usize)?;
            Some((nic.name.clone(), nic.numa?))
        };
        let gpu = || {
            let gpu = rank.binding.gpu?;
            Some((format!("gpu{gpu}"), node.gpus.get(gpu as usize)?.numa?))
        };
        match catalog::traits(&self.job.engine).home_device {
            HomeDevice::Interface => {
                let name = self.detail("interfaces", at)?.as_str()?;
                Some((name.into(), node.interfaces.iter().find(|own| own.name == name)?.numa?))
            }
            HomeDevice::Gpu => gpu(),
            HomeDevice::NicOrGpu => nic().or_else(gpu),
        }
    }
}

pub fn numa_remote(evidence: &Evidence) -> Option<Finding> {
    if !evidence.was_measured() || stays_on_gpus(evidence.job) {
        return None;
    }
    let mut ranks = evidence.ranks().filter(|(.., node)| node.numa_nodes.len() > 1);
    ranks.find_map(|(at, rank, node)| rank_far_from_its_device(evidence, at, rank, node))
}

fn rank_far_from_its_device(
    evidence: &Evidence,
    at: usize,
    rank: &Rank,
    node: &Node,
) -> Option<Finding> {
    let (device, home) = evidence.device(at, rank, node)?;
    // Where it really ran, if the engine read that back; else where it was put.
    let ran_on = evidence.detail("ran_on_cpus", at).and_then(|cpus| cpus.as_str()?.parse().ok());
    let cpus: CpuList = ran_on.unwrap_or_else(|| rank.binding.cpus.clone());
    let held_on = evidence.detail("ran_on_numa", at).and_then(Value::as_number);
    let memory = held_on.filter(|id| *id >= 0.0).map(|id| id as u32).or(rank.binding.numa);

    let reached = node.numa_nodes.iter().filter(|numa| !numa.cpus.within(&cpus).is_empty());
    let (far, near): (Vec<u32>, Vec<u32>) =
        reached.map(|numa| numa.id).partition(|id| is_far(node, home, *id));
    let what = match (far.first(), memory.filter(|id| is_far(node, home, *id))) {
        (Some(id), _) if near.is_empty() => format!("ran on NUMA node {id}"),
        (_, Some(id)) => format!("had its memory on NUMA node {id}"),
        (Some(id), None) if evidence.missed_a_limit() && memory.is_none() => {
            format!("was not bound, and likely ran on NUMA node {id}")
        }
        _ => return None,
    };
    let fix = match node.numa(home).map(|numa| &numa.cpus).filter(|cpus| !cpus.is_empty()) {
        Some(cpus) => format!("bind it to NUMA node {home}, CPUs {cpus}: `bind: nearest` does"),
        None => format!(
            "no CPU of NUMA node {home} is within reach: ask the scheduler or the container for some"
        ),
    };
    let message = format!("rank {at} on {} {what}, and {device} is on NUMA node {home}", node.host);
    Some(Finding::new(Code::NumaRemote, message, fix))
}
