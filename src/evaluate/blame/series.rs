//! Pair jobs that differ only in their place, and what is typical of them.

use std::collections::HashMap;

use super::RunResults;
use super::score::{GROSS_LOSS, JobState, min_loss, quantile, typical_score};
use crate::catalog::placement::{Device, Placement};
use crate::catalog::{self, RankShape};
use crate::model::{Binding, Job, Purpose};

/// A pair lags if it is this many standard deviations below comparable pairs.
const DEVIATIONS: f64 = 4.0;
/// The lower quartile of the distance between two draws of a standard normal.
const QUARTILE_OF_DISTANCE: f64 = 0.45;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PairEnd {
    pub node: u32,
    pub nic: Option<u32>,
}

pub struct Pair {
    pub job: usize,
    /// The sender first.
    pub ends: [PairEnd; 2],
    pub rails: [Option<u32>; 2],
    pub groups: [Option<usize>; 2],
    /// Its position in the series' `classes`.
    pub class: usize,
    pub score: f64,
    pub limit_score: Option<f64>,
    pub missed_limit: bool,
    pub is_probe: bool,
}

/// What makes pairs differ in a healthy network. Pairs are comparable if these are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathProperties {
    /// The lower first. Unset on two nodes, where a rail is a single link.
    pub rails: [Option<u32>; 2],
    pub crosses_groups: bool,
    /// Of the faster port, so that a port that has trained down is still compared with healthy
    /// ones.
    pub rate: u64,
}

impl PathProperties {
    /// The rail that both ends are on, if they are on one.
    pub fn rail(self) -> Option<u32> {
        self.rails[0].filter(|_| self.rails[0] == self.rails[1])
    }
}

/// The pairs whose paths have the same properties.
pub struct PathClass {
    pub path: PathProperties,
    pub typical: f64,
}

#[derive(Default)]
pub struct PairSeries {
    pub pairs: Vec<Pair>,
    pub classes: Vec<PathClass>,
    pub is_time: bool,
    /// Whether the first end of a pair sends and the second receives.
    pub is_directed: bool,
    /// Whether some node takes part with several NICs.
    pub is_by_nic: bool,
    /// The standard deviation of a healthy pair's score.
    pub noise: f64,
    /// How far below its class a pair must be to lag.
    pub margin: f64,
}

/// The two ends of a job that runs between two nodes, or between a NIC of each.
pub fn ends_of(job: &Job) -> Option<([&Binding; 2], RankShape)> {
    let (from, to) = (&job.ranks.first()?.binding, &job.ranks.last()?.binding);
    if from.node == to.node {
        return None;
    }
    let rank_shape = catalog::engine(&job.engine).ok()?.rank_shape;
    let is_pair = match job.placement.parse().ok()? {
        // A scheduler chose the GPUs of a logged test, and they say nothing of what it is for.
        Placement::Explicit(_) if rank_shape == RankShape::Gpus && job.is_imported() => {
            job.nodes().len() == 2
        }
        Placement::Explicit(spots) => {
            // What a transfer crosses depends on its `spec`, and not on its place.
            let is_end = matches!(spots[0].device, None | Some((Device::Nic, _)));
            spots.len() == 2 && is_end && rank_shape != RankShape::OrderedGpus
        }
        placement => placement.pairs_nodes(rank_shape),
    };
    is_pair.then_some(([from, to], rank_shape))
}

/// Every series that has a result, in the order of the plan.
pub fn collect(results: &RunResults) -> Vec<PairSeries> {
    let (plan, nodes) = (&results.record.plan, &results.record.inventory.nodes);
    let group_of: HashMap<u32, usize> = (plan.host_groups.values().enumerate())
        .flat_map(|(group, members)| members.iter().map(move |node| (*node, group)))
        .collect();
    let rail_of = |binding: &Binding| match nodes.get(binding.node as usize)?.gpus.is_empty() {
        false => binding.gpu,
        true => {
            let selected = plan.nics.get(binding.node as usize)?;
            selected.iter().position(|nic| Some(*nic) == binding.nic).map(|rail| rail as u32)
        }
    };
    let (mut all, mut positions) = (Vec::<PairSeries>::new(), HashMap::new());
    for (at, (job, scored)) in plan.jobs.iter().zip(results.scored_jobs).enumerate() {
        let purpose = job.follow_up.as_ref().map(|follow_up| &follow_up.purpose);
        let (Some(score), None | Some(Purpose::Probe)) = (scored.score, purpose) else { continue };
        let Some((bindings, rank_shape)) = ends_of(job) else { continue };
        // A folder of logs may hold machines of several kinds.
        let mut models = bindings.map(|binding| {
            let gpus = &nodes.get(binding.node as usize).filter(|_| job.is_imported())?.gpus;
            Some(&gpus.get(binding.gpu? as usize)?.model)
        });
        models.sort_unstable();
        let position = *positions.entry((job.id.test(), models)).or_insert(all.len());
        if position == all.len() {
            all.push(PairSeries::default());
        }
        let (series, is_on_nics) = (&mut all[position], rank_shape == RankShape::NicPairs);
        series.is_time |= scored.is_time;
        series.is_directed = !matches!(rank_shape, RankShape::Gpus | RankShape::OrderedGpus);
        series.pairs.push(Pair {
            job: at,
            ends: bindings.map(|binding| PairEnd {
                node: binding.node,
                nic: binding.nic.filter(|_| is_on_nics),
            }),
            rails: bindings.map(|binding| rail_of(binding).filter(|_| is_on_nics)),
            groups: bindings.map(|binding| group_of.get(&binding.node).copied()),
            class: 0,
            score,
            limit_score: scored.limit_score,
            missed_limit: scored.state == JobState::MissedLimit,
            is_probe: purpose.is_some(),
        });
    }
    for series in &mut all {
        series.classify(results);
        series.calibrate();
    }
    all
}

