//! Runs against each other: diffs, and parts that lag their siblings. Pure.

pub mod diff;
pub mod figures;
mod laggard;
mod sequential;
pub mod setup;
pub mod stats;
#[cfg(test)]
pub mod tests;

pub use laggard::mark_laggards;

use crate::model::{Job, JudgedJob, Measurement, RunRecord};

/// The verdict on one job, which is `evaluate`'s to give.
pub type Judge = fn(&RunRecord, &Job, &[Measurement]) -> JudgedJob;
