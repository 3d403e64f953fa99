//! The findings about jobs, and what each does to a verdict, on made-up evidence.

use super::node::tests::examined;
use crate::evaluate::judge;
use crate::evaluate::tests::{outcome, run_on};
use crate::model::*;

const SLOW: f64 = 1e9;
const SOCKETS: &str = "node0:1:2 [0] NCCL INFO Using network Socket";
const CLUSTER: &str =
    "engine: nccl, with: { placement: cluster }, thresholds: [{ busbw: { min: 1 GB/s } }]";
const H2D: &str = "engine: transfer, with: { placement: gpu0, direction: h2d }";
const RDMA: &str = "engine: rdma, with: { placement: n0.nic0+n1.nic0 }";

/// The jobs of one suite on two healthy nodes.
fn suite(head: &str, keys: &str) -> Run {
    run_on(examined(2), &format!("{head}\nsuites: [{{ name: a, {keys} }}]"), SLOW)
}

fn seeing(mut run: Run, seen: Observed) -> Run {
    run.attempts[0][0].observed = vec![seen];
    run
}

fn printing(run: Run, lines: &[&str]) -> Run {
    seeing(
        run,
        Observed {
            lines: lines.iter().map(|line| line.to_string()).collect(),
            ..Observed::default()
        },
    )
}

fn rose(name: &str, by: u64) -> Watched {
    Watched { new_errors: [(name.into(), by)].into(), ..Watched::default() }
}

fn link(generation: u32, lanes: u32) -> Watched {
    let gauges = Gauges { pcie: PcieLink::new(generation, lanes), ..Gauges::default() };
    Watched { gauges, ..Watched::default() }
}

#[test]
fn what_a_gpu_counts_fails_a_job_only_if_the_hardware_is_broken() {
    let xids = |xids: &[u64]| Watched { xids: xids.to_vec(), ..Watched::default() };
    let hbm = "engine: stream, with: { placement: gpu0 }";
    for (keys, gpu, verdict, code) in [
        (H2D, rose(counter::ECC_UNCORRECTED, 1), Verdict::Fail, Some("ecc-errors")),
        (H2D, rose(counter::REMAP_FAILED, 1), Verdict::Fail, Some("ecc-errors")),
        (H2D, rose(counter::ECC_CORRECTED, 9), Verdict::Pass, Some("ecc-errors")),
        (H2D, xids(&[45, 79]), Verdict::Fail, Some("xid")),
        (H2D, xids(&[170]), Verdict::Fail, Some("xid")),
        (H2D, xids(&[31, 43]), Verdict::Pass, Some("xid")),
        (H2D, rose(counter::NVLINK_RECOVERIES, 1), Verdict::Pass, Some("nvlink-down")),
        (H2D, rose(counter::NVLINK_CRC, 3), Verdict::Pass, None),
        (H2D, rose(counter::PCIE_REPLAYS, 1), Verdict::Pass, None),
        (H2D, link(3, 16), Verdict::Pass, Some("pcie-degraded")),
        (H2D, link(5, 16), Verdict::Pass, None),
        (hbm, link(3, 16), Verdict::Pass, None),
    ] {
        let run =
            seeing(suite("", keys), Observed { gpus: vec![gpu.clone()], ..Observed::default() });
        assert_eq!(outcome(&run), (verdict, Vec::from_iter(code)), "{gpu:?}");
    }
}

#[test]
fn a_failed_row_remap_or_an_ecc_error_from_cuda_fails_the_job() {
    let mut run = suite("", H2D);
    run.record.inventory.nodes[0].health.gpus[0].counters.insert(counter::REMAP_FAILED.into(), 1);
    assert_eq!(outcome(&run), (Verdict::Fail, vec!["ecc-errors"]));
    let mut run = suite("", H2D);
    run.attempts[0][0].error = Some("cuMemcpy: uncorrectable ECC error encountered".into());
    assert_eq!(outcome(&run), (Verdict::Fail, vec!["ecc-errors"]));
}

