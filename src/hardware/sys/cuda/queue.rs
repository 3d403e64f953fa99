//! Streams, events and graphs.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{self as raw, CUresult};

use super::{CudaDevice, CudaError, Region, Result, check_status};

pub struct CudaStream {
    device: Arc<CudaDevice>,
    handle: raw::CUstream,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}

/// Plain data that can cross to a GPU and back.
///
/// # Safety
/// Every bit pattern is a valid value, and there is no padding.
pub(super) unsafe trait PlainData: Copy {}

// SAFETY: a primitive integer.
unsafe impl PlainData for u8 {}
// SAFETY: a primitive integer.
unsafe impl PlainData for u32 {}
// SAFETY: a primitive integer.
unsafe impl PlainData for u64 {}

impl CudaStream {
    pub fn new(device: &Arc<CudaDevice>) -> Result<Self> {
        let mut handle = null_mut();
        device.make_current()?;
        // SAFETY: it writes one handle.
        unsafe {
            cu!(cuStreamCreate(&mut handle, raw::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?
        };
        Ok(Self { device: device.clone(), handle })
    }

    pub fn device(&self) -> &Arc<CudaDevice> {
        &self.device
    }

    pub(in crate::hardware::sys) fn raw(&self) -> *mut c_void {
        self.handle.cast()
    }

    pub fn synchronize(&self) -> Result<()> {
        self.device.make_current()?;
        // SAFETY: the handle is live.
        unsafe { cu!(cuStreamSynchronize(self.handle)) }
    }

    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        match unsafe { raw::cuStreamQuery(self.handle) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check_status("cuStreamQuery", status).map(|()| true),
        }
    }

    /// Queues a copy by copy engine.
    pub fn copy(&self, to: Region, from: Region) -> Result<()> {
        assert_eq!(to.bytes(), from.bytes());
        self.device.make_current()?;
        // SAFETY: both regions hold this many bytes, and dropping the stream waits for the copy.
        unsafe {
            cu!(cuMemcpyAsync(to.address(), from.address(), to.bytes() as usize, self.handle))
        }
    }

    /// Queues setting every byte to 0xFF, which is not a number in any floating-point type.
    pub fn poison(&self, region: Region) -> Result<()> {
        self.device.make_current()?;
        // SAFETY: the region holds this many bytes.
        unsafe {
            cu!(cuMemsetD8Async(region.address(), 0xFF, region.bytes() as usize, self.handle))
        }
    }

    /// Writes `values` after the work queued so far, and waits.
    pub(super) fn upload<T: PlainData>(&self, to: Region, values: &[T]) -> Result<()> {
        let (to, bytes) = (to.part(0, size_of_val(values) as u64), size_of_val(values));
        self.device.make_current()?;
        // SAFETY: both sides hold this many bytes, and `values` outlives the wait.
        unsafe {
            cu!(cuMemcpyHtoDAsync_v2(to.address(), values.as_ptr().cast(), bytes, self.handle))?
        };
        self.synchronize()
    }

    /// Reads into `values` after the work queued so far.
    pub(super) fn download<T: PlainData>(&self, values: &mut [T], from: Region) -> Result<()> {
        let (from, bytes) = (from.part(0, size_of_val(values) as u64), size_of_val(values));
        self.device.make_current()?;
        // SAFETY: both sides hold this many bytes, any bits are a `T`, and `values` outlives the wait.
        unsafe {
            cu!(cuMemcpyDtoHAsync_v2(
                values.as_mut_ptr().cast(),
                from.address(),
                bytes,
                self.handle
            ))?
        };
        self.synchronize()
    }

    /// Writes the beginning of `to`, and waits.
    pub fn write(&self, to: Region, bytes: &[u8]) -> Result<()> {
        self.upload(to, bytes)
    }

    /// Reads the beginning of `from`.
    pub fn read(&self, bytes: &mut [u8], from: Region) -> Result<()> {
        self.download(bytes, from)
    }

    pub fn record(&self, event: &CudaEvent) -> Result<()> {
        self.device.make_current()?;
        // SAFETY: both handles are live.
        unsafe { cu!(cuEventRecord(event.0, self.handle)) }
    }

    /// Holds later work until `event` has happened.
    pub fn wait_for(&self, event: &CudaEvent) -> Result<()> {
        self.device.make_current()?;
        // SAFETY: both handles are live.
        unsafe { cu!(cuStreamWaitEvent(self.handle, event.0, 0)) }
    }

    /// Records what `queue` puts on this stream, in place of running it.
    pub fn capture<E: From<CudaError>>(
        &self,
        queue: impl FnOnce() -> std::result::Result<(), E>,
    ) -> std::result::Result<Graph, E> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        self.device.make_current()?;
        // Thread-local, because NCCL's own threads allocate while it connects.
        let mode = raw::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the handle is live.
        unsafe { cu!(cuStreamBeginCapture_v2(self.handle, mode))? };
        let queued = queue();
        // SAFETY: each writes one handle, and the graph is not used after it is destroyed.
        unsafe {
            let ended = cu!(cuStreamEndCapture(self.handle, &mut graph));
            queued?;
            ended?;
            let made = cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
            cu!(cuGraphDestroy(graph))?;
            made?;
            let graph = Graph(executable);
            cu!(cuGraphUpload(graph.0, self.handle))?;
            Ok(graph)
        }
    }

    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { cu!(cuGraphLaunch(graph.0, self.handle)) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // Queued work may name host memory that is freed next.
        let _ = self.synchronize();
        // SAFETY: the handle is live and not used again.
        unsafe { raw::cuStreamDestroy_v2(self.handle) };
    }
}

pub struct CudaEvent(raw::CUevent);

impl CudaEvent {
    pub fn new(device: &CudaDevice) -> Result<Self> {
        let mut handle = null_mut();
        device.make_current()?;
        // SAFETY: it writes one handle.
        unsafe { cu!(cuEventCreate(&mut handle, 0))? };
        Ok(Self(handle))
    }

    /// Both events have happened, on one GPU.
    pub fn seconds_since(&self, earlier: &Self) -> Result<f64> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are live, and it writes one float.
        unsafe { cu!(cuEventElapsedTime(&mut milliseconds, earlier.0, self.0))? };
        Ok(f64::from(milliseconds) / 1e3)
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again.
        unsafe { raw::cuEventDestroy_v2(self.0) };
    }
}

pub struct Graph(raw::CUgraphExec);

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again.
        unsafe { raw::cuGraphExecDestroy(self.0) };
    }
}
