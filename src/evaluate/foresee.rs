//! What is certain of a job before it runs.

use super::job::judge_imagined;
use super::limits::planned_limits;
use crate::catalog;
use crate::model::{Bound, Job, Measurement, Metric, Reading, RunRecord, Verdict};

/// The verdict and its reason, for a job that no result could pass. It is judged as if it had
/// measured just what its limits ask for, so that the rules of a real run decide.
pub fn foresee(record: &RunRecord, job: &Job) -> Option<(Verdict, String)> {
    let plan = &record.plan;
    let can_fail_to_pass =
        plan.require_limits || !plan.fail_on.is_empty() || plan.holds_to_a_limit(job);
    if job.blocked.is_some() || !can_fail_to_pass {
        return None;
    }
    let limits = planned_limits(record, job);
    let limit_values = |name: &str, bound: Bound| -> Vec<f64> {
        let own = limits.iter().filter(|limit| *limit.metric == *name && limit.bound == bound);
        own.filter(|limit| limit.decides).filter_map(|limit| limit.value).collect()
    };
    let best_case = |info: catalog::MetricInfo| {
        let floor = limit_values(&info.name, Bound::Min).into_iter().reduce(f64::max);
        let value = floor.unwrap_or_else(|| {
            limit_values(&info.name, Bound::Max).into_iter().fold(1.0, f64::min)
        });
        (info.name.to_string(), Metric::single(value, info.dimension))
    };
    let known = catalog::engine(&job.engine).ok()?.metrics_of(&job.params);
    let metrics = known.into_iter().map(best_case).collect();
    let reading = Reading { metrics, verified: true, ..Reading::default() };
    let judged = judge_imagined(record, job, Measurement { reading, ..Measurement::default() });
    match judged.verdict {
        Verdict::Fail if judged.limits.iter().any(|limit| limit.fails()) => {
            Some((Verdict::Fail, format!("its limits contradict each other: {}", judged.reason)))
        }
        Verdict::Fail | Verdict::Error => Some((judged.verdict, judged.reason)),
        Verdict::Pass | Verdict::Skip => None,
    }
}
