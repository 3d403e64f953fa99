//! An agent's worker processes: starting them, choosing a warm one, and ending them.

use std::io::{self, PipeReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use rustix::process::Signal;
use tracing::debug;

use super::presence::Presence;
use super::protocol::{AttemptOptions, FromWorker, Inbox, RankEnding, RankId, ToWorker, send};
use super::rank_log::BoundedLog;
use super::worker::GRACE;
use super::{relay, role};
use crate::hardware::sys::process;
use crate::model::{Env, Node};

/// Idle workers kept at most, whatever their GPUs.
const MAX_WARM: usize = 64;
/// How long a killed worker may take to end. Tearing down a GPU context or pinned memory is slow.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum WorkerState {
    Idle,
    /// It is listing the node's GPUs.
    Probing,
    Running(RankId),
    /// It is still on a rank, which has been reported as interrupted.
    Abandoned,
}

pub struct Worker {
    child: Child,
    pub socket: UnixStream,
    pub inbox: Inbox,
    /// Its standard output and error, until it has closed them.
    pub output: Option<PipeReader>,
    pub log: BoundedLog,
    env: Env,
    /// Every GPU that it has been given. `None` until it has run a task.
    gpus: Option<Vec<u32>>,
    pub state: WorkerState,
    /// It closed its socket, so it was dying before anyone signalled it.
    pub hung_up: bool,
    /// Held while its rank measures.
    pub presence: Option<Presence>,
    /// Another run measured on the node while its rank did.
    pub met_other_run: bool,
}

