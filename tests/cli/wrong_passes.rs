//! Runs that must not look better than they are.

use crate::support::*;

fn case(name: &str) -> Site {
    let text =
        |name: &str| std::fs::read_to_string(project("fixtures/cases/plans").join(name)).unwrap();
    let site = Site::with_plan(&text(&format!("{name}.yaml")));
    site.write("unused-entry-baseline.yaml", text("unused-entry-baseline.yaml"));
    site
}

#[test]
fn of_an_even_number_of_attempts_the_worse_decides_each_side_of_a_limit() {
    let site = case("worse-attempt-decides");
    assert_eq!(each(&site.judged("--repeat 2", 1), "reason"), ["errors 500 is above 0"]);
    site.write("plan.yaml", site.read("plan.yaml").replace("max: 0", "min: 1, max: 400"));
    assert_eq!(
        each(&site.judged("--repeat 2", 1), "reason"),
        ["errors 0 is below 1; errors 500 is above 400"]
    );
}

#[test]
fn an_entry_of_the_plans_baseline_that_matches_nothing_is_named() {
    let site = case("unused-entry");
    let note = "no job matches the limits at unused-entry-baseline.yaml:5";
    assert_has(&site.run("plan plan.yaml").exits(0).out, &[note]);
    let checked = site.run("check plan.yaml --format json").json(0);
    let warnings = checked["files"][0]["warnings"].as_array().unwrap();
    let idle = warnings.iter().filter(|one| one["message"].to_string().contains("matches no job"));
    assert_eq!(idle.map(|one| &one["place"]).collect::<Vec<_>>(), ["unused-entry-baseline.yaml:5"]);
    // Small buffers keep the run short. They fit in a cache, so their limit cannot be answered.
    site.write("plan.yaml", site.read("plan.yaml").replace("1GiB", "4KiB"));
    assert_has(&site.judged("--no-experiments", 3)["notes"], &[note]);
}

#[test]
fn a_dry_run_shows_what_cannot_pass() {
    let site = case("dry-run-would-error");
    assert_has(
        &site.run("plan plan.yaml").exits(0).out,
        &[
            "would error: dmesg@n0 and 3 other jobs: no limit applies",
            "4 would run but cannot pass",
        ],
    );
    let small = "size: 4KiB, iterations: 2";
    site.write("floor.yaml", "limits: [{ match: { suite: clash }, wall_time: { min: 2h } }, { match: { suite: lacking }, bandwidth: { min: 1 GB/s } }]");
    site.write(
        "plan.yaml",
        "baselines: [floor.yaml]\n".to_owned() + &suites(&[
            format!("  - {{ name: cached, engine: stream, with: {{ {small} }}, thresholds: [{{ bandwidth: {{ min: 1 B/s }} }}] }}\n"),
            format!("  - {{ name: peakless, engine: tcp, with: {{ {small} }}, thresholds: [{{ bandwidth: {{ min: 9% of peak }} }}] }}\n"),
            script("clash", "true", "thresholds: [{ wall_time: { max: 1h } }]"),
            script("lacking", "true", ""),
            script("sound", "true", "thresholds: [{ wall_time: { max: 1h } }]"),
        ]),
    );
    let planned = site.run("plan plan.yaml --format json").json(0);
    let foreseen: Vec<_> = jobs(&planned)
        .iter()
        .map(|job| job["would"]["verdict"].as_str().unwrap_or("pass"))
        .collect();
    assert_eq!(foreseen, ["error", "error", "fail", "error", "pass"]);
    assert_eq!(each(&site.judged("--no-experiments", 1), "verdict"), foreseen);

    site.write("plan.yaml", suites(&[script("off", "true", "when: false")]));
    assert_has(&site.run("plan plan.yaml").exits(0).out, &["would error: run: no job ran"]);
}

