//! `report`: judging a stored run, or logs.

use std::path::PathBuf;

use super::format::{ReportFormat, print_report};
use super::import::HintArgs;
use super::shared_args::LimitArgs;
use super::{limit_words, run_command};
use crate::evaluate;
use crate::model::{Attempts, Report, Run, RunRecord, secrets};
use crate::plan::{Limits, Plan};
use crate::run::store;
use crate::run::{Failure, hold_to_plan, rejudge};

#[derive(clap::Args)]
pub struct ReportArgs {
    /// The run's folder, or logs that `import` reads, or a folder of them
    #[arg(value_name = "RUN", required = true)]
    paths: Vec<PathBuf>,
    /// Judge it by this plan's jobs, expectations and limits, in place of its own
    #[arg(long)]
    plan: Option<String>,
    /// Replace a variable of that plan
    #[arg(long, value_name = "NAME=VALUE", requires = "plan")]
    set: Vec<String>,
    #[command(flatten)]
    limits: LimitArgs,
    #[arg(long, value_enum, default_value_t)]
    format: ReportFormat,
    /// List every job in the table, also if the run is large
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    hints: HintArgs,
}

pub fn main(
    ReportArgs { paths, plan, set, limits, format, all, hints }: ReportArgs,
) -> Result<u8, Failure> {
    let judge = |record: RunRecord, attempts: Attempts| {
        judge(record, attempts, plan.as_deref(), &set, &limits)
    };
    let is_run = |path: &PathBuf| super::log_files::stored_run(path).is_some();
    let report = match &paths[..] {
        [path] if is_run(path) && path.exists() && !hints.is_empty() => {
            return Err(Failure::invalid(
                "the flags for what a log does not say go with logs, and this is a run; import the logs again",
            ));
        }
        [path] if is_run(path) => store::visit(path, judge).map_err(Failure::invalid)?,
        paths if paths.iter().any(|path| is_run(path) && path.exists()) => {
            return Err(Failure::invalid("give one run, or logs only"));
        }
        logs => hints.read(logs)?.visit(judge),
    };
    // The process ends next, and freeing a million jobs would take seconds.
    print_report(&std::mem::ManuallyDrop::new(report?), format, all)
}

fn judge(
    mut record: RunRecord,
    attempts: Attempts,
    plan: Option<&str>,
    set: &[String],
    flags: &LimitArgs,
) -> Result<Report, Failure> {
    let limits = Limits::open(&flags.baseline, flags.no_plan_limits)?;
    let is_imported = record.is_imported();
    if let Some(plan) = plan {
        let run = Run::gather(record, attempts);
        let mut run = hold_to_plan(run, &Plan::open(plan, set)?, &limits)?;
        if !is_imported {
            run.record.command = run_command(plan, set, flags)
                .iter()
                .map(|word| secrets::redact_word(word))
                .collect();
        }
        return Ok(evaluate::judge(&run));
    }
    limits.apply(&mut record.plan, &record.inventory)?;
    record.command = record.command_with(limit_words(flags));
    if is_imported {
        let mut run = Run::gather(record, attempts);
        rejudge::hold_to_peak(&mut run.record, &run.attempts);
        return Ok(evaluate::judge(&run));
    }
    Ok(evaluate::judge_as_read(record, attempts))
}
