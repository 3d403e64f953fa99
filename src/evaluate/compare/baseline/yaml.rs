//! A baseline as a file for people to read and edit, which is why it has comments.

use std::io::{self, Write};

use super::{Baseline, Derived};
use crate::model::FORMAT_VERSION;
use crate::model::names::{clip, counted, is_template};
use crate::model::quantity::show_percent;

/// `text` as a YAML string that is never a template.
pub fn quoted(text: &str) -> String {
    // JSON's strings are YAML's too, and a template's.
    let json = |text: &str| serde_json::Value::from(text).to_string();
    if is_template(text) { json(&format!("{{{{ {} }}}}", json(text))) } else { json(text) }
}

/// As `quoted`, but bare where YAML would read the same.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !text.ends_with(' ')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " _-./%+()".contains(c))
        && !text.eq_ignore_ascii_case("null");
    if is_plain { text.into() } else { quoted(text) }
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
        writeln!(out, "version: {FORMAT_VERSION}\nname: {}\nlimits:", scalar(name))?;
        for (at, entry) in self.entries.iter().enumerate() {
            writeln!(out, "{}  - match: {}", if at == 0 { "" } else { "\n" }, entry.matches)?;
            for Derived { metric, centre, tolerance, .. } in &entry.limits {
                writeln!(
                    out,
                    "    {}: {{ expect: {}, tolerance: {} }}",
                    scalar(&metric.name),
                    metric.dimension.show(*centre),
                    show_percent(*tolerance)
                )?;
            }
            writeln!(out, "    source: {}", quoted(&self.source(&entry.limits[0])))?;
        }
        Ok(())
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
