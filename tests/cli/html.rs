//! The HTML report and the checklist in a real browser, and the Markdown and OpenMetrics reports.

use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::browser::chromium::chromium_flags;
use crate::support::*;

/// Would set the page's title, if any part of it were taken for markup.
const MARKUP: &str = "</script></title><img src=x onerror=\"document.title='ran'\"><!--";

/// A stored run of nodes with four GPUs and two NICs, built job by job.
pub struct Stored {
    pub hosts: Vec<String>,
    jobs: Vec<Value>,
    results: Vec<String>,
}

impl Stored {
    fn on(nodes: usize) -> Self {
        let hosts = (0..nodes).map(|node| format!("node{node:03}")).collect();
        Self { hosts, jobs: Vec::new(), results: Vec::new() }
    }

    /// A job that must reach 40 GB/s of a peak of 50, and gave `gigabytes`.
    pub fn job(&mut self, id: &str, size: u64, gigabytes: f64) {
        let rank = |spot: &str| {
            let (node, part) = spot[1..].split_once('.').unwrap();
            let (node, index): (u32, u32) = (node.parse().unwrap(), part[3..].parse().unwrap());
            let gpus = if part.starts_with("gpu") { vec![index] } else { vec![] };
            json!({ "seat": { "node": node, &part[..3]: index, "cpus": "0" }, "gpus": gpus })
        };
        let ranks: Vec<Value> = id.rsplit('@').next().unwrap().split('+').map(rank).collect();
        let (engine, placement) =
            if id.starts_with("rails") { ("rdma", "rails") } else { ("transfer", "each-gpu") };
        let limit = json!({ "figure": { "value": 40e9, "unit": "B/s" } });
        self.jobs.push(json!({
            "id": id, "suite": id.split(['/', '@']).next(), "engine": engine,
            "params": { "size": size }, "placement": placement, "timeout": 60,
            "round": self.jobs.len(), "ranks": ranks, "sharing": "own-nodes",
            "route": { "legs": [{ "medium": "pcie", "gpu": 0, "share": 1.0 }], "working_set": size },
            "limits": [{ "metric": "bandwidth", "bound": "min", "target": limit, "source": "b.yaml:1" }],
        }));
        let metrics = json!({ "bandwidth": { "value": gigabytes * 1e9, "unit": "B/s" } });
        let result = json!({
            "job": id, "attempt": 1, "started": "2026-01-01T00:00:00Z", "seconds": 1.0,
            "reading": { "metrics": metrics, "verified": true },
        });
        self.results.push(format!("{result}\n"));
    }

    /// Writes the run to `out`, with `label` as its name, its note and its GPUs' model.
    pub fn site(&self, label: &str) -> Site {
        let gpu =
            |at| json!({ "model": label, "serial": format!("SN{at}"), "pcie_bandwidth": 50e9 });
        let nic = |at| json!({ "name": format!("mlx5_{at}"), "port": 1, "active": true, "firmware": "28.1" });
        let node = |host| json!({ "host": host, "gpus": ([0, 1, 2, 3].map(gpu)), "nics": ([0, 1].map(nic)) });
        let run = json!({
            "version": 1, "benchplan": "0.1.0", "started": "2026-01-01T00:00:00Z", "command": [],
            "inventory": { "nodes": self.hosts.iter().map(node).collect::<Vec<_>>() },
            "plan": { "name": label, "notes": [label], "jobs": self.jobs },
        });
        let site = Site::new();
        site.write("out/run.json", run.to_string());
        site.write("out/results.jsonl", self.results.concat());
        site
    }
}

/// Six nodes, of which node004 has a slow nic1 and node002 a slow gpu3.
pub fn failing_cluster() -> Stored {
    let mut run = Stored::on(6);
    for (a, b) in (0..6).flat_map(|a| (0..6).map(move |b| (a, b))).filter(|(a, b)| a != b) {
        let rate = if a == 4 || b == 4 { 20.0 } else { 48.0 };
        run.job(&format!("rails@n{a}.nic1+n{b}.nic1"), 1 << 20, rate);
        if a < 4 && b < 4 {
            run.job(&format!("peer@n0.gpu{a}+n0.gpu{b}"), 1 << 20, 47.0);
        }
    }
    for (node, mebibytes) in (0..6).flat_map(|node| [1, 4, 16, 64].map(|size| (node, size))) {
        let id = format!("pcie/size={mebibytes}MiB@n{node}.gpu3");
        run.job(&id, mebibytes << 20, if node == 2 { 24.0 } else { 45.0 });
    }
    run
}

