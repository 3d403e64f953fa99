//! NCCL, loaded at run time. Results are plain integers, and newer calls are optional.

mod call;
mod error;

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use call::PeerChunk;
pub use call::{Call, Collective, DataType, Reduction};
pub use error::NcclError;

use super::cuda::{CudaBuffer, CudaDevice, CudaStream, Region};
use super::{c_text, path_of};
use crate::model::Library;

type Result<T> = std::result::Result<T, NcclError>;

type NcclHandle = *mut c_void;
/// The send and receive buffers, the count, the data type, the communicator and the stream.
type CollectiveCall = unsafe extern "C" fn(u64, u64, usize, c_int, NcclHandle, NcclHandle) -> c_int;
type WithReductionOrRoot =
    unsafe extern "C" fn(u64, u64, usize, c_int, c_int, NcclHandle, NcclHandle) -> c_int;
type WithReductionAndRoot =
    unsafe extern "C" fn(u64, u64, usize, c_int, c_int, c_int, NcclHandle, NcclHandle) -> c_int;
type PointToPoint = unsafe extern "C" fn(u64, usize, c_int, c_int, NcclHandle, NcclHandle) -> c_int;

// Values of `ncclResult_t`.
const SUCCESS: c_int = 0;
const INVALID_USAGE: c_int = 5;
const IN_PROGRESS: c_int = 7;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct UniqueId([u8; 128]);

calls! {
    required {
        ncclGetVersion: unsafe extern "C" fn(*mut c_int) -> c_int,
        ncclGetErrorString: unsafe extern "C" fn(c_int) -> *const c_char,
        ncclGetUniqueId: unsafe extern "C" fn(*mut UniqueId) -> c_int,
        ncclCommInitRank: unsafe extern "C" fn(*mut NcclHandle, c_int, UniqueId, c_int) -> c_int,
        ncclCommAbort: unsafe extern "C" fn(NcclHandle) -> c_int,
        ncclCommGetAsyncError: unsafe extern "C" fn(NcclHandle, *mut c_int) -> c_int,
        ncclGroupStart: unsafe extern "C" fn() -> c_int,
        ncclGroupEnd: unsafe extern "C" fn() -> c_int,
        ncclSend: PointToPoint,
        ncclRecv: PointToPoint,
        ncclAllReduce: WithReductionOrRoot,
        ncclAllGather: CollectiveCall,
        ncclReduceScatter: WithReductionOrRoot,
        ncclBroadcast: WithReductionOrRoot,
        ncclReduce: WithReductionAndRoot,
    }
    optional {
        ncclGetLastError: unsafe extern "C" fn(NcclHandle) -> *const c_char,
        ncclMemAlloc: unsafe extern "C" fn(*mut u64, usize) -> c_int,
        ncclMemFree: unsafe extern "C" fn(u64) -> c_int,
        ncclCommRegister: unsafe extern "C" fn(NcclHandle, u64, usize, *mut NcclHandle) -> c_int,
        ncclCommDeregister: unsafe extern "C" fn(NcclHandle, NcclHandle) -> c_int,
        ncclAlltoAll: CollectiveCall,
        ncclGather: WithReductionOrRoot,
        ncclScatter: WithReductionOrRoot,
    }
}

pub struct NcclLibrary {
    calls: Calls,
    /// 22803 for 2.28.3.
    pub version: u32,
    pub library: Library,
}

