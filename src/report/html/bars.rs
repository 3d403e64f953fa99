//! Bars: each figure of a suite against its limit and its peak.

use std::cmp::Reverse;

use minijinja::{Value, context};

use super::chart::Chart;
use super::plotted::{PlottedJob, caption, worst};

use crate::report::shown_verdict::ShownVerdict;
use crate::report::summary::grouped;

const MAX_BARS: usize = 12;

pub fn charts<'a>(jobs: &[&'a PlottedJob<'a>]) -> Vec<Chart<'a>> {
    let chart = |(_, jobs): (_, Vec<&'a PlottedJob>)| Chart {
        verdict: ShownVerdict::worst(jobs.iter().map(|plotted| plotted.job)),
        lay_out: Box::new(move || lay_out(&jobs)),
    };
    grouped(jobs.iter().map(|job| (job.chart_key(), *job))).into_iter().map(chart).collect()
}

/// The values for `bars.html`.
fn lay_out(jobs: &[&PlottedJob]) -> Value {
    // A bar stands for all the places of one job, unless there is room for each to have its own.
    let has_a_bar_per_place =
        jobs.len() <= MAX_BARS && jobs.iter().any(|job| job.id.place() != jobs[0].id.place());
    let name = |job: &PlottedJob| match has_a_bar_per_place {
        true => format!("{} {}", caption(job.id.axes()), job.job.place_name()),
        false => caption(job.id.axes()),
    };
    let mut groups = grouped(jobs.iter().map(|job| (name(job), *job)));
    if groups.len() > MAX_BARS {
        groups.sort_by_key(|(_, jobs)| Reverse(worst(jobs).verdict));
    }
    let full_scale = jobs.iter().flat_map(|job| job.figures()).fold(f64::MIN_POSITIVE, f64::max);
    let bars = groups.iter().take(MAX_BARS).map(|(name, jobs)| bar(name, jobs, full_scale));
    context! {
        title => &jobs[0].job.suite,
        metric => jobs[0].metric,
        places => groups.iter().map(|(_, jobs)| jobs.len()).max().unwrap_or(1),
        bars => Value::from_iter(bars),
        has_limit => jobs.iter().any(|job| job.limit.is_some()),
        has_peak => jobs.iter().any(|job| job.peak.is_some()),
        bars_left_out => groups.len().saturating_sub(MAX_BARS),
    }
}

/// The bar of the worst of `jobs`, with a paler one up to the best. Lengths are in percent.
fn bar(name: &str, jobs: &[&PlottedJob], full_scale: f64) -> Value {
    let percent = |value: f64| (100.0 * value / full_scale).clamp(0.0, 100.0);
    let worst = worst(jobs);
    let best = jobs.iter().max_by(|a, b| a.score().total_cmp(&b.score())).unwrap_or(&worst);
    let mut tooltip = format!("{}: {}", worst.job.name, worst.job.figures());
    for (word, value) in [("limit", worst.limit), ("peak", worst.peak)] {
        if let Some(value) = value {
            tooltip += &format!("\n{word} {}", worst.notation().show(value));
        }
    }
    let names_its_place = name.is_empty() || (worst.verdict.needs_attention() && jobs.len() > 1);
    context! {
        name => if names_its_place { format!("{name} {}", worst.job.place_name()) } else { name.into() },
        verdict => worst.verdict,
        tooltip,
        low => percent(worst.value.min(best.value)),
        high => percent(worst.value.max(best.value)),
        limit => worst.limit.map(percent),
        peak => worst.peak.map(percent),
        figure => worst.notation().show(worst.value),
        percent_of_peak => worst.peak.map(|peak| format!("{:.0}", 100.0 * worst.value / peak)),
    }
}
