//! The kernel of kernels/burn.cu, and the matrices that it multiplies.

use std::sync::Arc;

use super::kernel::{Kernel, LaunchShape, Module, arg, module};
use super::queue::PlainData;
use super::{CudaBuffer, CudaDevice, CudaError, CudaEvent, CudaStream, Result};

const MODULE: Module = module!("burn");
/// These mirror the constants in kernels/burn.cu.
const THREADS: u32 = 256;
const STEPS: usize = 8;
const SETS: u64 = 16;
const TILE_BYTES: u64 = 32 * 8 * 16;
const SIDE: usize = 64;
const INNER: usize = 16 * STEPS;
pub const PRODUCT_OPERATIONS: u64 = (2 * SIDE * SIDE * INNER) as u64;

/// The largest magnitudes in the two matrices: as many changing bits as keep every sum exact.
const LARGEST: [i32; 2] = [511, 255];
const _: () = assert!(LARGEST[0] * LARGEST[1] * (INNER as i32) < 1 << f32::MANTISSA_DIGITS);

/// Wrong values, with one example. Mirrors `Fault` in kernels/burn.cu.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BurnErrors {
    pub count: u64,
    /// The index of a 64-bit word of memory, or the number of a multiprocessor.
    pub place: u64,
    pub expected: u64,
    pub found: u64,
}

/// What passes did and found. Mirrors `Outcome` in kernels/burn.cu.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BurnCounters {
    tiles: u64,
    pub products: u64,
    pub memory: BurnErrors,
    pub tensor: BurnErrors,
}

// SAFETY: ten integers of one size.
unsafe impl PlainData for BurnCounters {}

/// The rows of the left matrix, or the columns of the right.
type OperandLines = Vec<[i32; INNER]>;

/// Power follows how many bits change, so the elements look random.
fn matrix(seed: u64, largest: i32) -> OperandLines {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let mut element = |_| {
        state = state.wrapping_mul(0xD134_2543_DE82_EF95).wrapping_add(1);
        (state >> 33) as i32 % (2 * largest + 1) - largest
    };
    (0..SIDE).map(|_| std::array::from_fn(&mut element)).collect()
}

/// The bits of an f16 that holds a whole number below 2048.
fn half(whole: i32) -> u32 {
    let bits = (whole as f32).to_bits();
    let (sign, magnitude) = (bits >> 31, bits & 0x7FFF_FFFF);
    // An f16 has 13 fewer bits of mantissa, and the bias of its exponent is 15 in place of 127.
    (sign << 15) | (magnitude >> 13).saturating_sub((127 - 15) << 10)
}

/// The words of one `Operands` in kernels/burn.cu. The layout is that of mma.m16n8k16.
fn operands(set: u64) -> Vec<u32> {
    let (left, right) = (matrix(2 * set + 1, LARGEST[0]), matrix(2 * set + 2, LARGEST[1]));
    let mut words = Vec::new();
    for step in 0..STEPS {
        // Each register's offsets: across the matrix, then along the inner dimension.
        for (matrix, registers) in
            [(&left, [(0, 0), (8, 0), (0, 8), (8, 8)]), (&right, [(0, 0), (0, 8), (8, 0), (8, 8)])]
        {
            for (block, lane) in (0..4).flat_map(|block| (0..32).map(move |lane| (block, lane))) {
                words.extend(registers.map(|(across, along)| {
                    let line = &matrix[16 * block + across + lane / 4];
                    let at = 16 * step + along + 2 * (lane % 4);
                    half(line[at]) | (half(line[at + 1]) << 16)
                }));
            }
        }
    }
    let mut checksums = [0u32; 32];
    for (row, a) in left.iter().enumerate() {
        for (column, b) in right.iter().enumerate() {
            let element: i32 = a.iter().zip(b).map(|(a, b)| a * b).sum();
            let lane = 4 * (row % 8) + column % 8 / 2;
            checksums[lane] = checksums[lane].wrapping_add((element as f32).to_bits());
        }
    }
    words.extend(checksums);
    words
}

/// Memory that is checked and rewritten pass after pass, while the tensor cores work.
pub struct Burner {
    stream: CudaStream,
    kernel: Kernel,
    memory: CudaBuffer,
    sets: CudaBuffer,
    counters: CudaBuffer,
    start: CudaEvent,
    end: CudaEvent,
    intensity: u32,
    passes: u64,
}

impl Burner {
    /// Takes the whole tiles in `bytes`. `intensity` is in operations for each byte moved.
    pub fn new(device: &Arc<CudaDevice>, bytes: u64, intensity: u32) -> Result<Self> {
        let words: Vec<u32> = (0..SETS).flat_map(operands).collect();
        let burner = Self {
            stream: CudaStream::new(device)?,
            kernel: device.kernel(&MODULE, "burn")?,
            sets: CudaBuffer::on_device(device, size_of_val(&words[..]) as u64)?,
            counters: CudaBuffer::on_device(device, size_of::<BurnCounters>() as u64)?,
            memory: CudaBuffer::on_device(device, bytes / TILE_BYTES * TILE_BYTES)?,
            start: CudaEvent::new(device)?,
            end: CudaEvent::new(device)?,
            intensity,
            passes: 0,
        };
        burner.stream.upload(burner.sets.region(), &words)?;
        Ok(burner)
    }

