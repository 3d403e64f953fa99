//! Results between pairs of GPUs, laid out as matrices.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use super::shown_verdict::ShownVerdict;
use super::summary::grouped;
use super::text;
use crate::model::{Dimension, JudgedJob, Part};

pub struct PairMatrix {
    title: String,
    unit: Dimension,
    /// By the first GPU and the second.
    cells: BTreeMap<(u32, u32), String>,
}

/// What the jobs of one matrix share: their id without its place, and their node.
pub type MatrixKey<'a> = (&'a str, u32);

/// For a job between two GPUs of a node, the matrix that it belongs in and its cell there.
pub fn position_of(job: &JudgedJob) -> Option<(MatrixKey<'_>, (u32, u32))> {
    let (node, [from, to]) = job.id.place().gpu_pair()?;
    Some(((job.id.test(), node), (from, to)))
}

fn figure(value: f64, unit: Dimension) -> String {
    if unit == Dimension::Rate { format!("{:.1}", value / 1e9) } else { unit.show(value) }
}

/// One matrix for each set of jobs that differ only in their pair, if there are at least two.
pub fn of_jobs(jobs: &[JudgedJob]) -> Vec<(MatrixKey<'_>, PairMatrix)> {
    let positioned = jobs.iter().filter_map(|job| {
        let (key, gpus) = position_of(job)?;
        Some((key, (gpus, job)))
    });
    let mut matrices = Vec::new();
    for ((name, node), jobs) in grouped(positioned) {
        let mut matrix = PairMatrix {
            title: format!("{name}@n{node}"),
            unit: Dimension::Number,
            cells: jobs.iter().map(|(gpus, job)| (*gpus, cell(job))).collect(),
        };
        if let Some((metric_name, metric)) = jobs.iter().find_map(|(_, job)| job.leading_metric()) {
            matrix.title += &format!(": {metric_name}");
            matrix.unit = metric.unit;
        }
        if matrix.cells.len() > 1 {
            matrices.push(((name, node), matrix));
        }
    }
    matrices
}

/// A job's leading figure, and its verdict unless that is a plain pass.
fn cell(job: &JudgedJob) -> String {
    let mut words = Vec::new();
    if let Some((_, metric)) = job.leading_metric() {
        words.push(figure(metric.value, metric.unit));
    }
    let verdict = ShownVerdict::of(job);
    if verdict != ShownVerdict::Pass {
        words.push(verdict.word().to_uppercase());
    }
    words.join(" ")
}

/// The GPUs that one transfer goes from and to.
pub fn pair_of_part(part: &Part) -> Option<(u32, u32)> {
    let gpu = |end: &str| end.strip_prefix('G')?.parse::<u32>().ok();
    let source = part.name.split("->").next()?;
    let destination = part.name.rsplit("->").next()?;
    Some((gpu(source)?, gpu(destination)?))
}

/// The matrix of one job's transfers, if each goes from one GPU to another.
pub fn of_parts(job: &JudgedJob) -> Option<PairMatrix> {
    let cell = |part: &Part| Some((pair_of_part(part)?, figure(part.value, part.unit)));
    let cells: BTreeMap<_, _> = job.parts.iter().map(cell).collect::<Option<_>>()?;
    (cells.len() > 2 && cells.len() == job.parts.len()).then(|| PairMatrix {
        title: format!("{}: each transfer", job.id),
        unit: Dimension::Rate,
        cells,
    })
}

impl PairMatrix {
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let unit = if self.unit == Dimension::Rate { " in GB/s" } else { "" };
        writeln!(out, "\n{}{unit}, from row to column", text::one_line(&self.title))?;
        let (sources, destinations): (BTreeSet<u32>, BTreeSet<u32>) =
            self.cells.keys().copied().unzip();
        let mut header = vec![String::new()];
        header.extend(destinations.iter().map(|gpu| format!("gpu{gpu}")));
        let mut rows = vec![header];
        for from in sources {
            let cell = |to: &u32| self.cells.get(&(from, *to)).cloned().unwrap_or("-".into());
            let mut row = vec![format!("gpu{from}")];
            row.extend(destinations.iter().map(cell));
            rows.push(row);
        }
        text::columns(&rows, out)
    }
}
