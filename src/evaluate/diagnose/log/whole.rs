//! Explaining a whole log from anywhere, with nothing known of the machines that wrote it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{Fabric, NO_CHANNEL_IS_DIRECT, hosts, matches, without_gpudirect};
use crate::evaluate::diagnose::xid::{self, Severity};
use crate::model::log::signatures::{CAUSES, ENDINGS, GAVE_UP};
use crate::model::log::{MAX_QUOTE_LENGTH, Transport, clean, pattern, transport};
use crate::model::names::clip;
use crate::model::{Code, Finding};

/// A code, what was seen, and the place in the log of the line that shows it.
type Clue = (Code, String, usize);

const RULES: [fn(&WholeLog) -> Option<Clue>; 8] = [
    wrong_in_a_row,
    xid,
    single_rank,
    socket_fallback,
    no_gpudirect,
    newer_headers,
    two_versions,
    far_below_peak,
];

struct WholeLog<'a> {
    lines: Vec<&'a str>,
}

/// One finding for each code that `text` shows, with its line quoted.
pub fn explain(text: &str) -> Vec<Finding> {
    let cleaned: Vec<_> = text.lines().map(clean).collect();
    let log = WholeLog { lines: cleaned.iter().map(|line| &**line).collect() };
    let matching = |signatures, fabric| -> Vec<Clue> {
        let found = matches(signatures, log.lines.iter().copied().enumerate(), fabric);
        found.into_iter().map(|(code, message, at)| (code, message.to_owned(), at)).collect()
    };
    let mut clues = [matching(CAUSES, log.fabric()), matching(ENDINGS, Fabric::default())].concat();
    if clues.is_empty() {
        clues = matching(&[GAVE_UP], Fabric::default());
    }
    if clues.is_empty() {
        clues.extend(cut_off(&log));
    }
    for clue in RULES.iter().filter_map(|rule| rule(&log)) {
        if clues.iter().all(|(code, ..)| *code != clue.0) {
            clues.push(clue);
        }
    }
    let quoted = |(code, message, at): Clue| {
        Finding::with_usual_fix(
            code,
            format!("{message}\nline {}: {}", at + 1, clip(log.lines[at], MAX_QUOTE_LENGTH)),
        )
    };
    clues.into_iter().map(quoted).collect()
}

impl<'a> WholeLog<'a> {
    fn position(&self, text: &str) -> Option<usize> {
        self.lines.iter().position(|line| line.contains(text))
    }

    /// Each line that `pattern` matches, by its place, with the pattern's groups.
    fn captures<const N: usize>(
        &self,
        pattern: &Regex,
    ) -> impl Iterator<Item = (usize, [&'a str; N])> {
        let lines = self.lines.iter().enumerate();
        lines.filter_map(move |(at, line)| Some((at, pattern.captures(line)?.extract().1)))
    }

    /// The device list of nccl-tests: each rank's number and host.
    fn ranks(&self) -> impl Iterator<Item = (usize, [&'a str; 2])> {
        static RANK: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"# +Rank +(\d+) .*Pid +\d+ on +(\S+) device"));
        self.captures(&RANK)
    }

    fn fabric(&self) -> Fabric {
        static PORT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r"NET/IB : Using .*?:\d+/(IB|RoCE)|Link type +: (IB|Ethernet)")
        });
        static ROW: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?:^|[: ])\d+ +\d+ +[a-z]\w+ .*\d\.\d\d +\d+\.\d\d "));
        let kinds: BTreeSet<&str> = self.captures(&PORT).map(|(_, [kind])| kind).collect();
        Fabric {
            is_infiniband: kinds == BTreeSet::from(["IB"]),
            had_worked: self.captures::<0>(&ROW).next().is_some(),
        }
    }

    /// The first of the lines at `positions` that a test on several nodes printed.
    fn first_across_nodes(&self, mut positions: impl Iterator<Item = usize>) -> Option<usize> {
        static NODES: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"nNodes (?:[2-9]|[1-9]\d)|via NET/"));
        // A file may hold several tests. Each device list begins at rank 0.
        let mut lists: Vec<(usize, BTreeSet<&str>)> = Vec::new();
        for (at, [rank, host]) in self.ranks() {
            match lists.last_mut() {
                Some((_, hosts)) if rank != "0" => drop(hosts.insert(host)),
                _ => lists.push((at, BTreeSet::from([host]))),
            }
        }
        if !lists.is_empty() {
            let own = |at: usize| lists.partition_point(|(start, _)| *start < at).saturating_sub(1);
            return positions.find(|at| lists[own(*at)].1.len() > 1);
        }
        // One rank's own log names one host. Ranks that only pose as hosts meet on loopback.
        positions.next().filter(|_| {
            hosts(self.lines.iter().copied()).len() > 1
                || self.captures::<0>(&NODES).next().is_some() && self.position("[0]lo:").is_none()
        })
    }

    fn positions(&self, wanted: fn(&str) -> bool) -> impl Iterator<Item = usize> {
        (0..self.lines.len()).filter(move |at| wanted(self.lines[*at]))
    }
}

/// A row of nccl-tests ends in time, algbw, busbw and `#wrong`, out of place and then in place.
fn wrong_in_a_row(log: &WholeLog) -> Option<Clue> {
    let header = log.position("#wrong")?;
    let has_wrong = |line: &str| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let number = |cell: &&str| cell.parse::<f64>().ok();
        cells.last_chunk::<8>().is_some_and(|figures| {
            let is_row = [0, 1, 2, 4, 5, 6].iter().all(|at| number(&figures[*at]).is_some())
                && cells.iter().any(|cell| {
                    ["sum", "prod", "max", "min", "avg", "mulsum", "none"].contains(cell)
                });
            is_row && [figures[3], figures[7]].iter().filter_map(number).any(|wrong| wrong > 0.0)
        })
    };
    let at = log.positions(has_wrong).find(|at| *at > header)?;
    Some((Code::DataMismatch, "the test's own check found wrong data".into(), at))
}

