//! The dip of a soak: when it was, and what the GPUs showed at that time.

use super::advice::next_step;
use super::devices::{busy, slowed};
use super::evidence::Evidence;
use crate::catalog::sampling::DIP;
use crate::model::{Code, Finding, Gauges, JudgedLimit, Notation, Soak, SoakedGpu};

/// A dip is reported if it is deep, or however shallow if it is why the job failed.
pub fn dip(evidence: &Evidence) -> Option<Finding> {
    let soak = evidence.soak?;
    let failed_by_a_dip = |limit: &JudgedLimit| {
        let some_window_meets =
            |value: f64| soak.windows.iter().any(|window| limit.bound.holds(window.value, value));
        let is_on_windows =
            *limit.metric == *soak.metric && limit.value.is_some_and(some_window_meets);
        limit.fails() && (is_on_windows || &*limit.metric == DIP)
    };
    let min_depth =
        if evidence.limits.iter().any(failed_by_a_dip) { 0.0 } else { Soak::NOTABLE_DIP };
    let notation = evidence.job.notation(&soak.metric, soak.unit);
    describe_dip(soak, notation, soak.dip().filter(|depth| *depth > min_depth)?)
}

/// The worst window, with the neighbours that fell at least half as far.
fn describe_dip(soak: &Soak, notation: Notation, depth: f64) -> Option<Finding> {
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
        notation.show(soak.windows[worst].value),
        100.0 * depth,
    );
    match shortfalls.iter().filter(is_deep).count() - (last - first + 1) {
        0 => {}
        others => message += &format!(", and {others} more fell at least half as far"),
    }
    Some(match soak.gpus.iter().find_map(|gpu| cause(gpu, span)) {
        Some((code, said)) => {
            Finding::new(Code::Dip, format!("{message}; {said} then"), next_step(code))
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
    let (code, what) = match busy(&gauges) {
        Some(what) => (Code::GpuBusy, what),
        None => (Code::Throttled, slowed(&gauges)?),
    };
    Some((code, format!("gpu{} on {} {what}", gpu.index, gpu.host)))
}
