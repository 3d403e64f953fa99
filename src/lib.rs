//! benchplan runs test plans on GPU machines and judges their bandwidth against baselines.
//!
//! Most uses want the `benchplan` command. The library offers what `benchplan bench` does:
//!
//! ```no_run
//! fn main() -> Result<(), benchplan::Error> {
//!     benchplan::init();
//!     for job in benchplan::Bench::new("nccl").set("op", "all_reduce").set("size", "1K..1G").run()? {
//!         println!("{}: {:?} B/s", job.id(), job.metric("busbw"));
//!     }
//!     Ok(())
//! }
//! ```

mod api;
mod catalog;
mod cli;
mod engine;
mod evaluate;
mod execute;
mod hardware;
mod import;
mod model;
mod plan;
mod report;
mod run;

pub use api::{Bench, Error, Outcome, init};

/// Runs the `benchplan` command on this process's arguments.
pub fn main() -> std::process::ExitCode {
    init();
    cli::main()
}

/// All of the `benchplan-mpi` program. It is no part of the library's interface.
#[cfg(feature = "mpi")]
#[doc(hidden)]
pub fn mpi_worker() -> ! {
    execute::serve_mpi()
}
