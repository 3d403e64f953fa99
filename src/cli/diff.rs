//! `diff`: regressions between runs.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::import::HintArgs;
use super::{MISSED, PASSED, UNMEASURED, print};
use crate::evaluate;
use crate::evaluate::compare::diff::{Diff, Lineup};
use crate::model::quantity::parse_percent;
use crate::model::{Attempts, DiffRules, IfInconclusive, RunRecord, Side, Verdict};
use crate::report;
use crate::run::Failure;
use crate::run::store;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 no regression, 1 a job regressed or broke, 2 bad usage or \
an invalid run, 3 a job is gone, the data cannot tell, or nothing was compared.")]
pub struct DiffArgs {
    /// The run, or another tool's log, to compare against
    #[arg(value_name = "BEFORE", requires = "second", conflicts_with_all = ["before", "after"])]
    #[arg(required_unless_present_any = ["before", "after"])]
    first: Option<PathBuf>,
    /// The run to judge
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// In place of BEFORE: one or more runs
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// In place of AFTER: one or more runs
    #[arg(long, value_name = "RUN", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,
    #[command(flatten)]
    judging: JudgingArgs,
}

/// The flags that `diff` and `ab` share.
#[derive(clap::Args)]
pub struct JudgingArgs {
    /// The smallest change that counts. Default: 1%
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    min_effect: Option<f64>,
    /// Call a job the same only if a loss of this much is ruled out. Default: 9% over the minimum effect
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    resolution: Option<f64>,
    /// With `pass`, inconclusive jobs are shown and do not change the exit status. Default: error
    #[arg(long, value_enum, value_name = "VERDICT")]
    inconclusive: Option<InconclusiveFlag>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: DiffFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum InconclusiveFlag {
    Error,
    Pass,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum DiffFormat {
    #[default]
    Table,
    Json,
    Markdown,
    Junit,
    Html,
}

pub fn main(args: DiffArgs) -> Result<u8, Failure> {
    let side =
        |one: Option<PathBuf>, several: Vec<PathBuf>| one.into_iter().chain(several).collect();
    args.judging.print_diff([side(args.first, args.before), side(args.second, args.after)])
}

impl JudgingArgs {
    /// `usual`, with what the flags change.
    pub fn rules(&self, usual: DiffRules) -> Result<DiffRules, Failure> {
        let with_min_effect = self.min_effect.map(DiffRules::usual_resolution);
        let rules = DiffRules {
            min_effect: self.min_effect.unwrap_or(usual.min_effect),
            resolution: self.resolution.or(with_min_effect).unwrap_or(usual.resolution),
            inconclusive: match self.inconclusive {
                Some(InconclusiveFlag::Error) => IfInconclusive::Error,
                Some(InconclusiveFlag::Pass) => IfInconclusive::Pass,
                None => usual.inconclusive,
            },
        };
        if rules.resolution < rules.min_effect {
            return Err(Failure::invalid("--resolution cannot be less than the minimum effect"));
        }
        Ok(rules)
    }

    /// Compares the runs before with the runs after, and gives the exit status.
    pub fn print_diff(&self, sides: [Vec<PathBuf>; 2]) -> Result<u8, Failure> {
        let (mut lineup, mut seen) = (Lineup::new(evaluate::judge_job), HashSet::new());
        for (side, paths) in Side::BOTH.into_iter().zip(sides) {
            for_each_run(&paths, &mut seen, |name, record, attempts| {
                lineup.add(side, name, record, attempts)
            })?;
        }
        let rules =
            self.rules(lineup.pairing().map_or_else(DiffRules::default, |own| own.rules))?;
        // The process ends next, and freeing a million jobs would take seconds.
        let diff = std::mem::ManuallyDrop::new(Diff::of(lineup, rules));
        let colour = io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        print(|out| match self.format {
            DiffFormat::Table => report::diff::table(&diff, colour, out),
            DiffFormat::Json => report::json(&*diff, out),
            DiffFormat::Markdown => report::diff::markdown(&diff, out),
            DiffFormat::Junit => report::diff::junit(&diff, out),
            DiffFormat::Html => report::diff::html(&diff, out),
        })?;
        Ok(match diff.verdict {
            Verdict::Pass => PASSED,
            Verdict::Fail => MISSED,
            Verdict::Error | Verdict::Skip => UNMEASURED,
        })
    }
}

/// Reads runs one at a time, taking any other file for a tool's log. `seen` holds those read so
/// far: a run that is named twice would count as two that agree.
pub fn for_each_run(
    paths: &[PathBuf],
    seen: &mut HashSet<PathBuf>,
    mut visit: impl FnMut(&str, RunRecord, Attempts),
) -> Result<(), Failure> {
    for path in paths {
        let (name, folder) = (path.display().to_string(), super::log_files::stored_run(path));
        // The folder of a bare `run.json` is the empty path.
        let location = Path::new(".").join(folder.unwrap_or(path));
        if !seen.insert(location.canonicalize().unwrap_or(location)) {
            return Err(Failure::invalid(format!("the run {name} is named twice")));
        }
        if folder.is_some() {
            store::visit(path, |record, attempts| visit(&name, record, attempts))
                .map_err(Failure::invalid)?;
        } else {
            let run = no_hints().read(std::slice::from_ref(path))?;
            run.visit(|record, attempts| visit(&name, record, attempts));
        }
    }
    Ok(())
}

/// What `import` has when it is given no flags.
fn no_hints() -> HintArgs {
    use clap::{Args, FromArgMatches};

    let matches = HintArgs::augment_args(clap::Command::new("import")).get_matches_from(["import"]);
    HintArgs::from_arg_matches(&matches).expect("every flag is optional")
}
