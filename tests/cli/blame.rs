//! Naming the slow part and trying a cause, on real hosts and real memory.

use serde_json::Value;

use crate::support::*;
use crate::testbed::Hosts;

const PAIRS: &str = "suites: [{ name: net, engine: tcp, with: { placement: node-pairs } }]";

fn blamed(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    let ours = findings.filter(|finding| finding["code"].as_str().unwrap().starts_with("slow-"));
    ours.map(|finding| finding["message"].as_str().unwrap()).collect()
}

fn follow_ups(site: &Site) -> usize {
    let record: Value = serde_json::from_str(&site.read("out/run.json")).unwrap();
    jobs(&record["plan"]).iter().filter(|job| job.get("follow_up").is_some()).count()
}

#[test]
fn sound_hosts_name_nobody_and_a_link_that_is_slow_one_way_is_found_without_a_limit() {
    let Some(hosts) = Hosts::new(8) else { return };
    let site = &hosts.site;
    site.write("plan.yaml", PAIRS);
    assert_eq!(blamed(&site.judged("--hosts 'h[1-8]'", 0)), [""; 0]);
    assert_eq!(site.run("report out --format faulty").exits(0).out, "");

    hosts.on(3, "tc qdisc add dev eth0 root tbf rate 200mbit burst 256k latency 20ms");
    let report = site.judged("--hosts 'h[1-8]'", 0);
    let [message] = blamed(&report)[..] else { panic!("{:#}", report["findings"]) };
    assert_has(
        message,
        &["one cause: h3 is slow when it sends", "Retested on an idle network: pairs with h3 gave"],
    );
    assert_eq!((jobs(&report).len(), &report["summary"]["pass"]), (28, &28.into()));
    assert!(follow_ups(site) > 0);
    assert_eq!(site.run("report out --format faulty").exits(0).out, "h3\n");
    assert_eq!(site.run("report out --format json").json(0)["findings"], report["findings"]);
}

#[test]
fn a_working_set_that_fits_the_cache_is_tried_larger_unless_that_is_turned_off() {
    let site = Site::with_plan(
        "suites: [{ name: small, engine: stream, with: { op: read, size: 64KiB, iterations: 3 },
                    thresholds: [{ bandwidth: { min: 1 MB/s } }] }]",
    );
    let report = site.judged("", 3);
    assert_has(
        &jobs(&report)[0]["findings"],
        &["cache-resident", "with a working set of 64 KiB, "],
    );
    assert_eq!((jobs(&report).len(), follow_ups(&site)), (1, 1));
    site.judged("--no-experiments", 3);
    assert_eq!(follow_ups(&site), 0);
}

#[test]
fn a_slurm_topology_keeps_pairs_within_its_switches() {
    let site = Site::new();
    site.write("topology.conf", "SwitchName=a Nodes=n[1-4]\nSwitchName=b Nodes=n[5-8]\n");
    let within = PAIRS.replace("node-pairs", "node-pairs, pairs: within-groups");
    site.write("plan.yaml", format!("host_groups: topology.conf\n{within}"));
    let planned = site.run("plan plan.yaml --nodes 9 --format json").json(0);
    let rounds = jobs(&planned).iter().map(|job| job["round"].as_u64().unwrap()).max();
    assert_eq!((jobs(&planned).len(), rounds), (12, Some(2)));

    let built_in =
        site.run("plan tcp --nodes 9 --set topology_conf=topology.conf --set concurrency=1");
    assert_has(&built_in.exits(0).out, &["no host group holds", "108 jobs in 108 rounds"]);
}