impl NcclLibrary {
    /// Loads `path`, or `libnccl.so.2` from the loader's path, for the rest of the process.
    pub fn load(path: Option<&str>) -> Result<&'static Self> {
        let path = path.filter(|path| !path.is_empty()).unwrap_or("libnccl.so.2");
        // SAFETY: loading runs the library's initialisers, which the user chose to trust.
        let loaded = unsafe { libloading::Library::new(path) }.map_err(NcclError::NoLibrary)?;
        let calls = Calls::bind(&loaded)
            .map_err(|error| NcclError::WrongLibrary { path: path.into(), error })?;
        let mut code = 0;
        // SAFETY: it writes one integer.
        unsafe { (calls.ncclGetVersion)(&mut code) };
        // Up to 2.8 the code had one digit for the minor version.
        let version = if code < 10_000 { code / 1000 * 10_000 + code % 1000 } else { code } as u32;
        let library = Library {
            name: "nccl".into(),
            path: path_of(calls.ncclGetVersion as *const c_void),
            version: format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100),
        };
        // NCCL leaves threads running, so it is never unloaded.
        std::mem::forget(loaded);
        Ok(Box::leak(Box::new(Self { calls, version, library })))
    }

    fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: both give C strings that NCCL owns, and the second ignores its argument.
        let (summary, detail) = unsafe {
            let detail = self.calls.ncclGetLastError.map(|last| c_text(last(null_mut())));
            (c_text((self.calls.ncclGetErrorString)(status)), detail.unwrap_or_default())
        };
        let detail = detail.trim().to_owned();
        let lacks_algorithm = detail.to_lowercase().contains("no algorithm/protocol available");
        if status == INVALID_USAGE && lacks_algorithm {
            return Err(NcclError::NoAlgorithm { detail });
        }
        Err(NcclError::Call { call, summary, detail })
    }

    fn too_old(&self, feature: &'static str) -> NcclError {
        NcclError::TooOld { version: self.library.version.clone(), feature }
    }

    /// Fails as unsupported unless the library is at least `version`.
    pub fn require(&self, version: u32, feature: &'static str) -> Result<()> {
        if self.version < version { Err(self.too_old(feature)) } else { Ok(()) }
    }

    pub fn unique_id(&self) -> Result<Vec<u8>> {
        let mut id = UniqueId([0; _]);
        // SAFETY: it writes one id.
        self.check("ncclGetUniqueId", unsafe { (self.calls.ncclGetUniqueId)(&mut id) })?;
        Ok(id.0.to_vec())
    }

    /// Joins the communicator `id` on `device`. Blocks until every rank has.
    pub fn join(
        &'static self,
        device: &CudaDevice,
        id: &[u8],
        rank: usize,
        ranks: usize,
    ) -> Result<Communicator> {
        let id = UniqueId(id.try_into().map_err(|_| NcclError::NoId)?);
        let mut handle = null_mut();
        device.make_current()?;
        // SAFETY: it writes one handle.
        let status = unsafe {
            (self.calls.ncclCommInitRank)(&mut handle, ranks as c_int, id, rank as c_int)
        };
        self.check("ncclCommInitRank", status)?;
        Ok(Communicator { nccl: self, handle, rank, ranks })
    }

    /// Memory that NCCL can register for zero-copy and NVLS.
    pub fn allocate(&self, device: &Arc<CudaDevice>, bytes: u64) -> Result<CudaBuffer> {
        let calls = self.calls.ncclMemAlloc.zip(self.calls.ncclMemFree);
        let (allocate, free) = calls.ok_or_else(|| self.too_old("buffer registration"))?;
        let mut address = 0;
        device.make_current()?;
        // SAFETY: it writes one address, of `bytes` bytes on the device, which `free` releases.
        unsafe {
            self.check("ncclMemAlloc", allocate(&mut address, bytes as usize))?;
            Ok(CudaBuffer::adopt(device, address, bytes, free))
        }
    }
}

pub struct Communicator {
    nccl: &'static NcclLibrary,
    handle: NcclHandle,
    pub rank: usize,
    pub ranks: usize,
}

impl Communicator {
    /// Queues one collective on `stream`.
    pub fn queue(
        &self,
        call: &Call,
        send: Region,
        receive: Region,
        stream: &CudaStream,
    ) -> Result<()> {
        let needed = call.buffer_bytes(self.ranks);
        assert!(send.bytes() >= needed.0 && receive.bytes() >= needed.1);
        let (calls, comm, on) = (&self.nccl.calls, self.handle, stream.raw());
        let (from, to, count) = (send.address(), receive.address(), call.count as usize);
        let (dtype, reduction, root) =
            (call.data_type as c_int, call.reduction as c_int, call.root as c_int);
        // SAFETY: the buffers are as large as the call needs, and the handles are live.
        let status = unsafe {
            match call.collective {
                Collective::AllReduce => {
                    Some((calls.ncclAllReduce)(from, to, count, dtype, reduction, comm, on))
                }
                Collective::AllGather => {
                    Some((calls.ncclAllGather)(from, to, count, dtype, comm, on))
                }
                Collective::ReduceScatter => {
                    Some((calls.ncclReduceScatter)(from, to, count, dtype, reduction, comm, on))
                }
                Collective::Broadcast => {
                    Some((calls.ncclBroadcast)(from, to, count, dtype, root, comm, on))
                }
                Collective::Reduce => {
                    Some((calls.ncclReduce)(from, to, count, dtype, reduction, root, comm, on))
                }
                Collective::AllToAll => {
                    calls.ncclAlltoAll.map(|native| native(from, to, count, dtype, comm, on))
                }
                Collective::Gather => {
                    calls.ncclGather.map(|native| native(from, to, count, dtype, root, comm, on))
                }
                Collective::Scatter => {
                    calls.ncclScatter.map(|native| native(from, to, count, dtype, root, comm, on))
                }
                Collective::SendRecv => None,
            }
        };
        match status {
            Some(status) => self.nccl.check("queueing the collective", status),
            None => self.queue_as_messages(call, from, to, on),
        }
    }

