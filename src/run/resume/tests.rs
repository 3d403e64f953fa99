use super::*;
use crate::model::{Binding, Inventory, Mismatch, Observed, Rank, Reading, Watched};

/// A finished job on each of two GPUs. The second's data was wrong.
fn stored() -> Run {
    let job = |gpu: u32| Job {
        id: format!("s@gpu{gpu}").into(),
        ranks: [Rank::at(&Binding { gpu: Some(gpu), ..Binding::default() })].into(),
        ..Job::default()
    };
    let mut record = RunRecord { inventory: Inventory::sample(1, 2), ..RunRecord::default() };
    record.plan.jobs = vec![job(0), job(1)];
    let wrong = Mismatch {
        place: "x".into(),
        count: 1,
        index: None,
        expected: "1".into(),
        found: "2".into(),
    };
    let attempt = |mismatch| {
        vec![Measurement {
            reading: Reading { mismatch, ..Reading::default() },
            ..Measurement::default()
        }]
    };
    Run { record, attempts: vec![attempt(None), attempt(Some(wrong))] }
}

fn kept(run: &Run) -> Vec<usize> {
    run.attempts.iter().map(Vec::len).collect()
}

#[test]
fn only_a_swapped_gpu_is_measured_again_and_its_failure_stays_on_record() {
    let mut new = stored().record;
    assert_eq!(kept(&merge(stored(), new.clone(), false).unwrap()), [1, 1]);
    new.inventory.nodes[0].gpus[1].uuid = "GPU-spare".into();
    let run = merge(stored(), new, false).unwrap();
    assert_eq!(kept(&run), [1, 0]);
    let [first] = &run.record.set_aside[..] else { panic!() };
    assert_eq!((first.verdict, first.why.as_str()), (Verdict::Fail, "gpu1 of node0 was swapped"));
}

#[test]
fn a_retry_never_undoes_wrong_data() {
    assert_eq!(kept(&merge(stored(), stored().record, true).unwrap()), [0, 1]);
}

#[test]
fn moving_a_part_does_not_undo_its_wrong_data() {
    let mut new = stored().record;
    new.inventory.nodes[0].gpus.reverse();
    assert!(merge(stored(), new, false).unwrap_err().contains("s@gpu1 had wrong data"));
}

#[test]
fn a_new_host_name_does_not_undo_wrong_data() {
    let mut new = stored().record;
    new.inventory.nodes[0].host = "pod-b".into();
    assert!(merge(stored(), new, false).unwrap_err().contains("s@gpu1 had wrong data"));
}

#[test]
fn a_retry_undoes_a_program_s_xid_and_not_the_hardware_s() {
    for (xid, stays) in [(13, 0), (79, 1)] {
        let mut old = stored();
        let gpus = vec![Watched { xids: vec![xid], ..Watched::default() }];
        old.attempts[0][0].observed = vec![Observed { gpus, ..Observed::default() }];
        assert_eq!(kept(&merge(old, stored().record, true).unwrap())[0], stays);
    }
}

#[test]
fn results_from_a_time_without_telemetry_stay_unwatched() {
    let [mut old, mut new] = [stored(), stored()];
    old.record.inventory.nodes[0].health.telemetry = Some(false);
    new.record.inventory.nodes[0].health.telemetry = Some(true);
    let run = merge(old, new.record, false).unwrap();
    assert_eq!(run.record.inventory.nodes[0].health.telemetry, Some(false));
}

#[test]
fn a_node_that_is_absent_is_noted_and_stands_in_only_for_itself() {
    for (host, is_fault) in [("node0", false), ("spare", true)] {
        let mut new = stored().record;
        new.inventory.nodes[0] =
            Node { host: host.into(), fault: Some("no route".into()), ..Node::default() };
        let record = merge(stored(), new, false).unwrap().record;
        assert_eq!(record.inventory.nodes[0].fault.is_some(), is_fault);
        assert!(record.plan.notes.contains(&"on the resume, no route".into()));
    }
}

#[test]
fn other_flags_are_refused_and_a_note_is_no_flag() {
    let mut new = stored().record;
    new.plan.notes.push("--baseline is a word in this note".into());
    assert!(merge(stored(), new.clone(), false).is_ok());
    new.plan.limit_flags.no_plan_limits = true;
    assert!(merge(stored(), new, false).unwrap_err().contains("other filters, limits or repeats"));
}

#[test]
fn a_missing_gpu_is_refused() {
    let mut new = stored().record;
    new.inventory.nodes[0].gpus.pop();
    assert!(
        merge(stored(), new, false)
            .unwrap_err()
            .contains("had 2 GPUs and 2 NICs, and node0 has 1 GPU")
    );
}
