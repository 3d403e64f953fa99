//! Baselines derived from real plans on sample hardware, and applied to them again.

use proptest::prelude::*;

use super::Survey;
use super::file::Baseline;
use crate::evaluate::compare::tests::{Dice, HBM, run};
use crate::evaluate::judge;
use crate::model::{Inventory, Job, Run, Verdict};
use crate::plan::Limits;

fn derive(runs: &[Run]) -> (Baseline, String) {
    let mut survey = Survey::default();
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
    assert!(baseline.left_out[0].starts_with("hbm/op=triad@node2.gpu5 on node2"), "{text}");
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
    let named =
        "is 50%; the worst, which fails it, is bandwidth 1000 GB/s of hbm/op=read@node1.gpu0";
    assert!(baseline.warnings[0].contains(named) && text.contains(named), "{text}");
    assert_eq!(held_to(&text, pair), ["hbm/op=read@n1.gpu0", "hbm/op=triad@n1.gpu0"]);
}

#[test]
fn repeats_that_disagree_widen_the_tolerance() {
    let (_, text) = derive(&[run(HBM, Inventory::sample(1, 1), |_| vec![3960.0, 4000.0, 4040.0])]);
    assert!(text.contains("{expect: 4000 GB/s, tolerance: 6%}"), "{text}");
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
            let name = crate::model::JobId::from(&*id).with_hosts(&Inventory::sample(2, 2));
            prop_assert!(baseline.left_out.iter().any(|what| what.starts_with(&*name)), "{id}\n{text}");
        }
    }
}
