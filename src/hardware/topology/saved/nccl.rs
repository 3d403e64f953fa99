//! NCCL's topology XML: a vendor's `NCCL_TOPO_FILE`, or what `NCCL_TOPO_DUMP_FILE` wrote.

use super::elements::{Element, MAX_BRIDGES, children, gpu_model, mask, number, wrong};
use super::within_limit;
use crate::hardware::topology::pcie::{is_bus_id, merge_into_tree};
use crate::model::{Gpu, Nic, Node, NumaNode, Nvlinks, PciDevice, PcieLink, Rate};

pub fn read(system: Element) -> Result<Node, String> {
    let first = children(system, "cpu").next();
    let first = first.ok_or_else(|| wrong(system, "NCCL's <system> holds no <cpu>"))?;
    let (mut node, mut gpus) = (Node::default(), Vec::new());
    // A dump of a multi-node NVLink domain holds all of its hosts.
    let is_here = |cpu: &Element| cpu.attribute("host_hash") == first.attribute("host_hash");
    for cpu in children(system, "cpu").filter(is_here) {
        let numa = number::<i32>(cpu, "numaid")?.and_then(|id| u32::try_from(id).ok());
        let cpus = mask(cpu, "affinity")?;
        node.cpus = node.cpus.iter().chain(cpus.iter()).collect();
        if let Some(id) = numa.filter(|id| node.numa(*id).is_none()) {
            node.numa_nodes.push(NumaNode { id, cpus, ..NumaNode::default() });
        }
        node.nics.extend(ports(cpu, &Nic { numa, ..Nic::default() })?);
        for pci in cpu.descendants().filter(|element| element.has_tag_name("pci")) {
            within_limit((gpus.len() + node.nics.len()).max(node.numa_nodes.len()))?;
            let class = pci.attribute("class").unwrap_or("");
            let (bus_id, pcie_bandwidth) = (bus_id(pci), link(pci).map(PcieLink::rate));
            if children(pci, "gpu").next().is_some() || class.starts_with("0x03") {
                gpus.push((Gpu { bus_id, numa, pcie_bandwidth, ..gpu(pci)? }, pci));
            } else if children(pci, "nic").any(|nic| children(nic, "net").next().is_some()) {
                node.nics
                    .extend(ports(pci, &Nic { bus_id, numa, pcie_bandwidth, ..Nic::default() })?);
            } else if class.starts_with("0x02") {
                let link_layer = class.starts_with("0x0207").then(|| "InfiniBand".into());
                let name = bus_id.clone();
                node.nics.push(Nic {
                    name,
                    port: 1,
                    link_layer,
                    bus_id,
                    numa,
                    pcie_bandwidth,
                    ..Nic::default()
                });
            } else {
                continue;
            }
            add_path(pci, &mut node.pcie);
        }
    }
    node.numa_nodes.sort_by_key(|numa| numa.id);
    gpus.sort_by(|a, b| a.0.bus_id.cmp(&b.0.bus_id));
    node.gpus = gpus.iter().map(|(gpu, _)| gpu.clone()).collect();
    for (index, (_, pci)) in gpus.iter().enumerate() {
        node.gpus[index].nvlinks = nvlinks(*pci, &mut node)?;
    }
    node.nvswitches.sort();
    node.nvswitches.dedup();
    Ok(node)
}

fn bus_id(pci: Element) -> String {
    pci.attribute("busid").unwrap_or("").to_lowercase()
}

/// NCCL writes the best link that the device and its port can train.
fn link(pci: Element) -> Option<PcieLink> {
    PcieLink::of_kernel(pci.attribute("link_speed")?, pci.attribute("link_width")?)
}

/// NCCL collapses a PCIe switch into one element. This restores its downstream port, without a bus
/// id.
fn add_path(pci: Element, tree: &mut Vec<PciDevice>) {
    let upwards = pci.ancestors().take_while(|element| element.has_tag_name("pci"));
    let mut path = Vec::new();
    for element in upwards.take(MAX_BRIDGES) {
        path.extend((element != pci).then(PciDevice::default));
        path.push(PciDevice {
            bus_id: bus_id(element),
            capable: link(element),
            ..PciDevice::default()
        });
    }
    merge_into_tree(tree, path);
}

fn gpu(pci: Element) -> Result<Gpu, String> {
    let model = pci.attribute("vendor").zip(pci.attribute("device"));
    let capability = children(pci, "gpu").next().map(|gpu| number(gpu, "sm")).transpose()?;
    Ok(Gpu {
        model: model.and_then(|(vendor, device)| gpu_model(vendor, device)).unwrap_or("").into(),
        capability: capability.flatten().unwrap_or(0),
        ..Gpu::default()
    })
}

/// The RDMA ports that `holder` lists, each on a card like `card`.
fn ports(holder: Element, card: &Nic) -> Result<Vec<Nic>, String> {
    let mut ports = Vec::new();
    for net in children(holder, "nic").flat_map(|nic| children(nic, "net")) {
        // NCCL's sockets have port 0.
        let port @ 1.. = number(net, "port")?.unwrap_or(1) else { continue };
        let megabits = number::<u32>(net, "speed")?.filter(|speed| *speed > 0);
        ports.push(Nic {
            name: net.attribute("name").unwrap_or(&card.bus_id).into(),
            port,
            rate: megabits.map(|megabits| Rate(f64::from(megabits) * 1e6 / 8.0)),
            ..card.clone()
        });
    }
    Ok(ports)
}

/// A GPU's links that are up. Adds the switches that they end at to `node`.
fn nvlinks(pci: Element, node: &mut Node) -> Result<Option<Nvlinks>, String> {
    let mut links = Nvlinks::default();
    for link in children(pci, "gpu").flat_map(|gpu| children(gpu, "nvlink")) {
        let count = u32::from(number::<u8>(link, "count")?.unwrap_or(1));
        let target = link.attribute("target").unwrap_or("").to_lowercase();
        links.up += count;
        if link.attribute("tclass").is_some_and(|class| class.starts_with("0x0680")) {
            links.to_switches += count;
            // A switch that the machine cannot see has no real bus id.
            node.nvswitches.extend(Some(target).filter(|target| is_bus_id(target)));
        } else if let Some(peer) = node.gpus.iter().position(|gpu| gpu.bus_id == target) {
            links.to_gpus.resize(node.gpus.len(), 0);
            links.to_gpus[peer] += count;
        }
    }
    Ok((links.up > 0).then_some(links))
}
