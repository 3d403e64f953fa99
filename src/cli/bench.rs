//! `bench ENGINE`: a subcommand for each engine of the catalog, with a flag for each parameter.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, Subcommand};

use super::run_args::RunArgs;
use super::shared_args::FilterArgs;
use crate::catalog::{self, ENGINES, Engine, Kind, Param};
use crate::run::Flags;

const AFTER_HELP: &str = "Several values make a matrix: --op read,write. Sizes and counts take ranges: \
1K..1G doubles, 1K..1G:x4 multiplies, 1M..8M:+1M adds.";

pub struct BenchArgs {
    pub flags: Flags,
    pub common: CommonArgs,
    /// The words after `benchplan` that ask for the same jobs.
    pub words: Vec<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Options for any engine")]
pub struct CommonArgs {
    /// Write these flags as a plan file, and run nothing
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// Judge the results by this file's limits
    #[arg(long, value_name = "FILE")]
    pub baseline: Vec<String>,
    /// Add to the workers' environment
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// For each job
    #[arg(long, value_name = "TIME")]
    timeout: Option<String>,
    #[command(flatten)]
    pub filters: FilterArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

fn flag(param: &Param) -> Arg {
    let default = param.default.map_or(String::new(), |default| format!(" [default: {default}]"));
    let arg = Arg::new(param.name).action(ArgAction::Append).value_name("VALUE").help(format!(
        "{} [{}]{default}",
        param.help(),
        param.kind.takes()
    ));
    let long = |arg: Arg| {
        if param.name.contains('_') {
            arg.long(param.name.replace('_', "-")).alias(param.name)
        } else {
            arg.long(param.name)
        }
    };
    match param.kind {
        Kind::Words => arg.num_args(1..).last(true).value_name("WORD"),
        Kind::Flag => long(arg).num_args(0..=1).default_missing_value("true"),
        // An advanced TransferBench line begins with a minus sign.
        Kind::Lines { .. } => long(arg).allow_hyphen_values(true),
        _ => long(arg),
    }
}

fn subcommand(engine: &Engine) -> clap::Command {
    let command = clap::Command::new(engine.name).args(engine.params().map(flag));
    CommonArgs::augment_args(command).about(engine.summary).after_help(AFTER_HELP)
}

impl Subcommand for BenchArgs {
    fn augment_subcommands(command: clap::Command) -> clap::Command {
        command.subcommands(ENGINES.map(subcommand))
    }

    fn augment_subcommands_for_update(command: clap::Command) -> clap::Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        catalog::engine(name).is_ok()
    }
}

impl FromArgMatches for BenchArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let invalid = |why: String| clap::Error::raw(ErrorKind::InvalidValue, why);
        let (name, matches) =
            matches.subcommand().ok_or_else(|| invalid("name an engine".into()))?;
        let (engine, common) =
            (catalog::engine(name).map_err(invalid)?, CommonArgs::from_arg_matches(matches)?);
        let (mut flags, mut words) =
            (Flags::new(engine), vec!["bench".to_owned(), name.to_owned()]);
        // In the order typed, which is the order of the matrix's axes.
        let mut given: Vec<&Param> =
            engine.params().filter(|param| matches.contains_id(param.name)).collect();
        given.sort_by_key(|param| matches.index_of(param.name));
        for param in given {
            for text in matches.get_many::<String>(param.name).into_iter().flatten() {
                flags.add(param.name, text).map_err(invalid)?;
                if !matches!(param.kind, Kind::Words) {
                    words.push(format!("--{}={text}", param.name.replace('_', "-")));
                }
            }
        }
        for pair in &common.env {
            let (name, value) = pair
                .split_once('=')
                .ok_or_else(|| invalid(format!("--env {pair}: write it as NAME=VALUE")))?;
            flags.env.push((name.into(), value.into()));
            words.push(format!("--env={pair}"));
        }
        flags.timeout = common.timeout.clone();
        words.extend(common.timeout.iter().map(|timeout| format!("--timeout={timeout}")));
        words.extend(
            common.baseline.iter().flat_map(|path| ["--baseline".to_owned(), path.clone()]),
        );
        if !flags.command.is_empty() {
            words.extend(["--".to_owned()].into_iter().chain(flags.command.clone()));
        }
        Ok(Self { flags, common, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
