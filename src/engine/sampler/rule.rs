//! Which batch comes next, and when a window of a soak ends.

use crate::catalog::CountOrTime;
use crate::catalog::sampling::Sampling;
use crate::engine::stats;

/// Long enough that the cost of timing a batch is about a thousandth of it.
const BATCH_SECONDS: f64 = 0.002;
const WARMUP_SECONDS: f64 = 0.01;
/// The fewest samples whose range is a 95% interval.
const MIN_SAMPLES_FOR_PRECISION: usize = 6;
/// Even a spent budget yields a median.
const MIN_SAMPLES_FOR_BUDGET: usize = 3;
/// Long runs lengthen their batches to stay near this many samples.
const SAMPLES_OF_A_LONG_RUN: f64 = 10_000.0;
/// No more time in exchanges than this is left out of a job's budget, so that it meets its timeout.
const MAX_EXCLUDED_SECONDS: f64 = 20.0;

/// How an engine's iterations may be batched.
#[derive(Clone, Copy)]
pub struct Pace {
    /// For timed batches: what a batch costs to start must be spread over this many.
    pub fewest_in_batch: u64,
    pub most_in_batch: u64,
    /// A fixed count of iterations is not divided into batches smaller than this.
    pub undivided: u64,
    /// These hold unless the job gives its own. The budget is spent when either amount is.
    pub precision: f64,
    pub budget_seconds: f64,
    pub budget_batches: usize,
    /// Each batch begins with a barrier of the engine's own.
    pub ranks_start_together: bool,
}

