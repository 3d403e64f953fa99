use super::*;
use crate::model::{Inventory, Nvlinks, OtherGpu, PciDevice};

/// `links(a, b)` NVLinks join each two GPUs, of the `total` that each has.
fn wired(model: &str, gpus: u32, total: u32, links: impl Fn(u32, u32) -> u32) -> Node {
    let mut node = Inventory::sample(1, gpus).nodes.remove(0);
    for (a, gpu) in (0..).zip(&mut node.gpus) {
        let to_gpus: Vec<u32> = (0..gpus).map(|b| if a == b { 0 } else { links(a, b) }).collect();
        let up = to_gpus.iter().sum();
        gpu.model = model.into();
        gpu.nvlinks = Some(Nvlinks { up, total: Some(total), to_switches: 0, to_gpus });
    }
    node
}

fn switched(model: &str, gpus: u32, up: u32) -> Node {
    let mut node = wired(model, gpus, 18, |_, _| 0);
    for gpu in &mut node.gpus {
        gpu.nvlinks = Some(Nvlinks { up, total: Some(18), to_switches: up, to_gpus: Vec::new() });
    }
    node
}

fn live(mut node: Node, is_virtual: bool, hidden: usize) -> Node {
    (node.health.telemetry, node.health.virtual_machine) = (Some(true), Some(is_virtual));
    let gpu = OtherGpu { bus_id: String::new(), state: OtherGpuState::Hidden, why: String::new() };
    node.other_gpus = Some(vec![gpu; hidden]);
    node
}

fn dead(node: &Node) -> Vec<(u32, u32, u32)> {
    node.gpus_with_dead_nvlinks().collect()
}

#[test]
fn the_name_tells_the_form_factor() {
    for (model, form) in [
        ("NVIDIA A100-PCIE-40GB", "pcie"),
        ("NVIDIA A100 80GB PCIe", "pcie"),
        ("NVIDIA L40S", "pcie"),
        ("NVIDIA H200 NVL", "nvl"),
        ("NVIDIA A100-SXM4-80GB", "sxm"),
        ("Tesla V100-SXM2-32GB", "sxm"),
        ("NVIDIA H100 80GB HBM3", "sxm"),
        ("NVIDIA H200", "sxm"),
        ("NVIDIA GB200", "superchip"),
    ] {
        let gpu = Gpu { model: model.into(), ..Gpu::default() };
        assert_eq!(gpu.form_factor().unwrap().name(), form, "{model}");
    }
    assert_eq!(Gpu::default().form_factor(), None);
}

#[test]
fn a_pair_has_the_links_between_its_two_gpus() {
    let mesh = wired("NVIDIA H100 80GB HBM3", 4, 18, |_, _| 6);
    assert_eq!(mesh.interconnect(&[0, 1, 2, 3]), Interconnect::Mesh);
    assert_eq!([&[0, 1][..], &[0, 1, 2, 3]].map(|gpus| mesh.nvlink_share(0, gpus)), [1. / 3., 1.]);

    let bridged = wired("NVIDIA H100 NVL", 4, 18, |a, b| if a / 2 == b / 2 { 12 } else { 0 });
    let joined =
        [&[0, 1][..], &[1, 2], &[0, 1, 2, 3]].map(|gpus| bridged.interconnect(gpus).name());
    assert_eq!(joined, ["bridge", "pcie", "pcie"]);
    assert_eq!((bridged.nvlink_share(0, &[0, 1]), dead(&bridged)), (2. / 3., vec![]));

    let export = switched("NVIDIA H800", 8, 8);
    assert_eq!((export.nvlink_share(0, &[0, 1]), dead(&export)), (8. / 18., vec![]));
}

#[test]
fn a_dead_link_is_named_and_lowers_no_peak() {
    let mesh = wired("NVIDIA H100 80GB HBM3", 4, 18, |a, b| if a + b == 1 { 5 } else { 6 });
    assert_eq!(dead(&mesh), [(0, 17, 18), (1, 17, 18)]);
    assert_eq!([[0, 1], [0, 2]].map(|pair| mesh.nvlink_share(0, &pair)), [1. / 3.; 2]);

    let pair = wired("NVIDIA H100 NVL", 2, 18, |_, _| 11);
    assert_eq!(
        (dead(&pair), pair.nvlink_share(0, &[0, 1])),
        (vec![(0, 11, 12), (1, 11, 12)], 2. / 3.)
    );
    assert_eq!(dead(&wired("NVIDIA A100 80GB PCIe", 2, 12, |_, _| 7)).len(), 2);

    let all_down = live(switched("NVIDIA H200", 8, 0), true, 0);
    assert_eq!((dead(&all_down).len(), all_down.interconnect(&[0, 1])), (8, Interconnect::Switch));
    assert_eq!(dead(&live(switched("NVIDIA H200", 1, 0), false, 7)), [(0, 0, 18)]);
}