#[test]
fn a_ports_errors_go_to_the_jobs_that_can_have_used_it() {
    for (keys, name, code) in [
        (RDMA, counter::LINK_DOWNED, Some("nic-down")),
        (CLUSTER, "symbol_error", Some("nic-degraded")),
        (H2D, "symbol_error", None),
    ] {
        let run =
            seeing(suite("", keys), Observed { nics: vec![rose(name, 2)], ..Observed::default() });
        assert_eq!(outcome(&run), (Verdict::Pass, Vec::from_iter(code)));
    }
}

#[test]
fn sockets_between_nodes_with_rdma_pass_no_limit() {
    let with = |head: &str, keys: &str, line: &str| outcome(&printing(suite(head, keys), &[line]));
    let (fine, fallback) = ((Verdict::Pass, vec![]), vec!["socket-fallback"]);
    assert_eq!(with("", CLUSTER, SOCKETS), (Verdict::Error, fallback.clone()));
    assert_eq!(
        with("", "engine: nccl, with: { placement: cluster }", SOCKETS),
        (Verdict::Pass, fallback.clone())
    );
    assert_eq!(with("", CLUSTER, "Using network IB"), fine);
    assert_eq!(with("", &CLUSTER.replace("cluster", "all-gpus"), SOCKETS), fine);
    assert_eq!(with("", &CLUSTER.replace("cluster", "cluster, groups: node"), SOCKETS), fine);
    assert_eq!(with("nics: { exclude: '*' }", CLUSTER, SOCKETS), fine);
    let mut imported = printing(suite("", CLUSTER), &[SOCKETS]);
    imported.record.inventory.nodes.fill(Node::default());
    assert_eq!(outcome(&imported), (Verdict::Error, fallback.clone()));
    let hidden = "defaults: { env: { NCCL_DEBUG_FILE: /tmp/log } }";
    assert_eq!(with(hidden, CLUSTER, ""), (Verdict::Error, fallback));
    assert_eq!(with(hidden, CLUSTER, "Using network IB"), fine);
}

#[test]
fn one_direct_channel_clears_no_gpudirect() {
    let staged = "[send] via NET/IB/0";
    assert_eq!(
        outcome(&printing(suite("", CLUSTER), &[staged])),
        (Verdict::Pass, vec!["no-gpudirect"])
    );
    assert_eq!(outcome(&printing(suite("", CLUSTER), &[staged, "via NET/IB/1/GDRDMA"])).1, [""; 0]);
}

#[test]
fn a_rank_is_remote_only_from_a_device_that_it_feeds() {
    let far = |keys: &str| suite("", &keys.replace("with: {", "with: { bind: farthest,"));
    let finding = &judge(&far(RDMA)).jobs[0].findings[0];
    assert_eq!(finding.message, "rank 0 on node0 ran on NUMA node 1, and mlx5_0 is on NUMA node 0");
    assert!(finding.fix.contains("NUMA node 0, CPUs 0-3"));
    assert_eq!(outcome(&far(H2D)), (Verdict::Pass, vec!["numa-remote"]));
    assert_eq!(outcome(&far("engine: stream, with: { placement: gpu0 }")).1, [""; 0]);

    let mut one_socket = far(H2D);
    one_socket.record.inventory.nodes[0].numa_nodes[0].distances = vec![10, 12];
    assert_eq!(outcome(&one_socket).1, [""; 0]);

    let mut strayed = suite("", RDMA);
    assert_eq!(outcome(&strayed).1, [""; 0]);
    strayed.attempts[0][0]
        .reading
        .details
        .set("ran_on_numa", Value::List([Value::Int(-1), Value::Int(1)].into()));
    assert!(
        judge(&strayed).jobs[0].findings[0].message.starts_with("rank 1 on node1 had its memory")
    );
}

