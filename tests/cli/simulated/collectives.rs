//! NCCL between several GPUs, at sizes where the simulator moves and checks every byte.

use super::*;

/// Runs `bench nccl` on all of a machine's GPUs, and gives how many jobs it verified.
#[track_caller]
fn verified(machine: &str, flags: &str) -> usize {
    let report = report(machine, &format!("bench nccl --placement all-gpus {flags}"), 0);
    jobs(&report).iter().filter(|job| job["verified"] == true).count()
}

const ONCE: &str = "--iterations 1 --warmup 0";

#[test]
fn every_collective_verifies_with_a_root_that_is_not_the_first_rank() {
    let ops =
        "all_reduce,all_gather,reduce_scatter,broadcast,reduce,alltoall,sendrecv,gather,scatter";
    assert_eq!(verified("h100-mesh", &format!("--op {ops} --size 4K,1M --root 2 {ONCE}")), 18);
    let ops = "all_reduce,all_gather,reduce_scatter,broadcast,reduce,gather,scatter";
    let flags = format!("--op {ops} --size 4K --root 2 --in-place true --registered true {ONCE}");
    assert_eq!(verified("h100-mesh", &flags), 7);
}

/// The simulated NCCL reads the numbers of nccl.h, and the inputs are made from the type's layout.
#[test]
fn every_type_and_reduction_reaches_nccl_under_its_own_number() {
    let types = "i8,u8,i32,u32,i64,u64,f16,bf16,f32,f64,f8e4m3,f8e5m2";
    let flags = format!("--dtype {types} --redop sum,prod,min,max,avg --size 1K {ONCE}");
    assert_eq!(verified("h100-nvl", &flags), 60);
}

#[test]
fn before_nccl_2_28_collectives_are_groups_of_sends_and_receives() {
    let flags =
        format!("--library libnccl-2.27.so --op alltoall,gather,scatter,sendrecv --root 1 {ONCE}");
    assert_eq!(verified("h100-mesh", &format!("{flags} --size 4K,1M")), 8);

    // Only these two carry data from gpu1 to gpu0: the ring goes the other way.
    let command = format!("bench nccl --placement all-gpus {flags} --size 4K");
    let spoilt = report("h100-mesh+flip-between-gpus", &command, 1);
    assert_eq!(each(&spoilt, "verdict"), ["fail", "pass", "fail", "pass"]);
    assert_has(&spoilt["jobs"][0]["reason"], &["what rank 0 received from rank 1"]);
}

/// Each job's buffers get the addresses of the job before. If it also got that job's communicator,
/// NCCL would still have those addresses registered for buffers that were freed.
#[test]
fn a_sweep_in_graphs_never_meets_a_stale_registration() {
    let flags = "--graph true --op all_reduce,all_gather --size 64K,1M,4M,16M";
    assert_eq!(verified("h100-nvl", flags), 8);
}
