//! A soak keeps one mean for each window of time, so its memory does not grow with its length.

use std::time::Instant;

use crate::engine::stats;
use crate::model::{Metric, Reading};

/// The windows that have closed, and the sums of the one that is open.
#[derive(Default)]
pub struct Windows {
    /// When the first began, as a monotonic time and in Unix seconds. Later times are measured on
    /// the monotonic clock.
    began: Option<(Instant, f64)>,
    /// When the first began, then when each ended, in Unix seconds.
    pub edges: Vec<f64>,
    /// How many batches each held.
    pub batches: Vec<u64>,
    sums: Vec<f64>,
    summed: u64,
}

impl Windows {
    /// Marks the beginning, if it is not marked yet.
    pub fn begin(&mut self) {
        if self.began.is_none() {
            self.began = Some((Instant::now(), jiff::Timestamp::now().as_duration().as_secs_f64()));
            self.mark();
        }
    }

    fn mark(&mut self) {
        let now = self.began.map(|(steady, unix)| unix + steady.elapsed().as_secs_f64());
        self.edges.extend(now.map(|seconds| (seconds * 1e3).round() / 1e3));
    }

    pub fn add(&mut self, figures: &[f64]) {
        self.sums.resize(figures.len(), 0.0);
        self.sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum += figure);
        self.summed += 1;
    }

    /// Gives the open window's mean figures. They are times, so a stall weighs what it lasted.
    pub fn close(&mut self) -> Option<Vec<f64>> {
        let count = Some(std::mem::take(&mut self.summed)).filter(|count| *count > 0)?;
        self.mark();
        self.batches.push(count);
        Some(self.sums.drain(..).map(|sum| sum / count as f64).collect())
    }

    /// The window that closed last, by itself.
    pub fn last(&self) -> Self {
        Self {
            edges: self.edges[self.edges.len().saturating_sub(2)..].to_vec(),
            batches: Vec::from_iter(self.batches.last().copied()),
            ..Self::default()
        }
    }
}

/// The reading of a soak that was cut short, from the readings of the windows that it finished.
pub fn join_windows(windows: &[Reading]) -> Reading {
    let Some(first) = windows.first() else { return Reading::default() };
    let join = |(name, metric): (&String, &Metric)| {
        let each = windows.iter().map(|window| window.metrics.get(name));
        let each: Vec<&Metric> = each.collect::<Option<_>>()?;
        let values: Vec<f64> = each.iter().map(|own| own.value).collect();
        let ranges = each.iter().filter_map(|own| own.extremes);
        let extremes = ranges.reduce(stats::widen);
        let summary = stats::summarise(&values, metric.unit);
        Some((name.clone(), Metric { values, extremes, ..summary }))
    };
    let ends = windows.iter().filter_map(|window| window.windows.last());
    Reading {
        metrics: first.metrics.iter().filter_map(join).collect(),
        verified: windows.iter().all(|window| window.verified),
        windows: first.windows.first().into_iter().chain(ends).copied().collect(),
        ..Reading::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stalled_batch_moves_its_window_and_no_other() {
        let mut windows = Windows::default();
        windows.begin();
        let means = [[1.0, 1.0, 10.0], [1.0; 3]].map(|times| {
            times.iter().for_each(|time| windows.add(&[*time]));
            windows.close()
        });
        assert_eq!(means, [Some(vec![4.0]), Some(vec![1.0])]);
        assert_eq!((windows.close(), windows.edges.len(), windows.batches), (None, 3, vec![3, 3]));
    }
}
