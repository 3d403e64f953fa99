//! `import`, `report --plan` on what it gives, and `parse`.

mod diagnostics;
mod field;
mod folders;
mod live;
mod pairs;

use serde_json::Value;

use crate::support::*;

/// A site that holds the project's own logs, under their file names.
fn with_logs() -> Site {
    let site = Site::new();
    for folder in ["fixtures/logs", "fixtures/logs/written"] {
        for entry in std::fs::read_dir(project(folder))
            .unwrap()
            .flatten()
            .filter(|entry| entry.path().is_file())
        {
            site.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
        }
    }
    site
}

fn value(job: &Value, metric: &str) -> f64 {
    job["metrics"][metric]["value"].as_f64().unwrap_or(f64::NAN)
}

fn is_close(found: f64, wanted: f64) -> bool {
    (found / wanted - 1.0).abs() < 1e-9
}

fn job<'a>(report: &'a Value, id: &str) -> &'a Value {
    jobs(report)
        .iter()
        .find(|job| job["id"] == id)
        .unwrap_or_else(|| panic!("no {id} in {:#?}", each(report, "id")))
}

fn has_finding(job: &Value, code: &str) -> bool {
    job["findings"].as_array().unwrap().iter().any(|finding| finding["code"] == code)
}

/// The printed rows that a report's jobs account for, as `expected.tsv` counts them.
fn rows_of(file: &str, report: &Value) -> usize {
    let measured =
        || jobs(report).iter().filter(|job| !job["metrics"].as_object().unwrap().is_empty());
    let lines = measured()
        .map(|job| job["details"]["source"].as_str())
        .collect::<std::collections::HashSet<_>>();
    match file.split('/').nth(1).unwrap() {
        "nccl-tests" => Some(lines.len()).filter(|rows| 2 * rows == measured().count()).unwrap(),
        // Every pair of eight GPUs but the diagonal.
        "nvbandwidth" if file.contains("8gpu") => measured().count() / 7,
        // A test gives a job for each of four GPUs, or one for all; two give a job both ways.
        "nvbandwidth" => {
            let cells = |job: &Value| {
                job["parts"].as_array().map_or(
                    if job["params"]["direction"] == "bidirectional" { 2 } else { 1 },
                    Vec::len,
                )
            };
            measured().map(cells).sum::<usize>() / 4
        }
        // Both ways, three rows make one: there, back, and their sum.
        "transferbench" => {
            let both_ways = measured()
                .filter(|job| job["parts"].as_array().is_some_and(|parts| parts.len() == 2))
                .count()
                / 9;
            lines.len() + 2 * both_ways
        }
        "iperf3" => jobs(report)[0]["metrics"]["bandwidth"]["values"].as_array().unwrap().len(),
        _ => measured().count(),
    }
}

