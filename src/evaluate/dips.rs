//! What the neighbouring sizes of a sweep show: a dip, or a rate that has not levelled off.

use std::collections::HashMap;
use std::fmt;

use super::job::Assessment;
use crate::model::{Bound, Bytes, Code, Dimension, Finding, Job, Notation, Rate, RunRecord};

/// A size dips below this share of its slower neighbour. NCCL's changes of protocol stay above it.
const SWEEP_SHARE: f64 = 0.6;

/// A rate that grows as this power of the size, or faster, is set by the time that a call takes.
const LATENCY_BOUND_GROWTH: f64 = 0.6;
/// Above this size, such growth is a stall, and no normal latency.
const MAX_LATENCY_BOUND: Bytes = Bytes(64 << 20);

struct SweepPoint {
    size: Bytes,
    rate: Rate,
    /// Its position in the run.
    job: usize,
    notation: Notation,
}

impl SweepPoint {
    fn of(position: usize, job: &Job, assessment: &Assessment) -> Option<Self> {
        let metrics = assessment.metrics();
        let rate = metrics.get("busbw").or(metrics.get("bandwidth"))?;
        let is_in_a_sweep = job.id.has_size_axis() && job.follow_up.is_none();
        let (size, notation) = (job.params.size()?, job.notation("", Dimension::Rate));
        let point = Self { size, rate: Rate(rate.value), job: position, notation };
        (is_in_a_sweep && rate.unit == Dimension::Rate && rate.value > 0.0).then_some(point)
    }
}

impl fmt::Display for SweepPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.notation.show(self.rate.0), self.size.rounded())
    }
}

/// Adds `dip` to each job that is far slower than the sizes on both sides of it.
pub fn mark_dips(record: &RunRecord, assessments: &mut [Assessment]) {
    let mut sweeps: HashMap<_, Vec<SweepPoint>> = HashMap::new();
    for (position, (job, assessment)) in record.plan.jobs.iter().zip(&*assessments).enumerate() {
        if let Some(point) = SweepPoint::of(position, job, assessment) {
            let sweep = (job.id.suite(), job.id.axes_but_size(), job.id.place());
            sweeps.entry(sweep).or_default().push(point);
        }
    }
    for mut points in sweeps.into_values() {
        points.sort_by_key(|point| point.size.0);
        for pair in points.array_windows() {
            mark_latency_bound(pair, assessments);
        }
        for [before, point, after] in points.array_windows() {
            let job = &mut assessments[point.job];
            let dips = point.rate.0 < SWEEP_SHARE * before.rate.0.min(after.rate.0);
            if dips && !job.has_finding(Code::Dip) {
                let message = format!("{point} lies between {before} and {after}");
                job.add_finding(Finding::with_usual_fix(Code::Dip, message));
            }
        }
    }
}

/// Explains a missed floor that two sizes share. One that was set for a size knows its latency.
fn mark_latency_bound([smaller, larger]: &[SweepPoint; 2], assessments: &mut [Assessment]) {
    let growth = (larger.rate.0 / smaller.rate.0).log(larger.size.0 as f64 / smaller.size.0 as f64);
    let floors = |point: &SweepPoint| {
        let all = assessments[point.job].limits().iter();
        all.filter(|limit| limit.bound == Bound::Min && limit.unit == Dimension::Rate)
    };
    let misses_a_shared_floor = |own: &SweepPoint, other: &SweepPoint| {
        floors(own)
            .any(|limit| limit.fails() && floors(other).any(|same| same.value == limit.value))
    };
    if growth < LATENCY_BOUND_GROWTH || larger.size.0 > MAX_LATENCY_BOUND.0 {
        return;
    }
    let missed = [(smaller, larger), (larger, smaller)]
        .map(|(own, other)| misses_a_shared_floor(own, other).then_some(own.job));
    for job in missed.into_iter().flatten() {
        if !assessments[job].has_finding(Code::LatencyBound) {
            let message = format!(
                "the size is likely too small to reach the limit: the rate still grows, from {smaller} to {larger}"
            );
            assessments[job].add_finding(Finding::with_usual_fix(Code::LatencyBound, message));
        }
    }
}
