//! `burn`: passes over a GPU's memory, with matrix products while each tile is on its way.

use super::sampler::{Load, Pace, Samples};
use super::{Context, Result, must_fit};
use crate::catalog::burn::Burn;
use crate::hardware::sys::cuda::burn::{BurnCounters, Burner, PRODUCT_OPERATIONS};
use crate::model::{Dimension, Mismatch, Reading};

struct BurnLoad {
    burner: Burner,
    gpu: u32,
}

impl Load for BurnLoad {
    /// The seconds and the operations of one pass.
    fn batch(&mut self, context: &mut Context, count: u64) -> Result<Vec<f64>> {
        let (seconds, counters) = self.burner.run(count)?;
        context.report_wrong(mismatch(&counters, self.gpu));
        let operations = (counters.products * PRODUCT_OPERATIONS) as f64;
        Ok(vec![seconds / count as f64, operations / count as f64])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        samples.reading([
            ("bandwidth", samples.rate(2.0 * self.burner.bytes() as f64)),
            ("tflops", samples.metric(Dimension::Number, |pass| pass[1] / pass[0] / 1e12)),
        ])
    }

    /// Each pass checks the one before it.
    fn check(&mut self, context: &mut Context) -> Result<Option<Mismatch>> {
        self.batch(context, 1).map(|_| None)
    }
}

fn mismatch(counters: &BurnCounters, gpu: u32) -> Option<Mismatch> {
    let BurnCounters { memory, tensor, .. } = counters;
    let (errors, place, index) = if memory.count > 0 {
        (memory, format!("the 64-bit words of gpu{gpu}'s memory"), Some(memory.place))
    } else if tensor.count > 0 {
        let place =
            format!("the checksums of products on gpu{gpu}, multiprocessor {}", tensor.place);
        (tensor, place, None)
    } else {
        return None;
    };
    let [expected, found] = [errors.expected, errors.found].map(|bits| format!("{bits:#x}"));
    Some(Mismatch { place, count: errors.count, index, expected, found })
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let burn = Burn::read(&context.task.params)?;
    let gpu = context.task.own.binding.gpu.ok_or("burn needs a GPU")?;
    let (device, bytes) = (context.device(gpu)?, burn.size.bytes()?);
    must_fit(bytes, Some(device.free_memory()?), &format!("gpu{gpu}"))?;
    let burner = Burner::new(&device, bytes, burn.intensity.0)?;
    let mut load = BurnLoad { burner, gpu };
    // The first pass has nothing to check in memory, so it is never a sample.
    load.batch(context, 1)?;
    context.sample(Pace::batches_up_to(256), &mut load)
}
