//! A baseline as a file for people to read and edit, which is why it has comments.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};
use serde_saphyr::{DoubleQuoted, FlowMap};

use super::keys::literal;
use super::{Baseline, Derived, Entry};
use crate::model::FORMAT_VERSION;
use crate::model::names::{clip, counted};
use crate::model::quantity::show_percent;

#[derive(serde::Serialize)]
struct WrittenBaseline<'a> {
    version: u32,
    name: String,
    limits: Vec<WrittenEntry<'a>>,
}

struct WrittenEntry<'a> {
    entry: &'a Entry,
    source: String,
}

/// The `match`, each metric's limit and the `source`, on one line each.
impl Serialize for WrittenEntry<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let matches: Map<String, Value> = self.entry.matches.iter().cloned().collect();
        map.serialize_entry("match", &FlowMap(matches))?;
        for Derived { metric, centre, tolerance, .. } in &self.entry.limits {
            let expect = metric.dimension.show(*centre);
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
    pub fn write(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "# Derived by `benchplan baseline` from:")?;
        for source in &self.sources {
            writeln!(out, "#   {}", comment(&format!("{}: {}", source.name, source.about)))?;
        }
        if !self.left_out.is_empty() {
            writeln!(out, "# Left out:")?;
        }
        self.left_out.iter().try_for_each(|what| writeln!(out, "#   {}", comment(what)))?;
        self.loose.iter().try_for_each(|what| writeln!(out, "# Warning: {}", comment(what)))?;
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
    fn source(&self, limit: &Derived) -> String {
        let [lowest, highest] = limit.range.map(|value| limit.metric.dimension.show(value));
        let figures = match limit.figures {
            1 => "one figure".to_owned(),
            count => format!("the median of {count} figures, {lowest} to {highest},"),
        };
        let runs = match limit.runs.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", counted(more, "more run")),
        };
        let first = &self.sources[limit.runs[0]].name;
        format!("{figures} on {} in {first}{runs}", counted(limit.hosts, "node"))
    }
}
