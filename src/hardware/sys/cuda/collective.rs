//! Inputs for collectives and the check of their results. The kernels are in kernels/collective.cu.

use super::check::Checker;
use super::kernel::{Module, arg, module};
use super::{Region, Result};
use crate::hardware::sys::pattern::WrongElements;

const MODULE: Module = module!("collective");

/// How elements are encoded.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ElementFormat {
    /// 1, 2, 4 or 8.
    pub bytes: u32,
    /// Both 0 for an integer.
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub is_signed: u32,
}

/// Decides every rank's input. Mirrors `Operands` in kernels/collective.cu.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    pub seed: u32,
    pub ranks: u32,
    /// `ncclRedOp_t`, or `COPY`.
    pub reduction: u32,
    pub format: ElementFormat,
    /// In units of the last place.
    pub tolerance: u32,
}

impl Operands {
    /// In place of a reduction: the data is only moved, so any bits will do.
    pub const COPY: u32 = 5;

    fn count(&self, buffer: Region) -> u64 {
        assert!(matches!(self.format.bytes, 1 | 2 | 4 | 8));
        buffer.bytes() / u64::from(self.format.bytes)
    }

    /// Queues filling `buffer` with the input of `rank`.
    pub fn fill(&self, checker: &Checker, buffer: Region, rank: u32) -> Result<()> {
        let (device, count) = (checker.stream.device(), self.count(buffer));
        let (kernel, address) = (device.kernel(&MODULE, "collective_fill")?, buffer.address());
        // SAFETY: the kernel's arguments, and it writes `count` elements.
        unsafe {
            kernel.launch(
                &checker.stream,
                device.grid_stride_shape(count),
                &mut [arg(&address), arg(&count), arg(self), arg(&rank)],
            )
        }
    }

    /// Checks that `buffer` holds the input of `source`, or with `None` the reduction over all
    /// ranks, from element `shift` on.
    pub fn check(
        &self,
        checker: &Checker,
        buffer: Region,
        source: Option<u32>,
        shift: u64,
    ) -> Result<Option<WrongElements>> {
        let kernel = checker.stream.device().kernel(&MODULE, "collective_check")?;
        let (address, rank) = (buffer.address(), source.unwrap_or(u32::MAX));
        let show = |bits: u64| {
            if source.is_some() { format!("{bits:#x}") } else { f64::from_bits(bits).to_string() }
        };
        let checked = checker.search(self.count(buffer), show, |shape, from, to, findings| {
            let arguments = &mut [
                arg(&address),
                arg(&from),
                arg(&to),
                arg(self),
                arg(&rank),
                arg(&shift),
                arg(&findings),
            ];
            // SAFETY: the kernel's arguments, and it reads within the buffer.
            unsafe { kernel.launch(&checker.stream, shape, arguments) }
        })?;
        Ok(checked.wrong)
    }
}
