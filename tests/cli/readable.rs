//! The reports for people name hosts, keep the units of the limits, and fold what is long.

use crate::html::{failing_cluster, report};
use crate::support::*;

const FOR_PEOPLE: [&str; 4] = ["table", "markdown", "html", "checklist"];

/// The words that a page shows, without its markup, its data and Markdown's escapes.
fn words(site: &Site, format: &str, status: i32) -> String {
    let page = report(site, format, status);
    let hidden = regex::Regex::new(r"(?s)<script.*?</script>|<style.*?</style>|\\").unwrap();
    hidden.replace_all(&page, "").replace("&#x2f;", "/").replace("&#47;", "/")
}

#[test]
fn people_read_hosts_and_programs_read_ids() {
    let site = failing_cluster().site("accept");
    let number = regex::Regex::new(r"[@+ ]n\d\b").unwrap();
    for format in FOR_PEOPLE {
        let text = words(&site, format, 1);
        assert_has(&text, &["rails@node000.nic1+node004.nic1"]);
        assert_eq!(number.find(&text).map(|found| &text[found.start()..][..40]), None, "{format}");
    }
    for format in ["json", "csv", "junit", "openmetrics"] {
        assert_has(report(&site, format, 1), &["rails@n0.nic1+n4.nic1"]);
    }
}

#[test]
fn a_name_from_a_report_selects_its_job() {
    let site =
        Site::with_plan("suites: [{ name: net, engine: tcp, with: { placement: node-pairs } }]");
    let table = site.run("plan plan.yaml --nodes 3").exits(0).out.clone();
    let all = site.run("plan plan.yaml --nodes 3 --format json").json(0);
    let names = table.split_whitespace().filter(|word| word.starts_with("net@"));
    let (name, id) = names.zip(each(&all, "id")).find(|(name, id)| name != id).unwrap();
    let one = site.run(&format!("plan plan.yaml --nodes 3 --format json --only {name}")).json(0);
    assert_eq!(each(&one, "id"), [id]);
}

#[test]
fn a_figure_is_shown_in_the_unit_of_its_limit() {
    let limit = "thresholds: [{ bandwidth: { min: 400 Mb/s } }]";
    let site = Site::with_plan(&suites(&[speed("net", "echo 0.0478", limit)]));
    assert_eq!(jobs(&site.judged("", 1))[0]["limits"][0]["value"], 50e6);
    for format in FOR_PEOPLE {
        let text = words(&site, format, 1);
        assert_has(&text, &["382.4 Mb/s is below 400 Mb/s"]);
        assert!(!text.contains("B/s"), "{format}: {text}");
    }
    site.run("run plan.yaml --out again").exits(1);
    assert_has(&site.run("diff out again --format html").out, &["382.4 Mb/s"]);
    assert_has(&site.run("plan plan.yaml").out, &[">= 400 Mb/s"]);
}

#[test]
fn the_skips_of_a_suite_share_one_line_in_words() {
    let far = script("far", "echo {{ nth }}", "when: nodes > 1, matrix: { nth: [1, 2, 3] }");
    let site = Site::with_plan(&suites(&[script("here", "true", ""), far]));
    site.judged("", 0);
    let why = "needs 2 nodes; the run has 1";
    let mut texts =
        FOR_PEOPLE[..3].iter().map(|format| words(&site, format, 0)).collect::<Vec<_>>();
    texts.push(site.run("plan plan.yaml").out);
    for text in texts {
        assert_has(&text, &["far (3 jobs)"]);
        assert_eq!(text.matches(why).count(), 1, "{text}");
    }
    for command in ["report out --all", "plan plan.yaml --all"] {
        assert_eq!(site.run(command).out.matches(why).count(), 3, "{command}");
    }
}

#[test]
fn a_large_dry_run_is_summarised_by_suite_and_by_node() {
    let site = Site::new();
    let machine = project("fixtures/170d88a/machines/h200-10-nics.json");
    let command = format!("plan cluster-h200 --topology {} --nodes 32", machine.display());
    let [summary, whole] = ["", "--all"].map(|flag| site.run(&format!("{command} {flag}")).out);
    assert!(summary.lines().count() < 60, "{summary}");
    assert_has(&summary, &["hbm (1024 jobs)", " jobs each", "`--all` lists every job"]);
    let planned = site.run(&format!("{command} --format json")).out;
    let planned: serde_json::Value = serde_json::from_str(&planned).unwrap();
    assert_eq!(whole.lines().filter(|line| line.contains('@')).count(), jobs(&planned).len());
    assert_eq!(summary.lines().last(), whole.lines().last());
}

