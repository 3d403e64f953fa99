//! A node's PCIe tree, limits and libraries.

use super::{CheckedNode, NodeProblem, TopicResult};
use crate::catalog::CollectiveLibrary;
use crate::model::names::counted;
use crate::model::quantity::{GIB, MIB};
use crate::model::{
    Bytes, Code, Copies, Endpoint, Finding, LibraryFile, Node, PciDevice, version_parts,
};

/// The kernel's default, which is enough where nothing pins memory for a NIC.
const DEFAULT_MEMLOCK: u64 = 8 * MIB;
/// RDMA pins whole buffers.
const RDMA_MEMLOCK: u64 = GIB;
/// NCCL takes some tens of megabytes for each rank.
const SHM_FOR_EACH_GPU: u64 = 32 * MIB;
const MIN_SHM: u64 = 128 * MIB;

/// A device, then each switch above it: the lower ends of the links between it and the CPU.
fn links<'a>(
    node: &'a Node,
    bus_id: &str,
) -> impl Iterator<Item = (&'a PciDevice, Option<&'a PciDevice>)> + use<'a> {
    let path: Vec<&PciDevice> = node.pcie_path(bus_id).collect();
    (0..path.len()).step_by(2).map(move |at| (path[at], path.get(at + 1).copied()))
}

/// What is wrong with the link from `device` up to `port`.
fn link_fault(device: &PciDevice, port: Option<&PciDevice>, may_idle: bool) -> Option<String> {
    let (now, own) = (device.current?, device.capable?);
    let slot = port.and_then(|port| port.capable);
    // A slot of an older generation is the machine's design, but one with too few lanes is the wrong slot.
    let is_slow =
        !may_idle && slot.is_some_and(|slot| now.generation < own.generation.min(slot.generation));
    (device.is_narrow() || is_slow).then(|| format!("runs at {now}, and can do {own}"))
}

pub fn pcie(CheckedNode { node, nics, .. }: &CheckedNode) -> TopicResult {
    let gpus = (0..node.gpus.len() as u32).map(|at| (Endpoint::Gpu(at), format!("gpu{at}")));
    let nics = nics.iter().map(|at| (Endpoint::Nic(*at), node.nics[*at as usize].name.clone()));
    let (mut problems, mut read, mut devices) = (Vec::new(), 0, 0);
    for (end, name) in gpus.chain(nics) {
        let bus_id = node.location(end).0;
        // On Grace, a GPU's data does not cross its PCIe link.
        let is_coherent =
            matches!(end, Endpoint::Gpu(at) if node.gpus[at as usize].pcie_bandwidth.is_none());
        devices += usize::from(!bus_id.is_empty());
        let mut links = links(node, bus_id).filter(|_| !is_coherent);
        let Some((device, port)) = links.next().filter(|(device, _)| device.current.is_some())
        else {
            continue;
        };
        read += 1;
        let own = link_fault(device, port, matches!(end, Endpoint::Gpu(_)))
            .map(|fault| format!("{name} {fault}"));
        // A switch's uplink is compared with its slot. A virtual machine's switches are not real.
        let above = || {
            let is_narrow = |(switch, port): &(&PciDevice, Option<&PciDevice>)| {
                let slot = port.and_then(|port| port.capable);
                switch.is_narrow()
                    && switch.current.zip(slot).is_some_and(|(now, slot)| now.lanes < slot.lanes)
            };
            let (switch, port) =
                links.find(is_narrow).filter(|_| node.health.virtual_machine != Some(true))?;
            Some(format!(
                "the switch {} above {name} {}",
                switch.bus_id,
                link_fault(switch, port, true)?
            ))
        };
        problems.extend(
            own.or_else(above).map(|message| NodeProblem::at(end, Code::PcieDegraded, message)),
        );
    }
    match (devices, read) {
        (0, _) => TopicResult::Absent,
        (_, 0) => TopicResult::NotChecked("the kernel does not show the links".into()),
        _ => TopicResult::of(
            problems,
            format!("{} at full width; a GPU's speed is checked under load", counted(read, "link")),
        ),
    }
}

