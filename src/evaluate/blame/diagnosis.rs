//! Findings from the parts that were found at fault.

use std::collections::{BTreeMap, HashSet};

use super::outcome::show;
use super::part::{Part, Way};
use crate::evaluate::job::Assessment;
use crate::model::names::counted;
use crate::model::{Finding, RunRecord, Text};

/// A part that is at fault in one suite.
pub struct Charge {
    pub part: Part,
    pub way: Way,
    pub suite: Text,
    /// The planned jobs that it explains.
    pub jobs: Vec<usize>,
    pub is_time: bool,
    /// The typical scores of planned pairs with it and without it.
    pub in_pairs: Option<[f64; 2]>,
    /// The same of its trial, if that confirmed it.
    pub alone: Option<[f64; 2]>,
}

/// One finding for each part, the one that explains most first. Each also goes to the jobs that
/// it explains.
pub fn findings(
    mut charges: Vec<Charge>,
    record: &RunRecord,
    jobs: &mut [Assessment],
) -> Vec<Finding> {
    // At one size a node may show on all its NICs, and at another on some.
    let nodes: HashSet<(Text, Part)> =
        charges.iter().map(|charge| (charge.suite.clone(), charge.part)).collect();
    charges.sort_by_key(|charge| (charge.alone.is_none(), charge.in_pairs.is_none()));
    let mut by_part: BTreeMap<Part, Vec<Charge>> = BTreeMap::new();
    for charge in charges {
        let part = match charge.part {
            Part::Nic(node, _) if nodes.contains(&(charge.suite.clone(), Part::Node(node))) => {
                Part::Node(node)
            }
            part => part,
        };
        by_part.entry(part).or_default().push(charge);
    }

    let mut all = Vec::new();
    for (part, charges) in by_part {
        let mut explained: Vec<usize> =
            charges.iter().flat_map(|charge| charge.jobs.iter().copied()).collect();
        explained.sort_unstable();
        explained.dedup();
        let failures = explained.iter().filter(|job| jobs[**job].went_wrong()).count();
        let lead = charges.iter().find(|charge| charge.part == part).unwrap_or(&charges[0]);
        let way =
            if charges.iter().all(|other| other.way == lead.way) { lead.way } else { Way::Both };
        let count = match failures {
            0 => counted(explained.len(), "slow pair"),
            _ => counted(failures, "failure"),
        };
        let message = format!("{count}, one cause: {}", describe(lead, way, record));
        all.push((failures, explained, Finding::new(part.code(), message, part.fix())));
    }
    all.sort_by_key(|(failures, explained, _)| std::cmp::Reverse((*failures, explained.len())));
    for (_, explained, finding) in &all {
        explained.iter().for_each(|job| jobs[*job].add_finding(finding.clone()));
    }
    all.into_iter().map(|(.., finding)| finding).collect()
}

fn describe(charge: &Charge, way: Way, record: &RunRecord) -> String {
    let (name, way) = (charge.part.describe(record), charge.part.describe_way(way, record));
    let figures = |scores: [f64; 2]| scores.map(|score| show(score, charge.is_time));
    let is_broken = charge.in_pairs.or(charge.alone).is_some_and(|[own, _]| !own.is_finite());
    // A pair of GPUs has its node to itself, so it needs no second run.
    let is_confirmed = charge.alone.is_some() || matches!(charge.part, Part::Gpu(..));
    let verb = match (is_broken, is_confirmed) {
        (true, _) => "fails",
        (false, true) => "is slow",
        (false, false) => "is likely slow",
    };
    let seen = match charge.in_pairs.map(figures) {
        Some([own, others]) => {
            format!("In {}, pairs gave {own} with it and {others} without it", charge.suite)
        }
        None => format!("Halving the nodes of {} led to it", charge.suite),
    };
    let tried = match charge.alone.map(figures) {
        Some([own, others]) => format!("; run alone, {own} with it and {others} without it"),
        None if is_broken || is_confirmed => String::new(),
        None => "; this was not confirmed alone".into(),
    };
    format!("{name} {verb}{way}. {seen}{tried}")
}
