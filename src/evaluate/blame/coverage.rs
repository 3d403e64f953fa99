//! What the pair jobs of a run never tested.

use std::collections::{BTreeMap, HashSet};

use super::RunResults;
use super::series::ends_of;
use crate::catalog::RankShape;
use crate::model::names::{clip, counted};
use crate::model::{Node, Value, hostlist};

#[derive(Default)]
struct PairCoverage {
    /// Pairs of nodes, the lower first.
    pairs: HashSet<[u32; 2]>,
    /// Each sender and receiver between which a rate was measured.
    directions: HashSet<[u32; 2]>,
    /// The nodes that sent, and those that received.
    roles: [HashSet<u32>; 2],
    /// Each with its node, for an engine that chooses NICs.
    nics: HashSet<(u32, u32)>,
}

/// A note for each engine whose planned pairs left something out. Pairs that a plan lists one by
/// one claim to cover nothing.
pub fn notes(results: &RunResults) -> Vec<String> {
    let mut engines: BTreeMap<&str, PairCoverage> = BTreeMap::new();
    for (job, scored) in results.record.plan.jobs.iter().zip(results.scored_jobs) {
        if !scored.is_measured() || job.follow_up.is_some() || job.placement.contains('+') {
            continue;
        }
        let Some((bindings, rank_shape)) = ends_of(job) else { continue };
        let covered = engines.entry(&job.engine).or_default();
        let [from, to] = bindings.map(|binding| binding.node);
        covered.pairs.insert([from.min(to), from.max(to)]);
        if !scored.is_time {
            let is_two_way = job.params.get("bidirectional") == Some(&Value::Bool(true))
                || matches!(rank_shape, RankShape::Gpus | RankShape::OrderedGpus);
            covered.directions.insert([from, to]);
            covered.directions.extend(is_two_way.then_some([to, from]));
        }
        for (side, binding) in bindings.into_iter().enumerate() {
            covered.roles[side].insert(binding.node);
            match rank_shape {
                RankShape::NicPairs => {
                    covered.nics.extend(binding.nic.map(|nic| (binding.node, nic)))
                }
                RankShape::Gpus | RankShape::OrderedGpus => {
                    covered.roles[1 - side].insert(binding.node);
                }
                RankShape::Hosts | RankShape::HostPairs => {}
            }
        }
    }
    let note = |(engine, covered): (&str, PairCoverage)| {
        let gaps = gaps(&covered, results);
        (!gaps.is_empty()).then(|| format!("never covered by {engine}: {}", gaps.join("; ")))
    };
    engines.into_iter().filter_map(note).collect()
}

fn gaps(covered: &PairCoverage, results: &RunResults) -> Vec<String> {
    let (nodes, selected) = (&results.record.inventory.nodes, &results.record.plan.nics);
    let mut lacking: BTreeMap<(u8, String), Vec<String>> = BTreeMap::new();
    for (index, node) in (0..).zip(nodes) {
        let mut add =
            |order, what: String| lacking.entry((order, what)).or_default().push(node.host.clone());
        match covered.roles.each_ref().map(|role| role.contains(&index)) {
            [false, false] => {
                add(0, String::new());
                continue;
            }
            [false, true] => add(1, "sending from ".into()),
            [true, false] => add(1, "receiving on ".into()),
            [true, true] => {}
        }
        let own = selected.get(index as usize).filter(|_| !covered.nics.is_empty());
        for nic in own.into_iter().flatten().filter(|nic| !covered.nics.contains(&(index, **nic))) {
            add(2, format!("{} of ", nic_name(node, *nic)));
        }
    }
    let gap = |((_, what), hosts): ((u8, String), Vec<String>)| {
        what + &clip(&hostlist::compress(&hosts), 400)
    };
    let all = nodes.len() * nodes.len().saturating_sub(1) / 2;
    let unmet = all.saturating_sub(covered.pairs.len());
    let pairs = (unmet > 0).then(|| format!("{unmet} of the {all} pairs of nodes"));
    let is_one_way = |[from, to]: &&[u32; 2]| !covered.directions.contains(&[*to, *from]);
    let one_way = covered.directions.iter().filter(is_one_way).count();
    let directions = (one_way > 0).then(|| {
        format!(
            "the other direction of {}, which `directions: both` adds",
            counted(one_way, "pair")
        )
    });
    lacking.into_iter().map(gap).chain(pairs).chain(directions).collect()
}

/// "mlx5_2", with its port where the device has several.
pub fn nic_name(node: &Node, index: u32) -> String {
    let Some(nic) = node.nics.get(index as usize) else { return format!("nic{index}") };
    match node.nics.iter().filter(|other| other.name == nic.name).count() {
        1 => nic.name.clone(),
        _ => format!("{} port {}", nic.name, nic.port),
    }
}
