//! From collected figures to a history and its verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rayon::prelude::*;

use super::collect::FigureCollector;
use super::differences::{self, RecordReader};
use super::group::{ChangeGroup, ChangeMember, group};
use super::noise::{self, ValueScale};
use super::output::{
    ChangeState, History, HistoryChange, LatestFigure, LatestState, PlaceTrend, TestTrend,
    UnreadableRun, relative_shift,
};
use super::series::{JobSeries, SeriesTable};
use super::trend::SeriesTrend;
use crate::evaluate::compare::setup::name_hosts;
use crate::evaluate::compare::stats::Critical;
use crate::model::names::{clip, counted};
use crate::model::stats::median;
use crate::model::{Code, FORMAT_VERSION, JobId, Text, Verdict};

pub const DEFAULT_MIN_EFFECT: f64 = 0.01;
/// A job with fewer figures has no trend.
const MIN_RUNS: usize = 3;
/// The chance that a history with normal noise and no change shows one. It is shared among all
/// the runs of all the series, and both directions.
const FALSE_ALARM_RATE: f64 = 0.02;
/// The most places of one test whose own figures are kept for its chart.
const MAX_CHARTED_PLACES: usize = 6;

/// The series of one metric of one test, by index, each with its trend if it has enough runs.
type TestSeries = Vec<(usize, Option<SeriesTrend>)>;

pub struct HistoryAnalysis {
    table: SeriesTable,
    tests: Vec<TestSeries>,
    min_effect: f64,
    ignored: BTreeSet<(Text, Code)>,
}

impl HistoryAnalysis {
    pub fn of(mut collector: FigureCollector, min_effect: f64) -> Self {
        let ignored = std::mem::take(&mut collector.ignored);
        let table = SeriesTable::of(collector);
        let (mut tests, mut index_of) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for (number, series) in table.series.iter().enumerate() {
            let source = table.source(series.last());
            let key = (source.job.test(), &source.metric, source.unit as u8);
            let index = *index_of.entry(key).or_insert(tests.len());
            tests.resize_with(tests.len().max(index + 1), Vec::new);
            tests[index].push(number);
        }
        let figures: usize = table.series.iter().map(|series| series.figures.len()).sum();
        let chance = FALSE_ALARM_RATE / (2 * figures.max(1)) as f64;
        let find = |critical: &mut _, numbers| find_trends(&table, numbers, min_effect, critical);
        let tests = tests.into_par_iter().map_init(|| Critical::new(chance), find).collect();
        Self { table, tests, min_effect, ignored }
    }

    /// The changes, without their `differences`.
    pub fn changes(&self) -> Vec<HistoryChange> {
        self.groups().iter().map(ChangeGroup::describe).collect()
    }

    /// The figures that a change took away from their job's best lasting level. Each is given by
    /// its run, in the order in which they were collected, and its job.
    pub fn off_level_figures(&self) -> HashSet<(usize, JobId)> {
        let mut found = HashSet::new();
        for (series, trend) in self.trends() {
            for figure in trend.off_level.iter().map(|index| series.figures[*index]) {
                let run = self.table.collected_as[figure.run as usize];
                found.insert((run, self.table.source(figure).job.clone()));
            }
        }
        found
    }

    pub fn history(&self, unreadable: Vec<UnreadableRun>, read: RecordReader) -> History {
        let groups = self.groups();
        let differences = differences::of_groups(&groups, &self.table, read);
        let changes = (groups.iter().zip(differences))
            .map(|(group, differences)| HistoryChange { differences, ..group.describe() });
        let mut history = History {
            version: FORMAT_VERSION,
            verdict: Verdict::Error,
            reason: String::new(),
            min_effect: self.min_effect,
            runs: self.table.runs.clone(),
            unreadable,
            changes: changes.collect(),
            latest: self.latest(),
            notes: Vec::new(),
            trends: self.test_trends(&groups),
        };
        history.notes = self.notes(&history);
        (history.verdict, history.reason) = decide(&history);
        history
    }

