//! `check`, `plan`, `init`, `list`, `bench` and the library.

use crate::support::*;

#[test]
fn check_and_plan_run_nothing() {
    let site = Site::with_plan(&suites(&[
        script("a", "touch ran", "thresholds: [{ wall_time: { max: 1s } }]"),
        script("b", "true", "when: false"),
    ]));
    site.write("limits.yaml", "limits: [{ bandwith: { min: 1 GB/s } }]");
    let checked = site.run("check plan.yaml limits.yaml --format json").json(2);
    assert_eq!(
        (&checked["files"][0]["valid"], &checked["files"][1]["problems"][0]["place"]),
        (&true.into(), &"limits.yaml:1".into())
    );
    let planned = site.run("plan plan.yaml --format json").json(0);
    assert_eq!(
        (&planned["jobs"][0]["round"], &planned["jobs"][0]["limits"][0]["value"]),
        (&0.into(), &1.0.into())
    );
    assert_eq!(each(&planned, "verdict"), ["", "skip"]);
    assert!(!site.path("ran").exists());
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let plan = suites(&[script("ä", "true", "matrix: { iterations: [1, 2] }")]);
    let (site, windows) =
        (Site::with_plan(&plan), format!("\u{feff}{}", plan.replace('\n', "\r\n")));
    let clean = site.run("plan plan.yaml").exits(0).out.clone();
    for bytes in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        site.write("plan.yaml", bytes);
        assert_eq!(site.run("plan plan.yaml").out, clean);
    }
    site.write("plan.yaml", b"suites:\n  - name: \xe4\n");
    assert_has(&site.run("plan plan.yaml").exits(2).err, &["plan.yaml:2", "not UTF-8"]);
}

#[test]
fn what_a_web_page_did_to_a_plan_is_named() {
    let site = Site::new();
    for (name, text, cause) in [
        ("plan.yaml", "version:\u{a0}1\nname: a\n", "non-breaking space"),
        ("plan.toml", "name =\u{a0}\"a\"\n", "non-breaking space"),
        ("plan.toml", "name = “a”\n", "curly quotes"),
    ] {
        site.write(name, text);
        assert_has(&site.run(&format!("plan {name}")).exits(2).err, &[cause]);
    }
}

#[test]
fn slips_that_would_turn_a_limit_off_are_refused() {
    let site = Site::new();
    let suite = "[[suites]]\nname = 'a'\nengine = 'stream'\n";
    site.write("plan.toml", format!("[vars]\nrequire_limits = true\n{suite}"));
    assert_has(&site.run("plan plan.toml").exits(2).err, &["plan.toml:2", "move it above `vars`"]);
    let used = "require_limits = '{{ require_limits }}'\n[vars]\nrequire_limits = true";
    site.write("plan.toml", format!("{used}\n{suite}"));
    site.run("plan plan.toml").exits(0);
    for (when, status) in
        [("gpu_model == 'H200'", 2), ("'H200' in gpu_model", 0), ("gpu_model != 'NVIDIA H200'", 0)]
    {
        site.write("plan.toml", format!("{suite}when = \"{when}\""));
        site.run("check plan.toml").exits(status);
    }
}

#[test]
fn init_copies_each_plan_whole_and_replaces_nothing() {
    let site = Site::new();
    for plan in site.run("list plans --format json").json(0)["plans"].as_array().unwrap() {
        let copied = site
            .run(&format!("init {} --out mine", plan["name"].as_str().unwrap()))
            .exits(0)
            .out
            .clone();
        site.run(&format!("check {}", copied.replace('\n', " "))).exits(0);
    }
    site.write("mine/h200.yaml", "edited");
    site.run("init h200 --out mine").exits(2);
    assert_eq!(site.read("mine/h200.yaml"), "edited");
    assert_has(&site.run("run h20").exits(2).err, &["did you mean `h200`"]);
}

#[test]
fn bench_makes_a_matrix_of_its_flags_and_can_save_it() {
    let site = Site::new();
    let flags = "bench stream --op read,mul --size 4K..16K:x4 --iterations 2";
    let report = site.run(&format!("{flags} --format json")).json(0);
    assert_eq!(each(&report, "id")[3], "stream/op=scale,size=16KiB,iterations=2@n0");
    assert!(!site.path("runs").exists());
    site.run(&format!("{flags} --save plan.yaml")).exits(0);
    assert_eq!(each(&site.judged("", 0), "id"), each(&report, "id"));
    assert_has(
        &site.run("bench stream --op traid").exits(2).err,
        &["--op", "did you mean `triad`"],
    );
    assert_has(
        &site.run("bench stream --size 4TiB").exits(3).out,
        &["the buffers take", "lower `size`"],
    );
    assert_has(&site.run("bench nccl --size 1K..1G").exits(3).out, &["has no GPU"]);
}

#[test]
fn bench_passes_a_commands_words_as_they_are() {
    let site = Site::new();
    site.run(r#"bench command -- sh -c 'printf "%s|" "$@" > words' - 1.10 '{{ x }}' 'a, b: #c' null ~ 0x10 true"#).exits(0);
    assert_eq!(site.read("words"), "1.10|{{ x }}|a, b: #c|null|~|0x10|true|");
}

#[test]
fn cpu_transfers_need_no_gpu() {
    let spec = "bench transfer --spec '-2 (C0->C0->H0 1 1M) (N0->C0->C0C0 1 0)' --size 2M --iterations 4 --verify once,every --keep-busy false,true";
    for job in jobs(&Site::new().run(&format!("{spec} --format json")).json(0)) {
        assert_eq!(
            (&job["verified"], &job["parts"][1]["name"]),
            (&true.into(), &"N0->C0->C0C0".into())
        );
        assert_eq!(
            job["params"]["transfers"],
            serde_json::json!(["C0->C0->H0 1 1048576", "N0->C0->C0C0 1 2097152"])
        );
    }
}

#[test]
fn the_library_refuses_to_run_before_init() {
    assert_has(benchplan::Bench::new("stream").run().unwrap_err(), &["benchplan::init()"]);
}

#[test]
fn the_library_example_runs_in_workers_of_its_own_executable() {
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_benchplan")).with_file_name("examples/all_reduce");
    let site = Site::new();
    let output = site
        .program(&shlex::try_quote(example.to_str().unwrap()).unwrap())
        .output()
        .expect("`cargo test` builds the example");
    assert_has(
        String::from_utf8_lossy(&output.stdout),
        &["nccl/op=all_reduce,size=1KiB@n0.gpus: needs", "size=1GiB"],
    );
}
