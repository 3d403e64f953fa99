//! A GPU's primary context.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self as raw, CUcontext, CUdevice, CUmodule, CUresult};

use super::{Attribute, CudaError, Result, attribute, check_status, devices};

/// The context lives as long as the process: a worker keeps it warm.
pub struct CudaDevice {
    device: CUdevice,
    context: CUcontext,
    /// Those that have been loaded, by name.
    pub(super) modules: Mutex<HashMap<&'static str, CUmodule>>,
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

    pub(super) fn attribute(&self, which: Attribute) -> Result<u32> {
        attribute(self.device, which)
    }
}
