//! `diff`, on runs of scripts whose figures each test chooses.

use std::path::Path;

use serde_json::Value;

use crate::support::*;

/// Runs into `out` a plan with one suite for each name, whose script is as given.
fn measure(site: &Site, out: &str, scripts: &[(&str, &str)]) {
    let all: Vec<String> = scripts.iter().map(|(name, script)| speed(name, script, "")).collect();
    site.write("plan.yaml", suites(&all));
    site.run(&format!("run plan.yaml --out {out}"));
}

/// Runs of one job, named `prefix` and a number, and those names.
fn series(site: &Site, prefix: &str, rates: &[f64]) -> String {
    let run = |(at, rate): (usize, &f64)| {
        site.write("rate", rate.to_string());
        measure(site, &format!("{prefix}{at}"), &[("a", "cat rate")]);
        format!("{prefix}{at}")
    };
    rates.iter().enumerate().map(run).collect::<Vec<_>>().join(" ")
}

fn changes(diff: &Value) -> Vec<(&str, &str)> {
    each(diff, "suite").into_iter().zip(each(diff, "change")).collect()
}

#[test]
fn each_kind_of_change_is_named_in_every_format() {
    let site = Site::new();
    let [four, bad] = ["echo 4", "exit 7"];
    let before = ["same", "slower", "faster", "breaks", "gone"].map(|name| (name, four));
    measure(&site, "old", &[&before[..], &[("fixed", bad), ("never", bad)]].concat());
    let after =
        [("same", "echo 3.99"), ("slower", "echo 3"), ("faster", "echo 5"), ("breaks", bad)];
    measure(
        &site,
        "new",
        &[&after[..], &[("fixed", four), ("never", bad), ("new", four)]].concat(),
    );

    let diff = site.run("diff old new --format json").json(1);
    let wanted = [
        ("same", "same"),
        ("slower", "regressed"),
        ("faster", "improved"),
        ("breaks", "broken"),
        ("gone", "removed"),
        ("fixed", "improved"),
        ("never", "inconclusive"),
        ("new", "added"),
    ];
    assert_eq!(changes(&diff), wanted);
    let slower = &diff["jobs"][1]["metrics"]["bandwidth"];
    assert_eq!([&slower["before"], &slower["after"], &slower["shift"]], [4e9, 3e9, -0.25]);
    assert_has(&diff["notes"], &["one figure a side cannot prove", "benchplan ab"]);

    for format in ["table", "markdown", "html", "junit"] {
        let ran = site.run(&format!("diff old new --format {format}"));
        assert_has(&ran.exits(1).out, &["bandwidth fell 25%", "3 GB/s", "does not have this job"]);
        site.write(format, ran.out);
    }
    assert_eq!(site.junit("junit"), (4, 9));
    assert_has(site.read("table"), &["REGRESSION: 8 jobs: 1 regressed, 1 broken, 1 removed"]);
}

#[test]
fn what_is_missing_is_never_a_pass() {
    let site = Site::new();
    measure(&site, "both", &[("a", "echo 4"), ("b", "echo 4")]);
    measure(&site, "one", &[("a", "echo 4")]);
    measure(&site, "other", &[("c", "echo 4")]);
    site.run("diff one both").exits(0);
    site.run("diff both one").exits(3);
    assert_has(&site.run("diff one other").exits(3).out, &["nothing was compared"]);

    site.write("plan.yaml", suites(&[speed("a", "echo 4", "when: gpus > 99")]));
    site.run("run plan.yaml --out skipped").exits(3);
    assert_has(&site.run("diff one skipped").exits(3).out, &["now skipped: needs 100 GPUs"]);
    site.write("junit", &site.run("diff skipped one --format junit").exits(3).out);
    assert_eq!(site.junit("junit").0, 1);

    site.write("both/results.jsonl", "");
    assert_has(&site.run("diff one both").exits(3).out, &["ended before this job did"]);
}

