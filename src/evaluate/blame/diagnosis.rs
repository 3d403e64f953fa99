//! Findings from the parts that were found at fault.

use std::collections::{BTreeMap, HashSet};

use super::part::{FaultDirection, HardwarePart};
use super::score::show_score;
use crate::evaluate::job::Assessment;
use crate::model::names::counted;
use crate::model::{Finding, RunRecord, Text};

/// What the logs hold against a suspect, in rising order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogEvidence {
    Weak,
    /// Enough to name it.
    Likely,
    /// It is slow with several good partners in most tests, which is as good as a retest.
    Consistent,
}

/// A part that is at fault in one suite.
pub struct Diagnosis {
    pub part: HardwarePart,
    pub direction: FaultDirection,
    pub suite: Text,
    /// The planned jobs that it explains.
    pub jobs: Vec<usize>,
    pub is_time: bool,
    /// The typical score of the planned pairs that include the part, and of the others.
    pub planned_scores: Option<[f64; 2]>,
    /// The same two scores in its retest, if that confirmed the fault.
    pub retest_scores: Option<[f64; 2]>,
    /// The nodes that did well in the follow-up jobs that confirmed it.
    pub cleared_nodes: Vec<u32>,
    /// In an imported run, the evidence and the command that would confirm it.
    pub from_logs: Option<(LogEvidence, String)>,
}

impl Diagnosis {
    fn is_broken(&self) -> bool {
        self.planned_scores.or(self.retest_scores).is_none_or(|[own, _]| !own.is_finite())
    }

    fn is_proven(&self) -> bool {
        match self.from_logs {
            Some((evidence, _)) => evidence == LogEvidence::Consistent,
            None => self.is_confirmed() || self.is_broken(),
        }
    }

    /// A pair of GPUs has its node to itself, so it needs no second run.
    fn is_confirmed(&self) -> bool {
        self.retest_scores.is_some() || matches!(self.part, HardwarePart::Gpu(..))
    }
}

/// One finding for each part, the one that explains most first. Each also goes to the jobs that
/// it explains.
pub fn findings(
    mut diagnoses: Vec<Diagnosis>,
    record: &RunRecord,
    jobs: &mut [Assessment],
) -> Vec<Finding> {
    // A slow node may be slow on all its NICs at one size, and on only some at another. Those NICs
    // are folded into the node.
    let nodes: HashSet<(Text, HardwarePart)> =
        diagnoses.iter().map(|diagnosis| (diagnosis.suite.clone(), diagnosis.part)).collect();
    diagnoses.sort_by_key(|diagnosis| {
        (diagnosis.retest_scores.is_none(), diagnosis.planned_scores.is_none())
    });
    let mut by_part: BTreeMap<HardwarePart, Vec<Diagnosis>> = BTreeMap::new();
    for diagnosis in diagnoses {
        let part = match diagnosis.part {
            HardwarePart::Nic(node, _)
                if nodes.contains(&(diagnosis.suite.clone(), HardwarePart::Node(node))) =>
            {
                HardwarePart::Node(node)
            }
            part => part,
        };
        by_part.entry(part).or_default().push(diagnosis);
    }

    let mut all = Vec::new();
    for (part, diagnoses) in by_part {
        let mut explained: Vec<usize> =
            diagnoses.iter().flat_map(|diagnosis| diagnosis.jobs.iter().copied()).collect();
        explained.sort_unstable();
        explained.dedup();
        let failures = explained.iter().filter(|job| jobs[**job].went_wrong()).count();
        let lead =
            diagnoses.iter().find(|diagnosis| diagnosis.part == part).unwrap_or(&diagnoses[0]);
        let direction = if diagnoses.iter().all(|other| other.direction == lead.direction) {
            lead.direction
        } else {
            FaultDirection::Both
        };
        let count = match failures {
            // Logs hold many sizes of each pair.
            0 if lead.from_logs.is_some() => counted(explained.len(), "slow job"),
            0 => counted(explained.len(), "slow pair"),
            _ => counted(failures, "failure"),
        };
        let message = format!("{count}, one cause: {}", describe(lead, direction, record));
        let mut finding =
            Finding::new(part.code(), message, part.fix()).accusing([part.accused(record)]);
        finding.is_proven = diagnoses.iter().any(Diagnosis::is_proven);
        if let Some((_, command)) = &lead.from_logs {
            finding.fix = format!("confirm it with `{command}`; then {}", finding.fix);
        }
        all.push((failures, explained, finding));
    }
    all.sort_by_key(|(failures, explained, _)| std::cmp::Reverse((*failures, explained.len())));
    for (_, explained, finding) in &all {
        for job in explained {
            jobs[*job].add_finding(finding.clone());
        }
    }
    all.into_iter().map(|(.., finding)| finding).collect()
}

fn describe(diagnosis: &Diagnosis, direction: FaultDirection, record: &RunRecord) -> String {
    let (name, direction) =
        (diagnosis.part.describe(record), diagnosis.part.describe_direction(direction, record));
    let job = diagnosis.jobs.first().map(|job| &record.plan.jobs[*job]);
    let figures = |scores: [f64; 2]| scores.map(|score| show_score(score, diagnosis.is_time, job));
    let (is_broken, is_confirmed) = (diagnosis.is_broken(), diagnosis.is_confirmed());
    let verb = match (is_broken, is_confirmed) {
        (true, _) if diagnosis.from_logs.is_some() => "likely fails",
        (true, _) => "fails",
        (false, true) => "is slow",
        (false, false) => "is likely slow",
    };
    let mut message = format!("{name} {verb}{direction}. ");
    message += &match diagnosis.planned_scores.map(figures) {
        Some([own, others]) => {
            format!("In {}, its pairs gave {own}, and other pairs {others}", diagnosis.suite)
        }
        None if diagnosis.from_logs.is_some() => {
            format!("In {}, it gave no result with partners that work with others", diagnosis.suite)
        }
        None => format!("It was found by running {} on halves of its nodes", diagnosis.suite),
    };
    if let Some([own, others]) = diagnosis.retest_scores.map(figures) {
        let its_pairs = match diagnosis.part {
            HardwarePart::Node(_) | HardwarePart::Nic(..) => format!("pairs with {name}"),
            _ => "pairs that cross it".into(),
        };
        message += &format!(
            ". Retested on an idle network: {its_pairs} gave {own}, and other pairs {others}"
        );
    } else if !is_broken && !is_confirmed {
        message += ". No retest confirmed this";
    }
    message
}
