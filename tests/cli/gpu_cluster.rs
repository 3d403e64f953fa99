//! NCCL between agents, on one real GPU: `cargo test --release -- --ignored --test-threads 1`.
//!
//! NCCL refuses two ranks on one GPU unless it takes them for two hosts, so each agent gets a host
//! name and an `NCCL_HOSTID` of its own. This shows that the collectives are right, not how fast a
//! network is.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::*;

/// Runs the command here, as the host that it is meant for.
const SSH: &str = r#"#!/usr/bin/env bash
host=${*: -2:1}
export NCCL_HOSTID=$host SLURMD_NODENAME=$host
exec unshare --uts sh -c "hostname $host && ${*: -1}"
"#;

const PLAN: &str = "suites:
  - name: sweep
    engine: nccl
    with: { placement: n0.gpu0+n1.gpu0+n2.gpu0, iterations: 2, warmup: 1 }
    matrix:
      op: [all_reduce, all_gather, reduce_scatter, broadcast, reduce, alltoall, sendrecv, gather, scatter]
      size: [64KiB, 4MiB]
  - name: adaptive
    engine: nccl
    with: { placement: n0.gpu0+n1.gpu0+n2.gpu0, size: 1MiB }
  - name: groups
    engine: nccl
    with: { placement: n0.gpu0+n1.gpu0+n2.gpu0, size: 1MiB, iterations: 2 }
    matrix: { groups: [node, rail] }
  - name: soak
    engine: nccl
    with: { placement: n2.gpu0+n0.gpu0+n1.gpu0, size: 1MiB, duration: 3s, soak_window: 1s }
";

fn rank_0_log(site: &Site, job: &Value) -> String {
    job["logs"][0].as_str().map_or(String::new(), |path| site.read(&format!("out/{path}")))
}

#[test]
#[ignore = "needs an NVIDIA GPU, NCCL and root"]
fn nccl_runs_between_three_agents_that_share_a_gpu() {
    let mut site = Site::with_gpus().env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_NET", "Socket");
    site.write("plan.yaml", PLAN);
    site.write("bin/ssh", SSH);
    std::fs::set_permissions(site.path("bin/ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", site.path("bin").display(), std::env::var("PATH").unwrap());
    site.set("PATH", &path);

    let report = site.judged("--hosts 'host[1-3]'", 0);
    assert_eq!(each(&report, "verdict"), ["pass"; 22]);
    for job in jobs(&report) {
        assert_eq!(job["hosts"], json!(["host1", "host2", "host3"]), "{job}");
        assert!(job["verified"] == true && job["parts"].as_array().unwrap().len() == 3, "{job}");
        assert!(job["metrics"]["algbw"]["value"].as_f64().unwrap() > 0.0, "{job}");
    }
    // The first job forms the communicator, and the second uses it again.
    assert_has(rank_0_log(&site, &report["jobs"][0]), &["host1:", "Using network Socket"]);
    assert!(!rank_0_log(&site, &report["jobs"][1]).contains("Using network"));
}
