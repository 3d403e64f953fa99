//! What the rest of a log shows, which decides between the causes that one error can have.

use std::sync::LazyLock;

use regex::RegexSet;

use super::failures::{FailureKind, failure, is_warning};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Circumstance {
    /// The buffer under test is on a GPU.
    GpuMemory,
    /// NCCL sends straight from GPU memory.
    Gpudirect,
    InfiniBand,
    Roce,
    /// The port's address is one that routers pass.
    RoutableGid,
    LinkLocalGid,
    /// The log begins with the job, so it would show results if there had been any.
    ShowsStart,
    /// Data had crossed the network already.
    DataFlowed,
    /// A port or a whole NIC went down.
    NicFault,
    /// The kernel refused a shared-memory segment, and not for lack of room.
    ShmRefused,
    /// A process was killed or crashed.
    Signal,
    /// Something failed.
    Failure,
}

use Circumstance::*;

const PATTERNS: [(Circumstance, &str); 10] = [
    (
        GpuMemory,
        "allocated GPU buffer|initializing CUDA|--use_(cuda|rocm)|Use ROCm memory +: ON\
         |Using ROCm Device|mem_type bit 0x(2|8) |\\((cuda|rocm)\\) length|register memory \\(type = 2\\)",
    ),
    (Gpudirect, "/GDRDMA"),
    (InfiniBand, r":[0-9]/IB([ /]|$)|Link type +: IB"),
    (Roce, r":[0-9]/RoCE|Link type +: Ethernet|localGid "),
    (
        RoutableGid,
        r"local ?(Gid|GID) (::ffff:|f[cd][0-9a-f]{2}:|2[0-9a-f]{3}:)|GID: (00:){10}255:255:|from GID index [0-9]+ \([0-9.]+, RoCE v2",
    ),
    (LinkLocalGid, r"local ?(Gid|GID) fe80:|GID: 254:128:"),
    (ShowsStart, r"NET/IB : Using |Link type +: "),
    // A row of nccl-tests, of perftest or of OSU, perftest's count of completions, or a training step.
    (
        DataFlowed,
        "(^|[: ])[0-9]+ +[0-9]+ +[a-z][a-z0-9_]+ .*[0-9]\\.[0-9]{2} +[0-9]+\\.[0-9]{2} \
         |(^|[:\\]] ?)[0-9]+[ \t]+([0-9]+[ \t]+)?([0-9]+\\.[0-9]+[ \t]*)+$\
         |ccnt=[1-9]|[ '\"]loss['\":= ]+[0-9]",
    ),
    (
        NicFault,
        r"event ?.*: (port error|local catastrophic error)|IBV_EVENT_PORT_ERR|port [0-9]+ state changed to DOWN",
    ),
    (
        ShmRefused,
        "(shm|shared memory).*(Permission denied|Read-only file system|No such file|File exists\
         |Too many open files|Operation not (permitted|supported)|Invalid argument|not implemented)",
    ),
];

/// What one line shows.
pub fn shown_by(line: &str) -> impl Iterator<Item = Circumstance> + use<> {
    static ALL: LazyLock<RegexSet> =
        LazyLock::new(|| RegexSet::new(PATTERNS.map(|(_, pattern)| pattern)).unwrap());
    let matching = ALL.is_match(line).then(|| ALL.matches(line)).into_iter().flatten();
    let ending: &[Circumstance] = match failure(line) {
        Some(FailureKind::Signal) => &[Signal, Failure],
        Some(_) => &[Failure],
        None if is_warning(line) => &[Failure],
        None => &[],
    };
    matching.map(|at| PATTERNS[at].0).chain(ending.iter().copied())
}
