//! A baseline as a file for people to read and edit, which is why it has comments.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};
use serde_saphyr::{DoubleQuoted, FlowMap};

use super::keys::{MatchKey, literal};
use super::limit::DerivedLimit;
use crate::model::FORMAT_VERSION;
use crate::model::names::{clip, counted};
use crate::model::quantity::show_percent;

/// Comments on what was left out. A step in a year of runs leaves out thousands of figures.
const MAX_LEFT_OUT: usize = 1000;

pub struct Baseline {
    pub(super) runs: Vec<SurveyedRun>,
    pub(super) entries: Vec<BaselineEntry>,
    /// Outliers, and jobs that gave no sound figure, each with the reason.
    pub left_out: Vec<String>,
    /// Steps within the runs, and limits that are so wide that they may hide a fault.
    pub warnings: Vec<String>,
    /// Jobs that were used though they missed a limit of their own run.
    pub missed_limits: usize,
}

pub struct SurveyedRun {
    pub name: String,
    pub description: String,
}

pub struct BaselineEntry {
    pub matches: Vec<MatchKey>,
    pub limits: Vec<DerivedLimit>,
}

#[derive(serde::Serialize)]
struct WrittenBaseline<'a> {
    version: u32,
    name: String,
    limits: Vec<WrittenEntry<'a>>,
}

struct WrittenEntry<'a> {
    entry: &'a BaselineEntry,
    source: String,
}

/// The `match`, each metric's limit and the `source`, on one line each.
impl Serialize for WrittenEntry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let matches: Map<String, Value> = self.entry.matches.iter().cloned().collect();
        map.serialize_entry("match", &FlowMap(matches))?;
        for DerivedLimit { metric, expected, tolerance, .. } in &self.entry.limits {
            let expect = metric.dimension.show(*expected);
            let limit = json!({ "expect": expect, "tolerance": show_percent(*tolerance) });
            map.serialize_entry(&metric.name, &FlowMap(limit))?;
        }
        map.serialize_entry("source", &DoubleQuoted(literal(&self.source)))?;
        map.end()
    }
}

fn comment(text: &str) -> String {
    let breaks_a_line = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    clip(text, 400).replace(breaks_a_line, " ")
}

impl Baseline {
    pub fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub fn write(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "# Derived by `benchplan baseline` from:")?;
        for run in &self.runs {
            writeln!(out, "#   {}", comment(&format!("{}: {}", run.name, run.description)))?;
        }
        if !self.left_out.is_empty() {
            writeln!(out, "# Left out:")?;
        }
        for line in self.left_out.iter().take(MAX_LEFT_OUT) {
            writeln!(out, "#   {}", comment(line))?;
        }
        if let more @ 1.. = self.left_out.len().saturating_sub(MAX_LEFT_OUT) {
            writeln!(out, "#   and {more} more")?;
        }
        for warning in &self.warnings {
            writeln!(out, "# Warning: {}", comment(warning))?;
        }
        let limits = self.entries.iter();
        let limits =
            limits.map(|entry| WrittenEntry { entry, source: self.source(&entry.limits[0]) });
        let file = WrittenBaseline {
            version: FORMAT_VERSION,
            name: literal(name),
            limits: limits.collect(),
        };
        let options =
            serde_saphyr::ser_options! { compact_list_indent: false, prefer_block_scalars: false };
        let text =
            serde_saphyr::to_string_with_options(&file, options).map_err(io::Error::other)?;
        out.write_all(text.as_bytes())
    }

    /// "the median of 16 figures, 4361 GB/s to 4395 GB/s, on 2 nodes in runs/a".
    fn source(&self, limit: &DerivedLimit) -> String {
        let [lowest, highest] = limit.range.map(|value| limit.metric.dimension.show(value));
        let figures = match limit.figure_count {
            1 => "one figure".to_owned(),
            count => format!("the median of {count} figures, {lowest} to {highest},"),
        };
        let runs = match limit.runs.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", counted(more, "more run")),
        };
        let first = limit.runs.first().map_or("", |run| &self.runs[*run].name);
        format!("{figures} on {} in {first}{runs}", counted(limit.host_count, "node"))
    }
}
