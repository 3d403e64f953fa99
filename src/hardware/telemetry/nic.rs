//! The error counters of RDMA ports, from sysfs.

use std::path::Path;
use std::time::Duration;

use super::watch::{DeviceSample, SamplePace, Watch};
use crate::model::{Counters, Nic, Node, counter};

/// Each read asks the card's firmware, so ports are read seldom.
const PACE: SamplePace = SamplePace { period: Duration::from_millis(500), backoff: 50 };

/// Those that the port has, in the sysfs under `root`.
pub fn port_counters(root: &Path, nic: &Nic) -> Counters {
    let folder =
        root.join(format!("sys/class/infiniband/{}/ports/{}/counters", nic.name, nic.port));
    let read = |(name, _): (&str, u64)| {
        let count = std::fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok()?;
        Some((name.to_owned(), count))
    };
    counter::OF_A_PORT.into_iter().filter_map(read).collect()
}

pub fn watch(node: &Node) -> Watch {
    let nics = node.nics.clone();
    let read = move |index: u32| DeviceSample {
        counters: port_counters(Path::new("/"), &nics[index as usize]),
        ..DeviceSample::default()
    };
    Watch::start(node.health.nic_counters.iter().cloned(), PACE, |_| Some(read))
}
