//! The coordinator's state machine: messages and the time go in, orders and attempts come out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::log::last_lines;
pub use super::protocol::AttemptOptions;
use super::protocol::{Ending, Progress, RankOutput, Ticket, ToAgent};
use crate::engine::{Task, join_windows};
use crate::model::{
    EngineError, EngineErrorKind, Inventory, Job, Library, Mismatch, Observed, Phase, RankState,
    Reading, Seconds,
};

/// How long an agent may take to end an attempt's ranks: longer than it waits for them itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// How long an interrupted run waits for its agents to report their ranks.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(3);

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

struct RunningRank {
    node: u32,
    host: String,
    phase: Phase,
    offer: Option<Value>,
    ending: Option<Ending>,
    output: RankOutput,
}

struct Running {
    job: usize,
    began: Duration,
    timeout: Seconds,
    deadline: Duration,
    ranks: Vec<RunningRank>,
    libraries: Vec<(u32, Library)>,
    /// Why it was given up, where no rank is at fault.
    abandoned: Option<EngineError>,
    /// Set once its ranks are told to stop: the rank whose end caused that, or `None` for a hang.
    stopping: Option<Option<usize>>,
    /// The first that any rank reported.
    mismatch: Option<Mismatch>,
    /// The windows of a soak so far.
    windows: Vec<Reading>,
}

#[derive(Default)]
pub struct Coordinator {
    running: BTreeMap<u64, Running>,
    started: u64,
    /// Nodes whose agent is gone, and how it went.
    lost: BTreeMap<u32, String>,
    /// For the caller to send, each to its node.
    pub orders: Vec<(u32, ToAgent)>,
    /// For the caller to take.
    pub finished: Vec<Attempt>,
    /// For the caller to take: the first wrong data of each running job, by the job's number.
    pub wrong_data: Vec<(usize, Mismatch)>,
    is_interrupted: bool,
}

impl Coordinator {
    pub fn start(
        &mut self,
        number: usize,
        job: &Job,
        inventory: &Inventory,
        options: AttemptOptions,
        now: Duration,
    ) {
        self.started += 1;
        let attempt = self.started;
        let nodes: Vec<u32> = job.ranks.iter().map(|rank| rank.binding.node).collect();
        if let Some((rank, how)) =
            nodes.iter().enumerate().find_map(|(rank, node)| Some((rank, self.lost.get(node)?)))
        {
            let host = &inventory.nodes[nodes[rank] as usize].host;
            let error = EngineError {
                node_lost: true,
                ..format!("{host} has lost its agent, which {how}").into()
            };
            return self.finished.push(Attempt::refused(number, error));
        }
        let binding = |node: &u32| RunningRank {
            node: *node,
            host: inventory.nodes[*node as usize].host.clone(),
            phase: Phase::Start,
            offer: None,
            ending: None,
            output: RankOutput::default(),
        };
        let (ranks, timeout) = (nodes.iter().map(binding).collect(), job.timeout);
        let deadline = if options.held { Duration::MAX } else { now + timeout.duration() };
        self.running.insert(
            attempt,
            Running {
                job: number,
                began: now,
                timeout,
                deadline,
                ranks,
                libraries: Vec::new(),
                abandoned: None,
                stopping: None,
                mismatch: None,
                windows: Vec::new(),
            },
        );
        for (rank, own) in job.ranks.iter().enumerate() {
            let task = Task {
                engine: job.engine.clone(),
                params: job.params.clone(),
                rank,
                nodes: nodes.clone(),
                own: own.clone(),
            };
            self.orders.push((
                own.binding.node,
                ToAgent::Start {
                    attempt,
                    task: Box::new(task),
                    env: job.env.clone(),
                    options: options.clone(),
                },
            ));
        }
    }

