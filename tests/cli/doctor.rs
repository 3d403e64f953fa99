//! Faults caused on purpose, and the causes that `doctor` and `run` give for them.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// Of a report, of one job, or of `doctor`.
fn codes(with_findings: &Value) -> Vec<&str> {
    let findings = with_findings["findings"].as_array().unwrap();
    findings.iter().map(|finding| finding["code"].as_str().unwrap()).collect()
}

/// The messages with `code`, which must be there.
#[track_caller]
fn told(with_findings: &Value, code: &str) -> String {
    assert!(codes(with_findings).contains(&code), "no {code} in {with_findings:#}");
    let findings = with_findings["findings"].as_array().unwrap().iter();
    let with_it = findings.filter(|finding| finding["code"] == code);
    with_it.map(|finding| finding["message"].as_str().unwrap()).collect()
}

/// What `doctor` finds after `set_up` has run in the shell that `wrapper` starts.
fn doctor_after(site: &Site, wrapper: &[&str], set_up: &str) -> Value {
    let doctor = site.command("");
    let output = Command::new(wrapper[0])
        .args(&wrapper[1..])
        .args(["-c", &format!("{set_up} && exec \"$0\" doctor --format json")])
        .arg(doctor.get_program())
        .envs(doctor.get_envs().filter_map(|(name, value)| Some((name, value?))))
        .current_dir(site.path(""))
        .output()
        .unwrap();
    let found: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.code(), Some(i32::from(!codes(&found).is_empty())));
    found
}

#[test]
fn a_low_memlock_limit_is_found() {
    let found = doctor_after(&Site::new(), &["sh"], "ulimit -l 64");
    assert_has(told(&found, "memlock-limit"), &["limited to 64 KiB"]);
}

#[test]
fn a_tiny_dev_shm_is_found_and_a_roomy_one_is_not() {
    let private = ["unshare", "--map-root-user", "--mount", "sh"];
    let may_mount = Command::new(private[0]).args(&private[1..]).args(["-c", "true"]).status();
    if !needs("a private mount namespace", may_mount.is_ok_and(|status| status.success())) {
        return;
    }
    let with = |size: &str| {
        doctor_after(
            &Site::new(),
            &private,
            &format!("mount -t tmpfs -o size={size} tmpfs /dev/shm"),
        )
    };
    assert_has(told(&with("64m"), "shm-too-small"), &["64 MiB free"]);
    assert!(!codes(&with("1g")).contains(&"shm-too-small"));
}

/// Puts an NCCL of this version in a folder, and gives the folder.
fn nccl(site: &Site, folder: &str, version: &str) -> String {
    let file = format!("libnccl.so.{version}");
    site.write(&format!("{folder}/{file}"), "");
    site.library("driver.c", &format!("{folder}/{file}"), &[]);
    std::os::unix::fs::symlink(file, site.path(folder).join("libnccl.so.2")).unwrap();
    site.path(folder).display().to_string()
}

#[test]
fn an_older_nccl_first_on_the_path_is_found_and_a_newer_one_is_not() {
    let site = Site::new();
    let (old, new) = (nccl(&site, "old", "2.18.1"), nccl(&site, "new/lib", "2.99.3"));
    let with = |settings: String| doctor_after(&site, &["sh"], &format!("export {settings}"));
    let found = with(format!("LD_LIBRARY_PATH={old}:{new}"));
    assert_has(
        told(&found, "library-mismatch"),
        &["would be 2.18.1 at", &old, "likely 2.99.3 at", &new],
    );
    assert!(!codes(&with(format!("LD_LIBRARY_PATH={new}:{old}"))).contains(&"library-mismatch"));
    let unexported = with(format!("LD_LIBRARY_PATH={old} NCCL_HOME={new}/.."));
    assert_has(told(&unexported, "library-mismatch"), &["by NCCL_HOME"]);
}

#[test]
fn a_run_records_the_checks_but_no_secret_and_fail_on_makes_them_count() {
    let site = Site::with_plan(&suites(&[script("a", "true", "")]))
        .env("NCCL_SOCKET_IFNAME", "absent0")
        .env("NCCL_AUTH_TOKEN", "hunter2");
    assert_has(told(&site.judged("", 0), "wrong-interface"), &["absent0 matches no interface"]);
    assert!(!site.read("out/run.json").contains("hunter2"));
    site.write("plan.yaml", format!("fail_on: [wrong-interface]\n{}", site.read("plan.yaml")));
    site.judged("", 1);
    let elsewhere = Site::new().run(&format!("report {}", site.path("out").display()));
    assert_has(
        &elsewhere.exits(1).out,
        &["wrong-interface: ", "  next: name an", "FAIL   fail_on/"],
    );
}

