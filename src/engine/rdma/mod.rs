//! `rdma`: writes, reads and sends over reliable connections, timed by their completions.

mod buffer;
mod pump;

use std::sync::Arc;

use buffer::Buffer;
pub(super) use pump::{Pump, Work};

use super::pair::{self, Flow};
use super::{Context, Result, list, mismatch};
use crate::catalog::Measure;
use crate::catalog::rdma::{Op, Rdma};
use crate::hardware::sys::verbs::{Link, Ordering, Path, Port, Shape, Span, Verb, Verbs};
use crate::model::{Bytes, Mismatch, Params, Phase, Reading, Value};

/// As in perftest's latency tests.
const MAX_INLINE: u64 = 220;
const USUAL_RECEIVES: u32 = 512;

/// Opens the node's NIC `index`.
pub(super) fn open(context: &mut Context, index: u32, gid_index: Option<u32>) -> Result<Arc<Port>> {
    let nic =
        context.node.nics.get(index as usize).ok_or_else(|| format!("there is no nic{index}"))?;
    let verbs = Verbs::load()?;
    context.team.loaded(&verbs.library);
    Ok(Port::open(verbs, nic, gid_index)?)
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let rdma = Rdma::read(&context.task.params)?;
    let (mut end, details) = End::connect(context, &rdma)?;
    let mut reading = match rdma.measure {
        Measure::Bandwidth => end.stream(context, &rdma)?,
        Measure::Latency => end.ping_pong(context, rdma.op)?,
    };
    details.iter().for_each(|(name, value)| reading.details.set(name.clone(), value.clone()));
    Ok(reading)
}

/// One rank's side. Its buffers hold a message for each queue pair.
struct End {
    /// First, so that the queues stop before the buffers go.
    pump: Pump,
    /// The pattern of this rank's number.
    source: Option<Buffer>,
    destination: Option<Buffer>,
    port: Arc<Port>,
    /// Whether it posts requests, and whether it takes sends.
    asks: bool,
    takes: bool,
    /// The last byte of the last write that came.
    last_seen: u8,
}

impl End {
    /// Also gives what the two ends chose.
    fn connect(context: &mut Context, rdma: &Rdma) -> Result<(Self, Params)> {
        let (rank, size, pairs) = (context.task.rank, rdma.size.bytes()?, rdma.queue_pairs.0);
        let nic = context.task.own.binding.nic.ok_or("the rank has no NIC")?;
        let port = open(context, nic, rdma.gid_index.map(|index| index.0))?;
        if size > port.longest_message() {
            let longest = Bytes(port.longest_message());
            return Err(
                format!("a message of {} is at most {longest}; lower `size`", port.name).into()
            );
        }
        let answers = rdma.measure == Measure::Latency && rdma.op != Op::Read;
        let both_ways = rdma.bidirectional || answers;
        // Only a write that is watched for needs its last byte to land last.
        let ordering = if answers { Ordering::Strict } else { Ordering::Relaxed };
        let mut buffer = |is_wanted: bool, seed: Option<u32>| {
            let bytes = size * u64::from(pairs);
            is_wanted.then(|| Buffer::new(context, &port, bytes, seed, ordering)).transpose()
        };
        let source = buffer(both_ways || rank == 0, Some(rank as u32))?;
        let destination = buffer(both_ways || rank == 1, None)?;
        let gpu_direct = source.iter().chain(&destination).find_map(|buffer| buffer.gpu_direct);

        let spans = [&source, &destination].map(|buffer| buffer.as_ref().map(Buffer::span));
        let landing = spans[1].filter(|_| rdma.op == Op::Send);
        let receives = (2 * rdma.depth.0).max(USUAL_RECEIVES).min(port.deepest_queue());
        let inlines = answers && size <= MAX_INLINE && gpu_direct.is_none();
        let shape = Shape {
            queue_pairs: pairs,
            send_depth: rdma.depth.0,
            receive_depth: if landing.is_some() { receives } else { 0 },
            inline: if inlines { size as u32 } else { 0 },
        };
        let mut link = Link::new(&port, shape)?;

        context.team.enter(Phase::Connect);
        let ends = context.gather((link.address(), spans, gpu_direct.map(str::to_owned)))?;
        let (peer, [their_source, their_destination], _) = &ends[1 - rank];
        let traffic_class = rdma.traffic_class.map_or(0, |class| class.0 as u8);
        let mtu = link.connect(peer, Path { mtu: rdma.mtu.map(|mtu| mtu.0), traffic_class })?;
        let work = |at: u32| {
            let slot = |span: Option<Span>| span.map(|span| span.part(u64::from(at) * size, size));
            let request = match rdma.op {
                Op::Write => slot(*their_destination).map(Verb::Write).zip(slot(spans[0])),
                Op::Read => slot(*their_source).map(Verb::Read).zip(slot(spans[1])),
                Op::Send => Some(Verb::Send).zip(slot(spans[0])),
            };
            Work { request, landing: slot(landing) }
        };
        let asks = work(0).request.is_some();
        let pump = Pump::new(link, (0..pairs).map(work).collect(), size, rdma.depth.0, receives)?;
        // No request may leave before the peer can take it.
        context.gather(())?;

        let mut details = Params::default();
        details.set("devices", list(ends.iter().map(|end| end.0.port.as_str())));
        details.set("gid_index", list(ends.iter().map(|end| end.0.gid.index)));
        details.set("mtu", mtu);
        let is_loopback = context.task.nodes[0] == context.task.nodes[1] && peer.port == port.name;
        details.set("loopback", Value::Bool(is_loopback));
        if gpu_direct.is_some() {
            details.set("gpu_direct", list(ends.iter().filter_map(|end| end.2.as_deref())));
        }
        let takes = landing.is_some();
        Ok((Self { pump, source, destination, port, asks, takes, last_seen: 0 }, details))
    }

