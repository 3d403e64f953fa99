//! The text that every format of a history shows.

use std::collections::HashSet;

use crate::evaluate::compare::setup::name_hosts;
use crate::evaluate::history::{
    ChangeShape, ChangeState, ChangedFigure, History, HistoryChange, HostPart, JobMetric,
    LatestFigure, LatestState, relative_shift,
};
use crate::model::Notation;
use crate::model::Verdict;
use crate::model::names::{clip, counted};
use crate::model::quantity::{show_percent, significant};
use crate::report::shown_verdict::ShownVerdict;

/// More devices than this are counted by host.
const MAX_NAMED_DEVICES: usize = 2;

pub const FIGURE_HEADINGS: [&str; 5] = ["test", "where", ">before", ">after", ">shift"];
pub const LATEST_HEADINGS: [&str; 6] =
    ["state", "test", "where", ">latest", ">shift", "normal range"];

pub fn headline(history: &History) -> &'static str {
    match history.verdict {
        Verdict::Pass => "no loss",
        Verdict::Fail => "slower",
        Verdict::Error | Verdict::Skip => "unknown",
    }
}

/// "2026-11-18".
pub fn date(started: &str) -> &str {
    started.get(..10).unwrap_or(started)
}

/// A run's name, with its date unless the name has it.
pub fn dated(run: &str, started: &str) -> String {
    let date = date(started);
    if run.contains(date) { run.into() } else { format!("{run} ({date})") }
}

/// "30 runs, 2026-11-01 to 2026-11-30, now on 8 hosts".
pub fn extent(history: &History) -> String {
    let mut pieces = vec![counted(history.runs.len(), "run")];
    if let Some((first, last)) = history.runs.first().zip(history.runs.last()) {
        pieces.push(format!("{} to {}", date(&first.started), date(&last.started)));
    }
    let parts = history.latest.iter().flat_map(|figure| &*figure.of.parts);
    let hosts: HashSet<&str> = parts.map(|part| &*part.host).collect();
    pieces.push(format!("now on {}", counted(hosts.len(), "host")));
    pieces.join(", ")
}

/// The most serious changes first, and of equal ones the largest.
pub fn worst_first(history: &History) -> Vec<&HistoryChange> {
    let mut changes: Vec<&HistoryChange> = history.changes.iter().collect();
    changes.sort_by(|a, b| a.state.cmp(&b.state).then(b.shift.abs().total_cmp(&a.shift.abs())));
    changes
}

/// The word for a state, and its colour.
pub fn label(state: ChangeState) -> (&'static str, ShownVerdict) {
    match state {
        ChangeState::Holds => ("LOSS", ShownVerdict::Fail),
        ChangeState::Unmeasured => ("unmeasured", ShownVerdict::Warn),
        ChangeState::Recovered => ("recovered", ShownVerdict::Warn),
        ChangeState::Changed => ("changed", ShownVerdict::Warn),
        ChangeState::Improved => ("improved", ShownVerdict::Pass),
        ChangeState::Minor => ("minor", ShownVerdict::Skip),
    }
}

/// "-7.5%", "+120%", "-0.081%".
fn signed_percent(share: f64) -> String {
    format!("{}{}%", if share > 0.0 { "+" } else { "" }, significant(share * 100.0, 2))
}

/// "gpu03 gpu5", "gpu03 mlx5_0 + gpu04 mlx5_0" or "gpu[01-64]".
pub fn location(parts: &[HostPart]) -> String {
    let name = |part: &HostPart| match &part.device {
        Some(device) => format!("{} {device}", part.host),
        None => part.host.to_string(),
    };
    match parts.len() {
        0..=2 => parts.iter().map(name).collect::<Vec<_>>().join(" + "),
        _ => name_hosts(parts.iter().map(|part| part.host.to_string()).collect()),
    }
}

/// "gpu03 gpu5 (serial 1652)", "mlx5_2 of gpu[01-64]" or "gpu[03,07]".
fn common_part(change: &HistoryChange) -> String {
    let hosts = name_hosts(change.hosts.iter().map(ToString::to_string).collect());
    let devices: Option<HashSet<&str>> =
        change.parts.iter().map(|part| part.device.as_deref()).collect();
    let with_serial = |part: &HostPart| {
        let serial = part.serial.as_ref().map(|serial| format!(" (serial {serial})"));
        location(std::slice::from_ref(part)) + &serial.unwrap_or_default()
    };
    match devices.map(Vec::from_iter).as_deref() {
        Some(_) if change.parts.len() <= MAX_NAMED_DEVICES => {
            change.parts.iter().map(with_serial).collect::<Vec<_>>().join(" and ")
        }
        Some([device]) => format!("{device} of {hosts}"),
        _ => hosts,
    }
}

