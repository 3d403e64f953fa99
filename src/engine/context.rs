//! What an engine works with while it runs one rank.

use std::sync::Arc;

use super::team::{Task, Team};
use super::warm::Warm;
use crate::catalog::sampling::Sampling;
use crate::hardware::sys::cuda::{self, CudaDevice};
use crate::hardware::sys::numa;
use crate::model::{EngineError, Mismatch, Node};

pub(super) type Result<T> = std::result::Result<T, EngineError>;

pub(super) struct Context<'a> {
    pub task: &'a Task,
    pub node: &'a Node,
    pub team: &'a mut dyn Team,
    pub warm: &'a mut Warm,
    pub sampling: Sampling,
    /// The NUMA node of each host buffer, as the kernel tells it.
    pub buffer_nodes: Vec<Option<u32>>,
    /// The first wrong data that this rank found.
    pub mismatch: Option<Mismatch>,
}

impl<'a> Context<'a> {
    pub fn new(
        task: &'a Task,
        node: &'a Node,
        team: &'a mut dyn Team,
        warm: &'a mut Warm,
    ) -> Result<Self> {
        let sampling = Sampling::read(&task.params)?;
        Ok(Self { task, node, team, warm, sampling, buffer_nodes: Vec::new(), mismatch: None })
    }

    /// Reports what a check found. This is the only way for wrong data into a job's result.
    pub fn report_wrong(&mut self, found: Option<Mismatch>) {
        if let (None, Some(found)) = (&self.mismatch, found) {
            self.team.found_wrong_data(&found);
            self.mismatch = Some(found);
        }
    }

    /// Records the NUMA node of a host buffer's pages. They must have been touched.
    pub fn holds<T>(&mut self, buffer: &[T]) {
        self.buffer_nodes.push(numa::node_of(buffer));
    }

    /// The node's GPU `index`, opened on first use.
    pub fn device(&mut self, index: u32) -> Result<Arc<CudaDevice>> {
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
