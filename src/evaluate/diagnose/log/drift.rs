//! Hosts of one test that differ in what their lines show of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::log::patterns::pattern;
use crate::model::log::ranks::listed_rank;
use crate::model::log::{host, network};
use crate::model::names::clip;

/// A host, one of the things that should be the same on all, and what it is there.
fn fact(line: &str) -> Option<(&str, &'static str, String)> {
    if let Some(rank) = listed_rank(line) {
        return Some((rank.host, "GPUs", rank.gpu_model.into()));
    }
    let host = host(line)?;
    if let Some(network) = network(line) {
        Some((host, "network or its plugin", network.into()))
    } else if let Some((_, ports)) = line.split_once("NET/IB : Using ") {
        let count = pattern!(r"\[[0-9]+\][^ :]+:[0-9]/").find_iter(ports).count();
        Some((host, "number of RDMA ports", count.to_string()))
    } else {
        let version = pattern!("cudaDriverVersion ([0-9]{5})$").captures(line)?;
        Some((host, "driver's CUDA version", version[1].into()))
    }
}

/// The first difference, and the position of the line that shows the odd host.
pub fn difference(lines: &[&str]) -> Option<(String, usize)> {
    // For each fact and each of its values, the hosts that have it and the first line that says so.
    let mut facts = BTreeMap::<&str, BTreeMap<String, (BTreeSet<&str>, usize)>>::new();
    for (at, line) in lines.iter().enumerate() {
        if let Some((host, name, value)) = fact(line) {
            let values = facts.entry(name).or_default();
            values.entry(value).or_insert((BTreeSet::new(), at)).0.insert(host);
        }
    }
    facts.into_iter().find_map(|(name, values)| {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by_key(|(_, (hosts, at))| (std::cmp::Reverse(hosts.len()), *at));
        let ((usual, (most, _)), others) = values.split_first()?;
        // A host that also has the usual value differs from rank to rank, or ranks wrote over each other.
        let (odd, host, at) = others
            .iter()
            .find_map(|(value, (hosts, at))| Some((value, hosts.difference(most).next()?, *at)))?;
        let (odd, usual, other) = (clip(odd, 80), clip(usual, 80), most.first()?);
        Some((
            format!("the hosts differ in their {name}: {odd} on {host}, but {usual} on {other}"),
            at,
        ))
    })
}
