//! What a worker keeps between jobs, because setting it up costs more than most measurements.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Context, Result};
use crate::hardware::sys::cuda::{self, CudaBuffer, CudaDevice};
use crate::hardware::sys::nccl::{Communicator, NcclLibrary};
use crate::model::Library;

#[derive(Default)]
pub struct Warm {
    cuda: Option<Library>,
    devices: BTreeMap<u32, Arc<CudaDevice>>,
    /// Pinned buffers of the last transfer jobs, each with its NUMA node.
    pub(super) pinned: Vec<(Option<u32>, CudaBuffer)>,
    pub(super) nccl: Option<&'static NcclLibrary>,
    /// With what its ranks must agree on to use it again.
    pub(super) communicator: Option<(super::nccl::Membership, Communicator)>,
}

impl Context<'_> {
    /// The node's GPU `index`, opened on first use.
    pub(super) fn device(&mut self, index: u32) -> Result<Arc<CudaDevice>> {
        let library = match &self.warm.cuda {
            Some(library) => library,
            None => self.warm.cuda.insert(cuda::init()?),
        };
        self.team.loaded(library);
        if let Some(device) = self.warm.devices.get(&index) {
            return Ok(device.clone());
        }
        let gpu =
            self.node.gpus.get(index as usize).ok_or_else(|| format!("there is no gpu{index}"))?;
        let device = CudaDevice::open(&gpu.uuid)?;
        self.warm.devices.insert(index, device.clone());
        Ok(device)
    }
}
