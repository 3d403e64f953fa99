//! The buffers at a transfer's ends.

use crate::catalog::transfer::{Memory, Transfer};
use crate::engine::{Context, Result, bind, bind_rank, host_pages, must_fit, must_fit_host};
use crate::hardware::sys::cuda::{CudaBuffer, Region};
use crate::hardware::sys::pages::Pages;
use crate::model::CpuList;

/// Pinning takes longer than measuring, so a worker keeps this much for its next job.
const MAX_PINNED_KEPT: u64 = 4 << 30;

pub struct Storage {
    pub memory: Memory,
    bytes: u64,
    backing: Backing,
}

enum Backing {
    Cuda(CudaBuffer),
    Pages(Pages),
}

impl Storage {
    /// `bytes` of `memory`. Only a GPU tells pinned memory from pageable, so CPU threads, which
    /// have no `gpu`, get plain pages for both.
    pub fn new(
        context: &mut Context,
        memory: Memory,
        bytes: u64,
        gpu: Option<u32>,
    ) -> Result<Self> {
        let backing = match (memory, gpu) {
            (Memory::Gpu(index), _) => {
                Backing::Cuda(CudaBuffer::on_device(&context.device(index)?, bytes)?)
            }
            (Memory::Managed(index), _) => {
                Backing::Cuda(CudaBuffer::managed(&context.device(index)?, bytes)?)
            }
            (Memory::Pinned(numa), Some(index)) => {
                let (device, kept) = (context.device(index)?, &mut context.warm.pinned);
                let suits = |(own, buffer): &(Option<u32>, CudaBuffer)| {
                    *own == numa && buffer.region().bytes() >= bytes
                };
                Backing::Cuda(match kept.iter().position(suits) {
                    Some(at) => kept.swap_remove(at).1,
                    None => {
                        on_numa_node(context, numa, || Ok(CudaBuffer::pinned(&device, bytes)?))?
                    }
                })
            }
            (Memory::Pinned(numa) | Memory::Pageable(numa), _) => {
                Backing::Pages(on_numa_node(context, numa, || host_pages(bytes as usize))?)
            }
        };
        let mut storage = Self { memory, bytes, backing };
        if memory.is_host() {
            context.holds(storage.on_host()?);
        }
        Ok(storage)
    }

    pub fn region(&mut self) -> Region<'_> {
        match &mut self.backing {
            Backing::Cuda(buffer) => buffer.region().part(0, self.bytes),
            Backing::Pages(pages) => Region::of_pages(pages),
        }
    }

    /// Whether only the CPU can fill and check it.
    pub fn is_pageable(&self) -> bool {
        matches!(self.backing, Backing::Pages(_))
    }

    pub fn on_host(&mut self) -> Result<&mut [f32]> {
        match &mut self.backing {
            Backing::Pages(pages) => Ok(pages.elements_mut()),
            Backing::Cuda(buffer) => {
                let all = buffer.on_host().ok_or("the CPU cannot address GPU memory")?;
                Ok(&mut all[..self.bytes as usize / 4])
            }
        }
    }

    /// Frees it, or keeps it for the next job if it is pinned.
    pub fn release(self, context: &mut Context) {
        if let (Memory::Pinned(numa), Backing::Cuda(buffer)) = (self.memory, self.backing) {
            let kept = &mut context.warm.pinned;
            kept.push((numa, buffer));
            let size = |(_, buffer): &(Option<u32>, CudaBuffer)| buffer.region().bytes();
            while kept.iter().map(size).sum::<u64>() > MAX_PINNED_KEPT {
                kept.remove(0);
            }
        }
    }
}

/// Runs `allocate` so that its pages land on NUMA node `numa`.
fn on_numa_node<T>(
    context: &Context,
    numa: Option<u32>,
    allocate: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (node, binding) = (context.node, &context.task.own.binding);
    let near: Option<&CpuList> =
        numa.and_then(|id| node.numa(id)).map(|numa| &numa.cpus).filter(|cpus| !cpus.is_empty());
    bind(node, near.unwrap_or(&binding.cpus), numa)?;
    let allocated = allocate();
    bind_rank(node, binding)?;
    allocated
}

/// Opens the GPUs of `transfers`, lets each executor reach its ends, and checks that they fit.
pub fn prepare(context: &mut Context, transfers: &[Transfer]) -> Result<()> {
    // The bytes of all buffers on this GPU or, for `None`, on the host.
    let bytes_on = |gpu: Option<u32>| -> u64 {
        let buffers = |transfer: &Transfer| transfer.ends().filter(|end| end.gpu() == gpu).count();
        transfers.iter().map(|transfer| transfer.bytes * buffers(transfer) as u64).sum()
    };
    if must_fit_host(bytes_on(None)).is_err() {
        context.warm.pinned.clear();
    }
    must_fit_host(bytes_on(None))?;
    for index in context.task.own.gpus.clone() {
        let free = context.device(index)?.free_memory()?;
        must_fit(bytes_on(Some(index)), Some(free), &format!("gpu{index}"))?;
    }
    for transfer in transfers {
        let Some(executor) = transfer.executor.gpu() else { continue };
        for other in transfer.gpus().filter(|other| *other != executor) {
            let (own, peer) = (context.device(executor)?, context.device(other)?);
            own.enable_peer_access(&peer)?;
            // As nvbandwidth does: the driver may drive a copy from either end.
            if context.node.gpus[other as usize].peers.contains(&executor) {
                peer.enable_peer_access(&own)?;
            }
        }
    }
    Ok(())
}
