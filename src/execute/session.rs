//! The coordinator with its agents: it carries orders out and messages in, and notices who is gone.

use std::collections::HashMap;
use std::io;

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::Observer;
use super::agent::PROBE_TIMEOUT;
use super::child::Started;
use super::cluster::{Cluster, Start};
use super::connect_agents::{ConnectedAgents, addresses, connect_agents};
use super::coordinator::{Attempt, AttemptOptions, Coordinator};
use super::handshake::random_text;
use super::link::{Heard, Link, Wire};
use super::protocol::{Briefing, FromAgent, Progress, ToAgent};
use super::worlds::Worlds;
use crate::execute::launch::environment;
use crate::hardware::sys::process;
use crate::model::{EngineError, Inventory, Job, Mismatch, Node, Seconds};

/// How often a waiting caller gets to look at signals and deadlines.
const TICK: Duration = Duration::from_millis(50);
/// Longer than an agent waits for its workers to end.
const EXIT_TIMEOUT: Duration = Duration::from_secs(20);

struct Agent {
    name: String,
    link: Option<Link>,
    /// How it went, once it is gone.
    lost: Option<String>,
    /// A child of this process shares its fate, so its silence means nothing.
    is_local: bool,
    /// What it reported, until the inventory takes it.
    node: Option<Node>,
    machine: Option<String>,
}

/// Dropping it ends every agent, worker and launcher.
pub struct Session {
    agents: Vec<Agent>,
    inbox: Receiver<Heard>,
    launchers: Vec<Started>,
    worlds: Worlds,
    coordinator: Coordinator,
    timeout: Duration,
    began: Instant,
    /// When deadlines were last looked at.
    checked: Instant,
}

impl Session {
    /// Gets an agent on each node, and what it finds there. A node without one has a `fault`.
    pub fn open(cluster: &Cluster, observer: &dyn Observer) -> io::Result<(Self, Inventory)> {
        process::allow_many_files();
        let ConnectedAgents { members, launchers } = connect_agents(cluster, observer)?;
        let (deliver, inbox) = mpsc::channel();
        let (mut agents, is_launched) = (Vec::new(), matches!(cluster.start, Start::Launch { .. }));
        let (addresses, run) = (addresses(&members)?, random_text()?);
        for ((index, member), address) in (0..).zip(members).zip(addresses) {
            let (link, lost) = match member.wire {
                Ok(wire) => (Some(Link::new(index, wire, deliver.clone())?), None),
                Err(why) => (None, Some(why)),
            };
            link.iter().for_each(|link| {
                link.tell(ToAgent::Probe(Briefing {
                    run: run.clone(),
                    name: member.name.clone(),
                    address,
                    env: environment::travelling(),
                    folder: std::env::current_dir()
                        .ok()
                        .and_then(|path| path.into_os_string().into_string().ok()),
                    is_launched,
                    timeout: (!member.is_local).then_some(cluster.timeout),
                }))
            });
            agents.push(Agent {
                name: member.name,
                link,
                lost,
                is_local: member.is_local,
                node: None,
                machine: None,
            });
        }
        let mut session = Self {
            agents,
            inbox,
            launchers,
            worlds: Worlds::new(cluster),
            coordinator: Coordinator::default(),
            timeout: cluster.timeout,
            began: Instant::now(),
            checked: Instant::now(),
        };
        let inventory = session.inventory(observer)?;
        Ok((session, inventory))
    }

    fn inventory(&mut self, observer: &dyn Observer) -> io::Result<Inventory> {
        let (most, is_awaited) = (PROBE_TIMEOUT + EXIT_TIMEOUT, |agent: &Agent| {
            agent.node.is_none() && agent.lost.is_none()
        });
        while self.agents.iter().any(is_awaited) && self.began.elapsed() < most {
            if observer.is_interrupted() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            self.step(observer);
        }

        let (mut nodes, mut machines) = (Vec::new(), HashMap::new());
        for index in 0..self.agents.len() as u32 {
            if is_awaited(&self.agents[index as usize]) {
                self.lose(
                    index,
                    format!("listed no devices within {}", Seconds(most.as_secs_f64())),
                );
            }
            let Agent { name, lost, node, machine, .. } = &mut self.agents[index as usize];
            let first = machine.take().map(|machine| *machines.entry(machine).or_insert(index));
            let node = node.take().unwrap_or_else(|| Node {
                host: name.clone(),
                fault: lost.as_ref().map(|how| format!("the agent on {name} {how}")),
                ..Node::default()
            });
            if let Some(how) = self.agents[index as usize].lost.clone() {
                self.coordinator.lose(index, &how, self.began.elapsed());
            }
            nodes.push(Node { alias_of: first.filter(|first| *first != index), ..node });
        }
        let faults: Vec<&str> = nodes.iter().filter_map(|node| node.fault.as_deref()).collect();
        if faults.len() == nodes.len() {
            return Err(io::Error::other(format!(
                "no node answered: {}",
                faults[..faults.len().min(3)].join("\n")
            )));
        }
        faults.iter().for_each(|fault| observer.notice(fault));
        Ok(Inventory { nodes })
    }

    /// Begins an attempt at `job`.
    pub fn start(
        &mut self,
        number: usize,
        job: &Job,
        inventory: &Inventory,
        mut options: AttemptOptions,
    ) {
        let is_reachable =
            job.ranks.iter().all(|rank| self.agents[rank.binding.node as usize].lost.is_none());
        if is_reachable {
            match self.worlds.enter(number, job, inventory, &options) {
                Ok(world) => options.world = world,
                Err(error) => {
                    return self.coordinator.finished.push(Attempt::refused(number, error));
                }
            }
        }
        self.coordinator.start(number, job, inventory, options, self.began.elapsed());
    }

