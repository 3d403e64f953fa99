//! Gathers the figures of runs by test, and derives a baseline from them.

use std::collections::{HashMap, HashSet};

use super::file::{Baseline, BaselineEntry, SurveyedRun};
use super::keys::{self, MatchKey, TestKeys};
use super::limit::{self, DerivedLimit, SurveyedFigure};
use crate::catalog::MetricInfo;
use crate::evaluate::compare::figures::{self, JobEnding, Steadiness};
use crate::evaluate::compare::setup::name_hosts;
use crate::evaluate::compare::stats::deviation;
use crate::evaluate::history::{
    ChangeShape, ChangeState, DEFAULT_MIN_EFFECT, FigureCollector, HistoryAnalysis, HistoryChange,
};
use crate::evaluate::job::judge_job;
use crate::model::names::counted;
use crate::model::{Bound, Job, JobId, JudgedJob, Measurement, RunRecord, Value, Verdict};

/// Takes runs one at a time.
#[derive(Default)]
pub struct Survey {
    runs: Vec<SurveyedRun>,
    /// In the order in which the runs have them.
    tests: Vec<SurveyedTest>,
    index_of_test: HashMap<TestKeys, usize>,
    /// The same figures by job and host, in which to look for steps.
    over_time: FigureCollector,
    left_out: Vec<String>,
    /// Jobs that were used though they missed a limit of their own run.
    missed_limits: usize,
}

/// Jobs that are the same but for their run and place.
struct SurveyedTest {
    keys: TestKeys,
    steadiness: Steadiness,
    metrics: Vec<(MetricInfo, Vec<SurveyedFigure>)>,
}

impl Survey {
    /// `attempts` are in the order of the record's jobs.
    pub fn add(
        &mut self,
        name: &str,
        record: &RunRecord,
        attempts: impl IntoIterator<Item = Vec<Measurement>>,
    ) {
        let mut over_time = std::mem::take(&mut self.over_time);
        let mut digester = over_time.digester(name, record);
        for (job, attempts) in record.plan.jobs.iter().zip(attempts) {
            // Ranks that share a GPU check the data, and their speed means nothing.
            if job.follow_up.is_some() || job.shares_a_gpu() {
                continue;
            }
            let judged = judge_job(record, job, &attempts);
            let is_empty = job.params.get("bytes") == Some(&Value::Int(0));
            let why_left_out = match JobEnding::of(&judged) {
                JobEnding::Skipped => continue,
                JobEnding::Measured if is_empty => Some("it moves no data"),
                JobEnding::Measured => figures::voided_by(&judged),
                JobEnding::Unfinished | JobEnding::Broken => judged.reason.lines().next(),
            };
            if let Some(why) = why_left_out {
                self.left_out.push(format!("{} in {name}: {why}", judged.name));
            } else {
                self.add_job(TestKeys::of(record, job), job, &judged, &attempts);
                digester.add_job(job, &attempts);
            }
        }
        let digest = digester.finish();
        over_time.add(digest);
        self.over_time = over_time;
        self.runs.push(SurveyedRun { name: name.into(), description: describe_run(record) });
    }

    fn add_job(&mut self, keys: TestKeys, job: &Job, judged: &JudgedJob, attempts: &[Measurement]) {
        let index = *self.index_of_test.entry(keys).or_insert_with_key(|keys| {
            let steadiness = Steadiness::of(job);
            self.tests.push(SurveyedTest { keys: keys.clone(), steadiness, metrics: Vec::new() });
            self.tests.len() - 1
        });
        self.missed_limits += usize::from(judged.verdict == Verdict::Fail);
        for info in figures::shown_metrics(judged) {
            let metric = &judged.metrics[&*info.name];
            if !metric.value.is_finite() || metric.unit != info.dimension {
                continue;
            }
            let value_in = |own: &Measurement| Some(own.reading.metrics.get(&info.name)?.value);
            let values: Vec<f64> = attempts.iter().filter_map(value_in).collect();
            let figure = SurveyedFigure {
                between_attempts: deviation(&values),
                range: [Bound::Min, Bound::Max].map(|bound| metric.against(bound)),
                run: self.runs.len(),
                job: job.id.clone(),
                name: judged.name.clone(),
                hosts: judged.hosts.iter().map(|host| host.as_str().into()).collect(),
            };
            self.tests[index].add(info, [figure]);
        }
    }

