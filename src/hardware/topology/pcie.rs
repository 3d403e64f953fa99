//! The PCIe tree in sysfs.

use std::path::{Path, PathBuf};

use super::sysfs::{Sysfs, entries, numa_of, read};
use crate::model::{Node, PciDevice, PcieLink, Rate};

/// Whether `name` is like `0000:18:00.0`. Intel's VMD has domains of five digits.
pub fn is_bus_id(name: &str) -> bool {
    let parts: Vec<&str> = name.split([':', '.']).collect();
    let is_hex = |part: &&str| u32::from_str_radix(part, 16).is_ok();
    matches!(parts[..], [_, _, _, function] if function.len() == 1) && parts.iter().all(is_hex)
}

/// The PCI device that the symlink `device` points to, or the nearest one above its target, as for
/// a virtio device.
pub fn pci_device_of(device: &Path) -> Option<PathBuf> {
    let real = device.canonicalize().ok()?;
    real.ancestors().find(|folder| is_bus_id(&name_of(folder))).map(Path::to_owned)
}

pub fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// The link that the files beginning with `which`, `max` or `current`, describe.
fn link(device: &Path, which: &str) -> Option<PcieLink> {
    let file = |what: &str| read(device.join(format!("{which}_link_{what}")));
    PcieLink::of_kernel(&file("speed")?, &file("width")?)
}

/// One direction of the fastest, widest link that the device itself supports.
pub fn capability(device: &Path) -> Option<Rate> {
    link(device, "max").map(PcieLink::rate)
}

impl Sysfs {
    pub fn pci(&self, bus_id: &str) -> PathBuf {
        self.path("sys/bus/pci/devices").join(bus_id)
    }

    /// The bus ids of NVIDIA's devices of a PCI class, whether or not a driver has them.
    fn nvidia(&self, class: &str) -> Vec<String> {
        let is_of_class = |(_, folder): &(String, PathBuf)| {
            read(folder.join("vendor")).as_deref() == Some("0x10de")
                && read(folder.join("class")).is_some_and(|own| own.starts_with(class))
        };
        let mut ids: Vec<String> =
            entries(&self.pci("")).into_iter().filter(is_of_class).map(|(name, _)| name).collect();
        ids.sort();
        ids
    }

    /// NVIDIA's display and 3D controllers.
    pub fn nvidia_gpus(&self) -> Vec<String> {
        self.nvidia("0x03")
    }

    /// Adds the node's NVSwitches, and puts them and its NICs in its tree.
    pub fn place_host_devices(&self, node: &mut Node) {
        node.nvswitches = self.nvidia("0x0680");
        for bus_id in node.nics.iter().map(|nic| &nic.bus_id).chain(&node.nvswitches) {
            self.add_path(bus_id, &mut node.pcie);
        }
    }

    /// Adds what sysfs knows of each GPU, and puts it in the tree.
    pub fn place_gpus(&self, node: &mut Node) {
        for gpu in &mut node.gpus {
            gpu.numa = numa_of(&self.pci(&gpu.bus_id), &node.numa_nodes);
            gpu.pcie_bandwidth = capability(&self.pci(&gpu.bus_id));
            self.add_path(&gpu.bus_id, &mut node.pcie);
        }
    }

    /// Adds a device and the bridges above it, which are the folders that hold its own.
    fn add_path(&self, bus_id: &str, tree: &mut Vec<PciDevice>) {
        let Some(real) = self.pci(bus_id).canonicalize().ok().filter(|_| is_bus_id(bus_id)) else {
            return;
        };
        let devices = real.ancestors().take_while(|folder| is_bus_id(&name_of(folder)));
        let mut path: Vec<&Path> = devices.collect();
        let above = real.ancestors().nth(path.len());
        path.extend(above.filter(|folder| name_of(folder).starts_with("pci")));
        let device = |folder: &Path| PciDevice {
            bus_id: name_of(folder),
            capable: link(folder, "max"),
            current: link(folder, "current"),
            ..PciDevice::default()
        };
        merge_into_tree(tree, path.into_iter().map(device).collect());
    }
}

/// Adds to `tree` what it lacks of `path`, which is a device and then the bridges above it.
pub fn merge_into_tree(tree: &mut Vec<PciDevice>, mut path: Vec<PciDevice>) {
    let place = |device: &PciDevice| {
        tree.iter().position(|known| !known.bus_id.is_empty() && known.bus_id == device.bus_id)
    };
    let lowest_known = path.iter().enumerate().find_map(|(up, device)| Some((up, place(device)?)));
    let mut parent = lowest_known.map(|(_, at)| at);
    path.truncate(lowest_known.map_or(path.len(), |(up, _)| up));
    for device in path.into_iter().rev() {
        tree.push(PciDevice { parent, ..device });
        parent = Some(tree.len() - 1);
    }
}
