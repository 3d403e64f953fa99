//! The debug log that `-v` and `BENCHPLAN_LOG` turn on.
//!
//! It goes to standard error. Once an agent has its settings, it sends its lines to the
//! coordinator instead, so that one stream covers all nodes.

use std::io::{self, Write};
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

pub const FILTER_VARIABLE: &str = "BENCHPLAN_LOG";

static FILTER: OnceLock<String> = OnceLock::new();
static SEND_TO_COORDINATOR: OnceLock<Box<dyn Fn(String) + Send + Sync>> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
#[error(
    "{FILTER_VARIABLE}: `{0}` is not a log filter; write a level such as `debug` or `trace`, \
     or a module with its level, such as `benchplan::execute::pool=debug`"
)]
pub struct BadLogFilter(String);

/// Turns the log on, if `verbosity` (the number of `-v` flags) or else the variable asks for it.
pub fn init(verbosity: u8) -> Result<(), BadLogFilter> {
    match (verbosity, std::env::var(FILTER_VARIABLE)) {
        (0, Ok(filter)) if !filter.trim().is_empty() => install(filter.trim()),
        (0, _) => Ok(()),
        (1, _) => install("debug"),
        _ => install("trace"),
    }
}

/// What this process logs, if anything.
pub fn filter() -> Option<&'static str> {
    FILTER.get().map(String::as_str)
}

/// Has an agent hand each line to `send` from now on.
pub(super) fn forward(filter: &str, send: impl Fn(String) + Send + Sync + 'static) {
    SEND_TO_COORDINATOR.get_or_init(|| Box::new(send));
    // The coordinator has checked the filter.
    let _ = install(filter);
}

/// Prints a line that the agent on `host` sent.
pub(super) fn print_forwarded(host: &str, line: &str) {
    print(&format!("[{host}] {line}"));
}

fn install(filter: &str) -> Result<(), BadLogFilter> {
    // The library takes any other word for a module's name, and would log nothing.
    let is_known = |directive: &str| {
        directive.starts_with("benchplan") || directive.parse::<LevelFilter>().is_ok()
    };
    let parsed = EnvFilter::try_new(filter).ok().filter(|_| filter.split(',').all(is_known));
    let parsed = parsed.ok_or_else(|| BadLogFilter(filter.into()))?;
    let subscriber = tracing_subscriber::fmt().with_env_filter(parsed).with_writer(|| LogWriter);
    // A program that uses benchplan as a library may have a subscriber of its own.
    if subscriber.try_init().is_ok() {
        FILTER.get_or_init(|| filter.into());
    }
    Ok(())
}

/// A run goes on if nobody reads its log.
fn print(line: &str) {
    let printable = line.trim_end().replace(char::is_control, " ");
    let _ = io::stderr().write_all(format!("{printable}\n").as_bytes());
}

/// Takes one whole line in each write, as the subscriber gives them.
struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        let line = crate::model::secrets::redact(&line);
        match SEND_TO_COORDINATOR.get() {
            Some(send) => send(line.into_owned()),
            None => print(&line),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
