//! Filling and checking arrays on a GPU, and the gate. The kernels are in kernels/check.cu.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::kernel::{Kernel, LaunchShape, Module, arg, module};
use super::queue::PlainData;
use super::{CudaBuffer, CudaDevice, CudaStream, Region, Result};
use crate::hardware::sys::pattern::{ArrayCheck, Recipe, WrongElements};

const MODULE: Module = module!("check");

/// Mirrors `Findings` in kernels/common.cuh.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct CheckCounters {
    wrong: u64,
    first: u64,
    expected: u64,
    found: u64,
    word_sum: u64,
}

// SAFETY: five integers of one size.
unsafe impl PlainData for CheckCounters {}

/// A stream for work outside timed windows, with room for a check's result.
pub struct Checker {
    pub stream: CudaStream,
    scratch: CudaBuffer,
}

impl Checker {
    pub fn new(device: &Arc<CudaDevice>) -> Result<Self> {
        Ok(Self { stream: CudaStream::new(device)?, scratch: CudaBuffer::on_device(device, 64)? })
    }

    fn kernel(&self, verb: &str, width: u64) -> Result<Kernel> {
        assert!(width == 4 || width == 8);
        self.stream.device().kernel(&MODULE, &format!("{verb}_f{}", width * 8))
    }

    /// Fills an array of floats of `width` bytes, and waits.
    pub fn fill(&self, array: Region, width: u64, recipe: &Recipe) -> Result<()> {
        let (kernel, count) = (self.kernel("fill", width)?, array.bytes() / width);
        let shape = self.stream.device().grid_stride_shape(count);
        // SAFETY: the kernel's arguments, and it writes `count` elements.
        unsafe {
            kernel.launch(
                &self.stream,
                shape,
                &mut [arg(&array.address()), arg(&count), arg(recipe)],
            )?
        };
        self.stream.synchronize()
    }

    pub fn check(&self, array: Region, width: u64, recipe: &Recipe) -> Result<ArrayCheck> {
        self.check_at(array.address(), array.bytes() / width, width, recipe)
    }

    /// The word sum of `count` elements of `recipe`.
    pub fn word_sum(&self, count: u64, width: u64, recipe: &Recipe) -> Result<u32> {
        Ok(self.check_at(0, count, width, recipe)?.word_sum)
    }

    fn check_at(
        &self,
        address: u64,
        count: u64,
        width: u64,
        recipe: &Recipe,
    ) -> Result<ArrayCheck> {
        let kernel = self.kernel("check", width)?;
        self.search(
            count,
            |bits| f64::from_bits(bits).to_string(),
            |shape, from, to, findings| {
                let arguments =
                    &mut [arg(&address), arg(&from), arg(&to), arg(recipe), arg(&findings)];
                // SAFETY: the kernel's arguments. It reads below `count`, and not at all from null.
                unsafe { kernel.launch(&self.stream, shape, arguments) }
            },
        )
    }

    /// Runs a check kernel, as `launch(shape, from, to, findings)`, over `count` elements.
    pub(super) fn search(
        &self,
        count: u64,
        show: impl Fn(u64) -> String,
        launch: impl Fn(LaunchShape, u64, u64, u64) -> Result<()>,
    ) -> Result<ArrayCheck> {
        let run = |from: u64, to: u64| -> Result<CheckCounters> {
            let mut findings = [CheckCounters { first: u64::MAX, ..CheckCounters::default() }];
            self.stream.upload(self.scratch.region(), &findings)?;
            launch(
                self.stream.device().grid_stride_shape(to - from),
                from,
                to,
                self.scratch.region().address(),
            )?;
            self.stream.download(&mut findings, self.scratch.region())?;
            Ok(findings[0])
        };
        let all = run(0, count)?;
        let mut checked = ArrayCheck { wrong: None, word_sum: all.word_sum as u32 };
        if all.wrong > 0 {
            // Many threads report at once, so the values in `all` may be those of any wrong
            // element. Check the first one alone, and fall back on `all` if it now reads right.
            let again = run(all.first, all.first + 1)?;
            let one = if again.wrong > 0 { again } else { all };
            checked.wrong = Some(WrongElements {
                count: all.wrong,
                first: all.first,
                expected: show(one.expected),
                found: show(one.found),
            });
        }
        Ok(checked)
    }
}

/// Holds streams while work is queued behind it, so that launch cost stays out of a timed window.
pub struct Gate {
    flag: CudaBuffer,
    kernel: Kernel,
}

/// The gate opens when this is dropped.
pub struct ClosedGate<'a>(&'a Gate);

impl Gate {
    /// Far longer than queueing a batch takes.
    const TIMEOUT_NANOSECONDS: u64 = 250_000_000;

    pub fn new(device: &Arc<CudaDevice>) -> Result<Self> {
        Ok(Self { flag: CudaBuffer::pinned(device, 4)?, kernel: device.kernel(&MODULE, "gate")? })
    }

    fn flag(&self) -> &AtomicU32 {
        let flag = std::ptr::with_exposed_provenance_mut(self.flag.region().address() as usize);
        // SAFETY: four aligned bytes of host memory that `self` owns, and the GPU only reads.
        unsafe { AtomicU32::from_ptr(flag) }
    }

    /// `stream` is on the gate's GPU.
    pub fn close(&self, stream: &CudaStream) -> Result<ClosedGate<'_>> {
        self.flag().store(0, Ordering::SeqCst);
        let (closed, shape) = (ClosedGate(self), LaunchShape { blocks: 1, threads: 1, shared: 0 });
        let (flag, timeout) = (self.flag.region().address(), Self::TIMEOUT_NANOSECONDS);
        // SAFETY: the kernel's arguments, and it reads the flag alone.
        unsafe { self.kernel.launch(stream, shape, &mut [arg(&flag), arg(&timeout)])? };
        Ok(closed)
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        self.0.flag().store(1, Ordering::SeqCst);
    }
}
