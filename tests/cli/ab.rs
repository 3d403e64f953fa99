//! `ab`, on scripts whose figures each test chooses.

use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;
use crate::testbed::{Hosts, Slurm, mpi_worker, on_loopback};

fn pairs(diff: &Value) -> Vec<u64> {
    let pairs = |job: &Value| job["metrics"]["bandwidth"]["samples"][0].as_u64().unwrap_or(0);
    jobs(diff).iter().map(pairs).collect()
}

#[test]
fn each_side_runs_in_its_directory_and_diff_gives_the_same_answer() {
    let all = ["steady", "slower", "faster"].map(|name| speed(name, &format!("cat {name}"), ""));
    let site = Site::with_plan(&suites(&all));
    for (side, rates) in [("old", ["100", "100", "100"]), ("new one", ["100", "97", "103"])] {
        for (name, rate) in ["steady", "slower", "faster"].into_iter().zip(rates) {
            site.write(&format!("{side}/{name}"), rate);
        }
    }
    let ran =
        site.run("ab plan.yaml --before old --after 'new one' --budget 1h --out ab --format json");
    let diff = ran.json(1);
    assert_eq!(each(&diff, "change"), ["same", "regressed", "improved"]);
    // A job that is decided is measured no more.
    assert_eq!(pairs(&diff), [6, 11, 11]);
    assert_has(
        &ran.err,
        &["after 1 pair, 3 of 3 jobs open", "after 6 pairs, 2 of 3 jobs open: slower"],
    );
    assert_eq!(site.run("diff ab/before ab/after --format json").json(1), diff);
    assert_eq!(
        each(&site.run("diff ab/after ab/before --format json").json(1), "change")[1],
        "improved"
    );

    let report = site.run("report ab/after --format json").json(0);
    assert_eq!(report["jobs"][1]["attempts"], 11);
    assert_eq!(site.junit("ab/before/junit.xml"), (0, 3));
    assert_has(&site.run("ab plan.yaml --out ab").exits(2).err, &["holds a run already"]);
}

#[test]
fn the_sides_take_balanced_turns_in_random_order_with_their_variables() {
    let suite = speed("a", "printf $SIDE >> order; echo 5", "env: { SIDE: x }");
    let site = Site::with_plan(&suites(&[suite]));
    let sides = "--before-env SIDE=b --after-env SIDE=a --after-env HF_TOKEN=hunter2";
    let ran = site.run(&format!("ab plan.yaml {sides} --repeat 30 --out ab"));
    assert_has(&ran.exits(0).out, &["30 pairs rule out a loss of 1%", "env SIDE: b -> a"]);
    let order = site.read("order");
    let mut orders: Vec<&[u8]> = order.as_bytes().chunks(2).collect();
    assert_eq!(orders.len(), 30);
    orders.sort();
    orders.dedup();
    assert_eq!(orders, [b"ab", b"ba"]);
    assert!(!(site.read("ab/after/run.json") + &ran.out).contains("hunter2"));
}

#[test]
fn a_loss_that_a_suite_shares_is_proven_where_no_one_job_could_prove_it() {
    // Each job is slower in three pairs of four, and faster in the fourth.
    let script = "echo >> $N$LOSS; [ $(($(wc -l < $N$LOSS) % 4)) = $N ] && echo $((100 + LOSS)) || echo $((100 - LOSS))";
    let four_jobs = "matrix: { n: [0, 1, 2, 3] }, env: { N: '{{ n }}' }";
    let site = Site::with_plan(&suites(&[speed("a", script, four_jobs)]));
    let sides = "--before-env LOSS=0 --after-env LOSS=10";
    let diff = site.run(&format!("ab plan.yaml {sides} --repeat 40 --budget 1ms --format json"));
    assert_eq!(each(&diff.json(1), "change"), ["regressed"; 4]);
}

#[test]
fn a_drift_that_both_sides_share_is_no_change() {
    // The rate halves every eight measurements, whichever side takes them.
    let script = "echo >> count; echo $((4000 >> ($(wc -l < count) - 1) / 8))";
    let site = Site::with_plan(&suites(&[speed("a", script, "")]));
    let diff = site.run("ab plan.yaml --budget 1h --repeat 12 --format json").json(0);
    assert_eq!(diff["jobs"][0]["metrics"]["bandwidth"]["shift"], 0.0);
}

