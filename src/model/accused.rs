//! The answer as data: the parts that findings accuse, and the state of each node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inventory::{Endpoint, Node};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct AccusedPart {
    pub kind: PartKind,
    /// The host that it is in, the ends of a path, or the members of a host group. Empty for a
    /// rail and for the spine.
    pub hosts: Vec<String>,
    /// As `gpu3`, `mlx5_2`, `rail2`, or the name of a host group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A GPU's serial number, or a NIC's GUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum PartKind {
    Node,
    Gpu,
    Nic,
    /// What lies between two hosts.
    Path,
    Switch,
    Uplink,
    Rail,
    Spine,
}

impl AccusedPart {
    pub fn new(kind: PartKind, hosts: Vec<String>) -> Self {
        Self { kind, hosts, name: None, serial: None }
    }

    /// A device of `node`, or without one the whole node.
    pub fn on(node: &Node, device: Option<Endpoint>) -> Self {
        let (kind, name, serial) = match device {
            None => (PartKind::Node, None, None),
            Some(Endpoint::Gpu(at)) => {
                let serial = node.gpus.get(at as usize).and_then(|gpu| gpu.serial.clone());
                (PartKind::Gpu, Some(format!("gpu{at}")), serial)
            }
            Some(Endpoint::Nic(at)) => {
                let nic = node.nics.get(at as usize);
                let guid = nic.and_then(|nic| nic.guid.clone());
                (PartKind::Nic, nic.map(|nic| nic.name.clone()), guid)
            }
        };
        Self { kind, hosts: vec![node.host.clone()], name, serial }
    }

    /// "gpu3 of node01". `None` for a part of the network.
    pub fn describe(&self) -> Option<String> {
        let host = self.host()?;
        Some(self.name.as_ref().map_or(host.into(), |name| format!("{name} of {host}")))
    }

    /// The host that it is in. `None` for a part of the network.
    pub fn host(&self) -> Option<&str> {
        let is_in_a_host = matches!(self.kind, PartKind::Node | PartKind::Gpu | PartKind::Nic);
        self.hosts.first().filter(|_| is_in_a_host).map(String::as_str)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JudgedNode {
    pub host: String,
    pub state: NodeState,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeState {
    /// Jobs passed on it, and whatever went wrong has a cause elsewhere.
    Ok,
    /// No job tested it, or some of its jobs gave no result.
    Untested,
    /// Something is wrong, and the evidence does not prove that this node is the cause.
    Suspect,
    /// The fault is in this node.
    Faulty,
}

impl NodeState {
    /// The worst first.
    pub const ALL: [Self; 4] = [Self::Faulty, Self::Suspect, Self::Untested, Self::Ok];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Untested => "untested",
            Self::Suspect => "suspect",
            Self::Faulty => "faulty",
        }
    }
}
