//! Pairs from other tools' logs, which cannot be retested: how much a suspect needs against it
//! instead, and the pairs that no part explains.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::RunResults;
use super::diagnosis::{Diagnosis, LogEvidence};
use super::part::{FaultDirection, HardwarePart};
use super::score::{GROSS_LOSS, show_score};
use super::series::{Pair, PairSeries};
use super::suspects::{SeriesAnalysis, Suspect};
use crate::catalog;
use crate::model::names::counted;
use crate::model::{AccusedPart, Code, Finding, Job, PartKind, RunRecord, hostlist};

/// A part or a pair must be slow in one of this many tests, so that a blip in a sweep accuses nobody.
const ONE_IN: usize = 5;
/// The good partners that a part must be slow with.
const MIN_PARTNERS: usize = 3;

/// `seen` has each series that the part is suspected in, and `all` every series of the suite.
pub fn weigh<'a>(
    seen: &[(&PairSeries, &Suspect)],
    all: impl Iterator<Item = &'a PairSeries>,
) -> LogEvidence {
    let (HardwarePart::Node(node) | HardwarePart::Nic(node, _)) = seen[0].1.part else {
        return LogEvidence::Weak;
    };
    let has_node = |series: &&PairSeries| {
        series.pairs.iter().any(|pair| pair.ends.iter().any(|end| end.node == node))
    };
    let tests = all.filter(has_node).count();
    let slow = seen.iter().filter(|(_, own)| own.isolating_pairs.len() >= MIN_PARTNERS).count();
    if 2 * slow > tests {
        LogEvidence::Consistent
    } else if ONE_IN * seen.len() >= tests {
        LogEvidence::Likely
    } else {
        LogEvidence::Weak
    }
}

