//! What a diff says of one job, and of one of its metrics.

use std::fmt;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::evaluate::compare::setup::SetupChange;
use crate::model::{DiffRules, Dimension, IfInconclusive, JobId, Notation, Params, Text, Verdict};

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobChange {
    Regressed,
    Broken,
    Removed,
    Inconclusive,
    Improved,
    Added,
    /// Its figures are marked as measuring something else, such as a cache.
    Ignored,
    Same,
}

impl JobChange {
    pub const ALL: [Self; 8] = [
        Self::Regressed,
        Self::Broken,
        Self::Removed,
        Self::Inconclusive,
        Self::Improved,
        Self::Added,
        Self::Ignored,
        Self::Same,
    ];

    pub fn verdict(self, rules: DiffRules) -> Verdict {
        match self {
            Self::Regressed | Self::Broken => Verdict::Fail,
            Self::Inconclusive if rules.inconclusive == IfInconclusive::Pass => Verdict::Pass,
            Self::Removed | Self::Inconclusive => Verdict::Error,
            Self::Improved | Self::Added | Self::Ignored | Self::Same => Verdict::Pass,
        }
    }
}

impl fmt::Display for JobChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// One run.
#[derive(Debug, Serialize)]
pub struct ComparedRun {
    pub run: String,
    pub plan: String,
    pub started: String,
    pub commit: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct JobDiff {
    /// As the runs after have it, if they do.
    pub id: JobId,
    /// Where the job that it was lined up with had another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_id: Option<JobId>,
    pub suite: Text,
    pub engine: Text,
    pub params: Params,
    pub hosts: Arc<[String]>,
    /// The host of each node of the run that `id` is from.
    #[serde(skip)]
    pub run_hosts: Arc<[String]>,
    pub change: JobChange,
    pub reason: String,
    /// The one that decided `change` is first.
    #[serde(serialize_with = "by_name")]
    pub metrics: Vec<Shift>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crossed_limit: Option<Box<CrossedLimit>>,
    /// Parameters and settings that were not the same.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<SetupChange>,
}

impl JobDiff {
    /// Whether figures of the two sides were weighed against each other.
    pub fn was_compared(&self) -> bool {
        self.metrics.iter().any(|shift| shift.change != JobChange::Ignored)
    }

    /// Whether `ab` is to measure it again, to have `min_pairs` pairs and be as certain as `wanted`.
    pub fn needs_pairs(&self, min_pairs: u32, wanted: Certainty) -> bool {
        let lacks_pairs = self.metrics.iter().any(|shift| shift.samples[0] < min_pairs as usize);
        let is_uncertain = self.metrics.iter().any(|shift| shift.certainty < wanted);
        // One metric that has regressed decides the job.
        self.was_compared() && (lacks_pairs || is_uncertain && self.change > JobChange::Removed)
    }
}

/// A limit that the job met on one side and missed on the other.
#[derive(Debug, Serialize)]
pub struct CrossedLimit {
    /// "bandwidth >= 50 GB/s".
    pub limit: Text,
    /// Whether the side after is the one that misses it.
    pub missed: bool,
    /// The figure that missed it, for a reader.
    #[serde(skip)]
    pub figure: String,
}

/// One metric of one job, before and after.
#[derive(Clone, Debug, Serialize)]
pub struct Shift {
    #[serde(skip)]
    pub metric: Text,
    pub change: JobChange,
    pub before: f64,
    pub after: f64,
    pub unit: Dimension,
    #[serde(skip)]
    pub notation: Notation,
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
    /// For pairs: the smallest loss that they rule out. Below zero, it is a gain that they show.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_ruled_out: Option<f64>,
    /// Measurements before and after.
    pub samples: [usize; 2],
    #[serde(skip)]
    pub certainty: Certainty,
    /// The metric has a worse side.
    #[serde(skip)]
    pub has_direction: bool,
}

/// What more pairs could still tell. The least certain is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// A loss of the resolution is not ruled out, or the pairs lean towards a change.
    Open,
    /// It is the same, though a loss between the minimum effect and the resolution could hide.
    Coarse,
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoiseFrom {
    /// The differences within pairs of measurements that `ab` took by turns.
    Pairs,
    /// The spread between runs.
    Runs,
    /// The spread between attempts, each in fresh workers.
    Repeats,
    /// There is one measurement a side, so it is what such a path usually has.
    Assumed,
    /// There is one bare figure a side, which can prove only a large change.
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
