//! Reading only the figures of an attempt, for commands that go through hundreds of runs.

use std::collections::BTreeMap;
use std::io;

use serde::Deserialize;

use crate::model::{Dimension, EngineError, Measurement, Metric, Mismatch, Reading, Text};

/// The fields of a `Measurement` that say what it measured and whether it ended well. Passing over
/// the others takes a fraction of the time that building them does.
#[derive(Deserialize)]
struct BriefMeasurement {
    job: Text,
    attempt: u32,
    #[serde(default)]
    again: bool,
    reading: BriefReading,
    #[serde(rename = "trouble")]
    error: Option<EngineError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BriefReading {
    metrics: BTreeMap<String, BriefMetric>,
    mismatch: Option<Mismatch>,
}

#[derive(Deserialize)]
struct BriefMetric {
    value: f64,
    unit: Dimension,
}

/// A line of `results.jsonl`, without its spreads, details, telemetry and logs.
pub fn parse_figures(line: &[u8]) -> io::Result<Measurement> {
    let BriefMeasurement { job, attempt, again, reading, error } = serde_json::from_slice(line)?;
    let metrics = reading.metrics.into_iter();
    let metrics = metrics.map(|(name, own)| (name, Metric::single(own.value, own.unit))).collect();
    let reading = Reading { metrics, mismatch: reading.mismatch, ..Reading::default() };
    Ok(Measurement { job, attempt, again, reading, error, ..Measurement::default() })
}
