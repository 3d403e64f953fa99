//! An agent's line to its coordinator. Two threads keep it, so that a busy agent is not taken for a
//! dead one, and a dead coordinator is noticed whatever the agent is doing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::protocol::{BEAT, FromAgent, GREETING, VERSION, send};
use crate::hardware::sys::process;

/// How long the agent gets to end by itself once its orders have ended.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);
/// A coordinator says nothing until every node has joined, which by hand takes minutes.
const FIRST_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Uplink {
    /// The coordinator's bytes. They end when it hangs up or falls silent.
    pub orders: UnixStream,
    output: Arc<Mutex<File>>,
    /// How long the coordinator may stay silent, once it has said. `None` is for ever.
    pub timeout: Arc<OnceLock<Option<Duration>>>,
    /// Set if that passed.
    pub fell_silent: Arc<OnceLock<()>>,
}

fn report(output: &Mutex<File>, message: &FromAgent) -> io::Result<()> {
    send(&*output.lock().unwrap_or_else(PoisonError::into_inner), message)
}

impl Uplink {
    pub fn new(input: File, mut output: File) -> io::Result<Self> {
        output.write_all(format!("{GREETING}{VERSION}\n").as_bytes())?;
        let (orders, feed) = UnixStream::pair()?;
        let uplink = Self {
            orders,
            output: Arc::new(Mutex::new(output)),
            timeout: Arc::default(),
            fell_silent: Arc::default(),
        };
        let output = uplink.output.clone();
        std::thread::spawn(move || {
            while report(&output, &FromAgent::Beat).is_ok() {
                std::thread::sleep(BEAT);
            }
        });
        let (timeout, fell_silent) = (uplink.timeout.clone(), uplink.fell_silent.clone());
        std::thread::spawn(move || {
            if pass_on(input, &feed, &timeout)
                .is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
            {
                fell_silent.get_or_init(|| ());
            }
            drop(feed);
            // The agent may be stuck in a write to a cut link.
            std::thread::sleep(EXIT_TIMEOUT);
            process::kill_children(&[]);
            process::exit_now(3)
        });
        Ok(uplink)
    }

    pub fn report(&self, message: FromAgent) -> io::Result<()> {
        report(&self.output, &message)
    }
}

fn pass_on(
    mut input: File,
    mut feed: &UnixStream,
    timeout: &OnceLock<Option<Duration>>,
) -> io::Result<()> {
    let (mut chunk, mut heard) = ([0; 32_768], Instant::now());
    loop {
        let wait = Timespec { tv_sec: 1, tv_nsec: 0 };
        if rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&wait))
        })? > 0
        {
            let length @ 1.. = input.read(&mut chunk)? else { return Ok(()) };
            feed.write_all(&chunk[..length])?;
            heard = Instant::now();
        } else if timeout
            .get()
            .unwrap_or(&Some(FIRST_TIMEOUT))
            .is_some_and(|most| heard.elapsed() > most)
        {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
}
