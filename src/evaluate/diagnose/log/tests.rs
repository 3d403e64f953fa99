//! Each signature on a line in the words of the program that prints it, beside a line that is
//! nearly the same and harmless. The lines are model-labelled.

use proptest::prelude::*;

use super::*;
use crate::model::log::relevant_lines;

fn codes(log: &str) -> Vec<&'static str> {
    explain(log).iter().map(|finding| finding.code.name()).collect()
}

const RANK_0: &str = "#  Rank  0 Group  0 Pid 7 on node01 device  0 [0000:52:00] NVIDIA H200";
const RANK_1: &str = "#  Rank  1 Group  0 Pid 8 on node01 device  1 [0000:53:00] NVIDIA H200";
const NO_REPLY: &str = "NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4711> with error 12, opcode 0, len 0, vendor err 129";

/// A code, a log that shows it in its last line, and a near miss.
const CASES: &[(&str, &str, &str)] = &[
    (
        "data-mismatch",
        "#wrong\n 8 2 float sum -1 4.9 2.33 4.00 512 4.9 2.33 4.00 0",
        "#wrong\n 8 2 float sum -1 4.9 2.33 4.00 0 4.9 2.33 4.00 N/A",
    ),
    ("crashed", "PRTE has lost communication with a remote daemon.", "PRTE has started"),
    (
        "crashed",
        "application called MPI_Abort(MPI_COMM_WORLD, 1) - process 0",
        "application called MPI_Finalize",
    ),
    ("data-mismatch", "# Out of bounds values : 4 FAILED", "# Out of bounds values : 0 OK"),
    (
        "crashed",
        "mpirun noticed that process rank 3 exited on signal 11",
        "signal handlers installed",
    ),
    (
        "crashed",
        "n1: Test CUDA failure common.cu:90 'unknown error'",
        "# Collective test concluded",
    ),
    ("hung", "# nThread 1 nGpus 8\n# Using devices", "# nThread 1\n# Avg bus bandwidth    : 3.1"),
    ("hung", "slurmstepd: error: *** JOB 7 CANCELLED DUE TO TIME LIMIT ***", "TimeLimit=00:30:00"),
    ("single-rank", RANK_0, RANK_1),
    (
        "socket-fallback",
        "a:1:2 [0] NCCL INFO Bootstrap : Using eth0\nb:1:2 [0] NCCL INFO Using network Socket",
        "a:1:2 [0] NCCL INFO Using network Socket\na:3:4 [1] NCCL INFO Using network Socket",
    ),
    (
        "socket-fallback",
        "NCCL INFO comm 0x1 rank 0 nRanks 16 nNodes 2\nNCCL INFO Using network Socket",
        "NCCL INFO NET/Socket : Using [0]lo:127.0.0.1<0>\nnNodes 2\nNCCL INFO Using network Socket",
    ),
    ("gpu-busy", "CUDA-capable device(s) is/are busy or unavailable", "port 18515 is busy"),
    (
        "numa-remote",
        "#bytes #iterations BW peak[MB/sec]\n 65536  1000  10393.20  6446.26  0.103140",
        "#bytes #iterations BW peak[MB/sec]\n 64  1000  393.20  146.26  2.103140",
    ),
    (
        "nvlink-down",
        "Cuda failure 'Invalid access of peer GPU memory over nvlink'",
        "peer GPU memory",
    ),
    ("nvlink-down", "Cuda failure 'uncorrectable NVLink error detected'", "NVLink errors: 0"),
    ("nic-down", " Port number 1 state is Down", " Port number 1 state is Active"),
    (
        "ecc-errors",
        "Cuda failure 'uncorrectable ECC error encountered'",
        "Uncorrectable ECC errors: 0",
    ),
    ("xid", "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.", "NVRM: loading"),
    (
        "acs-enabled",
        "NCCL WARN NET/IB : Got completion with error 4, opcode 0, len 0, vendor err 81",
        "NCCL INFO completions with status=4 and vendor err 810: none",
    ),
    (
        "acs-enabled",
        "NET/IB: Got completion from peer a with status=IBV_WC_LOC_PROT_ERR(4) opcode=IBV_WC_SEND(0) vendor_err=81 hca mlx5_0",
        "status=IBV_WC_WR_FLUSH_ERR(5) vendor_err=81",
    ),
    (
        "iommu-enabled",
        "DMAR: [DMA Write] Request device [3b:00.0] fault addr 0",
        "DMAR: IOMMU enabled",
    ),
    (
        "no-gpudirect",
        "NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0",
        "[send] via NET/IB/0\n[receive] via NET/IB/1/GDRDMA",
    ),
    (
        "no-gpudirect",
        "nNodes 2\nNCCL INFO NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'",
        "nNodes 2\nGPU Direct RDMA Disabled for GPU 0 / HCA 3 (distance 7 > 4)\nGPU Direct RDMA Enabled for GPU 0",
    ),
    ("fabric-manager", "Cuda failure 'system not yet initialized'", "CUDA error 8020"),
    (
        "fabric-manager",
        "n:1:2 [0] transport/nvls.cc:157 NCCL WARN Cuda failure 1 'invalid argument'",
        "n:1:2 [0] NCCL INFO transport/nvls.cc:339 -> 1",
    ),
    (
        "memlock-limit",
        "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
        "NCCL INFO Call to ibv_reg_mr failed with error Bad address",
    ),
    ("peer-unreachable", NO_REPLY, "Got completion from peer a with error 120"),
    ("gid-index", "rxe0:1 has no GID at index 7; it has 0 and 1", "GID index       : 3"),
    (
        "shm-too-small",
        "include/shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device",
        "cp: error writing '/data/x': No space left on device",
    ),
    (
        "wrong-interface",
        "NCCL WARN socketStartConnect: Connect to 172.17.0.1<41234> failed : Connection refused",
        "NCCL INFO socketStartConnect: Connect to 172.17.0.12<41234> failed : Connection refused",
    ),
    (
        "wrong-interface",
        "NCCL WARN Bootstrap : no socket interface found",
        "NET/IB : No device found.",
    ),
    (
        "socket-fallback",
        "nNodes 2\nNCCL INFO NET/OFI Selected Provider is tcp;ofi_rxm (found 1 nics)",
        "nNodes 2\nNCCL INFO NET/OFI Selected provider is efa, fabric is efa-direct",
    ),
    (
        "node-drift",
        "a:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB\nb:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB",
        "a:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB\nb:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_3:1/IB",
    ),
    (
        "node-drift",
        "a:1:2 [0] NCCL INFO cudaDriverVersion 12040\nb:1:2 [0] NCCL INFO cudaDriverVersion 12020",
        "a:1:2 [0] NCCL INFO cudaDriverVersion 12040\n# Avg bus bandwidth : 1\nb:1:2 [0] NCCL INFO cudaDriverVersion 12020",
    ),
    (
        "gpu-missing",
        "NVRM: GPU 0000:01:00.0: RmInitAdapter failed! (0x22:0x56:894)",
        "NVRM: GPU at PCI:0000:01:00",
    ),
    (
        "xid",
        "nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Non-fatal, Link 32",
        "nvidia-nvswitch0: open",
    ),
    (
        "pcie-degraded",
        "PCIe Bus Error: severity=Uncorrected (Fatal)",
        "PCIe Bus Error: severity=Corrected",
    ),
    ("crashed", "UCX  ERROR no active messages transport", "UCX  WARN  unused env variable"),
    (
        "crashed",
        "NCCL WARN Message truncated : received 8 bytes instead of 4",
        "NCCL WARN socketProgress: Connection closed by remote peer b\n# Out of bounds values : 0 OK",
    ),
    ("duplicate-gpu", "NCCL WARN Duplicate GPU detected : rank 0 and rank 1", "2 GPUs detected"),
    (
        "driver-mismatch",
        "'CUDA driver version is insufficient for CUDA runtime version'",
        "NCCL INFO cudaDriverVersion 12020",
    ),
    (
        "driver-mismatch",
        "Failed to initialize NVML: Driver/library version mismatch",
        "Driver Version: 580",
    ),
    (
        "library-mismatch",
        "nccl-headers=22809 nccl-library=21801",
        "nccl-headers=21801 nccl-library=22809",
    ),
    (
        "library-mismatch",
        "NCCL version 2.28.3+cuda13.0\nNCCL version 2.18.1+cuda12.1",
        "NCCL version 2.28.3+cuda13.0\nNCCL version 2.28.3+cuda13.0",
    ),
];

