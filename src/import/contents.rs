//! What each of a set of files holds, and what a run says of those that hold no test.

use std::ffi::OsStr;
use std::path::Path;

use super::assemble::{ImportedLog, assemble};
use super::{Hints, no_known_tool, tests_in};
use crate::model::log::failures::is_warning;
use crate::model::log::ranks::ran_apart;
use crate::model::log::{MAX_QUOTE_LENGTH, clean, relevant_lines};
use crate::model::names::{clip, counted};
use crate::model::{Check, EngineErrorKind, Run};

/// The most files that the note on those passed over names.
const MAX_NAMED: usize = 20;

pub enum FileContents {
    Log(ImportedLog),
    NoTest(NoTest),
}

/// A file without the output of any known tool.
pub struct NoTest {
    name: String,
    /// What its first line that tells of a failure says.
    failure: Option<String>,
    is_blank: bool,
}

impl FileContents {
    /// `name` is the file as reports are to show it.
    pub fn of(name: String, text: &str, hints: &Hints) -> Result<Self, String> {
        let (mut tests, failure) = tests_in(text, hints)?;
        if tests.is_empty() {
            let is_blank = text.chars().all(|c| c.is_whitespace() || c == '\0');
            return Ok(Self::NoTest(NoTest { name, failure, is_blank }));
        }
        let lines: Vec<&str> = text.split('\n').collect();
        // A launcher's marks may have made a test of each process that ran alone.
        let apart = ran_apart(&lines);
        for test in &mut tests {
            let own: Vec<&str> = test.printed.iter().map(|number| lines[number - 1]).collect();
            test.relevant_lines = relevant_lines(&own.join("\n"));
            if apart.iter().any(|at| test.printed.binary_search(&(at + 1)).is_ok()) {
                test.relevant_lines.push(clip(&clean(lines[apart[1]]), MAX_QUOTE_LENGTH));
            }
            let error = test.rows.last_mut().and_then(|row| row.error.as_mut());
            if let Some(error) = error.filter(|error| error.kind != EngineErrorKind::Unsupported)
                && let Some(at) = own.iter().position(|line| is_warning(line))
                && test.fatal_line.as_ref().is_none_or(|line| line.number != test.printed[at])
            {
                let (number, line) = (test.printed[at], clip(&clean(own[at]), MAX_QUOTE_LENGTH));
                error.message += &format!("\nthe first warning is on line {number}: {line}");
            }
        }
        Ok(Self::Log(ImportedLog { name, tests }))
    }

    /// A file that is not a log, such as an archive.
    pub fn foreign(name: String) -> Self {
        Self::NoTest(NoTest { name, failure: None, is_blank: false })
    }
}

/// The run that the files make. One without a test is passed over, unless it is what is left of
/// a test that never began.
pub fn into_run(files: Vec<FileContents>, hints: &Hints, started: &str) -> Result<Run, String> {
    let (mut logs, mut others) = (Vec::new(), Vec::new());
    for file in files {
        match file {
            FileContents::Log(log) => logs.push(log),
            FileContents::NoTest(other) => others.push(other),
        }
    }
    if logs.is_empty() {
        let first = others.iter().find(|file| file.failure.is_some()).or(others.first());
        let first = first.ok_or("there is no file to import")?;
        let more = match others.len() - 1 {
            0 => String::new(),
            more => format!(" or {}", counted(more, "other file")),
        };
        let why = no_known_tool(first.failure.as_deref());
        return Err(format!("cannot import {}{more}: {why}", first.name));
    }
    let (mut errors, mut passed_over) = (Vec::new(), Vec::new());
    for NoTest { name, failure, is_blank } in others {
        // Slurm leaves an empty `.err` beside each good `.out`.
        let is_named_as_a_log = || logs.iter().any(|log| extension(&log.name) == extension(&name));
        let error = |why: &str| Check::error(format!("log/{name}"), format!("{name} {why}"));
        match failure {
            Some(failure) => errors.push(error(&format!("holds no result, and {failure}"))),
            None if is_blank && is_named_as_a_log() => {
                errors.push(error("is empty, so its test likely never began"))
            }
            None => passed_over.push(name),
        }
    }
    let mut run = assemble(logs, hints, started)?;
    let plan = &mut run.record.plan;
    plan.checks.extend(errors);
    if !passed_over.is_empty() {
        let (count, more) = (passed_over.len(), passed_over.len().saturating_sub(MAX_NAMED));
        passed_over.truncate(MAX_NAMED);
        passed_over.extend((more > 0).then(|| format!("and {more} more")));
        let (files, names) = (counted(count, "file"), passed_over.join(", "));
        plan.notes.insert(0, format!("passed over {files} of no known tool: {names}"));
    }
    Ok(run)
}

fn extension(name: &str) -> Option<&OsStr> {
    Path::new(name).extension()
}
