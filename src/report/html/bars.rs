//! Bars: each figure of a suite against its limit and its peak.

use std::cmp::Reverse;

use super::point::{Point, caption, worst};
use super::{Escaped, Figure, card, left_out};
use crate::model::Verdict;
use crate::report::summary::{grouped, verdict_of};

const MAX_BARS: usize = 12;

pub fn figures<'a>(points: &[&'a Point<'a>]) -> Vec<Figure<'a>> {
    let figure = |(_, points): (_, Vec<&'a Point>)| Figure {
        verdict: verdict_of(points.iter().map(|point| point.job)),
        draw: Box::new(move || draw(&points)),
    };
    grouped(points.iter().map(|point| (point.chart(), *point))).into_iter().map(figure).collect()
}

fn draw(points: &[&Point]) -> String {
    // A bar stands for all the places of one job, unless there is room for each to have its own.
    let is_roomy =
        points.len() <= MAX_BARS && points.iter().any(|own| own.place != points[0].place);
    let key = |point: &Point| match (caption(point.axes), is_roomy) {
        (caption, true) => format!("{caption} {}", point.place),
        (caption, false) => caption,
    };
    let mut rows = grouped(points.iter().map(|point| (key(point), *point)));
    if rows.len() > MAX_BARS {
        rows.sort_by_key(|(_, points)| Reverse(worst(points).job.verdict));
    }
    let ends = points.iter().flat_map(|point| [Some(point.value), point.limit, point.peak]);
    let full = ends.flatten().fold(f64::MIN_POSITIVE, f64::max);

    let mut body = String::from("<div class=\"bars\">");
    body.extend(rows.iter().take(MAX_BARS).map(|(name, points)| bar(name, points, full)));
    body += "</div><p class=\"legend\">";
    for (class, name, is_drawn) in [
        ("limit", "limit", points.iter().any(|point| point.limit.is_some())),
        ("peak", "peak", points.iter().any(|point| point.peak.is_some())),
        ("rest", "up to the best place", rows.len() < points.len()),
    ] {
        body.extend(is_drawn.then(|| format!("<span><i class=\"key-{class}\"></i>{name}</span>")));
    }
    body += "</p>";
    body += &left_out(rows.len(), MAX_BARS, "In the table of jobs");
    let places = rows.iter().map(|(_, points)| points.len()).max().unwrap_or(1);
    let of_places =
        if places > 1 { format!(", the worst of {places} places") } else { String::new() };
    card("barchart", &points[0].job.suite, &format!("{}{of_places}", points[0].metric), &body)
}

fn bar(name: &str, points: &[&Point], full: f64) -> String {
    let (point, percent) = (worst(points), |value: f64| (100.0 * value / full).clamp(0.0, 100.0));
    let best = points.iter().max_by(|a, b| a.merit().total_cmp(&b.merit())).unwrap_or(&point);
    let (low, high) = (point.value.min(best.value), point.value.max(best.value));
    let mut track = String::new();
    track.extend(
        point
            .peak
            .map(|peak| format!("<i class=\"to-peak\" style=\"width:{:.1}%\"></i>", percent(peak))),
    );
    track += &format!("<i class=\"rest\" style=\"width:{:.1}%\"></i>", percent(high));
    track += &format!("<i class=\"value\" style=\"width:{:.1}%\"></i>", percent(low));
    let mut tip = format!("{}: {}", point.job.id, point.job.figures());
    for (class, value) in [("limit", point.limit), ("peak", point.peak)] {
        let Some(value) = value else { continue };
        track += &format!("<i class=\"{class}\" style=\"left:{:.1}%\"></i>", percent(value));
        tip += &format!("\n{class} {}", point.unit.show(value));
    }
    let share = point
        .peak
        .map_or(String::new(), |peak| format!("{:.0}% of peak", 100.0 * point.value / peak));
    let name = match point.job.verdict > Verdict::Pass && points.len() > 1 || name.is_empty() {
        true => format!("{name} {}", point.place),
        false => name.to_owned(),
    };
    format!(
        "<span>{}</span><span class=\"track {tone}\" title=\"{}\">{track}</span>\
         <b class=\"figure {tone}\">{}</b><span class=\"figure soft\">{share}</span>",
        Escaped(name),
        Escaped(tip),
        point.unit.show(point.value),
        tone = point.job.verdict,
    )
}
