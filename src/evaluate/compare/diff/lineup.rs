//! Gathers runs one at a time, and finds for each job its counterpart on the other side.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::context::Context;
use super::{Difference, Source};
use crate::catalog;
use crate::evaluate::compare::Judge;
use crate::evaluate::compare::figures::{self, Ending, Steadiness};
use crate::model::names::{clip, counted};
use crate::model::{
    Attempts, Bound, Dimension, Env, Inventory, Job, JudgedJob, Library, Measurement, Params,
    RunRecord, Text, share,
};

/// Jobs with other ids are not searched for a counterpart among more than this many that are alike.
const MAX_ALIKE: usize = 256;
/// How many are judged side by side before they are lined up.
const JOBS_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Before,
    After,
}

/// One job, as each side has it.
pub struct Row {
    /// Its id, with the nodes numbered as all runs share them.
    pub key: Text,
    pub sides: [Option<Box<Seen>>; 2],
}

/// One job in all the runs of one side. It is described as the first run that measured it has it.
pub struct Seen {
    pub id: Text,
    pub suite: Text,
    pub engine: Text,
    pub params: Params,
    pub env: Arc<Env>,
    pub hosts: Arc<[String]>,
    pub steadiness: Steadiness,
    pub is_imported: bool,
    /// Runs of this side gave it different parameters.
    pub is_mixed: bool,
    /// Empty if no run measured it.
    pub series: Vec<Series>,
    /// The worst way in which a run did not measure it, and why.
    pub lapse: Option<(Ending, String)>,
}

pub struct Series {
    pub metric: Text,
    pub unit: Dimension,
    pub guard: Option<Bound>,
    /// Each attempt's figure, with the number of its run.
    pub values: Vec<(usize, f64)>,
    /// The widest uncertainty within an attempt, if one had samples to show it.
    pub within: Option<f64>,
}

pub struct Lineup {
    judge: Judge,
    rows: Vec<Row>,
    by_key: HashMap<Text, usize>,
    /// The shared number of each host seen so far.
    numbers: HashMap<String, usize>,
    sources: [Vec<Source>; 2],
    context: Context,
    /// Names of metrics and lists of hosts, which many jobs share.
    metrics: HashSet<Text>,
    hosts: HashSet<Arc<[String]>>,
}

pub struct Lined {
    pub rows: Vec<Row>,
    pub sources: [Vec<Source>; 2],
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
}

impl Lineup {
    pub fn new(judge: Judge) -> Self {
        Self {
            judge,
            rows: Vec::new(),
            by_key: HashMap::new(),
            numbers: HashMap::new(),
            sources: Default::default(),
            context: Context::default(),
            metrics: HashSet::new(),
            hosts: HashSet::new(),
        }
    }

    /// Keeps only what the diff needs of a run and its attempts.
    pub fn add(&mut self, side: Side, name: &str, mut record: RunRecord, attempts: Attempts) {
        let numbers = self.number_nodes(&record.inventory);
        let is_renumbered = numbers.iter().enumerate().any(|(own, shared)| own != *shared);
        let run = self.sources.iter().map(Vec::len).sum::<usize>() + 1;
        let is_imported = record.is_imported();
        self.context.add_run(side, &record, &numbers);
        let ids = record.plan.jobs.iter().map(|job| job.id.text());
        let pairs: HashSet<Text> = ids.filter(|id| turn(id).is_some()).collect();
        let judge = self.judge;
        let jobs = std::mem::take(&mut record.plan.jobs).into_iter().enumerate();
        self.by_key.reserve(jobs.len().saturating_sub(self.rows.len()));
        let mut jobs = jobs.filter(|(_, job)| job.follow_up.is_none()).peekable();
        while jobs.peek().is_some() {
            let see = |(at, job): (usize, Job)| {
                let attempts = attempts(at);
                let seen =
                    Seen::of(&job, &judge(&record, &job, &attempts), &attempts, run, is_imported);
                (seen, attempts.into_iter().flat_map(|attempt| attempt.libraries).collect())
            };
            let some: Vec<(usize, Job)> = jobs.by_ref().take(JOBS_AT_ONCE).collect();
            let all: Vec<(Seen, Vec<Library>)> = some.into_par_iter().map(see).collect();
            for (seen, libraries) in all {
                self.context.add_libraries(side, libraries);
                let key =
                    if is_renumbered { renumber(&seen.id, &numbers) } else { seen.id.clone() };
                // A placement may give a pair in one order only, which other hosts can change.
                let may_turn =
                    turn(&seen.id).is_some_and(|turned| !pairs.contains(turned.as_str()));
                let at = self.row_of(key, may_turn);
                self.keep(at, side, seen);
            }
        }
        self.sources[side as usize].push(Source {
            run: name.into(),
            plan: record.plan.name,
            started: record.started,
            commit: record.commit,
        });
    }