#[test]
fn a_dip_is_far_below_both_neighbours_of_its_own_sweep() {
    let dips = |head: &str, rates: [f64; 8]| {
        let keys = "engine: transfer, matrix: { direction: [h2d, d2h], size: [4M, 1M, 2M, 8M], placement: gpu0 }";
        let mut run = suite(head, keys);
        for (attempts, rate) in run.attempts.iter_mut().zip(rates) {
            attempts[0].reading.metrics.get_mut("bandwidth").unwrap().value = rate * 1e9;
        }
        let report = judge(&run);
        let dipped = report.jobs.iter().filter(|job| !job.findings.is_empty());
        (report.verdict, dipped.map(|job| job.findings[0].message.clone()).collect::<Vec<_>>())
    };
    let dipping = [10.0, 20.0, 30.0, 50.0, 40.0, 2.0, 30.0, 50.0];
    let (verdict, found) = dips("", dipping);
    assert!(
        verdict == Verdict::Pass && found.len() == 1 && found[0].contains(" at 4 MiB lies between"),
        "{found:?}"
    );
    assert_eq!(dips("fail_on: [dip]", dipping).0, Verdict::Fail);
    // A wobble, and the step down at the edge of a cache.
    assert_eq!(dips("", [22.0, 20.0, 30.0, 50.0, 10.0, 50.0, 50.0, 10.0]).1, [""; 0]);
}

#[test]
fn noisy_and_marginal_need_a_wide_interval() {
    let with = |half_width: f64| {
        let mut run =
            suite("", &format!("{H2D}, thresholds: [{{ bandwidth: {{ min: 0.97 GB/s }} }}]"));
        let reading = &mut run.attempts[0][0].reading;
        let (min, max) = (SLOW * (1.0 - half_width), SLOW * (1.0 + half_width));
        let spread = Spread {
            samples: 9,
            interval: [min, max],
            min,
            max,
            p5: min,
            p25: min,
            p75: max,
            p95: max,
            p99: max,
        };
        reading.metrics.remove("latency");
        reading.metrics.get_mut("bandwidth").unwrap().spread = Some(Box::new(spread));
        reading.unsettled = true;
        outcome(&run).1
    };
    assert_eq!([0.02, 0.04, 0.1].map(with), [vec![], vec!["marginal"], vec!["noisy", "marginal"]]);
}

#[test]
fn a_nodes_fault_goes_to_the_failures_that_it_can_explain() {
    let with = |keys: &str, least: &str| {
        let mut run =
            suite("", &format!("{keys}, thresholds: [{{ bandwidth: {{ min: {least} }} }}]"));
        run.record.inventory.nodes[0].health.memlock =
            Some(Memlock { limit: Some(Bytes(65_536)), exempt: false });
        outcome(&run)
    };
    assert_eq!(with(RDMA, "2 GB/s"), (Verdict::Fail, vec!["memlock-limit"]));
    assert_eq!(with(RDMA, "1 GB/s"), (Verdict::Pass, vec![]));
    assert_eq!(with(H2D, "2 GB/s"), (Verdict::Fail, vec![]));
}

#[test]
fn ranks_that_load_different_nccls_are_told() {
    let with = |versions: [&str; 2]| {
        let mut run = suite("", CLUSTER);
        let loaded = |version: &str| Library {
            name: "nccl".into(),
            path: "/a".into(),
            version: version.into(),
        };
        run.attempts[0][0].libraries = versions.map(loaded).into();
        outcome(&run).1
    };
    assert_eq!(
        [with(["2.28.3", "2.18.1"]), with(["2.28.3"; 2])],
        [vec!["library-mismatch"], vec![]]
    );
}

#[test]
fn a_node_that_never_answered_is_never_a_pass() {
    let verdicts = |head: &str| {
        let mut run = suite(head, H2D);
        run.record.inventory.nodes[1] = Node { fault: Some("timed out".into()), ..Node::default() };
        let report = judge(&run);
        assert_eq!(report.findings, []);
        report
            .checks
            .iter()
            .map(|check| format!("{} {}", check.id, check.verdict))
            .collect::<Vec<_>>()
    };
    assert_eq!(verdicts(""), ["node@n1 error"]);
    assert_eq!(
        verdicts("expect: { nodes: 2, gpu: { count: 8 } }"),
        ["node@n1 error", "expect/nodes fail", "expect/gpu.count@n0 pass"]
    );
}