pub fn report(site: &Site, format: &str, status: i32) -> String {
    site.run(&format!("report out --format {format}")).exits(status).out.clone()
}

/// The page as Chromium has it after its scripts ran, without those scripts.
pub fn browse(site: &Site, html: &str, fragment: &str) -> Option<String> {
    if !needs_programs(&["chromium"]) {
        return None;
    }
    site.write("page.html", html);
    let mut chromium = Command::new("chromium");
    chromium.args(chromium_flags(site));
    chromium.args(["--enable-logging=stderr", "--dump-dom"]);
    let output = chromium
        .arg(format!("file://{}#{fragment}", site.path("page.html").display()))
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains(":CONSOLE"), "{log}");
    let scripts = Regex::new("(?s)<script.*?</script>").unwrap();
    Some(scripts.replace_all(&String::from_utf8(output.stdout).unwrap(), "").into_owned())
}

/// The first group of each match.
fn found<'a>(text: &'a str, pattern: &str) -> Vec<&'a str> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|groups| groups.get(1).unwrap().as_str()).collect()
}

/// The names in the table of jobs.
fn rows(page: &str) -> Vec<String> {
    let names = found(page, r#"<button aria-expanded="\w+"><code>(.*?)</code>"#);
    names.into_iter().map(|name| name.replace("<wbr>", "")).collect()
}

#[test]
fn a_failing_cluster_shows_its_verdict_charts_and_faulty_parts() {
    let site = failing_cluster().site("accept");
    let Some(page) = browse(&site, &report(&site, "html", 1), "") else { return };
    assert_eq!(found(&page, r#"id="verdict">(\w+)"#), ["FAIL"]);
    assert!(page.find("Failures and errors").unwrap() < page.find("<svg").unwrap());
    // On an axis up to 50 GB/s from y = 226 to 14.
    assert_has(&page, &[r#"class="peak" d="M68.0 14.0L"#, r#"class="limit" d="M68.0 56.4L"#]);
    assert_eq!(
        found(&page, r#"class="alert fail"><title>[^<]*</title><circle[^>]*cy="([\d.]+)""#),
        ["124.2"; 4]
    );
    let red = found(&page, r#"<g class="fail"><title>(.*?)</title>"#);
    assert!(red.len() == 10 && red.iter().all(|tip| tip.contains("node004")), "{red:?}");
    assert_has(&page, &["peer on node000", "gpu3 to gpu1: like its peers, 100% (47 GB/s"]);
    // The slow NIC's partners failed with it, and are not marked.
    assert_eq!(found(&page, r#"machine"><h3>(\w+)"#), ["node002", "node004"]);
    assert_eq!(found(&page, r#"marked fail"><b>(\w+)"#), ["gpu3", "nic1"]);
    assert_has(&page, &["1 to 50 of 66", "<td>SN3</td>"]);
    assert!(
        rows(&page)[..14]
            .iter()
            .all(|id| id.contains("node004.nic1") || id.contains("node002.gpu3"))
    );
    assert_eq!(found(&page, r#"(?:src|href)="([^#].*?)""#), [""; 0], "it needs no other file");
}

#[test]
fn a_port_is_marked_for_being_down_unless_it_is_down_on_most_nodes() {
    let site = failing_cluster().site("accept");
    let mut run: Value = serde_json::from_str(&site.read("out/run.json")).unwrap();
    let mut marked_after = |down: std::ops::Range<usize>| {
        for node in down {
            run["inventory"]["nodes"][node]["nics"][0] =
                json!({ "name": "mlx5_0", "state": "DOWN" });
        }
        site.write("out/run.json", run.to_string());
        found(&report(&site, "html", 1), r#"marked error"><b>(\w+)"#).join(" ")
    };
    assert_eq!(marked_after(0..1), "nic0");
    assert_eq!(marked_after(1..6), "");
}

#[test]
fn jobs_are_filtered_as_one_types_and_by_a_link() {
    let site = failing_cluster().site("accept");
    let html = report(&site, "html", 1);
    let Some(page) = browse(&site, &html, "verdict=fail&q=NODE000") else { return };
    assert_eq!(rows(&page), ["rails@node000.nic1+node004.nic1", "rails@node004.nic1+node000.nic1"]);

    let user = "<script>
        document.querySelector('#next').click();
        document.title = document.querySelector('#count').textContent;
        const box = document.querySelector('input');
        box.value = 'size=64mib node002';
        box.dispatchEvent(new Event('input', { bubbles: true }));
        document.querySelector('#job-table tbody tr').click();
    </script>";
    let page = browse(&site, &(html + user), "").unwrap();
    assert_eq!(rows(&page), ["pcie/size=64MiB@node002.gpu3"]);
    assert_has(&page, &["<title>51 to 66 of 66", "<pre>transfer: size=67108864"]);
}

#[test]
fn the_page_does_not_grow_with_the_pairs_of_a_large_cluster() {
    let mut run = Stored::on(200);
    for (node, step) in (0..200).flat_map(|node| (1..=25).map(move |step| (node, step * 7))) {
        let rate = if (node, step) == (77, 7) { 20.0 } else { 48.0 };
        run.job(&format!("rails@n{node}.nic0+n{}.nic0", (node + step) % 200), 1 << 20, rate);
    }
    let site = run.site("large");
    assert!(report(&site, "markdown", 1).len() < 2000);
    assert_has(report(&site, "checklist", 1), &["4999 places", "rails@node077.nic0+node084.nic0"]);
    let Some(page) = browse(&site, &report(&site, "html", 1), "") else { return };
    assert_has(
        &page,
        &["1 to 50 of 5000", "node077 to node084: failed, 41% (20 GB/s against 48 GB/s)"],
    );
    assert!(page.matches("<rect").count() <= 64 * 64 + 1);
}

#[test]
fn markup_in_names_stays_text() {
    let mut run = Stored::on(2);
    run.hosts[0] = MARKUP.into();
    for size in [1, 2, 4] {
        for place in ["n0.nic0+n1.nic0", "n1.nic0+n0.nic0"] {
            run.job(&format!("{MARKUP}/op={MARKUP},size={size}B@{place}"), size, 10.0);
        }
    }
    run.job(&format!("{MARKUP}/op=|*{MARKUP}\u{1b}\n@n0.gpu0"), 1, 10.0);
    let site = run.site(MARKUP);
    let markdown = report(&site, "markdown", 1);
    assert!(!markdown.contains('<') && markdown.contains(r"op=\|\*&lt;/script&gt;"), "{markdown}");
    for format in ["html", "checklist"] {
        let html = report(&site, format, 1);
        assert!(!html.contains("<img") && !html.contains("<!--") && !html.contains('\u{1b}'));
        let count = "<script>document.title += ' ' + document.images.length</script>";
        let Some(page) = browse(&site, &(html + count), "") else { return };
        assert_has(&page, &["&lt;!-- 0</title>", "<code>&lt;/script&gt;&lt;/title&gt;&lt;img"]);
    }
}

#[test]
fn markup_in_a_crashed_commands_output_stays_text() {
    let site = Site::with_plan(&suites(&[script("a", "cat said; kill -SEGV $$", "")]));
    site.write("said", MARKUP);
    site.judged("", 3);
    let html = report(&site, "html", 3);
    assert!(!html.contains("<img"));
    let Some(page) = browse(&site, &html, "") else { return };
    assert_has(&page, &["<title>ERROR: plan", ">crashed<", "&lt;img src=x"]);
}

#[test]
fn the_checklist_has_every_item_and_says_what_was_left_out() {
    let checklist = report(&failing_cluster().site("accept"), "checklist", 1);
    assert_eq!(found(&checklist, r#"<td><span class="badge (\w+)"#).len(), 66);
    assert_has(
        checklist,
        &[
            "<td>node002</td><td>bandwidth &gt;= 40 GB/s</td><td>24 GB/s;",
            "No job was placed on nic0 (mlx5_0) of node000",
            "No job was placed on gpu0, gpu1, gpu2, nic0 (mlx5_0) of node[001-005]",
            "<td>SN2</td>",
            "<td>28.1</td>",
            "Accepted by",
        ],
    );

    let all = [
        speed("a", "echo 4", ""),
        speed("b", "echo 4", "when: nodes > 1"),
        speed("c", "echo 4", ""),
    ];
    let site = Site::with_plan(&suites(&all));
    site.judged("--skip c --no-plan-limits", 0);
    let checklist = report(&site, "checklist", 0);
    assert_eq!(found(&checklist, "SHA-256</dt><dd><code>([0-9a-f]{64})<").len(), 1);
    assert_has(checklist, &["--skip c", "a: 1 job with no limit", "b: 1 job skipped"]);
    for format in ["html", "markdown", "openmetrics", "checklist"] {
        assert_has(report(&site, format, 0), &["--no-plan-limits"]);
    }
}

#[test]
fn openmetrics_has_one_rounded_sample_a_line_as_gitlab_reads_it() {
    let mut run = Stored::on(1);
    run.job("a #1/op=\"x\\\"@n0.gpu0", 1, 45.6789);
    run.job("b@n0.gpu0", 1, 10.0);
    let text = report(&run.site("my plan"), "openmetrics", 1);
    assert!(text.ends_with("\n# EOF\n"));
    let sample = Regex::new(r##"^benchplan_\w+\{(\w+="[^"\\ #]*",?)+\} [\d.]+$"##).unwrap();
    assert!(text.lines().all(|line| line.starts_with("# ") || sample.is_match(line)), "{text}");
    assert_has(
        text,
        &[
            "benchplan_passed{plan=\"my%20plan\"} 0\n",
            "id=\"a%20%231/op=%22x%5C%22@n0.gpu0\",metric=\"bandwidth\"} 45680000000\n",
            "benchplan_job_passed{plan=\"my%20plan\",id=\"b@n0.gpu0\"} 0\n",
            "rate_min_bytes_per_second{plan=\"my%20plan\",id=\"b@n0.gpu0\",metric=\"bandwidth\"} 40000000000\n",
        ],
    );
}

#[test]
fn a_formula_stays_text_in_csv() {
    let mut run = Stored::on(1);
    run.hosts[0] = "@SUM(1)".into();
    run.job("=1+1@n0.gpu0", 1, 45.0);
    assert_has(
        report(&run.site("-2+3"), "csv", 0),
        &["\n'=1+1@n0.gpu0,'=1+1,transfer,'@SUM(1),", ",'-2+3\n"],
    );
}

#[test]
fn a_warning_shows_in_every_format_and_in_the_last_line() {
    let limits = "thresholds: [{ bandwidth: { min: 10 GB/s } }, { level: warn, bandwidth: { min: 48 GB/s } }]";
    let site =
        Site::with_plan(&suites(&[speed("a", "echo 45", limits), speed("b", "echo 50", limits)]));
    site.judged("", 0);
    let (totals, missed) = ("2 passed (1 with a warning)", "45 GB/s is below 48 GB/s");
    let table = report(&site, "table", 0);
    assert_has(table.lines().last().unwrap(), &["PASS", totals]);
    assert_has(&table, &["WARN   a@n0", "pass   b@n0", missed]);
    assert_has(report(&site, "markdown", 0), &[totals, r"| warn | a\@n0 |", missed]);
    assert_has(report(&site, "junit", 0), &[&format!("warning: {missed}"), r#"failures="0""#]);
    // The limit's column holds the limit that can fail the job.
    assert_has(report(&site, "csv", 0), &[missed, ",below-expected,", ",10000000000.0,"]);
    assert_has(
        report(&site, "openmetrics", 0),
        &["warned_jobs{plan=\"plan\"} 1\n", "job_warned{plan=\"plan\",id=\"a@n0\"} 1\n"],
    );
    let badge = r#"<span class="badge warn">warn</span>"#;
    assert_has(report(&site, "checklist", 0), &[totals, badge, missed]);
    let html = report(&site, "html", 0);
    assert_has(&html, &[totals, "<h2>Warnings</h2>", badge, missed, "track warn"]);
    let Some(page) = browse(&site, &html, "verdict=warn") else { return };
    assert_eq!(rows(&page), ["a@n0"]);
}
