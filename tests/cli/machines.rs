//! The built-in plans, on the boards that people own: which limits apply, and which parts are tested.

use serde_json::Value;

use crate::support::*;

/// The dry run of `plan`, which may carry flags, on a machine of `fixtures/cases/machines`.
fn dry_run(plan: &str, machine: &str) -> Value {
    let topology = project(&format!("fixtures/cases/machines/{machine}.json"));
    Site::new().run(&format!("plan {plan} --topology {} --format json", topology.display())).json(0)
}

fn job<'a>(planned: &'a Value, id: &str) -> &'a Value {
    let found = jobs(planned).iter().find(|job| job["id"] == id);
    found.unwrap_or_else(|| panic!("no {id} among {:?}", each(planned, "id")))
}

/// The job's floors in GB/s, rounded: those that fail it, and those that warn.
fn floors(planned: &Value, id: &str) -> [Vec<u32>; 2] {
    let limits = job(planned, id)["limits"].as_array().cloned().unwrap_or_default();
    [false, true].map(|warns| {
        let own = limits.iter().filter(|limit| (limit["level"] == "warn") == warns);
        own.map(|limit| (limit["value"].as_f64().unwrap() / 1e9).round() as u32).collect()
    })
}

/// The id and the reason of each check that would not pass.
fn bad_checks(planned: &Value) -> Vec<String> {
    let checks = planned["checks"].as_array().unwrap().iter();
    let bad = checks.filter(|check| check["verdict"] != "pass");
    bad.map(|check| format!("{} {}", check["id"], check["reason"])).collect()
}

/// `NCCL_IB_HCA` as each rank of the job gets it from benchplan.
fn nccl_nics<'a>(planned: &'a Value, id: &str) -> Vec<Option<&'a str>> {
    let ranks = job(planned, id)["ranks"].as_array().unwrap();
    ranks.iter().map(|rank| rank["env"]["NCCL_IB_HCA"].as_str()).collect()
}

#[test]
fn a_board_with_seven_gpus_and_a_dead_link_cannot_pass() {
    for plan in ["h200", "hgx-h200", "auto"] {
        let bad = bad_checks(&dry_run(plan, "h200-7-gpus-one-link-down")).join("\n");
        assert_has(
            bad,
            &["gpu.intact@n0", "only 7 are on the PCI bus", "gpu3 has 17 of 18 NVLinks up"],
        );
    }
}

#[test]
fn a_board_on_switches_is_held_to_the_published_floors() {
    let planned = dry_run("h200", "h200-10-nics");
    assert_eq!(bad_checks(&planned), [""; 0]);
    assert_eq!(floors(&planned, "peer@n0.gpu0+n0.gpu7"), [vec![335], vec![]]);
}

#[test]
fn a_slow_host_copy_warns_under_a_models_plan_and_fails_a_dedicated_node() {
    let copy = "pcie/direction=host_to_device@n0.gpu0";
    assert_eq!(floors(&dry_run("h200", "h200-10-nics"), copy), [vec![32], vec![48]]);
    let [failing, _] = floors(&dry_run("hgx-h200", "h200-10-nics"), copy);
    assert_eq!(failing.iter().max(), Some(&48));
}

#[test]
fn a_pair_of_a_mesh_has_a_third_of_the_links() {
    for plan in ["h100", "auto"] {
        let planned = dry_run(plan, "h100-4-gpu-mesh");
        assert_eq!(bad_checks(&planned), [""; 0]);
        // Six links carry 150 GB/s.
        assert_eq!(floors(&planned, "peer@n0.gpu0+n0.gpu1")[0], [90], "{plan}");
    }
    let all_reduce = "all-reduce/size=1GiB@n0.gpus";
    assert_eq!(floors(&dry_run("h100", "h100-4-gpu-mesh"), all_reduce)[0], [225]);
}

#[test]
fn a_pcie_card_is_held_to_a_share_of_its_own_peaks() {
    let planned = dry_run("h100", "h100-pcie");
    assert_eq!(bad_checks(&planned), [""; 0]);
    assert_eq!(floors(&planned, "hbm/op=triad@n0.gpu0")[0], [1529]);
    assert_eq!(floors(&planned, "peer@n0.gpu0+n0.gpu1")[0], [6]);
}

