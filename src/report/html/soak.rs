//! Soaks over time: the leading metric, and under it the clocks, temperature and power of the GPUs.

use minijinja::{Value, context};

use super::chart::{Chart, LEFT, MAX_SERIES, RIGHT, axis_unit};
use super::plotted::score;
use crate::model::quantity::significant;
use crate::model::stats::median;
use crate::model::{JudgedJob, Report, Soak, SoakedGpu, Stretch, Window};

use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary::grouped;

/// The heights of a panel and of its title. Panels lie one under another.
const PANEL: f64 = 76.0;
const TITLE: f64 = 36.0;
/// The most GPUs of one job whose gauges are drawn.
const MAX_GPUS: usize = 8;

type SoakedJob<'a> = (&'a JudgedJob, &'a Soak);

struct Gauge {
    title: &'static str,
    unit: &'static str,
    read: fn(&Stretch) -> Option<u32>,
    limit: fn(&SoakedGpu) -> Option<u32>,
}

const GAUGES: [Gauge; 3] = [
    Gauge {
        title: "lowest clock",
        unit: "MHz",
        read: |own| Some(own.gauges.sm_mhz?[0]),
        limit: |_| None,
    },
    Gauge {
        title: "highest temperature",
        unit: "°C",
        read: |own| own.gauges.celsius,
        limit: |_| None,
    },
    Gauge {
        title: "mean power",
        unit: "W",
        read: |own| own.mean_watts,
        limit: |gpu| gpu.power_limit,
    },
];

/// A value for each span of time.
type TimeSeries = Vec<([f64; 2], f64)>;

#[derive(Default)]
struct Panel {
    title: String,
    /// Each with the position of its job in the legend.
    lines: Vec<(usize, TimeSeries)>,
    limit: Option<f64>,
}

pub fn charts(report: &Report) -> Vec<Chart<'_>> {
    let soaks = report.jobs.iter().filter_map(|job| Some((job, job.soak.as_deref()?)));
    let mut charts = Vec::new();
    for (_, alike) in grouped(soaks.map(|(job, soak)| ((&job.suite, &soak.metric), (job, soak)))) {
        for jobs in alike.chunks(MAX_SERIES).map(<[_]>::to_vec) {
            let verdict = ShownVerdict::worst(jobs.iter().map(|(job, _)| *job));
            charts.push(Chart { verdict, lay_out: Box::new(move || lay_out(&jobs)) });
        }
    }
    charts
}

fn panels(jobs: &[SoakedJob]) -> Vec<Panel> {
    let (job, first) = jobs[0];
    let highest = first.windows.iter().fold(0.0, |most, window| window.value.max(most));
    let (scale, unit) = axis_unit(job.notation(&first.metric, first.unit), highest);
    let mut limits = job.limits.iter().filter(|limit| *limit.metric == *first.metric);
    let mut panels = vec![Panel {
        title: format!("{} in {unit}", first.metric),
        limit: limits.find_map(|limit| Some(limit.value? / scale)),
        ..Panel::default()
    }];
    panels.extend(GAUGES.map(|gauge| Panel {
        title: format!("{} in {}", gauge.title, gauge.unit),
        limit: first.gpus.first().and_then(gauge.limit).map(f64::from),
        ..Panel::default()
    }));
    for (series, (_, soak)) in jobs.iter().enumerate() {
        let values = soak.windows.iter().map(|window| (window.span, window.value / scale));
        panels[0].lines.push((series, values.collect()));
        for (panel, gauge) in panels[1..].iter_mut().zip(GAUGES) {
            for gpu in soak.gpus.iter().take(MAX_GPUS) {
                let during = gpu.during([0.0, soak.seconds()]);
                let values = during.filter_map(|own| Some((own.span, (gauge.read)(own)?.into())));
                panel.lines.push((series, values.collect()));
            }
        }
    }
    panels.retain(|panel| panel.lines.iter().any(|(_, values)| !values.is_empty()));
    panels
}

