//! `nccl`: one rank of a collective, timed as nccl-tests times it.

mod connect;
mod layout;

use std::sync::Arc;
use std::time::Instant;

use connect::GroupMember;

use super::sampler::{Load, Pace, Samples};
use super::{Context, Result, mismatch, must_fit};
use crate::catalog::Verify;
use crate::catalog::nccl::{Algo, Dtype, LIBRARY_VARIABLE, Nccl as Settings, NcclOp, Redop};
use crate::hardware::sys::cuda::check::Checker;
use crate::hardware::sys::cuda::collective::{ElementFormat, Operands};
use crate::hardware::sys::cuda::{CudaBuffer, CudaDevice, Graph, Region};
use crate::hardware::sys::nccl::{
    Call, Collective, Communicator, DataType, NcclLibrary, Reduction,
};
use crate::model::quantity::MIB;
use crate::model::{Dimension, Mismatch, Part, Phase, Reading};

/// Iterations move through a buffer of this size, so that none finds its data in a cache.
const WINDOW: u64 = 256 * MIB;
const MAX_SLOTS: u64 = 4096;
/// How many iterations nccl-tests queues between two waits.
const BACK_TO_BACK: u64 = 20;

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let settings = Settings::read(&context.task.params)?;
    let nccl = load_library(context, &settings)?;
    let index = context.task.own.binding.gpu.ok_or("the rank has no GPU")?;
    let device = context.device(index)?;

    context.team.enter(Phase::Connect);
    let GroupMember { kept, leader, groups } =
        connect::connect(context, settings.groups, nccl, &device)?;
    context.team.enter(Phase::Setup);
    let buffers =
        CollectiveBuffers::new(&settings, nccl, &kept.communicator, &device, index, leader as u32)?;
    match buffers.measure(context, &groups) {
        // NCCL registers the buffers that a graph captures, by address alone, and forgets them only
        // some calls after the graph is destroyed. The next job's buffers could get the same
        // addresses, so the communicator ends here, before the buffers are freed.
        Ok(reading) if settings.graph => {
            let windows = buffers.into_windows();
            drop(kept);
            drop(windows);
            Ok(reading)
        }
        Ok(reading) => {
            drop(buffers);
            context.warm.communicator = Some(kept);
            Ok(reading)
        }
        Err(error) => {
            // Freeing anything would wait for kernels that wait for a peer. The worker is ended.
            std::mem::forget(buffers);
            std::mem::forget(kept);
            Err(error)
        }
    }
}

/// The library, if its version can do what `settings` ask for.
fn load_library(context: &mut Context, settings: &Settings) -> Result<&'static NcclLibrary> {
    let nccl = match context.warm.nccl {
        Some(nccl) => nccl,
        None => NcclLibrary::load(std::env::var(LIBRARY_VARIABLE).ok().as_deref())?,
    };
    context.warm.nccl = Some(nccl);
    context.team.loaded(&nccl.library);
    if settings.dtype.is_fp8() {
        nccl.require(22_400, "fp8")?;
    }
    if settings.dtype == Dtype::Bf16 || settings.redop == Redop::Avg {
        nccl.require(21_000, "bf16 or avg")?;
    }
    // Before this version, NCCL falls back to its ring in silence.
    if !matches!(settings.algo, Algo::Auto | Algo::Ring) {
        nccl.require(22_400, "way to insist on an algorithm")?;
    }
    Ok(nccl)
}

/// One rank's buffers for one collective.
struct CollectiveBuffers<'a> {
    settings: &'a Settings,
    communicator: &'a Communicator,
    call: Call,
    operands: Operands,
    /// The larger buffer's bytes, and the distance between two slots of the window.
    bytes: u64,
    stride: u64,
    slots: u64,
    /// The send window, then the receive window unless in place.
    windows: Vec<CudaBuffer>,
    /// What the barrier reduces.
    token: CudaBuffer,
    checker: Checker,
}

/// The collective, as the sampler runs it.
struct CollectiveLoad<'a> {
    buffers: &'a CollectiveBuffers<'a>,
    /// The ranks of each communicator.
    groups: &'a [Vec<usize>],
    iterations_done: u64,
}

