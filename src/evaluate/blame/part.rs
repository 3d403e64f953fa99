//! The things that can be blamed.

use std::fmt;

use super::coverage::nic_name;
use super::series::{Pair, PairEnd, PairSeries};
use crate::model::{
    AccusedPart, Code, Component, Endpoint, NodePart, PartKind, Place, RunRecord, hostlist,
};

/// Smaller parts come first. If two parts explain the same pairs, the smaller is blamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum HardwarePart {
    /// The path between two ends, the lower first.
    Link(PairEnd, PairEnd),
    Node(u32),
    Nic(u32, u32),
    /// The links from a GPU to the others of its node.
    Gpu(u32, u32),
    /// The uplink of a host group, on one rail or on all.
    Uplink(usize, Option<u32>),
    /// The switch of a host group, on one rail or on all.
    Switch(usize, Option<u32>),
    Rail(u32),
    /// Whatever joins the host groups.
    Spine,
}

/// The direction in which a part is slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultDirection {
    Both,
    Sending,
    Receiving,
}

impl FaultDirection {
    /// Whether it applies to a pair that has the part at this end. End 0 sends, and end 1 receives.
    pub fn covers(self, side: usize) -> bool {
        self == Self::Both || (self == Self::Sending) == (side == 0)
    }
}

/// Calls `visit` with each part that could slow `pair` without slowing comparable pairs, and the
/// end of the pair that the part is at.
pub fn on_path(series: &PairSeries, pair: &Pair, mut visit: impl FnMut(HardwarePart, usize)) {
    let mut link = |[from, to]: [PairEnd; 2]| {
        visit(HardwarePart::Link(from.min(to), from.max(to)), usize::from(from > to));
    };
    link(pair.ends);
    if series.is_by_nic {
        link(pair.ends.map(|end| PairEnd { nic: None, ..end }));
    }
    for (side, end) in pair.ends.into_iter().enumerate() {
        visit(HardwarePart::Node(end.node), side);
        if let Some(nic) = end.nic.filter(|_| series.is_by_nic) {
            visit(HardwarePart::Nic(end.node, nic), side);
        }
        let Some(group) = pair.groups[side] else { continue };
        let leaves = pair.groups[1 - side] != Some(group);
        let rail = pair.rails[side].filter(|_| series.is_by_nic);
        for rail in [None].into_iter().chain(rail.map(Some)) {
            if leaves {
                visit(HardwarePart::Uplink(group, rail), side);
            }
            visit(HardwarePart::Switch(group, rail), side);
        }
    }
}

impl From<PairEnd> for NodePart {
    fn from(PairEnd { node, nic }: PairEnd) -> Self {
        Self { node, component: nic.map_or(Component::WholeNode, Component::Nic) }
    }
}

/// The logical name, by which stored follow-up jobs say what they test.
impl fmt::Display for HardwarePart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = |rail: &Option<u32>| rail.map_or(String::new(), |rail| format!(".rail{rail}"));
        match self {
            Self::Link(a, b) => Place::of([*a, *b]).fmt(f),
            Self::Node(node) => write!(f, "n{node}"),
            Self::Nic(node, nic) => write!(f, "n{node}.nic{nic}"),
            Self::Gpu(node, gpu) => write!(f, "n{node}.gpu{gpu}"),
            Self::Uplink(group, rail) => write!(f, "uplink{group}{}", on(rail)),
            Self::Switch(group, rail) => write!(f, "switch{group}{}", on(rail)),
            Self::Rail(rail) => write!(f, "rail{rail}"),
            Self::Spine => f.write_str("spine"),
        }
    }
}

/// "gpu17", or "mlx5_2 of gpu17".
fn describe_end(PairEnd { node, nic }: PairEnd, record: &RunRecord) -> String {
    let Some(own) = record.inventory.nodes.get(node as usize) else { return format!("n{node}") };
    nic.map_or(String::new(), |nic| nic_name(own, nic) + " of ") + &own.host
}

fn describe_group(group: usize, rail: Option<u32>, record: &RunRecord) -> String {
    let Some((name, members)) = record.plan.host_groups.iter().nth(group) else {
        return String::new();
    };
    let host = |node: &u32| Some(record.inventory.nodes.get(*node as usize)?.host.clone());
    let hosts = hostlist::compress(&members.iter().filter_map(host).collect::<Vec<_>>());
    let rail = rail.map_or(String::new(), |rail| format!(" on rail {rail}"));
    format!("host group {name} ({}){rail}", crate::model::names::clip(&hosts, 200))
}

