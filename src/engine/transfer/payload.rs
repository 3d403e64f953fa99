//! A transfer's data: putting it in place, and checking what arrived.

use std::collections::BTreeMap;

use super::storage::Storage;
use crate::catalog::transfer::Transfer;
use crate::engine::{Context, Result, mismatch, pinned_threads, sum_mismatch};
use crate::hardware::sys::cuda::check::Checker;
use crate::hardware::sys::pattern::{self, ArrayCheck, Recipe};
use crate::model::Mismatch;

/// What a transfer without sources writes.
pub const CONSTANT: f32 = 1234.5;
/// Threads divide a buffer at whole cache lines, so that no two write to one line.
pub const FLOATS_IN_A_LINE: usize = 16;
/// The most sources of a transfer, each of which has a pattern of its own.
const SEEDS_OF_A_TRANSFER: u32 = 16;

/// Fills and checks buffers. It uses a GPU if one can address them, which is far faster.
pub struct BufferChecker {
    checkers: BTreeMap<u32, Checker>,
    cpus: Vec<u32>,
}

impl BufferChecker {
    pub fn new(context: &mut Context) -> Result<Self> {
        let own = &context.task.own;
        let checker = |index: &u32| Ok((*index, Checker::new(&context.device(*index)?)?));
        let checkers = own.gpus.iter().map(checker).collect::<Result<_>>()?;
        let place = &own.binding.cpus;
        Ok(Self {
            checkers,
            cpus: pinned_threads::spread(place, pinned_threads::usual_count(place).min(16)),
        })
    }

    /// The checker of the GPU that holds `storage`, or else of the one that executes `transfer`.
    fn gpu_checker(&self, storage: &Storage, transfer: &Transfer) -> Option<&Checker> {
        if storage.is_pageable() {
            return None;
        }
        self.checkers.get(&storage.memory.gpu().or(transfer.executor.gpu())?)
    }

    fn fill(&self, storage: &mut Storage, transfer: &Transfer, recipe: &Recipe) -> Result<()> {
        if let Some(checker) = self.gpu_checker(storage, transfer) {
            return Ok(checker.fill(storage.region(), 4, recipe)?);
        }
        let parts = pinned_threads::split(storage.on_host()?, self.cpus.len(), FLOATS_IN_A_LINE);
        pinned_threads::run(&self.cpus, parts, |(first, part)| {
            pattern::fill(part, first as u64, recipe)
        })
        .map(drop)
    }

    fn check(
        &self,
        storage: &mut Storage,
        transfer: &Transfer,
        recipe: &Recipe,
    ) -> Result<ArrayCheck> {
        if let Some(checker) = self.gpu_checker(storage, transfer) {
            return Ok(checker.check(storage.region(), 4, recipe)?);
        }
        let parts = pinned_threads::split(storage.on_host()?, self.cpus.len(), FLOATS_IN_A_LINE);
        let parts = pinned_threads::run(&self.cpus, parts, |(first, part)| {
            pattern::check(part, first as u64, recipe)
        })?;
        Ok(parts.into_iter().fold(ArrayCheck::default(), ArrayCheck::then))
    }

    /// The word sum of what `transfer` reads, if `recipe` is the sum of its sources.
    fn word_sum(&self, transfer: &Transfer, recipe: &Recipe) -> Result<u32> {
        let count = transfer.bytes / 4;
        if let Some(checker) = transfer.executor.gpu().and_then(|gpu| self.checkers.get(&gpu)) {
            return Ok(checker.word_sum(count, 4, recipe)?);
        }
        let sum = |range: std::ops::Range<usize>| {
            range.fold(0u32, |sum, at| sum.wrapping_add(recipe.value(at as u64).to_bits()))
        };
        let sums = pinned_threads::run(
            &self.cpus,
            pinned_threads::ranges(count as usize, self.cpus.len(), 1),
            sum,
        )?;
        Ok(sums.into_iter().fold(0, u32::wrapping_add))
    }
}

/// One transfer with those of its buffers that are on this rank.
pub struct Payload {
    pub transfer: Transfer,
    pub sources: Vec<Storage>,
    pub destinations: Vec<Storage>,
    /// Its place among the job's transfers.
    pub number: usize,
    /// The checksum of what a transfer without destinations last read.
    pub word_sum: u32,
}

impl Payload {
    /// `number` tells the transfers of a job apart, so that data from the wrong one is wrong.
    pub fn new(
        context: &mut Context,
        checker: &BufferChecker,
        transfer: Transfer,
        number: usize,
    ) -> Result<Option<Self>> {
        let Some(own) = transfer.on(context.task.rank as u32) else { return Ok(None) };
        let storage =
            |memory| Storage::new(context, memory, transfer.bytes, transfer.executor.gpu());
        let mut sources = own.ends().map(storage).collect::<Result<Vec<_>>>()?;
        let destinations = sources.split_off(own.sources.len());
        let mut payload = Self { transfer, sources, destinations, number, word_sum: 0 };
        let seeds = payload.seeds();
        for (source, seed) in payload.sources.iter_mut().zip(seeds) {
            checker.fill(source, &payload.transfer, &Recipe::of(seed))?;
        }
        payload.poison(checker)?;
        Ok(Some(payload))
    }

    /// The pattern of each source.
    fn seeds(&self) -> std::ops::Range<u32> {
        let first = self.number as u32 * SEEDS_OF_A_TRANSFER;
        first..first + self.transfer.sources.len() as u32
    }

    /// Fills the destinations with NaN, so that only a transfer can make them right.
    pub fn poison(&mut self, checker: &BufferChecker) -> Result<()> {
        for destination in &mut self.destinations {
            checker.fill(destination, &self.transfer, &Recipe::constant(f32::NAN))?;
        }
        Ok(())
    }

    pub fn check(&mut self, checker: &BufferChecker) -> Result<Option<Mismatch>> {
        let (transfer, seeds) = (&self.transfer, self.seeds());
        let sum = match transfer.sources.is_empty() {
            true => Recipe::constant(CONSTANT),
            false => seeds.clone().fold(Recipe::default(), |sum, seed| sum.plus(1.0, seed, 0)),
        };
        // Sources first: a wrong one explains a wrong destination.
        let sources = self
            .sources
            .iter_mut()
            .zip(seeds)
            .map(|(storage, seed)| ("source", storage, Recipe::of(seed)));
        let destinations =
            self.destinations.iter_mut().map(|storage| ("destination", storage, sum));
        for (role, storage, recipe) in sources.chain(destinations) {
            if let Some(wrong) = checker.check(storage, transfer, &recipe)?.wrong {
                return Ok(Some(mismatch(
                    wrong,
                    format!("{role} {} of {}", storage.memory, transfer.path()),
                )));
            }
        }
        if !transfer.destinations.is_empty() {
            return Ok(None);
        }
        let expected = checker.word_sum(transfer, &sum)?;
        Ok(sum_mismatch(expected, self.word_sum, &transfer.path()))
    }

    pub fn release(self, context: &mut Context) {
        for storage in self.sources.into_iter().chain(self.destinations) {
            storage.release(context);
        }
    }
}
