//! A thread that samples one kind of device while ranks use it, and the summaries that it keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::timeline::Timeline;
use crate::model::{Counters, Gauges, Watched};

/// When a rank ends, the wait for a last sample is at most its run time divided by this.
const WAIT_DIVISOR: u32 = 50;
const MAX_WAIT: Duration = Duration::from_millis(100);
/// A sample takes at least this long, so a shorter wait is skipped.
const MIN_WAIT: Duration = Duration::from_millis(1);
/// A sweep that has taken this long is stuck in a driver.
const STUCK_AFTER: Duration = Duration::from_secs(2);
/// Distinct Xids kept for one job. A sick GPU repeats them without end.
const MAX_XIDS: usize = 16;

/// How often devices are sampled.
#[derive(Clone, Copy)]
pub struct SamplePace {
    pub period: Duration,
    /// After a slow sweep, the thread sleeps this many times as long as the sweep took.
    pub backoff: u32,
}

#[derive(Default)]
pub struct DeviceSample {
    pub gauges: Gauges,
    /// Empty if they could not be read.
    pub counters: Counters,
    /// Some kind of error cannot be seen on this device.
    pub is_partial: bool,
}

#[derive(Default)]
struct DeviceState {
    /// The counters as last read, and their increase that no job has reported yet.
    counters: Counters,
    unreported: Counters,
    xids: Vec<u64>,
    /// When the last sample began, and whether it could show every error.
    sampled: Option<(Instant, bool)>,
    gauges: Gauges,
}

struct RankWindow {
    opened: Instant,
    devices: Vec<(u32, Gauges)>,
    timelines: BTreeMap<u32, Timeline>,
}

#[derive(Default)]
struct WatchState {
    devices: Vec<DeviceState>,
    /// By the worker's process id.
    windows: BTreeMap<u32, RankWindow>,
    /// Devices in use since the last sweep. Jobs far shorter than the period still get samples.
    due: BTreeSet<u32>,
    is_urgent: bool,
    /// Since when the thread has been in the driver.
    in_driver_since: Option<Instant>,
    is_over: bool,
}

#[derive(Default)]
pub struct SharedWatch {
    state: Mutex<WatchState>,
    changed: Condvar,
}

pub struct Watch {
    shared: Arc<SharedWatch>,
    pace: SamplePace,
}

impl Watch {
    /// `counters` are each device's at the start. `connect` runs on the new thread, and returns the
    /// function that samples a device.
    pub fn start<Read: FnMut(u32) -> DeviceSample>(
        counters: impl Iterator<Item = Counters>,
        pace: SamplePace,
        connect: impl FnOnce(&Arc<SharedWatch>) -> Option<Read> + Send + 'static,
    ) -> Self {
        let devices =
            counters.map(|counters| DeviceState { counters, ..DeviceState::default() }).collect();
        let state =
            WatchState { devices, in_driver_since: Some(Instant::now()), ..WatchState::default() };
        let shared = Arc::new(SharedWatch { state: Mutex::new(state), changed: Condvar::new() });
        let theirs = shared.clone();
        let spawned = std::thread::Builder::new().name("telemetry".into()).spawn(move || {
            if let Some(read) = connect(&theirs) {
                theirs.sample_until_over(pace, read);
            }
            theirs.finish();
        });
        if spawned.is_err() {
            shared.finish();
        }
        Self { shared, pace }
    }

    pub fn open(&self, pid: u32, devices: &[u32]) {
        let mut state = self.shared.lock();
        // A job too short for a sample of its own still learns of a slowdown seen just before it.
        let first_gauges = |index: &u32| {
            let device = state.devices.get(*index as usize)?;
            let Gauges { slowdowns, other_processes, .. } = match device.sampled {
                Some((at, _)) if at.elapsed() < self.pace.period => device.gauges.clone(),
                _ => Gauges::default(),
            };
            Some((*index, Gauges { slowdowns, other_processes, ..Gauges::default() }))
        };
        let devices: Vec<_> = devices.iter().filter_map(first_gauges).collect();
        let was_idle = state.due.is_empty();
        state.due.extend(devices.iter().map(|(index, _)| *index));
        let window = RankWindow { opened: Instant::now(), devices, timelines: BTreeMap::new() };
        state.windows.insert(pid, window);
        if was_idle {
            self.shared.changed.notify_all();
        }
    }

    /// Ends the window of `pid`, and returns those of its devices that have readings or errors.
    pub fn close(&self, pid: u32) -> Vec<Watched> {
        let mut state = self.await_closing_sample(pid);
        let Some(mut window) = state.windows.remove(&pid) else { return Vec::new() };
        let is_unresponsive = state.is_unresponsive();
        let summary = |(index, gauges): (u32, Gauges)| {
            let device = &mut state.devices[index as usize];
            let watched = Watched {
                index,
                unread: is_unresponsive || !matches!(device.sampled, Some((_, true))),
                new_errors: std::mem::take(&mut device.unreported),
                xids: std::mem::take(&mut device.xids),
                timeline: window.timelines.remove(&index).map_or(Vec::new(), Timeline::finish),
                gauges,
            };
            Some(watched).filter(|watched| *watched != Watched { index, ..Watched::default() })
        };
        window.devices.into_iter().filter_map(summary).collect()
    }

