//! Evidence that must not be lost: wrong data, the figures of every rank, every host, the windows
//! of a soak, and another run on the node.

use std::process::Child;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;
use crate::testbed::{mpi_worker, on_loopback};

fn case(name: &str) -> String {
    std::fs::read_to_string(project("fixtures/cases/plans").join(name)).unwrap()
}

/// A site whose `ssh` runs each host's command on this machine.
fn with_local_ssh(plan: &str) -> Site {
    let site = Site::with_plan(plan);
    site.write("bin/ssh", "#!/bin/bash\nSLURMD_NODENAME=${*: -2:1} exec sh -c \"${*: -1}\"\n");
    assert!(site.program("chmod +x bin/ssh").status().unwrap().success());
    let path = format!("{}:{}", site.path("bin").display(), std::env::var("PATH").unwrap());
    site.env("PATH", &path)
}

fn codes(job: &Value) -> Vec<&str> {
    let findings = job["findings"].as_array().unwrap();
    findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

fn results(site: &Site) -> Vec<Value> {
    site.read("out/results.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Neither a resume nor a retry clears the first job's wrong data.
#[track_caller]
fn assert_wrong_data_stands(site: &Site) {
    for flags in ["", "--failed"] {
        let report = site.run(&format!("run --resume out --format json {flags}")).json(1);
        assert_eq!(codes(&report["jobs"][0])[0], "data-mismatch");
    }
    assert_eq!(results(site).len(), 1);
    assert!(!site.path("out/wrong-data.jsonl").exists());
}

#[test]
fn a_figure_on_another_rank_must_be_readable_and_within_the_limit() {
    let site = with_local_ssh(&case("bad-figure-on-rank-1.yaml"));
    for (printed, status, words) in [
        ("nan", 3, &["rank 1 of 2 on b", "`nan` is not a finite number"][..]),
        ("3 nan", 3, &["`nan` is not a finite number"]),
        ("-50", 3, &["below zero"]),
        ("3", 1, &["3 GB/s is below 40 GB/s"]),
        ("45", 0, &[]),
    ] {
        let flags = format!("--hosts a,b --no-experiments --set 'other={printed}'");
        assert_has(&site.judged(&flags, status)["jobs"][0]["reason"], words);
    }
}

#[test]
fn a_tools_output_on_another_rank_is_parsed_too() {
    let site = with_local_ssh(
        "suites: [{ name: a, engine: command, thresholds: [{ bandwidth: { min: 1 GB/s } }],
           with: { placement: cluster, parse: osu, command: [sh, -c, 'cat rank$BENCHPLAN_RANK'] } }]",
    );
    let log = |row: &str| {
        format!(
            "# OSU MPI Bandwidth Test v7.3\n# Size      Bandwidth (MB/s)    Validation\n{row}\n"
        )
    };
    site.write("rank0", log("1048576 9000.00 Pass"));
    for (other, status, reason) in [
        ("listening".into(), 0, "at least"),
        (log("1048576 90.00 Pass"), 1, "is below"),
        (log("1048576 9000.00 Fail"), 1, "data-mismatch"),
    ] {
        site.write("rank1", other);
        let report = site.judged("--hosts a,b --no-experiments", status);
        assert_has(&report["jobs"][0]["reason"], &[reason]);
    }
}

#[test]
fn wrong_data_outlasts_a_hang() {
    let site = Site::with_plan(&case("wrong-data-then-hang.yaml"));
    assert_eq!(codes(&site.judged("", 1)["jobs"][0]), ["data-mismatch", "hung"]);
    assert_wrong_data_stands(&site);
}

#[test]
fn wrong_data_outlasts_the_death_of_a_peer() {
    let site = with_local_ssh(&case("wrong-data-then-peer-dies.yaml"));
    assert_eq!(codes(&site.judged("--hosts a,b", 1)["jobs"][0])[0], "data-mismatch");
    assert_wrong_data_stands(&site);
}

#[test]
fn wrong_data_outlasts_the_end_of_any_process() {
    for (role, with) in [
        ("__worker", Signal::SEGV),
        ("__agent", Signal::KILL),
        ("__agent", Signal::TERM),
        ("run", Signal::INT),
        ("run", Signal::KILL),
    ] {
        let site = Site::with_plan(&case("wrong-data-then-hang.yaml").replace("2s", "100s"));
        let mut run = site.spawn("run plan.yaml --out out");
        eventually("it is noted", || site.read("out/wrong-data.jsonl").ends_with('\n'));
        signal(site.process(role), with);
        assert!(!run.wait().unwrap().success());
        site.await_quiet();
        assert_wrong_data_stands(&site);
    }
}

#[test]
fn every_host_is_read_or_the_list_is_refused() {
    let site = with_local_ssh(&suites(&[script("a", "true", "")]));
    site.write("hosts", case("hosts-comma"));
    let report = site.judged("--hostfile hosts", 0);
    let hosts: Vec<&Value> = jobs(&report).iter().map(|job| &job["hosts"][0]).collect();
    assert_eq!(hosts, ["gpu01", "gpu02", "gpu03"]);
    for (name, cause) in [("hosts-oneline", "`gpu02` is no setting"), ("hosts-v6", "IPv6")] {
        site.write("hosts", case(name));
        assert_has(&site.run("run plan.yaml --hostfile hosts").exits(2).err, &["hosts:1", cause]);
    }
    assert_has(&site.run("run plan.yaml --hosts a --hosts ''").exits(2).err, &["empty"]);
    let site =
        site.env("SLURM_JOB_ID", "1").env("SLURM_JOB_NODELIST", "a").env("SLURM_HET_SIZE", "2");
    assert_has(&site.run("run plan.yaml").exits(2).err, &["heterogeneous"]);
}

#[test]
fn runs_that_measure_at_once_say_so_and_a_killed_one_leaves_no_trace() {
    let site = Site::with_plan(&suites(&[script("short", "true", "")]));
    let waits = script("long", "touch begun; until test -e go; do sleep 0.05; done", "");
    site.write("long.yaml", suites(&[waits]));
    site.write("strict.yaml", format!("fail_on: [other-run]\n{}", site.read("plan.yaml")));
    let beside = |line: &str| -> Value {
        let output = site.command(&format!("{line} --format json")).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let begin_long = |flags: &str| -> Child {
        let run = site.spawn(&format!("run long.yaml {flags}"));
        eventually("the long job begins", || std::fs::remove_file(site.path("begun")).is_ok());
        run
    };

    let mut killed = begin_long("");
    killed.kill().unwrap();
    killed.wait().unwrap();
    site.await_quiet();
    assert!(codes(&beside("run strict.yaml")["jobs"][0]).is_empty());

    let mut long = begin_long("--out long");
    eventually("the runs meet", || codes(&beside("run plan.yaml")["jobs"][0]) == ["other-run"]);
    assert_eq!(beside("run plan.yaml")["verdict"], "pass");
    assert_eq!(beside("run strict.yaml")["verdict"], "fail");
    site.write("go", "");
    assert!(long.wait().unwrap().success());
    assert_eq!(codes(&site.run("report long --format json").json(0)["jobs"][0]), ["other-run"]);
}

/// Starts a soak of a program that prints what the file `speed` holds, and interrupts it after
/// some windows.
fn interrupt_soak(site: &Site) {
    site.write(
        "plan.yaml",
        r"suites: [{ name: a, engine: command, thresholds: [{ bandwidth: { min: 5 GB/s } }], with: {
           duration: 2s, soak_window: 50ms, metrics: { bandwidth: { pattern: '(\d+)', unit: GB/s } },
           command: [sh, -c, 'echo >>runs; test $(wc -l <runs) = 3 && touch stuck && sleep 100; sleep 0.06; cat speed'] } }]",
    );
    let start = || site.spawn("run plan.yaml --out out --no-experiments");
    let mut run = start();
    eventually("two windows have ended", || {
        // On a loaded machine, two runs of the program can take the whole duration.
        if run.try_wait().unwrap().is_some() {
            std::fs::remove_dir_all(site.path("out")).unwrap();
            site.write("runs", "");
            run = start();
        }
        site.path("stuck").exists()
    });
    signal(run.id(), Signal::INT);
    assert_eq!(run.wait().unwrap().code(), Some(130));
}

