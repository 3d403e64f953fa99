//! hwloc's XML, of versions 1, 2 and 3.

use super::elements::{Element, MAX_BRIDGES, children, gpu_model, mask, number, wrong};
use super::within_limit;
use crate::hardware::topology::pcie::merge_into_tree;
use crate::model::names::is_model;
use crate::model::{Bytes, Cache, Gpu, Nic, Node, NumaNode, Nvlinks, PciDevice, Rate};

fn is(object: Element, kind: &str) -> bool {
    object.has_tag_name("object") && object.attribute("type") == Some(kind)
}

fn all<'a>(within: Element<'a>, kind: &'a str) -> impl Iterator<Item = Element<'a>> {
    within.descendants().filter(move |object| is(*object, kind))
}

/// The first `<info>` of this name in `object` or below it.
fn info<'a>(object: Element<'a>, name: &str) -> Option<&'a str> {
    let is_it = |info: &Element| info.has_tag_name("info") && info.attribute("name") == Some(name);
    object.descendants().find(is_it)?.attribute("value").map(str::trim)
}

pub fn read(topology: Element) -> Result<Node, String> {
    let machine = all(topology, "Machine").next();
    let machine = machine.ok_or_else(|| wrong(topology, "hwloc's <topology> holds no Machine"))?;
    let text = |name| info(topology, name).unwrap_or("").to_owned();
    let allowed = if machine.has_attribute("allowed_cpuset") { "allowed_cpuset" } else { "cpuset" };
    let mut node = Node {
        host: text("HostName"),
        kernel: text("OSRelease"),
        cpu_model: text("CPUModel"),
        cpus: mask(machine, allowed)?,
        caches: last_level_caches(machine)?,
        ..Node::default()
    };
    add_numa_nodes(machine, &mut node)?;
    add_numa_distances(topology, &mut node)?;

    // Without any such device in the file, only its class tells that a card does RDMA.
    let lists_rdma = all(machine, "OSDev").any(is_rdma);
    let mut gpus = Vec::new();
    for device in all(machine, "PCIDev") {
        within_limit(gpus.len() + node.nics.len() + node.nvswitches.len())?;
        let (class, vendor, id) = pci_type(device);
        let (bus_id, numa) = (bus_id(device), numa_of(device, &node)?);
        let is_nvidia = vendor == "10de";
        let card =
            Nic { name: bus_id.clone(), bus_id: bus_id.clone(), port: 1, numa, ..Nic::default() };
        if device.attribute("subtype") == Some("NVSwitch") || is_nvidia && class == "0680" {
            node.nvswitches.push(bus_id);
        } else if is_nvidia && class.starts_with("03") {
            gpus.push((Gpu { bus_id, numa, ..gpu(device) }, device));
        } else if all(device, "OSDev").any(is_rdma) {
            node.nics.extend(ports(device, &card));
        } else if !lists_rdma && is_rdma_card(class, vendor, id) {
            node.nics.push(Nic { link_layer: link_layer(device), ..card });
        } else {
            continue;
        }
        add_path(device, &mut node.pcie)?;
    }
    gpus.sort_by(|a, b| a.0.bus_id.cmp(&b.0.bus_id));
    add_nvlinks(topology, &mut gpus)?;
    node.gpus = gpus.into_iter().map(|(gpu, _)| gpu).collect();
    Ok(node)
}

fn last_level_caches(machine: Element) -> Result<Vec<Cache>, String> {
    let mut caches = Vec::new();
    let is_cache =
        |object: &Element| object.has_attribute("cache_size") && !is(*object, "MemCache");
    for object in machine.descendants().filter(is_cache) {
        let size = Bytes(number::<u32>(object, "cache_size")?.unwrap_or(0).into());
        caches.push((number::<u32>(object, "depth")?, size, object));
    }
    let last = caches.iter().map(|(depth, ..)| *depth).max();
    let last_level =
        caches.into_iter().filter(|(depth, size, _)| Some(*depth) == last && size.0 > 0);
    last_level.map(|(_, size, object)| Ok(Cache { size, cpus: mask(object, "cpuset")? })).collect()
}

fn add_numa_nodes(machine: Element, node: &mut Node) -> Result<(), String> {
    let mut objects: Vec<Element> = all(machine, "NUMANode").collect();
    within_limit(objects.len())?;
    if objects.is_empty() {
        // Version 1 has no such object where there is only one.
        objects.push(machine);
    }
    for object in objects {
        // Memory without CPUs, as a GPU's, lists those that it is near.
        let is_new = |cpu: &u32| node.numa_nodes.iter().all(|numa| !numa.cpus.contains(*cpu));
        let cpus = mask(object, "cpuset")?.within(&node.cpus).iter().filter(is_new).collect();
        node.numa_nodes.push(NumaNode {
            id: number(object, "os_index")?.unwrap_or(0),
            cpus,
            memory: number(object, "local_memory")?.map(Bytes),
            distances: Vec::new(),
        });
    }
    Ok(())
}

