//! The limit on open files, which a large run meets before any other.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// For the run's folder, launchers, and the pipes of a process that is being started.
const RESERVED: u64 = 24;
const ADVICE: &str = "raise it with `ulimit -n`";

fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Refuses a run whose connections to agents, of `descriptors_each`, cannot all be open at once.
pub fn check(connections: usize, descriptors_each: u64) -> io::Result<()> {
    let (needed, limit) = (connections as u64 * descriptors_each + RESERVED, limit());
    if needed <= limit {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{connections} agents need about {needed} file descriptors, and the limit on open files is {limit}; {ADVICE}"
    )))
}

pub fn is_reached(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

/// Says what to do about `error`, if it is that this process has run out of descriptors.
pub fn explain(error: io::Error) -> io::Error {
    if !is_reached(&error) {
        return error;
    }
    io::Error::other(format!(
        "benchplan has run out of file descriptors: the limit on open files is {}; {ADVICE}",
        limit()
    ))
}
