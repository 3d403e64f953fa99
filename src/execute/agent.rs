//! An agent: starts and watches one node's workers, and relays between them and the coordinator.
//!
//! It holds no GPU context. When its coordinator hangs up or falls silent, it ends every worker and then itself.

use std::fs::File;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::log::last_lines;
use super::pool::{Duty, Pool, Worker};
use super::presence::{Announcer, SCOPE_VARIABLE};
use super::protocol::{
    AttemptOptions, Briefing, Ending, FromAgent, FromWorker, Inbox, Progress, RankOutput, Ticket,
    ToAgent, ToWorker,
};
use super::relay;
use super::uplink::Uplink;
use crate::engine::Task;
use crate::hardware::sys::{numa, process};
use crate::hardware::telemetry::Monitor;
use crate::hardware::topology;
use crate::model::{Env, GpuFault, Node, Observed, Phase};

/// Without persistence mode, the driver takes seconds for each GPU.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(120);

struct Agent {
    uplink: Uplink,
    node: Node,
    pool: Pool,
    monitor: Monitor,
    announcer: Announcer,
    probe_deadline: Option<Instant>,
}

/// Serves a coordinator that is this process's parent, or at the other end of its ssh.
pub fn serve_pipes() -> io::Result<()> {
    let (input, output) =
        (io::stdin().as_fd().try_clone_to_owned()?, io::stdout().as_fd().try_clone_to_owned()?);
    serve(input.into(), output.into()).map(drop)
}

/// Gives whether the coordinator had any use for this agent.
pub fn serve_socket(stream: TcpStream) -> io::Result<bool> {
    stream.set_nodelay(true)?;
    serve(OwnedFd::from(stream.try_clone()?).into(), OwnedFd::from(stream).into())
}

/// Takes every CPU that the cgroup allows: mpirun and srun bind what they start to a core or two.
pub fn unbind() {
    // If it fails, the inventory shows which CPUs are in reach.
    let _ = numa::pin(0..8192);
}

fn serve(input: File, output: File) -> io::Result<bool> {
    process::adopt_orphans()?;
    let mut agent = Agent {
        uplink: Uplink::new(input, output)?,
        node: topology::host()?,
        pool: Pool::default(),
        monitor: Monitor::default(),
        announcer: Announcer::default(),
        probe_deadline: None,
    };
    let served = agent.listen();
    agent.pool.close();
    match (served, agent.uplink.fell_silent.get()) {
        (_, Some(())) => Err(io::Error::other("the coordinator fell silent")),
        (Err(error), _)
            if ![io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset]
                .contains(&error.kind()) =>
        {
            Err(error)
        }
        _ => Ok(agent.uplink.timeout.get().is_some()),
    }
}

