//! Topologies that were saved to a file. What a file does not say stays unknown.

mod elements;
mod hwloc;
mod nccl;
mod rocm;
mod smi;
#[cfg(test)]
mod tests;
mod xml;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::model::{FORMAT_VERSION, Inventory, Node};

/// The most GPUs, NICs and NVSwitches of one node, together.
const MAX_DEVICES: usize = 512;
const SOURCES: &str = "the output of `benchplan topo --format json`, `nvidia-smi topo -m` or \
     `rocm-smi --showtopo`, a run's run.json, or the XML of NCCL or of hwloc (`lstopo FILE.xml`)";

/// Reads any of the formats, which it tells apart by their content.
pub fn read(text: &str) -> Result<Inventory, String> {
    let mut nodes = match text.trim_start().chars().next() {
        None => return Err(format!("it is empty; give {SOURCES}")),
        Some('{') => json(text)?,
        Some('<') => vec![xml::read(text.trim_start())?],
        Some(_) => match rocm::read(text)? {
            Some(node) => vec![node],
            None => vec![smi::read(text)?.ok_or_else(not_a_topology)?],
        },
    };
    for node in &mut nodes {
        super::management_ports::recognise(node);
        within_limit(node.gpus.len() + node.nics.len() + node.nvswitches.len())?;
        within_limit(node.pcie.len().div_ceil(16).max(node.numa_nodes.len()))?;
    }
    Ok(Inventory { nodes })
}

fn not_a_topology() -> String {
    format!("it is not a topology; give {SOURCES}")
}

fn within_limit(devices: usize) -> Result<(), String> {
    match devices > MAX_DEVICES {
        true => Err(format!("a node in it is over the limit of {MAX_DEVICES} devices")),
        false => Ok(()),
    }
}

fn json(text: &str) -> Result<Vec<Node>, String> {
    #[derive(Deserialize)]
    struct SavedVersion {
        #[serde(default)]
        version: u32,
    }
    #[derive(Deserialize)]
    struct Outline {
        inventory: Option<Inventory>,
        nodes: Option<Vec<Node>>,
        numa_nodes: Option<IgnoredAny>,
        gpus: Option<IgnoredAny>,
    }
    let invalid = |error: serde_json::Error| error.to_string();
    let SavedVersion { version } = serde_json::from_str(text).map_err(invalid)?;
    if version > FORMAT_VERSION {
        return Err(format!(
            "it is of format {version}, and this benchplan reads up to format {FORMAT_VERSION}"
        ));
    }
    let outline: Outline = serde_json::from_str(text).map_err(invalid)?;
    match outline.inventory.map(|inventory| inventory.nodes).or(outline.nodes) {
        Some(nodes) if !nodes.is_empty() => Ok(nodes),
        None if outline.numa_nodes.or(outline.gpus).is_some() => {
            Ok(vec![serde_json::from_str(text).map_err(invalid)?])
        }
        _ => Err(not_a_topology()),
    }
}

/// Fills in what a dry run needs and a saved topology lacks, and resizes it to `count` nodes if
/// that is given. Returns a note for each assumption.
pub fn imagine(inventory: &mut Inventory, count: Option<usize>) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |text: &str| {
        if !notes.iter().any(|known| known == text) {
            notes.push(text.to_owned());
        }
    };
    for node in &mut inventory.nodes {
        for nic in node.nics.iter_mut().filter(|nic| nic.state.is_none() && !nic.active) {
            nic.active = true;
            note("the topology gives no port states: every port is taken to be up");
        }
        let gpus = node.gpus.len() as u32;
        for (index, gpu) in (0..).zip(&mut node.gpus) {
            // Only an inventory from the driver tells of peers, and only it has both of these.
            if gpu.peers.is_empty() && gpu.multiprocessors.min(gpu.capability) == 0 && gpus > 1 {
                gpu.peers = (0..gpus).filter(|peer| *peer != index).collect();
                note(
                    "the topology does not give peer access: every GPU is taken to reach every other",
                );
            }
            if gpu.known_memory().is_none() {
                note(
                    "the topology does not give the GPUs' memory: no size is checked against it, and automatic sizes will differ",
                );
            }
            if gpu.model.is_empty() {
                note(
                    "the topology does not give the GPUs' model: limits that name a model match no job",
                );
            }
        }
        // Of two NUMA nodes, the other one is the farthest, whatever the distance.
        if let [a, b] = &mut node.numa_nodes[..]
            && a.distances.is_empty()
        {
            (a.distances, b.distances) = (vec![0, 1], vec![1, 0]);
        }
    }
    let (had, first) = (inventory.nodes.len(), inventory.nodes[0].clone());
    let count = count.unwrap_or(had);
    inventory.nodes.resize(count, Node { host: String::new(), ..first });
    for (index, node) in inventory.nodes.iter_mut().enumerate() {
        if node.host.is_empty() {
            node.host = format!("n{index}");
        }
    }
    if count > had {
        note(&format!("the nodes from n{had} on are copies of n0"));
    }
    notes
}
