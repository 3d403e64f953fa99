//! Runs made from real plans on sample hardware, with figures that each test chooses.

use std::rc::Rc;

use proptest::prelude::*;

use super::baseline::{Baseline, Survey};
use super::diff::{Diff, JobChange, Lineup, NoiseFrom};
use crate::evaluate::{judge, judge_job};
use crate::model::{
    Code, DiffRules, Dimension, Inventory, Job, Library, Measurement, Metric, Run, RunRecord, Side,
    Spread, Verdict,
};
use crate::plan::{Limits, Origin, Plan, Selection, Source};

const HBM: &str =
    "suites: [{ name: hbm, engine: stream, matrix: { op: [read, triad], placement: each-gpu } }]";

/// Seeded noise, by SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }
}

/// A run of `plan` in which each job's attempts have these rates, in GB/s.
fn run(plan: &str, inventory: Inventory, mut rates: impl FnMut(&Job) -> Vec<f64>) -> Run {
    let source = Source { origin: Origin::Disk("plan.yaml".into()), text: plan.into() };
    let plan = Plan::read(Rc::new(source), &[])
        .and_then(|plan| plan.resolve(&inventory, Selection::default(), &Limits::default()))
        .unwrap_or_else(|problems| panic!("{problems}"));
    let attempts = |job: &Job| {
        let name = if &*job.engine == "nccl" { "busbw" } else { "bandwidth" };
        let attempt = |rate: f64| {
            let mut attempt = Measurement { job: job.id.text(), ..Measurement::default() };
            attempt
                .reading
                .metrics
                .insert(name.into(), Metric::single(rate * 1e9, Dimension::Rate));
            attempt
        };
        rates(job).into_iter().filter(|_| job.blocked.is_none()).map(attempt).collect()
    };
    let attempts = plan.jobs.iter().map(attempts).collect();
    let command = vec!["benchplan".into(), "run".into()];
    Run { record: RunRecord { inventory, plan, command, ..RunRecord::default() }, attempts }
}

fn diff(before: Vec<Run>, after: Vec<Run>) -> Diff {
    let mut lineup = Lineup::new(judge_job);
    before.into_iter().for_each(|run| {
        run.visit(|record, attempts| lineup.add(Side::Before, "before", record, attempts))
    });
    after.into_iter().for_each(|run| {
        run.visit(|record, attempts| lineup.add(Side::After, "after", record, attempts))
    });
    Diff::of(lineup, DiffRules::default())
}

fn changed(diff: &Diff) -> Vec<(&str, JobChange)> {
    let changed = diff.jobs.iter().filter(|job| job.change != JobChange::Same);
    changed.map(|job| (&*job.id, job.change)).collect()
}

fn hosts(names: &[&str]) -> Inventory {
    let mut inventory = Inventory::sample(names.len() as u32, 1);
    for (node, name) in inventory.nodes.iter_mut().zip(names) {
        (node.host, node.gpus[0].uuid) = ((*name).into(), format!("GPU-{name}"));
    }
    inventory
}

#[test]
fn nodes_and_their_pairs_are_lined_up_by_host() {
    let plan = "suites:
  - { name: hbm, engine: stream, matrix: { placement: each-gpu } }
  - { name: tcp, engine: tcp, matrix: { placement: node-pairs } }";
    // Each host has a speed of its own, so a job compared with another host's is not the same.
    let on = |names: &[&str]| {
        let speed = |host: &String| f64::from(host.as_bytes()[0] - b'a' + 1).powi(2);
        run(plan, hosts(names), |job| vec![job.hosts(&hosts(names)).iter().map(speed).sum()])
    };
    let turned = diff(vec![on(&["a", "b", "c"])], vec![on(&["c", "a", "b"])]);
    assert_eq!((turned.jobs.len(), changed(&turned)), (6, vec![]));
    assert_eq!(turned.differences, []);

    let fewer = diff(vec![on(&["a", "b", "c", "d"])], vec![on(&["a", "c", "d"])]);
    for job in &fewer.jobs {
        let is_gone = job.hosts.iter().any(|host| host == "b");
        assert_eq!(
            job.change,
            if is_gone { JobChange::Removed } else { JobChange::Same },
            "{}",
            job.id
        );
    }

    let swapped = diff(vec![on(&["a", "b"])], vec![on(&["d", "a"])]);
    let listed: Vec<String> = swapped.differences.iter().map(ToString::to_string).collect();
    assert_eq!(listed, ["gpu0 identity: GPU-b -> GPU-d (d)", "host: b -> d"]);
    assert_eq!(changed(&swapped)[0], ("hbm@n0.gpu0", JobChange::Improved));
}

