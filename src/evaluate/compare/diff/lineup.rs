//! Gathers runs one at a time, and finds for each job its counterpart on the other side.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use super::gathered::{JobOnSide, LinedJob, RestOfJob};
use super::outcome::ComparedRun;
use super::settings;
use crate::catalog;
use crate::evaluate::compare::Judge;
use crate::evaluate::compare::setup::{SetupChange, Setups};
use crate::model::names::counted;
use crate::model::{
    Attempts, Env, Job, JobId, Pairing, Params, RunRecord, Side, Text, share, share_with_last,
};

/// Jobs with other ids are not searched for a counterpart among more than this many that are alike.
const MAX_ALIKE: usize = 256;
/// How many are judged side by side before they are lined up.
const JOBS_AT_ONCE: usize = 4096;

pub struct Lineup {
    judge: Judge,
    rows: Vec<LinedJob>,
    by_key: HashMap<JobId, usize>,
    runs: [Vec<ComparedRun>; 2],
    /// Those of each side's runs that `ab` made, and that no resume has changed since.
    pairings: [Vec<Pairing>; 2],
    is_cut_short: bool,
    setups: Setups,
    /// How many runs have been numbered. Each result in an imported run counts as one.
    numbered: u32,
    /// Names of metrics, lists of hosts and settings, which many jobs share.
    metrics: HashSet<Text>,
    hosts: HashSet<Arc<[String]>>,
    last_rest: Arc<RestOfJob>,
}

pub struct Lined {
    pub rows: Vec<LinedJob>,
    pub runs: [Vec<ComparedRun>; 2],
    pub differences: Vec<SetupChange>,
    pub notes: Vec<String>,
    /// One of the runs is of an `ab` that did not finish.
    pub is_cut_short: bool,
}

/// The tests of an imported run so far, by their ids without `nth`.
#[derive(Default)]
struct ImportedTests(HashMap<JobId, Vec<(Params, Arc<Env>, JobId)>>);

impl ImportedTests {
    /// The id of the first job that ran the same test as `job`. `import` gives each result a job
    /// of its own, and to a diff they are samples of one.
    fn first_id(&mut self, job: &JobOnSide) -> JobId {
        let axes = job.id.axes().filter(|axis| axis.name != "nth");
        let test = JobId::new(job.id.suite(), axes, job.id.place().clone());
        let known = self.0.entry(test).or_default();
        let is_same = |(params, env, _): &&(_, _, _)| (params, env) == (&job.params, &job.env);
        if let Some((.., id)) = known.iter().take(MAX_ALIKE).find(is_same) {
            return id.clone();
        }
        known.push((job.params.clone(), job.env.clone(), job.id.clone()));
        job.id.clone()
    }
}

impl Lineup {
    pub fn new(judge: Judge) -> Self {
        Self {
            judge,
            rows: Vec::new(),
            by_key: HashMap::new(),
            runs: Default::default(),
            pairings: Default::default(),
            is_cut_short: false,
            setups: Setups::default(),
            numbered: 0,
            metrics: HashSet::new(),
            hosts: HashSet::new(),
            last_rest: Arc::default(),
        }
    }

    /// Keeps only what the diff needs of a run and its attempts.
    pub fn add(&mut self, side: Side, name: &str, mut record: RunRecord, attempts: Attempts) {
        let is_imported = record.is_imported();
        let jobs = std::mem::take(&mut record.plan.jobs);
        let numbers = self.setups.add(side, &record, is_imported);
        let is_renumbered = numbers.iter().enumerate().any(|(own, shared)| own != *shared);
        let ids = jobs.iter().map(|job| job.id.clone());
        let pairs: HashSet<JobId> = ids.filter(|id| id.place().reversed().is_some()).collect();
        let (judge, first_number) = (self.judge, self.numbered);
        self.numbered += if is_imported { jobs.len() as u32 } else { 1 };
        self.by_key.reserve(jobs.len().saturating_sub(self.rows.len()));
        let hosts = record.inventory.nodes.iter().map(|node| node.host.clone()).collect();
        let mut imported = ImportedTests::default();
        let planned = jobs.into_iter().enumerate().filter(|(_, job)| job.follow_up.is_none());
        let mut jobs = planned.peekable();
        while jobs.peek().is_some() {
            let see = |(at, job): (usize, Job)| {
                let attempts = attempts(at);
                let run = first_number + if is_imported { at as u32 } else { 0 };
                let judged = judge(&record, &job, &attempts);
                JobOnSide::of(&record, &job, &judged, &attempts, run, &hosts, is_imported)
            };
            let some: Vec<(usize, Job)> = jobs.by_ref().take(JOBS_AT_ONCE).collect();
            for mut seen in some.into_par_iter().map(see).collect::<Vec<_>>() {
                if is_imported {
                    seen.id = imported.first_id(&seen);
                }
                let key =
                    if is_renumbered { renumber(&seen.id, &numbers) } else { seen.id.clone() };
                // A placement may give a pair in one order only, which other hosts can change.
                let may_turn = turn(&seen.id).is_some_and(|turned| !pairs.contains(&turned));
                let at = self.row_of(key, may_turn);
                self.keep(at, side, seen);
            }
        }
        self.is_cut_short |= record.pairing.as_ref().is_some_and(|pairing| !pairing.finished);
        self.pairings[side as usize].extend(record.pairing.filter(|_| record.set_aside.is_empty()));
        self.runs[side as usize].push(ComparedRun {
            run: name.into(),
            plan: record.plan.name,
            started: record.started,
            commit: record.commit,
        });
    }

