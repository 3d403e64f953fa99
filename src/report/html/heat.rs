//! Heat maps of the pairs of a node's GPUs, and of the pairs of nodes.

use std::collections::{BTreeMap, BTreeSet};

use super::point::{Point, merit, name_and_place, spot};
use super::{Escaped, Figure, card};
use crate::model::quantity::significant;
use crate::model::{Dimension, JudgedJob, Report, Verdict};
use crate::report::matrix;
use crate::report::summary::grouped;

/// With more ends than this, neighbours share a row, which shows the worst of them.
const MAX_ROWS: usize = 64;
/// With more rows than this, a cell has no room for its figure.
const MAX_ROWS_WITH_FIGURES: usize = 12;
/// The side of the square of cells, and the room for names above it and to its left.
const SIDE: f64 = 400.0;
const MARGIN: f64 = 72.0;

#[derive(Clone, Copy)]
struct Cell<'a> {
    pair: (usize, usize),
    value: Option<f64>,
    job: &'a JudgedJob,
}

struct Map<'a> {
    title: String,
    /// Whether the ends are nodes. Otherwise they are GPUs.
    of_nodes: bool,
    cells: Vec<Cell<'a>>,
}

/// The node of a job between two GPUs, or none for a job between two nodes; and its two ends.
fn pair_of(job: &JudgedJob) -> Option<(Option<usize>, (usize, usize))> {
    let (from, to) = name_and_place(job).1.split_once('+').filter(|(_, to)| !to.contains('+'))?;
    let ((from, _), (to, _)) = (spot(from)?, spot(to)?);
    if from != to {
        return Some((None, (from, to)));
    }
    matrix::pair_of(job).map(|(_, (a, b))| (Some(from), (a as usize, b as usize)))
}

pub fn figures<'a>(report: &'a Report) -> Vec<Figure<'a>> {
    let cells = report.jobs.iter().filter_map(|job| {
        let (node, pair) = pair_of(job)?;
        Some((
            (name_and_place(job).0, node),
            Cell { pair, value: Point::of(job).map(|point| point.value), job },
        ))
    });
    // A node with a bad pair of GPUs has a map of its own. The other nodes share one.
    let by_node = grouped(cells).into_iter().map(|((name, node), cells)| {
        let is_bad = cells.iter().any(|cell| cell.job.verdict > Verdict::Pass);
        ((name, node.is_none(), node.filter(|_| is_bad)), cells)
    });
    let map = |((name, of_nodes, _), nodes): ((&str, bool, _), Vec<Vec<Cell<'a>>>)| {
        let title = match &nodes[..] {
            _ if of_nodes => name.to_owned(),
            [cells] => format!("{name} on {}", cells[0].job.hosts.join(" ")),
            _ => format!("{name} on {} nodes", nodes.len()),
        };
        Map { title, of_nodes, cells: nodes.concat() }
    };
    let maps =
        grouped(by_node).into_iter().map(map).chain(report.jobs.iter().filter_map(of_transfers));
    let is_worth_it = |map: &Map| {
        map.cells.iter().any(|cell| cell.pair != map.cells[0].pair)
            && map.cells.iter().any(|cell| cell.value.is_some())
    };
    let figure = |map| {
        let Map { cells, .. } = &map;
        let verdict = cells.iter().map(|cell| cell.job.verdict).max().unwrap_or(Verdict::Skip);
        Figure { verdict, draw: Box::new(move || draw(&map, report)) }
    };
    maps.filter(is_worth_it).map(figure).collect()
}

/// The map of one job whose transfers each go from one GPU to another.
fn of_transfers(job: &JudgedJob) -> Option<Map<'_>> {
    let cell = |part| {
        let (from, to) = matrix::pair_of_part(part)?;
        Some(Cell { pair: (from as usize, to as usize), value: Some(part.value), job })
    };
    let cells: Vec<Cell> = job.parts.iter().map(cell).collect::<Option<_>>()?;
    (cells.len() > 2).then(|| Map { title: job.id.to_string(), of_nodes: false, cells })
}

/// From near white for the worst figure to blue for the best.
fn shade(share: f64) -> String {
    let mix = |pale: f64, deep: f64| (pale + (deep - pale) * share.clamp(0.0, 1.0)) as u8;
    format!("#{:02x}{:02x}{:02x}", mix(240.0, 132.0), mix(245.0, 176.0), mix(252.0, 236.0))
}

