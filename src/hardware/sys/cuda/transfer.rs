//! The kernels of kernels/transfer.cu.

use std::marker::PhantomData;

use super::kernel::{Kernel, LaunchShape, Module, arg, module};
use super::queue::PlainData;
use super::{CudaBuffer, CudaStream, Region, Result};

const MODULE: Module = module!("transfer");
/// Mirrors THREADS in kernels/transfer.cu.
const THREADS: u32 = 512;
/// Blocks of the transfer kernel that a multiprocessor runs at once.
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 2;

/// Mirrors `Entry` in kernels/transfer.cu.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct TransferEntry {
    sources: [u64; 16],
    destinations: [u64; 16],
    count: u64,
    source_count: u32,
    destination_count: u32,
    first_block: u32,
    blocks: u32,
    constant: f32,
    word_sum: u32,
    began: u64,
    ended: u64,
}

// SAFETY: numbers only, with the 4-byte fields in pairs.
unsafe impl PlainData for TransferEntry {}

/// One transfer for the kernel: arrays of f32 of one length, at most 16 on each side.
pub struct GpuTransfer<'a> {
    pub sources: Vec<Region<'a>>,
    pub destinations: Vec<Region<'a>>,
    pub bytes: u64,
    pub blocks: u32,
    /// What it writes if it has no source.
    pub constant: f32,
}

/// What the kernel recorded of a transfer, in the launch that had `record_trace`.
pub struct TransferTrace {
    pub seconds: f64,
    /// The checksum of what a transfer without destinations read.
    pub word_sum: u32,
}

/// One launch that runs several transfers at once, each on its own blocks.
pub struct TransferKernel<'a> {
    kernel: Kernel,
    entries: Vec<TransferEntry>,
    table: CudaBuffer,
    blocks: u32,
    arrays: PhantomData<Region<'a>>,
}

impl<'a> TransferKernel<'a> {
    pub fn new(stream: &CudaStream, transfers: &[GpuTransfer<'a>]) -> Result<Self> {
        let (mut entries, mut blocks) = (Vec::new(), 0);
        for transfer in transfers {
            let addresses = |regions: &[Region]| {
                let mut addresses = [0; 16];
                for (at, region) in regions.iter().enumerate() {
                    addresses[at] = region.part(0, transfer.bytes).address();
                }
                addresses
            };
            entries.push(TransferEntry {
                sources: addresses(&transfer.sources),
                destinations: addresses(&transfer.destinations),
                count: transfer.bytes / 4,
                source_count: transfer.sources.len() as u32,
                destination_count: transfer.destinations.len() as u32,
                first_block: blocks,
                blocks: transfer.blocks,
                constant: transfer.constant,
                began: u64::MAX,
                ..TransferEntry::default()
            });
            blocks += transfer.blocks;
        }
        let table = CudaBuffer::on_device(stream.device(), size_of_val(&entries[..]) as u64)?;
        stream.upload(table.region(), &entries)?;
        Ok(Self {
            kernel: stream.device().kernel(&MODULE, "transfer")?,
            entries,
            table,
            blocks,
            arrays: PhantomData,
        })
    }

    pub fn queue(&self, stream: &CudaStream, record_trace: bool) -> Result<()> {
        let shape = LaunchShape { blocks: self.blocks, threads: THREADS, shared: 0 };
        let (table, record_trace) = (self.table.region().address(), u32::from(record_trace));
        // SAFETY: the kernel's arguments. Every block has an entry, whose lengths `new` checked.
        unsafe { self.kernel.launch(stream, shape, &mut [arg(&table), arg(&record_trace)]) }
    }

    pub fn traces(&self, stream: &CudaStream) -> Result<Vec<TransferTrace>> {
        let mut entries = self.entries.clone();
        stream.download(&mut entries, self.table.region())?;
        // Time counts from the start of the launch, so that it includes any wait for free blocks.
        let began = entries.iter().map(|entry| entry.began).min().unwrap_or(0);
        let trace = |entry: &TransferEntry| TransferTrace {
            seconds: entry.ended.saturating_sub(began) as f64 / 1e9,
            word_sum: entry.word_sum,
        };
        Ok(entries.iter().map(trace).collect())
    }
}

/// Two plain copies of one length in one launch, on alternate warps.
pub struct InterleavedKernel(Kernel);

impl InterleavedKernel {
    pub fn new(stream: &CudaStream) -> Result<Self> {
        stream.device().kernel(&MODULE, "interleave").map(Self)
    }

