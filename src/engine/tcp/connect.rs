//! Choosing each end's address, and connecting the two. Rank 1 listens.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

use crate::engine::pair::TIMEOUT;
use crate::engine::{Context, Result};
use crate::hardware::sys::socket::bind_to_interface;
use crate::model::{InterfaceAddress, Node, Phase};

type Token = [u8; 16];
/// The token, and the connection's number.
const GREETING_BYTES: usize = size_of::<Token>() + 1;
/// Connections that have not sent their greeting yet. Past this many, the oldest is dropped.
const MAX_UNIDENTIFIED: usize = 256;
/// Shorter than the listener's wait, so that the caller's error, which says more, comes first.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TcpEnd {
    pub address: IpAddr,
    pub interface: String,
}

fn own_ends(node: &Node) -> impl Iterator<Item = TcpEnd> {
    node.interfaces.iter().flat_map(|interface| {
        let end =
            |own: &InterfaceAddress| TcpEnd { address: own.ip, interface: interface.name.clone() };
        interface.addresses.iter().map(end)
    })
}

/// Both ranks' ends on the interface `name`.
fn on_interface(context: &mut Context, name: &str) -> Result<Vec<TcpEnd>> {
    let own: Vec<TcpEnd> = own_ends(context.node).filter(|end| end.interface == name).collect();
    let both = context.share_in_pair(own)?;
    let of_family = |is_ipv4: bool| -> Option<Vec<TcpEnd>> {
        let first =
            |ends: &Vec<TcpEnd>| ends.iter().find(|end| end.address.is_ipv4() == is_ipv4).cloned();
        both.iter().map(first).collect()
    };
    (of_family(true).or_else(|| of_family(false)))
        .ok_or_else(|| format!("`{name}` has no IP address of one family on both hosts").into())
}

/// Both ranks' ends at the addresses that their nodes reached the coordinator from.
fn by_default(context: &mut Context) -> Result<Vec<TcpEnd>> {
    let is_loopback = context.task.is_on_one_node;
    let known = context.node.address.filter(|_| !is_loopback).map(|address| address.to_canonical());
    let known = known.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let peer = context.share_in_pair(known)?[1 - context.task.rank];
    // The coordinator's own node reached it by loopback, so it looks up its source address in the
    // routing table. This sends nothing.
    let address = match known.is_loopback() && !peer.is_loopback() {
        true => source_toward(peer).map_err(|error| format!("no route to {peer}: {error}"))?,
        false => known,
    };
    let found = own_ends(context.node).find(|end| end.address == address);
    let own = found.unwrap_or(TcpEnd { address, interface: "unknown".into() });
    Ok(context.share_in_pair(own)?.into())
}

fn source_toward(peer: IpAddr) -> io::Result<IpAddr> {
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect((peer, 9))?;
    Ok(socket.local_addr()?.ip())
}

/// A socket at `end`. Hosts with several NICs in one subnet would route it through any of them,
/// unless it `binds_interface`.
fn socket_at(end: &TcpEnd, binds_interface: bool) -> io::Result<OwnedFd> {
    let family = if end.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    if binds_interface {
        // eth0:1 is a second address of eth0.
        let device = end.interface.split(':').next().unwrap_or_default();
        match bind_to_interface(&socket, device) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                eprintln!("this kernel cannot keep a socket to {device}, so the routes decide");
            }
            other => other?,
        }
    }
    rustix::net::bind(&socket, &SocketAddr::new(end.address, 0))?;
    Ok(socket)
}

fn listen(end: &TcpEnd, binds_interface: bool) -> io::Result<(TcpListener, SocketAddr, Token)> {
    let (socket, mut token) = (socket_at(end, binds_interface)?, Token::default());
    rustix::net::listen(&socket, 1024)?;
    rustix::rand::getrandom(&mut token, rustix::rand::GetRandomFlags::empty())?;
    let listener = TcpListener::from(socket);
    let address = listener.local_addr()?;
    Ok((listener, address, token))
}

fn call(
    from: &TcpEnd,
    binds_interface: bool,
    to: SocketAddr,
    token: Token,
    number: u8,
) -> io::Result<TcpStream> {
    let socket = socket_at(from, binds_interface)?;
    set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
    rustix::net::connect(&socket, &to).map_err(|error| match error {
        rustix::io::Errno::INPROGRESS => rustix::io::Errno::TIMEDOUT,
        other => other,
    })?;
    let mut stream = TcpStream::from(socket);
    stream.write_all(&[&token[..], &[number]].concat())?;
    Ok(stream)
}