    /// What ties the sides together, if they are the two runs of one `ab` and no others.
    pub fn pairing(&self) -> Option<&Pairing> {
        let [before, after] = self.pairings.each_ref().map(|pairings| pairings.first());
        let is_one_each = self.runs.iter().all(|runs| runs.len() == 1);
        before.filter(|before| is_one_each && after.is_some_and(|after| after.id == before.id))
    }

    /// `may_turn` says that the job stands for its pair of ends in either order.
    fn row_of(&mut self, key: JobId, may_turn: bool) -> usize {
        let turned = || self.by_key.get(&turn(&key).filter(|_| may_turn)?);
        if let Some(at) = self.by_key.get(&key).or_else(turned) {
            return *at;
        }
        self.by_key.insert(key.clone(), self.rows.len());
        self.rows.push(LinedJob { key, sides: [None, None] });
        self.rows.len() - 1
    }

    /// Puts `seen` in a row. What it has in common with other jobs is kept once.
    fn keep(&mut self, row: usize, side: Side, mut seen: JobOnSide) {
        let LinedJob { key, sides } = &mut self.rows[row];
        if seen.id == *key {
            seen.id = key.clone();
        }
        if let Some(other) = sides.iter().flatten().find(|other| other.params == seen.params) {
            seen.params = other.params.clone();
        }
        share(&mut self.hosts, &mut seen.hosts);
        seen.series.iter_mut().for_each(|series| share(&mut self.metrics, &mut series.metric));
        share_with_last(&mut self.last_rest, &mut seen.rest);
        match &mut sides[side as usize] {
            Some(earlier) => {
                let are_measured = !earlier.series.is_empty() && !seen.series.is_empty();
                earlier.is_mixed |= are_measured && !settings::changes(earlier, &seen).is_empty();
                earlier.absorb(seen);
            }
            empty => *empty = Some(Box::new(seen)),
        }
    }

    pub fn finish(mut self) -> Lined {
        // The sides of an `ab` have one command, but for their directories and their variables.
        if self.pairing().is_some() {
            self.setups.forget_commands();
        }
        drop(self.by_key);
        let mut notes = Vec::new();
        let joined = join_imported(&mut self.rows);
        if joined > 0 {
            notes.push(format!(
                "{} with other ids lined up by engine, parameters and place",
                counted(joined, "job")
            ));
        }
        let differences = self.setups.changes(|_| true);
        let Self { rows, runs, is_cut_short, .. } = self;
        Lined { rows, runs, differences, notes, is_cut_short }
    }
}

/// `id` with each node of its place given its shared number.
fn renumber(id: &JobId, numbers: &[usize]) -> JobId {
    let shared = |own: u32| numbers.get(own as usize).map_or(own, |shared| *shared as u32);
    id.at(id.place().renumbered(shared))
}

/// The id of the same test from the other end, if its place is two ends on different nodes.
fn turn(id: &JobId) -> Option<JobId> {
    id.place().reversed().map(|place| id.at(place))
}

/// Joins the rows that only one side has, where one is imported and each is the other's best
/// match. Gives how many pairs that made.
fn join_imported(rows: &mut Vec<LinedJob>) -> usize {
    let mut alike: HashMap<_, [Vec<(usize, &JobOnSide)>; 2]> = HashMap::new();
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
        let key = (&seen.engine, row.key.place(), ["size", "op"].map(text));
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
fn best_match<'a>(
    seen: &JobOnSide,
    others: &[(usize, &'a JobOnSide)],
) -> Option<(usize, &'a JobOnSide)> {
    let mut ranked: Vec<(usize, (usize, &JobOnSide))> =
        others.iter().filter_map(|other| Some((distance(seen, other.1)?, *other))).collect();
    ranked.sort_by_key(|(distance, _)| *distance);
    match ranked[..] {
        [(best, _), (next, _), ..] if best == next => None,
        _ => ranked.first().map(|(_, other)| *other),
    }
}

/// `None` if the jobs disagree on a parameter. Otherwise, how many settings that are not the
/// default only one of them has: a log does not show everything.
fn distance(a: &JobOnSide, b: &JobOnSide) -> Option<usize> {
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
