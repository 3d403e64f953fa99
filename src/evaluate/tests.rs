//! Verdicts on made-up measurements of an eight-GPU node.

use proptest::prelude::*;

use super::*;
use crate::model::*;
use crate::plan::{Limits, Origin, Plan, Selection, Source};

pub fn run_on(inventory: Inventory, yaml: &str, rate: f64) -> Run {
    let plan = Plan::read(
        Source { origin: Origin::Disk("plan.yaml".into()), text: yaml.into() }.into(),
        &[],
    )
    .unwrap();
    let plan = plan.resolve(&inventory, Selection::default(), &Limits::default()).unwrap();
    let measured = |job: &Job| {
        let name = if &*job.engine == "nccl" { "busbw" } else { "bandwidth" };
        let metrics = [
            (name.into(), Metric::single(rate, Dimension::Rate)),
            ("latency".into(), Metric::single(1e-6, Dimension::Time)),
        ];
        vec![Measurement {
            reading: Reading { metrics: metrics.into(), verified: true, ..Reading::default() },
            ..Measurement::default()
        }]
    };
    Run {
        attempts: plan.jobs.iter().map(measured).collect(),
        record: RunRecord { inventory, plan, ..RunRecord::default() },
    }
}

/// One job with these parameters and this limit, which measured `gigabytes` a second.
fn run(head: &str, engine: &str, with: &str, limit: &str, gigabytes: f64) -> Run {
    let yaml = format!(
        "{head}\nsuites: [{{ name: a, engine: {engine}, with: {{ {with} }}, thresholds: [{limit}] }}]"
    );
    run_on(Inventory::sample(1, 8), &yaml, gigabytes * 1e9)
}

pub fn outcome(run: &Run) -> (Verdict, Vec<&'static str>) {
    let report = judge(run);
    (report.verdict, report.jobs[0].findings.iter().map(|finding| finding.code.name()).collect())
}

const HBM: &str = "placement: gpu0";
const SHARE: &str = "{ bandwidth: { min: 85% of peak } }";

#[test]
fn a_share_of_peak_comes_from_capability_or_from_expect() {
    assert_eq!(
        judge(&run("", "stream", HBM, SHARE, 3610.0)).jobs[0].reason,
        "3610 GB/s is below 4092 GB/s (85% of peak)"
    );
    assert_eq!(
        outcome(&run(
            "expect: { gpu: { memory_bandwidth: 4 TB/s } }",
            "stream",
            HBM,
            SHARE,
            3610.0
        ))
        .0,
        Verdict::Pass
    );
    assert_eq!(
        judge(&run("", "transfer", "placement: gpu0, direction: both", SHARE, 1.0)).jobs[0].peak,
        Some(Rate(126e9))
    );
    let unknown = judge(&run("", "stream", "", SHARE, 100.0));
    assert!(
        unknown.verdict == Verdict::Error
            && unknown.jobs[0].reason.contains("peak that is unknown")
    );
    let socket = run(
        "expect: { host: { memory_bandwidth: 600 GB/s } }",
        "stream",
        "placement: numa1",
        SHARE,
        280.0,
    );
    assert_eq!(outcome(&socket), (Verdict::Pass, vec![]));
}

#[test]
fn a_figure_that_measured_something_else_passes_no_limit() {
    for (engine, with, rate, code) in [
        ("stream", "placement: gpu0, size: 8MiB", 4500.0, "cache-resident"),
        ("stream", HBM, 4815.0, "above-peak"),
        ("transfer", "placement: gpu0, direction: h2d", 64.0, "above-peak"),
        ("nccl", "placement: all-gpus", 901.0, "above-peak"),
        ("nccl", "placement: gpu0", 400.0, "single-rank"),
        ("nccl", "placement: cluster", 400.0, "single-rank"),
    ] {
        let limit = format!(
            "{{ {}: {{ min: 1 GB/s }} }}",
            if engine == "nccl" { "busbw" } else { "bandwidth" }
        );
        assert_eq!(outcome(&run("", engine, with, &limit, rate)), (Verdict::Error, vec![code]));
        assert_eq!(outcome(&run("", engine, with, "", rate)), (Verdict::Pass, vec![code]));
        assert_eq!(
            outcome(&run(&format!("fail_on: [{code}]"), engine, with, "", rate)).0,
            Verdict::Fail
        );
    }
    let nothing = run(
        "",
        "nccl",
        "placement: all-gpus, op: all_gather, size: 64",
        "{ latency: { max: 1s } }",
        0.0,
    );
    assert_eq!(outcome(&nothing).0, Verdict::Error);
}

