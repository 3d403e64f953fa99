//! Many runs over time: when each job's figure changed, where, and whether the change still holds.
//!
//! `collect` keeps one figure for each job of each run. `series` lines them up by host and serial
//! number. `noise`, `fit` and `trend` find the changes in one series, and `group` joins those that
//! have a run and a part in common.

mod analysis;
mod collect;
mod differences;
mod fit;
mod group;
mod location;
mod noise;
mod output;
mod series;
#[cfg(test)]
mod tests;
mod trend;

pub use analysis::{DEFAULT_MIN_EFFECT, HistoryAnalysis};
pub use collect::FigureCollector;
pub use output::*;
