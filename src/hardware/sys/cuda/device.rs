//! A GPU's primary context, and the kernels loaded into it.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::sys::{self as raw, CUcontext, CUdevice, CUfunction, CUmodule, CUresult};

use super::{Attribute, CudaError, CudaStream, Region, Result, attribute, check_status, devices};

/// A PTX file that `ci/build-ptx` made. The driver compiles it for the GPU on first use.
pub(super) struct Module {
    pub name: &'static str,
    pub ptx: &'static str,
}

macro_rules! module {
    ($name:literal) => {
        $crate::hardware::sys::cuda::device::Module {
            name: $name,
            ptx: concat!(include_str!(concat!("kernels/", $name, ".ptx")), "\0"),
        }
    };
}
pub(super) use module;

/// The context lives as long as the process: a worker keeps it warm.
pub struct CudaDevice {
    device: CUdevice,
    context: CUcontext,
    modules: Mutex<HashMap<&'static str, CUmodule>>,
    pub multiprocessors: u32,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaDevice {}
// SAFETY: as above.
unsafe impl Sync for CudaDevice {}

impl CudaDevice {
    /// By UUID, because ordinals change with `CUDA_VISIBLE_DEVICES`.
    pub fn open(uuid: &str) -> Result<Arc<Self>> {
        let found = devices()?.into_iter().find(|(_, own)| own == uuid);
        let (device, _) = found.ok_or_else(|| CudaError::NotVisible { uuid: uuid.into() })?;
        let mut context = null_mut();
        // SAFETY: it writes one handle.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut context, device))? };
        let multiprocessors =
            attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Arc::new(Self { device, context, modules: Mutex::default(), multiprocessors }))
    }

    /// Makes this the calling thread's device.
    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { cu!(cuCtxSetCurrent(self.context)) }
    }

    pub fn free_memory(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        self.make_current()?;
        // SAFETY: it writes two sizes.
        unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free as u64)
    }

    /// Lets this GPU address the memory of `peer`.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.make_current()?;
        // SAFETY: both contexts are live.
        match unsafe { raw::cuCtxEnablePeerAccess(peer.context, 0) } {
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => Ok(()),
            status => check_status("cuCtxEnablePeerAccess", status),
        }
    }

    /// A dma-buf of the pages that hold `region`, and where the region begins in it.
    pub(in crate::hardware::sys) fn dma_buf(&self, region: Region) -> Result<(OwnedFd, u64)> {
        if self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)? == 0 {
            return Err(CudaError::NoDmaBuf);
        }
        self.make_current()?;
        let kind = raw::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        let mut file: std::ffi::c_int = -1;
        // SAFETY: the call writes one file descriptor, which nothing else owns.
        unsafe {
            let page = libc::sysconf(libc::_SC_PAGESIZE) as u64;
            let offset = region.address() % page;
            let (start, bytes) =
                (region.address() - offset, (offset + region.bytes()).next_multiple_of(page));
            cu!(cuMemGetHandleForAddressRange(
                (&raw mut file).cast(),
                start,
                bytes as usize,
                kind,
                0
            ))?;
            Ok((OwnedFd::from_raw_fd(file), offset))
        }
    }

    pub(super) fn attribute(&self, which: Attribute) -> Result<u32> {
        attribute(self.device, which)
    }

    pub(super) fn kernel(&self, module: &Module, name: &str) -> Result<Kernel> {
        self.make_current()?;
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let loaded = match modules.get(module.name) {
            Some(loaded) => *loaded,
            None => {
                let mut loaded = null_mut();
                // SAFETY: `module!` ends the PTX with NUL.
                unsafe { cu!(cuModuleLoadData(&mut loaded, module.ptx.as_ptr().cast()))? };
                *modules.entry(module.name).or_insert(loaded)
            }
        };
        let name = CString::new(name).expect("a kernel's name holds no NUL");
        let mut function = null_mut();
        // SAFETY: the module is never unloaded, and the name is a C string.
        unsafe { cu!(cuModuleGetFunction(&mut function, loaded, name.as_ptr()))? };
        Ok(Kernel(function))
    }

    /// For the untimed kernels, each of whose threads loops over many elements of an array.
    pub(super) fn grid_stride_shape(&self, elements: u64) -> LaunchShape {
        let blocks = elements.div_ceil(256).clamp(1, u64::from(self.multiprocessors) * 16);
        LaunchShape { blocks: blocks as u32, threads: 256, shared: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kernel(pub CUfunction);

#[derive(Clone, Copy)]
pub(super) struct LaunchShape {
    pub blocks: u32,
    pub threads: u32,
    /// Bytes of dynamic shared memory.
    pub shared: u32,
}

/// A kernel argument, which the launch copies.
pub(super) fn arg<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

impl Kernel {
    /// # Safety
    /// The arguments have the kernel's types, and the memory that they name covers its accesses.
    pub unsafe fn launch(
        self,
        stream: &CudaStream,
        shape: LaunchShape,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        stream.device().make_current()?;
        let LaunchShape { blocks, threads, shared } = shape;
        let (on, arguments) = (stream.raw().cast(), arguments.as_mut_ptr());
        // SAFETY: the caller's promise.
        unsafe {
            cu!(cuLaunchKernel(
                self.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                on,
                arguments,
                null_mut()
            ))
        }
    }
}