#[test]
fn a_log_of_a_bridged_card_is_not_held_to_the_floor_of_a_switch() {
    let log = project("fixtures/cases/logs/h100-nvl-12-links.log");
    let ran = Site::new().run(&format!("report {} --baseline h100", log.display()));
    assert!([0, 3].contains(&ran.status) && !ran.out.contains("335"), "{}", ran.out);
}

#[test]
fn the_management_ports_of_nvswitches_are_not_nics() {
    let planned = dry_run("rails --nodes 2", "b200-with-management-ports");
    assert_has(&planned["notes"], &["mlx5_0, mlx5_1, mlx5_2, mlx5_3 manage the NVSwitches"]);
    let ranks = jobs(&planned).iter().flat_map(|job| job["ranks"].as_array().unwrap());
    let mut used: Vec<u64> = ranks.map(|rank| rank["seat"]["nic"].as_u64().unwrap()).collect();
    used.sort_unstable();
    used.dedup();
    assert_eq!(used, Vec::from_iter(4..12));
}

#[test]
fn the_plans_nics_reach_nccl_and_set_the_floor_of_the_ring() {
    let ring = "ring-all-reduce@cluster";
    let four = dry_run("cluster-h200 --nodes 2 --set 'nic_names=mlx5_{0,1,4,5}'", "h200-10-nics");
    assert_eq!(nccl_nics(&four, ring), [Some("=mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1"); 16]);
    assert_eq!(floors(&four, ring)[0], [140]);

    // Eight GPUs use eight of the ten NICs, and NCCL may choose which.
    let all = dry_run("cluster-h200 --nodes 2", "h200-10-nics");
    assert_eq!(nccl_nics(&all, ring), [None; 16]);
    assert_eq!(floors(&all, ring)[0], [280]);
    job(&all, "cluster-all-reduce@cluster");
}

#[test]
fn a_job_on_a_rail_keeps_nccl_to_that_rail_unless_the_plan_chooses() {
    let site = Site::new();
    let suite = |name: &str, more: &str| {
        format!("  - {{ name: {name}, engine: nccl, with: {{ placement: rails }}, {more} }}\n")
    };
    site.write(
        "plan.yaml",
        suites(&[suite("ours", ""), suite("theirs", "env: { NCCL_IB_HCA: mlx5 }")]),
    );
    let planned =
        dry_run(&format!("{} --nodes 2", site.path("plan.yaml").display()), "h200-10-nics");
    let of_suite =
        |name: &'static str| jobs(&planned).iter().filter(move |job| job["suite"] == name);
    assert_eq!(of_suite("ours").count(), 8);
    for job in of_suite("ours") {
        let own = format!("=mlx5_{}:1", job["ranks"][0]["seat"]["nic"]);
        assert_eq!(nccl_nics(&planned, job["id"].as_str().unwrap()), [Some(&*own); 2]);
    }
    for job in of_suite("theirs") {
        assert_eq!(nccl_nics(&planned, job["id"].as_str().unwrap()), [None; 2]);
    }
}

#[test]
fn pairs_of_nodes_run_both_ways_and_keep_the_ids_of_one_way() {
    let ids = |planned: &Value| -> Vec<String> {
        let own = each(planned, "id").into_iter().filter(|id| id.starts_with("tcp-bandwidth"));
        own.map(Into::into).collect()
    };
    let both = dry_run("tcp --nodes 4", "h200-10-nics");
    let one = dry_run("tcp --nodes 4 --set directions=one", "h200-10-nics");
    assert!(!ids(&one).is_empty() && ids(&one).iter().all(|id| ids(&both).contains(id)));
    assert_eq!(ids(&both).len(), 2 * ids(&one).len());
}

#[test]
fn an_xid_that_follows_from_another_names_the_first() {
    let log = project("fixtures/cases/logs/xid45-after-149.log");
    let ran = Site::new().run(&format!("doctor --log {}", log.display()));
    assert_has(&ran.exits(1).out, &["raised Xid 149"]);
}
