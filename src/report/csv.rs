//! One row for each metric of each job, and one for each job or check that has none.

use std::io::{self, Write};

use serde::Serialize;

use super::summary::strictest;
use super::text::printable;
use crate::model::{Bound, JudgedJob, Metric, Report, Verdict};

#[derive(Clone, Default, Serialize)]
struct CsvRow {
    id: String,
    suite: String,
    engine: String,
    hosts: String,
    verdict: Option<Verdict>,
    metric: String,
    value: Option<f64>,
    unit: &'static str,
    interval_low: Option<f64>,
    interval_high: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
    limit_min: Option<f64>,
    limit_max: Option<f64>,
    verified: Option<bool>,
    reason: String,
    findings: String,
    params: String,
    notes: String,
}

/// A spreadsheet would run a cell that begins like a formula.
fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    format!("{guard}{}", printable(text))
}

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (mut csv, notes) = (csv::Writer::from_writer(out), cell(&report.notes.join("; ")));
    for job in &report.jobs {
        let row = CsvRow {
            id: cell(&job.id),
            suite: cell(&job.suite),
            engine: cell(&job.engine),
            hosts: cell(&job.hosts.join(" ")),
            verdict: Some(job.verdict),
            verified: Some(job.verified),
            reason: cell(&job.reason),
            findings: job
                .findings
                .iter()
                .map(|finding| finding.code.name())
                .collect::<Vec<_>>()
                .join(" "),
            params: serde_json::to_string(&job.params)?,
            notes: notes.clone(),
            ..CsvRow::default()
        };
        for (name, metric) in job.metrics.iter() {
            csv.serialize(with_metric(row.clone(), job, name, metric)).map_err(to_io)?;
        }
        if job.metrics.is_empty() {
            csv.serialize(row).map_err(to_io)?;
        }
    }
    for check in &report.checks {
        let row = CsvRow {
            id: cell(&check.id),
            verdict: Some(check.verdict),
            reason: cell(&check.reason),
            notes: notes.clone(),
            ..CsvRow::default()
        };
        csv.serialize(row).map_err(to_io)?;
    }
    csv.flush()
}

/// Keeps the error's kind, by which the caller knows a closed pipe.
fn to_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn with_metric(row: CsvRow, job: &JudgedJob, name: &str, metric: &Metric) -> CsvRow {
    let spread = metric.spread.as_ref();
    CsvRow {
        metric: cell(name),
        value: Some(metric.value),
        unit: metric.unit.base_unit(),
        interval_low: spread.map(|spread| spread.interval[0]),
        interval_high: spread.map(|spread| spread.interval[1]),
        min: spread.map(|spread| spread.min),
        max: spread.map(|spread| spread.max),
        limit_min: strictest(job, name, Bound::Min),
        limit_max: strictest(job, name, Bound::Max),
        ..row
    }
}
