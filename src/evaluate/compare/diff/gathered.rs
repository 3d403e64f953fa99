//! What a diff keeps of each job while it reads the runs.

use std::sync::Arc;

use serde::Serialize;

use crate::evaluate::compare::figures::{self, JobEnding, Steadiness};
use crate::model::names::clip;
use crate::model::{
    Bound, Code, Dimension, Env, Job, JobId, JudgedJob, JudgedLimit, Limit, Measurement, Notation,
    Params, RunRecord, Text,
};

/// What an engine reports beside its figures that differs between any two measurements.
const CHANGING_DETAILS: [&str; 2] = ["bytes_moved", "ran_on_cpus"];

/// One job, as each side has it.
pub struct LinedJob {
    /// Its id, with the nodes numbered as all runs share them.
    pub key: JobId,
    pub sides: [Option<Box<JobOnSide>>; 2],
}

impl LinedJob {
    /// Both sides, if both measured it.
    pub fn measured(&self) -> Option<[&JobOnSide; 2]> {
        let [Some(before), Some(after)] = &self.sides else { return None };
        (!before.series.is_empty() && !after.series.is_empty()).then_some([before, after])
    }

    /// Each metric that both sides measured.
    pub fn common_metrics(&self) -> impl Iterator<Item = [&MetricSamples; 2]> {
        self.measured().into_iter().flat_map(|[before, after]| {
            after
                .series
                .iter()
                .filter_map(|new| Some([before.series.iter().find(|old| old.is_like(new))?, new]))
        })
    }

    /// Whether either side's figures are marked as measuring something else.
    pub fn is_marked(&self) -> bool {
        self.sides.iter().flatten().any(|side| side.mark.is_some())
    }
}

/// One job in all the runs of one side. It is described as the first run that measured it has it.
pub struct JobOnSide {
    pub id: JobId,
    pub suite: Text,
    pub engine: Text,
    pub params: Params,
    pub env: Arc<Env>,
    pub rest: Arc<RestOfJob>,
    pub hosts: Arc<[String]>,
    /// The host of each node of its run.
    pub run_hosts: Arc<[String]>,
    pub steadiness: Steadiness,
    pub is_imported: bool,
    /// Runs of this side gave it different parameters.
    pub is_mixed: bool,
    /// In an `ab`, it gave figures and then broke, which ended its pairs.
    pub broke_midway: bool,
    /// The finding which says that its figures are of something else.
    pub mark: Option<Code>,
    /// The runs in which it met its limits, less those in which it missed one.
    pub limit_balance: i32,
    pub missed_limit: Option<Box<MissedLimit>>,
    /// Empty if no run measured it.
    pub series: Vec<MetricSamples>,
    /// The worst way in which a run did not measure it, and why.
    pub lapse: Option<(JobEnding, String)>,
}

pub struct MissedLimit {
    pub limit: Text,
    /// What was held to it: "a median of 47.89 GB/s".
    pub figure: String,
}

impl MissedLimit {
    fn of(limit: &JudgedLimit, judged: &JudgedJob) -> Option<Box<Self>> {
        let figure = limit.notation().show(judged.metrics.get(&limit.metric)?.against(limit.bound));
        let figure = if judged.attempts > 1 { format!("a median of {figure}") } else { figure };
        Some(Box::new(Self { limit: limit.to_string().into(), figure }))
    }
}

/// All else that a run stores of how a job ran. What names the job or follows from its parameters
/// and its nodes is blank.
#[derive(Default, PartialEq, Serialize)]
pub struct RestOfJob {
    #[serde(flatten)]
    job: Job,
    /// What the engine chose at run time.
    details: Params,
}

pub struct MetricSamples {
    pub metric: Text,
    pub unit: Dimension,
    pub notation: Notation,
    pub guard: Option<Bound>,
    pub samples: Vec<RunFigure>,
    /// The widest uncertainty within an attempt, if one had samples to show it.
    pub within: Option<f64>,
    /// One of benchplan's engines timed it. Otherwise it is a figure that a program printed.
    pub is_native: bool,
}

/// The figure of one attempt.
#[derive(Clone, Copy)]
pub struct RunFigure {
    pub run: u32,
    pub attempt: u32,
    pub value: f64,
}

impl MetricSamples {
    fn is_like(&self, other: &Self) -> bool {
        self.metric == other.metric && self.unit == other.unit
    }
}

