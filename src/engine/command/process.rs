//! Running one program to its end.

use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::engine::Result;
use crate::hardware::sys::process;
use crate::model::{Bytes, EngineError, EngineErrorKind, Env};

/// The most output that patterns search.
const MAX_OUTPUT: usize = 64 << 20;
/// How long a program's output may stay open after it: a `tee` that it started still holds lines.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub struct Ended {
    status: ExitStatus,
    pub seconds: f64,
    /// Standard output and error, in the order written.
    pub output: Vec<u8>,
}

impl Ended {
    pub fn success(&self, program: &str) -> Result<()> {
        let kind = if self.status.signal().is_some() {
            EngineErrorKind::Crashed
        } else {
            EngineErrorKind::Failed
        };
        if !self.status.success() {
            return Err(EngineError::new(
                kind,
                format!("`{program}` {}", process::describe_exit(self.status)),
            ));
        }
        match self.output.len() > MAX_OUTPUT {
            true => Err(format!(
                "`{program}` printed more than {}, which is all that patterns search",
                Bytes(MAX_OUTPUT as u64)
            )
            .into()),
            false => Ok(()),
        }
    }
}

/// Runs `words`, and passes its output on to the job's log. What it leaves running is killed.
pub fn run(words: &[String], env: &Env, keep_output: bool, is_optional: bool) -> Result<Ended> {
    let cannot = |error: io::Error| {
        let folder = std::env::current_dir().unwrap_or_default();
        format!("cannot run `{}` in {}: {error}", words[0], folder.display())
    };
    let (reader, writer) = io::pipe().map_err(cannot)?;
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(env).stdin(Stdio::null());
    command.stdout(writer.try_clone().map_err(cannot)?).stderr(writer);
    process::end_with_parent(&mut command);
    let began = Instant::now();
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if is_optional => EngineError::new(
            EngineErrorKind::Unsupported,
            format!("`{}` is not installed", words[0]),
        ),
        _ => cannot(error).into(),
    })?;
    // It holds the pipe's writing end, which must close for the reader to finish.
    drop(command);
    std::thread::scope(|scope| {
        let (is_open, closed) = mpsc::channel::<()>();
        let output = scope.spawn(move || {
            let _until_done = is_open;
            relay(reader, if keep_output { MAX_OUTPUT + 1 } else { 0 })
        });
        let (status, seconds) = (child.wait(), began.elapsed().as_secs_f64());
        if closed.recv_timeout(LAST_WORDS) == Err(RecvTimeoutError::Timeout) {
            eprintln!("benchplan: `{}` has ended, and what it left running is killed", words[0]);
        }
        process::kill_children(&[]);
        let output = output.join().map_err(|_| "reading the output panicked")?;
        Ok(Ended { status: status.map_err(cannot)?, seconds, output: output.map_err(cannot)? })
    })
}

/// Copies `from` to standard error, and keeps its first `most` bytes.
fn relay(mut from: impl Read, most: usize) -> io::Result<Vec<u8>> {
    let (mut kept, mut chunk) = (Vec::new(), [0; 16_384]);
    loop {
        match from.read(&mut chunk)? {
            0 => return Ok(kept),
            length => {
                io::stderr().write_all(&chunk[..length])?;
                kept.extend_from_slice(&chunk[..length.min(most - kept.len())]);
            }
        }
    }
}