impl Load for CollectiveLoad<'_> {
    fn batch(&mut self, context: &mut Context, count: u64) -> Result<Vec<f64>> {
        self.iterations_done += count;
        if self.buffers.settings.verify != Verify::Every {
            return Ok(vec![
                self.buffers.time(self.iterations_done - count..self.iterations_done)?,
            ]);
        }
        let (seconds, found) = self.buffers.checked(self.iterations_done - 1)?;
        context.report_wrong(found);
        Ok(vec![seconds])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        self.buffers.reading(samples, self.groups)
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        match self.buffers.settings.verify {
            Verify::Every => Ok(None),
            Verify::Once => Ok(self.buffers.checked(self.iterations_done)?.1),
        }
    }
}

impl<'a> CollectiveBuffers<'a> {
    fn new(
        settings: &'a Settings,
        nccl: &NcclLibrary,
        communicator: &'a Communicator,
        device: &Arc<CudaDevice>,
        index: u32,
        group: u32,
    ) -> Result<Self> {
        let (dtype, ranks) = (settings.dtype, communicator.ranks as u32);
        let (count, bytes) = settings.op.extent(settings.size.bytes()?, dtype, ranks.into());
        let call = Call {
            collective: collective(settings.op),
            count,
            data_type: data_type(dtype),
            reduction: reduction(settings.redop),
            root: settings.root.0 as usize,
        };
        // NCCL multiplies by a rounded 1/n, which is exact only for a power of two.
        let inexact = settings.redop == Redop::Avg && !ranks.is_power_of_two();
        let operands = Operands {
            seed: group << 16,
            ranks,
            reduction: if settings.op.reduces() { call.reduction as u32 } else { Operands::COPY },
            format: format(dtype),
            tolerance: settings.tolerance.map_or(if inexact { 3 } else { 0 }, |places| places.0),
        };
        let stride = bytes.max(1).next_multiple_of(256);
        let slots = (WINDOW / stride).clamp(1, MAX_SLOTS);
        let copies = if settings.in_place { 1 } else { 2 };
        must_fit(copies * slots * stride, Some(device.free_memory()?), &format!("gpu{index}"))?;
        let window = |_| match settings.registered {
            true => Ok(nccl.allocate(device, slots * stride)?),
            false => Ok(CudaBuffer::on_device(device, slots * stride)?),
        };
        let windows = (0..copies).map(window).collect::<Result<Vec<_>>>()?;
        let (token, checker) = (CudaBuffer::on_device(device, 16)?, Checker::new(device)?);
        operands.fill(&checker, windows[0].region(), communicator.rank as u32)?;
        Ok(Self {
            settings,
            communicator,
            call,
            operands,
            bytes,
            stride,
            slots,
            windows,
            token,
            checker,
        })
    }

    fn into_windows(self) -> Vec<CudaBuffer> {
        self.windows
    }

    /// The send and receive buffers of iteration `iteration`.
    fn regions(&self, iteration: u64) -> (Region<'_>, Region<'_>) {
        let (send, receive) = self.call.buffer_bytes(self.communicator.ranks);
        let offsets = if self.settings.in_place {
            layout::in_place_offsets(&self.call, self.communicator.rank)
        } else {
            (0, 0)
        };
        let slot = iteration % self.slots * self.stride;
        let (first, last) = (&self.windows[0], &self.windows[self.windows.len() - 1]);
        (first.region().part(slot + offsets.0, send), last.region().part(slot + offsets.1, receive))
    }

    fn queue(&self, iterations: std::ops::Range<u64>) -> Result<()> {
        for iteration in iterations {
            let (send, receive) = self.regions(iteration);
            self.communicator.queue(&self.call, send, receive, &self.checker.stream)?;
        }
        Ok(())
    }

    /// Lines the ranks up more closely than messages through their agents can.
    fn barrier(&self) -> Result<()> {
        if self.communicator.ranks > 1 {
            let call = Call {
                collective: Collective::AllReduce,
                count: 4,
                data_type: DataType::Float32,
                reduction: Reduction::Sum,
                root: 0,
            };
            self.communicator.queue(
                &call,
                self.token.region(),
                self.token.region(),
                &self.checker.stream,
            )?;
        }
        Ok(self.communicator.wait(&self.checker.stream)?)
    }

