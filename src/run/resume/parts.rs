//! Whether the hardware under a stored job is still the same.

use crate::catalog::{self, RankShape};
use crate::model::{Job, Node, Rank, RunRecord};

/// Whether every part that `job` ran on is somewhere in `new`, under whatever host name.
pub fn are_all_in(job: &Job, old: &RunRecord, new: &RunRecord) -> bool {
    parts(job, old).iter().all(|part| is_in(new, part))
}

/// Whether no GPU or NIC of a node was swapped. A container's host name changes by itself.
pub fn is_unchanged(before: &Node, after: &Node) -> bool {
    let devices = |node: &Node| {
        let gpus = node.gpus.iter().map(|gpu| gpu.uuid.clone());
        gpus.chain(node.nics.iter().filter_map(|nic| nic.guid.clone())).collect::<Vec<_>>()
    };
    let own = devices(before);
    before.fault.is_none()
        && own == devices(after)
        && (before.host == after.host || !own.is_empty())
}

/// The GPUs and NICs under `job`, and the host of each rank that has neither.
fn parts(job: &Job, record: &RunRecord) -> Vec<String> {
    let own = |rank: &Rank| {
        let node = record.inventory.nodes.get(rank.binding.node as usize)?;
        let gpus =
            rank.gpus.iter().filter_map(|gpu| Some(node.gpus.get(*gpu as usize)?.uuid.clone()));
        let nic = rank.binding.nic.and_then(|nic| node.nics.get(nic as usize)?.guid.clone());
        let devices: Vec<String> = gpus.chain(nic).collect();
        Some(if devices.is_empty() { vec![node.host.clone()] } else { devices })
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
pub fn swapped_part(job: &Job, old: &RunRecord, new: &RunRecord) -> Option<String> {
    let names_its_nics =
        catalog::engine(&job.engine).is_ok_and(|engine| engine.rank_shape == RankShape::NicPairs);
    job.ranks.iter().find_map(|rank| {
        let [before, after] =
            [old, new].map(|record| record.inventory.nodes.get(rank.binding.node as usize));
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
        let is_used =
            |nic: &u32| rank.binding.nic == Some(*nic) || !names_its_nics && job.nodes().len() > 1;
        let nic = (0..before.nics.len() as u32)
            .filter(|nic| guid(before, *nic) != guid(after, *nic))
            .find(is_used);
        let part = gpu.map(|gpu| format!("gpu{gpu}")).or(nic.map(|nic| format!("nic{nic}")))?;
        Some(format!("{part} of {} was swapped", after.host))
    })
}
