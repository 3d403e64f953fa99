//! Order statistics, which assume nothing of how samples are distributed.

use crate::model::{Dimension, Metric, Spread};

/// The value below which `share` of `sorted` lies, between neighbours where needed.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

/// The median's 95% confidence interval: the k-th smallest and k-th largest samples, with k from
/// the binomial distribution's normal approximation. Below six samples it is their whole range.
pub fn interval(sorted: &[f64]) -> [f64; 2] {
    let n = sorted.len() as f64;
    let k = ((n - 1.96 * n.sqrt()) / 2.0 + 0.5).floor().max(1.0) as usize;
    [sorted[k - 1], sorted[sorted.len() - k]]
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    sorted
}

/// The smallest range that holds both of these.
pub fn widen(one: [f64; 2], other: [f64; 2]) -> [f64; 2] {
    [one[0].min(other[0]), one[1].max(other[1])]
}

/// `values` holds at least one sample.
pub fn summarise(values: &[f64], unit: Dimension) -> Metric {
    let sorted = sorted(values.iter().copied());
    let at = |share: f64| quantile(&sorted, share);
    let spread = (sorted.len() > 1).then(|| {
        Box::new(Spread {
            samples: sorted.len() as u64,
            interval: interval(&sorted),
            min: at(0.0),
            max: at(1.0),
            p5: at(0.05),
            p25: at(0.25),
            p75: at(0.75),
            p95: at(0.95),
            p99: at(0.99),
        })
    });
    Metric { spread, ..Metric::single(at(0.5), unit) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_a_known_series() {
        let values: Vec<f64> = (0..=100).rev().map(f64::from).collect();
        let metric = summarise(&values, Dimension::Time);
        let spread = metric.spread.unwrap();
        assert_eq!(
            (metric.value, spread.min, spread.p5, spread.p99, spread.max),
            (50.0, 0.0, 5.0, 99.0, 100.0)
        );
        assert_eq!(spread.interval, [40.0, 60.0]);
    }

    #[test]
    fn the_interval_covers_the_median_95_times_in_100() {
        for n in 6..=400u32 {
            let k = interval(&(1..=n).map(f64::from).collect::<Vec<_>>())[0] as u32;
            // The exact chance that fewer than k of n samples fall below the median.
            let (mut term, mut tail) = (0.5f64.powi(n as i32), 0.0);
            for below in 0..k {
                tail += term;
                term *= f64::from(n - below) / f64::from(below + 1);
            }
            assert!(1.0 - 2.0 * tail >= 0.95, "{n} samples, k = {k}");
        }
    }
}
