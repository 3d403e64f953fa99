//! Transfers that host threads drive: CPU executors, and copies of pageable memory, which block.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Instant;

use super::payload::{CONSTANT, FLOATS_IN_A_LINE, Payload};
use crate::engine::Result;
use crate::engine::pinned_threads::{self, Barrier};
use crate::hardware::sys::cuda::CudaStream;
use crate::hardware::sys::simd::Vectors;

/// The moment at which every lane of a batch starts.
pub struct StartBarrier {
    /// For the lanes' threads and the caller's.
    ready: Barrier,
    at: OnceLock<Instant>,
}

impl StartBarrier {
    pub fn new(threads: usize) -> Self {
        Self { ready: Barrier::new(threads + 1), at: OnceLock::new() }
    }

    /// Waits for every thread. The first one through reads the clock for all.
    pub fn wait(&self) -> Instant {
        self.ready.wait();
        *self.at.get_or_init(Instant::now)
    }
}

/// Iterations to time, and more to run after them while other lanes finish.
#[derive(Clone, Copy)]
pub struct Iterations {
    pub timed: u64,
    pub untimed: u64,
}

impl Iterations {
    pub fn total(self) -> u64 {
        self.timed + self.untimed
    }

    /// Gives the seconds from `start` to the end of the timed iterations, and the last one's result.
    fn run<T>(self, start: &StartBarrier, mut iterate: impl FnMut() -> T) -> (f64, Option<T>) {
        let began = start.wait();
        let mut last = None;
        for _ in 0..self.timed {
            last = Some(iterate());
        }
        let seconds = began.elapsed().as_secs_f64();
        for _ in 0..self.untimed {
            iterate();
        }
        (seconds, last)
    }

    /// As `run`, and after an error it does nothing more.
    pub fn try_run(
        self,
        start: &StartBarrier,
        mut iterate: impl FnMut() -> Result<()>,
    ) -> Result<f64> {
        let mut result = Ok(());
        let (seconds, _) = self.run(start, || {
            if result.is_ok() {
                result = iterate();
            }
        });
        result.map(|()| seconds)
    }
}

pub fn copy_pageable(
    payload: &mut Payload,
    stream: &CudaStream,
    iterations: Iterations,
    start: &StartBarrier,
) -> Result<f64> {
    let (from, to) = (payload.sources[0].region(), payload.destinations[0].region());
    iterations.try_run(start, || Ok(stream.copy(to, from).and_then(|()| stream.synchronize())?))
}

/// One thread's part of each source and of each destination.
#[derive(Default)]
struct ThreadSlices<'a> {
    sources: Vec<&'a [f32]>,
    destinations: Vec<&'a mut [f32]>,
}

pub fn run_on_cpus(
    payload: &mut Payload,
    cpus: &[u32],
    iterations: Iterations,
    start: &StartBarrier,
) -> Result<f64> {
    let mut parts: Vec<ThreadSlices> = cpus.iter().map(|_| ThreadSlices::default()).collect();
    for source in &mut payload.sources {
        let slices = pinned_threads::split(source.on_host()?, cpus.len(), FLOATS_IN_A_LINE);
        for (part, (_, slice)) in parts.iter_mut().zip(slices) {
            part.sources.push(slice);
        }
    }
    for destination in &mut payload.destinations {
        let slices = pinned_threads::split(destination.on_host()?, cpus.len(), FLOATS_IN_A_LINE);
        for (part, (_, slice)) in parts.iter_mut().zip(slices) {
            part.destinations.push(slice);
        }
    }
    let vectors = Vectors::available()[0];
    let end_of_iteration = Barrier::new(cpus.len());
    let results =
        pinned_threads::run(cpus, parts, |ThreadSlices { sources, mut destinations }| {
            iterations.run(start, || {
                let word_sum = vectors.run(
                    #[inline(always)]
                    || move_once(black_box(&sources), black_box(&mut destinations)),
                );
                end_of_iteration.wait();
                black_box(word_sum)
            })
        })?;
    let (seconds, word_sums): (Vec<f64>, Vec<Option<u32>>) = results.into_iter().unzip();
    payload.word_sum = word_sums.into_iter().flatten().fold(0, u32::wrapping_add);
    Ok(seconds.into_iter().fold(0.0, f64::max))
}

/// Writes the sum of the sources to each destination. If there is no destination, it gives a
/// checksum instead: the sum of the 32-bit words that it would have written.
#[inline(always)]
fn move_once(sources: &[&[f32]], destinations: &mut [&mut [f32]]) -> u32 {
    /// Elements that stay in the first-level cache between the sum and its stores.
    const BLOCK: usize = 1024;
    let word_sum =
        |block: &[f32]| block.iter().fold(0u32, |sum, value| sum.wrapping_add(value.to_bits()));
    match (sources, destinations) {
        ([], destinations) => {
            destinations.iter_mut().for_each(|destination| destination.fill(CONSTANT))
        }
        ([source], []) => return word_sum(source),
        ([source], [destination]) => destination.copy_from_slice(source),
        ([first, others @ ..], destinations) => {
            let (mut buffer, mut total) = ([0.0; BLOCK], 0u32);
            for (at, block) in (0..).step_by(BLOCK).zip(first.chunks(BLOCK)) {
                let sum = &mut buffer[..block.len()];
                sum.copy_from_slice(block);
                for other in others {
                    sum.iter_mut().zip(&other[at..]).for_each(|(sum, value)| *sum += value);
                }
                for destination in destinations.iter_mut() {
                    destination[at..][..sum.len()].copy_from_slice(sum);
                }
                if destinations.is_empty() {
                    total = total.wrapping_add(word_sum(sum));
                }
            }
            return total;
        }
    }
    0
}
