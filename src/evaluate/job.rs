//! The verdict on one job. Every way to a pass goes through `decide`.

use std::sync::Arc;

use super::attempts::{are_readable, cover_both_sides, is_finite, medians};
use super::limits::{peak, planned_limits};
use crate::catalog::{self, sampling::company};
use crate::evaluate::diagnose::{self, Evidence};
use crate::model::{
    Code, Effect, EngineErrorKind, Finding, Job, JudgedJob, Measurement, Metric, ResolvedPlan,
    RunRecord, Target, Verdict, secrets,
};

/// An odd number, so that one attempt is the median.
const ATTEMPTS_WHEN_MARGINAL: usize = 3;

pub fn judge_job(record: &RunRecord, job: &Job, attempts: &[Measurement]) -> JudgedJob {
    let (peak, mut limits) = (peak(record, job), planned_limits(record, job));
    let known =
        catalog::engine(&job.engine).map_or(Vec::new(), |engine| engine.metrics_of(&job.params));
    let mut metrics = medians(attempts, &known, &limits);
    let soak = super::soak::weigh(record, job, attempts, &known, &mut metrics);
    cover_both_sides(attempts, &limits, &mut metrics);
    for (limit, planned) in limits.iter_mut().zip(&*job.limits) {
        if matches!(planned.target, Target::ShareOfPeak(_))
            && !known.iter().any(|metric| metric.has_peak && *metric.name == *limit.metric)
        {
            limit.value = None;
        }
        let metric = metrics.get(&limit.metric).filter(|metric| {
            metric.unit == limit.unit && is_finite(metric) && are_readable(attempts, limit)
        });
        limit.held = metric
            .zip(limit.value)
            .map(|(metric, bar)| limit.bound.holds(metric.against(limit.bound), bar));
    }
    let evidence = Evidence { record, job, attempts, metrics: &metrics, peak, limits: &limits };
    let mut findings = diagnose::findings(&evidence);
    if let Some(soak) = &soak {
        diagnose::soak::date(soak, &limits, catalog::sampling::DIP, &mut findings);
    }
    let fails = |finding: &&Finding| match finding.code.effect() {
        _ if record.plan.fail_on.contains(&finding.code) => true,
        Effect::FailsIfGrave => diagnose::is_grave(finding.code, &evidence),
        effect => effect == Effect::Fails,
    };
    let failure = findings.iter().find(fails).map(as_reason);
    let warning = diagnose::below_expected(&evidence, soak.is_some());

    let measured = known.iter().filter(|metric| metrics.contains_key(&metric.name));
    let is_major = |metric: &&catalog::MetricInfo| {
        !metric.is_minor || limits.iter().any(|limit| *limit.metric == *metric.name)
    };
    let mut shown: Vec<String> =
        measured.clone().filter(is_major).map(|metric| metric.name.to_string()).collect();
    if shown.is_empty() {
        shown.extend(measured.take(1).map(|metric| metric.name.to_string()));
    }
    let leading = shown.first().and_then(|name| {
        let value = |metric: Option<&Metric>| metric.map(|own| own.value);
        let wanted = value(metrics.get(name));
        attempts.iter().find(|attempt| value(attempt.reading.metrics.get(name)) == wanted)
    });
    let mut judged = JudgedJob {
        id: job.id.clone(),
        suite: job.suite.clone(),
        engine: job.engine.clone(),
        params: secrets::redact_params(&job.params),
        hosts: job.hosts(&record.inventory).into(),
        ranks: job.ranks.clone(),
        verdict: Verdict::Error,
        reason: String::new(),
        judged_for_speed: false,
        verified: !attempts.is_empty() && attempts.iter().all(|attempt| attempt.reading.verified),
        finished: job.is_finished(attempts),
        attempts: attempts.len(),
        seconds: attempts.iter().fold(0.0, |sum, attempt| sum + attempt.seconds),
        parts: leading.map_or(Vec::new(), |attempt| attempt.reading.parts.clone()),
        details: leading.map(|attempt| attempt.reading.details.clone()).unwrap_or_default(),
        logs: attempts.iter().flat_map(|attempt| attempt.logs.clone()).collect(),
        rerun: None,
        metrics,
        findings,
        limits: limits.into(),
        peak,
        shown: shown.into(),
        soak,
    };
    (judged.verdict, judged.reason) =
        match decide(record, job, attempts, failure, warning, &mut judged) {
            (Verdict::Skip, reason) if job.required => {
                (Verdict::Error, format!("required, but skipped: {reason}"))
            }
            decided => decided,
        };
    // These may quote what a program printed.
    secrets::redact_in_place(&mut judged.reason);
    judged.findings.iter_mut().for_each(|finding| secrets::redact_in_place(&mut finding.message));
    if judged.verdict > Verdict::Pass && judged.finished {
        judged.rerun = rerun(record, job);
    }
    judged
}

