//! The lines by which NCCL, RCCL, CUDA, DCGM, the kernel and benchplan's own engines give away a
//! cause within one node.

use super::circumstances::Circumstance::*;
use super::signature::{Signature, sign};
use crate::model::Code::*;

pub const CAUSES: &[Signature] = &[
    sign(
        DuplicateGpu,
        &[&["duplicate gpu detected", "multiple ranks are using the same gpu"]],
        "two ranks took the same GPU",
    ),
    sign(
        ShmTooSmall,
        &[
            &["no space left on device"],
            &["shared memory", "/dev/shm", "posix_fallocate", "shm.h", "shmutils"],
        ],
        "/dev/shm is full",
    ),
    sign(
        ShmTooSmall,
        &[&["error while creating shared memory segment", "warn error: failed to extend /dev/shm"]],
        "NCCL could not make a shared-memory segment, likely because /dev/shm is full",
    )
    .unless(&[ShmRefused]),
    sign(
        FabricManager,
        &[&["check the imex"]],
        "NVLink between nodes is there, but IMEX does not let the job use it",
    )
    .with_fix("run nvidia-imex on every node (see `nvidia-imex-ctl -N`), and give the job a channel in /dev/nvidia-caps-imex-channels"),
    sign(
        FabricManager,
        &[&[
            "system not yet initialized",
            "cuda error 802",
            "cuda failure 802",
            "system_not_ready",
            "cudaerrorsystemnotready",
        ]],
        "CUDA waits for the NVSwitch fabric, so the fabric manager is likely not running",
    ),
    sign(
        FabricManager,
        &[&["nvls.cc"], &["cuda failure", "failed to bind nvlink sharp"], &["warn"]],
        "NVLink SHARP could not be set up, likely because the fabric manager was restarted",
    ).except(&["out of memory"]),
    sign(
        DriverMismatch,
        &[&["driver version is insufficient", "cudaerrorinsufficientdriver"]],
        "the driver is older than the program's CUDA runtime needs",
    ),
    sign(
        DriverMismatch,
        &[&[
            "ptx was compiled with an unsupported toolchain",
            "unsupported_ptx_version",
            "unsupported ptx version",
            "unsupported .version",
        ]],
        "the driver is too old for the program's PTX",
    ),
    sign(
        DriverMismatch,
        &[&[
            "driver/library version mismatch",
            "nvrm: api mismatch",
            "unsupported display driver",
            "forward compatibility was attempted",
        ]],
        "the driver's libraries and its kernel module are of different versions",
    ),
    sign(
        DriverMismatch,
        &[&["driver is a stub library", "is the toolkit's stub"]],
        "the toolkit's stub of libcuda was loaded in place of the driver",
    ),
    sign(
        LibraryMismatch,
        &[&[
            "mismatched nccl version",
            "nccl version mismatch",
            "nccl library is too old",
            "is not nccl 2",
        ]],
        "an NCCL of another version was loaded",
    ),
    sign(
        LibraryMismatch,
        &[&[
            "undefined symbol: nccl",
            "undefined symbol: mpi_",
            "undefined symbol: ompi_",
            "undefined symbol: opal_",
        ]],
        "the library that was loaded is not the one that the program was built against",
    ),
    sign(
        LibraryMismatch,
        &[&[
            "error while loading shared libraries: libnccl",
            "error while loading shared libraries: libmpi",
        ]],
        "the loader does not find the library, likely because its path was set but not exported",
    ),
    sign(
        GpuBusy,
        &[&["busy or unavailable"]],
        "a GPU in exclusive mode is likely held by another process",
    ),
    sign(
        EccErrors,
        &[&["uncorrectable ecc error encountered", "cuda_error_ecc_uncorrectable"]],
        "a GPU has an uncorrectable memory error",
    ),
    sign(NvlinkDown, &[&["uncorrectable nvlink error"]], "an NVLink has an uncorrectable error"),
    sign(
        NvlinkDown,
        &[&["invalid access of peer gpu memory over nvlink", "cuda_error_contained"]],
        "an access to a peer over NVLink failed, through the hardware's fault or the program's",
    ),
    sign(
        IommuEnabled,
        &[&["dmar: [dma", "amd-vi: event logged"], &["fault"]],
        "the IOMMU refused a device's access to memory",
    ),
    // RCCL says so on many machines that work.
    sign(
        IommuEnabled,
        &[&["missing \"iommu=pt\""]],
        "the kernel was booted without iommu=pt, which is likely why RCCL failed",
    )
    .only_if(&[Failure]),
    sign(
        NvlinkDown,
        &[&["p2p is disabled between nvlink connected gpus"], &["warn"]],
        "two GPUs that NVLink joins cannot reach each other",
    ),
    sign(
        NvlinkDown,
        &[&["is currently down", "errors on gpu", "are up out of the expected"], &["nvlink"]],
        "an NVLink is down, or counts errors",
    ),
    sign(
        GpuMissing,
        &[&["fallen off the bus", "gpu is lost", "unable to determine the device handle for gpu"]],
        "a GPU fell off the PCI bus",
    )
    .except(&["nvrm: xid"]),
    sign(GpuMissing, &[&["rminitadapter failed"]], "the driver could not start a GPU"),
    sign(
        EccErrors,
        &[&["double-bit ecc error", "had uncorrectable memory errors", "row remappings are pending"], &["gpu"]],
        "a GPU has had uncorrectable memory errors",
    ),
    sign(
        Throttled,
        &[&["thermal violation", "clocks event for", "clocks are being throttled"], &["in gpu", "for gpu"]],
        "heat or power cut a GPU's clocks",
    ),
    sign(
        PcieDegraded,
        &[&["is running at pci link", "pcie replays per minute", "pcie bus error: severity=uncorrect"]],
        "a PCIe link is narrow or slow, or has errors",
    ),
];

/// What a test says of its own result. benchplan knows that of its own jobs without their logs.
pub const VERDICTS: &[Signature] = &[
    sign(
        DataMismatch,
        &[&["out of bounds values"], &["failed"]],
        "the test's own check found wrong data",
    ),
    sign(
        DataMismatch,
        &[&[
            "data validation error",
            "failed validation",
            "validation failed on",
            "invalid value when checking the pattern",
            "unexpected mismatch at index",
        ]],
        "the test's own check found wrong data",
    ),
    sign(
        SingleRank,
        &[&["requires exactly two processes", "requires at least two processes"]],
        "the test did not get its two ranks, likely because each was started alone",
    ),
];
