//! The nodes' topology, with the faulty parts marked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use minijinja::{Value, context};

use super::failed_parts::{self, PartFailures};
use crate::model::{Component, Endpoint, Node, Report, Verdict};
use crate::report::summary::grouped;
use crate::report::topo::outline::{self, Branch, BranchKind};

const MAX_DRAWN: usize = 4;

type FailuresByPart = BTreeMap<Component, PartFailures>;

struct MarkedNode {
    root: Branch,
    failures: FailuresByPart,
}

impl MarkedNode {
    fn verdict(&self) -> Verdict {
        let mut has_a_fault = false;
        self.root.walk(&mut |part| has_a_fault |= !part.faults.is_empty());
        let by_inventory = if has_a_fault { Verdict::Error } else { Verdict::Pass };
        self.failures.values().map(PartFailures::verdict).fold(by_inventory, Verdict::max)
    }

    fn is_faulty(&self) -> bool {
        self.verdict() > Verdict::Pass
    }
}

/// The values for `topology.html`.
pub fn of(report: &Report) -> Value {
    let spare = spare_ports(report);
    let mut nodes = Vec::new();
    for node in &report.inventory.nodes {
        let mut root = outline::of(node);
        unmark_spare_ports(&mut root, node, &spare);
        nodes.push(MarkedNode { root, failures: BTreeMap::new() });
    }
    for (place, failures) in failed_parts::of(report) {
        if let Some(node) = nodes.get_mut(place.node as usize) {
            node.failures.insert(place.component, failures);
        }
    }
    nodes.sort_by_cached_key(|node| Reverse(node.verdict()));
    let faulty = nodes.iter().take_while(|node| node.is_faulty()).count();
    let drawn = nodes.into_iter().take(faulty.clamp(1, MAX_DRAWN)).map(lay_out_node);
    context! {
        drawn => Value::from_iter(drawn),
        left_out => faulty.saturating_sub(MAX_DRAWN),
    }
}

fn lay_out_node(MarkedNode { root, mut failures }: MarkedNode) -> Value {
    let parts = lay_out_children(&root, &mut failures);
    // What is left is on the node as a whole, or on a part that is not drawn.
    let remaining = failures.iter().map(|(part, failures)| {
        (failures.verdict(), format!("{} on {}", failures.describe(), describe_place(*part)))
    });
    context! {
        name => &root.name,
        details => root.details.join(", "),
        marks => marks(&root, remaining),
        parts,
    }
}

/// Puts into words a place that is no single part.
fn describe_place(part: Component) -> String {
    match part {
        Component::WholeNode => "the node".into(),
        Component::AllGpus => "all its GPUs".into(),
        Component::AllNics => "all its NICs".into(),
        _ => part.to_string(),
    }
}

/// The ports that are down but not needed: the run passed, or they are down on most nodes.
fn spare_ports(report: &Report) -> HashSet<u32> {
    let nodes = &report.inventory.nodes;
    let down = nodes.iter().flat_map(|node| (0..).zip(&node.nics).filter(|(_, nic)| !nic.active));
    let is_spare =
        |count: usize| report.verdict == Verdict::Pass || (count > 1 && 2 * count > nodes.len());
    grouped(down).into_iter().filter(|(_, all)| is_spare(all.len())).map(|(nic, _)| nic).collect()
}

/// Turns a spare port's state from a fault into a detail.
fn unmark_spare_ports(part: &mut Branch, node: &Node, spare: &HashSet<u32>) {
    if let BranchKind::Device(Endpoint::Nic(nic)) = part.kind
        && spare.contains(&nic)
        && let Some(state) = outline::port_fault(&node.nics[nic as usize])
    {
        part.details.extend(part.faults.extract_if(.., |fault| *fault == state));
    }
    part.children.iter_mut().for_each(|child| unmark_spare_ports(child, node, spare));
}

/// The coloured lines under a part's name: its jobs' failures, then its faults in the inventory.
fn marks(part: &Branch, failures: impl IntoIterator<Item = (Verdict, String)>) -> Value {
    let faults = part.faults.iter().map(|fault| (Verdict::Error, fault.clone()));
    let all = failures.into_iter().chain(faults);
    all.map(|(verdict, text)| context! { verdict, text => text.trim() }).collect()
}

fn lay_out_children(part: &Branch, failures: &mut FailuresByPart) -> Value {
    part.children.iter().map(|child| lay_out_part(child, failures)).collect()
}

/// A part as a box around those below it. Takes what it shows out of `failures`.
fn lay_out_part(part: &Branch, failures: &mut FailuresByPart) -> Value {
    let (class, component) = match part.kind {
        // A host bridge with one thing on it would only be one more frame around that.
        BranchKind::HostBridge if part.children.len() == 1 => {
            return lay_out_part(&part.children[0], failures);
        }
        BranchKind::Device(Endpoint::Gpu(gpu)) => ("gpu", Some(Component::Gpu(gpu))),
        BranchKind::Device(Endpoint::Nic(nic)) => ("nic", Some(Component::Nic(nic))),
        BranchKind::Numa(Some(id)) => ("numa", Some(Component::Numa(id))),
        BranchKind::Numa(None) | BranchKind::Nvswitches => ("numa", None),
        _ => ("bridge", None),
    };
    let own = component.and_then(|component| failures.remove(&component));
    let own = own.map(|own| (own.verdict(), own.describe()));
    context! {
        class,
        name => &part.name,
        details => &part.details,
        marks => marks(part, own),
        children => lay_out_children(part, failures),
    }
}
