//! The causes that a program's output shows.

mod drift;
mod ending;
mod kernel;
#[cfg(test)]
mod tests;
mod transports;
mod whole;

pub use transports::{NO_CHANNEL_IS_DIRECT, RAN_APART, hosts, socket_fallback, without_gpudirect};
pub use whole::explain;

use crate::model::log::MAX_QUOTE_LENGTH;
use crate::model::log::causes::{self, CAUSES};
use crate::model::log::circumstances::Circumstance;
use crate::model::log::signature::Signature;
use crate::model::names::clip;
use crate::model::{Code, EngineError, EngineErrorKind, Finding, Mismatch};

/// The known causes in `lines`, each with the line that shows it.
pub fn causes<'a>(lines: impl Iterator<Item = &'a str>, known: &[Circumstance]) -> Vec<Finding> {
    let lines: Vec<&str> = lines.collect();
    let quoted = |(signature, at): (&Signature, usize)| {
        signature.finding(&format!("> {}", clip(lines[at], MAX_QUOTE_LENGTH)))
    };
    causes::find(&CAUSES, &lines, known).into_iter().map(quoted).collect()
}

/// Adds to the `findings` of a log's lines what a reader of its tables found: wrong data, a failed
/// diagnostic, or else an error that no line announces.
pub fn add_read_faults(
    findings: &mut Vec<Finding>,
    wrong: Option<&Mismatch>,
    errors: &[&EngineError],
) {
    let mut more = Vec::new();
    more.extend(wrong.map(|wrong| {
        Finding::with_usual_fix(Code::DataMismatch, super::ending::describe_mismatch(wrong))
    }));
    let failed = errors.iter().filter(|error| error.kind == EngineErrorKind::DiagnosticFailed);
    let failed: Vec<&str> = failed.take(20).map(|error| error.message.as_str()).collect();
    if !failed.is_empty() {
        more.push(Finding::with_usual_fix(Code::DiagnosticFailed, failed.join("\n")));
        more.extend(causes(failed.iter().flat_map(|message| message.lines()), &[]));
    }
    if let Some(error) = errors.first().filter(|_| findings.is_empty() && more.is_empty()) {
        let fix = "run the test again, and keep all that it prints";
        more.push(Finding::new(Code::Crashed, error.message.as_str(), fix));
    }
    more.retain(|new| findings.iter().all(|known| known.code != new.code));
    findings.append(&mut more);
}

impl Signature {
    fn finding(&self, quote: &str) -> Finding {
        let message = format!("{}\n{quote}", self.says);
        match self.fix {
            Some(fix) => Finding::new(self.code, message, fix),
            None => Finding::with_usual_fix(self.code, message),
        }
    }
}
