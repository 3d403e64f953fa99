//! Each metric's shift between two runs that `ab` measured by turns, from the differences within
//! their pairs. The answer is valid after any number of pairs.

use std::collections::HashMap;

use super::gathered::{LinedJob, MetricSamples};
use super::outcome::{Certainty, JobChange, NoiseFrom, Shift};
use crate::evaluate::compare::figures;
use crate::evaluate::compare::sequential::{Differences, MAX_DIFFERENCE, PooledBets, log_ratio};
use crate::evaluate::compare::stats::mean;
use crate::model::{Bound, DiffRules};

/// The chance that any job of two unchanged sides is ever called regressed.
const FALSE_ALARMS: f64 = 0.01;
/// The evidence that rules a loss out, which is wrong one time in this many at most. A wrong pass
/// needs the slower job itself to be misjudged, so this does not grow with the number of jobs.
const RULES_OUT: f64 = 20.0;
/// Once a suite as a whole is proven slower, this much evidence names a job as one of the slower.
const SHARES_A_LOSS: f64 = 20.0;
/// With this much evidence of a loss, a job stays open, though a larger loss is ruled out.
const LEANS_TO_LOSS: f64 = 2.0;
/// A gain fails nothing, so it takes more to keep a job open for one.
const LEANS_TO_GAIN: f64 = 10.0;
/// The evidence for each end of a 95% interval.
const INTERVAL: f64 = 40.0;

/// For each row, the shift of each metric that both sides measured.
pub fn weigh(rows: &[LinedJob], rules: DiffRules) -> Vec<Vec<Shift>> {
    let of_row =
        |row| LinedJob::common_metrics(row).filter_map(|series| PairedMetric::of(series, rules));
    let metrics: Vec<Vec<PairedMetric>> = rows.iter().map(|row| of_row(row).collect()).collect();
    let mut suites: HashMap<&str, (PooledBets, usize)> = HashMap::new();
    for (row, metrics) in rows.iter().zip(&metrics).filter(|(row, _)| !row.is_marked()) {
        let (pooled, count) = suites.entry(row.key.suite()).or_default();
        *count += metrics.len();
        metrics.iter().for_each(|metric| metric.bet_on_a_loss(pooled));
    }
    // Each metric is one test, and so is each suite that has several.
    let tests: usize = suites.values().map(|(_, count)| count + usize::from(*count > 1)).sum();
    let proof = tests.max(1) as f64 / FALSE_ALARMS;
    suites.retain(|_, (pooled, count)| *count > 1 && pooled.evidence().highest >= proof);

    let decide = |(row, metrics): (&LinedJob, &Vec<PairedMetric>)| {
        let of_loss = if suites.contains_key(row.key.suite()) { SHARES_A_LOSS } else { proof };
        metrics
            .iter()
            .map(|metric| metric.decide(Proof { of_loss, of_gain: proof }, rules))
            .collect()
    };
    rows.iter().zip(&metrics).map(decide).collect()
}

/// The evidence that proves a change.
#[derive(Clone, Copy)]
struct Proof {
    of_loss: f64,
    of_gain: f64,
}

struct PairedMetric<'a> {
    after: &'a MetricSamples,
    guard: Option<Bound>,
    ratios: Differences,
    count: usize,
    typical: [f64; 2],
    shift: f64,
    /// A smaller shift is none.
    least: f64,
}

/// The level of a figure that fell by `share`.
fn fall(share: f64) -> f64 {
    (1.0 - share).max(0.0).ln().max(-MAX_DIFFERENCE)
}

/// The figures before and after of the attempts that both sides have.
fn pairs([before, after]: [&MetricSamples; 2]) -> Vec<[f64; 2]> {
    let pair = after.samples.iter().filter_map(|new| {
        let at = before.samples.binary_search_by_key(&new.attempt, |old| old.attempt).ok()?;
        Some([before.samples[at].value, new.value])
    });
    pair.collect()
}

/// Each side's mean over the fifth of the pairs whose ratios are in the middle.
fn typical(mut pairs: Vec<[f64; 2]>) -> [f64; 2] {
    pairs.sort_by(|a, b| log_ratio(*a).total_cmp(&log_ratio(*b)));
    let outer = pairs.len() * 2 / 5;
    let middle = &pairs[outer..pairs.len() - outer];
    [0, 1].map(|side| mean(&middle.iter().map(|pair| pair[side]).collect::<Vec<_>>()))
}