#[test]
fn a_job_that_fail_on_failed_says_so_and_its_rerun_fails_too() {
    let limit = "thresholds: [{ bandwidth: { min: 60 GB/s }, level: warn }]";
    let plan = suites(&[speed("copy", "echo 50", limit)]);
    let site = Site::with_plan(&format!("fail_on: [below-expected]\n{plan}"));
    site.judged("", 1);
    for format in FOR_PEOPLE {
        assert_has(words(&site, format, 1), &["fail_on"]);
    }
    let table = words(&site, "table", 1);
    let rerun = table.lines().find_map(|line| line.split_once("benchplan run ")).unwrap().1;
    site.run(&format!("run {rerun}")).exits(1);
}

#[test]
fn a_finding_on_a_job_that_passed_is_no_cause() {
    let site = Site::with_plan(&suites(&[
        speed("warned", "echo 50", "thresholds: [{ bandwidth: { min: 60 GB/s }, level: warn }]"),
        speed("failed", "echo 50", "thresholds: [{ bandwidth: { min: 60 GB/s } }]"),
    ]));
    site.judged("", 1);
    for format in FOR_PEOPLE {
        let text = words(&site, format, 1);
        let heading = if format == "table" { "other findings" } else { "Other findings" };
        assert!(!text.contains("Causes"), "{text}");
        let below = text.split(heading).nth(1).or(text.split("Findings").nth(1));
        assert_has(below.unwrap_or_else(|| panic!("{text}")), &["below-expected"]);
    }
}

#[test]
fn a_glob_finds_hosts_and_an_id_that_is_also_a_name_is_noted() {
    let site = Site::with_plan(&suites(&[script("a", "true", "")]));
    let mut machine = site.run("topo --format json").json(0);
    let node = machine["nodes"][0].clone();
    let named = |host: &str| {
        let mut node = node.clone();
        node["host"] = host.into();
        node
    };
    machine["nodes"] = ["n1", "n2", "gpu7"].map(named).to_vec().into();
    site.write("machine.json", machine.to_string());
    let plan = |flags: &str| {
        site.run(&format!("plan plan.yaml --topology machine.json --format json {flags}")).json(0)
    };
    assert_eq!(each(&plan("--skip *@gpu*"), "id"), ["a@n0", "a@n1"]);
    let planned = plan("--only a@n1");
    assert_eq!(each(&planned, "id"), ["a@n1"]);
    assert_has(&planned["notes"], &["is the job a@n2; the job named a@n1 has the id `a@n0`"]);
}

#[test]
fn a_cause_names_every_part_that_it_was_found_on() {
    let mut run = failing_cluster();
    for node in 0..6 {
        run.job(&format!("hbm@n{node}.gpu1"), 1, if node == 5 { 30.0 } else { 45.0 });
    }
    let table = report(&run.site("accept"), "table", 1);
    let cause = table.lines().find(|line| line.starts_with("laggard: ")).unwrap();
    assert_has(cause, &["gpu3 of node002", "also found on gpu1 of node005"]);
}

#[test]
fn a_heat_map_of_one_jobs_transfers_fails_only_the_slow_one() {
    let site = crate::simulated::simulated("hgx-h200+nvlink-slow");
    let spec = "3 1 (G0->D0->G1) (G2->D2->G3) (G4->D4->G5)";
    let limit = "thresholds: [{ bandwidth: { min: 1000 GB/s } }]";
    site.write(
        "plan.yaml",
        format!("suites: [{{ name: a, engine: transfer, with: {{ spec: '{spec}', size: 256MiB }}, {limit} }}]"),
    );
    site.judged("", 1);
    let page = site.read("out/report.html");
    let cells = |class: &str| page.matches(&format!("<g class=\"{class}\"><title>")).count();
    assert_eq!((cells("fail"), cells("even")), (1, 2));
}
