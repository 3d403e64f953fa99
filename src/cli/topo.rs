//! `topo`: what the machines hold, and how it is joined.

use std::path::{Path, PathBuf};

use super::hosts::HostArgs;
use super::{PASSED, UNMEASURED, print};
use crate::hardware::topology::saved;
use crate::model::Inventory;
use crate::plan::Origin;
use crate::report::topo;
use crate::run::{self, Failure};

#[derive(clap::Args)]
pub struct TopoArgs {
    /// Read a saved topology: benchplan's JSON, NCCL or hwloc XML, or `nvidia-smi topo -m` text
    #[arg(long, value_name = "FILE", conflicts_with = "HostArgs")]
    from: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: TopoFormat,
    #[command(flatten)]
    hosts: HostArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum TopoFormat {
    #[default]
    Tree,
    /// As `nvidia-smi topo -m`
    Matrix,
    /// For Graphviz
    Dot,
    Json,
}

/// The inventory in `file`, or else that of the machines.
pub fn inventory(file: Option<&Path>, hosts: &HostArgs) -> Result<Inventory, Failure> {
    let Some(path) = file else { return run::survey(&hosts.cluster()?) };
    let source = Origin::Disk(path.into()).read().map_err(Failure::invalid)?;
    saved::read(&source.text).map_err(|why| Failure::invalid(format!("{}: {why}", path.display())))
}

pub fn main(TopoArgs { from, format, hosts }: TopoArgs) -> Result<u8, Failure> {
    let inventory = inventory(from.as_deref(), &hosts)?;
    print(|out| match format {
        TopoFormat::Tree => topo::tree(&inventory, out),
        TopoFormat::Matrix => topo::matrix(&inventory, out),
        TopoFormat::Dot => topo::dot(&inventory, out),
        TopoFormat::Json => topo::json(&inventory, out),
    })?;
    let all_answered =
        inventory.nodes.iter().all(|node| node.fault.is_none() && node.gpu_fault.is_none());
    Ok(if all_answered || from.is_some() { PASSED } else { UNMEASURED })
}