/// "bandwidth -7.5% on gpu03, in 4 jobs of hbm".
pub fn what(change: &HistoryChange) -> String {
    let mut seen = HashSet::new();
    let suites = change.jobs.iter().map(|job| job.suite()).filter(|suite| seen.insert(*suite));
    format!(
        "{} {} on {}, in {} of {}",
        change.metric,
        signed_percent(change.shift),
        common_part(change),
        counted(change.jobs.len(), "job"),
        clip(&suites.collect::<Vec<_>>().join(", "), 100)
    )
}

/// "a step at nightly/18 (2026-11-18), after nightly/17".
pub fn when(change: &HistoryChange) -> String {
    let run = dated(&change.run, &change.started);
    let mut text = match (change.kind, &change.end_run) {
        (ChangeShape::Drift, Some(end)) => format!("a slow drift from {run} to {end}"),
        _ => format!("a step at {run}, after {}", change.previous_run),
    };
    if let Some(run) = &change.recovered_run {
        text += &format!("; back to normal in {run}");
    } else if change.state == ChangeState::Unmeasured {
        text += "; the latest runs no longer have these jobs";
    }
    text
}

/// A job's test. The name `bandwidth` goes without saying.
fn test_name(of: &JobMetric) -> String {
    match &*of.metric {
        "bandwidth" => of.job.test().to_owned(),
        metric => format!("{} {metric}", of.job.test()),
    }
}

pub fn figure_cells(figure: &ChangedFigure) -> [String; 5] {
    let (before, after) = Notation::from(figure.of.unit).show_apart(figure.before, figure.after);
    [test_name(&figure.of), location(&figure.of.parts), before, after, signed_percent(figure.shift)]
}

fn latest_word(state: LatestState) -> &'static str {
    match state {
        LatestState::Worse => "worse",
        LatestState::Missing => "missing",
        LatestState::Changed => "changed",
        LatestState::Better => "better",
        LatestState::New => "new",
        LatestState::Normal => "normal",
    }
}

/// "Latest run, nightly/30: 4 worse, 52 normal".
pub fn latest_totals(history: &History) -> String {
    let by_state = history.latest.chunk_by(|a, b| a.state == b.state);
    let counts: Vec<String> =
        by_state.map(|alike| format!("{} {}", alike.len(), latest_word(alike[0].state))).collect();
    let counts = if counts.is_empty() { "no figures".into() } else { counts.join(", ") };
    format!("Latest run, {}: {counts}", history.runs.last().map_or("", |run| &run.run))
}

/// The latest figures that are not normal, the worst first.
pub fn unusual(history: &History) -> &[LatestFigure] {
    &history.latest[..history.latest.partition_point(|figure| figure.state < LatestState::New)]
}

pub fn latest_cells(figure: &LatestFigure) -> [String; 6] {
    let show = |value: f64| figure.of.unit.show(value);
    let shift = figure.usual.map(|usual| signed_percent(relative_shift(usual, figure.value)));
    let [value, shift] = match figure.state {
        LatestState::Missing => ["none".into(), String::new()],
        _ => [show(figure.value), shift.unwrap_or_default()],
    };
    let range = figure.normal_range.map(|[low, high]| format!("{} to {}", show(low), show(high)));
    let (state, place) = (latest_word(figure.state).into(), location(&figure.of.parts));
    [state, test_name(&figure.of), place, value, shift, range.unwrap_or_default()]
}

/// The history's own notes, after one for each of the first few runs that cannot be read.
pub fn notes(history: &History) -> Vec<String> {
    const MAX_UNREADABLE: usize = 5;
    let unreadable = history.unreadable.iter().take(MAX_UNREADABLE);
    let mut notes: Vec<String> =
        unreadable.map(|own| format!("{} is left out: {}", own.run, own.reason)).collect();
    notes.extend(more(history.unreadable.len(), MAX_UNREADABLE, "unreadable run"));
    if history.changes.iter().any(|change| change.state == ChangeState::Minor) {
        let min_effect = show_percent(history.min_effect);
        notes.push(format!("a minor change is under the minimum effect of {min_effect}"));
    }
    notes.extend(history.notes.iter().cloned());
    notes
}

/// Says how many of `count` things are not shown, if any.
pub fn more(count: usize, shown: usize, noun: &str) -> Option<String> {
    let left_out = count.checked_sub(shown).filter(|left_out| *left_out > 0)?;
    Some(format!("the JSON has {}", counted(left_out, &format!("more {noun}"))))
}
