//! STREAM on a GPU's memory.

use super::{SEEDS, array_bytes, result_of};
use crate::catalog::stream::{Op, Stream};
use crate::engine::sampler::{Load, Pace, Samples};
use crate::engine::{Context, Result, mismatch, must_fit, sum_mismatch};
use crate::hardware::sys::cuda::check::{Checker, Gate};
use crate::hardware::sys::cuda::stream::{HALO, StreamKernel, threads_per_multiprocessor};
use crate::hardware::sys::cuda::{CudaBuffer, CudaEvent};
use crate::hardware::sys::pattern::Recipe;
use crate::model::{Mismatch, Params, Reading, Value};

/// Launches that fit in the driver's queue while the gate is closed.
const MAX_LAUNCHES: u64 = 256;

/// The block size that measured fastest on Hopper.
fn usual_threads(op: Op) -> u32 {
    match op {
        Op::Copy | Op::Scale | Op::Add | Op::Triad | Op::Stencil3 | Op::Stencil5 => 128,
        Op::Read | Op::Write => 256,
    }
}

struct Arrays {
    op: Op,
    width: u64,
    bytes: u64,
    inputs: Vec<CudaBuffer>,
    /// For `read`, the word that receives its sum.
    out: CudaBuffer,
    checker: Checker,
}

impl Arrays {
    fn new(context: &mut Context, stream: &Stream, index: u32) -> Result<Self> {
        let (device, op) = (context.device(index)?, stream.op);
        let (width, bytes) = (stream.dtype.bytes(), array_bytes(stream)?);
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
            Op::Read => StreamKernel::reading(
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
        let checked = self.checker.check(
            self.inputs[0].region().part(HALO, self.bytes),
            self.width,
            &expected,
        )?;
        let place = "the array read from GPU memory";
        let by_sum = sum_mismatch(checked.word_sum, kernel.word_sum(&self.checker.stream)?, place);
        Ok(checked.wrong.map(|wrong| mismatch(wrong, place)).or(by_sum))
    }
}

struct Launches<'a> {
    arrays: &'a Arrays,
    kernel: StreamKernel<'a>,
    flush: Option<StreamKernel<'a>>,
    gate: Gate,
    start: CudaEvent,
    end: CudaEvent,
    /// What one launch reads and writes.
    bytes_moved: u64,
}

impl Load for Launches<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        let queue = &self.arrays.checker.stream;
        let closed = self.gate.close(queue)?;
        self.flush.iter().try_for_each(|flush| flush.queue(queue))?;
        queue.record(&self.start)?;
        (0..count).try_for_each(|_| self.kernel.queue(queue))?;
        queue.record(&self.end)?;
        drop(closed);
        queue.synchronize()?;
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

pub(super) fn measure(context: &mut Context, stream: &Stream, index: u32) -> Result<Reading> {
    let arrays = Arrays::new(context, stream, index)?;
    let (queue, device) = (&arrays.checker.stream, arrays.checker.stream.device());
    let threads = stream.block_size.map_or(usual_threads(stream.op), |threads| threads.0);
    let mut kernel = arrays.kernel(threads)?;
    let full = threads_per_multiprocessor(device)?;
    let by_share =
        stream.occupancy.map(|share| ((share.0 * f64::from(full) + 0.5) as u32 / threads).max(1));
    let blocks = kernel.limit_blocks(
        device,
        stream.blocks_per_sm.map(|most| most.0).or(by_share).unwrap_or(u32::MAX),
    )?;

    // Reading evicts the cache and leaves it clean, where a memset would leave lines to write back.
    let flush_bytes = 4 * context.node.gpus[index as usize].l2.0;
    let spare = (stream.flush_l2 == Some(true))
        .then(|| CudaBuffer::on_device(device, flush_bytes + 4))
        .transpose()?;
    let flush = spare.as_ref().map(|spare| {
        queue.poison(spare.region())?;
        StreamKernel::reading(
            device,
            spare.region().part(0, flush_bytes),
            spare.region().part(flush_bytes, 4),
            256,
        )
    });
    let flush = flush.transpose()?;

    let pace = Pace::batches_up_to(if flush.is_some() { 1 } else { MAX_LAUNCHES });
    let (gate, start, end) = (Gate::new(device)?, CudaEvent::new(device)?, CudaEvent::new(device)?);
    let bytes_moved = arrays.bytes * stream.op.arrays();
    let mut launches = Launches { arrays: &arrays, kernel, flush, gate, start, end, bytes_moved };
    let reading = context.sample(pace, &mut launches)?;

    let mut details = Params::default();
    details.set("block_size", threads);
    details.set("blocks_per_sm", blocks);
    details.set("occupancy", Value::Float(f64::from(blocks * threads) / f64::from(full)));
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
                    Arrays::new(context, &Stream::read(&context.task.params).unwrap(), 0).unwrap();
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