/// The command that repeats `job` between all pairs of `nodes`, and retests what is slow.
pub fn confirming_command(record: &RunRecord, job: &Job, nodes: &BTreeSet<u32>) -> String {
    let host = |node: &u32| Some(record.inventory.nodes.get(*node as usize)?.host.clone());
    let mut hosts: Vec<String> = nodes.iter().filter_map(host).collect();
    hosts.sort_by_cached_key(|host| hostlist::natural_order(host));
    let mut words = ["benchplan", "bench", &job.engine].map(String::from).to_vec();
    let takes =
        |name: &str| catalog::engine(&job.engine).is_ok_and(|own| own.param(name).is_some());
    for axis in job.id.axes().filter(|axis| ["op", "size"].contains(&axis.name) && takes(axis.name))
    {
        words.extend([format!("--{}", axis.name), axis.value.to_owned()]);
    }
    words.extend(["--placement", "node-pairs", "--hosts"].map(String::from));
    words.push(hostlist::compress(&hosts));
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// All the jobs between two nodes.
#[derive(Default)]
struct PairRecord {
    jobs: usize,
    /// Those that crashed or hung, and those that were slow, with no part to blame.
    broken: Vec<usize>,
    slow: Vec<usize>,
    worst: Option<WorstResult>,
}

#[derive(Clone, Copy)]
struct WorstResult {
    job: usize,
    /// Its score, and that of comparable pairs.
    scores: [f64; 2],
    is_time: bool,
}

impl PairRecord {
    fn loss(&self) -> f64 {
        self.worst.map_or(0.0, |WorstResult { scores: [own, typical], .. }| typical - own)
    }

    fn is_slow(&self) -> bool {
        ONE_IN * self.slow.len() >= self.jobs || (self.slow.len() > 1 && self.loss() > GROSS_LOSS)
    }
}

/// The jobs on two nodes that `explained` does not hold, by their nodes.
fn pair_records(
    results: &RunResults,
    explained: &HashSet<usize>,
) -> BTreeMap<[u32; 2], PairRecord> {
    let mut pairs: BTreeMap<[u32; 2], PairRecord> = BTreeMap::new();
    for (at, (job, scored)) in results.record.plan.jobs.iter().zip(results.scored_jobs).enumerate()
    {
        if let Ok(nodes) = <[u32; 2]>::try_from(job.nodes())
            && scored.score.is_some()
            && !explained.contains(&at)
        {
            let pair = pairs.entry(nodes).or_default();
            pair.jobs += 1;
            pair.broken.extend(scored.is_broken().then_some(at));
        }
    }
    pairs
}

/// The nodes that crash with nearly all of their partners, which do not crash with others. A log
/// of a crash seldom says which test it was, so these jobs are in no series.
pub fn crashing_nodes(results: &RunResults, explained: &HashSet<usize>) -> Vec<Diagnosis> {
    let (record, pairs) = (results.record, pair_records(results, explained));
    let mut partners: BTreeMap<u32, Vec<(u32, &PairRecord)>> = BTreeMap::new();
    for ([a, b], pair) in &pairs {
        partners.entry(*a).or_default().push((*b, pair));
        partners.entry(*b).or_default().push((*a, pair));
    }
    let diagnose = |(node, own): (&u32, &Vec<(u32, &PairRecord)>)| {
        let is_good = |partner: &u32| {
            let others = partners[partner].iter().filter(|(other, _)| other != node);
            2 * others.clone().filter(|(_, pair)| pair.broken.is_empty()).count() > others.count()
        };
        let crashed = own.iter().filter(|(_, pair)| !pair.broken.is_empty());
        let good: Vec<u32> = crashed.clone().map(|(partner, _)| *partner).filter(is_good).collect();
        if good.len() < MIN_PARTNERS || 5 * crashed.clone().count() < 4 * own.len() {
            return None;
        }
        let jobs: Vec<usize> = crashed.flat_map(|(_, pair)| &pair.broken).copied().collect();
        let first = &record.plan.jobs[jobs[0]];
        let nodes = good[..MIN_PARTNERS].iter().chain([node]).copied().collect();
        Some(Diagnosis {
            part: HardwarePart::Node(*node),
            direction: FaultDirection::Both,
            suite: first.suite.clone(),
            jobs,
            is_time: false,
            planned_scores: None,
            retest_scores: None,
            cleared_nodes: Vec::new(),
            from_logs: Some((LogEvidence::Consistent, confirming_command(record, first, &nodes))),
        })
    };
    partners.iter().filter_map(diagnose).collect()
}

/// A finding for each pair of nodes that crashed or was slow for no known reason, the worst first,
/// with its jobs. And a note on the tests in which too many are slow to single any out.
pub fn unexplained_pairs(
    results: &RunResults,
    all: &[(PairSeries, SeriesAnalysis)],
    explained: &HashSet<usize>,
) -> (Vec<(Finding, Vec<usize>)>, Option<String>) {
    let (record, mut pairs) = (results.record, pair_records(results, explained));
    let mut uneven = Vec::new();
    for (series, _) in all.iter().filter(|(series, _)| series.pairs.len() > 2) {
        let is_slow = |pair: &&Pair| {
            pair.score.is_finite() && series.is_slow(pair) && !explained.contains(&pair.job)
        };
        let slow = series.pairs.iter().filter(is_slow);
        if 3 * slow.clone().count() > series.pairs.len() {
            uneven.push(record.plan.jobs[series.pairs[0].job].id.test());
            continue;
        }
        for pair in slow {
            let [a, b] = pair.ends.map(|end| end.node);
            let Some(own) = pairs.get_mut(&[a.min(b), a.max(b)]) else { continue };
            let scores = [pair.score, series.typical(pair)];
            own.slow.push(pair.job);
            if scores[1] - scores[0] > own.loss() {
                own.worst = Some(WorstResult { job: pair.job, scores, is_time: series.is_time });
            }
        }
    }
    for pair in pairs.values_mut().filter(|pair| !pair.is_slow()) {
        (pair.slow, pair.worst) = (Vec::new(), None);
    }
    let is_bad = |pair: &PairRecord| !pair.broken.is_empty() || pair.worst.is_some();
    let (mut bad, good): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(_, pair)| is_bad(pair));
    bad.sort_by(|(_, a), (_, b)| {
        b.broken.len().cmp(&a.broken.len()).then(b.loss().total_cmp(&a.loss()))
    });
    let finding = |(nodes, pair): ([u32; 2], PairRecord)| {
        let control = good.iter().find(|(other, _)| other.iter().all(|node| !nodes.contains(node)));
        let to_test = nodes.into_iter().chain(control.into_iter().flat_map(|(other, _)| *other));
        (describe(record, &pair, &to_test.collect()), [pair.broken, pair.slow].concat())
    };
    let note = uneven.last().map(|last| {
        format!(
            "over a third of the pairs are slow in {}, such as {last}; look at what all have in common",
            counted(uneven.len(), "test")
        )
    });
    // Without another pair, the job's own error says all that there is to say.
    let has_others = bad.len() + good.len() > 1;
    (bad.into_iter().filter(|_| has_others).map(finding).collect(), note)
}

fn describe(record: &RunRecord, pair: &PairRecord, to_test: &BTreeSet<u32>) -> Finding {
    let job = &record.plan.jobs[pair.worst.map_or_else(|| pair.broken[0], |worst| worst.job)];
    let mut hosts = job.hosts(&record.inventory);
    hosts.sort_by_cached_key(|host| hostlist::natural_order(host));
    let mut said = Vec::new();
    if !pair.broken.is_empty() {
        said.push(format!("{} gave no result", counted(pair.broken.len(), "test")));
    }
    if let Some(WorstResult { scores, is_time, .. }) = pair.worst {
        let [own, typical] = scores.map(|score| show_score(score, is_time, Some(job)));
        let (slow, all, test) = (pair.slow.len(), counted(pair.jobs, "job"), job.id.test());
        said.push(format!("slow in {slow} of {all}, at worst {own} against {typical} in {test}"));
    }
    let fix = format!(
        "no one node explains it, so the path is likely at fault; `{}` would confirm it for {}",
        confirming_command(record, job, to_test),
        hosts.join(" and ")
    );
    let message = format!("{}: {}", hosts.join(" and "), said.join("; "));
    Finding::new(Code::SlowPair, message, fix).accusing([AccusedPart::new(PartKind::Path, hosts)])
}
