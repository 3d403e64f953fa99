//! States that look like faults and are none.

use super::*;

#[test]
fn a_busy_host_is_a_warning_unless_the_plan_accepts_a_dedicated_node() {
    let shared = report("hgx-h200+busy-host", "run h200 --only pcie", 0);
    assert_eq!(
        (&shared["summary"]["warnings"], codes(&shared)),
        (&8.into(), vec!["below-expected"])
    );
    assert_has(&shared["findings"][0]["fix"], &["the PCIe link is sound", "hgx-h200"]);

    let dedicated = report("hgx-h200+busy-host", "run hgx-h200 --only pcie", 1);
    let copies = (0..8).map(|gpu| format!("pcie/direction=host_to_device@n0.gpu{gpu}"));
    assert_eq!(failures(&dedicated), copies.collect::<Vec<_>>());
    assert_eq!([node_states(&shared), node_states(&dedicated)], [["ok"], ["suspect"]]);
    assert_eq!(named_parts(&dedicated), [""; 0]);
}

#[test]
fn gpus_that_are_hidden_on_purpose_are_counted_and_are_no_fault() {
    for (node, plan, note) in [
        ("hgx-h200+container", "h200", "2 of 8 GPUs tested; 6 hidden by the container"),
        ("hgx-h200+cgroup", "h200", "2 of 8 GPUs tested; 6 hidden by the scheduler"),
        ("h100-mesh+container", "h100", "2 of 4 GPUs tested"),
    ] {
        let report = report(node, &format!("run {plan}"), 0);
        assert_eq!(messages(&report), [].into(), "{node}");
        assert_has(&report["notes"], &[note]);
    }
    let site = simulated("hgx-h200").env("CUDA_VISIBLE_DEVICES", "2,5,7");
    let report = site.run("run h200 --format json").json(0);
    assert_has(&report["notes"], &["3 of 8 GPUs tested", "CUDA_VISIBLE_DEVICES"]);
}

#[test]
fn the_plan_for_a_whole_board_fails_part_of_one() {
    let report = report("hgx-h200+container", "run hgx-h200", 1);
    assert_eq!(failures(&report), ["expect/gpu.count@n0"]);
    assert_eq!(node_states(&report), ["suspect"]);
}

#[test]
fn sleeping_nvlinks_are_up() {
    let report = report("hgx-b200+links-asleep", "run hgx-b200 --only all-reduce", 0);
    assert_eq!(messages(&report), [].into());
}

#[test]
fn management_ports_are_not_nics_with_or_without_root() {
    for node in ["hgx-b200", "hgx-b200+no-root"] {
        let report = report(node, "run hgx-b200 --only hbm/op=read@n0.gpu0", 0);
        assert_eq!(messages(&report), [].into(), "{node}");
        assert_has(&report["notes"], &["mlx5_8, mlx5_9, mlx5_10, mlx5_11 manage the NVSwitches"]);
    }
}

#[test]
fn cards_that_cannot_be_peers_skip_their_copies() {
    let report = report("h100-pcie+pcie_peer=0", "run h100 --tag links", 0);
    let copies = jobs(&report).iter().filter(|job| job["suite"] == "peer");
    assert_eq!(copies.map(|job| &job["verdict"]).collect::<Vec<_>>(), ["skip"; 12]);
}