#[test]
fn several_runs_a_side_tell_a_loss_from_noise() {
    let site = Site::new();
    let steady = series(&site, "steady", &[100.0, 100.2, 99.9]);
    let slower = series(&site, "slower", &[98.0, 98.1, 97.8]);
    let noisy = series(&site, "noisy", &[110.0, 75.0, 95.0]);
    let diff = |after: &str, flags: &str| {
        site.run(&format!("diff --before {steady} --after {after} {flags}"))
    };
    assert_has(&diff(&slower, "").exits(1).out, &["bandwidth fell 2.1%, beyond the noise of"]);
    diff("slower0", "").exits(1);
    diff(&slower, "--min-effect 3%").exits(0);
    assert_has(&diff(&noisy, "").exits(3).out, &["INCONCLUSIVE", "the data cannot tell"]);
    diff(&noisy, "--resolution 50%").exits(0);
    site.run("diff --before slower0 --before slower1 --after steady0 --after steady1").exits(0);
}

#[test]
fn one_bare_figure_a_side_proves_no_small_loss() {
    let site = Site::new();
    series(&site, "run", &[100.0, 93.0, 60.0]);
    let ran = site.run("diff run0 run1");
    assert_has(
        &ran.exits(3).out,
        &["fell 7%, which one figure a side cannot prove", "benchplan ab"],
    );
    site.run("diff run0 run2 --inconclusive pass").exits(1);

    let ran = site.run("diff run0 run1 --inconclusive pass");
    assert_has(&ran.exits(0).out, &["inconclusive  a ", "leaves 1 inconclusive job out"]);
    site.write(
        "junit",
        &site.run("diff run0 run1 --inconclusive pass --format junit").exits(0).out,
    );
    assert_eq!(site.junit("junit"), (0, 2));
    measure(&site, "both", &[("a", "cat rate"), ("b", "echo 4")]);
    site.run("diff both run2 --inconclusive pass").exits(3);
}

#[test]
fn a_job_that_crossed_its_limit_says_so_even_if_it_is_the_same() {
    let suite = speed("a", "cat rate", "thresholds: [{ bandwidth: { min: 100 GB/s } }]");
    let site = Site::with_plan(&suites(&[suite]));
    for (out, rate) in [("over", "100.1"), ("under", "99.9")] {
        site.write("rate", rate);
        site.run(&format!("run plan.yaml --out {out}"));
    }
    let said =
        ["1 same; 1 crossed a limit", "it now misses its limit (bandwidth >= 100 GB/s) with 99.9"];
    assert_has(&site.run("diff over under").exits(0).out, &said);
    let diff = site.run("diff under over --format json").json(0);
    assert_eq!(diff["jobs"][0]["crossed_limit"]["missed"], false);
}

#[test]
fn a_sweep_is_one_row_for_each_change() {
    let site = Site::new();
    let table = |rate: &str, out: &str| {
        let with = format!(
            r"command: [echo, '{{{{ {rate} }}}}'], metrics: {{ bandwidth: {{ pattern: '(\S+)', unit: GB/s }} }}"
        );
        let matrix = "size: { from: 1KiB, to: 1MiB, factor: 2 }";
        let suite = format!("name: s, engine: command, matrix: {{ {matrix} }}, with: {{ {with} }}");
        site.write("plan.yaml", format!("suites: [{{ {suite} }}]"));
        site.run(&format!("run plan.yaml --out {out}")).exits(0);
    };
    table("100 if size else 0", "old");
    table("100 if size < 64 * KiB else 50 if size < MiB else 40", "new");
    let ran = site.run("diff old new");
    assert!(
        ran.exits(1).out.starts_with("REGRESSION: 11 jobs: 5 regressed, 6 same\n"),
        "{}",
        ran.out
    );
    let rows: Vec<&str> = ran.out.lines().filter(|line| line.contains("GB/s")).collect();
    assert_eq!(rows.len(), 2, "{}", ran.out);
    assert_has(
        rows[0],
        &["s, 64KiB to 1MiB", "-60.0% to -50.0%", "5 jobs; at 1MiB: bandwidth fell 60%"],
    );
    assert_has(rows[1], &["same", "s, 1KiB to 32KiB"]);
}

