//! Counts false alarms and misplaced steps over seeded histories with the noise of real runs.
//! `cargo test --lib history::tests::trials -- --nocapture` prints the counts.

use super::nights::{collect, night};
use crate::evaluate::compare::stats::{mean, squares};
use crate::evaluate::compare::tests::Dice;
use crate::evaluate::history::{
    ChangeShape, DEFAULT_MIN_EFFECT, FigureCollector, History, HistoryAnalysis, LatestState,
};
use crate::model::Inventory;

const TRIALS: usize = 1000;
const PLAN: &str = "suites:
  - { name: hbm, engine: stream, matrix: { op: [read, write, copy, triad], placement: each-gpu } }
  - name: pcie
    engine: transfer
    matrix: { direction: [host_to_device, device_to_host, bidirectional], placement: each-gpu }";
const TESTS: usize = 7;

/// What one test gave on one real GPU.
struct RealFigures {
    test: &'static str,
    figures: Vec<f64>,
    mean: f64,
    deviation: f64,
}

fn real_figures() -> Vec<RealFigures> {
    let rows = include_str!("../../../../fixtures/noise-runs.csv").lines();
    let parse = |row: &'static str| {
        let mut cells = row.split(',').skip(1);
        let test = cells.next().unwrap();
        let figures: Vec<f64> = cells.map(|cell| cell.parse().unwrap()).collect();
        let deviation = (squares(&figures) / figures.len() as f64).sqrt();
        RealFigures { test, mean: mean(&figures), deviation, figures }
    };
    rows.filter(|row| !row.starts_with('#')).map(parse).collect()
}

fn pick(dice: &mut Dice, count: usize) -> usize {
    (dice.uniform() * count as f64) as usize
}

/// Histories of one shape. Planning and judging the runs once makes a thousand of them quick.
struct HistoryTrials {
    runs: FigureCollector,
    real: Vec<RealFigures>,
    /// How much of each run's noise carries over to the next.
    correlation: f64,
}

impl HistoryTrials {
    fn new(hosts: u32, runs: usize) -> Self {
        let night = |day| night(day, PLAN, Inventory::sample(hosts, 1), |_, _| 40.0);
        let runs = collect(&(0..runs).map(night).collect::<Vec<_>>());
        assert_eq!(runs.sources.len(), hosts as usize * TESTS);
        Self { runs, real: real_figures(), correlation: 0.0 }
    }

    /// Each figure is drawn from the real ones of its test. Seeds alternate between the two GPUs,
    /// and between the figures themselves and normal noise of their size. `loss` gives the
    /// standard deviations to take off, from the test's number, the host and the run.
    fn draw(&self, seed: usize, loss: impl Fn(usize, &str, usize) -> f64) -> History {
        let (mut runs, mut dice) = (self.runs.clone(), Dice(seed as u64));
        let of_gpu = &self.real[seed % 2 * TESTS..][..TESTS];
        for (source, figures) in runs.sources.iter().zip(&mut runs.figures) {
            let test = of_gpu.iter().position(|own| own.test == source.job.test()).unwrap();
            let real = &of_gpu[test];
            let mut fresh = || match seed % 4 < 2 {
                true => real.figures[pick(&mut dice, real.figures.len())] - real.mean,
                false => real.deviation * dice.normal(),
            };
            let mut noise = fresh();
            for figure in figures {
                noise =
                    self.correlation * noise + (1.0 - self.correlation.powi(2)).sqrt() * fresh();
                let loss = loss(test, &source.location.parts[0].host, figure.run as usize);
                figure.value = 1e9 * (real.mean + noise - loss * real.deviation);
            }
        }
        HistoryAnalysis::of(runs, DEFAULT_MIN_EFFECT).history(Vec::new(), &|_| None)
    }

    /// The share of unchanged histories with a change of any size, or an unusual latest figure.
    fn false_alarms(&self, what: &str, trials: usize) -> f64 {
        let raises_anything = |seed: &usize| {
            let history = self.draw(*seed, |_, _, _| 0.0);
            !history.changes.is_empty()
                || history.latest.iter().any(|figure| figure.state != LatestState::Normal)
        };
        report(what, (0..trials).filter(raises_anything).count(), trials)
    }

    /// The share of histories of 30 runs in which a step of three standard deviations is placed
    /// within one run, on its host alone. It is in one test of node0, or in all.
    fn placed(&self, what: &str, is_in_one_test: bool) -> f64 {
        let is_placed = |seed: &usize| {
            let mut dice = Dice(!(*seed as u64));
            let (first_slow, slow_test) = (5 + pick(&mut dice, 21), pick(&mut dice, TESTS));
            let history = self.draw(*seed, |test, host, run| {
                let is_hit = host == "node0" && (test == slow_test || !is_in_one_test);
                if is_hit && run >= first_slow { 3.0 } else { 0.0 }
            });
            let mut on_host = history.changes.iter().filter(|own| own.hosts == ["node0".into()]);
            let largest = on_host.by_ref().max_by_key(|change| change.jobs.len());
            largest.is_some_and(|change| {
                let run: usize = change.run.parse().unwrap();
                change.kind == ChangeShape::Step
                    && change.shift < 0.0
                    && run.abs_diff(first_slow) <= 1
            })
        };
        report(what, (0..TRIALS).filter(is_placed).count(), TRIALS)
    }
}

fn report(what: &str, count: usize, trials: usize) -> f64 {
    println!("{what}: {count} of {trials}");
    count as f64 / trials as f64
}

#[test]
fn few_flat_histories_raise_anything() {
    assert!(HistoryTrials::new(8, 30).false_alarms("false alarms, 8 hosts", TRIALS) <= 0.05);
}

#[test]
fn few_flat_histories_of_one_host_raise_anything() {
    for runs in [5, 10, 30] {
        let what = format!("false alarms, 1 host, {runs} runs");
        assert!(HistoryTrials::new(1, runs).false_alarms(&what, TRIALS) <= 0.05);
    }
}

#[test]
fn figures_that_wander_raise_few_false_alarms() {
    let wandering = HistoryTrials { correlation: 0.5, ..HistoryTrials::new(8, 30) };
    assert!(wandering.false_alarms("false alarms, correlation 0.5", 200) <= 0.15);
}

#[test]
fn a_small_step_on_one_host_is_placed_within_one_run() {
    assert!(HistoryTrials::new(8, 30).placed("placed, 1 host of 8", false) >= 0.95);
    assert!(HistoryTrials::new(1, 30).placed("placed, the only host", false) >= 0.95);
}

#[test]
fn a_small_step_in_one_job_is_placed_within_one_run() {
    assert!(HistoryTrials::new(8, 30).placed("placed, 1 job of 56", true) >= 0.9);
}

#[test]
fn a_slow_decline_is_found_and_called_a_drift() {
    let trials = HistoryTrials::new(8, 30);
    let is_found = |seed: &usize| {
        let loss = |_, host: &str, run: usize| match host {
            "node0" => 0.4 * run.saturating_sub(10) as f64,
            _ => 0.0,
        };
        let changes = trials.draw(*seed, loss).changes;
        let mut on_host = changes.iter().filter(|own| own.hosts == ["node0".into()]);
        on_host.next().is_some_and(|own| own.kind == ChangeShape::Drift) && on_host.next().is_none()
    };
    assert!(
        report("one drift, 0.4 deviations a run", (0..200).filter(is_found).count(), 200) >= 0.9
    );
}
