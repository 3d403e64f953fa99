//! Transfers that host threads drive: CPU executors, and copies of pageable memory, which block.

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Instant;

use super::payload::{CONSTANT, Payload};
use crate::engine::Result;
use crate::engine::pinned_threads::{self, Barrier};
use crate::hardware::sys::cuda::CudaStream;
use crate::hardware::sys::simd::Vectors;

/// The moment at which every lane of a batch starts.
pub struct Start {
    /// For the lanes' threads and the caller's.
    ready: Barrier,
    at: OnceLock<Instant>,
}

impl Start {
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
pub struct Counts {
    pub timed: u64,
    pub filler: u64,
}

impl Counts {
    /// Gives the seconds from `start` to the end of the timed iterations.
    fn run<T>(self, start: &Start, mut iterate: impl FnMut() -> T) -> (f64, Option<T>) {
        let began = start.wait();
        let last = (0..self.timed).fold(None, |_, _| Some(iterate()));
        let seconds = began.elapsed().as_secs_f64();
        (0..self.filler).for_each(|_| drop(iterate()));
        (seconds, last)
    }

    /// As `run`, and after an error it does nothing more.
    pub fn try_run(self, start: &Start, mut iterate: impl FnMut() -> Result<()>) -> Result<f64> {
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
    counts: Counts,
    start: &Start,
) -> Result<f64> {
    let (from, to) = (payload.sources[0].region(), payload.destinations[0].region());
    counts.try_run(start, || Ok(stream.copy(to, from).and_then(|()| stream.synchronize())?))
}

/// One thread's part of each source and of each destination.
type Slices<'a> = (Vec<&'a [f32]>, Vec<&'a mut [f32]>);

pub fn run_on_cpus(
    payload: &mut Payload,
    cpus: &[u32],
    counts: Counts,
    start: &Start,
) -> Result<f64> {
    let mut parts: Vec<Slices> = cpus.iter().map(|_| Default::default()).collect();
    let sources = payload.sources.iter_mut().map(|storage| (true, storage));
    for (is_source, storage) in
        sources.chain(payload.destinations.iter_mut().map(|storage| (false, storage)))
    {
        for (part, (_, slice)) in
            parts.iter_mut().zip(pinned_threads::split(storage.on_host()?, cpus.len(), 16))
        {
            if is_source { part.0.push(slice) } else { part.1.push(slice) }
        }
    }
    let (vectors, in_step) = (Vectors::available()[0], Barrier::new(cpus.len()));
    let ends = pinned_threads::run(cpus, parts, |(sources, mut destinations)| {
        counts.run(start, || {
            let word_sum = vectors.run(
                #[inline(always)]
                || move_once(black_box(&sources), black_box(&mut destinations)),
            );
            in_step.wait();
            black_box(word_sum)
        })
    })?;
    payload.word_sum = ends.iter().filter_map(|end| end.1).fold(0, u32::wrapping_add);
    Ok(ends.iter().map(|end| end.0).fold(0.0, f64::max))
}

/// Writes the sum of the sources to each destination. With none, gives the sum's word sum.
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
                total = total.wrapping_add(if destinations.is_empty() { word_sum(sum) } else { 0 });
            }
            return total;
        }
    }
    0
}