    pub fn bytes(&self) -> u64 {
        self.memory.region().bytes()
    }

    /// Runs `count` passes, and gives the seconds that they took. The very first pass only writes.
    pub fn run(&mut self, count: u64) -> Result<(f64, BurnCounters)> {
        let shape = LaunchShape {
            blocks: self.stream.device().multiprocessors,
            threads: THREADS,
            shared: 0,
        };
        let [memory, sets, found] =
            [&self.memory, &self.sets, &self.counters].map(|buffer| buffer.region().address());
        let (tiles, mut counters) = (self.bytes() / TILE_BYTES, [BurnCounters::default()]);
        self.stream.upload(self.counters.region(), &counters)?;
        self.stream.record(&self.start)?;
        for pass in self.passes..self.passes + count {
            let arguments = &mut [
                arg(&memory),
                arg(&tiles),
                arg(&pass),
                arg(&self.intensity),
                arg(&sets),
                arg(&found),
            ];
            // SAFETY: the kernel's arguments, with `tiles` tiles of memory and all of the sets.
            unsafe { self.kernel.launch(&self.stream, shape, arguments)? };
        }
        self.passes += count;
        self.stream.record(&self.end)?;
        self.stream.download(&mut counters, self.counters.region())?;
        let [counters] = counters;
        if counters.tiles != count * tiles {
            return Err(CudaError::TilesMissed { checked: counters.tiles, due: count * tiles });
        }
        Ok((self.end.seconds_since(&self.start)?, counters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(half: u32) -> f32 {
        let (sign, exponent, fraction) = ((half >> 15) & 1, (half >> 10) & 31, half & 1023);
        let magnitude = (1024 + fraction) as f32 * 2f32.powi(exponent as i32 - 25);
        if exponent == 0 { 0.0 } else { magnitude * (1.0 - 2.0 * sign as f32) }
    }

    #[test]
    fn every_element_is_exact_in_f16() {
        assert_eq!([0, 1, -2, 511].map(half), [0, 0x3C00, 0xC000, 0x5FFC]);
        assert!((-511..=511).all(|number| whole(half(number)) == number as f32));
    }

    /// Reads the fragments back by the PTX manual's formulas, and multiplies in f32, backwards.
    #[test]
    fn the_fragments_multiply_to_the_checksums() {
        let words = operands(3);
        let (fragments, checksums) = words.split_at(STEPS * 8 * 32 * 4);
        let element = |step: usize, fragment: usize, lane: usize, at: usize| {
            whole(fragments[((step * 8 + fragment) * 32 + lane) * 4 + at / 2] >> (16 * (at % 2)))
        };
        let mut found = [0u32; 32];
        for (row, column) in (0..SIDE).flat_map(|row| (0..SIDE).map(move |column| (row, column))) {
            let term = |k: usize| {
                let (step, thread, low, high) = (k / 16, k % 8 / 2, k % 2, k % 16 / 8);
                let a = low + 2 * (row % 16 / 8) + 4 * high;
                let b = low + 2 * high + 4 * (column % 16 / 8);
                element(step, row / 16, 4 * (row % 8) + thread, a)
                    * element(step, 4 + column / 16, 4 * (column % 8) + thread, b)
            };
            let sum: f32 = (0..INNER).rev().map(term).sum();
            let lane = 4 * (row % 8) + column % 8 / 2;
            found[lane] = found[lane].wrapping_add((sum + 0.0).to_bits());
        }
        assert_eq!(found, checksums);
    }

    #[test]
    #[ignore = "needs an NVIDIA GPU"]
    fn planted_faults_are_caught_in_memory_and_in_a_product() {
        super::super::init().unwrap();
        let device = CudaDevice::open(&super::super::gpus().unwrap()[0].0.uuid).unwrap();
        let mut burner = Burner::new(&device, 64 << 20, 128).unwrap();
        let faults =
            |(_, counters): (f64, BurnCounters)| (counters.memory.count, counters.tensor.count);
        assert_eq!(faults(burner.run(3).unwrap()), (0, 0));

        burner.stream.poison(burner.memory.region().part(8 * 777, 8)).unwrap();
        let BurnErrors { count, place, found, .. } = burner.run(2).unwrap().1.memory;
        assert_eq!((count, place, found), (1, 777, u64::MAX));

        burner.stream.upload(burner.sets.region(), &[half(1)]).unwrap();
        assert!(matches!(faults(burner.run(1).unwrap()), (0, 1..)));
    }
}
