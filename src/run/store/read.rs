//! Reading a run's folder, finished or not.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{JUNIT, RECORD, RESULTS, at};
use crate::model::{Attempts, FORMAT_VERSION, Measurement, Run, RunRecord};

const POISONED: &str = "noting an error does not panic";

/// Where one attempt is in `results.jsonl`. They sort by job, and then as they were written.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    job: usize,
    number: usize,
    offset: u64,
    length: usize,
}

/// The folder of the run that `path` names, by itself or by one of its own files. `None` for any
/// other file, which may be a log that lies beside a run.
pub fn run_folder(path: &Path) -> Option<&Path> {
    if path.is_dir() || !path.exists() && path != Path::new("-") {
        return Some(path);
    }
    let is_own = [RECORD, RESULTS, JUNIT, "report.html"].iter().any(|name| path.ends_with(name));
    path.parent().filter(|folder| is_own && folder.join(RESULTS).exists())
}

fn folder_of(path: &Path) -> &Path {
    run_folder(path).unwrap_or(path)
}

fn wrong_line(path: &Path, number: usize, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{}:{number}: {why}", path.display()))
}

/// Checking the encoding once takes a tenth less time than leaving each string to the parser.
fn parse<T: DeserializeOwned>(text: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_str(str::from_utf8(text).map_err(io::Error::other)?)?)
}

/// `run.json` alone.
pub fn read_record(path: &Path) -> io::Result<RunRecord> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }

    let path = folder_of(path).join(RECORD);
    let text = at(&path, fs::read(&path))?;
    let record = parse::<RunRecord>(&text);
    // A newer run may not parse at all, and its version is then the cause to give.
    let version = match &record {
        Ok(record) => record.version,
        Err(_) => parse::<Versioned>(&text).map_or(FORMAT_VERSION, |own| own.version),
    };
    if version != FORMAT_VERSION {
        let why = format!(
            "the run is of format version {version}, and this benchplan reads version {FORMAT_VERSION}"
        );
        return at(&path, Err(io::Error::other(why)));
    }
    at(&path, record)
}

/// The run in the folder `path`.
pub fn read(path: &Path) -> io::Result<Run> {
    visit(path, Run::gather)
}

/// As `read`, reading a job's attempts only when they are asked for. If a line turns out to be
/// damaged, what `visitor` made of the others is dropped for the error.
pub fn visit<T>(path: &Path, visitor: impl FnOnce(RunRecord, Attempts) -> T) -> io::Result<T> {
    let (mut record, path) = (read_record(path)?, folder_of(path).join(RESULTS));
    let file = at(&path, File::open(&path))?;
    let lines = index(&file, &path, &mut record)?;

    let damaged = Mutex::new(BTreeMap::new());
    let read = |line: &Line| {
        let mut text = vec![0; line.length];
        let attempt = file.read_exact_at(&mut text, line.offset).and_then(|()| parse(&text));
        attempt.map_err(|error| damaged.lock().expect(POISONED).insert(line.number, error)).ok()
    };
    let made = visitor(record, &|job| {
        let own = &lines[lines.partition_point(|line| line.job < job)..];
        let own = &own[..own.iter().take_while(|line| line.job == job).count()];
        let mut attempts = Vec::with_capacity(own.len());
        attempts.extend(own.iter().filter_map(read));
        attempts
    });
    match damaged.into_inner().expect(POISONED).pop_first() {
        Some((number, error)) => Err(wrong_line(&path, number, error)),
        None => Ok(made),
    }
}

/// The lines that count, sorted.
fn index(file: &File, path: &Path, record: &mut RunRecord) -> io::Result<Vec<Line>> {
    let mut set_aside = record.attempts_set_aside();
    let positions: HashMap<&str, usize> =
        record.plan.jobs.iter().enumerate().map(|(at, job)| (&*job.id, at)).collect();
    let mut results = BufReader::with_capacity(1 << 16, file);
    let (mut lines, mut text, mut offset) = (Vec::new(), Vec::new(), 0);
    for number in 1.. {
        offset += text.len() as u64;
        text.clear();
        if at(path, results.read_until(b'\n', &mut text))? == 0 {
            break;
        } else if text.trim_ascii().is_empty() {
            continue;
        } else if !text.ends_with(b"\n") && serde_json::from_slice::<Measurement>(&text).is_err() {
            // The run died while writing it, so its job is unfinished.
            record.plan.notes.push(format!("line {number} of {RESULTS} is cut short"));
            break;
        }
        let id = job_of(&text).map_err(|error| wrong_line(path, number, error))?;
        match (set_aside.get_mut(&*id), positions.get(&*id)) {
            (Some(left @ 1..), _) => *left -= 1,
            (_, Some(&job)) => lines.push(Line { job, number, offset, length: text.len() }),
            (_, None) => {
                return Err(wrong_line(path, number, format!("{RECORD} has no job `{id}`")));
            }
        }
    }
    lines.sort_unstable();
    Ok(lines)
}

/// The id that a line is for. benchplan writes it first, which spares parsing the rest twice.
fn job_of(line: &[u8]) -> serde_json::Result<Cow<'_, str>> {
    let first = line.strip_prefix(br#"{"job":"#).map(serde_json::Deserializer::from_slice);
    match first.and_then(|mut first| <&str>::deserialize(&mut first).ok()) {
        Some(id) => Ok(id.into()),
        None => Ok(serde_json::from_slice::<Measurement>(line)?.job.to_string().into()),
    }
}
