//! Heat maps: for each test, each pair's worst ratio to its peers.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};

use super::chart::Chart;
use super::pairs::{self, PairResult, PairState, PairTest, slow_below};
use super::plotted::{PlottedJob, caption};
use crate::model::{Bound, Dimension, Report};
use crate::report::shown_verdict::ShownVerdict;

/// With more ends than this, neighbours share a row, which shows the worst of them.
const MAX_ROWS: usize = 64;
/// With more rows than this, a cell has no room for its figure.
const MAX_ROWS_WITH_FIGURES: usize = 18;
/// With more rows than this, the cells that need no attention are one shape, without tooltips.
const MAX_ROWS_WITH_TOOLTIPS: usize = 32;
/// The worst pairs are also listed in words, since paper and phones have no tooltips.
const MAX_LISTED: usize = 3;
/// The side of the square of cells.
const SIDE: f64 = 414.0;
/// Rows that are lower than this do not all get their name.
const NAME_HEIGHT: f64 = 12.0;
/// Of one character of a name, in the style sheet's fixed-width font.
const CHARACTER_WIDTH: f64 = 6.8;
/// A slow pair below this share of its peers has a darker cell.
const VERY_SLOW: f64 = 0.33;

pub fn charts(report: &Report) -> Vec<Chart<'_>> {
    let chart = |test| -> Chart {
        let test: PairTest = test;
        let verdict = match test.results.iter().map(PairResult::state).max() {
            Some(PairState::Failed) => ShownVerdict::Fail,
            Some(PairState::Erred) => ShownVerdict::Error,
            Some(PairState::Slow | PairState::Warned) => ShownVerdict::Warn,
            _ => ShownVerdict::Pass,
        };
        Chart { verdict, lay_out: Box::new(move || lay_out(&test, report)) }
    };
    pairs::tests(report).into_iter().map(chart).collect()
}

/// A state's class in the style sheet, which also names its mark, and its word.
fn class_and_word(state: PairState) -> (&'static str, &'static str) {
    match state {
        PairState::Unmeasured => ("unmeasured", "not measured"),
        PairState::Alone => ("alone", "no peer to compare with"),
        PairState::Even => ("even", "like its peers"),
        PairState::Warned => ("warn", "passed with a warning"),
        PairState::Slow => ("slow", "slow"),
        PairState::Erred => ("error", "error"),
        PairState::Failed => ("fail", "failed"),
    }
}

fn worst_first(a: &PairResult, b: &PairResult) -> Ordering {
    let ratio = |own: &PairResult| own.ratio().unwrap_or(f64::INFINITY);
    b.state().cmp(&a.state()).then(ratio(a).total_cmp(&ratio(b)))
}

/// The worst result at each row and column. `row_of` gives an end's row, which is also its column.
fn worst_results<'a>(
    test: &PairTest<'a>,
    row_of: impl Fn(usize) -> usize,
) -> BTreeMap<[usize; 2], PairResult<'a>> {
    let mut worst = BTreeMap::new();
    for result in &test.results {
        let [row, column] = result.ends.map(&row_of);
        for cell in [Some([row, column]), (!test.is_directed).then_some([column, row])] {
            let Some(cell) = cell else { continue };
            let kept = worst.entry(cell).or_insert(*result);
            if worst_first(result, kept).is_lt() {
                *kept = *result;
            }
        }
    }
    worst
}

/// Rounded down below 100, so that a slow pair never shows the figure at which slowness ends.
fn percent(ratio: f64) -> u32 {
    if ratio < 0.99 { (100.0 * ratio + 1e-9) as u32 } else { (100.0 * ratio).round() as u32 }
}

/// "gpu01 to gpu04: slow, 41% of its peers (20 GB/s against 48 GB/s, 1GiB)".
fn describe(result: &PairResult, test: &PairTest, name_of: impl Fn(usize) -> String) -> String {
    let ([from, to], job) = (result.ends.map(name_of), result.job);
    let joint = if test.is_directed { "to" } else { "and" };
    let mut text = format!("{from} {joint} {to}: {}", class_and_word(result.state()).1);
    let Some((value, unit)) = result.figure else { return text };
    let notation = job.notation(job.leading_metric().map_or("", |(name, _)| name), unit);
    let mut evidence = notation.show(value);
    if let Some((ratio, median)) = result.ratio().zip(result.median) {
        text += &format!(", {}%", percent(ratio));
        evidence += &format!(" against {}", notation.show(median));
    }
    if job.id.has_size_axis() {
        evidence += &format!(" at {}", caption(job.id.axes().filter(|axis| axis.name == "size")));
    }
    format!("{text} ({evidence})")
}