/// The words in all of a matrix's `tag` elements.
fn words<'a>(matrix: Element<'a>, tag: &'a str) -> Vec<&'a str> {
    children(matrix, tag).filter_map(|part| part.text()).flat_map(str::split_whitespace).collect()
}

/// The values of a square matrix, row by row.
fn values(matrix: Element, side: usize) -> Result<Vec<u64>, String> {
    let values: Option<Vec<u64>> =
        words(matrix, "u64values").iter().map(|word| word.parse().ok()).collect();
    let is_square = |values: &Vec<u64>| values.len() == side * side;
    values
        .filter(is_square)
        .ok_or_else(|| wrong(matrix, format!("this is no matrix of {side} by {side} numbers")))
}

/// Also sorts the NUMA nodes by id, since version 1 gives the distances in the order of the file.
fn add_numa_distances(topology: Element, node: &mut Node) -> Result<(), String> {
    let mut ids: Vec<u32> = node.numa_nodes.iter().map(|numa| numa.id).collect();
    node.numa_nodes.sort_by_key(|numa| numa.id);
    let is_latency = |matrix: &Element| {
        matrix.attribute("type") == Some("NUMANode")
            && matrix.attribute("name").is_none_or(|name| name == "NUMALatency")
    };
    let mut distances = Vec::new();
    if let Some(matrix) = children(topology, "distances2").find(is_latency) {
        ids = words(matrix, "indexes").iter().filter_map(|id| id.parse().ok()).collect();
        distances = values(matrix, ids.len())?;
    } else if let Some(matrix) = topology.descendants().find(|own| own.has_tag_name("distances")) {
        let base = number(matrix, "latency_base")?.unwrap_or(10.0);
        for latency in children(matrix, "latency") {
            distances.push((base * number(latency, "value")?.unwrap_or(0.0f64)).round() as u64);
        }
    }
    let place = |numa: &NumaNode| ids.iter().position(|id| *id == numa.id);
    let places: Option<Vec<usize>> = node.numa_nodes.iter().map(place).collect();
    if let Some(places) = places.filter(|_| distances.len() == ids.len() * ids.len()) {
        for (numa, from) in node.numa_nodes.iter_mut().zip(&places) {
            numa.distances =
                places.iter().map(|to| distances[from * ids.len() + to] as u32).collect();
        }
    }
    Ok(())
}

/// The NUMA node that holds all the CPUs near a device, if just one does.
fn numa_of(device: Element, node: &Node) -> Result<Option<u32>, String> {
    let Some(holder) = device.ancestors().find(|object| object.has_attribute("cpuset")) else {
        return Ok(None);
    };
    let near = mask(holder, "cpuset")?;
    let mut sharing = node.numa_nodes.iter().filter(|numa| !numa.cpus.within(&near).is_empty());
    // A device attached to the whole machine has no known NUMA node, even if the allowed CPUs are
    // all in one.
    let is_everywhere = is(holder, "Machine") && node.numa_nodes.len() > 1;
    Ok(sharing.next().filter(|_| sharing.next().is_none() && !is_everywhere).map(|numa| numa.id))
}

fn bus_id(object: Element) -> String {
    object.attribute("pci_busid").unwrap_or("").to_lowercase()
}

/// The class, the vendor and the device, from "0302 [10de:1db5] [10de:1249] a1".
fn pci_type<'a>(device: Element<'a>) -> (&'a str, &'a str, &'a str) {
    let text = device.attribute("pci_type").unwrap_or("");
    let mut parts = text.split([' ', '[', ':', ']']).filter(|part| !part.is_empty());
    let mut next = || parts.next().unwrap_or("");
    (next(), next(), next())
}

fn add_path(device: Element, tree: &mut Vec<PciDevice>) -> Result<(), String> {
    let bridges = device.ancestors().skip(1).take_while(|object| is(*object, "Bridge"));
    let mut path = Vec::new();
    for object in [device].into_iter().chain(bridges.take(MAX_BRIDGES)) {
        // A host bridge has only the range of its buses: "0000:[2b-3b]".
        let buses = object.attribute("bridge_pci").and_then(|buses| buses.split_once('-'));
        let bus_id = match buses.filter(|_| !object.has_attribute("pci_busid")) {
            Some((first, _)) => format!("pci{}", first.replace('[', "")),
            None => bus_id(object),
        };
        let gigabytes = number::<f64>(object, "pci_link_speed")?.filter(|speed| speed.is_normal());
        let bandwidth = gigabytes.map(|gigabytes| Rate(gigabytes * 1e9));
        path.push(PciDevice { bus_id, bandwidth, ..PciDevice::default() });
    }
    merge_into_tree(tree, path);
    Ok(())
}

