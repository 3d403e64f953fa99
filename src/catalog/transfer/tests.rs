use super::*;
use crate::catalog::testing::fit;
use crate::model::{Bytes, Inventory, Medium, Nvlinks, Verdict};

/// The paths, and each leg's medium and share.
fn laid_out(pairs: &[&str], gpus: &[u32]) -> (Vec<String>, Vec<(Medium, f64)>) {
    let (params, layout) = fit(&ENGINE, pairs, &Inventory::sample(1, 8), gpus).unwrap();
    let paths = stored(&params).unwrap().iter().map(Transfer::path).collect();
    (paths, layout.route.legs.iter().map(|leg| (leg.medium, leg.share)).collect())
}

#[test]
fn host_copies_use_memory_near_each_gpu() {
    let (paths, legs) = laid_out(&["direction=both"], &[5]);
    assert_eq!(paths, ["C1->D5->G5", "G5->D5->C1"]);
    assert_eq!(legs, [(Medium::Pcie, 1.0); 2]);
    let (paths, legs) = laid_out(&["direction=h2d", "executor=sm"], &[0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!((paths[0].as_str(), paths[7].as_str(), legs.len()), ("C0->G0->G0", "C1->G7->G7", 8));
}

#[test]
fn the_initiator_reads_or_writes() {
    assert_eq!(laid_out(&["direction=peer"], &[2, 6]).0, ["G2->D2->G6"]);
    assert_eq!(laid_out(&["direction=peer", "initiator=read"], &[2, 6]).0, ["G2->D6->G6"]);
    assert_eq!(laid_out(&["direction=peer", "measure=latency"], &[2, 6]).0, ["G2->G6->G6"]);
}

#[test]
fn the_narrower_side_sets_the_peak() {
    let count = |(paths, legs): (Vec<String>, Vec<(Medium, f64)>)| (paths.len(), legs.len());
    assert_eq!(count(laid_out(&["direction=all_to_one"], &[3])), (7, 1));
    assert_eq!(count(laid_out(&["direction=one_to_all", "initiator=read"], &[3])), (7, 1));
    assert_eq!(count(laid_out(&["direction=a2a"], &[0, 1, 2, 3, 4, 5, 6, 7])), (56, 8));
    assert_eq!(count(laid_out(&["direction=peer_bidirectional"], &[0, 1])), (2, 2));
}

#[test]
fn a_local_copy_gets_half_the_pins_and_is_held_to_the_cache_rule() {
    let (_, layout) = fit(&ENGINE, &["direction=local"], &Inventory::sample(1, 1), &[0]).unwrap();
    assert_eq!((layout.route.legs[0].medium, layout.route.legs[0].share), (Medium::GpuMemory, 0.5));
    assert_eq!(
        (layout.route.working_set, layout.route.cache),
        (Bytes(1024 * MIB), Some(Bytes(60 * MIB)))
    );
}

#[test]
fn a_pair_without_peer_access_is_a_fault_only_where_nvlink_should_join_it() {
    let verdict = |nvlinks: Option<Nvlinks>, expects_nvlink: bool| {
        let mut inventory = Inventory::sample(1, 3);
        for gpu in &mut inventory.nodes[0].gpus {
            (gpu.peers, gpu.nvlinks, gpu.nvlink_bandwidth) = (Vec::new(), nvlinks.clone(), None);
        }
        let bindings = [0, 1].map(|gpu| Binding { gpu: Some(gpu), ..Binding::default() });
        let site = Site { expects_nvlink, ..Site::new(&inventory, &bindings, &[]) };
        let mut params = crate::catalog::testing::params(&ENGINE, &["direction=peer"]);
        let blocked = (ENGINE.fit)(&mut params, &site).unwrap_err();
        assert!(blocked.reason.contains("gpu0 has no peer access to gpu1"));
        blocked.verdict
    };
    let links = |up, to_switches, to_gpus: &[u32]| {
        Some(Nvlinks { up, total: Some(6), to_switches, to_gpus: to_gpus.into() })
    };
    assert_eq!([verdict(None, false), verdict(None, true)], [Verdict::Skip, Verdict::Error]);
    assert_eq!(verdict(links(6, 6, &[]), false), Verdict::Error);
    // A mesh joins some pairs only, and a link that is down may be this pair's.
    assert_eq!(verdict(links(6, 0, &[0, 0, 6]), false), Verdict::Skip);
    assert_eq!(verdict(links(4, 0, &[0, 0, 4]), false), Verdict::Error);
}

#[test]
fn nothing_writes_over_a_copy_before_it_is_checked() {
    let keeps_busy = |verify: &str| {
        let params = crate::catalog::testing::params(&ENGINE, &["direction=both", verify]);
        Transfers::read(&params).unwrap().keeps_busy()
    };
    assert_eq!(["verify=once", "verify=every"].map(keeps_busy), [true, false]);
}

#[test]
fn a_line_with_ranks_places_itself_and_gives_each_node_its_part() {
    let line = "spec=2 2 (R0G1 R0N R1G6) (R0G2 R0N R1G6)";
    let mut params = crate::catalog::testing::params(&ENGINE, &[line]);
    check(&mut params, Reach::NoGpu).unwrap();
    assert_eq!(params.get("placement"), Some(&"n0+n1".into()));
    let (inventory, nics) = (Inventory::sample(2, 8), vec![(0..8).collect(); 2]);
    let bindings = [0, 1].map(|node| Binding { node, ..Binding::default() });
    let site = Site::new(&inventory, &bindings, &nics);
    let Layout { ranks, route, .. } = (ENGINE.fit)(&mut params, &site).unwrap();
    assert_eq!([&ranks[0].gpus[..], &ranks[1].gpus], [&[1, 2][..], &[6]]);
    // Two NICs that write to one are bound by that one.
    let legs: Vec<_> = route.legs.iter().map(|leg| (leg.medium, leg.nic)).collect();
    assert_eq!(legs, [(Medium::Nic, Some(6))]);
}

#[test]
fn buffers_must_fit_the_numa_node_that_they_are_bound_to() {
    let blocked =
        fit(&ENGINE, &["spec=1 1 C0 C0 C0", "size=300GiB"], &Inventory::sample(1, 0), &[])
            .unwrap_err();
    assert!(blocked.reason.contains("NUMA node 0 has 512 GiB"), "{}", blocked.reason);
}