impl RestOfJob {
    fn of(job: &Job, judged: &JudgedJob, is_native: bool) -> Self {
        let without_wording = |limit: &Limit| Limit {
            source: Text::default(),
            basis: None,
            written_in: None,
            ..limit.clone()
        };
        let is_steady = |name: &str| is_native && !CHANGING_DETAILS.contains(&name);
        let chosen = judged.details.iter().filter(|(name, _)| is_steady(name));
        Self {
            job: Job {
                id: Default::default(),
                suite: Default::default(),
                engine: Default::default(),
                params: Default::default(),
                env: Default::default(),
                round: 0,
                ranks: Default::default(),
                route: Default::default(),
                blocked: None,
                limits: job.limits.iter().map(without_wording).collect(),
                ..job.clone()
            },
            details: chosen.map(|(name, value)| (name.clone(), value.clone())).collect(),
        }
    }
}

impl JobOnSide {
    pub fn of(
        record: &RunRecord,
        job: &Job,
        judged: &JudgedJob,
        attempts: &[Measurement],
        run: u32,
        run_hosts: &Arc<[String]>,
        is_imported: bool,
    ) -> Self {
        let ending = JobEnding::of(judged);
        let series = match ending {
            JobEnding::Measured => samples_of(job, judged, attempts, run, is_imported),
            _ => Vec::new(),
        };
        let lapse = match ending {
            JobEnding::Measured if series.is_empty() => {
                Some((JobEnding::Broken, "the result holds no finite figure".into()))
            }
            JobEnding::Measured => None,
            _ => Some((ending, clip(judged.reason.lines().next().unwrap_or(""), 300))),
        };
        let with = |held: bool| judged.limits.iter().find(|limit| limit.held == Some(held));
        let is_native = series.iter().all(|series| series.is_native);
        Self {
            id: job.id.clone(),
            suite: job.suite.clone(),
            engine: job.engine.clone(),
            params: job.params.clone(),
            env: job.env.clone(),
            rest: Arc::new(RestOfJob::of(job, judged, is_native)),
            hosts: judged.hosts.clone(),
            run_hosts: run_hosts.clone(),
            steadiness: Steadiness::of(job),
            is_imported,
            is_mixed: false,
            broke_midway: record.pairing.is_some() && lapse.is_some() && attempts.len() > 1,
            mark: figures::measures_something_else(judged).filter(|_| lapse.is_none()),
            limit_balance: if with(false).is_some() { -1 } else { with(true).is_some().into() },
            missed_limit: with(false).and_then(|limit| MissedLimit::of(limit, judged)),
            series,
            lapse,
        }
    }

    /// Adds what a later run of the same side saw.
    pub fn absorb(&mut self, mut later: Self) {
        if self.series.is_empty() {
            std::mem::swap(self, &mut later);
        }
        self.mark = self.mark.or(later.mark);
        self.limit_balance += later.limit_balance;
        self.missed_limit = self.missed_limit.take().or(later.missed_limit);
        for series in later.series {
            match self.series.iter_mut().find(|own| own.is_like(&series)) {
                Some(own) => {
                    own.samples.extend(series.samples);
                    own.within = own.within.into_iter().chain(series.within).reduce(f64::max);
                }
                None => self.series.push(series),
            }
        }
        let lapses = later.lapse.into_iter().chain(self.lapse.take());
        self.lapse = lapses.max_by_key(|(ending, _)| *ending as u8);
    }
}

fn samples_of(
    job: &Job,
    judged: &JudgedJob,
    attempts: &[Measurement],
    run: u32,
    is_imported: bool,
) -> Vec<MetricSamples> {
    let infos = figures::shown_metrics(judged);
    let mut series = Vec::with_capacity(infos.len());
    for info in infos {
        // A plain number has no good side of its own, but a limit with one bound gives it one.
        let mut limits = job.limits.iter().filter(|limit| *limit.metric == *info.name);
        let by_limit = limits.next().map(|limit| limit.bound);
        let by_limit = by_limit.filter(|bound| limits.all(|limit| limit.bound == *bound));
        let guard = info.guard.or(by_limit);
        let metrics = (attempts.iter())
            .filter_map(|attempt| Some((attempt.attempt, attempt.reading.metrics.get(&info.name)?)))
            .filter(|(_, metric)| metric.value.is_finite() && metric.unit == info.dimension);
        let mut samples: Vec<RunFigure> = (metrics.clone())
            .map(|(attempt, metric)| {
                let value = guard.map_or(metric.value, |guard| metric.against(guard));
                RunFigure { run, attempt, value }
            })
            .collect();
        samples.shrink_to_fit();
        let sampled = metrics.filter(|(_, metric)| metric.spread.is_some());
        if !samples.is_empty() {
            series.push(MetricSamples {
                metric: Text::from(&*info.name),
                unit: info.dimension,
                notation: job.notation(&info.name, info.dimension),
                guard,
                samples,
                within: sampled.map(|(_, metric)| metric.uncertainty()).reduce(f64::max),
                is_native: !is_imported && figures::is_timed_by_engine(&job.engine, &info.name),
            });
        }
    }
    series
}
