//! The coordinator's state machine. Messages from agents and the time go in; messages for agents
//! and finished attempts come out.

mod running;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use tracing::{debug, trace};

pub use running::Attempt;
use running::{AttemptState, RunningAttempt};

use super::protocol::{
    Assignment, AttemptOptions, NodeEvent, RankEnding, RankId, RankOutput, ToAgent,
};
use crate::model::{EngineError, Job, Mismatch};

/// How long an agent may take to end an attempt's ranks: longer than it waits for them itself.
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an interrupted run waits for its agents to report their ranks.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(3);
/// Both grow by this much for each rank, because each rank sends its log.
const TIMEOUT_PER_RANK: Duration = Duration::from_millis(2);

pub struct Coordinator {
    /// The name of each node.
    hosts: Vec<String>,
    running: BTreeMap<u64, RunningAttempt>,
    attempts_started: u64,
    /// The nodes whose agent is gone, each with what happened to it.
    lost: BTreeMap<u32, String>,
    is_interrupted: bool,
    /// For the caller to send, each to its node.
    pub to_agents: Vec<(u32, ToAgent)>,
    /// For the caller to take.
    pub finished: Vec<Attempt>,
    /// For the caller to take: the first wrong data of each running job, by the job's number.
    pub wrong_data: Vec<(usize, Mismatch)>,
}

impl Coordinator {
    pub fn new(hosts: Vec<String>) -> Self {
        Self {
            hosts,
            running: BTreeMap::new(),
            attempts_started: 0,
            lost: BTreeMap::new(),
            is_interrupted: false,
            to_agents: Vec::new(),
            finished: Vec::new(),
            wrong_data: Vec::new(),
        }
    }

    /// Begins an attempt at `job`, which the caller knows by `number`.
    pub fn start(&mut self, number: usize, job: &Job, options: AttemptOptions, now: Duration) {
        let mut nodes = job.ranks.iter().map(|rank| rank.binding.node);
        if let Some((node, how)) = nodes.find_map(|node| self.lost.get_key_value(&node)) {
            let message = format!("{} has lost its agent, which {how}", self.hosts[*node as usize]);
            let error = EngineError { node_lost: true, ..message.into() };
            return self.finished.push(Attempt::refused(number, error));
        }
        self.attempts_started += 1;
        let attempt = self.attempts_started;
        let mut running = RunningAttempt::new(number, job, now);
        if options.held {
            running.deadline = Duration::MAX;
        }
        debug!(job = running.id, ranks = job.ranks.len(), timeout = %job.timeout, "starting");
        for (node, own) in &running.nodes {
            let assignment = Assignment {
                attempt,
                job: running.id.clone(),
                engine: job.engine.clone(),
                params: job.params.clone(),
                env: job.env.clone(),
                options: options.clone(),
                total_ranks: job.ranks.len(),
                ranks: own.ranks.iter().map(|rank| (*rank, job.ranks[*rank].clone())).collect(),
            };
            self.to_agents.push((*node, ToAgent::Start(Box::new(assignment))));
        }
        self.running.insert(attempt, running);
    }

    pub fn progress(&mut self, node: u32, attempt: u64, event: NodeEvent) {
        let Some(running) = self.running.get_mut(&attempt) else { return };
        let is_stopping = running.is_stopping();
        let Some(own) = running.nodes.get_mut(&node) else { return };
        match event {
            NodeEvent::Entered(phase) => own.phase = phase,
            NodeEvent::Loaded(library) => running.libraries.push((node, library)),
            NodeEvent::WrongData(_) if running.mismatch.is_some() => {}
            NodeEvent::WrongData(mismatch) => {
                self.wrong_data.push((running.job, mismatch.clone()));
                running.mismatch = Some(mismatch);
            }
            NodeEvent::Window(window) => running.windows.push(*window),
            NodeEvent::Offered(values) => {
                own.is_waiting = true;
                running.offers.push(values);
                if running.offers.len() == running.nodes.len() && !is_stopping {
                    trace!(job = running.id, "all ranks have reached an exchange");
                    let values = std::mem::take(&mut running.offers);
                    let message = ToAgent::Gathered { attempt, values };
                    self.to_agents.push((running.node_of(0), message));
                }
            }
            NodeEvent::Answered(_) if is_stopping => {}
            NodeEvent::Answered(answer) => {
                for (node, own) in &mut running.nodes {
                    own.is_waiting = false;
                    let answer = answer.select(&own.ranks);
                    self.to_agents.push((*node, ToAgent::Answer { attempt, answer }));
                }
            }
        }
    }