/// The values for `heat.html`.
fn lay_out(test: &PairTest, report: &Report) -> Value {
    let first = test.results.iter().find_map(|result| PlottedJob::of(result.job));
    let (metric, unit) = first.map_or(("", Dimension::Rate), |job| (job.metric, job.unit));
    let name_of = |end: usize| match report.inventory.nodes.get(end) {
        _ if !test.ends_are_nodes => format!("gpu{end}"),
        Some(node) => node.host.clone(),
        None => format!("n{end}"),
    };

    let ends: BTreeSet<usize> = test.results.iter().flat_map(|result| result.ends).collect();
    let ends: Vec<usize> = ends.into_iter().collect();
    let ends_per_row = ends.len().div_ceil(MAX_ROWS);
    let rows = ends.len().div_ceil(ends_per_row);
    let row_of = |end: usize| ends.partition_point(|other| *other < end) / ends_per_row;
    let mut shown = worst_results(test, row_of);
    shown.retain(|_, result| result.state() != PairState::Unmeasured);

    let step = (SIDE / rows as f64).min(40.0);
    let has_figures = rows <= MAX_ROWS_WITH_FIGURES;
    let names: Vec<(usize, String)> = (0..rows)
        .step_by((NAME_HEIGHT / step).ceil() as usize)
        .map(|row| (row, short_name(&name_of(ends[row * ends_per_row]))))
        .collect();
    let widest = names.iter().map(|(_, name)| unicode_width::UnicodeWidthStr::width(&**name)).max();
    let name_width = CHARACTER_WIDTH * widest.unwrap_or(0) as f64;
    let has_upright_names = name_width > step - 4.0;
    let left = name_width + 8.0;
    let top = if has_upright_names { left } else { 20.0 };
    let (side, gap) = (step * rows as f64, if has_figures { 1.5 } else { 0.6 });
    let corner = |[row, column]: [usize; 2]| (left + column as f64 * step, top + row as f64 * step);

    let is_plain =
        |result: &PairResult| rows > MAX_ROWS_WITH_TOOLTIPS && result.state() == PairState::Even;
    let square = |cell: [usize; 2]| {
        let ((x, y), length) = (corner(cell), step - gap);
        format!("M{x:.1} {y:.1}h{length:.1}v{length:.1}h-{length:.1}z")
    };
    let cells = shown.iter().filter(|(_, result)| !is_plain(result)).map(|(cell, result)| {
        let ((x, y), state) = (corner(*cell), result.state());
        context! {
            x,
            y,
            class => class_and_word(state).0,
            is_very_slow => state == PairState::Slow && result.ratio().is_some_and(|own| own < VERY_SLOW),
            tooltip => describe(result, test, name_of),
            percent => result.ratio().filter(|_| has_figures).map(|own| percent(own).min(999)),
        }
    });
    let plain = shown.iter().filter(|(_, result)| is_plain(result));
    // An end has no pair with itself, but neighbours that share a row do.
    let diagonal = (0..rows).map(|row| [row, row]).filter(|_| ends_per_row == 1);
    let has_gaps = shown.len() + diagonal.clone().count() < rows * rows;

    let mut states: BTreeSet<PairState> = shown.values().map(PairResult::state).collect();
    states.extend(has_gaps.then_some(PairState::Unmeasured));
    let mut bad: Vec<PairResult> = (worst_results(test, |end| end).into_iter())
        .filter(|(cell, result)| *cell == result.ends && result.state() > PairState::Even)
        .map(|(_, result)| result)
        .collect();
    bad.sort_by(worst_first);
    context! {
        title => &test.title,
        metric,
        is_time => Bound::guarding(unit) == Some(Bound::Max),
        slow_below => percent(slow_below(unit)),
        is_directed => test.is_directed,
        ends_per_row,
        has_upright_names,
        left,
        top,
        side,
        step,
        gap,
        width => (left + side).round() as u32,
        height => (top + side).round() as u32,
        names => Value::from_iter(names.into_iter().map(|(row, text)| {
            context! { text, offset => (row as f64 + 0.5) * step - gap / 2.0 }
        })),
        cells => Value::from_iter(cells),
        plain_cells => plain.map(|(cell, _)| square(*cell)).collect::<String>(),
        diagonal => diagonal.map(square).collect::<String>(),
        keys => Value::from_iter(states.into_iter().rev().map(class_and_word)),
        worst => Value::from_iter(bad.iter().take(MAX_LISTED).map(|own| describe(own, test, name_of))),
        worst_left_out => bad.len().saturating_sub(MAX_LISTED),
    }
}

/// A host's name without its domain. Of a long name it keeps the end, where hosts differ.
fn short_name(host: &str) -> String {
    const MAX_CHARS: usize = 16;
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let name = if is_address { host } else { host.split('.').next().unwrap_or(host) };
    let length = name.chars().count();
    if length <= MAX_CHARS {
        return name.to_owned();
    }
    let end: String = name.chars().skip(length + 1 - MAX_CHARS).collect();
    format!("…{end}")
}
