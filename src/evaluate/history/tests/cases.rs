//! What happens to a fleet over a month, and what its history must say.

use super::nights::{history, night};
use crate::evaluate::compare::tests::Dice;
use crate::evaluate::history::{History, LatestState};
use crate::model::{Inventory, Job, Run, Verdict};

const HBM: &str =
    "suites: [{ name: hbm, engine: stream, matrix: { op: [read, triad], placement: each-gpu } }]";
const RAILS: &str = "suites: [{ name: net, engine: rdma, with: { placement: node-pairs } }]";

/// Thirty nights on four nodes with two GPUs each, at 40 GB/s times `factor`, with 0.2% of noise.
fn month(
    plan: &str,
    edit: impl Fn(usize, &mut Inventory),
    factor: impl Fn(usize, &Job, &str) -> f64,
) -> Vec<Run> {
    let mut dice = Dice(7);
    let of_day = |day: usize| {
        let mut inventory = Inventory::sample(4, 2);
        edit(day, &mut inventory);
        let rate =
            |job: &Job, place: &str| 40.0 * factor(day, job, place) * (1.0 + 0.002 * dice.normal());
        night(day, plan, inventory, rate)
    };
    (0..30).map(of_day).collect()
}

fn slow_if(condition: bool) -> f64 {
    if condition { 0.9 } else { 1.0 }
}

/// "Holds Step 18 node2.gpu1 -10% x2": the state, shape, run, parts, shift and number of jobs.
fn changes(history: &History) -> Vec<String> {
    let mut lines = Vec::new();
    for change in &history.changes {
        let parts = change.parts.iter().map(|part| match &part.device {
            Some(device) => format!("{}.{device}", part.host),
            None => part.host.to_string(),
        });
        let (parts, shift) = (parts.collect::<Vec<_>>().join(" "), change.shift * 100.0);
        let (state, kind, jobs) = (change.state, change.kind, change.jobs.len());
        lines.push(format!("{state:?} {kind:?} {} {parts} {shift:+.0}% x{jobs}", change.run));
    }
    lines
}

fn differences(history: &History) -> Vec<String> {
    history.changes[0].differences.iter().map(ToString::to_string).collect()
}

fn count(history: &History, state: LatestState) -> usize {
    history.latest.iter().filter(|figure| figure.state == state).count()
}

#[test]
fn a_host_is_followed_by_name_while_others_come_and_go() {
    let edit = |day: usize, inventory: &mut Inventory| {
        inventory.nodes[2].driver = Some(if day < 18 { "570" } else { "580" }.into());
        inventory.nodes[3].kernel = day.to_string();
        match day % 3 {
            0 => drop(inventory.nodes.remove(0)),
            1 => inventory.nodes.reverse(),
            _ => {}
        }
    };
    // The hosts differ, so a mix-up between two would show.
    let factor = |day, _: &Job, place: &str| match &place[..5] {
        "node0" => 1.2,
        host => slow_if(host == "node2" && day >= 18),
    };
    let mut runs = month(HBM, edit, factor);
    let found = history(&runs);
    assert_eq!(changes(&found), ["Holds Step 18 node2 -10% x4"]);
    assert_eq!(differences(&found), ["driver: 570 -> 580"]);
    assert_eq!(&*found.changes[0].jobs[0], "hbm/op=read@n1.gpu0");
    assert_eq!((found.verdict, count(&found, LatestState::Worse)), (Verdict::Fail, 4));

    runs.reverse();
    assert_eq!(changes(&history(&runs)), ["Holds Step 11 node2 -10% x4"]);
}

#[test]
fn a_slow_spare_is_a_step_and_a_good_one_ends_it() {
    let edit = |day: usize, inventory: &mut Inventory| {
        inventory.nodes[1].gpus[1].serial = Some(["first", "slow", "good"][day / 10].into());
    };
    let factor = |day, _: &Job, place: &str| slow_if(place == "node1.gpu1" && day / 10 == 1);
    let found = history(&month(HBM, edit, factor));
    let wanted = ["Recovered Step 10 node1.gpu1 -10% x2", "Improved Step 20 node1.gpu1 +11% x2"];
    assert_eq!(changes(&found), wanted);
    assert_eq!(found.changes[0].parts[0].serial.as_deref(), Some("slow"));
    assert_eq!(differences(&found), ["gpu1 serial: first -> slow"]);
    assert_eq!(found.changes[0].recovered_run.as_deref(), Some("20"));
    assert_eq!(found.verdict, Verdict::Pass);
}