#[test]
fn near_misses_raise_nothing() {
    assert_eq!(
        outcome(&run("", "stream", "placement: gpu0, size: 80MiB", SHARE, 4814.0)),
        (Verdict::Pass, vec![])
    );
    // In-network reduction takes busbw past the wire's 450 GB/s.
    assert_eq!(
        outcome(&run("", "nccl", "placement: all-gpus", "{ busbw: { min: 90% of peak } }", 480.0)),
        (Verdict::Pass, vec![])
    );
}

#[test]
fn what_nccl_refuses_is_a_skip_only_without_a_limit() {
    for (limit, verdict) in [("", Verdict::Skip), ("{ busbw: { min: 1 GB/s } }", Verdict::Error)] {
        let mut run = run("", "nccl", "placement: all-gpus, algo: nvls", limit, 0.0);
        run.attempts[0][0] = Measurement {
            error: Some(EngineError::new(EngineErrorKind::Unsupported, "no algorithm")),
            ..Measurement::default()
        };
        assert_eq!(judge(&run).jobs[0].verdict, verdict);
    }
}

#[test]
fn expectations_fail_on_a_mismatch_and_error_on_what_cannot_be_read() {
    let verdict = |expect: &str, change: fn(&mut Node)| {
        let mut inventory = Inventory::sample(1, 8);
        change(&mut inventory.nodes[0]);
        judge(&run_on(
            inventory,
            &format!("{expect}\nsuites: [{{ name: a, engine: stream }}]"),
            1.0,
        ))
        .verdict
    };
    let all = "expect: { nodes: 1, gpu: { model: H200, count: 8 }, nic: { count: 8, rate: 400 Gb/s, link_layer: ib } }";
    assert_eq!(verdict(all, |_| ()), Verdict::Pass);
    assert_eq!(verdict(all, |node| node.gpus[7].model = "NVIDIA GH200".into()), Verdict::Fail);
    assert_eq!(verdict(all, |node| node.nics[3].active = false), Verdict::Fail);
    assert_eq!(verdict(all, |node| node.nics[3].rate = Some(Rate(25e9))), Verdict::Fail);
    assert_eq!(verdict(all, |node| node.nics[3].rate = None), Verdict::Error);
    let any_nic = "expect: { nic: { rate: 1 Gb/s } }";
    assert_eq!(
        verdict(any_nic, |node| (node.nics, node.kernel) = (vec![], "6.8".into())),
        Verdict::Fail
    );
    assert_eq!(verdict(any_nic, |node| node.nics.clear()), Verdict::Error);
    assert_eq!(
        verdict(
            "nics: { exclude: 'mlx5_[37]' }\nexpect: { nic: { count: 6, rate: 400 Gb/s } }",
            |node| node.nics[3].rate = None
        ),
        Verdict::Pass
    );
}

#[test]
fn pairs_print_as_a_matrix_with_failures_marked() {
    let mut run = run(
        "",
        "transfer",
        "placement: gpu-pairs, direction: peer",
        "{ bandwidth: { min: 335 GB/s } }",
        390.0,
    );
    run.attempts[7][0].reading.metrics.get_mut("bandwidth").unwrap().value = 120e9;
    let mut table = Vec::new();
    crate::report::write(&judge(&run), crate::report::Format::Table { colour: false }, &mut table)
        .unwrap();
    let table = String::from_utf8(table).unwrap();
    assert!(
        table.contains("gpu1  120.0 FAIL  -      390.0") && !table.contains("pass  "),
        "{table}"
    );
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn a_pass_needs_every_attempt_sound_and_the_median_over_the_limit(
        attempts in prop::collection::vec((prop::sample::select(vec![f64::NAN, 0.0, 4000e9, 4200e9, 4400e9]), 0u8..12), 0..4),
    ) {
        let mut run = run("", "stream", HBM, SHARE, 0.0);
        let model = run.attempts[0].remove(0);
        for (rate, fault) in &attempts {
            let mut attempt = Measurement { again: *fault == 0, error: (*fault == 1).then(|| "broke".into()), ..model.clone() };
            attempt.reading.mismatch = (*fault == 2).then(|| Mismatch { place: "a".into(), count: 1, index: None, expected: "1".into(), found: "2".into() });
            attempt.reading.metrics.get_mut("bandwidth").unwrap().value = *rate;
            run.attempts[0].push(attempt);
        }
        let is_sound = attempts.last().is_some_and(|last| last.1 != 0) && attempts.iter().all(|(_, fault)| ![1, 2].contains(fault));
        let slow = attempts.iter().filter(|(rate, _)| *rate < 4092e9).count();
        prop_assert!(judge(&run).verdict != Verdict::Pass || is_sound && 2 * slow < attempts.len());
    }
}