    /// Waits briefly for a last sample. Errors that it misses are reported with the device's next
    /// job.
    fn await_closing_sample(&self, pid: u32) -> MutexGuard<'_, WatchState> {
        let mut state = self.shared.lock();
        let Some(window) = state.windows.get(&pid) else { return state };
        let oldest = |state: &WatchState| {
            let devices = state.windows[&pid].devices.iter();
            let times = devices.map(|(index, _)| state.devices[*index as usize].sampled);
            times.min().flatten().map(|(at, _)| at)
        };
        let timeout = match oldest(&state) {
            None => MAX_WAIT,
            Some(_) => (window.opened.elapsed() / WAIT_DIVISOR).min(MAX_WAIT),
        };
        let now = Instant::now();
        let is_waiting = |state: &mut WatchState| {
            !state.is_unresponsive() && oldest(state).is_none_or(|at| at + timeout < now)
        };
        if timeout < MIN_WAIT || !is_waiting(&mut state) {
            return state;
        }
        state.is_urgent = true;
        self.shared.changed.notify_all();
        self.shared.changed.wait_timeout_while(state, timeout, is_waiting).expect(POISONED).0
    }
}

impl Drop for Watch {
    /// The thread is not joined, because it may be stuck in a driver.
    fn drop(&mut self) {
        self.shared.finish();
    }
}

const POISONED: &str = "nothing that holds the telemetry's lock panics";

impl SharedWatch {
    fn lock(&self) -> MutexGuard<'_, WatchState> {
        self.state.lock().expect(POISONED)
    }

    fn finish(&self) {
        self.lock().is_over = true;
        self.changed.notify_all();
    }

    pub fn is_over(&self) -> bool {
        self.lock().is_over
    }

    pub fn note_xid(&self, device: usize, xid: u64) {
        if let Some(DeviceState { xids, .. }) = self.lock().devices.get_mut(device)
            && !xids.contains(&xid)
            && xids.len() < MAX_XIDS
        {
            xids.push(xid);
        }
    }

    fn sample_until_over(&self, pace: SamplePace, mut read: impl FnMut(u32) -> DeviceSample) {
        let mut pause = Duration::ZERO;
        while let Some(due) = self.await_sweep(pause) {
            let began = Instant::now();
            for index in due {
                let (at, sample) = (Instant::now(), read(index));
                self.lock().take(index, at, sample);
                self.changed.notify_all();
            }
            pause = pace.period.max(began.elapsed() * pace.backoff);
        }
    }

    /// Sleeps, then returns the devices to sample as soon as there are any.
    fn await_sweep(&self, pause: Duration) -> Option<BTreeSet<u32>> {
        let mut state = self.lock();
        state.in_driver_since = None;
        let may_pause = |state: &mut WatchState| !state.is_urgent && !state.is_over;
        let state = self.changed.wait_timeout_while(state, pause, may_pause).expect(POISONED).0;
        let is_idle = |state: &mut WatchState| state.due.is_empty() && !state.is_over;
        let mut state = self.changed.wait_while(state, is_idle).expect(POISONED);
        let in_use = state.windows.values().flat_map(|window| &window.devices);
        let in_use = in_use.map(|(index, _)| *index).collect();
        (state.is_urgent, state.in_driver_since) = (false, Some(Instant::now()));
        Some(std::mem::replace(&mut state.due, in_use)).filter(|_| !state.is_over)
    }
}

impl WatchState {
    fn is_unresponsive(&self) -> bool {
        self.is_over || self.in_driver_since.is_some_and(|since| since.elapsed() > STUCK_AFTER)
    }

    fn take(&mut self, index: u32, at: Instant, sample: DeviceSample) {
        for window in self.windows.values_mut() {
            for (_, gauges) in window.devices.iter_mut().filter(|(own, _)| *own == index) {
                gauges.add(&sample.gauges);
                // A port has no gauges.
                if sample.gauges != Gauges::default() {
                    window.timelines.entry(index).or_default().add(&sample.gauges);
                }
            }
        }
        let device = &mut self.devices[index as usize];
        let is_complete = !sample.counters.is_empty() && !sample.is_partial;
        (device.sampled, device.gauges) = (Some((at, is_complete)), sample.gauges);
        for (name, now) in sample.counters {
            let rise = match device.counters.insert(name.clone(), now) {
                Some(before) if now >= before => now - before,
                // Someone has cleared it.
                Some(_) => now,
                None => 0,
            };
            if rise > 0 {
                let unreported = device.unreported.entry(name).or_default();
                *unreported = unreported.saturating_add(rise);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    const EAGER: SamplePace = SamplePace { period: Duration::ZERO, backoff: 0 };

    fn errors(count: u64) -> Counters {
        [("errors".into(), count)].into()
    }

    #[test]
    fn each_rise_is_told_once_even_if_it_came_between_jobs_or_after_a_reset() {
        let (feed, fed) = mpsc::sync_channel(0);
        let read = move |_| DeviceSample {
            counters: errors(fed.recv().unwrap_or(0)),
            ..DeviceSample::default()
        };
        let watch = Watch::start([errors(10)].into_iter(), EAGER, |_| Some(read));
        let job = |count: u64| {
            watch.open(1, &[0]);
            // The second is taken only once the first has been noted.
            [count; 2].into_iter().for_each(|count| feed.send(count).unwrap());
            watch.close(1).into_iter().flat_map(|watched| watched.new_errors).collect::<Counters>()
        };
        assert_eq!([10, 13, 13, 2].map(job), [[].into(), errors(3), [].into(), errors(2)]);
    }

    #[test]
    fn a_driver_that_never_answers_holds_up_no_job_and_is_told_of() {
        let (_keep, never) = mpsc::channel::<DeviceSample>();
        let watch = Watch::start([errors(0)].into_iter(), EAGER, |_| {
            Some(move |_| never.recv().unwrap_or_default())
        });
        watch.open(1, &[0]);
        assert!(watch.close(1)[0].unread);
    }
}
