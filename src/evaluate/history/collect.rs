//! Keeps one figure for each metric of each job of each run, and nothing else of the runs.
//!
//! Judging every job of a year of runs would take minutes. A job is judged until it first gives a
//! sound figure, which tells its metrics; after that its attempts only have to end well.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::location::{JobLocation, RunLocations, fingerprint};
use super::output::{HistoryRun, JobMetric};
use crate::catalog::MetricInfo;
use crate::evaluate::compare::figures::{self, JobEnding, Steadiness};
use crate::evaluate::job::judge_job;
use crate::model::stats::median;
use crate::model::{Bound, Code, Dimension, Job, JobId, Measurement, RunRecord, Text, Verdict};

/// One metric of one job id at one location.
#[derive(Clone)]
pub struct FigureSource {
    pub job: JobId,
    pub location: Arc<JobLocation>,
    /// A fingerprint of the plan's name.
    pub plan: u64,
    pub metric: Text,
    pub unit: Dimension,
    /// The bound that guards the metric's worse side, if it has one.
    pub guard: Option<Bound>,
    pub steadiness: Steadiness,
}

impl FigureSource {
    pub fn describe(&self) -> JobMetric {
        JobMetric {
            job: self.job.clone(),
            parts: self.location.parts.clone(),
            metric: self.metric.clone(),
            unit: self.unit,
        }
    }

    /// The key of this job in `FigureCollector::failures`.
    pub fn failure_key(&self) -> u64 {
        failure_key(&self.job, &self.location)
    }
}

/// By slot, because a node that is down reports no serial numbers.
fn failure_key(job: &JobId, location: &JobLocation) -> u64 {
    fingerprint((job.test(), location.slot))
}

/// A year of runs has millions of these.
#[derive(Clone, Copy)]
pub struct SeriesPoint {
    pub run: u32,
    /// An index into `FigureCollector::sources`.
    pub source: u32,
    pub value: f64,
}

/// Takes runs in any order. A run's number is its position in `runs`.
#[derive(Clone, Default)]
pub struct FigureCollector {
    pub(super) runs: Vec<HistoryRun>,
    pub(super) sources: Vec<FigureSource>,
    /// The figures of each source.
    pub(super) figures: Vec<Vec<SeriesPoint>>,
    /// The runs in which each job failed.
    pub(super) failures: HashMap<u64, Vec<u32>>,
    /// The suites whose figures measured something else, each with the finding that says so.
    pub(super) ignored: BTreeSet<(Text, Code)>,
    /// The sources of each job that has given a sound figure.
    sources_of_job: HashMap<u64, Vec<u32>>,
}

/// What one run adds to a collector.
pub struct RunDigest {
    run: HistoryRun,
    /// Values by the index of their source.
    known: Vec<(u32, f64)>,
    /// Values of sources that the collector lacked, by the key of their job.
    new: Vec<(u64, FigureSource, f64)>,
    failures: Vec<u64>,
    ignored: BTreeSet<(Text, Code)>,
}

/// Makes the digest of one run. It leaves the collector alone, so several can work at once.
pub struct RunDigester<'a> {
    collector: &'a FigureCollector,
    record: &'a RunRecord,
    locations: RunLocations<'a>,
    digest: RunDigest,
}

impl FigureCollector {
    pub fn digester<'a>(&'a self, name: &str, record: &'a RunRecord) -> RunDigester<'a> {
        let run = HistoryRun {
            run: name.into(),
            started: record.started.clone(),
            plan: record.plan.name.clone(),
            commit: record.commit.clone(),
            measured: 0,
            failed: 0,
        };
        let (known, new, failures, ignored) = Default::default();
        RunDigester {
            collector: self,
            record,
            locations: RunLocations::new(&record.inventory),
            digest: RunDigest { run, known, new, failures, ignored },
        }
    }

    pub fn add(&mut self, digest: RunDigest) {
        let run = self.runs.len() as u32;
        self.runs.push(digest.run);
        for (source, value) in digest.known {
            self.figures[source as usize].push(SeriesPoint { run, source, value });
        }
        for (job_key, source, value) in digest.new {
            let source = self.index_of(job_key, source);
            self.figures[source as usize].push(SeriesPoint { run, source, value });
        }
        for key in digest.failures {
            self.failures.entry(key).or_default().push(run);
        }
        self.ignored.extend(digest.ignored);
    }

