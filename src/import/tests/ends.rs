//! Tests between two ends, of which each prints its own table.

use super::*;

/// What `host` prints of a one-way run between two LIDs.
fn table(host: &str, is_client: bool, [local, remote]: [u8; 2], rate: &str) -> String {
    let text = log("written/perftest-write-bw.txt")
        .replace("local address: LID 0x04", &format!("local address: LID {local:#04x}"))
        .replace("remote address: LID 0x05", &format!("remote address: LID {remote:#04x}"))
        .replace("10000.00", rate);
    let lines = text.lines().filter(|line| is_client || !line.contains("TX depth"));
    lines.map(|line| format!("{host}{line}\n")).collect()
}

/// Each job's ends, as "a/mlx5_2 b/mlx5_2".
fn ends(texts: &[&str]) -> Vec<String> {
    let run = try_import(texts, &Hints::default()).unwrap();
    let end = |rank: &crate::model::Rank| {
        let node = &run.record.inventory.nodes[rank.binding.node as usize];
        let nic = rank.binding.nic.map(|nic| format!("/{}", node.nics[nic as usize].name));
        format!("{}{}", node.host, nic.unwrap_or_default())
    };
    let job = |job: &Job| job.ranks.iter().map(end).collect::<Vec<_>>().join(" ");
    run.record.plan.jobs.iter().map(job).collect()
}

#[test]
fn both_copies_of_a_run_are_one_job_from_the_client() {
    for (a, b, wanted) in
        [("a: ", "b: ", "b/mlx5_2 a/mlx5_7"), ("", "", "unnamed0/mlx5_2 unnamed1/mlx5_7")]
    {
        let server = table(a, false, [1, 2], "9000.00").replace("mlx5_2", "mlx5_7");
        let client = table(b, true, [2, 1], "9000.00");
        assert_eq!(ends(&[&format!("{server}{client}")]), [wanted]);
        assert_eq!(ends(&[&client, &server]), [wanted]);
    }
}

#[test]
fn a_read_flows_from_the_server() {
    let text = table("a: ", false, [1, 2], "1.00") + &table("b: ", true, [2, 1], "1.00");
    assert_eq!(ends(&[&text.replace("Write", "Read")]), ["a/mlx5_2 b/mlx5_2"]);
}

#[test]
fn a_run_each_way_is_a_job_each_way() {
    let (there, back) = (table("a: ", true, [1, 2], "1.00"), table("b: ", true, [2, 1], "1.00"));
    assert_eq!(ends(&[&there, &back]), ["a/mlx5_2 b/mlx5_2", "b/mlx5_2 a/mlx5_2"]);
}

#[test]
fn each_pair_keeps_its_own_hosts_even_where_lids_recur() {
    for [c, d] in [[3, 4], [1, 2]] {
        let text = [
            table("a: ", false, [1, 2], "9000.00"),
            table("b: ", true, [2, 1], "9000.00"),
            table("c: ", false, [c, d], "2000.00"),
            table("d: ", true, [d, c], "2000.00"),
        ];
        assert_eq!(ends(&[&text.concat()]), ["b/mlx5_2 a/mlx5_2", "d/mlx5_2 c/mlx5_2"]);
    }
}

#[test]
fn an_unnamed_peer_is_none_of_the_named_hosts() {
    let (a, b) = (table("a: ", true, [1, 9], "1.00"), table("b: ", true, [2, 9], "2.00"));
    assert_eq!(ends(&[&a, &b]), ["a/mlx5_2 unnamed-0x09/mlx5_2", "b/mlx5_2 unnamed-0x09/mlx5_2"]);

    let osu = |host: &str| -> String {
        log("written/osu-bw.txt").lines().map(|line| format!("{host}: {line}\n")).collect()
    };
    let mut found = ends(&[&osu("a"), &osu("b")]);
    found.dedup();
    assert_eq!(found, ["a a-peer1", "b b-peer1"]);
}