/// Takes the `count` connections that greet with `token`, in the order of their numbers. Any
/// other caller is dropped, and a silent one holds up no one.
fn accept(listener: &TcpListener, token: Token, count: usize) -> io::Result<Vec<TcpStream>> {
    listener.set_nonblocking(true)?;
    let mut known: Vec<Option<TcpStream>> = (0..count).map(|_| None).collect();
    let (mut unknown, began) = (Vec::<(TcpStream, Vec<u8>)>::new(), Instant::now());
    while known.iter().any(Option::is_none) {
        if began.elapsed() > TIMEOUT {
            return Err(ErrorKind::TimedOut.into());
        }
        let callers = unknown.iter().map(|(stream, _)| PollFd::new(stream, PollFlags::IN));
        let mut watched: Vec<PollFd> =
            callers.chain([PollFd::new(listener, PollFlags::IN)]).collect();
        // An interrupted wait only makes the loop come round early.
        let _ = poll(&mut watched, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
        if let Ok((stream, _)) = listener.accept() {
            stream.set_nonblocking(true)?;
            unknown.drain(..(unknown.len() + 1).saturating_sub(MAX_UNIDENTIFIED));
            unknown.push((stream, Vec::new()));
        }
        for (stream, mut greeting) in std::mem::take(&mut unknown) {
            let lacking = (GREETING_BYTES - greeting.len()) as u64;
            let read = (&stream).take(lacking).read_to_end(&mut greeting);
            if read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                unknown.push((stream, greeting));
            } else if let Some([number]) = greeting.strip_prefix(&token)
                && let Some(slot @ None) = known.get_mut(usize::from(*number))
            {
                stream.set_nonblocking(false)?;
                *slot = Some(stream);
            }
        }
    }
    Ok(known.into_iter().flatten().collect())
}

/// Gives `count` connections, at most 256, in the same order on both ranks, and both ends.
pub fn connect(
    context: &mut Context,
    interface: Option<&str>,
    count: usize,
) -> Result<(Vec<TcpStream>, Vec<TcpEnd>)> {
    context.team.enter(Phase::Connect);
    let ends = match interface {
        Some(name) => on_interface(context, name)?,
        None => by_default(context)?,
    };
    // Within a host, the kernel delivers without the interface.
    let binds_interface = interface.is_some() && ends[0].address != ends[1].address;
    let streams = if context.task.rank == 1 {
        let (listener, address, token) = listen(&ends[1], binds_interface)
            .map_err(|error| format!("cannot listen on {}: {error}", ends[1].address))?;
        context.share_in_pair(Some((address, token)))?;
        accept(&listener, token, count)
            .map_err(|error| format!("no connection came to {address}: {error}"))?
    } else {
        let offer: Option<(SocketAddr, Token)> = context.share_in_pair(None)?[1];
        let (to, token) = offer.ok_or("the other rank does not listen")?;
        let calls = (0..=u8::MAX)
            .take(count)
            .map(|number| call(&ends[0], binds_interface, to, token, number));
        calls.collect::<io::Result<_>>().map_err(|error| {
            let (TcpEnd { address, interface }, theirs) = (&ends[0], &ends[1].interface);
            format!("cannot connect to {to} ({theirs}) from {address} ({interface}): {error}")
        })?
    };
    for stream in &streams {
        (stream.set_read_timeout(Some(TIMEOUT)).and(stream.set_write_timeout(Some(TIMEOUT))))
            .map_err(|error| format!("cannot set a socket's timeout: {error}"))?;
    }
    Ok((streams, ends))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_callers_with_the_token_are_taken() {
        let end = TcpEnd { address: Ipv4Addr::LOCALHOST.into(), interface: "lo".into() };
        let (listener, address, token) = listen(&end, false).unwrap();
        let _silent = TcpStream::connect(address).unwrap();
        drop(TcpStream::connect(address).unwrap());
        let _wrong_token = call(&end, false, address, Token::default(), 0).unwrap();
        let _wrong_number = call(&end, false, address, token, 2).unwrap();
        let own = [1, 0].map(|number| call(&end, false, address, token, number).unwrap());
        let taken = accept(&listener, token, 2).unwrap();
        let callers: Vec<_> = taken.iter().map(|stream| stream.peer_addr().unwrap()).collect();
        assert_eq!(callers, [own[1].local_addr().unwrap(), own[0].local_addr().unwrap()]);
    }
}
