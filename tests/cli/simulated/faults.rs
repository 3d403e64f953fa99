//! With a fault, the run does not pass, and names the faulty part alone. The fault is always in
//! gpu1, which on these machines is at 0000:64:00.0.

use super::*;

const BUS_ID: &str = "0000:64:00.0";

/// Checks that the run fails with these findings, which name gpu1 alone, and that every job that
/// failed had gpu1 in it.
#[track_caller]
fn fails_gpu1(node: &str, command: &str, expected_codes: &[&str]) -> Value {
    let report = report(node, command, 1);
    assert_eq!(codes(&report), expected_codes, "{node}");
    assert_eq!(named_parts(&report), ["gpu1"], "{node}: {:#?}", messages(&report));
    assert_eq!(node_states(&report), ["faulty"], "{node}: {}", report["nodes"]);
    for part in findings(&report).flat_map(|finding| finding["parts"].as_array().unwrap()) {
        assert!(part["kind"] == "gpu" && part["name"] == "gpu1", "{node}: {part}");
    }
    for id in failures(&report) {
        let has_gpu1 = id.contains(".gpu1") || id.ends_with(".gpus") || id.starts_with("expect/");
        assert!(has_gpu1, "{id} failed on {node}");
    }
    report
}

/// The ids of gpu1's jobs in `suite`, with these values of its axis.
fn on_gpu1(suite: &str, values: &[&str]) -> Vec<String> {
    values.iter().map(|value| format!("{suite}={value}@n0.gpu1")).collect()
}

#[test]
fn slow_memory() {
    let all = on_gpu1("hbm/op", &["read", "write", "copy", "triad"]);
    assert_eq!(failures(&fails_gpu1("hgx-h200+gpu-slow", "run h200", &["laggard"])), all);
    assert_eq!(failures(&fails_gpu1("h100-pcie+gpu-slow", "run h100", &["laggard"])), all);
    fails_gpu1("hgx-b200+gpu-slow", "run auto --only hbm", &["laggard"]);
}

#[test]
fn the_gpu_is_named_in_pci_order_whatever_order_cuda_lists() {
    fails_gpu1("h100-mesh+cuda_order=reversed+gpu-slow", "run h100 --only hbm", &["laggard"]);
}

#[test]
fn a_hot_gpu() {
    let report = fails_gpu1("hgx-h200+gpu-hot", "run h200", &["laggard", "throttled"]);
    assert_has(&report["findings"], &["slowed by heat"]);
}

#[test]
fn a_pcie_link_at_half_its_width() {
    for (node, command) in [
        ("hgx-h200+pcie-x8", "run h200"),
        ("hgx-h200+pcie-x8+busy-host", "run hgx-h200 --only pcie/direction=device_to_host*"),
        ("hgx-a100+pcie-x8", "run a100 --only pcie"),
        ("h100-pcie+pcie-x8", AUTO),
    ] {
        let report = fails_gpu1(node, command, &["laggard", "pcie-degraded"]);
        assert!(failures(&report).contains(&"pcie/direction=device_to_host@n0.gpu1"), "{node}");
        assert_has(&report["findings"], &["x8"]);
    }
}

#[test]
fn one_dead_nvlink_fails_though_every_figure_passes() {
    let report = fails_gpu1("hgx-h200+nvlink-down", "run h200", &["nvlink-down"]);
    assert_eq!(failures(&report), ["expect/gpu.intact@n0"]);
    assert_has(&report["findings"], &["gpu1 has 17 of 18 NVLinks up"]);
}

#[test]
fn a_dead_nvlink_between_two_gpus_is_named_at_both_ends() {
    for (node, ends) in
        [("h100-mesh+nvlink-down", ["gpu1", "gpu2"]), ("h100-nvl+nvlink-down", ["gpu0", "gpu1"])]
    {
        let report = report(node, AUTO, 1);
        assert_eq!(failures(&report), ["expect/gpu.intact@n0"], "{node}");
        assert_eq!(named_parts(&report), ends);
    }
}

#[test]
fn a_gpu_with_no_nvlink_up_is_named_and_its_neighbours_are_not() {
    for (node, plan) in [("hgx-h200", "h200"), ("h100-mesh", "h100")] {
        let (node, command) =
            (format!("{node}+gpu1.nvlinks_down=18"), format!("run {plan} --only peer"));
        fails_gpu1(&node, &command, &["nvlink-down", "slow-link"]);
    }
}

#[test]
fn slow_nvlinks() {
    for (node, command, pairs) in
        [("hgx-h200+nvlink-slow", "run h200", 14), ("h100-mesh+nvlink-slow", AUTO, 6)]
    {
        let report = fails_gpu1(node, command, &["slow-link"]);
        assert_eq!(failures(&report).iter().filter(|id| id.starts_with("peer")).count(), pairs);
        let explained = format!("{} failures, one cause: gpu1 ", failures(&report).len());
        assert_has(&report["findings"][0]["message"], &[&explained]);
    }
}

