//! `topo`, and plans on hardware that is only described.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Each file, with each GPU's NUMA node and nearest NIC, and the count of NICs.
const FILES: [(&str, &str, &str, usize); 6] = [
    ("nccl-topo/azure-ndv5.xml", "0 0 0 0 1 1 1 1", "0101 0102 0103 0104 0105 0106 0107 0108", 8),
    (
        "nccl-topo/aws-p4d.xml",
        "0 0 0 0 1 1 1 1",
        "0000:10 0000:10 0000:20 0000:20 0000:90 0000:90 0000:a0 0000:a0",
        4,
    ),
    ("hwloc/nvidia-dgx2.xml", "0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1", "", 0),
    ("hwloc/azure-nd40-8xv100-ib.xml", "0 0 0 0 1 1 1 1", "mlx5_0 mlx5_0", 1),
    (
        "nvidia-smi-topo/8xa800-nv8-4nic-spaces.txt",
        "0 0 0 0 1 1 1 1",
        "mlx5_0 mlx5_0 mlx5_1 mlx5_1 mlx5_2 mlx5_3 mlx5_2 mlx5_3",
        4,
    ),
    (
        "nvidia-smi-topo/8xv100-cubemesh-mlx5-column.txt",
        "null null null null null null null null",
        "mlx5_0",
        1,
    ),
];

fn site_with(file: &str) -> Option<Site> {
    let site = Site::new();
    site.write("saved", std::fs::read(test_data(&format!("topology/{file}"))?).unwrap());
    Some(site)
}

fn gpus(topology: &Value) -> &[Value] {
    topology["gpus"].as_array().unwrap()
}

/// The words of one row of `topo --format matrix`.
fn row(site: &Site, file: &str, name: &str) -> String {
    let matrix = site.run(&format!("topo --from {file} --format matrix")).exits(0).out.clone();
    let row = matrix.lines().find(|line| line.starts_with(&format!("{name} "))).unwrap();
    row.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")
}

fn assert_renders(site: &Site, flags: &str) -> String {
    site.write("graph.dot", &site.run(&format!("topo {flags} --format dot")).exits(0).out);
    let drawn = Command::new("dot").arg("-Tsvg").arg(site.path("graph.dot")).output().unwrap();
    assert!(
        drawn.status.success() && drawn.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&drawn.stderr)
    );
    String::from_utf8(drawn.stdout).unwrap()
}

#[test]
fn every_sample_gives_its_gpus_nics_and_neighbours() {
    for (file, numa, nearest, nics) in FILES {
        let Some(site) = site_with(file) else { return };
        let topology = site.run("topo --from saved --format json").json(0);
        let found: Vec<String> =
            gpus(&topology).iter().map(|gpu| gpu["numa"].to_string()).collect();
        assert_eq!(found.join(" "), numa, "{file}");
        assert_eq!(topology["nics"].as_array().unwrap().len(), nics, "{file}");
        for (gpu, name) in gpus(&topology).iter().zip(nearest.split_whitespace()) {
            assert!(gpu["nearest_nic"].as_str().unwrap().starts_with(name), "{file}: {gpu}");
        }
        assert!(
            gpus(&topology).iter().all(|gpu| gpu["memory"].is_null()),
            "{file} gives no memory"
        );

        // Its own JSON and its own matrix read back.
        site.write("own.json", topology.to_string());
        assert_eq!(
            site.run("topo --from own.json").out,
            site.run("topo --from saved").exits(0).out
        );
        site.write("own.txt", site.run("topo --from saved --format matrix").out);
        assert_eq!(row(&site, "own.txt", "GPU7"), row(&site, "saved", "GPU7"), "{file}");
        if needs_programs(&["dot"]) {
            assert_has(assert_renders(&site, "--from saved"), &[">gpu7<"]);
        }
    }
}

#[test]
fn the_matrix_has_each_samples_distances() {
    let nv6 = format!("X{} 0-1 0", " NV6".repeat(15));
    for (sample, name, cells) in [
        (1, "GPU0", "X PIX NODE NODE SYS SYS SYS SYS PIX NODE SYS SYS 0-23,48-71 0"),
        (2, "GPU0", &nv6),
        (3, "GPU4", "SYS SYS SYS SYS X NODE NODE NODE SYS 20-39 1"),
        (4, "GPU7", "NV8 NV8 NV8 NV8 NV8 NV8 NV8 X SYS SYS PIX PIX 32-63,96-127 1"),
        (5, "GPU0", "X NV1 NV1 NV2 NV2 SYS SYS SYS NODE 0-11,24-35 N/A"),
    ] {
        let Some(site) = site_with(FILES[sample].0) else { return };
        assert_eq!(row(&site, "saved", name), cells);
    }
}

#[test]
fn this_machine_agrees_with_both_versions_of_hwlocs_xml() {
    let site = Site::new();
    let live = site.run("topo --format json").json(0);
    assert_has(&site.run("topo").exits(0).out, &["NUMA node", "no GPU"]);
    if !needs_programs(&["lstopo-no-graphics", "dot"]) {
        return;
    }
    assert_renders(&site, "");
    for flags in ["0", "v1"] {
        let mut lstopo = Command::new("lstopo-no-graphics");
        lstopo.args(["--restrict", "binding", "--of", "xml", "--export-xml-flags", flags, "-"]);
        site.write("machine.xml", lstopo.output().unwrap().stdout);
        let saved = site.run("topo --from machine.xml --format json").json(0);
        assert_eq!((&saved["cpus"], &saved["kernel"]), (&live["cpus"], &live["kernel"]), "{flags}");
        assert_eq!(saved["numa_nodes"][0]["cpus"], live["numa_nodes"][0]["cpus"]);
    }
}

