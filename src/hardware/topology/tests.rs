use std::path::Path;

use super::*;
use crate::model::{Distance, Endpoint, GidKind, Gpu, InterfaceKind, Inventory, Rate};

const HEALTHY: &str = include_str!("../../../fixtures/sysfs/healthy.txt");
const GPU5_AT_X8: &str = include_str!("../../../fixtures/sysfs/gpu5-at-x8.txt");

/// Makes the trees that the listings describe, each over the last. healthy.txt gives the form.
fn unpack(listings: &[&str]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    let sys = root.path().join("sys");
    for line in listings.iter().flat_map(|listing| listing.lines()) {
        let words = shlex::split(line).unwrap();
        for entry in words.iter().skip(1) {
            let (name, text) = entry.split_once(['=', '@']).unwrap();
            let path = sys.join(&words[0]).join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            match entry[name.len()..].starts_with('@') {
                true => std::os::unix::fs::symlink(sys.join(text), path).unwrap(),
                false => std::fs::write(path, format!("{text}\n")).unwrap(),
            }
        }
    }
    root
}

/// The node, with the GPUs on its bus standing in for those that the driver would list.
fn survey(root: &Path) -> Node {
    let sysfs = Sysfs::at(root);
    let mut node = sysfs.host((0..112).collect());
    node.gpus =
        sysfs.nvidia_gpus().into_iter().map(|bus_id| Gpu { bus_id, ..Gpu::default() }).collect();
    sysfs.place_gpus(&mut node);
    node
}

