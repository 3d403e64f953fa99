//! Jobs that did not finish, or finished with wrong data.

use std::collections::BTreeMap;

use super::{Evidence, finding, next_step};
use crate::model::names::counted;
use crate::model::{Code, Finding, Measurement, Trouble, TroubleKind};

pub fn data_mismatch(evidence: &Evidence) -> Option<Finding> {
    let wrong = evidence.attempts.iter().find_map(|attempt| attempt.reading.mismatch.as_ref())?;
    let what = match wrong.index {
        Some(index) => format!(
            "{} in {}, the first at index {index}",
            counted(wrong.count as usize, "wrong element"),
            wrong.place
        ),
        None => format!("wrong data by {}", wrong.place),
    };
    finding(
        Code::DataMismatch,
        format!("{what}: expected {}, found {}", wrong.expected, wrong.found),
        next_step(Code::DataMismatch),
    )
}

/// What happened, with the libraries in the process and the last that the rank at fault printed.
pub fn describe(attempt: &Measurement, trouble: &Trouble) -> String {
    let mut text = trouble.message.clone();
    for library in &attempt.libraries {
        text += &format!("\nloaded {} {}: {}", library.name, library.version, library.path);
    }
    if trouble.kind == TroubleKind::Hung && trouble.ranks.len() > 1 {
        let mut by_phase: BTreeMap<_, Vec<u32>> = BTreeMap::new();
        trouble
            .ranks
            .iter()
            .for_each(|rank| by_phase.entry(rank.phase).or_default().push(rank.rank));
        by_phase
            .iter()
            .for_each(|(phase, ranks)| text += &format!("\nin phase {phase}: ranks {ranks:?}"));
    }
    match trouble.ranks.first().filter(|rank| !rank.output.is_empty()) {
        Some(rank) => format!("{text}\nlast output:\n{}", rank.output),
        None => text,
    }
}

pub fn crashed(evidence: &Evidence) -> Option<Finding> {
    let (attempt, trouble) = evidence.trouble(TroubleKind::Crashed)?;
    let fix = match trouble.message.contains("SIGKILL") {
        true => {
            "likely the out-of-memory killer or a job scheduler: see the kernel log and the memory limit"
        }
        false => "read the job's log, and check that the libraries loaded are the ones meant",
    };
    finding(Code::Crashed, describe(attempt, trouble), fix)
}

pub fn hung(evidence: &Evidence) -> Option<Finding> {
    let (attempt, trouble) = evidence.trouble(TroubleKind::Hung)?;
    finding(
        Code::Hung,
        describe(attempt, trouble),
        "read the log of the rank named; if the job is only slow, raise `timeout`",
    )
}
