//! The text of `nvidia-smi topo -m`. It has distances and no tree.

use super::within_limit;
use crate::model::{CpuList, Distance, Endpoint, Gpu, Nic, Node, NumaNode};

fn is_gpu(name: &str) -> bool {
    name.strip_prefix("GPU").is_some_and(|index| index.parse::<u32>().is_ok())
}

/// `None` if the text holds no such matrix.
pub fn read(text: &str) -> Result<Option<Node>, String> {
    // The header is underlined, even in a pipe. A copy from a terminal loses the ESC.
    let escapes = regex::Regex::new(r"\x1b?\[[0-9;]*m").expect("the pattern is valid");
    let text = escapes.replace_all(text, "");
    let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let is_header = |line: &str| {
        let mut words = line.split_whitespace();
        words.next() == Some("GPU0") && words.next() != Some("X")
    };
    let Some((_, header)) = lines.find(|(_, line)| is_header(line)) else { return Ok(None) };
    let names: Vec<&str> = header.split_whitespace().take_while(|word| *word != "CPU").collect();
    within_limit(names.len())?;
    let gpus = names.iter().take_while(|name| is_gpu(name)).count();
    let has_numa_column = header.split_whitespace().any(|word| word == "NUMA");

    let mut node = Node::default();
    for (index, name) in names.iter().enumerate() {
        let cut_short = || format!("the matrix ends before the row of {name}");
        let (number, line) = lines.next().ok_or_else(cut_short)?;
        let at_line = |what: String| format!("line {number}: {what}");
        let words: Vec<&str> = line.split_whitespace().collect();
        if words[0] != *name || words.len() <= names.len() {
            return Err(at_line(format!(
                "the row of {name} belongs here, with {} distances",
                names.len()
            )));
        }
        let (cells, rest) = words[1..].split_at(names.len());
        let row: Result<Vec<Distance>, String> = cells.iter().map(|cell| cell.parse()).collect();
        node.stated_distances.push(row.map_err(at_line)?);
        if index < gpus {
            let cpus = rest.first().filter(|cpus| **cpus != "N/A").map(|cpus| cpus.parse());
            // A GPU near several NUMA nodes has a range, and is in none.
            let numa = rest.get(1).filter(|_| has_numa_column).and_then(|id| id.parse().ok());
            add_gpu(&mut node, cpus.transpose().map_err(at_line)?, numa);
        }
    }
    let legend: Vec<(&str, &str)> = lines.filter_map(|(_, line)| line.split_once(':')).collect();
    for (nic, column) in (0..).zip(&names[gpus..]) {
        let name = legend.iter().find(|(own, _)| own.trim() == *column);
        let name = name.map_or(*column, |(_, name)| name.trim()).into();
        let shares_numa = |gpu: &u32| {
            node.distance(Endpoint::Gpu(*gpu), Endpoint::Nic(nic)) <= Distance::NumaNode
        };
        let numa =
            (0..gpus as u32).filter(shares_numa).find_map(|gpu| node.gpus[gpu as usize].numa);
        node.nics.push(Nic { name, port: 1, numa, ..Nic::default() });
    }
    node.numa_nodes.sort_by_key(|numa| numa.id);
    Ok(Some(node))
}

fn add_gpu(node: &mut Node, cpus: Option<CpuList>, numa: Option<u32>) {
    let near = cpus.clone().unwrap_or_default();
    node.cpus = node.cpus.iter().chain(near.iter()).collect();
    if let Some(id) = numa.filter(|id| node.numa(*id).is_none()) {
        node.numa_nodes.push(NumaNode { id, cpus: near, ..NumaNode::default() });
    }
    node.gpus.push(Gpu { numa, stated_cpus: cpus.filter(|_| numa.is_none()), ..Gpu::default() });
}
