//! Latency: one message at a time, there and back.

use super::end::RdmaEnd;
use crate::catalog::rdma::RdmaOp;
use crate::engine::pair::{self, TRIP_PACE};
use crate::engine::sampler::{Load, Samples};
use crate::engine::{Context, Result};
use crate::model::{Mismatch, Reading};

struct RdmaRoundTrips<'a> {
    end: &'a mut RdmaEnd,
    op: RdmaOp,
    rank: usize,
    /// How many have begun.
    trips: u64,
    /// The last byte of the last write that came.
    last_seen: u8,
}

pub fn measure(context: &mut Context, end: &mut RdmaEnd, op: RdmaOp) -> Result<Reading> {
    let rank = context.task.rank;
    context.sample(TRIP_PACE, &mut RdmaRoundTrips { end, op, rank, trips: 0, last_seen: 0 })
}

impl RdmaRoundTrips<'_> {
    /// The rank that times the trips, and the share of a trip that is the latency. A read is a
    /// round trip by itself, and perftest gives the whole of it.
    fn timing(&self) -> (usize, f64) {
        if self.op == RdmaOp::Read { (1, 1.0) } else { (0, 0.5) }
    }

    /// This rank's part of the next round trip.
    #[inline]
    fn trip(&mut self) -> Result<()> {
        self.trips += 1;
        match (self.op, self.rank) {
            (RdmaOp::Read, 0) => Ok(()),
            (RdmaOp::Read, _) => self.end.pump.finish(self.trips, 0),
            (_, 0) => self.send().and_then(|()| self.await_message()),
            (_, _) => self.await_message().and_then(|()| self.send()),
        }
    }

    /// A write shows only by changing its last byte. Even trips flip that byte and odd ones flip
    /// it back, so that after an odd trip the whole pattern is there to check.
    #[inline]
    fn send(&mut self) -> Result<()> {
        let RdmaEnd { source, pump, .. } = &mut *self.end;
        let message = source.as_mut().ok_or("nothing to send")?.pages.as_bytes_mut();
        if let (RdmaOp::Write, 2.., Some(last)) = (self.op, self.trips, message.last_mut()) {
            *last = !*last;
        }
        pump.post_one(pump.inlines().then_some(message))
    }

    #[inline]
    fn await_message(&mut self) -> Result<()> {
        let RdmaEnd { inbound, pump, .. } = &mut *self.end;
        if self.op == RdmaOp::Send {
            return pump.run(0, |pump| pump.received >= self.trips);
        }
        let pages = &inbound.buffer.as_ref().ok_or("nowhere to receive")?.pages;
        pump.run(0, |_| pages.watch_last_byte() != self.last_seen)?;
        self.last_seen = pages.watch_last_byte();
        Ok(())
    }
}

impl Load for RdmaRoundTrips<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        pair::time_trips(count, self.rank == self.timing().0, || self.trip())
    }

    fn reading(&self, samples: &Samples) -> Reading {
        let (timer, share) = self.timing();
        pair::latency(samples, timer, share)
    }

    fn check(&mut self, context: &mut Context) -> Result<Option<Mismatch>> {
        if self.trips.is_multiple_of(2) {
            self.trip()?;
        }
        self.end.pump.finish(if self.end.posts_requests { self.trips } else { 0 }, 0)?;
        context.barrier()?;
        self.end.inbound.check()
    }

    /// A change of the last byte would read as the next write.
    fn spoil(&mut self) -> Result<()> {
        self.end.inbound.spoil(usize::from(self.op == RdmaOp::Write))
    }
}