#[test]
fn several_logs_of_one_test_are_its_samples() {
    let site = Site::new();
    let log = std::fs::read_to_string(project("fixtures/logs/written/osu-bw.txt")).unwrap();
    for (name, rate) in [("a", 12000), ("b", 12010), ("c", 11990), ("d", 11400), ("e", 11410)] {
        site.write(name, log.replace("12000", &rate.to_string()));
    }
    site.run("import a b c --out old").exits(0);
    site.run("import d e --out new").exits(0);
    for sides in ["old new", "--before a b c --after d e"] {
        let diff = site.run(&format!("diff {sides} --format json")).json(1);
        assert_eq!(each(&diff, "change"), ["same", "regressed"]);
        assert_eq!(diff["jobs"][1]["metrics"]["bandwidth"]["samples"], serde_json::json!([3, 2]));
    }
}

#[test]
fn rows_name_hosts_when_a_drained_node_has_changed_the_numbers() {
    let Some(hosts) = crate::testbed::Hosts::new(3) else { return };
    let site = &hosts.site;
    site.write(
        "plan.yaml",
        suites(&[speed("a", "cat rate.$(hostname) 2>/dev/null || echo 100", "")]),
    );
    site.run("run plan.yaml --hosts h1,h2,h3 --out old").exits(0);
    site.write("rate.h3", "50");
    site.run("run plan.yaml --hosts h1,h3 --out new").exits(0);
    let table = site.run("diff old new").exits(1).out.clone();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(words, &["REGRESSED a h3 100", "REMOVED a h2 the", "same a h1 100"]);
}

/// A copy of a stored run in which every rate of the suite `hbm` is 2% lower.
fn with_slower_hbm(site: &Site, run: &Path) {
    fn scale(value: &mut Value) {
        match value {
            Value::Number(rate) if rate.as_f64() > Some(1e9) => {
                *value = (rate.as_f64().unwrap() * 0.98).into()
            }
            Value::Array(items) => items.iter_mut().for_each(scale),
            Value::Object(fields) => fields.values_mut().for_each(scale),
            _ => {}
        }
    }
    let slower = |line: &str| {
        let mut result: Value = serde_json::from_str(line).unwrap();
        if result["job"].as_str().unwrap().starts_with("hbm/") {
            scale(&mut result["reading"]["metrics"]);
        }
        format!("{result}\n")
    };
    let read = |name: &str| std::fs::read_to_string(run.join(name)).unwrap();
    site.write("slower/run.json", read("run.json"));
    site.write(
        "slower/results.jsonl",
        read("results.jsonl").lines().map(slower).collect::<String>(),
    );
}

#[test]
fn unchanged_runs_of_real_gpus_never_regress_and_slower_memory_always_does() {
    let site = Site::new();
    for set in ["runs/h200-once", "runs/h100-repeat-5"] {
        let Some(folder) = test_data(set) else { return };
        let runs: Vec<_> = folder.read_dir().unwrap().map(|run| run.unwrap().path()).collect();
        assert!(runs.len() >= 3);
        for after in &runs {
            with_slower_hbm(&site, after);
            for before in &runs {
                let diff = |after: &Path, flags: &str| {
                    site.run(&format!("diff '{}' '{}' {flags}", before.display(), after.display()))
                };
                if before != after {
                    diff(after, "--inconclusive pass").exits(0);
                }
                for (suite, change) in changes(&diff(Path::new("slower"), "--format json").json(1))
                {
                    assert_eq!(change == "regressed", suite == "hbm", "{suite} is {change}");
                    assert_eq!(change == "ignored", suite == "nccl-check", "{suite} is {change}");
                }
            }
        }
    }
}

#[test]
fn repeats_measure_the_noise() {
    let site = Site::with_plan(&suites(&[speed("a", "head -1 rates; sed -i 1d rates", "")]));
    site.write("rates", "100\n100.2\n99.9\n98\n98.1\n97.8\n");
    site.run("run plan.yaml --repeat 3 --out old").exits(0);
    site.run("run plan.yaml --repeat 3 --out new").exits(0);
    let shift = &site.run("diff old new --format json").json(1)["jobs"][0]["metrics"]["bandwidth"];
    assert_eq!([&shift["noise_from"], &shift["change"]], ["repeats", "regressed"]);
    // Student's t with four degrees of freedom, 2.776, times a standard error of 0.1247%.
    assert!((shift["uncertainty"].as_f64().unwrap() - 0.003462).abs() < 1e-5, "{shift}");
}