impl Agent {
    fn listen(&mut self) -> io::Result<()> {
        let (orders, mut inbox) = (self.uplink.orders.try_clone()?, Inbox::default());
        // A launcher may signal it while it is ending its workers, whose orphans would then stay.
        let is_told_to_end = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGHUP, SIGINT] {
            signal_hook::flag::register(signal, is_told_to_end.clone())?;
        }
        while !is_told_to_end.load(Ordering::Relaxed) {
            let (has_orders, speaking) = self.wait(&orders)?;
            speaking.into_iter().try_for_each(|id| self.hear(id))?;
            if self.probe_deadline.is_some_and(|deadline| Instant::now() > deadline) {
                self.end(|worker| worker.duty == Duty::Probe)?;
            }
            if has_orders {
                let Some(orders) = inbox.read(&orders)? else { return Ok(()) };
                orders.into_iter().try_for_each(|order| self.obey(order))?;
            }
        }
        self.interrupt()
    }

    /// Waits for input, and takes in what workers print. Gives whether the coordinator has
    /// spoken, and which workers have.
    fn wait(&mut self, orders: &impl AsFd) -> io::Result<(bool, Vec<u32>)> {
        let workers = &mut self.pool.workers;
        let mut watched = vec![PollFd::new(orders, PollFlags::IN)];
        watched.extend(workers.iter().map(|worker| PollFd::new(&worker.socket, PollFlags::IN)));
        watched.extend(
            workers
                .iter()
                .flat_map(|worker| &worker.output)
                .map(|output| PollFd::new(output, PollFlags::IN)),
        );
        rustix::io::retry_on_intr(|| {
            poll(&mut watched, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }))
        })?;
        let ready: Vec<bool> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
        let (sockets, outputs) = ready[1..].split_at(workers.len());
        for (worker, _) in workers
            .iter_mut()
            .filter(|worker| worker.output.is_some())
            .zip(outputs)
            .filter(|(_, ready)| **ready)
        {
            worker.collect_output();
        }
        Ok((
            ready[0],
            workers
                .iter()
                .zip(sockets)
                .filter(|(_, ready)| **ready)
                .map(|(worker, _)| worker.id())
                .collect(),
        ))
    }

    fn obey(&mut self, order: ToAgent) -> io::Result<()> {
        let is_on = |attempt: u64| move |worker: &Worker| matches!(worker.duty, Duty::Rank(ticket) if ticket.attempt == attempt);
        match order {
            ToAgent::Beat => Ok(()),
            ToAgent::Probe(briefing) => self.probe(briefing),
            ToAgent::Start { attempt, task, env, options } => {
                let ticket = Ticket { attempt, rank: task.rank };
                self.start(ticket, task, &env, &options).or_else(|why| {
                    let ending = Ending::Done(Box::new(Err(why.into())));
                    self.uplink.report(FromAgent::Ended(ticket, ending, Box::default()))
                })
            }
            ToAgent::Exchanged { attempt, values } => {
                let message = ToWorker::Exchanged(values);
                self.pool
                    .workers
                    .iter()
                    .filter(|worker| is_on(attempt)(worker))
                    .for_each(|worker| worker.tell(&message));
                Ok(())
            }
            ToAgent::Retire => self.end(|worker| worker.duty == Duty::Idle),
            ToAgent::Stop { attempt } => self.end(is_on(attempt)),
            ToAgent::Interrupt => self.interrupt(),
        }
    }

    fn probe(&mut self, briefing: Briefing) -> io::Result<()> {
        let Briefing { run, name, address, mut env, folder, is_launched, timeout } = briefing;
        self.uplink.timeout.get_or_init(|| timeout);
        // Whoever starts agents by hand, each with a name, knows where they are.
        if is_launched {
            self.uplink
                .report(FromAgent::Machine(crate::execute::launch::environment::machine()))?;
        }
        env.retain(|name, _| is_launched || std::env::var_os(name).is_none());
        let scope = env.get(SCOPE_VARIABLE).cloned().or_else(|| std::env::var(SCOPE_VARIABLE).ok());
        self.announcer = Announcer::new(&scope.unwrap_or_default(), &run);
        // Where the nodes do not share the folder, commands run where the launcher left the agent.
        let _ = folder.filter(|_| is_launched).map(std::env::set_current_dir);
        // The address that ssh reached this node at.
        let by_ssh = std::env::var("SSH_CONNECTION").ok().filter(|_| is_launched);
        self.node.address = address.or_else(|| by_ssh?.split(' ').nth(2)?.parse().ok());
        (self.node.host, self.pool.base) = (name, env);
        // In a worker, because a sick driver can crash or hang whoever loads it.
        self.pool.workers.push(Worker::start(&self.node, &self.pool.base, Env::new(), None, true)?);
        self.probe_deadline = Some(Instant::now() + PROBE_TIMEOUT);
        Ok(())
    }

    fn start(
        &mut self,
        ticket: Ticket,
        task: Box<Task>,
        env: &Env,
        options: &AttemptOptions,
    ) -> Result<(), String> {
        if let Some(gpu) = task.own.gpus.iter().find(|gpu| self.pool.set_aside.contains(gpu)) {
            return Err(format!(
                "gpu{gpu} is set aside: an earlier worker on it could not be killed"
            ));
        }
        // The rank's settings come last, because its parameters promise them.
        let mut env: Env = env.clone().into_iter().chain(task.own.env.clone()).collect();
        env.extend(
            options
                .world
                .iter()
                .map(|world| (relay::SOCKET_VARIABLE.into(), relay::socket_name(world, task.rank))),
        );
        // This also keeps a warm worker from serving a job in another directory.
        env.extend(options.directory.clone().map(|directory| ("PWD".into(), directory)));
        let worker = self
            .pool
            .take(&self.node, env, &task.own.gpus, options)
            .map_err(|error| format!("cannot start a worker: {error}"))?;
        worker.duty = Duty::Rank(ticket);
        self.monitor.begin(worker.id(), &task.own, &self.node);
        if options.held {
            worker.tell(&ToWorker::Hold);
        }
        worker.tell(&ToWorker::Run(task));
        Ok(())
    }

    /// Takes in what the worker `id` has said, if it is still there.
    fn hear(&mut self, id: u32) -> io::Result<()> {
        let own: Vec<u32> = self.pool.workers.iter().map(Worker::id).collect();
        let Some(worker) = self.pool.workers.iter_mut().find(|worker| worker.id() == id) else {
            return Ok(());
        };
        let Ok(Some(messages)) = worker.inbox.read(&worker.socket) else {
            worker.hung_up = true;
            return self.end(|worker| worker.id() == id);
        };
        let mut is_spoilt = false;
        for message in messages {
            match (message, worker.duty) {
                (FromWorker::Inventory(node), Duty::Probe) => {
                    (worker.duty, self.probe_deadline, self.node) =
                        (Duty::Idle, None, (*node).clone());
                    self.uplink.report(FromAgent::Inventory(node))?;
                }
                (FromWorker::Progress(progress), Duty::Rank(ticket)) => {
                    match progress {
                        Progress::Entered(Phase::Warmup) => {
                            let name = format!("{}.{}", ticket.attempt, ticket.rank);
                            // Where a sandbox forbids this, other runs go unnoticed.
                            worker.presence = self.announcer.announce(&name).ok();
                        }
                        Progress::Entered(Phase::Verify) => worker.stop_measuring(),
                        _ => {}
                    }
                    self.uplink.report(FromAgent::Progress(ticket, progress))?
                }
                (FromWorker::Done(result), Duty::Rank(ticket)) => {
                    // After an error, a GPU context or a communicator may be in any state.
                    is_spoilt = result.is_err()
                        && worker.gpus.as_ref().is_some_and(|gpus| !gpus.is_empty());
                    worker.duty = Duty::Idle;
                    worker.collect_output();
                    let output = output(&mut self.monitor, worker, &own);
                    self.uplink.report(FromAgent::Ended(ticket, Ending::Done(result), output))?;
                }
                _ => {}
            }
        }
        self.end(|worker| is_spoilt && worker.id() == id)
    }

    /// Reports every rank as it stands. The workers end later, because killing one in the middle of
    /// a kernel can raise an Xid that is no fault of its GPU.
    fn interrupt(&mut self) -> io::Result<()> {
        let own: Vec<u32> = self.pool.workers.iter().map(Worker::id).collect();
        for worker in &mut self.pool.workers {
            let Duty::Rank(ticket) = worker.duty else { continue };
            worker.duty = Duty::Abandoned;
            pass_on_evidence(&self.uplink, worker, ticket)?;
            worker.collect_output();
            let output = output(&mut self.monitor, worker, &own);
            self.uplink.report(FromAgent::Ended(ticket, Ending::Interrupted, output))?;
        }
        Ok(())
    }

    /// Ends the chosen workers, and reports the work that they were on.
    fn end(&mut self, chosen: impl FnMut(&Worker) -> bool) -> io::Result<()> {
        let own: Vec<u32> = self.pool.workers.iter().map(Worker::id).collect();
        for (mut worker, ending) in self.pool.end(chosen) {
            match worker.duty {
                Duty::Idle | Duty::Abandoned => {}
                Duty::Rank(ticket) => {
                    pass_on_evidence(&self.uplink, &mut worker, ticket)?;
                    let output = output(&mut self.monitor, &mut worker, &own);
                    self.uplink.report(FromAgent::Ended(ticket, ending, output))?
                }
                Duty::Probe => {
                    let how =
                        if let Ending::Died(how) = ending { how } else { "did not answer".into() };
                    let message = format!(
                        "the process that lists the GPUs {how}. {}",
                        last_lines(&worker.log.take())
                    );
                    self.node.gpu_fault = Some(GpuFault {
                        missing_library: false,
                        message: message.trim_end().into(),
                    });
                    self.probe_deadline = None;
                    self.uplink.report(FromAgent::Inventory(Box::new(self.node.clone())))?;
                }
            }
        }
        Ok(())
    }
}

/// Reports the wrong data and the windows that a rank told of just before it was cut short.
fn pass_on_evidence(uplink: &Uplink, worker: &mut Worker, ticket: Ticket) -> io::Result<()> {
    for message in worker.last_messages() {
        if let FromWorker::Progress(news @ (Progress::WrongData(_) | Progress::Window(_))) = message
        {
            uplink.report(FromAgent::Progress(ticket, news))?;
        }
    }
    Ok(())
}

/// What the rank that `worker` ran printed, and what was seen around it. `own` are all the agent's workers.
fn output(monitor: &mut Monitor, worker: &mut Worker, own: &[u32]) -> Box<RankOutput> {
    let log = worker.log.take();
    worker.stop_measuring();
    let other_run = std::mem::take(&mut worker.met_other_run);
    let observed = Observed { other_run, ..monitor.end(worker.id(), &log, own) };
    Box::new(RankOutput { observed, log })
}
