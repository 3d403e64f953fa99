//! STREAM on a GPU's memory.

use super::{SEEDS, array_bytes, result_of};
use crate::catalog::stream::{Stream, StreamOp};
use crate::engine::sampler::{Load, Pace, Samples};
use crate::engine::{Context, Result, mismatch, must_fit, sum_mismatch};
use crate::hardware::sys::cuda::check::{Checker, Gate};
use crate::hardware::sys::cuda::stream::{HALO, StreamKernel, threads_per_multiprocessor};
use crate::hardware::sys::cuda::{CudaBuffer, CudaEvent, CudaStream};
use crate::hardware::sys::pattern::Recipe;
use crate::model::{Mismatch, Params, Reading, Value};

/// Launches that fit in the driver's queue while the gate is closed.
const MAX_LAUNCHES: u64 = 256;

/// The block size that measured fastest on Hopper.
fn default_block_size(op: StreamOp) -> u32 {
    match op {
        StreamOp::Copy
        | StreamOp::Scale
        | StreamOp::Add
        | StreamOp::Triad
        | StreamOp::Stencil3
        | StreamOp::Stencil5 => 128,
        StreamOp::Read | StreamOp::Write => 256,
    }
}

struct GpuArrays {
    op: StreamOp,
    width: u64,
    bytes: u64,
    inputs: Vec<CudaBuffer>,
    /// For `read`, the word that receives its sum.
    out: CudaBuffer,
    checker: Checker,
}

impl GpuArrays {
    fn new(context: &mut Context, settings: &Stream, index: u32) -> Result<Self> {
        let (device, op) = (context.device(index)?, settings.op);
        let (width, bytes) = (settings.dtype.bytes(), array_bytes(settings)?);
        must_fit(bytes * op.arrays(), Some(device.free_memory()?), &format!("gpu{index}"))?;
        let (checker, mut inputs) = (Checker::new(&device)?, Vec::new());
        for seed in &SEEDS[..op.inputs() as usize] {
            let input = CudaBuffer::on_device(&device, bytes + 2 * HALO)?;
            checker.fill(input.region(), width, &Recipe::of(*seed))?;
            inputs.push(input);
        }
        let out = CudaBuffer::on_device(&device, if op.writes() { bytes } else { 4 })?;
        checker.stream.poison(out.region())?;
        Ok(Self { op, width, bytes, inputs, out, checker })
    }

    fn kernel(&self, threads: u32) -> Result<StreamKernel<'_>> {
        let (device, out) = (self.checker.stream.device(), self.out.region());
        Ok(match self.op {
            StreamOp::Read => StreamKernel::reading(
                device,
                self.inputs[0].region().part(HALO, self.bytes),
                out,
                threads,
            )?,
            op => StreamKernel::writing(
                device,
                &op.to_string(),
                self.width,
                out,
                &self.inputs,
                SEEDS[0],
                threads,
            )?,
        })
    }

    fn check(&self, kernel: &StreamKernel) -> Result<Option<Mismatch>> {
        let expected = result_of(self.op, (HALO / self.width) as u32);
        if self.op.writes() {
            let wrong = self.checker.check(self.out.region(), self.width, &expected)?.wrong;
            return Ok(wrong
                .map(|wrong| mismatch(wrong, format!("the output of {} in GPU memory", self.op))));
        }
        let input = self.inputs[0].region().part(HALO, self.bytes);
        let checked = self.checker.check(input, self.width, &expected)?;
        let place = "the array read from GPU memory";
        let by_sum = sum_mismatch(checked.word_sum, kernel.word_sum(&self.checker.stream)?, place);
        Ok(checked.wrong.map(|wrong| mismatch(wrong, place)).or(by_sum))
    }
}

struct GpuLoad<'a> {
    arrays: &'a GpuArrays,
    kernel: StreamKernel<'a>,
    flush: Option<StreamKernel<'a>>,
    gate: Gate,
    start: CudaEvent,
    end: CudaEvent,
    /// What one launch reads and writes.
    bytes_moved: u64,
}

