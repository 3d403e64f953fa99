//! Judging a run by its stored limits. Pure, so a run gets the same verdict anywhere.

mod attempts;
pub mod baseline;
pub mod blame;
pub mod compare;
pub mod diagnose;
mod expect;
mod foresee;
pub mod history;
mod job;
mod limits;
mod new_errors;
mod soak;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rayon::prelude::*;

pub use foresee::foresee;
pub use job::{judge_job, wants_another_attempt};
pub use limits::planned_limits;

use crate::model::names::counted;
use crate::model::{
    Attempts, Check, Code, FORMAT_VERSION, Finding, Job, JudgedJob, JudgedLimit, Measurement,
    Params, Report, Run, RunRecord, Summary, Verdict, share_with_last,
};
use diagnose::node::{Checkup, name_hosts};

pub fn judge(run: &Run) -> Report {
    let jobs = run.record.plan.jobs.iter().zip(&run.attempts);
    conclude(run, jobs.map(|(job, attempts)| judge_job(&run.record, job, attempts)).collect())
}

/// As `judge`, on every core, for attempts that are read a job at a time. It keeps only those that
/// `conclude` looks at, so that a million need not be in memory at once.
pub fn judge_as_read(record: RunRecord, read: Attempts) -> Report {
    let counts_errors = new_errors::are_asked_about(&record);
    let is_unsound = |one: &Measurement| one.error.is_some() || one.reading.mismatch.is_some();
    let judge = |common: &mut Common, (at, job): (usize, &Job)| {
        let attempts = read(at);
        let judged = common.share(judge_job(&record, job, &attempts));
        let is_needed = counts_errors || attempts.iter().any(is_unsound);
        (judged, if is_needed { attempts } else { Vec::new() })
    };
    let (mut jobs, mut kept) = (Vec::new(), Vec::new());
    let planned = record.plan.jobs.par_iter().enumerate();
    planned.map_init(Common::default, judge).unzip_into_vecs(&mut jobs, &mut kept);
    conclude(&Run { record, attempts: kept }, jobs)
}

/// The parts of the last job that the next one is likely to repeat.
#[derive(Default)]
struct Common {
    hosts: Arc<[String]>,
    shown: Arc<[String]>,
    limits: Arc<[JudgedLimit]>,
    details: Params,
}

impl Common {
    fn share(&mut self, mut judged: JudgedJob) -> JudgedJob {
        share_with_last(&mut self.hosts, &mut judged.hosts);
        share_with_last(&mut self.shown, &mut judged.shown);
        share_with_last(&mut self.limits, &mut judged.limits);
        share_with_last(&mut self.details, &mut judged.details);
        judged
    }
}

/// What the jobs say together. Of `run.attempts`, it may use only what `judge_as_read` keeps.
fn conclude(run: &Run, mut jobs: Vec<JudgedJob>) -> Report {
    let record = &run.record;
    compare::mark_laggards(record, &mut jobs);
    diagnose::mark_dips(record, &mut jobs);
    let checkup = Checkup::of(&record.inventory, Some(&record.plan.nics));
    let (about_nodes, mut suspects) = (checkup.findings(), Vec::new());
    for (job, judged) in record.plan.jobs.iter().zip(&mut jobs) {
        job::fail_on_later_findings(record, job, judged);
        if judged.verdict > Verdict::Pass && judged.attempts > 0 && !about_nodes.is_empty() {
            suspects.push(job);
        }
    }
    let blamed = blame::conclude(run, &mut jobs);
    let is_new = |code: &Code| blamed.findings.iter().all(|finding| finding.code != *code);
    let about_jobs = overviews(&jobs).into_iter().filter(|finding| is_new(&finding.code));
    let findings = blamed.findings.iter().cloned().chain(about_jobs).chain(about_nodes).collect();
    add_suspects(&checkup, suspects, &mut jobs);
    let count = |verdict: Verdict| jobs.iter().filter(|job| job.verdict == verdict).count();
    let summary = Summary {
        pass: count(Verdict::Pass),
        fail: count(Verdict::Fail),
        error: count(Verdict::Error),
        skip: count(Verdict::Skip),
        unjudged: jobs
            .iter()
            .filter(|job| job.verdict == Verdict::Pass && !job.judged_for_speed)
            .count(),
        warnings: jobs.iter().filter(|job| job.has_warning()).count(),
    };
    let mut checks = [checks(record), new_errors::checks(run), blamed.checks].concat();
    checks.extend(nothing_ran(jobs.len(), summary.skip));
    Report {
        version: FORMAT_VERSION,
        verdict: jobs
            .iter()
            .map(|job| job.verdict)
            .chain(checks.iter().map(|check| check.verdict))
            .max()
            .unwrap_or(Verdict::Error),
        plan: record.plan.name.clone(),
        started: record.started.clone(),
        commit: record.commit.clone(),
        benchplan: record.benchplan.clone(),
        command: record.command.clone(),
        plan_hash: Some(record.plan.hash.clone()).filter(|hash| !hash.is_empty()),
        summary,
        notes: [
            record.plan.notes.clone(),
            Vec::from_iter(telemetry_note(record)),
            new_errors::notes(run),
            blamed.notes,
        ]
        .concat(),
        findings,
        checks,
        inventory: record.inventory.clone(),
        jobs,
    }
}

