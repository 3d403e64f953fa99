//! The text of `rocm-smi --showtopo`, of which the GPUs and their NUMA nodes are read.

use std::collections::BTreeMap;

use crate::model::log::patterns::pattern;
use crate::model::{Gpu, Node, NumaNode};

/// `None` if the text gives no GPU's NUMA node.
pub fn read(text: &str) -> Result<Option<Node>, String> {
    let listed = pattern!(r"GPU\[([0-9]+)\]\s*: \(Topology\) Numa Node: (-?[0-9]+)");
    let gpus: BTreeMap<usize, Option<u32>> = (listed.captures_iter(text))
        .map(|found| (found[1].parse().unwrap_or(usize::MAX), found[2].parse().ok()))
        .collect();
    if let Some(missing) = (0..gpus.len()).find(|index| !gpus.contains_key(index)) {
        return Err(format!("it lacks the NUMA node of GPU[{missing}]"));
    }
    let mut ids: Vec<u32> = gpus.values().flatten().copied().collect();
    ids.sort_unstable();
    ids.dedup();
    Ok((!gpus.is_empty()).then(|| Node {
        numa_nodes: ids.into_iter().map(|id| NumaNode { id, ..NumaNode::default() }).collect(),
        gpus: gpus.into_values().map(|numa| Gpu { numa, ..Gpu::default() }).collect(),
        ..Node::default()
    }))
}
