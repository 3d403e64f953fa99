//! Cuts a series into level and sloping segments, by penalised least squares.
//!
//! This is optimal partitioning. Values are in units of the series'
//! threshold, so a cut costs 1 and is made only where the change is significant.

use std::ops::Range;

/// The cost of a slope beyond that of a cut, so that a step is the answer where both fit.
const SLOPE_COST: f64 = 0.3;
/// A change over fewer runs is one step or several.
const MIN_SLOPE_RUNS: usize = 4;
/// A series needs no search if no stretch of it gains this much as a segment of its own.
const MIN_PROMISING_GAIN: f64 = 0.5;

#[derive(Clone, Debug, PartialEq)]
pub struct FittedSegment {
    /// Indices into the series.
    pub range: Range<usize>,
    /// The level just before its first value, and at its last. They are equal unless it slopes.
    pub levels: [f64; 2],
}

impl FittedSegment {
    pub fn slopes(&self) -> bool {
        self.levels[0] != self.levels[1]
    }

    pub fn level_at(&self, index: usize) -> f64 {
        let share = (index + 1 - self.range.start) as f64 / self.range.len() as f64;
        self.levels[0] + share * (self.levels[1] - self.levels[0])
    }
}

/// The segments, in order. Only the last can be a single value.
pub fn segments(values: &[f64]) -> Vec<FittedSegment> {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let centred: Vec<f64> = values.iter().map(|value| value - mean).collect();
    let mut found = match is_promising(&centred) {
        true => partition(&centred),
        false => vec![FittedSegment { range: 0..values.len(), levels: [0.0; 2] }],
    };
    found.iter_mut().flat_map(|segment| &mut segment.levels).for_each(|level| *level += mean);
    found
}

/// Looks at each start of the series, and at each stretch whose length is a power of two. Most
/// series are flat, and this spares them a search that is quadratic in the number of runs.
fn is_promising(centred: &[f64]) -> bool {
    let count = centred.len();
    let mut sums = vec![0.0];
    for value in centred {
        sums.push(sums[sums.len() - 1] + value);
    }
    let gains_enough = |start: usize, length: usize| {
        let sum = sums[start + length] - sums[start];
        sum * sum * count as f64 > MIN_PROMISING_GAIN * (length * (count - length)) as f64
    };
    let mut lengths = (0..).map(|power| 1 << power).take_while(|length| *length < count);
    (1..count).any(|length| gains_enough(0, length))
        || lengths.any(|length| (1..=count - length).any(|start| gains_enough(start, length)))
}

/// Sums over a stretch of values, which grows towards the start of the series.
#[derive(Default)]
struct StretchSums {
    count: f64,
    sum: f64,
    squares: f64,
    /// Of each value times its position in the stretch, counted from 1.
    weighted: f64,
}

impl StretchSums {
    fn prepend(&mut self, value: f64) {
        self.count += 1.0;
        self.sum += value;
        self.squares += value * value;
        self.weighted += self.sum;
    }

    /// Each fit gives its squared error and its levels.
    fn level(&self) -> (f64, [f64; 2]) {
        let mean = self.sum / self.count;
        (self.squares - self.sum * mean, [mean; 2])
    }

    fn slope_from(&self, level: f64) -> (f64, [f64; 2]) {
        let positions = self.count * (self.count + 1.0) / 2.0;
        let position_squares = positions * (2.0 * self.count + 1.0) / 3.0;
        let covariance = self.weighted - level * positions;
        let slope = covariance / position_squares;
        let error = self.squares - 2.0 * level * self.sum + self.count * level * level;
        (error - slope * covariance, [level, level + slope * self.count])
    }

    fn free_slope(&self) -> (f64, [f64; 2]) {
        let ((error, [mean, _]), middle) = (self.level(), (self.count + 1.0) / 2.0);
        let covariance = self.weighted - middle * self.sum;
        let slope = covariance / (self.count * (self.count * self.count - 1.0) / 12.0);
        (error - slope * covariance, [mean - slope * middle, mean + slope * (middle - 1.0)])
    }
}

fn partition(values: &[f64]) -> Vec<FittedSegment> {
    // For each number of values, the lowest cost of fitting that many, and the last segment then.
    let mut best = vec![(0.0, FittedSegment { range: 0..0, levels: [0.0; 2] })];
    for end in 1..=values.len() {
        let (mut sums, mut choice) = (StretchSums::default(), (f64::INFINITY, best[0].1.clone()));
        for start in (0..end).rev() {
            sums.prepend(values[start]);
            let (cost_before, previous) = &best[start];
            let mut consider = |(error, levels): (f64, [f64; 2]), penalty: f64| {
                let cost = cost_before + error + penalty;
                if cost < choice.0 {
                    choice = (cost, FittedSegment { range: start..end, levels });
                }
            };
            if end - start > 1 || end == values.len() {
                // Real noise has long tails, which the mean of a few runs does not average away.
                let for_shortness = 2.0 / (sums.count * sums.count);
                consider(sums.level(), 1.0 + for_shortness);
            }
            if end - start >= MIN_SLOPE_RUNS {
                match start {
                    0 => consider(sums.free_slope(), 2.0 + SLOPE_COST),
                    _ => consider(sums.slope_from(previous.levels[1]), 1.0 + SLOPE_COST),
                }
            }
        }
        best.push(choice);
    }
    let (mut found, mut end) = (Vec::new(), values.len());
    while end > 0 {
        found.push(best[end].1.clone());
        end = best[end].1.range.start;
    }
    found.reverse();
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn assert_fits(values: &[f64], ranges: &[Range<usize>]) {
        let found = segments(values);
        assert_eq!(found.iter().map(|own| own.range.clone()).collect::<Vec<_>>(), ranges);
        for segment in &found {
            for index in segment.range.clone() {
                assert!((segment.level_at(index) - values[index]).abs() < 1e-6, "{found:?}");
            }
        }
    }

    #[test]
    fn levels_and_slopes_without_noise_are_fitted_exactly() {
        assert_fits(&[7.0, 7.0, 7.0, 2.0, 2.0, 7.0, 7.0, 0.0], &[0..3, 3..5, 5..7, 7..8]);
        let line: Vec<f64> = (0..9).map(|index| 50.0 - 3.0 * f64::from(index)).collect();
        assert_fits(&line, std::slice::from_ref(&(0..9)));
        assert_fits(&[5.0, 5.0, 5.0, 5.0, 0.0, -5.0, -10.0, -15.0, 9.0, 9.0], &[0..4, 4..8, 8..10]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn the_segments_cover_the_series_and_the_shortcut_loses_no_single_step(
            noise in prop::collection::vec(-0.3..0.3f64, 3..40),
            step in -2.0..2.0f64,
            share in 0.0..1.0f64,
        ) {
            let at = (share * noise.len() as f64) as usize;
            let shifted = |(index, own): (usize, &f64)| own + if index < at { 0.0 } else { step };
            let values: Vec<f64> = noise.iter().enumerate().map(shifted).collect();
            let found = segments(&values);
            let covered: Vec<usize> = found.iter().flat_map(|own| own.range.clone()).collect();
            prop_assert_eq!(covered, (0..values.len()).collect::<Vec<_>>());
            prop_assert_eq!(found.len(), partition(&values).len());
        }
    }
}
