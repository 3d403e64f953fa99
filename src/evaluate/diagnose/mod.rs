//! From evidence to findings. Pure, so a stored run gives the same findings anywhere.
//!
//! Each rule about one job is a plain function, listed once in `RULES`. `node` has the rules about
//! machines, and `log` those about what programs print.

mod devices;
mod dips;
mod ending;
mod figures;
pub mod log;
pub mod node;
mod other_run;
mod placement;
mod printed;
pub mod soak;
#[cfg(test)]
mod tests;
mod xid;

pub use devices::{is_damaged, is_grave};
pub use dips::mark_dips;
pub use ending::{describe, describe_mismatch};
pub use figures::{below_expected, explain_limit};

use crate::model::{
    Code, EngineError, EngineErrorKind, Finding, Job, JudgedLimit, Measurement, Metrics, Node,
    Observed, Rank, Rate, RunRecord,
};

/// All that is known of one job.
pub struct Evidence<'a> {
    pub record: &'a RunRecord,
    pub job: &'a Job,
    pub attempts: &'a [Measurement],
    /// For each metric, the median attempt.
    pub metrics: &'a Metrics,
    pub peak: Option<Rate>,
    pub limits: &'a [JudgedLimit],
}

const RULES: &[fn(&Evidence) -> Option<Finding>] = &[
    ending::data_mismatch,
    devices::ecc_errors,
    devices::xid,
    ending::crashed,
    ending::hung,
    devices::mig_instance,
    figures::cache_resident,
    figures::above_peak,
    figures::single_rank,
    printed::socket_fallback,
    figures::shared_gpu,
    devices::gpu_busy,
    other_run::other_run,
    devices::throttled,
    devices::pcie_degraded,
    devices::nvlink_errors,
    devices::nic_down,
    devices::nic_degraded,
    placement::numa_remote,
    printed::no_gpudirect,
    printed::other_nccl,
    figures::noisy,
    figures::marginal,
];

/// One finding at most for each code.
pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let mut found: Vec<Finding> = RULES.iter().filter_map(|rule| rule(evidence)).collect();
    for finding in printed::errors(evidence) {
        if found.iter().all(|known| known.code != finding.code) {
            found.push(finding);
        }
    }
    found
}

fn finding(code: Code, message: String, fix: &str) -> Option<Finding> {
    Some(Finding::new(code, message, fix))
}

/// A finding whose next step is the usual one for its code.
fn usual(code: Code, message: impl Into<String>) -> Finding {
    Finding::new(code, message, next_step(code))
}

