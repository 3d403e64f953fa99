//! `expect`'s `new_errors`: what GPUs and ports counted over the whole run.

use std::collections::BTreeMap;

use super::expect::check;
use crate::model::names::counted;
use crate::model::{Check, Code, Counters, Node, Observed, Rank, Run, RunRecord, Watched, counter};

/// One kind of device.
struct Kind {
    key: &'static str,
    /// The findings that its counters raise.
    codes: &'static [Code],
    /// Those that are watched while a rank runs.
    used: fn(&Rank, &Node) -> Vec<u32>,
    seen: fn(&Observed) -> &[Watched],
    /// A device's name, and its counters at the start.
    at_start: fn(&Node, usize) -> Option<(String, &Counters)>,
}

impl Kind {
    fn is_failed_on(&self, record: &RunRecord) -> bool {
        self.codes.iter().any(|code| record.plan.fail_on.contains(code))
    }

    fn name(&self, node: &Node, index: u32) -> String {
        let named = (self.at_start)(node, index as usize);
        named.map_or(format!("{}{index}", self.key), |(name, _)| name)
    }
}

const GPUS: Kind = Kind {
    key: "gpu",
    codes: &[Code::EccErrors, Code::Xid, Code::NvlinkDown],
    used: |rank, _| rank.gpus.clone(),
    seen: |observed| &observed.gpus,
    at_start: |node, at| Some((format!("gpu{at}"), &node.health.gpus.get(at)?.counters)),
};

const NICS: Kind = Kind {
    key: "nic",
    codes: &[Code::NicDown, Code::NicDegraded],
    used: Rank::watched_nics,
    seen: |observed| &observed.nics,
    at_start: |node, at| Some((node.nics.get(at)?.name.clone(), node.health.nic_counters.get(at)?)),
};

#[derive(Default)]
struct Tally<'a> {
    errors: BTreeMap<&'a str, u64>,
    /// When its last job began, and whether it went unread. A later reading makes up for a gap.
    last: Option<(jiff::Timestamp, bool)>,
}

impl Tally<'_> {
    fn total(&self) -> u64 {
        self.errors.values().fold(0, |sum, count| sum.saturating_add(*count))
    }
}

/// Whether `checks` or `notes` will look at the attempts.
pub fn are_asked_about(record: &RunRecord) -> bool {
    let expect = &record.plan.expect;
    expect.gpu.new_errors.or(expect.nic.new_errors).is_some()
        || [GPUS, NICS].iter().any(|kind| kind.is_failed_on(record))
}

pub fn checks(run: &Run) -> Vec<Check> {
    let expect = &run.record.plan.expect;
    let mut checks = Vec::new();
    for (kind, most) in [(GPUS, expect.gpu.new_errors), (NICS, expect.nic.new_errors)] {
        let Some(most) = most else { continue };
        for (at, (node, tallies)) in
            run.record.inventory.nodes.iter().zip(tallies(run, &kind)).enumerate()
        {
            if node.fault.is_none() {
                let (met, found) = outcome(&kind, node, &tallies, most);
                let reason = format!(
                    "expected at most {}, and {found}",
                    counted(most as usize, "new error")
                );
                checks.push(check(format!("expect/{}.new_errors@n{at}", kind.key), met, reason));
            }
        }
    }
    checks
}

/// For each node, each device that a job used.
fn tallies<'a>(run: &'a Run, kind: &Kind) -> Vec<BTreeMap<u32, Tally<'a>>> {
    let (plan, nodes) = (&run.record.plan, &run.record.inventory.nodes);
    let mut all: Vec<BTreeMap<u32, Tally>> = nodes.iter().map(|_| BTreeMap::new()).collect();
    let attempts = plan
        .jobs
        .iter()
        .zip(&run.attempts)
        .flat_map(|(job, all)| all.iter().map(move |one| (job, one)));
    for (job, attempt) in attempts {
        let began = attempt.started.parse().unwrap_or_default();
        for (number, rank) in job.ranks.iter().enumerate() {
            let at = rank.binding.node as usize;
            let Some(node) = nodes.get(at) else { continue };
            let is_selected = |nic: &u32| plan.nics.get(at).is_some_and(|own| own.contains(nic));
            let seen = attempt.observed.get(number).map_or(&[][..], kind.seen);
            for index in (kind.used)(rank, node)
                .into_iter()
                .filter(|index| kind.key == "gpu" || is_selected(index))
            {
                let (tally, watched) =
                    (all[at].entry(index).or_default(), seen.iter().find(|own| own.index == index));
                let is_lost = attempt.error.as_ref().is_some_and(|error| error.node_lost);
                tally.last = tally
                    .last
                    .max(Some((began, is_lost || watched.is_some_and(|watched| watched.unread))));
                let Some(Watched { new_errors, xids, .. }) = watched else { continue };
                let counts = new_errors.iter().map(|(name, rise)| (name.as_str(), *rise));
                for (name, rise) in counts.chain(xids.iter().map(|_| ("xid", 1))) {
                    let count = tally.errors.entry(name).or_default();
                    *count = count.saturating_add(rise);
                }
            }
        }
    }
    all
}

fn outcome(
    kind: &Kind,
    node: &Node,
    tallies: &BTreeMap<u32, Tally>,
    most: u32,
) -> (Option<bool>, String) {
    let host = &node.host;
    let Some((worst, tally)) = tallies.iter().max_by_key(|(_, tally)| tally.total()) else {
        return (None, format!("no job used a {} of {host}", kind.key.to_uppercase()));
    };
    if tally.total() > most.into() {
        let said: Vec<String> =
            tally.errors.iter().map(|(name, count)| format!("{name} {count}")).collect();
        return (
            Some(false),
            format!("{} on {host} counted {}", kind.name(node, *worst), said.join(", ")),
        );
    }
    if node.health.telemetry != Some(true) {
        return (None, format!("telemetry was off on {host}"));
    }
    match gap(kind, node, tallies) {
        Some(gap) => (None, gap),
        None => (Some(true), format!("the most on {host} was {}", tally.total())),
    }
}

/// Why errors of one of these devices may have gone unseen.
fn gap(kind: &Kind, node: &Node, tallies: &BTreeMap<u32, Tally>) -> Option<String> {
    tallies.iter().find_map(|(index, tally)| {
        let (name, host) = (kind.name(node, *index), &node.host);
        let counters = (kind.at_start)(node, *index as usize).map(|(_, counters)| counters);
        if let Some((full, most)) = counters.and_then(counter::full) {
            return Some(format!(
                "{full} of {name} on {host} is full at {most}, and counts no more"
            ));
        }
        (tally.last.is_some_and(|(_, unread)| unread) || counters.is_none_or(Counters::is_empty))
            .then(|| format!("the counters of {name} on {host} could not be read"))
    })
}

/// Where a plan fails on errors that could not all be seen, a note for each kind of device.
pub fn notes(run: &Run) -> Vec<String> {
    let note = |kind: &Kind| {
        let nodes = run.record.inventory.nodes.iter().zip(tallies(run, kind));
        let mut watched = nodes.filter(|(node, _)| node.health.telemetry == Some(true));
        let gap = watched.find_map(|(node, tallies)| gap(kind, node, &tallies))?;
        Some(format!("{gap}, so `fail_on` may have missed errors"))
    };
    [GPUS, NICS].iter().filter(|kind| kind.is_failed_on(&run.record)).filter_map(note).collect()
}
