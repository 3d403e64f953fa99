//! The topology with its faulty parts marked, and the inventory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use super::marks::{self, Mark};
use super::{Escaped, left_out, table};
use crate::model::{Endpoint, Node, Report, Verdict};
use crate::report::summary::{grouped, hosts};
use crate::report::topo::outline::{self, Branch, Kind, PORT_IS, gigabits};

const MAX_DRAWN: usize = 4;
/// The most nodes whose GPUs and ports are listed one by one.
const MAX_LISTED: usize = 64;
/// With more nodes than this, their tiles have no names.
const MAX_NAMED: usize = 128;

/// A node, and the marks on its parts by their names in job ids.
struct Marked<'a> {
    root: Branch,
    marks: BTreeMap<&'a str, Mark>,
}

impl Marked<'_> {
    fn verdict(&self) -> Verdict {
        let mut has_a_fault = false;
        self.root.walk(&mut |part| has_a_fault |= !part.faults.is_empty());
        let least = if has_a_fault { Verdict::Error } else { Verdict::Pass };
        self.marks.values().map(Mark::verdict).fold(least, Verdict::max)
    }
}

pub fn topology(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let nodes = &report.inventory.nodes;
    let marked = |node| Marked { root: outline::of(node), marks: BTreeMap::new() };
    let mut all: Vec<Marked> = nodes.iter().map(marked).collect();
    let spare = spare_ports(report);
    all.iter_mut().for_each(|node| excuse(&mut node.root, &spare));
    for ((node, part), mark) in marks::of(report) {
        if let Some(node) = all.get_mut(node) {
            node.marks.insert(part, mark);
        }
    }
    if all.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Topology</h2>")?;
    if all.len() > 1 {
        write!(out, "<div class=\"card tiles\">")?;
        for node in &all {
            let tone = Some(node.verdict()).filter(|verdict| *verdict > Verdict::Pass);
            let name = if all.len() <= MAX_NAMED || tone.is_some() { &*node.root.name } else { "" };
            let (tone, host) = (tone.unwrap_or(Verdict::Skip), Escaped(&node.root.name));
            write!(out, "<span class=\"{tone}\" title=\"{host}\">{}</span>", Escaped(name))?;
        }
        writeln!(out, "</div>")?;
    }
    all.sort_by_cached_key(|node| Reverse(node.verdict()));
    let faulty = all.iter().take_while(|node| node.verdict() > Verdict::Pass).count();
    for node in all.iter_mut().take(faulty.clamp(1, MAX_DRAWN)) {
        let parts: String =
            node.root.children.iter().map(|part| draw(part, &mut node.marks)).collect();
        // What is left is on the node as a whole, or on a part that is not drawn.
        let rest = node.marks.iter().map(|(part, mark)| {
            (mark.verdict(), format!("{} on {}", mark.describe(), whole(part)))
        });
        writeln!(
            out,
            "<div class=\"card machine\"><h3>{} <span class=\"soft\">{}</span></h3>{}<div class=\"parts\">{parts}</div></div>",
            Escaped(&node.root.name),
            Escaped(node.root.details.join(", ")),
            faults(&node.root, rest)
        )?;
    }
    write!(out, "{}", left_out(faulty, MAX_DRAWN, "Not drawn, of the nodes with marked parts"))
}

/// What a place's name means that is no single part.
fn whole(part: &str) -> &str {
    match part {
        "" => "the node",
        "gpus" => "all its GPUs",
        "nics" => "all its NICs",
        _ => part,
    }
}

/// The ports that are down and that nothing misses: in a run that passed, or on most of its nodes.
fn spare_ports(report: &Report) -> HashSet<u32> {
    let nodes = &report.inventory.nodes;
    let down = nodes.iter().flat_map(|node| (0..).zip(&node.nics).filter(|(_, nic)| !nic.active));
    let is_spare =
        |count: usize| report.verdict == Verdict::Pass || count > 1 && 2 * count > nodes.len();
    grouped(down).into_iter().filter(|(_, all)| is_spare(all.len())).map(|(nic, _)| nic).collect()
}

/// Tells the state of spare ports without marking them.
fn excuse(part: &mut Branch, spare: &HashSet<u32>) {
    if matches!(part.kind, Kind::Device(Endpoint::Nic(nic)) if spare.contains(&nic)) {
        part.details.extend(part.faults.extract_if(.., |fault| fault.starts_with(PORT_IS)));
    }
    part.children.iter_mut().for_each(|child| excuse(child, spare));
}

fn faults(part: &Branch, marks: impl Iterator<Item = (Verdict, String)>) -> String {
    let own = part.faults.iter().map(|fault| (Verdict::Error, fault.clone()));
    let line = |(tone, text): (Verdict, String)| {
        format!("<p class=\"mark {tone}\">{}</p>", Escaped(text.trim()))
    };
    marks.chain(own).map(line).collect()
}

