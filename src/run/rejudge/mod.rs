//! Judges a stored run, or imported logs, by another plan.

mod imported;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::json;

use crate::evaluate::judge_job;
use crate::model::{
    Blocked, Bound, Code, Job, JobId, JobWithAttempts, Limit, LimitFlags, LimitLevel, Measurement,
    ResolvedPlan, Run, RunRecord, Target, Text, secrets,
};
use crate::plan::{Limits, Plan, Problems, Selection};
use crate::{catalog, import};

const MISSING_JOB: &str = "the plan asks for this job, and the run lacks it";

/// The run with `plan`'s jobs, expectations and limits. A job that the plan asks for and the run
/// lacks is an error. The run's other jobs stay, finished or not, held to the plan's baselines.
pub fn hold_to_plan(run: Run, plan: &Plan, limits: &Limits) -> Result<Run, Problems> {
    let Run { mut record, attempts } = run;
    let is_imported = record.is_imported();
    let inventory = match is_imported {
        true => import::assumed(&record.inventory, None),
        false => record.inventory.clone(),
    };
    let unshown = if is_imported { import::unshown_facts(&record.inventory) } else { Vec::new() };
    let mut new_plan =
        plan.resolve_in_part(&inventory, &unshown, Selection::default(), &Limits::default())?;
    let mut old_plan = std::mem::take(&mut record.plan);
    let recorded = old_plan.jobs.drain(..).zip(attempts).filter(|(job, _)| job.blocked.is_none());
    let (follow_ups, recorded): (Vec<JobWithAttempts>, Vec<JobWithAttempts>) =
        recorded.partition(|(job, _)| job.follow_up.is_some());

    // The plan's baselines apply to every recorded job, whether or not the plan asks for it.
    let (mut jobs, attempts): (Vec<Job>, Vec<_>) = recorded.into_iter().unzip();
    plan.hold_to_baselines(&mut jobs, &new_plan, &inventory)?;
    let recorded =
        jobs.into_iter().map(|job| Job { required: false, ..job }).zip(attempts).collect();

    let asked = std::mem::take(&mut new_plan.jobs);
    let (asked, others) =
        if is_imported { imported::pair(asked, recorded) } else { pair(asked, recorded) };
    let planned_count = asked.len();
    let (jobs, attempts): (_, Vec<_>) = asked.into_iter().chain(others).chain(follow_ups).unzip();
    new_plan.jobs = jobs;
    for follow_up in new_plan.jobs.iter_mut().filter(|job| job.follow_up.is_some()) {
        follow_up.limits = Default::default();
    }
    limits.apply(&mut new_plan, &inventory)?;
    if is_imported {
        imported::apply_import_settings(&mut new_plan, &old_plan, &attempts[..planned_count]);
    }
    // A damaged log or result, or a fault from before a resume, counts under any plan.
    new_plan
        .checks
        .extend(old_plan.checks.iter().filter(|check| !check.is_about_a_flag()).cloned());
    let source = if is_imported {
        "imported logs".into()
    } else {
        format!("a run of plan `{}`", old_plan.name)
    };
    new_plan.notes.insert(0, format!("{source}, judged by plan `{}`", new_plan.name));
    let prefix = if is_imported { "" } else { "the run itself had: " };
    let baselines = old_plan.limit_flags.baselines.iter();
    let baseline_notes: Vec<String> =
        baselines.map(|path| LimitFlags::baseline_note(path)).collect();
    new_plan.notes.extend(old_plan.notes.iter().map(|note| match baseline_notes.contains(note) {
        true => format!("the run itself had: {note}, which is not applied here"),
        false => format!("{prefix}{note}"),
    }));
    record.plan = ResolvedPlan { hash: old_plan.hash, ..new_plan };
    hold_to_peak(&mut record, &attempts);

    // `require_limits` cannot demand a limit for a sound job that the plan did not ask for.

    let requires_limits = record.plan.require_limits;
    let all = std::mem::take(&mut record.plan.jobs).into_iter().zip(attempts);
    let stays = |(at, (job, job_attempts)): &(usize, JobWithAttempts)| {
        *at < planned_count
            || !requires_limits
            || record.plan.holds_to_a_limit(job)
            || job.follow_up.is_some()
            || job.blocked.is_some()
            || job_attempts.is_empty()
            || !job_attempts.iter().all(Measurement::is_sound)
    };
    let (jobs, attempts) = all.enumerate().filter(stays).map(|(_, pair)| pair).unzip();
    record.plan.jobs = jobs;
    Ok(Run { record, attempts })
}

