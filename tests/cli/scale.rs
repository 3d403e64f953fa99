//! Runs of many nodes and ranks, their limits, and the log that shows what each node does.

use rustix::process::Signal;
use serde_json::Value;

use crate::simulated::simulated;
use crate::support::*;

fn log_paths(job: &Value) -> Vec<&str> {
    job["logs"].as_array().into_iter().flatten().map(|path| path.as_str().unwrap()).collect()
}

#[test]
fn sixteen_agents_of_eight_ranks_run_a_sweep() {
    let site = simulated(&"hgx-h100 ".repeat(16));
    site.write(
        "plan.yaml",
        "defaults: { timeout: 10m }
suites:
  - name: sweep
    engine: nccl
    with: { placement: cluster, iterations: 2, warmup: 1 }
    matrix: { groups: [1, rail], size: [64KiB, 1MiB] }",
    );
    let report = site.judged("--hosts 'node[0-15]'", 0);
    assert_eq!(each(&report, "verdict"), ["pass"; 4]);
    for (job, group_size) in jobs(&report).iter().zip([128, 128, 16, 16]) {
        assert_eq!((&job["verified"], &job["params"]["ranks"]), (&true.into(), &group_size.into()));
        assert_eq!(job["parts"].as_array().unwrap().len(), 128);
    }
    // Only a job that forms new communicators has NCCL print, and then most ranks share a file.
    let files: Vec<usize> = jobs(&report).iter().map(|job| log_paths(job).len()).collect();
    assert_eq!(files, [2, 0, 2, 0]);
    let shared = site.read(&format!("out/{}", log_paths(&report["jobs"][0])[1]));
    assert_eq!(shared.matches("==> rank ").count(), 127);
}

#[test]
fn too_low_a_limit_on_open_files_is_named_before_anything_starts() {
    let mut site = Site::with_plan(&suites(&[script("a", "true", "")]));
    // No launcher is on this path, so none can start.
    site.under = format!("prlimit --nofile=100 env PATH={}", site.path("empty").display());
    for launcher in ["ssh", "slurm", "socket"] {
        let flags = format!("--launcher {launcher} --hosts 'gpu[001-200]' --listen 127.0.0.1");
        let ran = site.run(&format!("run plan.yaml {flags}"));
        assert_has(&ran.exits(3).err, &["200 agents", "open files is 100", "ulimit -n"]);
    }
}

#[test]
fn a_local_agent_that_stops_is_lost_after_the_node_timeout() {
    let held = script("held", "touch begun; sleep 600", "timeout: 10m");
    let site = Site::with_plan(&suites(&[held, script("after", "true", "")]));
    let mut run = site.spawn("run plan.yaml --out out --node-timeout 5s");
    eventually("the job begins", || site.path("begun").exists());
    signal(site.process("__agent"), Signal::STOP);
    assert_eq!(run.wait().unwrap().code(), Some(3));
    site.await_quiet();
    for reason in each(&site.run("report out --format json").json(3), "reason") {
        assert_has(reason, &["lost its agent, which was silent for 5s"]);
    }
}

#[test]
fn a_run_that_is_suspended_for_longer_than_the_node_timeout_goes_on() {
    let held = script("held", "touch begun; until test -e go; do sleep 0.1; done", "");
    let site = Site::with_plan(&suites(&[held]));
    let mut run = site.spawn("run plan.yaml --out out --node-timeout 5s");
    eventually("the job begins", || site.path("begun").exists());
    let both = [site.process("__agent"), run.id()];
    both.iter().for_each(|pid| signal(*pid, Signal::STOP));
    std::thread::sleep(std::time::Duration::from_secs(6));
    both.iter().rev().for_each(|pid| signal(*pid, Signal::CONT));
    site.write("go", "");
    assert_eq!(run.wait().unwrap().code(), Some(0));
}

#[test]
fn the_debug_log_follows_each_node_from_its_launch_to_its_ranks_end() {
    let mut site = simulated("hgx-h100 hgx-h100");
    let line = "bench command --placement cluster --hosts node0,node1 --format json";
    let verbose = site.run(&format!("{line} -v -- true"));
    assert_eq!(each(&verbose.json(0), "verdict"), ["pass"]);
    assert_has(&verbose.err, &["started ssh", "ssh is connected", "the agent is ready"]);
    for (rank, host) in ["[node0] ", "[node1] "].into_iter().enumerate() {
        let lines: Vec<&str> = verbose.err.lines().filter(|line| line.starts_with(host)).collect();
        assert_has(lines.join("\n"), &["started a worker", "ended a worker"]);
        for event in ["entered phase setup", "entered phase measure", "finished in phase verify"] {
            let of_rank =
                |line: &&str| line.contains(event) && line.ends_with(&format!("rank={rank}"));
            assert!(lines.iter().any(of_rank), "{event} is not in:\n{}", verbose.err);
        }
    }
    assert!(!verbose.err.contains("exchange"));
    assert!(!site.run(&format!("{line} -- true")).exits(0).err.contains("DEBUG"));

    site.set("BENCHPLAN_LOG", "benchplan::execute::combiner=trace");
    let chosen = site.run(&format!("{line} -- true"));
    assert!(chosen.err.contains("waits in an exchange") && !chosen.err.contains("ssh"));
    site.set("BENCHPLAN_LOG", "loud");
    assert_has(&site.run(&format!("{line} -- true")).exits(2).err, &["BENCHPLAN_LOG: `loud`"]);
}