impl PairSeries {
    fn classify(&mut self, results: &RunResults) {
        let mut nic_of = HashMap::new();
        for end in self.pairs.iter().flat_map(|pair| pair.ends) {
            self.is_by_nic |= *nic_of.entry(end.node).or_insert(end.nic) != end.nic;
        }
        let has_rails = self.is_by_nic && nic_of.len() > 2;
        let rate = |end: PairEnd| {
            let node = results.record.inventory.nodes.get(end.node as usize)?;
            Some(node.nics.get(end.nic? as usize)?.rate?.0 as u64)
        };
        // A probe has no limits of its own.
        let limit_score = self.pairs.iter().find_map(|pair| pair.limit_score);
        let mut positions = HashMap::new();
        for pair in &mut self.pairs {
            let [a, b] = if has_rails { pair.rails } else { [None; 2] };
            let path = PathProperties {
                rails: [a.min(b), a.max(b)],
                crosses_groups: pair.groups[0] != pair.groups[1],
                rate: rate(pair.ends[0]).max(rate(pair.ends[1])).unwrap_or(0),
            };
            pair.class = *positions.entry(path).or_insert(self.classes.len());
            if pair.class == self.classes.len() {
                self.classes.push(PathClass { path, typical: f64::NEG_INFINITY });
            }
            if pair.is_probe {
                (pair.limit_score, pair.missed_limit) =
                    (limit_score, limit_score.is_some_and(|limit_score| pair.score < limit_score));
            }
        }
    }

    /// Finds the noise and each class's typical score, in a way that slow parts cannot shift. One
    /// slow node of four spoils half of all pairs, so each end is judged by its better results.
    fn calibrate(&mut self) {
        let mut members: Vec<Vec<&Pair>> = vec![Vec::new(); self.classes.len()];
        for pair in &self.pairs {
            members[pair.class].push(pair);
        }
        let mut distances = Vec::new();
        for (class, pairs) in self.classes.iter_mut().zip(&mut members) {
            // Probes ran under a lighter load, so they count only where little else does.
            if pairs.iter().filter(|pair| !pair.is_probe).count() > 2 {
                pairs.retain(|pair| !pair.is_probe);
            }
            let mut scores: Vec<(PairEnd, f64)> =
                pairs.iter().flat_map(|pair| pair.ends.map(|end| (end, pair.score))).collect();
            scores.sort_by_key(|(end, _)| *end);
            let upper_quartiles = (scores.chunk_by(|a, b| a.0 == b.0))
                .filter_map(|own| quantile(own.iter().map(|(_, score)| *score).collect(), 0.75));
            class.typical = typical_score(upper_quartiles).unwrap_or(f64::NEG_INFINITY);
            scores.retain(|(_, score)| *score > class.typical - GROSS_LOSS);
            // The noise shows in the differences between the results of one end.
            let neighbours = scores.windows(2).filter(|two| two[0].0 == two[1].0);
            distances.extend(neighbours.map(|two| (two[0].1 - two[1].1).abs()));
        }
        self.noise = quantile(distances, 0.24).unwrap_or(0.0) / QUARTILE_OF_DISTANCE;
        self.margin = (DEVIATIONS * self.noise).clamp(min_loss(self.is_time), GROSS_LOSS);
        for (class, pairs) in self.classes.iter_mut().zip(members) {
            let floor = class.typical - self.margin;
            let healthy = pairs.iter().map(|pair| pair.score).filter(|score| *score > floor);
            class.typical = typical_score(healthy).unwrap_or(class.typical);
        }
    }

    pub fn typical(&self, pair: &Pair) -> f64 {
        self.classes[pair.class].typical
    }

    pub fn lags(&self, pair: &Pair, margin: f64) -> bool {
        pair.score < self.typical(pair) - margin
    }

    /// A pair is slow if it lags, or if it misses a limit that comparable pairs meet.
    pub fn is_slow(&self, pair: &Pair) -> bool {
        let comparable_pairs_meet_it =
            pair.limit_score.is_none_or(|limit_score| self.typical(pair) >= limit_score);
        self.lags(pair, self.margin) || (pair.missed_limit && comparable_pairs_meet_it)
    }
}