fn tree(node: Node) -> String {
    let mut text = Vec::new();
    crate::report::topo::tree(&Inventory { nodes: vec![node] }, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn each_gpu_of_a_healthy_node_shares_a_switch_with_its_nic() {
    let node = survey(unpack(&[HEALTHY]).path());
    assert_eq!((node.gpus.len(), node.nics.len(), node.nvswitches.len()), (8, 8, 4));
    let all: Vec<u32> = (0..8).collect();
    let nearest = |gpu| &*node.nics[node.nearest_nic(gpu, &all).unwrap() as usize].name;
    assert_eq!([0, 1, 6, 7].map(nearest), ["mlx5_0", "mlx5_3", "mlx5_10", "mlx5_11"]);
    assert_eq!(
        [5, 4, 0].map(|nic| node.distance(Endpoint::Gpu(5), Endpoint::Nic(nic))),
        [Distance::OneSwitch, Distance::NumaNode, Distance::System]
    );
    assert_eq!(node.cpus_near(&node.gpus[5]).unwrap().to_string(), "56-111");
    let nic = &node.nics[5];
    assert_eq!(
        (nic.rate, nic.mode.as_deref(), nic.netdev.as_deref(), nic.firmware.as_deref()),
        (Some(Rate(50e9)), Some("4X NDR"), Some("ib5"), Some("28.39.3004"))
    );
    assert_eq!(nic.gids.iter().map(|gid| gid.kind).collect::<Vec<_>>(), [GidKind::Infiniband]);
    let bridges = node.bridges_between(&node.gpus[5].bus_id, &nic.bus_id).unwrap();
    let ids: Vec<&str> = bridges.iter().map(|bridge| &*bridge.bus_id).collect();
    assert_eq!(ids, ["0000:a9:00.0", "0000:a8:00.0", "0000:a9:01.0"]);
    let text = tree(node);
    assert!(!text.contains("[!]"), "an idle GPU's slow link is no fault:\n{text}");
    assert!(text.contains("gpu5: 0000:aa:00.0, Gen1 x16 (capable of Gen5 x16)"), "{text}");
}

#[test]
fn a_link_at_x8_is_marked_and_keeps_its_capability() {
    let node = survey(unpack(&[HEALTHY, GPU5_AT_X8]).path());
    assert_eq!(node.gpus[5].pcie_bandwidth.unwrap().to_string(), "63.02 GB/s");
    let text = tree(node);
    let marked: Vec<&str> = text.lines().filter(|line| line.contains("[!]")).collect();
    assert!(
        matches!(marked[..], [line] if line.contains("gpu5") && line.ends_with("x8 of x16")),
        "{text}"
    );
}

#[test]
fn a_card_in_a_narrower_slot_is_not_a_fault() {
    let slot = "devices/pci0000:a7/0000:a7:01.0/0000:a8:00.0/0000:a9:00.0 max_link_width=8";
    let text = tree(survey(unpack(&[HEALTHY, GPU5_AT_X8, slot]).path()));
    assert!(text.contains("in a slot of x8") && !text.contains("[!]"), "{text}");
}

const ETHERNET: &str = "
devices/system/node node0/cpulist=0 node1/cpulist=1
devices/pci0000:80/0000:80:02.0 numa_node=1 virtio3/vendor=0x1af4
class/net/eth0 device@devices/pci0000:80/0000:80:02.0/virtio3 flags=0x1003 operstate=up speed=25000 mtu=9000
class/net/br0 bridge/stp_state=0 lower_eth0@class/net/eth0 flags=0x1003 operstate=up speed=-1
class/net/docker0 bridge/stp_state=0 lower_veth1@class/net/veth1 flags=0x1003 operstate=down
class/net/veth1 flags=0x1003 operstate=up speed=10000
class/net/lo flags=0x9 operstate=unknown
class/infiniband/rxe0/ports/1 state='4: ACTIVE' link_layer=Ethernet gids/0=::0 gids/12=::ffff:c000:0207
class/infiniband/rxe0/ports/1/gid_attrs types/12='RoCE v2' ndevs/12=eth0
";

#[test]
fn a_software_rdma_device_is_where_its_interface_is() {
    let nic = survey(unpack(&[ETHERNET]).path()).nics.remove(0);
    assert_eq!((nic.numa, nic.netdev.as_deref(), &*nic.bus_id), (Some(1), Some("eth0"), ""));
    let gids: Vec<_> =
        nic.gids.iter().map(|gid| (gid.index, gid.kind, gid.address.to_string())).collect();
    assert_eq!(gids, [(12, GidKind::RoceV2, "::ffff:192.0.2.7".into())]);
}

#[test]
fn an_interface_is_physical_if_a_device_is_below_it() {
    use InterfaceKind::*;
    let root = unpack(&[ETHERNET]);
    let address = InterfaceAddress { ip: [192, 0, 2, 7].into(), prefix: 24 };
    let addresses =
        ["eth0", "eth0:1", "br0", "docker0", "veth1", "lo"].map(|name| (name.into(), address));
    let found = Sysfs::at(root.path()).interfaces(addresses, &survey(root.path()).numa_nodes);
    let found: Vec<_> =
        found.iter().map(|own| (&*own.name, own.kind, own.up, own.speed, own.numa)).collect();
    assert_eq!(
        found,
        [
            ("br0", Physical, true, None, Some(1)),
            ("docker0", Bridge, false, None, None),
            ("eth0", Physical, true, Some(Rate(25e9 / 8.0)), Some(1)),
            ("lo", Loopback, true, None, None),
            ("veth1", Virtual, true, None, None),
        ]
    );
}

#[test]
fn gpus_that_cannot_be_used_are_a_fault_and_absent_ones_are_not() {
    let no_library = || Unavailable::NoLibrary("not found".into());
    assert!(fault(no_library(), 0, false).is_none());
    assert!(fault(no_library(), 8, false).unwrap().missing_library);
    assert!(fault(Unavailable::NoDevice, 8, true).is_none());
    assert!(!fault(Unavailable::NoDevice, 8, false).unwrap().missing_library);
    let not_ready = cuda::CudaError::Call { call: "cuInit", text: "not ready".into(), code: 802 };
    assert!(fault(not_ready.into(), 0, true).is_some());
}
