//! `history`: when the figures changed over many runs.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rayon::prelude::*;

use super::{MISSED, PASSED, UNMEASURED, print};
use crate::evaluate::history::{
    DEFAULT_MIN_EFFECT, FigureCollector, HistoryAnalysis, UnreadableRun,
};
use crate::model::Verdict;
use crate::model::names::clip;
use crate::model::quantity::parse_percent;
use crate::report;
use crate::run::Failure;
use crate::run::store;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 no loss holds, 1 a loss still holds in the latest run, \
2 bad usage or no run could be read, 3 the latest run lacks figures or there are too few runs.")]
pub struct HistoryArgs {
    /// Runs, or folders of runs
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Only the runs that started on or after this date (UTC) or RFC 3339 time
    #[arg(long, value_name = "DATE", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// The smallest loss that fails. Default: 1%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_effect: Option<f64>,
    #[arg(long, value_enum, default_value_t)]
    format: HistoryFormat,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum HistoryFormat {
    #[default]
    Table,
    Json,
    Markdown,
    Html,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    (text.parse().or_else(|_| format!("{text}T00:00:00Z").parse()))
        .map_err(|_| "write a date like 2026-11-18, or a time like 2026-11-18T02:00:00Z")
}

pub fn main(args: HistoryArgs) -> Result<u8, Failure> {
    let folders = find_runs(&args.paths)?;
    let (collector, unreadable) = collect(&folders, args.since)?;
    let analysis = HistoryAnalysis::of(collector, args.min_effect.unwrap_or(DEFAULT_MIN_EFFECT));
    let by_name: HashMap<String, &PathBuf> =
        folders.iter().map(|folder| (folder.display().to_string(), folder)).collect();
    let history = analysis.history(unreadable, &|run| store::read_record(by_name.get(run)?).ok());

    let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    print(|out| match args.format {
        HistoryFormat::Table => report::history::table(&history, colour, out),
        HistoryFormat::Json => report::json(&history, out),
        HistoryFormat::Markdown => report::history::markdown(&history, out),
        HistoryFormat::Html => report::history::html(&history, out),
    })?;
    Ok(match history.verdict {
        Verdict::Pass => PASSED,
        Verdict::Fail => MISSED,
        Verdict::Error | Verdict::Skip => UNMEASURED,
    })
}

fn find_runs(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    // `nightly/*` also names whatever files lie beside the runs.
    let folders = paths.iter().filter_map(|path| store::run_folder(path));
    // The folder of a bare `run.json` is the empty path.
    let named =
        |folder: &Path| if folder == Path::new("") { ".".into() } else { folder.to_owned() };
    let runs =
        store::runs_under(&folders.map(named).collect::<Vec<_>>()).map_err(Failure::invalid)?;
    if runs.is_empty() {
        let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        return Err(Failure::invalid(format!(
            "there is no run in {}; `benchplan import` turns another tool's log into one",
            clip(&paths.join(", "), 300)
        )));
    }
    Ok(runs)
}

/// Reads a few runs at a time, in parallel, so that memory does not grow with their number.
fn collect(
    folders: &[PathBuf],
    since: Option<Timestamp>,
) -> Result<(FigureCollector, Vec<UnreadableRun>), Failure> {
    let (mut collector, mut unreadable) = (FigureCollector::default(), Vec::<UnreadableRun>::new());
    let mut has_runs = false;
    for batch in folders.chunks(4 * rayon::current_num_threads()) {
        let digest = |folder: &PathBuf| {
            store::visit_figures(folder, |record, attempts| {
                let started = record.started.parse::<Timestamp>().ok();
                if since.zip(started).is_some_and(|(since, started)| started < since) {
                    return None;
                }
                let mut digester = collector.digester(&folder.display().to_string(), &record);
                for (position, job) in record.plan.jobs.iter().enumerate() {
                    digester.add_job(job, &attempts(position));
                }
                Some(digester.finish())
            })
        };
        let digests: Vec<_> = batch.par_iter().with_max_len(1).map(digest).collect();
        for (folder, digest) in batch.iter().zip(digests) {
            match digest {
                Ok(digest) => {
                    unreadable.iter_mut().for_each(|earlier| earlier.is_last = false);
                    if let Some(digest) = digest {
                        collector.add(digest);
                        has_runs = true;
                    }
                }
                Err(error) => {
                    let run = folder.display().to_string().into();
                    unreadable.push(UnreadableRun {
                        run,
                        reason: error.to_string(),
                        is_last: true,
                    });
                }
            }
        }
    }
    match (unreadable.first(), since) {
        _ if has_runs => Ok((collector, unreadable)),
        (Some(first), None) => {
            Err(Failure::invalid(format!("no run can be read: {}", first.reason)))
        }
        _ => Err(Failure::invalid("no run that can be read started on or after --since")),
    }
}
