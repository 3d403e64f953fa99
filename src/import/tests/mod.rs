//! Logs as they arrive: prefixed, reformatted, cut and garbled. `formats` has each tool's layouts.

mod ends;
mod formats;

use proptest::prelude::*;

use super::assemble::{ImportedLog, assemble};
use super::*;
use crate::model::{Job, Measurement, Run, seeded};

/// Each log, with the text after which a cut loses nothing. The other tools print no last line.
const LOGS: [(&str, Option<&str>); 21] = [
    ("nccl-tests-all-gather.log", Some("values : 0 OK")),
    ("nccl-tests-all-gather.json", Some("21:32\"}")),
    ("nccl-tests-one-rank.log", Some("values : 0 OK")),
    ("nvbandwidth.txt", Some("NOTE: The reported results")),
    ("nvbandwidth.json", Some("\n}")),
    ("babelstream.txt", Some("0.00050     0.00050")),
    ("gpu-benches.txt", Some("3315       3")),
    ("transferbench.txt", Some("0.916 ms")),
    ("written/nccl-tests-2019.log", Some("values : 0 OK")),
    ("written/rccl-tests.log", Some("values : 0 OK")),
    ("written/osu-bw.txt", None),
    ("written/perftest-write-bw.txt", Some("12.50\n---")),
    ("written/perftest-read-lat.txt", Some("9.00\n---")),
    ("written/nvbandwidth-pairs.txt", Some("NOTE: The reported results")),
    ("written/transferbench-presets.txt", None),
    ("written/stream.txt", Some("Solution Validates")),
    ("written/iperf3.json", Some("\n}")),
    ("written/dcgmi-diag.txt", Some("-+")),
    ("written/dcgmi-diag.json", Some("\n}")),
    ("written/gpu-burn.txt", Some("GPU 1: OK")),
    ("written/perftest-write-bw.json", Some("\n}")),
];

fn log(name: &str) -> String {
    std::fs::read_to_string(format!("fixtures/logs/{name}")).unwrap()
}

fn try_import(texts: &[&str], hints: &Hints) -> Result<Run, String> {
    let log = |text: &&str| Ok(ImportedLog { name: "log".into(), tests: read(text, hints)? });
    assemble(texts.iter().map(log).collect::<Result<Vec<_>, String>>()?, hints, "")
}

fn import(text: &str) -> Run {
    try_import(&[text], &Hints::default()).unwrap()
}

fn results(run: &Run) -> impl Iterator<Item = (&Job, &Measurement)> {
    run.record.plan.jobs.iter().zip(run.attempts.iter().flatten())
}

/// Each job's id and metrics.
fn figures(run: &Run) -> Vec<String> {
    let shown = |(job, result): (&Job, &Measurement)| {
        let metrics = result
            .reading
            .metrics
            .iter()
            .map(|(name, metric)| format!(" {name} {}", metric.unit.show(metric.value)));
        format!("{}{}", job.id, metrics.collect::<String>())
    };
    results(run).map(shown).collect()
}

/// Everything that would keep the run from passing.
fn faults(run: &Run) -> String {
    let fault = |result: &Measurement| {
        let wrong =
            result.reading.mismatch.as_ref().map(|wrong| format!("wrong data: {}", wrong.found));
        wrong.or(result.error.as_ref().map(|error| error.message.clone()))
    };
    run.attempts.iter().flatten().filter_map(fault).collect::<Vec<_>>().join("\n")
}

#[test]
fn marks_and_spacing_change_no_result() {
    let each_line =
        |text: &str, edit: &dyn Fn(&str) -> String| text.lines().map(edit).collect::<String>();
    let prefixes = [
        "[1,0]<stdout>:",
        "[prterun-alpha-77@1,0]<stdout>: ",
        "  0: ",
        "[0] ",
        "alpha: ",
        "alpha: 0: ",
        "[pod/launcher-x1/main] ",
        "2026-01-02T03:04:05.678Z ",
        "Dec 25 22:11:21 ",
        "Jan  5 02:11:21.123456 ",
        "Dec 25 22:11:21 alpha run.sh[4242]: ",
        "2026-01-02T03:04:05+0000 alpha bash[7]: ",
        "> ",
        "\t    ",
        "\x1b[32m",
    ];
    for (name, _) in LOGS {
        let (text, clean) = (log(name), import(&log(name)));
        assert_eq!(faults(&clean), "", "{name}");
        let prefixed = prefixes.map(|prefix| each_line(&text, &|line| format!("{prefix}{line}\n")));
        let reformatted = [
            text.replace('\n', "\r\n"),
            text.replace('\n', "\r"),
            text.replace(' ', "\u{a0}"),
            format!("$ ./run-it\n\u{feff}{text}\nexit status 0\n"),
            each_line(&text, &|line| {
                line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n\n"
            }),
        ];
        for variant in prefixed.iter().chain(&reformatted) {
            let run = import(variant);
            assert_eq!(
                (figures(&run), faults(&run)),
                (figures(&clean), String::new()),
                "{variant}"
            );
        }
    }
}

#[test]
fn logs_joined_into_one_file_lose_no_row() {
    let count = |run: &Run| (run.record.plan.jobs.len(), faults(run));
    for (a, b) in LOGS.iter().flat_map(|a| LOGS.iter().map(move |b| (log(a.0), log(b.0)))) {
        let apart = try_import(&[&a, &b], &Hints::default()).unwrap();
        assert_eq!(count(&import(&format!("{a}{b}"))), count(&apart), "{a}{b}");
    }
}

