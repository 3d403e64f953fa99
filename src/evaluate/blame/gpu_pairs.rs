//! The GPU that the failed pairs of one node's GPUs have in common.

use std::collections::{BTreeMap, BTreeSet};

use super::Evidence;
use super::outcome::{State, typical_score};
use super::part::{Part, Way};

use super::tell::Charge;
use crate::catalog::placement::Placement;

struct GpuPair {
    job: usize,
    /// The sender first.
    gpus: [u32; 2],
    score: f64,
    has_failed: bool,
}

impl GpuPair {
    /// The other GPU, if `gpu` takes part in this direction.
    fn partner_of(&self, gpu: u32, way: Way) -> Option<u32> {
        let side = self.gpus.iter().position(|own| *own == gpu)?;
        way.covers(side).then(|| self.gpus[1 - side])
    }
}

/// A charge for each GPU that fails with several partners, all of which do well with others.
pub fn charges(evidence: &Evidence) -> Vec<Charge> {
    let jobs = &evidence.record.plan.jobs;
    let mut tests: BTreeMap<(&str, u32), Vec<GpuPair>> = BTreeMap::new();
    for (at, (job, outcome)) in jobs.iter().zip(evidence.outcomes).enumerate() {
        let Some(score) = outcome.score else { continue };
        if job.follow_up.is_some() || job.placement.parse() != Ok(Placement::GpuPairs) {
            continue;
        }
        let gpus: Vec<u32> = job.ranks.iter().flat_map(|rank| &rank.gpus).copied().collect();
        let Ok(gpus) = gpus.try_into() else { continue };
        let pair = GpuPair { job: at, gpus, score, has_failed: outcome.state != State::Sound };
        tests.entry((job.id.test(), job.ranks[0].binding.node)).or_default().push(pair);
    }

    let mut charges = Vec::new();
    for ((_, node), pairs) in tests {
        let failed = pairs.iter().filter(|pair| pair.has_failed);
        for gpu in failed.flat_map(|pair| pair.gpus).collect::<BTreeSet<u32>>() {
            let mut ways = [Way::Both, Way::Sending, Way::Receiving].into_iter();
            let Some(way) = ways.find(|way| is_at_fault(gpu, *way, &pairs)) else { continue };
            let own = || pairs.iter().filter(|pair| pair.partner_of(gpu, way).is_some());
            let sound = pairs.iter().filter(|pair| !pair.has_failed);
            let with_it = typical_score(own().map(|pair| pair.score));
            let without_it = typical_score(sound.map(|pair| pair.score));
            charges.push(Charge {
                part: Part::Gpu(node, gpu),
                way,
                suite: jobs[pairs[0].job].suite.clone(),
                jobs: own().map(|pair| pair.job).collect(),
                is_time: pairs.iter().any(|pair| evidence.outcomes[pair.job].is_time),
                in_pairs: with_it.zip(without_it).map(Into::into),
                alone: None,
            });
        }
    }
    charges
}

fn is_at_fault(gpu: u32, way: Way, pairs: &[GpuPair]) -> bool {
    let own = || pairs.iter().filter_map(|pair| Some((pair, pair.partner_of(gpu, way)?)));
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

    /// The GPUs of eight that are at fault, in `way`, when these pairs fail.
    fn at_fault(way: Way, fails: impl Fn([u32; 2]) -> bool) -> Vec<u32> {
        let all = (0..8).flat_map(|from| (0..8).map(move |to| [from, to]));
        let pairs: Vec<GpuPair> = (all.filter(|[from, to]| from != to))
            .map(|gpus| GpuPair { job: 0, gpus, score: 0.0, has_failed: fails(gpus) })
            .collect();
        (0..8).filter(|gpu| is_at_fault(*gpu, way, &pairs)).collect()
    }

    #[test]
    fn the_gpus_that_all_failures_share_are_named_and_not_their_partners() {
        assert_eq!(at_fault(Way::Both, |gpus| gpus.contains(&3)), [3]);
        assert_eq!(at_fault(Way::Both, |gpus| gpus.contains(&3) || gpus.contains(&6)), [3, 6]);
        assert_eq!(at_fault(Way::Sending, |[from, _]| from == 5), [5]);
        assert_eq!(at_fault(Way::Both, |[from, _]| from == 5), [0; 0]);
    }

    #[test]
    fn no_gpu_is_named_for_one_path_or_for_all() {
        for way in [Way::Both, Way::Sending, Way::Receiving] {
            assert_eq!(at_fault(way, |gpus| gpus == [2, 5] || gpus == [5, 2]), [0; 0]);
            assert_eq!(at_fault(way, |_| true), [0; 0]);
        }
    }
}
