//! A baseline from good runs: each test's figures, pooled over runs and places.

mod keys;
mod yaml;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use keys::{Keys, MatchKey};

use super::Judge;
use super::figures::{self, JobEnding, Steadiness};
use super::stats::{deviation, robust_deviation};
use crate::catalog::MetricInfo;
use crate::model::names::counted;
use crate::model::quantity::show_percent;
use crate::model::stats::median;
use crate::model::{
    Bound, Dimension, Job, JudgedJob, Measurement, RunRecord, Text, Value, Verdict,
};

/// Of fewer figures, none can be called the odd one.
const MIN_FIGURES_FOR_OUTLIERS: usize = 3;
/// An outlier is this many robust standard deviations from the median.
const OUTLIER_DEVIATIONS: f64 = 5.0;
/// A tolerance is this many standard deviations of a new figure.
const TOLERATED_DEVIATIONS: f64 = 4.0;
/// A wider tolerance holds a job to nothing.
const MAX_TOLERANCE: f64 = 0.5;
/// Figures that need a wider tolerance likely include a faulty part's.
const LOOSE_TOLERANCE: f64 = 0.25;

/// Gathers runs one at a time.
pub struct Survey {
    judge: Judge,
    sources: Vec<Source>,
    /// In the order that the runs have them.
    tests: Vec<Test>,
    by_keys: HashMap<Keys, usize>,
    left_out: Vec<String>,
    /// Figures that were used though they missed a limit of their own run.
    missed_limits: usize,
}

struct Source {
    name: String,
    about: String,
}

/// Jobs that are the same but for their run and place.
struct Test {
    keys: Keys,
    steadiness: Steadiness,
    metrics: Vec<(MetricInfo, Vec<Figure>)>,
}

struct Figure {
    /// The lowest and highest that a limit would be held against.
    range: [f64; 2],
    /// The standard deviation of the job's attempts, whose median this is.
    between_attempts: f64,
    run: usize,
    job: Text,
    host: Text,
}

pub struct Baseline {
    sources: Vec<Source>,
    entries: Vec<Entry>,
    /// Outliers, and jobs that gave no sound figure, each with why.
    pub left_out: Vec<String>,
    /// Limits that are so wide that they may hide a fault, each with its worst figure.
    pub loose: Vec<String>,
    pub missed_limits: usize,
}

struct Entry {
    matches: Vec<MatchKey>,
    limits: Vec<Derived>,
}

/// One metric's limit, and what it rests on.
struct Derived {
    metric: MetricInfo,
    centre: f64,
    tolerance: f64,
    /// Set if the tolerance is so wide that it may hide a fault.
    warning: Option<String>,
    range: [f64; 2],
    figures: usize,
    /// Their runs' numbers.
    runs: Vec<usize>,
    hosts: usize,
}

impl Survey {
    pub fn new(judge: Judge) -> Self {
        Self {
            judge,
            sources: Vec::new(),
            tests: Vec::new(),
            by_keys: HashMap::new(),
            left_out: Vec::new(),
            missed_limits: 0,
        }
    }

    /// `attempts` are in the order of the record's jobs.
    pub fn add(
        &mut self,
        name: &str,
        record: &RunRecord,
        attempts: impl IntoIterator<Item = Vec<Measurement>>,
    ) {
        for (job, attempts) in record.plan.jobs.iter().zip(attempts) {
            // Ranks that share a GPU prove data, and are held to no speed.
            if job.follow_up.is_some() || job.shares_a_gpu() {
                continue;
            }
            let judged = (self.judge)(record, job, &attempts);
            let is_empty = job.params.get("bytes") == Some(&Value::Int(0));
            let flaw = match JobEnding::of(&judged) {
                JobEnding::Skipped => continue,
                JobEnding::Measured if is_empty => Some("it moves no data"),
                JobEnding::Measured => figures::voided_by(&judged),
                JobEnding::Unfinished | JobEnding::Broken => judged.reason.lines().next(),
            };
            match flaw {
                Some(why) => self.left_out.push(format!("{} in {name}: {why}", job.id)),
                None => self.add_job(Keys::of(record, job), job, &judged, &attempts),
            }
        }
        let nodes = &record.inventory.nodes;
        let facts = [
            Some(format!("plan {}", record.plan.name)),
            record.started.get(..10).map(str::to_owned),
            Some(counted(nodes.len(), "node")),
            nodes.first().filter(|node| !node.gpus.is_empty()).map(|node| node.gpu_summary()),
            nodes.first().and_then(|node| Some(format!("driver {}", node.driver.as_ref()?))),
            record.commit.as_ref().map(|commit| format!("commit {commit:.12}")),
        ];
        let about = facts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        self.sources.push(Source { name: name.into(), about });
    }