    /// The collectives that NCCL before 2.28 leaves to grouped sends and receives.
    fn queue_as_messages(&self, call: &Call, from: u64, to: u64, on: NcclHandle) -> Result<()> {
        let calls = &self.nccl.calls;
        let (count, data_type) = (call.count as usize, call.data_type as c_int);
        let (sends, receives) = call.messages(self.rank, self.ranks);
        let sends = sends.into_iter().map(|message| (calls.ncclSend, from, message));
        let receives = receives.into_iter().map(|message| (calls.ncclRecv, to, message));
        let mut status = SUCCESS;
        let mut keep_first_error = |next: c_int| {
            if status == SUCCESS {
                status = next;
            }
        };
        // SAFETY: `queue` checked that the buffers hold every chunk. The group is ended after an
        // error too.
        unsafe {
            (calls.ncclGroupStart)();
            for (post, buffer, PeerChunk { peer, chunk }) in sends.chain(receives) {
                let address = buffer + chunk as u64 * call.chunk_bytes();
                keep_first_error(post(address, count, data_type, peer as c_int, self.handle, on));
            }
            keep_first_error((calls.ncclGroupEnd)());
        }
        self.nccl.check("queueing sends and receives", status)
    }

    /// Waits for `stream`, watching for the errors that would leave it waiting for ever.
    pub fn wait(&self, stream: &CudaStream) -> Result<()> {
        loop {
            let (done, mut state) = (stream.is_done()?, 0);
            // SAFETY: the handle is live, and it writes one integer.
            let status =
                unsafe { (self.nccl.calls.ncclCommGetAsyncError)(self.handle, &mut state) };
            self.nccl.check("ncclCommGetAsyncError", status)?;
            if state != IN_PROGRESS {
                self.nccl.check("NCCL failed while waiting", state)?;
            }
            if done {
                return Ok(());
            }
            // NCCL's proxy thread may need this CPU.
            std::thread::yield_now();
        }
    }

    pub fn register<'a>(&'a self, region: Region<'a>) -> Result<BufferRegistration<'a>> {
        let register = self
            .nccl
            .calls
            .ncclCommRegister
            .ok_or_else(|| self.nccl.too_old("buffer registration"))?;
        let mut handle = null_mut();
        // SAFETY: the region outlives the registration, and it writes one handle.
        let status = unsafe {
            register(self.handle, region.address(), region.bytes() as usize, &mut handle)
        };
        self.nccl.check("ncclCommRegister", status)?;
        Ok(BufferRegistration { communicator: self, handle })
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again. Unlike a destroy, this waits for no peer.
        unsafe { (self.nccl.calls.ncclCommAbort)(self.handle) };
    }
}

pub struct BufferRegistration<'a> {
    communicator: &'a Communicator,
    handle: NcclHandle,
}

impl Drop for BufferRegistration<'_> {
    fn drop(&mut self) {
        if let Some(deregister) = self.communicator.nccl.calls.ncclCommDeregister {
            // SAFETY: both handles are live, and this one is not used again.
            unsafe { deregister(self.communicator.handle, self.handle) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EngineError, EngineErrorKind};

    #[test]
    fn a_library_that_is_absent_is_told_from_one_that_is_wrong() {
        let kind = |path| EngineError::from(NcclLibrary::load(Some(path)).err().unwrap()).kind;
        assert_eq!(kind("/nonexistent/libnccl.so.2"), EngineErrorKind::MissingLibrary);
        assert_eq!(kind("libc.so.6"), EngineErrorKind::Failed);
    }
}
