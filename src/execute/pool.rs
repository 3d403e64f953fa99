//! An agent's worker processes: starting them, choosing a warm one, and ending them.

use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::time::Duration;

use rustix::process::Signal;

use super::log::Log;
use super::presence::Presence;
use super::protocol::{AttemptOptions, Ending, FromWorker, Inbox, Ticket, ToWorker, send};
use super::relay::SOCKET_VARIABLE;
use crate::hardware::sys::process;
use crate::model::{Env, Node};

/// Idle workers kept at most, whatever their GPUs.
const MAX_WARM: usize = 64;
/// Between the polite signal and the kill.
pub const GRACE: Duration = Duration::from_secs(1);
/// After the kill. Tearing down a GPU context or pinned memory takes a while.
const REAPING: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
pub enum Duty {
    Idle,
    Probe,
    Rank(Ticket),
    /// Still on a rank, which has been reported as interrupted.
    Abandoned,
}

pub struct Worker {
    child: Child,
    pub socket: UnixStream,
    pub inbox: Inbox,
    /// Gone once the worker has closed it.
    pub output: Option<PipeReader>,
    pub log: Log,
    env: Env,
    /// Every GPU that it has been given. `None` until it has run a task.
    pub gpus: Option<Vec<u32>>,
    pub duty: Duty,
    /// It closed its socket, so it was dying before anyone signalled it.
    pub hung_up: bool,
    /// Held while its rank measures.
    pub presence: Option<Presence>,
    /// Another run measured on the node while its rank did.
    pub met_other_run: bool,
}

impl Worker {
    /// `base` is what the coordinator adds to the environment of every worker.
    pub fn start(
        node: &Node,
        base: &Env,
        env: Env,
        directory: Option<&str>,
        probe: bool,
    ) -> io::Result<Self> {
        let ((socket, theirs), (output, printed)) = (UnixStream::pair()?, io::pipe()?);
        let mut command = super::own_executable(if env.contains_key(SOCKET_VARIABLE) {
            super::RELAY
        } else {
            super::WORKER
        })?;
        if let Some(directory) = directory {
            let cannot_enter = |error| io::Error::other(format!("{directory}: {error}"));
            command.current_dir(std::fs::canonicalize(directory).map_err(cannot_enter)?);
        }
        let child = command
            .envs(base)
            .envs(&env)
            .stdin(OwnedFd::from(theirs))
            .stdout(printed.try_clone()?)
            .stderr(printed)
            .spawn()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        socket.set_write_timeout(Some(Duration::from_secs(5)))?;
        let (inbox, log, duty) =
            (Inbox::default(), Log::default(), if probe { Duty::Probe } else { Duty::Idle });
        let worker = Self {
            child,
            socket,
            inbox,
            output: Some(output),
            log,
            env,
            gpus: None,
            duty,
            hung_up: false,
            presence: None,
            met_other_run: false,
        };
        worker.tell(&ToWorker::Welcome { node: Box::new(node.clone()), probe });
        Ok(worker)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// A worker that cannot be told is dead or stopped, which its socket or its deadline shows.
    pub fn tell(&self, message: &ToWorker) {
        let _ = send(&self.socket, message);
    }

    /// What it has said and the agent has not read yet. This is for a worker that gets no more work.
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

    /// Moves what it has printed into its log. A flood is taken in parts, so that it holds up no one.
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
}

/// An idle worker, as far as choosing one goes.
struct Idle<'a> {
    has_the_env: bool,
    held: Option<&'a [u32]>,
}

/// Which of `idle` is to serve a task on `gpus`, if any, and which must end first: their contexts
/// would take memory, and in exclusive mode the whole GPU.
fn choose(idle: &[Idle], gpus: &[u32], fresh: bool) -> (Option<usize>, Vec<usize>) {
    let overlaps = |held: &[u32], gpus: &[u32]| held.iter().any(|gpu| gpus.contains(gpu));
    // A job on one GPU may run beside jobs on the others, so its worker must hold none of them.
    let can_serve =
        |held: &[u32]| !fresh && (held == gpus || gpus.len() > 1 && overlaps(held, gpus));
    let warm =
        idle.iter().rposition(|worker| worker.has_the_env && worker.held.is_none_or(can_serve));
    // Only GPUs that it does not hold yet: its neighbours on the others are ranks that share them.
    let held = warm.and_then(|at| idle[at].held).unwrap_or_default();
    let new: Vec<u32> = gpus.iter().copied().filter(|gpu| !held.contains(gpu)).collect();
    let is_in_the_way = |held: &[u32]| overlaps(held, &new) || warm.is_none() && held == gpus;
    (
        warm,
        (0..idle.len())
            .filter(|at| Some(*at) != warm && idle[*at].held.is_some_and(is_in_the_way))
            .collect(),
    )
}