    fn add_job(&mut self, keys: Keys, job: &Job, judged: &JudgedJob, attempts: &[Measurement]) {
        let at = *self.by_keys.entry(keys).or_insert_with_key(|keys| {
            let steadiness = Steadiness::of(job);
            self.tests.push(Test { keys: keys.clone(), steadiness, metrics: Vec::new() });
            self.tests.len() - 1
        });
        self.missed_limits += usize::from(judged.verdict == Verdict::Fail);
        for info in figures::shown_metrics(judged) {
            let metric = &judged.metrics[&*info.name];
            if metric.value.is_finite() && metric.unit == info.dimension {
                let own =
                    attempts.iter().filter_map(|attempt| attempt.reading.metrics.get(&info.name));
                let figure = Figure {
                    between_attempts: deviation(&own.map(|own| own.value).collect::<Vec<_>>()),
                    range: [Bound::Min, Bound::Max].map(|bound| metric.against(bound)),
                    run: self.sources.len(),
                    job: job.id.text(),
                    host: judged.hosts.join("+").into(),
                };
                self.tests[at].add(info, [figure]);
            }
        }
    }

    pub fn finish(self) -> Baseline {
        let Self { sources, tests, mut left_out, missed_limits, .. } = self;
        let matches = keys::matches(tests.iter().map(|test| &test.keys));
        // Tests that no `match` can tell apart share an entry. Later entries win, so one that
        // names more must come after one that names less and so covers its jobs too.
        let (mut merged, mut first_seen) =
            (BTreeMap::<_, (Vec<MatchKey>, Test)>::new(), HashMap::new());
        for (order, (test, keys)) in tests.into_iter().zip(matches).enumerate() {
            let order = *first_seen.entry(keys.clone()).or_insert(order);
            let named = keys.len();
            match merged.get_mut(&(named, order)) {
                Some((_, first)) => {
                    test.metrics.into_iter().for_each(|(info, figures)| first.add(info, figures))
                }
                None => drop(merged.insert((named, order), (keys, test))),
            }
        }
        let entry = |(matches, test): (Vec<MatchKey>, Test)| {
            let limits = test.limits(&sources, &mut left_out);
            (!limits.is_empty()).then_some(Entry { matches, limits })
        };
        let entries: Vec<Entry> = merged.into_values().filter_map(entry).collect();
        let limits = entries.iter().flat_map(|entry| &entry.limits);
        let loose = limits.filter_map(|limit| limit.warning.clone()).collect();
        Baseline { sources, entries, left_out, loose, missed_limits }
    }
}

impl Baseline {
    pub fn entries(&self) -> usize {
        self.entries.len()
    }
}

impl Test {
    fn add(&mut self, info: MetricInfo, figures: impl IntoIterator<Item = Figure>) {
        let is_it = |own: &MetricInfo| own.name == info.name && own.dimension == info.dimension;
        match self.metrics.iter_mut().find(|(own, _)| is_it(own)) {
            Some((_, own)) => own.extend(figures),
            None => self.metrics.push((info, figures.into_iter().collect())),
        }
    }

    /// A limit for each metric of a command. An engine's metrics restate each other, so one does.
    fn limits(&self, sources: &[Source], left_out: &mut Vec<String>) -> Vec<Derived> {
        let (mut limits, mut failures) = (Vec::new(), Vec::new());
        for (info, figures) in &self.metrics {
            match derive(info, figures, self.steadiness) {
                Ok((limit, outliers)) => {
                    left_out.extend(outliers.iter().map(|figure| limit.outlier(figure, sources)));
                    limits.push(limit);
                    if !self.keys.is_command {
                        return limits;
                    }
                }
                Err(why) => failures.push(format!("{}: `{}` {why}", figures[0].job, info.name)),
            }
        }
        left_out.extend(failures);
        limits
    }
}

impl Figure {
    fn value(&self, info: &MetricInfo) -> f64 {
        match info.guard {
            Some(Bound::Min) => self.range[0],
            Some(Bound::Max) => self.range[1],
            None => self.range[0].midpoint(self.range[1]),
        }
    }
}

