//! When a soak went wrong, and what its GPUs showed at that time.

use super::devices::{busy, slowed};
use crate::model::{Code, Finding, Gauges, JudgedLimit, Soak, SoakedGpu};

type Says = fn(&Gauges) -> Option<String>;

const CAUSES: [(Code, Says); 2] = [(Code::GpuBusy, busy), (Code::Throttled, slowed)];

/// Adds times to the findings that have them, and a finding for a dip. `dip_limit` is the name
/// under which a plan limits dips.
pub fn date(soak: &Soak, limits: &[JudgedLimit], dip_limit: &str, findings: &mut Vec<Finding>) {
    for finding in findings.iter_mut() {
        let when = match CAUSES.iter().find(|(code, _)| *code == finding.code) {
            Some((_, says)) => seen(soak, &finding.message, *says),
            None if finding.code == Code::DataMismatch => {
                let last = soak.windows[soak.windows.len() - 1];
                Some(format!("; found at {} of the soak", soak.clock(last.span[1])))
            }
            None => None,
        };
        finding.message.extend(when);
    }
    let fails_by_a_dip = |limit: &JudgedLimit| {
        let some_hold = |bar: f64| soak.windows.iter().any(|own| limit.bound.holds(own.value, bar));
        let is_on_windows = *limit.metric == *soak.metric && limit.value.is_some_and(some_hold);
        limit.fails() && (is_on_windows || &*limit.metric == dip_limit)
    };
    let least = if limits.iter().any(fails_by_a_dip) { 0.0 } else { Soak::NOTABLE_DIP };
    findings.extend(soak.dip().filter(|depth| *depth > least).and_then(|depth| dip(soak, depth)));
}

/// From the first to the last time that `says` holds, for the GPU that `message` is about.
fn seen(soak: &Soak, message: &str, says: Says) -> Option<String> {
    let gpu = soak.gpus.iter().find(|gpu| message.starts_with(&format!("{} ", gpu.name)))?;
    let spans = gpu.stretches.iter().filter(|own| says(&own.gauges).is_some()).map(|own| own.span);
    Some(match spans.reduce(|first, later| [first[0], later[1]])? {
        [_, to] if to < 0.0 => ", before the soak's first window".into(),
        [from, to] => format!(", between {} and {} of the soak", soak.clock(from), soak.clock(to)),
    })
}

/// The worst window, with the neighbours that fell at least half as far.
fn dip(soak: &Soak, depth: f64) -> Option<Finding> {
    let shortfalls = soak.shortfalls();
    let worst = shortfalls.iter().position(|own| *own == depth)?;
    let is_deep = |own: &&f64| **own >= depth / 2.0;
    let first = worst - shortfalls[..worst].iter().rev().take_while(is_deep).count();
    let last = worst + shortfalls[worst + 1..].iter().take_while(is_deep).count();
    let span = [soak.windows[first].span[0], soak.windows[last].span[1]];

    let which = match first == last {
        true => format!("window {}", first + 1),
        false => format!("windows {} to {}", first + 1, last + 1),
    };
    let wall = jiff::Timestamp::from_second((soak.began + span[0]) as i64);
    let mut message = format!(
        "from {} to {} of the soak ({which} of {}{}), {} reached {}, {:.0}% slower than the best tenth",
        soak.clock(span[0]),
        soak.clock(span[1]),
        soak.windows.len(),
        wall.map_or(String::new(), |time| format!(", at {time}")),
        soak.metric,
        soak.unit.show(soak.windows[worst].value),
        100.0 * depth,
    );
    match shortfalls.iter().filter(is_deep).count() - (last - first + 1) {
        0 => {}
        others => message += &format!(", and {others} more fell at least half as far"),
    }
    Some(match soak.gpus.iter().find_map(|gpu| cause(gpu, span)) {
        Some((code, said)) => {
            Finding::new(Code::Dip, format!("{message}; {said} then"), super::next_step(code))
        }
        None => Finding::new(
            Code::Dip,
            message,
            "look in the system's logs for other work, or for trouble with cooling or power, at that time",
        ),
    })
}

fn cause(gpu: &SoakedGpu, span: [f64; 2]) -> Option<(Code, String)> {
    let mut gauges = Gauges::default();
    gpu.during(span).for_each(|stretch| gauges.add(&stretch.gauges));
    CAUSES.iter().find_map(|(code, says)| Some((*code, format!("{} {}", gpu.name, says(&gauges)?))))
}
