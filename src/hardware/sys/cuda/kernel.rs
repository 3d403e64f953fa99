//! Loading kernels into a GPU's context, and launching them.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::PoisonError;

use cudarc::driver::sys::CUfunction;

use super::{CudaDevice, CudaStream, Result};

/// A PTX file that `ci/build-ptx` made. The driver compiles it for the GPU on first use.
pub(super) struct Module {
    pub name: &'static str,
    pub ptx: &'static str,
}

macro_rules! module {
    ($name:literal) => {
        $crate::hardware::sys::cuda::kernel::Module {
            name: $name,
            ptx: concat!(include_str!(concat!("kernels/", $name, ".ptx")), "\0"),
        }
    };
}
pub(super) use module;

impl CudaDevice {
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
