//! The lines by which NCCL, RCCL, their plugins, UCX, MPI, perftest and benchplan's own engines
//! give away a cause in the network.

use super::circumstances::Circumstance::*;
use super::signature::{Signature, sign};
use crate::model::Code::*;

const RETRIES_EXCEEDED: &[&[&str]] = &[&[
    "with error 12",
    "with status=12",
    "retry_exc_err(12)",
    "failed status 12",
    "status number 12",
    "transport retry count",
]];

/// A queue pair could not be pointed at its peer.
const NO_PATH: &[&[&str]] = &[
    &["ibv_modify_qp", "to modify qp", "ibv_create_ah"],
    &["rtr", "network is unreachable", "no data available", "timed out", "no such device"],
    &["failed"],
];

const REGISTRATION: &[&str] = &["ibv_reg_mr", "couldn't allocate mr", "couldn't register mr"];
const CANNOT_REGISTER: &str = "the NIC could not register GPU memory";
const CANNOT_PIN: &str = "the NIC could not pin memory, likely for the limit on locked memory";
const REDIRECTED: &str =
    "the NIC could not reach GPU memory, likely because ACS redirects its traffic";
const WRONG_GID: &str = "a RoCE peer never answered, likely for a wrong GID index";

pub const CAUSES: &[Signature] = &[
    sign(
        MemlockLimit,
        &[&["please set max locked memory", "rlimit_memlock is", "memlock limits are set too low"]],
        "the limit on locked memory is too low",
    ),
    sign(
        NoGpudirect,
        &[&["gpu memory cannot be registered", "couldn't enable gpudirect rdma", "peermem is not supported"]],
        "the NIC cannot reach GPU memory",
    ),
    sign(NoGpudirect, &[&["ibv_reg_dmabuf_mr"], &["failed"]], CANNOT_REGISTER).only_if(&[Failure]),
    sign(NoGpudirect, &[&["unable to register memory (type = 2)"]], CANNOT_REGISTER),
    sign(
        NoGpudirect,
        &[&["failed to register address"], &["(cuda)", "(rocm)", "mem_type bit 0x2 ", "mem_type bit 0x8 "], &["error"]],
        CANNOT_REGISTER,
    ),
    sign(NoGpudirect, &[REGISTRATION, &["failed", "couldn't"]], CANNOT_REGISTER).only_if(&[GpuMemory]),
    sign(NoGpudirect, &[&["ibv_reg_mr"], &["bad address"]], "the NIC likely could not register GPU memory")
        .only_if(&[Gpudirect]),
    sign(
        MemlockLimit,
        &[&["ibv_reg_mr", "ibv_create_cq", "ibv_create_qp"], &["cannot allocate memory"]],
        CANNOT_PIN,
    ),
    sign(MemlockLimit, &[&["couldn't allocate mr with error=12"]], CANNOT_PIN),
    sign(MemlockLimit, &[&["couldn't allocate mr"]], CANNOT_PIN).except(&["with error="]),
    sign(MemlockLimit, &[&["unable to register memory (type = 1)"], &["cannot allocate memory"]], CANNOT_PIN),
    sign(
        AcsEnabled,
        &[&["with error 4", "with status=4", "loc_prot_err(4)"], &["vendor err 81", "vendor_err=81"]],
        REDIRECTED,
    ),
    sign(AcsEnabled, &[&["failed status 4", "local protection"], &["syndrom 0x51", "vend 0x51"]], REDIRECTED)
        .only_if(&[GpuMemory]),
    sign(
        GidIndex,
        &[&["has no gid at index", "has no roce v2 gid", "failed to query gid", "unable to read gid"]],
        "the port has no such GID",
    ),
    sign(
        NicDown,
        &[
            &["state is down", "is not active", ": port error", "ibv_event_port_err", "state changed to down"],
            &["port number", "port ", "ibv_"],
        ],
        "an RDMA port is down, or went down",
    ),
    sign(NicDown, &[&["local catastrophic error", "ibv_event_device_fatal"], &["event"]], "a NIC failed as a whole")
        .with_fix("read the kernel log for the NIC's own report, and reset it; update its firmware, or replace it if this returns"),
    sign(NicDegraded, &[&["port module event[error]"]], "a NIC reports a fault in its cable or transceiver"),
    // A port that went down, or a process that died, explains a peer's silence.
    sign(NicDegraded, RETRIES_EXCEEDED, "a peer stopped answering: likely a bad link, or it ended first")
        .only_if(&[DataFlowed])
        .unless(&[NicFault, Signal]),
    sign(NicDown, RETRIES_EXCEEDED, "an InfiniBand peer never answered: likely a port is down, or on another fabric")
        .only_if(&[InfiniBand, ShowsStart])
        .unless(&[Roce, Signal]),
    sign(GidIndex, RETRIES_EXCEEDED, WRONG_GID).only_if(&[LinkLocalGid]).unless(&[InfiniBand, NicFault, Signal]),
    sign(GidIndex, RETRIES_EXCEEDED, WRONG_GID)
        .only_if(&[Roce, ShowsStart])
        .unless(&[InfiniBand, RoutableGid, NicFault, Signal]),
    sign(PeerUnreachable, RETRIES_EXCEEDED, "an RDMA peer did not answer, and the log does not show why")
        .unless(&[NicFault, Signal]),
    sign(GidIndex, NO_PATH, WRONG_GID).only_if(&[LinkLocalGid]).unless(&[InfiniBand, NicFault]),
    sign(GidIndex, NO_PATH, WRONG_GID).only_if(&[Roce, ShowsStart]).unless(&[RoutableGid, NicFault]),
    sign(GidIndex, NO_PATH, WRONG_GID).except(&["timed out"]).unless(&[InfiniBand, RoutableGid, NicFault]),
    sign(PeerUnreachable, NO_PATH, "an RDMA port found no route to its peer").unless(&[NicFault]),
    sign(
        PeerUnreachable,
        &[&["unresponsive receiver", "unreachable remote", "destination unreachable"], &["net/ofi", "efa"]],
        "an EFA peer did not answer",
    )
    .unless(&[Signal])
    .with_fix("see whether the peer ended first; if it never answered, let the security group pass all traffic to and from itself"),
    sign(
        WrongInterface,
        &[
            &["172.17.0.1", "192.168.122.1", "docker0", "virbr0"],
            &["connect"],
            &["fail", "cannot", "refused", "unable", "timed out", "no route"],
        ],
        "a rank tried to reach another at the address of a bridge that ends at its own host",
    ),
    sign(
        WrongInterface,
        &[&["no route to host", "network is unreachable"], &["connect"], &["ccl warn", "ucx ", "btl_tcp"]],
        "a rank cannot reach the address that another gave it: likely one of the wrong interface, or behind a firewall",
    )
    .unless(&[DataFlowed]),
    sign(
        WrongInterface,
        &[&["no socket interface found", "no usable listening interface", "net/socket : no interface found", "has no ip address"]],
        "there is no IP interface to meet over",
    ),
    sign(
        WrongInterface,
        &[&["connect incompatible devices", "device is incompatible with the local"]],
        "NCCL paired an InfiniBand port with a RoCE port",
    )
    .with_fix("name the ports of one kind in NCCL_IB_HCA"),
    sign(
        NodeDrift,
        &[&["detected mixed local"], &["device counts"], &["warn"]],
        "the ranks see different numbers of NICs",
    ),
    sign(
        LibraryMismatch,
        &[&["warn error: network ", "warn failed to initialize any net plugin"], &["not found", "any net plugin"]],
        "NCCL has no network by the name in NCCL_NET: likely its plugin is not on the library path, or found no NIC",
    )
    .with_fix("put the plugin and its libraries in LD_LIBRARY_PATH on every node, or unset NCCL_NET; NCCL_DEBUG=INFO shows why it did not load"),
];
