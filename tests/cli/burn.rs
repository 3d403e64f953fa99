//! Soaks of host memory, and the burn-in plan on a machine without GPUs.

use serde_json::Value;

use crate::support::*;

const SMALL: &str = "size: 1MiB, threads: 1, warmup: 0, soak_window: 100ms";

fn message<'a>(job: &'a Value, code: &str) -> &'a str {
    let found = job["findings"].as_array().unwrap().iter().find(|own| own["code"] == code);
    found.unwrap_or_else(|| panic!("no {code} in {job:#}"))["message"].as_str().unwrap()
}

fn results(site: &Site) -> Vec<Value> {
    site.read("out/results.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn edges(result: &Value) -> Vec<f64> {
    serde_json::from_value(result["reading"]["windows"].clone()).unwrap()
}

#[test]
fn suites_that_are_together_soak_at_the_same_time() {
    let site = Site::with_plan(&format!(
        "defaults: {{ with: {{ duration: 2s, together: load }} }}\nsuites:
  - {{ name: memory, engine: stream, with: {{ {SMALL} }} }}
  - {{ name: copy, engine: transfer, with: {{ spec: 1 1 C0 C0 C0, size: 1MiB, soak_window: 100ms }} }}
  - {{ name: network, engine: tcp, with: {{ soak_window: 100ms }} }}\n"
    ));
    let report = site.judged("--no-experiments", 0);
    for job in jobs(&report) {
        assert!(job["verified"] == true && job["metrics"]["drift_percent"].is_object(), "{job:#}");
    }
    let all: Vec<Vec<f64>> = results(&site).iter().map(edges).collect();
    let last_start = all.iter().map(|edges| edges[0]).fold(0.0, f64::max);
    assert!(all.len() == 3 && all.iter().all(|edges| edges[edges.len() - 1] > last_start));
    assert_has(site.read("out/report.html"), &["bandwidth over time"]);
}

#[test]
fn a_disturbed_soak_fails_and_names_the_time() {
    let site = Site::with_plan(
        r#"fail_on: [dip]
suites: [{ name: a, engine: command, with: { duration: 6s, soak_window: 200ms,
           command: [sh, -c, 'echo >>runs; sleep 0.05; test -e disturbed && echo v 10 || echo v 100'],
           metrics: { bandwidth: { pattern: 'v (\d+)', unit: GB/s } } } }]"#,
    );
    let mut run = site.spawn("run plan.yaml --out out --no-experiments");
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    eventually("the soak is under way", || site.read("runs").len() >= 5);
    let from = now();
    site.write("disturbed", "");
    let before = site.read("runs").len();
    eventually("a whole window is disturbed", || site.read("runs").len() >= before + 10);
    std::fs::remove_file(site.path("disturbed")).unwrap();
    let to = now();
    assert_eq!(run.wait().unwrap().code(), Some(1));

    let report = site.run("report out --format json").json(1);
    let said = message(&jobs(&report)[0], "dip");
    assert_has(said, &["10 GB/s, 90% slower"]);
    let times = regex::Regex::new(r"^from 0:(\S+) to 0:(\S+) of the soak").unwrap();
    let (times, began) = (times.captures(said).expect(said), edges(&results(&site)[0])[0]);
    let [first, last] = [1, 2].map(|at| began + times[at].parse::<f64>().unwrap());
    assert!(first < to && last > from && last - first < to - from + 2.0, "{said}");
}

#[test]
fn every_figure_that_a_soaked_program_prints_is_held_to_the_limit() {
    let site = Site::with_plan(
        r#"suites: [{ name: a, engine: command, thresholds: [{ errors: { max: 0 } }], with: {
           command: [sh, -c, 'echo e 0; test -e once || echo e 99; touch once'],
           metrics: { errors: { pattern: 'e (\d+)' } }, duration: 1s, soak_window: 100ms } }]"#,
    );
    assert_has(&jobs(&site.judged("--no-experiments", 1))[0]["reason"], &["worst window"]);
}

#[test]
fn burn_in_soaks_host_memory_without_gpus_and_skips_absent_tools() {
    let site = Site::new().env("PATH", "/nowhere");
    let settings = "--set duration=1s --set warmup=0s --set window=100ms --set host_size=1MiB";
    let line = format!("run burn-in --format json --no-experiments --skip nic {settings}");
    // Arrays that are small enough for a test lie in the cache, which answers no limit.
    let report = site.run(&line).json(3);
    let by_suite = |suite: &str| jobs(&report).iter().find(|job| job["suite"] == suite).unwrap();
    assert_has(&by_suite("host-memory")["reason"], &["cache-resident"]);
    assert_eq!(by_suite("host-memory")["verified"], true);
    for suite in ["gpu", "pcie", "dcgm", "stress-ng"] {
        assert_eq!(by_suite(suite)["verdict"], "skip", "{suite}");
    }
    assert_has(&by_suite("stress-ng")["reason"], &["`stress-ng` is not installed"]);

    let planned = site.run("plan burn-in --set duration=8h --format json").json(0);
    let host = jobs(&planned).iter().find(|job| job["suite"] == "host-memory").unwrap();
    assert_eq!(host["params"]["duration"].as_f64(), Some(28_800.0));
}

#[test]
fn soak_settings_that_cannot_work_are_refused() {
    for (with, more, why) in [
        ("soak_window: 1s", "", "needs a `duration`"),
        ("duration: 1h, keep_samples: true", "", "drop `keep_samples`"),
        ("duration: 5s", "thresholds: [{ dip_percent: { max: 5 } }]", "dip_percent"),
    ] {
        let plan = format!("suites: [{{ name: a, engine: stream, with: {{ {with} }}, {more} }}]");
        assert_has(&Site::with_plan(&plan).run("run plan.yaml").exits(2).err, &[why]);
    }
}
