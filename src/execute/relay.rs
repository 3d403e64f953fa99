//! How an MPI rank, which is no child of its agent, becomes one of its workers.
//!
//! The agent starts a relay in the worker's place. The relay hands its socket to the agent and
//! its log to the rank that connects, and lives as long as that rank does.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{self, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

/// In a relay's environment: the world and the rank that it stands for.
pub const SOCKET_VARIABLE: &str = "BENCHPLAN_MPI_SOCKET";

pub fn socket_name(world: &str, rank: usize) -> String {
    format!("{world}.{rank}")
}

/// Any user can reach an abstract socket, so both ends check the other's.
fn is_ours(stream: &UnixStream) -> bool {
    net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Waits until `source` can be read, and fails if the agent is gone first.
fn await_input(source: impl AsFd) -> io::Result<()> {
    let agent = io::stdin();
    let mut watched = [PollFd::new(&source, PollFlags::IN), PollFd::new(&agent, PollFlags::RDHUP)];
    rustix::io::retry_on_intr(|| poll(&mut watched, None))?;
    if watched[1].revents().is_empty() { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

pub fn serve() -> io::Result<()> {
    let socket_name = std::env::var(SOCKET_VARIABLE).map_err(io::Error::other)?;
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name)?)?;
    let mut rank = loop {
        await_input(&listener)?;
        let (peer, _) = listener.accept()?;
        if is_ours(&peer) {
            break peer;
        }
    };
    let (to_agent, log) = (io::stdin(), io::stdout());
    let (handed, mut space) = (
        [to_agent.as_fd(), log.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&handed));
    net::sendmsg(&rank, &[IoSlice::new(b".")], &mut control, SendFlags::empty())?;
    await_input(&rank)?;
    rank.read(&mut [0]).and(Err(io::Error::other("the MPI rank has ended")))
}

/// Serves as the rank of `world` that the launcher made this process.
#[cfg(feature = "mpi")]
pub fn serve_as_rank(world: &str) -> io::Result<()> {
    use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

    let launched = super::launch::environment::LaunchedRank::detect();
    let rank =
        launched.ok_or_else(|| io::Error::other("no launcher gave this process a rank"))?.rank;
    let (address, mut relay) =
        (SocketAddr::from_abstract_name(socket_name(world, rank as usize))?, None);
    crate::hardware::sys::process::wait_until(std::time::Duration::from_secs(30), || {
        relay = UnixStream::connect_addr(&address).ok().filter(is_ours);
        relay.is_some()
    });
    let absent = || {
        io::Error::other(format!(
            "rank {rank} finds no agent: the launcher put it on another node, or in a container of its own"
        ))
    };
    let relay = relay.ok_or_else(absent)?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    net::recvmsg(
        &relay,
        &mut [io::IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let Some(RecvAncillaryMessage::ScmRights(mut handed)) = control.drain().next() else {
        return Err(absent());
    };
    let (to_agent, log) = handed.next().zip(handed.next()).ok_or_else(absent)?;
    crate::hardware::sys::process::print_to(log.as_fd())?;
    super::worker::serve_on(to_agent.into())
}
