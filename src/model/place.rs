//! Where a job runs, in logical names that do not depend on the hosts: `n0.gpu3`, `n0+n1`, `cluster`.

use std::fmt;
use std::sync::Arc;

use super::value::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// Nodes or parts of them, the sender first: `n0.nic1+n1.nic1`.
    Parts(Arc<[NodePart]>),
    /// The GPU with this index on every node.
    Rail(u32),
    Cluster,
    /// The name of a placement that gave no place, as `node-pairs` does on one node.
    Unplaced(Text),
}

/// A node, or a part of one. `node` is its index in the run's inventory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodePart {
    pub node: u32,
    pub component: Component,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Component {
    WholeNode,
    Gpu(u32),
    AllGpus,
    Nic(u32),
    AllNics,
    Numa(u32),
    /// The NIC that the node should have on this rail, and lacks.
    Rail(u32),
}

impl NodePart {
    pub fn whole(node: u32) -> Self {
        Self { node, component: Component::WholeNode }
    }
}

impl Place {
    pub fn of<P: Into<NodePart>>(parts: impl IntoIterator<Item = P>) -> Self {
        Self::Parts(parts.into_iter().map(Into::into).collect())
    }

    /// Empty for a place that names no node, such as `cluster`.
    pub fn parts(&self) -> &[NodePart] {
        match self {
            Self::Parts(parts) => parts,
            _ => &[],
        }
    }

    /// The two parts of a place that has exactly two.
    pub fn ends(&self) -> Option<[NodePart; 2]> {
        self.parts().try_into().ok()
    }

    /// The node and the two GPUs, if the place is a pair of GPUs of one node.
    pub fn gpu_pair(&self) -> Option<(u32, [u32; 2])> {
        let [from, to] = self.ends()?;
        match (from.component, to.component) {
            (Component::Gpu(a), Component::Gpu(b)) if from.node == to.node => {
                Some((from.node, [a, b]))
            }
            _ => None,
        }
    }

    /// The other direction, if the place has two ends on different nodes.
    pub fn reversed(&self) -> Option<Self> {
        let [from, to] = self.ends()?;
        (from.node != to.node).then(|| Self::of([to, from]))
    }

    /// The same place with each node given the index that `new_index` has for it.
    pub fn renumbered(&self, new_index: impl Fn(u32) -> u32) -> Self {
        let Self::Parts(parts) = self else { return self.clone() };
        Self::of(parts.iter().map(|part| NodePart { node: new_index(part.node), ..*part }))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parts(parts) => {
                for (index, part) in parts.iter().enumerate() {
                    write!(f, "{}{part}", if index == 0 { "" } else { "+" })?;
                }
                Ok(())
            }
            Self::Rail(rail) => write!(f, "rail{rail}"),
            Self::Cluster => f.write_str("cluster"),
            Self::Unplaced(placement) => f.write_str(placement),
        }
    }
}

impl fmt::Display for NodePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.component {
            Component::WholeNode => write!(f, "n{}", self.node),
            component => write!(f, "n{}.{component}", self.node),
        }
    }
}

/// As a place has it after the node. The whole node prints as nothing.
impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WholeNode => Ok(()),
            Self::Gpu(index) => write!(f, "gpu{index}"),
            Self::AllGpus => f.write_str("gpus"),
            Self::Nic(index) => write!(f, "nic{index}"),
            Self::AllNics => f.write_str("nics"),
            Self::Numa(id) => write!(f, "numa{id}"),
            Self::Rail(rail) => write!(f, "rail{rail}"),
        }
    }
}
