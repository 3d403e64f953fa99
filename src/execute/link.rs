//! The coordinator's connection to one agent. Neither reading nor writing ever waits, so a slow or
//! dead node holds up no other.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use super::protocol::{
    FromAgent, GREETING, HEARTBEAT, Inbox, ProtocolError, ToAgent, VERSION, send,
};
use super::subprocess::Subprocess;

/// What a login script may print before the agent speaks.
const MAX_BYTES_BEFORE_GREETING: usize = 1 << 20;

/// How an agent is reached.
pub enum AgentStream {
    /// The standard input and output of the agent itself, or of an ssh that runs it.
    Pipes(Subprocess),
    Socket(TcpStream),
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

enum LinkEnds {
    /// `to_agent` is `None` once it is closed.
    Pipes {
        subprocess: Subprocess,
        from_agent: File,
        to_agent: Option<File>,
    },
    Socket(TcpStream),
}

pub struct AgentLink {
    ends: LinkEnds,
    inbox: Inbox,
    /// How many bytes have come, until the greeting has.
    bytes_before_greeting: Option<usize>,
    /// What the connection has had no room for yet.
    unsent: Vec<u8>,
    last_heard: Instant,
    last_sent: Instant,
}

impl AgentLink {
    pub fn new(stream: AgentStream) -> io::Result<Self> {
        let ends = match stream {
            AgentStream::Pipes(mut subprocess) => {
                let pipes = subprocess.child.stdout.take().zip(subprocess.child.stdin.take());
                let (from, to) = pipes.ok_or_else(|| io::Error::other("the agent has no pipes"))?;
                rustix::io::ioctl_fionbio(&from, true)?;
                rustix::io::ioctl_fionbio(&to, true)?;
                let [from_agent, to_agent] = [OwnedFd::from(from), to.into()].map(File::from);
                LinkEnds::Pipes { subprocess, from_agent, to_agent: Some(to_agent) }
            }
            AgentStream::Socket(socket) => {
                socket.set_nodelay(true)?;
                socket.set_nonblocking(true)?;
                LinkEnds::Socket(socket)
            }
        };
        Ok(Self {
            ends,
            inbox: Inbox::default(),
            bytes_before_greeting: Some(0),
            unsent: Vec::new(),
            last_heard: Instant::now(),
            last_sent: Instant::now(),
        })
    }

    /// What becomes readable when the agent has sent something.
    pub fn input(&self) -> BorrowedFd<'_> {
        match &self.ends {
            LinkEnds::Pipes { from_agent, .. } => from_agent.as_fd(),
            LinkEnds::Socket(socket) => socket.as_fd(),
        }
    }

