use proptest::prelude::*;

use super::*;
use crate::model::{Bytes, Endpoint, Rate};
use crate::report::topo;

const NCCL_DUMP: &str = r#"<system version="1">
<cpu host_hash="0x1" numaid="0" affinity="00000001,0000000f">
  <pci busid="0000:10:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
    <pci busid="0000:12:00.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:1B:00.0" class="0x030200" vendor="0x10de" device="0x2335" link_speed="32.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="90"><nvlink target="fffffff:ffff:ff" count="18" tclass="0x068000"/></gpu>
      </pci>
    </pci>
    <pci busid="0000:19:00.0" class="0x020700" link_speed="32.0 GT/s PCIe" link_width="0">
      <nic><net name="mlx5_10" speed="400000" port="1"/></nic>
    </pci>
    <pci busid="0000:18:00.0" class="0x030200">
      <gpu dev="1" sm="90"><nvlink target="0000:07:00.0" count="17" tclass="0x068000"/></gpu>
    </pci>
  </pci>
  <pci busid="0000:30:00.0" class="0x020700"><nic><net name="mlx5_2" speed="100000" port="1"/></nic></pci>
  <nic><net name="eth0" speed="10000" port="0"/></nic>
</cpu>
<cpu host_hash="0x2" numaid="0"><pci busid="0000:99:00.0" class="0x030200"/></cpu>
</system>"#;

const HWLOC_1: &str = r#"<?xml version="1.0"?><!DOCTYPE topology SYSTEM "hwloc.dtd">
<topology><object type="Machine" cpuset="0x00000001,,0x00000001">
<distances nbobjs="2" relative_depth="1" latency_base="10.000000">
<latency value="1.0"/><latency value="2.1"/><latency value="2.1"/><latency value="1.0"/></distances>
<object type="NUMANode" os_index="0" cpuset="0x00000001" local_memory="4096">
  <object type="Cache" cpuset="0x00000001" cache_size="1024" depth="3">
    <object type="Cache" cpuset="0x00000001" cache_size="64" depth="2"/></object></object>
<object type="NUMANode" os_index="1" cpuset="0x00000001,,0x0" local_memory="4096">
  <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-83]">
    <object type="PCIDev" pci_busid="0000:80:01.0" pci_type="0300 [1a03:2000] [0000:0000] 30"/>
    <object type="PCIDev" pci_busid="0000:80:02.0" pci_type="0302 [10de:15f8] [10de:118f] a1">
      <object type="OSDev" name="cuda0" osdev_type="5"><info name="GPUModel" value="Tesla P100"/>
        <info name="CUDAGlobalMemorySize" value="16777216"/></object></object>
    <object type="PCIDev" pci_busid="0000:80:03.0" pci_type="0280 [15b3:1003] [15b3:0017] 00">
      <object type="OSDev" name="mlx4_0" osdev_type="3">
        <info name="Port1State" value="4"/><info name="Port2State" value="1"/></object></object>
  </object></object></object></topology>"#;