/// The result for a node where ACS and the IOMMU cannot be judged. `None` where they can.
fn result_unless_bare_metal(node: &Node) -> Option<TopicResult> {
    match node.health.virtual_machine {
        _ if node.gpus.is_empty() || node.gpus.len() + node.nics.len() < 2 => {
            Some(TopicResult::Absent)
        }
        Some(true) => {
            Some(TopicResult::NotChecked("in a virtual machine, the host decides".into()))
        }
        None => Some(TopicResult::NotChecked(
            "this may be a virtual machine, or a platform that needs it".into(),
        )),
        Some(false) => None,
    }
}

pub fn acs(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    result_unless_bare_metal(node).unwrap_or_else(|| {
        let read = &node.health.acs_redirects;
        let on: Vec<&String> =
            read.iter().filter(|(_, on)| **on).map(|(bridge, _)| bridge).collect();
        match (on.first(), node.peer_bridges().len()) {
            (Some(first), _) => TopicResult::problem(
                Code::AcsEnabled,
                format!(
                    "ACS redirects peer-to-peer traffic on {}, such as {first}",
                    counted(on.len(), "bridge")
                ),
            ),
            _ if node.pcie.is_empty() => {
                TopicResult::NotChecked("the kernel does not show the PCIe tree".into())
            }
            (None, 0) => TopicResult::Healthy("no GPU shares a PCIe switch".into()),
            (None, bridges) if read.len() < bridges => {
                TopicResult::NotChecked("reading it needs root".into())
            }
            (None, bridges) => {
                TopicResult::Healthy(format!("off on {}", counted(bridges, "bridge")))
            }
        }
    })
}

pub fn iommu(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    result_unless_bare_metal(node).unwrap_or_else(|| {
        let states = || node.health.gpus.iter().map(|gpu| gpu.iommu_translates);
        match states().filter(|state| *state == Some(true)).count() {
            0 if states().any(|state| state.is_none()) => {
                TopicResult::NotChecked("the kernel does not show its mode".into())
            }
            0 => TopicResult::Healthy("off, or in pass-through mode".into()),
            count => TopicResult::problem(
                Code::IommuEnabled,
                format!(
                    "the IOMMU translates for {}, which can slow or hang peer-to-peer traffic",
                    counted(count, "GPU")
                ),
            ),
        }
    })
}

pub fn memlock(CheckedNode { node, nics, .. }: &CheckedNode) -> TopicResult {
    let Some(memlock) = node.health.memlock else {
        return TopicResult::NotChecked("not recorded".into());
    };
    let Some(limit) = memlock.limit else { return TopicResult::Healthy("unlimited".into()) };
    let (shown, binds_rdma) = (limit.rounded(), !nics.is_empty() && !memlock.exempt);
    let exemption = if memlock.exempt {
        "; only processes with CAP_IPC_LOCK, as this one, are exempt"
    } else {
        ""
    };
    let needed = if binds_rdma { RDMA_MEMLOCK } else { DEFAULT_MEMLOCK };
    match limit.0 < needed {
        true => TopicResult::problem(
            Code::MemlockLimit,
            format!("locked memory is limited to {shown}, too little for RDMA{exemption}"),
        ),
        false if memlock.exempt => {
            TopicResult::Healthy(format!("{shown}, which does not bind this process"))
        }
        false if nics.is_empty() => {
            TopicResult::Healthy(format!("{shown}, and no RDMA port needs more"))
        }
        false => TopicResult::Healthy(shown),
    }
}