/// The limit, and the figures that it leaves out.
fn derive<'a>(
    info: &MetricInfo,
    figures: &'a [Figure],
    steadiness: Steadiness,
) -> Result<(Derived, Vec<&'a Figure>), &'static str> {
    let middle = median(figures.iter().map(|figure| figure.value(info))).unwrap_or_default();
    let jitter = figures::jitter(&info.name);
    let spread = robust_deviation(figures.iter().map(|figure| figure.value(info) - middle));
    let far = (OUTLIER_DEVIATIONS * spread).max(steadiness.scatter() * middle.abs()).max(jitter);
    let (kept, outliers): (Vec<&Figure>, Vec<&Figure>) = figures.iter().partition(|figure| {
        figures.len() < MIN_FIGURES_FOR_OUTLIERS || (figure.value(info) - middle).abs() <= far
    });

    let values: Vec<f64> = kept.iter().map(|figure| figure.value(info)).collect();
    let (centre, count) = (median(values.iter().copied()).unwrap_or_default(), values.len() as f64);
    if centre == 0.0 || centre < 0.0 && info.dimension != Dimension::Number {
        return Err("is not above zero, so no tolerance can be a share of it");
    }
    let lowest = kept.iter().map(|figure| figure.range[0]).fold(f64::INFINITY, f64::min);
    let highest = kept.iter().map(|figure| figure.range[1]).fold(f64::NEG_INFINITY, f64::max);
    let worst = match info.guard {
        Some(Bound::Min) => centre - lowest,
        Some(Bound::Max) => highest - centre,
        None => (centre - lowest).max(highest - centre),
    } / centre.abs();
    // The run that is held to the limit may have only one attempt.
    let noise = deviation(&values)
        .max(median(kept.iter().map(|figure| figure.between_attempts)).unwrap_or_default());
    let likely = TOLERATED_DEVIATIONS * noise / centre.abs() * (1.0 + count.recip()).sqrt();
    let least = least_tolerance(steadiness, values.len()).max(jitter / centre.abs());
    // The margin over the worst figure also covers the rounding of the centre.
    let needed = likely.max(1.25 * worst);
    let tolerance = (needed.min(MAX_TOLERANCE).max(least) * 200.0 - 1e-9).ceil() / 200.0;
    let badness = |figure: &&&Figure| match info.guard {
        Some(Bound::Min) => -figure.range[0],
        Some(Bound::Max) => figure.range[1],
        None => (figure.value(info) - centre).abs(),
    };
    let warning = (kept.iter().max_by(|a, b| badness(a).total_cmp(&badness(b))))
        .filter(|_| needed > LOOSE_TOLERANCE.max(least))
        .map(|figure| {
            format!(
                "the figures disagree so much that the tolerance is {}; the worst{} is {} {} of {} on {}",
                show_percent(tolerance),
                if worst > tolerance { ", which fails it," } else { "" },
                info.name,
                info.dimension.show(figure.value(info)),
                figure.job,
                figure.host
            )
        });
    let derived = Derived {
        metric: info.clone(),
        centre,
        tolerance,
        warning,
        range: [lowest, highest],
        figures: kept.len(),
        runs: kept.iter().map(|figure| figure.run).collect::<BTreeSet<_>>().into_iter().collect(),
        hosts: kept.iter().flat_map(|figure| figure.host.split('+')).collect::<HashSet<_>>().len(),
    };
    Ok((derived, outliers))
}

/// Figures can agree more closely than the next day's will, and one or two show no spread at all.
fn least_tolerance(steadiness: Steadiness, figures: usize) -> f64 {
    match (steadiness, figures >= MIN_FIGURES_FOR_OUTLIERS) {
        (Steadiness::Steady, true) => 0.02,
        (Steadiness::Steady, false) => 0.03,
        (Steadiness::Loose, true) => 0.05,
        (Steadiness::Loose, false) | (Steadiness::Drifting, _) => 0.1,
    }
}

impl Derived {
    fn outlier(&self, figure: &Figure, sources: &[Source]) -> String {
        let (value, unit) = (figure.value(&self.metric), self.metric.dimension);
        format!(
            "{} on {} in {}: an outlier, {} {} against a median of {}",
            figure.job,
            figure.host,
            sources[figure.run].name,
            self.metric.name,
            unit.show(value),
            unit.show(self.centre)
        )
    }
}
