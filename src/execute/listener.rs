//! The port that agents dial. It is open only until they have all come.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::handshake::{self, Caller, Secret};

/// Handshakes under way. Past this, callers wait in the kernel's queue.
const MAX_AT_ONCE: usize = 512;
/// An address gets this head start on the next, so that all agents choose the same network.
const HEAD_START: Duration = Duration::from_millis(400);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// All that an agent needs to join.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
}

/// A caller that holds the secret.
pub struct Arrival {
    pub caller: Caller,
    /// Or why it was refused.
    pub stream: Result<TcpStream, String>,
}

pub struct Listener {
    listener: TcpListener,
    pub invitation: Invitation,
    /// Each handshake's thread holds a copy, which counts them.
    deliver: Arc<Sender<Arrival>>,
    arrivals: Receiver<Arrival>,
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
        let listener = TcpListener::bind(address)
            .map_err(|error| io::Error::other(format!("cannot listen on {address}: {error}")))?;
        // Thousands of agents call within the same second.
        rustix::net::listen(&listener, i32::MAX)?;
        listener.set_nonblocking(true)?;
        let bound = listener.local_addr()?;
        let ips = if bound.ip().is_unspecified() { own_addresses()? } else { vec![bound.ip()] };
        let addresses = ips.into_iter().map(|ip| SocketAddr::new(ip, bound.port())).collect();
        let (deliver, arrivals) = mpsc::channel();
        Ok(Self {
            listener,
            invitation: Invitation { addresses, secret },
            deliver: deliver.into(),
            arrivals,
        })
    }

    /// Who has come since the last call. Strangers and garbage are dropped without a trace.
    pub fn arrivals(&self) -> Vec<Arrival> {
        while Arc::strong_count(&self.deliver) <= MAX_AT_ONCE
            && let Ok((stream, _)) = self.listener.accept()
        {
            let (deliver, secret) = (self.deliver.clone(), self.invitation.secret.clone());
            // An agent that gets no thread calls again.
            let _ = std::thread::Builder::new().spawn(move || {
                if let Ok((caller, refusal)) = handshake::admit(&stream, &secret) {
                    let _ =
                        deliver.send(Arrival { caller, stream: refusal.map_or(Ok(stream), Err) });
                }
            });
        }
        self.arrivals.try_iter().collect()
    }
}

/// Joins a run, trying until `timeout` ends. `invitation` is asked again for each try.
pub fn dial(
    invitation: impl Fn() -> io::Result<Invitation>,
    caller: &Caller,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let deadline = Instant::now() + timeout;
    loop {
        match invitation().and_then(|invitation| dial_once(&invitation, caller)) {
            Err(error)
                if error.kind() != io::ErrorKind::PermissionDenied && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(200))
            }
            outcome => return outcome,
        }
    }
}

fn dial_once(invitation: &Invitation, caller: &Caller) -> io::Result<TcpStream> {
    let (deliver, connections) = mpsc::channel();
    let (mut untried, mut pending, mut failures) =
        (invitation.addresses.iter().copied(), 0, Vec::new());
    loop {
        if let Some(address) = untried.next() {
            let deliver = deliver.clone();
            std::thread::spawn(move || {
                deliver.send((address, TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)))
            });
            pending += 1;
        } else if pending == 0 {
            return Err(io::Error::other(format!(
                "{} cannot reach the coordinator: {}",
                caller.name,
                failures.join("; ")
            )));
        }
        let Ok((address, connected)) = connections.recv_timeout(HEAD_START) else { continue };
        pending -= 1;
        match connected.and_then(|stream| {
            handshake::apply(&stream, &invitation.secret, caller).map(|()| stream)
        }) {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                failures.push(format!("{address}: {error}"))
            }
            outcome => return outcome,
        }
    }
}
