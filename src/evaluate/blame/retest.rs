//! Whether a suspect is slow on its own, against controls that ran under the same conditions.

use super::outcome::{GROSS, typical_score};

/// The jobs of a suspect in one batch, and as many controls.
pub const BATCH: usize = 3;
/// The standard errors by which a suspect must be behind. Noise alone does that in under one
/// trial of a hundred, and only parts that were slow already are tried.
const CERTAINTY: f64 = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No job of its trial has a result.
    Untried,
    /// Another batch is needed.
    Undecided,
    Confirmed,
    Cleared,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub score: f64,
    /// What a sound job in its place scored among the planned ones.
    pub expected: f64,
    pub bar: Option<f64>,
}

#[derive(Default)]
pub struct Trial {
    /// The jobs of the suspect that were asked for, whatever became of them.
    pub asked: usize,
    pub suspect: Vec<Sample>,
    pub controls: Vec<Sample>,
}

/// What counts as slow, as differences of scores.
pub struct Scale {
    pub noise: f64,
    /// Enough jobs show what the noise is like. If not, one batch can be luck: on shared CPUs,
    /// results fall into a fast and a slow heap that each look steady.
    pub is_noise_known: bool,
    /// Behind the controls, if no limit parts the two.
    pub least_loss: f64,
    /// Behind the planned jobs.
    pub margin: f64,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Trial {
    pub fn standing(&self, scale: &Scale) -> Standing {
        let residuals = |samples: &[Sample]| -> Vec<f64> {
            samples.iter().map(|sample| sample.score - sample.expected).collect()
        };
        let (mut own, mut controls) = (residuals(&self.suspect), residuals(&self.controls));
        controls.retain(|residual| residual.is_finite());
        if own.len() < 2 || controls.len() < 2 {
            return Standing::Untried;
        }
        let is_first = self.asked <= BATCH;
        let may_be_luck = is_first && !scale.is_noise_known && mean(&own).is_finite();
        let guilty = if may_be_luck { Standing::Undecided } else { Standing::Confirmed };
        let is_gross = own.iter().all(|a| controls.iter().all(|b| *a < b - GROSS));
        if is_gross && mean(&own) < -scale.margin {
            return guilty;
        }
        let open = if is_first { Standing::Undecided } else { Standing::Cleared };
        own.retain(|residual| residual.is_finite());
        if own.len() < 2 {
            return open;
        }

        let loss = mean(&controls) - mean(&own);
        let squares = |all: &[f64]| all.iter().map(|one| (one - mean(all)).powi(2)).sum::<f64>();
        let (n, m) = (own.len() as f64, controls.len() as f64);
        let deviation = ((squares(&own) + squares(&controls)) / (n + m - 2.0)).sqrt();
        let error = deviation.max(scale.noise) * (1.0 / n + 1.0 / m).sqrt();
        let misses = |sample: &Sample| sample.bar.is_some_and(|bar| sample.score < bar);
        let always_misses = self.suspect.iter().all(misses);
        let is_parted_by_limit = always_misses && !self.controls.iter().any(misses);
        let is_still_slow = always_misses || mean(&own) < -scale.margin;
        let matters = is_parted_by_limit || loss >= scale.least_loss;
        if is_still_slow && matters && loss >= CERTAINTY * error {
            guilty
        } else if !is_parted_by_limit && loss < scale.least_loss / 2.0 {
            Standing::Cleared
        } else {
            open
        }
    }

    /// The typical scores of the suspect and of the controls.
    pub fn medians(&self) -> Option<[f64; 2]> {
        let typical = |samples: &[Sample]| typical_score(samples.iter().map(|sample| sample.score));
        Some([typical(&self.suspect)?, typical(&self.controls)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(own: &[f64], controls: &[f64], bar: Option<f64>) -> Standing {
        let samples = |rates: &[f64]| {
            let expected = 100f64.ln();
            rates
                .iter()
                .map(|rate| Sample { score: rate.ln(), expected, bar: bar.map(f64::ln) })
                .collect()
        };
        let trial = Trial { asked: own.len(), suspect: samples(own), controls: samples(controls) };
        trial.standing(&Scale {
            noise: 0.002,
            is_noise_known: true,
            least_loss: 0.08,
            margin: 0.08,
        })
    }

    #[test]
    fn a_suspect_must_be_clearly_behind_its_controls() {
        let controls = [100.0, 101.0, 99.0];
        assert_eq!(standing(&[85.0, 84.0, 86.0], &controls, None), Standing::Confirmed);
        assert_eq!(standing(&[0.0; 3], &controls, None), Standing::Confirmed);
        assert_eq!(standing(&[85.0, 84.0, 86.0], &[85.0, 86.0, 84.0], None), Standing::Cleared);
        assert_eq!(standing(&[60.0, 95.0, 70.0], &[100.0, 75.0, 120.0], None), Standing::Undecided);
        assert_eq!(standing(&[85.0; 3], &[0.0; 3], None), Standing::Untried);
    }

    #[test]
    fn a_small_loss_counts_only_if_it_misses_a_limit() {
        let (own, controls) = ([97.0, 97.1, 96.9], [100.0, 100.1, 99.9]);
        assert_eq!(standing(&own, &controls, None), Standing::Cleared);
        assert_eq!(standing(&own, &controls, Some(98.0)), Standing::Confirmed);
    }
}
