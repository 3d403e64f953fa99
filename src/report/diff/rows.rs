//! The rows of a diff's tables. Jobs of one test that changed in the same way share a row,
//! whatever their sizes and places.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::cells::{figures, place};
use crate::evaluate::compare::diff::{Diff, JobChange, JobDiff};
use crate::evaluate::compare::setup::name_hosts;
use crate::model::names::counted;
use crate::model::{AxisValue, Bytes, DiffRules, JobId, Verdict};

/// A row with more places, or more ranges of sizes, counts them.
const MAX_NAMED: usize = 3;

pub struct DiffRow {
    pub change: JobChange,
    /// "nccl/op=all_reduce, 1MiB to 8GiB".
    pub test: String,
    pub place: String,
    /// Before and after of the job that moved most, and the range of the shifts.
    pub figures: [String; 3],
    pub reason: String,
    pub jobs: usize,
    has_crossed_limit: bool,
}

impl DiffRow {
    /// Whether there is nothing in it to look at.
    pub fn is_routine(&self) -> bool {
        self.change == JobChange::Same && !self.has_crossed_limit
    }

    /// In capitals if it keeps the diff from passing.
    pub fn label(&self, rules: DiffRules) -> String {
        match self.change.verdict(rules) {
            Verdict::Pass => self.change.to_string(),
            _ => self.change.to_string().to_uppercase(),
        }
    }
}

/// The worst first.
pub fn rows(diff: &Diff) -> Vec<DiffRow> {
    let mut swept: HashMap<_, BTreeSet<u64>> = HashMap::new();
    let mut groups: Vec<Vec<&JobDiff>> = Vec::new();
    let mut positions = HashMap::new();
    for job in diff.worst_first() {
        swept.entry(test_of(job)).or_default().extend(swept_size(job));
        let key = (test_of(job), job.change, job.crossed_limit.as_ref().map(|limit| limit.missed));
        let at = *positions.entry(key).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Vec::new());
        }
        groups[at].push(job);
    }
    groups.iter().map(|jobs| fold(jobs, &swept[&test_of(jobs[0])])).collect()
}

/// The size of a job that is part of a sweep.
fn swept_size(job: &JobDiff) -> Option<u64> {
    let size = job.params.size()?.0;
    job.id.has_size_axis().then_some(size)
}

/// The suite and its axes, but for a swept size.
fn test_of(job: &JobDiff) -> (&str, Vec<AxisValue<'_>>) {
    let axes = match swept_size(job) {
        Some(_) => job.id.axes_but_size(),
        None => job.id.axes().collect(),
    };
    (job.id.suite(), axes)
}

/// `swept` holds every size of the test, in this row or another.
fn fold(jobs: &[&JobDiff], swept: &BTreeSet<u64>) -> DiffRow {
    let moved = |job: &JobDiff| job.metrics.first().map_or(0.0, |shift| shift.shift.abs());
    let most = jobs.iter().copied().rev().max_by(|a, b| moved(a).total_cmp(&moved(b)));
    let most = most.expect("a row has a job");
    // Another metric may have decided another job, and a time rises where a rate falls.
    let shift = |job: &JobDiff| {
        let shown = &most.metrics.first()?.metric;
        Some(job.metrics.iter().find(|shift| shift.metric == *shown)?.shift)
    };
    let (suite, axes) = test_of(most);
    let test = JobId::new(suite, axes, most.id.place().clone()).test().to_owned();
    let sizes: BTreeSet<u64> = jobs.iter().filter_map(|job| swept_size(job)).collect();
    let mut seen = HashSet::new();
    let is_new = |job: &&&JobDiff| seen.insert((job.id.place().clone(), job.hosts.clone()));
    let places: Vec<&JobDiff> = jobs.iter().filter(is_new).copied().collect();

    let (mut figures, mut reason) = (figures(most), most.reason.clone());
    if jobs.len() > 1 {
        let shifts = || jobs.iter().filter_map(|job| shift(job));
        if let Some((low, high)) = shifts().reduce(f64::min).zip(shifts().reduce(f64::max)) {
            figures[2] = format!("{:+.1}% to {:+.1}%", low * 100.0, high * 100.0);
        }
        let size = swept_size(most).filter(|_| sizes.len() > 1);
        let size = size.map_or(String::new(), |size| format!(" at {}", Bytes(size)));
        let on = if places.len() > 1 { format!(" on {}", place(most)) } else { String::new() };
        reason = match jobs.iter().all(|job| job.reason == reason) && most.metrics.is_empty() {
            true => format!("{} jobs: {reason}", jobs.len()),
            false => format!("{} jobs;{size}{on}: {reason}", jobs.len()),
        };
    }
    DiffRow {
        change: most.change,
        test: match sizes.is_empty() {
            true => test,
            false => format!("{test}, {}", name_sizes(&sizes, swept)),
        },
        place: name_places(&places),
        figures,
        reason,
        jobs: jobs.len(),
        has_crossed_limit: most.crossed_limit.is_some(),
    }
}

/// "8B to 4KiB, 1MiB": a range holds every size of the sweep between its ends.
fn name_sizes(own: &BTreeSet<u64>, swept: &BTreeSet<u64>) -> String {
    let swept: Vec<u64> = swept.iter().copied().collect();
    let stretches = swept.chunk_by(|a, b| own.contains(a) == own.contains(b));
    let ranges: Vec<&[u64]> = stretches.filter(|sizes| own.contains(&sizes[0])).collect();
    let name = |sizes: &[u64]| match sizes {
        [first, .., last] => format!("{} to {}", Bytes(*first), Bytes(*last)),
        _ => Bytes(sizes[0]).to_string(),
    };
    match ranges.len() > MAX_NAMED {
        true => format!("{} sizes from {}", own.len(), name(&ranges.concat())),
        false => ranges.into_iter().map(name).collect::<Vec<_>>().join(", "),
    }
}

/// `jobs` holds one job for each place.
fn name_places(jobs: &[&JobDiff]) -> String {
    if jobs.len() <= MAX_NAMED {
        let places: BTreeSet<String> = jobs.iter().map(|job| place(job)).collect();
        return Vec::from_iter(places).join(", ");
    }
    let count = counted(jobs.len(), "place");
    let hosts: BTreeSet<&String> = jobs.iter().flat_map(|job| job.hosts.iter()).collect();
    let is_in_all = |host: &&String| jobs.iter().all(|job| job.hosts.contains(host));
    let common: Vec<String> = jobs[0].hosts.iter().filter(is_in_all).cloned().collect();
    match common.is_empty() || common.len() == hosts.len() {
        true => format!("{count} on {}", name_hosts(hosts.into_iter().cloned().collect())),
        false => format!("{count}, all with {}", name_hosts(common)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_never_spans_a_size_of_another_row() {
        let swept: BTreeSet<u64> = (1..=9).collect();
        let name = |own: &[u64]| name_sizes(&own.iter().copied().collect(), &swept);
        assert_eq!(name(&[1, 2, 3, 5, 8, 9]), "1B to 3B, 5B, 8B to 9B");
        assert_eq!(name(&[1, 3, 5, 7, 8]), "5 sizes from 1B to 8B");
    }
}