/// Applies `fail_on` to the findings that come from comparing a job with others.
pub fn fail_on_later_findings(record: &RunRecord, job: &Job, judged: &mut JudgedJob) {
    let named = judged.findings.iter().find(|finding| record.plan.fail_on.contains(&finding.code));
    if let Some(finding) =
        named.filter(|_| judged.verdict != Verdict::Fail && job.blocked.is_none())
    {
        (judged.verdict, judged.reason) = (Verdict::Fail, as_reason(finding));
        judged.rerun = rerun(record, job);
    }
}

fn as_reason(finding: &Finding) -> String {
    format!("{}: {}", finding.code.name(), finding.message.lines().next().unwrap_or(""))
}

/// The command that runs `job` alone. A baseline that says nothing of it is left out, because a
/// baseline that matches no job is an error. A job that is `together` needs the others' load.
fn rerun(record: &RunRecord, job: &Job) -> Option<String> {
    record.command.first()?;
    if company(job).is_some() {
        let words = record.command_with(record.selection.clone());
        return shlex::try_join(words.iter().map(String::as_str)).ok();
    }
    let only = if job.id.starts_with('-') {
        vec![format!("--only={}", job.id)]
    } else {
        vec!["--only".into(), job.id.to_string()]
    };
    let mut words = record.command_with(only);
    let is_used = |path: &str| {
        job.limits
            .iter()
            .any(|limit| limit.source.strip_prefix(path).is_some_and(|rest| rest.starts_with(':')))
    };
    let is_idle = |pair: &[String]| pair[0] == "--baseline" && !is_used(&pair[1]);
    while let Some(at) = words.windows(2).take_while(|pair| pair[0] != "--").position(is_idle) {
        words.drain(at..at + 2);
    }
    shlex::try_join(words.iter().map(String::as_str)).ok()
}