    pub fn progress(&mut self, ticket: Ticket, progress: Progress) {
        let Some(running) = self.running.get_mut(&ticket.attempt) else { return };
        let Some(rank) = running.ranks.get_mut(ticket.rank) else { return };
        match progress {
            Progress::Entered(phase) => rank.phase = phase,
            Progress::Held(_) => {}
            Progress::WrongData(_) if running.mismatch.is_some() => {}
            Progress::WrongData(mismatch) => {
                self.wrong_data.push((running.job, mismatch.clone()));
                running.mismatch = Some(mismatch);
            }
            Progress::Window(window) => running.windows.push(*window),
            Progress::Loaded(library) => {
                let loaded = (rank.node, library);
                if !running.libraries.contains(&loaded) {
                    running.libraries.push(loaded);
                }
            }
            Progress::Offered(value) => rank.offer = Some(value),
        }
        if running.stopping.is_none() && running.ranks.iter().all(|rank| rank.offer.is_some()) {
            let values: Vec<Value> =
                running.ranks.iter_mut().filter_map(|rank| rank.offer.take()).collect();
            let order = |node| {
                (node, ToAgent::Exchanged { attempt: ticket.attempt, values: values.clone() })
            };
            self.orders.extend(running.busy_nodes().into_iter().map(order));
        }
    }

    pub fn ended(&mut self, ticket: Ticket, ending: Ending, output: RankOutput, now: Duration) {
        let Some(running) = self.running.get_mut(&ticket.attempt) else { return };
        let Some(rank) = running.ranks.get_mut(ticket.rank) else { return };
        if matches!(ending, Ending::Interrupted) && !self.is_interrupted {
            // Only its agent was told to end, and the loss of that agent will end the rank.
            rank.output = output;
            return;
        }
        let went_well = matches!(&ending, Ending::Done(result) if result.is_ok());
        rank.phase = if went_well { Phase::Done } else { rank.phase };
        (rank.ending, rank.output) = (Some(ending), output);
        if !went_well {
            // The others would wait for it until the timeout.
            self.orders.extend(running.stop(ticket.attempt, Some(ticket.rank), now));
        }
        if running.ranks.iter().all(|rank| rank.ending.is_some()) {
            self.finish(ticket.attempt, now);
        }
    }

    /// The agent of `node` is gone, with every rank that it had or will be given.
    pub fn lose(&mut self, node: u32, how: &str, now: Duration) {
        self.lost.insert(node, how.to_owned());
        let mut tickets = Vec::new();
        for (attempt, running) in &self.running {
            let there = running
                .ranks
                .iter()
                .enumerate()
                .filter(|(_, binding)| binding.node == node && binding.ending.is_none());
            tickets.extend(there.map(|(rank, _)| Ticket { attempt: *attempt, rank }));
        }
        for ticket in tickets {
            let Some(running) = self.running.get_mut(&ticket.attempt) else { continue };
            let output = std::mem::take(&mut running.ranks[ticket.rank].output);
            self.ended(ticket, Ending::Died(format!("lost its agent, which {how}")), output, now);
        }
    }

    /// Stops the attempt at `job`, unless it is stopping already.
    pub fn abandon(&mut self, job: usize, why: EngineError, now: Duration) {
        let mut all = self.running.iter_mut();
        if let Some((attempt, running)) =
            all.find(|(_, running)| running.job == job && running.stopping.is_none())
        {
            running.abandoned = Some(why);
            self.orders.extend(running.stop(*attempt, None, now));
        }
    }

