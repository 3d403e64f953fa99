//! The coordinator's connection to one agent. A thread for each direction keeps a slow or dead node
//! from holding up the others.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::protocol::{
    FromAgent, GREETING, HEARTBEAT, ProtocolError, ToAgent, VERSION, receive, send,
};
use super::subprocess::Subprocess;

/// What a login script may print before the agent speaks.
const MAX_BYTES_BEFORE_GREETING: u64 = 1 << 20;

/// An agent's next message, or `None` once it has hung up. None follows an error.
pub type Received = Result<Option<FromAgent>, ProtocolError>;

/// How an agent is reached.
pub enum AgentStream {
    /// The standard input and output of the agent itself, or of an ssh that runs it.
    Pipes(Subprocess),
    Socket(Arc<TcpStream>),
}

impl AgentStream {
    /// The addresses of the agent's end and of ours.
    pub fn addresses(&self) -> Option<(IpAddr, IpAddr)> {
        let Self::Socket(stream) = self else { return None };
        Some((
            stream.peer_addr().ok()?.ip().to_canonical(),
            stream.local_addr().ok()?.ip().to_canonical(),
        ))
    }
}

/// Lets two threads use one descriptor, as thousands of nodes must fit the limit on open files.
struct SharedSocket(Arc<TcpStream>);

impl Read for SharedSocket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

impl Write for SharedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct AgentLink {
    stream: AgentStream,
    /// `None` once it is closed.
    outbox: Option<Sender<ToAgent>>,
    last_heard: Arc<Mutex<Instant>>,
}

impl AgentLink {
    /// `deliver` gets all that the agent sends but its heartbeats.
    pub fn new(
        mut stream: AgentStream,
        deliver: impl Fn(Received) + Send + 'static,
    ) -> io::Result<Self> {
        let mut socket = None;
        let (from, to): (Box<dyn Read + Send>, Box<dyn Write + Send>) = match &mut stream {
            AgentStream::Pipes(Subprocess { child, .. }) => {
                let pipes = child.stdout.take().zip(child.stdin.take());
                let (from, to) = pipes.ok_or_else(|| io::Error::other("the agent has no pipes"))?;
                (Box::new(from), Box::new(to))
            }
            AgentStream::Socket(stream) => {
                stream.set_nodelay(true)?;
                socket = Some(stream.clone());
                (Box::new(SharedSocket(stream.clone())), Box::new(SharedSocket(stream.clone())))
            }
        };
        let (outbox, queue) = mpsc::channel();
        spawn(move || {
            write_messages(&queue, to);
            if let Some(socket) = socket {
                let _ = socket.shutdown(Shutdown::Write);
            }
        })?;
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let heard = last_heard.clone();
        spawn(move || {
            let ended = read_messages(BufReader::new(from), &heard, &deliver);
            deliver(ended.map(|()| None));
        })?;
        Ok(Self { stream, outbox: Some(outbox), last_heard })
    }

    pub fn send(&self, message: ToAgent) {
        if let Some(outbox) = &self.outbox {
            // This fails only if the agent is gone, which the other direction shows.
            let _ = outbox.send(message);
        }
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }

    /// The agent or its ssh, if this process started it.
    pub fn subprocess(&mut self) -> Option<&mut Subprocess> {
        match &mut self.stream {
            AgentStream::Pipes(subprocess) => Some(subprocess),
            AgentStream::Socket(_) => None,
        }
    }

    /// Ends the agent's input, at which it ends its workers and itself.
    pub fn close(&mut self) {
        self.outbox = None;
    }

    /// Gives up on the agent, and wakes both threads.
    pub fn abort(&mut self) {
        self.close();
        match &mut self.stream {
            AgentStream::Pipes(subprocess) => subprocess.stop(),
            AgentStream::Socket(stream) => drop(stream.shutdown(Shutdown::Both)),
        }
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).map_err(|error| {
        io::Error::other(format!(
            "cannot start a thread for each agent: {error}; raise the limit with `ulimit -u`"
        ))
    })
}

/// Sends what is queued, or a heartbeat, until the queue is closed or the agent is gone.
fn write_messages(queue: &Receiver<ToAgent>, mut to: impl Write) {
    loop {
        let message = match queue.recv_timeout(HEARTBEAT) {
            Ok(message) => message,
            Err(RecvTimeoutError::Timeout) => ToAgent::Heartbeat,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if send(&mut to, &message).is_err() {
            return;
        }
    }
}

fn read_messages(
    mut from: impl BufRead,
    last_heard: &Mutex<Instant>,
    deliver: &impl Fn(Received),
) -> Result<(), ProtocolError> {
    await_greeting(&mut from)?;
    while let Some(message) = receive(&mut from)? {
        *last_heard.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        if !matches!(message, FromAgent::Heartbeat) {
            deliver(Ok(Some(message)));
        }
    }
    Ok(())
}

fn await_greeting(from: &mut impl BufRead) -> Result<(), ProtocolError> {
    for line in from.take(MAX_BYTES_BEFORE_GREETING).split(b'\n') {
        match String::from_utf8_lossy(&line?).split_once(GREETING) {
            Some((_, VERSION)) => return Ok(()),
            Some((_, other)) => return Err(ProtocolError::OtherVersion(other.into())),
            None => {}
        }
    }
    Err(ProtocolError::NoGreeting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_script_may_talk_first_but_the_version_must_be_ours() {
        let text = format!("Welcome!\nno newline{GREETING}{VERSION}\nrest");
        let mut from = text.as_bytes();
        assert!(await_greeting(&mut from).is_ok() && from == b"rest");
        let old = await_greeting(&mut format!("{GREETING}0.0.1\n").as_bytes());
        assert!(old.unwrap_err().to_string().contains("has benchplan 0.0.1"));
    }
}