    /// Checks what arrived, once the peer too has seen all its requests complete.
    fn check(&mut self, context: &mut Context) -> Result<Option<Mismatch>> {
        context.gather(())?;
        let (peer, Some(destination)) = (1 - context.task.rank, &mut self.destination) else {
            return Ok(None);
        };
        let place = format!("the buffer that {} received from rank {peer}", self.port.name);
        Ok(destination.check(peer as u32)?.map(|wrong| mismatch(wrong, place)))
    }

    fn stream(&mut self, context: &mut Context, rdma: &Rdma) -> Result<Reading> {
        let (size, pairs) = (rdma.size.bytes()?, u64::from(rdma.queue_pairs.0));
        let (flow, asks, takes) = (Flow::new(self.asks.into()), self.asks, self.takes);
        let samples = std::thread::scope(|scope| {
            let (flow, pump, mut noted) = (&flow, &mut self.pump, 0);
            let is_done = move |pump: &Pump| {
                if pump.completed > noted {
                    noted = pump.completed;
                    flow.note(0, noted * size);
                }
                flow.is_stopped()
            };
            if asks || takes {
                scope.spawn(move || flow.watch(pump.run(u64::MAX, is_done)));
            }
            let samples = flow.sample(context, size * pairs);
            flow.stop();
            samples
        })?;
        flow.health()?;

        // One more pass, whose last request is signalled, brings every queue pair level.
        let passes = context.gather(if asks { self.pump.passes() + 1 } else { 0 })?;
        let (own, theirs) = (passes[context.task.rank], passes[1 - context.task.rank]);
        let receives = if takes { theirs * pairs } else { 0 };
        self.pump.finish(own, receives)?;
        let place = format!("that {} received", self.port.name);
        let miscount = pair::count_mismatch(receives * size, self.pump.received_bytes, &place);
        let mismatch = self.check(context)?.or(miscount);

        let forward = usize::from(rdma.op == Op::Read);
        let mut reading =
            pair::bandwidth(&samples, size * pairs, forward, rdma.bidirectional, mismatch);
        reading.details.set("bytes_moved", (own + theirs) * pairs * size);
        Ok(reading)
    }

    fn ping_pong(&mut self, context: &mut Context, op: Op) -> Result<Reading> {
        let (rank, mut trips) = (context.task.rank, 0u64);
        // A read is a round trip by itself, and perftest gives the whole of it.
        let (timer, share) = if op == Op::Read { (1, 1.0) } else { (0, 0.5) };
        let (samples, latency) = pair::latency(context, timer, share, || {
            trips += 1;
            self.trip(op, rank, trips)
        })?;
        if trips.is_multiple_of(2) {
            trips += 1;
            self.trip(op, rank, trips)?;
        }
        self.pump.finish(if self.asks { trips } else { 0 }, 0)?;
        Ok(samples.reading([("latency", latency)], self.check(context)?))
    }

    /// This rank's part of round trip `number`, which counts from 1.
    #[inline]
    fn trip(&mut self, op: Op, rank: usize, number: u64) -> Result<()> {
        match (op, rank) {
            (Op::Read, 0) => Ok(()),
            (Op::Read, _) => self.pump.finish(number, 0),
            (_, 0) => self.hit(op, number).and_then(|()| self.await_hit(op, number)),
            (_, _) => self.await_hit(op, number).and_then(|()| self.hit(op, number)),
        }
    }

    /// A write shows only by changing its last byte. Even trips flip that byte and odd ones flip
    /// it back, so that after an odd trip the whole pattern is there to check.
    #[inline]
    fn hit(&mut self, op: Op, number: u64) -> Result<()> {
        let message = self.source.as_mut().ok_or("nothing to send")?.pages.as_bytes_mut();
        if let (Op::Write, 2.., Some(last)) = (op, number, message.last_mut()) {
            *last = !*last;
        }
        self.pump.post_one(self.pump.inlines().then_some(message))
    }

    #[inline]
    fn await_hit(&mut self, op: Op, number: u64) -> Result<()> {
        if op == Op::Send {
            return self.pump.run(0, |pump| pump.received >= number);
        }
        let pages = &self.destination.as_ref().ok_or("nowhere to receive")?.pages;
        let before = self.last_seen;
        self.pump.run(0, |_| pages.watch_last_byte() != before)?;
        self.last_seen = pages.watch_last_byte();
        Ok(())
    }
}
