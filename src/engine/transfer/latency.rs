//! The time of one dependent load from a kernel, as nvbandwidth's pointer chase measures it.

use super::storage::Storage;
use crate::catalog::transfer::{Memory, Transfer};
use crate::engine::sampler::{Load, Pace, Samples};
use crate::engine::{Context, Result};
use crate::hardware::sys::cuda::CudaStream;
use crate::hardware::sys::cuda::transfer::Chase;
use crate::model::{Mismatch, Reading};

struct Hops<'a> {
    chase: Chase<'a>,
    reader: &'a CudaStream,
    source: Memory,
}

impl Load for Hops<'_> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        Ok(vec![self.chase.run(self.reader, count)? / (count * u64::from(Chase::HOPS)) as f64])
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
    let (source, gpu) =
        (transfer.sources[0], transfer.executor.gpu().ok_or("latency needs a GPU")?);
    let mut ring = Storage::new(context, source, transfer.bytes, Some(gpu))?;
    let reader = CudaStream::new(&context.device(gpu)?)?;
    let writer = CudaStream::new(&context.device(source.gpu().unwrap_or(gpu))?)?;
    let chase = Chase::new(&writer, &reader, ring.region())?;
    // Several launches, so that each sample averages over multiprocessors.
    let pace = Pace { fewest_in_batch: 8, ..Pace::batches_up_to(256) };
    let reading = context.sample(pace, &mut Hops { chase, reader: &reader, source })?;
    ring.release(context);
    Ok(reading)
}