    /// Has the next jobs run in new workers.
    pub fn retire_workers(&mut self) {
        self.worlds.close();
        self.agents
            .iter()
            .flat_map(|agent| &agent.link)
            .for_each(|link| link.tell(ToAgent::Retire));
    }

    /// Waits a moment at most, and gives the attempts that have finished.
    pub fn wait(&mut self, observer: &dyn Observer) -> Vec<Attempt> {
        if self.coordinator.finished.is_empty() {
            self.step(observer);
        }
        let mut finished = std::mem::take(&mut self.coordinator.finished);
        finished.iter_mut().for_each(|attempt| self.worlds.leave(attempt));
        finished
    }

    /// The wrong data that has been reported since the last call, by the number of its job.
    pub fn take_wrong_data(&mut self) -> Vec<(usize, Mismatch)> {
        std::mem::take(&mut self.coordinator.wrong_data)
    }

    /// Cuts every attempt short, and gives each with what it had shown. No job may start after this.
    pub fn interrupt(&mut self, observer: &dyn Observer) -> Vec<Attempt> {
        self.coordinator.interrupt(self.began.elapsed());
        while !self.coordinator.is_idle() {
            self.step(observer);
        }
        std::mem::take(&mut self.coordinator.finished)
    }

    /// Sends the pending orders, and takes in one message.
    fn step(&mut self, observer: &dyn Observer) {
        for (node, order) in self.coordinator.orders.drain(..) {
            self.agents[node as usize]
                .link
                .iter()
                .zip([order])
                .for_each(|(link, order)| link.tell(order));
        }
        let (heard, now) = (self.inbox.recv_timeout(TICK), self.began.elapsed());
        match heard {
            Ok((node, _)) if self.agents[node as usize].lost.is_some() => {}
            Ok((node, Ok(FromAgent::Machine(own)))) => self.agents[node as usize].machine = Some(own),
Ok((node, Ok(FromAgent::Inventory(found)))) => self.agents[node as usize].node = Some(*found),
            Ok((node, Ok(FromAgent::Progress(ticket, Progress::Held(pid))))) => observer.notice(&format!(
                "rank {} is held on {} as process {pid}; attach a debugger, or let it go with `kill -CONT {pid}`",
                ticket.rank, self.agents[node as usize].name
            )),
            Ok((_, Ok(FromAgent::Progress(ticket, progress)))) => self.coordinator.progress(ticket, progress),
            Ok((_, Ok(FromAgent::Ended(ticket, ending, output)))) => self.coordinator.ended(ticket, ending, *output, now),
            Ok((node, Err(how))) => self.lose(node, how),
            Ok((_, Ok(FromAgent::Beat))) | Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(mpsc::RecvTimeoutError::Disconnected) => std::thread::sleep(TICK),
        }
        if self.checked.elapsed() >= TICK {
            self.check_deadlines();
        }
    }

    fn check_deadlines(&mut self) {
        self.checked = Instant::now();
        for node in 0..self.agents.len() {
            let Agent { link, lost, is_local, .. } = &self.agents[node];
            if lost.is_none()
                && !is_local
                && link.as_ref().is_some_and(|link| link.silence() > self.timeout)
            {
                self.lose(
                    node as u32,
                    format!("was silent for {}", Seconds(self.timeout.as_secs_f64())),
                );
            }
        }
        for (job, why) in self.worlds.collapsed() {
            self.coordinator.abandon(job, EngineError::from(why), self.began.elapsed());
        }
        self.coordinator.tick(self.began.elapsed());
    }

    fn lose(&mut self, node: u32, mut how: String) {
        let agent = &mut self.agents[node as usize];
        if let Some(link) = &mut agent.link {
            let is_silent = link.silence() > self.timeout;
            if let Wire::Pipes(started) = &mut link.wire {
                // One that hung up is about to end, and one that fell silent is not.
                let timeout = Duration::from_millis(if is_silent { 0 } else { 250 });
                process::wait_until(timeout, || started.has_ended());
                how += &format!("; {}", started.account());
            }
            link.cut();
        }
        self.coordinator.lose(node, &how, self.began.elapsed());
        agent.lost = Some(how);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.worlds.close();
        self.agents.iter_mut().flat_map(|agent| &mut agent.link).for_each(Link::close);
        let deadline = Instant::now() + EXIT_TIMEOUT;
        let mut left = self.agents.iter().filter(|agent| agent.lost.is_none()).count();
        while left > 0
            && let Ok((node, heard)) =
                self.inbox.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            left -= usize::from(heard.is_err() && self.agents[node as usize].lost.is_none());
        }
        // A launcher that has lost a node may wait for it for ever.
        let links = self.agents.iter_mut().flat_map(|agent| &mut agent.link);
        let pipes = links.filter_map(|link| {
            if let Wire::Pipes(started) = &mut link.wire { Some(started) } else { None }
        });
        let mut children: Vec<&mut Started> = pipes.chain(&mut self.launchers).collect();
        process::wait_until(Duration::from_secs(3), || {
            children.iter_mut().all(|child| child.has_ended())
        });
        children.into_iter().for_each(Started::stop);
    }
}
