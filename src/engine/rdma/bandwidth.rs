//! Bandwidth: a thread keeps the queues full, and pauses only while the data is checked.

use std::thread::{Scope, ScopedJoinHandle};

use super::end::{Inbound, RdmaEnd};
use super::pump::Pump;
use crate::catalog::rdma::{Rdma, RdmaOp};
use crate::engine::pair::{self, FLOW_PACE, Flow};
use crate::engine::sampler::{Load, Samples};
use crate::engine::{Context, Result};
use crate::model::{Mismatch, Reading};

struct Pumping<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    flow: &'scope Flow,
    /// The pump is either here, or with the thread that runs it.
    paused: Option<&'scope mut Pump>,
    running: Option<ScopedJoinHandle<'scope, &'scope mut Pump>>,
    inbound: &'scope mut Inbound,
    rdma: &'scope Rdma,
    size: u64,
    posts_requests: bool,
    receives_sends: bool,
    /// As of the last pause.
    bytes_moved: u64,
}

pub fn measure(context: &mut Context, end: &mut RdmaEnd, rdma: &Rdma) -> Result<Reading> {
    let (flow, size) = (&Flow::new(end.posts_requests.into()), rdma.size.bytes()?);
    std::thread::scope(|scope| {
        let mut load = Pumping {
            scope,
            flow,
            paused: Some(&mut end.pump),
            running: None,
            inbound: &mut end.inbound,
            rdma,
            size,
            posts_requests: end.posts_requests,
            receives_sends: end.receives_sends,
            bytes_moved: 0,
        };
        let reading = context.sample(FLOW_PACE, &mut load);
        flow.stop();
        let mut reading = reading?;
        reading.details.set("bytes_moved", load.bytes_moved);
        Ok(reading)
    })
}

impl Pumping<'_, '_> {
    /// One message on each queue pair.
    fn iteration_bytes(&self) -> u64 {
        self.size * u64::from(self.rdma.queue_pairs.0)
    }

    /// Starts the traffic, unless it flows already or this rank has no part in it.
    fn start(&mut self) {
        let has_work = self.posts_requests || self.receives_sends;
        let Some(pump) = self.paused.take_if(|_| has_work) else { return };
        let (flow, size, mut noted) = (self.flow, self.size, pump.completed);
        if self.posts_requests {
            // The pause is no part of the next window.
            flow.count_bytes(0, noted * size);
        }
        flow.restart();
        let is_done = move |pump: &Pump| {
            if pump.completed > noted {
                noted = pump.completed;
                flow.count_bytes(0, noted * size);
            }
            flow.is_stopped()
        };
        self.running = Some(self.scope.spawn(move || {
            flow.keep_failure(pump.run(u64::MAX, is_done));
            pump
        }));
    }
}

impl Load for Pumping<'_, '_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        self.start();
        self.flow.batch(count, self.iteration_bytes())
    }

    fn reading(&self, samples: &Samples) -> Reading {
        let forward = usize::from(self.rdma.op == RdmaOp::Read);
        pair::bandwidth(samples, self.iteration_bytes(), forward, self.rdma.bidirectional)
    }

    fn check(&mut self, context: &mut Context) -> Result<Option<Mismatch>> {
        let (iteration_bytes, rank) = (self.iteration_bytes(), context.task.rank);
        self.flow.stop();
        if let Some(thread) = self.running.take() {
            self.paused = thread.join().ok();
        }
        self.flow.check_threads()?;
        let pump = self.paused.as_mut().ok_or("a thread panicked")?;

        // One more pass, whose last request is signalled, brings every queue pair to the same
        // count.
        let passes =
            context.share_in_pair(if self.posts_requests { pump.passes() + 1 } else { 0 })?;
        let (own, theirs) = (passes[rank], passes[1 - rank]);
        let receives =
            if self.receives_sends { theirs * u64::from(self.rdma.queue_pairs.0) } else { 0 };
        pump.finish(own, receives)?;
        let place = format!("that {} received", self.inbound.port.name);
        let miscount = pair::count_mismatch(receives * self.size, pump.received_bytes, &place);
        self.bytes_moved = (own + theirs) * iteration_bytes;
        context.barrier()?;
        Ok(self.inbound.check()?.or(miscount))
    }

    fn spoil(&mut self) -> Result<()> {
        self.inbound.spoil(0)
    }
}
