//! A judged run, which is also the JSON that `report` prints.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Bound, Check, Code, Dimension, Finding, Inventory, JobId, JudgedNode, LimitLevel, LimitUnit,
    Metric, Metrics, Notation, Params, Part, Rank, Rate, Soak, Text, Verdict,
};

/// A judged run. Figures are in bytes, bytes a second and seconds.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    pub version: u32,
    /// `pass`, `fail` or `error`.
    pub verdict: Verdict,
    pub plan: String,
    pub started: String,
    pub commit: Option<String>,
    /// The version of benchplan that measured.
    #[serde(skip)]
    pub benchplan: String,
    /// The command that runs the same plan.
    #[serde(skip)]
    pub command: Vec<String>,
    /// SHA-256 of the plan's files and its `--set` values.
    #[serde(skip)]
    pub plan_hash: Option<String>,
    pub summary: Summary,
    /// Overrides and filters that bear on the verdict.
    pub notes: Vec<String>,
    /// The causes: one finding for all the jobs that share a code, then those about the nodes.
    pub findings: Vec<Finding>,
    /// Verdicts on the run as a whole: the hardware expected, and that something ran.
    pub checks: Vec<Check>,
    /// The state of each node, in the order of the inventory.
    pub nodes: Vec<JudgedNode>,
    pub inventory: Inventory,
    pub jobs: Vec<JudgedJob>,
}

/// Counts of jobs.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Summary {
    pub pass: usize,
    pub fail: usize,
    pub error: usize,
    pub skip: usize,
    /// Passes that had no limit that could fail them, and so were not judged for speed.
    pub unjudged: usize,
    /// Passes that missed a limit with `level: warn`.
    pub warnings: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct JudgedJob {
    pub id: JobId,
    /// The id as people read it, with the names of the hosts.
    #[serde(skip)]
    pub name: Text,
    pub suite: Text,
    pub engine: Text,
    pub params: Params,
    pub hosts: Arc<[String]>,
    #[serde(skip)]
    pub ranks: Arc<[Rank]>,
    /// For each metric, the median attempt.
    pub metrics: Metrics,
    pub verdict: Verdict,
    pub reason: String,
    /// The finding that `reason` quotes, if it quotes one.
    #[serde(skip)]
    pub cause: Option<Code>,
    /// It failed only because the plan's `fail_on` names this finding.
    #[serde(skip)]
    pub failed_on: Option<Code>,
    pub findings: Vec<Finding>,
    pub limits: Arc<[JudgedLimit]>,
    /// Whether a limit that can fail the job was applied to a figure.
    pub judged_for_speed: bool,
    /// Whether the data was checked and right in every attempt.
    pub verified: bool,
    /// False if the run ended before this job did.
    pub finished: bool,
    pub attempts: usize,
    pub seconds: f64,
    /// The physical limit of the job's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<Rate>,
    /// The metrics that tables show, the leading one first.
    #[serde(skip)]
    pub shown: Arc<[String]>,
    /// For a soak, the attempt that dipped furthest.
    #[serde(skip)]
    pub soak: Option<Box<Soak>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    #[serde(skip_serializing_if = "Params::is_empty")]
    pub details: Params,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub logs: Vec<String>,
    /// The command that runs this job alone, for a failure or an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
}

impl JudgedJob {
    /// Whether it passed, but missed a limit with `level: warn`.
    pub fn has_warning(&self) -> bool {
        self.verdict == Verdict::Pass && self.has_finding(Code::BelowExpected)
    }

    pub fn has_finding(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }

    /// The metric that leads its row, with its name.
    pub fn leading_metric(&self) -> Option<(&str, &Metric)> {
        let name = self.shown.first()?;
        Some((name, self.metrics.get(name)?))
    }

