//! `tcp`: streams and round trips between two hosts, counted as iperf3 counts them.

use super::placement::Reach;
use super::traits::{HomeDevice, RankDevices, Traits};
use super::{Count, Engine, Layout, Measure, Misfit, RankShape, Site, Size};
use super::{misfit, must_fit, pair};
use crate::model::quantity::{GIB, KIB};
use crate::model::{Blocked, Bytes, Interface, Node, Params, Rank, Route, Sharing, Text};

pub static ENGINE: Engine = Engine {
    name: "tcp",
    summary: "TCP bandwidth and latency between two hosts, or within one",
    own_params: Tcp::PARAMS,
    derived: &[],
    metrics: pair::METRICS,
    rank_shape: RankShape::HostPairs,
    traits: Traits {
        home_device: HomeDevice::Interface,
        bench_defaults: pair::bench_defaults,
        devices_of: RankDevices::gpus_or_numa_node,
        ..Traits::USUAL
    },
    check,
    fit,
};

parameters! {
    pub struct Tcp {
        /// bandwidth streams from the first host to the second; latency sends one message back and forth.
        measure: Measure = "bandwidth",
        /// Connections that send at once, in each direction.
        streams: Count<1, 128> = "1",
        /// Send both ways at once.
        bidirectional: bool = "false",
        /// Bytes in one message. auto is 128KiB, and 8B for latency.
        size: Size = "auto",
        /// The network interface to use on each host. Default: the one that the host reached the coordinator by.
        interface: Option<Text>,
    }
}

fn check(params: &mut Params, _: Reach) -> Result<(), Misfit> {
    let tcp = Tcp::read(params)?;
    pair::check_size(tcp.size, GIB)?;
    match tcp.measure {
        Measure::Latency if tcp.bidirectional => pair::only_for_bandwidth("bidirectional"),
        Measure::Latency if tcp.streams.0 > 1 => pair::only_for_bandwidth("streams"),
        _ if tcp.interface.is_some_and(|name| name.trim().is_empty()) => {
            misfit("interface", "`interface` is empty; give a name like eth0")
        }
        _ => Ok(()),
    }
}

/// The interface that a rank on `node` will use, where the inventory tells.
fn interface<'a>(
    node: &'a Node,
    name: Option<&str>,
    is_loopback: bool,
) -> Result<Option<&'a Interface>, Blocked> {
    let mut all = node.interfaces.iter();
    let Some(name) = name else {
        let address = node.address.filter(|_| !is_loopback).map(|address| address.to_canonical());
        return Ok(all.find(|own| own.addresses.iter().any(|own| Some(own.ip) == address)));
    };
    match all.find(|own| own.name == name) {
        Some(own) if !own.up => Err(Blocked::error(format!("`{name}` is down on {}", node.host))),
        // A saved topology may list none.
        None if !node.interfaces.is_empty() => {
            let names: Vec<&str> = node.interfaces.iter().map(|own| own.name.as_str()).collect();
            let (host, names) = (&node.host, names.join(", "));
            Err(Blocked::error(format!(
                "`{name}` has no IP address on {host}; these have: {names}"
            )))
        }
        found => Ok(found),
    }
}

fn fit(params: &mut Params, site: &Site) -> Result<Layout, Blocked> {
    let tcp = Tcp::read(params)?;
    let size = pair::message_bytes(tcp.size, tcp.measure, 128 * KIB);
    let directions = 1 + u64::from(tcp.bidirectional);
    let buffers = size * u64::from(tcp.streams.0) * directions;
    let is_loopback = site.bindings.iter().all(|binding| binding.node == site.bindings[0].node);
    let mut ranks = Vec::new();
    for mut binding in pair::ends(site)? {
        let node = &site.inventory.nodes[binding.node as usize];
        must_fit(buffers, node.free_memory, &node.host)?;
        let near = interface(node, tcp.interface.as_deref(), is_loopback)?.and_then(|own| own.numa);
        // A place like numa1 has said where its ranks go.
        if binding.numa.is_none() {
            pair::bind(&mut binding, node, near, params)?;
        }
        ranks.push(Rank { binding, ..Rank::default() });
    }
    params.set("size", size);
    let route = Route { working_set: Bytes(buffers), ..Route::default() };
    Ok(Layout { ranks, sharing: Sharing::OwnNodes, route })
}
