//! Where a job ran, by host name and serial number. `n1` is another host as soon as a node is
//! drained, so a job's id cannot follow it from run to run.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::output::HostPart;
use crate::model::{Component, Gpu, Inventory, Job, Nic, NodePart, Place, Text};

/// Stands for a value in a table. At 64 bits, two of a million are equal once in 40 million tables.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A job's place in one run, and fingerprints by which to recognise it in others.
pub struct JobLocation {
    pub parts: Arc<[HostPart]>,
    /// All of `parts`.
    pub exact: u64,
    /// The hosts, and the devices by serial number. It stays when devices are renumbered.
    pub identity: u64,
    /// The hosts, and the devices by position. It stays when a device is replaced.
    pub slot: u64,
    /// The serial numbers alone, if every part has one. It stays when a host is renamed.
    pub serials: Option<u64>,
}

/// The locations of the jobs of one run.
pub struct RunLocations<'a> {
    inventory: &'a Inventory,
    /// Each node's name, and how many earlier nodes have the same.
    hosts: Vec<(Text, u32)>,
    /// Serial numbers that several devices report, as virtual ones do, and that so identify none.
    repeated_serials: HashSet<&'a str>,
    /// By the place, and by its nodes if it names none.
    known: HashMap<(Place, Vec<u32>), Arc<JobLocation>>,
}

fn gpu_serial(gpu: &Gpu) -> Option<&str> {
    [gpu.serial.as_deref().unwrap_or(""), &gpu.uuid].into_iter().find(|serial| !serial.is_empty())
}

fn nic_name(nic: &Nic) -> String {
    if nic.port > 1 { format!("{}:{}", nic.name, nic.port) } else { nic.name.clone() }
}

impl<'a> RunLocations<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let (mut hosts, mut host_counts) = (Vec::new(), HashMap::<&str, u32>::new());
        let (mut serials, mut repeated_serials) = (HashSet::new(), HashSet::new());
        for node in &inventory.nodes {
            let count = host_counts.entry(&node.host).or_default();
            hosts.push((node.host.as_str().into(), *count));
            *count += 1;
            let nic_serials = node.nics.iter().filter_map(|nic| nic.guid.as_deref());
            for serial in node.gpus.iter().filter_map(gpu_serial).chain(nic_serials) {
                if !serials.insert(serial) {
                    repeated_serials.insert(serial);
                }
            }
        }
        Self { inventory, hosts, repeated_serials, known: HashMap::new() }
    }

    pub fn of(&mut self, job: &Job) -> Arc<JobLocation> {
        let place = job.id.place();
        let key = (place.clone(), if place.parts().is_empty() { job.nodes() } else { Vec::new() });
        if let Some(location) = self.known.get(&key) {
            return location.clone();
        }
        let location = Arc::new(match place.parts() {
            [] => self.of_whole_cluster(place, &key.1),
            parts => self.of_parts(parts),
        });
        self.known.insert(key, location.clone());
        location
    }

    /// A collective over the cluster is the same job on any nodes, as long as they are as many.
    fn of_whole_cluster(&self, place: &Place, nodes: &[u32]) -> JobLocation {
        let part = |node: &u32| self.describe(NodePart::whole(*node));
        let parts: Arc<[HostPart]> = nodes.iter().map(part).collect();
        let identity = fingerprint((place, nodes.len()));
        JobLocation { exact: fingerprint(&parts), parts, identity, slot: identity, serials: None }
    }

    fn of_parts(&self, node_parts: &[NodePart]) -> JobLocation {
        let parts: Arc<[HostPart]> = node_parts.iter().map(|part| self.describe(*part)).collect();
        let (mut identity, mut slot, mut serials) = (0, 0, Some(0));
        for (node_part, part) in node_parts.iter().zip(&*parts) {
            let host = self.hosts.get(node_part.node as usize);
            let serial = part.serial.as_deref().filter(|own| !self.repeated_serials.contains(own));
            // `n0` and `n0.gpus` have no device, and are still two places.
            let position = (std::mem::discriminant(&node_part.component), &part.device);
            slot = fingerprint((slot, host, position));
            identity = match serial {
                Some(serial) => fingerprint((identity, host, serial)),
                None => fingerprint((identity, host, position)),
            };
            serials = serials.zip(serial).map(fingerprint);
        }
        JobLocation { exact: fingerprint((identity, slot)), parts, identity, slot, serials }
    }

    fn describe(&self, NodePart { node: index, component }: NodePart) -> HostPart {
        let Some(node) = self.inventory.nodes.get(index as usize) else {
            return HostPart { host: format!("n{index}").into(), device: None, serial: None };
        };
        let (device, serial) = match component {
            Component::WholeNode | Component::AllGpus | Component::AllNics => (None, None),
            Component::Gpu(gpu) => {
                (Some(component.to_string()), node.gpus.get(gpu as usize).and_then(gpu_serial))
            }
            Component::Nic(nic) => match node.nics.get(nic as usize) {
                Some(nic) => (Some(nic_name(nic)), nic.guid.as_deref()),
                None => (Some(component.to_string()), None),
            },
            Component::Numa(_) | Component::Rail(_) => (Some(component.to_string()), None),
        };
        HostPart {
            host: self.hosts[index as usize].0.clone(),
            device: device.map(Text::from),
            serial: serial.map(Text::from),
        }
    }
}
