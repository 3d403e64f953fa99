//! Soaks over time: the leading metric, and under it the clocks, temperature and power of the GPUs.

use super::{Escaped, Figure, card};
use crate::model::quantity::significant;
use crate::model::{Dimension, JudgedJob, Report, Soak, SoakedGpu, Stretch, Verdict};
use crate::report::summary::{grouped, verdict_of};

/// One for each job of a chart. Red and amber are kept for verdicts.
const COLOURS: [&str; 8] =
    ["#2563c9", "#0e9488", "#8250c8", "#5a8f1c", "#c2559c", "#48566a", "#38a3dc", "#8a6d3b"];
/// The plot's edges within a picture 560 wide, in which panels lie one under another.
const LEFT: f64 = 48.0;
const RIGHT: f64 = 534.0;
const PANEL: f64 = 76.0;
const TITLE: f64 = 26.0;
/// Of a job on many GPUs.
const MAX_GPUS: usize = 8;

type Line<'a> = (&'a JudgedJob, &'a Soak);

struct Gauge {
    title: &'static str,
    read: fn(&Stretch) -> Option<u32>,
    limit: fn(&SoakedGpu) -> Option<u32>,
}

const GAUGES: [Gauge; 3] = [
    Gauge {
        title: "lowest clock in MHz",
        read: |own| Some(own.gauges.sm_mhz?[0]),
        limit: |_| None,
    },
    Gauge { title: "highest temperature in °C", read: |own| own.gauges.celsius, limit: |_| None },
    Gauge { title: "mean power in W", read: |own| own.mean_watts, limit: |gpu| gpu.power_limit },
];

/// A value for each span of time.
type Trace = Vec<([f64; 2], f64)>;

#[derive(Default)]
struct Panel {
    title: String,
    /// Each with its colour.
    lines: Vec<(&'static str, Trace)>,
    limit: Option<f64>,
}

pub fn figures(report: &Report) -> Vec<Figure<'_>> {
    let soaks = report.jobs.iter().filter_map(|job| Some((job, job.soak.as_deref()?)));
    let charts = grouped(soaks.map(|(job, soak)| ((&job.suite, &soak.metric), (job, soak))));
    let mut figures = Vec::new();
    for lines in charts.iter().flat_map(|(_, lines)| lines.chunks(COLOURS.len())) {
        let (verdict, lines) = (verdict_of(lines.iter().map(|(job, _)| *job)), lines.to_vec());
        figures.push(Figure { verdict, draw: Box::new(move || draw(&lines)) });
    }
    figures
}

fn panels(lines: &[Line]) -> Vec<Panel> {
    let (job, first) = lines[0];
    let highest = first.windows.iter().fold(0.0, |most, window| window.value.max(most));
    let (unit, scale) = match first.unit {
        Dimension::Rate if highest < 1e9 => ("MB/s", 1e6),
        Dimension::Rate => ("GB/s", 1e9),
        _ if highest < 1e-2 => ("us", 1e-6),
        _ => ("s", 1.0),
    };
    let mut limits = job.limits.iter().filter(|limit| *limit.metric == *first.metric);
    let mut panels = vec![Panel {
        title: format!("{} in {unit}", first.metric),
        limit: limits.find_map(|limit| Some(limit.value? / scale)),
        ..Panel::default()
    }];
    panels.extend(GAUGES.map(|gauge| Panel {
        title: gauge.title.into(),
        limit: first.gpus.first().and_then(gauge.limit).map(f64::from),
        ..Panel::default()
    }));
    for ((_, soak), colour) in lines.iter().zip(COLOURS) {
        let values = soak.windows.iter().map(|window| (window.span, window.value / scale));
        panels[0].lines.push((colour, values.collect()));
        for (panel, gauge) in panels[1..].iter_mut().zip(GAUGES) {
            for gpu in soak.gpus.iter().take(MAX_GPUS) {
                let during = gpu.during([0.0, soak.seconds()]);
                let values = during.filter_map(|own| Some((own.span, (gauge.read)(own)?.into())));
                panel.lines.push((colour, values.collect()));
            }
        }
    }
    panels.retain(|panel| panel.lines.iter().any(|(_, values)| !values.is_empty()));
    panels
}

impl Panel {
    /// The axis begins at zero, so that a dip looks as deep as it is.
    fn draw(&self, top: f64, x: impl Fn(f64) -> f64) -> String {
        let values = self.lines.iter().flat_map(|(_, values)| values).map(|(_, value)| *value);
        let highest = values.chain(self.limit).fold(1e-9, f64::max);
        let step = 10f64.powf(highest.log10().floor()) / 5.0;
        let most = (highest * 1.02 / step).ceil() * step;
        let y = |value: f64| top + PANEL * (1.0 - value.max(0.0) / most);
        let mut svg =
            format!("<text x=\"{LEFT}\" y=\"{}\">{}</text>", top - 7.0, Escaped(&self.title));
        for tick in [0.0, most / 2.0, most] {
            svg += &format!(
                "<path class=\"grid\" d=\"M{LEFT} {:.1}H{RIGHT}\"/>\
                 <text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
                y(tick),
                LEFT - 6.0,
                y(tick) + 4.0,
                significant(tick, 3)
            );
        }
        let limit =
            |limit: f64| format!("<path class=\"limit\" d=\"M{LEFT} {:.1}H{RIGHT}\"/>", y(limit));
        svg.extend(self.limit.map(limit));
        for (colour, values) in &self.lines {
            let mut path = String::new();
            for ([from, to], value) in values {
                let pen = if path.is_empty() { 'M' } else { 'L' };
                path += &format!("{pen}{:.1} {:.1}H{:.1}", x(*from), y(*value), x(*to));
            }
            svg += &format!(
                "<path fill=\"none\" stroke-width=\"1.3\" stroke=\"{colour}\" d=\"{path}\"/>"
            );
        }
        svg
    }
}

fn draw(lines: &[Line]) -> String {
    let soaks = lines.iter().map(|(_, soak)| *soak);
    let longest = soaks.fold(lines[0].1, |a, b| if b.seconds() > a.seconds() { b } else { a });
    let x =
        |time: f64| LEFT + (RIGHT - LEFT) * (time / longest.seconds().max(1e-3)).clamp(0.0, 1.0);
    let (mut svg, mut bottom) = (String::new(), 0.0);
    for panel in panels(lines) {
        svg += &panel.draw(bottom + TITLE, x);
        bottom += TITLE + PANEL;
    }
    for time in (0..=4).map(|quarter| longest.seconds() * f64::from(quarter) / 4.0) {
        svg += &format!(
            "<text x=\"{:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>",
            x(time),
            bottom + 16.0,
            longest.clock(time)
        );
    }
    let mut legend = String::new();
    for ((job, _), colour) in lines.iter().zip(COLOURS) {
        let name =
            job.id.strip_prefix(&*job.suite).unwrap_or(&job.id).trim_start_matches(['/', '@']);
        let bad =
            if job.verdict > Verdict::Pass { format!(" ({})", job.verdict) } else { String::new() };
        legend += &format!(
            "<span><i class=\"key-line\" style=\"color:{colour}\"></i>{}{bad}</span>",
            Escaped(name)
        );
    }
    let body = format!(
        "<svg viewBox=\"0 0 560 {}\" role=\"img\" aria-label=\"{} over time\">{svg}</svg><p class=\"legend\">{legend}</p>",
        bottom + 22.0,
        Escaped(&longest.metric)
    );
    card("soak", &lines[0].0.suite, "over time", &body)
}