#[test]
fn other_peoples_logs_import_with_their_values_and_all_their_rows() {
    let Some(table) = test_data("expected.tsv") else { return };
    let (site, table) = (Site::new(), std::fs::read_to_string(table).unwrap());
    let mut checked = 0;
    for line in table.lines().filter(|line| line.starts_with("logs/")) {
        let [file, op, size, metric, figure, unit, rows, definition] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let status = if file.contains("failed") {
            1
        } else if file.contains("aborted") {
            3
        } else {
            0
        };
        let report = site
            .run(&format!("report {} --format json", test_data(file).unwrap().display()))
            .json(status);
        let distinct =
            definition.strip_suffix(" distinct").and_then(|text| text.rsplit(' ').next());
        assert_eq!(rows_of(file, &report).to_string(), distinct.unwrap_or(rows), "{line}");
        checked += 1;

        let scale = match unit {
            "-" => continue,
            "count" => {
                assert_eq!(report["summary"]["fail"].to_string(), figure);
                continue;
            }
            "GB/s" => 1e9,
            "MB/s" => 1e6,
            "MB/sec" => 1_048_576.0,
            "Gb/sec" => 1e9 / 8.0,
            "bits_per_second" => 1.0 / 8.0,
            "us" => 1e-6,
            _ => 1.0,
        };
        let (name, in_id) = match metric {
            "out-of-place busbw" => ("busbw", vec![format!("op={op},"), "in_place=false".into()]),
            "in-place busbw" => ("busbw", vec![format!("op={op},"), "in_place=true".into()]),
            "message rate" => ("message_rate", vec![]),
            "Latency" | "Avg Latency" => ("latency", vec![]),
            "row 6, column 0" => ("bandwidth", vec!["@n0.gpu6+n0.gpu0".into()]),
            "row 0, column 0" => {
                ("bandwidth", vec!["host_to_device,executor=copy_engine".into(), "@n0.gpu0".into()])
            }
            "GPU 00 -> GPU 01" => ("bandwidth", vec!["=peer,".into(), "@n0.gpu0+n0.gpu1".into()]),
            "GPU 07 <-> GPU 06" => {
                ("bandwidth", vec!["peer_bidirectional".into(), "@n0.gpu7+n0.gpu6".into()])
            }
            "Best Rate" => ("bandwidth", vec!["op=triad".into()]),
            _ => ("bandwidth", vec![]),
        };
        let is_meant = |job: &&Value| {
            size.parse::<u64>().ok().is_none_or(|size| job["params"]["size"] == size)
                && in_id.iter().all(|part| job["id"].as_str().unwrap().contains(part))
        };
        let found: Vec<f64> =
            jobs(&report).iter().filter(is_meant).map(|job| value(job, name)).collect();
        assert!(
            found.len() == 1 && is_close(found[0], figure.parse::<f64>().unwrap() * scale),
            "{line}: {found:?}"
        );
    }
    assert!(checked >= 25);

    let crashed = test_data("logs/nccl-tests/v2.17.6-8xh200-segfault.log").unwrap();
    let report = site.run(&format!("report {} --format json", crashed.display())).json(3);
    assert!(has_finding(&jobs(&report)[0], "crashed"));
}

#[test]
fn a_rank_far_from_its_nic_misses_a_baseline_and_is_a_regression() {
    let Some(folder) = test_data("logs/osu") else { return };
    let site = Site::new();
    site.write("edr.yaml", "limits: [{ match: { engine: mpi, op: bandwidth }, when: size >= 1 * MiB, bandwidth: { expect: 100 Gb/s, tolerance: 10% } }]");
    for (name, status) in [("near-nic", 0), ("far-from-nic", 1)] {
        site.run(&format!("import {}/v5.6-bw-{name}.txt --out {name}", folder.display())).exits(0);
        site.run(&format!("report {name} --baseline edr.yaml")).exits(status);
    }
    let diff = site.run("diff near-nic far-from-nic --format json").json(1);
    assert_eq!(job(&diff, "osu/op=bandwidth,size=4MiB@n0+n1")["change"], "regressed");
    assert!(each(&diff, "change").iter().all(|change| !["added", "removed"].contains(change)));
}

#[test]
fn a_table_that_measured_the_cache_is_above_a_stated_peak() {
    let Some(log) = test_data("logs/stream/gpu-benches-4060ti-in-l2.txt") else { return };
    let (site, log) = (Site::new(), log.display());
    let assert_above = |report: Value| {
        for job in jobs(&report) {
            let is_above = value(job, "bandwidth") > 288e9;
            assert_eq!(
                (has_finding(job, "above-peak"), job["verdict"] == "error"),
                (is_above, is_above),
                "{job}"
            );
        }
        assert_eq!(jobs(&report).len(), 24 * 6);
    };
    site.run(&format!("import {log} --peak 288GB/s --out stated")).exits(3);
    assert_above(site.run("report stated --format json").json(3));

    site.run(&format!("import {log} --out plain")).exits(0);
    site.write("buyer.yaml", "expect: { gpu: { memory_bandwidth: 288 GB/s } }\nsuites: [{ name: hbm, engine: stream, with: { op: triad, placement: each-gpu }, thresholds: [{ bandwidth: { min: 50% of peak } }] }]");
    assert_above(site.run("report plain --plan buyer.yaml --format json").json(3));
}