    /// Its reason for a narrow place. If that begins with a log's long path, only its end is kept.
    pub fn short_reason(&self) -> &str {
        const MAX_PATH: usize = 48;
        let first_word = self.reason.split(' ').next().unwrap_or("");
        let Some(path) = first_word.strip_suffix(':').filter(|path| path.len() > MAX_PATH) else {
            return &self.reason;
        };
        let mut starts = path.match_indices('/').map(|(at, _)| at + 1);
        let fitting = starts.clone().find(|start| path.len() - start <= MAX_PATH);
        &self.reason[fitting.or(starts.next_back()).unwrap_or(0)..]
    }

    /// Its name without the suite: `op=read,size=1GiB@gpu04.gpu3`.
    pub fn name_within_suite(&self) -> &str {
        self.name.get(self.id.suite().len() + 1..).unwrap_or("")
    }

    /// The end of its name: `gpu04.gpu3`.
    pub fn place_name(&self) -> &str {
        self.name.get(self.id.test().len() + 1..).unwrap_or("")
    }

    /// How people read its figures of `metric`.
    pub fn notation(&self, metric: &str, dimension: Dimension) -> Notation {
        let limits = self.limits.iter().map(|limit| (&*limit.metric, limit.written_in));
        Notation::by_limits(metric, dimension, limits)
    }

    /// "busbw 470 GB/s ±0.2%, algbw 268 GB/s". The name `bandwidth` goes without saying.
    pub fn figures(&self) -> String {
        let mut figures = Vec::new();
        for (position, name) in self.shown.iter().enumerate() {
            let Some(metric) = self.metrics.get(name) else { continue };
            let value = self.notation(name, metric.unit).show(metric.value);
            let mut figure = if name == "bandwidth" { value } else { format!("{name} {value}") };
            if position == 0 && metric.spread.is_some() {
                figure += &format!(" ±{:.1}%", metric.uncertainty() * 100.0);
            }
            figures.push(figure);
        }
        figures.join(", ")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct JudgedLimit {
    pub metric: Text,
    pub bound: Bound,
    /// Null for a share of an unknown peak.
    pub value: Option<f64>,
    pub unit: Dimension,
    #[serde(skip)]
    pub written_in: Option<LimitUnit>,
    /// How the figure was derived: "85% of peak".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Text>,
    pub source: Text,
    /// Null if it could not be applied.
    pub held: Option<bool>,
    /// Absent for `fail`.
    #[serde(default, skip_serializing_if = "LimitLevel::is_fail")]
    pub level: LimitLevel,
    /// Whether the verdict depends on it: its level is `fail`, or `fail_on` names `below-expected`.
    #[serde(skip)]
    pub decides: bool,
}

impl JudgedLimit {
    pub fn notation(&self) -> Notation {
        Notation::new(self.unit, self.written_in)
    }

    /// Whether it was missed, and the miss fails the job.
    pub fn fails(&self) -> bool {
        self.decides && self.held == Some(false)
    }

    /// Whether `other` adds nothing to this limit: it is on the same side of the same metric, and no stricter.
    fn covers(&self, other: &Self) -> bool {
        let (Some(value), Some(other_value)) = (self.value, other.value) else { return false };
        (self.decides || !other.decides)
            && (&self.metric, self.bound, self.unit) == (&other.metric, other.bound, other.unit)
            && self.bound.holds(value, other_value)
    }

    /// The limits worth showing to a person: those that no other covers, and the first of equal ones.
    pub fn essential(limits: &[Self]) -> impl Iterator<Item = &Self> {
        let is_covered = |position: usize, limit: &Self| {
            limits.iter().enumerate().any(|(other_position, other)| {
                other.covers(limit) && (other_position < position || !limit.covers(other))
            })
        };
        limits
            .iter()
            .enumerate()
            .filter(move |(position, limit)| !is_covered(*position, limit))
            .map(|(_, limit)| limit)
    }
}

impl fmt::Display for JudgedLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.value.map_or("?".into(), |value| self.notation().show(value));
        write!(f, "{} {} {value}", self.metric, self.bound.sign())?;
        if let Some(basis) = &self.basis {
            write!(f, " ({basis})")?;
        }
        if self.decides { Ok(()) } else { f.write_str(" or warn") }
    }
}
