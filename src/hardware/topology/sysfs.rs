//! What /sys and /proc say of a node.

use std::path::{Path, PathBuf};

use crate::model::{Bytes, Cache, CpuList, Node, NumaNode};

pub struct Sysfs {
    root: PathBuf,
}

pub fn read(path: PathBuf) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

/// The number that a file like "32.0 GT/s PCIe" begins with.
pub fn leading<T: std::str::FromStr>(path: PathBuf) -> Option<T> {
    read(path)?.split_whitespace().next()?.parse().ok()
}

/// Sorts `mlx5_2` before `mlx5_10`.
pub fn name_order(name: &str) -> (String, usize, String) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(), name.len(), name.to_owned())
}

/// The entries of a folder, in the order of their names.
pub fn entries(folder: &Path) -> Vec<(String, PathBuf)> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut all: Vec<_> =
        all.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path())).collect();
    all.sort_by_cached_key(|(name, _)| name_order(name));
    all
}

impl Sysfs {
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn path(&self, within: &str) -> PathBuf {
        self.root.join(within)
    }

    /// The CPUs, memory and NICs, for a process that may use `cpus`.
    pub fn host(&self, cpus: CpuList) -> Node {
        let cpuinfo = read(self.root.join("proc/cpuinfo")).unwrap_or_default();
        let model =
            cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let numa_nodes = self.numa_nodes(&cpus);
        let mut node = Node {
            cpu_model: model.map_or("", |(_, model)| model.trim()).to_owned(),
            caches: self.caches(&cpus),
            nics: self.nics(&numa_nodes),
            numa_nodes,
            cpus,
            ..Node::default()
        };
        self.place_host_devices(&mut node);
        node
    }

    fn numa_nodes(&self, allowed: &CpuList) -> Vec<NumaNode> {
        let node = |(name, folder): (String, PathBuf)| {
            let meminfo = read(folder.join("meminfo")).unwrap_or_default();
            let total =
                meminfo.split("MemTotal:").nth(1).and_then(|rest| rest.split_whitespace().next());
            let distances = read(folder.join("distance")).unwrap_or_default();
            Some(NumaNode {
                id: name.strip_prefix("node")?.parse().ok()?,
                cpus: read(folder.join("cpulist"))?.parse::<CpuList>().ok()?.within(allowed),
                memory: total.and_then(|kib| kib.parse::<u64>().ok()).map(|kib| Bytes(kib * 1024)),
                distances: distances
                    .split_whitespace()
                    .filter_map(|distance| distance.parse().ok())
                    .collect(),
            })
        };
        let nodes: Vec<NumaNode> = entries(&self.root.join("sys/devices/system/node"))
            .into_iter()
            .filter_map(node)
            .collect();
        match nodes.is_empty() {
            // A kernel without NUMA support has one node.
            true => {
                vec![NumaNode { cpus: allowed.clone(), distances: vec![10], ..NumaNode::default() }]
            }
            false => nodes,
        }
    }

    fn caches(&self, allowed: &CpuList) -> Vec<Cache> {
        let mut caches: Vec<Cache> = Vec::new();
        for cpu in allowed.iter() {
            if caches.iter().any(|cache| cache.cpus.contains(cpu)) {
                continue;
            }
            let level = |(_, folder): (String, PathBuf)| {
                let size = read(folder.join("size"))?.parse().ok()?;
                let cache =
                    Cache { size, cpus: read(folder.join("shared_cpu_list"))?.parse().ok()? };
                Some((leading::<u32>(folder.join("level"))?, cache))
            };
            let levels = entries(&self.root.join(format!("sys/devices/system/cpu/cpu{cpu}/cache")));
            caches.extend(
                levels
                    .into_iter()
                    .filter_map(level)
                    .max_by_key(|(level, _)| *level)
                    .map(|(_, cache)| cache),
            );
        }
        caches
    }
}

/// A device's NUMA node. The kernel writes -1 if the firmware gives none, so on a machine with one
/// node the file is not read.
pub fn numa_of(device: &Path, numa_nodes: &[NumaNode]) -> Option<u32> {
    match numa_nodes {
        [only] => Some(only.id),
        _ => leading(device.join("numa_node")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Rate;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join("sys").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        root
    }

    #[test]
    fn reads_two_sockets_within_a_cpu_set() {
        let root = tree(&[
            ("devices/system/node/node0/cpulist", "0-1"),
            ("devices/system/node/node0/distance", "10 21"),
            ("devices/system/node/node0/meminfo", "Node 0 MemTotal:  1024 kB"),
            ("devices/system/node/node1/cpulist", "2-3"),
            ("devices/system/cpu/cpu1/cache/index2/level", "2"),
            ("devices/system/cpu/cpu1/cache/index2/size", "2048K"),
            ("devices/system/cpu/cpu1/cache/index2/shared_cpu_list", "1"),
            ("devices/system/cpu/cpu1/cache/index3/level", "3"),
            ("devices/system/cpu/cpu1/cache/index3/size", "32768K"),
            ("devices/system/cpu/cpu1/cache/index3/shared_cpu_list", "0-1"),
            ("class/infiniband/mlx5_10/ports/1/state", "1: DOWN"),
            ("class/infiniband/mlx5_10/device/numa_node", "-1"),
            ("class/infiniband/mlx5_2/ports/1/state", "4: ACTIVE"),
            ("class/infiniband/mlx5_2/ports/1/rate", "400 Gb/sec (4X NDR)"),
            ("class/infiniband/mlx5_2/device/numa_node", "1"),
        ]);
        let node = Sysfs::at(root.path()).host("1-2".parse().unwrap());
        assert_eq!(
            node.numa_nodes.iter().map(|numa| numa.cpus.to_string()).collect::<Vec<_>>(),
            ["1", "2"]
        );
        assert_eq!(
            (node.numa_nodes[0].memory, node.cache_of(&node.cpus)),
            (Some(Bytes(1 << 20)), Some(Bytes(32 << 20)))
        );
        let nics: Vec<_> = node
            .nics
            .iter()
            .map(|nic| (nic.name.as_str(), nic.active, nic.rate, nic.numa))
            .collect();
        assert_eq!(
            nics,
            [("mlx5_2", true, Some(Rate(50e9)), Some(1)), ("mlx5_10", false, None, None)]
        );
    }
}
