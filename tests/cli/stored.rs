//! The run folder, and judging it again.

use crate::support::*;

fn measured() -> Site {
    let site = Site::with_plan(&suites(&[speed("a", "echo 4", ""), speed("b", "echo 6", "")]))
        .env("CI_TOKEN", "hunter2");
    site.judged("", 0);
    site
}

#[test]
fn a_stored_run_gives_the_same_report_and_takes_more_limits() {
    let site = Site::with_plan(&suites(&[speed(
        "a",
        "echo 4.123456789",
        "thresholds: [{ bandwidth: { expect: 4 GB/s, tolerance: 1% } }]",
    )]));
    let live = site.judged("", 0);
    std::fs::remove_file(site.path("plan.yaml")).unwrap();
    assert_eq!(site.run("report out --format json").json(0), live);
    assert_eq!(site.run("report out --format junit").out, site.read("out/junit.xml"));
    site.write("more.toml", "[[limits]]\nbandwidth = { min = '5 GB/s' }");
    site.run("report out --baseline more.toml").exits(1);
}

#[test]
fn a_limit_that_judges_nothing_is_named() {
    let site = Site::with_plan(&suites(&[speed("copy", "echo 10", "")]));
    let entry = |suite: &str| {
        format!("  - {{ match: {{ suite: {suite} }}, bandwidth: {{ min: 1 GB/s }} }}\n")
    };
    site.write("floors.yaml", format!("limits:\n{}{}", entry("copy"), entry("cpoy")));
    let notes = &site.judged("--baseline floors.yaml", 0)["notes"];
    assert_has(notes, &["no job matches the limits at floors.yaml:3"]);
    site.write("plan.yaml", format!("baselines: [floors.yaml]\n{}", site.read("plan.yaml")));
    assert_has(
        &site.judged("", 0)["notes"],
        &["floors.yaml:3 is for suite `cpoy`; did you mean `copy`"],
    );
}

#[test]
fn what_is_written_fits_its_schema_and_holds_no_secret() {
    let site = measured();
    let documents =
        [("run", site.read("out/run.json")), ("results", site.run("report out --format json").out)]
            .into_iter();
    for (schema, text) in documents.chain(
        site.read("out/results.jsonl")
            .lines()
            .map(|line| ("measurement", line.to_owned()))
            .collect::<Vec<_>>(),
    ) {
        jsonschema::validate(
            &site.run(&format!("schema {schema}")).json(0),
            &serde_json::from_str(&text).unwrap(),
        )
        .unwrap();
        assert!(!text.contains("hunter2"));
    }
}

#[test]
fn a_run_is_never_overwritten() {
    let site = measured();
    let results = site.read("out/results.jsonl");
    assert_has(&site.run("run plan.yaml --out out").exits(2).err, &["holds a run already"]);
    assert_eq!(site.read("out/results.jsonl"), results);
}

#[test]
fn a_damaged_or_newer_run_is_no_pass() {
    let site = measured();
    let results = site.read("out/results.jsonl");
    site.write("out/results.jsonl", &results[..results.len() - 20]);
    assert_has(
        &site.run("report out").exits(3).out,
        &["line 2 of results.jsonl is cut short", "1 unfinished"],
    );
    site.write("out/results.jsonl", format!("garbage\n{results}"));
    assert_has(&site.run("report out").exits(3).out, &["line 1 of results.jsonl is damaged"]);
    site.write("out/run.json", r#"{ "version": 2 }"#);
    assert_has(&site.run("report out").exits(2).err, &["format version 2"]);
}

#[test]
fn another_plan_holds_the_run_to_its_own_jobs_limits_and_hardware() {
    let site = measured();
    let judged = |plan: String, status: i32| {
        site.write("buyer.yaml", plan);
        site.run("report out --plan buyer.yaml --format json").json(status)
    };
    let a = |limit: &str| {
        speed("a", "echo 4", &format!("thresholds: [{{ bandwidth: {{ min: {limit} GB/s }} }}]"))
    };
    assert_eq!(each(&judged(suites(&[a("3")]), 0), "id"), ["a@n0", "b@n0"]);
    judged(suites(&[a("5")]), 1);
    judged(format!("expect: {{ nodes: 2 }}\n{}", suites(&[a("3")])), 1);
    assert_has(
        each(&judged(suites(&[a("3"), script("c", "true", "")]), 3), "reason")[1],
        &["the run lacks it"],
    );
    assert_has(
        each(&judged(suites(&[speed("a", "echo 5", "")]), 3), "reason")[0],
        &["`command`", "echo 5", "echo 4"],
    );
    assert_eq!(
        each(&judged(suites(&[a("3"), speed("b", "echo 6", "when: false")]), 0), "verdict"),
        ["pass", "skip"]
    );
    // Even where the plan does not ask for the job that is missing.
    site.write("out/results.jsonl", site.read("out/results.jsonl").lines().next().unwrap());
    judged(suites(&[a("3")]), 3);
}

#[test]
fn a_token_in_the_environment_reaches_no_file_and_no_report() {
    let mut site = Site::with_plan(&suites(&[
        script("good", "true", ""),
        script("bad", "kill -SEGV $PPID", ""),
    ]));
    for name in
        ["CI_JOB_TOKEN", "DEPLOY", "NCCL_PLUGIN_TOKEN", "BENCHPLAN_SECRET", "UCX_AUTH_PASSWORD"]
    {
        site.set(name, "glcbt-0123456789abcdef");
    }
    let ran = site.run("run plan.yaml --out out");
    let mut texts =
        vec![ran.exits(3).out.clone(), ran.err.clone(), site.run("doctor --format json").out];
    texts.extend(
        ["run.json", "results.jsonl", "junit.xml", "report.html"]
            .map(|name| site.read(&format!("out/{name}"))),
    );
    texts.extend(
        ["json", "csv", "markdown"]
            .map(|format| site.run(&format!("report out --format {format}")).out),
    );
    for text in texts {
        assert!(!text.is_empty() && !text.contains("glcbt"), "{text}");
    }
}

#[test]
fn what_format_1_stored_opens_whole() {
    let (site, stored) = (Site::new(), project("fixtures/format-1").display().to_string());
    site.run(&format!("check {stored}/plan.yaml {stored}/baseline.yaml")).exits(0);
    let report = site.run(&format!("report {stored}/run --format json")).json(1);
    assert_eq!(
        each(&report, "verdict"),
        [
            "pass", "pass", "pass", "pass", "fail", "fail", "pass", "skip", "skip", "skip", "skip",
            "skip", "skip", "pass"
        ]
    );
    assert_eq!(report["jobs"][5]["attempts"], 3);
    assert_has(each(&report, "reason")[4], &["45.19 GB/s is below 48 GB/s"]);
    let held = site
        .run(&format!(
            "report {stored}/run --no-plan-limits --baseline {stored}/baseline.yaml --format json"
        ))
        .json(0);
    assert_eq!(held["summary"]["unjudged"], 2);
}
