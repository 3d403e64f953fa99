//! What can go wrong with libibverbs, a port or a connection.

use std::ffi::c_int;
use std::io;

use rustix::process::{Resource, getrlimit};

use super::gid::GidError;
use super::raw::IBV_WC_RETRY_EXC_ERR;
use crate::hardware::sys::cuda::CudaError;
use crate::model::{Bytes, EngineError, EngineErrorKind};

/// A `port` is a name like "mlx5_0:1".
#[derive(Debug, thiserror::Error)]
pub enum VerbsError {
    #[error("cannot load libibverbs: {0}; install rdma-core")]
    NoLibrary(&'static libloading::Error),
    #[error("{call} failed: {error}{}", mention_limit(*.memlock_limit))]
    Call { call: String, error: io::Error, memlock_limit: Option<Bytes> },
    #[error(
        "libibverbs does not list {device}: install its provider (ibverbs-providers), \
         and in a container pass /dev/infiniband through"
    )]
    NotListed { device: String },
    #[error("port {number} of {device} is not active")]
    PortDown { device: String, number: u8 },
    #[error("{port} {error}")]
    Gid { port: String, error: GidError },
    #[error(
        "{port} holds {max_requests} requests in a queue and {max_completions} completions, and \
         this takes {requests} and {completions}; lower `depth` or the queue pairs"
    )]
    QueueTooDeep {
        port: String,
        requests: u32,
        completions: u32,
        max_requests: u32,
        max_completions: u32,
    },
    #[error("of {port} and {peer}, one is Ethernet and the other InfiniBand")]
    LinkLayersDiffer { port: String, peer: String },
    #[error("`mtu` is {asked}, but the active MTU of {port} is {active}")]
    MtuTooLarge { port: String, asked: u32, active: u32 },
    #[error("{port} and {peer} are on different subnets; set `gid_index` to a routable GID")]
    SubnetsDiffer { port: String, peer: String },
    #[error(
        "{port} got a completion with error {status} ({meaning}), vendor err {vendor_error},{route}{}",
        likely_cause(*.status)
    )]
    Completion { port: String, route: String, status: u32, meaning: String, vendor_error: u32 },
    #[error("libibverbs is older than 34")]
    TooOldForDmaBuf,
    #[error(
        "GPU memory cannot be registered with {port}: by dma-buf, {by_dma_buf}; \
         by peer memory, {by_peer_memory}"
    )]
    GpuMemory { port: String, by_dma_buf: Box<Self>, by_peer_memory: Box<Self> },
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

fn mention_limit(limit: Option<Bytes>) -> String {
    limit.map_or(String::new(), |limit| format!("; the locked-memory limit is {}", limit.rounded()))
}

fn likely_cause(status: u32) -> &'static str {
    if status == IBV_WC_RETRY_EXC_ERR { ": the peer did not answer" } else { "" }
}

impl VerbsError {
    /// Queues and buffers are locked in memory, so a lack of memory is most often that limit.
    fn of_call(call: String, error: io::Error) -> Self {
        let memlock_limit = match error.raw_os_error() {
            Some(libc::ENOMEM | libc::EPERM) => getrlimit(Resource::Memlock).current.map(Bytes),
            _ => None,
        };
        Self::Call { call, error, memlock_limit }
    }
}

/// The result of a call that fails by giving null and setting errno.
pub(super) fn check_pointer<T>(
    pointer: *mut T,
    call: impl FnOnce() -> String,
) -> Result<*mut T, VerbsError> {
    let error = io::Error::last_os_error();
    if pointer.is_null() { Err(VerbsError::of_call(call(), error)) } else { Ok(pointer) }
}

/// The result of a call that gives an error number, which some providers negate.
pub(super) fn check_status(status: c_int, call: impl FnOnce() -> String) -> Result<(), VerbsError> {
    match status {
        0 => Ok(()),
        _ => Err(VerbsError::of_call(call(), io::Error::from_raw_os_error(status.abs()))),
    }
}

impl From<VerbsError> for EngineError {
    fn from(error: VerbsError) -> Self {
        let kind = match error {
            VerbsError::NoLibrary(_) => EngineErrorKind::MissingLibrary,
            _ => EngineErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
