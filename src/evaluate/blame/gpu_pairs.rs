//! The GPU that the failed pairs of one node's GPUs have in common.

use std::collections::{BTreeMap, BTreeSet};

use super::RunResults;
use super::part::{FaultDirection, HardwarePart};
use super::score::{JobState, typical_score};

use super::diagnosis::Diagnosis;
use crate::catalog::{self, placement::Placement};
use crate::model::Job;

struct GpuPair {
    job: usize,
    /// The sender first.
    gpus: [u32; 2],
    score: f64,
    has_failed: bool,
}

impl GpuPair {
    /// The other GPU, if `gpu` takes part in this direction.
    fn partner_of(&self, gpu: u32, direction: FaultDirection) -> Option<u32> {
        let side = self.gpus.iter().position(|own| *own == gpu)?;
        direction.covers(side).then(|| self.gpus[1 - side])
    }
}

/// A diagnosis for each GPU that fails with several partners, all of which do well with others.
pub fn diagnoses(results: &RunResults) -> Vec<Diagnosis> {
    let jobs = &results.record.plan.jobs;
    let mut tests: BTreeMap<(&str, u32), Vec<GpuPair>> = BTreeMap::new();
    for (at, (job, scored)) in jobs.iter().zip(results.scored_jobs).enumerate() {
        let Some(score) = scored.score else { continue };
        if job.follow_up.is_some() || job.placement.parse() != Ok(Placement::GpuPairs) {
            continue;
        }
        let gpus: Vec<u32> = job.ranks.iter().flat_map(|rank| &rank.gpus).copied().collect();
        let Ok(gpus) = gpus.try_into() else { continue };
        let pair = GpuPair { job: at, gpus, score, has_failed: scored.state != JobState::Healthy };
        tests.entry((job.id.test(), job.ranks[0].binding.node)).or_default().push(pair);
    }

    let mut diagnoses = Vec::new();
    for ((_, node), pairs) in tests {
        let failed = pairs.iter().filter(|pair| pair.has_failed);
        for gpu in failed.flat_map(|pair| pair.gpus).collect::<BTreeSet<u32>>() {
            let mut directions =
                [FaultDirection::Both, FaultDirection::Sending, FaultDirection::Receiving]
                    .into_iter();
            let Some(direction) = directions.find(|direction| is_at_fault(gpu, *direction, &pairs))
            else {
                continue;
            };
            let own = || pairs.iter().filter(|pair| pair.partner_of(gpu, direction).is_some());
            let sound = pairs.iter().filter(|pair| !pair.has_failed);
            let with_it = typical_score(own().map(|pair| pair.score));
            let without_it = typical_score(sound.map(|pair| pair.score));
            // Slow links explain a slow collective. Wrong data or an error would not.
            let is_slow = own().all(|pair| pair.score.is_finite());
            let collectives =
                if is_slow { slow_collectives(results, node, gpu) } else { Vec::new() };
            diagnoses.push(Diagnosis {
                part: HardwarePart::Gpu(node, gpu),
                direction,
                suite: jobs[pairs[0].job].suite.clone(),
                jobs: own().map(|pair| pair.job).chain(collectives).collect(),
                is_time: pairs.iter().any(|pair| results.scored_jobs[pair.job].is_time),
                planned_scores: with_it.zip(without_it).map(Into::into),
                retest_scores: None,
                cleared_nodes: Vec::new(),
                from_logs: None,
            });
        }
    }
    diagnoses
}

/// The collectives within `node` that missed a limit, and had `gpu` among their ranks.
fn slow_collectives(results: &RunResults, node: u32, gpu: u32) -> Vec<usize> {
    let is_explained = |job: &Job| {
        catalog::traits(&job.engine).collective.is_some()
            && job.follow_up.is_none()
            && job.ranks.iter().all(|rank| rank.binding.node == node)
            && job.ranks.iter().any(|rank| rank.gpus.contains(&gpu))
    };
    let all = results.record.plan.jobs.iter().zip(results.scored_jobs).enumerate();
    all.filter(|(_, (job, scored))| scored.state == JobState::MissedLimit && is_explained(job))
        .map(|(at, _)| at)
        .collect()
}

fn is_at_fault(gpu: u32, direction: FaultDirection, pairs: &[GpuPair]) -> bool {
    let own = || pairs.iter().filter_map(|pair| Some((pair, pair.partner_of(gpu, direction)?)));
    let does_well_elsewhere = |partner: &u32| {
        let mut sound = pairs.iter().filter(|pair| !pair.has_failed);
        sound.any(|pair| pair.gpus.contains(partner) && !pair.gpus.contains(&gpu))
    };
    let partners: BTreeSet<u32> = own().map(|(_, partner)| partner).collect();
    own().all(|(pair, _)| pair.has_failed)
        && partners.into_iter().filter(does_well_elsewhere).count() >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The GPUs of eight that are at fault, in `direction`, when these pairs fail.
    fn at_fault(direction: FaultDirection, fails: impl Fn([u32; 2]) -> bool) -> Vec<u32> {
        let all = (0..8).flat_map(|from| (0..8).map(move |to| [from, to]));
        let pairs: Vec<GpuPair> = (all.filter(|[from, to]| from != to))
            .map(|gpus| GpuPair { job: 0, gpus, score: 0.0, has_failed: fails(gpus) })
            .collect();
        (0..8).filter(|gpu| is_at_fault(*gpu, direction, &pairs)).collect()
    }

    #[test]
    fn the_gpus_that_all_failures_share_are_named_and_not_their_partners() {
        assert_eq!(at_fault(FaultDirection::Both, |gpus| gpus.contains(&3)), [3]);
        assert_eq!(
            at_fault(FaultDirection::Both, |gpus| gpus.contains(&3) || gpus.contains(&6)),
            [3, 6]
        );
        assert_eq!(at_fault(FaultDirection::Sending, |[from, _]| from == 5), [5]);
        assert_eq!(at_fault(FaultDirection::Both, |[from, _]| from == 5), [0; 0]);
    }

    #[test]
    fn no_gpu_is_named_for_one_path_or_for_all() {
        for direction in [FaultDirection::Both, FaultDirection::Sending, FaultDirection::Receiving]
        {
            assert_eq!(at_fault(direction, |gpus| gpus == [2, 5] || gpus == [5, 2]), [0; 0]);
            assert_eq!(at_fault(direction, |_| true), [0; 0]);
        }
    }
}
