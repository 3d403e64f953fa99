//! Transfers that are queued on a GPU behind its gate, by copy engine or by kernel.

use std::sync::Arc;

use super::host_lane::Iterations;
use super::payload::{CONSTANT, Payload};
use super::storage::Storage;
use crate::catalog::transfer::Executor;
use crate::engine::Result;
use crate::hardware::sys::cuda::check::{ClosedGate, Gate};
use crate::hardware::sys::cuda::transfer::{
    GpuTransfer, InterleavedKernel, TransferKernel, TransferTrace,
};
use crate::hardware::sys::cuda::{CudaDevice, CudaEvent, CudaStream};

/// A GPU's gate, and the one event from which all of its lanes are timed. Streams can share a
/// hardware queue, so a start event on a lane's own stream would leave out its wait in that queue.
pub struct GpuStart {
    gate: Gate,
    stream: CudaStream,
    pub event: CudaEvent,
}

impl GpuStart {
    pub fn new(device: &Arc<CudaDevice>) -> Result<Self> {
        Ok(Self {
            gate: Gate::new(device)?,
            stream: CudaStream::new(device)?,
            event: CudaEvent::new(device)?,
        })
    }

    /// The event happens when the result is dropped.
    pub fn close_gate(&self) -> Result<ClosedGate<'_>> {
        let closed = self.gate.close(&self.stream)?;
        self.stream.record(&self.event)?;
        Ok(closed)
    }
}

/// What one iteration of a lane took.
pub struct LaneTiming {
    pub seconds: f64,
    pub transfers: Vec<TransferTiming>,
}

#[derive(Clone, Copy)]
pub struct TransferTiming {
    pub seconds: f64,
    /// The checksum of what a kernel read.
    pub word_sum: Option<u32>,
}

/// A GPU lane during one batch.
pub struct GpuBatch<'a> {
    start: &'a CudaEvent,
    stream: &'a CudaStream,
    end: &'a CudaEvent,
    pub iterations: Iterations,
    transfers: Vec<GpuTransfer<'a>>,
    method: CopyMethod<'a>,
}

enum CopyMethod<'a> {
    CopyEngine,
    Kernel(TransferKernel<'a>),
    InterleavedKernel(InterleavedKernel),
}

impl<'a> GpuBatch<'a> {
    pub fn new(
        start: &'a CudaEvent,
        stream: &'a CudaStream,
        end: &'a CudaEvent,
        payloads: &'a mut [Payload],
        iterations: Iterations,
        interleave: bool,
    ) -> Result<Self> {
        let executor = payloads[0].transfer.executor;
        let describe = |payload: &'a mut Payload| GpuTransfer {
            sources: payload.sources.iter_mut().map(Storage::region).collect(),
            destinations: payload.destinations.iter_mut().map(Storage::region).collect(),
            bytes: payload.transfer.bytes,
            blocks: payload.transfer.units,
            constant: CONSTANT,
        };
        let transfers: Vec<GpuTransfer> = payloads.iter_mut().map(describe).collect();
        let method = match executor {
            Executor::Kernel(_) if interleave => {
                CopyMethod::InterleavedKernel(InterleavedKernel::new(stream)?)
            }
            Executor::Kernel(_) => CopyMethod::Kernel(TransferKernel::new(stream, &transfers)?),
            _ => CopyMethod::CopyEngine,
        };
        Ok(Self { start, stream, end, iterations, transfers, method })
    }

    /// Queues the iteration with this number, if the lane has that many.
    pub fn queue(&self, iteration: u64) -> Result<()> {
        if iteration >= self.iterations.total() {
            return Ok(());
        }
        if iteration == 0 {
            self.stream.wait_for(self.start)?;
        }
        let is_last_timed = iteration + 1 == self.iterations.timed;
        match &self.method {
            CopyMethod::Kernel(kernel) => kernel.queue(self.stream, is_last_timed)?,
            CopyMethod::InterleavedKernel(kernel) => {
                let (pairs, _) = self.transfers.as_chunks();
                for pair in pairs {
                    kernel.queue(self.stream, pair)?;
                }
            }
            CopyMethod::CopyEngine => {
                for transfer in &self.transfers {
                    self.stream.copy(transfer.destinations[0], transfer.sources[0])?;
                }
            }
        }
        if is_last_timed {
            self.stream.record(self.end)?;
        }
        Ok(())
    }

    /// Waits for the lane to end.
    pub fn finish(&self) -> Result<LaneTiming> {
        self.stream.synchronize()?;
        let seconds = self.end.seconds_since(self.start)? / self.iterations.timed as f64;
        let CopyMethod::Kernel(kernel) = &self.method else {
            let each = TransferTiming { seconds, word_sum: None };
            return Ok(LaneTiming { seconds, transfers: vec![each; self.transfers.len()] });
        };
        // The events give the lane's time. The kernel's own clock says what share of that time
        // each of its transfers took.
        let traces = kernel.traces(self.stream)?;
        let longest = traces.iter().map(|trace| trace.seconds).fold(0.0, f64::max);
        let timing = |trace: &TransferTrace| {
            let share = if trace.seconds > 0.0 { trace.seconds / longest } else { 1.0 };
            TransferTiming { seconds: seconds * share, word_sum: Some(trace.word_sum) }
        };
        Ok(LaneTiming { seconds, transfers: traces.iter().map(timing).collect() })
    }
}
