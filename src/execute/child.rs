//! A launcher or a local agent that the coordinator started.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Signal;

use super::log::{Log, last_lines};
use crate::execute::launch::environment;
use crate::hardware::sys::process;

/// mpirun and srun pass a signal on, and wait a little before they kill.
const GRACE: Duration = Duration::from_secs(5);

/// Dropping it ends it.
pub struct Started {
    pub child: Child,
    program: String,
    printed: Arc<Mutex<Log>>,
    reader: JoinHandle<()>,
    was_told_to_stop: bool,
}

/// `words` as a command that is no rank of any launcher.
pub fn command(words: &[String]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    environment::leave_launcher(&mut command);
    command
}

impl Started {
    /// With `talks`, its standard input and output are pipes for the caller to take.
    pub fn new(mut command: Command, talks: bool) -> io::Result<Self> {
        let (mut output, printing) = io::pipe()?;
        if talks {
            command.stdin(Stdio::piped()).stdout(Stdio::piped());
        } else {
            command.stdin(Stdio::null()).stdout(printing.try_clone()?);
            // One that talks ends when its input does.
            process::end_with_parent(&mut command);
        }
        let program = command.get_program().to_string_lossy().into_owned();
        let child = (command.stderr(printing).process_group(0).spawn()).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot run `{program}`: {error}"))
        })?;
        let printed = Arc::new(Mutex::new(Log::default()));
        let log = printed.clone();
        let reader = std::thread::Builder::new().spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                log.lock().unwrap_or_else(PoisonError::into_inner).push(&chunk[..length]);
            }
        })?;
        Ok(Self { child, program, printed, reader, was_told_to_stop: false })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// All that it has printed.
    pub fn printed(&self) -> String {
        self.printed.lock().unwrap_or_else(PoisonError::into_inner).clone().take()
    }

    /// "ssh exited with status 255: No route to host", or what it has printed if it still runs.
    pub fn account(&mut self) -> String {
        let state = match self.child.try_wait() {
            Ok(Some(status)) => {
                process::wait_until(Duration::from_secs(1), || self.reader.is_finished());
                process::describe_crash(status)
            }
            _ => "is still running".into(),
        };
        let printed = self.printed();
        let said: Vec<&str> =
            printed.lines().filter(|line| line.contains(char::is_alphanumeric)).collect();
        let colon = if said.is_empty() { "" } else { ": " };
        let name = self.program.rsplit('/').next().unwrap_or("");
        format!("{name} {state}{colon}{}", last_lines(&said.join("\n")))
    }

    /// Asks it to end, once: a second signal makes mpirun leave its ranks behind.
    pub fn stop(&mut self) {
        if !self.has_ended() && !std::mem::replace(&mut self.was_told_to_stop, true) {
            process::signal_group(self.child.id(), Signal::TERM);
            process::signal_group(self.child.id(), Signal::CONT);
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.stop();
        process::wait_until(GRACE, || self.has_ended());
        if !self.has_ended() {
            process::signal_group(self.child.id(), Signal::KILL);
            process::wait_until(GRACE, || self.has_ended());
        }
    }
}
