//! Against nccl-tests, with every rank on the first GPU.

use std::cell::RefCell;
use std::process::Command;

use crate::{Figures, Result, benchplan, compare, metric, output, text};

const OPS: [&str; 9] = [
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "broadcast",
    "reduce",
    "alltoall",
    "sendrecv",
    "gather",
    "scatter",
];

/// The out-of-place columns of a row of nccl-tests.
struct Row {
    bytes: u64,
    count: u64,
    microseconds: f64,
    algbw: f64,
    busbw: f64,
}

/// Runs `op` under Open MPI, with the settings that benchplan gives ranks that share a GPU.
fn nccl_tests(folder: &str, op: &str, ranks: u32, arguments: &str) -> Result<(Vec<Row>, f64)> {
    let mut command = Command::new("mpirun");
    command.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
        "-np",
        &ranks.to_string(),
    ]);
    command.args([
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]);
    command.args([
        "sh",
        "-c",
        r#"NCCL_HOSTID=rank$OMPI_COMM_WORLD_RANK exec "$0" "$@""#,
        &format!("{folder}/{op}_perf"),
    ]);
    command.args(arguments.split(' ')).envs([
        ("NCCL_TESTS_DEVICE", "0"),
        ("NCCL_SOCKET_IFNAME", "lo"),
        ("NCCL_NET", "Socket"),
    ]);
    let (log, seconds) = output(&mut command)?;
    let row = |line: &str| {
        let cells: Vec<&str> = line.split_whitespace().collect();
        let figure = |at: usize| cells.get(at)?.parse::<f64>().ok();
        Some(Row {
            bytes: cells.first()?.parse().ok()?,
            count: figure(1)? as u64,
            microseconds: figure(5)?,
            algbw: figure(6)?,
            busbw: figure(7)?,
        })
    };
    Ok((log.lines().filter_map(row).collect(), seconds))
}

/// Times from 4 MiB up, with sizes, counts and bus factors checked on the way. `RANKS` and `OPS`
/// narrow it. `LEAST=4194324` gives sizes that round, at which nccl-tests' buffers are unaligned.
pub fn times(folder: &str, pairs: usize) -> Result<()> {
    let least: u64 = std::env::var("LEAST").map_or(Ok(4 << 20), |bytes| bytes.parse())?;
    let ops = std::env::var("OPS").unwrap_or(OPS.join(","));
    for ranks in std::env::var("RANKS").unwrap_or("1,2,4".into()).split(',') {
        let ranks: u32 = ranks.parse()?;
        // Alone, a rank is so fast that only a window as large as benchplan's keeps L2 out of it.
        let (most, iterations) = if ranks == 1 { (least * 64, 200) } else { (least * 4, 20) };
        let name = |op: &str, bytes: u64| format!("{op}, {ranks} ranks, {:3} MiB, us", bytes >> 20);
        let (jobs, rows) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let ours = || {
            let (sweep, each) = (format!("{least}..{most}:x4"), ranks.to_string());
            jobs.replace(
                benchplan(&[
                    "bench",
                    "nccl",
                    "--placement",
                    "gpu0",
                    "--op",
                    &ops,
                    "--size",
                    &sweep,
                    "--ranks-per-gpu",
                    &each,
                ])?
                .0,
            );
            let figure = |job: &serde_json::Value| {
                (
                    name(text(job, "op"), job["params"]["bytes"].as_u64().unwrap_or(0)),
                    metric(job, "latency") * 1e6,
                )
            };
            Ok(jobs.borrow().iter().map(figure).collect())
        };
        let theirs = || {
            let mut figures = Figures::new();
            rows.borrow_mut().clear();
            for op in ops.split(',') {
                let (own, _) = nccl_tests(
                    folder,
                    op,
                    ranks,
                    &format!("-b {least} -e {most} -f 4 -w 2 -n {iterations} -c 0"),
                )?;
                figures.extend(own.iter().map(|row| (name(op, row.bytes), row.microseconds)));
                rows.borrow_mut().extend(own);
            }
            Ok(figures)
        };
        compare(pairs, ours, theirs)?;

        let (jobs, rows) = (jobs.take(), rows.take());
        let differs = |(job, row): &(&serde_json::Value, &Row)| {
            let factor = metric(job, "busbw") / metric(job, "algbw");
            // It prints two decimals.
            job["params"]["bytes"] != row.bytes
                || job["params"]["count"] != row.count
                || (row.algbw * factor - row.busbw).abs() > 0.005 * (1.0 + factor) + 1e-9
        };
        let wrong: Vec<_> =
            jobs.iter().zip(&rows).filter(differs).map(|(job, _)| &job["id"]).collect();
        println!(
            "size, count and bus factor: {} of our jobs, {} of its rows, these differ: {wrong:?}",
            jobs.len(),
            rows.len()
        );
    }
    Ok(())
}

/// 200 jobs on `RANKS` ranks: one benchplan, against one nccl-tests for each op, type and reduction.
pub fn matrix(folder: &str, pairs: usize) -> Result<()> {
    let (ops, types, reductions) =
        ("all_reduce,reduce_scatter", "int8,int32,half,bfloat16,float", "sum,prod,min,max,avg");
    let ranks = std::env::var("RANKS").unwrap_or("1".into());
    let wall = |seconds: f64| {
        Figures::from([(format!("200 jobs on {ranks} ranks, wall time, s"), seconds)])
    };
    let ours = || {
        let axes = ["--op", ops, "--dtype", types, "--redop", reductions, "--size", "64K..4M:x4"];
        let (jobs, seconds) = benchplan(
            &[&["bench", "nccl", "--placement", "gpu0", "--ranks-per-gpu", &ranks][..], &axes]
                .concat(),
        )?;
        if jobs.len() == 200 { Ok(wall(seconds)) } else { Err("a job did not run".into()) }
    };
    let theirs = || {
        let mut seconds = 0.0;
        for (op, dtype) in
            ops.split(',').flat_map(|op| types.split(',').map(move |dtype| (op, dtype)))
        {
            for reduction in reductions.split(',') {
                seconds += nccl_tests(
                    folder,
                    op,
                    ranks.parse()?,
                    &format!("-b 64K -e 4M -f 4 -d {dtype} -o {reduction}"),
                )?
                .1;
            }
        }
        Ok(wall(seconds))
    };
    compare(pairs, ours, theirs)
}
