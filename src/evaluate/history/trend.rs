//! The changes in one series, what became of each, and whether its last figure is normal.

use std::ops::{Range, RangeInclusive};

use super::collect::FigureSource;
use super::fit::{FittedSegment, segments};
use super::noise::{SeriesNoise, ValueScale};
use super::output::{ChangeShape, ChangeState, LatestState, relative_shift};
use super::series::JobSeries;
use crate::evaluate::compare::figures::jitter;
use crate::model::Bound;

/// How many runs to each side of its best position a step may really be.
const POSITION_MARGIN: usize = 3;
/// A gain that lasts fewer runs sets no new level, so its end is no loss.
const MIN_LASTING_RUNS: usize = 5;

/// A step or a drift in one series.
#[derive(Clone, Debug)]
pub struct SeriesChange {
    pub shape: ChangeShape,
    pub state: ChangeState,
    /// Indices into the series: the values of a drift, or those at a step's new level.
    pub range: Range<usize>,
    /// The figures before and after.
    pub levels: [f64; 2],
    /// For the worse, or downwards in a metric that has no better direction.
    pub is_loss: bool,
    /// For a step, each index at which it may be, with its log-likelihood against the best one.
    pub positions: Vec<(usize, f64)>,
    /// The index of the value that was back at the level before a loss.
    pub recovered_at: Option<usize>,
}

impl SeriesChange {
    pub fn shift(&self) -> f64 {
        relative_shift(self.levels[0], self.levels[1])
    }
}

pub struct SeriesTrend {
    pub changes: Vec<SeriesChange>,
    pub latest: LatestState,
    /// The figure that the last one is compared with.
    pub usual: f64,
    pub normal_range: [f64; 2],
    /// Indices of the values that a change took away from the series' best lasting level.
    pub off_level: Vec<usize>,
}

/// One series with its fit. All levels are in the units of `scale`.
struct FittedSeries<'a> {
    source: &'a FigureSource,
    scale: ValueScale,
    noise: SeriesNoise,
    min_effect: f64,
    /// With outliers pulled in.
    values: Vec<f64>,
    /// The last value, as it was measured.
    last: f64,
    segments: Vec<FittedSegment>,
}

impl SeriesTrend {
    /// `values` are the figures of `series` on `scale`.
    pub fn of(
        series: &JobSeries,
        source: &FigureSource,
        (scale, values): (ValueScale, &[f64]),
        noise: SeriesNoise,
        min_effect: f64,
    ) -> Self {
        let (last, values) = (values[values.len() - 1], noise.pull_in_outliers(values));
        let in_thresholds: Vec<f64> = values.iter().map(|value| value / noise.threshold).collect();
        let mut segments = segments(&in_thresholds);
        for level in segments.iter_mut().flat_map(|segment| &mut segment.levels) {
            *level *= noise.threshold;
        }
        let fitted = FittedSeries { source, scale, noise, min_effect, values, last, segments };

        let mut changes = fitted.changes();
        fitted.drop_brief_gains(&mut changes);
        fitted.set_states(&mut changes, series.is_current);
        let holding = changes.iter().find(|change| change.state == ChangeState::Holds);
        let usual = holding.map_or(fitted.level_before_last(), |own| scale.value(own.levels[0]));
        let normal = fitted.normal_range(usual);
        let latest = match source.guard {
            _ if holding.is_some() => LatestState::Worse,
            _ if normal.contains(&scale.figure(last)) => LatestState::Normal,
            None => LatestState::Changed,
            Some(_) if fitted.loss(usual, last) > 0.0 => LatestState::Worse,
            Some(_) => LatestState::Better,
        };
        let is_changed = changes.iter().any(|change| change.state != ChangeState::Minor);
        let off_level = if is_changed { fitted.off_level() } else { Vec::new() };
        let normal_range = normal.into_inner().into();
        Self { changes, latest, usual: scale.figure(usual), normal_range, off_level }
    }
}

