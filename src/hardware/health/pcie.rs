//! What stands in the way of peer-to-peer traffic on PCIe: ACS and the IOMMU.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::read;
use crate::model::Node;

const EXTENDED_CAPABILITIES: u32 = 0x100;
const ACS_CAPABILITY: u32 = 0x000d;
/// The control bits that send requests and completions up to the root complex.
const REDIRECTS: u32 = 1 << 2 | 1 << 3;
/// More than fit in a configuration space, in case the list has a loop.
const MAX_CAPABILITIES: usize = 1000;

fn device(root: &Path, bus_id: &str) -> PathBuf {
    root.join("sys/bus/pci/devices").join(bus_id)
}

pub fn iommu_translates(root: &Path, bus_id: &str) -> Option<bool> {
    let group = device(root, bus_id).join("iommu_group");
    match group.exists() {
        true => read(group.join("type")).map(|kind| kind.starts_with("DMA")),
        false => device(root, bus_id).exists().then_some(false),
    }
}

/// Without root, the kernel shows too little of a bridge, which is then left out.
pub fn acs_redirects(root: &Path, node: &Node) -> BTreeMap<String, bool> {
    let bridges: BTreeSet<&str> = node.peer_bridges();
    let state = |bridge: &str| {
        let config = File::open(device(root, bridge).join("config")).ok()?;
        Some((bridge.to_owned(), redirects(&config)?))
    };
    bridges.into_iter().filter_map(state).collect()
}

fn redirects(config: &File) -> Option<bool> {
    let word = |offset: u32| {
        let mut bytes = [0; 4];
        config.read_exact_at(&mut bytes, offset.into()).ok().map(|()| u32::from_le_bytes(bytes))
    };
    let mut offset = EXTENDED_CAPABILITIES;
    for _ in 0..MAX_CAPABILITIES {
        let header = word(offset).filter(|header| *header != u32::MAX)?;
        if header & 0xffff == ACS_CAPABILITY {
            return Some(word(offset + 4)? >> 16 & REDIRECTS != 0);
        }
        offset = header >> 20 & !3;
        if offset < EXTENDED_CAPABILITIES {
            return Some(false);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::super::write;
    use super::*;

    #[test]
    fn acs_is_read_from_the_extended_capabilities_if_they_are_shown() {
        let folder = tempfile::tempdir().unwrap();
        let read = |control: u8, length: usize| {
            let mut config = vec![0; 4096];
            // Error reporting, then ACS at 0x170.
            config[0x100..0x104].copy_from_slice(&0x1701_0001u32.to_le_bytes());
            config[0x170..0x177].copy_from_slice(&[0x0d, 0, 1, 0, 0x5f, 0, control]);
            write(folder.path(), "config", &config[..length]);
            redirects(&File::open(folder.path().join("config")).unwrap())
        };
        assert_eq!(
            [read(0x1d, 4096), read(0x01, 4096), read(0x1d, 64)],
            [Some(true), Some(false), None]
        );
    }

    #[test]
    fn an_iommu_in_pass_through_mode_does_not_translate() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), "sys/bus/pci/devices/a/iommu_group/type", "DMA-FQ\n");
        write(folder.path(), "sys/bus/pci/devices/b/iommu_group/type", "identity\n");
        write(folder.path(), "sys/bus/pci/devices/c/class", "");
        let found = ["a", "b", "c", "d"].map(|device| iommu_translates(folder.path(), device));
        assert_eq!(found, [Some(true), Some(false), Some(false), None]);
    }
}
