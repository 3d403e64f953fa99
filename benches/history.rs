//! What `history` costs on a year of nightly runs: `cargo bench --bench history`. It needs GNU time,
//! and about 7 GB of temporary space. RUNS and JOBS set the size, and BENCHPLAN the binary. FOLDER
//! names a place in which the runs are kept, and from which they are used again.

mod cost;

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use serde_json::{Value, json};

/// A real run on one H200. Each GPU of the fleet gets its jobs, with their results in full.
const PATTERN: &str = "fixtures/170d88a/runs/h200-passed";
const GPUS_PER_NODE: usize = 8;

/// Text with gaps, which is quicker to fill than JSON is to build.
struct TextPattern(Vec<String>);

impl TextPattern {
    /// The gaps are where `value` has "GAP", or a string of that alone.
    fn of(value: &Value) -> Self {
        Self(value.to_string().replace("\"GAP\"", "GAP").split("GAP").map(String::from).collect())
    }

    fn write(
        &self,
        fillings: &[&dyn std::fmt::Display],
        out: &mut impl Write,
    ) -> std::io::Result<()> {
        assert_eq!(self.0.len(), fillings.len() + 1);
        self.0.iter().zip(fillings).try_for_each(|(text, own)| write!(out, "{text}{own}"))?;
        out.write_all(self.0[fillings.len()].as_bytes())
    }
}

struct GpuTest {
    job: TextPattern,
    result: TextPattern,
    rate: f64,
    /// The standard deviation between runs, as a share of the rate.
    noise: f64,
}

fn gpu_tests(record: &Value) -> Result<Vec<GpuTest>, Box<dyn Error>> {
    let results = fs::read_to_string(Path::new(PATTERN).join("results.jsonl"))?;
    let jobs = record["plan"]["jobs"].as_array().ok_or("the record has no jobs")?;
    let mut tests = Vec::new();
    let results: Vec<Value> =
        results.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    for mut job in jobs.iter().cloned() {
        let Some(test) = job["id"].as_str().and_then(|id| id.strip_suffix("@n0.gpu0")) else {
            continue;
        };
        let last = results.iter().rfind(|result| result["job"] == job["id"]);
        let mut result = last.ok_or("a job has no result")?.clone();
        result["attempt"] = json!(1);
        job["id"] = json!(format!("{test}@nGAP.gpuGAP"));
        result["job"] = job["id"].clone();
        let rank = &mut job["ranks"][0];
        (rank["seat"]["node"], rank["seat"]["gpu"]) = (json!("GAP"), json!("GAP"));
        rank["gpus"] = json!(["GAP"]);
        let value = &mut result["reading"]["metrics"]["bandwidth"]["value"];
        let rate = std::mem::replace(value, json!("GAP")).as_f64().ok_or("a job has no rate")?;
        let noise = if job["suite"] == "hbm" { 0.0003 } else { 0.015 };
        tests.push(GpuTest {
            job: TextPattern::of(&job),
            result: TextPattern::of(&result),
            rate,
            noise,
        });
    }
    Ok(tests)
}

fn node(pattern: &Value, host: usize) -> Value {
    let mut node = pattern.clone();
    let gpu = |index: usize| {
        let mut gpu = pattern["gpus"][0].clone();
        gpu["serial"] = json!(format!("{:013}", host * GPUS_PER_NODE + index));
        gpu
    };
    node["host"] = json!(format!("gpu{host:04}"));
    node["gpus"] = (0..GPUS_PER_NODE).map(gpu).collect();
    node["health"]["gpus"] = json!(vec![&pattern["health"]["gpus"][0]; GPUS_PER_NODE]);
    node
}

/// Each night another node is drained, which renumbers those after it. Every 30 nights a node
/// loses 7.5% for a week.
fn write_runs(folder: &Path, runs: usize, jobs: usize) -> Result<(), Box<dyn Error>> {
    let mut record: Value =
        serde_json::from_slice(&fs::read(Path::new(PATTERN).join("run.json"))?)?;
    let (tests, pattern) = (gpu_tests(&record)?, record["inventory"]["nodes"][0].take());
    let host_count = jobs.div_ceil(tests.len() * GPUS_PER_NODE) + 1;
    let nodes: Vec<String> = (0..host_count).map(|host| node(&pattern, host).to_string()).collect();
    (record["started"], record["inventory"]["nodes"]) = (json!("GAP"), json!(["GAP"]));
    record["plan"]["jobs"] = json!(["GAP"]);
    let record = TextPattern::of(&record);

    let mut state = 1u64;
    let mut uniform = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state as f64 / u64::MAX as f64 - 0.5
    };
    for night in 0..runs {
        let hosts: Vec<usize> =
            (0..host_count).filter(|host| *host != night * 7 % host_count).collect();
        let is_slow_week = (10..17).contains(&(night % 30)) && night + 10 < runs;
        let run = folder.join(format!("{night:03}"));
        fs::create_dir_all(&run)?;
        let mut results = BufWriter::new(File::create(run.join("results.jsonl"))?);
        let mut planned = Vec::new();
        let gpus =
            || (0..hosts.len()).flat_map(|node| (0..GPUS_PER_NODE).map(move |gpu| (node, gpu)));
        for (test, (node, gpu)) in tests.iter().flat_map(|test| gpus().map(move |gpu| (test, gpu)))
        {
            let is_slow = is_slow_week && hosts[node] == night / 30 % host_count;
            // Three uniform values add up to a standard deviation of a half.
            let noise = 2.0 * test.noise * (uniform() + uniform() + uniform());
            let rate = test.rate * (1.0 + noise) * if is_slow { 0.925 } else { 1.0 };
            test.job.write(&[&node, &gpu, &node, &gpu, &gpu], &mut planned)?;
            planned.push(b',');
            test.result.write(&[&node, &gpu, &rate], &mut results)?;
            writeln!(results)?;
        }
        results.flush()?;
        planned.pop();
        let started =
            json!(jiff::Timestamp::from_second(1_767_232_800 + 86_400 * night as i64)?.to_string());
        let inventory = hosts.iter().map(|host| &*nodes[*host]).collect::<Vec<_>>().join(",");
        let planned = String::from_utf8(planned)?;
        record
            .write(&[&started, &inventory, &planned], &mut File::create(run.join("run.json"))?)?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let setting =
        |name: &str, default: usize| std::env::var(name).map_or(Ok(default), |own| own.parse());
    let (runs, jobs) = (setting("RUNS", 365)?, setting("JOBS", 10_000)?);
    let scratch = tempfile::tempdir()?;
    let folder = std::env::var_os("FOLDER").map_or(scratch.path().to_owned(), Into::into);
    let name = format!("{runs}-runs-of-{jobs}-jobs");
    if !folder.join(&name).exists() {
        write_runs(&folder.join(&name), runs, jobs)?;
    }
    println!("target: 365 runs of 10,000 jobs in 30 s and 1000 MB");
    for format in ["table", "html"] {
        let cost = cost::measure(&folder, &["history", &name, "--format", format], 1)?;
        println!("{name}, {format}: {:.1} s, {:.0} MB", cost.seconds, cost.megabytes);
    }
    Ok(())
}