#[test]
fn people_are_shown_the_strictest_limit_and_one_line_for_nodes_that_are_alike() {
    let limit = |time: &str| format!("{{ wall_time: {{ max: {time} }} }}");
    let suite = script("a", "true", &format!("thresholds: [{}]", limit("1h")));
    let site = Site::with_plan(&format!(
        "baselines: [strict.yaml]\nexpect: {{ gpu: {{ count: 99 }} }}\n{}",
        suites(&[suite])
    ));
    site.write("strict.yaml", format!("limits: [{}]", limit("1ns")));
    let planned = site.run("plan plan.yaml --nodes 64").out;
    assert_eq!(planned.matches("would fail: expect/gpu.count: ").count(), 1, "{planned}");
    assert_eq!(planned.matches("wall_time <=").count(), 64, "{planned}");
    let report = site.judged("", 1);
    let job = &jobs(&report)[0];
    assert_eq!(job["reason"].to_string().matches("is above").count(), 1);
    assert_eq!(job["limits"].as_array().unwrap().len(), 2);
}

#[test]
fn no_usage_error_leaves_a_green_junit_file() {
    let site = Site::with_plan(&suites(&[script("a", "true", "")]));
    site.run("run plan.yaml --out first --junit ci.xml").exits(0);
    let green = site.read("ci.xml");
    for line in [
        "run plan.yaml --junit ci.xml --no-such-flag",
        "run plan.yaml --repeat 0 --junit=ci.xml",
        "rnu plan.yaml --junit ci.xml",
        "run --resume nowhere --junit ci.xml",
        "run --resume first --only a --junit ci.xml",
        "run plan.yaml --out first --junit ci.xml",
        "bench stream --size huge --junit ci.xml",
        "report first --junit ci.xml",
    ] {
        site.write("ci.xml", &green);
        site.run(line).exits(2);
        assert_eq!(site.junit("ci.xml"), (1, 1), "{line}");
    }
    site.write("ci.xml", &green);
    let plan = site.read("plan.yaml");
    site.run("run --junit ci.xml --help").exits(0);
    site.run("run --junit plan.yaml --no-such-flag").exits(2);
    site.run("bench command --no-such-flag -- tool --junit ci.xml").exits(2);
    assert_eq!((site.read("ci.xml"), site.read("plan.yaml")), (green, plan));
}

#[test]
fn a_damaged_or_missing_line_costs_its_job_and_is_never_a_pass() {
    let site = Site::with_plan(&suites(&[script("a", "true", ""), script("b", "true", "")]));
    site.judged("--repeat 2", 0);
    let whole = site.read("out/results.jsonl");
    let lines: Vec<&str> = whole.lines().collect();
    for (at, line) in lines.iter().enumerate() {
        let expected =
            if line.starts_with(r#"{"job":"a@"#) { ["error", "pass"] } else { ["pass", "error"] };
        for damaged in [
            "",
            "\0\0\0",
            &line[..5],
            &line[..40],
            &line.replace("@n0", "@n9"),
            &line.replace("\"value\":", "\"value\":x"),
        ] {
            let mut lines = lines.clone();
            lines[at] = damaged;
            site.write("out/results.jsonl", lines.join("\n") + "\n");
            let report = site.run("report out --format json").json(3);
            assert_eq!(each(&report, "verdict"), expected, "line {at}: {damaged}");
        }
    }
}

#[test]
fn a_resume_measures_the_job_of_a_damaged_line_again() {
    let site = Site::with_plan(&suites(&[script("a", "true", ""), script("b", "true", "")]));
    site.judged("", 0);
    let damaged = site
        .read("out/results.jsonl")
        .replacen("{\"job\":\"a@", "lost", 1)
        .replace("\"value\":", "\"value\":x");
    site.write("out/results.jsonl", damaged);
    site.run("run --resume out --failed").exits(0);
    site.run("report out").exits(0);
    assert!(site.read("out/logs/damaged-line-1.txt").starts_with("lost"));
}
