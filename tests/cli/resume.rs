//! Runs that are cut short and go on, run more than once, or wait for a debugger.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

fn lines(site: &Site) -> Vec<Value> {
    site.read("out/results.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_run_killed_at_fifty_moments_ends_with_every_job_once() {
    let site = Site::with_plan(
        "suites: [{ name: s, engine: command, matrix: { n: { from: 1, to: 400, step: 1 } }, with: { command: [sleep, '0.01'] }, env: { N: '{{ n // 500 }}' } }]",
    );
    let (mut seed, mut before) = (0xBE7Cu64, String::new());
    for round in 0..50 {
        let mut run = site.spawn("run plan.yaml --resume out");
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        // Every other kill comes while jobs run, however slow the machine is to start them.
        if round % 2 == 1 {
            eventually("a job ends", || site.read("out/results.jsonl").len() > before.len());
        }
        std::thread::sleep(Duration::from_micros((seed >> 33) % 60_000));
        run.kill().unwrap();
        assert_eq!(run.wait().unwrap().code(), None, "the run ended before kill {round}");
        let after = site.read("out/results.jsonl");
        assert!(after.starts_with(&before[..before.rfind('\n').unwrap_or(0)]));
        if !after.is_empty() {
            let (bad, all) = site.junit("out/junit.xml");
            assert!(all == 400 && bad >= 400 - after.lines().count());
        }
        before = after;
    }
    let report = site.run("run --resume out --format json").json(0);
    let stored: Vec<Value> = lines(&site).into_iter().map(|line| line["job"].clone()).collect();
    assert_eq!(stored, each(&report, "id"));
    assert_eq!(site.junit("out/junit.xml"), (0, 400));
}

fn two_jobs() -> Site {
    Site::with_plan(&suites(&[
        script("good", "echo >>good", ""),
        script("bad", "test -e mended", ""),
    ]))
}

#[test]
fn failed_jobs_run_again_alone_and_the_first_failure_stays_on_record() {
    let site = two_jobs();
    site.judged("", 3);
    site.write("mended", "");
    site.run("run --resume out").exits(3);
    assert_has(
        &site.run("run --resume out --failed").exits(0).out,
        &["bad@n0 was measured again", "first gave error", "status 1"],
    );
    assert_eq!(
        (site.read("good"), lines(&site).len(), &lines(&site)[2]["attempt"]),
        ("\n".into(), 3, &2.into())
    );
    assert_has(&site.run("report out").exits(0).out, &["first gave error"]);
    assert_has(site.read("out/junit.xml"), &["first gave error"]);
}

#[test]
fn a_changed_plan_or_selection_is_refused() {
    let site = two_jobs();
    site.judged("--only good", 0);
    assert_eq!(jobs(&site.run("run --resume out --format json").json(0)).len(), 1);
    assert_has(&site.run("run plan.yaml --resume out").exits(2).err, &["other filters"]);
    site.write("plan.yaml", site.read("plan.yaml").replace("echo", "echo more"));
    assert_has(&site.run("run --resume out").exits(2).err, &["has changed"]);
    assert_eq!(lines(&site).len(), 1);
}

#[test]
fn a_changed_baseline_is_refused() {
    let site = Site::with_plan(&suites(&[speed("a", "echo 5", "")]));
    site.write("floor.yaml", "limits: [{ bandwidth: { min: 1 GB/s } }]");
    site.judged("--baseline floor.yaml", 0);
    site.write("floor.yaml", "limits: [{ bandwidth: { min: 9 GB/s } }]");
    assert_has(&site.run("run --resume out").exits(2).err, &["limits of a@n0 have changed"]);
}

#[test]
fn a_half_written_line_costs_only_its_job() {
    for (cut, runs) in [(1, "\n"), (9, "\n\n")] {
        let site = two_jobs();
        site.judged("--only good", 0);
        let whole = site.read("out/results.jsonl");
        site.write("out/results.jsonl", &whole[..whole.len() - cut]);
        let resumed = site.run("run --resume out");
        assert_eq!(resumed.exits(0).out.contains("cut short"), cut > 1);
        assert_eq!((site.read("good").as_str(), lines(&site).len()), (runs, 1));
    }
}

#[test]
fn a_second_run_aimed_at_a_folder_is_refused() {
    let site = Site::with_plan(&suites(&[script(
        "held",
        "touch begun; until test -e go; do sleep 0.05; done",
        "",
    )]));
    let mut first = site.spawn("run plan.yaml --out out");
    eventually("the job begins", || site.path("begun").exists());
    for line in ["run plan.yaml --out out", "run --resume out"] {
        let second = site.command(line).output().unwrap();
        assert_eq!(second.status.code(), Some(2));
        assert_has(String::from_utf8_lossy(&second.stderr), &["another run is writing"]);
    }
    site.write("go", "");
    assert!(first.wait().unwrap().success());
}

#[test]
fn a_full_disk_says_how_to_go_on_and_loses_nothing() {
    if !needs("root", rustix::process::geteuid().is_root()) {
        return;
    }
    let fill = "test -e filled || { touch filled; cat /dev/zero >disk/ballast; }; echo said";
    let site = Site::with_plan(&suites(&[
        script("first", "echo >>first", ""),
        script("fill", fill, ""),
        script("last", "true", ""),
    ]));
    let script = r#"mkdir disk; mount -t tmpfs -o size=2m none disk; "$0" run plan.yaml --out disk/out; echo "status $?"; rm disk/ballast; "$0" run --resume disk/out"#;
    let output = site
        .program(&format!("unshare --mount sh -c '{script}' {}", benchplan()))
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&output.stderr), &["No space left", "--resume disk/out"]);
    assert_has(String::from_utf8_lossy(&output.stdout), &["status 3", "3 passed"]);
    assert_eq!(site.read("first"), "\n");
}

