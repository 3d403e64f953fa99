//! The causes that a program's output shows.

#[cfg(test)]
mod tests;
mod whole;

use std::collections::BTreeSet;

pub use whole::explain;

use crate::model::log::signatures::{CAUSES, NO_ANSWER, Signature};
use crate::model::log::{MAX_QUOTE_LENGTH, Transport, host, transport};
use crate::model::names::clip;
use crate::model::{Code, Finding};

pub const NO_CHANNEL_IS_DIRECT: &str = "no channel between nodes uses GPUDirect RDMA";

/// The first channel between nodes, if none of them is direct.
pub fn without_gpudirect<'a>(lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut first = None;
    for line in lines {
        match transport(line) {
            Some(Transport::DirectChannel) => return None,
            Some(Transport::StagedChannel) => first = first.or(Some(line)),
            _ => {}
        }
    }
    first
}

pub fn hosts<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    lines.filter_map(host).collect()
}

/// What is known of the network, which decides what a peer's silence means.
#[derive(Clone, Copy, Default)]
pub struct Fabric {
    pub is_infiniband: bool,
    /// Data had crossed it already.
    pub had_worked: bool,
}

/// The known causes in `lines`, each with the line that shows it.
pub fn causes<'a>(lines: impl Iterator<Item = &'a str>, fabric: Fabric) -> Vec<Finding> {
    let quoted = |(code, says, line): (Code, &str, &str)| {
        Finding::with_usual_fix(code, format!("{says}\n> {}", clip(line, MAX_QUOTE_LENGTH)))
    };
    matches(CAUSES, lines.map(|line| (line, line)), fabric).into_iter().map(quoted).collect()
}

/// For each code, what its first matching signature says, and the mark of the first such line.
fn matches<'a, Mark: Copy>(
    signatures: &[Signature],
    lines: impl Iterator<Item = (Mark, &'a str)>,
    fabric: Fabric,
) -> Vec<(Code, &'static str, Mark)> {
    let mut marks = vec![None; signatures.len()];
    for (mark, line) in lines {
        let lower = line.to_lowercase();
        for (signature, first) in signatures.iter().zip(&mut marks) {
            if first.is_none() && signature.matches(&lower) {
                *first = Some(mark);
            }
        }
    }
    let mut found: Vec<(Code, &str, Mark)> = Vec::new();
    for (signature, mark) in signatures.iter().zip(marks) {
        let (code, says) = match signature.says {
            NO_ANSWER if fabric.had_worked => (
                Code::NicDegraded,
                "a peer stopped answering: likely a bad link, or it ended first",
            ),
            NO_ANSWER if fabric.is_infiniband => (
                Code::NicDown,
                "an InfiniBand peer never answered: likely a port is down, or on another fabric",
            ),
            says => (signature.code, says),
        };
        if let Some(mark) = mark.filter(|_| found.iter().all(|(known, ..)| *known != code)) {
            found.push((code, says, mark));
        }
    }
    found
}