    /// Has every attempt finish with what it has shown so far.
    pub fn interrupt(&mut self, now: Duration) {
        self.is_interrupted = true;
        for running in self.running.values_mut() {
            running.abandoned.get_or_insert_with(|| "the run was interrupted".into());
            running.stopping.get_or_insert(None);
            running.deadline = now + INTERRUPT_TIMEOUT;
            self.orders
                .extend(running.busy_nodes().into_iter().map(|node| (node, ToAgent::Interrupt)));
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn tick(&mut self, now: Duration) {
        let mut given_up = Vec::new();
        for (attempt, running) in
            self.running.iter_mut().filter(|(_, running)| now >= running.deadline)
        {
            match running.stopping {
                None => self.orders.extend(running.stop(*attempt, None, now)),
                Some(_) => given_up.push(*attempt),
            }
        }
        given_up.into_iter().for_each(|attempt| self.finish(attempt, now));
    }

    fn finish(&mut self, attempt: u64, now: Duration) {
        let Some(running) = self.running.remove(&attempt) else { return };
        let node_lost = running.ranks.iter().any(|rank| self.lost.contains_key(&rank.node));
        let error = running.error().map(|error| EngineError { node_lost, ..error });
        let (mut readings, mut logs) = (Vec::new(), Vec::new());
        let mut observed = Vec::new();
        for rank in running.ranks {
            logs.push(rank.output.log);
            observed.push(rank.output.observed);
            if let Some(Ending::Done(result)) = rank.ending {
                readings.extend(result.ok());
            }
        }
        // Rank 0 has the figures of all, but each rank checked its own data.
        let all_verified = error.is_none() && readings.iter().all(|reading| reading.verified);
        let whole = readings.into_iter().next();
        let reading = match whole.filter(|whole| error.is_none() && !whole.metrics.is_empty()) {
            Some(whole) => Reading { verified: all_verified, ..whole },
            None => join_windows(&running.windows),
        };
        let verified = reading.verified
            && running.mismatch.is_none()
            && (error.is_none() || self.is_interrupted);
        let reading = Reading { mismatch: running.mismatch, verified, ..reading };
        self.finished.push(Attempt {
            job: running.job,
            took: now - running.began,
            reading,
            error,
            libraries: running.libraries,
            observed,
            logs,
        });
    }
}

impl Running {
    fn busy_nodes(&self) -> Vec<u32> {
        let mut nodes: Vec<u32> =
            self.ranks.iter().filter(|rank| rank.ending.is_none()).map(|rank| rank.node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    fn stop(&mut self, attempt: u64, cause: Option<usize>, now: Duration) -> Vec<(u32, ToAgent)> {
        if self.stopping.is_some() {
            return Vec::new();
        }
        (self.stopping, self.deadline) = (Some(cause), now + STOP_TIMEOUT);
        self.busy_nodes().into_iter().map(|node| (node, ToAgent::Stop { attempt })).collect()
    }

    fn error(&self) -> Option<EngineError> {
        let cause = self.stopping?;
        let who = |at: usize| match self.ranks.len() {
            1 => format!("the worker on {}", self.ranks[at].host),
            count => format!("rank {at} of {count} on {}", self.ranks[at].host),
        };
        // A rank that died explains the errors of the others, whichever was heard first.
        let died = |at: &usize| matches!(self.ranks[*at].ending, Some(Ending::Died(_)));
        let blamed = cause.map(|first| {
            Some(first).filter(died).or((0..self.ranks.len()).find(died)).unwrap_or(first)
        });
        let (mut error, first) = match blamed.map(|at| (at, &self.ranks[at])) {
            Some((at, RunningRank { ending: Some(Ending::Died(how)), phase, .. })) => (
                EngineError::new(
                    EngineErrorKind::Crashed,
                    format!("{} {how} in phase {phase}", who(at)),
                ),
                at,
            ),
            Some((at, RunningRank { ending: Some(Ending::Done(result)), phase, .. })) => {
                let mut error = result.clone().err()?;
                if self.ranks.len() > 1 && error.kind == EngineErrorKind::Failed {
                    error.message =
                        format!("{} failed in phase {phase}: {}", who(at), error.message);
                }
                (error, at)
            }
            _ if self.abandoned.is_some() => (self.abandoned.clone()?, 0),
            _ => {
                let is_late = |at: &usize| {
                    self.ranks[*at].offer.is_none() && self.ranks[*at].phase != Phase::Done
                };
                let late: Vec<usize> = (0..self.ranks.len()).filter(is_late).collect();
                let first =
                    late.iter().copied().min_by_key(|at| self.ranks[*at].phase).unwrap_or(0);
                let mut message = format!(
                    "no result within the timeout of {}: {} was in phase {}",
                    self.timeout,
                    who(first),
                    self.ranks[first].phase
                );
                if late.len() < self.ranks.len() {
                    message += &format!("; the others were waiting for ranks {late:?}");
                }
                (EngineError::new(EngineErrorKind::Hung, message), first)
            }
        };
        if self.ranks.iter().any(|rank| matches!(rank.ending, None | Some(Ending::Stuck))) {
            error.message += "; a process could not be killed, so its GPUs are set aside";
        }
        let state = |at: usize| {
            let RunningRank { host, phase, offer, output, .. } = &self.ranks[at];
            RankState {
                rank: at as u32,
                host: host.clone(),
                phase: *phase,
                waiting: offer.is_some(),
                output: last_lines(&output.log),
            }
        };
        error.ranks = [first]
            .into_iter()
            .chain((0..self.ranks.len()).filter(|at| *at != first))
            .map(state)
            .collect();
        Some(error)
    }
}

#[cfg(test)]
mod tests;