fn gpu(device: Element) -> Gpu {
    let (_, vendor, id) = pci_type(device);
    let figure = |name| {
        let digits = info(device, name).map(|text| text.trim_end_matches(char::is_alphabetic));
        digits.and_then(|digits| digits.parse::<u32>().ok()).unwrap_or(0)
    };
    let kibibytes = |name| Bytes(u64::from(figure(name)) * 1024);
    let model = info(device, "GPUModel").or(gpu_model(vendor, id)).or(info(device, "PCIDevice"));
    Gpu {
        model: model.unwrap_or("").into(),
        uuid: info(device, "NVIDIAUUID").unwrap_or("").into(),
        serial: info(device, "NVIDIASerial").map(String::from),
        memory: kibibytes("CUDAGlobalMemorySize"),
        l2: kibibytes("CUDAL2CacheSize"),
        multiprocessors: figure("CUDAMultiProcessors"),
        ..Gpu::default()
    }
}

/// Whether an OSDev is of this kind. `osdev_type` is a number up to version 2, and a bit mask from
/// version 3.
fn has_kind(device: Element, number: u32, bit: u32) -> bool {
    let version = device.document().root_element().attribute("version").unwrap_or("1");
    let kind = device.attribute("osdev_type").and_then(|kind| kind.parse::<u32>().ok());
    kind.is_some_and(
        |kind| if version.starts_with(['1', '2']) { kind == number } else { kind & bit != 0 },
    )
}

fn is_rdma(device: Element) -> bool {
    has_kind(device, 3, 32)
}

/// InfiniBand of any make, Mellanox's Ethernet, and Amazon's EFA.
fn is_rdma_card(class: &str, vendor: &str, id: &str) -> bool {
    matches!((class, vendor), ("0207" | "0c06", _) | ("0200", "15b3"))
        || vendor == "1d0f" && id.starts_with("efa")
}

fn link_layer(card: Element) -> Option<String> {
    matches!(pci_type(card).0, "0207" | "0c06").then(|| "InfiniBand".into())
}

fn ports(card: Element, like: &Nic) -> Vec<Nic> {
    const STATES: [&str; 5] = ["NOP", "DOWN", "INIT", "ARMED", "ACTIVE"];
    let netdev = all(card, "OSDev").find(|device| has_kind(*device, 2, 16) && !is_rdma(*device));
    let mut ports = Vec::new();
    for device in all(card, "OSDev").filter(|device| is_rdma(*device)) {
        let state = |port: u32| info(device, &format!("Port{port}State"));
        for port in (1..=u8::MAX.into()).take_while(|port| *port == 1 || state(*port).is_some()) {
            let state = state(port).and_then(|code| STATES.get(code.parse::<usize>().ok()?));
            ports.push(Nic {
                name: device.attribute("name").unwrap_or(&like.name).into(),
                port,
                active: state == Some(&"ACTIVE"),
                state: state.map(|state| state.to_string()),
                link_layer: link_layer(card),
                guid: info(device, "NodeGUID").map(String::from),
                netdev: netdev
                    .filter(|_| port == 1)
                    .and_then(|own| own.attribute("name"))
                    .map(String::from),
                ..like.clone()
            });
        }
    }
    ports
}

/// hwloc gives the MB/s between GPUs, NVSwitches and processors, which is a count of links.
fn add_nvlinks(topology: Element, gpus: &mut [(Gpu, Element)]) -> Result<(), String> {
    let is_nvlink = |matrix: &Element| matrix.attribute("name") == Some("NVLinkBandwidth");
    let Some(matrix) = topology.children().find(is_nvlink) else { return Ok(()) };
    // Each is "802", or "OSDev:802" in a matrix of several kinds of object.
    let ends = words(matrix, "indexes");
    within_limit(ends.len())?;
    let megabytes = values(matrix, ends.len())?;
    let gpu_of = |end: &&str| {
        let is_end = |object: Element| object.attribute("gp_index") == end.rsplit(':').next();
        gpus.iter().position(|(_, device)| device.descendants().any(is_end))
    };
    let (owners, count): (Vec<Option<usize>>, _) = (ends.iter().map(gpu_of).collect(), gpus.len());
    for (from, owner) in owners.iter().enumerate() {
        let Some((gpu, _)) = owner.map(|owner| &mut gpus[owner]) else { continue };
        let (mut links, each) = (Nvlinks::default(), megabytes_of_a_link(&gpu.model));
        for to in (0..ends.len()).filter(|to| *to != from) {
            let between = megabytes[from * ends.len() + to].div_ceil(each).min(255) as u32;
            links.up += between;
            match owners[to] {
                Some(peer) if between > 0 => {
                    links.to_gpus.resize(count, 0);
                    links.to_gpus[peer] = between;
                }
                None if ends[to].starts_with("PCIDev") => links.to_switches += between,
                _ => {}
            }
        }
        if links.up > 0 {
            gpu.nvlink_bandwidth = Some(Rate(f64::from(links.up) * each as f64 * 1e6));
            gpu.nvlinks = Some(links);
        }
    }
    Ok(())
}

fn megabytes_of_a_link(model: &str) -> u64 {
    if is_model(model, "P100") {
        20_000
    } else if ["B200", "GB200", "B300", "GB300"].iter().any(|own| is_model(model, own)) {
        50_000
    } else {
        25_000
    }
}