#[test]
fn each_signature_is_quoted_with_its_line_and_its_near_miss_is_not() {
    for (code, log, near_miss) in CASES {
        assert_eq!(codes(log), [*code], "{log}");
        let (count, last) = (log.lines().count(), log.lines().last().unwrap().trim());
        assert!(explain(log)[0].message.ends_with(&format!("line {count}: {last}")), "{log}");
        assert_eq!(codes(near_miss), [""; 0], "{near_miss}");
    }
}

#[test]
fn a_peers_silence_is_the_gid_only_on_roce_and_at_the_start() {
    let row = "  1024  256  float  sum  -1  30.1  0.03  0.06  0";
    assert_eq!(codes(&format!("NET/IB : Using [0]mlx5_0:1/RoCE\n{NO_REPLY}")), ["gid-index"]);
    assert_eq!(codes(&format!("NET/IB : Using [0]mlx5_0:1/IB\n{NO_REPLY}")), ["nic-down"]);
    assert_eq!(codes(&format!("{row}\n{NO_REPLY}")), ["nic-degraded"]);
}

#[test]
fn the_rest_of_the_log_decides_between_the_causes_of_one_error() {
    let with_gid = |gid: &str| format!("{NO_REPLY} (Recv) localGid {gid} remoteGids::1");
    let no_memory = "UCX  ERROR ibv_reg_mr(address=0x1, length=16) failed: Cannot allocate memory";
    let segment = "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a (size 8)";
    let no_iommu = r#"NCCL WARN Missing "iommu=pt" from kernel command line"#;
    let status_4 = "Failed status 4: wr_id 0 syndrom 0x51";
    for (lines, wanted) in [
        (&[&*with_gid("fe80::1")][..], &["gid-index"][..]),
        (&["NET/IB : Using [0]mlx5_0:1/RoCE", &with_gid("::ffff:10.0.0.1")], &["peer-unreachable"]),
        (&["Transport retry count exceeded on mlx5_0:1/RoCE (synd 0x15)"], &["peer-unreachable"]),
        (&["NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)", NO_REPLY], &["nic-down"]),
        (&["NET/IB : Using [0]mlx5_0:1/RoCE", "Segmentation fault", NO_REPLY], &["crashed"]),
        (
            &["Link type : Ethernet", "Failed status 12: wr_id 0", "scnt=900, ccnt=772"],
            &["nic-degraded"],
        ),
        (&["Link type : IB", "Failed to modify QP 7 to RTR"], &["peer-unreachable"]),
        (
            &["NCCL WARN Call to ibv_modify_qp failed with error Network is unreachable"],
            &["gid-index"],
        ),
        (&[no_memory], &["memlock-limit"]),
        (
            &[no_memory, "UCX  ERROR failed to register address 0x1 (cuda) length 16"],
            &["no-gpudirect"],
        ),
        (&["Couldn't allocate MR"], &["memlock-limit"]),
        (&["Couldn't allocate MR with error=22"], &["crashed"]),
        (&["$ ib_write_bw --use_rocm=0", "Couldn't allocate MR with error=12"], &["no-gpudirect"]),
        (&[segment], &["shm-too-small"]),
        (&[&format!("{segment}, error: Read-only file system (30)")], &["crashed"]),
        (&[no_iommu], &[]),
        (&[no_iommu, "a: Test HIP failure common.cu:1"], &["iommu-enabled"]),
        (&[status_4], &["crashed"]),
        (&["initializing CUDA", status_4], &["acs-enabled"]),
        (&["transport/nvls.cc:1 NCCL WARN Cuda failure 2 'out of memory'"], &["crashed"]),
    ] {
        let log = lines.join("\n");
        assert_eq!(codes(&log), wanted, "{log}");
        let kept = relevant_lines(&log);
        assert_eq!(
            causes(kept.iter().map(String::as_str), &[]),
            causes(lines.iter().copied(), &[]),
            "{log}"
        );
    }
}

