//! Keeping a link's queues full, and counting what completes.

use std::time::Instant;

use crate::engine::Result;
use crate::engine::pair::TIMEOUT;
use crate::hardware::sys::verbs::{LocalData, RdmaConnection, RegisteredRange, Verb};

/// As in perftest: a shorter message asks for a completion only now and then.
const LONG_MESSAGE: u64 = 8192;
/// Requests that one queue pair gets between two polls of the completion queue.
const BURST: u64 = 16;
/// A work request id holds its queue pair in the low bits, and above them the requests posted, or
/// zero for a receive.
const PAIR_BITS: u32 = 16;

/// One queue pair's work.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// The work request that it posts repeatedly, with its local buffer.
    pub request: Option<(Verb, RegisteredRange)>,
    /// The receive buffer for the peer's sends.
    pub receive_range: Option<RegisteredRange>,
}

#[derive(Clone, Copy, Default)]
struct QueueProgress {
    posted: u64,
    completed: u64,
}

pub struct Pump {
    link: RdmaConnection,
    work: Vec<Work>,
    progress: Vec<QueueProgress>,
    depth: u64,
    /// The longest message, and how many of them make one pass over a request's span.
    message: u64,
    parts: u64,
    signal_every: u64,
    /// Over all queue pairs.
    pub completed: u64,
    pub received: u64,
    pub received_bytes: u64,
}

impl Pump {
    /// Posts `receives` receive requests on each queue pair that has a receive buffer.
    pub fn new(
        link: RdmaConnection,
        work: Vec<Work>,
        message: u64,
        depth: u32,
        receives: u32,
    ) -> Result<Self> {
        for (at, work) in work.iter().enumerate() {
            if let Some(receive_range) = work.receive_range {
                (0..receives).try_for_each(|_| link.offer(at, receive_range, at as u64))?;
            }
        }
        let longest = work.iter().filter_map(|work| work.request).map(|(_, span)| span.bytes).max();
        let depth = u64::from(depth);
        Ok(Self {
            progress: vec![QueueProgress::default(); work.len()],
            parts: longest.unwrap_or(1).div_ceil(message),
            signal_every: if message > LONG_MESSAGE { 1 } else { (depth / 2).clamp(1, 64) },
            link,
            work,
            depth,
            message,
            completed: 0,
            received: 0,
            received_bytes: 0,
        })
    }

    pub fn inlines(&self) -> bool {
        u64::from(self.link.inline) >= self.message
    }

    /// The passes that the furthest queue pair has begun.
    pub fn passes(&self) -> u64 {
        self.progress.iter().map(|own| own.posted).max().unwrap_or(0).div_ceil(self.parts)
    }

    /// Posts queue pair `at`'s next request, if it has one and room for it.
    #[inline]
    fn post(&mut self, at: usize, inline: Option<&[u8]>, is_last: bool) -> Result<bool> {
        let own = &mut self.progress[at];
        let has_room = own.posted - own.completed < self.depth;
        let Some((verb, span)) = self.work[at].request.filter(|_| has_room) else {
            return Ok(false);
        };
        let offset = if self.parts == 1 { 0 } else { own.posted % self.parts * self.message };
        let verb = match verb {
            Verb::Write(remote) => Verb::Write(remote.part(offset, self.message)),
            Verb::Read(remote) => Verb::Read(remote.part(offset, self.message)),
            Verb::Send => Verb::Send,
        };
        let local = inline
            .map_or(LocalData::Registered(span.part(offset, self.message)), LocalData::Inline);
        own.posted += 1;
        let signals = is_last || own.posted.is_multiple_of(self.signal_every);
        self.link.post(at, verb, local, signals.then_some(own.posted << PAIR_BITS | at as u64))?;
        Ok(true)
    }

    /// Takes every completion that is waiting. Returns whether there was any.
    #[inline]
    fn reap(&mut self) -> Result<bool> {
        let mut any = false;
        // Bounded, because a peer that sends can keep the queue from ever being empty.
        for _ in 0..self.work.len() as u64 * self.depth {
            let found = self.link.poll(|signal, bytes| {
                let (at, posted) = (signal as u16 as usize, signal >> PAIR_BITS);
                if let (0, Some(receive_range)) = (posted, self.work[at].receive_range) {
                    self.received += 1;
                    self.received_bytes += u64::from(bytes);
                    return self.link.offer(at, receive_range, signal);
                }
                self.completed += posted - self.progress[at].completed;
                self.progress[at].completed = posted;
                Ok(())
            })?;
            if !found {
                break;
            }
            any = true;
        }
        Ok(any)
    }

    /// Keeps each queue pair busy up to `passes` passes, until `is_done`.
    #[inline]
    pub fn run(&mut self, passes: u64, mut is_done: impl FnMut(&Self) -> bool) -> Result<()> {
        let (last, mut idle) = (passes.saturating_mul(self.parts), Idle::default());
        while !is_done(self) {
            for at in 0..self.work.len() {
                let first = self.progress[at].posted;
                for number in first + 1..=last.min(first + BURST) {
                    if !self.post(at, None, number == last)? {
                        break;
                    }
                }
            }
            if self.reap()? {
                idle = Idle::default();
            } else if idle.is_too_long() {
                let (link, seconds) = (self.link.describe(), TIMEOUT.as_secs());
                return Err(format!("nothing completed for {seconds} s on {link}").into());
            }
        }
        Ok(())
    }

    /// Runs until each queue pair has made `passes` passes in all, and `receives` sends have come.
    pub fn finish(&mut self, passes: u64, receives: u64) -> Result<()> {
        let asking = self.work.iter().filter(|work| work.request.is_some()).count() as u64;
        let requests = passes * self.parts * asking;
        self.run(passes, |pump| pump.completed >= requests && pump.received >= receives)
    }

    /// Posts one message on the first queue pair, from `inline` if that is given.
    #[inline]
    pub fn post_one(&mut self, inline: Option<&[u8]>) -> Result<()> {
        let depth = self.depth;
        self.run(0, |pump| pump.progress[0].posted - pump.progress[0].completed < depth)?;
        self.post(0, inline, true).map(drop)
    }
}

/// A wait by spinning, which lets a peer on the same CPU run.
#[derive(Default)]
struct Idle {
    spins: u32,
    since: Option<Instant>,
}

impl Idle {
    #[inline]
    fn is_too_long(&mut self) -> bool {
        self.spins = self.spins.saturating_add(1);
        if self.spins < 1000 {
            return false;
        }
        std::thread::yield_now();
        self.since.get_or_insert_with(Instant::now).elapsed() > TIMEOUT
    }
}
