//! `dcgmi diag`, gpu-burn and perftest's JSON, on logs written after the tools' printing code.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{has_finding, is_close, job, value, with_logs};
use crate::support::*;

/// The table with `test` failed on GPU 1, and the warning broken as DCGM breaks it.
fn with_failure(table: &str, test: &str, warning: &str) -> String {
    let (before, after) = table.split_at(table.find(&format!("| {test} ")).unwrap());
    let pieces = warning.as_bytes().chunks(45).map(|piece| std::str::from_utf8(piece).unwrap());
    let labels = ["Warning: GPU1"].into_iter().chain(std::iter::repeat(""));
    let rows: String =
        labels.zip(pieces).map(|(label, piece)| format!(" |\n| {label} | {piece}")).collect();
    before.to_owned()
        + &after.replacen("Pass", "Fail", 1).replacen("GPU1: Pass", &format!("GPU1: Fail{rows}"), 1)
}

fn codes(job: &Value) -> Vec<&str> {
    job["findings"].as_array().unwrap().iter().map(|one| one["code"].as_str().unwrap()).collect()
}

#[test]
fn a_failed_test_of_dcgm_names_its_gpu_and_only_the_cause_that_it_gives() {
    let site = with_logs();
    assert_eq!(jobs(&site.run("report dcgmi-diag.txt --format json").json(0)).len(), 10);
    assert_eq!(jobs(&site.run("report dcgmi-diag.json --format json").json(0)).len(), 6);
    for (warning, status, wanted) in [
        (
            "Found 12 faulty memory elements on GPU 1",
            1,
            &["data-mismatch", "diagnostic-failed"][..],
        ),
        (
            "Thermal violations totaling 9.0 seconds started at 30.0 seconds into the test for GPU 1",
            1,
            &["diagnostic-failed", "throttled"],
        ),
        ("Max power of 412.0 did not reach desired power minimum", 1, &["diagnostic-failed"]),
        ("There was an internal error during the test: 'no such file'", 3, &[]),
    ] {
        site.write("failed.txt", with_failure(&site.read("dcgmi-diag.txt"), "diagnostic", warning));
        let report = site.run("report failed.txt --format json").json(status);
        assert_eq!(codes(job(&report, "dcgm/test=diagnostic@n0.gpu1")), wanted, "{warning}");
        assert_eq!(report["summary"]["pass"], 9);
        site.run("doctor --log failed.txt").exits(1);
    }
}

#[test]
fn a_gpu_on_which_dcgm_skipped_all_tests_of_the_hardware_has_not_passed() {
    let site = with_logs();
    let table = site.read("dcgmi-diag.txt");
    site.write("one.txt", table.replace("GPU1: Pass", "GPU1: Skip"));
    assert_has(&site.run("report one.txt").exits(3).out, &["every test of the hardware on GPU 1"]);
    site.write("some.txt", table.replacen("GPU1: Pass", "GPU1: Skip", 2));
    site.run("report some.txt").exits(0);
    site.write("all.json", site.read("dcgmi-diag.json").replace("Pass", "Skip"));
    site.run("report all.json").exits(3);
}

#[test]
fn burn_in_takes_dcgms_verdict_from_its_table() {
    let mut site = crate::driver::node("");
    site.write("bin/dcgmi", "#!/bin/sh\ncat table; ! grep -q Fail table\n");
    std::fs::set_permissions(site.path("bin/dcgmi"), PermissionsExt::from_mode(0o755)).unwrap();
    site.set("PATH", &format!("{}:/usr/bin:/bin", site.path("bin").display()));
    let read = |path: &str| std::fs::read_to_string(project(path)).unwrap();
    let healthy = read("fixtures/logs/written/dcgmi-diag.txt");
    for (table, verdict, said) in [
        (healthy.replacen("GPU1: Pass", "GPU1: Skip", 2), "pass", ""),
        (read("fixtures/cases/logs/dcgmi-all-skipped.log"), "error", "skipped every test"),
        (with_failure(&healthy, "pcie", "Bandwidth is too low"), "fail", "pcie failed on GPU 1"),
    ] {
        site.write("table", table);
        let ran = site.run("run burn-in --only 'dcgm@*' --format json");
        let report: Value =
            serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{}", ran.err));
        let job = job(&report, "dcgm@n0");
        assert_eq!(job["verdict"], verdict, "{job}");
        assert_has(&job["reason"], &[said]);
    }
}

#[test]
fn gpu_burn_gives_each_gpu_its_rate_and_its_verdict() {
    let site = with_logs();
    let (first, second) = ("gpu-burn/dtype=f32@n0.gpu0", "gpu-burn/dtype=f32@n0.gpu1");
    let report = site.run("report gpu-burn.txt --format json").json(0);
    assert_eq!([first, second].map(|id| value(job(&report, id), "tflops")), [51.0, 50.0]);
    site.write("floor.yaml", "limits: [{ match: { suite: gpu-burn }, tflops: { min: 50.5 } }]");
    site.run("report gpu-burn.txt --baseline floor.yaml").exits(1);
    for (errors, status, code) in
        [("7  (WARNING!)", 1, "data-mismatch"), ("-53371  (DIED!)", 3, "crashed")]
    {
        let log =
            site.read("gpu-burn.txt").replace("0   temps: 64", &format!("{errors}  temps: 64"));
        site.write("bad.txt", log.replace("1: OK", "1: FAULTY"));
        let report = site.run("report bad.txt --format json").json(status);
        assert!(
            has_finding(job(&report, second), code) && job(&report, first)["verdict"] == "pass"
        );
    }
}

#[test]
fn the_unit_of_perftests_json_follows_from_its_message_rate() {
    let site = with_logs();
    let gigabits = site.read("perftest-write-bw.json");
    let compact = serde_json::from_str::<Value>(&gigabits).unwrap().to_string();
    let mebibytes = gigabits.replace("392.00", "46730.06");
    for (text, rate) in
        [(gigabits.replace('"', ""), 49e9), (compact, 49e9), (mebibytes, 46730.06 * 1_048_576.0)]
    {
        site.write("out.json", &text);
        let report = site.run("report out.json --format json").json(0);
        assert!(is_close(value(&jobs(&report)[0], "bandwidth"), rate), "{text}");
        assert_has(
            &jobs(&report)[0]["id"],
            &["op=write,measure=bandwidth,size=64KiB,queue_pairs=2"],
        );
    }
    site.write("out.json", gigabits.replace("392.00", "3920.00"));
    site.run("report out.json").exits(3);
}
