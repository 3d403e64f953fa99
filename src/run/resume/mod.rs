//! Resuming a stored run: which of its results are still valid on the present hardware.

mod checks;
mod errors;
mod jobs;
mod parts;
#[cfg(test)]
mod tests;

use crate::catalog::sampling::is_soak;
use crate::model::names::counted;
use crate::model::{Job, Measurement, Node, Run, RunRecord, SetAside, Verdict, secrets};
use crate::plan::schedule::assign_rounds;

/// The notes name this many results that were set aside.
const MAX_NAMED: usize = 100;

/// `stored` with the inventory of `new`, which is the same plan expanded again. Results that no
/// longer stand are set aside, and stay on record. With `retry_failed`, so are those of jobs that
/// did not pass.
pub fn merge(stored: Run, mut new: RunRecord, retry_failed: bool) -> Result<Run, String> {
    require_same_request(&stored.record, &new)?;
    let carried = checks::carry_over(&stored, &new, retry_failed);
    let Run { record: mut old, attempts } = stored;
    secrets::restore(&mut old.plan.jobs, &new.plan.jobs);
    let mut headline = format!("resumed at {}{}", new.started, soak_remark(&old, &attempts));
    let absences = absence_notes(&old.inventory.nodes, &new.inventory.nodes);
    merge_nodes(&old.inventory.nodes, &mut new.inventory.nodes)?;

    let planned = std::mem::take(&mut new.plan.jobs);
    let (merged, set_aside) = jobs::merge(&old, attempts, &new, planned, retry_failed)?;
    let (mut jobs, attempts): (Vec<Job>, Vec<_>) = merged.into_iter().unzip();
    keep_telemetry_off(&old, &mut new, &jobs, &attempts);
    // A job that keeps its old round may not fit beside the new ones.
    if !absences.is_empty() || jobs.len() != old.plan.jobs.len() {
        assign_rounds(&mut jobs);
    }
    if jobs.iter().zip(&attempts).all(|(job, attempts)| job.is_finished(attempts)) {
        headline += &format!(", when nothing was left to measure of the run of {}", old.started);
    }

    let notes =
        [old.plan.notes, vec![headline], absences, carried.notes, set_aside_notes(&set_aside)];
    new.plan.jobs = jobs;
    new.plan.notes = notes.concat();
    new.plan.repeat = old.plan.repeat;
    new.plan.checks.extend(carried.checks);
    let record = RunRecord {
        started: old.started,
        commit: old.commit,
        set_aside: [old.set_aside, set_aside].concat(),
        carried_checks: carried.origins,
        ..new
    };
    Ok(Run { record, attempts })
}

fn require_same_request(old: &RunRecord, new: &RunRecord) -> Result<(), String> {
    if old.plan.hash != new.plan.hash {
        return Err("the plan, a file that it uses, or a `--set` has changed since the run began; start a new run".into());
    }
    let has_other_repeats = new.plan.repeat.is_some() && new.plan.repeat != old.plan.repeat;
    if old.selection != new.selection
        || old.plan.limit_flags != new.plan.limit_flags
        || has_other_repeats
    {
        return Err(
            "the run began with other filters, limits or repeats; leave out the plan and its flags"
                .into(),
        );
    }
    Ok(())
}

/// What becomes of the soaks that did not finish, as the end of a sentence.
fn soak_remark(old: &RunRecord, attempts: &[Vec<Measurement>]) -> &'static str {
    let jobs = old.plan.jobs.iter().zip(attempts);
    let soaks = jobs.filter(|(job, attempts)| !job.is_finished(attempts) && is_soak(&job.params));
    let was_interrupted: Vec<bool> =
        soaks.map(|(_, attempts)| attempts.last().is_some_and(|last| last.interrupted)).collect();
    if was_interrupted.contains(&true) {
        "; a soak that was interrupted starts again, and its windows and Xids until then still count"
    } else if was_interrupted.contains(&false) {
        "; a soak that was cut short starts again, and its windows and Xids until then are not on record"
    } else {
        ""
    }
}

/// One for each time that a node had no agent.
fn absence_notes(before: &[Node], after: &[Node]) -> Vec<String> {
    let mut notes = Vec::new();
    for (before, after) in before.iter().zip(after) {
        notes.extend(before.fault.iter().map(|fault| format!("before the resume, {fault}")));
        notes.extend(after.fault.iter().map(|fault| format!("on the resume, {fault}")));
    }
    notes
}

/// Adds to each node what only the stored run knows of it. Refuses nodes whose parts have changed in number.
fn merge_nodes(before: &[Node], after: &mut [Node]) -> Result<(), String> {
    if before.len() != after.len() {
        let had = counted(before.len(), "node");
        return Err(format!("the run had {had}, and now has {}", after.len()));
    }
    let parts = |node: &Node| {
        format!("{} and {}", counted(node.gpus.len(), "GPU"), counted(node.nics.len(), "NIC"))
    };
    for (before, after) in before.iter().zip(after) {
        if after.fault.is_some() && before.host == after.host {
            // Its finished jobs stand, and the others will say that it is gone.
            *after = before.clone();
        } else if before.fault.is_none() && after.fault.is_none() && parts(before) != parts(after) {
            return Err(format!(
                "{} had {}, and {} has {}; mend that, or start a new run",
                before.host,
                parts(before),
                after.host,
                parts(after)
            ));
        }
        for library in &before.libraries {
            if !after.libraries.contains(library) {
                after.libraries.push(library.clone());
            }
        }
    }
    Ok(())
}

/// A node counts as unwatched if any of its results that stand was measured without telemetry.
fn keep_telemetry_off(
    old: &RunRecord,
    new: &mut RunRecord,
    jobs: &[Job],
    attempts: &[Vec<Measurement>],
) {
    let with_results = jobs.iter().zip(attempts).filter(|(_, attempts)| !attempts.is_empty());
    for node in with_results.flat_map(|(job, _)| job.nodes()) {
        let before = &old.inventory.nodes[node as usize].health;
        let after = &mut new.inventory.nodes[node as usize].health;
        if before.telemetry == Some(false) && after.was_examined() {
            after.telemetry = Some(false);
        }
    }
}

/// What every report says of results that were set aside: each failure, and how many passes.
fn set_aside_notes(set_aside: &[SetAside]) -> Vec<String> {
    let failures = set_aside.iter().filter(|first| first.verdict > Verdict::Pass);
    let note = |first: &SetAside| {
        let SetAside { job, verdict, reason, why, .. } = first;
        format!(
            "{job} was measured again because {why}; it first gave {verdict}: {}",
            reason.lines().next().unwrap_or("")
        )
    };
    let mut notes: Vec<String> = failures.take(MAX_NAMED).map(note).collect();
    if let rest @ 1.. = set_aside.len() - notes.len() {
        notes.push(format!(
            "{} measured again; `set_aside` in run.json has the first results",
            counted(rest, "more job")
        ));
    }
    notes
}