#[test]
fn an_import_is_a_stored_run_with_the_native_findings() {
    let site = with_logs();
    site.write("any.yaml", "limits: [{ match: { engine: nccl }, when: size >= 1 * GiB, algbw: { min: 1 GB/s } }, { match: { engine: stream }, bandwidth: { min: 1 GB/s } }]");
    let report = site.run("import nccl-tests-one-rank.log stream.txt babelstream.txt --baseline any.yaml --out out --format json").json(3);
    assert_eq!(site.run("report out --format json").json(3), report);
    assert!(site.junit("out/junit.xml").0 > 0);
    let reason = |id: &str| job(&report, id)["reason"].to_string();
    assert_has(
        reason("nccl-tests/op=all_reduce,size=1GiB,dtype=f32,in_place=false,ranks=1@n0.gpus"),
        &["single-rank"],
    );
    assert_has(reason("stream/op=triad,dtype=f64,size=80MB@n0"), &["cache-resident"]);
    // An H200 is not the machine of the H100's log, and BabelStream prints its peak.
    assert_eq!(
        job(&report, "babelstream/op=triad,dtype=f64,size=1GiB@n1.gpu0")["peak"],
        4814.304e9
    );
    site.run("report stream.txt --baseline any.yaml --cache 32MiB").exits(0);
    for (schema, text) in [("run", site.read("out/run.json")), ("results", report.to_string())] {
        jsonschema::validate(
            &site.run(&format!("schema {schema}")).json(0),
            &serde_json::from_str(&text).unwrap(),
        )
        .unwrap();
    }
}

#[test]
fn a_log_that_died_gets_the_cause_that_it_shows() {
    let site = with_logs();
    let begun = site.read("nccl-tests-2019.log").lines().take(11).collect::<Vec<_>>().join("\n");
    site.write("died.log", begun + "\nbeta:200:201 [0] misc/ibvwrap.cc:1 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory\n");
    assert!(has_finding(
        &jobs(&site.run("report died.log --format json").json(3))[0],
        "memlock-limit"
    ));
}

#[test]
fn each_table_of_a_log_is_judged_by_its_own_transport() {
    let site = with_logs();
    let table = |channel: &str| {
        let line = format!("alpha:1:1 [0] NCCL INFO Channel 00/0 : 2[0] -> 0[0] via {channel}");
        site.read("nccl-tests-2019.log").replace("# Out of", &format!("{line}\n# Out of"))
    };
    let (staged, direct) = (table("NET/IB/0"), table("NET/IB/0/GDRDMA"));
    let pairs = staged.lines().zip(direct.lines());
    let interleaved: String = pairs.map(|(x, y)| format!("x: {x}\ny: {y}\n")).collect();
    for (text, wanted) in [
        (staged.repeat(2), [true, true]),
        (format!("{staged}{direct}"), [true, false]),
        (format!("{direct}{staged}"), [false, true]),
        (interleaved, [true, false]),
    ] {
        site.write("two.log", &text);
        let report = site.run("report two.log --format json").json(0);
        let found: Vec<bool> =
            jobs(&report).iter().map(|job| has_finding(job, "no-gpudirect")).collect();
        assert_eq!(found, wanted.map(|is_staged| [is_staged; 4]).concat(), "{text}");
    }
}

#[test]
fn a_fact_that_no_log_shows_excuses_nothing() {
    let site = with_logs();
    let judged = |suite: &str, status: i32| {
        let with = "engine: nccl, with: { placement: cluster, size: 1GiB }";
        site.write(
            "buyer.yaml",
            format!(
                "vars: {{ ports: '{{{{ nics }}}}' }}\nsuites: [{{ name: a, {with} }}, {{ name: b, {with}, {suite} }}]"
            ),
        );
        let report = site.run("report nccl-tests-2019.log --plan buyer.yaml --format json");
        job(&report.json(status), "b@cluster").clone()
    };
    for when in ["nics > 0", "ports > 0", "numa_nodes > 1", "cpus < 64", "gpu_memory < 99 * GiB"] {
        assert_has(&judged(&format!("when: {when}"), 3)["reason"], &["which no log shows"]);
    }
    for when in ["gpus == 8", "gpus == 8 and nics > 0"] {
        assert_eq!(judged(&format!("when: {when}"), 0)["verdict"], "skip");
    }
    let limit = "thresholds: [{ when: nics > 0, busbw: { min: 99 GB/s } }]";
    assert_has(&judged(limit, 3)["reason"], &["nics"]);
}

