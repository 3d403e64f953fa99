//! Nodes that differ from the others.

use std::collections::{BTreeMap, BTreeSet};

use super::name_hosts;
use crate::model::names::{clip, counted};
use crate::model::{AccusedPart, Code, Finding, Inventory, Node, PartKind};

/// Odd values that one finding lists.
const MAX_VALUES: usize = 4;

/// What should be the same on every node, by name.
fn facts(node: &Node) -> BTreeMap<String, String> {
    let mut facts: BTreeMap<String, String> = node.health.settings().into_iter().collect();
    let distinct = |values: BTreeSet<&str>| {
        Some(Vec::from_iter(values).join(" and ")).filter(|all| !all.is_empty())
    };
    let own = [
        ("the driver", node.driver.clone()),
        ("the GPUs", Some(node.gpu_summary())),
        (
            "the GPUs' firmware",
            distinct(node.gpus.iter().filter_map(|gpu| gpu.firmware.as_deref()).collect()),
        ),
        ("the NICs", Some(counted(node.nics.len(), "RDMA port"))),
        ("the active ports", Some(node.nics.iter().filter(|nic| nic.active).count().to_string())),
        (
            "the NICs' firmware",
            distinct(node.nics.iter().filter_map(|nic| nic.firmware.as_deref()).collect()),
        ),
    ];
    facts.extend(own.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    facts
}

/// One finding for each fact in which the nodes differ, naming the odd ones out.
pub fn findings(inventory: &Inventory) -> Vec<Finding> {
    let nodes =
        inventory.nodes.iter().filter(|node| node.fault.is_none() && node.health.was_examined());
    let nodes: Vec<(&str, _)> = nodes.map(|node| (node.host.as_str(), facts(node))).collect();
    let names: BTreeSet<&String> = nodes.iter().flat_map(|(_, facts)| facts.keys()).collect();
    let drift = |name: &String| {
        let mut groups: BTreeMap<Option<&String>, Vec<&str>> = BTreeMap::new();
        for (host, facts) in &nodes {
            groups.entry(facts.get(name)).or_default().push(host);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        // The largest group comes last. Between equals, the first node's is taken for the usual.
        groups.sort_by_key(|(_, hosts)| (hosts.len(), hosts[0] == nodes[0].0));
        let (majority, odd) = groups.split_last().filter(|(_, odd)| !odd.is_empty())?;
        let show = |(value, hosts): &(Option<&String>, Vec<&str>)| {
            format!(
                "{} on {}",
                value.map_or("none".into(), |value| clip(value, 200)),
                name_hosts(hosts)
            )
        };
        let mut descriptions: Vec<String> = odd.iter().take(MAX_VALUES).map(show).collect();
        if odd.len() > MAX_VALUES {
            descriptions.push(counted(odd.len() - MAX_VALUES, "other value"));
        }
        let message = format!("{name}: {}; but {}", descriptions.join("; "), show(majority));
        let hosts = odd.iter().flat_map(|(_, hosts)| hosts);
        let parts = hosts.map(|host| AccusedPart::new(PartKind::Node, vec![(*host).into()]));
        Some(Finding::with_usual_fix(Code::NodeDrift, message).accusing(parts))
    };
    names.into_iter().filter_map(drift).collect()
}
