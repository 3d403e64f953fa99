//! Starting this executable again in another role, which its first argument names.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::launch::environment;

pub const AGENT: &str = "__agent";
pub const WORKER: &str = "__worker";
pub const RELAY: &str = "__relay";

/// The new process leads its own process group, so that Ctrl-C reaches the coordinator alone, and
/// one signal reaches all that a worker started.
pub fn command(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role).process_group(0);
    environment::leave_launcher(&mut command);
    Ok(command)
}
