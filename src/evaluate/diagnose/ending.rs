//! Jobs that did not finish, or finished with wrong data.

use std::collections::BTreeMap;

use super::{Evidence, finding, next_step};
use crate::model::names::counted;
use crate::model::{Code, EngineError, EngineErrorKind, Finding, Measurement, Mismatch};

pub fn data_mismatch(evidence: &Evidence) -> Option<Finding> {
    let wrong = evidence.attempts.iter().find_map(|attempt| attempt.reading.mismatch.as_ref())?;
    finding(Code::DataMismatch, describe_mismatch(wrong), next_step(Code::DataMismatch))
}

pub fn describe_mismatch(wrong: &Mismatch) -> String {
    let what = match wrong.index {
        Some(index) => format!(
            "{} in {}, the first at index {index}",
            counted(wrong.count as usize, "wrong element"),
            wrong.place
        ),
        None => format!("wrong data by {}", wrong.place),
    };
    format!("{what}: expected {}, found {}", wrong.expected, wrong.found)
}

/// What happened, with the libraries in the process and the last that the rank at fault printed.
pub fn describe(attempt: &Measurement, error: &EngineError) -> String {
    let mut text = error.message.clone();
    for library in &attempt.libraries {
        text += &format!("\nloaded {} {}: {}", library.name, library.version, library.path);
    }
    if error.kind == EngineErrorKind::Hung && error.ranks.len() > 1 {
        let mut by_phase: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        error.ranks.iter().for_each(|rank| by_phase.entry(rank.phase).or_default().push(rank.rank));
        by_phase
            .iter()
            .for_each(|(phase, ranks)| text += &format!("\nin phase {phase}: ranks {ranks:?}"));
    }
    match error.ranks.first().filter(|rank| !rank.output.is_empty()) {
        Some(rank) => format!("{text}\nlast output:\n{}", rank.output),
        None => text,
    }
}

pub fn crashed(evidence: &Evidence) -> Option<Finding> {
    let (attempt, error) = evidence.error(EngineErrorKind::Crashed)?;
    let fix = match error.message.contains("SIGKILL") {
        true => {
            "likely the out-of-memory killer or a job scheduler: see the kernel log and the memory limit"
        }
        false => "read the job's log, and check that the libraries loaded are the ones meant",
    };
    finding(Code::Crashed, describe(attempt, error), fix)
}

pub fn hung(evidence: &Evidence) -> Option<Finding> {
    let (attempt, error) = evidence.error(EngineErrorKind::Hung)?;
    finding(
        Code::Hung,
        describe(attempt, error),
        "read the log of the rank named; if the job is only slow, raise `timeout`",
    )
}
