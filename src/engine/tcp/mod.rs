//! `tcp`: a thread for each end of each stream, timed where the bytes arrive.

mod connect;

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};

use super::pair::{self, Flow, TIMEOUT};
use super::{Context, Result, host_pages, list, mismatch, must_fit_host};
use crate::catalog::Measure;
use crate::catalog::tcp::Tcp;
use crate::hardware::sys::pages::Pages;
use crate::hardware::sys::pattern::{self, Wrong};
use crate::model::{EngineError, Mismatch, Reading, Value};

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let tcp = Tcp::read(&context.task.params)?;
    let (size, streams) = (tcp.size.bytes()? as usize, tcp.streams.0 as usize);
    let count = if tcp.bidirectional { 2 * streams } else { streams };
    let buffers = if tcp.measure == Measure::Latency { 2 } else { count };
    must_fit_host((buffers * size) as u64)?;
    // The first half goes forward. Each buffer has a pattern of its own, so crossed streams show.
    let sends = |number: usize| (number < streams) == (context.task.rank == 0);
    let message = |number: usize| {
        let mut pages = host_pages(size)?;
        if sends(number) {
            pattern::fill_bytes(pages.as_bytes_mut(), number as u32);
        }
        Ok(Message { pages, number, is_sent: sends(number) })
    };
    let mut messages = (0..buffers).map(message).collect::<Result<Vec<_>>>()?;
    messages.iter().for_each(|message| context.holds(message.pages.as_bytes()));

    let (sockets, ends) = connect::connect(context, tcp.interface.as_deref(), count)?;
    let mut reading = match tcp.measure {
        Measure::Bandwidth => stream(context, &tcp, &sockets, &mut messages)?,
        Measure::Latency => ping_pong(context, &sockets[0], &mut messages)?,
    };
    reading.details.set("interfaces", list(ends.iter().map(|end| end.interface.as_str())));
    reading.details.set("addresses", list(ends.iter().map(|end| end.address.to_string())));
    reading.details.set("loopback", Value::Bool(ends[0].address == ends[1].address));
    Ok(reading)
}

/// What one stream repeats, or the room for it.
struct Message {
    pages: Pages,
    number: usize,
    is_sent: bool,
}

/// What one end of a stream did.
#[derive(Default)]
struct Tally {
    bytes: u64,
    wrong: Option<Wrong>,
}

impl Message {
    fn check(&self) -> Option<Wrong> {
        pattern::check_bytes(self.pages.as_bytes(), self.number as u32)
    }

    fn mismatch(&self, wrong: Wrong) -> Mismatch {
        mismatch(wrong, format!("a message received on TCP stream {}", self.number))
    }

    /// Sends until the flow stops, and then once more, so that some message is checked.
    fn send(&self, mut socket: &TcpStream, flow: &Flow) -> io::Result<Tally> {
        // A full buffer can take long to empty, so it is the receiver that tells a stall.
        socket.set_write_timeout(None)?;
        let (message, mut tally) = (self.pages.as_bytes(), Tally::default());
        loop {
            let is_last = flow.is_stopped();
            socket.write_all(message)?;
            tally.bytes += message.len() as u64;
            if is_last {
                return socket.shutdown(Shutdown::Write).map(|()| tally);
            }
        }
    }

    /// Receives to the end of the stream. Once the timing `is_over`, it checks every message.
    fn receive(
        &mut self,
        socket: &TcpStream,
        flow: &Flow,
        meter: usize,
        is_over: &AtomicBool,
    ) -> io::Result<Tally> {
        let (size, mut filled, mut tally) = (self.pages.as_bytes().len(), 0, Tally::default());
        // What is still in the socket then could be millions of short messages.
        let mut untimed = BufReader::new(socket);
        let mut checks = false;
        loop {
            let room = &mut self.pages.as_bytes_mut()[filled..];
            let read = if checks { untimed.read(room) } else { untimed.get_mut().read(room) };
            checks |= is_over.load(Ordering::Relaxed);
            let length = match read {
                Ok(0) if checks => return Ok(tally),
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                // Other streams can crowd this one out for long.
                Err(error) if error.kind() == ErrorKind::WouldBlock && !flow.is_stalled() => {
                    continue;
                }
                other => other?,
            };
            (tally.bytes, filled) = (tally.bytes + length as u64, (filled + length) % size);
            flow.note(meter, tally.bytes);
            if checks && filled == 0 && tally.wrong.is_none() {
                tally.wrong = self.check();
            }
        }
    }
}

