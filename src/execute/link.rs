//! The coordinator's line to one agent. A thread on each direction keeps a slow or dead node from
//! holding up the others.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::child::Started;
use super::protocol::{BEAT, FromAgent, GREETING, Inbox, ToAgent, VERSION, send};

/// What a login script may print before the agent speaks.
const MAX_NOISE: u64 = 1 << 20;

/// A node's message, or why there will be no more.
pub type Heard = (u32, Result<FromAgent, String>);

/// How an agent is reached.
pub enum Wire {
    /// The standard input and output of the agent itself, or of an ssh that runs it.
    Pipes(Started),
    Socket(Arc<TcpStream>),
}

impl Wire {
    /// The addresses of the agent's end and of ours.
    pub fn ends(&self) -> Option<(IpAddr, IpAddr)> {
        let Self::Socket(stream) = self else { return None };
        Some((
            stream.peer_addr().ok()?.ip().to_canonical(),
            stream.local_addr().ok()?.ip().to_canonical(),
        ))
    }
}

/// Lets two threads use one descriptor, as thousands of nodes must fit the limit on open files.
struct Shared(Arc<TcpStream>);

impl Read for Shared {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(into)
    }
}

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Link {
    pub wire: Wire,
    orders: Option<Sender<ToAgent>>,
    last_heard: Arc<Mutex<Instant>>,
}

impl Link {
    pub fn new(node: u32, mut wire: Wire, deliver: Sender<Heard>) -> io::Result<Self> {
        let (from, mut to): (Box<dyn Read + Send>, Box<dyn Write + Send>) = match &mut wire {
            Wire::Pipes(Started { child, .. }) => {
                let pipes = child.stdout.take().zip(child.stdin.take());
                let (from, to) = pipes.ok_or_else(|| io::Error::other("the agent has no pipes"))?;
                (Box::new(from), Box::new(to))
            }
            Wire::Socket(stream) => {
                stream.set_nodelay(true)?;
                (Box::new(Shared(stream.clone())), Box::new(Shared(stream.clone())))
            }
        };
        let socket = if let Wire::Socket(stream) = &wire { Some(stream.clone()) } else { None };
        let (orders, queue) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            loop {
                let order = match queue.recv_timeout(BEAT) {
                    Ok(order) => order,
                    Err(RecvTimeoutError::Timeout) => ToAgent::Beat,
                    Err(RecvTimeoutError::Disconnected) => break,
                };
                // An agent that cannot be written to is gone, which the other direction shows.
                if send(&mut to, &order).is_err() {
                    break;
                }
            }
            socket.map(|socket| socket.shutdown(Shutdown::Write))
        })?;
        let last_heard = Arc::new(Mutex::new(Instant::now()));
        let heard = last_heard.clone();
        std::thread::Builder::new().spawn(move || {
            let mut from = BufReader::new(from);
            let ended = await_greeting(&mut from).and_then(|()| {
                Inbox::drain(from, |message| {
                    *heard.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
                    matches!(message, FromAgent::Beat) || deliver.send((node, Ok(message))).is_ok()
                })
            });
            let how =
                ended.map_or_else(|error| format!("was cut off ({error})"), |()| "hung up".into());
            deliver.send((node, Err(how))).is_ok()
        })?;
        Ok(Self { wire, orders: Some(orders), last_heard })
    }

    pub fn tell(&self, order: ToAgent) {
        if let Some(orders) = &self.orders {
            let _ = orders.send(order);
        }
    }

    pub fn silence(&self) -> Duration {
        self.last_heard.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }

    /// Ends the agent's input, at which it ends its workers and itself.
    pub fn close(&mut self) {
        self.orders = None;
    }

    /// Gives up on the agent, and wakes both threads.
    pub fn cut(&mut self) {
        self.close();
        match &mut self.wire {
            Wire::Pipes(started) => started.stop(),
            Wire::Socket(stream) => drop(stream.shutdown(Shutdown::Both)),
        }
    }
}

fn await_greeting(from: &mut impl BufRead) -> io::Result<()> {
    for line in from.take(MAX_NOISE).split(b'\n') {
        match String::from_utf8_lossy(&line?).split_once(GREETING) {
            Some((_, VERSION)) => return Ok(()),
            Some((_, other)) => {
                return Err(io::Error::other(format!(
                    "it has benchplan {other}, and the coordinator has {VERSION}"
                )));
            }
            None => {}
        }
    }
    Err(io::Error::other("it never spoke"))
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
