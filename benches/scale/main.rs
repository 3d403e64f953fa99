//! What a cluster-wide NCCL sweep costs the coordinator: `cargo bench --bench scale`. It needs `cc`.
//!
//! The coordinator is `benchplan run`, with its storing, judging and reports. It reaches each node
//! through "ssh", which is this program: the agent's own combiner with eight simulated ranks.
//! `BENCHPLAN` names another binary, and `NODES` another size.

mod node;

// The agent's code, which the library does not export, and stand-ins for the types that it names.
#[path = "../../src/execute/combiner.rs"]
mod combiner;
#[allow(unused)]
#[path = "../../src/engine/team.rs"]
mod engine;
mod model;
#[allow(unused)]
#[path = "../../src/execute/protocol.rs"]
mod protocol;
#[allow(unused)]
#[path = "../../src/execute/rank_log.rs"]
mod rank_log;

use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

const SIZES: usize = 20;
const PLAN: &str = "suites:
  - name: sweep
    engine: nccl
    with: { placement: cluster, op: all_reduce }
    matrix: { size: { from: 4KiB, to: 2GiB, factor: 2 } }
    thresholds: [{ latency: { max: 1s } }]
";
/// The unit of the times in /proc.
const TICKS_A_SECOND: f64 = 100.0;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct CoordinatorCost {
    cpu_seconds: f64,
    kernel_seconds: f64,
    megabytes: f64,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    if let [program, .., host, _command] = &arguments[..]
        && Path::new(program).ends_with("ssh")
    {
        return node::serve(host);
    }
    let benchplan = std::env::var("BENCHPLAN").unwrap_or(env!("CARGO_BIN_EXE_benchplan").into());
    let nodes: usize = std::env::var("NODES").map_or(Ok(1024), |text| text.parse())?;
    let folder = tempfile::tempdir()?;
    prepare(&benchplan, folder.path())?;

    let small = sweep(&benchplan, folder.path(), nodes / 8)?;
    let large = sweep(&benchplan, folder.path(), nodes)?;
    println!("targets at 1024 nodes: 20 s of CPU, 500 MB");
    println!(
        "eight times the ranks cost {:.1} times the CPU and {:.1} times the memory (target: 10)",
        large.cpu_seconds / small.cpu_seconds,
        large.megabytes / small.megabytes
    );
    Ok(())
}

/// Writes the plan, the inventory that every node reports, and the stand-in for ssh.
fn prepare(benchplan: &str, folder: &Path) -> Result<()> {
    fs::write(folder.join("plan.yaml"), PLAN)?;
    std::os::unix::fs::symlink(std::env::current_exe()?, folder.join("ssh"))?;
    let topo = Command::new("tests/fakes/node/simulate")
        .args(["hgx-h100", "--", benchplan, "topo", "--format", "json"])
        .stderr(Stdio::inherit())
        .output()?;
    Ok(fs::write(folder.join(node::INVENTORY_FILE), topo.stdout)?)
}

fn sweep(benchplan: &str, folder: &Path, nodes: usize) -> Result<CoordinatorCost> {
    let (out, began) = (format!("out-{nodes}"), Instant::now());
    let mut coordinator = Command::new(benchplan)
        .args(["run", "plan.yaml", "--out", &out, "--hosts", &format!("gpu[0001-{nodes:04}]")])
        .current_dir(folder)
        .env("PATH", folder)
        .stdout(File::create(folder.join("report"))?)
        .stderr(File::create(folder.join("progress"))?)
        .spawn()?;
    let cost = await_cost(Pid::from_child(&coordinator))?;
    let progress = fs::read_to_string(folder.join("progress"))?;
    if !coordinator.wait()?.success() || progress.matches("] pass ").count() != SIZES {
        return Err(format!("the sweep did not pass:\n{progress}").into());
    }
    println!(
        "{nodes} nodes, {} ranks, {SIZES} sizes: {:.1} s of CPU ({:.1} s in the kernel), {:.0} MB, {} log files, in {:.0} s",
        8 * nodes,
        cost.cpu_seconds,
        cost.kernel_seconds,
        cost.megabytes,
        fs::read_dir(folder.join(out).join("logs"))?.count(),
        began.elapsed().as_secs_f64()
    );
    Ok(cost)
}

/// What the process itself has used when it ends. `time` would add its children, the nodes.
fn await_cost(pid: Pid) -> Result<CoordinatorCost> {
    let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}"));
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let mut peak_kibibytes = 0.0;
    while waitid(WaitId::Pid(pid), peek)?.is_none() {
        if let Some(peak) = read("status")?.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
            peak_kibibytes = peak.trim_end_matches("kB").trim().parse()?;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let stat = read("stat")?;
    let after_name: Vec<&str> = stat.rsplit(')').next().unwrap_or("").split_whitespace().collect();
    let (user, system) = (after_name[11].parse::<f64>()?, after_name[12].parse::<f64>()?);
    Ok(CoordinatorCost {
        cpu_seconds: (user + system) / TICKS_A_SECOND,
        kernel_seconds: system / TICKS_A_SECOND,
        megabytes: peak_kibibytes * 1024.0 / 1e6,
    })
}