#[test]
fn a_baseline_is_a_file_or_else_a_built_in_one() {
    let site = with_logs();
    std::fs::create_dir(site.path("h200")).unwrap();
    let report = site.run("report babelstream.txt --baseline h200 --format json").json(0);
    assert_has(
        &job(&report, "babelstream/op=triad,dtype=f64,size=1GiB@n0.gpu0")["reason"],
        &["is at least"],
    );
    site.write("b200", "limits: [{ match: { engine: stream }, bandwidth: { min: 99 TB/s } }]");
    site.run("report babelstream.txt --baseline b200").exits(1);
    assert_has(&site.run("report babelstream.txt --baseline h2").exits(2).err, &["Built in: a100"]);
}

#[test]
fn what_cannot_be_imported_is_named_and_nothing_is_written() {
    let site = with_logs();
    site.write("notes.txt", "nothing to see");
    std::fs::File::create(site.path("huge.log")).unwrap().set_len(1 << 40).unwrap();
    for (line, said) in [
        ("notes.txt", "cannot import notes.txt: it holds no output of a tool"),
        ("absent.log", "cannot import absent.log: No such file"),
        ("huge.log", "over the limit of 128MiB"),
        ("nvbandwidth.txt --peak 63GB/s", "measure gpu-memory, pcie; name one"),
        ("stream.txt --peak 288", "has no unit"),
    ] {
        assert_has(&site.run(&format!("import {line} --out out")).exits(2).err, &[said]);
        assert!(!site.path("out").exists());
    }
    let utf16: Vec<u8> = format!("\u{feff}{}", site.read("stream.txt"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    site.write("windows.txt", utf16);
    site.run("import windows.txt --out out").exits(0);
    assert_has(&site.run("import stream.txt --out out").exits(2).err, &["holds a run already"]);
    assert_has(&site.run("report out --gpu-model H200").exits(2).err, &["go with logs"]);
    site.run("report osu-bw.txt --peak 100Gb/s").exits(0);
    assert_has(&site.run("report osu-bw.txt --peak 50Gb/s").exits(3).out, &["above-peak"]);
}

#[test]
fn a_buyers_plan_is_answered_by_engine_parameters_and_place() {
    let site = with_logs();
    let judged = |logs: &str, plan: &str, status: i32| {
        site.write("buyer.yaml", plan);
        site.run(&format!("report {logs} --plan buyer.yaml --format json")).json(status)
    };
    let collective = |with: &str, more: &str| {
        format!(
            "suites: [{{ name: fabric, engine: nccl, with: {{ placement: cluster, {with} }}, thresholds: [{{ busbw: {{ min: 11 GB/s }} }}], {more} }}]"
        )
    };
    let log = "nccl-tests-2019.log";
    let report = judged(log, &collective("size: 1GiB", ""), 0);
    assert_eq!((value(job(&report, "fabric@cluster"), "busbw"), jobs(&report).len()), (12e9, 4));
    judged(log, &collective("size: 1MiB", ""), 1);
    judged(log, &format!("expect: {{ gpu: {{ count: 8 }} }}\n{}", collective("size: 1GiB", "")), 1);
    for (with, more, said) in [
        ("size: 1GiB, dtype: bf16", "", "`dtype` f32 in place of bf16"),
        ("size: 2GiB", "", "in place of 2GiB"),
        ("size: auto", "", "in place of 256MiB"),
        ("size: 1GiB, algo: tree", "", "`algo` auto in place of tree"),
        ("size: 1GiB, duration: 1h", "", "no sign of `duration`"),
        ("size: 1GiB", "env: { NCCL_P2P_DISABLE: '1' }", "no sign of `NCCL_P2P_DISABLE`"),
    ] {
        assert_has(
            &job(&judged(log, &collective(with, more), 3), "fabric@cluster")["reason"],
            &[said],
        );
    }
    // Neither a log of something else, nor one that is cut after the row, nor one good log of two.
    judged("stream.txt", &collective("size: 1GiB", ""), 3);
    judged(log, &collective("size: 1GiB", "when: gpus == 8"), 3);
    site.write("cut.log", site.read(log).split("# Out").next().unwrap());
    judged("cut.log", &format!("require_limits: true\n{}", collective("size: 1GiB", "")), 3);
    site.write("slow.log", site.read(log).replace("8.00   12.00", "6.00    9.00"));
    judged(&format!("{log} slow.log {log}"), &collective("size: 1GiB", ""), 1);

    let pairs = "suites: [{ name: p, engine: transfer, with: { direction: peer, initiator: destination, placement: gpu-pairs }, thresholds: [{ bandwidth: { min: 335 GB/s } }] }]";
    let report = judged("nvbandwidth-pairs.txt", pairs, 1);
    assert_eq!(
        ["p@n0.gpu0+n0.gpu1", "p@n0.gpu1+n0.gpu0"].map(|id| &job(&report, id)["verdict"]),
        ["fail", "pass"]
    );
    for (log, suite) in [
        ("transferbench.txt", "engine: transfer, with: { spec: '1 132 (G0->G0->G0)' }"),
        ("osu-bw.txt --gpu-model H200", "engine: mpi, with: { memory: gpu, placement: n0+n1 }"),
        (
            "perftest-write-bw.txt",
            "engine: rdma, with: { queue_pairs: 4, depth: 64, mtu: 4096, placement: n0+n1 }",
        ),
        ("iperf3.json", "engine: tcp, with: { streams: 2, placement: n0+n1 }"),
        ("stream.txt --cache 8MiB", "engine: stream"),
    ] {
        let plan = |limit: &str| {
            format!(
                "suites: [{{ name: s, {suite}, thresholds: [{{ bandwidth: {{ min: {limit} }} }}] }}]"
            )
        };
        judged(log, &plan("1 GB/s"), 0);
        judged(log, &plan("700 GB/s"), 1);
    }
    let report = judged(
        "iperf3.json",
        "suites: [{ name: s, engine: tcp, with: { streams: 2, placement: node-pairs } }]",
        3,
    );
    assert_has(&job(&report, "s@n1+n0")["reason"], &["only the other direction"]);
}

#[test]
fn a_plan_can_insist_on_checked_data_and_says_that_it_drops_an_imports_baseline() {
    let site = Site::new();
    let log = std::fs::read_to_string(project("fixtures/logs/written/osu-bw.txt")).unwrap();
    site.write("osu.txt", log);
    site.write("hard.yaml", "limits: [{ bandwidth: { min: 9000 GB/s } }]");
    site.write("plan.yaml", "suites: [{ name: a, engine: mpi, with: { placement: n0+n1 } }]");
    site.run("import osu.txt --baseline hard.yaml --out logs").exits(1);
    let said = site.run("report logs --plan plan.yaml").out;
    assert_has(said, &["--baseline hard.yaml, which is not applied here"]);

    let Some(log) = test_data("logs/nccl-tests/old-allreduce-8xa100-error-na.log") else { return };
    let size = &site.run(&format!("report {} --format json", log.display())).json(0)["jobs"][0]["params"]
        ["size"];
    for (verify, status) in [("once", 0), ("every", 3)] {
        let with = format!("placement: all-gpus, size: {size}, verify: {verify}");
        site.write(
            "plan.yaml",
            format!("suites: [{{ name: a, engine: nccl, with: {{ {with} }} }}]"),
        );
        site.run(&format!("report {} --plan plan.yaml", log.display())).exits(status);
    }
}

#[test]
fn a_shipped_plan_asks_for_what_the_logs_lack() {
    let report =
        with_logs().run("report babelstream.txt nvbandwidth.txt --plan h200 --format json").json(3);
    assert_has(&job(&report, "hbm/op=triad@n0.gpu0")["reason"], &["4355 GB/s is at least"]);
    assert_has(
        &job(&report, "pcie/direction=device_to_host@n0.gpu0")["reason"],
        &["52.52 GB/s is at least"],
    );
    assert_has(&job(&report, "hbm/op=write@n0.gpu0")["reason"], &["the run lacks it"]);
}

#[test]
fn a_run_of_another_plan_answers_a_job_with_the_same_settings_and_place() {
    let site = Site::with_plan(&suites(&[speed("theirs", "echo 4", "")]));
    site.judged("", 0);
    site.write(
        "buyer.yaml",
        suites(&[speed("ours", "echo 4", "thresholds: [{ bandwidth: { min: 5 GB/s } }]")]),
    );
    assert_eq!(
        each(&site.run("report out --plan buyer.yaml --format json").json(1), "id"),
        ["ours@n0"]
    );
}

#[test]
fn a_command_takes_its_metrics_from_a_tools_parser() {
    let site = with_logs();
    let judged = |script: &str, with: &str, limit: &str, status: i32| {
        site.write("plan.yaml", format!("suites: [{{ name: t, engine: command, with: {{ command: [sh, -c, '{script}'], {with} }}, thresholds: [{{ {limit} }}] }}]"));
        jobs(&site.judged("", status))[0].clone()
    };
    let (cat, limit) = ("cat nccl-tests-2019.log", "busbw: { min: 11 GB/s }");
    let job = judged(cat, "parse: rccl-tests", limit, 0);
    assert_eq!(
        (value(&job, "busbw"), &job["verified"], job["parts"].as_array().unwrap().len()),
        (12e9, &true.into(), 4)
    );
    judged(cat, "parse: nccl-tests", "busbw: { min: 13 GB/s }", 1);
    judged(cat, "parse: nccl-tests, rows: { in_place: true }", "busbw: { min: 13 GB/s }", 0);
    judged(cat, "parse: nccl-tests, rows: { size: [1MiB, 1GiB] }", limit, 1);
    assert_has(
        &judged(cat, "parse: nccl-tests, rows: { size: 2GiB }", limit, 3)["reason"],
        &["matches none of the 4 rows"],
    );
    assert_has(
        &judged("head -13 nccl-tests-2019.log", "parse: nccl-tests", limit, 3)["reason"],
        &["no footer"],
    );
    assert_has(
        &judged("cat stream.txt", "parse: nccl-tests", limit, 3)["reason"],
        &["the output is that of stream"],
    );
    let wrong = judged(
        r#"sed "s/0 OK/2 FAILED/" nccl-tests-2019.log; exit 1"#,
        "parse: nccl-tests",
        limit,
        1,
    );
    assert!(has_finding(&wrong, "data-mismatch"));
    assert_has(
        &judged("cat perftest-read-lat.txt", "parse: perftest", "bandwidth: { min: 1 GB/s }", 3)["reason"],
        &["did not measure"],
    );

    site.write("plan.yaml", "suites: [{ name: t, engine: command, with: { command: [cat], parse: osu, rows: { sise: 1K } } }]");
    assert_has(&site.run("check plan.yaml").exits(2).err, &["did you mean `size`"]);
}

#[test]
fn a_command_runs_on_each_node_of_its_place_and_the_first_gives_the_figures() {
    let Some(hosts) = crate::testbed::Hosts::new(2) else { return };
    let judged = |second: &str, status: i32| {
        let script = format!(
            "if [ $BENCHPLAN_RANK$BENCHPLAN_HOSTS = 0h2,h1 ]; then echo 4; else {second}; fi"
        );
        let plan =
            suites(&[speed("pair", &script, "thresholds: [{ bandwidth: { min: 2 GB/s } }]")]);
        hosts.site.write(
            "plan.yaml",
            plan.replace("with: {", "with: { placement: n1+n0, wrong_data: WRONG,"),
        );
        jobs(&hosts.site.judged("--hosts h1,h2", status))[0].clone()
    };
    assert_eq!(value(&judged("echo 9", 0), "bandwidth"), 4e9);
    assert_eq!(value(&judged("true", 0), "bandwidth"), 4e9);
    assert_has(&judged("echo 1", 1)["reason"], &["1 GB/s is below 2 GB/s"]);
    assert!(has_finding(&judged("echo WRONG", 1), "data-mismatch"));
    assert_has(&judged("exit 7", 3)["reason"], &["status 7"]);
}