#[test]
fn an_interrupted_soak_keeps_its_windows_and_is_no_pass() {
    for (speed, on_resume) in [("9", 0), ("1", 1)] {
        let site = Site::new();
        site.write("speed", speed);
        interrupt_soak(&site);
        let stored = &results(&site)[0];
        assert_eq!(stored["interrupted"], true);
        assert_eq!(
            stored["reading"]["metrics"]["bandwidth"]["values"].as_array().unwrap().len(),
            2
        );
        assert_ne!(site.run("report out").status, 0);

        site.write("speed", "9");
        let resumed = site.run("run --resume out --no-experiments");
        assert_has(&resumed.exits(on_resume).out, &["still count"]);
        assert_eq!(results(&site).len(), 2);
    }
}

/// Spoils the messages of a soak that would end only after ten minutes.
fn assert_soak_ends_at_wrong_data(site: Site, spoiler: &str, engine: &str, flags: &str) {
    let spoiler = site.library(spoiler, "spoiler.so", &[]);
    let line = format!(
        "bench {engine} --duration 10m --soak-window 100ms --warmup 0 --env LD_PRELOAD={spoiler} --format json {flags}"
    );
    let report = site.run(&line).json(1);
    for job in jobs(&report) {
        assert_has(&job["findings"][0]["message"], &["wrong element", "of the soak"]);
        assert!(job["seconds"].as_f64().unwrap() < 600.0);
    }
}

#[test]
fn a_tcp_soak_checks_its_data_in_each_window() {
    assert_soak_ends_at_wrong_data(
        Site::new(),
        "wire.c",
        "tcp",
        "--size 10000 --measure bandwidth,latency",
    );
}

#[test]
fn an_mpi_soak_checks_its_data_in_each_window() {
    let Some(worker) = mpi_worker("mpich") else { return };
    let site = on_loopback(Site::new()).env("BENCHPLAN_MPI_WORKER", &worker);
    assert_soak_ends_at_wrong_data(
        site,
        "spoil_mpi.c",
        "mpi",
        "--op all_gather --size 64 --mpirun mpirun.mpich",
    );
}