impl<'a> PairedMetric<'a> {
    fn of(series: [&'a MetricSamples; 2], rules: DiffRules) -> Option<Self> {
        let pairs = Some(pairs(series)).filter(|pairs| !pairs.is_empty())?;
        let guard = series[1].guard.or(series[0].guard);
        let (count, ratios) = (pairs.len(), Differences::new(&pairs, guard));
        let typical @ [before, after] = typical(pairs);
        let scale = typical.into_iter().find(|own| *own != 0.0).map_or(1.0, f64::abs);
        let shift = (after - before) / scale;
        // Rounding must not take a shift of exactly the minimum effect over it.
        let least = rules.min_effect.max(figures::paired_jitter(&series[1].metric) / scale) + 1e-12;
        Some(Self { after: series[1], guard, ratios, count, typical, shift, least })
    }

    fn bet_on_a_loss(&self, pooled: &mut PooledBets) {
        match self.guard {
            Some(Bound::Min) => pooled.add(self.ratios.outcomes(fall(self.least), -1.0)),
            Some(Bound::Max) => pooled.add(self.ratios.outcomes(self.least.ln_1p(), 1.0)),
            None => {}
        }
    }

    fn decide(&self, proof: Proof, rules: DiffRules) -> Shift {
        let Self { guard, ref ratios, count, typical: [before, after], shift, least, .. } = *self;
        let resolution = rules.resolution.max(least);
        let rose_over = |share: f64| ratios.evidence_above(share.ln_1p()).latest;
        let rose_under = |share: f64| ratios.evidence_below(share.ln_1p()).highest;
        let fell_over = |share: f64| ratios.evidence_below(fall(share)).latest;
        let fell_under = |share: f64| ratios.evidence_above(fall(share)).highest;
        let most_rise = ratios.upper_bound(RULES_OUT).map(f64::exp_m1);
        let most_fall = ratios.lower_bound(RULES_OUT).map(|bound| -bound.exp_m1());

        // Where neither way is known to be worse, a change either way is taken for a loss.
        let (loss, loss_ruled_out, of_loss, of_gain) = match guard {
            Some(Bound::Min) => (-shift, most_fall, fell_over(least), rose_over(least)),
            Some(Bound::Max) => (shift, most_rise, rose_over(least), fell_over(least)),
            None => {
                let most = most_rise.zip(most_fall).map(|(rise, fall)| rise.max(fall));
                (shift.abs(), most, rose_over(least).max(fell_over(least)), 0.0)
            }
        };
        let is_ruled_out = |share: f64| {
            (guard == Some(Bound::Max) || fell_under(share) >= RULES_OUT)
                && (guard == Some(Bound::Min) || rose_under(share) >= RULES_OUT)
        };
        let (change, certainty) = if of_loss >= proof.of_loss {
            let change =
                if guard.is_some() { JobChange::Regressed } else { JobChange::Inconclusive };
            (change, Certainty::Settled)
        } else if of_gain >= proof.of_gain {
            (JobChange::Improved, Certainty::Settled)
        } else if !is_ruled_out(resolution) || loss >= resolution || of_loss >= RULES_OUT {
            (JobChange::Inconclusive, Certainty::Open)
        } else if of_loss >= LEANS_TO_LOSS || of_gain >= LEANS_TO_GAIN {
            (JobChange::Same, Certainty::Open)
        } else {
            (
                JobChange::Same,
                if is_ruled_out(least) { Certainty::Settled } else { Certainty::Coarse },
            )
        };
        let interval = ratios.lower_bound(INTERVAL).zip(ratios.upper_bound(INTERVAL));
        Shift {
            metric: self.after.metric.clone(),
            change,
            before,
            after,
            unit: self.after.unit,
            notation: self.after.notation,
            shift,
            loss,
            uncertainty: interval.map(|(low, high)| (high.exp() - low.exp()).abs() / 2.0),
            noise: None,
            noise_from: NoiseFrom::Pairs,
            loss_ruled_out,
            samples: [count; 2],
            certainty,
            has_direction: guard.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::gathered::RunFigure;
    use super::*;
    use crate::evaluate::compare::tests::Dice;
    use crate::model::{Dimension, Side};

    /// What `ab` makes of one job in 400 pairs at most, if it stops as soon as it may.
    fn outcome(dice: &mut Dice, slowdown: f64, noise: fn(&mut Dice) -> f64) -> JobChange {
        let mut sides = Side::BOTH.map(|_| MetricSamples {
            notation: Dimension::Rate.into(),
            metric: "bandwidth".into(),
            unit: Dimension::Rate,
            guard: Some(Bound::Min),
            samples: Vec::new(),
            within: None,
            is_native: false,
        });
        let mut change = JobChange::Inconclusive;
        for attempt in 1..=400u32 {
            // The machine is slower in some pairs than in others, and for a pair's first turn.
            let (load, first) = (dice.normal().exp(), usize::from(dice.uniform() < 0.5));
            for (side, speed) in [1.0, 1.0 - slowdown].into_iter().enumerate() {
                let value = speed * load * noise(dice) * if side == first { 0.97 } else { 1.0 };
                sides[side].samples.push(RunFigure { run: 0, attempt, value });
            }
            if attempt >= 6 && (attempt.is_power_of_two() || attempt % 100 == 0) {
                let (rules, proof) =
                    (DiffRules::default(), Proof { of_loss: 100.0, of_gain: 100.0 });
                let shift = PairedMetric::of(sides.each_ref(), rules).unwrap().decide(proof, rules);
                change = shift.change;
                if shift.certainty > Certainty::Open {
                    break;
                }
            }
        }
        change
    }

    #[test]
    fn under_any_noise_equal_sides_pass_and_a_slower_one_fails() {
        let bell = |dice: &mut Dice| (0.1 * dice.normal()).exp();
        let preempted = |dice: &mut Dice| match dice.uniform() {
            luck if luck < 0.4 => 0.1 + luck,
            _ => 1.0 + 0.03 * dice.normal(),
        };
        let mut dice = Dice(13);
        for noise in [bell, preempted] {
            for (slowdown, wanted) in [(0.0, JobChange::Same), (0.15, JobChange::Regressed)] {
                let trials = (0..40).map(|_| outcome(&mut dice, slowdown, noise));
                let others: Vec<JobChange> = trials.filter(|change| *change != wanted).collect();
                assert!(others.len() <= 2, "{slowdown}: {others:?}");
            }
        }
    }
}