#[test]
fn each_repeat_is_a_pass_in_fresh_workers_and_the_median_decides() {
    let rate = "echo a $PPID >>workers; case $(wc -l <workers) in 1) echo 1;; *) echo 9;; esac";
    let site = Site::with_plan(&suites(&[
        speed("a", rate, "thresholds: [{ bandwidth: { min: 5 GB/s } }]"),
        script("b", "echo b $PPID >>workers", ""),
    ]));
    assert_eq!(site.judged("--repeat 3", 0)["jobs"][0]["attempts"], 3);
    let noted = site.read("workers");
    let (jobs, mut workers): (String, Vec<&str>) =
        noted.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    workers.dedup();
    assert_eq!((jobs.as_str(), workers.len()), ("ababab", 3));
}

#[test]
fn a_held_worker_gives_its_process_id_and_waits_past_its_timeout() {
    let site = Site::with_plan(&suites(&[
        script("free", "true", ""),
        script("held", "echo $PPID >ran", "timeout: 100ms"),
    ]));
    let mut run = site
        .command("run plan.yaml --hold held")
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(run.stderr.take().unwrap()).lines().map(Result::unwrap);
    let pid = said
        .find_map(|line| {
            line.split_once("kill -CONT ")?.1.trim_end_matches('`').parse::<u32>().ok()
        })
        .unwrap();
    eventually("it stops", || {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") T ")
    });
    std::thread::sleep(Duration::from_millis(300));
    assert!(!site.path("ran").exists());
    signal(pid, Signal::CONT);
    assert!(run.wait().unwrap().success());
    assert_eq!(site.read("ran").trim(), pid.to_string());
}

#[test]
fn a_resume_keeps_what_was_wrong_with_a_node_until_it_is_asked_to_try_again() {
    let site = crate::doctor::watched_node();
    let job = suites(&[script("a", "true", "")]);
    site.write("plan.yaml", format!("expect: {{ gpu: {{ nvlinks: 18 }} }}\n{job}"));
    site.write("nvlinks", "12");
    site.judged("", 1);
    site.write("nvlinks", "18");
    for _ in 0..2 {
        let said = site.run("run --resume out").exits(1).out.clone();
        assert_has(said, &["before-resume/expect/gpu.nvlinks@n0", "has 12"]);
    }
    assert_has(&site.run("report out --plan plan.yaml").exits(1).out, &["has 12"]);
    assert_has(&site.run("run --resume out --failed").exits(0).out, &["has 12"]);
}

#[test]
fn errors_that_a_gpu_counted_in_a_killed_job_are_not_lost() {
    // Corrected errors fail this plan only; uncorrectable ones fail any, for good.
    for (field, head, on_resume, on_retry) in
        [("field3", "", 0, 0), ("field3", "fail_on: [ecc-errors]", 1, 0), ("field4", "", 1, 1)]
    {
        let site = crate::doctor::watched_node();
        let steps = format!("test -e {field} || (echo 500 > {field}; sleep 60)");
        let job = suites(&[script("a", &steps, "matrix: { placement: gpu0 }")]);
        site.write("plan.yaml", format!("{head}\n{job}"));
        let mut run = site.spawn("run plan.yaml --out out");
        eventually("the job runs", || site.read(field).contains("500"));
        run.kill().unwrap();
        run.wait().unwrap();
        for (flag, status) in [("", on_resume), (" --failed", on_retry)] {
            let said = site.run(&format!("run --resume out{flag}")).exits(status).out.clone();
            assert_has(said, &["gpu0 counted ecc_", "corrected 500"]);
        }
    }
}

#[test]
fn a_job_that_is_together_is_not_tried_again_without_the_others() {
    let jobs = suites(&[script("load", "echo >>load", ""), script("bad", "test -e mended", "")]);
    let site = Site::with_plan(&format!("defaults: {{ with: {{ together: all }} }}\n{jobs}"));
    let report = site.judged("", 3);
    assert!(!report["jobs"][1]["rerun"].as_str().unwrap().contains("--only"));
    site.write("mended", "");
    site.run("run --resume out --failed").exits(0);
    assert_eq!(site.read("load"), "\n\n");
}
