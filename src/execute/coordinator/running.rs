//! What the coordinator knows of one attempt, and the result or error that it makes of that.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::join_windows;
use crate::execute::protocol::{PackedValues, RankEnding, RankOutput};
use crate::execute::rank_log::last_lines;
use crate::model::{
    EngineError, EngineErrorKind, Job, Library, Mismatch, Observed, Phase, RankState, Reading,
    Seconds,
};

/// An error names this many late ranks, and quotes the output of this many ranks.
const MAX_RANKS_NAMED: usize = 16;
const MAX_RANKS_QUOTED: usize = 64;

/// A finished attempt at a job.
#[derive(Debug, Default)]
pub struct Attempt {
    /// The number that `start` was given for the job.
    pub job: usize,
    pub took: Duration,
    pub reading: Reading,
    pub error: Option<EngineError>,
    /// Each with the node that loaded it.
    pub libraries: Vec<(u32, Library)>,
    /// What was seen around each rank.
    pub observed: Vec<Observed>,
    /// What each rank printed.
    pub logs: Vec<String>,
}

impl Attempt {
    /// One that could not begin.
    pub fn refused(job: usize, error: EngineError) -> Self {
        Self { job, error: Some(error), ..Self::default() }
    }
}

/// Whether the ranks have been told to stop, and why.
#[derive(Debug)]
pub enum AttemptState {
    Running,
    /// This rank died or gave an error.
    RankFailed(usize),
    TimedOut,
    /// It was given up, and no rank is at fault.
    Abandoned(EngineError),
}

/// The attempt's ranks on one node, as their agent last reported them.
pub struct RunningNode {
    /// Their numbers, in rising order.
    pub ranks: Vec<usize>,
    pub phase: Phase,
    /// All of them wait in an exchange.
    pub is_waiting: bool,
}

struct RunningRank {
    node: u32,
    ending: Option<RankEnding>,
    output: Option<RankOutput>,
}

pub struct RunningAttempt {
    /// The job's number and id.
    pub job: usize,
    pub id: String,
    began: Duration,
    timeout: Seconds,
    /// The end of its timeout or, once it is stopping, of the time that it has to stop.
    pub deadline: Duration,
    pub state: AttemptState,
    pub nodes: BTreeMap<u32, RunningNode>,
    ranks: Vec<RunningRank>,
    ranks_ended: usize,
    /// From each node that has reached the current exchange.
    pub offers: Vec<PackedValues>,
    pub libraries: Vec<(u32, Library)>,
    /// The first that any rank reported.
    pub mismatch: Option<Mismatch>,
    /// The windows of a soak so far.
    pub windows: Vec<Reading>,
}

impl RunningAttempt {
    pub fn new(number: usize, job: &Job, now: Duration) -> Self {
        let (mut nodes, mut ranks) = (BTreeMap::new(), Vec::new());
        for (rank, own) in job.ranks.iter().enumerate() {
            let node = own.binding.node;
            let empty =
                || RunningNode { ranks: Vec::new(), phase: Phase::Start, is_waiting: false };
            nodes.entry(node).or_insert_with(empty).ranks.push(rank);
            ranks.push(RunningRank { node, ending: None, output: None });
        }
        Self {
            job: number,
            id: job.id.to_string(),
            began: now,
            timeout: job.timeout,
            deadline: now + job.timeout.duration(),
            state: AttemptState::Running,
            nodes,
            ranks,
            ranks_ended: 0,
            offers: Vec::new(),
            libraries: Vec::new(),
            mismatch: None,
            windows: Vec::new(),
        }
    }

    pub fn is_stopping(&self) -> bool {
        !matches!(self.state, AttemptState::Running)
    }

    pub fn rank_count(&self) -> u32 {
        self.ranks.len() as u32
    }

    pub fn node_of(&self, rank: usize) -> u32 {
        self.ranks[rank].node
    }

    pub fn set_output(&mut self, rank: usize, output: RankOutput) {
        if let Some(rank) = self.ranks.get_mut(rank) {
            rank.output = Some(output);
        }
    }

    pub fn set_ending(&mut self, rank: usize, ending: RankEnding) {
        if let Some(rank) = self.ranks.get_mut(rank)
            && rank.ending.replace(ending).is_none()
        {
            self.ranks_ended += 1;
        }
    }

    pub fn all_have_ended(&self) -> bool {
        self.ranks_ended == self.ranks.len()
    }

    pub fn unended_ranks_on(&self, node: u32) -> impl Iterator<Item = usize> {
        let ranks = self.nodes.get(&node).into_iter().flat_map(|own| &own.ranks);
        ranks.copied().filter(|rank| self.ranks[*rank].ending.is_none())
    }

    /// The nodes on which a rank has not ended.
    pub fn busy_nodes(&self) -> impl Iterator<Item = u32> {
        self.nodes.keys().copied().filter(|node| self.unended_ranks_on(*node).next().is_some())
    }

    /// Where a rank was last. If its agent never said, that is where its node was.
    fn phase(&self, rank: usize) -> Phase {
        match &self.ranks[rank] {
            RunningRank { ending: Some(ending), .. } if ending.is_success() => Phase::Done,
            RunningRank { output: Some(output), .. } => output.phase,
            RunningRank { node, .. } => self.nodes[node].phase,
        }
    }

