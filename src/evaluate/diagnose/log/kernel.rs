//! The Xids of GPUs and the SXids of NVSwitches in a kernel log.

use std::cmp::Reverse;

use crate::evaluate::diagnose::xid::{self, Severity};
use crate::model::log::patterns::pattern;

/// What the gravest event was, and the position of its line.
pub fn gravest_event(lines: &[&str]) -> Option<(String, usize)> {
    let events = (lines.iter().enumerate())
        .filter(|(_, line)| line.contains("Xid ("))
        .filter_map(|(at, line)| Some((of_a_gpu(line).or_else(|| of_a_switch(line))?, at)));
    let ((_, message), at) = events.min_by_key(|((severity, _), _)| Reverse(*severity))?;
    Some((message, at))
}

/// A line that is "caused by" an earlier Xid stands for that one.
fn of_a_gpu(line: &str) -> Option<(Severity, String)> {
    let [device, own] =
        pattern!(r"NVRM: Xid \((?:PCI:)?([^)]*)\): ([0-9]+)").captures(line)?.extract().1;
    let cause = pattern!("caused by previous Xid ([0-9]+)").captures(line);
    let number: u64 = cause.map_or(own, |cause| cause.extract::<1>().1[0]).parse().ok()?;
    let severity =
        if line.contains(" Nonfatal ") { Severity::Harmless } else { xid::severity(number) };
    Some((severity, format!("the GPU at {device} raised {}", xid::name(number))))
}

/// Only the first line of an event says whether it was fatal.
fn of_a_switch(line: &str) -> Option<(Severity, String)> {
    let found = pattern!(r"SXid \((?:PCI:)?([^)]*)\): 0*([0-9]+), (.*)").captures(line)?;
    let [device, number, rest] = found.extract().1;
    let (severity, kind) = match rest {
        _ if rest.starts_with("Fatal") => (Severity::Hardware, " (a fatal error)"),
        _ if rest.starts_with("Non-fatal") => (Severity::Harmless, " (not fatal)"),
        _ => (Severity::Harmless, ""),
    };
    Some((severity, format!("the NVSwitch at {device} raised SXid {number}{kind}")))
}
