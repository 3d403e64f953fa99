//! The flags that several commands take.

use clap::{Args, ValueEnum};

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
