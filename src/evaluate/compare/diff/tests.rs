//! How often the method is wrong, over seeded trials with noise recorded on a real GPU.

use super::gathered::{JobOnSide, LinedJob, MetricSamples, RunFigure};
use super::{JobChange, weigh};
use crate::evaluate::compare::figures::Steadiness;
use crate::evaluate::compare::tests::Dice;
use crate::model::{Bound, DiffRules, Dimension};

const TRIALS: usize = 1000;

/// One job of the recording.
struct Recorded {
    suite: &'static str,
    /// Each run's repeats.
    runs: Vec<Vec<f64>>,
}

fn recording() -> Vec<Recorded> {
    let lines = include_str!("../../../../fixtures/noise-h200.csv").lines();
    let table: Vec<Vec<&str>> =
        lines.filter(|line| !line.starts_with('#')).map(|line| line.split(',').collect()).collect();
    let job = |column: usize| {
        let repeats =
            |run: &[Vec<&str>]| run.iter().map(|row| row[column].parse().unwrap()).collect();
        Recorded {
            suite: table[0][column].split('/').next().unwrap(),
            runs: table[1..].chunk_by(|a, b| a[0] == b[0]).map(repeats).collect(),
        }
    };
    (1..table[0].len()).map(job).collect()
}

fn row(suite: &str) -> LinedJob {
    let seen = || {
        let series = MetricSamples {
            notation: Dimension::Rate.into(),
            metric: "bandwidth".into(),
            unit: Dimension::Rate,
            guard: Some(Bound::Min),
            samples: Vec::new(),
            is_native: true,
            within: None,
        };
        Some(Box::new(JobOnSide {
            id: suite.into(),
            suite: suite.into(),
            engine: "".into(),
            params: Default::default(),
            env: Default::default(),
            hosts: Default::default(),
            steadiness: if suite == "hbm" { Steadiness::Steady } else { Steadiness::Drifting },
            is_imported: false,
            is_mixed: false,
            rest: Default::default(),
            run_hosts: Default::default(),
            broke_midway: false,
            mark: None,
            limit_balance: 0,
            missed_limit: None,
            series: vec![series],
            lapse: None,
        }))
    };
    LinedJob { key: suite.into(), sides: [seen(), seen()] }
}

/// Each job takes the noise of a recorded one. For each of its runs it draws a recorded run, apart
/// from the other jobs, and keeps that run's repeats together: they share its drift.
fn assert_targets(jobs: usize, runs: usize, repeat: usize) {
    let recording = recording();
    let recorded = |job: usize| &recording[job % recording.len()];
    let mut rows: Vec<LinedJob> = (0..jobs).map(|job| row(recorded(job).suite)).collect();
    let hbm: Vec<usize> = (0..jobs).filter(|job| recorded(*job).suite == "hbm").collect();
    let (mut dice, rules) = (Dice(0xBE7C), DiffRules::default());
    let mut pick = |count: usize| (dice.uniform() * count as f64) as usize;
    let (mut alarms, mut doubts, mut caught) = (0, 0, 0);
    for trial in 0..TRIALS {
        for (job, row) in rows.iter_mut().enumerate() {
            for seen in row.sides.iter_mut().flatten() {
                let values = &mut seen.series[0].samples;
                values.clear();
                for run in 0..runs {
                    let drawn = &recorded(job).runs[pick(recorded(job).runs.len())];
                    let repeats = drawn.iter().cycle().skip(pick(drawn.len())).take(repeat);
                    values.extend(repeats.map(|value| RunFigure {
                        run: run as u32,
                        attempt: 0,
                        value: *value,
                    }));
                }
            }
        }
        let worst = weigh::weigh(&rows, rules).iter().map(|shifts| shifts[0].change).min();
        alarms += usize::from(worst == Some(JobChange::Regressed));
        doubts += usize::from(worst == Some(JobChange::Inconclusive));

        // Just one job slows down.
        let slowed = hbm[trial % hbm.len()];
        let after = rows[slowed].sides[1].as_mut().unwrap();
        after.series[0].samples.iter_mut().for_each(|sample| sample.value *= 0.98);
        caught += usize::from(weigh::weigh(&rows, rules)[slowed][0].change == JobChange::Regressed);
    }
    println!(
        "{jobs} jobs, {runs} x {repeat} a side, of {TRIALS}: {alarms} false alarms, \
         {doubts} unchanged and inconclusive, {caught} slowdowns caught"
    );
    assert!(alarms * 20 <= TRIALS && caught * 20 >= TRIALS * 19);
}

#[test]
fn twenty_jobs_seldom_alarm_and_hide_no_slowdown() {
    assert_targets(20, 1, 3);
    assert_targets(20, 5, 1);
    assert_targets(20, 10, 3);
}

#[test]
fn so_do_a_thousand_in_one_repeated_run_a_side() {
    assert_targets(1000, 1, 3);
}

#[test]
fn so_do_a_thousand_in_five_runs_a_side() {
    assert_targets(1000, 5, 1);
}
