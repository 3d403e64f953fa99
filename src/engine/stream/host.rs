//! STREAM on host memory: pinned threads, each on the pages that it touched first.

use std::array::from_fn;
use std::hint::black_box;
use std::time::Instant;

use super::{SEEDS, array_bytes, result_of};
use crate::catalog::stream::{Stores, Stream, StreamOp};
use crate::engine::pinned_threads::{self, Barrier};
use crate::engine::sampler::{Load, Pace, Samples};
use crate::engine::{Context, Result, mismatch, must_fit_host, sum_mismatch};
use crate::hardware::sys::pages::Pages;
use crate::hardware::sys::pattern::{self, ArrayCheck, FloatElement, Recipe};
use crate::hardware::sys::simd::{HAS_STREAMING_STORES, Vectors};
use crate::model::{EngineError, EngineErrorKind, Mismatch, Params, Reading};

/// What `write` stores. Computing a pattern would make it a test of arithmetic on narrow CPUs.
const WRITTEN: f32 = 1234.5;
/// Each array begins this many cache lines after the one before: a third of a 4 KiB page.
const STAGGER_LINES: usize = 21;

/// `N` elements make a cache line, and each input has a halo of one line on each side.
struct HostArrays<T, const N: usize> {
    op: StreamOp,
    count: usize,
    inputs: Vec<Pages>,
    /// Empty for `read`.
    out: Pages,
    cpus: Vec<u32>,
    vectors: Vectors,
    /// The checksum of what `read` last read.
    word_sum: u32,
    element: std::marker::PhantomData<T>,
}

/// One thread's share of a batch.
struct ThreadRun {
    began: Instant,
    ended: Instant,
    word_sum: u32,
}

impl<T: FloatElement, const N: usize> HostArrays<T, N> {
    fn new(op: StreamOp, count: usize, cpus: Vec<u32>, vectors: Vectors) -> Result<Self> {
        let filled = |elements: usize, stagger: usize, recipe: Recipe| -> Result<Pages> {
            let pages = Pages::new(elements * size_of::<T>(), stagger);
            let mut pages =
                pages.map_err(|error| format!("cannot allocate host memory: {error}"))?;
            let parts = pinned_threads::split(pages.elements_mut::<T>(), cpus.len(), N);
            pinned_threads::run(&cpus, parts, |(first, part)| {
                pattern::fill(part, first as u64, &recipe)
            })?;
            Ok(pages)
        };
        let mut inputs = Vec::new();
        for (number, seed) in (1..).zip(&SEEDS[..op.inputs() as usize]) {
            inputs.push(filled(count + 2 * N, number * STAGGER_LINES, Recipe::of(*seed))?);
        }
        let out = filled(if op.writes() { count } else { 0 }, 0, Recipe::constant(f32::NAN))?;
        Ok(Self {
            op,
            count,
            inputs,
            out,
            cpus,
            vectors,
            word_sum: 0,
            element: std::marker::PhantomData,
        })
    }

    /// Runs `iterations` iterations, and gives the seconds of one.
    fn time(&mut self, iterations: u64, streaming: bool) -> Result<f64> {
        let (op, vectors, threads) = (self.op, self.vectors, self.cpus.len());
        let inputs: Vec<&[T]> = self.inputs.iter().map(Pages::elements).collect();
        let outputs = pinned_threads::split(self.out.elements_mut::<T>(), threads, N);
        let parts = pinned_threads::ranges(self.count, threads, N).zip(outputs);
        let barrier = Barrier::new(threads);
        let runs = pinned_threads::run(&self.cpus, parts, |(range, (_, out))| {
            // The part of input `at` that lies `shift` elements from this thread's.
            let input = |at: usize, shift: isize| {
                &inputs[at][(range.start + N).strict_add_signed(shift)..][..range.len()]
            };
            let mut word_sum = 0;
            barrier.wait();
            let began = Instant::now();
            for _ in 0..iterations {
                word_sum = iterate::<T, N>(
                    op,
                    LineWriter { vectors, streaming, out: black_box(&mut *out) },
                    input,
                );
                // As in STREAM: a thread that ran ahead would have more of the cache to itself.
                barrier.wait();
            }
            ThreadRun { began, ended: Instant::now(), word_sum }
        })?;
        self.word_sum = runs.iter().map(|run| run.word_sum).fold(0, u32::wrapping_add);
        let began = runs.iter().map(|run| run.began).fold(runs[0].began, Instant::min);
        let ended = runs.iter().map(|run| run.ended).fold(runs[0].ended, Instant::max);
        Ok((ended - began).as_secs_f64() / iterations as f64)
    }

