//! Reading a run's folder, finished or not.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::figures::parse_figures;
use super::files::{HTML, JUNIT, RECORD, RESULTS, at};
use super::upgrade;
use crate::model::{Attempts, Check, FORMAT_VERSION, Measurement, Run, RunRecord, hostlist};

/// Where one attempt is in `results.jsonl`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResultLine {
    pub number: usize,
    pub offset: u64,
    pub length: usize,
}

#[derive(Default)]
struct ResultIndex {
    /// The lines that count, each with its job's index. They are sorted by job, and then as they
    /// were written.
    lines: Vec<(usize, ResultLine)>,
    /// The lines that name no job of the run, each with what is wrong with it.
    strays: Vec<(ResultLine, String)>,
}

/// The folder of the run that `path` names, by itself or by one of its own files. `None` for any
/// other file, which may be a log that lies beside a run.
pub fn run_folder(path: &Path) -> Option<&Path> {
    if path.is_dir() || !path.exists() && path != Path::new("-") {
        return Some(path);
    }
    let is_own = [RECORD, RESULTS, JUNIT, HTML].iter().any(|name| path.ends_with(name));
    path.parent().filter(|folder| is_own && folder.join(RESULTS).exists())
}

pub fn holds_a_run(folder: &Path) -> bool {
    [RECORD, RESULTS].iter().any(|name| folder.join(name).exists())
}

/// The folder of each run at or under `folders`, once, in the order of their paths. Links are
/// followed, but never in a circle, and hidden folders are passed over.
pub fn runs_under(folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let (mut runs, mut pending, mut seen) = (Vec::new(), folders.to_vec(), HashSet::new());
    while let Some(folder) = pending.pop() {
        if holds_a_run(&folder) {
            runs.push(folder);
        } else if seen.insert(at(&folder, folder.canonicalize())?) {
            for entry in at(&folder, fs::read_dir(&folder))? {
                let entry = at(&folder, entry)?;
                let name = entry.file_name();
                // Only root can read `lost+found`, which lies at the top of a volume.
                let is_hidden = name.as_encoded_bytes().starts_with(b".") || name == "lost+found";
                if !is_hidden && entry.path().is_dir() {
                    pending.push(entry.path());
                }
            }
        }
    }
    // Prefer a run's own name to a link such as `latest`.
    runs.sort_by_key(|run| run.is_symlink());
    runs.retain(|run| seen.insert(run.canonicalize().unwrap_or(run.clone())));
    runs.sort_by_cached_key(|run| hostlist::natural_order(&run.to_string_lossy()));
    Ok(runs)
}

fn folder_of(path: &Path) -> &Path {
    run_folder(path).unwrap_or(path)
}

fn damaged(line: &ResultLine, why: impl std::fmt::Display) -> String {
    format!("line {} of {RESULTS} is damaged: {why}", line.number)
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
    // A newer run may not parse at all, and its version is then the error to report.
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
    let mut record = at(&path, record)?;
    upgrade::add_missing_fields(&mut record);
    Ok(record)
}

/// The run in the folder `path`.
pub fn read(path: &Path) -> io::Result<Run> {
    visit(path, Run::gather)
}

/// As `read`, reading a job's attempts only when they are asked for. A damaged line is an error of
/// its job, or of the run if it names none.
pub fn visit<T>(path: &Path, visitor: impl FnOnce(RunRecord, Attempts) -> T) -> io::Result<T> {
    visit_with(path, parse, visitor)
}

/// As `visit`, but an attempt has only its figures and its error.
pub fn visit_figures<T>(
    path: &Path,
    visitor: impl FnOnce(RunRecord, Attempts) -> T,
) -> io::Result<T> {
    visit_with(path, parse_figures, visitor)
}

fn visit_with<T>(
    path: &Path,
    parse: fn(&[u8]) -> io::Result<Measurement>,
    visitor: impl FnOnce(RunRecord, Attempts) -> T,
) -> io::Result<T> {
    let (mut record, path) = (read_record(path)?, folder_of(path).join(RESULTS));
    let file = at(&path, File::open(&path))?;
    let ResultIndex { lines, strays } = index(&file, &path, &mut record)?;
    if let Some((line, why)) = strays.first() {
        let others = match strays.len() - 1 {
            0 => String::new(),
            more => format!("; so are {more} more"),
        };
        record.plan.checks.push(Check::error(RESULTS, damaged(line, why) + &others));
    }

    let set_aside = record.attempts_set_aside();
    let read = |(earlier, (_, line)): (u32, &(usize, ResultLine))| {
        let mut text = vec![0; line.length];
        let parsed = file.read_exact_at(&mut text, line.offset).and_then(|()| parse(&text));
        let mut attempt: Measurement = parsed.unwrap_or_else(|why| Measurement {
            error: Some(damaged(line, why).into()),
            ..Measurement::default()
        });
        // A gap in the attempt numbers is an error: the missing attempt might have decided the
        // verdict.
        let expected_number = set_aside.get(&attempt.job).unwrap_or(&0) + earlier + 1;
        if attempt.attempt > expected_number && attempt.error.is_none() {
            attempt.error =
                Some(format!("{RESULTS} lacks attempt {expected_number} of this job").into());
        }
        attempt
    };
    Ok(visitor(record, &|job| {
        let own = &lines[lines.partition_point(|(at, _)| *at < job)..];
        let own = &own[..own.iter().take_while(|(at, _)| *at == job).count()];
        let mut attempts = Vec::with_capacity(own.len());
        attempts.extend((0..).zip(own).map(&read));
        attempts
    }))
}

/// The lines of the run in `folder` that name none of its jobs.
pub fn stray_lines(folder: &Path) -> io::Result<Vec<ResultLine>> {
    let (mut record, path) = (read_record(folder)?, folder.join(RESULTS));
    let found = index(&at(&path, File::open(&path))?, &path, &mut record)?;
    Ok(found.strays.into_iter().map(|(line, _)| line).collect())
}

fn index(file: &File, path: &Path, record: &mut RunRecord) -> io::Result<ResultIndex> {
    let mut set_aside = record.attempts_set_aside();
    let positions: HashMap<&str, usize> =
        record.plan.jobs.iter().enumerate().map(|(at, job)| (&*job.id, at)).collect();
    let mut results = BufReader::with_capacity(1 << 16, file);
    let (mut found, mut text, mut offset) = (ResultIndex::default(), Vec::new(), 0);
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
        let line = ResultLine { number, offset, length: text.len() };
        match job_of(&text) {
            Ok(id) => match (set_aside.get_mut(&*id), positions.get(&*id)) {
                (Some(left @ 1..), _) => *left -= 1,
                (_, Some(&job)) => found.lines.push((job, line)),
                (_, None) => found.strays.push((line, format!("{RECORD} has no job `{id}`"))),
            },
            Err(why) => found.strays.push((line, why.to_string())),
        }
    }
    found.lines.sort_unstable();
    Ok(found)
}

/// The id that a line is for. benchplan writes it first, which spares parsing the rest twice.
fn job_of(line: &[u8]) -> serde_json::Result<Cow<'_, str>> {
    let first = line.strip_prefix(br#"{"job":"#).map(serde_json::Deserializer::from_slice);
    match first.and_then(|mut first| <&str>::deserialize(&mut first).ok()) {
        Some(id) => Ok(id.into()),
        None => Ok(serde_json::from_slice::<Measurement>(line)?.job.to_string().into()),
    }
}
