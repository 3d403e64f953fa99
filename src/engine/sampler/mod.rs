//! The one sampler: warm up, then time batches until the median is known well enough.
//!
//! It stops on precision or budget, and never sees a limit. In a soak, a sample is the mean of a
//! window of time, and the data is checked after each.

mod rule;
mod windows;

use std::time::Instant;

pub use rule::Pace;
use rule::Rule;
use windows::Windows;

use super::{Context, Result, stats};
use crate::model::{Dimension, Metric, Mismatch, Phase, Reading};

const MAX_VALUES_KEPT: usize = 1_000_000;

/// Work that is timed in batches, and whose data can be checked between them.
pub trait Load {
    /// Runs `count` iterations. Gives the seconds that one took, then any other figures.
    fn batch(&mut self, count: u64) -> Result<Vec<f64>>;

    /// Checks what the batches since the last check left. At least one has run.
    fn check(&mut self) -> Result<Option<Mismatch>>;

    /// Spoils what was checked, so that the next check passes only if it is written again.
    fn spoil(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Batches whose engine checks the data in its own way.
struct Batches<F>(F);

impl<F: FnMut(u64) -> Result<Vec<f64>>> Load for Batches<F> {
    fn batch(&mut self, count: u64) -> Result<Vec<f64>> {
        self.0(count)
    }

    fn check(&mut self) -> Result<Option<Mismatch>> {
        Ok(None)
    }
}

/// The timed batches, or a soak's windows. Each holds every rank's figures, in rank order.
#[derive(Default)]
pub struct Samples {
    batches: Vec<Vec<f64>>,
    /// How many figures a rank gives.
    width: usize,
    iterations: u64,
    unsettled: bool,
    keep_values: bool,
    windows: Windows,
}

impl Context<'_> {
    /// Calls `batch`, which is as `Load::batch`, until the rule is met.
    pub(super) fn sample(
        &mut self,
        pace: Pace,
        batch: impl FnMut(u64) -> Result<Vec<f64>>,
    ) -> Result<Samples> {
        Ok(self.sample_and_check(pace, &mut Batches(batch))?.0)
    }

    /// Runs batches until the rule is met, and checks the data at the end and after each window
    /// of a soak, which wrong data ends. Every rank calls this, and rank 0 decides each step, or
    /// the ranks would deadlock.
    pub(super) fn sample_and_check(
        &mut self,
        pace: Pace,
        load: &mut impl Load,
    ) -> Result<(Samples, Option<Mismatch>)> {
        let mut rule = Rule::new(self.sampling.clone(), pace);
        let is_soak = self.sampling.window().is_some();
        let keep_values = is_soak || self.sampling.keep_samples == Some(true);
        let mut samples = Samples { keep_values, ..Samples::default() };
        let started = Instant::now();
        self.team.enter(Phase::Warmup);
        loop {
            let now = started.elapsed().as_secs_f64();
            let next = if self.task.rank == 0 { rule.next(now) } else { None };
            let decision = next.map(|(count, timed)| (count, timed, rule.ends_window(now)));
            let Some((count, timed, ends_window)) = self.gather(decision)?[0] else { break };
            if ends_window {
                samples.batches.extend(samples.windows.close());
                let mismatch = load.check()?;
                if self.gather(mismatch.is_some())?.contains(&true) {
                    return Ok((samples, mismatch));
                }
                load.spoil()?;
                // No rank writes to one that is still spoiling its buffers.
                self.gather(())?;
            }
            if timed && samples.iterations == 0 {
                self.team.enter(Phase::Measure);
                if is_soak {
                    samples.windows.begin();
                }
            }
            let own = load.batch(count)?;
            if !(own[0] > 0.0 && own[0].is_finite()) {
                return Err(
                    format!("the clock gave {} s for an iteration; raise `size`", own[0]).into()
                );
            }
            samples.width = own.len();
            let figures = self.gather(own)?.concat();
            rule.note(count, samples.mean_time(&figures));
            if timed {
                samples.iterations += count;
                if is_soak { samples.windows.add(&figures) } else { samples.batches.push(figures) }
            }
        }
        samples.batches.extend(samples.windows.close());
        samples.unsettled = rule.is_unsettled();
        self.team.enter(Phase::Verify);
        Ok((samples, load.check()?))
    }
}

impl Samples {
    /// Each rank's seconds an iteration, in one batch.
    pub fn times<'a>(&self, figures: &'a [f64]) -> impl Iterator<Item = f64> + use<'a> {
        figures.iter().step_by(self.width).copied()
    }

    pub fn mean_time(&self, figures: &[f64]) -> f64 {
        self.times(figures).sum::<f64>() / (figures.len() / self.width) as f64
    }

    /// The sum over the timed batches of what `figure` takes from each, which is one figure.
    pub fn total(&self, figure: impl Fn(&[f64]) -> f64) -> f64 {
        let counts = self.windows.batches.iter().copied().chain(std::iter::repeat(1));
        self.batches.iter().zip(counts).map(|(batch, count)| figure(batch) * count as f64).sum()
    }

    /// The metric that `figure` takes from each batch.
    pub fn metric(&self, unit: Dimension, figure: impl Fn(&[f64]) -> f64) -> Metric {
        let mut values: Vec<f64> = self.batches.iter().map(|batch| figure(batch)).collect();
        let metric = stats::summarise(&values, unit);
        values.truncate(if self.keep_values { MAX_VALUES_KEPT } else { 0 });
        Metric { values, ..metric }
    }

    /// The time of one iteration, averaged over ranks.
    pub fn latency(&self) -> Metric {
        self.metric(Dimension::Time, |batch| self.mean_time(batch))
    }

    /// `bytes` over `latency`.
    pub fn rate(&self, bytes: f64) -> Metric {
        self.rate_over(bytes, |batch| self.mean_time(batch))
    }

    /// `bytes` over the time that `seconds` takes from each batch.
    pub fn rate_over(&self, bytes: f64, seconds: impl Fn(&[f64]) -> f64) -> Metric {
        // The median of an even count is a mean, which does not survive inversion exactly.
        let value = bytes / self.metric(Dimension::Time, &seconds).value;
        Metric { value, ..self.metric(Dimension::Rate, |batch| bytes / seconds(batch)) }
    }

    /// The reading of a job whose data was checked, with what the check found.
    pub fn reading(
        &self,
        metrics: impl IntoIterator<Item = (&'static str, Metric)>,
        mismatch: Option<Mismatch>,
    ) -> Reading {
        Reading {
            metrics: metrics.into_iter().map(|(name, metric)| (name.to_owned(), metric)).collect(),
            verified: mismatch.is_none(),
            mismatch,
            unsettled: self.unsettled,
            iterations: self.iterations,
            windows: self.windows.edges.clone(),
            ..Reading::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::with_context;

    /// Its data is wrong at one check only.
    #[derive(Default)]
    struct Flawed {
        wrong_at: usize,
        checks: usize,
        batches: f64,
        is_written: bool,
    }

    impl Load for Flawed {
        fn batch(&mut self, _: u64) -> Result<Vec<f64>> {
            (self.is_written, self.batches) = (true, self.batches + 1.0);
            Ok(vec![1.0])
        }

        fn check(&mut self) -> Result<Option<Mismatch>> {
            assert!(self.is_written, "a check came before a batch");
            self.checks += 1;
            Ok(crate::engine::sum_mismatch(0, u32::from(self.checks == self.wrong_at), "it"))
        }

        fn spoil(&mut self) -> Result<()> {
            self.is_written = false;
            Ok(())
        }
    }

    fn soak(duration: &str, load: &mut Flawed) -> (Samples, Option<Mismatch>) {
        with_context("stream", &[duration, "soak_window=10ms", "warmup=0"], false, |context| {
            context.sample_and_check(Pace::batches_up_to(1), load).unwrap()
        })
    }

    #[test]
    fn a_soak_keeps_one_sample_and_makes_one_check_for_each_window() {
        let mut load = Flawed::default();
        let (samples, mismatch) = soak("duration=200ms", &mut load);
        let reading = samples.reading([("latency", samples.latency())], mismatch);
        assert!(reading.verified && load.checks <= 20);
        assert_eq!(reading.metrics["latency"].values, vec![1.0; load.checks]);
        assert_eq!(reading.windows.len(), load.checks + 1);
        assert_eq!(samples.total(|batch| batch[0]), load.batches);
    }

    #[test]
    fn data_that_is_wrong_for_one_window_ends_the_soak_there() {
        let (samples, mismatch) =
            soak("duration=1m", &mut Flawed { wrong_at: 3, ..Flawed::default() });
        assert_eq!((samples.batches.len(), mismatch.is_some()), (3, true));
    }
}
