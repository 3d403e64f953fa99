//! The lines by which NCCL, CUDA, MPI, perftest, the kernel and benchplan's engines give a cause away.
//!
//! Only the stable part of each is here, in lower case: file names, line numbers and the rest of
//! the wording change between releases.

use crate::model::Code::{self, *};

pub struct Signature {
    pub code: Code,
    /// The line holds one text of every group.
    needs: &'static [&'static [&'static str]],
    pub says: &'static str,
}

impl Signature {
    pub fn matches(&self, lower_case: &str) -> bool {
        self.needs.iter().all(|group| group.iter().any(|text| holds(lower_case, text)))
    }
}

/// A text that ends in a digit does not match the start of a longer number.
fn holds(line: &str, text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    line.contains(text)
        && (!text.ends_with(is_digit)
            || line
                .match_indices(text)
                .any(|(at, _)| !line[at + text.len()..].starts_with(is_digit)))
}

const fn sign(
    code: Code,
    needs: &'static [&'static [&'static str]],
    says: &'static str,
) -> Signature {
    Signature { code, needs, says }
}

const RETRIES_EXCEEDED: &[&str] = &[
    "with error 12",
    "with status=12",
    "retry_exc_err(12)",
    "failed status 12",
    "status number 12",
    "transport retry count",
];

/// Retries that ran out mean something else on InfiniBand, or once data has flowed.
pub const NO_ANSWER: &str = "a RoCE peer never answered, likely for a wrong GID index";

/// Why a job went wrong. For each code, the first that matches is told.
pub const CAUSES: &[Signature] = &[
    sign(
        DuplicateGpu,
        &[&["duplicate gpu detected", "multiple ranks are using the same gpu"]],
        "two ranks took the same GPU",
    ),
    sign(
        MemlockLimit,
        &[
            &["ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "ibv_reg_dmabuf_mr"],
            &["cannot allocate memory"],
        ],
        "the NIC could not pin memory, likely for the limit on locked memory",
    ),
    sign(
        MemlockLimit,
        &[&["please set max locked memory", "rlimit_memlock is", "memlock limits are set too low"]],
        "the limit on locked memory is too low",
    ),
    sign(
        MemlockLimit,
        &[&["couldn't allocate mr"]],
        "the NIC could not pin memory, likely for the limit on locked memory",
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
    ),
    sign(
        AcsEnabled,
        &[
            &["with error 4", "with status=4", "loc_prot_err(4)"],
            &["vendor err 81", "vendor_err=81"],
        ],
        "the NIC could not reach GPU memory, likely because ACS redirects its traffic",
    ),
    sign(
        GidIndex,
        &[&[
            "has no gid at index",
            "has no roce v2 gid",
            "failed to query gid",
            "unable to read gid",
        ]],
        "the port has no such GID",
    ),
    sign(GidIndex, &[RETRIES_EXCEEDED], NO_ANSWER),
    sign(
        GidIndex,
        &[
            &["ibv_modify_qp", "to modify qp"],
            &["rtr", "network is unreachable", "no data available"],
            &["failed"],
        ],
        NO_ANSWER,
    ),
    sign(
        NicDown,
        &[
            &["port", "ibv_"],
            &["state is down", "is not active", "event : port error", "ibv_event_port_err"],
        ],
        "an RDMA port is down",
    ),
    sign(
        WrongInterface,
        &[
            &["connect"],
            &["172.17.0.1", "192.168.122.1", "docker0", "virbr0"],
            &["fail", "cannot", "refused", "unable", "timed out", "no route"],
        ],
        "a rank tried to reach another at the address of a bridge that ends at its own host",
    ),
    sign(
        WrongInterface,
        &[&[
            "no socket interface found",
            "no usable listening interface",
            "net/socket : no interface found",
            "has no ip address",
        ]],
        "there is no IP interface to meet over",
    ),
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
    ),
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
    sign(NoGpudirect, &[&["gpu memory cannot be registered"]], "the NIC cannot reach GPU memory"),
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
];

/// How a program ended. benchplan knows that of its own jobs without their logs.
pub const ENDINGS: &[Signature] = &[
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
        Crashed,
        &[&[
            "segmentation fault",
            "bus error",
            "core dumped",
            "exited on signal",
            "process received signal",
            "caught signal",
            "illegal instruction",
            "(sigsegv)",
            "oom-kill",
            "oom_kill",
        ]],
        "a process was ended by a signal",
    ),
    sign(
        Hung,
        &[&[
            "collective operation timeout",
            "due to time limit",
            "test timeout",
            "time limit for job execution",
        ]],
        "the time ran out",
    ),
    sign(
        Crashed,
        &[&[
            "remote process exited",
            "connection closed by remote peer",
            "rte has lost communication",
        ]],
        "a rank lost its peer, which likely ended first; or the network failed",
    ),
    sign(
        SingleRank,
        &[&["requires exactly two processes", "requires at least two processes"]],
        "the test did not get its two ranks, likely because each was started alone",
    ),
];

/// A program gave up. This is told only where nothing says why.
pub const GAVE_UP: Signature = sign(
    Crashed,
    &[&[
        "test nccl failure",
        "test cuda failure",
        "unhandled system error",
        "unhandled cuda error",
        "mpi_abort was invoked",
        "application called mpi_abort",
        "exiting improperly",
        "returned a non-zero exit code",
        "a non-zero exit code. per user-direction",
        "exited with exit code",
        "bad termination of one",
        "completion with error",
    ]],
    "the program ended with an error whose cause is not known; NCCL_DEBUG=INFO may show it",
);