    /// The shared number of each node: its host's, if an earlier run had the host, and otherwise
    /// the lowest that no other node of this run has.
    fn number_nodes(&mut self, inventory: &Inventory) -> Vec<usize> {
        let mut taken = HashSet::new();
        let known: Vec<Option<usize>> = (inventory.nodes.iter())
            .map(|node| self.numbers.get(&node.host).copied().filter(|own| taken.insert(*own)))
            .collect();
        let mut free = (0..).filter(|number| !taken.contains(number));
        let numbers: Vec<usize> =
            known.into_iter().filter_map(|known| known.or_else(|| free.next())).collect();
        for (node, number) in inventory.nodes.iter().zip(&numbers) {
            self.numbers.entry(node.host.clone()).or_insert(*number);
        }
        numbers
    }

    /// `may_turn` says that the job stands for its pair of ends in either order.
    fn row_of(&mut self, key: Text, may_turn: bool) -> usize {
        let turned = || self.by_key.get(turn(&key).filter(|_| may_turn)?.as_str());
        if let Some(at) = self.by_key.get(&key).or_else(turned) {
            return *at;
        }
        self.by_key.insert(key.clone(), self.rows.len());
        self.rows.push(Row { key, sides: [None, None] });
        self.rows.len() - 1
    }

    /// Puts `seen` in a row. What it has in common with other jobs is kept once.
    fn keep(&mut self, row: usize, side: Side, mut seen: Seen) {
        let Row { key, sides } = &mut self.rows[row];
        if seen.id == *key {
            seen.id = key.clone();
        }
        if let Some(other) = sides.iter().flatten().find(|other| other.params == seen.params) {
            seen.params = other.params.clone();
        }
        share(&mut self.hosts, &mut seen.hosts);
        seen.series.iter_mut().for_each(|series| share(&mut self.metrics, &mut series.metric));
        match &mut sides[side as usize] {
            Some(earlier) => earlier.absorb(seen),
            empty => *empty = Some(Box::new(seen)),
        }
    }

    pub fn finish(mut self) -> Lined {
        drop(self.by_key);
        let mut notes = Vec::new();
        let joined = join_imported(&mut self.rows);
        if joined > 0 {
            notes.push(format!(
                "{} with other ids lined up by engine, parameters and place",
                counted(joined, "job")
            ));
        }
        let differences = self.context.differences();
        Lined { rows: self.rows, sources: self.sources, differences, notes }
    }
}

impl Seen {
    fn of(
        job: &Job,
        judged: &JudgedJob,
        attempts: &[Measurement],
        run: usize,
        is_imported: bool,
    ) -> Self {
        let ending = Ending::of(judged);
        let infos = figures::shown_metrics(judged);
        let mut series = Vec::with_capacity(infos.len());
        for info in infos.iter().filter(|_| ending == Ending::Measured) {
            // A plain number has no good side of its own, but a limit with one bound gives it one.
            let mut limits = job.limits.iter().filter(|limit| *limit.metric == *info.name);
            let by_limit = limits.next().map(|limit| limit.bound);
            let by_limit = by_limit.filter(|bound| limits.all(|limit| limit.bound == *bound));
            let guard = info.guard.or(by_limit);
            let metrics = (attempts.iter())
                .filter_map(|attempt| attempt.reading.metrics.get(&info.name))
                .filter(|metric| metric.value.is_finite() && metric.unit == info.dimension);
            let values: Vec<(usize, f64)> = (metrics.clone())
                .map(|metric| (run, guard.map_or(metric.value, |guard| metric.against(guard))))
                .collect();
            let sampled = metrics.filter(|metric| metric.spread.is_some());
            let within = sampled.map(|metric| metric.uncertainty()).reduce(f64::max);
            if !values.is_empty() {
                let metric = Text::from(&*info.name);
                series.push(Series { metric, unit: info.dimension, guard, values, within });
            }
        }
        series.iter_mut().for_each(|series| series.values.shrink_to_fit());
        let lapse = match ending {
            Ending::Measured if series.is_empty() => {
                Some((Ending::Broken, "the result holds no finite figure".into()))
            }
            Ending::Measured => None,
            _ => Some((ending, clip(judged.reason.lines().next().unwrap_or(""), 300))),
        };
        Self {
            id: job.id.text(),
            suite: job.suite.clone(),
            engine: job.engine.clone(),
            params: job.params.clone(),
            env: job.env.clone(),
            hosts: judged.hosts.clone(),
            steadiness: Steadiness::of(job),
            is_imported,
            is_mixed: false,
            series,
            lapse,
        }
    }

