//! `baseline`: limits from good runs.

use std::io;
use std::path::PathBuf;

use super::diff::for_each_run;
use super::print;
use super::progress::say;
use crate::evaluate;
use crate::evaluate::compare::baseline::Survey;
use crate::model::names::counted;
use crate::report::text::one_line;
use crate::run::Failure;

/// The file lists them all.
const MAX_SAID: usize = 10;
/// Many more would pass the limit on the size of a YAML document, and could not be read back.
const MAX_ENTRIES: usize = 5000;

#[derive(clap::Args)]
pub struct Args {
    /// The runs' folders, or other tools' logs
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The baseline's name
    #[arg(long, default_value = "derived", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
}

pub fn main(args: Args) -> Result<u8, Failure> {
    let mut survey = Survey::new(evaluate::judge_job);
    for_each_run(&args.runs, &mut Default::default(), |name, record, attempts| {
        survey.add(name, &record, (0..record.plan.jobs.len()).map(attempts))
    })?;
    let baseline = survey.finish();
    for what in baseline.left_out.iter().take(MAX_SAID) {
        say(format!("left out: {}", one_line(what)));
    }
    if let more @ 1.. = baseline.left_out.len().saturating_sub(MAX_SAID) {
        say(format!("left out: {more} more"));
    }
    for what in baseline.loose.iter().take(MAX_SAID) {
        say(format!("warning: {}", one_line(what)));
    }
    if baseline.missed_limits > 0 {
        let jobs = counted(baseline.missed_limits, "job");
        say(format!("warning: {jobs} missed the limits of their own run; are these good runs?"));
    }
    match baseline.entries() {
        0 => Err(io::Error::other("no job has a sound figure to derive a limit from").into()),
        count if count > MAX_ENTRIES => Err(Failure::invalid(format!(
            "the runs have {count} different tests, and a baseline holds at most {MAX_ENTRIES}; \
             derive one from each of several smaller runs"
        ))),
        _ => print(|out| baseline.write(&args.name, out)),
    }
}
