//! The messages between coordinator, agent and worker: one line of JSON each.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::engine::Task;
use crate::model::{EngineError, Env, Library, Mismatch, Node, Observed, Phase, Reading};

/// Both ends must be of one version, because these messages change freely between versions.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// An agent's first line is this and its version.
pub const GREETING: &str = "benchplan agent ";
/// Each end speaks at least this often.
pub const BEAT: Duration = Duration::from_secs(1);
/// Room for a million kept samples of every metric.
const MAX_BYTES: usize = 256 << 20;

/// One rank of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub attempt: u64,
    pub rank: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    Beat,
    /// The first order: take the inventory.
    Probe(Briefing),
    Start {
        attempt: u64,
        task: Box<Task>,
        env: Arc<Env>,
        options: AttemptOptions,
    },
    Exchanged {
        attempt: u64,
        values: Vec<Value>,
    },
    /// Ends every idle worker.
    Retire,
    /// Ends the attempt's ranks on this node. Each then reports that it has ended.
    Stop {
        attempt: u64,
    },
    /// The run is ending early. Each rank is reported as it stands, before anything is killed.
    Interrupt,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    /// Tells this run from others on the same node.
    pub run: String,
    /// The launcher's name for the node.
    pub name: String,
    /// Where the other nodes can likely reach it, if the coordinator can tell.
    pub address: Option<std::net::IpAddr>,
    /// The caller's settings and working directory.
    pub env: Env,
    pub folder: Option<String>,
    /// The coordinator started the agent, so those two replace its own. One that a person started keeps theirs.
    pub is_launched: bool,
    /// How long the coordinator may stay silent.
    pub timeout: Option<Duration>,
}

/// How an attempt is to be run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttemptOptions {
    /// In workers that have run nothing yet.
    pub fresh: bool,
    /// Each worker stops before it begins, for a debugger, and there is no timeout.
    pub held: bool,
    /// The MPI world whose ranks serve as the workers.
    pub world: Option<String>,
    /// Where the workers run, in place of the agent's own directory.
    pub directory: Option<String>,
}

/// What a rank leaves beside its result.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RankOutput {
    pub log: String,
    pub observed: Observed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    Beat,
    /// What tells its machine from others.
    Machine(String),
    Inventory(Box<Node>),
    Progress(Ticket, Progress),
    Ended(Ticket, Ending, Box<RankOutput>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    Entered(Phase),
    /// The worker of this process id is about to stop itself.
    Held(u32),
    Loaded(Library),
    WrongData(Mismatch),
    /// One window of a soak, from rank 0.
    Window(Box<Reading>),
    /// The rank waits until every rank has offered a value.
    Offered(Value),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    Done(Box<Result<Reading, EngineError>>),
    /// How: "was killed by SIGSEGV".
    Died(String),
    Stopped,
    /// Not even SIGKILL ended it.
    Stuck,
    /// It was still running when the run, or only its agent, was told to end.
    Interrupted,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker {
    /// The first message: the node, with its GPUs to be added if `probe` is set.
    Welcome {
        node: Box<Node>,
        probe: bool,
    },
    Hold,
    Run(Box<Task>),
    Exchanged(Vec<Value>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromWorker {
    Inventory(Box<Node>),
    Progress(Progress),
    Done(Box<Result<Reading, EngineError>>),
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)?;
    to.flush()
}

/// Gathers the messages of one sender from reads of any size.
#[derive(Default)]
pub struct Inbox {
    partial: Vec<u8>,
}

impl Inbox {
    /// Reads once, and gives the messages that this completes, or `None` at the end of input.
    pub fn read<T: DeserializeOwned>(&mut self, mut from: impl Read) -> io::Result<Option<Vec<T>>> {
        let mut chunk = [0; 32_768];
        let length = match from.read(&mut chunk) {
            Ok(0) => return Ok(None),
            Ok(length) => length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            Err(error) => return Err(error),
        };
        let mut messages = Vec::new();
        for piece in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if self.partial.len() > MAX_BYTES {
                return Err(io::Error::other("a message is over 256 MiB"));
            }
            if piece.ends_with(b"\n") {
                messages.push(serde_json::from_slice(&std::mem::take(&mut self.partial))?);
            }
        }
        Ok(Some(messages))
    }

    /// Hands each message to `deliver` until the input ends, or `deliver` gives false.
    pub fn drain<T: DeserializeOwned>(
        mut from: impl Read,
        mut deliver: impl FnMut(T) -> bool,
    ) -> io::Result<()> {
        let mut inbox = Self::default();
        while let Some(messages) = inbox.read(&mut from)? {
            if !messages.into_iter().all(&mut deliver) {
                break;
            }
        }
        Ok(())
    }
}
