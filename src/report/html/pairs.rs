//! The results between pairs of nodes or of GPUs, sorted by test, each beside those of its peers.

use std::collections::HashSet;

use super::plotted::{PlottedJob, caption, score};
use crate::catalog::{self, RankShape};
use crate::model::stats::{highest_first, middle_item};
use crate::model::{AxisValue, Bound, Code, Dimension, JudgedJob, Report};
use crate::report::matrix;
use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary::grouped;

/// The axes along which one run of a tool varies. Jobs that differ only in these are one test.
const AXES_WITHIN_A_TEST: [&str; 3] = ["size", "in_place", "nth"];

/// In rising order of the attention that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PairState {
    Unmeasured,
    /// Measured, with no other pair to compare it with.
    Alone,
    Even,
    Warned,
    Slow,
    Erred,
    Failed,
}

/// One job's result between two ends, which are both nodes or both GPUs.
#[derive(Clone, Copy)]
pub struct PairResult<'a> {
    pub ends: [usize; 2],
    pub job: &'a JudgedJob,
    /// The job's, unless the job has several pairs and others of them explain it.
    verdict: ShownVerdict,
    pub figure: Option<(f64, Dimension)>,
    /// The median figure of the pairs that ran the same job.
    pub median: Option<f64>,
}

/// Below this share of its peers' speed, a pair is slow. A few more switches on a healthy path add
/// half to its latency.
pub fn slow_below(unit: Dimension) -> f64 {
    if unit == Dimension::Time { 0.5 } else { 0.9 }
}

impl PairResult<'_> {
    /// Its speed as a share of its peers'.
    pub fn ratio(&self) -> Option<f64> {
        let ((value, unit), median) = (self.figure?, self.median?);
        let ratio = match Bound::guarding(unit) {
            Some(Bound::Max) => median / value,
            _ => value / median,
        };
        ratio.is_finite().then_some(ratio)
    }

    fn lags(&self) -> bool {
        self.ratio().zip(self.figure).is_some_and(|(ratio, (_, unit))| {
            Bound::guarding(unit).is_some() && ratio < slow_below(unit)
        })
    }

    pub fn state(&self) -> PairState {
        // If most pairs are slow, so is the median. Blame sees through that.
        let is_blamed = [Code::SlowNode, Code::SlowLink, Code::SlowPair]
            .into_iter()
            .any(|code| self.job.has_finding(code));
        match self.verdict {
            ShownVerdict::Fail => PairState::Failed,
            ShownVerdict::Error if self.job.attempts > 0 => PairState::Erred,
            _ if self.figure.is_none() => PairState::Unmeasured,
            _ if is_blamed || self.lags() => PairState::Slow,
            ShownVerdict::Warn => PairState::Warned,
            _ if self.ratio().is_none() => PairState::Alone,
            _ => PairState::Even,
        }
    }
}

/// One test, on all its pairs and at all its sizes.
pub struct PairTest<'a> {
    pub title: String,
    pub ends_are_nodes: bool,
    /// Whether the first end sends and the second receives. A collective has no direction.
    pub is_directed: bool,
    pub results: Vec<PairResult<'a>>,
}

/// Which pairs share a map.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MapScope {
    BetweenNodes,
    WithinNode(u32),
    /// The pairs of GPUs of all the nodes on which no such pair needs attention.
    WithinHealthyNodes,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct PairTestKey<'a> {
    suite: &'a str,
    axes: Vec<AxisValue<'a>>,
    scope: MapScope,
}

/// A collective between two nodes may list many GPUs of each.
fn result_of(job: &JudgedJob) -> Option<(MapScope, PairResult<'_>)> {
    let (place, parts) = (job.id.place(), job.id.place().parts());
    let from = parts.first()?.node;
    let (scope, ends) = match parts.iter().find(|part| part.node != from) {
        None => (MapScope::WithinNode(from), place.gpu_pair()?.1),
        Some(to) if parts.iter().all(|part| [from, to.node].contains(&part.node)) => {
            (MapScope::BetweenNodes, [from, to.node])
        }
        Some(_) => return None,
    };
    let figure = PlottedJob::of(job).map(|plotted| (plotted.value, plotted.unit));
    let verdict = ShownVerdict::of(job);
    Some((
        scope,
        PairResult { ends: ends.map(|end| end as usize), job, verdict, figure, median: None },
    ))
}

/// Gives each of `peers` the median of them all. Of two in the middle, that is the better.
fn compare(peers: Vec<&mut PairResult>) {
    let figures = peers.iter().filter_map(|peer| peer.figure);
    let Some((_, unit)) = figures.clone().next() else { return };
    if figures.clone().count() > 1 {
        let median = middle_item(figures.map(|(value, _)| score(value, unit)), highest_first);
        peers.into_iter().for_each(|peer| peer.median = median.map(|own| score(own, unit)));
    }
}

