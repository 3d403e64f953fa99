//! gpu-burn, with a job for each GPU. The tool exits with 0 whatever it finds, and calls a GPU that
//! never began `OK`, so its lines of progress count as much as its summary.

use std::collections::BTreeMap;

use super::test::{MAX_DEVICES, RowPlace, mismatch};
use super::text::{LogLine, figure, pattern};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::command::Tool;
use crate::model::{Dimension, EngineError, EngineErrorKind, Gpu, Value};

pub const SIGNATURE: &str = r"^[0-9.]+% proc'd: |^Initialized device [0-9]+ with [0-9]+ MB|^Tested [0-9]+ GPUs:$|Using compare file: |Burning for [0-9]+ sec|^Couldn't init a GPU test";

/// The process that loads one GPU.
#[derive(Default)]
struct BurnWorker {
    gflops: Vec<f64>,
    /// The first line on which it counts errors. A dead worker's count is garbage.
    wrong_on: Option<usize>,
    died_on: Option<usize>,
    /// The line of its verdict, and whether that is `FAULTY`.
    summary: Option<(usize, bool)>,
}

pub fn parse(lines: &[LogLine], _: &Hints) -> Vec<ToolRun> {
    let is_verdict = |line: &LogLine| pattern!("^GPU [0-9]+: (OK|FAULTY)$").is_match(&line.text);
    let is_start = |line: &LogLine| line.text.contains("Burning for ");
    let runs =
        lines.chunk_by(|last, next| !is_start(next) && (!is_verdict(last) || is_verdict(next)));
    let is_run = |lines: &&[LogLine]| {
        lines.iter().any(|line| {
            pattern!(SIGNATURE).is_match(&line.text) && !line.text.contains("compare file")
        })
    };
    runs.filter(is_run).map(read_run).collect()
}

fn read_run(lines: &[LogLine]) -> ToolRun {
    let mut run = ToolRun::new(Tool::GpuBurn, lines[0].number);
    let (mut workers, mut devices) = (BTreeMap::<u32, BurnWorker>::new(), Vec::new());
    let (mut numbers, mut tested) = (None, None);
    let index = |word: &str| word.parse::<u32>().ok().filter(|index| *index < MAX_DEVICES);
    for line in lines {
        let text = line.text.as_str();
        if let Some(found) = pattern!(r"proc'd: (.*) errors: (.*) temps:").captures(text) {
            let rates = pattern!(r"\(([0-9]+) Gflop/s\)").captures_iter(&found[1]);
            let counts = pattern!(r"(-?[0-9]+) ?(\(DIED!\))?").captures_iter(&found[2]);
            for (at, (rate, count)) in (0..MAX_DEVICES).zip(rates.zip(counts)) {
                let worker = workers.entry(at).or_default();
                worker.gflops.extend(figure(&rate[1]).filter(|rate| *rate > 0.0));
                if count.get(2).is_some() {
                    worker.died_on.get_or_insert(line.number);
                } else if &count[1] != "0" {
                    worker.wrong_on.get_or_insert(line.number);
                }
            }
        } else if let Some(found) = pattern!("^GPU ([0-9]+): (OK|FAULTY)$").captures(text) {
            match index(&found[1]) {
                Some(at) => {
                    workers.entry(at).or_default().summary =
                        Some((line.number, &found[2] == "FAULTY"))
                }
                None => run.unreadable(line),
            }
        } else if let Some(found) = pattern!(r"^GPU ([0-9]+): (.*) \(UUID").captures(text) {
            let gpu = Gpu { model: found[2].into(), ..Gpu::default() };
            run.hosts[0].gpus.extend(index(&found[1]).map(|at| (at, gpu)));
        } else if let Some(found) =
            pattern!(r"^Initialized device ([0-9]+) .*using (FLOATS|DOUBLES)(.*)").captures(text)
        {
            devices.extend(index(&found[1]));
            numbers = Some((
                if &found[2] == "FLOATS" { "f32" } else { "f64" },
                found[3].contains("Tensor"),
            ));
        } else if let Some(found) = pattern!("^Tested ([0-9]+) GPUs:").captures(text) {
            tested = found[1].parse::<usize>().ok();
        }
    }
    if tested != Some(workers.values().filter(|worker| worker.summary.is_some()).count()) {
        run.add_error("the summary is missing or short: the log is cut short, or the run died");
    }
    // With `-i`, the one worker is numbered 0 whichever GPU it has.
    let chosen = devices.first().copied().filter(|_| (workers.len(), devices.len()) == (1, 1));
    for (at, worker) in workers {
        let mut row = worker.row(chosen.unwrap_or(at), run.line);
        if let Some((dtype, has_tensor_cores)) = numbers {
            row.axis("dtype", dtype);
            if has_tensor_cores {
                row.axis("tensor_cores", Value::Bool(true));
            }
        }
        run.rows.push(row);
    }
    run
}

impl BurnWorker {
    fn row(mut self, gpu: u32, start: usize) -> ResultRow {
        let mut row =
            ResultRow::new(self.summary.map_or(start, |(line, _)| line), RowPlace::Gpu(gpu));
        row.set_program(Tool::GpuBurn, "gpu_burn");
        let called_faulty =
            self.summary.filter(|(_, is_faulty)| *is_faulty && self.died_on.is_none());
        let wrong_on = self.wrong_on.or(called_faulty.map(|(line, _)| line));
        row.reading.mismatch = wrong_on.map(|line| {
            mismatch(Tool::GpuBurn, 1, format!("wrong results from GPU {gpu} on line {line}"))
        });
        self.gflops.sort_by(f64::total_cmp);
        match (self.died_on, self.gflops.get(self.gflops.len() / 2)) {
            (Some(line), _) => {
                let message = format!("line {line} says that the worker of GPU {gpu} died");
                row.error = Some(EngineError::new(EngineErrorKind::Crashed, message));
            }
            (None, Some(median)) => {
                row.metric("tflops", median / 1e3, Dimension::Number);
                row.reading.verified = wrong_on.is_none();
            }
            (None, None) => {
                row.error = Some(format!("the log shows no work done by GPU {gpu}").into())
            }
        }
        row
    }
}
