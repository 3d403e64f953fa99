//! A baseline from good runs: each test's figures, pooled over runs and places.

mod file;
mod keys;
mod limit;
mod survey;
#[cfg(test)]
mod tests;

pub use survey::Survey;
