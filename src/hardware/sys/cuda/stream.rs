//! The STREAM kernels of kernels/stream.cu.

use cudarc::driver::sys::CUfunction_attribute::*;

use super::kernel::{Kernel, LaunchShape, Module, arg, module};
use super::{Attribute, CudaBuffer, CudaDevice, CudaError, CudaStream, Region, Result};

const MODULE: Module = module!("stream");
/// Mirrors READ_DEPTH in kernels/stream.cu.
const READ_DEPTH: u64 = 4;
/// The bytes on each side of an input array, which stencils read. It keeps the array aligned.
pub const HALO: u64 = 1024;

/// One kernel, ready to launch on its arrays.
pub struct StreamKernel<'a> {
    kernel: Kernel,
    shape: LaunchShape,
    /// For `read`, the word that receives the sum.
    out: Region<'a>,
    inputs: [u64; 2],
    count: u64,
    /// The last argument: the seed for `write`, and for `read` whether it stores its sum.
    extra: u32,
}

impl<'a> StreamKernel<'a> {
    /// `op` on elements of `width` bytes. Each input is as long as `out`, plus a halo on each side.
    pub fn writing(
        device: &CudaDevice,
        op: &str,
        width: u64,
        out: Region<'a>,
        inputs: &'a [CudaBuffer],
        seed: u32,
        threads: u32,
    ) -> Result<Self> {
        let kernel = device.kernel(&MODULE, &format!("stream_{op}_f{}", width * 8))?;
        let mut addresses = [0; 2];
        for (address, input) in addresses.iter_mut().zip(inputs) {
            *address = input.region().part(HALO, out.bytes() + HALO).address();
        }
        let shape = shape(out.bytes(), 16, threads)?;
        Ok(Self { kernel, shape, out, inputs: addresses, count: out.bytes() / width, extra: seed })
    }

    /// Reads `array`. `total` is four bytes that it may write.
    pub fn reading(
        device: &CudaDevice,
        array: Region<'a>,
        total: Region<'a>,
        threads: u32,
    ) -> Result<Self> {
        let (kernel, shape) = (
            device.kernel(&MODULE, "stream_read")?,
            shape(array.bytes(), 16 * READ_DEPTH, threads)?,
        );
        Ok(Self {
            kernel,
            shape,
            out: total.part(0, 4),
            inputs: [array.address(), 0],
            count: array.bytes() / 4,
            extra: 0,
        })
    }

    pub fn queue(&self, stream: &CudaStream) -> Result<()> {
        self.queue_with(stream, self.extra)
    }

    fn queue_with(&self, stream: &CudaStream, extra: u32) -> Result<()> {
        let (out, [x, y]) = (self.out.address(), self.inputs);
        // SAFETY: every kernel takes these five, and the constructors checked the arrays' lengths.
        unsafe {
            self.kernel.launch(
                stream,
                self.shape,
                &mut [arg(&out), arg(&x), arg(&y), arg(&self.count), arg(&extra)],
            )
        }
    }

    /// Runs a reading kernel once, and gives the sum of the words that it read.
    pub fn word_sum(&self, stream: &CudaStream) -> Result<u32> {
        let mut total = [0u32];
        stream.upload(self.out, &total)?;
        self.queue_with(stream, 1)?;
        stream.download(&mut total, self.out)?;
        Ok(total[0])
    }

    fn resident_blocks(&self, shared: u32) -> Result<u32> {
        let (mut blocks, threads) = (0, self.shape.threads as i32);
        // SAFETY: the function is live, and it writes one integer.
        unsafe {
            cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                self.kernel.0,
                threads,
                shared as usize
            ))?
        };
        Ok(blocks as u32)
    }

    /// Lets a multiprocessor run at most `most` blocks at once, by making each block reserve
    /// shared memory that it never uses. Gives the number that will run.
    pub fn limit_blocks(&mut self, device: &CudaDevice, most: u32) -> Result<u32> {
        if self.resident_blocks(0)? > most {
            let largest = device
                .attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
            // SAFETY: the function is live.
            unsafe {
                cu!(cuFuncSetAttribute(
                    self.kernel.0,
                    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                    largest as i32
                ))?
            };
            // Reserve as little as will do, because shared memory comes out of the L1 cache.
            while self.shape.shared + 128 <= largest
                && self.resident_blocks(self.shape.shared)? > most
            {
                self.shape.shared += 128;
            }
        }
        self.resident_blocks(self.shape.shared)
    }
}

/// The most threads that a multiprocessor runs at once.
pub fn threads_per_multiprocessor(device: &CudaDevice) -> Result<u32> {
    device.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
}

fn shape(bytes: u64, bytes_per_thread: u64, threads: u32) -> Result<LaunchShape> {
    let blocks = i32::try_from(bytes.div_ceil(bytes_per_thread * u64::from(threads)));
    let blocks = blocks.map_err(|_| CudaError::GridTooLarge)?;
    Ok(LaunchShape { blocks: blocks as u32, threads, shared: 0 })
}
