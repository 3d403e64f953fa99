//! A GPU's samples over time, in bounded memory: stretches double in length as a job goes on.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::model::{Gauges, Stretch};

const MAX_STRETCHES: u64 = 1024;
/// A job of fewer seconds than this has its summary alone.
const MIN_STRETCHES: usize = 3;

#[derive(Default)]
struct Sums {
    span: Option<[f64; 2]>,
    gauges: Gauges,
    watts: u64,
    readings: u64,
}

impl Sums {
    fn add(&mut self, later: &Self) {
        self.span = self.span.into_iter().chain(later.span).reduce(|a, b| [a[0], b[1]]);
        self.gauges.add(&later.gauges);
        self.watts += later.watts;
        self.readings += later.readings;
    }
}

pub struct Timeline {
    /// As a monotonic time and in Unix seconds. Later times are measured on the monotonic clock.
    began: (Instant, f64),
    /// The length of a stretch.
    seconds: u64,
    stretches: BTreeMap<u64, Sums>,
}

impl Default for Timeline {
    fn default() -> Self {
        let unix = jiff::Timestamp::now().as_duration().as_secs_f64();
        Self { began: (Instant::now(), unix), seconds: 1, stretches: BTreeMap::new() }
    }
}

impl Timeline {
    /// Takes a sample that has just been read.
    pub fn add(&mut self, gauges: &Gauges) {
        self.add_at(self.began.0.elapsed().as_secs_f64(), gauges);
    }

    fn add_at(&mut self, elapsed: f64, gauges: &Gauges) {
        while elapsed as u64 / self.seconds >= MAX_STRETCHES {
            self.seconds *= 2;
            for (at, sums) in std::mem::take(&mut self.stretches) {
                self.stretches.entry(at / 2).or_default().add(&sums);
            }
        }
        self.stretches.entry(elapsed as u64 / self.seconds).or_default().add(&Sums {
            span: Some([((self.began.1 + elapsed) * 100.0).round() / 100.0; 2]),
            gauges: Gauges { pcie: None, ..gauges.clone() },
            watts: gauges.watts.unwrap_or(0).into(),
            readings: gauges.watts.is_some().into(),
        });
    }

    pub fn finish(self) -> Vec<Stretch> {
        if self.stretches.len() < MIN_STRETCHES {
            return Vec::new();
        }
        let stretch = |sums: Sums| Stretch {
            span: sums.span.unwrap_or_default(),
            mean_watts: sums.watts.checked_div(sums.readings).map(|watts| watts as u32),
            gauges: sums.gauges,
        };
        self.stretches.into_values().map(stretch).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_keeps_few_stretches_and_still_shows_one_odd_sample() {
        let mut timeline = Timeline::default();
        let began = timeline.began.1;
        for second in 0..8 * 3600 {
            let (watts, other_processes) = (Some(600 + second % 2 * 100), (second == 5000).into());
            timeline.add_at(second.into(), &Gauges { watts, other_processes, ..Gauges::default() });
        }
        let stretches = timeline.finish();
        assert_eq!(stretches.len(), 900);
        assert!(stretches.iter().all(|own| own.mean_watts == Some(650)));
        let busy = stretches.iter().filter(|own| own.gauges.other_processes > 0);
        let spans: Vec<_> = busy.map(|own| own.span.map(|time| (time - began).round())).collect();
        assert_eq!(spans, [[4992.0, 5023.0]]);
    }
}
