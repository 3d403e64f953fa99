//! A node's driver and GPUs, before any job.

use super::{Concern, Outcome, Subject};
use crate::evaluate::diagnose::devices::{busy, count, slowed};
use crate::evaluate::diagnose::log::{Fabric, causes};
use crate::model::OtherGpuState::Hidden;
use crate::model::names::counted;
use crate::model::{Code, Endpoint, Gauges, GpuHealth, Node, counter, version_parts};

/// The kernels are PTX 8.2, which came with this CUDA.
const OLDEST_CUDA: [u32; 2] = [12, 2];
const NO_NVML: &str = "NVML did not answer";

/// The code of the known error, if any, that kept the GPUs from being listed.
fn fault_code(node: &Node) -> Option<Code> {
    let found = causes(node.gpu_fault.as_ref()?.message.lines(), Fabric::default());
    found.first().map(|finding| finding.code)
}

pub fn driver(&Subject { node, .. }: &Subject) -> Outcome {
    let module = node.health.kernel_driver.as_deref();
    let versions = || {
        let library =
            node.health.library("nvml").and_then(|nvml| nvml.chosen.as_ref()?.version.as_deref());
        module.zip(library).map_or(String::new(), |(module, library)| {
            format!(" (kernel module {module}, NVML {library})")
        })
    };
    if let Some(fault) = &node.gpu_fault {
        return match fault_code(node) {
            Some(Code::FabricManager) => Outcome::Absent,
            // The driver is sound, and the count of GPUs tells the cause.
            None if node.other_gpus.iter().flatten().any(|gpu| gpu.state != Hidden) => {
                Outcome::Absent
            }
            code => Outcome::wrong(
                code.unwrap_or(Code::DriverMismatch),
                fault.message.clone() + &versions(),
            ),
        };
    }
    if node.gpus.is_empty() {
        return Outcome::NotChecked("no NVIDIA GPU is visible".into());
    }
    if node.health.nvml_fault.as_ref().is_some_and(|fault| fault.contains("mismatch")) {
        let message = format!("NVML and the kernel module are of different versions{}", versions());
        return Outcome::wrong(Code::DriverMismatch, message);
    }
    let cuda = node.libraries.iter().find(|library| library.name == "cuda");
    let cuda = cuda.map_or("?", |library| &library.version);
    if version_parts(cuda).is_some_and(|parts| parts[..] < OLDEST_CUDA[..]) {
        let message =
            format!("the driver is for CUDA {cuda}, and benchplan needs CUDA 12.2 (driver 535)");
        return Outcome::wrong(Code::DriverMismatch, message);
    }
    Outcome::Fine(format!(
        "{}, for CUDA {cuda}",
        node.driver.as_deref().or(module).unwrap_or("loaded")
    ))
}

/// CUDA does not start on a board with NVSwitches until the fabric is set up.
pub fn fabric_manager(&Subject { node, .. }: &Subject) -> Outcome {
    let to_switches =
        node.gpus.iter().flat_map(|gpu| &gpu.nvlinks).any(|links| links.to_switches > 0);
    match &node.gpu_fault {
        Some(fault) if fault_code(node) == Some(Code::FabricManager) => Outcome::wrong(
            Code::FabricManager,
            format!("the fabric manager is likely not running: {}", fault.message),
        ),
        None if to_switches || !node.nvswitches.is_empty() && !node.gpus.is_empty() => {
            Outcome::Fine("CUDA starts, so the NVSwitch fabric is set up".into())
        }
        _ => Outcome::Absent,
    }
}

/// Asks `says` of each GPU that NVML answered for.
fn each_gpu(
    node: &Node,
    code: Code,
    fine: &str,
    says: impl Fn(&GpuHealth, &Gauges) -> Option<String>,
) -> Outcome {
    let read = || {
        (0..).zip(&node.health.gpus).filter_map(|(at, gpu)| Some((at, gpu, gpu.gauges.as_ref()?)))
    };
    let concerns = read().filter_map(|(at, gpu, gauges)| {
        Some(Concern::at(Endpoint::Gpu(at), code, format!("gpu{at} {}", says(gpu, gauges)?)))
    });
    match Outcome::of(concerns, fine) {
        _ if node.gpus.is_empty() => Outcome::Absent,
        Outcome::Fine(_) if read().count() < node.gpus.len() => Outcome::NotChecked(NO_NVML.into()),
        outcome => outcome,
    }
}

pub fn processes(&Subject { node, .. }: &Subject) -> Outcome {
    each_gpu(node, Code::GpuBusy, "none", |_, gauges| Some(busy(gauges)? + " at the start"))
}

pub fn clocks(&Subject { node, .. }: &Subject) -> Outcome {
    each_gpu(node, Code::Throttled, "not held down by heat or power", |_, gauges| slowed(gauges))
}

pub fn memory(&Subject { node, .. }: &Subject) -> Outcome {
    let outcome =
        each_gpu(node, Code::EccErrors, "no uncorrectable error, no row remap due", |gpu, _| {
            let has = |name: &str| count(&gpu.counters, name) as usize;
            match (
                has(counter::REMAP_FAILED),
                has(counter::ECC_UNCORRECTED),
                has(counter::REMAP_PENDING),
            ) {
                (1.., ..) => Some("has failed to remap a memory row".into()),
                (_, errors @ 1.., _) => Some(format!(
                    "has had {} since its last reset",
                    counted(errors, "uncorrectable memory error")
                )),
                (.., 1..) => Some("waits for a reset to remap a memory row".into()),
                _ => None,
            }
        });
    let has_ecc = |gpu: &GpuHealth| gpu.counters.contains_key(counter::ECC_UNCORRECTED);
    match outcome {
        Outcome::Fine(_) if !node.health.gpus.iter().all(has_ecc) => {
            Outcome::NotChecked("ECC is off or not offered".into())
        }
        outcome => outcome,
    }
}