#[test]
fn a_gpu_that_is_on_the_bus_and_cannot_be_used() {
    for (node, command) in [
        ("hgx-h200+gpu-unusable", "run h200"),
        ("hgx-h200+gpu-fallen", "run h200"),
        ("h100-mesh+gpu-fallen", "run h100"),
        ("h100-nvl+gpu-fallen", "run h100 --only hbm"),
        ("h100-pcie+gpu-unusable", AUTO),
    ] {
        let report = report(node, command, 1);
        assert_eq!(failures(&report), ["expect/gpu.intact@n0"], "{node}");
        assert_eq!(
            (codes(&report), named_parts(&report)),
            (vec!["gpu-missing"], vec![BUS_ID.into()])
        );
    }
}

#[test]
fn a_board_that_has_lost_a_gpu() {
    for (node, command, message) in [
        ("hgx-h200+gpu-gone", "run h200", "the board has 8 GPUs, and only 7"),
        ("h100-mesh+gpu-gone", "run h100", "the board has 4 GPUs, and only 3"),
    ] {
        let report = report(node, command, 1);
        assert_eq!(failures(&report), ["expect/gpu.intact@n0"], "{node}");
        assert_eq!(codes(&report), ["gpu-missing"]);
        assert_has(&report["findings"], &[message]);
        assert!(!report["notes"].to_string().contains("not visible"), "{}", report["notes"]);
    }
}

#[test]
fn mig_is_an_error_that_says_so() {
    for node in ["hgx-h200+mig", "hgx-h200+mig-empty"] {
        let report = report(node, "run h200 --only hbm", 3);
        assert_eq!(codes(&report), ["mig-enabled"], "{node}");
        assert_eq!(node_states(&report), ["untested"], "{node}");
        assert_has(&report["checks"], &[&format!("MIG is on for the GPU at {BUS_ID}")]);
    }
}

#[test]
fn an_xid_fails_its_gpu_and_not_the_peers_that_echo_it() {
    let report = report("hgx-h200+xid", "run h200", 1);
    assert_eq!((codes(&report), node_states(&report)), (vec!["xid"], vec!["faulty"]));
    assert!(failures(&report).iter().all(|id| id.contains(".gpu1")), "{:?}", failures(&report));
    assert_has(&report["findings"][0]["message"], &["gpu1", "Xid 149"]);
}

#[test]
fn a_flipped_bit_fails_every_job_on_its_path_and_no_other() {
    let sizes = ["1MiB", "16MiB", "128MiB", "1GiB", "8GiB"];
    let all_reduce = sizes.map(|size| format!("all-reduce/size={size}@n0.gpus")).to_vec();
    let hbm = on_gpu1("hbm/op", &["read", "write", "copy", "triad"]);
    let peer = vec!["peer@n0.gpu1+n0.gpu0".to_owned()];
    for (node, expected) in [
        ("hgx-h200+flip-in-memory", [hbm, all_reduce.clone()].concat()),
        ("hgx-h200+flip-between-gpus", [peer, all_reduce].concat()),
        (
            "hgx-h200+flip-to-device",
            on_gpu1("pcie/direction", &["host_to_device", "bidirectional"]),
        ),
    ] {
        let report = report(node, "run h200", 1);
        assert_eq!(failures(&report), expected, "{node}");
        assert_eq!(codes(&report), ["data-mismatch"], "{node}");
        assert_eq!(node_states(&report), ["faulty"], "{node}");
    }
}

#[test]
fn a_burn_in_finds_the_memory_that_flips_a_bit() {
    let command = "run burn-in --set duration=2s --set tools=false";
    let report = report("h100-nvl+flip-in-memory", command, 1);
    assert_eq!(
        (codes(&report), named_parts(&report)),
        (vec!["data-mismatch"], vec!["gpu1".into()])
    );
}

#[test]
fn a_rank_that_hangs_costs_its_job_and_no_other() {
    let site = simulated("h100-mesh+rank-hangs");
    let suite = |name: &str, placement: &str, timeout: &str| {
        let with = format!("with: {{ placement: {placement}, size: 1MiB }}");
        format!("  - {{ name: {name}, engine: nccl, timeout: {timeout}, {with} }}\n")
    };
    site.write(
        "plan.yaml",
        suites(&[suite("all", "all-gpus", "5s"), suite("after", "gpu0", "2m")]),
    );
    let report = site.judged("", 3);
    assert_eq!(each(&report, "verdict"), ["error", "pass"]);
    assert_eq!(report["jobs"][0]["findings"][0]["code"], "hung");
    // On a loaded machine, some ranks may not have reached the collective in time.
    let message = report["jobs"][0]["findings"][0]["message"].as_str().unwrap();
    if message.contains("ranks [0, 1, 2, 3]") {
        assert_has(message, &["all 4 ranks", "the one that stalled is not known"]);
    }
}
