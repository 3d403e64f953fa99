//! Made-up nodes, each with one thing wrong, or with something that only looks so.

use super::*;
use crate::model::*;

const GEN5: PcieLink = PcieLink { generation: 5, lanes: 16 };

/// Healthy bare metal. Each GPU shares a PCIe switch with the NIC of its number.
pub fn examined(nodes: u32) -> Inventory {
    let mut inventory = Inventory::sample(nodes, 8);
    for node in &mut inventory.nodes {
        node.pcie = vec![PciDevice { bus_id: "pci0000:00".into(), ..PciDevice::default() }];
        for at in 0..8 {
            let mut below = |parent: usize| {
                let bus_id = format!("0000:{:02x}:00.0", node.pcie.len());
                let (capable, current, parent) = (Some(GEN5), Some(GEN5), Some(parent));
                node.pcie.push(PciDevice { bus_id, parent, capable, current, bandwidth: None });
                node.pcie.len() - 1
            };
            let root_port = below(0);
            let switch = below(root_port);
            let ports = [below(switch), below(switch)];
            let [gpu, nic] = ports.map(below);
            node.gpus[at].bus_id = node.pcie[gpu].bus_id.clone();
            node.nics[at].bus_id = node.pcie[nic].bus_id.clone();
            node.gpus[at].nvlinks =
                Some(Nvlinks { up: 18, total: Some(18), to_switches: 18, to_gpus: vec![] });
        }
        let interface = |name: &str, kind| Interface {
            name: name.into(),
            kind,
            up: true,
            ..Interface::default()
        };
        node.interfaces = vec![
            interface("docker0", InterfaceKind::Bridge),
            interface("eth0", InterfaceKind::Physical),
        ];
        node.driver = Some("580.65.06".into());
        let gpu = GpuHealth {
            pcie_best: Some(GEN5),
            iommu_translates: Some(false),
            gauges: Some(Gauges::default()),
            counters: [(counter::ECC_UNCORRECTED.into(), 0)].into(),
            ..GpuHealth::default()
        };
        node.health = Health {
            checksum: Some("00aa".into()),
            telemetry: Some(true),
            memlock: Some(Memlock::default()),
            shm_free: Some(Bytes(1 << 36)),
            virtual_machine: Some(false),
            acs_redirects: node
                .peer_bridges()
                .into_iter()
                .map(|bridge| (bridge.into(), false))
                .collect(),
            gpudirect: Some(vec!["dma-buf".into()]),
            gpus: vec![gpu; 8],
            nic_counters: vec![[(counter::LINK_DOWNED.into(), 0)].into(); 8],
            ..Health::default()
        };
    }
    inventory
}

/// Makes a fault, or with `false` its near miss.
type NodeChange = fn(&mut Node, bool);

fn pick<T>(is_fault: bool, fault: T, near_miss: T) -> T {
    if is_fault { fault } else { near_miss }
}

fn set(node: &mut Node, name: &str, value: &str) {
    node.health.env.insert(name.into(), value.into());
}

/// The device at `bus_id`, or what lies so many steps above it.
fn above<'a>(node: &'a mut Node, bus_id: &str, steps: usize) -> &'a mut PciDevice {
    let wanted = node.pcie_path(bus_id).nth(steps).unwrap().bus_id.clone();
    node.pcie.iter_mut().find(|device| device.bus_id == wanted).unwrap()
}

fn library(name: &str, chosen: &str, other: &str, on_the_path: bool) -> Vec<Copies> {
    let file = |version: &str, on_the_path| LibraryFile {
        path: format!("/{version}"),
        version: Some(version.into()),
        on_the_path,
        ..LibraryFile::default()
    };
    vec![Copies {
        name: name.into(),
        chosen: Some(file(chosen, true)),
        others: vec![file(other, on_the_path)],
    }]
}

