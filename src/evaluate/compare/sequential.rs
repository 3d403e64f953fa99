//! A test of paired figures that stays valid however often it is looked at.
//!
//! It tests by betting (Ramdas, Grünwald, Vovk and Shafer, "Game-theoretic statistics and safe
//! anytime-valid inference", 2023). To test that the differences centre on some level, a player
//! starts with 1 and bets on each that it lies above the level. A coin chose the order of each
//! pair, so if the level is right, the pair's two figures could as well have been swapped, whatever
//! the noise. Swapping them turns each bet's win into an equal loss. The game is then fair, and by
//! Ville's inequality the chance that the player ever holds `x` or more is at most 1/`x`. What the
//! player holds is the evidence.

use super::stats::{mean, robust_deviation};
use crate::model::Bound;
use crate::model::stats::median;

/// Several players bet, and the mean of their money is the evidence. Each has a kind of bet, and the
/// share of its money that it stakes on each pair. Bold players decide a quiet job in a few pairs,
/// and cautious ones survive a noisy job.
const PLAYERS: [(Bet, f64); 10] = [
    (Bet::Size, 1.0),
    (Bet::Size, 0.8),
    (Bet::Size, 0.55),
    (Bet::Size, 0.3),
    (Bet::Sign, 1.0),
    (Bet::Sign, 0.5),
    (Bet::Sign, 0.25),
    (Bet::Sign, 0.15),
    (Bet::Rank(4), 0.4),
    (Bet::Rank(10), 0.6),
];
/// A bet is shaped by this many of the pairs before it.
const WINDOW: usize = 64;
/// With fewer than this before it, only a difference's sign counts.
const MIN_FOR_SPREAD: usize = 3;
/// Keeps a long run of wins from overflowing.
const MAX_EVIDENCE: f64 = 1e100;
/// No difference is larger than this, either way.
pub const MAX_DIFFERENCE: f64 = 20.0;

/// None wins or loses more than its stake, so a wild value counts for no more than a clear one.
#[derive(Clone, Copy)]
enum Bet {
    /// Wins or loses in proportion to the distance from the level, which suits bell-shaped noise.
    Size,
    /// Wins or loses the whole stake, which suits a job whose pairs either agree closely or not at all.
    Sign,
    /// Compares the shares of earlier figures that the two figures beat, each to this power. On a
    /// busy host the best figures are the undisturbed ones, and a higher power heeds only those.
    Rank(i32),
}

#[derive(Clone, Copy)]
pub struct BettingEvidence {
    pub latest: f64,
    /// After any number of the pairs so far. What this rules out stays ruled out.
    pub highest: f64,
}

type BetOutcomes = [f64; PLAYERS.len()];

pub struct Differences {
    pairs: Vec<WeighedPair>,
    is_lower_better: bool,
}

struct WeighedPair {
    difference: f64,
    /// The distance from a level at which `Bet::Size` wins or loses a whole stake.
    scale: f64,
    /// The earlier figures of the side before, sorted, as differences from this pair's.
    earlier: Vec<f64>,
}

/// The logarithm of after over before, which only changes its sign if the sides are swapped.
/// A count of errors can be zero, and a change from or to zero is as large as any.
pub fn log_ratio([before, after]: [f64; 2]) -> f64 {
    let most = MAX_DIFFERENCE / 2.0;
    if before == after {
        0.0
    } else if before * after > 0.0 {
        ((after / before).ln() * before.signum()).clamp(-most, most)
    } else {
        most.copysign(after - before)
    }
}

impl Differences {
    /// `pairs` holds the figures before and after, in the order of their measurement.
    pub fn new(pairs: &[[f64; 2]], guard: Option<Bound>) -> Self {
        let differences: Vec<f64> = pairs.iter().copied().map(log_ratio).collect();
        let weigh = |(at, [before, after]): (usize, &[f64; 2])| {
            let window = at.saturating_sub(WINDOW)..at;
            let spread =
                if at < MIN_FOR_SPREAD { 0.0 } else { spread(&differences[window.clone()]) };
            // Only figures above zero have a place on a scale of ratios.
            let ranked = pairs[window].iter().filter(|[old, _]| old.min(*before).min(*after) > 0.0);
            let mut earlier: Vec<f64> = ranked.map(|[old, _]| log_ratio([*before, *old])).collect();
            earlier.sort_unstable_by(f64::total_cmp);
            WeighedPair {
                difference: differences[at],
                scale: spread.max(f64::MIN_POSITIVE),
                earlier,
            }
        };
        Self {
            pairs: pairs.iter().enumerate().map(weigh).collect(),
            is_lower_better: guard == Some(Bound::Max),
        }
    }

    /// The evidence that the differences centre above `level`.
    pub fn evidence_above(&self, level: f64) -> BettingEvidence {
        self.evidence(level, 1.0)
    }

    pub fn evidence_below(&self, level: f64) -> BettingEvidence {
        self.evidence(level, -1.0)
    }

    fn evidence(&self, level: f64, direction: f64) -> BettingEvidence {
        play(self.outcomes(level, direction))
    }

