//! Charts of a figure against size, with the limit and the peak drawn in.

use super::point::{Point, caption, worst};
use super::{Escaped, Figure, card};
use crate::model::quantity::significant;
use crate::model::{Bytes, Dimension, Verdict};
use crate::report::summary::{grouped, verdict_of};

/// Red and amber are kept for verdicts.
const COLOURS: [&str; 6] = ["#2563c9", "#0e9488", "#8250c8", "#5a8f1c", "#c2559c", "#48566a"];
/// The plot's edges within a picture of 560 by 250.
const LEFT: f64 = 48.0;
const RIGHT: f64 = 534.0;
const TOP: f64 = 14.0;
const BOTTOM: f64 = 226.0;
/// A line of more sizes than this has dots only where jobs did not pass.
const MAX_DOTS: usize = 48;

/// Jobs that differ only in their size and their place.
pub struct Sweep<'a> {
    /// Their other axes.
    axes: String,
    /// Each size, rising, with the jobs of all the places.
    steps: Vec<(u64, Vec<&'a Point<'a>>)>,
}

impl<'a> Sweep<'a> {
    fn points(&self) -> impl Iterator<Item = &'a Point<'a>> + Clone {
        self.steps.iter().flat_map(|(_, points)| points.iter().copied())
    }

    /// For each size, the middle one of a figure over the places.
    fn medians(&self, figure: impl Fn(&Point) -> Option<f64>) -> Vec<(u64, Option<f64>)> {
        let median = |(size, points): &(u64, Vec<&Point>)| {
            let mut values: Vec<f64> = points.iter().filter_map(|point| figure(point)).collect();
            values.sort_by(f64::total_cmp);
            (*size, values.get(values.len() / 2).copied())
        };
        self.steps.iter().map(median).collect()
    }
}

/// The sweeps of three sizes or more, and the points that are in none.
pub fn split<'a>(points: &'a [Point<'a>]) -> (Vec<Sweep<'a>>, Vec<&'a Point<'a>>) {
    let key = |point: &'a Point| {
        let others: Vec<&str> =
            point.axes.split(',').filter(|axis| !axis.starts_with("size=")).collect();
        ((point.chart(), others.join(",")), point)
    };
    let size = |point: &Point| point.job.params.get("size").and_then(|size| size.as_number());
    let (mut sweeps, mut single) = (Vec::new(), Vec::new());
    for ((_, axes), points) in grouped(points.iter().map(key)) {
        // A size of 0 has no place on a scale of logarithms.
        let sized = points.iter().filter(|point| point.axes.contains("size="));
        let mut steps =
            grouped(sized.filter_map(|point| {
                Some((size(point).filter(|size| *size >= 1.0)? as u64, *point))
            }));
        steps.sort_by_key(|(size, _)| *size);
        match steps.len() {
            ..3 => single.extend(points),
            _ => sweeps.push(Sweep { axes, steps }),
        }
    }
    (sweeps, single)
}