/// Makes the peak a limit of each imported job that exceeds it and has no other. A log cannot be
/// measured again, so a figure that cannot be true must not pass for want of a limit.
pub fn hold_to_peak(record: &mut RunRecord, attempts: &[Vec<Measurement>]) {
    if !record.is_imported() {
        return;
    }
    for (at, attempts) in attempts.iter().enumerate() {
        let job = &record.plan.jobs[at];
        let findings = || judge_job(record, job, attempts).findings;
        if !record.plan.holds_to_a_limit(job)
            && !job.route.legs.is_empty()
            && findings().iter().any(|finding| finding.code == Code::AbovePeak)
        {
            let (metric, source) = ("bandwidth".into(), "the peak of its path".into());
            let target = Target::ShareOfPeak(1.0);
            record.plan.jobs[at].add_limits([Limit {
                metric,
                bound: Bound::Max,
                target,
                written_in: None,
                basis: None,
                source,
                level: LimitLevel::Fail,
                advice: None,
            }]);
        }
    }
}

/// Returns the planned jobs with their recorded attempts, and the run's other jobs. Jobs are
/// matched by id, or else by settings and place.
fn pair(
    asked: Vec<Job>,
    recorded: Vec<JobWithAttempts>,
) -> (Vec<JobWithAttempts>, Vec<JobWithAttempts>) {
    let by_id: HashMap<JobId, usize> =
        recorded.iter().zip(0..).map(|((job, _), at)| (job.id.clone(), at)).collect();
    let mut recorded: Vec<Option<JobWithAttempts>> = recorded.into_iter().map(Some).collect();
    let mut found: Vec<Option<JobWithAttempts>> =
        asked.iter().map(|job| recorded[*by_id.get(&job.id)?].take()).collect();

    let is_unmatched = |(job, found): &(&Job, &mut Option<JobWithAttempts>)| {
        found.is_none() && job.blocked.is_none()
    };
    let mut still_unmatched = asked.iter().zip(&mut found).filter(is_unmatched).peekable();
    if still_unmatched.peek().is_some() {
        let identity = |job: &Job| (job.ranks.clone(), settings(job));
        let mut by_identity = HashMap::<_, Vec<usize>>::new();
        for (at, unmatched) in recorded.iter().enumerate().rev() {
            if let Some((job, _)) = unmatched {
                by_identity.entry(identity(job)).or_default().push(at);
            }
        }
        for (job, found) in still_unmatched {
            *found =
                by_identity.get_mut(&identity(job)).and_then(|same| recorded[same.pop()?].take());
        }
    }

    let with_attempts = |(mut job, found): (Job, Option<JobWithAttempts>)| {
        if job.blocked.is_none() {
            let why = found
                .as_ref()
                .map_or(Some(MISSING_JOB.into()), |(other, _)| difference(&job, other));
            job.blocked = why.map(Blocked::error);
        }
        let attempts =
            found.filter(|_| job.blocked.is_none()).map_or(Vec::new(), |(_, attempts)| attempts);
        (job, attempts)
    };
    (
        asked.into_iter().zip(found).map(with_attempts).collect(),
        recorded.into_iter().flatten().collect(),
    )
}

/// What a job runs with, in the order of the names. The library's path is left out, because it
/// differs between sites.
fn settings(job: &Job) -> BTreeMap<Text, String> {
    // A stored job has lost its secrets.
    let job = secrets::redact_job(job);
    let params = job.params.iter().filter(|(name, _)| &***name != "library");
    let own = [("engine".into(), json!(job.engine)), ("env".into(), json!(job.env))];
    let all = params.map(|(name, value)| (name.clone(), json!(value))).chain(own);
    all.map(|(name, value)| (name, value.to_string())).collect()
}

/// The settings in which two jobs of one id differ.
fn difference(asked: &Job, ran: &Job) -> Option<String> {
    if (&asked.engine, &asked.params, &asked.env) == (&ran.engine, &ran.params, &ran.env) {
        return None;
    }
    let (own, theirs) = (settings(asked), settings(ran));
    let names: BTreeSet<&Text> = own.keys().chain(theirs.keys()).collect();
    let shown = |job: &Job, all: &BTreeMap<Text, String>, name: &str| {
        let kind = catalog::engine(&job.engine).ok().and_then(|engine| engine.param(name));
        let typed = kind.zip(job.params.get(name)).map(|(param, value)| param.kind.show(value));
        typed.or_else(|| all.get(name).cloned()).unwrap_or("unset".into())
    };
    let said = |name: &Text| {
        let (asked, ran) = (shown(asked, &own, name), shown(ran, &theirs, name));
        format!("the plan asks for `{name}` {asked}, and the run has {ran}")
    };
    let differ = names.into_iter().filter(|name| own.get(*name) != theirs.get(*name));
    Some(differ.map(said).collect::<Vec<_>>().join("; ")).filter(|said| !said.is_empty())
}
