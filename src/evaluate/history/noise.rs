//! How much a series moves from run to run when nothing changes.
//!
//! The estimate comes from the differences between neighbouring runs, of which a step spoils only
//! one. The places that ran one test share what they know, as far as they turn out to be alike.

use std::f64::consts::SQRT_2;

use crate::evaluate::compare::stats::Critical;
use crate::model::stats::median;

/// Figures that are printed with few digits can agree exactly, which is no proof of no noise.
const MIN_DEVIATION: f64 = 5e-5;
/// A difference of more robust standard deviations than this is a step or an outlier.
const MAX_NOISE_DEVIATIONS: f64 = 4.5;
/// The most degrees of freedom that a series borrows from the other places of its test.
const MAX_BORROWED: f64 = 100.0;
/// A series with this many times the typical variance is not like the others.
const UNLIKE_RATIO: f64 = 3.0;
/// An outlier counts for no more than this many standard deviations from its neighbours.
const MAX_OUTLIER_DEVIATIONS: f64 = 3.0;
/// Up to this many times the test's usual outlier, an odd run is taken for one more of them.
const OUTLIER_MARGIN: f64 = 1.5;
const MAX_CORRELATION: f64 = 0.8;
/// However few the runs, no threshold is under this many standard deviations.
const MIN_THRESHOLD_DEVIATIONS: f64 = 5.0;

/// Maps figures to values in which a shift of 1% is about 0.01 at any level.
#[derive(Clone, Copy)]
pub enum ValueScale {
    Logarithmic,
    /// Shares of this size, for a series that reaches zero or goes below it.
    Linear(f64),
}

impl ValueScale {
    pub fn of(figures: impl Iterator<Item = f64> + Clone) -> Self {
        if figures.clone().all(|figure| figure > 0.0) {
            return Self::Logarithmic;
        }
        Self::Linear(figures.map(f64::abs).fold(f64::MIN_POSITIVE, f64::max))
    }

    pub fn value(self, figure: f64) -> f64 {
        match self {
            Self::Logarithmic => figure.ln(),
            Self::Linear(size) => figure / size,
        }
    }

    pub fn figure(self, value: f64) -> f64 {
        match self {
            Self::Logarithmic => value.exp(),
            Self::Linear(size) => value * size,
        }
    }
}

/// In the units of a `ValueScale`.
#[derive(Clone, Copy, Debug)]
pub struct SeriesNoise {
    /// The standard deviation of one run.
    pub deviation: f64,
    /// What one run would have to move by to be significant. The mean of n runs needs this much
    /// over the square root of n.
    pub threshold: f64,
    /// How far the test's figures have jumped for a single run before, in 1% of the runs.
    usual_outlier: f64,
}

/// The variance of one value, from the differences between values that are `lag` apart.
#[derive(Clone, Copy, Default)]
struct LagVariance {
    variance: f64,
    /// Degrees of freedom.
    freedom: f64,
}

impl LagVariance {
    /// No difference is left out that a standard deviation of `expected` would explain.
    fn of(values: &[f64], lag: usize, expected: f64) -> Self {
        let differences = values.iter().zip(values.iter().skip(lag)).map(|(a, b)| b - a);
        // A steady slope is not noise, but a few runs cannot tell it from noise.
        let slope = median(differences.clone()).filter(|_| values.len() >= 10).unwrap_or(0.0);
        let mut sizes: Vec<f64> = differences.map(|own| (own - slope).abs()).collect();
        let Some(upper_quartile) = quantile(&mut sizes, 0.75) else { return Self::default() };
        // Three quarters of a normal distribution lie within 1.15 standard deviations.
        let limit = MAX_NOISE_DEVIATIONS * (upper_quartile / 1.15).max(expected * SQRT_2);
        sizes.retain(|size| *size <= limit);
        let count = sizes.len() as f64;
        let variance = sizes.iter().map(|size| size * size).sum::<f64>() / count / 2.0;
        // Neighbouring differences share a value, so three are worth two.
        Self { variance: variance.max(MIN_DEVIATION.powi(2)), freedom: count * 2.0 / 3.0 }
    }

    fn pooled(all: impl Iterator<Item = Self>) -> Self {
        let (squares, freedom) = all.fold((0.0, 0.0), |(squares, freedom), own| {
            (squares + own.variance * own.freedom, freedom + own.freedom)
        });
        Self { variance: squares / f64::max(freedom, f64::MIN_POSITIVE), freedom }
    }
}

fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let index = (values.len().checked_sub(1)? as f64 * share) as usize;
    Some(*values.select_nth_unstable_by(index, f64::total_cmp).1)
}

