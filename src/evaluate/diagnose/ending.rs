//! Jobs that did not finish, or finished with wrong data.

use std::collections::BTreeMap;

use super::evidence::Evidence;
use crate::model::names::counted;
use crate::model::{Code, EngineError, EngineErrorKind, Finding, Measurement, Mismatch};

pub fn data_mismatch(evidence: &Evidence) -> Option<Finding> {
    let wrong = evidence.attempts.iter().find_map(|attempt| attempt.reading.mismatch.as_ref())?;
    let mut message = describe_mismatch(wrong);
    if let Some(soak) = evidence.soak {
        message += &format!("; found at {} of the soak", soak.clock(soak.seconds()));
    }
    Some(Finding::with_usual_fix(Code::DataMismatch, message))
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
pub fn describe_error(attempt: &Measurement, error: &EngineError) -> String {
    let mut text = error.message.clone();
    for library in &attempt.libraries {
        text += &format!("\nloaded {} {}: {}", library.name, library.version, library.path);
    }
    if error.kind == EngineErrorKind::Hung && error.ranks.len() > 1 {
        let mut by_phase: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        for rank in &error.ranks {
            by_phase.entry(rank.phase).or_default().push(rank.rank);
        }
        for (phase, ranks) in by_phase {
            text += &format!("\nin phase {phase}: ranks {ranks:?}");
        }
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
    Some(Finding::new(Code::Crashed, describe_error(attempt, error), fix))
}

pub fn hung(evidence: &Evidence) -> Option<Finding> {
    let (attempt, error) = evidence.error(EngineErrorKind::Hung)?;
    Some(Finding::new(
        Code::Hung,
        describe_error(attempt, error),
        "read the log of any rank named, or else look for Xids in the kernel log; if the job is only slow, raise `timeout`",
    ))
}
