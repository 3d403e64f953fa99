//! The figures that stand for all the attempts at a job.

use crate::catalog::MetricInfo;
use crate::model::stats::middle_item;
use crate::model::{Bound, JudgedLimit, Measurement, Metric, Metrics};

/// For each metric, the median attempt, or the worse of the two middle ones. A limit says which is
/// worse; without one, the metric itself does.
pub fn medians(attempts: &[Measurement], known: &[MetricInfo], limits: &[JudgedLimit]) -> Metrics {
    let Some(first_attempt) = attempts.first() else { return Metrics::default() };
    let of_metric = |(name, first): (&String, &Metric)| {
        let by_limit = limits.iter().find(|limit| *limit.metric == **name).map(|limit| limit.bound);
        let by_catalog = || known.iter().find(|info| *info.name == **name)?.guard;
        let bound = by_limit.or_else(by_catalog).or(Bound::guarding(first.unit));
        let middle = deciding_attempt(attempts, name, bound.unwrap_or(Bound::Min)).unwrap_or(first);
        (name.clone(), middle.clone())
    };
    first_attempt.reading.metrics.iter().map(of_metric).collect()
}

/// Where a metric is limited on both sides, each side has a median of its own. This widens the
/// metric's extremes to take in both, so that each limit meets the one that is worse for it.
pub fn cover_both_sides(attempts: &[Measurement], limits: &[JudgedLimit], metrics: &mut Metrics) {
    for limit in limits {
        let middle = deciding_attempt(attempts, &limit.metric, limit.bound);
        let Some((metric, middle)) = metrics.get_mut(&limit.metric).zip(middle) else { continue };
        let figure = middle.against(limit.bound);
        if !limit.bound.holds(figure, metric.against(limit.bound)) {
            let [low, high] = metric.extremes.unwrap_or([metric.value; 2]);
            metric.extremes = Some([low.min(figure), high.max(figure)]);
        }
    }
}

/// The figure of the middle attempt, or of the two in the middle the one that is worse for `bound`.
fn deciding_attempt<'a>(
    attempts: &'a [Measurement],
    name: &str,
    bound: Bound,
) -> Option<&'a Metric> {
    let figures = attempts.iter().filter_map(|attempt| attempt.reading.metrics.get(name));
    let worst_first = |a: &&Metric, b: &&Metric| match bound {
        Bound::Min => a.against(bound).total_cmp(&b.against(bound)),
        Bound::Max => b.against(bound).total_cmp(&a.against(bound)),
    };
    middle_item(figures, worst_first)
}

/// Whether every attempt without an error has a finite figure in the unit of `limit`. A figure that
/// is missing or unreadable in one attempt might have been the one to decide.
pub fn are_readable(attempts: &[Measurement], limit: &JudgedLimit) -> bool {
    let sound = attempts.iter().filter(|attempt| attempt.error.is_none());
    let mut figures = sound.map(|attempt| attempt.reading.metrics.get(&limit.metric));
    // A soak's dip, for one, is worked out afterwards and is in no attempt.
    figures.clone().all(|figure| figure.is_none())
        || figures.all(|figure| figure.is_some_and(|own| own.unit == limit.unit && is_finite(own)))
}

pub fn is_finite(metric: &Metric) -> bool {
    let mut others = metric.extremes.iter().flatten().chain(&metric.values);
    metric.value.is_finite() && others.all(|value| value.is_finite())
}
