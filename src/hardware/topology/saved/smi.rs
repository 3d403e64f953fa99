//! The text of `nvidia-smi topo -m`. It has distances and no tree.

use super::within_limit;
use crate::model::{CpuList, Distance, Endpoint, Gpu, Nic, Node, NumaNode, Nvlinks};

/// The most links between two GPUs of a board of four or more that has no NVSwitch.
const MAX_MESH_LINKS: u32 = 6;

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
            let numa = rest
                .get(1)
                .filter(|_| has_numa_column)
                .and_then(|list| numa_node(list, rest.get(2)));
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
    count_nvlinks_if_uneven(&mut node);
    node.numa_nodes.sort_by_key(|numa| numa.id);
    Ok(Some(node))
}

/// A GPU near several NUMA nodes is in none. But on Grace, the list goes on from the CPU's node to
/// those that have only GPU memory, and the GPU may have a node of its own.
fn numa_node(list: &str, own: Option<&&str>) -> Option<u32> {
    let has_own = own.is_some_and(|id| id.parse::<u32>().is_ok());
    match list.split_once(',') {
        Some((first, more)) if has_own || more.contains('-') => first.parse().ok(),
        _ => list.parse().ok(),
    }
}

/// The matrix gives the links between two GPUs, and not whether switches share them among all
/// peers. So a GPU's links are stated only where they show a fault: three GPUs or more are all
/// joined alike through switches, and another has fewer links than they.
fn count_nvlinks_if_uneven(node: &mut Node) {
    let links = |from: usize, to: usize| match node.stated_distances[from][to] {
        Distance::Nvlink(count) => count,
        _ => 0,
    };
    let gpus = 0..node.gpus.len();
    let best: Vec<u32> = gpus
        .clone()
        .map(|from| gpus.clone().map(|to| links(from, to)).max().unwrap_or(0))
        .collect();
    let most = best.iter().copied().max().unwrap_or(0);
    let sound: Vec<usize> = gpus.filter(|gpu| best[*gpu] == most).collect();
    let are_joined_alike =
        sound.iter().all(|a| sound.iter().all(|b| a == b || links(*a, *b) == most));
    if most > MAX_MESH_LINKS && sound.len() >= 3 && sound.len() < best.len() && are_joined_alike {
        for (gpu, up) in node.gpus.iter_mut().zip(best) {
            gpu.nvlinks = Some(Nvlinks { up, to_switches: up, ..Nvlinks::default() });
        }
    }
}

fn add_gpu(node: &mut Node, cpus: Option<CpuList>, numa: Option<u32>) {
    let near = cpus.clone().unwrap_or_default();
    node.cpus = node.cpus.iter().chain(near.iter()).collect();
    if let Some(id) = numa.filter(|id| node.numa(*id).is_none()) {
        node.numa_nodes.push(NumaNode { id, cpus: near, ..NumaNode::default() });
    }
    node.gpus.push(Gpu { numa, stated_cpus: cpus.filter(|_| numa.is_none()), ..Gpu::default() });
}
