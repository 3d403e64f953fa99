//! `tcp`: a thread for each end of each stream, timed where the bytes arrive.

mod connect;
mod message;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Barrier;
use std::sync::atomic::Ordering;

use message::{Message, Traffic};

use super::pair::{self, FLOW_PACE, Flow, TIMEOUT, TRIP_PACE};
use super::sampler::{Load, Samples};
use super::{Context, Result, list, must_fit_host};
use crate::catalog::Measure;
use crate::catalog::tcp::Tcp;
use crate::model::{EngineError, Mismatch, Reading, Value};

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let tcp = Tcp::read(&context.task.params)?;
    let (size, streams) = (tcp.size.bytes()? as usize, tcp.streams.0 as usize);
    let count = if tcp.bidirectional { 2 * streams } else { streams };
    let buffers = if tcp.measure == Measure::Latency { 2 } else { count };
    let checks_in_passing =
        tcp.measure == Measure::Bandwidth && context.sampling.window().is_some();
    let copies = if checks_in_passing { 2 } else { 1 };
    must_fit_host((copies * buffers * size) as u64)?;
    // The first half of the streams goes forward.
    let sends = |number: usize| (number < streams) == (context.task.rank == 0);
    let message = |number: usize| Message::new(size, number, sends(number), checks_in_passing);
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

/// Streams that flow without a pause, while their own threads check what arrives.
struct TcpStreams<'a> {
    traffic: &'a Traffic,
    iteration_bytes: u64,
    both_ways: bool,
}

impl Load for TcpStreams<'_> {
    fn batch(&mut self, context: &mut Context, count: u64) -> Result<Vec<f64>> {
        let figures = self.traffic.flow.batch(count, self.iteration_bytes);
        context.report_wrong(self.traffic.wrong.get().cloned());
        figures
    }

    fn reading(&self, samples: &Samples) -> Reading {
        pair::bandwidth(samples, self.iteration_bytes, 1, self.both_ways)
    }
}

fn stream(
    context: &mut Context,
    tcp: &Tcp,
    sockets: &[TcpStream],
    messages: &mut [Message],
) -> Result<Reading> {
    let streams = tcp.streams.0 as usize;
    let iteration_bytes = tcp.size.bytes()? * streams as u64;
    let receivers = messages.iter().filter(|message| !message.is_sent).count();
    let traffic = &Traffic::new(Flow::new(receivers));
    let mut load = TcpStreams { traffic, iteration_bytes, both_ways: tcp.bidirectional };
    let start = &Barrier::new(sockets.len() + 1);
    let (reading, counts) = std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for (socket, message) in sockets.iter().zip(&mut *messages) {
            threads.push(scope.spawn(move || {
                start.wait();
                let moved = match message.is_sent {
                    true => message.send(socket, &traffic.flow),
                    false => message.receive(socket, traffic, message.number % streams),
                };
                let moved = traffic.flow.keep_failure(moved.map_err(|error| broken(socket, error)));
                if moved.is_none() {
                    hang_up(sockets);
                }
                moved
            }));
        }
        // No stream sends before every thread of both ranks is there to take part.
        let is_ready = context.barrier();
        start.wait();
        let reading = is_ready.and_then(|()| {
            let reading = context.sample(FLOW_PACE, &mut load)?;
            traffic.timing_is_over.store(true, Ordering::Relaxed);
            context.barrier().map(|()| reading)
        });
        traffic.flow.stop();
        if reading.is_err() {
            hang_up(sockets);
        }
        let mut counts = Vec::new();
        for thread in threads {
            counts.push(thread.join().ok().flatten());
            context.report_wrong(traffic.wrong.get().cloned());
        }
        (reading, counts.into_iter().collect::<Option<Vec<u64>>>())
    });
    let mut reading = reading?;
    traffic.flow.check_threads()?;

    let counts = context.share_in_pair(counts.ok_or("a thread panicked")?)?;
    let (own, theirs) = (&counts[context.task.rank], &counts[1 - context.task.rank]);
    for Message { number, .. } in messages.iter().filter(|message| !message.is_sent) {
        let place = format!("received on TCP stream {number}");
        context.report_wrong(pair::count_mismatch(theirs[*number], own[*number], &place));
    }
    reading.details.set("bytes_moved", own.iter().sum::<u64>());
    Ok(reading)
}

/// Round trips, in which the first of `messages` goes out and the second comes back.
struct TcpRoundTrips<'a> {
    socket: &'a TcpStream,
    messages: &'a mut [Message],
    is_timer: bool,
}

impl Load for TcpRoundTrips<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        let mut socket = self.socket;
        pair::time_trips(count, self.is_timer, || {
            let moved = self.messages.iter_mut().try_for_each(|message| match message.is_sent {
                true => socket.write_all(message.pages.as_bytes()),
                false => socket.read_exact(message.pages.as_bytes_mut()),
            });
            moved.map_err(|error| broken(socket, error))
        })
    }

    fn reading(&self, samples: &Samples) -> Reading {
        pair::latency(samples, 0, 0.5)
    }

    /// Each read fills the whole buffer, so nothing needs spoiling.
    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        Ok(self.messages.iter().filter(|message| !message.is_sent).find_map(Message::check))
    }
}

fn ping_pong(
    context: &mut Context,
    socket: &TcpStream,
    messages: &mut [Message],
) -> Result<Reading> {
    socket.set_nodelay(true).map_err(|error| broken(socket, error))?;
    let is_timer = context.task.rank == 0;
    context.sample(TRIP_PACE, &mut TcpRoundTrips { socket, messages, is_timer })
}