    /// Whether streaming stores are faster here. They save reading the output, but not every
    /// CPU gains by it.
    fn streaming_wins(&mut self) -> Result<bool> {
        let iterations = (0.002 / self.time(1, false)?).clamp(1.0, 1000.0) as u64;
        let (mut best_streaming, mut best_cached) = (f64::MAX, f64::MAX);
        for _ in 0..3 {
            best_streaming = best_streaming.min(self.time(iterations, true)?);
            best_cached = best_cached.min(self.time(iterations, false)?);
        }
        // The check must see the output of the stores that get timed.
        self.poison()?;
        Ok(best_streaming < best_cached)
    }

    fn poison(&mut self) -> Result<()> {
        let parts = pinned_threads::split(self.out.elements_mut::<T>(), self.cpus.len(), N);
        pinned_threads::run(&self.cpus, parts, |(_, part)| part.fill(f32::NAN.into())).map(drop)
    }

    fn check(&self) -> Result<Option<Mismatch>> {
        let (array, place) = match self.op {
            StreamOp::Read => (
                &self.inputs[0].elements::<T>()[N..][..self.count],
                "the array read from host memory".into(),
            ),
            op => (self.out.elements::<T>(), format!("the output of {op} in host memory")),
        };
        let expected = if self.op == StreamOp::Write {
            Recipe::constant(WRITTEN)
        } else {
            result_of(self.op, N as u32)
        };
        let ranges = pinned_threads::ranges(self.count, self.cpus.len(), N);
        let parts = pinned_threads::run(&self.cpus, ranges, |range| {
            pattern::check(&array[range.clone()], range.start as u64, &expected)
        })?;
        let checked = parts.into_iter().fold(ArrayCheck::default(), ArrayCheck::then);
        let by_sum = sum_mismatch(checked.word_sum, self.word_sum, &place)
            .filter(|_| self.op == StreamOp::Read);
        Ok(checked.wrong.map(|wrong| mismatch(wrong, place)).or(by_sum))
    }
}

struct HostLoad<T, const N: usize> {
    arrays: HostArrays<T, N>,
    streaming: bool,
    /// What one pass reads and writes.
    bytes_moved: u64,
}

impl<T: FloatElement, const N: usize> Load for HostLoad<T, N> {
    fn batch(&mut self, _: &mut Context, count: u64) -> Result<Vec<f64>> {
        Ok(vec![self.arrays.time(count, self.streaming)?])
    }

    fn reading(&self, samples: &Samples) -> Reading {
        samples.reading([("bandwidth", samples.rate(self.bytes_moved as f64))])
    }

    fn check(&mut self, _: &mut Context) -> Result<Option<Mismatch>> {
        self.arrays.check()
    }

    fn spoil(&mut self) -> Result<()> {
        self.arrays.poison()
    }
}

struct LineWriter<'a, T> {
    vectors: Vectors,
    streaming: bool,
    out: &'a mut [T],
}

impl<T: FloatElement> LineWriter<'_, T> {
    /// Sets each element of the output to `op` of the same element of each input.
    #[inline(always)]
    fn map<const N: usize, const M: usize>(self, inputs: [&[T]; M], op: impl Fn([T; M]) -> T) {
        let (lines, tail) = self.out.as_chunks_mut::<N>();
        for (element, at) in tail.iter_mut().zip(lines.len() * N..) {
            *element = op(inputs.map(|input| input[at]));
        }
        let inputs = inputs.map(|input| input.as_chunks::<N>().0);
        self.vectors.write_lines(
            lines,
            self.streaming,
            #[inline(always)]
            move |at| {
                let loaded: [[T; N]; M] = from_fn(|input| inputs[input][at]);
                from_fn(|lane| op(from_fn(|input| loaded[input][lane])))
            },
        );
    }
}

/// One pass of one thread. Gives the sum of the words that `read` read.
fn iterate<'a, T: FloatElement, const N: usize>(
    op: StreamOp,
    out: LineWriter<T>,
    input: impl Fn(usize, isize) -> &'a [T],
) -> u32 {
    let [three, half, quarter, eighth] = [3.0, 0.5, 0.25, 0.125].map(T::from);
    match op {
        StreamOp::Read => return black_box(word_sum(out.vectors, black_box(input(0, 0)))),
        StreamOp::Write => out.map::<N, 0>([], |[]| WRITTEN.into()),
        StreamOp::Copy => out.map::<N, 1>([input(0, 0)], |[x]| x),
        StreamOp::Scale => out.map::<N, 1>([input(0, 0)], move |[x]| three * x),
        StreamOp::Add => out.map::<N, 2>([input(0, 0), input(1, 0)], |[x, y]| x + y),
        StreamOp::Triad => out.map::<N, 2>([input(0, 0), input(1, 0)], move |[x, y]| x + three * y),
        StreamOp::Stencil3 => out
            .map::<N, 3>([-1, 0, 1].map(|at| input(0, at)), move |[a, b, c]| {
                quarter * (a + c) + half * b
            }),
        StreamOp::Stencil5 => out
            .map::<N, 5>([-2, -1, 0, 1, 2].map(|at| input(0, at)), move |[a, b, c, d, e]| {
                eighth * (a + e) + quarter * (b + c + d)
            }),
    }
    0
}

