//! `baseline`, and the warnings of `check`.

use crate::support::*;

#[test]
fn good_runs_give_a_baseline_that_they_pass_and_a_slow_run_fails() {
    let site = Site::with_plan(&suites(&[
        speed("disk", "cat rate # {{ block }}\ntrue", "matrix: { block: [4K, 1M] }"),
        script("faulty", "exit 1", "when: env.FAULTY is defined"),
    ]));
    for (out, rate) in [("a", 10.0), ("b", 10.1), ("c", 9.95), ("odd", 5.0), ("slow", 9.0)] {
        site.write("rate", rate.to_string());
        site.run(&format!("run plan.yaml --out {out}")).exits(0);
    }
    let derived = site.run("baseline a b c odd --name disks");
    assert_has(&derived.exits(0).err, &["left out: disk/block=4K@n0", "in odd: an outlier"]);
    assert_has(
        &derived.out,
        &["name: disks", "#   odd: plan plan", "bandwidth: {expect: 10 GB/s, tolerance: 5%}"],
    );
    site.write("disks.yaml", derived.out);
    assert_eq!(site.run("check disks.yaml").exits(0).out, "disks.yaml: a valid baseline\n");
    for (run, status) in [("a", 0), ("b", 0), ("c", 0), ("odd", 1), ("slow", 1)] {
        site.run(&format!("report {run} --baseline disks.yaml")).exits(status);
    }
}

#[test]
fn a_real_measurement_passes_its_own_baseline() {
    let site = Site::new();
    site.run("bench transfer --spec '1 1 (C0->C0->C0)' --size 256MiB --iterations 2 --out a")
        .exits(0);
    site.write("own.yaml", &site.run("baseline a").exits(0).out);
    let report = site.run("report a --baseline own.yaml --format json").json(0);
    assert_eq!(report["jobs"][0]["judged_for_speed"], true);
}

#[test]
fn a_run_with_no_sound_figure_gives_no_baseline() {
    let site = Site::with_plan(&suites(&[speed("a", "exit 1", "")]));
    site.judged("", 3);
    let ran = site.run("baseline out");
    assert_has(&ran.exits(3).err, &["left out: a@n0 in out", "no job has a sound figure"]);
    assert_eq!(ran.out, "");
    site.run("baseline absent").exits(2);
}

#[test]
fn check_warns_of_a_limit_beyond_the_peak_and_still_accepts_the_file() {
    let site = Site::new();
    let entry = "match: { engine: stream, gpu_model: H200 }\n    bandwidth: { min: 5 TB/s }";
    site.write("slip.yaml", format!("limits:\n  - {entry}\n"));
    let ran = site.run("check slip.yaml");
    assert_has(
        &ran.exits(0).err,
        &["warning: 5000 GB/s is above the peak of 4814 GB/s", "slip.yaml:3"],
    );
    assert_has(ran.out, &["a valid baseline, with 1 warning"]);
    let checked = site.run("check slip.yaml --format json").json(0);
    assert_eq!(checked["files"][0]["warnings"][0]["place"], "slip.yaml:3");
}

#[test]
fn text_that_means_something_in_yaml_or_in_a_template_still_matches_its_job() {
    let labels = r#"["null", "no", "007", "1e3", "a: b", "*c", "d #e", "[f]", "{{ '{{ g }}' }}", 2, 0.5, true]"#;
    let site = Site::with_plan(&suites(&[speed(
        "disk",
        "echo 10 # {{ label }}",
        &format!("matrix: {{ label: {labels} }}"),
    )]));
    site.judged("", 0);
    site.write("own.yaml", &site.run("baseline out --name '# no'").exits(0).out);
    let report = site.run("report out --baseline own.yaml --format json").json(0);
    assert_eq!(jobs(&report).len(), 12);
    assert_eq!(report["summary"]["unjudged"], 0, "{}", site.read("own.yaml"));
}
