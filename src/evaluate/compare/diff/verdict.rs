//! What became of each job, in a word and in a sentence.

use super::lineup::{Row, Seen};
use super::{Change, JobDiff, NoiseFrom, Rules, Shift, context};
use crate::evaluate::compare::figures::{self, Ending};
use crate::model::names::counted;
use crate::model::quantity::{show_percent, significant};

/// `None` for a job that neither side was to run.
pub fn of_job(row: Row, mut shifts: Vec<Shift>, rules: Rules) -> Option<JobDiff> {
    let [before, after] = row.sides.each_ref().map(|side| side.as_deref());
    shifts.sort_by_key(|shift| shift.change);
    let (change, mut reason) = decide(before, after, shifts.first(), rules)?;
    let shown = after.or(before)?;
    let differences = match before.zip(after) {
        Some((before, after)) if !shifts.is_empty() => context::between(before, after),
        _ => Vec::new(),
    };
    if !differences.is_empty() {
        let all: Vec<String> = differences.iter().map(ToString::to_string).collect();
        reason += &format!("; it ran with other parameters ({})", all.join(", "));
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
        change,
        reason,
        metrics: shifts,
        differences,
    })
}

fn lapse(seen: Option<&Seen>, wanted: Ending) -> Option<&str> {
    let (ending, reason) = seen?.lapse.as_ref()?;
    (*ending == wanted).then_some(reason)
}

fn decide(
    before: Option<&Seen>,
    after: Option<&Seen>,
    worst: Option<&Shift>,
    rules: Rules,
) -> Option<(Change, String)> {
    let [was_measured, is_measured] =
        [before, after].map(|seen| seen.is_some_and(|seen| !seen.series.is_empty()));
    let was_broken = lapse(before, Ending::Broken);
    let was_due = was_broken.or(lapse(before, Ending::Unfinished)).is_some() || was_measured;
    let has_regressed = worst.is_some_and(|shift| shift.change == Change::Regressed);

    if let Some(reason) = lapse(after, Ending::Broken) {
        if was_broken.is_none() || was_measured && !is_measured {
            return Some((Change::Broken, reason.into()));
        } else if !has_regressed {
            return Some((Change::Inconclusive, format!("broken before too: {reason}")));
        }
    }
    if !is_measured {
        let reason = match after.and_then(|seen| seen.lapse.as_ref()) {
            Some((Ending::Unfinished, _)) => "the run after ended before this job did".into(),
            _ if !was_due => return None,
            Some((_, reason)) => format!("now skipped: {reason}"),
            None => "the run after does not have this job".into(),
        };
        return Some((if was_due { Change::Removed } else { Change::Inconclusive }, reason));
    }
    if !was_measured {
        return Some(match was_broken {
            Some(reason) => (Change::Improved, format!("it runs now; before: {reason}")),
            None if was_due => {
                (Change::Inconclusive, "the run before ended before this job did".into())
            }
            None => (Change::Added, "the run before did not measure this job".into()),
        });
    }
    let Some(worst) = worst else {
        return Some((Change::Inconclusive, "the two sides have no metric in common".into()));
    };
    match lost_metric(before?, after?) {
        Some(metric) if !has_regressed => {
            Some((Change::Inconclusive, format!("`{metric}` is no longer measured")))
        }
        _ => Some((worst.change, explain(worst, rules))),
    }
}

/// A metric that a command once gave. An engine's own come and go only with the limits on them.
fn lost_metric<'a>(before: &'a Seen, after: &Seen) -> Option<&'a str> {
    let declared = |name: &&str| figures::declares(&before.params, name);
    let names = before.series.iter().map(|series| &*series.metric);
    names.filter(declared).find(|name| after.series.iter().all(|series| *series.metric != **name))
}

fn percent(share: f64) -> String {
    format!("{}%", significant(share.abs() * 100.0, 2))
}

fn explain(shift: &Shift, rules: Rules) -> String {
    let verb = if shift.shift < 0.0 { "fell" } else { "rose" };
    let moved = || format!("{} {verb} {}", shift.metric, percent(shift.shift));
    let noise = || match (shift.noise, shift.noise_from) {
        (Some(noise), NoiseFrom::Assumed) => format!("the assumed noise of {}", percent(noise)),
        (Some(noise), _) => format!("the noise of {}", percent(noise)),
        (None, _) => format!("the minimum effect of {}", show_percent(rules.min_effect)),
    };
    let is_beyond_noise = shift.loss.abs() > shift.noise.unwrap_or(0.0);
    match shift.change {
        Change::Same if is_beyond_noise || shift.noise.is_none() => {
            "within the minimum effect".into()
        }
        Change::Same => format!("within {}", noise()),
        Change::Inconclusive if is_beyond_noise && shift.loss > rules.min_effect => {
            format!("{}, and its `better` does not say which way is worse", moved())
        }
        Change::Inconclusive if shift.loss > rules.min_effect => {
            format!("{}, within {}: the data cannot tell", moved(), noise())
        }
        Change::Inconclusive => {
            format!("too noisy to rule out a loss of {}", show_percent(rules.resolution))
        }
        _ => format!("{}, beyond {}", moved(), noise()),
    }
}

/// How far the verdicts can be trusted, and how to do better.
pub fn notes(jobs: &[JobDiff], rules: Rules) -> Vec<String> {
    let leading = || jobs.iter().filter_map(|job| job.metrics.first());
    let with = |from: NoiseFrom| leading().filter(|shift| shift.noise_from == from).count();
    let mut notes = Vec::new();
    if let count @ 1.. = with(NoiseFrom::None) {
        notes.push(format!(
            "the runs hold no measure of noise for {}, so the minimum effect of {} alone decides",
            counted(count, "job"),
            show_percent(rules.min_effect)
        ));
    }
    if let count @ 1.. = with(NoiseFrom::Assumed) {
        notes.push(format!(
            "noise between runs is assumed for {} measured once a side; `run --repeat 5` measures it",
            counted(count, "job")
        ));
    }
    let is_blurred = |shift: &&Shift| {
        shift.change == Change::Same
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
    if leading().any(|shift| shift.change == Change::Inconclusive && shift.uncertainty.is_some()) {
        notes.push("more runs a side, taken in turns, would settle more jobs".into());
    }
    notes
}