impl HardwarePart {
    pub fn code(self) -> Code {
        if let Self::Node(_) = self { Code::SlowNode } else { Code::SlowLink }
    }

    /// The part as scripts get it.
    pub fn accused(self, record: &RunRecord) -> AccusedPart {
        let node = |at: u32| record.inventory.nodes.get(at as usize);
        let hosts =
            |nodes: &[u32]| nodes.iter().filter_map(|at| Some(node(*at)?.host.clone())).collect();
        let on = |at: u32, device: Option<Endpoint>| match node(at) {
            Some(node) => AccusedPart::on(node, device),
            None => AccusedPart::new(PartKind::Node, Vec::new()),
        };
        let of_group = |kind: PartKind, group: usize| {
            let group = record.plan.host_groups.iter().nth(group);
            let members = group.map_or(Vec::new(), |(_, members)| hosts(members));
            AccusedPart {
                name: group.map(|(name, _)| name.to_string()),
                ..AccusedPart::new(kind, members)
            }
        };
        match self {
            Self::Link(a, b) => AccusedPart::new(PartKind::Path, hosts(&[a.node, b.node])),
            Self::Node(at) => on(at, None),
            Self::Nic(at, nic) => on(at, Some(Endpoint::Nic(nic))),
            Self::Gpu(at, gpu) => on(at, Some(Endpoint::Gpu(gpu))),
            Self::Uplink(group, _) => of_group(PartKind::Uplink, group),
            Self::Switch(group, _) => of_group(PartKind::Switch, group),
            Self::Rail(_) => AccusedPart {
                name: Some(self.to_string()),
                ..AccusedPart::new(PartKind::Rail, Vec::new())
            },
            Self::Spine => AccusedPart::new(PartKind::Spine, Vec::new()),
        }
    }

    /// The part as its owner knows it.
    pub fn describe(self, record: &RunRecord) -> String {
        let end = |end| describe_end(end, record);
        match self {
            Self::Link(a, b) => format!("the path between {} and {}", end(a), end(b)),
            Self::Node(node) => end(PairEnd { node, nic: None }),
            Self::Nic(node, nic) => end(PairEnd { node, nic: Some(nic) }),
            Self::Gpu(node, gpu) => format!("gpu{gpu} of {}", end(PairEnd { node, nic: None })),
            Self::Uplink(group, rail) => {
                format!("the uplink of {}", describe_group(group, rail, record))
            }
            Self::Switch(group, rail) => {
                format!("the switch of {}", describe_group(group, rail, record))
            }
            Self::Rail(rail) => format!("rail {rail}"),
            Self::Spine => "the network between the host groups".into(),
        }
    }

    /// " when it sends", or nothing.
    pub fn describe_direction(self, direction: FaultDirection, record: &RunRecord) -> String {
        match (self, direction) {
            (_, FaultDirection::Both) => String::new(),
            (Self::Link(from, _), FaultDirection::Sending)
            | (Self::Link(_, from), FaultDirection::Receiving) => {
                format!(" when {} sends", describe_end(from, record))
            }
            (_, FaultDirection::Sending) => " when it sends".into(),
            (_, FaultDirection::Receiving) => " when it receives".into(),
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Link(..) => {
                "check the route and the switch ports between them; if they have no other partner, \
                 either end may be at fault"
            }
            Self::Node(_) => {
                "drain the node; run `benchplan doctor` on it, and check its cables and switch ports"
            }
            Self::Nic(..) => {
                "check the port's rate and error counters, its cable and its PCIe link, then the \
                 port at the switch"
            }
            Self::Gpu(..) => {
                "check its links with `nvidia-smi nvlink --status` and `benchplan doctor`; if a \
                 reset does not fix it, have it reseated or replaced"
            }
            Self::Uplink(..) => "check the state and the error counters of that switch's uplinks",
            Self::Switch(..) => {
                "check that switch: its ports' rates, its error counters and its load"
            }
            Self::Rail(_) => {
                "check the rail's switches, and what its NICs have in common: slot, firmware, settings"
            }
            Self::Spine => "check the spine switches and the uplinks, or the limit across groups",
        }
    }
}
