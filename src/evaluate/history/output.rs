//! What `history` found, which is also the JSON that it prints.

use schemars::JsonSchema;
use serde::Serialize;

use crate::evaluate::compare::setup::SetupChange;
use crate::model::{Dimension, JobId, Text, Verdict};

/// The changes over a series of runs. Figures are in bytes, bytes a second and seconds.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct History {
    pub version: u32,
    /// `fail` if a loss holds, `error` if the latest run cannot be judged, and otherwise `pass`.
    pub verdict: Verdict,
    pub reason: String,
    /// The smallest loss that fails: 0.01 for 1%.
    pub min_effect: f64,
    /// In the order in which they started.
    pub runs: Vec<HistoryRun>,
    pub unreadable: Vec<UnreadableRun>,
    /// In the order of their runs.
    pub changes: Vec<HistoryChange>,
    /// The newest figure of each job that is still being measured, the worst first.
    pub latest: Vec<LatestFigure>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub trends: Vec<TestTrend>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HistoryRun {
    /// The path of its folder.
    pub run: Text,
    /// In RFC 3339.
    pub started: String,
    pub plan: String,
    pub commit: Option<String>,
    /// How many jobs gave a figure.
    pub measured: usize,
    /// How many jobs erred, had wrong data, did not finish, or have a damaged result.
    pub failed: usize,
}

/// A folder that was left out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct UnreadableRun {
    pub run: Text,
    pub reason: String,
    /// No run that could be read sorts after it by path, so it is likely the newest.
    pub is_last: bool,
}

/// A step or a drift, with all the jobs that it moved.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HistoryChange {
    pub kind: ChangeShape,
    pub state: ChangeState,
    /// The first run after a step, or the first run of a drift.
    pub run: Text,
    /// When that run started.
    pub started: String,
    /// The last run before it that measured these jobs.
    pub previous_run: Text,
    /// The last run of a drift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_run: Option<Text>,
    /// The run in which the last of the jobs was back at its level.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_run: Option<Text>,
    /// The hosts that the jobs have in common. The healthy end of a slow pair is not among them.
    pub hosts: Vec<Text>,
    /// The same hosts, each with the device that its jobs have in common, if there is one.
    pub parts: Vec<HostPart>,
    /// The jobs' ids in the first run after the change.
    pub jobs: Vec<JobId>,
    /// The shift of the median job: -0.075 for a figure that fell 7.5%.
    pub shift: f64,
    /// The metric of that job.
    pub metric: Text,
    /// The largest shift is first.
    pub figures: Vec<ChangedFigure>,
    /// What else changed between `previous_run` and `run`, or `end_run`, on these hosts.
    pub differences: Vec<SetupChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeShape {
    /// From one run to the next.
    Step,
    /// A little in each of several runs.
    Drift,
}

/// What a change means now. The one that needs the most attention is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeState {
    /// A loss that still holds.
    Holds,
    /// A loss that held until its host or its job left the runs.
    Unmeasured,
    /// A loss that has ended.
    Recovered,
    /// A change in a metric that has no better direction.
    Changed,
    Improved,
    /// A loss or a gain under the minimum effect.
    Minor,
}

/// A host, or one device of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct HostPart {
    pub host: Text,
    /// `gpu3`, `mlx5_2` or `numa1`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<Text>,
    /// A GPU's serial number or UUID, or a NIC's GUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<Text>,
}

/// One metric of one job, and where the job ran.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JobMetric {
    pub job: JobId,
    pub parts: std::sync::Arc<[HostPart]>,
    pub metric: Text,
    pub unit: Dimension,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ChangedFigure {
    #[serde(flatten)]
    pub of: JobMetric,
    pub state: ChangeState,
    /// The level of the runs before the change.
    pub before: f64,
    pub after: f64,
    pub shift: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LatestFigure {
    #[serde(flatten)]
    pub of: JobMetric,
    pub state: LatestState,
    /// The run that gave the value.
    pub run: Text,
    /// For a job that is `missing`, its last figure.
    pub value: f64,
    /// The job's level, from before any loss that holds. Null for a job that is `new`.
    pub usual: Option<f64>,
    /// The lowest and highest figure that is normal.
    pub normal_range: Option<[f64; 2]>,
}

/// The one that needs the most attention is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LatestState {
    /// Outside its normal range on the bad side, or under a loss that holds.
    Worse,
    /// The job gave figures before, and failed in its latest run.
    Missing,
    /// Outside its normal range, in a metric that has no better direction.
    Changed,
    Better,
    /// The job has too few runs to tell.
    New,
    Normal,
}

/// One metric of one test over time, for a chart. A run is an index into `History::runs`.
#[derive(Clone, Debug)]
pub struct TestTrend {
    pub test: Text,
    pub metric: Text,
    pub unit: Dimension,
    /// How many places ran the test.
    pub places: usize,
    /// For each run with a figure: the lowest, the median and the highest over the places.
    pub ranges: Vec<(usize, [f64; 3])>,
    /// The places with the most serious changes.
    pub changed: Vec<PlaceTrend>,
    /// The runs in which the test changed.
    pub marks: Vec<(usize, ChangeState)>,
}

#[derive(Clone, Debug)]
pub struct PlaceTrend {
    pub parts: std::sync::Arc<[HostPart]>,
    pub state: ChangeState,
    pub figures: Vec<(usize, f64)>,
}

/// The change from `before` to `after`, as a share of `before`. A change from zero counts as 100%.
pub fn relative_shift(before: f64, after: f64) -> f64 {
    let base = if before == 0.0 { after.abs() } else { before.abs() };
    if base == 0.0 { 0.0 } else { (after - before) / base }
}
