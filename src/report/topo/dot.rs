//! The topology for Graphviz.

use std::io::{self, Write};

use super::outline::{self, Branch, BranchKind, drawn_devices, name_of};
use crate::model::{Distance, Endpoint, Inventory, Node};
use crate::report::text::one_line;

const NVLINK: &str = "color=\"#4c8c00\", fontcolor=\"#4c8c00\", penwidth=1.5";

/// The lines as one quoted label.
fn label<'a>(lines: impl IntoIterator<Item = &'a String>) -> String {
    let escape = |line: &String| {
        one_line(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.into_iter().map(escape).collect::<Vec<_>>().join("\\n"))
}

pub fn dot(inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "graph topology {{\n  rankdir=LR; fontname=Helvetica; labelloc=t")?;
    writeln!(out, "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=10]")?;
    writeln!(out, "  edge [color=gray50, fontname=Helvetica, fontsize=9]")?;
    for (index, node) in inventory.nodes.iter().enumerate() {
        let (root, prefix) = (outline::of(node), format!("n{index}"));
        let title = label([&outline::headline(node)].into_iter().chain(&root.faults));
        writeln!(out, "  subgraph cluster_{prefix} {{\n    label={title}; color=gray80")?;
        // Graphviz draws no cluster that is empty.
        if root.children.is_empty() {
            writeln!(out, "    {prefix} [style=invis]")?;
        }
        // Devices of an unknown NUMA node have no parent, and NVSwitches are drawn with the links.
        let parts = root.children.iter().flat_map(|part| match part.kind {
            BranchKind::Nvswitches => &[],
            BranchKind::Numa(None) => &part.children[..],
            _ => std::slice::from_ref(part),
        });
        for (at, part) in parts.enumerate() {
            write_part(part, &prefix, format!("{prefix}_{at}"), out)?;
        }
        write_links(node, &prefix, out)?;
        writeln!(out, "  }}")?;
    }
    writeln!(out, "}}")
}

/// Writes a part and all below it, and gives its id.
fn write_part(
    part: &Branch,
    prefix: &str,
    path: String,
    out: &mut dyn Write,
) -> io::Result<String> {
    let id = match part.kind {
        BranchKind::Device(end) => format!("{prefix}_{}", name_of(end)),
        _ => path.clone(),
    };
    let fill = match part.kind {
        _ if !part.faults.is_empty() => "#fbc9c4",
        BranchKind::Device(Endpoint::Gpu(_)) => "#dff0c8",
        BranchKind::Device(Endpoint::Nic(_)) => "#d6e6fb",
        BranchKind::Numa(_) => "#fff0cc",
        _ => "#f0f1f3",
    };
    let label = label([&part.name].into_iter().chain(&part.details).chain(&part.faults));
    writeln!(out, "    {id} [label={label}, fillcolor=\"{fill}\"]")?;
    for (at, child) in part.children.iter().enumerate() {
        let child = write_part(child, prefix, format!("{path}_{at}"), out)?;
        writeln!(out, "    {id} -- {child}")?;
    }
    Ok(id)
}

/// Draws the NVLinks. If the topology has distances but no PCIe tree, also joins GPUs to near NICs.
fn write_links(node: &Node, prefix: &str, out: &mut dyn Write) -> io::Result<()> {
    let to_switches =
        |gpu: u32| node.gpus[gpu as usize].nvlinks.as_ref().map_or(0, |links| links.to_switches);
    let gpus = 0..node.gpus.len() as u32;
    if !node.nvswitches.is_empty() || gpus.clone().any(|gpu| to_switches(gpu) > 0) {
        let name = match node.nvswitches.len() {
            ..=1 => "NVSwitch".to_owned(),
            count => format!("{count} NVSwitches"),
        };
        writeln!(out, "    {prefix}_nvswitch [label=\"{name}\", fillcolor=\"#dff0c8\"]")?;
    }
    for gpu in gpus {
        if let count @ 1.. = to_switches(gpu) {
            writeln!(
                out,
                "    {prefix}_gpu{gpu} -- {prefix}_nvswitch [label=NV{count}, {NVLINK}]"
            )?;
        }
        for other in drawn_devices(node).skip(gpu as usize + 1) {
            let distance = node.distance(Endpoint::Gpu(gpu), other);
            let style = match (distance, other) {
                (Distance::Nvlink(_), _) if to_switches(gpu) == 0 => NVLINK,
                (Distance::OneSwitch | Distance::Switches, Endpoint::Nic(_))
                    if node.pcie.is_empty() =>
                {
                    "style=dashed"
                }
                _ => continue,
            };
            let ends = format!("{prefix}_gpu{gpu} -- {prefix}_{}", name_of(other));
            writeln!(
                out,
                "    {ends} [label={distance}, constraint={}, {style}]",
                node.pcie.is_empty()
            )?;
        }
    }
    Ok(())
}
