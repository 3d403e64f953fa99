//! `mpi`: one rank of a test, timed as the OSU benchmarks time it.

mod data;

use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::time::Instant;

use data::Data;

use super::sampler::{Load, Pace, Samples};
use super::{Context, Result};
use crate::catalog::mpi::{BufferMemory, Mpi, MpiOp};
use crate::hardware::sys::mpi::{self, CommWorld, MpiBuffer, MpiCollective, MpiError};
use crate::hardware::sys::numa;
use crate::model::{Dimension, EngineError, EngineErrorKind, Metric, Mismatch, Phase, Reading};

const PACE: Pace =
    Pace { precision: 0.01, ranks_start_together: true, ..Pace::batches_up_to(1_000_000) };

static ENGINE: OnceLock<fn(&mut Context) -> Result<Reading>> = OnceLock::new();

/// Only benchplan-mpi calls this, so the linker leaves libmpi out of a benchplan that is built with it.
pub fn enable() {
    ENGINE.get_or_init(|| run);
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    ENGINE.get().ok_or("mpi jobs run in benchplan-mpi")?(context)
}

fn run(context: &mut Context) -> Result<Reading> {
    let (settings, task) = (Mpi::read(&context.task.params)?, context.task);
    let library = mpi::library();
    context.team.loaded(&library);
    // UCX looks for a GPU context when MPI starts.
    let device = task.own.binding.gpu.filter(|_| settings.memory == BufferMemory::Gpu);
    let device = device.map(|index| context.device(index)).transpose()?;
    if let Some(device) = &device {
        device.make_current()?;
    }

    context.team.enter(Phase::Connect);
    let world = CommWorld::join()?;
    if (world.rank, world.size) != (task.rank, task.ranks) {
        return Err(format!(
            "MPI sees {} of {} ranks: benchplan-mpi is linked to {}, and the launcher is likely another MPI's; name the right one with --mpirun, or under srun set SLURM_MPI_TYPE",
            world.size,
            task.ranks,
            library.version
        )
        .into());
    }
    if device.is_some() && !world.takes_gpu_memory() {
        return Err(EngineError::new(
            EngineErrorKind::Unsupported,
            format!("this build of {} takes no GPU memory", library.version),
        ));
    }

    context.team.enter(Phase::Setup);
    // A core each, as mpirun gives them. MPI's own threads keep the whole binding.
    let cpu =
        task.own.binding.cpus.iter().nth(task.local_rank % task.own.binding.cpus.len().max(1));
    numa::pin(cpu.into_iter()).map_err(|error| format!("cannot keep to one CPU: {error}"))?;
    let data = Data {
        op: settings.op,
        size: settings.bytes() as usize,
        rank: world.rank,
        ranks: world.size,
    };
    let [sent, received] =
        settings.op.parts(world.size as u64).map(|parts| parts as usize * data.size);
    // After an error, MPI may still hold the buffers. The process then ends with its world.
    let mut load = ManuallyDrop::new(MpiLoad {
        world,
        data,
        window: settings.window.0 as usize,
        from: MpiBuffer::new(sent, device.as_ref())?,
        into: MpiBuffer::new(received, device.as_ref())?,
        token: MpiBuffer::new(1, None)?,
        expected: data.expected(),
    });
    load.from.write(|buffer| data.fill(buffer))?;
    load.spoil()?;

    let reading = context.sample(PACE, &mut *load)?;
    // What was checked may be from the first iteration, so one more runs into a spoilt buffer.
    load.spoil()?;
    load.time(1)?;
    let found = load.check(context)?;
    context.report_wrong(found);
    if device.is_none() {
        context.holds(load.from.read()?);
    }
    drop(ManuallyDrop::into_inner(load));
    Ok(reading)
}

struct MpiLoad {
    world: CommWorld,
    data: Data,
    window: usize,
    from: MpiBuffer,
    into: MpiBuffer,
    /// The answer to a window.
    token: MpiBuffer,
    /// What the start of `into` must hold after an iteration.
    expected: Vec<u8>,
}

