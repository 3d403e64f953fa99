//! The time of one dependent load from a kernel, as nvbandwidth's pointer chase measures it.

use super::storage::Storage;
use crate::catalog::transfer::{Memory, Transfer};
use crate::engine::sampler::{Load, Pace, Samples};
use crate::engine::{Context, Result};
use crate::hardware::sys::cuda::CudaStream;
use crate::hardware::sys::cuda::transfer::PointerChase;
use crate::model::{Mismatch, Reading};

struct LatencyLoad<'a> {
    chase: PointerChase<'a>,
    reader: &'a CudaStream,
    source: Memory,
}

impl Load for LatencyLoad<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        let loads = count * u64::from(PointerChase::HOPS);
        Ok(vec![self.chase.run(self.reader, count)? / loads as f64])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        samples.reading([("latency", samples.latency())])
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        let (expected, found) = self.chase.position();
        Ok((expected != found).then(|| Mismatch {
            place: format!("the pointer that the chase through {} ended on", self.source),
            count: 1,
            index: None,
            expected: format!("{expected:#x}"),
            found: format!("{found:#x}"),
        }))
    }
}

pub(super) fn measure(context: &mut Context, transfer: &Transfer) -> Result<Reading> {
    let source = transfer.sources[0];
    let gpu = transfer.executor.gpu().ok_or("latency needs a GPU")?;
    let mut ring = Storage::new(context, source, transfer.bytes, Some(gpu))?;
    let reader = CudaStream::new(&context.device(gpu)?)?;
    let writer = CudaStream::new(&context.device(source.gpu().unwrap_or(gpu))?)?;
    let chase = PointerChase::new(&writer, &reader, ring.region())?;
    // Several launches, so that each sample averages over multiprocessors.
    let pace = Pace { fewest_in_batch: 8, ..Pace::batches_up_to(256) };
    let reading = context.sample(pace, &mut LatencyLoad { chase, reader: &reader, source })?;
    ring.release(context);
    Ok(reading)
}
