//! A node's PCIe tree, limits and libraries.

use super::{Concern, Outcome, Subject};
use crate::catalog::CollectiveLibrary;
use crate::model::names::counted;
use crate::model::quantity::{GIB, MIB};
use crate::model::{Code, Copies, Endpoint, Finding, LibraryFile, Node, PciDevice, version_parts};

/// The kernel's default, which is enough where nothing pins memory for a NIC.
const USUAL_MEMLOCK: u64 = 8 * MIB;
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

pub fn pcie(Subject { node, nics, .. }: &Subject) -> Outcome {
    let gpus = (0..node.gpus.len() as u32).map(|at| (Endpoint::Gpu(at), format!("gpu{at}")));
    let nics = nics.iter().map(|at| (Endpoint::Nic(*at), node.nics[*at as usize].name.clone()));
    let (mut concerns, mut read, mut devices) = (Vec::new(), 0, 0);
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
        // A switch's uplink is held to its slot, and a hypervisor makes its switches up.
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
        concerns.extend(
            own.or_else(above).map(|message| Concern::at(end, Code::PcieDegraded, message)),
        );
    }
    match (devices, read) {
        (0, _) => Outcome::Absent,
        (_, 0) => Outcome::NotChecked("the kernel does not show the links".into()),
        _ => Outcome::of(
            concerns,
            format!("{} at full width; a GPU's speed is checked under load", counted(read, "link")),
        ),
    }
}

/// Why ACS and the IOMMU say nothing here, if they do not.
fn unless_bare_metal(node: &Node) -> Option<Outcome> {
    match node.health.virtual_machine {
        _ if node.gpus.is_empty() || node.gpus.len() + node.nics.len() < 2 => Some(Outcome::Absent),
        Some(true) => Some(Outcome::NotChecked("in a virtual machine, the host decides".into())),
        None => Some(Outcome::NotChecked(
            "this may be a virtual machine, or a platform that needs it".into(),
        )),
        Some(false) => None,
    }
}

pub fn acs(&Subject { node, .. }: &Subject) -> Outcome {
    unless_bare_metal(node).unwrap_or_else(|| {
        let read = &node.health.acs_redirects;
        let on: Vec<&String> =
            read.iter().filter(|(_, on)| **on).map(|(bridge, _)| bridge).collect();
        match (on.first(), node.peer_bridges().len()) {
            (Some(first), _) => Outcome::wrong(
                Code::AcsEnabled,
                format!(
                    "ACS redirects peer-to-peer traffic on {}, such as {first}",
                    counted(on.len(), "bridge")
                ),
            ),
            _ if node.pcie.is_empty() => {
                Outcome::NotChecked("the kernel does not show the PCIe tree".into())
            }
            (None, 0) => Outcome::Fine("no GPU shares a PCIe switch".into()),
            (None, bridges) if read.len() < bridges => {
                Outcome::NotChecked("reading it needs root".into())
            }
            (None, bridges) => Outcome::Fine(format!("off on {}", counted(bridges, "bridge"))),
        }
    })
}

pub fn iommu(&Subject { node, .. }: &Subject) -> Outcome {
    unless_bare_metal(node).unwrap_or_else(|| {
        let states = || node.health.gpus.iter().map(|gpu| gpu.iommu_translates);
        match states().filter(|state| *state == Some(true)).count() {
            0 if states().any(|state| state.is_none()) => {
                Outcome::NotChecked("the kernel does not show its mode".into())
            }
            0 => Outcome::Fine("off, or in pass-through mode".into()),
            count => Outcome::wrong(
                Code::IommuEnabled,
                format!(
                    "the IOMMU translates for {}, which can slow or hang peer-to-peer traffic",
                    counted(count, "GPU")
                ),
            ),
        }
    })
}

pub fn memlock(Subject { node, nics, .. }: &Subject) -> Outcome {
    let Some(memlock) = node.health.memlock else {
        return Outcome::NotChecked("not recorded".into());
    };
    let Some(limit) = memlock.limit else { return Outcome::Fine("unlimited".into()) };
    let (shown, binds_rdma) = (limit.rounded(), !nics.is_empty() && !memlock.exempt);
    let excuse = if memlock.exempt {
        "; only processes with CAP_IPC_LOCK, as this one, are exempt"
    } else {
        ""
    };
    match limit.0 < if binds_rdma { RDMA_MEMLOCK } else { USUAL_MEMLOCK } {
        true => Outcome::wrong(
            Code::MemlockLimit,
            format!("locked memory is limited to {shown}, too little for RDMA{excuse}"),
        ),
        false if memlock.exempt => {
            Outcome::Fine(format!("{shown}, which does not bind this process"))
        }
        false if nics.is_empty() => Outcome::Fine(format!("{shown}, and no RDMA port needs more")),
        false => Outcome::Fine(shown),
    }
}

pub fn shm(&Subject { node, .. }: &Subject) -> Outcome {
    let needed = crate::model::Bytes(MIN_SHM.max(SHM_FOR_EACH_GPU * node.gpus.len() as u64));
    match node.health.shm_free {
        None => Outcome::NotChecked("it is not there, or has no limit".into()),
        Some(free) if free.0 >= needed.0 => Outcome::Fine(format!("{} free", free.rounded())),
        Some(free) => Outcome::wrong(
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
) -> Outcome {
    let all: Vec<&Copies> = names.iter().filter_map(|name| node.health.library(name)).collect();
    let concerns = all.iter().filter_map(|copies| {
        let meant = copies.others.iter().find(|other| is_meant(copies, other))?;
        let won = copies.chosen.as_ref().map_or("is not on the loader's path".into(), |file| {
            format!("would be {}", describe(file))
        });
        let rest = copies.others.iter().filter(|other| *other != meant);
        let rest: String = rest.map(|other| format!("\nalso {}", describe(other))).collect();
        let message =
            format!("{title} {won}, and the one meant is likely {}{rest}", describe(meant));
        Some(Concern {
            finding: Finding::with_usual_fix(Code::LibraryMismatch, message),
            part: None,
            library,
        })
    });
    match all.iter().map(|copies| listing(copies)).collect::<Vec<_>>() {
        found if found.is_empty() => Outcome::NotChecked("not on the loader's path".into()),
        found => Outcome::of(concerns, found.join("\n")),
    }
}

pub fn cuda(&Subject { node, .. }: &Subject) -> Outcome {
    libraries(node, "CUDA", None, &["cuda", "nvml"], |_, _| false)
}

/// A newer NCCL put before the system's is how sites upgrade. An older or unknown one is a trap.
pub fn nccl(&Subject { node, .. }: &Subject) -> Outcome {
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
                || chosen.size == other.size && chosen.version.is_none();
            copies.name == CollectiveLibrary::Nccl.name()
                && chosen.found_by != "BENCHPLAN_NCCL_LIBRARY"
                && !is_same
                && (!other.on_the_path || !is_upgrade)
        },
    )
}

/// A program built for one MPI may find it by its own run path, so only a rival copy counts.
pub fn mpi(&Subject { node, .. }: &Subject) -> Outcome {
    libraries(node, "MPI", Some(CollectiveLibrary::Mpi), &["openmpi", "mpich"], |copies, other| {
        copies.chosen.is_some() && !other.on_the_path
    })
}

pub fn verbs(&Subject { node, .. }: &Subject) -> Outcome {
    libraries(node, "verbs", None, &["verbs", "ucx", "libfabric"], |_, _| false)
}
