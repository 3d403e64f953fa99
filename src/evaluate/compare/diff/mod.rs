//! What changed between the runs before and the runs after.

mod context;
mod lineup;
#[cfg(test)]
mod tests;
mod verdict;
mod weigh;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

pub use lineup::{Lineup, Side};

use crate::model::names::counted;
use crate::model::{Dimension, FORMAT_VERSION, Params, Text, Verdict};

/// Both are shares of the figure before.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rules {
    /// A smaller change is none.
    pub min_effect: f64,
    /// A job is the same only if the data rules out a loss of this much.
    pub resolution: f64,
}

impl Rules {
    pub fn new(min_effect: Option<f64>, resolution: Option<f64>) -> Self {
        let min_effect = min_effect.unwrap_or(0.01);
        Self { min_effect, resolution: resolution.unwrap_or((min_effect * 100.0 + 9.0) / 100.0) }
    }
}

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Regressed,
    Broken,
    Removed,
    Inconclusive,
    Improved,
    Added,
    Same,
}

impl Change {
    pub const ALL: [Self; 7] = [
        Self::Regressed,
        Self::Broken,
        Self::Removed,
        Self::Inconclusive,
        Self::Improved,
        Self::Added,
        Self::Same,
    ];

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Regressed | Self::Broken => Verdict::Fail,
            Self::Removed | Self::Inconclusive => Verdict::Error,
            Self::Improved | Self::Added | Self::Same => Verdict::Pass,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The JSON that `diff` prints. Figures are in base units.
#[derive(Debug, Serialize)]
pub struct Diff {
    pub version: u32,
    /// `pass`, `fail` or `error`.
    pub verdict: Verdict,
    #[serde(flatten)]
    pub rules: Rules,
    pub before: Vec<Source>,
    pub after: Vec<Source>,
    pub summary: BTreeMap<Change, usize>,
    pub notes: Vec<String>,
    /// What else changed.
    pub differences: Vec<Difference>,
    pub jobs: Vec<JobDiff>,
}

/// One run.
#[derive(Debug, Serialize)]
pub struct Source {
    pub run: String,
    pub plan: String,
    pub started: String,
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Difference {
    pub what: String,
    /// Null where it was not set, or not recorded.
    pub before: Option<String>,
    pub after: Option<String>,
    /// The hosts or jobs, where it is not the whole run.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct JobDiff {
    /// As the runs after have it, if they do.
    pub id: Text,
    /// Where the job that it was lined up with had another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_id: Option<Text>,
    pub suite: Text,
    pub engine: Text,
    pub params: Params,
    pub hosts: Arc<[String]>,
    pub change: Change,
    pub reason: String,
    /// The one that decided `change` is first.
    #[serde(serialize_with = "by_name")]
    pub metrics: Vec<Shift>,
    /// Parameters and settings that were not the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<Difference>,
}

/// One metric of one job, before and after.
#[derive(Clone, Debug, Serialize)]
pub struct Shift {
    #[serde(skip)]
    pub metric: Text,
    pub change: Change,
    pub before: f64,
    pub after: f64,
    pub unit: Dimension,
    /// After less before, as a share of before.
    pub shift: f64,
    /// `shift`, signed so that above zero is worse.
    #[serde(skip)]
    pub loss: f64,
    /// Half the width of the 95% interval of `shift`, where noise was measured.
    pub uncertainty: Option<f64>,
    /// The largest shift that is put down to noise, allowing for the number of comparisons.
    pub noise: Option<f64>,
    pub noise_from: NoiseFrom,
    /// Measurements before and after.
    pub samples: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoiseFrom {
    /// The spread between runs.
    Runs,
    /// The spread between attempts, each in fresh workers.
    Repeats,
    /// There is one measurement a side, so it is what such a path usually has.
    Assumed,
    /// There is one bare figure a side, so the minimum effect alone decides.
    None,
}

fn by_name<S: Serializer>(shifts: &[Shift], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(shifts.iter().map(|shift| (&shift.metric, shift)))
}

/// "-2.1% ±0.3%".
impl fmt::Display for Shift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:+.1}%", self.shift * 100.0)?;
        self.uncertainty.map_or(Ok(()), |share| write!(f, " ±{:.1}%", share * 100.0))
    }
}

impl Difference {
    pub fn values(&self) -> [&str; 2] {
        [&self.before, &self.after].map(|value| value.as_deref().unwrap_or("(none)"))
    }
}

/// "driver: 570.86 -> 580.95 (node01)".
impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = self.values();
        write!(f, "{}: {before} -> {after}", self.what)?;
        self.place.as_ref().map_or(Ok(()), |place| write!(f, " ({place})"))
    }
}

/// Why a diff in which nothing regressed is still no pass.
pub const NOTHING_COMPARED: &str = "no job was measured on both sides, so nothing was compared";

impl Diff {
    pub fn of(lineup: Lineup, rules: Rules) -> Self {
        let lineup::Lined { rows, sources: [before, after], mut differences, mut notes } =
            lineup.finish();
        let shifts = weigh::weigh(&rows, rules);
        let jobs: Vec<JobDiff> = std::iter::zip(rows, shifts)
            .filter_map(|(row, shifts)| verdict::of_job(row, shifts, rules))
            .collect();
        differences.extend(context::of_jobs(&jobs));
        notes.extend(verdict::notes(&jobs, rules));
        let count = |change: Change| jobs.iter().filter(|job| job.change == change).count();
        let mut diff = Self {
            version: FORMAT_VERSION,
            verdict: jobs.iter().map(|job| job.change.verdict()).max().unwrap_or(Verdict::Error),
            summary: Change::ALL.map(|change| (change, count(change))).into(),
            rules,
            before,
            after,
            notes,
            differences,
            jobs,
        };
        if diff.compared_nothing() {
            diff.verdict = diff.verdict.max(Verdict::Error);
            diff.notes.push(NOTHING_COMPARED.into());
        }
        diff
    }

    pub fn compared_nothing(&self) -> bool {
        self.jobs.iter().all(|job| job.metrics.is_empty())
    }

    /// The outcome in a few words.
    pub fn headline(&self) -> &'static str {
        match self.verdict {
            Verdict::Fail => "Regression",
            Verdict::Pass => "No regression",
            Verdict::Error | Verdict::Skip => "Cannot tell",
        }
    }

    /// "20 jobs: 2 regressed, 18 same".
    pub fn totals(&self) -> String {
        let counts = self.summary.iter().filter(|(_, count)| **count > 0);
        let counts: Vec<String> =
            counts.map(|(change, count)| format!("{count} {change}")).collect();
        match counts.is_empty() {
            true => "no job".into(),
            false => format!("{}: {}", counted(self.jobs.len(), "job"), counts.join(", ")),
        }
    }

    /// The jobs by their change, and within one change by their loss, largest first.
    pub fn worst_first(&self) -> Vec<&JobDiff> {
        let size = |job: &JobDiff| match job.change {
            Change::Same => 0.0,
            _ => job.metrics.first().map_or(0.0, |shift| shift.loss.abs()),
        };
        let mut jobs: Vec<&JobDiff> = self.jobs.iter().collect();
        jobs.sort_by(|a, b| a.change.cmp(&b.change).then(size(b).total_cmp(&size(a))));
        jobs
    }
}