    fn trends(&self) -> impl Iterator<Item = (&JobSeries, &SeriesTrend)> {
        let all = self.tests.iter().flatten();
        all.filter_map(|(number, trend)| Some((&self.table.series[*number], trend.as_ref()?)))
    }

    fn groups(&self) -> Vec<ChangeGroup<'_>> {
        let mut members = Vec::new();
        for (series, trend) in self.trends() {
            let member = |change| ChangeMember::new(&self.table, series, change);
            members.extend(trend.changes.iter().map(member));
        }
        group(members)
    }

    fn latest(&self) -> Vec<LatestFigure> {
        let mut latest = Vec::new();
        for (number, trend) in self.tests.iter().flatten() {
            let (series, trend) = (&self.table.series[*number], trend.as_ref());
            if !series.is_current {
                continue;
            }
            let last = series.last();
            latest.push(LatestFigure {
                of: self.table.source(last).describe(),
                state: match series.has_failed_since {
                    true => LatestState::Missing,
                    false => trend.map_or(LatestState::New, |trend| trend.latest),
                },
                run: self.table.runs[last.run as usize].run.clone(),
                value: last.value,
                usual: trend.map(|trend| trend.usual),
                normal_range: trend.map(|trend| trend.normal_range),
            });
        }
        let distance = |own: &LatestFigure| match own.usual {
            Some(usual) if own.state != LatestState::Normal => {
                relative_shift(usual, own.value).abs()
            }
            _ => 0.0,
        };
        latest.sort_by(|a, b| a.state.cmp(&b.state).then(distance(b).total_cmp(&distance(a))));
        latest
    }

    fn test_trends(&self, groups: &[ChangeGroup]) -> Vec<TestTrend> {
        let mut marks: HashMap<(&str, &str), BTreeMap<usize, ChangeState>> = HashMap::new();
        for group in groups {
            let run = group.first_run();
            for member in &group.members {
                let test = (member.source().job.test(), &*member.source().metric);
                let state = marks.entry(test).or_default().entry(run).or_insert(member.state());
                *state = member.state().min(*state);
            }
        }
        let of_test = |test: &TestSeries| {
            let source = self.table.source(self.table.series[test[0].0].last());
            let marks = marks.get(&(source.job.test(), &*source.metric));
            TestTrend {
                test: source.job.test().into(),
                metric: source.metric.clone(),
                unit: source.unit,
                places: test.len(),
                ranges: self.ranges(test),
                changed: self.changed_places(test),
                marks: marks.into_iter().flatten().map(|(run, state)| (*run, *state)).collect(),
            }
        };
        self.tests.par_iter().map(of_test).collect()
    }

    fn ranges(&self, test: &TestSeries) -> Vec<(usize, [f64; 3])> {
        let series = test.iter().map(|(number, _)| &self.table.series[*number]);
        let mut figures: Vec<_> = series.flat_map(|series| &series.figures).collect();
        figures.sort_by_key(|figure| figure.run);
        let mut ranges = Vec::new();
        for of_run in figures.chunk_by(|a, b| a.run == b.run) {
            let values = of_run.iter().map(|figure| figure.value);
            let lowest = values.clone().fold(f64::INFINITY, f64::min);
            let highest = values.clone().fold(f64::NEG_INFINITY, f64::max);
            ranges.push((
                of_run[0].run as usize,
                [lowest, median(values).unwrap_or(lowest), highest],
            ));
        }
        ranges
    }

    fn changed_places(&self, test: &TestSeries) -> Vec<PlaceTrend> {
        let mut changed: Vec<(ChangeState, usize)> = Vec::new();
        for (number, trend) in test {
            let states = trend.iter().flat_map(|trend| &trend.changes).map(|change| change.state);
            changed.extend(states.min().map(|state| (state, *number)));
        }
        changed.sort_unstable();
        let place = |(state, number): (ChangeState, usize)| {
            let series = &self.table.series[number];
            let figures = series.figures.iter().map(|own| (own.run as usize, own.value)).collect();
            let parts = self.table.source(series.last()).location.parts.clone();
            PlaceTrend { parts, state, figures }
        };
        changed.into_iter().take(MAX_CHARTED_PLACES).map(place).collect()
    }

    fn notes(&self, history: &History) -> Vec<String> {
        let list = |names: Vec<String>| clip(&names.join(", "), 300);
        let mut notes = Vec::new();
        let failed = history.runs.iter().rev().filter(|run| run.failed > 0);
        let failed: Vec<_> = failed.map(|run| format!("{} in {}", run.failed, run.run)).collect();
        if !failed.is_empty() {
            notes.push(format!("jobs that failed gave no figure: {}", list(failed)));
        }
        let has_just_left = |series: &&JobSeries| {
            !series.is_current && series.last().run as usize + 2 == history.runs.len()
        };
        let gone: Vec<&JobSeries> = self.table.series.iter().filter(has_just_left).collect();
        if !gone.is_empty() {
            let parts = gone.iter().flat_map(|own| &*self.table.source(own.last()).location.parts);
            let hosts: BTreeSet<&str> = parts.map(|part| &*part.host).collect();
            notes.push(format!(
                "the latest run no longer has {} of the run before, on {}",
                counted(gone.len(), "figure"),
                name_hosts(hosts.into_iter().map(String::from).collect())
            ));
        }
        let ignored = self.ignored.iter().map(|(suite, code)| format!("{suite} ({})", code.name()));
        if !self.ignored.is_empty() {
            let suites = list(ignored.collect());
            notes.push(format!("figures that measure something else are left out: {suites}"));
        }
        notes
    }
}

