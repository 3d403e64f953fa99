//! `history`, and `baseline` over runs that span a step, on copies of a real H200 run.

use serde_json::{Value, json};

use crate::html::browse;
use crate::support::*;

pub const HOSTS: [&str; 3] = ["gpu01", "gpu02", "gpu03"];

/// Writes `nightly/01` and so on, as the real run on each of `hosts`. `factor` scales the rates of
/// a night and host, and `edit` changes a night's record.
fn nightly(
    hosts: &[&str],
    nights: usize,
    factor: impl Fn(usize, &str) -> f64,
    edit: impl Fn(usize, &mut Value),
) -> Site {
    let read = |name: &str| {
        std::fs::read_to_string(project("fixtures/170d88a/runs/h200-passed").join(name)).unwrap()
    };
    let (real, lines) =
        (serde_json::from_str::<Value>(&read("run.json")).unwrap(), read("results.jsonl"));
    let (site, mut state) = (Site::new(), 1u64);
    for night in 1..=nights {
        let (mut nodes, mut jobs, mut results) = (Vec::new(), Vec::new(), String::new());
        for (number, host) in hosts.iter().enumerate() {
            let mut node = real["inventory"]["nodes"][0].clone();
            (node["host"], node["gpus"][0]["serial"]) =
                (json!(host), json!(format!("165{number}")));
            nodes.push(node);
            let moved = |text: &str| {
                let text = text.replace("@n0", &format!("@n{number}"));
                let text = text.replace("\"node\":0", &format!("\"node\":{number}"));
                serde_json::from_str::<Value>(&text).unwrap()
            };
            jobs.extend(
                real["plan"]["jobs"].as_array().unwrap().iter().map(|job| moved(&job.to_string())),
            );
            for mut result in lines.lines().map(moved) {
                state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
                let noise = 1.0 + 0.002 * (state as f64 / u64::MAX as f64 - 0.5);
                for metric in result["reading"]["metrics"].as_object_mut().unwrap().values_mut() {
                    let value = metric["value"].as_f64().unwrap() * factor(night, host) * noise;
                    *metric = json!({ "value": value, "unit": metric["unit"] });
                }
                results += &format!("{result}\n");
            }
        }
        let mut record = real.clone();
        record["started"] = json!(format!("2026-11-{night:02}T02:00:00Z"));
        (record["inventory"]["nodes"], record["plan"]["jobs"]) = (json!(nodes), json!(jobs));
        edit(night, &mut record);
        site.write(&format!("nightly/{night:02}/run.json"), record.to_string());
        site.write(&format!("nightly/{night:02}/results.jsonl"), results);
    }
    site
}

/// The last host is 7.5% slower from night 18, when its power limit was lowered.
pub fn with_a_step(hosts: [&str; 3]) -> Site {
    let factor = |night, host: &str| if night >= 18 && host == hosts[2] { 0.925 } else { 1.0 };
    nightly(&hosts, 30, factor, |night, record| {
        if night >= 18 {
            record["inventory"]["nodes"][2]["health"]["gpus"][0]["power_limit"] = json!(500);
        }
    })
}

fn flat(nights: usize) -> Site {
    nightly(&HOSTS, nights, |_, _| 1.0, |_, _| {})
}

#[test]
fn a_step_is_named_with_its_night_its_host_and_what_else_changed() {
    let site = with_a_step(HOSTS);
    let history = site.run("history nightly --format json").json(1);
    jsonschema::validate(&site.run("schema history").json(0), &history).unwrap();
    let [change] = &history["changes"].as_array().unwrap()[..] else { panic!("{history:#}") };
    assert_eq!((&change["run"], &change["hosts"]), (&json!("nightly/18"), &json!(["gpu03"])));
    assert_eq!(change["parts"], json!([{ "host": "gpu03", "device": "gpu0", "serial": "1652" }]));
    assert_eq!(change["jobs"][0], "hbm/op=read@n2.gpu0");
    assert!((change["shift"].as_f64().unwrap() + 0.075).abs() < 0.001);
    let power = json!([{ "what": "gpu0 power limit", "before": "700", "after": "500" }]);
    assert_eq!(change["differences"], power);

    for format in ["table", "markdown"] {
        let ran = site.run(&format!("history nightly --format {format}"));
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(format!("history-{format}"), ran.exits(1).out);
        });
    }
    assert_has(
        &site.run("history nightly --min-effect 10%").exits(0).out,
        &["minor  bandwidth -7.5%"],
    );
    assert_has(
        &site.run("history nightly --since 2026-11-18").exits(0).out,
        &["13 runs", "21 normal"],
    );
}

#[test]
fn the_page_marks_the_step_in_each_trend_and_keeps_names_as_text() {
    let site = with_a_step(["gpu01", "gpu02", "<img src=x onerror=alert(1)>"]);
    let html = site.run("history nightly --format html").exits(1).out.clone();
    let page = browse(&site, &html, "").unwrap_or(html);
    assert_eq!(page.matches("<figure").count(), 7);
    assert_eq!(page.matches("<title>LOSS at nightly/18 (2026-11-18)</title>").count(), 7);
    assert_has(&page, &["1 loss still holds", "gpu0 power limit: 700 -&gt; 500", "&lt;img"]);
    assert!(!page.contains("<img") && !page.contains("NaN"));
}

