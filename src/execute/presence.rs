//! How runs that measure on one node at the same time notice each other.
//!
//! While a rank measures, its agent holds a Unix socket in the abstract namespace. Any user can
//! list and reach such a socket, and it goes with its process. A rank that begins sends a datagram
//! to each socket of another run: if that arrives, both know of the overlap.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use sha2::{Digest, Sha256};

/// Runs notice each other only if they have the same value here, or none.
pub const SCOPE_VARIABLE: &str = "BENCHPLAN_NODE_SCOPE";

/// The names of one agent's sockets.
#[derive(Default)]
pub struct Announcer {
    /// How the name of every socket in the scope begins, and of every socket of this run.
    scope_prefix: String,
    run_prefix: String,
}

/// A rank that is measuring.
pub struct Presence {
    socket: UnixDatagram,
    met_other_run: bool,
}

impl Announcer {
    pub fn new(scope: &str, run: &str) -> Self {
        let scope = hex::encode(&Sha256::digest(scope)[..4]);
        let scope_prefix = format!("benchplan-measuring/{scope}/");
        Self { run_prefix: format!("{scope_prefix}{run}/"), scope_prefix }
    }

    /// `name` tells the rank from the others of its run.
    pub fn announce(&self, name: &str) -> io::Result<Presence> {
        let address = SocketAddr::from_abstract_name(format!("{}{name}", self.run_prefix))?;
        // The socket is bound before the list is read, so of two that begin at once, one sees the other.
        let socket = UnixDatagram::bind_addr(&address)?;
        socket.set_nonblocking(true)?;
        let listed = std::fs::read("/proc/net/unix")?;
        let mut met_other_run = false;
        for line in String::from_utf8_lossy(&listed).lines() {
            let Some((_, name)) = line.split_once(" @") else { continue };
            if name.starts_with(&self.scope_prefix) && !name.starts_with(&self.run_prefix) {
                met_other_run |= is_reached(name);
            }
        }
        Ok(Presence { socket, met_other_run })
    }
}

/// Tells the owner of the socket `name` that it is not alone. Gives whether it is still there.
fn is_reached(name: &str) -> bool {
    let send = || {
        // A socket of its own, because datagrams that nobody has read yet fill their sender's buffer.
        let sender = UnixDatagram::unbound()?;
        sender.set_nonblocking(true)?;
        sender.send_to_addr(&[0], &SocketAddr::from_abstract_name(name)?)
    };
    // A full queue shows that it has been told before.
    send().map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |_| true)
}

impl Presence {
    /// Gives whether another run measured at any time since the announcement.
    pub fn end(self) -> bool {
        self.met_other_run || self.socket.recv(&mut [0]).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::execute::handshake::random_text;

    #[test]
    fn only_other_runs_of_the_same_scope_that_overlap_notice_each_other() {
        let scope = random_text().unwrap();
        let (one, other) = (Announcer::new(&scope, "one"), Announcer::new(&scope, "other"));
        let elsewhere = Announcer::new(&random_text().unwrap(), "third");

        let long = one.announce("0").unwrap();
        assert!(!one.announce("1").unwrap().end());
        assert!(!elsewhere.announce("0").unwrap().end());
        assert!(!long.end());

        let long = one.announce("2").unwrap();
        // More than a socket's queue holds.
        assert!((0..600).all(|rank| other.announce(&rank.to_string()).unwrap().end()));
        assert!(long.end());
    }
}
