//! The nodes in each state, for a scheduler and for people.

use std::io::{self, Write};

use super::summary;
use super::text::one_line;
use crate::model::names::clip;
use crate::model::{NodeState, Report, hostlist};

fn hosts_in(report: &Report, state: NodeState) -> impl Iterator<Item = &str> {
    report.nodes.iter().filter(move |node| node.state == state).map(|node| &*node.host)
}

/// The faulty hosts as a Slurm host list, which has no `user@`. Nothing if there are none.
pub fn write_faulty(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let name = |host: &str| host.rsplit_once('@').map_or(host, |(_, name)| name).to_owned();
    let mut hosts: Vec<String> = hosts_in(report, NodeState::Faulty).map(name).collect();
    if hosts.is_empty() {
        return Ok(());
    }
    hosts.sort_by_cached_key(|host| hostlist::natural_order(host));
    writeln!(out, "{}", one_line(&hostlist::compress(&hosts)))
}

/// A line for the nodes that are not `ok` for each reason, the worst first.
pub fn reasons(report: &Report) -> Vec<String> {
    let mut nodes: Vec<_> =
        report.nodes.iter().filter(|node| node.state != NodeState::Ok).collect();
    nodes.sort_by_key(|node| std::cmp::Reverse(node.state));
    let alike = nodes.iter().map(|node| ((node.state.name(), &node.reason), node.host.clone()));
    let line = |((state, reason), hosts): ((&str, &String), Vec<String>)| {
        let verb = if hosts.len() == 1 { "is" } else { "are" };
        let line = format!("{} {verb} {state}: {}", summary::hosts(&hosts), clip(reason, 200));
        one_line(&line).into_owned()
    };
    summary::grouped(alike).into_iter().map(line).collect()
}

/// "nodes: 1 faulty (gpu04), 7 ok".
pub fn totals(report: &Report) -> String {
    let count = |state: NodeState| {
        let hosts: Vec<String> = hosts_in(report, state).map(String::from).collect();
        match (hosts.len(), state) {
            (0, _) => None,
            (count, NodeState::Ok) => Some(format!("{count} ok")),
            (count, _) => Some(format!("{count} {} ({})", state.name(), summary::hosts(&hosts))),
        }
    };
    let counts: Vec<String> = NodeState::ALL.into_iter().filter_map(count).collect();
    one_line(&format!("nodes: {}", counts.join(", "))).to_string()
}