/// Peers ran the same job, on GPUs of the same models.
fn compare_with_peers(results: &mut [(MapScope, PairResult)], report: &Report) {
    let keyed = results.iter_mut().map(|(scope, result)| {
        let job = result.job;
        let nodes = match *scope {
            MapScope::WithinNode(node) => [node as usize; 2],
            _ => result.ends,
        };
        let mut models =
            nodes.map(|node| Some(&report.inventory.nodes.get(node)?.gpus.first()?.model));
        models.sort_unstable();
        let axes: Vec<AxisValue> = job.id.axes().filter(|axis| axis.name != "nth").collect();
        let metric = job.leading_metric().map(|(name, own)| (name, own.unit.base_unit()));
        ((&job.suite, axes, metric, *scope == MapScope::BetweenNodes, models), result)
    });
    grouped(keyed).into_iter().for_each(|(_, peers)| compare(peers));
}

type KeyedResults<'a> = (PairTestKey<'a>, Vec<PairResult<'a>>);

/// The log of a crash seldom says all about its test. Such a crash goes to each test that it may
/// have been, and that has no result for its pair.
fn place_crashes(all: Vec<KeyedResults>) -> Vec<KeyedResults> {
    let (mut measured, unmeasured): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|(_, results)| results.iter().any(|own| own.figure.is_some()));
    for (key, results) in &mut measured {
        let known: HashSet<[usize; 2]> =
            results.iter().flat_map(|own| [own.ends, [own.ends[1], own.ends[0]]]).collect();
        let may_be_it = |other: &PairTestKey| {
            (other.suite, other.scope) == (key.suite, key.scope)
                && other.axes.iter().all(|axis| key.axes.contains(axis))
        };
        let crashes = unmeasured.iter().filter(|(other, _)| may_be_it(other));
        results.extend(crashes.flat_map(|(_, own)| own).filter(|own| !known.contains(&own.ends)));
    }
    measured
}

/// The tests whose jobs each measure one pair.
fn of_pair_jobs(report: &Report) -> Vec<PairTest<'_>> {
    let mut results: Vec<_> = report.jobs.iter().filter_map(result_of).collect();
    compare_with_peers(&mut results, report);
    let keyed = results.into_iter().map(|(scope, result)| {
        let id = &result.job.id;
        let axes = id.axes().filter(|axis| !AXES_WITHIN_A_TEST.contains(&axis.name)).collect();
        (PairTestKey { suite: id.suite(), axes, scope }, result)
    });
    let mut by_node = grouped(keyed);
    for (key, results) in &mut by_node {
        let is_healthy = results.iter().all(|own| own.state() == PairState::Even);
        if key.scope != MapScope::BetweenNodes && is_healthy {
            key.scope = MapScope::WithinHealthyNodes;
        }
    }
    let merged = grouped(by_node).into_iter().map(|(key, nodes)| (key, nodes.concat()));
    place_crashes(merged.collect()).into_iter().map(pair_test).collect()
}

fn pair_test((key, results): KeyedResults) -> PairTest {
    let mut title = format!("{} {}", key.suite, caption(key.axes)).trim_end().to_owned();
    let (first, ends_are_nodes) = (results[0].job, key.scope == MapScope::BetweenNodes);
    if !ends_are_nodes {
        title += &match results.iter().map(|own| &own.job.hosts).collect::<HashSet<_>>().len() {
            1 => format!(" on {}", first.hosts.join(" ")),
            nodes => format!(" on {nodes} nodes"),
        };
    }
    let is_collective =
        catalog::engine(&first.engine).is_ok_and(|engine| engine.rank_shape == RankShape::Gpus);
    PairTest { title, ends_are_nodes, is_directed: !is_collective, results }
}

/// One job whose transfers each go from one GPU to another. They are each other's peers.
fn of_transfers(job: &JudgedJob) -> Option<PairTest<'_>> {
    let result = |part| {
        let (from, to) = matrix::pair_of_part(part)?;
        let ends = [from as usize, to as usize];
        Some(PairResult {
            ends,
            job,
            verdict: ShownVerdict::of(job),
            figure: Some((part.value, part.unit)),
            median: None,
        })
    };
    let mut results: Vec<PairResult> = job.parts.iter().map(result).collect::<Option<_>>()?;
    compare(results.iter_mut().collect());
    if results.iter().any(PairResult::lags) {
        results
            .iter_mut()
            .filter(|own| !own.lags())
            .for_each(|own| own.verdict = ShownVerdict::Pass);
    }
    (results.len() > 2).then(|| PairTest {
        title: format!("{} on {}", job.id.test(), job.hosts.join(" ")),
        ends_are_nodes: false,
        is_directed: true,
        results,
    })
}

/// The tests that have more than one pair.
pub fn tests(report: &Report) -> Vec<PairTest<'_>> {
    let mut tests = of_pair_jobs(report);
    tests.extend(report.jobs.iter().filter_map(of_transfers));
    tests.retain(|test| test.results.iter().any(|own| own.ends != test.results[0].ends));
    tests
}
