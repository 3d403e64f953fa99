//! An agent's connection to its coordinator. Two threads keep it, so that a busy agent is not taken
//! for a dead one, and a dead coordinator is noticed whatever the agent is doing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::logging;
use super::protocol::{FromAgent, GREETING, HEARTBEAT, VERSION, send};
use crate::hardware::sys::process;

/// How long the agent gets to end by itself once its input has ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);
/// A coordinator says nothing until every node has joined, which by hand takes minutes.
const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Uplink {
    /// The coordinator's bytes. They end when it hangs up or falls silent.
    pub input: UnixStream,
    state: Arc<UplinkState>,
}

/// What the agent shares with the two threads.
struct UplinkState {
    output: Mutex<File>,
    /// How long the coordinator may stay silent, once it has said.
    timeout: OnceLock<Duration>,
    has_timed_out: AtomicBool,
}

impl Uplink {
    pub fn new(from_coordinator: File, mut output: File) -> io::Result<Self> {
        output.write_all(format!("{GREETING}{VERSION}\n").as_bytes())?;
        let (input, to_agent) = UnixStream::pair()?;
        let state = Arc::new(UplinkState {
            output: Mutex::new(output),
            timeout: OnceLock::new(),
            has_timed_out: AtomicBool::new(false),
        });
        let (writer, reader) = (state.clone(), state.clone());
        std::thread::spawn(move || {
            while writer.send(&FromAgent::Heartbeat).is_ok() {
                std::thread::sleep(HEARTBEAT);
            }
        });
        std::thread::spawn(move || {
            // However the input ends, the agent sees its own end.
            let _ = reader.copy_input(from_coordinator, to_agent);
            // The agent may be stuck in a write to a cut link.
            std::thread::sleep(EXIT_TIMEOUT);
            process::kill_children(&[]);
            process::exit_now(3)
        });
        Ok(Self { input, state })
    }

    pub fn send(&self, message: &FromAgent) -> io::Result<()> {
        self.state.send(message)
    }

    /// With `None`, the coordinator may stay silent for ever.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        self.state.timeout.get_or_init(|| timeout.unwrap_or(Duration::MAX));
    }

    /// Whether the coordinator has sent its settings.
    pub fn has_timeout(&self) -> bool {
        self.state.timeout.get().is_some()
    }

    pub fn has_timed_out(&self) -> bool {
        self.state.has_timed_out.load(Ordering::SeqCst)
    }

    /// Sends this process's debug log to the coordinator.
    pub fn forward_log(&self, filter: &str) {
        let state = self.state.clone();
        logging::forward(filter, move |line| drop(state.send(&FromAgent::Log(line))));
    }
}

impl UplinkState {
    fn send(&self, message: &FromAgent) -> io::Result<()> {
        send(&*self.output.lock().unwrap_or_else(PoisonError::into_inner), message)
    }

    /// Copies until the coordinator hangs up or is silent for too long.
    fn copy_input(&self, mut from: File, mut to: UnixStream) -> io::Result<()> {
        let (mut chunk, mut last_heard) = ([0; 32_768], Instant::now());
        let a_second = Timespec { tv_sec: 1, tv_nsec: 0 };
        loop {
            let mut watched = [PollFd::new(&from, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut watched, Some(&a_second)))? > 0 {
                let length @ 1.. = from.read(&mut chunk)? else { return Ok(()) };
                to.write_all(&chunk[..length])?;
                last_heard = Instant::now();
            } else if last_heard.elapsed() > *self.timeout.get().unwrap_or(&FIRST_MESSAGE_TIMEOUT) {
                self.has_timed_out.store(true, Ordering::SeqCst);
                return Ok(());
            }
        }
    }
}