#[test]
fn the_cause_in_a_jobs_output_reaches_every_report_and_outlives_the_log() {
    let line = "NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 6000";
    let site = Site::with_plan(&suites(&[
        script("fails", &format!("echo '{line}'; seq 100; false"), ""),
        script("recovers", &format!("echo '{line}'"), ""),
    ]));
    let report = site.judged("", 3);
    assert_has(told(&report["jobs"][0], "duplicate-gpu"), &[line]);
    assert_eq!(codes(&report["jobs"][1]), [""; 0]);
    assert_has(site.read("out/junit.xml"), &["duplicate-gpu: two ranks", "next: give each rank"]);
    std::fs::remove_dir_all(site.path("out/logs")).unwrap();
    assert_eq!(site.run("report out --format json").json(3)["findings"], report["findings"]);
}

#[test]
fn each_real_log_gets_its_finding_and_the_healthy_ones_none() {
    let Some(logs) = test_data("logs") else { return };
    let faulty = [
        ("8xh200-segfault", &["crashed"][..], "line 14: Segmentation fault"),
        ("aborted-after-header", &["crashed"], "line 12: node02: Test NCCL failure"),
        ("12xv100-failed", &["data-mismatch"], "Out of bounds values : 4 FAILED"),
        ("1-rank-h100", &["single-rank", "library-mismatch"], "line 6: #  Rank  0"),
        ("wrong-numa", &["numa-remote"], "6446.26"),
    ];
    let (site, mut counts) = (Site::new(), [0; 2]);
    let inside = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    for log in inside(logs).flat_map(inside).map(|path| path.display().to_string()) {
        let fault = faulty.iter().find(|(name, ..)| log.contains(name));
        let found =
            site.run(&format!("doctor --log {log} --format json")).json(fault.is_some().into());
        if let Some((_, wanted, quote)) = fault {
            assert_eq!(codes(&found), *wanted);
            assert_has(told(&found, wanted[0]), &[quote]);
        }
        counts[usize::from(fault.is_some())] += 1;
    }
    assert!(counts[0] > 20 && counts[1] == faulty.len());
}