/// The error of a run that has no job but skipped ones.
pub fn nothing_ran(jobs: usize, skipped: usize) -> Option<Check> {
    let why = if jobs == 0 { "none was selected" } else { "all were skipped" };
    (skipped == jobs).then(|| Check::error("run", format!("no job ran: {why}")))
}

/// The verdicts on the run as a whole that need no measurement.
pub fn checks(record: &RunRecord) -> Vec<Check> {
    let (plan, inventory) = (&record.plan, &record.inventory);
    let absent = inventory.nodes.iter().enumerate().filter_map(|(at, node)| {
        let reason = format!("{} never reported: {}", node.host, node.fault.as_ref()?);
        Some(Check::error(format!("node@n{at}"), reason))
    });
    let others = [expect::checks(plan, inventory), named_findings(record), plan.checks.clone()];
    absent.chain(others.concat()).collect()
}

/// A failure for each code that `fail_on` names and the nodes have.
fn named_findings(record: &RunRecord) -> Vec<Check> {
    if record.plan.fail_on.is_empty() {
        return Vec::new();
    }
    let found = Checkup::of(&record.inventory, Some(&record.plan.nics)).findings();
    let check = |code: &Code| {
        let with_it = found.iter().filter(|finding| finding.code == *code);
        let said: Vec<&str> = with_it.map(|finding| finding.message.as_str()).collect();
        let id = format!("fail_on/{}", code.name());
        (!said.is_empty()).then(|| Check { id, verdict: Verdict::Fail, reason: said.join("\n") })
    };
    Code::ALL.iter().filter(|code| record.plan.fail_on.contains(code)).filter_map(check).collect()
}

fn telemetry_note(record: &RunRecord) -> Option<String> {
    let off = record.inventory.nodes.iter().filter(|node| node.health.telemetry == Some(false));
    let hosts: Vec<&str> = off.map(|node| node.host.as_str()).collect();
    let note = || {
        format!(
            "telemetry was off on {}: errors, throttling and other processes were not checked",
            name_hosts(&hosts)
        )
    };
    (!hosts.is_empty()).then(note)
}

/// Tells each job that went wrong what is known to be wrong with its nodes. No verdict changes.
fn add_suspects(checkup: &Checkup, bad: Vec<&Job>, jobs: &mut [JudgedJob]) {
    let bad: HashMap<&str, &Job> = bad.into_iter().map(|job| (&*job.id, job)).collect();
    for judged in jobs {
        for suspect in bad.get(&*judged.id).map_or(Vec::new(), |job| checkup.suspects(job)) {
            if judged.findings.iter().all(|finding| finding.code != suspect.code) {
                judged.findings.push(suspect);
            }
        }
    }
}

/// For each code, one finding for all the jobs that have it. A job that went wrong speaks for them.
fn overviews(jobs: &[JudgedJob]) -> Vec<Finding> {
    let mut by_code: BTreeMap<Code, (&JudgedJob, &Finding, usize)> = BTreeMap::new();
    for job in jobs {
        for finding in &job.findings {
            let entry = by_code.entry(finding.code).or_insert((job, finding, 0));
            let count = entry.2 + 1;
            *entry = if job.verdict > entry.0.verdict {
                (job, finding, count)
            } else {
                (entry.0, entry.1, count)
            };
        }
    }
    let overview = |(job, first, count): (&JudgedJob, &Finding, usize)| {
        let who = match count - 1 {
            0 => job.id.to_string(),
            more => format!("{} and {}", job.id, counted(more, "other job")),
        };
        let message = format!("{who}: {}", first.message.lines().next().unwrap_or(""));
        Finding { message, ..first.clone() }
    };
    by_code.into_values().map(overview).collect()
}
