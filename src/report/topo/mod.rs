//! What `topo` prints.

mod dot;
pub mod outline;

use std::io::{self, Write};

use serde_json::{Value, json};

use super::text::{columns, one_line};
use crate::model::{Distance, Endpoint, FORMAT_VERSION, InterfaceKind, Inventory, Node};
pub use dot::dot;
use outline::{Branch, drawn_devices, gigabits, name_of};

const LEGEND: &str = "
NV#   so many NVLinks
PIX   one PCIe switch
PXB   several PCIe switches
PHB   a host bridge
NODE  between the host bridges of one NUMA node
SYS   between NUMA nodes
?     unknown";

/// Writes each node with `write`, with an empty line between them.
fn each_node(
    inventory: &Inventory,
    out: &mut dyn Write,
    write: fn(&Node, &mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    for (index, node) in inventory.nodes.iter().enumerate() {
        write!(out, "{}", if index == 0 { "" } else { "\n" })?;
        write(node, out)?;
    }
    Ok(())
}

pub fn tree(inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
    each_node(inventory, out, |node, out| {
        write_branch(&outline::of(node), "", "", out)?;
        write_neighbours(node, out)?;
        write_interfaces(node, out)
    })
}

fn write_branch(branch: &Branch, first: &str, rest: &str, out: &mut dyn Write) -> io::Result<()> {
    let details = if branch.details.is_empty() { "" } else { ": " };
    let faults: String = branch.faults.iter().map(|fault| format!("  [!] {fault}")).collect();
    let line = format!("{}{details}{}{faults}", branch.name, branch.details.join(", "));
    writeln!(out, "{first}{}", one_line(&line))?;
    for (at, child) in branch.children.iter().enumerate() {
        let (fork, trunk) =
            if at + 1 < branch.children.len() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
        write_branch(child, &format!("{rest}{fork}"), &format!("{rest}{trunk}"), out)?;
    }
    Ok(())
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("?".into(), |value| value.to_string())
}

/// The nearest of the node's network ports, unless nothing is known of how near it is.
fn nearest_nic(node: &Node, gpu: u32) -> Option<(u32, Distance)> {
    let nic = node.nearest_nic(gpu, &node.network_ports().collect::<Vec<_>>())?;
    Some((nic, node.distance(Endpoint::Gpu(gpu), Endpoint::Nic(nic))))
        .filter(|(_, distance)| *distance != Distance::Unknown)
}

fn write_neighbours(node: &Node, out: &mut dyn Write) -> io::Result<()> {
    if node.gpus.is_empty() {
        return Ok(());
    }
    let mut rows = vec![["GPU", "NUMA node", "nearest CPUs", "nearest NIC"].map(String::from)];
    for (index, gpu) in (0..).zip(&node.gpus) {
        let nic = match nearest_nic(node, index) {
            Some((nic, distance)) => {
                format!("nic{nic} {} ({distance})", node.nics[nic as usize].name)
            }
            None if node.network_ports().next().is_none() => "none".into(),
            None => "?".into(),
        };
        rows.push([
            format!("gpu{index}"),
            or_unknown(gpu.numa),
            or_unknown(node.cpus_near(gpu)),
            nic,
        ]);
    }
    writeln!(out)?;
    columns(&rows, out)
}

fn write_interfaces(node: &Node, out: &mut dyn Write) -> io::Result<()> {
    let mut rows =
        vec![["interface", "kind", "state", "speed", "NUMA node", "addresses"].map(String::from)];
    for interface in &node.interfaces {
        let kind = match interface.kind {
            InterfaceKind::Loopback => continue,
            InterfaceKind::Physical => "physical",
            InterfaceKind::Virtual => "virtual",
            InterfaceKind::Bridge => "local bridge",
        };
        let addresses = interface.addresses.iter().map(|own| format!("{}/{}", own.ip, own.prefix));
        rows.push([
            interface.name.clone(),
            kind.into(),
            if interface.up { "up" } else { "down" }.into(),
            or_unknown(interface.speed.map(gigabits)),
            or_unknown(interface.numa),
            addresses.collect::<Vec<_>>().join(" "),
        ]);
    }
    if rows.len() == 1 {
        return Ok(());
    }
    writeln!(out)?;
    columns(&rows, out)
}

/// In the layout of `nvidia-smi topo -m`, so that the two can be laid side by side.
pub fn matrix(inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
    each_node(inventory, out, |node, out| {
        writeln!(out, "{}\n", one_line(&outline::headline(node)))?;
        let name = |end: Endpoint| name_of(end).to_uppercase();
        let mut header: Vec<String> =
            [String::new()].into_iter().chain(drawn_devices(node).map(name)).collect();
        header.extend(["CPU Affinity", "NUMA Affinity"].map(String::from));
        let mut rows = vec![header];
        for from in drawn_devices(node) {
            let mut row = vec![name(from)];
            row.extend(drawn_devices(node).map(|to| node.distance(from, to).to_string()));
            if let Endpoint::Gpu(index) = from {
                let gpu = &node.gpus[index as usize];
                row.push(node.cpus_near(gpu).map_or("N/A".into(), ToString::to_string));
                row.push(gpu.numa.map_or("N/A".into(), |id| id.to_string()));
            }
            rows.push(row);
        }
        if rows.len() == 1 {
            return writeln!(out, "There is no GPU and no RDMA port to make a matrix of.");
        }
        columns(&rows, out)?;
        write!(out, "{}", if node.nics.is_empty() { "" } else { "\n" })?;
        for index in node.network_ports() {
            writeln!(out, "NIC{index}: {}", one_line(&node.nics[index as usize].name))?;
        }
        Ok(())
    })?;
    match inventory.nodes.iter().any(|node| drawn_devices(node).next().is_some()) {
        true => writeln!(out, "{LEGEND}"),
        false => Ok(()),
    }
}

/// The first node, with all of them under `nodes` if there are several.
pub fn json(inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
    let nodes: Vec<Value> = inventory.nodes.iter().map(with_neighbours).collect();
    let mut document = serde_json::Map::from_iter([("version".into(), json!(FORMAT_VERSION))]);
    document.extend(nodes.first().and_then(Value::as_object).cloned().unwrap_or_default());
    if nodes.len() > 1 {
        document.insert("nodes".into(), nodes.into());
    }
    super::json::json(&document, out)
}

fn with_neighbours(node: &Node) -> Value {
    let mut value = json!(node);
    for (index, gpu) in (0..).zip(&node.gpus) {
        let (own, nic) = (&mut value["gpus"][index as usize], nearest_nic(node, index));
        own["nearest_cpus"] = json!(node.cpus_near(gpu));
        own["nearest_nic"] = json!(nic.map(|(nic, _)| &node.nics[nic as usize].name));
        own["nearest_nic_distance"] = json!(nic.map(|(_, distance)| distance));
    }
    for (index, nic) in node.nics.iter().enumerate() {
        if let Some(own) =
            value["nics"][index].as_object_mut().filter(|_| nic.state.is_none() && !nic.active)
        {
            own.shift_remove("active");
        }
    }
    value
}
