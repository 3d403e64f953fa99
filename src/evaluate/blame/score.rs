//! What blame needs to know of a judged job.

use crate::catalog::command::WALL_TIME;
use crate::evaluate::job::Assessment;
use crate::model::stats::{highest_first, middle_item};
use crate::model::{Bound, Code, Dimension, EngineErrorKind, Job, Measurement};

/// A difference of scores that is never noise: one figure is a third of the other.
pub const GROSS_LOSS: f64 = 1.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    /// It was skipped, could not run, or has not finished.
    #[default]
    Absent,
    /// It missed no limit.
    Healthy,
    MissedLimit,
    /// It hung, or its data arrived wrong.
    HungOrWrongData,
    /// It ended in another error.
    Erred,
}

/// Figures are held as scores: logarithms, in which more is better for a rate and a time alike.
#[derive(Clone, Copy, Debug, Default)]
pub struct ScoredJob {
    pub state: JobState,
    /// Of the leading metric. Minus infinity for a job that broke.
    pub score: Option<f64>,
    /// The score that its strictest limit on that metric asks for.
    pub limit_score: Option<f64>,
    pub is_time: bool,
    pub is_cache_resident: bool,
    /// Of one attempt.
    pub seconds: f64,
}

impl ScoredJob {
    /// Of `attempts`, only those with an error or wrong data are needed.
    pub fn of(job: &Assessment, attempts: &[Measurement]) -> Self {
        let Some(seconds) = job.seconds_per_attempt() else { return Self::default() };
        let error = attempts.iter().find_map(|attempt| Some(attempt.error.as_ref()?.kind));
        let is_wrong = attempts.iter().any(|attempt| attempt.reading.mismatch.is_some());
        if is_wrong || error.is_some() {
            let is_stuck = is_wrong || error == Some(EngineErrorKind::Hung);
            let state = if is_stuck { JobState::HungOrWrongData } else { JobState::Erred };
            return Self { state, score: Some(f64::NEG_INFINITY), seconds, ..Self::default() };
        }
        let missed_limit = job.limits().iter().any(|limit| limit.fails());
        let mut scored = Self {
            state: if missed_limit { JobState::MissedLimit } else { JobState::Healthy },
            is_cache_resident: job.has_finding(Code::CacheResident),
            seconds,
            ..Self::default()
        };
        // How long a program took says nothing of a link.
        let leading = job.leading_metric().filter(|(name, _)| *name != WALL_TIME);
        let Some((name, metric)) = leading else { return scored };
        let Some(guard) = Bound::guarding(metric.unit) else { return scored };
        scored.is_time = guard == Bound::Max;
        let score = |value: f64| if guard == Bound::Max { -value.ln() } else { value.ln() };
        scored.score = Some(score(metric.value)).filter(|score| *score < f64::INFINITY);
        scored.limit_score = (job.limits().iter())
            .filter(|limit| limit.decides && *limit.metric == *name && limit.bound == guard)
            .filter_map(|limit| limit.held.and(limit.value))
            .map(score)
            .reduce(f64::max);
        scored
    }

    pub fn is_broken(&self) -> bool {
        matches!(self.state, JobState::HungOrWrongData | JobState::Erred)
    }

    pub fn is_measured(&self) -> bool {
        matches!(self.state, JobState::Healthy | JobState::MissedLimit)
    }
}

/// The figure that a score stands for, in the unit of the limits of `job`.
pub fn show_score(score: f64, is_time: bool, job: Option<&Job>) -> String {
    let notation = |unit: Dimension| job.map_or(unit.into(), |job| job.notation("", unit));
    match is_time {
        _ if score == f64::NEG_INFINITY => "no result".into(),
        true => notation(Dimension::Time).show((-score).exp()),
        false => notation(Dimension::Rate).show(score.exp()),
    }
}

/// The smallest loss that is worth naming without a limit: 8% of a rate, or a doubled time, since a
/// few more switches on a healthy path add half to its latency.
pub fn min_loss(is_time: bool) -> f64 {
    if is_time { 2f64.ln() } else { -(0.92f64.ln()) }
}

/// The value that `share` of them lie below.
pub fn quantile(mut values: Vec<f64>, share: f64) -> Option<f64> {
    let at = ((values.len() as f64 * share) as usize).min(values.len().checked_sub(1)?);
    Some(*values.select_nth_unstable_by(at, f64::total_cmp).1)
}

/// The middle score. Of two it is the better, so that it is a healthy one even if half are not.
pub fn typical_score(scores: impl IntoIterator<Item = f64>) -> Option<f64> {
    middle_item(scores, highest_first)
}