const CASES: &[(&str, &str, NodeChange)] = &[
    ("pcie-degraded", "gpu3 runs at Gen5 x8, and can do Gen5 x16", |node, bad| {
        let gpu = node.gpus[3].bus_id.clone();
        above(node, &gpu, 0).current = pick(bad, PcieLink::new(5, 8), PcieLink::new(1, 16));
    }),
    ("pcie-degraded", "mlx5_2 runs at Gen4 x16", |node, bad| {
        let nic = node.nics[2].bus_id.clone();
        above(node, &nic, 0).current = PcieLink::new(4, 16);
        above(node, &nic, 1).capable = PcieLink::new(pick(bad, 5, 4), 16);
    }),
    ("pcie-degraded", "above gpu0 runs at Gen5 x4", |node, bad| {
        let gpu = node.gpus[0].bus_id.clone();
        above(node, &gpu, 2).current = PcieLink::new(5, 4);
        node.health.virtual_machine = Some(!bad);
    }),
    ("nvlink-down", "gpu5 has 0 of 18", |node, bad| {
        let none_up = Some(Nvlinks { total: Some(18), ..Nvlinks::default() });
        if bad {
            node.gpus[5].nvlinks = none_up;
        }
    }),
    ("nic-down", "mlx5_7:1 is DOWN", |node, bad| {
        node.nics[7].active = false;
        node.nics[7].bus_id = node.nics[pick(bad, 7, 6)].bus_id.replace(".0", ".1");
    }),
    ("nic-degraded", "mlx5_1:1 runs at 200 Gb/s, and ports like it at 400", |node, bad| {
        node.nics[1].rate = Some(Rate(25e9));
        node.nics[1].model = (!bad).then(|| "a storage card".into());
    }),
    ("nic-degraded", "mlx5_1:1 has filled symbol_error at 65535", |node, bad| {
        node.health.nic_counters[1].insert("symbol_error".into(), pick(bad, 65535, 65534));
    }),
    ("throttled", "gpu0 was slowed by heat", |node, bad| {
        let slowdowns = vec![pick(bad, Slowdown::Thermal, Slowdown::PowerCap)];
        node.health.gpus[0].gauges = Some(Gauges { slowdowns, ..Gauges::default() });
    }),
    ("ecc-errors", "gpu0 has had 2 uncorrectable", |node, bad| {
        let name = pick(bad, counter::ECC_UNCORRECTED, counter::ECC_CORRECTED);
        node.health.gpus[0].counters.insert(name.into(), 2);
    }),
    ("acs-enabled", "on 1 bridge", |node, bad| {
        *node.health.acs_redirects.values_mut().next().unwrap() = true;
        node.health.virtual_machine = Some(!bad);
    }),
    ("iommu-enabled", "for 1 GPU", |node, bad| {
        node.health.gpus[0].iommu_translates = Some(true);
        node.health.virtual_machine = Some(!bad);
    }),
    ("no-gpudirect", "no peer-memory module", |node, bad| {
        node.health.gpudirect = Some(Vec::new());
        node.nics.truncate(pick(bad, 8, 0));
    }),
    ("fabric-manager", "CUDA error 802", |node, bad| {
        let message = "cuInit: system not yet initialized (CUDA error 802)".into();
        node.gpu_fault = bad.then_some(GpuFault { missing_library: false, message });
    }),
    ("memlock-limit", "limited to 64 MiB", |node, bad| {
        node.health.memlock = Some(Memlock { limit: Some(Bytes(64 << 20)), exempt: !bad });
    }),
    ("memlock-limit", "limited to 8 MiB", |node, bad| {
        node.health.memlock = Some(Memlock { limit: Some(Bytes(8 << 20)), exempt: false });
        node.nics.truncate(pick(bad, 8, 0));
    }),
    ("gid-index", "is RoCE v1, which no router passes; its RoCE v2 GID is at 3", |node, bad| {
        let gid = |index, kind| Gid { index, kind, address: "::ffff:10.0.0.1".parse().unwrap() };
        node.nics[0].gids = vec![gid(2, GidKind::RoceV1), gid(3, GidKind::RoceV2)];
        set(node, "NCCL_IB_GID_INDEX", pick(bad, "2", "3"));
    }),
    ("shm-too-small", "64 MiB free", |node, bad| {
        node.health.shm_free = Some(Bytes(pick(bad, 64 << 20, 256 << 20)));
    }),
    ("wrong-interface", "names docker0, which ends at this host; there is eth0", |node, bad| {
        set(node, "NCCL_SOCKET_IFNAME", pick(bad, "docker", "^docker,lo"));
    }),
    ("wrong-interface", "matches no interface", |node, bad| {
        set(node, "NCCL_SOCKET_IFNAME", pick(bad, "=eth", "eth"));
    }),
    ("driver-mismatch", "the driver is for CUDA 11.8", |node, bad| {
        let version = pick(bad, "11.8", "12.10").into();
        node.libraries = vec![Library { name: "cuda".into(), path: String::new(), version }];
    }),
    ("library-mismatch", "NCCL would be 2.9.6", |node, bad| {
        node.health.libraries = library("nccl", pick(bad, "2.9.6", "2.30.1"), "2.28.3", true);
    }),
    ("library-mismatch", "MPI would be 40.20.1", |node, bad| {
        node.health.libraries = library("openmpi", "40.20.1", "40.30.4", !bad);
    }),
];