/// `failure` is the first finding that fails the job. `warning` is added to the findings only if
/// the figures can answer limits.
fn decide(
    record: &RunRecord,
    job: &Job,
    attempts: &[Measurement],
    failure: Option<String>,
    warning: Option<Finding>,
    judged: &mut JudgedJob,
) -> (Verdict, String) {
    let plan = &record.plan;
    if let Some(blocked) = &job.blocked {
        // Whatever a stored run claims, a job that did not run has not passed.
        return (
            if blocked.verdict == Verdict::Skip { Verdict::Skip } else { Verdict::Error },
            blocked.reason.to_string(),
        );
    }
    let with_effect = |effect: Effect| {
        judged.findings.iter().find(|finding| finding.code.effect() == effect).map(as_reason)
    };
    if let Some(reason) = failure {
        return (Verdict::Fail, reason);
    }
    if let Some(reason) = with_effect(Effect::Errors) {
        return (Verdict::Error, reason);
    }
    if let Some((attempt, error)) =
        attempts.iter().find_map(|attempt| Some((attempt, attempt.error.as_ref()?)))
    {
        return match error.kind {
            // A limit says that the job is meant to run here: NCCL refuses a broken NVLS the same way.
            EngineErrorKind::Unsupported if attempts.len() == 1 && !plan.holds_to_a_limit(job) => {
                (Verdict::Skip, error.message.clone())
            }
            EngineErrorKind::MissingLibrary
                if attempts.len() == 1 && plan.skip_missing_libraries =>
            {
                (Verdict::Skip, error.message.clone())
            }
            _ => (Verdict::Error, diagnose::describe(attempt, error)),
        };
    }
    if !judged.finished {
        return (Verdict::Error, "unfinished: the run has no result for this job".into());
    }
    if judged.metrics.is_empty() {
        return (Verdict::Error, "the result holds no metric".into());
    }
    let is_empty = (catalog::traits(&job.engine).moves_nothing)(&job.params);
    let moved_nothing = is_empty
        .then(|| "`size` rounds down to no data, so the figure answers no limit".to_owned());
    if let Some(reason) = with_effect(Effect::VoidsLimits).or(moved_nothing) {
        Arc::make_mut(&mut judged.limits).iter_mut().for_each(|limit| limit.held = None);
        if plan.holds_to_a_limit(job) {
            return (Verdict::Error, reason);
        }
        if !job.limits.is_empty() {
            return without_a_limit(plan, &format!("no limit was applied ({reason})"));
        }
    }
    judged.findings.extend(warning);
    judged.judged_for_speed =
        judged.limits.iter().any(|limit| limit.decides && limit.held.is_some());
    by_limits(plan, judged)
}

/// The verdict on a job that ran well, and whose figures can answer its limits.
fn by_limits(plan: &ResolvedPlan, judged: &JudgedJob) -> (Verdict, String) {
    let explain = |decides: bool, held: Option<bool>| {
        let said: Vec<String> = judged
            .limits
            .iter()
            .filter(|limit| limit.decides == decides && limit.held == held)
            .map(|limit| diagnose::explain_limit(limit, &judged.metrics, judged.soak.is_some()))
            .collect();
        Some(said.join("; ")).filter(|said| !said.is_empty())
    };
    let (verdict, mut reason) =
        match [Some(false), None, Some(true)].map(|held| explain(true, held)) {
            [Some(missed), ..] => return (Verdict::Fail, missed),
            [_, Some(unknown), _] => return (Verdict::Error, unknown),
            [.., Some(held)] => (Verdict::Pass, held),
            _ if judged.limits.is_empty() => without_a_limit(plan, "no limit applies"),
            _ => without_a_limit(plan, "its limits only warn"),
        };
    if let Some(missed) = explain(false, Some(false)) {
        reason += &format!("; warning: {missed}");
    }
    if let Some(unknown) = explain(false, None) {
        reason += &format!("; a limit that warns was not applied: {unknown}");
    }
    (verdict, reason)
}

/// The verdict on a job that ran well, and that no limit can fail.
fn without_a_limit(plan: &ResolvedPlan, why: &str) -> (Verdict, String) {
    match plan.require_limits {
        true => (Verdict::Error, format!("{why}, and the plan has `require_limits`")),
        false => (Verdict::Pass, format!("not judged for speed: {why}")),
    }
}

/// Whether the first result's interval straddled a limit, and the median of more must decide.
/// A job that is `together` would be measured again without the others' load.
pub fn wants_another_attempt(record: &RunRecord, job: &Job, attempts: &[Measurement]) -> bool {
    let is_sound =
        |attempt: &Measurement| attempt.error.is_none() && attempt.reading.mismatch.is_none();
    if !record.plan.holds_to_a_limit(job)
        || company(job).is_some()
        || attempts.len() >= ATTEMPTS_WHEN_MARGINAL
        || !attempts.iter().all(is_sound)
    {
        return false;
    }
    let first = judge_job(record, job, &attempts[..1]);
    let has = |wanted: fn(Code) -> bool| first.findings.iter().any(|finding| wanted(finding.code));
    has(|code| code == Code::Marginal) && !has(|code| code.effect() == Effect::VoidsLimits)
}
