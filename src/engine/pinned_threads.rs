//! Threads that each keep to one CPU and work in step.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Result;
use crate::hardware::sys::numa;
use crate::model::CpuList;

/// `count` of `cpus`, evenly apart so that they span caches and sockets. They repeat if too few.
pub fn spread(cpus: &CpuList, count: usize) -> Vec<u32> {
    let all: Vec<u32> = cpus.iter().collect();
    (0..count).map(|at| all[at * all.len() / count]).collect()
}

/// The threads to run on `cpus` by default: one each, unless a cgroup's quota allows fewer.
pub fn usual_count(cpus: &CpuList) -> usize {
    std::thread::available_parallelism().map_or(cpus.len(), |allowed| allowed.get().min(cpus.len()))
}

/// Runs `work` on each part, in a thread pinned to the matching CPU.
pub fn run<P: Send, R: Send>(
    cpus: &[u32],
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> R + Sync,
) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let spawn = |(part, cpu): (P, &u32)| {
            let (work, cpu) = (&work, *cpu);
            scope.spawn(move || {
                // The work goes on even if the pin fails, because the others wait for this thread.
                let pinned = numa::pin([cpu].into_iter());
                let result = work(part);
                pinned.map(|()| result).map_err(|error| format!("cannot run on CPU {cpu}: {error}"))
            })
        };
        let threads: Vec<_> = parts.into_iter().zip(cpus).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| Ok(thread.join().map_err(|_| "a thread panicked")??))
            .collect()
    })
}

/// Cuts `array` into exactly `count` parts at multiples of `grain`, each with its first index.
pub fn split<T>(mut array: &mut [T], count: usize, grain: usize) -> Vec<(usize, &mut [T])> {
    let mut parts = Vec::new();
    for range in ranges(array.len(), count, grain) {
        let (part, rest) = array.split_at_mut(range.len());
        parts.push((range.start, part));
        array = rest;
    }
    parts
}

pub fn ranges(
    length: usize,
    count: usize,
    grain: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let edge =
        move |at: usize| if at == count { length } else { length / grain * at / count * grain };
    (0..count).map(move |at| edge(at)..edge(at + 1))
}

/// A barrier that spins, because waking a sleeping thread takes longer than a small iteration.
pub struct Barrier {
    parties: usize,
    arrivals: AtomicUsize,
}

impl Barrier {
    pub fn new(parties: usize) -> Self {
        Self { parties, arrivals: AtomicUsize::new(0) }
    }

    pub fn wait(&self) {
        let everyone =
            (self.arrivals.fetch_add(1, Ordering::AcqRel) + 1).next_multiple_of(self.parties);
        let mut spins = 0u32;
        while self.arrivals.load(Ordering::Acquire) < everyone {
            spins = spins.saturating_add(1);
            if spins < 2000 { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn parts_cover_the_array_once(length in 0usize..500, count in 1usize..20) {
            let mut array: Vec<usize> = (0..length).collect();
            let parts = split(&mut array, count, 16);
            prop_assert_eq!(parts.len(), count);
            prop_assert!(parts.iter().all(|(first, part)| first % 16 == 0 && part.first().is_none_or(|at| at == first)));
            prop_assert_eq!(parts.iter().map(|(_, part)| part.len()).sum::<usize>(), length);
        }
    }
}
