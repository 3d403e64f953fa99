//! The rows of a diff's tables. Jobs of one test that changed in the same way share a row,
//! whatever their sizes and places.

use std::collections::{BTreeSet, HashMap};

use super::cells::{figures, place};
use crate::evaluate::compare::diff::{Diff, JobChange, JobDiff};
use crate::evaluate::compare::setup::name_hosts;
use crate::model::names::counted;
use crate::model::{Bytes, DiffRules, JobId, Place, Verdict};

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
    let mut swept: HashMap<String, BTreeSet<u64>> = HashMap::new();
    let mut groups: Vec<(String, Vec<&JobDiff>)> = Vec::new();
    let mut positions = HashMap::new();
    for job in diff.worst_first() {
        let test = test_name(job);
        swept.entry(test.clone()).or_default().extend(swept_size(job));
        let key = (test.clone(), job.change, job.crossed_limit.as_ref().map(|limit| limit.missed));
        let at = *positions.entry(key).or_insert(groups.len());
        if at == groups.len() {
            groups.push((test, Vec::new()));
        }
        groups[at].1.push(job);
    }
    groups.iter().map(|(test, jobs)| fold(test, jobs, &swept[test])).collect()
}

/// The size of a job that is part of a sweep.
fn swept_size(job: &JobDiff) -> Option<u64> {
    let size = job.params.get("size")?.as_number()?;
    job.id.has_size_axis().then_some(size as u64)
}

/// The suite and its axes, but for a swept size.
fn test_name(job: &JobDiff) -> String {
    match swept_size(job) {
        Some(_) => JobId::new(&job.suite, job.id.axes_but_size(), Place::Cluster).test().to_owned(),
        None => job.id.test().to_owned(),
    }
}

/// `swept` holds every size of the test, in this row or another.
fn fold(test: &str, jobs: &[&JobDiff], swept: &BTreeSet<u64>) -> DiffRow {
    let shift = |job: &JobDiff| job.metrics.first().map(|shift| shift.shift);
    let moved = |job: &JobDiff| shift(job).map_or(0.0, f64::abs);
    let most = jobs.iter().copied().rev().max_by(|a, b| moved(a).total_cmp(&moved(b)));
    let most = most.expect("a row has a job");
    let sizes: BTreeSet<u64> = jobs.iter().filter_map(|job| swept_size(job)).collect();
    let places: BTreeSet<String> = jobs.iter().map(|job| place(job)).collect();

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
            true => test.to_owned(),
            false => format!("{test}, {}", name_sizes(&sizes, swept)),
        },
        place: name_places(places, jobs),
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

fn name_places(places: BTreeSet<String>, jobs: &[&JobDiff]) -> String {
    if places.len() <= MAX_NAMED {
        return Vec::from_iter(places).join(", ");
    }
    let hosts: BTreeSet<&String> = jobs.iter().flat_map(|job| job.hosts.iter()).collect();
    let hosts = name_hosts(hosts.into_iter().cloned().collect());
    format!("{} on {hosts}", counted(places.len(), "place"))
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
