//! A collective over many nodes that is slow or hangs: halves of it, down to the node at fault.

use std::collections::BTreeMap;

use super::outcome::{State, least_loss};
use super::part::{Part, Way};
use super::tell::Charge;
use super::trial::{BATCH, Sample, Scale, Standing, Trial};
use super::{Change, Evidence, Question};
use crate::catalog;
use crate::model::{Purpose, Text};

/// The most sets of nodes that are followed at once.
const MAX_SETS: usize = 4;

/// Where the search for one job's fault stands.
#[derive(Default)]
pub struct Search {
    pub questions: Vec<Question>,
    pub charges: Vec<Charge>,
    pub note: Option<String>,
}

/// A search for each suite with a job on four nodes or more that missed its limit or got stuck.
/// It starts from the job that is furthest below its limit.
pub fn searches(evidence: &Evidence) -> Vec<Search> {
    let mut failed: BTreeMap<&Text, Vec<usize>> = BTreeMap::new();
    for (at, (job, outcome)) in evidence.record.plan.jobs.iter().zip(evidence.outcomes).enumerate()
    {
        let has_failed = matches!(outcome.state, State::Missed | State::Stuck);
        // No other engine can run the same job on fewer nodes.
        let is_collective =
            || catalog::traits(&job.engine).collective.is_some() && job.nodes().len() >= 4;
        if has_failed && outcome.score.is_some() && job.follow_up.is_none() && is_collective() {
            failed.entry(&job.suite).or_default().push(at);
        }
    }
    let shortfall = |at: &usize| match evidence.outcomes[*at] {
        outcome if outcome.is_broken() => -1.0,
        outcome => outcome.bar.zip(outcome.score).map_or(0.0, |(bar, score)| bar - score),
    };
    let search = |jobs: Vec<usize>| {
        let root = *jobs.iter().max_by(|a, b| shortfall(a).total_cmp(&shortfall(b)))?;
        Some(Halving { evidence, root }.search())
    };
    failed.into_values().filter_map(search).collect()
}

struct Halving<'a> {
    evidence: &'a Evidence<'a>,
    root: usize,
}

impl Halving<'_> {
    /// The follow-ups of the root with this purpose.
    fn jobs(&self, purpose: &Purpose) -> Vec<usize> {
        let all = self.evidence.follow_ups(purpose).iter();
        all.filter(|(_, of)| *of == self.root).map(|(job, _)| *job).collect()
    }

    fn ask(&self, nodes: Vec<u32>, purpose: Purpose) -> Question {
        Question { job: self.root, change: Change::Nodes(nodes), purpose }
    }

    /// Replays the halvings that have run, and goes on from the last.
    fn search(&self) -> Search {
        let (jobs, outcomes) = (&self.evidence.record.plan.jobs, self.evidence.outcomes);
        let root = outcomes[self.root];
        let (mut sets, mut good, mut level) = (vec![jobs[self.root].nodes()], Vec::new(), 0);
        while sets.iter().any(|set| set.len() > 2) {
            level += 1;
            let halves = halves(&sets);
            let teams = teams(&halves, &good);
            let ran = self.jobs(&Purpose::Half(level));
            if ran.is_empty() {
                let ask = |team| self.ask(team, Purpose::Half(level));
                return Search {
                    questions: teams.into_iter().map(ask).collect(),
                    ..Search::default()
                };
            }
            let score_of = |team: &Vec<u32>| {
                outcomes[*ran.iter().find(|job| jobs[**job].nodes() == *team)?].score
            };
            let Some(scores) = teams.iter().map(score_of).collect::<Option<Vec<f64>>>() else {
                return Search::default();
            };
            let best = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let is_time = ran.iter().any(|job| outcomes[*job].is_time);
            let lags = |score: f64| score < best - least_loss(is_time);
            let are_alike = !scores.iter().copied().any(lags);
            // Until good nodes are known, halves that are alike may both hold a fault.
            let may_all_be_slow = good.is_empty() && root.bar.is_some_and(|bar| best < bar);
            if best == f64::NEG_INFINITY || are_alike && !may_all_be_slow {
                let note = (best.is_finite() && level == 1).then(|| {
                    format!(
                        "{}: neither half of its nodes shows the fault, so it is likely in the \
                         links between them, or in the job's size",
                        jobs[self.root].id
                    )
                });
                return Search { note, ..Search::default() };
            }
            sets.clear();
            for (half, score) in halves.into_iter().zip(scores) {
                if are_alike || lags(score) { sets.push(half) } else { good.extend(half) }
            }
            sets.truncate(MAX_SETS);
        }
        let mut search = Search::default();
        if good.len() >= 2 {
            sets.concat().into_iter().for_each(|node| self.try_alone(node, &good, &mut search));
        }
        search
    }

    /// Pairs `node` with good nodes, and those with each other.
    fn try_alone(&self, node: u32, good: &[u32], search: &mut Search) {
        let (part, outcomes) = (Part::Node(node), self.evidence.outcomes);
        let name = Text::from(part.to_string());
        let purposes = [Purpose::Confirm(name.clone()), Purpose::Control(name)];
        let [own, controls] = purposes.each_ref().map(|purpose| self.jobs(purpose));
        let is_time = controls.iter().any(|job| outcomes[*job].is_time);
        let samples = |jobs: &[usize]| {
            let scores = jobs.iter().filter_map(|job| outcomes[*job].score);
            scores.map(|score| Sample { score, expected: 0.0, bar: None }).collect()
        };
        let trial =
            Trial { asked: own.len(), suspect: samples(&own), controls: samples(&controls) };
        // No planned job ran on two nodes, so the controls alone set the scale.
        let scale = Scale {
            noise: 0.0,
            is_noise_known: false,
            least_loss: least_loss(is_time),
            margin: f64::MIN,
        };
        match trial.standing(&scale) {
            Standing::Confirmed => search.charges.push(Charge {
                part,
                way: Way::Both,
                suite: self.evidence.record.plan.jobs[self.root].suite.clone(),
                jobs: vec![self.root],
                is_time,
                in_pairs: None,
                alone: trial.medians(),
            }),
            standing if standing == Standing::Undecided || trial.asked == 0 => {
                for turn in trial.asked..trial.asked + BATCH {
                    let partner =
                        |step: usize| good[(2 * node as usize + turn + step) % good.len()];
                    let teams = [vec![node, partner(0)], vec![partner(1), partner(0)]];
                    let asked = teams.into_iter().zip(purposes.clone());
                    search.questions.extend(asked.map(|(team, purpose)| self.ask(team, purpose)));
                }
            }
            _ => {}
        }
    }
}

fn halves(sets: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let split = |set: &Vec<u32>| match set.len() {
        ..=2 => vec![set.clone()],
        count => set.chunks(count.div_ceil(2)).map(<[u32]>::to_vec).collect(),
    };
    sets.iter().flat_map(split).collect()
}

/// The nodes of each job: the halves, which good nodes bring to one size where there are any,
/// then as many good nodes as a control. A collective's rate depends on its size.
fn teams(halves: &[Vec<u32>], good: &[u32]) -> Vec<Vec<u32>> {
    let size = halves.iter().map(Vec::len).max().unwrap_or(0);
    let mut spare = good.iter().copied().cycle();
    let control = (good.len() >= size).then(Vec::new);
    let fill = |mut team: Vec<u32>| {
        team.extend(spare.by_ref().take((size - team.len()).min(good.len())));
        team.sort_unstable();
        team
    };
    halves.iter().cloned().chain(control).map(fill).collect()
}