    /// Adds what a later run of the same side saw.
    fn absorb(&mut self, mut later: Self) {
        if self.series.is_empty() {
            std::mem::swap(self, &mut later);
        }
        self.is_mixed |=
            !later.series.is_empty() && !super::context::between(self, &later).is_empty();
        for series in later.series {
            let is_it = |own: &&mut Series| own.metric == series.metric && own.unit == series.unit;
            match self.series.iter_mut().find(is_it) {
                Some(own) => {
                    own.values.extend(series.values);
                    own.within = own.within.into_iter().chain(series.within).reduce(f64::max);
                }
                None => self.series.push(series),
            }
        }
        let lapses = later.lapse.into_iter().chain(self.lapse.take());
        self.lapse = lapses.max_by_key(|(ending, _)| *ending as u8);
    }
}

/// `id` with each node of its place given its shared number.
fn renumber(id: &str, numbers: &[usize]) -> Text {
    let (test, place) = figures::split_id(id);
    let spot = |spot: &str| {
        let (node, device) = spot.split_at(spot.find('.').unwrap_or(spot.len()));
        let number = node.strip_prefix('n').and_then(|own| numbers.get(own.parse::<usize>().ok()?));
        number.map_or(spot.to_owned(), |number| format!("n{number}{device}"))
    };
    format!("{test}@{}", place.split('+').map(spot).collect::<Vec<_>>().join("+")).into()
}

/// The id of the same test from the other end, if its place is two ends on different nodes.
fn turn(id: &str) -> Option<String> {
    let (test, place) = figures::split_id(id);
    let (first, second) = place.split_once('+').filter(|(_, second)| !second.contains('+'))?;
    (first.split('.').next() != second.split('.').next())
        .then(|| format!("{test}@{second}+{first}"))
}

/// Joins the rows that only one side has, where one is imported and each is the other's best
/// match. Gives how many pairs that made.
fn join_imported(rows: &mut Vec<Row>) -> usize {
    let mut alike: HashMap<_, [Vec<(usize, &Seen)>; 2]> = HashMap::new();
    if !rows.iter().flat_map(|row| row.sides.iter().flatten()).any(|seen| seen.is_imported) {
        return 0;
    }
    for (at, row) in rows.iter().enumerate() {
        let (side, seen) = match &row.sides {
            [Some(seen), None] => (0, seen),
            [None, Some(seen)] => (1, seen),
            _ => continue,
        };
        let text = |name: &str| seen.params.get(name).map(ToString::to_string);
        let key = (&seen.engine, figures::split_id(&row.key).1, ["size", "op"].map(text));
        alike.entry(key).or_default()[side].push((at, seen));
    }
    let mut pairs = Vec::new();
    for [before, after] in alike.values() {
        for (at, seen) in before.iter().filter(|_| before.len().max(after.len()) <= MAX_ALIKE) {
            if let Some((other, theirs)) = best_match(seen, after)
                && best_match(theirs, before).is_some_and(|(back, _)| back == *at)
            {
                pairs.push((*at, other));
            }
        }
    }
    for (before, after) in &pairs {
        rows[*before].sides[1] = rows[*after].sides[1].take();
    }
    rows.retain(|row| row.sides.iter().any(Option::is_some));
    pairs.len()
}

/// The one of `others` that is nearest to `seen`, if no other is as near.
fn best_match<'a>(seen: &Seen, others: &[(usize, &'a Seen)]) -> Option<(usize, &'a Seen)> {
    let mut ranked: Vec<(usize, (usize, &Seen))> =
        others.iter().filter_map(|other| Some((distance(seen, other.1)?, *other))).collect();
    ranked.sort_by_key(|(distance, _)| *distance);
    match ranked[..] {
        [(best, _), (next, _), ..] if best == next => None,
        _ => ranked.first().map(|(_, other)| *other),
    }
}

/// `None` if the jobs disagree on a parameter. Otherwise, how many settings that are not the
/// default only one of them has: a log does not show everything.
fn distance(a: &Seen, b: &Seen) -> Option<usize> {
    let engine = catalog::engine(&a.engine).ok().filter(|_| a.is_imported || b.is_imported)?;
    let mut distance = usize::from(a.env != b.env);
    let ranks = engine.derived.iter().filter(|param| ["ranks", "memory"].contains(&param.name));
    for param in engine.own_params.iter().chain(ranks) {
        match (a.params.get(param.name), b.params.get(param.name)) {
            (Some(a), Some(b)) if !a.same(b) && param.name != "library" => return None,
            (Some(only), None) | (None, Some(only)) => {
                distance += usize::from(param.default_value().as_ref() != Some(only))
            }
            _ => {}
        }
    }
    Some(distance)
}
