//! The limit on the time and memory that templates take.
//!
//! minijinja counts steps, but a single step can compare, join or copy a value of any size, and
//! cannot be interrupted. So a thread watches the process while templates are being evaluated.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(10);
/// Processor time in the kernel's ticks of 10 ms, over all evaluations that outlast a period.
const MAX_TICKS: u64 = 150;
/// What one evaluation may add to the process's resident memory.
const MAX_KIB: u64 = 256 << 10;

static ON_RUNAWAY: OnceLock<fn(&str) -> !> = OnceLock::new();
static STATE: Mutex<WatchdogState> =
    Mutex::new(WatchdogState { running: None, evaluations: 0, ticks: 0, is_watched: false });

struct WatchdogState {
    /// Where the template that is being evaluated is written.
    running: Option<Arc<str>>,
    /// How many have started. If it is unchanged after a period, one evaluation is still running.
    evaluations: u64,
    ticks: u64,
    is_watched: bool,
}

fn state() -> MutexGuard<'static, WatchdogState> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Enables the watchdog. `end` gets the message, on another thread, and must end the process.
pub fn on_runaway_template(end: fn(&str) -> !) {
    ON_RUNAWAY.get_or_init(|| end);
}

/// Runs `evaluate`, for the template at `place`, under the watchdog.
pub fn watched<T>(place: &Arc<str>, evaluate: impl FnOnce() -> T) -> T {
    let Some(&end) = ON_RUNAWAY.get() else { return evaluate() };
    {
        let mut state = state();
        state.running = Some(place.clone());
        state.evaluations += 1;
        if !state.is_watched {
            state.is_watched = std::thread::Builder::new().spawn(move || watch(end)).is_ok();
        }
    }
    let result = evaluate();
    state().running = None;
    result
}

/// Returns after a period with no evaluation, so that no thread wakes while jobs are measured.
fn watch(end: fn(&str) -> !) {
    let mut evaluations = state().evaluations;
    let Some(mut first) = Usage::now() else { return };
    let mut last = first;
    loop {
        std::thread::sleep(PERIOD);
        let Some(now) = Usage::now() else { return };
        let mut state = state();
        match state.running.clone() {
            _ if state.evaluations != evaluations => {
                (evaluations, first) = (state.evaluations, now)
            }
            None => {
                state.is_watched = false;
                return;
            }
            Some(place) => {
                state.ticks += now.ticks - last.ticks;
                if state.ticks > MAX_TICKS {
                    end(&format!("{place}: this template takes more than 1.5 s of processor time"));
                }
                if now.resident_kib.saturating_sub(first.resident_kib) > MAX_KIB {
                    end(&format!("{place}: this template takes more than 256 MiB of memory"));
                }
            }
        }
        last = now;
    }
}

/// What the process has used so far, if the kernel tells.
pub fn processor_time() -> Option<Duration> {
    Some(Duration::from_millis(10 * Usage::now()?.ticks))
}

#[derive(Clone, Copy)]
struct Usage {
    ticks: u64,
    resident_kib: u64,
}

impl Usage {
    fn now() -> Option<Self> {
        let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
        // The time in user and in kernel mode are the 12th and 13th fields after the program's name.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks = times.map(|field| field.parse::<u64>().ok()).sum::<Option<u64>>()?;
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let resident = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
        Some(Self { ticks, resident_kib: resident.parse().ok()? })
    }
}
