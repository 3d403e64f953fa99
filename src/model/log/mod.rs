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

const PORTS_PREFIX: &str = "NET/IB : Using";

/// The RDMA ports that NCCL found usable, each like `mlx5_0:1`, if this is the line that lists them.
pub fn listed_ports(line: &str) -> Option<Vec<String>> {
    // A NIC with a second path to its GPU, called Data Direct, is listed as NAME_dma.
    static PORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"([\w.-]+?)(?:_dma)?:(\d+)"));
    let (_, rest) = line.split_once(PORTS_PREFIX)?;
    // The address after the semicolon is that of the interface over which ranks meet.
    let ports = PORT.captures_iter(rest.split(';').next()?);
    Some(ports.map(|port| format!("{}:{}", &port[1], &port[2])).collect())
}

/// The line of `log` that lists NCCL's ports, shortened to their names.
pub fn line_of_ports(log: &str) -> Option<String> {
    Some(format!("{PORTS_PREFIX} {}", log.lines().find_map(listed_ports)?.join(" ")))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_read_from_each_form_of_the_list_and_from_its_stored_form() {
        for list in [
            "[0]mlx5_0:1/IB [1]mlx5_10:2/IB/SHARP [RO]; OOB eth0:10.0.0.1<0>",
            "[0]={[0] mlx5_0:1/RoCE, [1] mlx5_10:2/RoCE} ; OOB bond0.526:169.1.1.9<0>",
            "[0]mlx5_0_dma:1/IB [1]mlx5_10_dma:2/IB [RO]; OOB eth0:10.0.0.1<0>",
        ] {
            let stored = line_of_ports(&format!("a:1:1 [0] NCCL INFO NET/IB : Using {list}"));
            assert_eq!(listed_ports(&stored.unwrap()).unwrap(), ["mlx5_0:1", "mlx5_10:2"]);
        }
        assert_eq!(line_of_ports("a:1:1 [0] NCCL INFO Using network IB"), None);
    }
}