#[test]
fn the_budget_ends_it_and_only_inconclusive_jobs_can_be_waived() {
    let [a, b] = ["a", "b"].map(|name| speed(name, "echo 5", ""));
    let site = Site::with_plan(&suites(std::slice::from_ref(&a)));
    let ran = site.run("ab plan.yaml --budget 1ms");
    assert_has(&ran.exits(3).out, &["1 pair cannot rule out a loss of 10%", "a longer --budget"]);
    site.run("ab plan.yaml --budget 1ms --inconclusive pass --out ab").exits(0);
    site.run("diff ab/before ab/after").exits(0);
    site.run("diff ab/before ab/after --inconclusive error").exits(3);

    site.write("old/plan.yaml", suites(&[a, b]));
    let diff = site.run("ab plan.yaml --before old --budget 1ms --inconclusive pass --format json");
    assert_eq!(each(&diff.json(3), "change"), ["inconclusive", "removed"]);
}

#[test]
fn a_job_that_breaks_once_is_broken_and_is_not_run_again() {
    let script = "echo >> count$SIDE; [ $SIDE$(wc -l < count$SIDE) != a3 ] && echo 5";
    let site = Site::with_plan(&suites(&[speed("a", script, "")]));
    let ab = |sides: &str| site.run(&format!("ab plan.yaml {sides} --budget 1h --format json"));
    assert_eq!(each(&ab("--before-env SIDE=b --after-env SIDE=a").json(1), "change"), ["broken"]);
    assert_eq!(site.read("counta").len(), 3);
    site.write("counta", "");
    let diff = ab("--before-env SIDE=a --after-env SIDE=b").json(3);
    assert_has(&diff["jobs"][0]["reason"], &["it broke at times before"]);
}

#[test]
fn an_interruption_reports_what_is_known_and_is_no_pass() {
    let script = "echo >> count; [ $(wc -l < count) -lt 17 ] || sleep 600; echo 5";
    let site = Site::with_plan(&suites(&[speed("a", script, "")]));
    let mut command = site.command("ab plan.yaml --repeat 100 --inconclusive pass --out ab");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the ninth pair", || site.read("count").len() == 17);
    signal(child.id(), Signal::INT);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    let said = ["CANNOT TELL", "8 pairs rule out", "stopped before it had finished"];
    assert_has(String::from_utf8_lossy(&output.stdout), &said);
    site.await_quiet();
    assert_has(&site.run("diff ab/before ab/after").exits(3).out, &said);
}

#[test]
fn a_native_engine_is_measured_by_turns() {
    let site = Site::with_plan("suites: [{ name: t, engine: tcp, with: { iterations: 3 } }]");
    let diff = site.run("ab plan.yaml --repeat 2 --budget 1ms --format json").json(3);
    assert_eq!(diff["jobs"][0]["metrics"]["bandwidth"]["noise_from"], "pairs");
    assert_eq!(pairs(&diff), [2]);
}

#[test]
fn jobs_that_run_together_stay_together_until_all_are_decided() {
    let suite = |name: &str| {
        let suite = speed(name, &format!("echo >> {name}.count; echo ${{{name}:-100}}"), "");
        suite.replace("with: {", "with: { together: load,")
    };
    let site = Site::with_plan(&suites(&[suite("steady"), suite("slower")]));
    let diff = site.run("ab plan.yaml --after-env slower=90 --budget 1h --format json").json(1);
    assert_eq!(each(&diff, "change"), ["same", "regressed"]);
    assert_eq!(site.read("steady.count"), site.read("slower.count"));
}

#[test]
fn a_variable_cannot_differ_where_a_parameter_sets_it() {
    let mut site = Site::with_gpus().env("SIMULATOR_CACHE", env!("CARGO_TARGET_TMPDIR"));
    let simulate = project("tests/fakes/node/simulate").display().to_string();
    site.under = format!("{} h100-mesh --", shlex::try_quote(&simulate).unwrap());
    let plan = |with: &str| {
        format!("suites: [{{ name: sum, engine: nccl, with: {{ placement: all-gpus, {with} }} }}]")
    };
    site.write("ring.yaml", plan("size: 1GiB, algo: ring"));
    let ran = site.run("ab ring.yaml --after-env NCCL_ALGO=Tree");
    assert_has(&ran.exits(2).err, &["sets NCCL_ALGO from its parameters"]);
    site.write("free.yaml", plan("size: 1GiB"));
    let ran = site.run("ab free.yaml --after-env NCCL_ALGO=Tree --budget 1ms --inconclusive pass");
    assert_has(&ran.exits(0).out, &["busbw", "env NCCL_ALGO: (none) -> Tree"]);
}

