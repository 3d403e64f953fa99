//! `stream`: the bandwidth of one memory.

mod gpu;
mod host;

use super::{Context, Result};
use crate::catalog::stream::{Float, Stream, StreamOp};
use crate::hardware::sys::pattern::Recipe;
use crate::model::Reading;

/// The pattern in each input array.
const SEEDS: [u32; 2] = [1, 2];

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let stream = Stream::read(&context.task.params)?;
    match (context.task.own.binding.gpu, stream.dtype) {
        (Some(index), _) => gpu::measure(context, &stream, index),
        (None, Float::F32) => host::measure::<f32, 16>(context, &stream),
        (None, Float::F64) => host::measure::<f64, 8>(context, &stream),
    }
}

/// The bytes of an array: whole elements.
fn array_bytes(stream: &Stream) -> Result<u64> {
    Ok(stream.size.bytes()? / stream.dtype.bytes() * stream.dtype.bytes())
}

/// What `op` gives from inputs that begin with a halo of `halo` elements. `read` gives its input.
fn result_of(op: StreamOp, halo: u32) -> Recipe {
    let [x, y] = SEEDS;
    // The weighted sum of the elements of x around each element of the output.
    let window = |weights: &[f32]| {
        let first = halo - weights.len() as u32 / 2;
        let mut sum = Recipe::default();
        for (weight, shift) in weights.iter().zip(first..) {
            sum = sum.plus(*weight, x, shift);
        }
        sum
    };
    match op {
        StreamOp::Write => Recipe::of(x),
        StreamOp::Read | StreamOp::Copy => window(&[1.0]),
        StreamOp::Scale => window(&[3.0]),
        StreamOp::Add => window(&[1.0]).plus(1.0, y, halo),
        StreamOp::Triad => window(&[1.0]).plus(3.0, y, halo),
        StreamOp::Stencil3 => window(&[0.25, 0.5, 0.25]),
        StreamOp::Stencil5 => window(&[0.125, 0.25, 0.25, 0.25, 0.125]),
    }
}
