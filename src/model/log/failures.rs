//! The lines by which a tool, a library, a launcher or a scheduler says that a program failed.
//!
//! This is the only such list, so `doctor --log` and `report` agree on whether a log shows a failure.

use super::patterns::pattern;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Signal,
    Timeout,
    /// The program gave up, or never started.
    Error,
}

/// How a line says that a program ended. It may still have a launcher's prefix.
pub fn failure(line: &str) -> Option<FailureKind> {
    let signal = pattern!(
        "[Ss]egmentation fault|core dumped|[Bb]us error|[Ii]llegal instruction|exited on signal\
         |Process received signal|Caught signal|terminate called|Memory access fault|\\(SIGSEGV\\)\
         |(^|>: ?|[0-9]: |\\] )(Aborted|Killed|Terminated)$\
         |: line [0-9]+: +[0-9]+ (Aborted|Killed|Terminated)\
         |oom[-_]kill( event|:)|Out of memory: Kill"
    );
    let timeout = pattern!(
        "Test timeout|[Cc]ollective operation timeout|DUE TO TIME LIMIT\
         |time limit for job execution|TERM_RUNLIMIT|job killed: walltime"
    );
    let library = pattern!(
        "Test (NCCL |CUDA |HIP )?failure|unhandled (system|cuda) error|remote process exited\
         |nccl(System|Internal|Remote|UnhandledCuda)Error:\
         |(^|>: ?|[0-9]: |\\] )(\\[?CUDA_ERROR_|GPUassert)\
         |MPI_ABORT was invoked|application called MPI_Abort|Abort\\([0-9]+\\) (on node|\\(rank)\
         |Fatal error in P?MPI|An error occurred in MPI\
         |Transport retry count exceeded|RETRY EXCEEDED ERROR\
         |NET/OFI .*completed with error|NET/IB\\S* ?: ?Got completion"
    );
    let tool = pattern!(
        "Completion with error|Failed to complete run_iter|Failed status [0-9]+: wr_id\
         |Couldn't (create IB resources|allocate MR|get context for the device|connect to \\S+:[0-9])\
         |Failed to exchange (data|date) between server and clients\
         |Unable to (create QP|init the socket connection|Connect the HCA|perform rdma_)\
         |Unable to find the Infiniband/RoCE device\
         |Couldn't init (CUDA|a GPU test)|Failure during compute|No clients are alive\
         |Error: (Unable to complete diagnostic|Diagnostic c(ould not|an only) be)"
    );
    let launcher = pattern!(
        "BAD TERMINATION|non-zero (exit code|status)|exiting improperly|not enough slots\
         |(?i-u:exited|terminated) with (exit )?(code|status) [1-9]\
         |(ORTE|PRTE) (has lost communication|was unable to reliably start)\
         |(mpirun|mpiexec|prterun) was unable to (find|launch|start)\
         |(^| )srun: error: .* tasks? [0-9]|CANCELLED AT|Job step aborted|Unable to create step\
         |PBS: job killed|TERM_MEMLIMIT|job\\.exception|ChildFailedError\
         |pdsh@.*(command|connect) timeout|clush: .*command timeout\
         |ssh: (connect to host|Could not resolve hostname)\
         |error while loading shared libraries|symbol lookup error|execve\\(\\): "
    );
    if signal.is_match(line) {
        Some(FailureKind::Signal)
    } else if timeout.is_match(line) {
        Some(FailureKind::Timeout)
    } else {
        [library, tool, launcher]
            .iter()
            .any(|list| list.is_match(line))
            .then_some(FailureKind::Error)
    }
}

/// Whether a line says only that the other end went away.
pub fn is_lost_peer(line: &str) -> bool {
    pattern!(
        "(?i-u)remote process exited|connection (closed|reset) by (remote )?peer\
         |rte has lost communication|invalid receiver queue pair|invalid remote queue pair\
         |failed to exchange dat[ae] between server and clients"
    )
    .is_match(line)
}

/// Whether a library warns of an error. Libraries survive some, so this alone is no failure.
pub fn is_warning(line: &str) -> bool {
    let is_marked = pattern!(r"[NR]CCL WARN |UCX +ERROR ").is_match(line);
    is_marked
        && pattern!(
            "(?i-u)fail|error|fatal|couldn't|could not|unable|cannot|mismatch|truncated|timed out\
             |closed|invalid|wrong|not found|got completion"
        )
        .is_match(line)
        // Features that are optional, and plugins that give way to NCCL's own networks.
        && !pattern!(
            "MSCCL|Failed to open libibverbs|Failed to load ROCr|Could not (read|open) .*node\
             |NET/OFI .*(nitialization failed|Failed to initialize|Couldn't find any|GDRCopy)\
             |Accept failed Resource temporarily unavailable|non-fatal async event"
        )
        .is_match(line)
}

/// Whether a line is the last of a table of nccl-tests.
pub fn is_footer(line: &str) -> bool {
    line.contains("Out of bounds values") || line.contains("Avg bus bandwidth")
}
