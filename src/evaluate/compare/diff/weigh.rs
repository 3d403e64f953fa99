//! Each metric's shift, weighed against the noise and against the number of comparisons.

use std::collections::HashMap;

use super::gathered::{JobOnSide, LinedJob, MetricSamples};
use super::outcome::{Certainty, JobChange, NoiseFrom, Shift};
use crate::evaluate::compare::figures::{self, Steadiness};
use crate::evaluate::compare::stats::{self, Critical, Variance, mean, squares};
use crate::model::{Bound, DiffRules};

/// The chance that any job of two unchanged sides is called regressed.
const FALSE_ALARMS: f64 = 0.01;
/// The false discovery rate of losses that are suspect and not proven.
const FALSE_SUSPECTS: f64 = 0.02;
/// With fewer runs in all, their spread says too little, and the attempts' is taken.
const MIN_RUNS: usize = 4;
/// The least change that one bare figure a side can prove.
pub const LARGE_CHANGE: f64 = 0.2;

/// A comparison before the others are known.
struct Comparison {
    row: usize,
    shift: Shift,
    /// A shift under this is none.
    least: f64,
    noise: Noise,
}

/// In shares of the figure before.
enum Noise {
    Measured {
        /// Of one sample.
        variance: Variance,
        /// The variance of the shift over that of one sample.
        weight: f64,
        /// The least variance of the shift that the spread within runs allows.
        floor: f64,
        /// A shift that may come about between two runs, unseen by the repeats within each.
        drift: f64,
    },
    Assumed {
        drift: f64,
        /// The two measurements' own uncertainty.
        within: f64,
    },
    Unknown,
}

/// For each row, the shift of each metric that both sides measured.
pub fn weigh(rows: &[LinedJob], rules: DiffRules) -> Vec<Vec<Shift>> {
    let mut trials = Vec::new();
    let mut classes: HashMap<_, Vec<usize>> = HashMap::new();
    for (at, row) in rows.iter().enumerate() {
        let Some([before, after]) = row.measured() else { continue };
        for [old, new] in row.common_metrics() {
            let mut trial = Comparison::new(at, [before, after], [old, new], rules);
            // Figures of something else must not raise the bar for the others.
            if row.is_marked() {
                trial.noise = Noise::Unknown;
            }
            if let Noise::Measured { .. } = trial.noise {
                let alike = (after.steadiness, figures::size_class(&after.params));
                let class = (&after.suite, &new.metric, alike, trial.shift.noise_from);
                classes.entry(class).or_default().push(trials.len());
            }
            trials.push(trial);
        }
    }
    classes.values().for_each(|class| share_variances(class, &mut trials));

    let chances: Vec<f64> = trials.iter().filter_map(Comparison::chance).collect();
    let mut bars = Bars {
        proof: Critical::new(FALSE_ALARMS / chances.len().max(1) as f64),
        interval: Critical::new(0.025),
        suspicion: stats::discovery_bar(chances, FALSE_SUSPECTS),
    };
    let mut shifts = vec![Vec::new(); rows.len()];
    for trial in trials {
        let of_row = &mut shifts[trial.row];
        of_row.reserve_exact(1);
        of_row.push(trial.decide(&mut bars, rules));
    }
    shifts
}

fn share_variances(class: &[usize], trials: &mut [Comparison]) {
    let own = |at: &usize| match trials[*at].noise {
        Noise::Measured { variance, .. } => Some(variance),
        _ => None,
    };
    let mut variances: Vec<Variance> = class.iter().filter_map(own).collect();
    stats::moderate(&mut variances);
    for (at, shared) in class.iter().zip(variances) {
        if let Noise::Measured { variance, .. } = &mut trials[*at].noise {
            *variance = shared;
        }
    }
}

/// What all the comparisons together set.
struct Bars {
    /// Standard errors that prove a shift.
    proof: Critical,
    /// Standard errors in half a 95% interval.
    interval: Critical,
    /// A loss whose `chance` is at most this is suspect.
    suspicion: f64,
}

/// One side's figures for one metric.
struct SideFigures {
    attempts: Vec<f64>,
    /// Each run's median.
    runs: Vec<f64>,
    /// Squared distances of attempts from the mean of their own run.
    within_runs: f64,
}

impl SideFigures {
    fn of(series: &MetricSamples) -> Self {
        let attempts: Vec<f64> = series.samples.iter().map(|sample| sample.value).collect();
        let (mut runs, mut within_runs, mut rest) = (Vec::new(), 0.0, &attempts[..]);
        for run in series.samples.chunk_by(|a, b| a.run == b.run) {
            let own;
            (own, rest) = rest.split_at(run.len());
            runs.extend(crate::model::stats::median(own.iter().copied()));
            within_runs += squares(own);
        }
        Self { attempts, runs, within_runs }
    }
}