#[test]
fn the_first_warning_of_the_failed_test_is_quoted_where_no_cause_is_known() {
    let log = "NCCL WARN Call to open failed\n# Out of bounds values : 0 OK\n\
        NCCL WARN MSCCL++: Cannot enable MSCCL++\nNCCL WARN Cuda failure 'invalid device function'\n\
        NCCL WARN Failed to execute operation\na: Test NCCL failure common.cu:1";
    let message = &explain(log)[0].message;
    assert!(
        message.contains("line 6: ") && message.ends_with("'invalid device function'"),
        "{message}"
    );
}

#[test]
fn processes_that_each_print_their_own_table_ran_alone() {
    assert!(explain(&[RANK_0; 8].join("\n"))[0].message.starts_with("8 processes each ran alone"));
    assert_eq!(codes(&[RANK_0, RANK_1].join("\n")), [""; 0]);
}

#[test]
fn sockets_count_only_in_a_test_whose_own_ranks_are_on_several_nodes() {
    let test = |first: &str, second: &str| {
        let (rank_0, rank_1) = (RANK_0.replace("node01", first), RANK_1.replace("node01", second));
        format!("{rank_0}\n{rank_1}\n{first}:1:1 [0] NCCL INFO Using network Socket\n")
    };
    assert_eq!(codes(&(test("a", "a") + &test("b", "b"))), [""; 0]);
    assert!(explain(&(test("a", "a") + &test("a", "b")))[0].message.contains("line 6: "));
}