#[test]
fn damaged_runs_are_named_and_hide_no_step() {
    let site = with_a_step(HOSTS);
    site.write("nightly/05/run.json", "{\"version\":1,\"benchp");
    std::fs::remove_file(site.path("nightly/06/results.jsonl")).unwrap();
    site.write("nightly/07/results.jsonl", &site.read("nightly/07/results.jsonl")[..2000]);
    let garbled = site.read("nightly/08/results.jsonl").replacen("\"value\":", "\"value\":x", 1);
    site.write("nightly/08/results.jsonl", garbled);
    site.write("nightly/notes.txt", "not a run");
    std::os::unix::fs::symlink("30", site.path("nightly/latest")).unwrap();
    std::os::unix::fs::symlink(".", site.path("nightly/again")).unwrap();
    let ran = site.run("history nightly nightly/30/run.json nightly/notes.txt");
    assert_has(
        &ran.exits(1).out,
        &[
            "28 runs",
            "a step at nightly/18",
            "Latest run, nightly/30:",
            "nightly/05 is left out: nightly/05/run.json",
            "nightly/06 is left out: nightly/06/results.jsonl",
            "gave no figure: 1 in nightly/08, ",
        ],
    );
}

#[test]
fn a_latest_run_that_cannot_be_judged_is_no_pass() {
    let site = flat(6);
    assert_has(&site.run("history nightly").exits(0).out, &["NO LOSS", "nccl-check (shared-gpu)"]);
    assert_has(&site.run("history nightly/01 nightly/02").exits(3).out, &["in 3 runs yet"]);
    let results = site.read("nightly/06/results.jsonl");
    site.write("nightly/06/results.jsonl", results.split_once('\n').unwrap().1);
    let lacking = ["missing  hbm/op=read  gpu01 gpu0", "lacks 1 figure"];
    assert_has(&site.run("history nightly").exits(3).out, &lacking);
    site.write("nightly/06/results.jsonl", "");
    assert_has(&site.run("history nightly").exits(3).out, &["nightly/06, has no figure"]);
    site.write("nightly/06/run.json", "");
    assert_has(&site.run("history nightly").exits(3).out, &["nightly/06, cannot be read"]);
    for format in ["html", "markdown", "json"] {
        site.run(&format!("history nightly/01 --format {format}")).exits(3);
    }
}

#[test]
fn paths_without_a_run_are_refused() {
    let site = flat(1);
    site.write("logs/nccl.log", "text");
    site.write("broken/run.json", "[]");
    for (words, said) in [
        ("absent", "absent: No such file"),
        ("logs", "there is no run in logs"),
        ("logs/nccl.log", "benchplan import"),
        ("broken", "no run can be read: broken/run.json"),
        ("nightly --since 2027-01-01", "on or after --since"),
        ("nightly --since yesterday", "write a date like"),
    ] {
        assert_has(&site.run(&format!("history {words}")).exits(2).err, &[said]);
    }
}

#[test]
fn real_runs_with_nothing_changed_raise_nothing() {
    let Some(runs) = test_data("runs") else { return };
    for folder in ["h200-once", "h100-repeat-5"] {
        let line = format!("history {} --format json", runs.join(folder).display());
        let history = Site::new().run(&line).json(0);
        assert_eq!(history["changes"], json!([]));
        let states = history["latest"].as_array().unwrap().iter().map(|own| &own["state"]);
        assert_eq!(states.collect::<Vec<_>>(), ["normal"; 7]);
    }
}

#[test]
fn a_time_that_rises_is_a_loss_in_the_runs_of_a_real_command() {
    let metrics = r"metrics: { load: { pattern: '(\S+)', unit: ms }, files: { pattern: '(\d)$' } }";
    let site = Site::with_plan(&format!(
        "suites: [{{ name: app, engine: command, with: {{ command: [cat, said], {metrics} }} }}]"
    ));
    for said in ["20.1 3", "20.0 3", "20.2 3", "20.0 5", "20.1 5", "20.1 5", "30.0 5", "30.1 5"] {
        site.write("said", said);
        site.run("run plan.yaml").exits(0);
    }
    assert_has(&site.run("history runs").exits(1).out, &["LOSS  load +50%", "changed  files +67%"]);
}

#[test]
fn a_baseline_over_a_step_warns_and_does_not_cover_it() {
    // Most of the runs are slow, and by too little to be outliers.
    let site = nightly(&HOSTS[..1], 20, |night, _| if night >= 8 { 0.96 } else { 1.0 }, |_, _| {});
    let derived = site.run("baseline nightly");
    let warning = "the runs span a step at nightly/08: bandwidth -4.0% in 7 jobs on gpu01";
    assert_has(&derived.exits(0).err, &[warning]);
    assert_has(&derived.out, &[warning, "tolerance: 2%", "the median of 7 figures"]);
    site.write("site.yaml", derived.out);
    site.run("report nightly/07 --no-plan-limits --baseline site.yaml").exits(0);
    site.run("report nightly/08 --no-plan-limits --baseline site.yaml").exits(1);
}
