//! What changed between the runs before and the runs after.

mod gathered;
mod lineup;
mod outcome;
mod paired;
mod settings;
#[cfg(test)]
mod tests;
mod verdict;
mod weigh;

use std::collections::BTreeMap;

use serde::Serialize;

pub use lineup::Lineup;
#[cfg(test)]
pub use outcome::NoiseFrom;
pub use outcome::{Certainty, ComparedRun, JobChange, JobDiff, Shift};

use super::setup::SetupChange;
use crate::model::names::counted;
use crate::model::{DiffRules, FORMAT_VERSION, Verdict};

/// The JSON that `diff` prints. Figures are in base units.
#[derive(Debug, Serialize)]
pub struct Diff {
    pub version: u32,
    /// `pass`, `fail` or `error`.
    pub verdict: Verdict,
    #[serde(flatten)]
    pub rules: DiffRules,
    pub before: Vec<ComparedRun>,
    pub after: Vec<ComparedRun>,
    pub summary: BTreeMap<JobChange, usize>,
    pub notes: Vec<String>,
    /// What else changed.
    pub differences: Vec<SetupChange>,
    pub jobs: Vec<JobDiff>,
    /// Why it is no pass, whatever its jobs say. It is also the last of the notes.
    #[serde(skip)]
    pub missing_evidence: Option<&'static str>,
}

impl Diff {
    pub fn of(lineup: Lineup, rules: DiffRules) -> Self {
        let is_paired = lineup.pairing().is_some();
        let lineup::Lined { rows, runs: [before, after], mut differences, mut notes, is_cut_short } =
            lineup.finish();
        let shifts =
            if is_paired { paired::weigh(&rows, rules) } else { weigh::weigh(&rows, rules) };
        differences.extend(settings::changes_of_all(&rows));
        let jobs: Vec<JobDiff> = std::iter::zip(rows, shifts)
            .filter_map(|(row, shifts)| verdict::of_job(row, shifts, rules))
            .collect();
        notes.extend(verdict::notes(&jobs, rules));
        let missing_evidence = if is_cut_short {
            Some("`ab` was stopped before it had finished, so this is no pass")
        } else if !jobs.iter().any(JobDiff::was_compared) {
            Some("no job has a sound figure on both sides, so nothing was compared")
        } else {
            None
        };
        notes.extend(missing_evidence.map(Into::into));
        let count = |change: JobChange| jobs.iter().filter(|job| job.change == change).count();
        let at_best = if missing_evidence.is_some() { Verdict::Error } else { Verdict::Pass };
        Self {
            version: FORMAT_VERSION,
            verdict: jobs.iter().map(|job| job.change.verdict(rules)).fold(at_best, Verdict::max),
            summary: JobChange::ALL.map(|change| (change, count(change))).into(),
            rules,
            before,
            after,
            notes,
            differences,
            jobs,
            missing_evidence,
        }
    }

    /// The outcome in a few words.
    pub fn headline(&self) -> &'static str {
        match self.verdict {
            Verdict::Fail => "Regression",
            Verdict::Pass => "No regression",
            Verdict::Error | Verdict::Skip => "Cannot tell",
        }
    }

    /// "20 jobs: 2 regressed, 18 same; 1 crossed a limit".
    pub fn totals(&self) -> String {
        if self.jobs.is_empty() {
            return "no job".into();
        }
        let counts = self.summary.iter().filter(|(_, count)| **count > 0);
        let counts: Vec<String> =
            counts.map(|(change, count)| format!("{count} {change}")).collect();
        let crossed = match self.jobs.iter().filter(|job| job.crossed_limit.is_some()).count() {
            0 => String::new(),
            count => format!("; {count} crossed a limit"),
        };
        format!("{}: {}{crossed}", counted(self.jobs.len(), "job"), counts.join(", "))
    }

    /// The jobs by their change, and within one change by their loss, largest first.
    pub fn worst_first(&self) -> Vec<&JobDiff> {
        let size = |job: &JobDiff| match job.change {
            JobChange::Same => 0.0,
            _ => job.metrics.first().map_or(0.0, |shift| shift.loss.abs()),
        };
        let mut jobs: Vec<&JobDiff> = self.jobs.iter().collect();
        jobs.sort_by(|a, b| a.change.cmp(&b.change).then(size(b).total_cmp(&size(a))));
        jobs
    }
}
