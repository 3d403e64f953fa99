//! Heat maps of the pairs of a node's GPUs, and of the pairs of nodes.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};

use super::chart::Chart;
use super::plotted::{PlottedJob, score};
use crate::model::quantity::significant;
use crate::model::{Dimension, JudgedJob, Report};

use crate::report::matrix;
use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary::grouped;

/// With more ends than this, neighbours share a row, which shows the worst of them.
const MAX_ROWS: usize = 64;
/// With more rows than this, a cell has no room for its figure.
const MAX_ROWS_WITH_FIGURES: usize = 12;
/// The side of the square of cells, and the room for names above it and to its left.
const SIDE: f64 = 400.0;
const MARGIN: f64 = 72.0;
/// Rows that are lower than this do not all get their name.
const NAME_HEIGHT: f64 = 12.0;

/// The result between two ends, which are both nodes or both GPUs.
#[derive(Clone, Copy)]
struct HeatCell<'a> {
    ends: [usize; 2],
    value: Option<f64>,
    verdict: ShownVerdict,
    job: &'a JudgedJob,
}

struct HeatMap<'a> {
    title: String,
    ends_are_nodes: bool,
    cells: Vec<HeatCell<'a>>,
}

/// Which pairs share a map.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum MapScope {
    BetweenNodes,
    WithinNode(u32),
    /// The pairs of GPUs of all the nodes on which no such pair needs attention.
    WithinHealthyNodes,
}

fn cell_of(job: &JudgedJob) -> Option<((&str, MapScope), HeatCell<'_>)> {
    let [from, to] = job.id.place().ends()?;
    let (scope, ends) = if from.node == to.node {
        (MapScope::WithinNode(from.node), job.id.place().gpu_pair()?.1)
    } else {
        (MapScope::BetweenNodes, [from.node, to.node])
    };
    let ends = ends.map(|end| end as usize);
    let value = PlottedJob::of(job).map(|plotted| plotted.value);
    Some(((job.id.test(), scope), HeatCell { ends, value, verdict: ShownVerdict::of(job), job }))
}

/// The maps of jobs that each measure one pair.
fn of_pair_jobs(jobs: &[JudgedJob]) -> Vec<HeatMap<'_>> {
    let mut by_node = grouped(jobs.iter().filter_map(cell_of));
    for ((_, scope), cells) in &mut by_node {
        let is_healthy = !cells.iter().any(|cell| cell.verdict.needs_attention());
        if *scope != MapScope::BetweenNodes && is_healthy {
            *scope = MapScope::WithinHealthyNodes;
        }
    }
    let mut maps = Vec::new();
    for ((name, scope), nodes) in grouped(by_node) {
        let ends_are_nodes = scope == MapScope::BetweenNodes;
        let title = match &nodes[..] {
            _ if ends_are_nodes => name.to_owned(),
            [cells] => format!("{name} on {}", cells[0].job.hosts.join(" ")),
            _ => format!("{name} on {} nodes", nodes.len()),
        };
        maps.push(HeatMap { title, ends_are_nodes, cells: nodes.concat() });
    }
    maps
}

/// The map of one job whose transfers each go from one GPU to another.
fn of_transfers(job: &JudgedJob) -> Option<HeatMap<'_>> {
    let cell = |part| {
        let (from, to) = matrix::pair_of_part(part)?;
        let (ends, verdict) = ([from as usize, to as usize], ShownVerdict::of(job));
        Some(HeatCell { ends, value: Some(part.value), verdict, job })
    };
    let cells: Vec<HeatCell> = job.parts.iter().map(cell).collect::<Option<_>>()?;
    (cells.len() > 2).then(|| HeatMap { title: job.id.to_string(), ends_are_nodes: false, cells })
}

pub fn charts(report: &Report) -> Vec<Chart<'_>> {
    let mut maps = of_pair_jobs(&report.jobs);
    maps.extend(report.jobs.iter().filter_map(of_transfers));
    let mut charts = Vec::new();
    for map in maps {
        let has_several_pairs = map.cells.iter().any(|cell| cell.ends != map.cells[0].ends);
        if has_several_pairs && map.cells.iter().any(|cell| cell.value.is_some()) {
            let verdict = ShownVerdict::worst(map.cells.iter().map(|cell| cell.job));
            charts.push(Chart { verdict, lay_out: Box::new(move || lay_out(&map, report)) });
        }
    }
    charts
}

/// From near white at 0, for the worst figure, to blue at 1, for the best.
fn shade(share: f64) -> String {
    let mix = |pale: f64, deep: f64| (pale + (deep - pale) * share.clamp(0.0, 1.0)) as u8;
    format!("#{:02x}{:02x}{:02x}", mix(240.0, 132.0), mix(245.0, 176.0), mix(252.0, 236.0))
}