#[derive(Default)]
pub struct Pool {
    /// The one used longest ago comes first.
    pub workers: Vec<Worker>,
    /// GPUs held by a worker that could not be ended.
    pub set_aside: Vec<u32>,
    /// What every worker gets beside its own environment.
    pub base: Env,
}

impl Pool {
    /// A worker with this environment for these GPUs: a warm one, or else a new one.
    pub fn take(
        &mut self,
        node: &Node,
        env: Env,
        gpus: &[u32],
        options: &AttemptOptions,
    ) -> io::Result<&mut Worker> {
        let idle: Vec<&Worker> =
            self.workers.iter().filter(|worker| worker.duty == Duty::Idle).collect();
        let described: Vec<Idle> = idle
            .iter()
            .map(|worker| Idle { has_the_env: worker.env == env, held: worker.gpus.as_deref() })
            .collect();
        let (warm, mut doomed) = choose(&described, gpus, options.fresh);
        doomed.extend((warm.is_none() && idle.len() >= MAX_WARM).then_some(0));
        let (spared, doomed): (_, Vec<u32>) =
            (warm.map(|at| idle[at].id()), doomed.iter().map(|at| idle[*at].id()).collect());
        self.end(|worker| doomed.contains(&worker.id()));
        let mut worker = match self.workers.iter().position(|worker| Some(worker.id()) == spared) {
            Some(at) => self.workers.remove(at),
            None => Worker::start(node, &self.base, env, options.directory.as_deref(), false)?,
        };
        let held = worker.gpus.get_or_insert_default();
        held.extend(gpus.iter().filter(|gpu| !held.contains(gpu)).collect::<Vec<_>>());
        self.workers.push(worker);
        Ok(self.workers.last_mut().expect("it was just pushed"))
    }

    /// Ends every worker. Each first gets to end what it started: a launcher may kill the agent at
    /// any moment now, and a dead worker's orphans would then stay.
    pub fn close(&mut self) {
        let mut busy: Vec<&mut Worker> =
            self.workers.iter_mut().filter(|worker| worker.duty != Duty::Idle).collect();
        busy.iter().for_each(|worker| drop(worker.socket.shutdown(std::net::Shutdown::Both)));
        process::wait_until(3 * GRACE, || {
            busy.iter_mut().all(|worker| !matches!(worker.child.try_wait(), Ok(None)))
        });
        self.end(|_| true);
    }

    /// Ends the chosen workers and all that they started. Gives each with how it ended.
    pub fn end(&mut self, mut chosen: impl FnMut(&Worker) -> bool) -> Vec<(Worker, Ending)> {
        let mut ending: Vec<Worker> =
            self.workers.extract_if(.., |worker| chosen(worker)).collect();
        if ending.is_empty() {
            return Vec::new();
        }
        let groups: Vec<u32> = ending.iter().map(Worker::id).collect();
        let signal =
            |signal: Signal| groups.iter().for_each(|group| process::signal_group(*group, signal));
        // An idle worker has nothing that could want the grace.
        if ending.iter().any(|worker| worker.duty != Duty::Idle) {
            signal(Signal::TERM);
            signal(Signal::CONT);
            process::wait_until(GRACE, || !process::any_running(&groups));
        }
        signal(Signal::KILL);
        process::wait_until(REAPING, || {
            ending.iter_mut().all(|worker| !matches!(worker.child.try_wait(), Ok(None)))
        });
        process::kill_children(&self.workers.iter().map(Worker::id).collect::<Vec<_>>());

        let mut ended = Vec::new();
        for mut worker in ending {
            worker.collect_output();
            let is_ours = |signal: i32| {
                !worker.hung_up && [Signal::TERM.as_raw(), Signal::KILL.as_raw()].contains(&signal)
            };
            let how = match worker.child.try_wait() {
                Ok(Some(status)) if status.signal().is_some_and(is_ours) => Ending::Stopped,
                Ok(Some(status)) => Ending::Died(process::describe_crash(status)),
                _ => {
                    self.set_aside.extend(worker.gpus.iter().flatten());
                    Ending::Stuck
                }
            };
            ended.push((worker, how));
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
                .map(|(has_the_env, held)| Idle { has_the_env: *has_the_env, held: Some(held) })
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