/// The median of the `WIDTH` values nearest `index`, which follows a step and ignores an outlier.
fn local_median<const WIDTH: usize>(values: &[f64], index: usize) -> Option<f64> {
    let start = index.saturating_sub(WIDTH / 2).min(values.len().checked_sub(WIDTH)?);
    let mut nearest: [f64; WIDTH] = std::array::from_fn(|offset| values[start + offset]);
    quantile(&mut nearest, 0.5)
}

impl SeriesNoise {
    /// `values`, with each outlier moved to within reach of its neighbours.
    ///
    /// One odd run is an outlier, unless it is the last: that may be the start of a step. Odd runs
    /// of a size that the test has often had are outliers even if they are last, or two in a row.
    pub fn pull_in_outliers(&self, values: &[f64]) -> Vec<f64> {
        let reach = MAX_OUTLIER_DEVIATIONS * self.deviation;
        let pull_in = |(index, value): (usize, &f64)| {
            let is_usual =
                |middle: &f64| (value - middle).abs() <= OUTLIER_MARGIN * self.usual_outlier;
            let middle = local_median::<5>(values, index).filter(is_usual);
            let of_three = || local_median::<3>(values, index).filter(|_| index + 1 < values.len());
            middle.or_else(of_three).map_or(*value, |own| value.clamp(own - reach, own + reach))
        };
        values.iter().enumerate().map(pull_in).collect()
    }
}

/// The noise of each series of one test. Each has at least three values.
///
/// `critical` has the chance of a false alarm that one possible step is allowed. A few runs cannot
/// measure the noise, so the threshold is at most `max_drift`, which a healthy part stays within.
pub fn estimate(all: &[Vec<f64>], max_drift: f64, critical: &mut Critical) -> Vec<SeriesNoise> {
    // A series whose runs mostly agree by luck would take its ordinary noise for outliers.
    let (mut variances, mut middle) = (Vec::new(), MIN_DEVIATION.powi(2));
    for _ in 0..3 {
        variances = all.iter().map(|values| LagVariance::of(values, 1, middle.sqrt())).collect();
        middle = median(variances.iter().map(|own| own.variance)).unwrap_or(middle);
    }
    let is_alike = |own: &LagVariance| own.variance <= UNLIKE_RATIO * middle;
    let typical = LagVariance::pooled(variances.iter().copied().filter(is_alike));
    let correlation = correlation(all, &variances);
    let usual_outlier = usual_outlier(all);

    let noise_of = |own: &LagVariance| {
        let offered = if is_alike(own) { typical.freedom - own.freedom } else { 0.0 };
        let borrowed = LagVariance { freedom: offered.min(MAX_BORROWED), ..typical };
        let LagVariance { variance, freedom } = LagVariance::pooled([*own, borrowed].into_iter());
        let deviation = (variance / (1.0 - correlation)).sqrt();
        // The mean of runs that follow each other varies more than that of independent ones.
        let of_means = deviation * ((1.0 + correlation) / (1.0 - correlation)).sqrt();
        let at_most = max_drift.max(MIN_THRESHOLD_DEVIATIONS * of_means);
        let measured = critical.at(freedom) * of_means;
        let threshold = if freedom < 10.0 { measured.min(at_most) } else { measured };
        SeriesNoise { deviation, threshold, usual_outlier }
    };
    variances.iter().map(noise_of).collect()
}

/// How closely a run follows the one before, less one standard error: a figure that wanders
/// differs more over two runs than over one.
fn correlation(all: &[Vec<f64>], variances: &[LagVariance]) -> f64 {
    let ratios = all.iter().zip(variances).map(|(values, neighbours)| {
        let further = LagVariance::of(values, 2, neighbours.variance.sqrt());
        // One series with a steep drift must not decide for all.
        LagVariance { variance: (further.variance / neighbours.variance).min(2.0), ..further }
    });
    let LagVariance { variance: ratio, freedom } = LagVariance::pooled(ratios);
    let standard_error = (1.5 * freedom).sqrt().recip();
    (ratio - 1.0 - standard_error).clamp(0.0, MAX_CORRELATION)
}

fn usual_outlier(all: &[Vec<f64>]) -> f64 {
    let mut distances = Vec::new();
    for values in all {
        let distance =
            |index: usize| Some((values[index] - local_median::<3>(values, index)?).abs());
        distances.extend((1..values.len() - 1).filter_map(distance));
    }
    quantile(&mut distances, 0.99).unwrap_or(0.0)
}
