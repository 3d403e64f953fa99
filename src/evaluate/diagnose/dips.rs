//! One size of a sweep far below its neighbours.

use std::collections::HashMap;

use super::usual;
use crate::model::{Bytes, Code, Dimension, JudgedJob, RunRecord};

/// A size dips below this share of its slower neighbour. NCCL's changes of protocol stay above it.
const SWEEP_SHARE: f64 = 0.6;

struct Point {
    size: f64,
    rate: f64,
    job: usize,
}

/// Adds `dip` to each job that is far slower than the sizes on both sides of it.
pub fn mark_dips(record: &RunRecord, jobs: &mut [JudgedJob]) {
    let mut sweeps: HashMap<_, Vec<Point>> = HashMap::new();
    for (at, job) in jobs.iter().enumerate() {
        if record.plan.jobs[at].follow_up.is_some() {
            continue;
        }
        let point = || {
            let rate = job.metrics.get("busbw").or(job.metrics.get("bandwidth"))?;
            let point = Point { size: job.params.size()?.0 as f64, rate: rate.value, job: at };
            (rate.unit == Dimension::Rate && rate.value > 0.0).then_some(point)
        };
        if let Some(point) = point().filter(|_| job.id.has_size_axis()) {
            let sweep = (job.id.suite(), job.id.axes_but_size(), job.id.place());
            sweeps.entry(sweep).or_default().push(point);
        }
    }
    let mut dips = Vec::new();
    for mut points in sweeps.into_values() {
        points.sort_by(|a, b| a.size.total_cmp(&b.size));
        for [before, point, after] in points.array_windows() {
            if point.rate < SWEEP_SHARE * before.rate.min(after.rate) {
                let show = |point: &Point| {
                    format!(
                        "{} at {}",
                        Dimension::Rate.show(point.rate),
                        Bytes(point.size as u64).rounded()
                    )
                };
                let message =
                    format!("{} lies between {} and {}", show(point), show(before), show(after));
                dips.push((point.job, usual(Code::Dip, message)));
            }
        }
    }
    for (at, dip) in dips {
        if jobs[at].findings.iter().all(|finding| finding.code != Code::Dip) {
            jobs[at].findings.push(dip);
        }
    }
}
