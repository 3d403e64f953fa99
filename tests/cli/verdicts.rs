//! What may pass, from a plan to its exit status.

use crate::support::*;

#[test]
fn a_failure_shows_value_limit_source_and_a_command_that_reruns_it() {
    let limit = "thresholds: [{ bandwidth: { min: 5 GB/s }, source: the order }]";
    let site = Site::with_plan(&format!(
        "vars: {{ top: 9 }}\n{}",
        suites(&[speed(
            "a",
            "echo {{ n }}",
            &format!("matrix: {{ n: [4, '{{{{ top }}}}'] }}, {limit}")
        )])
    ));
    site.write("other.yaml", "limits: [{ match: { suite: a, n: 8 }, wall_time: { max: 1h } }]");
    let report = site.judged("--set top=8 --baseline other.yaml", 1);
    assert_eq!(
        (each(&report, "id"), each(&report, "verdict")),
        (vec!["a/n=4@n0", "a/n=8@n0"], vec!["fail", "pass"])
    );
    assert_eq!(
        report["jobs"][0]["metrics"]["bandwidth"],
        serde_json::json!({ "value": 4e9, "unit": "B/s" })
    );
    for text in [site.read("out/junit.xml"), site.run("report out").out] {
        assert_has(
            text,
            &["4 GB/s is below 5 GB/s", "plan.yaml:3: the order", "rerun: ", "--set top=8"],
        );
    }
    let rerun = each(&report, "rerun")[0].split_once(' ').unwrap().1;
    let again = site.run(&format!("{rerun} --format json")).json(1);
    assert_eq!(
        (each(&again, "id"), again["checks"].as_array().unwrap().len()),
        (vec!["a/n=4@n0"], 0)
    );
}

#[test]
fn a_selection_that_matches_nothing_is_never_a_pass() {
    let site = Site::with_plan(&suites(&[script("disk", "true", "tags: [quick]")]));
    for flags in
        ["--only 'nothing*'", "--tag slow", "--skip '*'", "--only disk --only dsik", "--only '['"]
    {
        assert_eq!(site.judged(flags, 3)["verdict"], "error", "{flags}");
        site.run(&format!("plan plan.yaml {flags}")).exits(3);
    }
    assert_eq!(jobs(&site.judged("--only 'd*@n0' --tag quick", 0)).len(), 1);
}

#[test]
fn skips_give_their_reason_and_a_run_of_skips_is_an_error() {
    let (off, no_gpu) = (
        script("off", "true", "when: gpus == 8"),
        "  - { name: hbm, engine: stream, with: { placement: each-gpu } }\n".to_owned(),
    );
    let report = Site::with_plan(&suites(&[off.clone(), no_gpu.clone(), script("on", "true", "")]))
        .env("CUDA_VISIBLE_DEVICES", "")
        .judged("", 0);
    assert_has(
        each(&report, "reason").join("\n"),
        &["is for exactly 8 GPUs", "has no GPU", "not judged for speed"],
    );
    Site::with_plan(&suites(&[off, no_gpu])).judged("", 3);
    let required = Site::with_plan(&suites(&[
        script("off", "true", "when: false, required: true"),
        script("on", "true", ""),
    ]));
    assert_eq!(each(&required.judged("", 3), "verdict"), ["error", "pass"]);
}

#[test]
fn every_source_of_limits_must_hold_and_loosening_shows_in_every_report() {
    let site = Site::with_plan(&suites(&[speed(
        "a",
        "echo 4",
        "thresholds: [{ bandwidth: { min: 9 GB/s } }, { bandwidth: { min: 3 GB/s } }]",
    )]));
    site.judged("", 0);
    site.write("strict.yaml", "limits: [{ bandwidth: { min: 40 Gb/s } }]");
    site.write("elsewhere.yaml", "limits: [{ match: { engine: nccl }, busbw: { min: 1 GB/s } }]");
    site.judged("--baseline elsewhere.yaml", 3);
    site.judged("--baseline strict.yaml", 1);

    let site = Site::with_plan(&suites(&[speed(
        "a",
        "echo 4",
        "thresholds: [{ bandwidth: { min: 9 GB/s } }]",
    )]));
    site.write("loose.yaml", "limits: [{ bandwidth: { min: 1 GB/s } }]");
    site.judged("--baseline loose.yaml", 1);
    site.judged("--baseline loose.yaml --no-plan-limits", 0);
    for format in ["table", "json", "csv", "junit"] {
        assert_has(
            &site.run(&format!("report out --format {format}")).exits(0).out,
            &["--no-plan-limits"],
        );
    }
}

#[test]
fn a_figure_that_is_missing_or_not_finite_is_an_error() {
    for output in ["true", "echo nan", "echo inf", "echo -1", "echo 4,5"] {
        Site::with_plan(&suites(&[speed(
            "a",
            output,
            "thresholds: [{ bandwidth: { max: 9 GB/s } }]",
        )]))
        .judged("", 3);
    }
    Site::with_plan(&format!("require_limits: true\n{}", suites(&[speed("a", "echo 4", "")])))
        .judged("", 3);
}

#[test]
fn a_limit_must_hold_for_every_match_of_a_pattern() {
    let plan = |bounds: &str| {
        let with = r"{ command: [printf, 'errors 0\nerrors 17\n'], metrics: { errors: { pattern: 'errors (\d+)' } } }";
        Site::with_plan(&format!(
            "suites: [{{ name: a, engine: command, with: {with}, thresholds: [{{ errors: {bounds} }}] }}]"
        ))
    };
    assert_eq!(each(&plan("{ max: 0 }").judged("", 1), "reason"), ["errors 17 is above 0"]);
    plan("{ min: 1 }").judged("", 1);
    plan("{ expect: 8, tolerance: 100% }").judged("", 1);
    plan("{ min: 0, max: 17 }").judged("", 0);
}