impl Worker {
    fn start(common_env: &Env, env: Env, directory: Option<&str>) -> io::Result<Self> {
        let ((socket, theirs), (output, printing)) = (UnixStream::pair()?, io::pipe()?);
        let is_relay = env.contains_key(relay::SOCKET_VARIABLE);
        let mut command = role::command(if is_relay { role::RELAY } else { role::WORKER })?;
        if let Some(directory) = directory {
            command.current_dir(super::directory::on_this_node(directory, [common_env, &env])?);
        }
        command.envs(common_env).envs(&env);
        command.stdin(OwnedFd::from(theirs)).stdout(printing.try_clone()?).stderr(printing);
        rustix::io::ioctl_fionbio(&output, true)?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let child = command.spawn()?;
        debug!(pid = child.id(), "started a {}", if is_relay { "relay" } else { "worker" });
        Ok(Self {
            child,
            socket,
            inbox: Inbox::default(),
            output: Some(output),
            log: BoundedLog::default(),
            env,
            gpus: None,
            state: WorkerState::Idle,
            hung_up: false,
            presence: None,
            met_other_run: false,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn has_used_a_gpu(&self) -> bool {
        self.gpus.as_ref().is_some_and(|gpus| !gpus.is_empty())
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Errors are ignored: a dead or stopped worker is noticed through its socket or its deadline.
    pub fn send(&self, message: &ToWorker) {
        let _ = send(&self.socket, message);
    }

    /// What it has sent and the agent has not read yet. This is for a worker that gets no more work.
    pub fn last_messages(&mut self) -> Vec<FromWorker> {
        let mut all = Vec::new();
        if self.socket.set_nonblocking(true).is_ok() {
            while let Ok(Some(messages)) = self.inbox.read(&self.socket) {
                all.extend(messages);
            }
        }
        all
    }

    pub fn stop_measuring(&mut self) {
        self.met_other_run |= self.presence.take().is_some_and(Presence::end);
    }

    /// Moves what it has printed into its log. Each call reads at most 1 MiB, so that a flood does
    /// not block the agent.
    pub fn collect_output(&mut self) {
        let mut chunk = [0; 65_536];
        for _ in 0..16 {
            match self.output.as_mut().map(|output| output.read(&mut chunk)) {
                Some(Ok(0)) => self.output = None,
                Some(Ok(length)) => self.log.push(&chunk[..length]),
                _ => return,
            }
        }
    }

    /// How it ended, after it was signalled.
    fn ending(&mut self) -> RankEnding {
        let Ok(Some(status)) = self.child.try_wait() else { return RankEnding::Stuck };
        let our_signals = [Signal::TERM, Signal::KILL].map(|signal| Some(signal.as_raw()));
        if !self.hung_up && our_signals.contains(&status.signal()) {
            RankEnding::Stopped
        } else {
            RankEnding::Died(process::describe_crash(status))
        }
    }
}

/// An idle worker, as far as choosing one goes.
struct IdleWorker<'a> {
    has_the_env: bool,
    /// `None` if it has run nothing yet.
    gpus: Option<&'a [u32]>,
}

/// Which of `idle` is to serve a task on the GPUs `wanted`, if any, and which must end first: their
/// contexts would take memory, and in exclusive mode the whole GPU.
fn choose(idle: &[IdleWorker], wanted: &[u32], fresh: bool) -> (Option<usize>, Vec<usize>) {
    let overlap = |one: &[u32], other: &[u32]| one.iter().any(|gpu| other.contains(gpu));
    // A job on one GPU may run beside jobs on the others, so its worker must hold none of them.
    let can_serve =
        |gpus: &[u32]| !fresh && (gpus == wanted || wanted.len() > 1 && overlap(gpus, wanted));
    let chosen =
        idle.iter().rposition(|worker| worker.has_the_env && worker.gpus.is_none_or(can_serve));

    // Workers on GPUs that the chosen one holds already stay: they are ranks that share those GPUs.
    let held = chosen.and_then(|at| idle[at].gpus).unwrap_or_default();
    let added: Vec<u32> = wanted.iter().copied().filter(|gpu| !held.contains(gpu)).collect();
    let is_in_the_way = |gpus: &[u32]| overlap(gpus, &added) || chosen.is_none() && gpus == wanted;
    let others = (0..idle.len()).filter(|at| Some(*at) != chosen);
    (chosen, others.filter(|at| idle[*at].gpus.is_some_and(is_in_the_way)).collect())
}

#[derive(Default)]
pub struct Pool {
    /// The one used longest ago comes first.
    pub workers: Vec<Worker>,
    /// GPUs held by a worker that could not be ended.
    pub set_aside: Vec<u32>,
    /// What every worker gets beside its own environment.
    pub common_env: Env,
}

impl Pool {
    pub fn pids(&self) -> Vec<u32> {
        self.workers.iter().map(Worker::pid).collect()
    }

    /// Starts a worker that adds the GPUs to `node`.
    pub fn start_probe(&mut self, node: &Node) -> io::Result<()> {
        let worker = Worker::start(&self.common_env, Env::new(), None)?;
        worker.send(&ToWorker::Welcome { node: Box::new(node.clone()), probe: true });
        self.workers.push(Worker { state: WorkerState::Probing, ..worker });
        Ok(())
    }

    /// A worker with this environment for these GPUs: a warm one, or else a new one.
    pub fn take(
        &mut self,
        node: &Node,
        env: Env,
        gpus: &[u32],
        options: &AttemptOptions,
    ) -> io::Result<&mut Worker> {
        let (mut pids, mut idle) = (Vec::new(), Vec::new());
        for worker in self.workers.iter().filter(|worker| worker.state == WorkerState::Idle) {
            pids.push(worker.pid());
            idle.push(IdleWorker { has_the_env: worker.env == env, gpus: worker.gpus.as_deref() });
        }
        let (warm, mut to_end) = choose(&idle, gpus, options.fresh);
        if warm.is_none() && idle.len() >= MAX_WARM {
            to_end.push(0);
        }
        self.end(|worker| to_end.iter().any(|at| pids[*at] == worker.pid()));

        let warm_pid = warm.map(|at| pids[at]);
        let mut worker = match self.workers.iter().position(|own| Some(own.pid()) == warm_pid) {
            Some(at) => self.workers.remove(at),
            None => {
                let worker = Worker::start(&self.common_env, env, options.directory.as_deref())?;
                worker.send(&ToWorker::Welcome { node: Box::new(node.clone()), probe: false });
                worker
            }
        };
        let held = worker.gpus.get_or_insert_default();
        for gpu in gpus {
            if !held.contains(gpu) {
                held.push(*gpu);
            }
        }
        self.workers.push(worker);
        Ok(self.workers.last_mut().expect("it was just pushed"))
    }

    /// Ends every worker. Each first gets to end what it started: a launcher may kill the agent at
    /// any moment now, and a dead worker's orphans would then stay.
    pub fn close(&mut self) {
        let mut busy: Vec<&mut Worker> =
            self.workers.iter_mut().filter(|worker| worker.state != WorkerState::Idle).collect();
        for worker in &busy {
            let _ = worker.socket.shutdown(Shutdown::Both);
        }
        process::wait_until(3 * GRACE, || busy.iter_mut().all(|worker| worker.has_ended()));
        self.end(|_| true);
    }

    /// Ends the chosen workers and all that they started. Gives each with how it ended.
    pub fn end(&mut self, is_chosen: impl Fn(&Worker) -> bool) -> Vec<(Worker, RankEnding)> {
        let mut chosen: Vec<Worker> =
            self.workers.extract_if(.., |worker| is_chosen(worker)).collect();
        if chosen.is_empty() {
            return Vec::new();
        }
        let groups: Vec<u32> = chosen.iter().map(Worker::pid).collect();
        let signal_all =
            |signal: Signal| groups.iter().for_each(|group| process::signal_group(*group, signal));
        // An idle worker has nothing to clean up.
        if chosen.iter().any(|worker| worker.state != WorkerState::Idle) {
            signal_all(Signal::TERM);
            signal_all(Signal::CONT);
            process::wait_until(GRACE, || !process::any_running(&groups));
        }
        signal_all(Signal::KILL);
        process::wait_until(KILL_TIMEOUT, || chosen.iter_mut().all(Worker::has_ended));
        process::kill_children(&self.pids());

        let mut ended = Vec::new();
        for mut worker in chosen {
            worker.collect_output();
            let ending = worker.ending();
            debug!(pid = worker.pid(), ?ending, "ended a worker");
            if matches!(ending, RankEnding::Stuck) {
                self.set_aside.extend(worker.gpus.iter().flatten());
            }
            ended.push((worker, ending));
        }
        ended
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(idle: &[(bool, &[u32])], gpus: &[u32], fresh: bool) -> (Option<usize>, Vec<usize>) {
        choose(
            &idle
                .iter()
                .map(|(has_the_env, held)| IdleWorker {
                    has_the_env: *has_the_env,
                    gpus: Some(held),
                })
                .collect::<Vec<_>>(),
            gpus,
            fresh,
        )
    }

    #[test]
    fn ranks_that_share_a_gpu_all_stay_warm() {
        assert_eq!(chosen(&[(true, &[0]), (false, &[0])], &[0], false), (Some(0), vec![]));
    }

    #[test]
    fn a_gpu_that_changes_hands_loses_its_idle_workers() {
        let each: [(bool, &[u32]); 3] = [(true, &[0]), (true, &[1]), (true, &[2])];
        assert_eq!(chosen(&each, &[0, 1], false), (Some(1), vec![0]));
        assert_eq!(chosen(&each, &[2], true), (None, vec![2]));
        assert_eq!(chosen(&[(true, &[0, 1])], &[1], false), (None, vec![0]));
        assert_eq!(chosen(&[(false, &[]), (false, &[0])], &[], false), (None, vec![0]));
    }
}