#[test]
fn a_gpu_keeps_its_series_when_it_is_renumbered_or_its_host_is_renamed() {
    let lose_gpu0 = |day: usize, inventory: &mut Inventory| {
        if day >= 12 {
            inventory.nodes[0].gpus.remove(0);
        }
    };
    let slower_one = |day, _: &Job, place: &str| {
        slow_if(place == ["node0.gpu1", "node0.gpu0"][usize::from(day >= 12)])
    };
    assert_eq!(changes(&history(&month(HBM, lose_gpu0, slower_one))), [""; 0]);

    let rename =
        |day: usize, inventory: &mut Inventory| inventory.nodes[0].host = format!("pod{day}");
    let factor = |day, _: &Job, place: &str| slow_if(place.starts_with("pod") && day >= 20);
    assert_eq!(changes(&history(&month(HBM, rename, factor))), ["Holds Step 20 pod20 -10% x4"]);
}

#[test]
fn slow_pairs_are_put_down_to_their_common_part() {
    let slow_with = |end: &'static str| {
        let factor = |day, _: &Job, place: &str| slow_if(place.contains(end) && day >= 9);
        changes(&history(&month(RAILS, |_, _| {}, factor)))
    };
    assert_eq!(slow_with("node2.nic1"), ["Holds Step 9 node2.mlx5_1 -10% x3"]);
    assert_eq!(slow_with("node2"), ["Holds Step 9 node2 -10% x6"]);
    let rail = "node0.mlx5_0 node1.mlx5_0 node2.mlx5_0 node3.mlx5_0";
    assert_eq!(slow_with("nic0"), [format!("Holds Step 9 {rail} -10% x6")]);
}

#[test]
fn two_faults_of_one_night_are_two_changes() {
    let factor = |day, _: &Job, place: &str| match place {
        _ if day < 15 => 1.0,
        "node3.gpu0" | "node3.gpu1" => 0.5,
        _ => 0.97,
    };
    let found = changes(&history(&month(HBM, |_, _| {}, factor)));
    assert_eq!(found, ["Holds Step 15 node0 node1 node2 -3% x12", "Holds Step 15 node3 -50% x4"]);
}

#[test]
fn a_collective_is_compared_on_as_many_nodes_whichever_they_are() {
    let plan = "suites: [{ name: sum, engine: nccl, with: { placement: cluster, size: 1GiB } }]";
    let edit = |day: usize, inventory: &mut Inventory| {
        inventory.nodes.remove(day % 4);
        inventory.nodes.truncate(if day.is_multiple_of(5) { 2 } else { 3 });
    };
    let factor = |day, job: &Job, _: &str| slow_if(day >= 22) / job.nodes().len() as f64;
    let found = history(&month(plan, edit, factor));
    assert_eq!(changes(&found)[0], "Holds Step 22 node0 node1 node2 node3 -10% x1");
    assert!(found.changes.iter().all(|change| change.run.parse::<u32>().unwrap() >= 22));
}