#[test]
fn a_time_regresses_upwards_and_a_plain_number_needs_a_direction() {
    let site = Site::new();
    for (kind, status) in [(", unit: us", 1), (", better: higher", 0), ("", 3)] {
        for (out, figure) in [("old", 10), ("new", 20)] {
            let _ = std::fs::remove_dir_all(site.path(out));
            let with = format!(
                r"command: [echo, '{figure}'], metrics: {{ m: {{ pattern: '(\d+)'{kind} }} }}"
            );
            site.write(
                "plan.yaml",
                format!("suites: [{{ name: a, engine: command, with: {{ {with} }} }}]"),
            );
            site.run(&format!("run plan.yaml --out {out}")).exits(0);
        }
        site.run("diff old new").exits(status);
    }
}

#[test]
fn markup_in_a_name_stays_text() {
    let site = Site::new();
    let name = r#""<script>a|b]]>\e*x*""#;
    measure(&site, "<b>", &[(name, "echo 4")]);
    measure(&site, "new", &[(name, "echo '<img>' 3")]);
    for format in ["markdown", "html"] {
        let text = site.run(&format!("diff '<b>' new --format {format}")).exits(1).out.clone();
        assert_has(&text, &["&lt;script&gt;", "&lt;img&gt;", "&lt;b&gt;"]);
        assert!(
            ["<script>a", "<img>", "<b>", "\x1b"].iter().all(|raw| !text.contains(raw)),
            "{text}"
        );
    }
    let page = site.run("diff '<b>' new --format html").out;
    if let Some(shown) = crate::html::browse(&site, &page, "") {
        assert_has(&shown, &["&lt;script&gt;a|b", "<circle", ">Regression</div>"]);
        assert!(!shown.contains("<img") && !shown.contains("<b>"), "{shown}");
    }
    site.write("junit", &site.run("diff '<b>' new --format junit").exits(1).out);
    assert_eq!(site.junit("junit"), (1, 2));
}

#[test]
fn a_log_taken_far_from_the_nic_is_a_regression_from_one_taken_near_it() {
    let site = Site::new();
    for (out, log) in [("near", "near-nic"), ("far", "far-from-nic")] {
        let Some(log) = test_data(&format!("logs/osu/v5.6-bw-{log}.txt")) else { return };
        site.run(&format!("import '{}' --out {out}", log.display())).exits(0);
    }
    let diff = site.run("diff near far --format json").json(1);
    let largest = jobs(&diff).iter().max_by_key(|job| job["params"]["size"].as_u64()).unwrap();
    assert_eq!(largest["change"], "regressed");
    assert!(largest["metrics"]["bandwidth"]["shift"].as_f64().unwrap() < -0.6, "{largest}");
    assert_has(&diff["notes"], &["no measure of noise"]);
    // A log is a side of its own, even where it lies in a run's folder.
    for log in ["near-nic", "far-from-nic"] {
        let text = std::fs::read(test_data(&format!("logs/osu/v5.6-bw-{log}.txt")).unwrap());
        site.write(&format!("near/{log}.log"), text.unwrap());
    }
    site.run("diff near/near-nic.log near/far-from-nic.log").exits(1);
    site.run("diff near near/near-nic.log").exits(0);

    site.write("near.yaml", &site.run("baseline near").exits(0).out);
    site.run("report near --baseline near.yaml").exits(0);
    site.run("report far --baseline near.yaml").exits(1);
}

#[test]
fn bad_usage_is_refused() {
    let site = Site::new();
    measure(&site, "a", &[("a", "echo 4")]);
    measure(&site, "b", &[("a", "echo 4")]);
    for (words, cause) in [
        ("", "BEFORE"),
        ("a", "AFTER"),
        ("--before a", "--after"),
        ("a a --after a", "cannot be used with"),
        ("a a/junit.xml", "named twice"),
        ("a absent", "absent/run.json"),
        ("--before a ./a/run.json --after a", "named twice"),
        ("a a --min-effect 2", "write it like 8%"),
        ("a b --resolution 0.5%", "less than the minimum effect"),
    ] {
        assert_has(&site.run(&format!("diff {words}")).exits(2).err, &[cause]);
    }
}
