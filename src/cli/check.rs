//! `check`: plans and baselines, with no hardware.

use serde_json::json;

use super::progress::say;
use super::shared_args::PlainFormat;
use super::{INVALID, PASSED, print};
use crate::model::names::counted;
use crate::plan::{self, Problem, Problems};
use crate::report::{self, text::printable};
use crate::run::Failure;

/// The JSON has them all.
const MAX_WARNINGS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// Paths, or names of built-in plans
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Replace a variable of each plan
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,
}

struct Checked {
    file: String,
    /// "plan" or "baseline".
    kind: Result<&'static str, Problems>,
    warnings: Vec<Problem>,
}

pub fn main(CheckArgs { files, set, format }: CheckArgs) -> Result<u8, Failure> {
    let check = |file: String| {
        let kind = plan::check(&file, &set);
        let warnings = if kind.is_ok() { plan::lint::warnings(&file, &set) } else { Vec::new() };
        Checked { file, kind, warnings }
    };
    let all: Vec<Checked> = files.into_iter().map(check).collect();
    for checked in &all {
        let errors = checked.kind.as_ref().err().map(Problems::to_string);
        let warnings = checked.warnings.iter().take(MAX_WARNINGS_SHOWN).map(Problem::as_warning);
        errors.into_iter().chain(warnings).for_each(|text| say(printable(&(text + "\n"))));
    }
    print(|out| match format {
        PlainFormat::Table => {
            all.iter().filter_map(Checked::line).try_for_each(|line| writeln!(out, "{line}"))
        }
        PlainFormat::Json => report::json(
            &json!({ "files": all.iter().map(Checked::json).collect::<Vec<_>>() }),
            out,
        ),
    })?;
    Ok(if all.iter().all(|checked| checked.kind.is_ok()) { PASSED } else { INVALID })
}

impl Checked {
    fn line(&self) -> Option<String> {
        let warnings = match self.warnings.len() {
            0 => String::new(),
            count => format!(", with {}", counted(count, "warning")),
        };
        Some(format!("{}: a valid {}{warnings}", printable(&self.file), self.kind.as_ref().ok()?))
    }

    fn json(&self) -> serde_json::Value {
        let listed = |problems: &[Problem]| {
            let one = |problem: &Problem| {
                let place = problem.span.as_ref().map(|span| span.place());
                json!({ "message": problem.message, "place": place })
            };
            problems.iter().map(one).collect::<Vec<_>>()
        };
        json!({
            "file": self.file,
            "valid": self.kind.is_ok(),
            "kind": self.kind.as_ref().ok(),
            "problems": listed(self.kind.as_ref().err().map_or(&[], |problems| &problems.0)),
            "warnings": listed(&self.warnings),
        })
    }
}