    /// Another run that was digested at the same time may have added the source already.
    fn index_of(&mut self, job_key: u64, source: FigureSource) -> u32 {
        let indices = self.sources_of_job.entry(job_key).or_default();
        let is_same = |index: &&u32| self.sources[**index as usize].metric == source.metric;
        if let Some(index) = indices.iter().find(is_same) {
            return *index;
        }
        let index = self.sources.len() as u32;
        indices.push(index);
        self.sources.push(source);
        self.figures.push(Vec::new());
        index
    }
}

impl RunDigester<'_> {
    pub fn add_job(&mut self, job: &Job, attempts: &[Measurement]) {
        let is_skipped = job.blocked.as_ref().is_some_and(|own| own.verdict == Verdict::Skip);
        if job.follow_up.is_some() || is_skipped {
            return;
        }
        let location = self.locations.of(job);
        let ended_well = |own: &Measurement| own.error.is_none() && own.reading.mismatch.is_none();
        let is_sound =
            job.blocked.is_none() && job.is_finished(attempts) && attempts.iter().all(ended_well);
        if !is_sound {
            if JobEnding::of(&judge_job(self.record, job, attempts)) != JobEnding::Skipped {
                self.add_failure(job, &location);
            }
            return;
        }

        // A job that gains a metric gets another key, and so is judged again.
        let metrics = attempts[0].reading.metrics.iter();
        let metrics =
            metrics.fold(0, |all, (name, metric)| fingerprint((all, name, metric.unit as u8)));
        let job_key = fingerprint((&job.id, location.exact, &self.record.plan.name, metrics));
        let Some(sources) = self.collector.sources_of_job.get(&job_key) else {
            return self.add_new_job(job_key, job, location, attempts);
        };
        let count_before = self.digest.known.len();
        for index in sources {
            let value = median_value(attempts, &self.collector.sources[*index as usize].metric);
            self.digest.known.extend(value.map(|value| (*index, value)));
        }
        if self.digest.known.len() > count_before {
            self.digest.run.measured += 1;
        } else {
            self.add_failure(job, &location);
        }
    }

    pub fn finish(self) -> RunDigest {
        self.digest
    }

    fn add_failure(&mut self, job: &Job, location: &JobLocation) {
        self.digest.failures.push(failure_key(&job.id, location));
        self.digest.run.failed += 1;
    }

    fn add_new_job(
        &mut self,
        job_key: u64,
        job: &Job,
        location: Arc<JobLocation>,
        attempts: &[Measurement],
    ) {
        let judged = judge_job(self.record, job, attempts);
        if let Some(code) = figures::measures_something_else(&judged) {
            self.digest.ignored.insert((job.suite.clone(), code));
            return;
        }
        let count_before = self.digest.new.len();
        for (position, info) in figures::shown_metrics(&judged).into_iter().enumerate() {
            // An engine's other metrics restate its first.
            let is_followed = position == 0
                || figures::declares(&job.params, &info.name)
                || job.limits.iter().any(|limit| *limit.metric == *info.name);
            let value = median_value(attempts, &info.name).filter(|_| is_followed);
            let Some(value) = value else { continue };
            let source = FigureSource {
                job: job.id.clone(),
                location: location.clone(),
                plan: fingerprint(&self.record.plan.name),
                metric: (*info.name).into(),
                unit: judged.metrics[&*info.name].unit,
                guard: guard_of(job, &info),
                steadiness: Steadiness::of(job),
            };
            self.digest.new.push((job_key, source, value));
        }
        if self.digest.new.len() > count_before {
            self.digest.run.measured += 1;
        } else {
            self.add_failure(job, &location);
        }
    }
}

/// A plain number has a worse side only if its limits are all on that side.
fn guard_of(job: &Job, info: &MetricInfo) -> Option<Bound> {
    let limits = job.limits.iter().filter(|limit| *limit.metric == *info.name);
    let mut bounds = limits.map(|limit| limit.bound);
    info.guard.or_else(|| bounds.next().filter(|first| bounds.all(|bound| bound == *first)))
}

fn median_value(attempts: &[Measurement], metric: &str) -> Option<f64> {
    let values = attempts.iter().filter_map(|attempt| attempt.reading.metrics.get(metric));
    median(values.map(|metric| metric.value).filter(|value| value.is_finite()))
}