    pub fn finish(self) -> Baseline {
        let Self { runs, tests, over_time, mut left_out, missed_limits, .. } = self;
        let analysis = HistoryAnalysis::of(over_time, DEFAULT_MIN_EFFECT);
        let off_level = analysis.off_level_figures();
        let changes = analysis.changes();
        let changes = changes.iter().filter(|change| change.state != ChangeState::Minor);
        let mut warnings: Vec<String> = changes.map(describe_change).collect();

        let mut entries = Vec::new();
        for (matches, test) in with_matches(tests) {
            let limits = test.limits(&runs, &off_level, &mut left_out);
            warnings.extend(limits.iter().filter_map(|limit| limit.warning.clone()));
            if !limits.is_empty() {
                entries.push(BaselineEntry { matches, limits });
            }
        }
        Baseline { runs, entries, left_out, warnings, missed_limits }
    }
}

/// "plan h200, 2026-11-18, 8 nodes, 8 x NVIDIA H200, driver 580.95".
fn describe_run(record: &RunRecord) -> String {
    let nodes = &record.inventory.nodes;
    let facts = [
        Some(format!("plan {}", record.plan.name)),
        record.started.get(..10).map(str::to_owned),
        Some(counted(nodes.len(), "node")),
        nodes.first().filter(|node| !node.gpus.is_empty()).map(|node| node.gpu_summary()),
        nodes.first().and_then(|node| Some(format!("driver {}", node.driver.as_ref()?))),
        record.commit.as_ref().map(|commit| format!("commit {commit:.12}")),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe_change(change: &HistoryChange) -> String {
    let shape = match change.kind {
        ChangeShape::Step => "a step at",
        ChangeShape::Drift => "a slow drift from",
    };
    format!(
        "the runs span {shape} {}: {} {:+.1}% in {} on {}. The limits use only each job's best \
         lasting level; see `benchplan history`",
        change.run,
        change.metric,
        change.shift * 100.0,
        counted(change.jobs.len(), "job"),
        name_hosts(change.hosts.iter().map(ToString::to_string).collect())
    )
}

/// Each test with its `match`, in the order of a baseline's entries. Tests that no `match` can
/// tell apart are merged.
fn with_matches(tests: Vec<SurveyedTest>) -> Vec<(Vec<MatchKey>, SurveyedTest)> {
    let matches = keys::matches(tests.iter().map(|test| &test.keys));
    let (mut merged, mut index_of) = (Vec::<(Vec<MatchKey>, SurveyedTest)>::new(), HashMap::new());
    for (keys, test) in matches.into_iter().zip(tests) {
        let index = *index_of.entry(keys.clone()).or_insert(merged.len());
        match merged.get_mut(index) {
            Some((_, first)) => {
                for (info, figures) in test.metrics {
                    first.add(info, figures);
                }
            }
            None => merged.push((keys, test)),
        }
    }
    // Later entries win, and one with fewer keys may also match the jobs of one with more.
    merged.sort_by_key(|(keys, _)| keys.len());
    merged
}

impl SurveyedTest {
    fn add(&mut self, info: MetricInfo, figures: impl IntoIterator<Item = SurveyedFigure>) {
        let is_same = |own: &MetricInfo| own.name == info.name && own.dimension == info.dimension;
        match self.metrics.iter_mut().find(|(own, _)| is_same(own)) {
            Some((_, earlier)) => earlier.extend(figures),
            None => self.metrics.push((info, figures.into_iter().collect())),
        }
    }

    /// A limit for each metric of a command. An engine's metrics restate each other, so it gets one.
    fn limits(
        &self,
        runs: &[SurveyedRun],
        off_level: &HashSet<(usize, JobId)>,
        left_out: &mut Vec<String>,
    ) -> Vec<DerivedLimit> {
        let is_off_level = |own: &SurveyedFigure| off_level.contains(&(own.run, own.job.clone()));
        let (mut limits, mut errors) = (Vec::new(), Vec::new());
        for (info, figures) in &self.metrics {
            let (kept, outliers) =
                limit::split_outliers(info, figures, self.steadiness, is_off_level);
            match limit::derive(info, &kept, self.steadiness) {
                Ok(limit) => {
                    let describe = |figure| describe_outlier(figure, &limit, runs);
                    left_out.extend(outliers.into_iter().map(describe));
                    limits.push(limit);
                    if !self.keys.is_command {
                        return limits;
                    }
                }
                Err(why) => errors.push(format!("{}: `{}` {why}", figures[0].name, info.name)),
            }
        }
        left_out.extend(errors);
        limits
    }
}

fn describe_outlier(figure: &SurveyedFigure, limit: &DerivedLimit, runs: &[SurveyedRun]) -> String {
    let metric = &limit.metric;
    format!(
        "{} on {} in {}: an outlier, {} {} against a median of {}",
        figure.name,
        figure.hosts.join("+"),
        runs[figure.run].name,
        metric.name,
        metric.dimension.show(figure.value(metric)),
        metric.dimension.show(limit.expected)
    )
}