const SMI: &str = "$ nvidia-smi topo -m\r
\t\x1b[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\x1b[0m\r
GPU0\t X \tNV18\tSYS\t0-3\t0\t\tN/A\r
GPU1\tNV18\t X \tPXB\t4-7\t1\t\tN/A\r
NIC0\tSYS\tPXB\t X \t\t\t\t\r
\r
NIC Legend:\r
\r
  NIC0: mlx5_bond_0\r
";

fn node(text: &str) -> Node {
    read(text).unwrap().nodes.remove(0)
}

fn row(node: &Node, gpu: u32) -> String {
    let cells = node.endpoints().map(|to| node.distance(Endpoint::Gpu(gpu), to).to_string());
    cells.collect::<Vec<_>>().join(" ")
}

#[test]
fn an_nccl_dump_gives_its_first_host_with_gpus_in_pci_order() {
    let node = node(NCCL_DUMP);
    assert_eq!([row(&node, 0), row(&node, 1)], ["X NV17 NODE PIX", "NV17 X NODE PXB"]);
    let nics: Vec<_> =
        node.nics.iter().map(|nic| (&*nic.name, nic.rate, nic.pcie_bandwidth)).collect();
    assert_eq!(nics, [("mlx5_2", Some(Rate(12.5e9)), None), ("mlx5_10", Some(Rate(50e9)), None)]);
    assert_eq!([&node.gpus[0].model, &node.gpus[1].model], ["", "NVIDIA H200"]);
    assert_eq!(
        (node.cpus.to_string(), node.nvswitches),
        ("0-3,32".into(), vec!["0000:07:00.0".into()])
    );
}

#[test]
fn hwloc_1_gives_numa_nodes_that_hold_their_devices() {
    let node = node(HWLOC_1);
    assert_eq!((row(&node, 0), node.gpus[0].memory), ("X PHB PHB".into(), Bytes(16 << 30)));
    assert_eq!(node.cpus_near(&node.gpus[0]).unwrap().to_string(), "64");
    assert_eq!(
        (&node.numa_nodes[1].distances, node.cache_of(&node.cpus)),
        (&vec![21, 10], Some(Bytes(1024)))
    );
    let ports: Vec<_> = node.nics.iter().map(|nic| (nic.port, nic.active)).collect();
    assert_eq!(ports, [(1, true), (2, false)]);
}

#[test]
fn nvidia_smi_text_is_read_as_a_terminal_left_it() {
    for text in [SMI.to_owned(), SMI.replace('\x1b', "").replace('\t', " ")] {
        let node = node(&text);
        assert_eq!((row(&node, 1), node.gpus[1].numa), ("NV18 X PXB".into(), Some(1)));
        assert_eq!((&*node.nics[0].name, node.nics[0].numa), ("mlx5_bond_0", Some(1)));
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_place() {
    let nested = format!("<system>{}", "<pci>".repeat(1 << 20));
    for (text, why) in [
        ("", "it is empty"),
        ("hello", "not a topology"),
        ("{}", "not a topology"),
        ("<html/>", "not a topology"),
        (r#"{"version": 2, "gpus": 7}"#, "format 2"),
        (r#"{"gpus": [{"numa": "x"}]}"#, "line 1 column"),
        (&NCCL_DUMP[..400], "cut short"),
        (&NCCL_DUMP.replace("0000000f", "0-3"), "line 2: `affinity`"),
        (&SMI.replace("NV18\tSYS", "NV18\tFAR"), "line 3: `FAR`"),
        (&SMI[..SMI.find("NIC0\tSYS").unwrap()], "before the row of NIC0"),
        (&nested, "over the limit"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(why), "{error}");
    }
}

#[test]
fn an_imagined_cluster_says_what_it_assumes() {
    let mut inventory = read(HWLOC_1).unwrap();
    assert_eq!(imagine(&mut inventory, Some(3)), ["the nodes from n1 on are copies of n0"]);
    assert_eq!((&*inventory.nodes[2].host, inventory.nodes[2].nics[1].active), ("n2", false));

    let mut inventory = read(SMI).unwrap();
    assert_eq!(imagine(&mut inventory, None).len(), 4);
    assert!(inventory.nodes[0].nics[0].active && inventory.nodes[0].gpus[0].peers == [1]);
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn a_damaged_file_is_refused_or_can_be_shown(
        sample in prop::sample::select(&[NCCL_DUMP, HWLOC_1, SMI][..]),
        place in any::<prop::sample::Index>(),
        lost in 0usize..6,
        added in "[-0-9a-fX, \"]{0,10}",
    ) {
        let (mut text, at) = (sample.to_owned(), place.index(sample.len()));
        text.replace_range(at..(at + lost).min(sample.len()), &added);
        if let Ok(inventory) = read(&text) {
            let mut json = Vec::new();
            for write in [topo::tree, topo::matrix, topo::dot, topo::json] {
                json.clear();
                write(&inventory, &mut json).unwrap();
            }
            let again = read(std::str::from_utf8(&json).unwrap()).unwrap();
            prop_assert_eq!(row(&again.nodes[0], 0), row(&inventory.nodes[0], 0));
        }
    }
}