    /// `output` is `None` if the rank's agent could not report it.
    pub fn ended(
        &mut self,
        id: RankId,
        ending: RankEnding,
        output: Option<RankOutput>,
        now: Duration,
    ) {
        let Some(running) = self.running.get_mut(&id.attempt) else { return };
        if let Some(output) = output {
            running.set_output(id.rank, output);
        }
        if matches!(ending, RankEnding::Interrupted) && !self.is_interrupted {
            // Only its agent was told to end, and the loss of that agent will end the rank.
            return;
        }
        let has_failed = !ending.is_success();
        running.set_ending(id.rank, ending);
        let all_have_ended = running.all_have_ended();
        if has_failed {
            // The others would wait for it until the timeout.
            self.stop(id.attempt, AttemptState::RankFailed(id.rank), now);
        }
        if all_have_ended {
            self.finish(id.attempt, now);
        }
    }

    /// The agent of `node` is gone, with every rank that it had or will be given.
    pub fn lose(&mut self, node: u32, how: &str, now: Duration) {
        self.lost.insert(node, how.to_owned());
        let mut lost_ranks = Vec::new();
        for (attempt, running) in &self.running {
            let ranks = running.unended_ranks_on(node);
            lost_ranks.extend(ranks.map(|rank| RankId { attempt: *attempt, rank }));
        }
        for id in lost_ranks {
            self.ended(id, RankEnding::Died(format!("lost its agent, which {how}")), None, now);
        }
    }

    /// Stops the attempt at `job`, unless it is stopping already.
    pub fn abandon(&mut self, job: usize, why: EngineError, now: Duration) {
        let found = self.running.iter().find(|(_, running)| running.job == job);
        if let Some((attempt, _)) = found {
            self.stop(*attempt, AttemptState::Abandoned(why), now);
        }
    }

    /// Has every attempt finish with what it has shown so far.
    pub fn interrupt(&mut self, now: Duration) {
        self.is_interrupted = true;
        let ranks = self.running.values().map(RunningAttempt::rank_count).sum::<u32>();
        for running in self.running.values_mut() {
            if matches!(running.state, AttemptState::Running | AttemptState::TimedOut) {
                running.state = AttemptState::Abandoned("the run was interrupted".into());
            }
            running.deadline = now + INTERRUPT_TIMEOUT + TIMEOUT_PER_RANK * ranks;
            self.to_agents.extend(running.busy_nodes().map(|node| (node, ToAgent::Interrupt)));
        }
    }

    /// Stops the attempts that are past their timeout, and gives up on those that do not stop.
    pub fn check_deadlines(&mut self, now: Duration) {
        let overdue = self.running.iter().filter(|(_, running)| now >= running.deadline);
        let overdue: Vec<(u64, bool)> =
            overdue.map(|(attempt, running)| (*attempt, running.is_stopping())).collect();
        for (attempt, is_stopping) in overdue {
            if is_stopping {
                self.finish(attempt, now);
            } else {
                self.stop(attempt, AttemptState::TimedOut, now);
            }
        }
    }

    /// Tells the attempt's agents to end its ranks. Only the first reason to stop counts.
    fn stop(&mut self, attempt: u64, reason: AttemptState, now: Duration) {
        let Some(running) = self.running.get_mut(&attempt) else { return };
        if running.is_stopping() {
            return;
        }
        debug!(job = running.id, ?reason, "stopping its ranks");
        running.state = reason;
        running.deadline = now + STOP_TIMEOUT + TIMEOUT_PER_RANK * running.rank_count();
        self.to_agents.extend(running.busy_nodes().map(|node| (node, ToAgent::Stop { attempt })));
    }

    fn finish(&mut self, attempt: u64, now: Duration) {
        let Some(running) = self.running.remove(&attempt) else { return };
        let node_lost = running.nodes.keys().any(|node| self.lost.contains_key(node));
        let error = running.error(&self.hosts).map(|error| EngineError { node_lost, ..error });
        debug!(
            job = running.id,
            "ended {} an error",
            if error.is_some() { "with" } else { "without" }
        );
        self.finished.push(running.into_attempt(error, self.is_interrupted, now));
    }
}
