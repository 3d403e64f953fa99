//! Running transfers at once. A lane is a stream or a set of threads, with the transfers on it.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Mutex;

use super::gpu_lane::{Queued, StartLine, Timing};
use super::host_lane::{self, Counts, Start};
use super::nic_lane::{self, Connections};
use super::payload::Payload;
use crate::catalog::transfer::{Executor, Memory, Streams, Transfer, Transfers};
use crate::engine::rdma::Pump;
use crate::engine::{Context, PASSIVE, Result, pinned_threads};
use crate::hardware::sys::cuda::check::Gate;
use crate::hardware::sys::cuda::transfer::BLOCKS_PER_MULTIPROCESSOR;
use crate::hardware::sys::cuda::{CudaEvent, CudaStream};

/// Launches that fit in the driver's queues while the gates are closed.
const MAX_LAUNCHES: u64 = 512;
/// Rates taken lane by lane add up only over several iterations: two lanes that merely take turns
/// would show 1.5 times their true total over one, and show 1.07 times over this many.
pub const MIN_ITERATIONS_TO_ADD_RATES: u64 = 4;
/// As in TransferBench.
const USUAL_CPU_THREADS: usize = 4;

enum Drive {
    /// Queued behind its GPU's gate.
    Queued {
        gpu: u32,
        stream: CudaStream,
        end: CudaEvent,
    },
    Blocking(CudaStream),
    Threads(Vec<u32>),
    Nic(Mutex<Pump>),
}

struct Lane {
    drive: Drive,
    payloads: Vec<Payload>,
    /// Seconds an iteration in the last batch.
    pace: Option<f64>,
}

pub struct Lanes {
    /// First, so that NICs let go of memory before it is freed.
    connections: Connections,
    lanes: Vec<Lane>,
    /// The ends of transfers that another rank executes.
    served: Vec<Payload>,
    /// In the whole job.
    transfers: usize,
    start_lines: BTreeMap<u32, StartLine>,
    keep_busy: bool,
    interleave: bool,
}

fn is_queued(transfer: &Transfer) -> bool {
    transfer.executor.gpu().is_some()
        && !transfer.ends().any(|end| matches!(end, Memory::Pageable(_)))
}

/// Gives each transfer that leaves its sub-executors open a number of them. Kernels on one GPU
/// share its blocks, so that all are resident at once.
pub fn choose_units(transfers: &mut [Transfer], context: &Context) {
    let executor = |transfer: &Transfer| (transfer.ranks.executor, transfer.executor);
    let executors: Vec<_> = transfers.iter().map(executor).collect();
    let own = context.task.rank as u32;
    for transfer in
        transfers.iter_mut().filter(|transfer| transfer.units == 0 && transfer.on(own).is_some())
    {
        let sharing = executors.iter().filter(|other| **other == executor(transfer)).count();
        let all = match transfer.executor {
            Executor::Kernel(gpu) => {
                (context.node.gpus[gpu as usize].multiprocessors * BLOCKS_PER_MULTIPROCESSOR)
                    as usize
            }
            Executor::Cpu(id) => context
                .node
                .numa(id)
                .map_or(1, |numa| numa.cpus.len())
                .min(USUAL_CPU_THREADS * sharing),
            Executor::CopyEngine(_) | Executor::Nic(_) => 1,
        };
        transfer.units = (all / sharing).max(1) as u32;
    }
}

