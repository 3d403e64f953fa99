//! Folders of logs, as a vendor sends them.

use std::collections::HashSet;

use serde_json::Value;

use super::with_logs;
use crate::support::*;

fn vendor() -> Site {
    let site = with_logs();
    site.write("vendor/pair.log", site.read("nccl-tests-2019.log"));
    site.write("vendor/rack 2/stream.txt", site.read("stream.txt"));
    site.write("vendor/note.txt", "Shipped on Monday.");
    site.write("vendor/slurm-7.err", "");
    site.write("vendor/logs.tar.gz", b"\x1f\x8b\x08\0\0\0Segmentation fault");
    site.write("vendor/.hidden", "Segmentation fault");
    std::os::unix::fs::symlink("..", site.path("vendor/rack 2/up")).unwrap();
    site
}

#[test]
fn a_folder_is_its_logs_and_the_other_files_are_named() {
    let site = vendor();
    let named = site.run("report vendor/pair.log 'vendor/rack 2/stream.txt' --format json").json(0);
    for line in ["import vendor --out vendor/run", "report vendor", "report vendor/run"] {
        let report = site.run(&format!("{line} --format json")).json(0);
        assert_eq!(each(&report, "id"), each(&named, "id"));
        let others = "3 files of no known tool: vendor/logs.tar.gz, vendor/note.txt, vendor/slurm";
        assert_has(&report["notes"], &[others]);
    }
    assert_has(&site.run("report vendor/note.txt vendor/pair.log").exits(0).out, &["note.txt"]);
    assert_has(&site.run("baseline vendor").exits(0).out, &["busbw"]);

    site.write("notes/a.txt", "one");
    site.write("notes/b.txt", "two");
    assert_has(&site.run("report notes").exits(2).err, &["notes/a.txt or 1 other file"]);
}

#[test]
fn a_test_that_never_began_is_an_error_of_the_run_and_of_no_host() {
    for (text, said) in [
        ("", "late.log is empty"),
        ("\0\0\0\0", "late.log is empty"),
        ("srun: error: Unable to create step for job 7", "late.log holds no result, and line 1"),
        ("# nThread 1 nGpus 8 minBytes 8\n", "late.log does not name its hosts"),
    ] {
        let site = vendor();
        site.write("vendor/late.log", text);
        site.write(
            "plan.yaml",
            "suites: [{ name: s, engine: nccl, with: { placement: cluster, size: 1GiB } }]",
        );
        for flags in ["", "--plan plan.yaml"] {
            let report = site.run(&format!("report vendor --format json {flags}")).json(3);
            assert_has(&report["checks"], &[said]);
            assert!(each(&report, "verdict").iter().all(|verdict| *verdict == "pass"));
        }
    }
}

#[test]
fn a_real_clusters_crashes_name_both_hosts_and_its_gpus_keep_their_numbers() {
    let Some(folder) = test_data("clusters/17-nodes-h100") else { return };
    let site = Site::new();
    site.run(&format!("import {} --out out --format json", folder.display())).exits(3);
    let report = site.run("report out --format json").json(3);
    let crashes = || jobs(&report).iter().filter(|job| job["verdict"] == "error");
    let hosts = |job: &Value| job["hosts"].as_array().unwrap().clone();
    assert_eq!(crashes().filter(|job| hosts(job).len() == 2).count(), 34);
    assert_eq!(crashes().filter(|job| hosts(job).contains(&"cnode2-016".into())).count(), 10);

    let record: Value = serde_json::from_str(&site.read("out/run.json")).unwrap();
    let nodes = record["inventory"]["nodes"].as_array().unwrap();
    assert_eq!(nodes.len(), 17);
    for gpus in nodes.iter().map(|node| node["gpus"].as_array().unwrap()) {
        let buses: HashSet<_> = gpus.iter().map(|gpu| gpu["bus_id"].as_str()).collect();
        assert_eq!((gpus.len(), buses.len()), (8, 8));
    }
    // Slurm gave this job the third GPU of cnode2-002, which it lists as device 0.
    let log = "nccl_N2_G1_cnode2-002_cnode2-003.log";
    let is_meant = |job: &&Value| job["details"]["source"].to_string().contains(log);
    assert_has(&jobs(&report).iter().find(is_meant).unwrap()["id"], &["@n1.gpu2+"]);
}
