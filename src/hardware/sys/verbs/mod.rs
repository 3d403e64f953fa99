//! libibverbs, loaded at run time: ports, registered memory and reliable connections.

mod gid;
mod link;
mod memory;
mod port;
mod raw;

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, getrlimit};

pub use link::{Link, Local, Path, Shape, Verb};
pub use memory::{Ordering, Registration, Span};
pub use port::Port;

use super::path_of;
use crate::model::{Bytes, EngineError, EngineErrorKind, Library};

type Result<T> = std::result::Result<T, String>;

pub struct Verbs {
    calls: raw::Calls,
    pub library: Library,
}

impl Verbs {
    /// Loads the library for the rest of the process.
    pub fn load() -> std::result::Result<&'static Self, EngineError> {
        static LOADED: OnceLock<std::result::Result<Verbs, String>> = OnceLock::new();
        LOADED.get_or_init(Self::open).as_ref().map_err(|error| {
            let message = format!("cannot load libibverbs: {error}; install rdma-core");
            EngineError::new(EngineErrorKind::MissingLibrary, message)
        })
    }

    fn open() -> Result<Self> {
        // SAFETY: the library's initialisers are sound to run.
        let loaded = unsafe { libloading::Library::new("libibverbs.so.1") };
        let loaded = loaded.map_err(|error| error.to_string())?;
        let calls = raw::Calls::bind(&loaded).map_err(|error| error.to_string())?;
        // Its providers keep pointers into it, so it is never unloaded.
        std::mem::forget(loaded);
        let path = path_of(calls.ibv_open_device as *const std::ffi::c_void);
        let version = path.rsplit_once(".so.").map_or("", |(_, version)| version).to_owned();
        Ok(Self { calls, library: Library { name: "ibverbs".into(), path, version } })
    }
}

/// The message for a call that failed. Queues and buffers are locked in memory, so a lack of
/// memory is most often that limit.
fn failure(what: &str, error: io::Error) -> String {
    let limit = getrlimit(Resource::Memlock).current;
    match limit.filter(|_| matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))) {
        Some(limit) => {
            format!("{what} failed: {error}; the locked-memory limit is {}", Bytes(limit).rounded())
        }
        None => format!("{what} failed: {error}"),
    }
}

/// The result of a call that gives null and sets errno.
fn made<T>(pointer: *mut T, what: impl FnOnce() -> String) -> Result<*mut T> {
    let error = io::Error::last_os_error();
    if pointer.is_null() { Err(failure(&what(), error)) } else { Ok(pointer) }
}

/// The result of a call that gives an error number, which some providers negate.
fn done(status: std::ffi::c_int, what: impl FnOnce() -> String) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(failure(&what(), io::Error::from_raw_os_error(status.abs()))),
    }
}
