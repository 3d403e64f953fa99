//! A row's place, under the names that a plan's placement would give it.

use super::test::{RowPlace, ToolRun};
use crate::catalog::placement::{Device, Placement, Spot};
use crate::model::{Binding, Component, Inventory, NodePart, Place};

pub struct LocatedRow {
    /// As `each-gpu`.
    pub placement: Placement,
    /// As `n0.gpu3`.
    pub name: Place,
    pub bindings: Vec<Binding>,
}

/// `nodes` are the inventory's indices of the test's hosts. `None` for a place that is unknown.
pub fn locate(
    place: &RowPlace,
    test: &ToolRun,
    nodes: &[u32],
    inventory: &Inventory,
) -> Option<LocatedRow> {
    let gpu =
        |host: usize, index: u32| Spot { node: nodes[host], device: Some((Device::Gpu, index)) };
    let end = |host: usize| {
        let nics = &inventory.nodes[nodes[host] as usize].nics;
        let nic = test.hosts[host]
            .nic
            .as_ref()
            .and_then(|own| nics.iter().position(|nic| nic.name == own.name));
        Spot { node: nodes[host], device: nic.map(|index| (Device::Nic, index as u32)) }
    };
    let spots: Vec<Spot> = match place {
        RowPlace::Unknown => return None,
        RowPlace::Host => vec![Spot { node: nodes[0], device: None }],
        RowPlace::Ends | RowPlace::AllHosts => (0..nodes.len()).map(end).collect(),
        RowPlace::Gpu(index) => vec![gpu(0, *index)],
        RowPlace::GpuPair(from, to) => vec![gpu(0, *from), gpu(0, *to)],
        RowPlace::Gpus(all) => all.iter().map(|(host, index)| gpu(*host, *index)).collect(),
    };
    let (first, listed) = (*spots.first()?, Placement::Explicit(spots.clone()));
    let joined = || Place::of(nodes.iter().copied().map(NodePart::whole));
    let gpus =
        || nodes.iter().map(|node| inventory.nodes[*node as usize].gpus.len()).sum::<usize>();
    let (placement, name) = match (place, nodes.len(), spots.len()) {
        (RowPlace::Gpus(_), 1, count) if count == gpus() => (
            Placement::AllGpus,
            Some(Place::of([NodePart { node: first.node, component: Component::AllGpus }])),
        ),
        (RowPlace::Gpu(_) | RowPlace::Gpus(_), _, 1) => (Placement::EachGpu, None),
        (RowPlace::GpuPair(..), ..) | (RowPlace::Gpus(_), 1, 2) => (Placement::GpuPairs, None),
        (RowPlace::Gpus(_), _, count) if count != gpus() => (listed, None),
        (_, _, 1) if first.device.is_some() => (Placement::EachNic, None),
        (_, _, 1) => (Placement::Host, None),
        (RowPlace::Ends, ..) => (Placement::NodePairs, None),
        (_, count, _) if count == inventory.nodes.len() => {
            (Placement::Cluster, Some(Place::Cluster))
        }
        (_, 2, _) => (Placement::NodePairs, Some(joined())),
        _ => (Placement::Cluster, Some(joined())),
    };
    let binding = |spot: &Spot| {
        let index = |wanted: Device| {
            spot.device.filter(|(device, _)| *device == wanted).map(|(_, index)| index)
        };
        let cpus = inventory.nodes[spot.node as usize].cpus.clone();
        Binding {
            node: spot.node,
            gpu: index(Device::Gpu),
            nic: index(Device::Nic),
            numa: None,
            cpus,
        }
    };
    let name = name.unwrap_or_else(|| Place::of(spots.iter().copied()));
    Some(LocatedRow { placement, name, bindings: spots.iter().map(binding).collect() })
}

/// The place of a row that says no more than which nodes took part, as that of a crash.
pub fn whole_nodes(nodes: &[u32], inventory: &Inventory) -> Place {
    match nodes.len() > 2 && nodes.len() == inventory.nodes.len() {
        true => Place::Cluster,
        false => Place::of(nodes.iter().copied().map(NodePart::whole)),
    }
}
