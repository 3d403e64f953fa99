//! Finds the node that makes a large collective slow or hang, by running it on halves of its nodes.

use std::collections::BTreeMap;

use super::diagnosis::Diagnosis;
use super::part::{FaultDirection, HardwarePart};
use super::retest::{BATCH, Retest, RetestResult, RetestSample, RetestThresholds};
use super::score::{JobState, min_loss};
use super::{FollowUpChange, FollowUpRequest, RunResults};
use crate::catalog;
use crate::model::{Purpose, Text};

/// The most sets of nodes that are followed at once.
const MAX_SETS: usize = 4;

/// Where the search for one job's fault stands.
#[derive(Default)]
pub struct HalvingProgress {
    pub requests: Vec<FollowUpRequest>,
    pub diagnoses: Vec<Diagnosis>,
    pub note: Option<String>,
}

/// A search for each suite with a job on four nodes or more that missed its limit or hung. It
/// starts from the job that is furthest below its limit.
pub fn searches(results: &RunResults) -> Vec<HalvingProgress> {
    let mut failed: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    for (at, (job, scored)) in results.record.plan.jobs.iter().zip(results.scored_jobs).enumerate()
    {
        let has_failed = matches!(scored.state, JobState::MissedLimit | JobState::HungOrWrongData);
        // No other engine can run the same job on fewer nodes.
        let is_collective =
            || catalog::traits(&job.engine).collective.is_some() && job.nodes().len() >= 4;
        if has_failed && scored.score.is_some() && job.follow_up.is_none() && is_collective() {
            failed.entry(&job.suite).or_default().push(at);
        }
    }
    // A job that was slow is searched before one that hung, whose halves may each cost a timeout.
    let shortfall = |at: &usize| {
        let scored = results.scored_jobs[*at];
        match (scored.limit_score, scored.score) {
            _ if scored.is_broken() => -1.0,
            (Some(limit), Some(score)) => limit - score,
            _ => 0.0,
        }
    };
    let search = |jobs: Vec<usize>| {
        let root = *jobs.iter().max_by(|a, b| shortfall(a).total_cmp(&shortfall(b)))?;
        Some(Halving { results, root }.search())
    };
    failed.into_values().filter_map(search).collect()
}

struct Halving<'a> {
    results: &'a RunResults<'a>,
    root: usize,
}