#[test]
fn what_becomes_of_a_loss_decides_the_verdict() {
    let with = |factor: fn(usize) -> f64| {
        let factor =
            |day, _: &Job, place: &str| if place == "node1.gpu0" { factor(day) } else { 1.0 };
        let found = history(&month(HBM, |_, _| {}, factor));
        let lines = changes(&found).join(", ").replace(" node1.gpu0", "").replace(" x2", "");
        (found.verdict == Verdict::Fail, lines)
    };
    let (fails, passes) =
        (|text: &str| (true, text.to_owned()), |text: &str| (false, text.to_owned()));
    assert_eq!(with(|day| slow_if(day == 29)), fails("Holds Step 29 -10%"));
    assert_eq!(with(|day| slow_if(day == 12)), passes(""));
    assert_eq!(with(|day| slow_if(day == 0)), passes(""));
    assert_eq!(with(|day| slow_if(!(12..15).contains(&day))), passes(""));
    let repaired = "Recovered Step 9 -10%, Improved Step 29 +11%";
    assert_eq!(with(|day| slow_if((9..29).contains(&day))), passes(repaired));
    let half_repaired = "Holds Step 10 -20%, Improved Step 20 +20%";
    assert_eq!(with(|day| [1.0, 0.8, 0.96][day / 10]), fails(half_repaired));
    assert_eq!(
        with(|day| [1.0, 0.993, 0.986][day / 10]),
        fails("Minor Step 10 -1%, Holds Step 20 -1%")
    );
    assert_eq!(with(|day| if day < 20 { 1.0 } else { 0.0 }), fails("Holds Step 20 -100%"));
    assert_eq!(
        with(|day| 1.0 - 0.005 * day.saturating_sub(9) as f64),
        fails("Holds Drift 10 -10%")
    );
}

#[test]
fn one_bad_night_is_no_step_where_such_nights_have_passed_before() {
    let factor =
        |day: usize, _: &Job, place: &str| slow_if(place.starts_with("node1") && day % 14 == 1);
    let found = history(&month(HBM, |_, _| {}, factor));
    assert_eq!((found.changes.len(), count(&found, LatestState::Worse)), (0, 4));
}

#[test]
fn a_drained_host_takes_its_loss_with_it_but_a_failing_one_does_not() {
    let factor = |day, _: &Job, place: &str| slow_if(place.starts_with("node3") && day >= 18);
    let drain = |day: usize, inventory: &mut Inventory| inventory.nodes.truncate(4 - day / 29);
    let drained = history(&month(HBM, drain, factor));
    assert_eq!(changes(&drained), ["Unmeasured Step 18 node3 -10% x4"]);
    assert_eq!((drained.verdict, drained.latest.len()), (Verdict::Pass, 12));
    assert_eq!(
        drained.notes,
        ["the latest run no longer has 4 figures of the run before, on node3"]
    );

    let mut runs = month(HBM, |_, _| {}, factor);
    runs[29].attempts.iter_mut().for_each(|attempts| attempts[0].error = Some("lost".into()));
    let failing = history(&runs);
    assert_eq!((failing.verdict, count(&failing, LatestState::Missing)), (Verdict::Fail, 16));
}

#[test]
fn a_loss_holds_where_each_host_has_runs_of_its_own() {
    let one_host = |day: usize, inventory: &mut Inventory| {
        inventory.nodes = vec![inventory.nodes[day % 3].clone()];
    };
    let factor = |day, _: &Job, place: &str| slow_if(place.starts_with("node0") && day >= 17);
    let found = history(&month(HBM, one_host, factor));
    assert_eq!(changes(&found), ["Holds Step 18 node0 -10% x4"]);
    assert_eq!(&*found.changes[0].previous_run, "15");
}

#[test]
fn a_plan_may_grow_and_a_changed_parameter_is_named() {
    let of_day = |day: usize| {
        let plan = match day {
            0..10 => HBM.into(),
            10..19 => HBM.replace("matrix:", "with: { size: 8GiB }, matrix:"),
            _ => HBM
                .replace("matrix:", "with: { size: 8GiB }, matrix:")
                .replace("read", "read, copy"),
        };
        night(day, &plan, Inventory::sample(1, 1), |_, _| 40.0 * slow_if(day >= 10))
    };
    let found = history(&(0..20).map(of_day).collect::<Vec<_>>());
    assert_eq!(changes(&found), ["Holds Step 10 node0.gpu0 -10% x2"]);
    let is_size = |line: &String| line == "size: 4GiB -> 8GiB (hbm)";
    assert!(differences(&found).iter().any(is_size), "{:?}", differences(&found));
    assert_eq!(count(&found, LatestState::New), 1);
}
