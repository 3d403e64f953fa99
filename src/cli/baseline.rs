//! `baseline`: limits from good runs.

use std::io;
use std::path::PathBuf;

use super::diff::for_each_run;
use super::print;
use super::progress::say;
use crate::evaluate::baseline::Survey;
use crate::model::names::counted;
use crate::report::text::one_line;
use crate::run::Failure;
use crate::run::store;

/// Lines of each kind on standard error. The file has the rest.
const MAX_PRINTED: usize = 10;
/// Many more would exceed the limit on the size of a YAML document, and could not be read back.
const MAX_ENTRIES: usize = 5000;

#[derive(clap::Args)]
pub struct BaselineArgs {
    /// Runs, folders of runs, or other tools' logs
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The baseline's name
    #[arg(long, default_value = "derived", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

pub fn main(args: BaselineArgs) -> Result<u8, Failure> {
    let mut survey = Survey::default();
    for_each_run(
        &with_runs_of_folders(args.runs)?,
        &mut Default::default(),
        |name, record, attempts| {
            survey.add(name, &record, (0..record.plan.jobs.len()).map(attempts))
        },
    )?;
    let baseline = survey.finish();
    for what in baseline.left_out.iter().take(MAX_PRINTED) {
        say(format!("left out: {}", one_line(what)));
    }
    if let more @ 1.. = baseline.left_out.len().saturating_sub(MAX_PRINTED) {
        say(format!("left out: {more} more"));
    }
    for what in baseline.warnings.iter().take(MAX_PRINTED) {
        say(format!("warning: {}", one_line(what)));
    }
    if baseline.missed_limits > 0 {
        let jobs = counted(baseline.missed_limits, "job");
        say(format!("warning: {jobs} missed the limits of their own run; are these good runs?"));
    }
    match baseline.entry_count() {
        0 => Err(io::Error::other("no job has a sound figure to derive a limit from").into()),
        count if count > MAX_ENTRIES => Err(Failure::invalid(format!(
            "the runs have {count} different tests, and a baseline holds at most {MAX_ENTRIES}; \
             derive one from each of several smaller runs"
        ))),
        _ => print(|out| baseline.write(&args.name, out)),
    }
}

/// Replaces each folder of runs by its runs. A path that holds none stays, and is reported as such.
fn with_runs_of_folders(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>, Failure> {
    let mut all = Vec::new();
    for path in paths {
        let runs = match path.is_dir() {
            true => store::runs_under(std::slice::from_ref(&path)).map_err(Failure::invalid)?,
            false => Vec::new(),
        };
        all.extend(if runs.is_empty() { vec![path] } else { runs });
    }
    Ok(all)
}