#[test]
fn the_links_to_a_failed_gpu_of_a_mesh_are_not_held_against_the_others() {
    const H100: &str = "NVIDIA H100 80GB HBM3";
    let lost = live(wired(H100, 3, 18, |_, _| 6), false, 0);
    assert_eq!((lost.expected_gpus(), dead(&lost)), (Some(4), vec![]));
    assert_eq!(lost.nvlink_share(0, &[0, 1]), 1. / 3.);

    let cut_off = live(wired(H100, 4, 18, |a, b| if a == 1 || b == 1 { 0 } else { 6 }), false, 0);
    assert_eq!(dead(&cut_off), [(1, 0, 18)]);
    assert_eq!([[0, 1], [0, 2]].map(|pair| cut_off.nvlink_share(0, &pair)), [1. / 3.; 2]);

    let one_more = live(wired(H100, 3, 18, |a, b| if a + b == 1 { 5 } else { 6 }), false, 0);
    assert_eq!(dead(&one_more), [(0, 11, 18), (1, 11, 18)]);
    assert_eq!(dead(&live(wired(H100, 4, 18, |_, _| 0), false, 0)).len(), 4);
}

#[test]
fn slices_and_cards_without_bridges_have_no_dead_link() {
    for node in [
        live(switched("NVIDIA H200", 1, 0), true, 0),
        live(switched("NVIDIA H100 80GB HBM3 MIG 1g.10gb", 1, 0), false, 7),
        live(wired("NVIDIA H100 80GB HBM3", 2, 18, |_, _| 6), true, 0),
        live(wired("NVIDIA H100 PCIe", 4, 18, |_, _| 0), false, 0),
        live(
            wired("NVIDIA A100 80GB PCIe", 3, 12, |a, b| if a + b == 1 { 4 } else { 0 }),
            false,
            0,
        ),
    ] {
        assert_eq!((dead(&node), node.expected_gpus()), (vec![], None), "{}", node.gpu_summary());
    }
}

#[test]
fn a_board_has_lost_a_gpu_only_if_the_bus_shows_too_few() {
    let due = |visible, is_virtual, hidden| {
        live(switched("NVIDIA H200", visible, 18), is_virtual, hidden).expected_gpus()
    };
    assert_eq!(
        [due(7, false, 0), due(7, true, 0), due(4, false, 0), due(2, false, 5)],
        [Some(8); 4]
    );
    assert_eq!([due(8, false, 0), due(3, false, 5), due(4, true, 0), due(2, true, 0)], [None; 4]);
    assert_eq!(live(switched("NVIDIA GB200", 4, 18), false, 0).expected_gpus(), None);

    let mut unread = live(switched("NVIDIA H200", 3, 18), false, 0);
    unread.other_gpus = None;
    assert_eq!(unread.expected_gpus(), None);
}

#[test]
fn an_older_slot_lowers_the_peak_of_a_card_and_not_of_a_module() {
    let peak = |model: &str, is_virtual: bool| {
        let mut node = live(wired(model, 1, 18, |_, _| 0), is_virtual, 0);
        let device = |bus_id: &str, parent, generation| PciDevice {
            bus_id: bus_id.into(),
            parent,
            capable: PcieLink::new(generation, 16),
            ..PciDevice::default()
        };
        node.pcie = vec![device("slot", None, 4), device("gpu", Some(0), 5)];
        node.gpus[0].bus_id = "gpu".into();
        (node.pcie_peak(&node.gpus[0]).unwrap().0 / 1e9).round()
    };
    let peaks = [peak("H100 PCIe", false), peak("H100 PCIe", true), peak("H200", false)];
    assert_eq!(peaks, [32.0, 63.0, 63.0]);
}
