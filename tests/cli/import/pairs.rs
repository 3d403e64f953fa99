//! Which nodes and pairs a folder of pair tests accuses.

use serde_json::Value;

use crate::support::*;

/// A log of an all-reduce between one GPU of each host. Without a rate, it is cut short.
fn pair_log(hosts: [u32; 2], model: impl Fn(u32) -> &'static str, rate: Option<f64>) -> String {
    let mut log = "# Collective test starting: all_reduce_perf\n\
                   # nThread 1 nGpus 1 minBytes 1073741824 maxBytes 4294967296 step: 2(factor) \
                   warmup iters: 5 iters: 20 agg iters: 1 validation: 1 graph: 0\n\
                   # Using devices\n"
        .to_owned();
    for (rank, host) in hosts.into_iter().enumerate() {
        // The scheduler gives each test another GPU.
        let (gpu, model) = ((hosts[0] + hosts[1]) % 2, model(host));
        log += &format!(
            "#  Rank  {rank} Group  0 Pid 7 on h{host} device  {gpu} [0000:1{gpu}:00] NVIDIA {model}\n"
        );
    }
    log += "#    size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong\n\
            #     (B)  (elements)  (us)  (GB/s)  (GB/s)  (us)  (GB/s)  (GB/s)\n";
    let Some(rate) = rate else { return log };
    for size in [1u64 << 30, 1 << 31, 1 << 32] {
        let half = format!("{:.1} {rate:.2} {rate:.2} 0", size as f64 / rate / 1e3);
        log += &format!("  {size} {} float sum -1 {half} {half}\n", size / 4);
    }
    log + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 1\n"
}

/// All pairs of six hosts.
pub fn folder(model: fn(u32) -> &'static str, rate: impl Fn([u32; 2]) -> Option<f64>) -> Site {
    let site = Site::new();
    for hosts @ [a, b] in (1..=6).flat_map(|a| (a + 1..=6).map(move |b| [a, b])) {
        site.write(&format!("logs/{a}-{b}.log"), pair_log(hosts, model, rate(hosts)));
    }
    site
}

fn with_code<'a>(report: &'a Value, code: &str) -> Vec<&'a Value> {
    report["findings"].as_array().unwrap().iter().filter(|own| own["code"] == code).collect()
}

#[test]
fn a_host_that_is_slow_or_crashes_with_every_partner_is_faulty() {
    for (rate, status, said) in [(Some(32.0), 0, "h4 is likely slow"), (None, 3, "h4 likely fails")]
    {
        let site = folder(|_| "H100", |hosts| if hosts.contains(&4) { rate } else { Some(40.0) });
        let report = site.run("report logs --format json").json(status);
        assert_eq!(node_states(&report), ["ok", "ok", "ok", "faulty", "ok", "ok"]);
        let command = "confirm it with `benchplan bench nccl --op all_reduce ";
        assert_has(with_code(&report, "slow-node")[0], &[said, command]);
        assert_eq!(with_code(&report, "slow-pair").len(), 0);
        assert_eq!(site.run("report logs --format faulty").exits(status).out, "h4\n");
    }
}

#[test]
fn healthy_hosts_and_hosts_of_another_kind_are_not_accused() {
    let model: fn(u32) -> &'static str = |host| if host == 4 { "A100" } else { "H100" };
    let site = folder(model, |hosts| Some(if hosts.contains(&4) { 20.0 } else { 40.0 }));
    let report = site.run("report logs --format json").json(0);
    assert_eq!((node_states(&report), &report["findings"]), (vec!["ok"; 6], &Value::Array(vec![])));
}

#[test]
fn pairs_that_no_host_explains_are_listed_once_and_the_worst_first() {
    let rate = |hosts: [u32; 2]| match hosts {
        [1, 2] => Some(30.0),
        [3, 4] => Some(4.0),
        [5, 6] => None,
        _ => Some(40.0),
    };
    let report = folder(|_| "H100", rate).run("report logs --format json").json(3);
    let hosts = |pair: &&Value| pair["parts"][0]["hosts"].to_string();
    let listed: Vec<String> = with_code(&report, "slow-pair").iter().map(hosts).collect();
    assert_eq!(listed, [r#"["h5","h6"]"#, r#"["h3","h4"]"#, r#"["h1","h2"]"#]);
    assert_eq!(node_states(&report), ["ok", "ok", "ok", "ok", "suspect", "suspect"]);
}

#[test]
fn a_real_clusters_eight_slow_pairs_are_named_and_fail_its_own_baseline() {
    let Some(folder) = test_data("clusters/17-nodes-h100") else { return };
    let pairs = [[1, 4], [2, 3], [2, 6], [4, 6], [4, 9], [11, 12], [13, 16], [13, 17]]
        .map(|pair| pair.map(|host| format!("cnode2-{host:03}")));
    let site = Site::new();
    let table = site.run(&format!("import {} --out out", folder.display()));
    assert!(table.exits(3).out.lines().count() < 100, "{}", table.out);
    assert!(!table.out.contains("faulty"), "{}", table.out);
    for [a, b] in &pairs {
        assert_has(&table.out, &[&format!("slow-pair: {a} and {b}: ")]);
    }

    site.write("site.yaml", &site.run("baseline out").exits(0).out);
    let report = site.run("report out --baseline site.yaml --format json").json(1);
    let is_failure = |job: &&Value| {
        job["verdict"] == "fail"
            && job["params"]["ranks"] == 2
            && job["params"]["size"] == 1u64 << 34
    };
    let hosts = |job: &Value| {
        let mut hosts = [0, 1].map(|at| job["hosts"][at].as_str().unwrap().to_owned());
        hosts.sort();
        hosts
    };
    let failed: std::collections::BTreeSet<_> =
        jobs(&report).iter().filter(is_failure).map(hosts).collect();
    assert_eq!(Vec::from_iter(failed), pairs);
    assert!(!node_states(&report).contains(&"faulty"), "{}", report["nodes"]);
}

#[test]
fn a_real_clusters_node_that_loses_a_fifth_is_the_only_faulty_one() {
    let Some(folder) = test_data("clusters/17-nodes-h100") else { return };
    let slowed = |line: &str| {
        let mut words: Vec<String> = line.split_whitespace().map(String::from).collect();
        if words.len() != 13 || words[0].parse::<u64>().is_err() {
            return format!("{line}\n");
        }
        for (at, factor) in [(5, 1.25), (6, 0.8), (7, 0.8), (9, 1.25), (10, 0.8), (11, 0.8)] {
            words[at] = format!("{:.2}", words[at].parse::<f64>().unwrap() * factor);
        }
        words.join(" ") + "\n"
    };
    let site = Site::new();
    for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let mut log = std::fs::read_to_string(entry.path()).unwrap();
        if name.contains("cnode2-014") {
            log = log.lines().map(slowed).collect();
        }
        site.write(&format!("logs/{name}"), log);
    }
    assert_eq!(site.run("report logs --format faulty").exits(3).out, "cnode2-014\n");
}