pub fn figures<'a>(sweeps: &'a [Sweep<'a>]) -> Vec<Figure<'a>> {
    let charts = grouped(sweeps.iter().map(|sweep| (sweep.steps[0].1[0].chart(), sweep)));
    let figure = |lines: &[&'a Sweep<'a>]| {
        let lines = lines.to_vec();
        Figure {
            verdict: verdict_of(lines.iter().flat_map(|line| line.points()).map(|point| point.job)),
            draw: Box::new(move || draw(&lines)),
        }
    };
    charts.iter().flat_map(|(_, lines)| lines.chunks(COLOURS.len())).map(figure).collect()
}

/// From sizes and figures to places in the picture. Times are on a scale of logarithms.
struct Scale {
    unit: Dimension,
    sizes: [f64; 2],
    ticks: Vec<f64>,
}

impl Scale {
    fn of(lines: &[&Sweep], unit: Dimension) -> Self {
        let sizes =
            lines.iter().flat_map(|line| &line.steps).map(|(size, _)| (*size as f64).log2());
        let points = lines.iter().flat_map(|line| line.points());
        let figures =
            points.flat_map(|point| [Some(point.value), point.limit, point.peak]).flatten();
        let figures = figures.filter(|figure| figure.is_normal() && *figure > 0.0);
        let highest = figures.clone().reduce(f64::max).unwrap_or(1.0);
        let ticks = if unit == Dimension::Time {
            let first = figures.fold(highest, f64::min).log10().floor() as i32;
            let last = (highest.log10().ceil() as i32).max(first + 1);
            (first..=last).map(|power| 10f64.powi(power)).collect()
        } else {
            let power = 10f64.powf((highest / 6.0).log10().floor());
            let steps = [1.0, 2.0, 2.5, 5.0].map(|step| step * power);
            let step = steps.into_iter().find(|step| highest / step <= 6.0).unwrap_or(10.0 * power);
            (0..=(highest / step).ceil() as u32).map(|at| f64::from(at) * step).collect()
        };
        Self {
            unit,
            sizes: [sizes.clone().fold(f64::MAX, f64::min), sizes.fold(0.0, f64::max)],
            ticks,
        }
    }

    fn x(&self, size: u64) -> f64 {
        let [first, last] = self.sizes;
        LEFT + (RIGHT - LEFT) * ((size as f64).log2() - first) / (last - first)
    }

    fn top(&self) -> f64 {
        self.ticks[self.ticks.len() - 1]
    }

    fn y(&self, value: f64) -> f64 {
        let share = match self.unit {
            Dimension::Time => {
                (value.max(self.ticks[0]) / self.ticks[0]).ln() / (self.top() / self.ticks[0]).ln()
            }
            _ => value.max(0.0) / self.top(),
        };
        BOTTOM - (BOTTOM - TOP) * share
    }

    /// What the figures on the axis are in, and how many base units that is.
    fn axis_unit(&self) -> (&'static str, f64) {
        match self.unit {
            Dimension::Rate if self.top() < 1e9 => (" in MB/s", 1e6),
            Dimension::Rate => (" in GB/s", 1e9),
            _ => ("", 1.0),
        }
    }

    fn grid(&self) -> String {
        let mut svg = String::new();
        for tick in &self.ticks {
            let label = match self.unit {
                Dimension::Rate => significant(tick / self.axis_unit().1, 4),
                unit => unit.show(tick * (1.0 + 1e-9)),
            };
            let y = self.y(*tick);
            svg += &format!(
                "<path class=\"grid\" d=\"M{LEFT} {y:.1}H{RIGHT}\"/>\
                 <text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>",
                LEFT - 6.0,
                y + 4.0
            );
        }
        let [first, last] = self.sizes;
        let mut sizes: Vec<u64> =
            (first.ceil() as u32..=last.min(62.0) as u32).map(|power| 1 << power).collect();
        if sizes.len() < 2 {
            sizes = self.sizes.map(|power| power.exp2().round() as u64).into();
        }
        for size in sizes.iter().step_by(sizes.len().div_ceil(8)) {
            svg += &format!(
                "<path class=\"grid\" d=\"M{x:.1} {BOTTOM}v5\"/>\
                 <text x=\"{x:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>",
                BOTTOM + 18.0,
                Bytes(*size).rounded(),
                x = self.x(*size)
            );
        }
        svg
    }

    /// A line through the figures, broken where there is none. One that stands alone is a dash.
    fn path(&self, figures: &[(u64, Option<f64>)]) -> String {
        let mut path = String::new();
        for run in figures.split(|(_, value)| value.is_none()) {
            let places =
                run.iter().filter_map(|(size, value)| Some((self.x(*size), self.y((*value)?))));
            for (at, (x, y)) in places.enumerate() {
                path += &match (at, run.len()) {
                    (_, 1) => format!("M{:.1} {y:.1}h20", x - 10.0),
                    (0, _) => format!("M{x:.1} {y:.1}"),
                    _ => format!("L{x:.1} {y:.1}"),
                };
            }
        }
        path
    }
}

fn draw(lines: &[&Sweep]) -> String {
    let first = lines[0].steps[0].1[0];
    let scale = Scale::of(lines, first.unit);
    let (mut svg, mut legend) = (scale.grid(), String::new());
    for (line, colour) in lines.iter().zip(COLOURS) {
        svg += &draw_line(line, colour, &scale);
        if !line.axes.is_empty() {
            let name = Escaped(caption(&line.axes));
            legend +=
                &format!("<span><i class=\"key-line\" style=\"color:{colour}\"></i>{name}</span>");
        }
    }
    for class in ["peak", "limit"] {
        let figure = |point: &Point| if class == "peak" { point.peak } else { point.limit };
        let paths: Vec<String> =
            lines.iter().map(|line| scale.path(&line.medians(figure))).collect();
        // Lines that share one limit have it drawn once. Otherwise each has its own, in its colour.
        let is_shared = paths.iter().all(|path| *path == paths[0]);
        for (path, colour) in paths.iter().zip(COLOURS).take(if is_shared { 1 } else { usize::MAX })
        {
            let style =
                if is_shared { String::new() } else { format!(" style=\"stroke:{colour}\"") };
            svg.extend(
                (!path.is_empty())
                    .then(|| format!("<path class=\"{class}\" d=\"{path}\"{style}/>")),
            );
        }
        if paths.iter().any(|path| !path.is_empty()) {
            legend += &format!("<span><i class=\"key-{class}-line\"></i>{class}</span>");
        }
    }
    let places = lines.iter().flat_map(|line| &line.steps).map(|(_, points)| points.len()).max();
    let of_places = places
        .filter(|places| *places > 1)
        .map(|places| format!(", the median and range of {places} places"));
    let subtitle =
        format!("{}{}{}", first.metric, scale.axis_unit().0, of_places.unwrap_or_default());
    let body = format!(
        "<svg viewBox=\"0 0 560 250\" role=\"img\" aria-label=\"{} against size\">{svg}</svg><p class=\"legend\">{legend}</p>",
        Escaped(first.metric)
    );
    card("sweep", &first.job.suite, &subtitle, &body)
}

fn draw_line(line: &Sweep, colour: &str, scale: &Scale) -> String {
    let edge = |pick: fn(f64, f64) -> f64| {
        line.steps
            .iter()
            .map(move |(size, points)| (*size, points.iter().map(|own| own.value).reduce(pick)))
    };
    let band: Vec<_> = edge(f64::max).chain(edge(f64::min).rev()).collect();
    let medians = line.medians(|point| Some(point.value));
    let mut svg = format!(
        "<path class=\"band\" fill=\"{colour}\" d=\"{}Z\"/><path class=\"line\" stroke=\"{colour}\" d=\"{}\"/>",
        scale.path(&band),
        scale.path(&medians)
    );
    for ((size, points), (_, median)) in line.steps.iter().zip(medians) {
        let point = worst(points);
        let (paint, value, name) = match point.job.verdict {
            bad @ (Verdict::Fail | Verdict::Error) => {
                (format!("r=\"4.5\" class=\"{bad}\""), point.value, point.job.id.to_string())
            }
            _ if line.steps.len() > MAX_DOTS => continue,
            _ => (
                format!("r=\"2.6\" fill=\"{colour}\""),
                median.unwrap_or(point.value),
                Bytes(*size).rounded(),
            ),
        };
        svg += &format!(
            "<circle cx=\"{:.1}\" cy=\"{:.1}\" {paint}><title>{}: {}</title></circle>",
            scale.x(*size),
            scale.y(value),
            Escaped(name),
            point.unit.show(value)
        );
    }
    svg
}