fn broken(socket: &TcpStream, error: io::Error) -> EngineError {
    let peer = socket.peer_addr().map_or("the peer".into(), |peer| peer.to_string());
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => {
            format!("no data moved to or from {peer} for {} s", TIMEOUT.as_secs()).into()
        }
        _ => format!("the connection with {peer} broke: {error}").into(),
    }
}

/// Wakes every thread that waits on one of `sockets`.
fn hang_up(sockets: &[TcpStream]) {
    sockets.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
}

fn stream(
    context: &mut Context,
    tcp: &Tcp,
    sockets: &[TcpStream],
    messages: &mut [Message],
) -> Result<Reading> {
    let streams = tcp.streams.0 as usize;
    let iteration_bytes = tcp.size.bytes()? * streams as u64;
    let flow = Flow::new(messages.iter().filter(|message| !message.is_sent).count());
    let (is_over, start) = (AtomicBool::new(false), Barrier::new(sockets.len() + 1));
    let (samples, tallies) = std::thread::scope(|scope| {
        let (flow, is_over, start) = (&flow, &is_over, &start);
        let mut threads = Vec::new();
        for (socket, message) in sockets.iter().zip(&mut *messages) {
            threads.push(scope.spawn(move || {
                start.wait();
                let meter = message.number % streams;
                let moved = match message.is_sent {
                    true => message.send(socket, flow),
                    false => message.receive(socket, flow, meter, is_over),
                };
                let moved = flow.watch(moved.map_err(|error| broken(socket, error)));
                if moved.is_none() {
                    hang_up(sockets);
                }
                moved
            }));
        }
        // No stream sends before every thread of both ranks is there to take part.
        let is_ready = context.gather(());
        start.wait();
        let samples = is_ready.and_then(|_| {
            let samples = flow.sample(context, iteration_bytes)?;
            is_over.store(true, Ordering::Relaxed);
            context.gather(()).map(|_| samples)
        });
        flow.stop();
        if samples.is_err() {
            hang_up(sockets);
        }
        let tallies: Vec<_> = threads.into_iter().map(|thread| thread.join().ok()?).collect();
        (samples, tallies.into_iter().collect::<Option<Vec<Tally>>>())
    });
    let samples = samples?;
    flow.health()?;
    let tallies = tallies.ok_or("a thread panicked")?;

    let counts = context.gather(tallies.iter().map(|tally| tally.bytes).collect::<Vec<_>>())?;
    let theirs = &counts[1 - context.task.rank];
    let mut received = messages.iter().zip(tallies).filter(|(message, _)| !message.is_sent);
    let mismatch = received.find_map(|(message, tally)| {
        let place = format!("received on TCP stream {}", message.number);
        (tally.wrong.map(|wrong| message.mismatch(wrong)))
            .or_else(|| pair::count_mismatch(theirs[message.number], tally.bytes, &place))
    });
    let mut reading = pair::bandwidth(&samples, iteration_bytes, 1, tcp.bidirectional, mismatch);
    reading.details.set("bytes_moved", counts[0].iter().sum::<u64>());
    Ok(reading)
}

/// The first of `messages` goes out, and the second comes back.
fn ping_pong(
    context: &mut Context,
    mut socket: &TcpStream,
    messages: &mut [Message],
) -> Result<Reading> {
    socket.set_nodelay(true).map_err(|error| broken(socket, error))?;
    let (samples, latency) = pair::latency(context, 0, 0.5, || {
        let moved = messages.iter_mut().try_for_each(|message| match message.is_sent {
            true => socket.write_all(message.pages.as_bytes()),
            false => socket.read_exact(message.pages.as_bytes_mut()),
        });
        moved.map_err(|error| broken(socket, error))
    })?;
    let mut received = messages.iter().filter(|message| !message.is_sent);
    let mismatch = received.find_map(|message| Some(message.mismatch(message.check()?)));
    Ok(samples.reading([("latency", latency)], mismatch))
}
