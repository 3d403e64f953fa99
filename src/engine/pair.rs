//! How the point-to-point engines, `tcp` and `rdma`, time their traffic.
//!
//! For bandwidth, threads keep the traffic flowing, and the sampler's batches are windows on it.
//! Stopping between batches would measure a pipe that fills and drains.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::sampler::{Pace, Samples};
use super::{PASSIVE, Result};
use crate::model::{Dimension, EngineError, Metric, Mismatch, Reading};

/// How long traffic may stand still before the job fails.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// The shortest window: long against a scheduler's time slice and a switch's burst.
const WINDOW: Duration = Duration::from_millis(50);
pub const TRIP_PACE: Pace = Pace { precision: 0.01, ..Pace::batches_up_to(100_000) };
pub const FLOW_PACE: Pace =
    Pace { precision: 0.01, budget_seconds: 1.0, ..Pace::batches_up_to(u64::MAX) };
/// A rank's figures for one window: the seconds of an iteration, its bytes, and its seconds.
const FIGURES: usize = 3;

/// The bytes that have arrived, and when the last of them did.
#[derive(Clone, Copy)]
struct ByteCount {
    bytes: u64,
    at: Instant,
}

/// On a cache line of its own.
#[repr(align(128))]
struct Meter(Mutex<ByteCount>);

/// What the threads that move data share with the one that samples.
pub struct Flow {
    meters: Vec<Meter>,
    /// Where the next window begins.
    last_mark: Mutex<Option<ByteCount>>,
    is_stopped: AtomicBool,
    failure: OnceLock<EngineError>,
}

impl Flow {
    /// A rank that cannot see data arrive has no meters.
    pub fn new(meters: usize) -> Self {
        let meter = |_| Meter(Mutex::new(ByteCount { bytes: 0, at: Instant::now() }));
        let meters = (0..meters).map(meter).collect();
        let flow = Self {
            meters,
            last_mark: Mutex::new(None),
            is_stopped: AtomicBool::new(false),
            failure: OnceLock::new(),
        };
        flow.restart();
        flow
    }

    /// Lets traffic flow again after `stop`. The next window begins at the meters' last marks.
    pub fn restart(&self) {
        *self.last_mark.lock().unwrap_or_else(PoisonError::into_inner) = self.mark();
        self.is_stopped.store(false, Ordering::Relaxed);
    }

    /// Notes the bytes that have arrived so far at one meter.
    pub fn count_bytes(&self, meter: usize, bytes: u64) {
        *self.meters[meter].0.lock().unwrap_or_else(PoisonError::into_inner) =
            ByteCount { bytes, at: Instant::now() };
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Keeps the first failure of any thread, which ends the sampling.
    pub fn keep_failure<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.failure.get_or_init(|| error)).ok()
    }

    /// Fails if a thread has.
    pub fn check_threads(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Whether nothing has arrived at any meter for too long.
    pub fn is_stalled(&self) -> bool {
        self.mark().is_none_or(|last| last.at.elapsed() >= TIMEOUT)
    }

    fn mark(&self) -> Option<ByteCount> {
        (self.meters.iter())
            .map(|meter| *meter.0.lock().unwrap_or_else(PoisonError::into_inner))
            .reduce(|all, one| ByteCount { bytes: all.bytes + one.bytes, at: all.at.max(one.at) })
    }

    /// Waits for one window of at least `count` iterations, and gives its figures. Windows follow
    /// each other without a gap. Each ends at an arrival, so that no message is counted in part.
    pub fn batch(&self, count: u64, iteration_bytes: u64) -> Result<Vec<f64>> {
        self.check_threads()?;
        let mut last_mark = self.last_mark.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(from) = *last_mark else { return Ok(vec![PASSIVE, 0.0, 1.0]) };
        std::thread::sleep(WINDOW);
        let is_far_enough = |to: &ByteCount| {
            to.bytes - from.bytes >= count.saturating_mul(iteration_bytes) && to.at > from.at
        };
        let to = loop {
            self.check_threads()?;
            match self.mark().filter(is_far_enough) {
                Some(to) => break to,
                None => std::thread::sleep(WINDOW / 10),
            }
        };
        *last_mark = Some(to);
        let (bytes, seconds) = ((to.bytes - from.bytes) as f64, (to.at - from.at).as_secs_f64());
        Ok(vec![seconds * iteration_bytes as f64 / bytes, bytes, seconds])
    }
}

/// The summed rate at the meters of `ranks`. Its value is all bytes over all time, as in iperf3
/// and perftest, because a median would hide stalls.
fn rate(samples: &Samples, ranks: &[usize]) -> Metric {
    let overall = |rank: &usize| {
        samples.total(|window| window[rank * FIGURES + 1])
            / samples.total(|window| window[rank * FIGURES + 2])
    };
    let mut metric = samples.metric(Dimension::Rate, |window| {
        ranks.iter().map(|rank| window[rank * FIGURES + 1] / window[rank * FIGURES + 2]).sum()
    });
    metric.value = ranks.iter().map(overall).sum();
    if let Some(spread) = &mut metric.spread {
        let [low, high] = spread.interval;
        spread.interval = [low.min(metric.value), high.max(metric.value)];
    }
    metric
}

/// `forward` is the rank whose meters count what goes from rank 0 to rank 1.
pub fn bandwidth(
    samples: &Samples,
    iteration_bytes: u64,
    forward: usize,
    both_ways: bool,
) -> Reading {
    let mut metrics = vec![("bandwidth", rate(samples, &[0, 1]))];
    if both_ways {
        metrics.push(("forward", rate(samples, &[forward])));
        metrics.push(("reverse", rate(samples, &[1 - forward])));
    }
    let iterations = samples.total(|window| window[forward * FIGURES + 1]) as u64 / iteration_bytes;
    Reading { iterations, ..samples.reading(metrics) }
}

/// One batch of round trips, which both ranks make in step and one of them times.
pub fn time_trips(
    count: u64,
    is_timer: bool,
    mut trip: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    // The ranks begin a batch at different times, and the first trip waits that out.
    trip()?;
    let began = Instant::now();
    (0..count).try_for_each(|_| trip())?;
    Ok(vec![if is_timer { began.elapsed().as_secs_f64() / count as f64 } else { PASSIVE }])
}

/// The latency is `share` of the time that rank `timer` took for a round trip.
pub fn latency(samples: &Samples, timer: usize, share: f64) -> Reading {
    samples.reading([("latency", samples.metric(Dimension::Time, |batch| batch[timer] * share))])
}

/// The two ends disagree on how much crossed.
pub fn count_mismatch(sent: u64, received: u64, place: &str) -> Option<Mismatch> {
    (sent != received).then(|| Mismatch {
        place: format!("the count of bytes {place}"),
        count: sent.abs_diff(received),
        index: None,
        expected: sent.to_string(),
        found: received.to_string(),
    })
}
