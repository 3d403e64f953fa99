//! The text that every format of a diff shows.

use crate::evaluate::compare::diff::{ComparedRun, Diff, JobDiff};
use crate::evaluate::compare::setup::name_hosts;
use crate::model::NodePart;
use crate::model::names::counted;

/// The figure before, the figure after, and the shift between them. The name `bandwidth` goes
/// without saying.
pub fn figures(job: &JobDiff) -> [String; 3] {
    let Some(shift) = job.metrics.first() else { return Default::default() };
    let name = if &*shift.metric == "bandwidth" { "" } else { &shift.metric };
    [
        format!("{name} {}", shift.notation.show(shift.before)).trim_start().to_owned(),
        shift.notation.show(shift.after),
        shift.to_string(),
    ]
}

/// Where a job ran, by host name: "gpu01 gpu3", "gpu01 nic0 + gpu02 nic0", "gpu[01-16]".
pub fn place(job: &JobDiff) -> String {
    let parts = job.id.place().parts();
    if parts.is_empty() || parts.len() > 2 || job.hosts.len() > parts.len() {
        return name_hosts(job.hosts.to_vec());
    }
    let name = |end: &NodePart| {
        let host = job.run_hosts.get(end.node as usize).map_or("", String::as_str);
        format!("{host} {}", end.component).trim().to_owned()
    };
    parts.iter().map(name).collect::<Vec<_>>().join(" + ")
}

/// "before: runs/a (plan h200, commit 0123456789ab)", and the same for after.
pub fn sides(diff: &Diff) -> [String; 2] {
    let describe = |side: &str, runs: &[ComparedRun]| {
        let Some(first) = runs.first() else { return String::new() };
        let more = match runs.len() - 1 {
            0 => String::new(),
            more => format!(" and {}", counted(more, "more run")),
        };
        let commit =
            first.commit.as_deref().filter(|_| runs.iter().all(|run| run.commit == first.commit));
        let commit = commit.map_or(String::new(), |commit| format!(", commit {commit:.12}"));
        format!("{side}: {}{more} (plan {}{commit})", first.run, first.plan)
    };
    [describe("before", &diff.before), describe("after", &diff.after)]
}

/// The rows of a table of what else changed.
pub fn difference_rows(diff: &Diff) -> impl Iterator<Item = [String; 4]> {
    diff.differences.iter().map(|difference| {
        let [before, after] = difference.values();
        let place = difference.place.as_deref().unwrap_or("");
        [&difference.what, before, after, place].map(str::to_owned)
    })
}
