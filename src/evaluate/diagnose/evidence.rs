//! What the rules about one job look at.

use crate::catalog;
use crate::model::{
    EngineError, EngineErrorKind, Finding, Job, JudgedLimit, Measurement, Metrics, Node, Observed,
    Rank, Rate, RunRecord, Soak,
};

/// All that is known of one job.
pub struct Evidence<'a> {
    pub record: &'a RunRecord,
    pub job: &'a Job,
    pub attempts: &'a [Measurement],
    /// For each metric, the median attempt.
    pub metrics: &'a Metrics,
    pub peak: Option<Rate>,
    pub limits: &'a [JudgedLimit],
    pub soak: Option<&'a Soak>,
    /// What the earlier rules found.
    pub findings: Vec<Finding>,
}

impl<'a> Evidence<'a> {
    pub(super) fn error(
        &self,
        kind: EngineErrorKind,
    ) -> Option<(&'a Measurement, &'a EngineError)> {
        self.attempts.iter().find_map(|attempt| {
            Some((attempt, attempt.error.as_ref().filter(|error| error.kind == kind)?))
        })
    }

    pub(super) fn was_measured(&self) -> bool {
        !self.metrics.is_empty()
    }

    /// Whether its `size` rounds down to nothing.
    pub fn moved_no_data(&self) -> bool {
        (catalog::traits(&self.job.engine).moves_nothing)(&self.job.params)
    }

    pub(super) fn missed_a_limit(&self) -> bool {
        self.limits.iter().any(|limit| limit.fails())
    }

    /// A rank and its node.
    pub(super) fn rank(&self, at: usize) -> Option<(&'a Rank, &'a Node)> {
        let rank = self.job.ranks.get(at)?;
        Some((rank, self.record.inventory.nodes.get(rank.binding.node as usize)?))
    }

    /// What was seen around each rank, in every attempt.
    pub(super) fn observed(&self) -> impl Iterator<Item = (&'a Rank, &'a Node, &'a Observed)> {
        let all = self.attempts.iter().flat_map(|attempt| attempt.observed.iter().enumerate());
        all.filter_map(|(at, seen)| self.rank(at).map(|(rank, node)| (rank, node, seen)))
    }

    /// Each rank, by number, with its node.
    pub(super) fn ranks(&self) -> impl Iterator<Item = (usize, &'a Rank, &'a Node)> {
        (0..self.job.ranks.len())
            .filter_map(|at| self.rank(at).map(|(rank, node)| (at, rank, node)))
    }
}

pub fn spans_nodes(job: &Job) -> bool {
    job.ranks.iter().any(|rank| rank.binding.node != job.ranks[0].binding.node)
}

/// Whether all of a job's bytes stay in GPU memory or on NVLinks.
pub fn stays_on_gpus(job: &Job) -> bool {
    use crate::model::Medium::{GpuMemory, Nvlink};
    let legs = &job.route.legs;
    !legs.is_empty() && legs.iter().all(|leg| matches!(leg.medium, GpuMemory | Nvlink))
}