#[test]
fn names_stay_text_in_dot_and_on_a_terminal() {
    let (site, name) = (Site::new(), "a\"] <b> &lt; \\N\u{1b}[2J");
    site.write("saved", json!({ "host": name, "gpus": [{ "model": name }] }).to_string());
    assert!(!site.run("topo --from saved").exits(0).out.contains('\u{1b}'));
    if needs_programs(&["dot"]) {
        assert_has(assert_renders(&site, "--from saved"), &["a&quot;] &lt;b&gt; &amp;lt; \\N"]);
    }
}

#[test]
fn a_plan_is_tried_on_a_cluster_that_has_not_arrived() {
    let plan = "version: 1\nexpect: { nodes: 64, gpu: { count: 8 } }\nsuites:
  - { name: hbm, engine: stream, matrix: { op: triad, placement: each-gpu } }
  - { name: all, engine: nccl, matrix: { op: all_reduce, size: 8GiB, placement: cluster } }\n";
    for sample in [0, 1, 3, 4, 5] {
        let Some(site) = site_with(FILES[sample].0) else { return };
        site.write("plan.yaml", plan);
        let planned = site.run("plan plan.yaml --topology saved --nodes 64 --format json").json(0);
        assert_eq!(each(&planned, "reason"), [""; 513]);
        assert_eq!(jobs(&planned)[512]["ranks"].as_array().unwrap().len(), 512);
        assert!(jobs(&planned)[0]["params"]["size"].as_u64().unwrap() >= 1 << 30);
        assert!(
            planned["checks"].as_array().unwrap().iter().all(|check| check["verdict"] == "pass")
        );
        assert_has(&planned["notes"], &["does not give the GPUs' memory", "copies of n0"]);
    }
}

#[test]
fn a_built_in_plan_keeps_all_its_jobs_on_gpus_of_which_little_is_known() {
    let site = Site::new();
    site.write("saved", json!({ "gpus": [{}, {}] }).to_string());
    let planned = site.run("plan hgx-h200 --topology saved --format json").json(0);
    assert!(each(&planned, "suite").contains(&"all-reduce"));
    assert_eq!(each(&planned, "reason").concat(), "");
}

#[test]
fn management_ports_are_no_nics_and_only_a_link_that_should_be_up_is_a_fault() {
    let site = Site::new();
    let gpu = |model: &str, up: u32| json!({ "model": model, "numa": 0, "capability": 90, "nvlinks": { "up": up, "total": 12 } });
    // One pair of cards has its bridges, and the third card has none.
    let gpus = [12, 12, 0].map(|up| gpu("NVIDIA H100 PCIe", up));
    let nics = json!([{ "name": "mlx5_0", "numa": 0, "state": "INIT", "management": true }, { "name": "mlx5_1", "numa": 0, "state": "ACTIVE", "active": true }]);
    site.write(
        "node.json",
        json!({ "version": 1, "host": "a", "gpus": gpus, "nics": nics }).to_string(),
    );
    let tree = site.run("topo --from node.json").exits(0).out.clone();
    assert_has(&tree, &["1 RDMA port", "NVSwitch management ports: mlx5_0", "nic1 mlx5_1"]);
    assert!(!tree.contains("[!]") && !tree.contains("nic0"), "{tree}");
    for format in ["matrix", "dot"] {
        let drawn =
            site.run(&format!("topo --from node.json --format {format}")).exits(0).out.clone();
        assert!(drawn.contains("mlx5_1") && !drawn.contains("mlx5_0"), "{drawn}");
    }
}

#[test]
fn a_file_that_is_no_topology_is_bad_usage() {
    let site = Site::new();
    site.write("notes.txt", "eight GPUs\n");
    assert_has(
        &site.run("topo --from notes.txt").exits(2).err,
        &["notes.txt", "nvidia-smi topo -m"],
    );
    assert_has(&site.run("plan --topology absent.xml").exits(2).err, &["absent.xml"]);
    site.run("plan --nodes 0").exits(2);
}

#[test]
fn nvlinks_are_matched_to_gpus_by_uuid_and_bus_id() {
    let site = Site::with_gpus();
    site.library("driver.c", "libcuda.so.1", &[]);
    site.library("nvlink.c", "libnvidia-ml.so.1", &[]);
    std::os::unix::fs::symlink("libcuda.so.1", site.path("libcuda.so")).unwrap();
    let folder = site.path("").display().to_string();
    let site = site.env("LD_LIBRARY_PATH", &folder);

    // The driver lists its devices against the order of the bus, so its device 2 is gpu5.
    let topology = site.run("topo --format json").json(0);
    let gpu = &topology["gpus"][5];
    assert_eq!(gpu["nvlinks"], json!({ "up": 17, "total": 18, "to_switches": 17 }));
    assert_eq!((&gpu["firmware"], &gpu["nvlink_bandwidth"]), (&json!("96.02"), &json!(450e9)));
    assert_eq!(topology["nvlink_domain"], "ab".repeat(16) + ".7");
    site.write("own.json", topology.to_string());
    assert!(row(&site, "own.json", "GPU0").starts_with("X NV18 NV18 NV18 NV18 NV17 NV18"));
    assert_eq!(site.run("topo").out.matches("[!] 17 NVLinks up").count(), 1);

    let topology = site.env("FAKE_BRIDGES", "1").run("topo --format json").json(0);
    assert_eq!(topology["gpus"][0]["nvlinks"]["to_gpus"], json!([0, 18, 0, 0, 0, 0, 0, 0]));
    assert!(topology["nvlink_domain"].is_null());
}