#[test]
fn a_flood_leaves_one_line_of_each_kind() {
    let channel = |at: usize| {
        format!("a:1:2 [0] NCCL INFO Channel {at} [send] via NET/IB/{at}/GDRDMA\n{NO_REPLY}\n")
    };
    let log: String = (0..1000).map(channel).collect();
    assert_eq!(relevant_lines(&log), ["via NET/IB/0/GDRDMA", NO_REPLY]);
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn launchers_prefixes_and_colours_change_nothing(
        case in 0..CASES.len(),
        prefix in prop::sample::select(vec!["[1,12]<stdout>:", "[job-7@1,3]<stderr>: ", " 12: ", "[3] ", "2026-01-02T03:04:05Z "]),
        colour in any::<bool>(),
    ) {
        let (code, log, near_miss) = CASES[case];
        let dress = |log: &str| -> String {
            let (on, off) = if colour { ("\x1b[1;31m", "\x1b[0m") } else { ("", "") };
            log.lines().map(|line| format!("{prefix}{on}{line}{off}\r\n")).collect()
        };
        prop_assert_eq!(codes(&dress(log)), [code]);
        prop_assert!(codes(&dress(near_miss)).is_empty());
    }

    #[test]
    fn the_lines_that_are_kept_give_the_causes_of_the_whole_log(
        chosen in prop::collection::vec(0..CASES.len(), 0..8),
        noise in r"[\x00-\x7fé\]\[: ]{0,40}",
    ) {
        let log: String = chosen.iter().map(|at| format!("{noise}\n{}\n", CASES[*at].1)).collect();
        let whole = causes(log.lines().map(str::trim), &[]);
        prop_assert_eq!(causes(relevant_lines(&log).iter().map(String::as_str), &[]), whole);
    }
}
