//! Whether a suspect is still slow when it is retested on an idle network. Controls are pairs that
//! are known to be good, and run under the same conditions.

use super::score::{GROSS_LOSS, typical_score};

/// The jobs of a suspect in one batch, and as many controls.
pub const BATCH: usize = 3;
/// The standard errors by which a suspect must be behind. Noise alone does that in under one retest
/// of a hundred, and only parts that were slow already are retested.
const MIN_STANDARD_ERRORS: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetestResult {
    /// Too few jobs of its retest have a result.
    NotRetested,
    /// Another batch is needed.
    Undecided,
    Confirmed,
    Cleared,
}

#[derive(Clone, Copy)]
pub struct RetestSample {
    pub score: f64,
    /// What a healthy job in its place scored among the planned ones.
    pub expected: f64,
    pub limit_score: Option<f64>,
}

#[derive(Default)]
pub struct Retest {
    /// The jobs of the suspect that were asked for, whatever became of them.
    pub requested: usize,
    pub suspect: Vec<RetestSample>,
    pub controls: Vec<RetestSample>,
}

/// What counts as slow, as differences of scores.
pub struct RetestThresholds {
    pub noise: f64,
    /// Enough jobs show what the noise is like. If not, one batch can be luck: on shared CPUs,
    /// results form a fast and a slow cluster, each of which looks steady.
    pub is_noise_known: bool,
    /// How far it must be behind the controls, unless it misses a limit that they meet.
    pub min_loss: f64,
    /// How far it must be behind the planned jobs.
    pub margin: f64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Retest {
    pub fn result(&self, thresholds: &RetestThresholds) -> RetestResult {
        let residuals = |samples: &[RetestSample]| -> Vec<f64> {
            samples.iter().map(|sample| sample.score - sample.expected).collect()
        };
        let (mut own, mut controls) = (residuals(&self.suspect), residuals(&self.controls));
        controls.retain(|residual| residual.is_finite());
        if own.len() < 2 || controls.len() < 2 {
            return RetestResult::NotRetested;
        }
        let is_first_batch = self.requested <= BATCH;
        let may_be_luck = is_first_batch && !thresholds.is_noise_known && mean(&own).is_finite();
        let if_slow = if may_be_luck { RetestResult::Undecided } else { RetestResult::Confirmed };
        let is_gross = own.iter().all(|a| controls.iter().all(|b| *a < b - GROSS_LOSS));
        if is_gross && mean(&own) < -thresholds.margin {
            return if_slow;
        }
        let if_unclear =
            if is_first_batch { RetestResult::Undecided } else { RetestResult::Cleared };
        own.retain(|residual| residual.is_finite());
        if own.len() < 2 {
            return if_unclear;
        }

        let loss = mean(&controls) - mean(&own);
        let squares = |all: &[f64]| all.iter().map(|one| (one - mean(all)).powi(2)).sum::<f64>();
        // A two-sample t statistic with a pooled deviation.
        let (n, m) = (own.len() as f64, controls.len() as f64);
        let deviation = ((squares(&own) + squares(&controls)) / (n + m - 2.0)).sqrt();
        let standard_error = deviation.max(thresholds.noise) * (1.0 / n + 1.0 / m).sqrt();
        let misses = |sample: &RetestSample| {
            sample.limit_score.is_some_and(|limit_score| sample.score < limit_score)
        };
        let always_misses = self.suspect.iter().all(misses);
        let only_it_misses_the_limit = always_misses && !self.controls.iter().any(misses);
        let is_still_slow = always_misses || mean(&own) < -thresholds.margin;
        let matters = only_it_misses_the_limit || loss >= thresholds.min_loss;
        if is_still_slow && matters && loss >= MIN_STANDARD_ERRORS * standard_error {
            if_slow
        } else if !only_it_misses_the_limit && loss < thresholds.min_loss / 2.0 {
            RetestResult::Cleared
        } else {
            if_unclear
        }
    }

    /// The typical scores of the suspect and of the controls.
    pub fn medians(&self) -> Option<[f64; 2]> {
        let typical =
            |samples: &[RetestSample]| typical_score(samples.iter().map(|sample| sample.score));
        Some([typical(&self.suspect)?, typical(&self.controls)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(own: &[f64], controls: &[f64], limit_score: Option<f64>) -> RetestResult {
        let samples = |rates: &[f64]| {
            let expected = 100f64.ln();
            rates
                .iter()
                .map(|rate| RetestSample {
                    score: rate.ln(),
                    expected,
                    limit_score: limit_score.map(f64::ln),
                })
                .collect()
        };
        let retest =
            Retest { requested: own.len(), suspect: samples(own), controls: samples(controls) };
        retest.result(&RetestThresholds {
            noise: 0.002,
            is_noise_known: true,
            min_loss: 0.08,
            margin: 0.08,
        })
    }

    #[test]
    fn a_suspect_must_be_clearly_behind_its_controls() {
        let controls = [100.0, 101.0, 99.0];
        assert_eq!(result(&[85.0, 84.0, 86.0], &controls, None), RetestResult::Confirmed);
        assert_eq!(result(&[0.0; 3], &controls, None), RetestResult::Confirmed);
        assert_eq!(result(&[85.0, 84.0, 86.0], &[85.0, 86.0, 84.0], None), RetestResult::Cleared);
        assert_eq!(
            result(&[60.0, 95.0, 70.0], &[100.0, 75.0, 120.0], None),
            RetestResult::Undecided
        );
        assert_eq!(result(&[85.0; 3], &[0.0; 3], None), RetestResult::NotRetested);
    }

    #[test]
    fn a_small_loss_counts_only_if_it_misses_a_limit() {
        let (own, controls) = ([97.0, 97.1, 96.9], [100.0, 100.1, 99.9]);
        assert_eq!(result(&own, &controls, None), RetestResult::Cleared);
        assert_eq!(result(&own, &controls, Some(98.0)), RetestResult::Confirmed);
    }
}