impl Comparison {
    fn new(
        row: usize,
        seen: [&JobOnSide; 2],
        series: [&MetricSamples; 2],
        rules: DiffRules,
    ) -> Self {
        let [old, new] = series.map(SideFigures::of);
        let (runs, attempts) =
            (old.runs.len() + new.runs.len(), old.attempts.len() + new.attempts.len());
        let by_run = runs >= MIN_RUNS || runs == attempts;
        let [earlier, later] = match by_run {
            true => [&old.runs, &new.runs],
            false => [&old.attempts, &new.attempts],
        };
        let (before, after) = (mean(earlier), mean(later));
        // A count of errors can start from zero.
        let scale = [before, after].into_iter().find(|own| *own != 0.0).map_or(1.0, f64::abs);
        let weight = |a: &[f64], b: &[f64]| (a.len() as f64).recip() + (b.len() as f64).recip();
        let jitter = figures::jitter(&series[1].metric);
        let steadiness = seen[0].steadiness.max(seen[1].steadiness);

        let (noise, noise_from) = if attempts > 2 {
            let freedom = (earlier.len() + later.len() - 2) as f64;
            let value = (squares(earlier) + squares(later)) / freedom / scale.powi(2);
            let within = (old.within_runs + new.within_runs) / (attempts - runs).max(1) as f64;
            let noise = Noise::Measured {
                variance: Variance { value, freedom },
                weight: weight(earlier, later),
                floor: within / scale.powi(2) * weight(&old.attempts, &new.attempts),
                drift: if !by_run && steadiness == Steadiness::Drifting {
                    steadiness.drift()
                } else {
                    0.0
                },
            };
            (noise, if by_run { NoiseFrom::Runs } else { NoiseFrom::Repeats })
        } else if series.iter().all(|series| series.within.is_some() || series.is_native) {
            // A steady path is known to be steady only where several samples went into a figure.
            let is_sampled = series.iter().all(|series| series.within.is_some());
            let noise = Noise::Assumed {
                drift: if is_sampled { steadiness } else { Steadiness::Loose }.drift(),
                within: series.iter().filter_map(|series| series.within).fold(0.0, f64::hypot),
            };
            (noise, NoiseFrom::Assumed)
        } else {
            (Noise::Unknown, NoiseFrom::None)
        };

        let (shift, guard) = ((after - before) / scale, series[1].guard.or(series[0].guard));
        let shift = Shift {
            metric: series[1].metric.clone(),
            change: JobChange::Same,
            before,
            after,
            unit: series[1].unit,
            notation: series[1].notation,
            shift,
            loss: match guard {
                Some(Bound::Min) => -shift,
                Some(Bound::Max) => shift,
                None => shift.abs(),
            },
            uncertainty: None,
            noise: None,
            noise_from,
            loss_ruled_out: None,
            samples: [old.attempts.len(), new.attempts.len()],
            certainty: Certainty::Settled,
            has_direction: guard.is_some(),
        };
        let least = rules.min_effect.max(jitter / scale);
        Self { row, shift, least, noise }
    }

    /// The standard error of the shift, and its degrees of freedom.
    fn error(&self) -> Option<(f64, f64)> {
        let Noise::Measured { variance, weight, floor, .. } = self.noise else { return None };
        Some(((variance.value * weight).max(floor).sqrt(), variance.freedom))
    }

    /// The chance of such a loss by noise alone, were the estimate of the noise exact. That
    /// doubts more than the proof does, so a loss that few samples cannot prove is not `same`.
    fn chance(&self) -> Option<f64> {
        self.error().map(|(error, _)| stats::normal_tail(self.shift.loss / error))
    }

    fn decide(mut self, bars: &mut Bars, rules: DiffRules) -> Shift {
        let loss = self.shift.loss;
        // Whether a loss beyond the minimum effect is worth doubt, and how much more could hide.
        let (is_suspect, hidden) = match (self.error(), &self.noise) {
            (Some((error, freedom)), Noise::Measured { drift, .. }) => {
                let uncertainty = error * bars.interval.at(freedom);
                self.shift.uncertainty = Some(uncertainty);
                self.shift.noise = Some(drift.max(error * bars.proof.at(freedom)));
                (self.chance().is_some_and(|chance| chance <= bars.suspicion), uncertainty)
            }
            (_, Noise::Assumed { drift, within }) => {
                self.shift.noise = Some(drift + within);
                (true, *within)
            }
            _ => (true, 0.0),
        };
        // Rounding must not take a shift of exactly the minimum effect over it.
        let least = self.least + 1e-12;
        let is_real = loss.abs() > least.max(self.shift.noise.unwrap_or(LARGE_CHANGE));
        self.shift.change = match is_real {
            true if !self.shift.has_direction => JobChange::Inconclusive,
            true if loss > 0.0 => JobChange::Regressed,
            true => JobChange::Improved,
            false if is_suspect && loss > least => JobChange::Inconclusive,
            false if loss + hidden > rules.resolution.max(least) => JobChange::Inconclusive,
            false => JobChange::Same,
        };
        self.shift
    }
}
