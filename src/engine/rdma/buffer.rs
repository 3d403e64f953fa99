//! A registered buffer on the host or a GPU, and the data in it.

use std::sync::Arc;

use crate::engine::{Context, Result, host_pages, must_fit, must_fit_host};
use crate::hardware::sys::cuda::{CudaBuffer, CudaStream, Region};
use crate::hardware::sys::pages::Pages;
use crate::hardware::sys::pattern::{self, WrongElements};
use crate::hardware::sys::verbs::{Port, RegisteredRange, Registration, WriteOrdering};

/// The driver maps GPU memory for a NIC in whole pages, so a buffer gets pages of its own.
const GPU_PAGE: u64 = 2 << 20;

pub struct Buffer {
    /// First, so that it is released before its memory.
    registration: Registration,
    /// The buffer itself, or the way to and from a GPU's.
    pub pages: Pages,
    gpu: Option<(CudaBuffer, CudaStream)>,
    /// How the NIC reaches GPU memory.
    pub gpu_direct: Option<&'static str>,
}

impl Buffer {
    /// Holds the pattern `seed`, or else zeros, which are in no pattern.
    pub fn new(
        context: &mut Context,
        port: &Arc<Port>,
        bytes: u64,
        seed: Option<u32>,
        ordering: WriteOrdering,
    ) -> Result<Self> {
        must_fit_host(bytes)?;
        let mut pages = host_pages(bytes as usize)?;
        if let Some(seed) = seed {
            pattern::fill_bytes(pages.as_bytes_mut(), seed);
        }
        let Some(&index) = context.task.own.gpus.first() else {
            let region = Region::of_pages(&mut pages);
            let registration = Registration::new(port, region, ordering)?;
            context.holds(pages.as_bytes());
            return Ok(Self { registration, pages, gpu: None, gpu_direct: None });
        };
        let device = context.device(index)?;
        must_fit(bytes, Some(device.free_memory()?), &format!("gpu{index}"))?;
        let memory = CudaBuffer::on_device(&device, bytes.next_multiple_of(GPU_PAGE))?;
        let (stream, region) = (CudaStream::new(&device)?, memory.region().part(0, bytes));
        stream.write(region, pages.as_bytes())?;
        let (registration, way) = Registration::of_gpu(port, &device, region)?;
        Ok(Self { registration, pages, gpu: Some((memory, stream)), gpu_direct: Some(way) })
    }

    pub fn span(&self) -> RegisteredRange {
        self.registration.span
    }

    /// Zeroes all but the last `spared` bytes. It must follow a `check`.
    pub fn spoil(&mut self, spared: usize) -> Result<()> {
        let bytes = self.pages.as_bytes_mut();
        let length = bytes.len() - spared;
        bytes[..length].fill(0);
        if let Some((memory, stream)) = &self.gpu {
            stream.write(memory.region().part(0, bytes.len() as u64), bytes)?;
        }
        Ok(())
    }

    pub fn check(&mut self, seed: u32) -> Result<Option<WrongElements>> {
        if let Some((memory, stream)) = &self.gpu {
            stream.read(self.pages.as_bytes_mut(), memory.region())?;
        }
        Ok(pattern::check_bytes(self.pages.as_bytes(), seed))
    }
}