    /// Runs these iterations back to back, and gives the seconds of one by the host's clock.
    fn time(&self, iterations: std::ops::Range<u64>) -> Result<f64> {
        let (stream, count) = (&self.checker.stream, iterations.end - iterations.start);
        let graph: Option<Graph> = self
            .settings
            .graph
            .then(|| stream.capture(|| self.queue(iterations.clone())))
            .transpose()?;
        self.barrier()?;
        let began = Instant::now();
        match &graph {
            Some(graph) => stream.replay(graph)?,
            None => self.queue(iterations)?,
        }
        self.communicator.wait(stream)?;
        Ok(began.elapsed().as_secs_f64() / count as f64)
    }

    /// Runs iteration `iteration` on fresh inputs, and checks what arrives.
    fn checked(&self, iteration: u64) -> Result<(f64, Option<Mismatch>)> {
        let (rank, ranks) = (self.communicator.rank, self.communicator.ranks);
        let operands = Operands {
            seed: self.operands.seed.wrapping_add(1).wrapping_add(iteration as u32),
            ..self.operands
        };
        let (send, receive) = self.regions(iteration);
        self.checker.stream.poison(receive)?;
        operands.fill(&self.checker, send, rank as u32)?;
        let seconds = self.time(iteration..iteration + 1)?;
        let width = self.call.data_type.bytes();
        for chunk in layout::expected(&self.call, rank, ranks) {
            let part = receive.part(chunk.at * width, self.call.count * width);
            if let Some(mut wrong) = operands.check(
                &self.checker,
                part,
                chunk.source.map(|rank| rank as u32),
                chunk.shift,
            )? {
                wrong.first += chunk.at;
                let source =
                    chunk.source.map_or("all ranks".into(), |source| format!("rank {source}"));
                return Ok((
                    seconds,
                    Some(mismatch(wrong, format!("what rank {rank} received from {source}"))),
                ));
            }
        }
        Ok((seconds, None))
    }

    fn pace(&self) -> Pace {
        // Large messages pipeline, and where data flows one way a sender runs ahead into NCCL's
        // buffers: only several in a row take the time that each takes in a long series. Fewer do
        // where each takes so long that starting a batch is no part of it.
        let one_way = self.settings.op.has_root() || self.settings.op == NcclOp::SendRecv;
        let back_to_back = if one_way || self.bytes < WINDOW { BACK_TO_BACK } else { 8 };
        Pace {
            fewest_in_batch: (self.bytes * back_to_back / (4 * MIB)).clamp(1, back_to_back),
            most_in_batch: if self.settings.verify == Verify::Every { 1 } else { 1024 },
            precision: 0.02,
            budget_seconds: 0.15,
            // A small collective's time is that of launching it, which drifts with the host by far
            // more than the precision. More batches do not make it repeat any better.
            budget_batches: 30,
            undivided: BACK_TO_BACK,
            ranks_start_together: true,
        }
    }

    fn measure(&self, context: &mut Context, groups: &[Vec<usize>]) -> Result<Reading> {
        let register = self
            .windows
            .iter()
            .filter(|_| self.settings.registered)
            .map(|window| Ok(self.communicator.register(window.region())?));
        let registrations = std::mem::ManuallyDrop::new(register.collect::<Result<Vec<_>>>()?);
        let mut load = CollectiveLoad { buffers: self, groups, iterations_done: 0 };
        let reading = context.sample(self.pace(), &mut load)?;
        // No rank frees a buffer that another may still be reading. After an error, none is freed.
        context.barrier()?;
        drop(std::mem::ManuallyDrop::into_inner(registrations));
        Ok(reading)
    }

    fn reading(&self, samples: &Samples, groups: &[Vec<usize>]) -> Reading {
        let ranks: usize = groups.iter().map(Vec::len).sum();
        // A mean over all groups would hide a slow one.
        let latency = |batch: &[f64]| {
            let mean = |group: &Vec<usize>| {
                group.iter().map(|rank| batch[*rank]).sum::<f64>() / group.len() as f64
            };
            groups.iter().map(mean).fold(0.0, f64::max)
        };
        let factor = self.settings.op.bus_factor(self.communicator.ranks as u64);
        let slowest = |batch: &[f64]| samples.times(batch).fold(0.0, f64::max);
        let fastest = |batch: &[f64]| samples.times(batch).fold(f64::MAX, f64::min);
        let metrics = [
            ("latency", samples.metric(Dimension::Time, latency)),
            ("algbw", samples.rate_over(self.bytes as f64, latency)),
            ("busbw", samples.rate_over(self.bytes as f64 * factor, latency)),
            ("slowest_rank", samples.metric(Dimension::Time, slowest)),
            (
                "rank_spread",
                samples.metric(Dimension::Time, |batch| slowest(batch) - fastest(batch)),
            ),
        ];
        let part = |rank: usize| Part {
            name: format!("rank {rank}"),
            value: samples.metric(Dimension::Time, |batch| batch[rank]).value,
            unit: Dimension::Time,
        };
        let reading = samples.reading(metrics);
        // A size that rounds down to nothing moves no data to check.
        Reading {
            parts: (0..ranks).map(part).collect(),
            verified: reading.verified && self.bytes > 0,
            ..reading
        }
    }
}