#[test]
fn each_fault_gets_its_code_and_its_near_miss_nothing() {
    for (code, text, change) in CASES {
        let found = |is_fault: bool| {
            let mut inventory = examined(2);
            inventory.nodes.iter_mut().for_each(|node| change(node, is_fault));
            NodeChecks::of(&inventory, None).findings()
        };
        let (fault, near_miss) = (found(true), found(false));
        assert!(
            !fault.is_empty() && fault.iter().all(|one| one.code.name() == *code),
            "{text}: {fault:?}"
        );
        assert!(
            fault[0].message.starts_with("node0, node1: ") && fault[0].message.contains(text),
            "{fault:?}"
        );
        assert_eq!(near_miss, [], "{text}");
    }
}

#[test]
fn what_cannot_be_read_is_not_called_fine() {
    let mut inventory = examined(1);
    let health = &mut inventory.nodes[0].health;
    health.acs_redirects.pop_first();
    (health.gpus[2], health.gpudirect) = (GpuHealth::default(), None);
    let topic_lines = NodeChecks::of(&inventory, None).topic_lines(0);
    for topic in ["ACS", "IOMMU", "GPUDirect", "GPU processes", "GPU clocks", "GPU memory"] {
        assert!(
            topic_lines.iter().any(|look| look.topic == topic && look.status == Status::NotChecked),
            "{topic}"
        );
    }
}

#[test]
fn a_port_that_the_plan_leaves_out_is_no_fault() {
    let mut inventory = examined(1);
    inventory.nodes[0].nics[7].active = false;
    assert_eq!(NodeChecks::of(&inventory, Some(&[(0..7).collect()])).findings(), []);
}

#[test]
fn drift_names_the_odd_node_and_leaves_out_one_that_never_answered() {
    type Drift = fn(&mut Node);
    let changes: [(&str, Drift); 7] = [
        ("benchplan's checksum: 11bb on node2; but 00aa on", |node| {
            node.health.checksum = Some("11bb".into())
        }),
        ("the driver: 570.1 on node2", |node| node.driver = Some("570.1".into())),
        ("NCCL_ALGO: Ring on node2; but none on node0, node1, node3", |node| {
            set(node, "NCCL_ALGO", "Ring")
        }),
        ("library nccl-net: 1.1 on node2", |node| {
            node.health.libraries = library("nccl-net", "1.1", "1.1", true)
        }),
        ("the GPUs: 7 x NVIDIA H200 on node2", |node| node.gpus.truncate(7)),
        ("the NICs: 7 RDMA ports on node2", |node| node.nics.truncate(7)),
        ("the NICs' firmware: 28.1 on node2", |node| node.nics[4].firmware = Some("28.1".into())),
    ];
    for (text, change) in changes {
        let mut inventory = examined(5);
        inventory.nodes[4] = Node { fault: Some("timed out".into()), ..Node::default() };
        assert_eq!(NodeChecks::of(&inventory, None).findings(), []);
        change(&mut inventory.nodes[2]);
        let found = NodeChecks::of(&inventory, None).findings();
        assert!(found.iter().all(|finding| finding.code == Code::NodeDrift), "{found:?}");
        assert!(found.iter().any(|finding| finding.message.starts_with(text)), "{text}: {found:?}");
    }
}
