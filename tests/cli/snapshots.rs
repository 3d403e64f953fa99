//! Every format, on stored runs. After a change that is meant, run the tests with
//! `INSTA_UPDATE=always` and read the difference in `tests/cli/snapshots/`.

use regex::Regex;

use crate::support::*;

/// A site with a copy of a stored run, so that no path of this checkout gets into a report.
fn site_with(runs: &[&str]) -> Site {
    let site = Site::new();
    for run in runs {
        for file in ["run.json", "results.jsonl"] {
            let stored = project("fixtures/170d88a/runs").join(run).join(file);
            site.write(&format!("{run}/{file}"), std::fs::read(stored).unwrap());
        }
    }
    site
}

/// Leaves out the style sheets and the script, which are the same in every page.
fn assert_snapshot(name: &str, printed: &str) {
    let fixed = Regex::new(r"(?s)<style>.*?</style>|<script>.*?</script>").unwrap();
    let shortened = fixed.replace_all(printed, "");
    let is_page = printed.starts_with("<!DOCTYPE");
    let lines: Vec<&str> = shortened.lines().filter(|line| !is_page || !line.is_empty()).collect();
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(name, lines.join("\n"));
    });
}

fn assert_reports(run: &str, status: i32, formats: &[&str]) {
    let site = site_with(&[run]);
    for format in formats {
        let ran = site.run(&format!("report {run} --format {format}"));
        assert_snapshot(&format!("{run}-{format}"), &ran.exits(status).out);
    }
}

#[test]
fn an_h200_with_slow_host_copies() {
    let formats = ["table", "markdown", "junit", "csv", "openmetrics", "html", "checklist"];
    assert_reports("h200-failed", 1, &formats);
}

#[test]
fn a_failing_cluster() {
    assert_reports("cluster", 1, &["table", "markdown", "html"]);
}

#[test]
fn a_soak() {
    assert_reports("soak", 0, &["table", "json", "html"]);
}

#[test]
fn a_diff_and_a_baseline() {
    let site = site_with(&["h200-passed", "h200-failed"]);
    for format in ["table", "markdown", "junit", "html"] {
        let ran = site.run(&format!("diff h200-passed h200-failed --format {format}"));
        assert_snapshot(&format!("diff-{format}"), &ran.out);
    }
    assert_snapshot("baseline", &site.run("baseline h200-passed h200-failed").exits(0).out);
}
