//! The machines of a run, and how each gets its agent.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::handshake::{Caller, Secret};
use super::listener::{self, Invitation};
use super::{agent, meeting};
use crate::execute::launch::Launcher;
use crate::execute::launch::environment::{self, Launched};

#[derive(Clone, Debug)]
pub struct Cluster {
    pub start: Start,
    /// Where agents dial. Default: a free port on every interface.
    pub listen: Option<SocketAddr>,
    /// How long a node may take to join, and to stay silent.
    pub timeout: Duration,
    /// benchplan's path on the other nodes, if it is not this one's.
    pub agent_path: Option<String>,
    /// The mpirun for `mpi` jobs, where the launcher is none itself.
    pub mpirun: String,
}

#[derive(Clone, Debug)]
pub enum Start {
    Local,
    Launch {
        launcher: Launcher,
        hosts: Vec<String>,
    },
    /// Someone starts `benchplan join` on these hosts, or on so many others beside this one.
    Await {
        hosts: Vec<String>,
        others: usize,
        timeout: Duration,
    },
    /// This is the first of the processes that a launcher started.
    Lead(Launched),
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            start: Start::Local,
            listen: None,
            timeout: Duration::from_secs(60),
            agent_path: None,
            mpirun: "mpirun".into(),
        }
    }
}

impl Cluster {
    /// Serves as an agent of the first process that the launcher started, unless this node has one.
    pub fn follow(&self, launched: &Launched) -> io::Result<()> {
        let caller = Caller::new(environment::own_name(), launched.rank);
        let stream = match self.listen.filter(|address| address.port() != 0) {
            Some(address) => {
                let invitation =
                    Invitation { addresses: vec![address], secret: Secret::required()? };
                listener::dial(|| Ok(invitation.clone()), &caller, self.timeout)?
            }
            None => listener::dial(|| meeting::read(launched), &caller, self.timeout)?,
        };
        agent::unbind();
        agent::serve_socket(stream).map(drop)
    }
}

/// Serves as an agent of the run that listens at one of `addresses`.
pub fn join(addresses: Vec<SocketAddr>, name: Option<String>, timeout: Duration) -> io::Result<()> {
    let invitation = Invitation { addresses, secret: Secret::required()? };
    let caller = Caller::new(name.unwrap_or_else(environment::own_name), 0);
    match agent::serve_socket(listener::dial(|| Ok(invitation.clone()), &caller, timeout)?)? {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "the run did not take `{}`: it expects no such host, or has one of that name, or has ended; --name gives another",
            caller.name
        ))),
    }
}