/// The worst cell at each row and column. `row_of` gives an end's row, which is also its column.
fn worst_cells<'a>(
    cells: &[HeatCell<'a>],
    unit: Dimension,
    row_of: impl Fn(usize) -> usize,
) -> BTreeMap<[usize; 2], HeatCell<'a>> {
    let badness = |cell: &HeatCell| (cell.verdict, cell.value.map(|value| -score(value, unit)));
    let mut worst = BTreeMap::new();
    for cell in cells {
        let kept = worst.entry(cell.ends.map(&row_of)).or_insert(*cell);
        if badness(cell) > badness(kept) {
            *kept = *cell;
        }
    }
    worst
}

/// What is written in a cell that has room.
fn short_figure(cell: &HeatCell, unit: Dimension) -> String {
    match cell.value {
        Some(value) if unit == Dimension::Rate => significant(value / 1e9, 3),
        Some(value) => unit.show(value).replace(' ', ""),
        None => cell.verdict.to_string(),
    }
}

/// The values for `heat.html`.
fn lay_out(map: &HeatMap, report: &Report) -> Value {
    let first = map.cells.iter().find_map(|cell| PlottedJob::of(cell.job));
    let (metric, unit) = first.map_or(("", Dimension::Rate), |job| (job.metric, job.unit));
    let name_of = |end: usize| match report.inventory.nodes.get(end) {
        _ if !map.ends_are_nodes => format!("gpu{end}"),
        Some(node) => node.host.clone(),
        None => format!("n{end}"),
    };

    let ends: BTreeSet<usize> = map.cells.iter().flat_map(|cell| cell.ends).collect();
    let ends: Vec<usize> = ends.into_iter().collect();
    let ends_per_row = ends.len().div_ceil(MAX_ROWS);
    let rows = ends.len().div_ceil(ends_per_row);
    let row_of = |end: usize| ends.partition_point(|other| *other < end) / ends_per_row;
    let shown = worst_cells(&map.cells, unit, row_of);

    // The shades span at least a quarter of the best figure, so that noise shows no pattern.
    let scores = shown.values().filter_map(|cell| Some(score(cell.value?, unit)));
    let best = scores.clone().reduce(f64::max).unwrap_or(0.0);
    let worst = scores.fold(best - best.abs() / 4.0, f64::min);

    let step = (SIDE / rows as f64).min(40.0);
    let has_figures = rows <= MAX_ROWS_WITH_FIGURES;
    let gap = if has_figures { 2.0 } else { 0.6 };
    let has_upright_names = map.ends_are_nodes || !has_figures;
    let (left, top) = if has_upright_names { (MARGIN, MARGIN) } else { (44.0, 20.0) };
    let side = step * rows as f64;

    let rows_per_name = (NAME_HEIGHT / step).ceil() as usize;
    let names = (0..rows).step_by(rows_per_name).map(|row| {
        let text = short_name(&name_of(ends[row * ends_per_row]));
        context! { text, offset => (row as f64 + 0.5) * step }
    });
    let cells = shown.iter().map(|([row, column], cell)| {
        let passing_value = cell.value.filter(|_| cell.verdict == ShownVerdict::Pass);
        let figure = cell.value.map_or("no figure".into(), |value| unit.show(value));
        let [from, to] = cell.ends.map(name_of);
        context! {
            x => left + *column as f64 * step,
            y => top + *row as f64 * step,
            shade => passing_value.map(|value| shade((score(value, unit) - worst) / (best - worst))),
            verdict => cell.verdict,
            tooltip => format!("{from} to {to}: {figure}, {}", cell.verdict),
            text => has_figures.then(|| short_figure(cell, unit)),
        }
    });
    let keys = [ShownVerdict::Fail, ShownVerdict::Error, ShownVerdict::Warn, ShownVerdict::Skip];
    let keys = keys.into_iter().filter(|key| shown.values().any(|cell| cell.verdict == *key));
    context! {
        title => &map.title,
        metric,
        is_in_gigabytes => unit == Dimension::Rate && has_figures,
        has_merged_cells => shown.len() < map.cells.len(),
        has_upright_names,
        left,
        top,
        side,
        step,
        gap,
        width => (left + side).round() as u32,
        height => (top + side).round() as u32,
        names => Value::from_iter(names),
        cells => Value::from_iter(cells),
        worst => unit.show(score(worst, unit)),
        best => unit.show(score(best, unit)),
        keys => Value::from_iter(keys),
    }
}

/// A host's name without its domain. Of a long name it keeps the end, where hosts differ.
fn short_name(host: &str) -> String {
    const MAX_CHARS: usize = 10;
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let name = if is_address { host } else { host.split('.').next().unwrap_or(host) };
    let length = name.chars().count();
    if length <= MAX_CHARS {
        return name.to_owned();
    }
    let end: String = name.chars().skip(length + 1 - MAX_CHARS).collect();
    format!("…{end}")
}