#[test]
fn a_cut_log_is_never_whole_where_the_format_can_tell() {
    for (name, last) in LOGS {
        let text = log(name);
        let Some(end) = last.map(|last| text.rfind(last).unwrap() + last.len()) else { continue };
        // Every byte of the end, and a sample of the rest.
        for cut in (0..end).filter(|cut| end - cut < 100 || cut % 41 == 0) {
            let run = try_import(&[&text[..cut]], &Hints::default());
            assert!(
                run.is_err() || !faults(&run.unwrap()).is_empty(),
                "{name} passes when cut to:\n{}",
                &text[..cut]
            );
        }
    }
}

#[test]
fn a_cut_within_a_row_never_gives_another_figure() {
    for name in ["written/osu-bw.txt", "written/transferbench-presets.txt"] {
        let (text, whole) = (log(name), figures(&import(&log(name))));
        for run in
            (0..text.len()).filter_map(|cut| try_import(&[&text[..cut]], &Hints::default()).ok())
        {
            assert!(
                !faults(&run).is_empty() || whole.starts_with(&figures(&run)),
                "{:?}",
                figures(&run)
            );
        }
    }
}

#[test]
fn a_crash_after_the_last_row_is_an_error() {
    for (name, _) in LOGS {
        let run =
            import(&format!("{}\nsrun: error: beta: task 1: Segmentation fault\n", log(name)));
        assert!(faults(&run).contains("Segmentation fault"), "{name}");
    }
}

#[test]
fn a_report_that_a_program_died_is_an_error() {
    let with = |line: &str| faults(&import(&format!("{}\n{line}\n", log("written/osu-bw.txt"))));
    for line in [
        "b: ./osu_bw: error while loading shared libraries: libmpi.so.40: cannot open",
        "pdsh@login: b: ssh exited with exit code 127",
        "clush: b: exited with exit code 1",
        "b: ssh: connect to host b port 22: No route to host",
        "flux-job: task(s) exited with exit code 1",
        "command terminated with exit code 137",
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.",
        "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=7.0.",
        "Dec 25 22:11:21 srun: error: b: task 1: Out Of Memory",
        "[b:7:0:7] ib_mlx5_log.c:171 Transport retry count exceeded on mlx5_0:1/IB",
        "The user-provided time limit for job execution has been reached:",
        "ORTE has lost communication with a remote daemon.",
        "PRTE has lost communication with a remote daemon.",
        "node b exiting improperly. There are three reasons this could occur:",
        "application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
    ] {
        assert!(with(line).contains(line), "{line}");
    }
    for line in ["bench-1 exited with code 0", "the time limit is 10 minutes"] {
        assert_eq!(with(line), "");
    }
}

#[test]
fn input_past_the_limits_is_refused() {
    let refusal = |text: &str| read(text, &Hints::default()).unwrap_err();
    assert!(refusal(&"\n".repeat(MAX_LINES + 1)).contains("more lines than the limit"));
    let table =
        format!("# OSU MPI Latency Test\n# Size Latency (us)\n{}", "1 1.00\n".repeat(MAX_JOBS + 1));
    assert!(refusal(&table).contains("more results than the limit"));
    assert!(refusal("hello\nKilled").contains("line 2 says `Killed`"));
}

const ODD_WORDS: [&str; 14] = [
    "0",
    "-1",
    "nan",
    "inf",
    "1e308",
    "N/A",
    "18446744073709551615",
    "281474976710655",
    "127",
    "0.00",
    "",
    "é",
    "{",
    "null",
];

/// Changes one word or one line of `text`.
fn mutate(text: &str, (kind, at, other): (u8, prop::sample::Index, prop::sample::Index)) -> String {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).chain([String::new()]).collect();
    let (at, to) = (at.index(lines.len()), other.index(lines.len()));
    match kind {
        0 => drop(lines.remove(at)),
        1 => lines.insert(to, lines[at].clone()),
        2 => lines.swap(at, to),
        3 => lines[at] = lines[at].chars().take(other.index(100)).collect(),
        _ => {
            let numbers: Vec<_> = text::pattern!("[0-9][0-9.]*")
                .find_iter(&lines[at])
                .map(|found| found.range())
                .collect();
            if !numbers.is_empty() {
                lines[at]
                    .replace_range(other.get(&numbers).clone(), ODD_WORDS[usize::from(kind - 4)]);
            }
        }
    }
    lines.join("\n")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..seeded() })]

    #[test]
    fn a_garbled_log_gives_a_run_that_can_be_stored_or_a_refusal(
        which in 0..LOGS.len(),
        changes in prop::collection::vec((0..4 + ODD_WORDS.len() as u8, any::<prop::sample::Index>(), any::<prop::sample::Index>()), 1..5),
    ) {
        let text = changes.into_iter().fold(log(LOGS[which].0), |text, change| mutate(&text, change));
        let Ok(run) = try_import(&[&text], &Hints::default()) else { return Ok(()) };
        let ids: std::collections::HashSet<_> = results(&run).map(|(job, _)| &job.id).collect();
        prop_assert!(!ids.is_empty() && ids.len() == run.attempts.len());
        for (_, result) in results(&run) {
            let stored = serde_json::to_string(result).unwrap();
            prop_assert!(serde_json::from_str::<Measurement>(&stored).is_ok(), "{stored}");
            let is_fault = result.error.is_some() || result.reading.mismatch.is_some();
            prop_assert!(is_fault || !result.reading.metrics.is_empty(), "{stored}");
        }
    }
}