impl Lanes {
    pub fn new(
        context: &mut Context,
        mut payloads: Vec<Payload>,
        transfers: usize,
        asked: &Transfers,
    ) -> Result<Self> {
        let (keep_busy, interleave) = (asked.keeps_busy(), asked.interleaves());
        let streams =
            asked.streams.unwrap_or(if interleave { Streams::One } else { Streams::Each });
        let mut all = Self {
            connections: nic_lane::connect(context, &mut payloads)?,
            lanes: Vec::new(),
            served: Vec::new(),
            transfers,
            start_lines: BTreeMap::new(),
            keep_busy,
            interleave,
        };
        // Threads of one NUMA node's transfers take its CPUs in turn.
        let mut threads_so_far: BTreeMap<u32, usize> = BTreeMap::new();
        for payload in payloads {
            let transfer = &payload.transfer;
            if transfer.ranks.executor != context.task.rank as u32 {
                all.served.push(payload);
                continue;
            }
            let shares = |lane: &&mut Lane| {
                let other = &lane.payloads[0].transfer;
                streams == Streams::One
                    && is_queued(transfer)
                    && is_queued(other)
                    && other.executor == transfer.executor
            };
            if let Some(lane) = all.lanes.iter_mut().find(shares) {
                lane.payloads.push(payload);
                continue;
            }
            let drive = match transfer.executor {
                Executor::Nic(_) => Drive::Nic(
                    all.connections
                        .pumps
                        .remove(&payload.number)
                        .ok_or("the NIC is not connected")?,
                ),
                Executor::Cpu(id) => {
                    let cpus = &context.node.numa(id).ok_or("the NUMA node is gone")?.cpus;
                    let (cpus, first) = (
                        pinned_threads::spread(cpus, cpus.len()),
                        threads_so_far.entry(id).or_default(),
                    );
                    let own = cpus
                        .iter()
                        .cycle()
                        .skip(*first)
                        .take(transfer.units as usize)
                        .copied()
                        .collect();
                    *first += transfer.units as usize;
                    Drive::Threads(own)
                }
                Executor::Kernel(gpu) | Executor::CopyEngine(gpu) if is_queued(transfer) => {
                    let device = context.device(gpu)?;
                    if let Entry::Vacant(slot) = all.start_lines.entry(gpu) {
                        let line = StartLine {
                            gate: Gate::new(&device)?,
                            stream: CudaStream::new(&device)?,
                            start: CudaEvent::new(&device)?,
                        };
                        slot.insert(line);
                    }
                    Drive::Queued {
                        gpu,
                        stream: CudaStream::new(&device)?,
                        end: CudaEvent::new(&device)?,
                    }
                }
                Executor::Kernel(gpu) | Executor::CopyEngine(gpu) => {
                    Drive::Blocking(CudaStream::new(&context.device(gpu)?)?)
                }
            };
            all.lanes.push(Lane { drive, payloads: vec![payload], pace: None });
        }
        Ok(all)
    }

    pub fn payloads(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.lanes.iter_mut().flat_map(|lane| &mut lane.payloads).chain(&mut self.served)
    }

    pub fn release(self, context: &mut Context) {
        drop(self.connections);
        let payloads = self.lanes.into_iter().flat_map(|lane| lane.payloads).chain(self.served);
        payloads.for_each(|payload| payload.release(context));
    }

    pub fn most_in_batch(&self) -> u64 {
        let queued = self
            .lanes
            .iter()
            .flat_map(|lane| &lane.payloads)
            .filter(|payload| is_queued(&payload.transfer));
        (MAX_LAUNCHES / 2).checked_div(queued.count() as u64).map_or(u64::MAX, |most| most.max(1))
    }

    /// Each lane's counts. To keep busy, a lane runs on for a tenth longer than the slowest took.
    fn counts(&self, timed: u64) -> Vec<Counts> {
        let slowest = self.lanes.iter().filter_map(|lane| lane.pace).fold(0.0, f64::max);
        let filler = |lane: &Lane| match self.keep_busy && self.lanes.len() > 1 {
            true => (timed as f64 * (1.1 * lane.pace.map_or(2.0, |pace| slowest / pace) - 1.0))
                .ceil() as u64,
            false => 0,
        };
        self.lanes.iter().map(|lane| Counts { timed, filler: filler(lane) }).collect()
    }

