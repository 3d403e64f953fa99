//! What the point-to-point engines, `tcp` and `rdma`, have in common. Rank 0 sends to rank 1.

use super::placement::Placing;
use super::traits::{BenchDefaults, IsGiven};
use super::{Measure, MetricInfo, Misfit, Site, Size, misfit};
use crate::model::{Binding, Blocked, Bytes, Node, Params};

pub const METRICS: &[MetricInfo] = &[
    MetricInfo::rate("bandwidth", "Bytes delivered a second. Both ways, it is the sum.").peaked(),
    MetricInfo::time("latency", "Half a round trip, or the whole of an RDMA read."),
    MetricInfo::rate("forward", "Both ways: from the first end to the second.").minor(),
    MetricInfo::rate("reverse", "Both ways: from the second end to the first.").minor(),
];

pub fn bench_defaults(_: IsGiven) -> BenchDefaults {
    BenchDefaults::placed("{{ 'node-pairs' if nodes > 1 else 'host' }}")
}

/// The sender's binding and the receiver's, which in a loopback are the same.
pub fn ends(site: &Site) -> Result<[Binding; 2], Blocked> {
    match site.bindings {
        [only] => Ok([only.clone(), only.clone()]),
        [from, to] => Ok([from.clone(), to.clone()]),
        bindings => Err(Blocked::error(format!(
            "this engine joins two ends, and the place has {}; use a placement of pairs",
            bindings.len()
        ))),
    }
}

/// Applies the `bind` parameter to `binding`, for a device that the engine chose on NUMA node
/// `near`.
pub fn bind(
    binding: &mut Binding,
    node: &Node,
    near: Option<u32>,
    params: &Params,
) -> Result<(), Blocked> {
    let bind = Placing::read(params)?.bind.unwrap_or_default();
    bind.apply(binding, node, near, false).map_err(Blocked::skip)
}

pub fn check_size(size: Size, max_bytes: u64) -> Result<(), Misfit> {
    match size {
        Size::ShareOfFree(_) => misfit("size", "a message takes a size in bytes, not a share"),
        Size::Exact(bytes) if !(1..=max_bytes).contains(&bytes) => {
            misfit("size", format!("a message takes from 1B to {}", Bytes(max_bytes)))
        }
        _ => Ok(()),
    }
}

pub fn message_bytes(size: Size, measure: Measure, for_bandwidth: u64) -> u64 {
    match (size, measure) {
        (Size::Exact(bytes), _) => bytes,
        (_, Measure::Bandwidth) => for_bandwidth,
        (_, Measure::Latency) => 8,
    }
}

pub fn only_for_bandwidth(param: &'static str) -> Result<(), Misfit> {
    misfit(param, format!("latency has one message in flight, so `{param}` goes with bandwidth"))
}
