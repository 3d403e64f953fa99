//! `burn`: passes over a GPU's memory, with matrix products while each tile is on its way.

use super::sampler::{Load, Pace};
use super::{Context, Result, must_fit};
use crate::catalog::burn::Burn;
use crate::hardware::sys::cuda::burn::{Burner, Fault, Outcome, PRODUCT_OPERATIONS};
use crate::model::{Dimension, Mismatch, Reading};

struct Passes {
    burner: Burner,
    gpu: u32,
    /// The first that the kernel found.
    mismatch: Option<Mismatch>,
}

impl Load for Passes {
    /// The seconds and the operations of one pass.
    fn batch(&mut self, count: u64) -> Result<Vec<f64>> {
        let (seconds, outcome) = self.burner.run(count)?;
        self.mismatch = self.mismatch.take().or_else(|| mismatch(&outcome, self.gpu));
        let operations = (outcome.products * PRODUCT_OPERATIONS) as f64;
        Ok(vec![seconds / count as f64, operations / count as f64])
    }

    /// Each pass checks the one before it.
    fn check(&mut self) -> Result<Option<Mismatch>> {
        self.batch(1)?;
        Ok(self.mismatch.take())
    }
}

fn mismatch(outcome: &Outcome, gpu: u32) -> Option<Mismatch> {
    let (fault, place, index) = match outcome {
        Outcome { memory: fault @ Fault { count: 1.., .. }, .. } => {
            (fault, format!("the 64-bit words of gpu{gpu}'s memory"), Some(fault.place))
        }
        Outcome { tensor: fault @ Fault { count: 1.., place, .. }, .. } => {
            let place = format!("the checksums of products on gpu{gpu}, multiprocessor {place}");
            (fault, place, None)
        }
        _ => return None,
    };
    let [expected, found] = [fault.expected, fault.found].map(|bits| format!("{bits:#x}"));
    Some(Mismatch { place, count: fault.count, index, expected, found })
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let burn = Burn::read(&context.task.params)?;
    let gpu = context.task.own.binding.gpu.ok_or("burn needs a GPU")?;
    let (device, bytes) = (context.device(gpu)?, burn.size.bytes()?);
    must_fit(bytes, Some(device.free_memory()?), &format!("gpu{gpu}"))?;
    let burner = Burner::new(&device, bytes, burn.intensity.0)?;
    let mut passes = Passes { burner, gpu, mismatch: None };
    // The first pass has nothing to check in memory, so it is never a sample.
    passes.batch(1)?;
    let (samples, mismatch) = context.sample_and_check(Pace::batches_up_to(256), &mut passes)?;
    let metrics = [
        ("bandwidth", samples.rate(2.0 * passes.burner.bytes() as f64)),
        ("tflops", samples.metric(Dimension::Number, |pass| pass[1] / pass[0] / 1e12)),
    ];
    Ok(samples.reading(metrics, mismatch))
}