fn word_sum<T: FloatElement>(vectors: Vectors, array: &[T]) -> u32 {
    vectors.run(
        #[inline(always)]
        || array.iter().fold(0u32, |sum, element| sum.wrapping_add(element.word_sum())),
    )
}

pub(super) fn measure<T: FloatElement, const N: usize>(
    context: &mut Context,
    stream: &Stream,
) -> Result<Reading> {
    let (bytes, place) = (array_bytes(stream)?, &context.task.own.binding.cpus);
    must_fit_host(bytes * stream.op.arrays())?;
    let threads = stream
        .threads
        .map_or_else(|| pinned_threads::usual_count(place), |threads| threads.0 as usize);
    let vectors = Vectors::available()[0];
    let mut arrays = HostArrays::<T, N>::new(
        stream.op,
        bytes as usize / size_of::<T>(),
        pinned_threads::spread(place, threads),
        vectors,
    )?;
    let streaming = match stream.stores.unwrap_or(Stores::Auto) {
        Stores::Streaming if !HAS_STREAMING_STORES => {
            return Err(EngineError::new(
                EngineErrorKind::Unsupported,
                "streaming stores need an x86-64 CPU",
            ));
        }
        Stores::Auto => HAS_STREAMING_STORES && stream.op.writes() && arrays.streaming_wins()?,
        stores => stores == Stores::Streaming,
    };
    context.holds(arrays.inputs.first().unwrap_or(&arrays.out).elements::<T>());
    let mut load = HostLoad { arrays, streaming, bytes_moved: bytes * stream.op.arrays() };
    let reading = context.sample(Pace::batches_up_to(u64::MAX), &mut load)?;

    let mut details = Params::default();
    details.set("threads", threads);
    details.set("vectors", vectors.name());
    if stream.op.writes() {
        details
            .set("stores", if streaming { Stores::Streaming } else { Stores::Cached }.to_string());
    }
    Ok(Reading { details, ..reading })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hardware::sys::numa::allowed_cpus;

    const OPS: [StreamOp; 8] = [
        StreamOp::Read,
        StreamOp::Write,
        StreamOp::Copy,
        StreamOp::Scale,
        StreamOp::Add,
        StreamOp::Triad,
        StreamOp::Stencil3,
        StreamOp::Stencil5,
    ];

    fn arrays<T: FloatElement, const N: usize>(
        op: StreamOp,
        count: usize,
        vectors: Vectors,
    ) -> HostArrays<T, N> {
        HostArrays::new(op, count, pinned_threads::spread(&allowed_cpus().unwrap(), 3), vectors)
            .unwrap()
    }

    fn all_right<T: FloatElement, const N: usize>() {
        for (op, vectors) in
            OPS.into_iter().flat_map(|op| Vectors::available().into_iter().map(move |v| (op, v)))
        {
            for (count, streaming) in [(1, true), (1003, true), (1003, false)] {
                let mut arrays = arrays::<T, N>(op, count, vectors);
                assert!(arrays.check().unwrap().is_some(), "{op} passed before it ran");
                arrays.time(2, streaming).unwrap();
                assert_eq!(arrays.check().unwrap(), None, "{op} {} {count}", vectors.name());
            }
        }
    }

    #[test]
    fn every_kernel_is_right_at_odd_sizes_with_every_instruction_set() {
        all_right::<f32, 16>();
        all_right::<f64, 8>();
    }

    #[test]
    fn a_planted_wrong_element_is_caught() {
        for op in [StreamOp::Read, StreamOp::Copy, StreamOp::Triad] {
            let mut arrays = arrays::<f64, 8>(op, 1000, Vectors::available()[0]);
            arrays.inputs[0].elements_mut::<f64>()[8 + 777] += 1.0;
            arrays.time(1, true).unwrap();
            let found = arrays.check().unwrap().unwrap();
            assert_eq!((found.index, found.count), (Some(777), 1), "{op}");
        }
    }
}
