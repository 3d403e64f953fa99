//! One end of one stream: sending its message again and again, or receiving and checking it.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::engine::pair::Flow;
use crate::engine::{Result, host_pages, mismatch};
use crate::hardware::sys::pages::Pages;
use crate::hardware::sys::pattern::{self, WrongElements};
use crate::model::Mismatch;

/// In a soak, a receiver rests from comparing for this many times as long as it compared, so that
/// checking takes 1% of its time.
const REST_MULTIPLE: u32 = 100;
/// It never rests for longer than this, which is less than any window.
const MAX_REST: Duration = Duration::from_millis(25);

/// What the threads of all streams share.
pub struct Traffic {
    pub flow: Flow,
    /// From then on, receivers check every message.
    pub timing_is_over: AtomicBool,
    /// The first wrong data that any receiver found.
    pub wrong: OnceLock<Mismatch>,
}

impl Traffic {
    pub fn new(flow: Flow) -> Self {
        Self { flow, timing_is_over: AtomicBool::new(false), wrong: OnceLock::new() }
    }
}

/// What one stream repeats, or the room for it. Each stream has a pattern of its own, so crossed
/// streams show.
pub struct Message {
    pub pages: Pages,
    pub number: usize,
    pub is_sent: bool,
    /// The right bytes, for a receiver that checks while it is timed.
    expected: Option<Pages>,
}

impl Message {
    pub fn new(size: usize, number: usize, is_sent: bool, checks_in_passing: bool) -> Result<Self> {
        let filled = || -> Result<Pages> {
            let mut pages = host_pages(size)?;
            pattern::fill_bytes(pages.as_bytes_mut(), number as u32);
            Ok(pages)
        };
        let pages = if is_sent { filled()? } else { host_pages(size)? };
        let expected = (checks_in_passing && !is_sent).then(filled).transpose()?;
        Ok(Self { pages, number, is_sent, expected })
    }

    /// Checks the whole message.
    pub fn check(&self) -> Option<Mismatch> {
        let wrong = pattern::check_bytes(self.pages.as_bytes(), self.number as u32)?;
        Some(self.mismatch(wrong))
    }

    /// Compares these bytes of the message with `expected`, which is much faster than `check`.
    fn compare(&self, part: Range<usize>) -> Option<Mismatch> {
        let (found, expected) = (self.pages.as_bytes(), self.expected.as_ref()?.as_bytes());
        if found[part.clone()] == expected[part.clone()] {
            return None;
        }
        let mut places = part.filter(|at| found[*at] != expected[*at]);
        let first = places.next()?;
        Some(self.mismatch(WrongElements {
            count: 1 + places.count() as u64,
            first: first as u64,
            expected: format!("{:#04x}", expected[first]),
            found: format!("{:#04x}", found[first]),
        }))
    }

    fn mismatch(&self, wrong: WrongElements) -> Mismatch {
        mismatch(wrong, format!("a message received on TCP stream {}", self.number))
    }

    /// Sends until the flow stops, and then once more, so that some message is checked. Gives the
    /// count of bytes.
    pub fn send(&self, mut socket: &TcpStream, flow: &Flow) -> io::Result<u64> {
        // A full buffer can take long to empty, so it is the receiver that tells a stall.
        socket.set_write_timeout(None)?;
        let (message, mut sent) = (self.pages.as_bytes(), 0);
        loop {
            let is_last = flow.is_stopped();
            socket.write_all(message)?;
            sent += message.len() as u64;
            if is_last {
                return socket.shutdown(Shutdown::Write).map(|()| sent);
            }
        }
    }

    /// Receives to the end of the stream, and gives the count of bytes.
    pub fn receive(
        &mut self,
        socket: &TcpStream,
        traffic: &Traffic,
        meter: usize,
    ) -> io::Result<u64> {
        let (size, flow) = (self.pages.as_bytes().len(), &traffic.flow);
        // What is still in the socket after the timing could be millions of short messages.
        let mut buffered = BufReader::new(socket);
        let (mut received, mut filled, mut is_untimed) = (0, 0, false);
        let mut next_comparison = Instant::now();
        loop {
            let room = &mut self.pages.as_bytes_mut()[filled..];
            let read = if is_untimed { buffered.read(room) } else { buffered.get_mut().read(room) };
            is_untimed |= traffic.timing_is_over.load(Ordering::Relaxed);
            let length = match read {
                Ok(0) if is_untimed => return Ok(received),
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                // Other streams can crowd this one out for long.
                Err(error) if error.kind() == ErrorKind::WouldBlock && !flow.is_stalled() => {
                    continue;
                }
                other => other?,
            };
            let arrived = filled..filled + length;
            (received, filled) = (received + length as u64, arrived.end % size);
            flow.count_bytes(meter, received);

            let mut found = None;
            if is_untimed && filled == 0 && traffic.wrong.get().is_none() {
                found = self.check();
            } else if self.expected.is_some() && Instant::now() >= next_comparison {
                let began = Instant::now();
                found = self.compare(arrived);
                next_comparison = began + (began.elapsed() * REST_MULTIPLE).min(MAX_REST);
            }
            if let Some(found) = found {
                traffic.wrong.get_or_init(|| found);
            }
        }
    }
}
