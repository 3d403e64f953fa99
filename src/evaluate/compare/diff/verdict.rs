//! What became of each job, in a word and in a sentence.

use super::gathered::{JobOnSide, LinedJob, MissedLimit};
use super::outcome::{Certainty, CrossedLimit, JobChange, JobDiff, NoiseFrom, Shift};
use super::settings;
use super::weigh::LARGE_CHANGE;
use crate::evaluate::compare::figures::{self, JobEnding};
use crate::evaluate::compare::setup::name_hosts;
use crate::model::names::counted;
use crate::model::quantity::{show_percent, significant};
use crate::model::{DiffRules, IfInconclusive};

/// `None` for a job that neither side was to run.
pub fn of_job(row: LinedJob, mut shifts: Vec<Shift>, rules: DiffRules) -> Option<JobDiff> {
    let [before, after] = row.sides.each_ref().map(|side| side.as_deref());
    if row.is_marked() {
        for shift in &mut shifts {
            (shift.change, shift.certainty) = (JobChange::Ignored, Certainty::Settled);
        }
    }
    shifts.sort_by_key(|shift| shift.change);
    let (change, mut reason) = decide(before, after, shifts.first(), rules)?;
    let shown = after.or(before)?;
    let crossed_limit = row.measured().and_then(crossed_limit);
    match crossed_limit.as_deref() {
        Some(CrossedLimit { limit, missed: true, figure }) => {
            reason += &format!("; it now misses its limit ({limit}) with {figure}")
        }
        Some(CrossedLimit { limit, missed: false, figure }) => {
            reason += &format!("; it now meets its limit ({limit}), which it missed with {figure}")
        }
        None => {}
    }
    let differences = row.measured().map_or(Vec::new(), |[old, new]| settings::changes(old, new));
    // The sides of an `ab` are meant to have other variables, which every row need not repeat.
    let told = match row.measured() {
        Some([old, new]) if shifts.iter().any(|shift| shift.noise_from == NoiseFrom::Pairs) => {
            &settings::changed_parameters(old, new)
        }
        _ => &differences,
    };
    if !told.is_empty() {
        let all: Vec<String> = told.iter().map(ToString::to_string).collect();
        reason += &format!("; it ran with other parameters ({})", all.join(", "));
    }
    if let Some([old, _]) = row.measured().filter(|[old, new]| has_moved(old, new)) {
        reason += &format!("; before, it ran on {}", name_hosts(old.hosts.to_vec()));
    }
    if before.into_iter().chain(after).any(|seen| seen.is_mixed) {
        reason += "; the runs of one side gave it different parameters";
    }
    Some(JobDiff {
        id: shown.id.clone(),
        before_id: before.map(|seen| seen.id.clone()).filter(|id| *id != shown.id),
        suite: shown.suite.clone(),
        engine: shown.engine.clone(),
        params: shown.params.clone(),
        hosts: shown.hosts.clone(),
        run_hosts: shown.run_hosts.clone(),
        change,
        reason,
        metrics: shifts,
        crossed_limit,
        differences,
    })
}

/// A log may not name its hosts, or may name them otherwise.
fn has_moved(before: &JobOnSide, after: &JobOnSide) -> bool {
    let is_new = |host: &String| !before.hosts.contains(host);
    !before.is_imported && !after.is_imported && after.hosts.iter().any(is_new)
}

fn crossed_limit([before, after]: [&JobOnSide; 2]) -> Option<Box<CrossedLimit>> {
    let missed = after.limit_balance < 0;
    let MissedLimit { limit, figure } =
        if missed { after } else { before }.missed_limit.as_deref()?;
    (before.limit_balance.signum() * after.limit_balance.signum() < 0)
        .then(|| Box::new(CrossedLimit { limit: limit.clone(), missed, figure: figure.clone() }))
}

fn lapse(seen: Option<&JobOnSide>, wanted: JobEnding) -> Option<&str> {
    let (ending, reason) = seen?.lapse.as_ref()?;
    (*ending == wanted).then_some(reason)
}