pub fn shm(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    let needed = Bytes(MIN_SHM.max(SHM_FOR_EACH_GPU * node.gpus.len() as u64));
    match node.health.shm_free {
        None => TopicResult::NotChecked("it is not there, or has no limit".into()),
        Some(free) if free.0 >= needed.0 => {
            TopicResult::Healthy(format!("{} free", free.rounded()))
        }
        Some(free) => TopicResult::problem(
            Code::ShmTooSmall,
            format!(
                "/dev/shm has {} free, and NCCL and MPI likely need {}",
                free.rounded(),
                needed.rounded()
            ),
        ),
    }
}

fn describe(file: &LibraryFile) -> String {
    let version = file.version.as_ref().map_or(String::new(), |version| format!("{version} at "));
    format!("{version}{} (by {})", file.path, file.found_by)
}

/// The copy that wins, then the others, a line each.
fn listing(copies: &Copies) -> String {
    let chosen = copies.chosen.as_ref().map_or("not on the loader's path".into(), describe);
    let others = copies.others.iter().map(|other| format!("\nalso {}", describe(other)));
    format!("{} {chosen}{}", copies.name, others.collect::<String>())
}

/// Lists the libraries with these names. `is_meant` says if the second copy should have beaten the first.
fn libraries(
    node: &Node,
    title: &str,
    library: Option<CollectiveLibrary>,
    names: &[&str],
    is_meant: fn(&Copies, &LibraryFile) -> bool,
) -> TopicResult {
    let all: Vec<&Copies> = names.iter().filter_map(|name| node.health.library(name)).collect();
    let problems = all.iter().filter_map(|copies| {
        let meant = copies.others.iter().find(|other| is_meant(copies, other))?;
        let loaded = copies.chosen.as_ref().map_or("is not on the loader's path".into(), |file| {
            format!("would be {}", describe(file))
        });
        let rest = copies.others.iter().filter(|other| *other != meant);
        let rest: String = rest.map(|other| format!("\nalso {}", describe(other))).collect();
        let message =
            format!("{title} {loaded}, and the one meant is likely {}{rest}", describe(meant));
        Some(NodeProblem {
            finding: Finding::with_usual_fix(Code::LibraryMismatch, message),
            part: None,
            library,
        })
    });
    match all.iter().map(|copies| listing(copies)).collect::<Vec<_>>() {
        found if found.is_empty() => TopicResult::NotChecked("not on the loader's path".into()),
        found => TopicResult::of(problems, found.join("\n")),
    }
}

pub fn cuda(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    libraries(node, "CUDA", None, &["cuda", "nvml"], |_, _| false)
}

/// A newer NCCL put before the system's is how sites upgrade. An older or unknown one is likely a
/// mistake.
pub fn nccl(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    libraries(
        node,
        "NCCL",
        Some(CollectiveLibrary::Nccl),
        &[CollectiveLibrary::Nccl.name(), "nccl-net", "nccl-tuner"],
        |copies, other| {
            let Some(chosen) = &copies.chosen else { return true };
            let version = |file: &LibraryFile| version_parts(file.version.as_deref()?);
            let is_upgrade =
                version(chosen).zip(version(other)).is_some_and(|(own, its)| own > its);
            let is_same = chosen.build() == other.build()
                || (chosen.size == other.size && chosen.version.is_none());
            copies.name == CollectiveLibrary::Nccl.name()
                && chosen.found_by != "BENCHPLAN_NCCL_LIBRARY"
                && !is_same
                && (!other.on_the_path || !is_upgrade)
        },
    )
}

/// A program built for one MPI may find it by its own run path, so only a rival copy counts.
pub fn mpi(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    libraries(node, "MPI", Some(CollectiveLibrary::Mpi), &["openmpi", "mpich"], |copies, other| {
        copies.chosen.is_some() && !other.on_the_path
    })
}

pub fn verbs(&CheckedNode { node, .. }: &CheckedNode) -> TopicResult {
    libraries(node, "verbs", None, &["verbs", "ucx", "libfabric"], |_, _| false)
}
