//! Transfers that are queued on a GPU behind its gate, by copy engine or by kernel.

use super::host_lane::Counts;
use super::payload::{CONSTANT, Payload};
use crate::catalog::transfer::Executor;
use crate::engine::Result;
use crate::hardware::sys::cuda::check::Gate;
use crate::hardware::sys::cuda::transfer::{Interleaved, Move, TransferKernel};
use crate::hardware::sys::cuda::{CudaEvent, CudaStream};

/// A GPU's gate, and the one event from which all its lanes are timed: streams can share a
/// hardware queue, and a lane's own start would leave out its wait there.
pub struct StartLine {
    pub gate: Gate,
    pub stream: CudaStream,
    pub start: CudaEvent,
}

/// Seconds an iteration: of a lane, and of each of its transfers, with any word sum.
pub struct Timing {
    pub seconds: f64,
    pub each: Vec<(f64, Option<u32>)>,
}

/// A GPU lane during one batch.
pub struct Queued<'a> {
    line: &'a StartLine,
    stream: &'a CudaStream,
    end: &'a CudaEvent,
    pub counts: Counts,
    moves: Vec<Move<'a>>,
    by: By<'a>,
}

enum By<'a> {
    CopyEngine,
    Kernel(TransferKernel<'a>),
    InterleavedKernel(Interleaved),
}

impl<'a> Queued<'a> {
    pub fn new(
        line: &'a StartLine,
        stream: &'a CudaStream,
        end: &'a CudaEvent,
        payloads: &'a mut [Payload],
        counts: Counts,
        interleave: bool,
    ) -> Result<Self> {
        let by_kernel = matches!(payloads[0].transfer.executor, Executor::Kernel(_));
        let one = |payload: &'a mut Payload| Move {
            sources: payload.sources.iter_mut().map(|storage| storage.region()).collect(),
            destinations: payload.destinations.iter_mut().map(|storage| storage.region()).collect(),
            bytes: payload.transfer.bytes,
            blocks: payload.transfer.units,
            constant: CONSTANT,
        };
        let moves: Vec<Move> = payloads.iter_mut().map(one).collect();
        let by = match (by_kernel, interleave) {
            (false, _) => By::CopyEngine,
            (true, false) => By::Kernel(TransferKernel::new(stream, &moves)?),
            (true, true) => By::InterleavedKernel(Interleaved::new(stream)?),
        };
        Ok(Self { line, stream, end, counts, moves, by })
    }

    pub fn queue(&self, round: u64) -> Result<()> {
        let is_last_timed = round + 1 == self.counts.timed;
        if round == 0 {
            self.stream.wait_for(&self.line.start)?;
        }
        match &self.by {
            _ if round >= self.counts.timed + self.counts.filler => {}
            By::Kernel(kernel) => kernel.queue(self.stream, is_last_timed)?,
            By::InterleavedKernel(kernel) => self
                .moves
                .as_chunks()
                .0
                .iter()
                .try_for_each(|pair| kernel.queue(self.stream, pair))?,
            By::CopyEngine => self
                .moves
                .iter()
                .try_for_each(|one| self.stream.copy(one.destinations[0], one.sources[0]))?,
        }
        Ok(if is_last_timed { self.stream.record(self.end) } else { Ok(()) }?)
    }

    pub fn finish(&self) -> Result<Timing> {
        self.stream.synchronize()?;
        let seconds = self.end.seconds_since(&self.line.start)? / self.counts.timed as f64;
        let each = match &self.by {
            By::CopyEngine | By::InterleavedKernel(_) => vec![(seconds, None); self.moves.len()],
            By::Kernel(kernel) => {
                let traces = kernel.traces(self.stream)?;
                // The GPU's own clock apportions the lane's time, which the events give.
                let longest = traces.iter().map(|trace| trace.seconds).fold(0.0, f64::max);
                let share = |own: f64| if own > 0.0 { own / longest } else { 1.0 };
                traces
                    .iter()
                    .map(|trace| (seconds * share(trace.seconds), Some(trace.word_sum)))
                    .collect()
            }
        };
        Ok(Timing { seconds, each })
    }
}
