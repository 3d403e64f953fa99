//! What else changed when the figures did. The records are read again for this, since those of a
//! year would not fit in memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rayon::prelude::*;

use super::group::ChangeGroup;
use super::series::SeriesTable;
use crate::evaluate::compare::figures::show_param;
use crate::evaluate::compare::setup::{Fields, SetupChange, setup_changes, shorten};
use crate::model::{Inventory, Job, JobId, RunRecord, Side, secrets};

/// Reads the record of the run with this name. `None` if it is no longer there.
pub type RecordReader<'a> = &'a (dyn Fn(&str) -> Option<RunRecord> + Sync);

/// The differences of each group.
pub fn of_groups(
    groups: &[ChangeGroup],
    table: &SeriesTable,
    read: RecordReader,
) -> Vec<Vec<SetupChange>> {
    let mut by_runs: BTreeMap<[u32; 2], Vec<usize>> = BTreeMap::new();
    for (index, group) in groups.iter().enumerate() {
        by_runs.entry(group.runs_around()).or_default().push(index);
    }
    let between = |(runs, indices): ([u32; 2], Vec<usize>)| {
        let records = runs.map(|run| read(&table.runs[run as usize].run));
        let [Some(before), Some(after)] = records else { return Vec::new() };
        let sides = [before, after].map(IndexedRecord::of);
        indices.into_iter().map(|at| (at, of_group(&groups[at], table, runs, &sides))).collect()
    };
    let found: Vec<(usize, Vec<SetupChange>)> =
        by_runs.into_par_iter().flat_map_iter(between).collect();
    let mut all = vec![Vec::new(); groups.len()];
    for (index, differences) in found {
        all[index] = differences;
    }
    all
}

/// A record in pieces, so that a change on one host need not compare a thousand.
struct IndexedRecord {
    /// Without its jobs, and without all that it lists by node.
    rest: RunRecord,
    inventory: Inventory,
    /// The NICs that the plan selects on each node.
    selected_nics: Vec<Vec<u32>>,
    jobs: HashMap<JobId, Job>,
}

impl IndexedRecord {
    fn of(mut rest: RunRecord) -> Self {
        let jobs = std::mem::take(&mut rest.plan.jobs);
        // These hold node numbers, which move whenever another node leaves.
        rest.plan.host_groups.clear();
        Self {
            inventory: std::mem::take(&mut rest.inventory),
            selected_nics: std::mem::take(&mut rest.plan.nics),
            jobs: jobs.into_iter().map(|job| (job.id.clone(), job)).collect(),
            rest,
        }
    }

    fn on_hosts(&self, hosts: &BTreeSet<&str>) -> RunRecord {
        let mut record = self.rest.clone();
        for (index, node) in self.inventory.nodes.iter().enumerate() {
            if hosts.contains(&*node.host) {
                record.inventory.nodes.push(node.clone());
                record.plan.nics.extend(self.selected_nics.get(index).cloned());
            }
        }
        record
    }
}

fn of_group(
    group: &ChangeGroup,
    table: &SeriesTable,
    runs: [u32; 2],
    sides: &[IndexedRecord; 2],
) -> Vec<SetupChange> {
    let mut hosts: BTreeSet<&str> = group.parts.iter().map(|part| &*part.host).collect();
    let mut of_jobs = BTreeSet::new();
    for figures in group.members.iter().map(|member| [member.before(), member.after()]) {
        if figures.map(|figure| figure.run) != runs {
            continue;
        }
        let [before, after] = figures.map(|figure| table.source(figure));
        // A host that was renamed, or that left a collective, is known only on the side before.
        if before.location.exact != after.location.exact {
            let is_gone = |host: &&str| after.location.parts.iter().all(|own| *own.host != **host);
            hosts.extend(before.location.parts.iter().map(|part| &*part.host).filter(is_gone));
        }
        if let Some((old, new)) = sides[0].jobs.get(&before.job).zip(sides[1].jobs.get(&after.job))
        {
            of_jobs.extend(job_changes(old, new));
        }
    }
    let [before, after] = sides.each_ref().map(|side| side.on_hosts(&hosts));
    [setup_changes(&before, &after, |_| true), shorten(of_jobs.into_iter().collect())].concat()
}

/// The parameters and variables that differ under one id.
fn job_changes(before: &Job, after: &Job) -> Vec<SetupChange> {
    if (&before.params, &before.env) == (&after.params, &after.env) {
        return Vec::new();
    }
    let mut fields = Fields::default();
    for (side, job) in [(Side::Before, before), (Side::After, after)] {
        let job = secrets::redact_job(job);
        let mut params = BTreeMap::new();
        for (name, value) in job.params.iter() {
            params.insert(name, show_param(&job.engine, name, value));
        }
        fields.add(side, &params);
        fields.add(side, &job.env);
    }
    let in_suite = |change| SetupChange { place: Some(after.suite.to_string()), ..change };
    fields.changes([false; 2]).into_iter().map(in_suite).collect()
}