#[test]
fn what_else_changed_is_listed_once_with_its_hosts() {
    let side = |plan: &str, commit: &str, version: &str| {
        let mut run = run(plan, Inventory::sample(3, 1), |_| vec![4000.0]);
        run.record.commit = Some(commit.repeat(40));
        run.record.inventory.nodes[1].driver = Some(version.into());
        for node in &mut run.record.inventory.nodes {
            node.health.env.insert("NCCL_IB_TC".into(), version.into());
        }
        let nccl = Library { name: "nccl".into(), path: "/lib".into(), version: version.into() };
        run.record.inventory.nodes.iter_mut().for_each(|node| node.libraries.push(nccl.clone()));
        run
    };
    let other = HBM.replace("matrix:", "with: { occupancy: 25% }, env: { UCX_TLS: rc }, matrix:");
    let diff = diff(vec![side(HBM, "a", "1")], vec![side(&other, "b", "2")]);
    let listed: Vec<String> = diff.differences.iter().map(ToString::to_string).collect();
    let wanted = [
        "commit: aaaaaaaaaaaa -> bbbbbbbbbbbb",
        "loaded nccl: 1 -> 2",
        "NCCL_IB_TC: 1 -> 2",
        "driver: 1 -> 2 (node1)",
        "env UCX_TLS: (none) -> rc (6 jobs)",
        "occupancy: (none) -> 25% (6 jobs)",
    ];
    assert_eq!(listed, wanted);
    assert!(diff.jobs[0].reason.contains("it ran with other parameters (occupancy"));
}

