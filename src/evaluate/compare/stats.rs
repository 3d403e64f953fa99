//! The statistics that comparisons need. Every slice holds at least one value.

use std::collections::HashMap;

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::function::gamma::digamma;

use crate::model::stats::median;

/// Siblings never count for more than this many degrees of freedom.
const MAX_BORROWED: f64 = 30.0;
/// Figures that are printed with few digits can agree exactly, which is no proof of no noise.
const MIN_VARIANCE: f64 = 1e-10;

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The sum of squared distances from the mean.
pub fn squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// The standard deviation, which is zero for one value.
pub fn deviation(values: &[f64]) -> f64 {
    (squares(values) / (values.len() - 1).max(1) as f64).sqrt()
}

/// The standard deviation that the median of these distances from a centre implies, which a
/// minority of wild values cannot move.
pub fn robust_deviation(distances: impl IntoIterator<Item = f64>) -> f64 {
    1.4826 * median(distances.into_iter().map(f64::abs)).unwrap_or(0.0)
}

/// An estimate of a variance, and how much is behind it.
#[derive(Clone, Copy, Debug)]
pub struct Variance {
    pub value: f64,
    /// Degrees of freedom.
    pub freedom: f64,
}

/// Lets the variances of similar jobs support each other, as far as they turn out to be alike:
/// the empirical Bayes estimate of Smyth (2004), but that none is lowered. A job whose few
/// samples agree by luck gets its siblings' noise, and a typical one more degrees of freedom.
pub fn moderate(variances: &mut [Variance]) {
    for variance in variances.iter_mut() {
        variance.value = variance.value.max(MIN_VARIANCE);
    }
    if variances.len() < 3 {
        return;
    }
    let bias = |freedom: f64| digamma(freedom / 2.0) - (freedom / 2.0).ln();
    let logs: Vec<f64> = variances.iter().map(|own| own.value.ln() - bias(own.freedom)).collect();
    let by_chance: Vec<f64> = variances.iter().map(|own| trigamma(own.freedom / 2.0)).collect();
    let unexplained = squares(&logs) / (logs.len() - 1) as f64 - mean(&by_chance);
    let offered = variances[1..].iter().map(|own| own.freedom).sum::<f64>() / 2.0;
    let borrowed = freedom_of_spread(unexplained, offered.min(MAX_BORROWED));
    let typical = (mean(&logs) + bias(borrowed)).exp();
    for own in variances {
        let freedom = own.freedom + borrowed;
        let blended = (own.freedom * own.value + borrowed * typical) / freedom;
        // A job that is far noisier than its siblings is not like them, and has only its own word.
        *own = match own.value > 4.0 * typical {
            true => *own,
            false => Variance { value: blended.max(own.value), freedom },
        };
    }
}

/// The degrees of freedom, up to `most`, at which the logarithm of a chi-squared has this variance.
fn freedom_of_spread(variance: f64, most: f64) -> f64 {
    let (mut low, mut high) = (0.0, most);
    for _ in 0..30 {
        let middle = f64::midpoint(low, high);
        if trigamma(middle / 2.0) > variance { low = middle } else { high = middle }
    }
    high
}

fn trigamma(mut x: f64) -> f64 {
    let mut sum = 0.0;
    while x < 6.0 {
        sum += x.powi(-2);
        x += 1.0;
    }
    sum + x.recip() + x.powi(-2) / 2.0 + x.powi(-3) / 6.0 - x.powi(-5) / 30.0
}

/// The values of Student's t that only `chance` of its distribution lies above.
pub struct Critical {
    chance: f64,
    /// By tenths of a degree of freedom, rounded down.
    known: HashMap<u64, f64>,
}

impl Critical {
    pub fn new(chance: f64) -> Self {
        Self { chance, known: HashMap::new() }
    }

    pub fn at(&mut self, freedom: f64) -> f64 {
        let tenths = (freedom * 10.0).clamp(10.0, 2000.0) as u64;
        *self.known.entry(tenths).or_insert_with(|| {
            let student =
                StudentsT::new(0.0, 1.0, tenths as f64 / 10.0).expect("freedom is over 0");
            // By bisection, which stays exact far out in the tail.
            let (mut low, mut high) = (1e-3f64, 1e12f64);
            for _ in 0..24 {
                let middle = (low * high).sqrt();
                if student.sf(middle) > self.chance { low = middle } else { high = middle }
            }
            high
        })
    }
}

/// The chance that a standard normal value is above `z`.
pub fn normal_tail(z: f64) -> f64 {
    statrs::function::erf::erfc(z / std::f64::consts::SQRT_2) / 2.0
}

/// The largest of `chances` that stands out at this false discovery rate (Benjamini and Hochberg),
/// or zero if none does.
pub fn discovery_bar(mut chances: Vec<f64>, rate: f64) -> f64 {
    chances.sort_unstable_by(f64::total_cmp);
    let step = rate / chances.len() as f64;
    let stands_out = |(rank, chance): &(usize, f64)| *chance <= step * (rank + 1) as f64;
    chances.into_iter().enumerate().rfind(stands_out).map_or(0.0, |(_, chance)| chance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_values_agree_with_closed_forms_and_tables() {
        let cauchy = |chance: f64| (std::f64::consts::PI * chance).tan().recip();
        for (chance, freedom, wanted) in
            [(0.025, 4.0, 2.7764), (0.0005, 8.0, 5.0413), (1e-8, 1.0, cauchy(1e-8))]
        {
            let found = Critical::new(chance).at(freedom);
            assert!((found / wanted - 1.0).abs() < 1e-4, "{found} for {wanted}");
        }
        assert!((trigamma(1.0) - std::f64::consts::PI.powi(2) / 6.0).abs() < 1e-6);
        assert!((normal_tail(1.959964) - 0.025).abs() < 1e-6);
    }

    #[test]
    fn siblings_raise_a_lucky_variance_and_leave_a_wild_one_alone() {
        let values = [1e-3, 1e-6].into_iter().chain((0..60).map(|at| 5e-5 + 2e-6 * f64::from(at)));
        let mut all: Vec<Variance> = values.map(|value| Variance { value, freedom: 4.0 }).collect();
        moderate(&mut all);
        assert_eq!((all[0].value, all[0].freedom), (1e-3, 4.0));
        assert!(all[1].value > 5e-5 && all[2].freedom > 20.0, "{:?}", &all[..3]);
    }

    #[test]
    fn many_weak_signs_stand_out_where_one_would_not() {
        assert_eq!(discovery_bar(vec![0.02, 0.5, 0.6, 0.9], 0.04), 0.0);
        assert_eq!(discovery_bar(vec![0.02, 0.015, 0.6, 0.9], 0.04), 0.02);
    }
}
