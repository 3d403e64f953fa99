//! The port that agents connect to. It is open only until they have all joined.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tracing::debug;

use super::file_limit;
use super::handshake::{self, AgentIdentity, HandshakeError, Secret};

/// Past this many, new connections wait in the kernel's queue.
const MAX_HANDSHAKES_AT_ONCE: usize = 512;
/// An address gets this head start on the next, so that all agents choose the same network.
const HEAD_START: Duration = Duration::from_millis(400);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// All that an agent needs to join.
#[derive(Clone, Serialize, Deserialize)]
pub struct JoinDetails {
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
}

impl JoinDetails {
    /// The addresses as `benchplan join` takes them.
    pub fn address_list(&self) -> String {
        self.addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
    }
}

/// An agent that holds the secret.
pub struct JoinedAgent {
    pub identity: AgentIdentity,
    /// Or why it was refused.
    pub stream: Result<TcpStream, String>,
}

pub struct Listener {
    socket: TcpListener,
    pub details: JoinDetails,
    /// Each handshake's thread holds a copy, which counts them.
    deliver: Arc<Sender<JoinedAgent>>,
    joined: Receiver<JoinedAgent>,
    /// Set if a connection could not be accepted for want of a descriptor.
    out_of_descriptors: Cell<Option<io::Error>>,
}

/// This machine's IPv4 addresses: those that other machines can likely reach come first.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let mut all = if_addrs::get_if_addrs()?;
    all.retain(|interface| interface.ip().is_ipv4() && !interface.is_link_local());
    let is_private = |name: &str| {
        ["docker", "virbr", "cni", "br-"].iter().any(|bridge| name.starts_with(bridge))
    };
    all.sort_by_key(|interface| (interface.is_loopback(), is_private(&interface.name)));
    Ok(all.iter().map(if_addrs::Interface::ip).collect())
}

impl Listener {
    /// Without `address`, on any free port of every interface.
    pub fn open(address: Option<SocketAddr>, secret: Secret) -> io::Result<Self> {
        let address = address.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
        let socket = TcpListener::bind(address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        // Thousands of agents connect within the same second.
        rustix::net::listen(&socket, i32::MAX)?;
        socket.set_nonblocking(true)?;
        let bound = socket.local_addr()?;
        let ips = if bound.ip().is_unspecified() { own_addresses()? } else { vec![bound.ip()] };
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect();
        let (details, (deliver, joined)) = (JoinDetails { addresses, secret }, mpsc::channel());
        debug!("listening for agents at {}", details.address_list());
        Ok(Self {
            socket,
            details,
            deliver: deliver.into(),
            joined,
            out_of_descriptors: None.into(),
        })
    }

    /// The agents that have joined since the last call. Any other connection is dropped.
    pub fn take_joined(&self) -> Vec<JoinedAgent> {
        while Arc::strong_count(&self.deliver) <= MAX_HANDSHAKES_AT_ONCE {
            match self.socket.accept() {
                Ok((stream, peer)) => self.begin_handshake(stream, peer),
                Err(error) => {
                    if file_limit::is_reached(&error) {
                        self.out_of_descriptors.set(Some(error));
                    }
                    break;
                }
            }
        }
        self.joined.try_iter().collect()
    }

    /// Fails if agents may be missing because this process could not accept them.
    pub fn check_descriptors(&self) -> io::Result<()> {
        self.out_of_descriptors.take().map_or(Ok(()), |error| Err(file_limit::explain(error)))
    }

    fn begin_handshake(&self, stream: TcpStream, peer: SocketAddr) {
        let (deliver, secret) = (self.deliver.clone(), self.details.secret.clone());
        // An agent that gets no thread connects again.
        let _ = std::thread::Builder::new().spawn(move || {
            match handshake::as_coordinator(&stream, &secret) {
                Ok((identity, refusal)) => {
                    let refusal = refusal.map(|why| why.to_string());
                    debug!(host = identity.name, %peer, refusal, "handshake done");
                    let stream = refusal.map_or(Ok(stream), Err);
                    let _ = deliver.send(JoinedAgent { identity, stream });
                }
                Err(error) => debug!(%peer, "handshake failed: {error}"),
            }
        });
    }
}

/// Joins a run, trying until `timeout` ends. `details` is asked again for each try.
pub fn connect(
    details: impl Fn() -> io::Result<JoinDetails>,
    identity: &AgentIdentity,
    timeout: Duration,
) -> Result<TcpStream, HandshakeError> {
    let deadline = Instant::now() + timeout;
    loop {
        let details = details().map_err(HandshakeError::from);
        match details.and_then(|details| connect_once(&details, identity)) {
            Err(error) if !error.is_final() && Instant::now() < deadline => {
                debug!("trying again: {error}");
                std::thread::sleep(RETRY_PAUSE)
            }
            outcome => return outcome,
        }
    }
}

/// Tries each address in turn, without waiting for the earlier ones to fail.
fn connect_once(
    details: &JoinDetails,
    identity: &AgentIdentity,
) -> Result<TcpStream, HandshakeError> {
    let (deliver, connections) = mpsc::channel();
    let (mut untried, mut failures) = (details.addresses.iter().copied(), Vec::new());
    while failures.len() < details.addresses.len() {
        if let Some(address) = untried.next() {
            let deliver = deliver.clone();
            std::thread::spawn(move || {
                deliver.send((address, TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)))
            });
        }
        let Ok((address, connected)) = connections.recv_timeout(HEAD_START) else { continue };
        let joined = connected.map_err(HandshakeError::from).and_then(|stream| {
            handshake::as_agent(&stream, &details.secret, identity)?;
            debug!(%address, "joined the run as {}", identity.name);
            Ok(stream)
        });
        match joined {
            Err(error) if !error.is_final() => failures.push(format!("{address}: {error}")),
            outcome => return outcome,
        }
    }
    Err(HandshakeError::Unreachable { agent: identity.name.clone(), failures })
}
