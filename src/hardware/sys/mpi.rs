//! The MPI calls of the `mpi` engine. They go through the `mpi` crate's raw bindings, because its
//! safe ones take slices, which neither GPU memory nor OSU's one buffer for a whole window can be.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, OnceLock};

use mpi::ffi;

use super::cuda::{CudaBuffer, CudaDevice, CudaError, CudaStream, Region};
use super::pages::Pages;
use crate::model::{EngineError, EngineErrorKind, Library};

#[derive(Clone, Debug, thiserror::Error)]
pub enum MpiError {
    #[error("{function}: {text}")]
    Call { function: &'static str, text: String },
    #[error("cannot allocate a buffer: {0}")]
    Allocation(Arc<std::io::Error>),
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

impl From<MpiError> for EngineError {
    fn from(error: MpiError) -> Self {
        Self::new(EngineErrorKind::Failed, error.to_string())
    }
}

type Result<T> = std::result::Result<T, MpiError>;

/// Calls an MPI function, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        check_status(stringify!($function), ffi::$function($($argument),*))
    };
}

fn check_status(function: &'static str, status: c_int) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    let (mut text, mut length) = ([0 as c_char; 4096], 0);
    // SAFETY: no MPI writes a longer string than this, and each ends it with a NUL.
    let text = unsafe {
        ffi::MPI_Error_string(status, text.as_mut_ptr(), &mut length);
        super::c_text(text.as_ptr())
    };
    Err(MpiError::Call { function, text })
}

/// The MPI that this program was linked to. It may be asked before MPI is started.
pub fn library() -> Library {
    let text = mpi::environment::library_version().unwrap_or_default();
    let first = text.split([',', '\n', '\0']).next().unwrap_or("");
    Library {
        name: "mpi".into(),
        path: super::path_of(ffi::MPI_Init as *const c_void),
        version: first
            .split_whitespace()
            .filter(|word| *word != "Version:")
            .collect::<Vec<_>>()
            .join(" "),
    }
}

/// A message buffer on the host, or on a GPU with a copy on the host to fill and check it through.
pub struct MpiBuffer {
    pages: Pages,
    gpu: Option<(CudaBuffer, CudaStream)>,
}

impl MpiBuffer {
    pub fn new(bytes: usize, device: Option<&Arc<CudaDevice>>) -> Result<Self> {
        // Huge pages would double the rate between ranks of one node, and OSU asks for none.
        let pages = Pages::plain(bytes, 0).map_err(|error| MpiError::Allocation(error.into()))?;
        let gpu = match device {
            Some(device) => {
                Some((CudaBuffer::on_device(device, bytes as u64)?, CudaStream::new(device)?))
            }
            None => None,
        };
        Ok(Self { pages, gpu })
    }

    fn on_host(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped for as long as `self` lives, and the borrow is unique.
        unsafe { std::slice::from_raw_parts_mut(self.pages.start(), self.pages.bytes()) }
    }

    pub fn write(&mut self, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        fill(self.on_host());
        let Some((buffer, stream)) = &self.gpu else { return Ok(()) };
        stream.copy(buffer.region(), Region::of_pages(&mut self.pages))?;
        Ok(stream.synchronize()?)
    }

    pub fn read(&mut self) -> Result<&[u8]> {
        if let Some((buffer, stream)) = &self.gpu {
            stream.copy(Region::of_pages(&mut self.pages), buffer.region())?;
            stream.synchronize()?;
        }
        Ok(self.on_host())
    }

    /// Its address, which must have room for `bytes`.
    fn address_for(&self, bytes: usize) -> *mut c_void {
        assert!(bytes <= self.pages.bytes(), "a message is longer than its buffer");
        match &self.gpu {
            Some((buffer, _)) => {
                std::ptr::with_exposed_provenance_mut(buffer.region().address() as usize)
            }
            None => self.pages.start().cast(),
        }
    }
}

/// A collective on `size` bytes a rank. Reductions sum f32, and the root is rank 0.
#[derive(Clone, Copy)]
pub enum MpiCollective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    AllToAll,
    Gather,
    Scatter,
}

/// MPI_COMM_WORLD. It stays on the thread that started MPI.
pub struct CommWorld {
    pub rank: usize,
    pub size: usize,
    requests: Vec<ffi::MPI_Request>,
    /// Each rank's elements in a reduce-scatter.
    shares: Vec<c_int>,
    thread: std::marker::PhantomData<*const ()>,
}

/// The elements of a reduce-scatter of `count` that `rank` gets: the first ranks get the remainder.
pub fn share(count: usize, rank: usize, ranks: usize) -> std::ops::Range<usize> {
    let edge = |rank: usize| rank * (count / ranks) + rank.min(count % ranks);
    edge(rank)..edge(rank + 1)
}