fn decide(
    before: Option<&JobOnSide>,
    after: Option<&JobOnSide>,
    worst: Option<&Shift>,
    rules: DiffRules,
) -> Option<(JobChange, String)> {
    let [was_measured, is_measured] =
        [before, after].map(|seen| seen.is_some_and(|seen| !seen.series.is_empty()));
    let was_broken = lapse(before, JobEnding::Broken);
    let was_due = was_broken.or(lapse(before, JobEnding::Unfinished)).is_some() || was_measured;
    let has_regressed = worst.is_some_and(|shift| shift.change == JobChange::Regressed);

    if let Some(reason) = lapse(after, JobEnding::Broken) {
        if was_broken.is_none() || was_measured && !is_measured {
            return Some((JobChange::Broken, reason.into()));
        } else if !has_regressed {
            return Some((JobChange::Inconclusive, format!("broken before too: {reason}")));
        }
    }
    if !is_measured {
        let reason = match after.and_then(|seen| seen.lapse.as_ref()) {
            Some((JobEnding::Unfinished, _)) => "the run after ended before this job did".into(),
            _ if !was_due => return None,
            Some((_, reason)) => format!("now skipped: {reason}"),
            None => "the run after does not have this job".into(),
        };
        return Some((if was_due { JobChange::Removed } else { JobChange::Inconclusive }, reason));
    }
    if !was_measured {
        return Some(match was_broken {
            Some(reason) if before?.broke_midway => {
                (JobChange::Inconclusive, format!("it broke at times before: {reason}"))
            }
            Some(reason) => (JobChange::Improved, format!("it runs now; before: {reason}")),
            None if was_due => {
                (JobChange::Inconclusive, "the run before ended before this job did".into())
            }
            None => (JobChange::Added, "the run before did not measure this job".into()),
        });
    }
    let (before, after) = before.zip(after)?;
    Some(match (before.mark.map(|code| code.name()), after.mark.map(|code| code.name())) {
        (None, Some(mark)) => {
            (JobChange::Removed, format!("it now measures something else ({mark})"))
        }
        (Some(mark), None) => {
            (JobChange::Added, format!("before, it measured something else ({mark})"))
        }
        (Some(_), Some(mark)) => {
            (JobChange::Ignored, format!("its figure is of something else ({mark})"))
        }
        (None, None) => match (worst, lost_metric(before, after)) {
            (None, _) => (JobChange::Removed, "the two sides have no metric in common".into()),
            (_, Some(metric)) if !has_regressed => {
                (JobChange::Removed, format!("`{metric}` is no longer measured"))
            }
            (Some(worst), _) => (worst.change, explain(worst, rules)),
        },
    })
}

/// A metric that a command once gave. An engine's own come and go only with the limits on them.
fn lost_metric<'a>(before: &'a JobOnSide, after: &JobOnSide) -> Option<&'a str> {
    let declared = |name: &&str| figures::declares(&before.params, name);
    let names = before.series.iter().map(|series| &*series.metric);
    names.filter(declared).find(|name| after.series.iter().all(|series| *series.metric != **name))
}

fn percent(share: f64) -> String {
    format!("{}%", significant(share.abs() * 100.0, 2))
}

/// "bandwidth fell 2.1%".
fn movement(shift: &Shift) -> String {
    let verb = if shift.shift < 0.0 { "fell" } else { "rose" };
    format!("{} {verb} {}", shift.metric, percent(shift.shift))
}

fn without_direction(shift: &Shift) -> String {
    format!("{}, and its `better` does not say which way is worse", movement(shift))
}

fn explain(shift: &Shift, rules: DiffRules) -> String {
    let noise = match (shift.noise, shift.noise_from) {
        (_, NoiseFrom::Pairs) => return explain_pairs(shift, rules),
        (Some(noise), NoiseFrom::Assumed) => format!("the assumed noise of {}", percent(noise)),
        (Some(noise), _) => format!("the noise of {}", percent(noise)),
        (None, _) => return explain_bare(shift, rules),
    };
    let is_beyond_noise = shift.loss.abs() > shift.noise.unwrap_or(0.0);
    match shift.change {
        JobChange::Same if is_beyond_noise => "within the minimum effect".into(),
        JobChange::Same => format!("within {noise}"),
        JobChange::Inconclusive if is_beyond_noise && !shift.has_direction => {
            without_direction(shift)
        }
        JobChange::Inconclusive if shift.loss > rules.min_effect => {
            format!("{}, within {noise}: the data cannot tell", movement(shift))
        }
        JobChange::Inconclusive => {
            format!("too noisy to rule out a loss of {}", show_percent(rules.resolution))
        }
        _ => format!("{}, beyond {noise}", movement(shift)),
    }
}