#[test]
fn an_imported_job_meets_the_native_one_with_its_parameters() {
    let plan = |suite: &str, algos: &str| {
        let matrix = format!("size: [1MiB, 1GiB], algo: {algos}, placement: all-gpus");
        format!("suites: [{{ name: {suite}, engine: nccl, matrix: {{ {matrix} }} }}]")
    };
    let native = || run(&plan("own", "[auto, ring]"), Inventory::sample(1, 8), |_| vec![400.0]);
    let mut logged = run(&plan("log", "auto"), Inventory::sample(1, 8), |_| vec![300.0]);
    assert!(diff(vec![native()], vec![logged.clone()]).missing_evidence.is_some());

    logged.record.command.clear();
    for job in &mut logged.record.plan.jobs {
        job.tags = ["imported".into()].into();
        let shown = job.params.iter().filter(|(name, _)| &***name != "algo");
        job.params = shown.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    let diff = diff(vec![native()], vec![logged]);
    assert_eq!((diff.summary[&JobChange::Regressed], diff.summary[&JobChange::Removed]), (2, 2));
    assert_eq!(diff.jobs[0].before_id.as_deref(), Some("own/size=1MiB,algo=auto@n0.gpus"));
    assert_eq!(diff.jobs[0].differences, []);
}

#[test]
fn one_sampled_measurement_a_side_is_not_taken_for_its_own_noise() {
    let plan = "suites:
  - { name: hbm, engine: stream, with: { placement: gpu0 } }
  - { name: pcie, engine: transfer, with: { direction: h2d, placement: gpu0 } }";
    let side = |share: f64| {
        let mut run = run(plan, Inventory::sample(1, 1), |_| vec![50.0]);
        for attempts in &mut run.attempts {
            let [low, value, high] = [0.9999, 1.0, 1.0001].map(|own| own * share * 50e9);
            let (min, p5, p25, p75, p95, p99, max) = (low, low, low, high, high, high, high);
            let spread =
                Spread { samples: 99, interval: [low, high], min, max, p5, p25, p75, p95, p99 };
            let metric =
                Metric { spread: Some(spread.into()), ..Metric::single(value, Dimension::Rate) };
            attempts[0].reading.metrics.insert("bandwidth".into(), metric);
        }
        vec![run]
    };
    for (share, wanted) in [
        (0.995, [JobChange::Same, JobChange::Same]),
        (0.95, [JobChange::Regressed, JobChange::Inconclusive]),
        (0.5, [JobChange::Regressed, JobChange::Regressed]),
    ] {
        let diff = diff(side(1.0), side(share));
        assert_eq!([diff.jobs[0].change, diff.jobs[1].change], wanted);
        assert_eq!(diff.jobs[1].metrics[0].noise_from, NoiseFrom::Assumed);
    }
}

#[test]
fn repeats_that_agree_do_not_hide_runs_that_disagree() {
    let side = |levels: [f64; 3]| {
        let repeats = |level: f64| vec![level - 0.01, level, level + 0.01];
        levels.map(|level| run(HBM, Inventory::sample(1, 1), |_| repeats(level))).to_vec()
    };
    let diff = diff(side([100.0, 103.0, 97.0]), side([98.0, 101.0, 95.0]));
    assert_eq!(
        (diff.verdict, diff.jobs[0].metrics[0].noise_from),
        (Verdict::Pass, NoiseFrom::Runs)
    );
}

fn laggards(run: &Run) -> Vec<String> {
    let findings = judge(run).jobs.into_iter().flat_map(|job| job.findings);
    findings.filter(|finding| finding.code == Code::Laggard).map(|found| found.message).collect()
}

#[test]
fn a_gpu_behind_its_siblings_is_flagged_and_fails_only_on_request() {
    let rates = |job: &Job| vec![if job.id.ends_with("@n1.gpu2") { 3600.0 } else { 4000.0 }];
    let mut slow = run(HBM, Inventory::sample(2, 4), rates);
    let said = "gpu2 of node1 is 10% behind its 7 siblings: bandwidth 3600 GB/s, against a median of 4000 GB/s";
    assert_eq!((laggards(&slow), judge(&slow).verdict), (vec![said.to_owned(); 2], Verdict::Pass));
    slow.record.plan.fail_on = vec![Code::Laggard];
    assert_eq!(judge(&slow).summary.fail, 2);

    slow.record.inventory.nodes[1].gpus[2].model = "NVIDIA H100".into();
    assert_eq!(laggards(&slow), [""; 0]);
}

#[test]
fn healthy_siblings_are_not_flagged_however_noisy() {
    let plan = "suites:
  - { name: hbm, engine: stream, matrix: { op: [read, triad], placement: each-gpu } }
  - { name: pcie, engine: transfer, matrix: { direction: [h2d, d2h], placement: each-gpu } }
  - name: sweep
    engine: transfer
    matrix: { size: { from: 1KiB, to: 1MiB, factor: 2 }, direction: h2d, placement: each-gpu }";
    let mut dice = Dice(1);
    for (nodes, gpus, trials) in [(1, 3, 100), (1, 8, 100), (128, 8, 1)] {
        for _ in 0..trials {
            let healthy = run(plan, Inventory::sample(nodes, gpus), |job| {
                let (centre, noise) = match &*job.suite {
                    "hbm" => (4000.0, 0.005),
                    "pcie" => (45.0, 0.03),
                    _ => (1.0, 0.1),
                };
                vec![centre * (1.0 + noise * dice.normal())]
            });
            assert_eq!(laggards(&healthy), [""; 0]);
        }
    }
}

fn derive(runs: &[Run]) -> (Baseline, String) {
    let mut survey = Survey::new(judge_job);
    runs.iter().for_each(|run| survey.add("runs/{{ a }}\n: #", &run.record, run.attempts.clone()));
    let (baseline, mut text) = (survey.finish(), Vec::new());
    baseline.write("derived", &mut text).unwrap();
    (baseline, String::from_utf8(text).unwrap())
}

/// The ids of the jobs that do not pass `baseline`, with a limit.
fn held_to(baseline: &str, mut run: Run) -> Vec<String> {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    std::fs::write(&file, baseline).unwrap();
    Limits::open(&[file.path().display().to_string()], false)
        .and_then(|limits| limits.apply(&mut run.record.plan, &run.record.inventory))
        .unwrap_or_else(|problems| panic!("{problems}\n{baseline}"));
    let jobs = judge(&run).jobs.into_iter();
    let bad = jobs.filter(|job| job.verdict != Verdict::Pass || !job.judged_for_speed);
    bad.map(|job| job.id.to_string()).collect()
}

#[test]
fn a_fleet_gives_a_baseline_that_only_its_outlier_fails() {
    let mut dice = Dice(2);
    let fleet = run(HBM, Inventory::sample(4, 8), |job| {
        let is_bad = &*job.id == "hbm/op=triad@n2.gpu5";
        vec![if is_bad { 3000.0 } else { 4300.0 + 5.0 * dice.normal() }]
    });
    let (baseline, text) = derive(std::slice::from_ref(&fleet));
    assert!(baseline.left_out[0].starts_with("hbm/op=triad@n2.gpu5 on node2"), "{text}");
    assert!(text.contains("tolerance: 2%") && text.contains("the median of 31 figures"), "{text}");
    assert_eq!((text.matches("- match").count(), baseline.left_out.len()), (2, 1));
    assert_eq!(held_to(&text, fleet), ["hbm/op=triad@n2.gpu5"]);
    let slower = run(HBM, Inventory::sample(1, 1), |_| vec![4150.0]);
    assert_eq!(held_to(&text, slower).len(), 2);
}

#[test]
fn a_broken_node_of_two_is_named_and_does_not_pass() {
    let rates = |job: &Job| vec![if job.id.ends_with("@n1.gpu0") { 1000.0 } else { 4400.0 }];
    let pair = run(HBM, Inventory::sample(2, 1), rates);
    let (baseline, text) = derive(std::slice::from_ref(&pair));
    let named = "is 50%; the worst, which fails it, is bandwidth 1000 GB/s of hbm/op=read@n1.gpu0";
    assert!(baseline.loose[0].contains(named) && text.contains(named), "{text}");
    assert_eq!(held_to(&text, pair), ["hbm/op=read@n1.gpu0", "hbm/op=triad@n1.gpu0"]);
}

#[test]
fn repeats_that_disagree_widen_the_tolerance() {
    let (_, text) = derive(&[run(HBM, Inventory::sample(1, 1), |_| vec![3960.0, 4000.0, 4040.0])]);
    assert!(text.contains("expect: 4000 GB/s, tolerance: 6%"), "{text}");
}

#[test]
fn a_figure_of_the_cache_gets_no_limit() {
    let plan = HBM.replace("op: [read, triad]", "size: [1MiB, 4GiB]");
    let (baseline, text) = derive(&[run(&plan, Inventory::sample(1, 1), |_| vec![4000.0])]);
    assert!(baseline.left_out[0].ends_with("cache-resident"));
    assert!(text.contains("size: 4GiB") && !text.contains("size: 1MiB"), "{text}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, max_shrink_iters: 0, ..crate::model::seeded() })]

    #[test]
    fn runs_pass_their_own_baseline_but_for_what_it_lists(seed: u64, noise in 0.0..0.1f64, runs in 1..4usize) {
        let plan = r#"suites:
  - { name: held, engine: stream, with: { occupancy: 12.5%, placement: each-gpu } }
  - { name: free, engine: stream, with: { placement: each-gpu } }
  - { name: "again: [1]", engine: stream, env: { A: "{{ n }}" }, matrix: { n: [1, "007", "a, b", 4K, 1.50], placement: each-gpu } }
  - { name: host, engine: stream, matrix: { size: 1GiB, placement: [host, each-numa] } }
  - { name: pcie, engine: transfer, matrix: { direction: h2d, bind: [nearest, farthest], placement: [each-gpu, all-gpus] } }
  - { name: lines, engine: transfer, matrix: { spec: ["1 8 (C0->D0->G0)", "1 8 (G0->D0->C0)"] } }
  - { name: nccl, engine: nccl, matrix: { size: [1MiB, 1000000B], placement: [all-gpus, cluster] } }
  - { name: net, engine: rdma, matrix: { op: [read, write], placement: node-pairs } }
  - { name: mpi, engine: mpi, matrix: { window: [1, 64], placement: node-pairs } }"#;
        let mut dice = Dice(seed);
        // Each test has its own level, so that one held to another's limit fails.
        let level = |job: &Job| {
            let test = format!("{}{}", job.id.test(), job.placement);
            Dice(test.bytes().fold(0, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte))).uniform()
        };
        let mut rates = |job: &Job| vec![(1.0 + 30.0 * level(job)) * (noise * dice.normal()).exp()];
        let runs: Vec<Run> = (0..runs).map(|_| run(plan, Inventory::sample(2, 2), &mut rates)).collect();
        let (baseline, text) = derive(&runs);
        prop_assert_eq!(text.matches("- match").count(), 23, "{}", text);
        for id in runs.into_iter().flat_map(|run| held_to(&text, run)) {
            prop_assert!(baseline.left_out.iter().any(|what| what.starts_with(&id)), "{id}\n{text}");
        }
    }
}