    /// Runs `count` iterations. Gives the seconds of one iteration of all transfers together,
    /// then of each of the job's, with zero for those that another rank executes.
    pub fn time(&mut self, count: u64) -> Result<Vec<f64>> {
        let counts = self.counts(count);
        let parties = |lane: &Lane| match &lane.drive {
            Drive::Queued { .. } => 0,
            Drive::Blocking(_) | Drive::Nic(_) => 1,
            Drive::Threads(cpus) => cpus.len(),
        };
        let start = Start::new(self.lanes.iter().map(parties).sum());
        let (mut queued, mut driven) = (Vec::new(), Vec::new());
        for (at, (lane, counts)) in self.lanes.iter_mut().zip(counts).enumerate() {
            match &lane.drive {
                Drive::Queued { gpu, stream, end } => {
                    queued.push((
                        at,
                        Queued::new(
                            &self.start_lines[gpu],
                            stream,
                            end,
                            &mut lane.payloads,
                            counts,
                            self.interleave,
                        )?,
                    ));
                }
                drive => driven.push((at, Driven::of(drive), &mut lane.payloads[0], counts)),
            }
        }

        let mut closed = Vec::new();
        for line in self.start_lines.values() {
            closed.push(line.gate.close(&line.stream)?);
            line.stream.record(&line.start)?;
        }
        // A round of each lane in turn, so that lanes which share a hardware queue interleave.
        for round in 0..queued
            .iter()
            .map(|(_, lane)| lane.counts.timed + lane.counts.filler)
            .max()
            .unwrap_or(0)
        {
            queued.iter().try_for_each(|(_, lane)| lane.queue(round))?;
        }
        let mut timings: BTreeMap<usize, Timing> = std::thread::scope(|scope| {
            let start = &start;
            let spawn = |(at, drive, payload, counts)| {
                (at, scope.spawn(move || Driven::run(drive, payload, counts, start)))
            };
            let threads: Vec<_> = driven.into_iter().map(spawn).collect();
            start.wait();
            drop(closed);
            let join = |(at, thread): (usize, std::thread::ScopedJoinHandle<Result<f64>>)| {
                let seconds = thread.join().map_err(|_| "a thread panicked")?? / count as f64;
                Ok((at, Timing { seconds, each: vec![(seconds, None)] }))
            };
            threads.into_iter().map(join).collect::<Result<_>>()
        })?;
        for (at, lane) in &queued {
            timings.insert(*at, lane.finish()?);
        }
        drop(queued);
        Ok(self.note(timings.into_values(), self.adds_rates(count)))
    }

    /// Whether, in batches of `count`, each lane is timed while all the others run.
    pub fn adds_rates(&self, count: u64) -> bool {
        self.keep_busy && self.lanes.len() > 1 && count >= MIN_ITERATIONS_TO_ADD_RATES
    }

    fn note(&mut self, timings: impl Iterator<Item = Timing>, adds_rates: bool) -> Vec<f64> {
        let mut figures = vec![0.0; 1 + self.transfers];
        let (mut bytes, mut rate, mut slowest) = (0.0, 0.0, PASSIVE);
        for (lane, timing) in self.lanes.iter_mut().zip(timings) {
            let moved: f64 =
                lane.payloads.iter().map(|payload| payload.transfer.bytes as f64).sum();
            (bytes, rate, slowest) =
                (bytes + moved, rate + moved / timing.seconds, slowest.max(timing.seconds));
            lane.pace = Some(timing.seconds);
            for (payload, (seconds, word_sum)) in lane.payloads.iter_mut().zip(timing.each) {
                figures[1 + payload.number] = seconds;
                payload.word_sum = word_sum.unwrap_or(payload.word_sum);
            }
        }
        figures[0] = if adds_rates { bytes / rate } else { slowest };
        figures
    }
}

/// The part of a `Drive` that a thread takes.
#[derive(Clone, Copy)]
enum Driven<'a> {
    Blocking(&'a CudaStream),
    Threads(&'a [u32]),
    Nic(&'a Mutex<Pump>),
}

impl<'a> Driven<'a> {
    fn of(drive: &'a Drive) -> Self {
        match drive {
            Drive::Blocking(stream) | Drive::Queued { stream, .. } => Self::Blocking(stream),
            Drive::Threads(cpus) => Self::Threads(cpus),
            Drive::Nic(pump) => Self::Nic(pump),
        }
    }

    fn run(self, payload: &mut Payload, counts: Counts, start: &Start) -> Result<f64> {
        match self {
            Self::Blocking(stream) => host_lane::copy_pageable(payload, stream, counts, start),
            Self::Threads(cpus) => host_lane::run_on_cpus(payload, cpus, counts, start),
            Self::Nic(pump) => nic_lane::run(pump, counts, start),
        }
    }
}
