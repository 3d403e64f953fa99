//! How a job's parameters, variables and other settings differ between the sides.

use std::collections::{BTreeMap, BTreeSet};

use super::gathered::{JobOnSide, LinedJob};
use crate::catalog;
use crate::evaluate::compare::figures;
use crate::evaluate::compare::setup::{Fields, SetupChange, shorten};
use crate::model::Side;
use crate::model::names::{clip, counted};

/// The parameters in which two jobs differ, and then the variables.
pub fn changes(before: &JobOnSide, after: &JobOnSide) -> Vec<SetupChange> {
    let mut all = changed_parameters(before, after);
    if before.env != after.env {
        for name in before.env.keys().chain(after.env.keys()).collect::<BTreeSet<_>>() {
            let value = |job: &JobOnSide| job.env.get(name).cloned();
            all.extend(change([before, after], format!("env {name}"), value));
        }
    }
    all
}

pub fn changed_parameters(before: &JobOnSide, after: &JobOnSide) -> Vec<SetupChange> {
    if before.params == after.params && before.engine == after.engine {
        return Vec::new();
    }
    let jobs = [before, after];
    let mut all = Vec::from_iter(change(jobs, "engine".into(), |job| Some(job.engine.to_string())));
    // These restate other parameters at length.
    let is_restated = |name: &str| {
        let engine = catalog::engine(&after.engine).ok();
        engine.is_some_and(|engine| engine.derived.iter().any(|param| param.name == name))
            && name != "ranks"
    };
    let names = before.params.iter().chain(after.params.iter()).map(|(name, _)| &**name);
    for name in names.filter(|name| !is_restated(name)).collect::<BTreeSet<_>>() {
        let value =
            |job: &JobOnSide| Some(figures::show_param(&job.engine, name, job.params.get(name)?));
        all.extend(change(jobs, name.into(), value));
    }
    all
}

/// A log does not show every setting, so one that it lacks is no change.
fn change(
    jobs: [&JobOnSide; 2],
    what: String,
    value: impl Fn(&JobOnSide) -> Option<String>,
) -> Option<SetupChange> {
    let values = jobs.map(value);
    let is_unknown = (0..2).any(|side| values[side].is_none() && jobs[side].is_imported);
    (values[0] != values[1] && !is_unknown).then(|| {
        let [before, after] = values.map(|value| Some(clip(&value?, 200)));
        SetupChange { what, before, after, place: None }
    })
}

/// Its limits, its timeout, what its engine chose, and so on.
fn other_changes(jobs: [&JobOnSide; 2]) -> Vec<SetupChange> {
    if jobs[0].rest == jobs[1].rest || jobs.iter().any(|job| job.is_imported) {
        return Vec::new();
    }
    let mut fields = Fields::default();
    Side::BOTH.into_iter().zip(jobs).for_each(|(side, job)| fields.add(side, &job.rest));
    fields.changes([false; 2])
}

/// Each change once, with the number of jobs that have it.
pub fn changes_of_all(rows: &[LinedJob]) -> Vec<SetupChange> {
    let mut counts: BTreeMap<SetupChange, usize> = BTreeMap::new();
    for jobs in rows.iter().filter_map(LinedJob::measured) {
        for change in changes(jobs[0], jobs[1]).into_iter().chain(other_changes(jobs)) {
            *counts.entry(change).or_default() += 1;
        }
    }
    let placed = |(change, count): (SetupChange, usize)| SetupChange {
        place: Some(counted(count, "job")),
        ..change
    };
    shorten(counts.into_iter().map(placed).collect())
}