impl Panel {
    /// The axis begins at zero, so that a dip looks as deep as it is.
    fn lay_out(&self, top: f64, x: impl Fn(f64) -> f64) -> Value {
        let values = self.lines.iter().flat_map(|(_, values)| values).map(|(_, value)| *value);
        let highest = values.chain(self.limit).fold(1e-9, f64::max);
        // The axis ends on a round figure a little above the highest.
        let step = 10f64.powf(highest.log10().floor()) / 5.0;
        let axis_end = (highest * 1.02 / step).ceil() * step;
        let y = |value: f64| top + PANEL * (1.0 - value.max(0.0) / axis_end);
        let tick = |value: f64| context! { y => y(value), label => significant(value, 3) };
        let lines = self.lines.iter().map(|(series, values)| {
            let mut path = String::new();
            for ([from, to], value) in values {
                let command = if path.is_empty() { 'M' } else { 'L' };
                path += &format!("{command}{:.1} {:.1}H{:.1}", x(*from), y(*value), x(*to));
            }
            // Each line has its shape at another time, so that lines on top of each other show all.
            let marked = values.get(values.len() * (2 * series + 1) / (2 * MAX_SERIES));
            let shape = marked.map(|([from, to], value)| [x(from.midpoint(*to)), y(*value)]);
            context! { series => *series, path, shape }
        });
        context! {
            title => &self.title,
            top,
            ticks => [0.0, axis_end / 2.0, axis_end].map(tick),
            limit => self.limit.map(y),
            lines => Value::from_iter(lines),
        }
    }
}

/// A job's name, and in words the figures that its lines show.
fn legend_entry((job, soak): &SoakedJob) -> Value {
    let show = |value: f64| job.notation(&soak.metric, soak.unit).show(value);
    let by_value =
        |a: &&Window, b: &&Window| score(a.value, soak.unit).total_cmp(&score(b.value, soak.unit));
    let mut figures = Vec::new();
    if let Some(middle) = median(soak.windows.iter().map(|window| window.value)) {
        figures.push(format!("median {}", show(middle)));
    }
    if let Some(worst) = soak.windows.iter().min_by(by_value) {
        figures.push(format!("worst {} at {}", show(worst.value), soak.clock(worst.span[0])));
    }
    for gauge in GAUGES {
        let stretches = soak.gpus.iter().flat_map(|gpu| gpu.during([0.0, soak.seconds()]));
        let values = stretches.filter_map(gauge.read);
        figures.extend(values.clone().min().zip(values.max()).map(|(low, high)| {
            match low == high {
                true => format!("{low} {}", gauge.unit),
                false => format!("{low} to {high} {}", gauge.unit),
            }
        }));
    }
    let alert = Some(ShownVerdict::of(job)).filter(|verdict| verdict.needs_attention());
    context! { name => job.name_within_suite(), alert, figures => figures.join(", ") }
}

/// The values for `soak.html`.
fn lay_out(jobs: &[SoakedJob]) -> Value {
    let soaks = jobs.iter().map(|(_, soak)| *soak);
    let longest = soaks.fold(jobs[0].1, |a, b| if b.seconds() > a.seconds() { b } else { a });
    let x =
        |time: f64| LEFT + (RIGHT - LEFT) * (time / longest.seconds().max(1e-3)).clamp(0.0, 1.0);
    let (mut laid_out, mut bottom) = (Vec::new(), 0.0);
    for panel in panels(jobs) {
        laid_out.push(panel.lay_out(bottom + TITLE, x));
        bottom += TITLE + PANEL;
    }
    let time_ticks = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| {
        let time = share * longest.seconds();
        context! { x => x(time), label => longest.clock(time) }
    });
    let has_several_gpus = jobs.iter().any(|(_, soak)| soak.gpus.len() > 1);
    context! {
        title => &jobs[0].0.suite,
        metric => &longest.metric,
        left => LEFT,
        right => RIGHT,
        bottom,
        panels => laid_out,
        time_ticks,
        legend => Value::from_iter(jobs.iter().map(legend_entry)),
        has_several_gpus,
    }
}