    /// What each player wins on each pair, as a share of its stake. `direction` is 1 for a bet
    /// that the pair lies above `level`, and -1 for one that it lies below.
    pub fn outcomes(&self, level: f64, direction: f64) -> impl Iterator<Item = BetOutcomes> {
        self.pairs.iter().map(move |pair| {
            let distance = pair.difference - level;
            let [before, after] = [0.0, distance].map(|figure| pair.share_below(figure));
            let outcome = |bet: Bet| match bet {
                Bet::Size => (distance / pair.scale).clamp(-1.0, 1.0),
                Bet::Sign if distance == 0.0 => 0.0,
                Bet::Sign => distance.signum(),
                Bet::Rank(power) if self.is_lower_better => {
                    (1.0 - before).powi(power) - (1.0 - after).powi(power)
                }
                Bet::Rank(power) => after.powi(power) - before.powi(power),
            };
            PLAYERS.map(|(bet, _)| direction * outcome(bet))
        })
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
        for _ in 0..20 {
            let middle = outside.midpoint(inside);
            if is_ruled_out(middle) { outside = middle } else { inside = middle }
        }
        Some(outside)
    }
}

fn play(outcomes: impl Iterator<Item = BetOutcomes>) -> BettingEvidence {
    let mut money = [1.0f64; PLAYERS.len()];
    let mut evidence = BettingEvidence { latest: 1.0, highest: 1.0 };
    for of_pair in outcomes {
        for ((held, (_, stake)), outcome) in money.iter_mut().zip(PLAYERS).zip(of_pair) {
            *held = (*held * (1.0 + stake * outcome)).min(MAX_EVIDENCE);
        }
        evidence.latest = mean(&money);
        evidence.highest = evidence.highest.max(evidence.latest);
    }
    evidence
}

/// The bets on several tests, whose n-th pairs were measured in the same pass. Each player spreads
/// its stake evenly over them. That is fair even if one coin ordered them all, and their noise
/// averages out.
#[derive(Default)]
pub struct PooledBets {
    /// For each pass, the sums of the outcomes, and how many tests had a pair in it.
    passes: Vec<(BetOutcomes, f64)>,
}

impl PooledBets {
    pub fn add(&mut self, outcomes: impl Iterator<Item = BetOutcomes>) {
        for (pass, of_pair) in outcomes.enumerate() {
            if pass == self.passes.len() {
                self.passes.push(Default::default());
            }
            let (sums, count) = &mut self.passes[pass];
            sums.iter_mut().zip(of_pair).for_each(|(sum, outcome)| *sum += outcome);
            *count += 1.0;
        }
    }

    pub fn evidence(&self) -> BettingEvidence {
        play(self.passes.iter().map(|(sums, count)| sums.map(|sum| sum / count)))
    }
}

impl WeighedPair {
    /// The share of the earlier figures that lie below `figure`.
    fn share_below(&self, figure: f64) -> f64 {
        self.earlier.partition_point(|old| *old < figure) as f64 / self.earlier.len().max(1) as f64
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
    fn the_game_is_fair_whatever_the_figures() {
        let firsts = [1.0, 5.0, 0.2, 1.1, 0.0, 3.0, 0.9, 1.0, -2.0, 7.0];
        let seconds = [1.3, 5.01, 90.0, 1.0, 2.0, 3.0, 0.5, 5.0, -1.0, 0.2];
        for guard in [Bound::Min, Bound::Max] {
            let evidence = |coins: u32| {
                let pair = |at: usize| match coins >> at & 1 {
                    0 => [firsts[at], seconds[at]],
                    _ => [seconds[at], firsts[at]],
                };
                let pairs: Vec<[f64; 2]> = (0..firsts.len()).map(pair).collect();
                let [all, first_half] =
                    [&pairs[..], &pairs[..5]].map(|pairs| Differences::new(pairs, Some(guard)));
                let mut pooled = PooledBets::default();
                pooled.add(all.outcomes(0.0, 1.0));
                pooled.add(first_half.outcomes(0.0, -1.0));
                [all.evidence_above(0.0).latest, pooled.evidence().latest]
            };
            for game in 0..2 {
                let mean = (0..1024).map(|coins| evidence(coins)[game]).sum::<f64>() / 1024.0;
                assert!((mean - 1.0).abs() < 1e-9, "{mean}");
            }
        }
    }

    #[test]
    fn bounds_need_enough_pairs_and_ignore_a_wild_value() {
        assert_eq!(Differences::new(&[[1.0, 1.02]; 5], None).upper_bound(20.0), None);
        let pair = |at: i32| [1.0, (0.02 + 0.001 * f64::from(at % 3 - 1)).exp()];
        let mut pairs: Vec<[f64; 2]> = (0..2000).map(pair).collect();
        pairs[7][1] = 9000.0;
        let differences = Differences::new(&pairs, None);
        for bound in [differences.lower_bound(40.0), differences.upper_bound(40.0)] {
            assert!((bound.unwrap() - 0.02).abs() < 0.0011, "{bound:?}");
        }
        assert!(differences.evidence_above(0.0).latest.is_finite());
    }
}
