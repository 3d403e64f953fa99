//! Lines figures up over time. A series is one metric of one test on the same hosts and devices.

use std::collections::HashMap;

use super::collect::{FigureCollector, FigureSource, SeriesPoint};
use super::location::fingerprint;
use super::output::HistoryRun;
use crate::model::stats::middle_item;

pub struct JobSeries {
    /// In the order of the runs, with one figure at most from each. It is never empty.
    pub figures: Vec<SeriesPoint>,
    /// The job failed in a run after its last figure.
    pub has_failed_since: bool,
    /// The newest runs still include the job.
    pub is_current: bool,
}

impl JobSeries {
    pub fn last(&self) -> SeriesPoint {
        self.figures[self.figures.len() - 1]
    }
}

/// All the series of a history. A run's number is now its position in time.
pub struct SeriesTable {
    pub runs: Vec<HistoryRun>,
    /// The number that each run had in the collector.
    pub collected_as: Vec<usize>,
    pub sources: Vec<FigureSource>,
    pub series: Vec<JobSeries>,
}

impl SeriesTable {
    pub fn of(collector: FigureCollector) -> Self {
        let FigureCollector { runs, sources, mut figures, failures, .. } = collector;
        let mut numbered: Vec<(usize, HistoryRun)> = runs.into_iter().enumerate().collect();
        numbered.sort_by_cached_key(|(_, run)| run.started.parse::<jiff::Timestamp>().ok());
        let mut positions = vec![0; numbered.len()];
        for (position, (number, _)) in (0..).zip(&numbered) {
            positions[*number] = position;
        }
        for figure in figures.iter_mut().flatten() {
            figure.run = positions[figure.run as usize];
        }
        let (collected_as, runs): (Vec<usize>, Vec<HistoryRun>) = numbered.into_iter().unzip();

        // A run in which nothing was measured does not show that any host has left.
        let mut clock = Vec::new();
        for run in &runs {
            clock.push(clock.last().unwrap_or(&0) + u32::from(run.measured > 0));
        }
        let to_series = |figures: Vec<SeriesPoint>| {
            let last = figures[figures.len() - 1];
            let failed_runs = failures.get(&sources[last.source as usize].failure_key());
            let failed_runs = failed_runs.into_iter().flatten().map(|run| positions[*run as usize]);
            let last_seen = failed_runs.fold(last.run, u32::max);
            let is_current = is_current(&figures, last_seen, &clock);
            JobSeries { figures, has_failed_since: last_seen > last.run, is_current }
        };
        let series = join_successors(merge_by_identity(figures, &sources), &sources);
        Self { series: series.into_iter().map(to_series).collect(), runs, collected_as, sources }
    }

    pub fn source(&self, figure: SeriesPoint) -> &FigureSource {
        &self.sources[figure.source as usize]
    }
}

/// Whether the job has missed no turn since the run `last_seen`. Where each host or each plan has
/// runs of its own, a job's turn comes only every few runs.
fn is_current(figures: &[SeriesPoint], last_seen: u32, clock: &[u32]) -> bool {
    let time = |run: u32| clock[run as usize];
    let gaps = figures.windows(2).map(|pair| time(pair[1].run) - time(pair[0].run));
    clock[clock.len() - 1] - time(last_seen) < middle_item(gaps, u32::cmp).unwrap_or(1)
}

/// A fingerprint of the source's test and metric, and of `location`.
fn key(source: &FigureSource, location: u64) -> u64 {
    fingerprint((source.job.test(), &source.metric, source.unit as u8, location))
}

/// Merges the figures of sources that differ only in how their nodes and devices were numbered.
fn merge_by_identity(
    figures: Vec<Vec<SeriesPoint>>,
    sources: &[FigureSource],
) -> Vec<Vec<SeriesPoint>> {
    let (mut merged, mut index_of) = (Vec::<Vec<SeriesPoint>>::new(), HashMap::new());
    for (source, figures) in sources.iter().zip(figures) {
        let identity = (key(source, source.location.identity), source.plan);
        let index = *index_of.entry(identity).or_insert(merged.len());
        match merged.get_mut(index) {
            Some(earlier) => earlier.extend(figures),
            None => merged.push(figures),
        }
    }
    for figures in &mut merged {
        figures.sort_by_key(|figure| figure.run);
        figures.dedup_by_key(|figure| figure.run);
    }
    merged
}

/// Appends each series to one that ended before it began, in the same slot or on the same devices.
/// A spare that is slower than the GPU that it replaced is then a step, and so is a loss on the
/// night when a host or the plan was renamed.
fn join_successors(
    mut all: Vec<Vec<SeriesPoint>>,
    sources: &[FigureSource],
) -> Vec<Vec<SeriesPoint>> {
    let keys_of = |figure: SeriesPoint| {
        let source = &sources[figure.source as usize];
        let locations = [Some(source.location.slot), source.location.serials];
        locations.into_iter().flatten().map(|location| key(source, location))
    };
    all.sort_by_key(|figures| figures[0].run);
    let (mut joined, mut index_of) = (Vec::<Vec<SeriesPoint>>::new(), HashMap::<u64, usize>::new());
    for figures in all {
        let (first, last) = (figures[0], figures[figures.len() - 1]);
        let has_ended =
            |index: &usize| joined[*index].last().is_some_and(|own| own.run < first.run);
        let predecessor =
            keys_of(first).filter_map(|key| index_of.get(&key).copied()).find(has_ended);
        let index = predecessor.unwrap_or(joined.len());
        match joined.get_mut(index) {
            Some(earlier) => earlier.extend(figures),
            None => joined.push(figures),
        }
        index_of.extend(keys_of(last).map(|key| (key, index)));
    }
    joined
}