/// Each node must see each side's directory and variable, and one node alone is slower.
fn assert_sides_reach_the_nodes(site: &Site, flags: &str, slow: &str) {
    let script = format!(
        "[ ${{SLURMD_NODENAME:-$(hostname)}} = {slow} ] && echo $(($(cat rate) - LOSS)) || echo 100"
    );
    site.write("plan.yaml", suites(&[speed("a", &script, "")]));
    site.write("old/rate", "100");
    site.write("new/rate", "90");
    let sides = "--before old --after new --before-env LOSS=0 --after-env LOSS=10";
    let ran = site.run(&format!("ab plan.yaml {sides} --budget 1h {flags}"));
    let row = ran.exits(1).out.lines().find(|line| line.starts_with("REGRESSED")).unwrap();
    assert_has(row, &[&format!(" {slow} "), "100 GB/s -> 80 GB/s"]);
    assert_has(&ran.out, &["1 regressed"]);
}

#[test]
fn the_sides_reach_the_nodes_over_ssh_and_through_mpirun() {
    let Some(hosts) = Hosts::new(2) else { return };
    assert_sides_reach_the_nodes(&hosts.site, "--hosts h1,h2", "h2");
    if needs_programs(&["mpirun.openmpi"]) {
        let flags = "--hosts h1,h2 --launcher mpi --mpirun mpirun.openmpi";
        assert_sides_reach_the_nodes(&hosts.site, flags, "h1");
    }
}

#[test]
fn a_node_that_lacks_a_directory_never_runs_another_version_in_its_place() {
    let Some(hosts) = Hosts::new(1) else { return };
    let site = &hosts.site;
    site.write("plan.yaml", suites(&[speed("own", "cat rate", ""), speed("any", "echo 5", "")]));
    site.write("rate", "5");
    site.write("local/new/rate", "5");
    hosts.on(1, &format!("mount -t tmpfs none {}", site.path("local").display()));
    let diff = site.run("ab plan.yaml --after local/new --hosts h1 --budget 1h --format json");
    assert_eq!(each(&diff.json(1), "change"), ["broken", "same"]);
}

#[test]
fn the_sides_reach_the_nodes_of_a_slurm_allocation() {
    let Some(mut slurm) = Slurm::new() else { return };
    slurm.site.under += " salloc --quiet -N2";
    assert_sides_reach_the_nodes(&slurm.site, "", "n2");
}

#[test]
fn mpi_ranks_get_the_directory_and_the_variables_of_their_side() {
    let Some(worker) = mpi_worker("mpich") else { return };
    let site = on_loopback(Site::new()).env("BENCHPLAN_MPI_WORKER", &worker);
    let with = "op: all_gather, size: 64, iterations: 2";
    site.write("plan.yaml", format!("suites: [{{ name: m, engine: mpi, with: {{ {with} }} }}]"));
    site.write("new/empty", "");
    site.library("spoil_mpi.c", "new/spoil.so", &[]);
    let sides = "--after new --after-env LD_PRELOAD=./spoil.so";
    let ran = site.run(&format!("ab plan.yaml {sides} --mpirun mpirun.mpich"));
    assert_has(&ran.exits(1).out, &["BROKEN", "data-mismatch"]);
}

#[test]
fn bad_usage_is_refused_before_anything_runs() {
    let site = Site::with_plan(&suites(&[speed("a", "touch ran; echo 5", "")]));
    site.write("broken/plan.yaml", "suites: [");
    for (words, cause) in [
        ("--before absent", "--before absent: No such file"),
        ("--after plan.yaml", "--after plan.yaml: it is not a directory"),
        ("--after broken", "broken/plan.yaml"),
        ("--before-env NAME", "write it like NCCL_ALGO=Ring"),
        ("--budget soon", "--budget"),
        ("--resolution 0.1%", "less than the minimum effect"),
    ] {
        assert_has(&site.run(&format!("ab plan.yaml {words}")).exits(2).err, &[cause]);
    }
    assert!(!site.path("ran").exists() && !site.path("runs").exists());
}