/// How one figure of one attempt is spoiled.
#[derive(Clone, Copy, Debug)]
enum Harm {
    Worse,
    Missing,
    NotANumber,
    OtherUnit,
    Broke,
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 1000, ..crate::model::seeded() })]

    /// An attempt has several figures where it has several windows, ranks or matches.
    #[test]
    fn no_harm_to_one_figure_turns_a_run_into_a_pass(
        attempts in prop::collection::vec(prop::collection::vec(prop::sample::select(vec![1.0, 4.0, 5.0, 5.0, 6.0, 9.0]), 1..3), 1..5),
        unit in prop::sample::select(vec![("B/s", Dimension::Rate), ("s", Dimension::Time), ("", Dimension::Number)]),
        bounds in prop::sample::select(vec![(true, false), (false, true), (true, true)]),
        is_soak: bool,
        level in prop::sample::select(vec!["fail", "warn"]),
        victim: (prop::sample::Index, prop::sample::Index),
        harm in prop::sample::select(vec![Harm::Worse, Harm::Worse, Harm::Missing, Harm::NotANumber, Harm::OtherUnit, Harm::Broke]),
    ) {
        let ((label, unit), (has_min, has_max)) = (unit, bounds);
        let sides = [has_min.then(|| format!("min: 3 {label}")), has_max.then(|| format!("max: 7 {label}"))];
        let limit = format!("{{ level: {level}, x: {{ {} }} }}", sides.into_iter().flatten().collect::<Vec<_>>().join(", "));
        let with = format!("command: [a], metrics: {{ x: {{ pattern: '(.)', unit: '{label}' }} }}");
        let mut run = run("fail_on: [below-expected]", "command", &with, &limit, 0.0);
        let attempt = |figures: &Vec<f64>| {
            let mut metric = Metric::single(figures[0], unit);
            let mut reading = Reading::default();
            if is_soak {
                metric.values = figures.clone();
                reading.windows = (0..=figures.len()).map(|at| at as f64).collect();
            } else if let [a, b] = figures[..] {
                metric.extremes = Some(if a < b { [a, b] } else { [b, a] });
            }
            reading.metrics = [("x".into(), metric), ("wall_time".into(), Metric::single(1.0, Dimension::Time))].into();
            Measurement { reading, ..Measurement::default() }
        };
        run.attempts[0] = attempts.iter().map(attempt).collect();
        let before = judge(&run).verdict;
        let is_inside = |figure: &f64| (!has_min || *figure >= 3.0) && (!has_max || *figure <= 7.0);
        if attempts.iter().flatten().all(is_inside) {
            prop_assert_eq!(before, Verdict::Pass);
        }

        let at = victim.0.index(attempts.len());
        let mut figures = attempts[at].clone();
        let figure = victim.1.get_mut(&mut figures);
        match harm {
            Harm::Worse if has_min && (!has_max || *figure < 5.0) => *figure /= 2.0,
            Harm::Worse => *figure *= 2.0,
            Harm::NotANumber => *figure = f64::NAN,
            _ => {}
        }
        let mut spoiled = attempt(&figures);
        match harm {
            Harm::Missing => drop(spoiled.reading.metrics.remove("x")),
            Harm::OtherUnit => spoiled.reading.metrics.get_mut("x").unwrap().unit = Dimension::Size,
            Harm::Broke => spoiled.error = Some("broke".into()),
            Harm::Worse | Harm::NotANumber => {}
        }
        run.attempts[0][at] = spoiled;
        let may_pass = before == Verdict::Pass && matches!(harm, Harm::Worse);
        prop_assert!(may_pass || judge(&run).verdict != Verdict::Pass);
    }
}
