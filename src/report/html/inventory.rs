//! The inventory: how the nodes are built, and what identifies each GPU and port.

use minijinja::{Value, context};

use crate::model::Node;
use crate::report::summary::{grouped, hosts};
use crate::report::topo::outline::gigabits;

/// The values for `inventory.html`. Devices are listed for the first `max_listed` nodes.
pub fn of(nodes: &[Node], max_listed: usize) -> Value {
    let alike = grouped(nodes.iter().map(|node| (build(node), node.host.clone())));
    let builds = alike
        .into_iter()
        .map(|(cells, names)| Value::from_iter([hosts(&names)].into_iter().chain(cells)));
    let listed = nodes.iter().take(max_listed);
    context! {
        builds => Value::from_iter(builds),
        gpus => Value::from_iter(listed.clone().flat_map(gpu_rows)),
        nics => Value::from_iter(listed.flat_map(nic_rows)),
        left_out => nodes.len().saturating_sub(max_listed),
    }
}

/// A node's GPUs, number of ports, CPUs, kernel and software.
fn build(node: &Node) -> [String; 5] {
    let mut software: Vec<String> =
        node.libraries.iter().map(|own| format!("{} {}", own.name, own.version)).collect();
    software.sort();
    if let Some(version) = &node.driver {
        software.insert(0, format!("driver {version}"));
    }
    let cpus = match node.cpus.len() {
        0 => String::new(),
        count => format!("{count} x {}", node.cpu_model),
    };
    let gpus = node.fault.clone().unwrap_or_else(|| node.gpu_summary());
    [gpus, node.network_ports().count().to_string(), cpus, node.kernel.clone(), software.join(", ")]
}

fn or_empty(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or("")
}

fn gpu_rows(node: &Node) -> impl Iterator<Item = Value> {
    node.gpus.iter().enumerate().map(move |(at, gpu)| {
        let place = format!("gpu{at}");
        let (serial, firmware) = (or_empty(&gpu.serial), or_empty(&gpu.firmware));
        Value::from_iter([
            &*node.host,
            &place,
            &gpu.model,
            &gpu.bus_id,
            serial,
            &gpu.uuid,
            firmware,
        ])
    })
}

fn nic_rows(node: &Node) -> impl Iterator<Item = Value> {
    node.nics.iter().enumerate().map(move |(at, nic)| {
        let place = format!("nic{at}");
        let device = format!("{} port {}", nic.name, nic.port);
        let rate = nic.rate.map(gigabits).unwrap_or_default();
        let link = [or_empty(&nic.state), or_empty(&nic.link_layer), &rate].join(" ");
        let (guid, firmware) = (or_empty(&nic.guid), or_empty(&nic.firmware));
        Value::from_iter([&*node.host, &place, &device, &nic.bus_id, &link, guid, firmware])
    })
}