fn collective(op: NcclOp) -> Collective {
    match op {
        NcclOp::AllReduce => Collective::AllReduce,
        NcclOp::AllGather => Collective::AllGather,
        NcclOp::ReduceScatter => Collective::ReduceScatter,
        NcclOp::Broadcast => Collective::Broadcast,
        NcclOp::Reduce => Collective::Reduce,
        NcclOp::AllToAll => Collective::AllToAll,
        NcclOp::SendRecv => Collective::SendRecv,
        NcclOp::Gather => Collective::Gather,
        NcclOp::Scatter => Collective::Scatter,
    }
}

fn data_type(dtype: Dtype) -> DataType {
    match dtype {
        Dtype::I8 => DataType::Int8,
        Dtype::U8 => DataType::Uint8,
        Dtype::I32 => DataType::Int32,
        Dtype::U32 => DataType::Uint32,
        Dtype::I64 => DataType::Int64,
        Dtype::U64 => DataType::Uint64,
        Dtype::F16 => DataType::Float16,
        Dtype::F32 => DataType::Float32,
        Dtype::F64 => DataType::Float64,
        Dtype::Bf16 => DataType::Bfloat16,
        Dtype::F8E4M3 => DataType::Float8E4M3,
        Dtype::F8E5M2 => DataType::Float8E5M2,
    }
}

fn reduction(redop: Redop) -> Reduction {
    match redop {
        Redop::Sum => Reduction::Sum,
        Redop::Prod => Reduction::Product,
        Redop::Max => Reduction::Maximum,
        Redop::Min => Reduction::Minimum,
        Redop::Avg => Reduction::Average,
    }
}

fn format(dtype: Dtype) -> ElementFormat {
    let (exponent_bits, mantissa_bits) = match dtype {
        Dtype::F8E4M3 => (4, 3),
        Dtype::F8E5M2 => (5, 2),
        Dtype::F16 => (5, 10),
        Dtype::Bf16 => (8, 7),
        Dtype::F32 => (8, 23),
        Dtype::F64 => (11, 52),
        Dtype::I8 | Dtype::U8 | Dtype::I32 | Dtype::U32 | Dtype::I64 | Dtype::U64 => (0, 0),
    };
    let is_signed = !matches!(dtype, Dtype::U8 | Dtype::U32 | Dtype::U64);
    ElementFormat {
        bytes: dtype.bytes() as u32,
        exponent_bits,
        mantissa_bits,
        is_signed: is_signed.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::with_context;

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn the_check_finds_one_planted_element_of_any_type() {
        use Dtype::*;
        let checker = with_context("stream", &[], true, |context| {
            Checker::new(&context.device(0).unwrap()).unwrap()
        });
        for dtype in [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2] {
            let buffer =
                CudaBuffer::on_device(checker.stream.device(), 10_007 * dtype.bytes()).unwrap();
            // On one rank, every reduction gives its input.
            for reduction in 0..=Operands::COPY {
                let operands =
                    Operands { seed: 1, ranks: 1, reduction, format: format(dtype), tolerance: 0 };
                let wrong = || {
                    operands
                        .check(
                            &checker,
                            buffer.region(),
                            (reduction == Operands::COPY).then_some(0),
                            0,
                        )
                        .unwrap()
                };
                operands.fill(&checker, buffer.region(), 0).unwrap();
                assert_eq!(wrong(), None, "{dtype} {reduction}");
                checker
                    .stream
                    .poison(buffer.region().part(10_006 * dtype.bytes(), dtype.bytes()))
                    .unwrap();
                assert_eq!(
                    wrong().map(|wrong| (wrong.count, wrong.first)),
                    Some((1, 10_006)),
                    "{dtype} {reduction}"
                );
            }
        }
    }
}
