//! `nccl`: one rank of a collective, timed as nccl-tests times it.

mod layout;

use std::sync::Arc;
use std::time::Instant;

use super::sampler::{Load, Pace, Samples};
use super::{Context, Result, mismatch, must_fit};
use crate::catalog::Verify;
use crate::catalog::nccl::{Algo, Dtype, LIBRARY_VARIABLE, Nccl as Settings, Op, Redop};
use crate::hardware::sys::cuda::check::Checker;
use crate::hardware::sys::cuda::collective::{ElementFormat, Operands};
use crate::hardware::sys::cuda::{CudaBuffer, CudaDevice, Graph, Region};
use crate::hardware::sys::nccl::{
    Call, Collective, Communicator, DataType, NcclLibrary, Reduction,
};
use crate::model::quantity::MIB;
use crate::model::{Binding, Dimension, Mismatch, Part, Phase, Reading};

/// Iterations move through a buffer of this size, so that none finds its data in a cache.
const WINDOW: u64 = 256 * MIB;
const MAX_SLOTS: u64 = 4096;
/// How many iterations nccl-tests queues between two waits.
const IN_A_ROW: u64 = 20;

/// A communicator's id, and the ranks of the job that form it.
pub struct Membership {
    id: Vec<u8>,
    members: Vec<usize>,
    rank: usize,
    /// NCCL's threads and host buffers keep the binding that they were made under.
    binding: Binding,
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let settings = Settings::read(&context.task.params)?;
    let nccl = match context.warm.nccl {
        Some(nccl) => nccl,
        None => *context
            .warm
            .nccl
            .insert(NcclLibrary::load(std::env::var(LIBRARY_VARIABLE).ok().as_deref())?),
    };
    context.team.loaded(&nccl.library);
    nccl.require(if settings.dtype.is_fp8() { 22_400 } else { 0 }, "fp8")?;
    nccl.require(
        if settings.dtype == Dtype::Bf16 || settings.redop == Redop::Avg { 21_000 } else { 0 },
        "bf16 or avg",
    )?;
    // Before this version, NCCL falls back to its ring in silence.
    let strict = !matches!(settings.algo, Algo::Auto | Algo::Ring);
    nccl.require(if strict { 22_400 } else { 0 }, "way to insist on an algorithm")?;
    let index = context.task.own.binding.gpu.ok_or("the rank has no GPU")?;
    let device = context.device(index)?;

    context.team.enter(Phase::Connect);
    let (membership, communicator) = connect(context, &settings, nccl, &device)?;
    context.team.enter(Phase::Setup);
    let rig =
        Rig::new(&settings, nccl, &communicator, &device, index, membership.members[0] as u32)?;
    match rig.measure(context) {
        // NCCL registers the buffers that a graph captures, by address alone, and forgets them only
        // some calls after the graph is destroyed. The next job's buffers could get the same
        // addresses, so the communicator ends here, before the buffers are freed.
        Ok(reading) if settings.graph => {
            let windows = rig.into_windows();
            drop(communicator);
            drop(windows);
            Ok(reading)
        }
        Ok(reading) => {
            drop(rig);
            context.warm.communicator = Some((membership, communicator));
            Ok(reading)
        }
        Err(error) => {
            // Freeing anything would wait for kernels that wait for a peer. The worker is ended.
            std::mem::forget(rig);
            std::mem::forget(communicator);
            Err(error)
        }
    }
}

/// The last job's communicator, if every rank still has it and its place in it; else a new one.
fn connect(
    context: &mut Context,
    settings: &Settings,
    nccl: &'static NcclLibrary,
    device: &CudaDevice,
) -> Result<(Membership, Communicator)> {
    let (rank, groups) = (context.task.rank, settings.groups.split(&context.task.nodes));
    let members =
        groups.into_iter().find(|own| own.contains(&rank)).ok_or("the rank has no group")?;
    let kept = context.warm.communicator.take().filter(|(was, _)| {
        was.rank == rank && was.members == members && was.binding == context.task.own.binding
    });
    let ids = context.gather(kept.as_ref().map(|(was, _)| was.id.clone()))?;
    let agreed = members.iter().all(|member| ids[*member] == ids[rank]);
    let everywhere = context.gather(agreed && kept.is_some())?.iter().all(|agreed| *agreed);
    if let Some(kept) = kept.filter(|_| everywhere) {
        return Ok(kept);
    }
    let offered = if rank == members[0] { nccl.unique_id()? } else { Vec::new() };
    let id = context.gather(offered)?.swap_remove(members[0]);
    let position = members.partition_point(|member| *member < rank);
    let communicator = nccl.join(device, &id, position, members.len())?;
    Ok((Membership { id, members, rank, binding: context.task.own.binding.clone() }, communicator))
}

/// One rank's buffers for one collective.
struct Rig<'a> {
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

/// The iterations so far.
struct Turns<'a> {
    rig: &'a Rig<'a>,
    /// The node of each rank.
    nodes: &'a [u32],
    turn: u64,
}

