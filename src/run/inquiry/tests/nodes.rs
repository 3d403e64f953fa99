//! The state that each kind of cause leaves the nodes in.

use super::causes::{GROUPS, LIMIT, RAILS, TCP, pairs, slow_if, suite};
use super::*;
use crate::model::{Binding, PartKind};

/// A letter for each node: `o`k, `u`ntested, `s`uspect or `f`aulty.
fn states(run: &Run) -> String {
    evaluate::judge(run).nodes.iter().map(|node| &node.state.name()[..1]).collect()
}

fn accused(run: &Run) -> (PartKind, String, Option<String>) {
    let part = evaluate::judge(run).findings.remove(0).parts.remove(0);
    (part.kind, part.hosts.join(" "), part.name)
}

#[test]
fn a_slow_node_or_nic_is_faulty_and_its_partners_are_ok() {
    for keys in [&[TCP][..], &[TCP, LIMIT]] {
        assert_eq!(states(&slow_if(suite("", keys, 5), |_, _| false)), "ooooo");
        let run = slow_if(suite("", keys, 5), |a, b| a.node == 1 || b.node == 1);
        assert_eq!(states(&run), "ofooo");
        assert_eq!(accused(&run), (PartKind::Node, "node1".into(), None));
    }
    for share in [0.75, 0.0] {
        let is_nic = |end: &Binding| (end.node, end.nic) == (3, Some(2));
        let run =
            pairs(
                suite("", &[RAILS, LIMIT], 5),
                |a, b| {
                    if is_nic(a) || is_nic(b) { share } else { 1.0 }
                },
            );
        assert_eq!(states(&run), "ooofo");
        assert_eq!(accused(&run), (PartKind::Nic, "node3".into(), Some("mlx5_2".into())));
    }
}

#[test]
fn a_fault_of_the_network_drains_no_node() {
    let is_path = |a: &Binding, b: &Binding| (a.node.min(b.node), a.node.max(b.node)) == (2, 5);
    let run = slow_if(suite("", &[TCP, LIMIT], 8), is_path);
    assert_eq!(states(&run), "oooooooo");
    assert_eq!(accused(&run), (PartKind::Path, "node2 node5".into(), None));
    let reason = &evaluate::judge(&run).nodes[2].reason;
    assert!(reason.ends_with("the path to node5 is slow, and neither end is"), "{reason}");

    assert_eq!(states(&slow_if(suite("", &[RAILS], 2), |a, _| a.nic == Some(2))), "ss");
    assert_eq!(states(&slow_if(suite("", &[RAILS, LIMIT], 5), |a, _| a.nic == Some(3))), "ooooo");
    let run = slow_if(suite(GROUPS, &[TCP], 12), |a, b| a.node / 4 == 1 || b.node / 4 == 1);
    assert_eq!(states(&run), "oooouuuuoooo");
    assert_eq!(accused(&run).0, PartKind::Switch);
}

#[test]
fn a_limit_that_most_miss_and_a_fault_that_was_not_retested_are_only_suspect() {
    assert_eq!(states(&slow_if(suite("", &[TCP, LIMIT], 4), |_, _| true)), "ssss");
    let alone = ["engine: rdma, with: { placement: each-nic }", LIMIT];
    assert_eq!(states(&slow_if(suite("", &alone, 4), |a, _| a.node == 2)), "oofo");
    assert_eq!(states(&slow_if(suite("", &alone, 4), |a, _| a.node != 2)), "ssos");

    let mut run = slow_if(suite("", &[TCP, LIMIT], 8), |a, b| a.node == 3 || b.node == 3);
    run.attempts[28..].iter_mut().for_each(Vec::clear);
    assert_eq!(states(&run), "ooosoooo");
}

#[test]
fn a_node_that_no_job_tested_or_whose_jobs_did_not_finish_is_not_ok() {
    let one_pair = "engine: tcp, with: { placement: n0+n1 }";
    assert_eq!(states(&slow_if(suite("", &[one_pair], 3), |_, _| false)), "oou");

    let mut inventory = Inventory::sample(4, 4);
    inventory.nodes[0].fault = Some("no route".into());
    let record = plan(&format!("suites: [{{ name: s, {TCP} }}]"), inventory);
    assert_eq!(states(&slow_if(record, |_, _| false)), "uooo");

    let mut run = slow_if(suite("", &[TCP], 4), |_, _| false);
    run.attempts[2..].iter_mut().for_each(Vec::clear);
    assert_eq!(states(&run), "uuuu");
}

#[test]
fn halving_clears_the_other_nodes_of_a_slow_collective() {
    let keys =
        ["engine: nccl, with: { placement: cluster }", "thresholds: [{ busbw: { min: 45 GB/s } }]"];
    let run = |is_slow: fn(&Job) -> bool| {
        simulate(suite("", &keys, 8), true, |job| if is_slow(job) { 30.0 } else { 50.0 })
    };
    assert_eq!(states(&run(|job| job.nodes().contains(&5))), "ooooofoo");
    assert_eq!(states(&run(|_| true)), "ssssssss");
}
