//! The command line, as typed.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

const AFTER_HELP: &str = "Exit status: 0 passed, 1 a limit or an expectation was missed or data was wrong, \
2 bad usage or an invalid file, 3 something could not be measured or no job ran, 130 interrupted.";

/// Runs test plans on GPU machines and judges their bandwidth against baselines.
#[derive(Parser)]
#[command(name = "benchplan", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Log launches, handshakes, workers and each job's phases on all nodes; -vv adds each exchange. Or set BENCHPLAN_LOG
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Debugging", display_order = usize::MAX)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Expand a plan, run its jobs, judge them and report
    Run(Box<super::run::Args>),
    /// Show the jobs, rounds, limits and skips of a plan on this machine, without running it
    Plan(super::plan::Args),
    /// Validate plans and baselines, touching no hardware
    Check(super::check::Args),
    /// Run one engine from flags, with no plan file
    #[command(subcommand)]
    Bench(super::bench::BenchArgs),
    /// Judge a stored run
    Report(super::report::Args),
    /// Find regressions between runs
    Diff(super::diff::DiffArgs),
    /// Run a plan on two versions by turns, until it is clear whether the second is slower
    Ab(Box<super::ab::AbArgs>),
    /// Find when, where and by how much the figures changed over many runs
    History(super::history::HistoryArgs),
    /// Derive a baseline file from good runs, or from one run of a fleet
    Baseline(super::baseline::BaselineArgs),
    /// Turn other tools' logs into a run
    Import(super::import::Args),
    /// Show the CPUs, PCIe tree, GPUs and NICs of this machine, or of a saved topology
    Topo(super::topo::Args),
    /// Check what would make a run fail or crawl, or explain a failed run's log
    Doctor(super::doctor::Args),
    /// Serve as a node of a run that was started with --launcher socket
    Join(super::hosts::JoinArgs),
    /// Copy a built-in plan, with the files that it uses, to edit
    Init {
        #[arg(default_value = "auto")]
        plan: String,
        /// The folder to copy into
        #[arg(long, value_name = "DIR", default_value = ".")]
        out: PathBuf,
    },
    /// List plans, engines, parameters, metrics, facts or findings
    List {
        /// One of those, or an engine's name. Default: plans and engines
        what: Option<String>,
        /// For parameters and metrics: only this engine's
        engine: Option<String>,
        #[arg(long, value_enum, default_value_t)]
        format: ListFormat,
    },
    /// Print a JSON Schema
    Schema {
        #[arg(value_enum, default_value_t)]
        of: SchemaOf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages
    #[command(hide = true)]
    Man {
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

#[derive(Args, Clone)]
pub struct PlanArgs {
    /// A path, or the name of a built-in plan. Default: auto
    pub plan: Option<String>,
    /// Replace a variable of the plan
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    #[command(flatten)]
    pub filters: FilterArgs,
    /// Only suites with one of these tags
    #[arg(long, value_name = "TAG")]
    pub tag: Vec<String>,
    #[command(flatten)]
    pub limits: LimitArgs,
}

impl PlanArgs {
    /// The flags that choose among the plan's jobs.
    pub fn selection(&self) -> Vec<String> {
        let flags =
            [("only", &self.filters.only), ("skip", &self.filters.skip), ("tag", &self.tag)];
        flags
            .into_iter()
            .flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")))
            .collect()
    }

    pub fn has_flags(&self) -> bool {
        !(self.set.is_empty() && self.selection().is_empty() && self.limits.baseline.is_empty())
            || self.limits.no_plan_limits
    }
}

#[derive(Args, Clone)]
pub struct FilterArgs {
    /// Only jobs whose id or suite matches one of these
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    /// Leave out jobs whose id or suite matches
    #[arg(long, value_name = "GLOB")]
    pub skip: Vec<String>,
}

#[derive(Args, Clone)]
pub struct LimitArgs {
    /// Add this file's limits to the plan's
    #[arg(long, value_name = "FILE")]
    pub baseline: Vec<String>,
    /// Drop the plan's own limits. Every report says so
    #[arg(long)]
    pub no_plan_limits: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum PlainFormat {
    #[default]
    Table,
    Json,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum ListFormat {
    #[default]
    Table,
    Json,
    Markdown,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum SchemaOf {
    #[default]
    Plan,
    Baseline,
    /// What `report --format json` prints
    #[value(alias = "report", alias = "result")]
    Results,
    /// A run's run.json
    Run,
    /// A line of a run's results.jsonl
    Measurement,
    /// What `history --format json` prints
    History,
}