    pub fn queue(&self, stream: &CudaStream, pair: &[GpuTransfer; 2]) -> Result<()> {
        const THREADS: u32 = 1024;
        let bytes = pair[0].bytes;
        let [[from_a, to_a], [from_b, to_b]] = pair.each_ref().map(|transfer| {
            [transfer.sources[0], transfer.destinations[0]].map(|end| end.part(0, bytes).address())
        });
        let (kernel, count) = (self.0, bytes / 4);
        let shape = LaunchShape {
            blocks: bytes.div_ceil(16 * u64::from(THREADS / 2)) as u32,
            threads: THREADS,
            shared: 0,
        };
        // SAFETY: the kernel's arguments, and all four arrays hold `count` floats.
        unsafe {
            kernel.launch(
                stream,
                shape,
                &mut [arg(&from_a), arg(&to_a), arg(&from_b), arg(&to_b), arg(&count)],
            )
        }
    }
}

/// A ring of pointers, one in each 128-byte line, and a GPU that follows it.
pub struct PointerChase<'a> {
    kernel: Kernel,
    ring: Region<'a>,
    /// The address reached, and the nanoseconds taken.
    state: CudaBuffer,
    launches: u64,
    reached: u64,
}

impl<'a> PointerChase<'a> {
    /// Dependent loads in one launch.
    pub const HOPS: u32 = 512;
    const LINE: u64 = 128;

    /// `writer` lays the ring out, and `reader` will follow it.
    pub fn new(writer: &CudaStream, reader: &CudaStream, ring: Region<'a>) -> Result<Self> {
        let (start, lines) = (ring.address(), ring.bytes() / Self::LINE);
        assert!(lines > 0);
        let link = writer.device().kernel(&MODULE, "link_lines")?;
        // SAFETY: the kernel's arguments, and it writes within `lines` lines.
        unsafe {
            link.launch(
                writer,
                writer.device().grid_stride_shape(lines),
                &mut [arg(&start), arg(&lines)],
            )?
        };
        writer.synchronize()?;
        let (kernel, state) = (
            reader.device().kernel(&MODULE, "chase")?,
            CudaBuffer::on_device(reader.device(), 16)?,
        );
        Ok(Self { kernel, ring, state, launches: 0, reached: start })
    }

    /// Runs `launches` launches, and gives the seconds that their loads took.
    pub fn run(&mut self, reader: &CudaStream, launches: u64) -> Result<f64> {
        let (mut state, address) = ([self.reached, 0], self.state.region().address());
        reader.upload(self.state.region(), &state)?;
        let shape = LaunchShape { blocks: reader.device().multiprocessors, threads: 1, shared: 0 };
        for _ in 0..launches {
            // Each launch runs on one block. Steps of 251, a prime, visit every multiprocessor.
            let (turn, hops) = ((self.launches * 251 % u64::from(shape.blocks)) as u32, Self::HOPS);
            // SAFETY: the kernel's arguments. Every pointer of the ring stays within it.
            unsafe {
                self.kernel.launch(reader, shape, &mut [arg(&address), arg(&hops), arg(&turn)])?
            };
            self.launches += 1;
        }
        reader.download(&mut state, self.state.region())?;
        self.reached = state[0];
        Ok(state[1] as f64 / 1e9)
    }

    /// The address that the chase should have reached, and the one that it did.
    pub fn position(&self) -> (u64, u64) {
        let line = self.launches * u64::from(Self::HOPS) % (self.ring.bytes() / Self::LINE);
        (self.ring.address() + line * Self::LINE, self.reached)
    }
}
