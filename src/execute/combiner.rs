//! How an agent speaks for its ranks: it combines what they say into one message for the node, and
//! hands the coordinator's answers back to each. It has no input or output of its own.

use std::collections::BTreeMap;

use serde_json::Value;
use tracing::{debug, trace};

use super::protocol::{
    Assignment, FromAgent, NodeEvent, PackedValues, RankEnding, RankEvent, RankId, RankOutput,
    ToWorker,
};
use super::rank_log::shorten;
use crate::engine::Answer;
use crate::model::{Library, Observed, Phase};

/// The ranks of one attempt share this many bytes of logs. Rank 0 and any rank that fails keep theirs whole.
const LOG_BYTES_OF_AN_ATTEMPT: usize = 64 << 20;

struct LocalRank {
    number: usize,
    phase: Phase,
    /// Its value in an exchange, until the other ranks on the node have given theirs.
    offer: Option<Value>,
    is_waiting: bool,
    found_wrong_data: bool,
    has_ended: bool,
}

/// The part of an attempt that runs on this node.
struct LocalAttempt {
    job: String,
    total_ranks: usize,
    ranks: Vec<LocalRank>,
    /// What the coordinator has been told.
    reported_phase: Phase,
    reported_libraries: Vec<Library>,
}

#[derive(Default)]
pub struct Combiner {
    attempts: BTreeMap<u64, LocalAttempt>,
    /// For the caller to send.
    pub to_coordinator: Vec<FromAgent>,
    pub to_workers: Vec<(RankId, ToWorker)>,
}

impl Combiner {
    pub fn start(&mut self, assignment: &Assignment) {
        let local_rank = |number: usize| LocalRank {
            number,
            phase: Phase::Start,
            offer: None,
            is_waiting: false,
            found_wrong_data: false,
            has_ended: false,
        };
        let local = LocalAttempt {
            job: assignment.job.clone(),
            total_ranks: assignment.total_ranks,
            ranks: assignment.ranks.iter().map(|(number, _)| local_rank(*number)).collect(),
            reported_phase: Phase::Start,
            reported_libraries: Vec::new(),
        };
        self.attempts.insert(assignment.attempt, local);
    }

    pub fn progress(&mut self, id: RankId, event: RankEvent) {
        let Some(local) = self.attempts.get_mut(&id.attempt) else { return };
        let Some(rank) = local.ranks.iter_mut().find(|rank| rank.number == id.rank) else { return };
        let (job, attempt) = (local.job.as_str(), id.attempt);
        let combined = match event {
            RankEvent::Entered(phase) => {
                debug!(job, rank = id.rank, "entered phase {phase}");
                rank.phase = phase;
                local.new_phase().map(NodeEvent::Entered)
            }
            RankEvent::Held(pid) => {
                return self.to_coordinator.push(FromAgent::Held { rank: id.rank, pid });
            }
            RankEvent::Loaded(library) if local.reported_libraries.contains(&library) => None,
            RankEvent::Loaded(library) => {
                debug!(job, rank = id.rank, "uses {library:?}");
                local.reported_libraries.push(library.clone());
                Some(NodeEvent::Loaded(library))
            }
            RankEvent::WrongData(mismatch) => {
                debug!(job, rank = id.rank, "found wrong data");
                rank.found_wrong_data = true;
                Some(NodeEvent::WrongData(mismatch))
            }
            RankEvent::Window(window) => Some(NodeEvent::Window(window)),
            RankEvent::Offered(value) => {
                trace!(job, rank = id.rank, "waits in an exchange");
                (rank.offer, rank.is_waiting) = (Some(value), true);
                local.take_offers().map(NodeEvent::Offered)
            }
            RankEvent::Answered(answer) => {
                trace!(job, rank = id.rank, "answered an exchange");
                rank.is_waiting = true;
                Some(NodeEvent::Answered(answer))
            }
        };
        // The exchanges of a job on one node need no coordinator.
        let is_whole_job = local.ranks.len() == local.total_ranks;
        match combined {
            Some(NodeEvent::Offered(values)) if is_whole_job => {
                self.gathered(attempt, vec![values])
            }
            Some(NodeEvent::Answered(answer)) if is_whole_job => self.answer(attempt, &answer),
            Some(event) => self.to_coordinator.push(FromAgent::Progress { attempt, event }),
            None => {}
        }
    }

    /// Gives rank 0 the values of all nodes.
    pub fn gathered(&mut self, attempt: u64, values: Vec<PackedValues>) {
        let Some(local) = self.attempts.get_mut(&attempt) else { return };
        local.ranks[0].is_waiting = false;
        self.to_workers.push((RankId { attempt, rank: 0 }, ToWorker::Gathered(values)));
    }

    /// Ends an exchange for the ranks on this node.
    pub fn answer(&mut self, attempt: u64, answer: &Answer) {
        let Some(local) = self.attempts.get_mut(&attempt) else { return };
        for (position, rank) in local.ranks.iter_mut().enumerate() {
            rank.is_waiting = false;
            let id = RankId { attempt, rank: rank.number };
            self.to_workers.push((id, ToWorker::Answer(answer.value(position))));
        }
    }

    /// Reports a rank's end, with what it printed and what was seen around it.
    pub fn ended(&mut self, id: RankId, ending: RankEnding, mut log: String, observed: Observed) {
        let Some(local) = self.attempts.get_mut(&id.attempt) else { return };
        let Some(rank) = local.ranks.iter_mut().find(|rank| rank.number == id.rank) else { return };
        debug!(job = local.job, rank = id.rank, "{} in phase {}", describe(&ending), rank.phase);
        rank.has_ended = true;
        let was_stopped = matches!(ending, RankEnding::Stopped | RankEnding::Interrupted);
        let has_failed = rank.found_wrong_data || !(ending.is_success() || was_stopped);
        if id.rank != 0 && !has_failed {
            log = shorten(log, LOG_BYTES_OF_AN_ATTEMPT / local.total_ranks);
        }
        let output = RankOutput { log, observed, phase: rank.phase, was_waiting: rank.is_waiting };
        self.to_coordinator.push(FromAgent::Ended(id, ending, Box::new(output)));
        if local.ranks.iter().all(|rank| rank.has_ended) {
            self.attempts.remove(&id.attempt);
        }
    }
}

impl LocalAttempt {
    /// The phase of the rank that is furthest behind, unless the coordinator knows it already.
    fn new_phase(&mut self) -> Option<Phase> {
        let running = self.ranks.iter().filter(|rank| !rank.has_ended);
        let phase = running.map(|rank| rank.phase).min()?;
        (std::mem::replace(&mut self.reported_phase, phase) != phase).then_some(phase)
    }

    /// The values of all ranks here, once each has given one.
    fn take_offers(&mut self) -> Option<PackedValues> {
        if self.ranks.iter().any(|rank| rank.offer.is_none()) {
            return None;
        }
        let take = |rank: &mut LocalRank| Some((rank.number, rank.offer.take()?));
        Some(PackedValues::new(&self.ranks.iter_mut().filter_map(take).collect::<Vec<_>>()))
    }
}

fn describe(ending: &RankEnding) -> &str {
    match ending {
        RankEnding::Done(_) if ending.is_success() => "finished",
        RankEnding::Done(_) => "failed",
        RankEnding::Died(how) => how,
        RankEnding::Stopped => "was stopped",
        RankEnding::Stuck => "could not be killed",
        RankEnding::Interrupted => "was interrupted",
    }
}
