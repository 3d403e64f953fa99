//! Runs made from real plans on sample hardware, with figures that each test chooses.

use std::rc::Rc;

use super::diff::{Diff, JobChange, Lineup, NoiseFrom};
use crate::evaluate::{judge, judge_job};
use crate::model::{
    Code, DiffRules, Dimension, Inventory, Job, Library, Measurement, Metric, Run, RunRecord, Side,
    Spread, Verdict,
};
use crate::plan::{Limits, Origin, Plan, Selection, Source};

pub const HBM: &str =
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
pub fn run(plan: &str, inventory: Inventory, mut rates: impl FnMut(&Job) -> Vec<f64>) -> Run {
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
    assert_eq!(listed, ["gpu0 uuid: GPU-b -> GPU-d (d)", "host: b -> d"]);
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
        "NCCL_IB_TC: 1 -> 2",
        "driver: 1 -> 2 (node1)",
        "loaded nccl version: 1 -> 2",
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
