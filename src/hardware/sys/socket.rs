//! The one socket option that no library of ours sets.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Keeps a socket's traffic on one interface, whatever the routes say. Before Linux 5.7 this takes root.
pub fn bind_to_interface(socket: impl AsFd, name: &str) -> io::Result<()> {
    let (socket, length) = (socket.as_fd().as_raw_fd(), name.len() as libc::socklen_t);
    // SAFETY: the kernel reads `length` bytes of the name.
    let status = unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_BINDTODEVICE,
            name.as_ptr().cast(),
            length,
        )
    };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