    /// Reads once into `buffer`, and adds the messages that this completes. Gives false once the
    /// agent has hung up.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        messages: &mut Vec<FromAgent>,
    ) -> Result<bool, ProtocolError> {
        let read = match &mut self.ends {
            LinkEnds::Pipes { from_agent, .. } => from_agent.read(buffer),
            LinkEnds::Socket(socket) => socket.read(buffer),
        };
        let bytes = match read {
            Ok(0) if self.bytes_before_greeting.is_some() => return Err(ProtocolError::NoGreeting),
            Ok(0) => return Ok(false),
            Ok(length) => &buffer[..length],
            Err(error) if must_wait(&error) => return Ok(true),
            Err(error) => return Err(error.into()),
        };
        self.inbox.split_lines(bytes, |line| {
            if self.bytes_before_greeting.is_none() {
                messages.push(serde_json::from_slice(line)?);
            } else if is_greeting(line)? {
                self.bytes_before_greeting = None;
            }
            Ok(())
        })?;
        match &mut self.bytes_before_greeting {
            Some(count) if *count > MAX_BYTES_BEFORE_GREETING => {
                return Err(ProtocolError::NoGreeting);
            }
            Some(count) => *count += bytes.len(),
            None => self.last_heard = Instant::now(),
        }
        Ok(true)
    }

    /// Queues `message`, for `flush` to send.
    pub fn queue(&mut self, message: &ToAgent) {
        send(&mut self.unsent, message).expect("a message can be written to memory");
        self.last_sent = Instant::now();
    }

    pub fn is_heartbeat_due(&self) -> bool {
        self.last_sent.elapsed() >= HEARTBEAT
    }

    /// Writes as much as the connection takes. Gives whether that was all.
    pub fn flush(&mut self) -> bool {
        let written = match &mut self.ends {
            LinkEnds::Pipes { to_agent: Some(pipe), .. } => pipe.write(&self.unsent),
            LinkEnds::Pipes { to_agent: None, .. } => Ok(self.unsent.len()),
            LinkEnds::Socket(socket) => socket.write(&self.unsent),
        };
        match written {
            Ok(length) if length < self.unsent.len() => drop(self.unsent.drain(..length)),
            Err(error) if must_wait(&error) => {}
            // After an error the agent is gone, which reading shows.
            _ => self.unsent = Vec::new(),
        }
        self.unsent.is_empty()
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.elapsed()
    }

    /// The agent or its ssh, if this process started it.
    pub fn subprocess(&mut self) -> Option<&mut Subprocess> {
        match &mut self.ends {
            LinkEnds::Pipes { subprocess, .. } => Some(subprocess),
            LinkEnds::Socket(_) => None,
        }
    }

    /// Ends the agent's input, at which it ends its workers and itself.
    pub fn close(&mut self) {
        match &mut self.ends {
            LinkEnds::Pipes { to_agent, .. } => *to_agent = None,
            LinkEnds::Socket(socket) => drop(socket.shutdown(Shutdown::Write)),
        }
    }

    /// Gives up on the agent.
    pub fn abort(&mut self) {
        self.close();
        match &mut self.ends {
            LinkEnds::Pipes { subprocess, .. } => subprocess.stop(),
            LinkEnds::Socket(socket) => drop(socket.shutdown(Shutdown::Both)),
        }
    }
}

fn must_wait(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}

/// A login script may have printed the start of the line.
fn is_greeting(line: &[u8]) -> Result<bool, ProtocolError> {
    match String::from_utf8_lossy(line).trim_end().split_once(GREETING) {
        Some((_, VERSION)) => Ok(true),
        Some((_, other)) => Err(ProtocolError::OtherVersion(other.into())),
        None => Ok(false),
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;
    use std::net::TcpListener;

    use super::*;
    use crate::engine::Answer;
    use crate::execute::protocol::receive;

    /// A link, and the agent's end of it.
    fn connected() -> (AgentLink, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let agent = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (AgentLink::new(AgentStream::Socket(listener.accept().unwrap().0)).unwrap(), agent)
    }

    /// How many messages `text` holds, when it is read a few bytes at a time.
    fn count_messages(text: &str) -> Result<usize, String> {
        let ((mut link, mut agent), mut messages) = (connected(), Vec::new());
        agent.write_all(text.as_bytes()).unwrap();
        drop(agent);
        while link.receive(&mut [0; 7], &mut messages).map_err(|error| error.to_string())? {}
        Ok(messages.len())
    }

    #[test]
    fn a_login_script_may_talk_first_but_the_version_must_be_ours() {
        let text = format!("Welcome!\nno newline{GREETING}{VERSION}\n\"Heartbeat\"\n\"Heart");
        assert_eq!(count_messages(&text), Ok(1));
        assert_eq!(count_messages("Welcome!\n"), Err("it never spoke".into()));
        let old = count_messages(&format!("{GREETING}0.0.1\n"));
        assert!(old.unwrap_err().contains("has benchplan 0.0.1"));
    }

    #[test]
    fn an_agent_that_does_not_read_holds_nobody_up_and_misses_nothing() {
        let (mut link, agent) = connected();
        let (answer, mut sent) = (Answer::Same("x".repeat(100_000).into()), 0);
        while sent == 0 || link.flush() {
            link.queue(&ToAgent::Answer { attempt: sent, answer: answer.clone() });
            sent += 1;
        }
        let reader = std::thread::spawn(move || {
            let mut from = BufReader::new(agent);
            for expected in 0..sent {
                let message = receive(&mut from).unwrap();
                assert!(
                    matches!(message, Some(ToAgent::Answer { attempt, .. }) if attempt == expected)
                );
            }
        });
        while !link.flush() {
            std::thread::sleep(Duration::from_millis(1));
        }
        reader.join().unwrap();
    }
}
