//! The time of one dependent load from a kernel, as nvbandwidth's pointer chase measures it.

use super::storage::Storage;
use crate::catalog::transfer::Transfer;
use crate::engine::sampler::Pace;
use crate::engine::{Context, Result};
use crate::hardware::sys::cuda::Stream;
use crate::hardware::sys::cuda::transfer::Chase;
use crate::model::{Mismatch, Reading};

pub(super) fn measure(context: &mut Context, transfer: &Transfer) -> Result<Reading> {
    let (source, gpu) =
        (transfer.sources[0], transfer.executor.gpu().ok_or("latency needs a GPU")?);
    let mut ring = Storage::new(context, source, transfer.bytes, Some(gpu))?;
    let reader = Stream::new(&context.device(gpu)?)?;
    let writer = Stream::new(&context.device(source.gpu().unwrap_or(gpu))?)?;
    let mut chase = Chase::new(&writer, &reader, ring.region())?;
    // Several launches, so that each sample averages over multiprocessors.
    let samples = context
        .sample(Pace { fewest_in_batch: 8, ..Pace::batches_up_to(256) }, |count| {
            Ok(vec![chase.run(&reader, count)? / (count * u64::from(Chase::HOPS)) as f64])
        })?;
    let (expected, found) = chase.position();
    let mismatch = (expected != found).then(|| Mismatch {
        place: format!("the pointer that the chase through {source} ended on"),
        count: 1,
        index: None,
        expected: format!("{expected:#x}"),
        found: format!("{found:#x}"),
    });
    drop(chase);
    ring.release(context);
    Ok(samples.reading([("latency", samples.latency())], mismatch))
}
