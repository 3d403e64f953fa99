//! The links and memories that limit a set of transfers.

use std::collections::{BTreeMap, BTreeSet};

use super::form::{Executor, Memory, Transfer};
use super::term::TermMember;
use crate::catalog::Site;
use crate::catalog::stream::ASSUMED_HOST_CACHE;
use crate::model::{Bytes, Leg, Medium, Node, Route};

/// One direction of a link, or a memory: the medium, its GPU, and whether data leaves that GPU.
type Channel = (Medium, Option<u32>, bool);

/// The channels that limit `transfer` where it leaves and where it arrives, and its share of each.
fn bottlenecks(transfer: &Transfer, node: &Node, site: &Site) -> ([Channel; 2], f64) {
    let executor = transfer.executor.gpu();
    let remote = |ends: &[Memory]| {
        ends.iter().filter_map(|end| end.gpu()).find(|gpu| Some(*gpu) != executor)
    };
    let link = |from: u32, to: u32| {
        let Leg { medium, share, .. } = site.leg_between(node, &[from, to]);
        ([(medium, Some(from), true), (medium, Some(to), false)], share)
    };
    if transfer.is_to_device() || transfer.is_to_host() {
        return ([(Medium::Pcie, executor, transfer.is_to_host()); 2], 1.0);
    }
    match (executor, remote(&transfer.sources), remote(&transfer.destinations)) {
        (Some(own), Some(source), _) => link(source, own),
        (Some(own), _, Some(destination)) => link(own, destination),
        _ => {
            let medium = if executor.is_some() { Medium::GpuMemory } else { Medium::HostMemory };
            // Bytes count once, but every end passes through the one memory.
            ([(medium, executor, true); 2], 1.0 / transfer.ends().count() as f64)
        }
    }
}

/// Legs name the devices of the first node, which the other nodes are taken to resemble.
pub fn route(transfers: &[Transfer], members: &[TermMember], site: &Site) -> Route {
    let (by_nic, others): (Vec<_>, Vec<_>) = (transfers.iter().cloned())
        .partition(|transfer| matches!(transfer.executor, Executor::Nic(_)));
    let mut routes: Vec<Route> =
        (!by_nic.is_empty()).then(|| through_nics(&by_nic)).into_iter().collect();
    for (rank, member) in (0..).zip(members) {
        let own: Vec<Transfer> = others.iter().filter_map(|transfer| transfer.on(rank)).collect();
        routes.extend((!own.is_empty()).then(|| within_node(&own, member.node, site)));
    }
    let legs = match routes.iter().any(|route| route.legs.is_empty()) {
        true => Vec::new(),
        false => routes.iter().flat_map(|route| route.legs.clone()).collect(),
    };
    let over_cache = |route: &&Route| route.cache.map(|cache| route.working_set.0 / cache.0.max(1));
    match routes.iter().filter(|route| route.cache.is_some()).min_by_key(over_cache) {
        Some(route) => Route { legs, ..*route },
        None => {
            let working_set = Bytes(routes.iter().map(|route| route.working_set.0).sum());
            Route { legs, working_set, cache: None }
        }
    }
}

/// The NICs that send or the NICs that receive, whichever are fewer.
fn through_nics(transfers: &[Transfer]) -> Route {
    let mut sides = [BTreeSet::new(), BTreeSet::new()];
    for transfer in transfers {
        if let Executor::Nic([from, to]) = transfer.executor {
            sides[0].insert((transfer.ranks.source, from));
            sides[1].insert((transfer.ranks.destination, to));
        }
    }
    let fewer = sides.into_iter().min_by_key(BTreeSet::len).unwrap_or_default();
    let leg = |(_, nic)| Leg { medium: Medium::Nic, gpu: None, nic: Some(nic), share: 1.0 };
    let working_set = Bytes(transfers.iter().map(|transfer| 2 * transfer.bytes).sum());
    Route { legs: fewer.into_iter().map(leg).collect(), working_set, cache: None }
}

fn within_node(transfers: &[Transfer], node: &Node, site: &Site) -> Route {
    let bottlenecks: Vec<([Channel; 2], f64)> =
        transfers.iter().map(|one| bottlenecks(one, node, site)).collect();
    let side = |side: usize| {
        let mut paths: BTreeMap<[Channel; 2], f64> = BTreeMap::new();
        for (ends, share) in &bottlenecks {
            let largest = paths.entry(*ends).or_default();
            *largest = largest.max(*share);
        }
        // In a mesh, the paths to several peers take different links, up to all of them.
        let mut channels: BTreeMap<Channel, f64> = BTreeMap::new();
        for (ends, share) in paths {
            let sum = channels.entry(ends[side]).or_default();
            *sum = (*sum + share).min(1.0);
        }
        channels
    };
    // Seven GPUs that write to one are bound by its one link, and not by their seven.
    let channels = [side(0), side(1)].into_iter().min_by_key(BTreeMap::len).unwrap_or_default();
    let mut legs: Vec<Leg> = channels
        .into_iter()
        .map(|((medium, gpu, _), share)| Leg { medium, gpu, nic: None, share })
        .collect();
    if transfers.iter().flat_map(Transfer::ends).any(|end| matches!(end, Memory::Managed(_))) {
        // Its pages move, so the path is unknown.
        legs.clear();
    }

    let touched = |transfer: &Transfer| transfer.bytes * transfer.ends().count() as u64;
    let mut by_memory: BTreeMap<Option<u32>, u64> = BTreeMap::new();
    for (transfer, ([(medium, gpu, _), _], _)) in transfers.iter().zip(&bottlenecks) {
        if matches!(medium, Medium::GpuMemory | Medium::HostMemory) {
            *by_memory.entry(*gpu).or_default() += touched(transfer);
        }
    }
    let with_cache = |(gpu, bytes): (Option<u32>, u64)| match gpu {
        Some(gpu) => (bytes, node.gpus[gpu as usize].l2),
        None => (bytes, node.cache_of(&node.cpus).unwrap_or(ASSUMED_HOST_CACHE)),
    };
    // Report the memory with the smallest working set for its cache, since that one decides
    // `cache-resident`.
    match by_memory.into_iter().map(with_cache).min_by_key(|(bytes, cache)| bytes / cache.0.max(1))
    {
        Some((bytes, cache)) => Route { legs, working_set: Bytes(bytes), cache: Some(cache) },
        None => {
            Route { legs, working_set: Bytes(transfers.iter().map(touched).sum()), cache: None }
        }
    }
}