impl Pace {
    pub const fn batches_up_to(most_in_batch: u64) -> Self {
        Self {
            fewest_in_batch: 1,
            most_in_batch,
            undivided: 1,
            precision: 0.005,
            budget_seconds: 0.3,
            budget_batches: usize::MAX,
            ranks_start_together: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Warmup,
    Omit,
    Timed,
}

/// Decides each batch from the ones before. It reads no clock, so it is tested without one.
pub struct StoppingRule {
    sampling: Sampling,
    pace: Pace,
    stage: Stage,
    /// When the stage began, and its iterations and batches so far.
    began: f64,
    iterations: u64,
    batches: usize,
    /// The iterations of one batch.
    batch: u64,
    excluded_seconds: f64,
    /// When the last window of a soak ended.
    window_ended: f64,
    /// Seconds an iteration in each timed batch, sorted. Kept only while precision decides.
    sorted: Vec<f64>,
}

impl StoppingRule {
    pub fn new(sampling: Sampling, mut pace: Pace) -> Self {
        if sampling.keep_samples == Some(true) {
            pace.most_in_batch = 1;
        }
        // Single iterations are too short to be counted as batches.
        if pace.most_in_batch == 1 {
            pace.budget_batches = usize::MAX;
        }
        Self {
            sampling,
            pace,
            stage: Stage::Warmup,
            began: 0.0,
            iterations: 0,
            batches: 0,
            batch: 1,
            excluded_seconds: 0.0,
            window_ended: 0.0,
            sorted: Vec::new(),
        }
    }

    fn is_adaptive(&self) -> bool {
        self.sampling.iterations.is_none() && self.sampling.duration.is_none()
    }

    fn is_precise(&self) -> bool {
        let precision = self.sampling.precision.map_or(self.pace.precision, |share| share.0);
        self.sorted.len() >= MIN_SAMPLES_FOR_PRECISION && {
            let [low, high] = stats::interval(&self.sorted);
            (high - low) / 2.0 <= precision * stats::quantile(&self.sorted, 0.5)
        }
    }

    /// Whether the budget ended before the precision was reached.
    pub fn is_unsettled(&self) -> bool {
        self.is_adaptive() && !self.is_precise()
    }

    /// Whether a window ends now, before the next batch. The last one takes a short remainder.
    pub fn ends_window(&mut self, now: f64) -> bool {
        let (Some(window), Some(duration)) = (self.sampling.window(), self.sampling.duration)
        else {
            return false;
        };
        let ends = self.stage == Stage::Timed
            && self.batches > 0
            && now - self.window_ended.max(self.began) >= window.0
            && self.began + duration.0 - now >= window.0 / 2.0;
        if ends {
            self.window_ended = now;
        }
        ends
    }

    /// The most iterations that the stage still takes, or `None` if it is over.
    fn iterations_left(&self, now: f64) -> Option<u64> {
        let (elapsed, settings) = (now - self.began, &self.sampling);
        let span = match self.stage {
            Stage::Warmup => settings.warmup,
            Stage::Omit => Some(settings.omit?),
            Stage::Timed => settings
                .iterations
                .map(|count| CountOrTime::Iterations(count.0.into()))
                .or(settings.duration.map(CountOrTime::Time)),
        };
        let goes_on = match (span, self.stage) {
            (Some(CountOrTime::Iterations(count)), _) => {
                return Some(count - self.iterations).filter(|left| *left > 0);
            }
            (Some(CountOrTime::Time(time)), stage) => {
                elapsed < time.0 || (stage == Stage::Timed && self.batches == 0)
            }
            (None, Stage::Timed) => {
                let Pace { budget_seconds, budget_batches, .. } = self.pace;
                let spent = match settings.budget {
                    Some(budget) => elapsed >= budget.0,
                    None => elapsed >= budget_seconds || self.batches >= budget_batches,
                };
                !(self.is_precise() || spent && self.batches >= MIN_SAMPLES_FOR_BUDGET)
            }
            (None, _) => elapsed < WARMUP_SECONDS || self.batches < 2,
        };
        goes_on.then_some(u64::MAX)
    }

    /// The next batch's iterations and whether it counts, or `None` when sampling is over.
    pub fn next(&mut self, now: f64) -> Option<(u64, bool)> {
        loop {
            match (self.iterations_left(now), self.stage) {
                (Some(iterations_left), stage) => {
                    let is_timed = stage == Stage::Timed;
                    let fewest = if is_timed { self.pace.fewest_in_batch } else { 1 };
                    return Some((
                        self.batch.max(fewest).min(self.pace.most_in_batch).min(iterations_left),
                        is_timed,
                    ));
                }
                (None, Stage::Timed) => return None,
                (None, stage) => {
                    self.stage = if stage == Stage::Warmup { Stage::Omit } else { Stage::Timed };
                    (self.began, self.iterations, self.batches) = (now, 0, 0);
                }
            }
        }
    }

    /// Leaves time that the ranks spent in an exchange out of the budget. A time that the plan
    /// gives, such as `duration`, still passes by the clock.
    pub fn exclude(&mut self, seconds: f64) {
        let has_budget = match self.stage {
            Stage::Warmup => self.sampling.warmup.is_none(),
            Stage::Omit => false,
            Stage::Timed => self.is_adaptive(),
        };
        if has_budget {
            let seconds = seconds.min(MAX_EXCLUDED_SECONDS - self.excluded_seconds).max(0.0);
            self.excluded_seconds += seconds;
            self.began += seconds;
        }
    }

    /// Notes a batch of `count` iterations that took `seconds` each.
    pub fn note(&mut self, count: u64, seconds: f64) {
        self.iterations += count;
        self.batches += 1;
        if self.stage == Stage::Timed && self.is_adaptive() {
            self.sorted.insert(self.sorted.partition_point(|other| *other < seconds), seconds);
        }
        // Batches keep one size while they are timed, so that their samples are alike.
        if self.stage != Stage::Timed || self.batches == 1 && self.batch == 1 {
            let wanted = BATCH_SECONDS.max(self.sampling.asked_time().0 / SAMPLES_OF_A_LONG_RUN);
            // A fixed count is spread over several batches, so that it too has an interval.
            let share = self
                .sampling
                .iterations
                .map_or(u64::MAX, |count| (u64::from(count.0) / 10).max(self.pace.undivided));
            self.batch = ((wanted / seconds).ceil() as u64).clamp(1, share);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{stream::ENGINE, testing::params};
    use proptest::prelude::*;

    /// Drives the rule with iterations that take `time(batch number)`. Gives each batch and the rule.
    fn drive(
        settings: &[&str],
        time: impl Fn(usize) -> f64,
    ) -> (Vec<(u64, bool)>, StoppingRule, f64) {
        drive_at(Pace::batches_up_to(u64::MAX), settings, time)
    }

    fn drive_at(
        pace: Pace,
        settings: &[&str],
        time: impl Fn(usize) -> f64,
    ) -> (Vec<(u64, bool)>, StoppingRule, f64) {
        let mut rule = StoppingRule::new(Sampling::read(&params(&ENGINE, settings)).unwrap(), pace);
        let (mut now, mut batches) = (0.0, Vec::new());
        while let Some((count, timed)) = rule.next(now) {
            now += count as f64 * time(batches.len());
            rule.note(count, time(batches.len()));
            batches.push((count, timed));
        }
        (batches, rule, now)
    }

    fn total(batches: &[(u64, bool)], timed: bool) -> u64 {
        batches.iter().filter(|batch| batch.1 == timed).map(|batch| batch.0).sum()
    }

    #[test]
    fn steady_samples_stop_early_and_noisy_ones_spend_the_budget() {
        let (batches, rule, _) = drive(&[], |_| 1e-4);
        assert_eq!(batches.iter().filter(|batch| batch.1).collect::<Vec<_>>(), [&(20, true); 6]);
        assert!(rule.is_precise());
        let (_, rule, now) = drive(&["budget=200ms"], |n| 1e-3 * (1.0 + (n % 7) as f64));
        assert!(!rule.is_precise() && (0.2..0.25).contains(&now));
    }

    #[test]
    fn a_budget_of_batches_holds_unless_the_job_gives_its_own() {
        let pace = Pace { budget_batches: 30, ..Pace::batches_up_to(2) };
        let noisy = |n| 1e-3 * (1.0 + (n % 7) as f64);
        let (batches, rule, _) = drive_at(pace, &[], noisy);
        assert_eq!(batches.iter().filter(|batch| batch.1).count(), 30);
        assert!(rule.is_unsettled() && drive_at(pace, &["keep_samples=true"], noisy).2 > 0.3);
        assert!(drive_at(pace, &["budget=500ms"], noisy).2 > 0.5);
    }

    #[test]
    fn slow_exchanges_take_no_samples_from_a_budget_and_add_nothing_to_a_duration() {
        // Gives the timed batches and the seconds, where each batch is followed by an exchange.
        let with_exchanges = |setting: &str, exchange: f64| {
            let sampling = Sampling::read(&params(&ENGINE, &[setting])).unwrap();
            let mut rule = StoppingRule::new(sampling, Pace::batches_up_to(1));
            let (mut now, mut timed) = (0.0, 0);
            while let Some((_, is_timed)) = rule.next(now) {
                let seconds = f64::from(1 + timed % 7) / 1024.0;
                now += seconds + exchange;
                rule.exclude(exchange);
                rule.note(1, seconds);
                timed += u32::from(is_timed);
            }
            (timed, now)
        };
        assert_eq!(with_exchanges("budget=200ms", 0.125).0, with_exchanges("budget=200ms", 0.0).0);
        assert!(with_exchanges("budget=200ms", 1.0).1 < MAX_EXCLUDED_SECONDS + 5.0);
        assert!(with_exchanges("duration=10s", 0.125).1 < 12.0);
    }

    #[test]
    fn a_slow_first_iteration_is_no_warm_up_by_itself() {
        let (batches, ..) = drive(&[], |n| if n == 0 { 1.0 } else { 1e-4 });
        assert_eq!(batches[..3], [(1, false), (1, false), (20, true)]);
    }

    #[test]
    fn a_duration_outlasts_precision_and_keeps_few_samples() {
        let (batches, _, now) = drive(&["duration=1h", "warmup=1s", "omit=2s"], |_| 1e-5);
        assert!((3603.0..3605.0).contains(&now) && batches.len() < 11_000);
    }

    #[test]
    fn a_soak_of_any_length_has_a_bounded_number_of_whole_windows() {
        let windows = |settings: &[&str]| {
            let sampling = Sampling::read(&params(&ENGINE, settings)).unwrap();
            let (mut rule, mut now, mut ends) =
                (StoppingRule::new(sampling, Pace::batches_up_to(64)), 0.0, 0);
            while let Some((count, _)) = rule.next(now) {
                ends += u32::from(rule.ends_window(now));
                now += count as f64 / 64.0;
                rule.note(count, 1.0 / 64.0);
            }
            ends + 1
        };
        assert_eq!(windows(&["duration=59s"]), 1);
        assert_eq!(windows(&["duration=1m"]), 60);
        assert_eq!(windows(&["duration=10.25s", "soak_window=1s"]), 10);
        assert!((990..=1000).contains(&windows(&["duration=3d", "soak_window=1s"])));
    }

    #[test]
    fn a_short_count_is_one_batch_where_waiting_costs_as_much_as_an_iteration() {
        let pace = Pace { undivided: 20, ..Pace::batches_up_to(1024) };
        let (batches, ..) = drive_at(pace, &["iterations=20", "warmup=5"], |_| 1e-5);
        assert_eq!(batches.iter().filter(|batch| batch.1).collect::<Vec<_>>(), [&(20, true)]);
    }

    #[test]
    fn kept_samples_are_single_iterations() {
        let (batches, ..) = drive(&["keep_samples=true", "iterations=50", "warmup=0"], |_| 1e-6);
        assert_eq!(batches, [(1, true); 50]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn fixed_counts_are_exact(timed in 1u64..5000, warmup in 0u64..50, omit in 0u64..50, time in 1e-7..1e-1) {
            let settings = [format!("iterations={timed}"), format!("warmup={warmup}"), format!("omit={omit}")];
            let (batches, ..) = drive(&settings.each_ref().map(String::as_str), |_| time);
            prop_assert_eq!((total(&batches, true), total(&batches, false)), (timed, warmup + omit));
        }
    }
}