impl Load for GpuLoad<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        let stream = &self.arrays.checker.stream;
        let closed_gate = self.gate.close(stream)?;
        if let Some(flush) = &self.flush {
            flush.queue(stream)?;
        }
        stream.record(&self.start)?;
        for _ in 0..count {
            self.kernel.queue(stream)?;
        }
        stream.record(&self.end)?;
        drop(closed_gate);
        stream.synchronize()?;
        Ok(vec![self.end.seconds_since(&self.start)? / count as f64])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        samples.reading([("bandwidth", samples.rate(self.bytes_moved as f64))])
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        self.arrays.check(&self.kernel)
    }

    fn spoil(&mut self) -> Result<()> {
        Ok(self.arrays.checker.stream.poison(self.arrays.out.region())?)
    }
}

/// The most blocks that the job lets a multiprocessor run at once.
fn max_blocks(settings: &Stream, block_size: u32, max_threads: u32) -> u32 {
    match (settings.blocks_per_sm, settings.occupancy) {
        (Some(blocks), _) => blocks.0,
        (None, Some(share)) => {
            let threads = (share.0 * f64::from(max_threads)).round() as u32;
            (threads / block_size).max(1)
        }
        (None, None) => u32::MAX,
    }
}

/// A kernel that evicts the L2 cache by reading all of `buffer` but its last word, which takes the
/// sum. Reading leaves the cache clean, where a memset would leave lines to write back.
fn flush_kernel<'a>(stream: &CudaStream, buffer: &'a CudaBuffer) -> Result<StreamKernel<'a>> {
    let all = buffer.region();
    stream.poison(all)?;
    let (array, sum) = (all.part(0, all.bytes() - 4), all.part(all.bytes() - 4, 4));
    Ok(StreamKernel::reading(stream.device(), array, sum, default_block_size(StreamOp::Read))?)
}

pub(super) fn measure(context: &mut Context, settings: &Stream, index: u32) -> Result<Reading> {
    let arrays = GpuArrays::new(context, settings, index)?;
    let stream = &arrays.checker.stream;
    let device = stream.device();
    let threads = settings.block_size.map_or(default_block_size(settings.op), |threads| threads.0);
    let mut kernel = arrays.kernel(threads)?;
    let max_threads = threads_per_multiprocessor(device)?;
    let blocks = kernel.limit_blocks(device, max_blocks(settings, threads, max_threads))?;

    let flush_bytes = 4 * context.node.gpus[index as usize].l2.0;
    let flush_buffer = match settings.flush_l2 {
        Some(true) => Some(CudaBuffer::on_device(device, flush_bytes + 4)?),
        _ => None,
    };
    let flush = flush_buffer.as_ref().map(|buffer| flush_kernel(stream, buffer)).transpose()?;

    let pace = Pace::batches_up_to(if flush.is_some() { 1 } else { MAX_LAUNCHES });
    let (gate, start, end) = (Gate::new(device)?, CudaEvent::new(device)?, CudaEvent::new(device)?);
    let bytes_moved = arrays.bytes * settings.op.arrays();
    let mut load = GpuLoad { arrays: &arrays, kernel, flush, gate, start, end, bytes_moved };
    let reading = context.sample(pace, &mut load)?;

    let mut details = Params::default();
    details.set("block_size", threads);
    details.set("blocks_per_sm", blocks);
    details.set("occupancy", Value::Float(f64::from(blocks * threads) / f64::from(max_threads)));
    Ok(Reading { details, ..reading })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::with_context;

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn a_planted_wrong_element_is_caught() {
        for op in ["op=read", "op=copy", "op=triad", "op=stencil5"] {
            with_context("stream", &[op, "size=1000008"], true, |context| {
                let arrays =
                    GpuArrays::new(context, &Stream::read(&context.task.params).unwrap(), 0)
                        .unwrap();
                let (kernel, queue) = (arrays.kernel(128).unwrap(), &arrays.checker.stream);
                kernel.queue(queue).unwrap();
                assert_eq!(arrays.check(&kernel).unwrap(), None);
                queue.poison(arrays.inputs[0].region().part(HALO + 8 * 777, 8)).unwrap();
                kernel.queue(queue).unwrap();
                let found = arrays.check(&kernel).unwrap().unwrap();
                let (first, count) = if op == "op=stencil5" { (775, 5) } else { (777, 1) };
                assert_eq!(
                    (found.index, found.count, found.found.as_str()),
                    (Some(first), count, "NaN"),
                    "{op}"
                );
            });
        }
    }
}