impl CommWorld {
    /// Starts MPI on first use. It is never finalised: the process ends with its launcher.
    pub fn join() -> Result<Self> {
        static STARTED: OnceLock<Result<()>> = OnceLock::new();
        // SAFETY: MPI is started once, and null arguments are allowed.
        let start = || unsafe {
            call!(MPI_Init(std::ptr::null_mut(), std::ptr::null_mut()))?;
            call!(MPI_Comm_set_errhandler(ffi::RSMPI_COMM_WORLD, ffi::RSMPI_ERRORS_RETURN))
        };
        STARTED.get_or_init(start).clone()?;
        let (mut rank, mut size) = (0, 0);
        // SAFETY: each writes one integer.
        unsafe {
            call!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD, &mut rank))?;
            call!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD, &mut size))?;
        }
        let (rank, size) = (rank as usize, size as usize);
        Ok(Self {
            rank,
            size,
            requests: Vec::new(),
            shares: Vec::new(),
            thread: std::marker::PhantomData,
        })
    }

    /// Whether this MPI takes GPU memory. Those without the query are switched by a variable.
    pub fn takes_gpu_memory(&self) -> bool {
        let switches =
            ["MV2_USE_CUDA", "MVP_ENABLE_GPU", "I_MPI_OFFLOAD", "MPICH_GPU_SUPPORT_ENABLED"];
        let program = libloading::os::unix::Library::this();
        // SAFETY: Open MPI and MPICH both declare it so, and MPI is started.
        let said = unsafe {
            program
                .get::<unsafe extern "C" fn() -> c_int>(b"MPIX_Query_cuda_support")
                .map(|query| query())
        };
        said.is_ok_and(|said| said == 1)
            || switches.iter().any(|name| std::env::var(name).is_ok_and(|value| value != "0"))
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: it takes no memory.
        unsafe { call!(MPI_Barrier(ffi::RSMPI_COMM_WORLD)) }
    }

    pub fn send(&self, message: &MpiBuffer, bytes: usize, peer: usize) -> Result<()> {
        let address = message.address_for(bytes);
        // SAFETY: the buffer holds `bytes`, and the call is done with it when it returns.
        unsafe {
            call!(MPI_Send(
                address,
                bytes as c_int,
                ffi::RSMPI_UINT8_T,
                peer as c_int,
                1,
                ffi::RSMPI_COMM_WORLD
            ))
        }
    }

    pub fn receive(&self, message: &mut MpiBuffer, bytes: usize, peer: usize) -> Result<()> {
        let address = message.address_for(bytes);
        // SAFETY: as in `send`, and the borrow is unique.
        unsafe {
            call!(MPI_Recv(
                address,
                bytes as c_int,
                ffi::RSMPI_UINT8_T,
                peer as c_int,
                1,
                ffi::RSMPI_COMM_WORLD,
                ffi::RSMPI_STATUS_IGNORE
            ))
        }
    }

    /// Posts `window` receives if there is an `into`, and as many sends if there is a `from`, and waits.
    /// After an error some may be pending, so the caller must not free the buffers.
    pub fn stream(
        &mut self,
        from: Option<&MpiBuffer>,
        into: Option<&mut MpiBuffer>,
        bytes: usize,
        peer: usize,
        window: usize,
    ) -> Result<()> {
        let (from, into) =
            (from.map(|from| from.address_for(bytes)), into.map(|into| into.address_for(bytes)));
        let (count, peer) = (bytes as c_int, peer as c_int);
        // SAFETY: both buffers hold `bytes` and outlive the wait. The receives share a buffer, as
        // OSU's do; every message holds the same bytes, and Rust reads none meanwhile.
        unsafe {
            let (byte, world) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_COMM_WORLD);
            self.requests.clear();
            if let Some(into) = into {
                for _ in 0..window {
                    let mut request = ffi::RSMPI_REQUEST_NULL;
                    call!(MPI_Irecv(into, count, byte, peer, 2, world, &mut request))?;
                    self.requests.push(request);
                }
            }
            if let Some(from) = from {
                for _ in 0..window {
                    let mut request = ffi::RSMPI_REQUEST_NULL;
                    call!(MPI_Isend(from, count, byte, peer, 2, world, &mut request))?;
                    self.requests.push(request);
                }
            }
            call!(MPI_Waitall(
                self.requests.len() as c_int,
                self.requests.as_mut_ptr(),
                ffi::RSMPI_STATUSES_IGNORE
            ))
        }
    }

    pub fn collective(
        &mut self,
        collective: MpiCollective,
        from: &MpiBuffer,
        into: &mut MpiBuffer,
        size: usize,
    ) -> Result<()> {
        use MpiCollective::*;

        let all = size * self.size;
        let from =
            from.address_for(if matches!(collective, AllToAll | Scatter) { all } else { size });
        let into = into.address_for(if matches!(collective, AllToAll | AllGather | Gather) {
            all
        } else {
            size
        });
        let (bytes, floats) = (size as c_int, (size / 4) as c_int);
        // SAFETY: each buffer holds what its call reads or writes, as checked above.
        unsafe {
            let (byte, float, sum, world) =
                (ffi::RSMPI_UINT8_T, ffi::RSMPI_FLOAT, ffi::RSMPI_SUM, ffi::RSMPI_COMM_WORLD);
            match collective {
                AllReduce => call!(MPI_Allreduce(from, into, floats, float, sum, world)),
                Reduce => call!(MPI_Reduce(from, into, floats, float, sum, 0, world)),
                ReduceScatter => {
                    self.shares.clear();
                    self.shares.extend(
                        (0..self.size).map(|rank| share(size / 4, rank, self.size).len() as c_int),
                    );
                    call!(MPI_Reduce_scatter(from, into, self.shares.as_ptr(), float, sum, world))
                }
                Broadcast => call!(MPI_Bcast(
                    if self.rank == 0 { from } else { into },
                    bytes,
                    byte,
                    0,
                    world
                )),
                AllGather => call!(MPI_Allgather(from, bytes, byte, into, bytes, byte, world)),
                AllToAll => call!(MPI_Alltoall(from, bytes, byte, into, bytes, byte, world)),
                Gather => call!(MPI_Gather(from, bytes, byte, into, bytes, byte, 0, world)),
                Scatter => call!(MPI_Scatter(from, bytes, byte, into, bytes, byte, 0, world)),
            }
        }
    }
}