impl Load for MpiLoad {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        Ok(vec![self.time(count)?])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        samples.reading(self.metrics(samples))
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        Ok(self.data.check(&self.expected, self.into.read()?))
    }

    fn spoil(&mut self) -> Result<()> {
        Ok(self.into.write(|buffer| {
            buffer.iter_mut().zip(&self.expected).for_each(|(byte, right)| *byte = !right)
        })?)
    }
}

impl MpiLoad {
    /// Runs `count` iterations, and gives the seconds of one.
    fn time(&mut self, count: u64) -> Result<f64> {
        self.world.barrier()?;
        let seconds = match collective(self.data.op) {
            // A barrier after each, left out of the time, keeps one from running into the next.
            Some(collective) => (0..count).try_fold(0.0, |sum, _| {
                let began = Instant::now();
                self.world.collective(collective, &self.from, &mut self.into, self.data.size)?;
                let took = began.elapsed();
                self.world.barrier().map(|()| sum + took.as_secs_f64())
            })?,
            None => {
                let began = Instant::now();
                (0..count).try_for_each(|_| self.iterate())?;
                began.elapsed().as_secs_f64()
            }
        };
        Ok(seconds / count as f64)
    }

    fn iterate(&mut self) -> std::result::Result<(), MpiError> {
        let Self { world, data, window, from, into, token, .. } = self;
        let (size, peer) = (data.size, data.peer());
        match (data.op, data.is_sender()) {
            (MpiOp::Barrier, _) => world.barrier(),
            (MpiOp::Latency, true) => {
                world.send(from, size, peer).and_then(|()| world.receive(into, size, peer))
            }
            (MpiOp::Latency, false) => {
                world.receive(into, size, peer).and_then(|()| world.send(from, size, peer))
            }
            (MpiOp::Bidirectional, _) => world.stream(Some(from), Some(into), size, peer, *window),
            (_, true) => world
                .stream(Some(from), None, size, peer, *window)
                .and_then(|()| world.receive(token, 1, peer)),
            (_, false) => world
                .stream(None, Some(into), size, peer, *window)
                .and_then(|()| world.send(token, 1, peer)),
        }
    }

    fn metrics(&self, samples: &Samples) -> Vec<(&'static str, Metric)> {
        let Data { op, size, ranks, .. } = self.data;
        let senders =
            |batch: &[f64]| samples.times(batch).take(ranks / 2).sum::<f64>() / (ranks / 2) as f64;
        match op {
            MpiOp::Latency => {
                vec![("latency", samples.metric(Dimension::Time, |batch| senders(batch) / 2.0))]
            }
            _ if op.is_bandwidth() => {
                let messages =
                    (self.window * if op == MpiOp::Bidirectional { 2 } else { ranks / 2 }) as f64;
                let rate =
                    Metric { unit: Dimension::Number, ..samples.rate_over(messages, senders) };
                vec![
                    ("bandwidth", samples.rate_over(messages * size as f64, senders)),
                    ("message_rate", rate),
                ]
            }
            _ => {
                let slowest = samples
                    .metric(Dimension::Time, |batch| samples.times(batch).fold(0.0, f64::max));
                vec![("latency", samples.latency()), ("slowest_rank", slowest)]
            }
        }
    }
}

fn collective(op: MpiOp) -> Option<MpiCollective> {
    Some(match op {
        MpiOp::AllReduce => MpiCollective::AllReduce,
        MpiOp::AllGather => MpiCollective::AllGather,
        MpiOp::ReduceScatter => MpiCollective::ReduceScatter,
        MpiOp::Broadcast => MpiCollective::Broadcast,
        MpiOp::Reduce => MpiCollective::Reduce,
        MpiOp::AllToAll => MpiCollective::AllToAll,
        MpiOp::Gather => MpiCollective::Gather,
        MpiOp::Scatter => MpiCollective::Scatter,
        MpiOp::Bandwidth
        | MpiOp::Bidirectional
        | MpiOp::MultiPair
        | MpiOp::Latency
        | MpiOp::Barrier => {
            return None;
        }
    })
}