/// The gravest Xid. A line that is "caused by" an earlier Xid stands for that one.
fn xid(log: &WholeLog) -> Option<Clue> {
    static XID: LazyLock<Regex> = LazyLock::new(|| pattern(r"NVRM: Xid \(([^)]*)\): (\d+)"));
    let all = log.captures(&XID).filter_map(|(at, [device, own])| {
        let line = log.lines[at];
        let cause = line.split_once("caused by previous Xid ").map(|(_, cause)| cause);
        let number: u64 = cause.and_then(|cause| cause.parse().ok()).or(own.parse().ok())?;
        let severity =
            if line.contains(" Nonfatal ") { Severity::Harmless } else { xid::severity(number) };
        Some((severity, at, device.trim_start_matches("PCI:"), number))
    });
    let (_, at, device, number) = all.min_by_key(|(severity, ..)| std::cmp::Reverse(*severity))?;
    Some((Code::Xid, format!("the GPU at {device} raised {}", xid::name(number)), at))
}

fn single_rank(log: &WholeLog) -> Option<Clue> {
    let ranks: Vec<_> = log.ranks().collect();
    let message = match ranks.len() {
        _ if ranks.iter().any(|(_, [rank, _])| *rank != "0") => return None,
        1 => "the collective ran on one rank, so no data crossed a link".into(),
        many => format!("{many} processes each ran alone as rank 0, so no data crossed a link"),
    };
    Some((Code::SingleRank, message, ranks.first()?.0))
}

fn socket_fallback(log: &WholeLog) -> Option<Clue> {
    let at =
        log.first_across_nodes(log.positions(|line| transport(line) == Some(Transport::Sockets)))?;
    let message = "NCCL crossed nodes over sockets, which is a fault if they have RDMA ports";
    Some((Code::SocketFallback, message.into(), at))
}

fn no_gpudirect(log: &WholeLog) -> Option<Clue> {
    if let Some(line) = without_gpudirect(log.lines.iter().copied()) {
        let message = format!("{NO_CHANNEL_IS_DIRECT}, so data goes through host memory");
        return Some((Code::NoGpudirect, message, log.position(line)?));
    }
    // NCCL also prints this for a NIC that is merely far from a GPU, and for sockets.
    let is_refusal =
        |line: &str| line.contains("GPU Direct RDMA Disabled") && !line.contains("Socket");
    let at = log.first_across_nodes(log.positions(is_refusal))?;
    let is_used = log.position("GDRDMA").or(log.position("GPU Direct RDMA Enabled")).is_some();
    let message =
        "NCCL turned GPUDirect RDMA off, so data between nodes likely goes through host memory";
    (!is_used).then(|| (Code::NoGpudirect, message.into(), at))
}

fn newer_headers(log: &WholeLog) -> Option<Clue> {
    static VERSIONS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"nccl-headers=(\d{5}) nccl-library=(\d{5})"));
    let (at, [headers, library]) =
        log.captures(&VERSIONS).find(|(_, [headers, library])| headers > library)?;
    let show = |code: &str| {
        let code: u32 = code.parse().unwrap_or(0);
        format!("{}.{}.{}", code / 10_000, code / 100 % 100, code % 100)
    };
    let message =
        format!("the test was built for NCCL {} and loaded {}", show(headers), show(library));
    Some((Code::LibraryMismatch, message, at))
}

fn two_versions(log: &WholeLog) -> Option<Clue> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| pattern(r"NCCL version (\d+\.\d+\.\d+)\+"));
    let mut all = log.captures(&VERSION);
    let (_, [first]) = all.next()?;
    let (at, [other]) = all.find(|(_, [version])| *version != first)?;
    Some((Code::LibraryMismatch, format!("ranks loaded both NCCL {first} and {other}"), at))
}

/// perftest's average for large messages is its peak, unless something starves the NIC.
fn far_below_peak(log: &WholeLog) -> Option<Clue> {
    const LARGE: f64 = 65_536.0;
    const SHARE: f64 = 0.7;
    static ROW: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:^|[: ])(\d+)\s+\d+\s+(\d+\.\d+)\s+(\d+\.\d+)\s+\d+\.\d+$"));
    log.position("BW peak[")?;
    log.captures::<3>(&ROW).find_map(|(at, row)| {
        let [size, peak, average] = row.map(|cell| cell.parse::<f64>().unwrap_or(0.0));
        let message = || {
            format!(
                "the average is {:.0}% of the peak: likely the process is far from the NIC",
                average / peak * 100.0
            )
        };
        (size >= LARGE && average < SHARE * peak).then(|| (Code::NumaRemote, message(), at))
    })
}

fn cut_off(log: &WholeLog) -> Option<Clue> {
    let began = log.lines.iter().rposition(|line| line.contains("# nThread"))?;
    let is_footer =
        |line: &&str| line.contains("Out of bounds values") || line.contains("Avg bus bandwidth");
    let last = log.lines.iter().rposition(|line| !line.is_empty())?;
    let message = "the log ends before the test does, so it likely hung or was stopped";
    (!log.lines[began..].iter().any(is_footer)).then(|| (Code::Hung, message.into(), last))
}