impl FittedSeries<'_> {
    /// How much worse `to` is than `from`. It is negative for a gain.
    fn loss(&self, from: f64, to: f64) -> f64 {
        if self.source.guard == Some(Bound::Max) { to - from } else { from - to }
    }

    /// The smallest difference from `figure` that matters.
    fn min_difference(&self, figure: f64) -> f64 {
        (self.min_effect * figure.abs()).max(jitter(&self.source.metric))
    }

    fn matters(&self, before: f64, after: f64) -> bool {
        (after - before).abs() > self.min_difference(before)
    }

    /// Whether the means of so many values each are further apart than noise explains.
    fn is_significant(&self, difference: f64, counts: [usize; 2]) -> bool {
        let variance: f64 = counts.iter().map(|count| (*count as f64).recip()).sum();
        difference.abs() > self.noise.threshold * variance.sqrt()
    }

    /// Each change is `Minor` until `set_states`.
    fn changes(&self) -> Vec<SeriesChange> {
        let mut changes: Vec<SeriesChange> = Vec::new();
        for (number, segment) in self.segments.iter().enumerate() {
            let previous = number.checked_sub(1).map(|previous| &self.segments[previous]);
            let (start, to) = (segment.range.start.max(1), segment.levels[1]);
            let (shape, from, positions) = match previous {
                None if segment.slopes() => (ChangeShape::Drift, segment.level_at(0), Vec::new()),
                None => continue,
                Some(_) if segment.slopes() => (ChangeShape::Drift, segment.levels[0], Vec::new()),
                Some(previous) if previous.slopes() => {
                    // The end of a line is known about as well as the mean of a quarter of it.
                    let counts = [previous.range.len() / 4, segment.range.len()];
                    if !self.is_significant(to - previous.levels[1], counts) {
                        continue;
                    }
                    (ChangeShape::Step, previous.levels[1], vec![(start, 0.0)])
                }
                Some(previous) => {
                    (ChangeShape::Step, previous.levels[1], self.positions(previous, segment))
                }
            };
            let change = SeriesChange {
                shape,
                state: ChangeState::Minor,
                range: start..segment.range.end,
                levels: [from, to].map(|level| self.scale.figure(level)),
                is_loss: self.loss(from, to) > 0.0,
                positions,
                recovered_at: None,
            };
            match changes.last_mut() {
                // A drift that bends is fitted as several slopes.
                Some(last)
                    if [last.shape, shape] == [ChangeShape::Drift; 2]
                        && (last.range.end, last.is_loss) == (start, change.is_loss) =>
                {
                    (last.range.end, last.levels[1]) = (change.range.end, change.levels[1]);
                }
                _ => changes.push(change),
            }
        }
        changes
    }

    fn positions(&self, before: &FittedSegment, after: &FittedSegment) -> Vec<(usize, f64)> {
        let best = after.range.start;
        let first = best.saturating_sub(POSITION_MARGIN).max(before.range.start + 1);
        let last = (best + POSITION_MARGIN).min(after.range.end - 1);
        // How much likelier the value is at the level after the step than at the one before.
        let evidence = |value: &f64| {
            let [from, to] = [before, after].map(|own| (value - own.levels[1]).powi(2));
            (from - to) / (2.0 * self.noise.deviation.powi(2))
        };
        let likelihood = |index: usize| match index < best {
            true => self.values[index..best].iter().map(evidence).sum::<f64>(),
            false => -self.values[best..index].iter().map(evidence).sum::<f64>(),
        };
        let likelihood = |index: usize| (index, likelihood(index).min(0.0));
        (first..=last).map(likelihood).collect()
    }

    /// Removes each gain of a few runs, with the step back from it.
    fn drop_brief_gains(&self, changes: &mut Vec<SeriesChange>) {
        let is_brief_gain = |pair: &[SeriesChange]| {
            let [before, peak] = pair[0].levels.map(|figure| self.scale.value(figure));
            let after = self.scale.value(pair[1].levels[1]);
            let counts = [pair[0].range.start, pair[1].range.len()];
            self.source.guard.is_some()
                && self.loss(before, peak) < 0.0
                && pair[1].is_loss
                && pair[1].range.start - pair[0].range.start < MIN_LASTING_RUNS
                && !self.is_significant(after - before, counts)
        };
        while let Some(first) = changes.windows(2).position(is_brief_gain) {
            changes.drain(first..first + 2);
        }
    }

    fn set_states(&self, changes: &mut [SeriesChange], is_current: bool) {
        // Small losses add up, so each is measured from before the minor ones that lead to it.
        let mut level_before_minor_losses = None;
        for change in changes {
            let [own_before, after] = change.levels;
            let before = level_before_minor_losses.take().filter(|_| change.is_loss);
            let before = before.unwrap_or(own_before);
            change.state = if !self.matters(before, after) {
                level_before_minor_losses = change.is_loss.then_some(before);
                ChangeState::Minor
            } else if self.source.guard.is_none() {
                ChangeState::Changed
            } else if !change.is_loss {
                ChangeState::Improved
            } else {
                change.recovered_at = self.recovery(change, self.scale.value(before));
                match change.recovered_at {
                    Some(_) => ChangeState::Recovered,
                    None if is_current => ChangeState::Holds,
                    None => ChangeState::Unmeasured,
                }
            };
        }
    }

    /// The index at which the series is first back at `before`, as far as the noise lets one tell.
    fn recovery(&self, loss: &SeriesChange, before: f64) -> Option<usize> {
        let after = self.scale.value(loss.levels[1]);
        let is_back = |level: f64, count: usize| {
            let remaining = self.loss(before, level);
            let is_close = !self.matters(self.scale.figure(before), self.scale.figure(level))
                || !self.is_significant(remaining, [loss.range.start, count]);
            remaining <= 0.0 || is_close && remaining < self.loss(before, after) / 2.0
        };
        let mut later = self.segments.iter().filter(|own| own.range.start >= loss.range.end);
        if let Some(segment) = later.find(|own| is_back(own.levels[1], own.range.len())) {
            return Some(if segment.slopes() {
                segment.range.end - 1
            } else {
                segment.range.start
            });
        }
        // A repair shows in the last run before the fit can call it a step.
        let has_jumped = self.loss(self.last, self.level_before_last()) > self.noise.threshold;
        (has_jumped && is_back(self.last, 1)).then_some(self.values.len() - 1)
    }

    /// The level that the runs before the last one lead to expect of it.
    fn level_before_last(&self) -> f64 {
        let segment = &self.segments[self.segments.len() - 1];
        let (count, level) = (segment.range.len() as f64, segment.levels[1]);
        match segment.range.len() {
            _ if segment.slopes() => level,
            1 => self.segments[self.segments.len() - 2].levels[1],
            _ => (level * count - self.values[self.values.len() - 1]) / (count - 1.0),
        }
    }

    /// In figures.
    fn normal_range(&self, usual: f64) -> RangeInclusive<f64> {
        let reach = self.noise.threshold * (1.0 + (self.values.len() as f64).recip()).sqrt();
        let [low, middle, high] =
            [usual - reach, usual, usual + reach].map(|value| self.scale.figure(value));
        let at_least = self.min_difference(middle);
        low.min(middle - at_least)..=high.max(middle + at_least)
    }

    fn off_level(&self) -> Vec<usize> {
        let lasting = self.segments.iter().filter(|own| own.range.len() >= MIN_LASTING_RUNS);
        let better = |a: f64, b: f64| if self.loss(a, b) < 0.0 { b } else { a };
        let best = lasting.map(|own| own.levels[1]).fold(self.segments[0].level_at(0), better);
        let is_off = |level: f64| {
            self.matters(self.scale.figure(best), self.scale.figure(level))
                && (level - best).abs() > self.noise.deviation
        };
        let mut indices = Vec::new();
        for segment in &self.segments {
            indices.extend(segment.range.clone().filter(|index| is_off(segment.level_at(*index))));
        }
        indices
    }
}
