//! The connections to all agents, which one thread serves through epoll.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};

use super::link::{AgentLink, AgentStream};
use super::protocol::{FromAgent, ProtocolError, ToAgent};

/// How soon a full connection is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);
const READ_BYTES: usize = 256 << 10;
/// The waker's number in epoll. Each link has its node's.
const WAKER: u64 = u64::MAX;

/// Lets another thread end a wait of `AgentLinks`.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn wake(&self) {
        // This fails only if the counter is full, and then the wait ends anyway.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// What one read from an agent gave.
pub struct Received {
    pub messages: Vec<FromAgent>,
    /// Set if no more will come: how the connection ended.
    pub end: Option<Result<(), ProtocolError>>,
}

pub struct AgentLinks {
    /// By node. A node without an agent has none.
    links: Vec<Option<AgentLink>>,
    /// The nodes for which messages are queued.
    unflushed: BTreeSet<u32>,
    epoll: OwnedFd,
    pub waker: Waker,
    buffer: Vec<u8>,
}

impl AgentLinks {
    pub fn new(streams: Vec<Option<AgentStream>>) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let waker = Waker(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into());
        epoll::add(&epoll, &waker.0, EventData::new_u64(WAKER), EventFlags::IN)?;
        let mut links = Vec::new();
        for (node, stream) in (0..).zip(streams) {
            let link = stream.map(AgentLink::new).transpose()?;
            if let Some(link) = &link {
                epoll::add(&epoll, link.input(), EventData::new_u64(node), EventFlags::IN)?;
            }
            links.push(link);
        }
        Ok(Self { links, unflushed: BTreeSet::new(), epoll, waker, buffer: vec![0; READ_BYTES] })
    }

    pub fn get(&mut self, node: u32) -> Option<&mut AgentLink> {
        self.links[node as usize].as_mut()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut AgentLink> {
        self.links.iter_mut().flatten()
    }

    /// The message leaves with the next `flush` or `wait`.
    pub fn queue(&mut self, node: u32, message: &ToAgent) {
        if let Some(link) = self.get(node) {
            link.queue(message);
            self.unflushed.insert(node);
        }
    }

    pub fn send_due_heartbeats(&mut self) {
        for node in 0..self.links.len() as u32 {
            if self.get(node).is_some_and(|link| link.is_heartbeat_due()) {
                self.queue(node, &ToAgent::Heartbeat);
            }
        }
        self.flush();
    }

    fn flush(&mut self) {
        let links = &mut self.links;
        self.unflushed
            .retain(|node| links[*node as usize].as_mut().is_some_and(|link| !link.flush()));
    }

    /// Sends what is queued, and waits until an agent has sent something, the waker is woken, or
    /// `timeout` has passed. Gives the nodes that `receive` has something for.
    pub fn wait(&mut self, timeout: Duration) -> Vec<u32> {
        self.flush();
        let timeout = if self.unflushed.is_empty() { timeout } else { RETRY_INTERVAL };
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        let mut events = Vec::with_capacity(self.links.len() + 1);
        // A signal only ends the wait early.
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&timeout));
        let mut nodes = Vec::new();
        for event in events {
            match event.data.u64() {
                WAKER => drop(rustix::io::read(&self.waker.0, &mut [0; 8])),
                node => nodes.push(node as u32),
            }
        }
        nodes
    }

    pub fn receive(&mut self, node: u32) -> Received {
        let mut messages = Vec::new();
        let Some(link) = &mut self.links[node as usize] else {
            return Received { messages, end: None };
        };
        let end = match link.receive(&mut self.buffer, &mut messages) {
            Ok(true) => return Received { messages, end: None },
            Ok(false) => Ok(()),
            Err(error) => Err(error),
        };
        self.stop_reading(node);
        Received { messages, end: Some(end) }
    }

    pub fn stop_reading(&mut self, node: u32) {
        if let Some(link) = &self.links[node as usize] {
            // This fails only if it has been done before.
            let _ = epoll::delete(&self.epoll, link.input());
        }
    }
}