#[test]
fn a_log_is_read_as_people_save_it_or_refused_with_the_cause() {
    let site = Site::new();
    let text = "\u{feff}start\r\n\x1b[31m[1,3]<stderr>:Bus error\x1b[0m\x07\r\n";
    site.write("wide.log", text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_has(
        &site.run("doctor --log wide.log").exits(1).out,
        &["line 2: [1,3]<stderr>:Bus error\\u{7}"],
    );
    site.write("fine.log", b"caf\xe9\n");
    assert_has(&site.run("doctor --log fine.log").exits(0).out, &["No known cause"]);
    site.write("empty.log", "\n");
    site.write("packed.gz", b"\x1f\x8b\x08\0\0\0");
    for (words, cause) in [
        ("empty.log", "it is empty"),
        ("packed.gz", "not text"),
        ("absent.log", "absent.log: No such file"),
        ("/dev/zero", "over the limit of 256 MiB"),
        ("fine.log --hosts a", "cannot be used with"),
    ] {
        assert_has(&site.run(&format!("doctor --log {words}")).exits(2).err, &[cause]);
    }
}

#[test]
fn the_docs_explain_every_code() {
    let page = std::fs::read_to_string(project("docs/findings.md")).unwrap();
    let listed = Site::new().run("list findings --format json").json(0);
    for row in listed["findings"].as_array().unwrap() {
        assert_has(&page, &[&format!("| `{}` |", row["code"].as_str().unwrap())]);
    }
}

/// Eight H200s with NVML, whose figures are files in the site's folder.
pub fn watched_node() -> Site {
    let site = crate::driver::node("");
    site.library("nvml.c", "libnvidia-ml.so.1", &[]);
    let folder = site.path("").display().to_string();
    site.env("FAKE_NVML", &folder)
}

/// Gives a script the time in which gpu0 is sampled from start to end.
const SAMPLED: &str = ": > reads; until [ $(wc -c < reads) -ge 2 ]; do sleep 0.02; done";

/// A job on gpu0 that runs `before`, is sampled, runs `after`, and is sampled again.
fn on_gpu0(name: &str, before: &str, after: &str) -> String {
    let steps = format!("{before}; {SAMPLED}; {after}; {SAMPLED}");
    script(name, &steps, "matrix: { placement: gpu0 }")
}

/// Leaves out what the machine that runs the tests may have.
fn gpu_codes(found: &Value) -> Vec<&str> {
    let of_this_machine = ["memlock-limit", "shm-too-small", "library-mismatch"];
    codes(found).into_iter().filter(|code| !of_this_machine.contains(code)).collect()
}

#[test]
fn doctor_finds_what_nvml_shows_and_nothing_on_healthy_gpus() {
    let site = watched_node();
    assert_eq!(gpu_codes(&doctor_after(&site, &["sh"], "true")), [""; 0]);
    for (file, figure, code, text) in [
        ("pids", 4_000_000, "gpu-busy", "gpu0 was held by another process"),
        ("nvlinks", 17, "nvlink-down", "gpu0 has 17 of 18 NVLinks up"),
        ("slowdowns", 0x88, "throttled", "the power brake"),
        ("field144", 1, "ecc-errors", "waits for a reset"),
        ("init_error", 18, "driver-mismatch", "NVML and the kernel module"),
    ] {
        let found = doctor_after(&site, &["sh"], &format!("echo {figure} > {file}"));
        assert_eq!(gpu_codes(&found), [code]);
        assert_has(told(&found, code), &[text]);
        std::fs::remove_file(site.path(file)).unwrap();
    }
    let found = crate::driver::node("no-fabric-manager").run("doctor --format json").json(1);
    assert_eq!(gpu_codes(&found), ["fabric-manager"]);
}

#[test]
fn what_happens_during_a_job_goes_to_that_job_alone() {
    let site = watched_node();
    let xid = |number: u32| format!("echo {number} > xid; while [ -e xid ]; do sleep 0.02; done");
    let set = |name: &str, figure: u32| format!("echo {figure} > new; mv new {name}");
    let cases = [
        (set("slowdowns", 0x4), "rm slowdowns", "pass", None),
        (set("slowdowns", 0x40), "rm slowdowns", "pass", Some("throttled")),
        (set("slowdowns", 0x8), "rm slowdowns", "pass", Some("throttled")),
        (set("blip", 0x8), ":", "pass", None),
        (set("field3", 2), ":", "pass", Some("ecc-errors")),
        (set("field4", 1), ":", "fail", Some("ecc-errors")),
        (xid(13), ":", "pass", Some("xid")),
        (xid(79), ":", "fail", Some("xid")),
        (xid(109), ":", "fail", Some("xid")),
        (xid(999), ":", "fail", Some("xid")),
        (set("field94", 50), ":", "pass", Some("pcie-degraded")),
        (set("field162", 1), ":", "pass", Some("nvlink-down")),
        // Its own shell; then one process whose id is the host's; then one more each way.
        ("echo $$ > pids".into(), "rm pids", "pass", None),
        ("echo 4000000 > pids".into(), "rm pids", "pass", None),
        ("echo $$ 4000000 > pids".into(), "rm pids", "pass", Some("gpu-busy")),
        ("echo 4000000 4000001 > pids".into(), "rm pids", "pass", Some("gpu-busy")),
    ];
    let numbered = cases.iter().enumerate();
    let all: Vec<String> =
        numbered.map(|(at, case)| on_gpu0(&format!("s{at}"), &case.0, case.1)).collect();
    site.write("plan.yaml", suites(&all));
    let report = site.judged("", 1);
    for (job, (step, _, verdict, code)) in jobs(&report).iter().zip(&cases) {
        assert_eq!(
            (&job["verdict"], codes(job)),
            (&json!(verdict), Vec::from_iter(*code)),
            "{step}"
        );
    }
    let first: Value =
        serde_json::from_str(site.read("out/results.jsonl").lines().next().unwrap()).unwrap();
    let seen = &first["observed"][0]["gpus"][0];
    assert_eq!(
        json!([seen["sm_mhz"], seen["watts"], seen["celsius"], seen["pcie"], seen["slowdowns"]]),
        json!([[1980, 1980], 350, 45, "Gen5 x16", ["power-cap"]])
    );
}

#[test]
fn no_new_errors_is_met_only_where_the_counters_were_read() {
    let with_step = |site: &Site, step: &str| {
        site.write(
            "plan.yaml",
            format!("expect: {{ gpu: {{ new_errors: 0 }} }}\n{}", suites(&[step.into()])),
        );
    };
    let site = watched_node();
    site.write("field3", "5");
    with_step(&site, &on_gpu0("a", ":", ":"));
    site.judged("", 0);
    with_step(&site, &on_gpu0("a", "echo 6 > new; mv new field3", ":"));
    assert_has(&site.judged("", 1)["checks"], &["counted ecc_corrected 1"]);
    with_step(&site, &on_gpu0("a", "echo 1 > no_counters", ":"));
    assert_has(&site.judged("", 3)["checks"], &["could not be read"]);

    let site = site.env("BENCHPLAN_TELEMETRY", "off");
    with_step(&site, &script("a", "true", "matrix: { placement: gpu0 }"));
    assert_has(&site.judged("", 3)["notes"], &["telemetry was off"]);
    assert!(!site.read("out/results.jsonl").contains("observed"));
}

#[test]
fn errors_that_nvml_cannot_show_are_not_taken_for_none() {
    let plan = |head: &str, step: &str| format!("{head}\n{}", suites(&[on_gpu0("a", step, ":")]));
    let expect = "expect: { gpu: { new_errors: 0 } }";
    for (file, figure) in [("no_events", "1"), ("nvlink_generation", "6")] {
        let site = watched_node();
        site.write(file, figure);
        site.write("plan.yaml", plan(expect, ":"));
        assert_has(&site.judged("", 3)["checks"], &["could not be read"]);
        site.write("plan.yaml", plan("fail_on: [xid]", ":"));
        assert_has(&site.judged("", 0)["notes"], &["`fail_on` may have missed errors"]);
        assert_has(&site.run("report out").out, &["`fail_on` may have missed errors"]);
    }
    let site = watched_node();
    site.write("nvlink_generation", "5");
    site.write("plan.yaml", plan(expect, "echo 2 > new; mv new field208"));
    let report = site.judged("", 1);
    assert_has(told(&report["jobs"][0], "nvlink-down"), &["nvlink_receive_errors by 2"]);
}

#[test]
fn a_driver_that_stops_answering_holds_up_no_job() {
    let site = watched_node();
    let job = |name: &str, steps: &str| script(name, steps, "matrix: { placement: gpu0 }");
    let all = suites(&[job("a", "echo 1 > hangs; sleep 3"), job("b", "true")]);
    site.write("plan.yaml", format!("expect: {{ gpu: {{ new_errors: 0 }} }}\n{all}"));
    let report = site.judged("", 3);
    assert_eq!(each(&report, "verdict"), ["pass", "pass"]);
    assert_has(&report["checks"], &["could not be read"]);
}

#[test]
fn a_gpu_with_one_nvlink_down_fails_the_board_plan() {
    let site = watched_node();
    site.write("nvlinks", "17");
    assert_has(
        &site.run("run hgx-h200 --fail-fast").exits(1).out,
        &["expected 18 active NVLinks on each GPU, and gpu0", "nvlink-down"],
    );
}

const HBM: &str = "engine: stream, with: { placement: gpu0, op: triad";
const PAIR: &str = "engine: nccl, with: { placement: gpu0, ranks_per_gpu: 2, size: 1M";

#[test]
#[ignore = "needs an idle NVIDIA GPU and NCCL"]
fn a_healthy_gpu_gets_no_warning_and_warm_workers_are_no_strangers() {
    let site = Site::with_gpus();
    site.run("doctor").exits(0);
    site.write(
        "plan.yaml",
        format!(
            "expect: {{ gpu: {{ new_errors: 0 }} }}
suites:
  - {{ name: pair, {PAIR}, duration: 0.3s }} }}
  - {{ name: small, {HBM}, size: 1MiB, duration: 0.3s }} }}"
        ),
    );
    assert_eq!(codes(&site.judged("", 0)), ["cache-resident", "shared-gpu"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_second_process_on_the_gpu_is_found() {
    let (site, other) = (Site::with_gpus(), Site::with_gpus());
    let mut load = other.spawn("bench stream --placement gpu0 --duration 60s");
    site.write("plan.yaml", format!("suites: [{{ name: hbm, {HBM}, duration: 2s }} }}]"));
    let report = site.run("run plan.yaml --format json");
    signal(load.id(), Signal::INT);
    load.wait().unwrap();
    assert_has(told(&report.json(0)["jobs"][0], "gpu-busy"), &["another process"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU and NCCL"]
fn a_rank_that_is_stopped_in_a_collective_is_a_hang() {
    let site = Site::with_gpus();
    site.write(
        "plan.yaml",
        format!("suites: [{{ name: a, {PAIR} }} }}, {{ name: b, timeout: 3s, {PAIR}, iterations: 100000000 }} }}]"),
    );
    let mut child = site.spawn("run plan.yaml --out out");
    eventually("the first job ends", || !site.read("out/results.jsonl").is_empty());
    signal(
        site.processes().into_iter().rfind(|(_, role)| role == "__worker").unwrap().0,
        Signal::STOP,
    );
    assert_eq!((child.wait().unwrap().code(), site.processes()), (Some(3), vec![]));
    let report = site.run("report out --format json").json(3);
    assert_has(told(&report["jobs"][1], "hung"), &["no result within the timeout of 3s"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU and NCCL"]
fn two_ranks_on_one_gpu_are_found() {
    let site = Site::with_gpus();
    let build = format!("cc {} -l:libnccl.so.2", project("tests/fakes/twice.c").display());
    let more = "env: { NCCL_DEBUG: WARN }";
    site.write("plan.yaml", suites(&[script("a", &format!("{build} && ./a.out"), more)]));
    assert_has(told(&site.judged("", 3)["jobs"][0], "duplicate-gpu"), &["Duplicate GPU"]);
}