/// What to do about a code, where the evidence suggests nothing more exact.
pub fn next_step(code: Code) -> &'static str {
    use Code::*;
    match code {
        DataMismatch => {
            "take the part out of service; check its ECC counters and the kernel log, then rerun the job alone"
        }
        Crashed => {
            "read the log of the rank that ended first, and check that the libraries loaded are the ones meant"
        }
        Hung => {
            "find the rank that never arrived, with NCCL_DEBUG=INFO; if the job is only slow, allow it more time"
        }
        CacheResident => "raise `size`, or leave it at auto",
        AbovePeak => {
            "likely a cache served the data: raise `size`; or correct the peak that `expect` states"
        }
        SingleRank => {
            "start two ranks or more, with the mpirun of the MPI that the program was built against"
        }
        SocketFallback => {
            "check that the ports are active and libibverbs is installed, and that NCCL_IB_DISABLE, NCCL_NET and NCCL_IB_HCA leave them in"
        }
        SharedGpu => "for link speed, run one rank on each of several GPUs",
        GpuBusy => {
            "find the process with nvidia-smi, on the host if this is a container; stop it and run again"
        }
        Noisy => "stop other work on the node, or raise `budget`",
        Marginal => "sample for longer with `duration`, or leave the limit more room",
        Dip => {
            "run it again: if the dip stays at one size, try another algorithm or protocol there; if it moves, look for other work or throttling"
        }
        NumaRemote => "bind the rank and its memory to the device's NUMA node",
        PcieDegraded => "reseat the card, and check its riser and the slot's settings",
        NvlinkDown => {
            "see `nvidia-smi nvlink --status`, and reset the GPUs; if the link stays bad, reseat or replace the board"
        }
        NicDown => {
            "check the cable, the switch port and the subnet manager; leave a port that is not meant to work out with `nics.exclude`"
        }
        NicDegraded => "clean or replace the cable, and try another switch port",
        Throttled => "check the cooling and the power supplies",
        EccErrors => "reset the GPU; replace it if the errors return or a row remap has failed",
        Xid => {
            "look the number up in NVIDIA's Xid catalog, and read the kernel log; reset the GPU, and replace it if the Xid returns"
        }
        AcsEnabled => {
            "on bare metal, turn ACS off in the BIOS or with setpci; a virtual machine needs it on, with ATS"
        }
        IommuEnabled => "boot with iommu=pt, or turn the IOMMU off",
        NoGpudirect => {
            "load nvidia-peermem, or use the open kernel module and Linux 5.12 for dma-buf; use NCCL 2.23 or later"
        }
        FabricManager => {
            "start nvidia-fabricmanager, at the driver's version; if it was restarted, reset the GPUs"
        }
        MemlockLimit => {
            "make `ulimit -l` unlimited where the job runs: limits.conf, LimitMEMLOCK of slurmd or sshd, or docker's --ulimit memlock=-1"
        }
        GidIndex => {
            "use the index of the port's RoCE v2 GID (`benchplan topo --format json` lists them); if it is right, look for a filter on the switch"
        }
        ShmTooSmall => {
            "enlarge /dev/shm: docker's --shm-size=1g, or a memory-backed emptyDir in Kubernetes"
        }
        WrongInterface => {
            "name an interface that all nodes reach: NCCL_SOCKET_IFNAME, Open MPI's btl_tcp_if_include, or the tcp engine's `interface`"
        }
        DuplicateGpu => {
            "give each rank a GPU of its own; to share one on purpose, use `ranks_per_gpu`"
        }
        DriverMismatch => {
            "use a driver as new as the CUDA that the program needs, with libraries and kernel module of one version; reboot after an upgrade"
        }
        LibraryMismatch => {
            "put the folder of the copy that you mean first in LD_LIBRARY_PATH and export it to every rank; for benchplan's NCCL, set BENCHPLAN_NCCL_LIBRARY"
        }
        NodeDrift => "make the odd node like the others",
        SlowNode => "take the node out of service, and run `benchplan doctor` on it",
        SlowLink => "check the part's cable and switch port",
        Laggard => {
            "run the part alone, and compare its clocks, link and temperature with its siblings'"
        }
        BelowExpected => "compare it with the figure's source; to fail on it, add it to `fail_on`",
        OtherRun => "wait for the other run to end, and run again",
        GpuMissing => {
            "look for the GPU's bus id in the kernel log, and power-cycle the node; if it stays away, reseat or replace it"
        }
        MigEnabled => "turn MIG off with `nvidia-smi -mig 0` to test the whole GPU",
    }
}

impl<'a> Evidence<'a> {
    fn error(&self, kind: EngineErrorKind) -> Option<(&'a Measurement, &'a EngineError)> {
        self.attempts.iter().find_map(|attempt| {
            Some((attempt, attempt.error.as_ref().filter(|error| error.kind == kind)?))
        })
    }

    fn was_measured(&self) -> bool {
        !self.metrics.is_empty()
    }

    fn missed_a_limit(&self) -> bool {
        self.limits.iter().any(|limit| limit.fails())
    }

    /// A rank and its node.
    fn rank(&self, at: usize) -> Option<(&'a Rank, &'a Node)> {
        let rank = self.job.ranks.get(at)?;
        Some((rank, self.record.inventory.nodes.get(rank.binding.node as usize)?))
    }

    /// What was seen around each rank, in every attempt.
    fn observed(&self) -> impl Iterator<Item = (&'a Rank, &'a Node, &'a Observed)> {
        let all = self.attempts.iter().flat_map(|attempt| attempt.observed.iter().enumerate());
        all.filter_map(|(at, seen)| self.rank(at).map(|(rank, node)| (rank, node, seen)))
    }

    /// Each rank, by number, with its node.
    fn ranks(&self) -> impl Iterator<Item = (usize, &'a Rank, &'a Node)> {
        (0..self.job.ranks.len())
            .filter_map(|at| self.rank(at).map(|(rank, node)| (at, rank, node)))
    }
}

fn spans_nodes(job: &Job) -> bool {
    job.ranks.iter().any(|rank| rank.binding.node != job.ranks[0].binding.node)
}

/// Whether all of a job's bytes stay in GPU memory or on NVLinks.
fn stays_on_gpus(job: &Job) -> bool {
    use crate::model::Medium::{GpuMemory, Nvlink};
    let legs = &job.route.legs;
    !legs.is_empty() && legs.iter().all(|leg| matches!(leg.medium, GpuMemory | Nvlink))
}