fn explain_bare(shift: &Shift, rules: DiffRules) -> String {
    match shift.change {
        JobChange::Same if shift.loss.abs() <= rules.min_effect + 1e-12 => {
            "within the minimum effect".into()
        }
        JobChange::Inconclusive if shift.loss > LARGE_CHANGE => without_direction(shift),
        JobChange::Same | JobChange::Inconclusive => {
            format!("{}, which one figure a side cannot prove", movement(shift))
        }
        _ => format!("{}, which is too much for noise", movement(shift)),
    }
}

fn explain_pairs(shift: &Shift, rules: DiffRules) -> String {
    let pairs = counted(shift.samples[0], "pair");
    match (shift.change, shift.loss_ruled_out) {
        (JobChange::Same, Some(loss)) if loss > rules.min_effect => {
            format!("{pairs} rule out a loss of {}", percent(loss))
        }
        (JobChange::Same, _) => {
            format!("{pairs} rule out a loss of {}", show_percent(rules.min_effect))
        }
        (JobChange::Inconclusive, _) if shift.certainty == Certainty::Settled => {
            without_direction(shift)
        }
        (JobChange::Inconclusive, _) if shift.loss > rules.min_effect => {
            format!("{}, which {pairs} cannot prove or rule out", movement(shift))
        }
        (JobChange::Inconclusive, _) => {
            format!("{pairs} cannot rule out a loss of {}", show_percent(rules.resolution))
        }
        _ => format!("{}, proven by {pairs}", movement(shift)),
    }
}

/// How far the verdicts can be trusted, and how to do better.
pub fn notes(jobs: &[JobDiff], rules: DiffRules) -> Vec<String> {
    let leading =
        || jobs.iter().filter(|job| job.was_compared()).flat_map(|job| job.metrics.first());
    let with = |from: NoiseFrom| leading().filter(|shift| shift.noise_from == from).count();
    let undecided = || leading().filter(|shift| shift.change == JobChange::Inconclusive);
    let mut notes = Vec::new();
    if let count @ 1.. = with(NoiseFrom::None) {
        notes.push(format!(
            "the runs hold no measure of noise for {}, and one figure a side cannot prove a change \
             of under {}; `benchplan ab` can, and so can several runs or logs a side",
            counted(count, "job"),
            show_percent(LARGE_CHANGE)
        ));
    }
    if let count @ 1.. = with(NoiseFrom::Assumed) {
        notes.push(format!(
            "noise between runs is assumed for {} measured once a side; `benchplan ab` measures it",
            counted(count, "job")
        ));
    }
    let is_blurred = |shift: &&Shift| {
        shift.change == JobChange::Same
            && shift.uncertainty.and(shift.noise) > Some(2.0 * rules.min_effect)
    };
    let blurred: Vec<f64> = leading().filter(is_blurred).filter_map(|shift| shift.noise).collect();
    if let Some(most) = blurred.iter().copied().reduce(f64::max) {
        notes.push(format!(
            "noise of up to {} could hide a small loss in {} called the same",
            percent(most),
            counted(blurred.len(), "job")
        ));
    }
    if undecided().any(|shift| shift.certainty == Certainty::Open) {
        notes.push("a longer --budget would decide more jobs".into());
    } else if undecided().any(|shift| shift.noise.and(shift.uncertainty).is_some()) {
        notes.push("`benchplan ab` measures the sides by turns until each job is decided".into());
    }
    let waived = jobs.iter().filter(|job| job.change == JobChange::Inconclusive).count();
    if rules.inconclusive == IfInconclusive::Pass && waived > 0 {
        let waived = counted(waived, "inconclusive job");
        notes.push(format!("--inconclusive pass leaves {waived} out of the verdict"));
    }
    notes
}
