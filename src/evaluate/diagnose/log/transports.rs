//! The way that NCCL's data took between nodes.

use std::collections::BTreeSet;

use crate::model::log::{Transport, host, transport};
use crate::model::{Code, Finding};

pub const NO_CHANNEL_IS_DIRECT: &str = "no channel between nodes uses GPUDirect RDMA";
pub const RAN_APART: &str =
    "several processes each ran the test alone as rank 0, so no data passed between them";

/// The first channel between nodes, if none of them is direct. libfabric's TCP never is.
pub fn without_gpudirect<'a>(lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut first = None;
    for line in lines {
        match transport(line) {
            Some(Transport::DirectChannel) => return None,
            Some(Transport::Sockets) if is_of_libfabric(line) => return None,
            Some(Transport::StagedChannel) => first = first.or(Some(line)),
            _ => {}
        }
    }
    first
}

fn is_of_libfabric(line: &str) -> bool {
    line.contains("NET/OFI")
}

/// The finding for a `line` that shows sockets, with the next step for the library that chose them.
pub fn socket_fallback(message: String, line: &str) -> Finding {
    match is_of_libfabric(line) {
        true => Finding::new(
            Code::SocketFallback,
            message,
            "libfabric found no fast provider: check that `fi_info` lists efa, cxi or verbs where the job runs, and FI_PROVIDER",
        ),
        false => Finding::with_usual_fix(Code::SocketFallback, message),
    }
}

pub fn hosts<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    lines.filter_map(host).collect()
}