impl Load for Turns<'_> {
    fn batch(&mut self, context: &mut Context, count: u64) -> Result<Vec<f64>> {
        self.turn += count;
        if self.rig.settings.verify != Verify::Every {
            return Ok(vec![self.rig.time(self.turn - count..self.turn)?]);
        }
        let (seconds, found) = self.rig.checked(self.turn - 1)?;
        context.report_wrong(found);
        Ok(vec![seconds])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        self.rig.reading(samples, self.nodes)
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        match self.rig.settings.verify {
            Verify::Every => Ok(None),
            Verify::Once => Ok(self.rig.checked(self.turn)?.1),
        }
    }
}

impl<'a> Rig<'a> {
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

    /// The send and receive buffers of iteration `turn`.
    fn buffers(&self, turn: u64) -> (Region<'_>, Region<'_>) {
        let (send, receive) = self.call.buffer_bytes(self.communicator.ranks);
        let offsets = if self.settings.in_place {
            layout::in_place_offsets(&self.call, self.communicator.rank)
        } else {
            (0, 0)
        };
        let slot = turn % self.slots * self.stride;
        let (first, last) = (&self.windows[0], &self.windows[self.windows.len() - 1]);
        (first.region().part(slot + offsets.0, send), last.region().part(slot + offsets.1, receive))
    }

    fn queue(&self, turns: std::ops::Range<u64>) -> Result<()> {
        for turn in turns {
            let (send, receive) = self.buffers(turn);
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
    fn time(&self, turns: std::ops::Range<u64>) -> Result<f64> {
        let (stream, count) = (&self.checker.stream, turns.end - turns.start);
        let graph: Option<Graph> = self
            .settings
            .graph
            .then(|| stream.capture(|| self.queue(turns.clone())))
            .transpose()?;
        self.barrier()?;
        let began = Instant::now();
        match &graph {
            Some(graph) => stream.replay(graph)?,
            None => self.queue(turns)?,
        }
        self.communicator.wait(stream)?;
        Ok(began.elapsed().as_secs_f64() / count as f64)
    }

    /// Runs iteration `turn` on fresh inputs, and checks what arrives.
    fn checked(&self, turn: u64) -> Result<(f64, Option<Mismatch>)> {
        let (rank, ranks) = (self.communicator.rank, self.communicator.ranks);
        let operands = Operands {
            seed: self.operands.seed.wrapping_add(1).wrapping_add(turn as u32),
            ..self.operands
        };
        let (send, receive) = self.buffers(turn);
        self.checker.stream.poison(receive)?;
        operands.fill(&self.checker, send, rank as u32)?;
        let seconds = self.time(turn..turn + 1)?;
        let width = self.call.data_type.bytes();
        for stretch in layout::expected(&self.call, rank, ranks) {
            let part = receive.part(stretch.at * width, self.call.count * width);
            if let Some(mut wrong) = operands.check(
                &self.checker,
                part,
                stretch.source.map(|rank| rank as u32),
                stretch.shift,
            )? {
                wrong.first += stretch.at;
                let source =
                    stretch.source.map_or("all ranks".into(), |source| format!("rank {source}"));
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
        let one_way = self.settings.op.has_root() || self.settings.op == Op::SendRecv;
        let in_a_row = if one_way || self.bytes < WINDOW { IN_A_ROW } else { 8 };
        Pace {
            fewest_in_batch: (self.bytes * in_a_row / (4 * MIB)).clamp(1, in_a_row),
            most_in_batch: if self.settings.verify == Verify::Every { 1 } else { 1024 },
            precision: 0.02,
            budget_seconds: 0.15,
            // A small collective's time is that of launching it, which drifts with the host by far
            // more than the precision. More batches do not make it repeat any better.
            budget_batches: 30,
            undivided: IN_A_ROW,
        }
    }

    fn measure(&self, context: &mut Context) -> Result<Reading> {
        let register = self
            .windows
            .iter()
            .filter(|_| self.settings.registered)
            .map(|window| Ok(self.communicator.register(window.region())?));
        let registrations = std::mem::ManuallyDrop::new(register.collect::<Result<Vec<_>>>()?);
        let mut turns = Turns { rig: self, nodes: &context.task.nodes, turn: 0 };
        let reading = context.sample(self.pace(), &mut turns)?;
        // No rank frees a buffer that another may still be reading. After an error, none is freed.
        context.gather(())?;
        drop(std::mem::ManuallyDrop::into_inner(registrations));
        Ok(reading)
    }

    fn reading(&self, samples: &Samples, nodes: &[u32]) -> Reading {
        let ranks = nodes.len();
        let groups = self.settings.groups.split(nodes);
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

fn collective(op: Op) -> Collective {
    match op {
        Op::AllReduce => Collective::AllReduce,
        Op::AllGather => Collective::AllGather,
        Op::ReduceScatter => Collective::ReduceScatter,
        Op::Broadcast => Collective::Broadcast,
        Op::Reduce => Collective::Reduce,
        Op::AllToAll => Collective::AllToAll,
        Op::SendRecv => Collective::SendRecv,
        Op::Gather => Collective::Gather,
        Op::Scatter => Collective::Scatter,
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