fn draw(map: &Map, report: &Report) -> String {
    let lead = map.cells.iter().find_map(|cell| Point::of(cell.job));
    let (metric, unit) = lead.map_or(("", Dimension::Rate), |point| (point.metric, point.unit));
    let ends: BTreeSet<usize> =
        map.cells.iter().flat_map(|cell| [cell.pair.0, cell.pair.1]).collect();
    let ends: Vec<usize> = ends.into_iter().collect();
    let in_a_row = ends.len().div_ceil(MAX_ROWS);
    let rows = ends.len().div_ceil(in_a_row);
    let name = |end: usize| match report.inventory.nodes.get(end) {
        _ if !map.of_nodes => format!("gpu{end}"),
        node => node.map_or(format!("n{end}"), |node| node.host.clone()),
    };

    let badness = |cell: &Cell| (cell.job.verdict, cell.value.map(|value| -merit(value, unit)));
    let mut shown: BTreeMap<[usize; 2], Cell> = BTreeMap::new();
    for cell in &map.cells {
        let row = |end: usize| ends.partition_point(|own| *own < end) / in_a_row;
        let kept = shown.entry([row(cell.pair.0), row(cell.pair.1)]).or_insert(*cell);
        if badness(cell) > badness(kept) {
            *kept = *cell;
        }
    }
    // The scale spans a quarter at least, so that noise does not look like a pattern.
    let merits = shown.values().filter_map(|cell| Some(merit(cell.value?, unit)));
    let best = merits.clone().reduce(f64::max).unwrap_or(0.0);
    let lowest = merits.fold(best - best.abs() / 4.0, f64::min);

    let step = (SIDE / rows as f64).min(40.0);
    let is_roomy = rows <= MAX_ROWS_WITH_FIGURES;
    let gap = if is_roomy { 2.0 } else { 0.6 };
    let is_upright = map.of_nodes || !is_roomy;
    let (left, top) = if is_upright { (MARGIN, MARGIN) } else { (44.0, 20.0) };
    let mut svg = String::new();
    for row in (0..rows).step_by((12.0 / step).ceil() as usize) {
        let (name, middle) =
            (Escaped(tail(&name(ends[row * in_a_row]))), (row as f64 + 0.5) * step);
        svg += &format!(
            "<text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{name}</text>",
            left - 6.0,
            top + middle + 3.0
        );
        svg += &match is_upright {
            true => format!(
                "<text transform=\"translate({:.1} {})rotate(-90)\">{name}</text>",
                left + middle + 3.0,
                top - 6.0
            ),
            false => format!(
                "<text x=\"{:.1}\" y=\"12\" text-anchor=\"middle\">{name}</text>",
                left + middle
            ),
        };
    }
    let side = step * rows as f64;
    svg += &format!(
        "<rect class=\"empty\" x=\"{left}\" y=\"{top}\" width=\"{0:.1}\" height=\"{0:.1}\"/>",
        side - gap
    );
    for ([row, column], cell) in &shown {
        let (x, y) = (left + *column as f64 * step, top + *row as f64 * step);
        let (paint, is_dark) = match cell.value.filter(|_| cell.job.verdict == Verdict::Pass) {
            Some(value) => (
                format!("fill=\"{}\"", shade((merit(value, unit) - lowest) / (best - lowest))),
                false,
            ),
            None => (format!("class=\"{}\"", cell.job.verdict), true),
        };
        let figure = cell.value.map_or("no figure".into(), |value| unit.show(value));
        let tip = format!(
            "{} to {}: {figure}, {}",
            name(cell.pair.0),
            name(cell.pair.1),
            cell.job.verdict
        );
        svg += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{0:.1}\" height=\"{0:.1}\" {paint}><title>{1}</title></rect>",
            step - gap,
            Escaped(tip)
        );
        if is_roomy {
            let text = match cell.value {
                Some(value) if unit == Dimension::Rate => significant(value / 1e9, 3),
                Some(value) => unit.show(value).replace(' ', ""),
                None => cell.job.verdict.to_string(),
            };
            svg += &format!(
                "<text class=\"cell{}\" x=\"{:.1}\" y=\"{:.1}\">{text}</text>",
                if is_dark { " light" } else { "" },
                x + (step - gap) / 2.0,
                y + step / 2.0 + 3.0
            );
        }
    }

    let [low, high] = [lowest, best].map(|end| unit.show(merit(end, unit)));
    let mut legend = format!("<span>{low}<i class=\"key-scale\"></i>{high}</span>");
    for verdict in [Verdict::Fail, Verdict::Error, Verdict::Skip] {
        let is_drawn = shown.values().any(|cell| cell.job.verdict == verdict);
        legend.extend(
            is_drawn.then(|| format!("<span><i class=\"key-cell {verdict}\"></i>{verdict}</span>")),
        );
    }
    let (width, height) = (left + side, top + side);
    let body = format!(
        "<svg viewBox=\"0 0 {width:.0} {height:.0}\" style=\"max-width:{width:.0}px\" role=\"img\" aria-label=\"heat map\">{svg}</svg>\
         <p class=\"legend\">{legend}</p>"
    );
    let in_unit = if unit == Dimension::Rate && is_roomy { " in GB/s" } else { "" };
    let of_several =
        if shown.len() < map.cells.len() { "; a cell is the worst of its jobs" } else { "" };
    card("heat", &map.title, &format!("{metric}{in_unit}, from row to column{of_several}"), &body)
}

/// A host's name without its domain, and of a long one the end, where hosts differ.
fn tail(host: &str) -> String {
    const MAX_LISTED: usize = 10;
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    let short = if is_address { host } else { host.split('.').next().unwrap_or(host) };
    match short.char_indices().rev().nth(MAX_LISTED) {
        Some(_) => {
            format!(
                "…{}",
                short.chars().skip(short.chars().count() + 1 - MAX_LISTED).collect::<String>()
            )
        }
        None => short.to_owned(),
    }
}
