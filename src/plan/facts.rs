//! The facts about the hardware that templates and conditions can use.

use crate::model::{Gpu, Node, Value};

/// A fact about the hardware. If the nodes differ, it is that of the first node.
pub struct Fact {
    pub name: &'static str,
    pub help: &'static str,
    pub(super) read: fn(&Known) -> Option<Value>,
}

/// The hardware, once it is known.
pub struct Known<'a> {
    pub node: &'a Node,
    pub nodes: usize,
    /// Selected NICs.
    pub nics: usize,
    /// Facts that imported logs do not show, for which `node` holds an assumed value.
    pub unshown: &'a [&'a str],
}

impl Known<'_> {
    fn gpu(&self) -> Option<&Gpu> {
        self.node.gpus.first()
    }
}

pub const FACTS: [Fact; 13] = [
    Fact { name: "nodes", help: "Nodes in the run.", read: |known| Some(known.nodes.into()) },
    Fact {
        name: "gpus",
        help: "Visible GPUs on a node.",
        read: |known| known.node.gpu_fault.is_none().then(|| known.node.gpus.len().into()),
    },
    Fact {
        name: "nics",
        help: "Selected RDMA ports on a node.",
        read: |known| Some(known.nics.into()),
    },
    Fact {
        name: "cpus",
        help: "CPUs that benchplan may use.",
        read: |known| (!known.node.cpus.is_empty()).then(|| known.node.cpus.len().into()),
    },
    Fact {
        name: "numa_nodes",
        help: "NUMA nodes with such CPUs.",
        read: |known| Some(numa_ids(known).len().into()),
    },
    Fact {
        name: "numa_ids",
        help: "Their numbers, as a list.",
        read: |known| Some(Value::List(numa_ids(known).into())),
    },
    Fact {
        name: "cpu_model",
        help: "The CPU's name.",
        read: |known| {
            // Arm kernels give no name, which on a live node is no reason to skip a job.
            let is_saved = known.node.cpus.is_empty() || known.node.kernel.is_empty();
            unless_empty(known.node.cpu_model.as_str()).or_else(|| (!is_saved).then(|| "".into()))
        },
    },
    Fact {
        name: "cpu_cache",
        help: "Bytes of last-level cache of those CPUs.",
        read: |known| Some(known.node.cache_of(&known.node.cpus)?.0.into()),
    },
    Fact {
        name: "gpu_model",
        help: "The GPU's name.",
        read: |known| unless_empty(known.gpu()?.model.as_str()),
    },
    Fact {
        name: "gpu_memory",
        help: "Bytes of a GPU's memory.",
        read: |known| unless_empty(known.gpu()?.memory.0),
    },
    Fact {
        name: "gpu_l2",
        help: "Bytes of a GPU's L2 cache.",
        read: |known| unless_empty(known.gpu()?.l2.0),
    },
    Fact {
        name: "gpu_sms",
        help: "A GPU's multiprocessors.",
        read: |known| unless_empty(known.gpu()?.multiprocessors),
    },
    Fact {
        name: "gpu_pcie_peak",
        help: "Bytes a second of a GPU's best PCIe link, or 0 if that is unknown.",
        read: |known| {
            Some(Value::number(known.node.pcie_peak(known.gpu()?).map_or(0.0, |rate| rate.0)))
        },
    },
];

/// A saved topology leaves empty or zero what it does not say.
fn unless_empty<T: Default + PartialEq + Into<Value>>(value: T) -> Option<Value> {
    (value != T::default()).then(|| value.into())
}

fn numa_ids(known: &Known) -> Vec<Value> {
    known
        .node
        .numa_nodes
        .iter()
        .filter(|numa| !numa.cpus.is_empty())
        .map(|numa| numa.id.into())
        .collect()
}
