//! `rdma`: writes, reads and sends over reliable connections, timed by their completions.

mod bandwidth;
mod buffer;
mod end;
mod latency;
mod pump;

use std::sync::Arc;

use end::RdmaEnd;
pub(super) use pump::{Pump, Work};

use super::{Context, Result};
use crate::catalog::Measure;
use crate::catalog::rdma::Rdma;
use crate::hardware::sys::verbs::{Port, Verbs};
use crate::model::Reading;

/// Opens the node's NIC `index`.
pub(super) fn open(context: &mut Context, index: u32, gid_index: Option<u32>) -> Result<Arc<Port>> {
    let nic =
        context.node.nics.get(index as usize).ok_or_else(|| format!("there is no nic{index}"))?;
    let verbs = Verbs::load()?;
    context.team.loaded(&verbs.library);
    Ok(Port::open(verbs, nic, gid_index)?)
}

pub(super) fn measure(context: &mut Context) -> Result<Reading> {
    let rdma = Rdma::read(&context.task.params)?;
    let nic = context.task.own.binding.nic.ok_or("the rank has no NIC")?;
    let port = open(context, nic, rdma.gid_index.map(|index| index.0))?;
    let (mut end, details) = RdmaEnd::connect(context, &rdma, port)?;
    let mut reading = match rdma.measure {
        Measure::Bandwidth => bandwidth::measure(context, &mut end, &rdma)?,
        Measure::Latency => latency::measure(context, &mut end, rdma.op)?,
    };
    details.iter().for_each(|(name, value)| reading.details.set(name.clone(), value.clone()));
    Ok(reading)
}
