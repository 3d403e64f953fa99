//! A test of paired differences that stays valid however often it is looked at.
//!
//! It tests by betting (Ramdas, Grünwald, Vovk and Shafer, "Game-theoretic statistics and safe
//! anytime-valid inference", 2023). To test that the differences centre on some level, a player
//! starts with 1 and bets on each that it lies above the level. A coin chose the order of each
//! pair, so if the level is right, a difference is as likely to lie any distance above it as
//! below, whatever the noise. The game is then fair, and by Ville's inequality the chance that the
//! player ever holds `x` or more is at most 1/`x`. What the player holds is the evidence.

use super::stats::{mean, robust_deviation};
use crate::model::stats::median;

/// Several players bet, and the mean of their money is the evidence. Each has a kind of bet, and the
/// share of its money that it stakes on each pair. Bold players decide a quiet job in a few pairs,
/// and cautious ones survive a noisy job.
const PLAYERS: [(Bet, f64); 8] = [
    (Bet::Size, 1.0),
    (Bet::Size, 0.8),
    (Bet::Size, 0.55),
    (Bet::Size, 0.3),
    (Bet::Sign, 1.0),
    (Bet::Sign, 0.5),
    (Bet::Sign, 0.25),
    (Bet::Sign, 0.15),
];
/// A bet is scaled by the spread of this many of the differences before it.
const WINDOW: usize = 32;
/// With fewer than this before it, only a difference's sign counts.
const MIN_FOR_SPREAD: usize = 3;
/// Keeps a long run of wins from overflowing.
const MAX_EVIDENCE: f64 = 1e100;
/// No difference is larger than this, either way.
pub const MAX_DIFFERENCE: f64 = 20.0;

#[derive(Clone, Copy)]
enum Bet {
    /// Wins or loses in proportion to the distance from the level, which suits bell-shaped noise.
    Size,
    /// Wins or loses the whole stake. It suits a busy host, where some pairs agree closely and
    /// the rest are wild.
    Sign,
}

#[derive(Clone, Copy)]
pub struct BettingEvidence {
    pub latest: f64,
    /// After any number of the pairs so far. What this rules out stays ruled out.
    pub highest: f64,
}

pub struct Differences {
    /// Each difference, with the distance from a level at which it wins or loses a whole stake.
    /// That bound is why a wild value counts for no more than a clear one.
    bets: Vec<(f64, f64)>,
}

impl Differences {
    /// `values` are in the order of their measurement.
    pub fn new(values: &[f64]) -> Self {
        let bet = |(at, value): (usize, &f64)| {
            let earlier = &values[at.saturating_sub(WINDOW)..at];
            let spread = if at < MIN_FOR_SPREAD { 0.0 } else { spread(earlier) };
            (*value, spread.max(f64::MIN_POSITIVE))
        };
        Self { bets: values.iter().enumerate().map(bet).collect() }
    }

    /// The evidence that the differences centre above `level`.
    pub fn evidence_above(&self, level: f64) -> BettingEvidence {
        self.evidence(level, 1.0)
    }

    pub fn evidence_below(&self, level: f64) -> BettingEvidence {
        self.evidence(level, -1.0)
    }

    fn evidence(&self, level: f64, direction: f64) -> BettingEvidence {
        let mut money = [1.0f64; PLAYERS.len()];
        let mut evidence = BettingEvidence { latest: 1.0, highest: 1.0 };
        for (value, scale) in &self.bets {
            let distance = direction * (value - level);
            let by_size = (distance / scale).clamp(-1.0, 1.0);
            let by_sign = if distance == 0.0 { 0.0 } else { distance.signum() };
            for (held, (bet, stake)) in money.iter_mut().zip(PLAYERS) {
                let outcome = match bet {
                    Bet::Size => by_size,
                    Bet::Sign => by_sign,
                };
                *held = (*held * (1.0 + stake * outcome)).min(MAX_EVIDENCE);
            }
            evidence.latest = mean(&money);
            evidence.highest = evidence.highest.max(evidence.latest);
        }
        evidence
    }

    /// The lowest level that this much evidence puts the centre below, if there are enough pairs.
    pub fn upper_bound(&self, evidence: f64) -> Option<f64> {
        self.bound(evidence, -1.0)
    }

    pub fn lower_bound(&self, evidence: f64) -> Option<f64> {
        self.bound(evidence, 1.0)
    }

    fn bound(&self, evidence: f64, direction: f64) -> Option<f64> {
        let is_ruled_out = |level: f64| self.evidence(level, direction).highest >= evidence;
        let (mut outside, mut inside) = (-direction * MAX_DIFFERENCE, direction * MAX_DIFFERENCE);
        if !is_ruled_out(outside) {
            return None;
        }
        for _ in 0..24 {
            let middle = outside.midpoint(inside);
            if is_ruled_out(middle) { outside = middle } else { inside = middle }
        }
        Some(outside)
    }
}

fn spread(values: &[f64]) -> f64 {
    let centre = median(values.iter().copied()).unwrap_or(0.0);
    robust_deviation(values.iter().map(|value| value - centre))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proof of validity rests on this: over all the ways that the coins could have fallen,
    /// the mean evidence is what the player began with.
    #[test]
    fn the_game_is_fair_whatever_the_sizes_of_the_differences() {
        let sizes = [0.3, 0.001, 7.0, 0.02, 0.02, 0.0, 0.5, 0.004, 0.1, 2.0];
        let evidence = |coins: u32| {
            let signed =
                |(at, size): (usize, &f64)| if coins >> at & 1 == 1 { *size } else { -size };
            let values: Vec<f64> = sizes.iter().enumerate().map(signed).collect();
            Differences::new(&values).evidence_above(0.0).latest
        };
        let mean = (0..1024).map(evidence).sum::<f64>() / 1024.0;
        assert!((mean - 1.0).abs() < 1e-9, "{mean}");
    }

    #[test]
    fn bounds_need_enough_pairs_and_ignore_a_wild_value() {
        assert_eq!(Differences::new(&[0.02; 5]).upper_bound(20.0), None);
        let mut values: Vec<f64> =
            (0..2000).map(|at| 0.02 + 0.001 * f64::from(at % 3 - 1)).collect();
        values[7] = 9.0;
        let differences = Differences::new(&values);
        for bound in [differences.lower_bound(40.0), differences.upper_bound(40.0)] {
            assert!((bound.unwrap() - 0.02).abs() < 0.001, "{bound:?}");
        }
        assert!(differences.evidence_above(0.0).latest.is_finite());
    }
}
