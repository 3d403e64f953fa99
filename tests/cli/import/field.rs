//! Logs that are rebuilt around the lines of public reports. Their right answers are model-labelled.

use serde_json::Value;

use super::{has_finding, with_logs};
use crate::support::*;

/// Runs each row of a folder's `expected.tsv`, which `fixtures/cases/README.md` explains.
fn assert_all_right(folder: &str, at_least: usize) {
    let (site, folder) = (Site::new(), project(folder));
    for entry in std::fs::read_dir(&folder).unwrap().flatten() {
        site.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
    }
    let (table, file_name) = (site.read("expected.tsv"), regex::Regex::new(r"\S+\.log").unwrap());
    let mut wrong = Vec::new();
    for row in table.lines().skip(1) {
        let [command, statuses, right, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let ran = site.run(command);
        let text = file_name.replace_all(&format!("{}{}", ran.out, ran.err), "FILE").into_owned();
        let json = site.run(&format!("{command} --format json")).out;
        let result: Value = serde_json::from_str(&json).unwrap_or_default();
        let holders = || result["jobs"].as_array().into_iter().flatten().chain([&result]);
        let has =
            |code: &str| holders().any(|one| one["findings"].is_array() && has_finding(one, code));
        let holds = |condition: &str| {
            let positive = condition.trim_start_matches('!');
            let is_met = match positive.strip_prefix("text:") {
                Some(pattern) => regex::Regex::new(pattern).unwrap().is_match(&text),
                None => positive.split('|').any(has),
            };
            is_met == (positive == condition)
        };
        if !statuses.split('|').any(|status| status == ran.status.to_string())
            || !right.split(',').all(holds)
        {
            wrong.push(format!("{row}\nstatus {}\n{text}", ran.status));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(table.lines().count() > at_least);
}

#[test]
fn the_logs_of_each_kind_get_their_answers() {
    assert_all_right("fixtures/cases/logs", 28);
}

#[test]
fn the_logs_of_other_reports_get_their_answers() {
    assert_all_right("fixtures/cases/reports", 20);
}

#[test]
fn doctor_finds_something_in_every_log_that_report_calls_an_error() {
    let site = with_logs();
    for name in [
        "nvbandwidth.txt",
        "perftest-write-bw.txt",
        "iperf3.json",
        "stream.txt",
        "gpu-burn.txt",
        "dcgmi-diag.txt",
    ] {
        let text = site.read(name);
        site.run(&format!("doctor --log {name}")).exits(0);
        let lost = "ssh: connect to host b port 22: No route to host";
        for damaged in [text[..text.len() * 3 / 4].to_owned(), format!("{text}\n{lost}")] {
            site.write("damaged.log", damaged);
            site.run("report damaged.log").exits(3);
            site.run("doctor --log damaged.log").exits(1);
        }
    }
}

#[test]
fn processes_that_ran_apart_are_found_however_their_lines_mix() {
    let site = Site::new();
    site.write("floor.yaml", "limits: [{ busbw: { min: 100 GB/s } }]");
    let log =
        std::fs::read_to_string(project("fixtures/cases/logs/separate-nodes-2gpu.log")).unwrap();
    let lines: Vec<&str> = log.lines().collect();
    let first = [&lines[..3], &lines[6..8], &lines[10..14], &lines[18..22]].concat();
    let second = [&lines[3..6], &lines[8..10], &lines[14..18], &lines[22..]].concat();
    let mixed = |[a, b]: [&str; 2]| -> String {
        let parts = [
            (a, &first[..5]),
            (b, &second[..5]),
            (a, &first[5..9]),
            (b, &second[5..]),
            (a, &first[9..]),
        ];
        parts
            .iter()
            .flat_map(|(mark, lines)| lines.iter().map(move |line| format!("{mark}{line}\n")))
            .collect()
    };
    for (text, ran_apart) in [
        (mixed(["", ""]), true),
        (mixed(["[1,0]<stdout>:", "[1,1]<stdout>:"]), true),
        // Each host is tested on its own, on purpose.
        (mixed(["node01: ", "node02: "]), false),
        ([&first[..], &second[..]].concat().join("\n"), false),
    ] {
        site.write("mixed.log", &text);
        let line = "report mixed.log --baseline floor.yaml --format json";
        let report = site.run(line).json(if ran_apart { 3 } else { 0 });
        assert!(
            jobs(&report).iter().all(|job| has_finding(job, "single-rank") == ran_apart),
            "{text}"
        );
        site.run("doctor --log mixed.log").exits(ran_apart.into());
    }
}