#[test]
fn wrong_data_fails_whatever_the_speed_or_the_status() {
    let plan = |script: &str| {
        let with = format!(
            "{{ command: [sh, -c, '{script}'], verified_by: checked, wrong_data: 'BAD.*' }}"
        );
        Site::with_plan(&format!("suites: [{{ name: a, engine: command, with: {with} }}]"))
    };
    assert_eq!(plan("echo checked").judged("", 0)["jobs"][0]["verified"], true);
    assert_has(
        each(&plan("echo checked BAD at 7; exit 1").judged("", 1), "reason")[0],
        &["data-mismatch", "BAD at 7"],
    );
    plan("echo done").judged("", 3);
}

#[test]
fn any_output_leaves_the_reports_valid() {
    let odd = r"printf '\033[31m ]]> <a> & \000 \001 \357\277\277 \377 end'; exit 1";
    let site = Site::with_plan(&suites(&[
        script("'=a]]>\"<&.b'", odd, ""),
        script("\"bell\\a\"", "true", ""),
    ]));
    site.judged("", 3);
    let xml = site.read("out/junit.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert_has(
        document.descendants().find(|node| node.has_tag_name("error")).unwrap().text().unwrap(),
        &["]]> <a> &", r"\u{1b}", "end"],
    );
    assert!(!site.run("report out").out.contains(['\x1b', '\0', '\x07']));
    let csv = site.run("report out --format csv").out;
    assert_eq!(
        &csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap()[0],
        "'=a]]>\"<&.b@n0"
    );
}

#[test]
fn a_marginal_result_is_measured_again_in_fresh_workers_and_the_median_decides() {
    // Two runs of the command in each attempt: 4 and 8, then 1 and 1, then 2 and 2.
    let script = "echo $PPID >> workers; echo 4 8 1 1 2 2 | cut -d' ' -f$(wc -l < workers)";
    let site = Site::with_plan(&suites(&[speed(
        "a",
        script,
        "matrix: { iterations: 2 }, thresholds: [{ bandwidth: { min: 5 GB/s } }]",
    )]));
    let job = &site.judged("", 1)["jobs"][0];
    assert_eq!((&job["attempts"], &job["metrics"]["bandwidth"]["value"]), (&3.into(), &2e9.into()));
    assert_eq!(job["findings"][0]["code"], "marginal");
    assert_eq!(site.read("workers").lines().collect::<std::collections::HashSet<_>>().len(), 3);
    // Cut off after the first attempt, whose median passed, the job is unfinished.
    site.write("out/results.jsonl", site.read("out/results.jsonl").lines().next().unwrap());
    site.run("report out").exits(3);
}

#[test]
fn host_memory_is_measured_and_a_small_working_set_passes_no_limit() {
    let plan = |more: &str| {
        let matrix =
            "{ op: [read, write, copy, scale, add, triad, stencil3, stencil5], dtype: [f32, f64] }";
        Site::with_plan(&format!(
            "suites: [{{ name: m, engine: stream, matrix: {matrix}, with: {{ size: 100008, iterations: 7, keep_samples: true }}, {more} }}]"
        ))
    };
    for job in jobs(&plan("").judged("", 0)) {
        let bandwidth = &job["metrics"]["bandwidth"];
        assert!(
            job["verified"] == true
                && bandwidth["value"].as_f64().unwrap() > 0.0
                && job["findings"][0]["code"] == "cache-resident"
        );
        assert_eq!(
            (bandwidth["values"].as_array().unwrap().len(), &bandwidth["spread"]["samples"]),
            (7, &7.into())
        );
    }
    assert_eq!(
        each(
            &plan("thresholds: [{ bandwidth: { min: 1 B/s } }]").judged("--no-experiments", 3),
            "verdict"
        ),
        ["error"; 16]
    );
}

#[test]
fn fail_fast_leaves_the_rest_unfinished() {
    let site = Site::with_plan(&suites(&[
        speed("a", "echo 1", "thresholds: [{ bandwidth: { min: 5 GB/s } }]"),
        script("b", "touch ran", ""),
    ]));
    assert_eq!(each(&site.judged("--fail-fast", 1), "verdict"), ["fail", "error"]);
    assert!(!site.path("ran").exists());
}

#[test]
fn the_gpu_plans_fail_without_that_gpu_and_say_what_to_try() {
    for plan in ["h200", "h100", "hgx-h200"] {
        assert_has(
            &Site::new().run(&format!("run {plan}")).exits(1).out,
            &["has no GPU", "try `benchplan run auto`"],
        );
    }
}

#[test]
fn with_no_plan_it_tests_what_it_finds() {
    let site = Site::new();
    assert_has(
        &site.run("run --set host_size=1MiB").exits(0).out,
        &["pass   host-memory/op=triad@n0", "skip   hbm (4 jobs)", "PASS: 4 passed"],
    );
    assert!(
        std::fs::read_dir(site.path("runs"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
            .join("junit.xml")
            .exists()
    );
}

#[test]
fn an_invalid_plan_runs_nothing_and_replaces_an_old_junit_file() {
    let site = Site::with_plan(&suites(&[
        script("a", "touch ran", ""),
        script("b", "true", "timeuot: 1s"),
    ]));
    site.write("old.xml", "<testsuites/>");
    assert_has(
        &site.run("run plan.yaml --out out --junit old.xml").exits(2).err,
        &["plan.yaml:3", "timeuot", "did you mean `timeout`"],
    );
    assert!(!site.path("ran").exists() && !site.path("out").exists());
    assert_eq!(site.junit("old.xml"), (1, 1));
}
