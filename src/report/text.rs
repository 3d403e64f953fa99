//! Text for people: columns, and what a job's failure says wherever it is shown.

use std::borrow::Cow;
use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use crate::model::JudgedJob;

/// A column is padded to this width at most, so that one long cell does not push all rows aside.
const MAX_WIDTH: usize = 72;
/// The spaces between columns.
const GAP: usize = 2;

/// Shows control characters, other than line breaks and tabs, as escapes. One of them would lose
/// a whole XML report, or take over a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{FFFE}' | '\u{FFFF}')
    };
    match text.contains(is_unsafe) {
        true => text
            .replace("\r\n", "\n")
            .chars()
            .map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() })
            .collect(),
        false => text.into(),
    }
}

/// The first line of `text`, printable.
pub fn one_line(text: &str) -> Cow<'_, str> {
    printable(text.lines().next().unwrap_or(""))
}

/// The width of each column of `rows` in a terminal, where some characters take two columns.
pub fn widths<R: AsRef<[String]>>(rows: impl IntoIterator<Item = R>) -> Vec<usize> {
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
            *width = (*width).max(one_line(cell).width().min(MAX_WIDTH));
        }
    }
    widths
}

pub fn row(cells: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, width) in cells.iter().zip(widths) {
        let cell = one_line(cell);
        line += &cell;
        line.extend(std::iter::repeat_n(' ', width.saturating_sub(cell.width()) + GAP));
    }
    line.truncate(line.trim_end().len());
    line
}

pub fn columns<R: AsRef<[String]>>(rows: &[R], out: &mut dyn Write) -> io::Result<()> {
    let widths = widths(rows);
    rows.iter().try_for_each(|cells| writeln!(out, "{}", row(cells.as_ref(), &widths)))
}

/// Columns whose first holds job ids. An id is never cut short, because people copy it. One that
/// is too long for the column stands on a line of its own, with the other cells under it.
pub struct JobColumns {
    widths: Vec<usize>,
    /// How far from the left edge the caller prints a row.
    indent: usize,
}

impl JobColumns {
    pub fn new<const N: usize>(rows: impl Iterator<Item = [String; N]>, indent: usize) -> Self {
        let without_long_ids = rows.map(|mut cells| {
            if one_line(&cells[0]).width() > MAX_WIDTH {
                cells[0].clear();
            }
            cells
        });
        Self { widths: widths(without_long_ids), indent }
    }

    pub fn row(&self, cells: &[String]) -> String {
        let id = one_line(&cells[0]);
        if id.width() <= MAX_WIDTH {
            return row(cells, &self.widths);
        }
        let margin = self.indent + self.widths[0] + GAP;
        format!("{id}\n{:margin$}{}", "", row(&cells[1..], &self.widths[1..]))
    }
}

/// The reason, the limits with their sources, the findings, and how to go on.
pub fn explanation(job: &JudgedJob) -> String {
    const MAX_LOGS: usize = 8;
    let mut lines = Vec::new();
    // If the reason is one of the findings, that finding's line says it in full.
    if job.cause.is_none() {
        lines.push(job.reason.clone());
    }
    for with_one_fix in job.findings.chunk_by(|a, b| a.fix == b.fix) {
        for finding in with_one_fix {
            lines.push(format!("{}: {}", finding.code.name(), finding.message));
        }
        lines.push(format!("next: {}", with_one_fix[0].fix));
    }
    if let Some(code) = job.failed_on.filter(|_| job.cause.is_some()) {
        lines.push(format!("failed because the plan's `fail_on` names {}", code.name()));
    }
    if !job.shown.is_empty() {
        lines.push(format!("measured: {}, on {}", job.figures(), job.hosts.join(", ")));
    } else if *job.name != *job.id {
        lines.push(format!("hosts: {}", job.hosts.join(", ")));
    }
    if job.attempts > 0 {
        for limit in job.limits.iter() {
            lines.push(format!("limit: {limit}, from {}", limit.source));
        }
    }
    lines.extend(job.logs.iter().take(MAX_LOGS).map(|log| format!("log: {log}")));
    if let Some(command) = &job.rerun {
        lines.push(format!("rerun: {command}"));
    }
    printable(&lines.join("\n")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(ids: &[&str]) -> String {
        let rows = ids.iter().map(|id| [*id, "1 GB/s", "ok"].map(String::from));
        let columns = JobColumns::new(rows.clone(), 2);
        rows.map(|cells| format!("> {}\n", columns.row(&cells))).collect()
    }

    #[test]
    fn wide_and_combining_characters_keep_the_columns() {
        assert_eq!(
            lines(&["帯域", "e\u{301}", "abcde"]),
            "> 帯域   1 GB/s  ok\n> e\u{301}      1 GB/s  ok\n> abcde  1 GB/s  ok\n"
        );
    }

    #[test]
    fn a_long_id_stays_whole_and_moves_no_column() {
        let long = "x".repeat(MAX_WIDTH + 1);
        assert_eq!(
            lines(&["abc", &long]),
            format!("> abc  1 GB/s  ok\n> {long}\n       1 GB/s  ok\n")
        );
    }
}