    fn was_waiting(&self, rank: usize) -> bool {
        let RunningRank { node, output, .. } = &self.ranks[rank];
        output.as_ref().map_or(self.nodes[node].is_waiting, |output| output.was_waiting)
    }

    /// "rank 2 of 8 on gpu01".
    fn name(&self, rank: usize, hosts: &[String]) -> String {
        let host = &hosts[self.node_of(rank) as usize];
        match self.ranks.len() {
            1 => format!("the worker on {host}"),
            count => format!("rank {rank} of {count} on {host}"),
        }
    }

    /// Why the attempt was stopped, if it was.
    pub fn error(&self, hosts: &[String]) -> Option<EngineError> {
        let (mut error, at_fault) = match &self.state {
            AttemptState::Running => return None,
            AttemptState::RankFailed(first) => {
                self.failure(*first, hosts).unwrap_or_else(|| self.hang(hosts))
            }
            AttemptState::TimedOut => self.hang(hosts),
            AttemptState::Abandoned(error) => (error.clone(), 0),
        };
        if self.ranks.iter().any(|rank| matches!(rank.ending, None | Some(RankEnding::Stuck))) {
            error.message += "; a process could not be killed, so its GPUs are set aside";
        }
        let others = (0..self.ranks.len()).filter(|rank| *rank != at_fault);
        for (position, rank) in std::iter::once(at_fault).chain(others).enumerate() {
            let quoted = self.ranks[rank].output.as_ref().filter(|_| position < MAX_RANKS_QUOTED);
            error.ranks.push(RankState {
                rank: rank as u32,
                host: hosts[self.node_of(rank) as usize].clone(),
                phase: self.phase(rank),
                waiting: self.was_waiting(rank),
                output: quoted.map_or(String::new(), |output| last_lines(&output.log)),
            });
        }
        Some(error)
    }

    /// The error and the rank at fault, where `first` was the first rank heard to fail.
    fn failure(&self, first: usize, hosts: &[String]) -> Option<(EngineError, usize)> {
        // A rank that died explains the errors of the others, whichever was heard first.
        let died = |rank: &usize| matches!(self.ranks[*rank].ending, Some(RankEnding::Died(_)));
        let rank = std::iter::once(first).chain(0..self.ranks.len()).find(died).unwrap_or(first);
        let (name, phase) = (self.name(rank, hosts), self.phase(rank));
        let error = match self.ranks[rank].ending.as_ref()? {
            RankEnding::Died(how) => {
                EngineError::new(EngineErrorKind::Crashed, format!("{name} {how} in phase {phase}"))
            }
            RankEnding::Done(result) => {
                let mut error = result.clone().err()?;
                if self.ranks.len() > 1 && error.kind == EngineErrorKind::Failed {
                    error.message = format!("{name} failed in phase {phase}: {}", error.message);
                }
                error
            }
            RankEnding::Stopped | RankEnding::Stuck | RankEnding::Interrupted => return None,
        };
        Some((error, rank))
    }

    /// The error of a timeout, and the rank that was furthest behind.
    fn hang(&self, hosts: &[String]) -> (EngineError, usize) {
        let is_late = |rank: &usize| !self.was_waiting(*rank) && self.phase(*rank) != Phase::Done;
        let late: Vec<usize> = (0..self.ranks.len()).filter(is_late).collect();
        let rank = late.iter().copied().min_by_key(|rank| self.phase(*rank)).unwrap_or(0);
        let (phase, count) = (self.phase(rank), self.ranks.len());
        let mut message = format!("no result within the timeout of {}: ", self.timeout);
        if count > 1 && late.len() == count && late.iter().all(|rank| self.phase(*rank) == phase) {
            message += &format!(
                "all {count} ranks were in phase {phase}, so the one that stalled is not known"
            );
        } else {
            message += &format!("{} was in phase {phase}", self.name(rank, hosts));
        }
        if (1..count).contains(&late.len()) {
            let (named, unnamed) = late.split_at(late.len().min(MAX_RANKS_NAMED));
            message += &format!("; the others were waiting for ranks {named:?}");
            if !unnamed.is_empty() {
                message += &format!(" and {} more", unnamed.len());
            }
        }
        (EngineError::new(EngineErrorKind::Hung, message), rank)
    }

    pub fn into_attempt(
        self,
        error: Option<EngineError>,
        is_interrupted: bool,
        now: Duration,
    ) -> Attempt {
        let (mut logs, mut observed) = (Vec::new(), Vec::new());
        // Rank 0 has the figures of all, but each rank checked its own data.
        let (mut of_rank_0, mut all_verified) = (None, true);
        for rank in self.ranks {
            let (log, seen) =
                rank.output.map(|output| (output.log, output.observed)).unwrap_or_default();
            logs.push(log);
            observed.push(seen);
            if let Some(RankEnding::Done(result)) = rank.ending
                && let Ok(reading) = *result
            {
                all_verified &= reading.verified;
                of_rank_0.get_or_insert(reading);
            }
        }
        let mut reading = match of_rank_0 {
            Some(reading) if error.is_none() && !reading.metrics.is_empty() => {
                Reading { verified: all_verified, ..reading }
            }
            _ => join_windows(&self.windows),
        };
        reading.verified &= self.mismatch.is_none() && (error.is_none() || is_interrupted);
        reading.mismatch = self.mismatch;
        let (took, libraries) = (now - self.began, self.libraries);
        Attempt { job: self.job, took, reading, error, libraries, observed, logs }
    }
}
