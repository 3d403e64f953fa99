//! How the program of a whole log ended.

use crate::model::Code;
use crate::model::log::failures::{FailureKind, failure, is_footer, is_lost_peer, is_warning};

/// A code, what was seen, and the position of the line that shows it.
pub type Ending = (Code, &'static str, usize);

const LOST_PEER: &str = "a rank lost its peer, which likely ended first; or the network failed";

/// A signal, a time limit or a lost peer is always told. Another error is told only if
/// `is_explained` is false, since the cause says more.
pub fn endings(lines: &[&str], is_explained: bool) -> Vec<Ending> {
    let failures: Vec<(usize, FailureKind)> =
        lines.iter().enumerate().filter_map(|(at, line)| Some((at, failure(line)?))).collect();
    let first = |wanted| failures.iter().find(|(_, kind)| *kind == wanted).map(|(at, _)| *at);
    // A test that reached its end has survived the warnings before that.
    let end = lines.iter().rposition(|line| is_footer(line)).unwrap_or(0);
    let warning = (end..lines.len()).find(|at| is_warning(lines[*at]));
    let errors = || first(FailureKind::Error).into_iter().chain(warning);
    let lost =
        failures.iter().map(|(at, _)| *at).chain(warning).find(|at| is_lost_peer(lines[*at]));

    let mut found = Vec::new();
    found.extend(match (first(FailureKind::Signal), lost) {
        (Some(at), _) => Some((Code::Crashed, "a process was ended by a signal", at)),
        (None, lost) => lost.map(|at| (Code::Crashed, LOST_PEER, at)),
    });
    found.extend(first(FailureKind::Timeout).map(|at| (Code::Hung, "the time ran out", at)));
    if found.is_empty() && !is_explained {
        let error = |at| (Code::Crashed, "the program met an error whose cause is not known", at);
        found.extend(errors().next().map(error).or_else(|| cut_off(lines)));
    }
    found
}

/// The first warning of the test that printed the line at `position`.
pub fn first_warning(lines: &[&str], position: usize) -> Option<usize> {
    let start = lines[..position].iter().rposition(|line| is_footer(line)).unwrap_or(0);
    let mut own = (start..lines.len()).take_while(|at| *at <= position || !is_footer(lines[*at]));
    own.find(|at| is_warning(lines[*at]))
}

fn cut_off(lines: &[&str]) -> Option<Ending> {
    let began = lines.iter().rposition(|line| line.contains("# nThread"))?;
    let last = lines.iter().rposition(|line| !line.is_empty())?;
    let message = "the log ends before the test does, so it likely hung or was stopped";
    (!lines[began..].iter().any(|line| is_footer(line))).then_some((Code::Hung, message, last))
}