#[test]
fn expect_holds_links_and_the_driver_to_what_it_states() {
    let verdict = |expect: &str, change: fn(&mut Node)| {
        let mut run = suite(&format!("expect: {{ {expect} }}"), H2D);
        change(&mut run.record.inventory.nodes[1]);
        judge(&run).verdict
    };
    let links = "gpu: { nvlinks: 18, pcie_width: 16 }, nic: { pcie_width: 16 }";
    assert_eq!(verdict(links, |_| ()), Verdict::Pass);
    assert_eq!(
        verdict(links, |node| node.gpus[6].nvlinks.as_mut().unwrap().up = 17),
        Verdict::Fail
    );
    assert_eq!(verdict(links, |node| node.gpus[6].nvlinks = None), Verdict::Error);
    assert_eq!(verdict(links, |node| node.gpus.clear()), Verdict::Fail);
    assert_eq!(verdict(links, |node| node.pcie.clear()), Verdict::Error);
    // A switch's uplink, a GPU's own link, and a NIC's.
    assert_eq!(verdict(links, |node| node.pcie[2].current = PcieLink::new(5, 8)), Verdict::Fail);
    assert_eq!(verdict(links, |node| node.pcie[5].current = PcieLink::new(5, 8)), Verdict::Fail);
    assert_eq!(verdict(links, |node| node.pcie[6].current = PcieLink::new(5, 8)), Verdict::Fail);
    for (wanted, met) in [
        ("580", true),
        ("580.65.06", true),
        ("58", false),
        ("580.6", false),
        ("'>= 580.9'", true),
        ("'>=580.100'", false),
    ] {
        let found = verdict(&format!("gpu: {{ driver: {wanted} }}"), |_| ());
        assert_eq!(found, if met { Verdict::Pass } else { Verdict::Fail }, "{wanted}");
    }
    assert_eq!(verdict("gpu: { driver: 580 }", |node| node.driver = None), Verdict::Error);
}

#[test]
fn new_errors_on_a_port_fail_the_run_past_the_count_allowed() {
    let with = |nic: Watched| {
        let run = suite("expect: { nic: { new_errors: 2 } }", RDMA);
        judge(&seeing(run, Observed { nics: vec![nic], ..Observed::default() })).verdict
    };
    let unread = Watched { unread: true, ..Watched::default() };
    let verdicts = [rose("symbol_error", 2), rose("symbol_error", 3), unread].map(with);
    assert_eq!(verdicts, [Verdict::Pass, Verdict::Fail, Verdict::Error]);
    assert_eq!(
        judge(&suite("expect: { nic: { new_errors: 2 } }", "engine: stream")).verdict,
        Verdict::Error
    );
}

#[test]
fn thousands_of_jobs_print_as_a_short_table_that_hides_no_cause() {
    let sizes = "matrix: { size: { from: 1M, to: 3000M, step: 1M } }";
    let mut run =
        suite("", &format!("{H2D}, {sizes}, thresholds: [{{ bandwidth: {{ min: 1 GB/s }} }}]"));
    for attempts in &mut run.attempts[2000..] {
        attempts[0].reading.metrics.get_mut("bandwidth").unwrap().value = 0.9e9;
    }
    let gpus = vec![Watched { xids: vec![79], ..Watched::default() }];
    run.attempts[2999][0].observed = vec![Observed { gpus, ..Observed::default() }];
    let mut table = Vec::new();
    crate::report::write(&judge(&run), crate::report::Format::Table { colour: false }, &mut table)
        .unwrap();
    let table = String::from_utf8(table).unwrap();
    assert!(table.lines().count() < 100, "{table}");
    for part in [
        "on node[0-1]: 8 x",
        "pass   a: 2000 jobs",
        "FAIL   a: 1000 jobs",
        "[xid in 1]",
        "gpu0 on node0 raised Xid 79",
    ] {
        assert!(table.contains(part), "{part} is not in:\n{table}");
    }
}
