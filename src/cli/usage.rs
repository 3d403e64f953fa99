//! Parses the command line. A usage error also overwrites the `--junit` file, so that CI does not
//! publish an earlier run's pass.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::error::ErrorKind;

use super::INVALID;
use super::args::Cli;
use super::progress::say;
use crate::execute::logging;
use crate::report::{junit_placeholder, text::printable};
use crate::run::store;

/// The command line, with the debug log turned on if it asks for that. If it is wrong, the process ends.
pub fn parse() -> Cli {
    crate::plan::expr::on_runaway_template(|message| {
        say(printable(&format!("error: {message}")));
        std::process::exit(INVALID.into())
    });
    let with_log = |cli: Cli| match logging::init(cli.verbose) {
        Ok(()) => Ok(cli),
        Err(why) => Err(clap::Error::raw(ErrorKind::InvalidValue, printable(&format!("{why}\n")))),
    };
    Cli::try_parse().and_then(with_log).unwrap_or_else(|error| {
        if error.use_stderr() {
            let words: Vec<OsString> = std::env::args_os().collect();
            // In an invalid command line, the word after `--junit` may be any file, even the plan.
            for path in junit_paths(&words).iter().filter(|path| is_absent_or_junit(path)) {
                if let Err(error) = invalidate_junit(path) {
                    say(printable(&format!("error: {error}")));
                }
            }
        }
        error.exit()
    })
}

/// Replaces the file with a report of one error, so that an earlier pass is not published for this run.
pub fn invalidate_junit(path: &Path) -> std::io::Result<()> {
    store::replace(path, |out| {
        junit_placeholder("the run ended before its first job; see its output", out)
    })
}

fn junit_paths(words: &[OsString]) -> Vec<PathBuf> {
    let mut own = words.iter().take_while(|word| *word != "--").peekable();
    let mut paths = Vec::new();
    while let Some(word) = own.next() {
        if let Some(path) = word.as_bytes().strip_prefix(b"--junit=") {
            paths.push(std::ffi::OsStr::from_bytes(path).into());
        } else if word == "--junit" {
            paths.extend(own.next_if(|path| !path.as_bytes().starts_with(b"-")).map(PathBuf::from));
        }
    }
    paths
}

fn is_absent_or_junit(path: &Path) -> bool {
    let is_junit = || std::fs::read_to_string(path).is_ok_and(|text| text.contains("<testsuite"));
    !path.exists() || path.is_file() && is_junit()
}
