//! Parses XML, and hands it to the reader of NCCL's or of hwloc's.

use roxmltree::{Document, ParsingOptions};

use super::{hwloc, nccl, not_a_topology};
use crate::hardware::topology::sysfs::name_order;

use crate::model::Node;

/// Elements and runs of text. hwloc writes about 10,000 for 768 CPUs.
const MAX_XML_NODES: u32 = 60_000;
/// The parser calls itself for each level of nesting, so the limit above bounds its stack.
const STACK_BYTES: usize = 256 << 20;

pub fn read(text: &str) -> Result<Node, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
        let parsing =
            thread.spawn_scoped(scope, || parse(text)).map_err(|error| error.to_string())?;
        parsing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse(text: &str) -> Result<Node, String> {
    let options = ParsingOptions { allow_dtd: true, nodes_limit: MAX_XML_NODES };
    let document = Document::parse_with_options(text, options).map_err(|error| match error {
        roxmltree::Error::NodesLimitReached => {
            format!("it is over the limit of {MAX_XML_NODES} XML nodes")
        }
        _ => format!("it is not valid XML, or it is cut short: {error}"),
    })?;
    let root = document.root_element();
    let mut node = match root.tag_name().name() {
        "system" => nccl::read(root)?,
        "topology" => hwloc::read(root)?,
        _ => return Err(not_a_topology()),
    };
    node.nics.sort_by_cached_key(|nic| match nic.name == nic.bus_id {
        true => (name_order(""), nic.bus_id.clone()),
        false => (name_order(&nic.name), String::new()),
    });
    Ok(node)
}
