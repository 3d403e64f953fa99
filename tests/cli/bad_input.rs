//! Plans that are huge, oddly spelled or hold secrets.

use crate::support::*;

/// `check` refuses the plan, within a gibibyte of address space.
#[track_caller]
fn refused(plan: &str, said: &str) {
    let mut site = Site::with_plan(plan);
    site.under = r#"sh -c 'ulimit -v 1048576; exec "$0" "$@"'"#.into();
    assert_has(&site.run("check plan.yaml").exits(2).err, &[said, "plan.yaml:"]);
}

#[test]
fn small_plans_that_ask_for_too_much_are_refused() {
    for (name, said) in [
        ("axes", "more than the 1000000 jobs"),
        ("compare", "s of processor time"),
        ("vars", "variables would take more than 64MiB"),
        ("wide", "jobs would take more than 256MiB"),
    ] {
        let path = project(&format!("fixtures/cases/plans/bomb-{name}.yaml"));
        refused(&std::fs::read_to_string(path).unwrap(), said);
    }
    let echo = |template: &str| suites(&[script("a", template, "")]);
    refused(&echo("{{ ['a' * 3000000] * 900000 }}"), "more than");
    let wide_axis = vec!["'{{ big }}'"; 99].join(", ").replace("'{{ big }}'", "{ v: '{{ big }}' }");
    let plan = suites(&[script("a", "{{ i }}", &format!("matrix: {{ i: [[{wide_axis}]] }}"))]);
    refused(&format!("vars: {{ big: \"{{{{ 'a' * 3000000 }}}}\" }}\n{plan}"), "more than 64MiB");
}

#[test]
fn a_large_matrix_of_slow_cells_is_refused_by_its_pace() {
    let matrix = "matrix: { i: { from: 1, to: 300000, step: 1 } }";
    let slow = script("a", "{{ i }}{{ range(99999) | sum }}", matrix);
    refused(&suites(&[slow]), "minutes to plan");
}

#[test]
fn a_range_is_checked_even_where_one_end_is_not_known_yet() {
    for when in ["", "when: gpus > 0,"] {
        for (range, said) in [
            ("from: 1K, to: '{{ gpu_memory }}', factor: 1", "`factor` must be above 1"),
            ("from: '{{ cpus }}', to: 1G, step: 0", "`step` must be above 0"),
            ("from: 1K, to: '{{ cpu_cache }}', facter: 2", "did you mean `factor`"),
        ] {
            refused(
                &format!(
                    "suites: [{{ name: a, engine: stream, {when} matrix: {{ size: {{ {range} }} }} }}]"
                ),
                said,
            );
        }
    }
}

#[test]
fn other_spellings_give_the_same_jobs_and_limits() {
    let planned = |[engine, dtype, size, rate, share]: [&str; 5]| {
        let site = Site::with_plan(&format!(
            "vars: {{ least: {size} }}
expect: {{ host: {{ memory_bandwidth: {rate} }} }}
suites:
  - name: a
    engine: {engine}
    matrix: {{ dtype: {dtype}, size: {size} }}
    thresholds: [{{ match: {{ engine: {engine} }}, when: size >= least, bandwidth: {{ min: {share} }} }}]"
        ));
        site.run("plan plan.yaml --format json").json(0)["jobs"].clone()
    };
    let usual = planned(["stream", "f32", "64MiB", "8 GB/s", "85% of peak"]);
    assert_eq!(usual[0]["id"], "a/dtype=f32,size=64MiB@n0");
    assert_eq!(usual[0]["limits"][0]["basis"], "85% of peak");
    assert_eq!(planned(["STREAM", "FP32", "64 mib", "8 GB/sec", "85% of Peak"]), usual);
}

#[test]
fn no_credential_is_stored_or_printed() {
    const URL: &str = "https://ann:hunter2@example.org/x";
    let tell = "test \"$TARGET\" = \"$NCCL_PROFILER_URL\" && echo arrived $TARGET {{ url }} {{ n }}; exit 1";
    let more = format!(
        "matrix: {{ n: ['{URL}', 'http://plain'] }}, env: {{ TARGET: '{URL}', HF_TOKEN: hunter2 }}"
    );
    let site =
        Site::with_plan(&format!("vars: {{ url: none }}\n{}", suites(&[script("a", tell, &more)])))
            .env("NCCL_PROFILER_URL", URL);
    let report = site.judged(&format!("--set url={URL}"), 3);
    assert_eq!(each(&report, "id"), ["a/n=https://***@example.org/x@n0", "a/n=http://plain@n0"]);
    let mut all = report.to_string();
    for folder in ["out", "out/logs"] {
        for entry in std::fs::read_dir(site.path(folder)).unwrap() {
            all += &std::fs::read_to_string(entry.unwrap().path()).unwrap_or_default();
        }
    }
    assert_has(
        &all,
        &[
            "arrived https://***@example.org/x",
            r#""NCCL_PROFILER_URL":"https://***@example.org/x""#,
        ],
    );
    assert!(!all.contains("hunter2"), "{all}");
    let again =
        site.run(&format!("report out --plan plan.yaml --set url={URL} --format json")).json(3);
    assert_eq!(each(&again, "reason"), each(&report, "reason"));
}

#[test]
fn a_resumed_job_gets_the_secrets_that_were_not_stored() {
    let check = "test -e ready && test $HF_TOKEN = hunter2 && echo {{ url }} | grep -q ann:";
    let suite = script("a", check, "env: { HF_TOKEN: '{{ env.OUTER }}' }");
    let site = Site::with_plan(&format!("vars: {{ url: none }}\n{}", suites(&[suite])))
        .env("OUTER", "hunter2");
    let set = "--set url=https://ann:swordfish@example.org/";
    site.judged(set, 3);
    site.write("ready", "");
    assert_has(&site.run("run --resume out --failed").exits(2).err, &["held a secret"]);
    site.run(&format!("run plan.yaml {set} --resume out --failed")).exits(0);
    assert!(!site.read("out/run.json").contains("swordfish"));
}