/// A part as a box around those below it. Takes the marks that it shows out of `marks`.
fn draw(part: &Branch, marks: &mut BTreeMap<&str, Mark>) -> String {
    let below: String = part.children.iter().map(|child| draw(child, marks)).collect();
    let (class, name) = match part.kind {
        // A host bridge with one thing on it would only be one more frame around that.
        Kind::HostBridge if part.children.len() == 1 => return below,
        Kind::Device(Endpoint::Gpu(_)) => ("gpu", part.name.clone()),
        Kind::Device(Endpoint::Nic(_)) => ("nic", part.name.clone()),
        Kind::Numa(Some(id)) => ("numa", format!("numa{id}")),
        Kind::Numa(None) | Kind::Nvswitches => ("numa", part.name.clone()),
        _ => ("bridge", part.name.clone()),
    };
    let mark = marks.remove(&*name).map(|mark| (mark.verdict(), mark.describe()));
    let tone = mark
        .as_ref()
        .map(|(tone, _)| *tone)
        .or((!part.faults.is_empty()).then_some(Verdict::Error));
    format!(
        "<div class=\"part {class}{}\"><b>{}</b> <span class=\"soft\">{}</span>{}<div class=\"parts\">{below}</div></div>",
        tone.map_or(String::new(), |tone| format!(" marked {tone}")),
        Escaped(&part.name),
        part.details
            .iter()
            .map(|own| format!("<span>{}</span> ", Escaped(own)))
            .collect::<String>(),
        faults(part, mark.into_iter())
    )
}

pub fn inventory(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let nodes = &report.inventory.nodes;
    if nodes.is_empty() {
        return Ok(());
    }
    writeln!(out, "<h2>Inventory</h2>")?;
    builds(nodes, out)?;
    devices(&nodes[..nodes.len().min(MAX_LISTED)], false, out)?;
    write!(
        out,
        "{}",
        left_out(
            nodes.len(),
            MAX_LISTED,
            "Nodes whose parts are in the checklist and the JSON report"
        )
    )
}

/// A row for each set of nodes that are built alike.
pub fn builds(nodes: &[Node], out: &mut dyn Write) -> io::Result<()> {
    let build = |node: &Node| {
        let libraries = node.libraries.iter().map(|own| format!("{} {}", own.name, own.version));
        let mut software: Vec<String> = libraries.collect();
        software.sort();
        software.splice(..0, node.driver.iter().map(|version| format!("driver {version}")));
        let cpus =
            (!node.cpus.is_empty()).then(|| format!("{} x {}", node.cpus.len(), node.cpu_model));
        let gpus = node.fault.clone().unwrap_or_else(|| node.gpu_summary());
        [
            gpus,
            node.nics.len().to_string(),
            cpus.unwrap_or_default(),
            node.kernel.clone(),
            software.join(", "),
        ]
    };
    let rows = grouped(nodes.iter().map(|node| (build(node), node.host.clone())));
    let rows =
        rows.into_iter().map(|(cells, names)| escaped([hosts(&names)].into_iter().chain(cells)));
    table(&["Hosts", "GPUs", ">RDMA ports", "CPUs", "Kernel", "Software"], rows, out)
}

fn escaped(cells: impl IntoIterator<Item = String>) -> Vec<String> {
    cells.into_iter().map(|cell| Escaped(cell).to_string()).collect()
}

/// Every GPU and port, with what identifies it. Long lists are folded, unless `is_open`.
pub fn devices(nodes: &[Node], is_open: bool, out: &mut dyn Write) -> io::Result<()> {
    let text = |value: &Option<String>| value.clone().unwrap_or_default();
    let (mut gpus, mut nics) = (Vec::new(), Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        for (at, gpu) in node.gpus.iter().enumerate() {
            let (place, host) = (format!("n{index}.gpu{at}"), node.host.clone());
            let (model, bus_id, uuid) = (gpu.model.clone(), gpu.bus_id.clone(), gpu.uuid.clone());
            gpus.push(escaped([
                place,
                host,
                model,
                bus_id,
                text(&gpu.serial),
                uuid,
                text(&gpu.firmware),
            ]));
        }
        for (at, nic) in node.nics.iter().enumerate() {
            let (place, name) =
                (format!("n{index}.nic{at}"), format!("{} port {}", nic.name, nic.port));
            let link = [
                text(&nic.state),
                text(&nic.link_layer),
                nic.rate.map(gigabits).unwrap_or_default(),
            ];
            let (host, bus_id) = (node.host.clone(), nic.bus_id.clone());
            nics.push(escaped([
                place,
                host,
                name,
                bus_id,
                link.join(" "),
                text(&nic.guid),
                text(&nic.firmware),
            ]));
        }
    }
    let lists = [
        (["GPU", "Host", "Model", "Bus id", "Serial number", "UUID", "VBIOS"], gpus, "GPUs"),
        (["NIC", "Host", "Device", "Bus id", "Link", "GUID", "Firmware"], nics, "RDMA ports"),
    ];
    for (headings, rows, what) in lists.iter().filter(|(_, rows, _)| !rows.is_empty()) {
        write!(
            out,
            "<details class=\"devices\"{}>",
            if is_open || rows.len() <= 16 { " open" } else { "" }
        )?;
        write!(out, "<summary>{what}: {}</summary>", rows.len())?;
        table(headings, rows, out)?;
        writeln!(out, "</details>")?;
    }
    Ok(())
}
