//! Limits with `level: warn`.

use serde_json::Value;

use crate::support::*;

const WARN: &str = "{ level: warn, bandwidth: { min: 48 GB/s }, source: the data sheet, advice: try an idle host }";
const FAIL: &str = "{ bandwidth: { min: 20 GB/s } }";

fn site(head: &str, rates: &str, entries: &[&str]) -> Site {
    let more = format!("matrix: {{ n: {rates} }}, thresholds: [{}]", entries.join(", "));
    Site::with_plan(&format!("{head}\n{}", suites(&[speed("a", "echo {{ n }}", &more)])))
}

fn codes(job: &Value) -> Vec<&str> {
    job["findings"].as_array().unwrap().iter().map(|one| one["code"].as_str().unwrap()).collect()
}

#[test]
fn a_warning_and_a_failure_on_one_metric_both_apply() {
    let replaced = "{ level: warn, bandwidth: { min: 900 GB/s } }";
    let site = site("", "[10, 30, 50]", &[replaced, FAIL, WARN]);
    let report = site.judged("", 1);
    assert_eq!(each(&report, "verdict"), ["fail", "pass", "pass"]);
    let found: Vec<_> = jobs(&report).iter().map(codes).collect();
    assert_eq!(found, [vec![], vec!["below-expected"], vec![]]);
    let warned = &report["jobs"][1];
    assert_has(&warned["findings"][0]["message"], &["30 GB/s is below 48 GB/s", "the data sheet"]);
    assert_eq!(warned["findings"][0]["fix"], "try an idle host");
    let levels: Vec<_> =
        warned["limits"].as_array().unwrap().iter().map(|one| one.get("level")).collect();
    assert_eq!(levels, [Some(&"warn".into()), None]);
    assert_eq!(report["summary"]["warnings"], 1);
    assert_eq!(site.run("report out --format json").json(1)["jobs"], report["jobs"]);
}

#[test]
fn a_warning_alone_neither_judges_a_job_nor_meets_require_limits() {
    let report = site("", "[30]", &[WARN]).judged("", 0);
    assert_eq!(report["jobs"][0]["judged_for_speed"], false);
    assert_eq!(
        (&report["summary"]["unjudged"], &report["summary"]["warnings"]),
        (&1.into(), &1.into())
    );
    let report = site("require_limits: true", "[50]", &[WARN]).judged("", 3);
    assert_has(each(&report, "reason")[0], &["only warn", "require_limits"]);
}

#[test]
fn fail_on_makes_a_warning_a_limit_like_any_other() {
    let head = "fail_on: [below-expected]\nrequire_limits: true";
    let report = site(head, "[30, 50]", &[WARN]).judged("", 1);
    assert_eq!(each(&report, "verdict"), ["fail", "pass"]);
    assert_eq!(codes(&report["jobs"][0]), ["below-expected"]);
    assert_eq!(report["summary"]["warnings"], 0);
}

#[test]
fn a_warning_that_cannot_be_applied_says_so() {
    let plan = |head: &str| {
        let entry = "{ level: warn, bandwidth: { min: 85% of peak } }";
        Site::with_plan(&format!(
            "{head}\nsuites: [{{ name: a, engine: tcp, with: {{ size: 4KiB, iterations: 3 }}, thresholds: [{entry}] }}]"
        ))
    };
    assert_has(each(&plan("").judged("", 0), "reason")[0], &["was not applied", "unknown"]);
    plan("fail_on: [below-expected]").judged("", 3);
}

#[test]
fn a_command_may_still_have_a_metric_named_level() {
    let site = Site::with_plan(
        "suites: [{ name: a, engine: command, with: { command: [echo, 3], metrics: { level: { pattern: '(.+)' } } },
                    thresholds: [{ level: { min: 4 } }] }]",
    );
    assert_eq!(each(&site.judged("", 1), "reason"), ["level 3 is below 4"]);
}

#[test]
fn a_wrong_level_and_stray_advice_are_refused() {
    for (key, said) in [("level: wran", "did you mean `warn`"), ("advice: wait", "`level: warn`")] {
        let entry = format!("{{ {key}, bandwidth: {{ min: 1 GB/s }} }}");
        assert_has(&site("", "[1]", &[&entry]).run("check plan.yaml").exits(2).err, &[said]);
    }
}