fn find_trends(
    table: &SeriesTable,
    numbers: Vec<usize>,
    min_effect: f64,
    critical: &mut Critical,
) -> TestSeries {
    let is_long = |number: &usize| table.series[*number].figures.len() >= MIN_RUNS;
    let on_scale = |number: usize| {
        let figures = table.series[number].figures.iter().map(|figure| figure.value);
        let scale = ValueScale::of(figures.clone());
        (scale, figures.map(|figure| scale.value(figure)).collect::<Vec<f64>>())
    };
    let (scales, values): (Vec<_>, Vec<_>) =
        numbers.iter().copied().filter(is_long).map(on_scale).unzip();
    let max_drift = table.source(table.series[numbers[0]].last()).steadiness.drift();
    let noises = noise::estimate(&values, max_drift, critical);

    let mut measured = scales.into_iter().zip(&values).zip(noises);
    let mut trend_of = |number: usize| {
        let ((scale, values), noise) = measured.next()?;
        let series = &table.series[number];
        let source = table.source(series.last());
        Some(SeriesTrend::of(series, source, (scale, values), noise, min_effect))
    };
    let with_trend = |number| (number, if is_long(&number) { trend_of(number) } else { None });
    numbers.iter().copied().map(with_trend).collect()
}

/// A loss that holds fails. Short of that, only a latest run that could be judged passes.
fn decide(history: &History) -> (Verdict, String) {
    let holding = history.changes.iter().filter(|own| own.state == ChangeState::Holds).count();
    let count = |state| history.latest.iter().filter(|figure| figure.state == state).count();
    let missing = count(LatestState::Missing);
    let unjudged = if let Some(last) = history.unreadable.iter().find(|run| run.is_last) {
        Some(format!("the latest run, {}, cannot be read", last.run))
    } else if let Some(last) = history.runs.last().filter(|run| run.measured == 0) {
        Some(format!("the latest run, {}, has no figure to compare", last.run))
    } else if missing > 0 {
        Some(format!("the latest run lacks {} that earlier runs have", counted(missing, "figure")))
    } else if count(LatestState::New) == history.latest.len() {
        Some(format!("no job of the latest run has been measured in {MIN_RUNS} runs yet"))
    } else {
        None
    };
    match (holding, unjudged) {
        (0, None) => (Verdict::Pass, "no loss holds in the latest run".into()),
        (0, Some(why)) => (Verdict::Error, why),
        (1, _) => (Verdict::Fail, "1 loss still holds".into()),
        _ => (Verdict::Fail, format!("{holding} losses still hold")),
    }
}
