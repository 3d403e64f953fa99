//! The lines of a rank's log that a run stores, because a rule may need them to name a cause.

pub mod signatures;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::names::clip;
use signatures::CAUSES;

pub const MAX_QUOTE_LENGTH: usize = 300;

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// A line without its colour codes and the space around it.
pub fn clean(line: &str) -> Cow<'_, str> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[a-zA-Z]"));
    match line.contains('\x1b') {
        true => COLOUR.replace_all(line, "").trim().to_owned().into(),
        false => line.trim().into(),
    }
}

/// The transport between nodes that a line of NCCL's log names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Sockets,
    OtherNetwork,
    DirectChannel,
    /// A channel over RDMA that goes through host memory.
    StagedChannel,
}

pub fn transport(line: &str) -> Option<Transport> {
    if let Some((_, network)) = line.split_once("Using network ") {
        let is_sockets = network.starts_with("Socket");
        return Some(if is_sockets { Transport::Sockets } else { Transport::OtherNetwork });
    }
    match line.split_once("via NET/")?.1 {
        channel if channel.contains("GDRDMA") => Some(Transport::DirectChannel),
        channel if channel.starts_with("Socket") => None,
        _ => Some(Transport::StagedChannel),
    }
}

pub fn is_about_transport(line: &str) -> bool {
    transport(line).is_some()
}

/// The host in NCCL's own prefix, `host:pid:thread [gpu]`, after whatever the launcher put first.
pub fn host(line: &str) -> Option<&str> {
    let (before, _) = line.split_once("] NCCL INFO")?;
    let mut fields = before.rsplit_once(" [")?.0.rsplit([':', ' ']);
    fields.next()?.parse::<u32>().ok()?;
    fields.nth(1)
}

/// The few lines of `log` that rules need: the first of each kind. A line that shows a healthy
/// transport is shortened to the part that names it.
pub fn relevant_lines(log: &str) -> Vec<String> {
    let (mut kept, mut is_seen) = (Vec::new(), [false; CAUSES.len()]);
    let mut transports: Vec<(Transport, Option<String>)> = Vec::new();
    for line in log.lines().map(clean) {
        if let Some(kind) = transport(&line) {
            let (start, host) = match kind {
                Transport::OtherNetwork => (line.find("Using network "), None),
                Transport::DirectChannel => (line.find("via NET/"), None),
                _ => (None, host(&line).map(str::to_owned)),
            };
            // A second host shows that the job crossed nodes.
            let alike = || transports.iter().filter(|(own, _)| *own == kind);
            if alike().count() < 2 && alike().all(|(_, own)| *own != host) {
                kept.push(clip(&line[start.unwrap_or(0)..], MAX_QUOTE_LENGTH));
                transports.push((kind, host));
            }
            continue;
        }
        let (lower, mut is_new) = (line.to_lowercase(), false);
        for (signature, is_seen) in CAUSES.iter().zip(&mut is_seen) {
            if !*is_seen && signature.matches(&lower) {
                (*is_seen, is_new) = (true, true);
            }
        }
        if is_new {
            kept.push(clip(&line, MAX_QUOTE_LENGTH));
        }
    }
    kept
}