impl Halving<'_> {
    /// The follow-ups of the root with this purpose.
    fn jobs(&self, purpose: &Purpose) -> Vec<usize> {
        let all = self.results.follow_ups(purpose).iter();
        all.filter(|(_, of)| *of == self.root).map(|(job, _)| *job).collect()
    }

    fn request(&self, nodes: Vec<u32>, purpose: Purpose) -> FollowUpRequest {
        FollowUpRequest { job: self.root, change: FollowUpChange::Nodes(nodes), purpose }
    }

    /// Replays the halvings that have run, and goes on from the last.
    fn search(&self) -> HalvingProgress {
        let (jobs, scored_jobs) = (&self.results.record.plan.jobs, self.results.scored_jobs);
        let root = scored_jobs[self.root];
        let (mut sets, mut good, mut level) = (vec![jobs[self.root].nodes()], Vec::new(), 0);
        while sets.iter().any(|set| set.len() > 2) {
            level += 1;
            let halves = halves(&sets);
            let node_sets = node_sets(&halves, &good);
            let ran = self.jobs(&Purpose::Half(level));
            if ran.is_empty() {
                let request = |nodes| self.request(nodes, Purpose::Half(level));
                return HalvingProgress {
                    requests: node_sets.into_iter().map(request).collect(),
                    ..HalvingProgress::default()
                };
            }
            let score_of = |nodes: &Vec<u32>| {
                scored_jobs[*ran.iter().find(|job| jobs[**job].nodes() == *nodes)?].score
            };
            let Some(scores) = node_sets.iter().map(score_of).collect::<Option<Vec<f64>>>() else {
                return HalvingProgress::default();
            };
            let best = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let is_time = ran.iter().any(|job| scored_jobs[*job].is_time);
            let lags = |score: f64| score < best - min_loss(is_time);
            let are_alike = !scores.iter().copied().any(lags);
            // Until good nodes are known, halves that are alike may both hold a fault.
            let may_all_be_slow =
                good.is_empty() && root.limit_score.is_some_and(|limit_score| best < limit_score);
            if best == f64::NEG_INFINITY || (are_alike && !may_all_be_slow) {
                let note = (best.is_finite() && level == 1).then(|| {
                    format!(
                        "{}: neither half of its nodes shows the fault, so it is likely in the \
                         links between them, or in the job's size",
                        jobs[self.root].id
                    )
                });
                return HalvingProgress { note, ..HalvingProgress::default() };
            }
            sets.clear();
            for (half, score) in halves.into_iter().zip(scores) {
                if are_alike || lags(score) { sets.push(half) } else { good.extend(half) }
            }
            sets.truncate(MAX_SETS);
        }
        let mut search = HalvingProgress::default();
        if good.len() >= 2 {
            let mut cleared = good.clone();
            for node in sets.concat() {
                if self.retest_node(node, &good, &mut search) == RetestResult::Cleared {
                    cleared.push(node);
                }
            }
            if let Some(diagnosis) = search.diagnoses.first_mut() {
                diagnosis.cleared_nodes = cleared;
            }
        }
        search
    }

    /// Retests `node` in pairs with good nodes. Pairs of good nodes are the controls.
    fn retest_node(&self, node: u32, good: &[u32], search: &mut HalvingProgress) -> RetestResult {
        let (part, scored_jobs) = (HardwarePart::Node(node), self.results.scored_jobs);
        let name = Text::from(part.to_string());
        let purposes = [Purpose::Confirm(name.clone()), Purpose::Control(name)];
        let [own, controls] = purposes.each_ref().map(|purpose| self.jobs(purpose));
        let is_time = controls.iter().any(|job| scored_jobs[*job].is_time);
        let samples = |jobs: &[usize]| {
            let scores = jobs.iter().filter_map(|job| scored_jobs[*job].score);
            scores.map(|score| RetestSample { score, expected: 0.0, limit_score: None }).collect()
        };
        let retest =
            Retest { requested: own.len(), suspect: samples(&own), controls: samples(&controls) };
        // No planned job ran on two nodes, so the controls alone set the scale.
        let thresholds = RetestThresholds {
            noise: 0.0,
            is_noise_known: false,
            min_loss: min_loss(is_time),
            margin: f64::MIN,
        };
        let result = retest.result(&thresholds);
        match result {
            RetestResult::Confirmed => search.diagnoses.push(Diagnosis {
                part,
                direction: FaultDirection::Both,
                suite: self.results.record.plan.jobs[self.root].suite.clone(),
                jobs: vec![self.root],
                is_time,
                planned_scores: None,
                retest_scores: retest.medians(),
                cleared_nodes: Vec::new(),
                from_logs: None,
            }),
            _ if result == RetestResult::Undecided || retest.requested == 0 => {
                for turn in retest.requested..retest.requested + BATCH {
                    let partner =
                        |step: usize| good[(2 * node as usize + turn + step) % good.len()];
                    let node_sets = [vec![node, partner(0)], vec![partner(1), partner(0)]];
                    let requested = node_sets.into_iter().zip(purposes.clone());
                    search
                        .requests
                        .extend(requested.map(|(nodes, purpose)| self.request(nodes, purpose)));
                }
            }
            _ => {}
        }
        result
    }
}

fn halves(sets: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let split = |set: &Vec<u32>| match set.len() {
        ..=2 => vec![set.clone()],
        count => set.chunks(count.div_ceil(2)).map(<[u32]>::to_vec).collect(),
    };
    sets.iter().flat_map(split).collect()
}

/// The nodes of each job to run. A collective's rate depends on its number of nodes, so good nodes
/// fill the halves up to one size. A last set of only good nodes is the control.
fn node_sets(halves: &[Vec<u32>], good: &[u32]) -> Vec<Vec<u32>> {
    let size = halves.iter().map(Vec::len).max().unwrap_or(0);
    let mut spare = good.iter().copied().cycle();
    let control = (good.len() >= size).then(Vec::new);
    let fill = |mut nodes: Vec<u32>| {
        nodes.extend(spare.by_ref().take((size - nodes.len()).min(good.len())));
        nodes.sort_unstable();
        nodes
    };
    halves.iter().cloned().chain(control).map(fill).collect()
}
