//! nccl-tests and rccl-tests. The text and the JSON both become a `NcclTable`, and that becomes rows.

mod collective;
mod json;
mod text;

use std::collections::HashMap;

pub use json::{from_json, from_records};
pub use text::{SIGNATURE, parse};

use super::test::{Host, MAX_DEVICES, RowPlace, mismatch};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::Typed;
use crate::catalog::command::Tool;
use crate::catalog::nccl::{Algo, Dtype, NcclOp, Proto};
use crate::model::{Gpu, Library, Params, Value};

/// What one run of one collective printed.
struct NcclTable {
    test: ToolRun,
    /// The collective, where the log names it.
    name: Option<String>,
    /// The collective of a command line above the table, which the numbers must bear out.
    op_on_command_line: Option<String>,
    devices: Vec<RankDevice>,
    /// Ranks and nodes, from a log that counts them and does not list them.
    counts: Option<(u32, u32)>,
    graph: bool,
    iterations: u64,
    version: Option<String>,
    /// Before 2022, each collective printed only the columns that it had a use for.
    has_redop_column: bool,
    has_root_column: bool,
    results: Vec<NcclTiming>,
    /// The footer's count of values out of bounds.
    out_of_bounds: Option<u64>,
}

#[derive(Clone)]
struct RankDevice {
    group: u64,
    host: String,
    index: u32,
    bus: String,
    model: String,
}

/// The out-of-place or the in-place half of a row, in base units.
#[derive(Clone, Default)]
struct NcclTiming {
    line: usize,
    size: u64,
    count: Option<u64>,
    dtype: String,
    redop: Option<String>,
    root: Option<u64>,
    in_place: bool,
    time: f64,
    /// The time is what the CPU took to launch the operation.
    is_cpu_time: bool,
    algbw: f64,
    busbw: f64,
    check: DataCheck,
    details: Params,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum DataCheck {
    #[default]
    NotChecked,
    /// The count of wrong elements.
    Wrong(u64),
    /// The largest difference, as printed until 2022.
    Delta(f64),
    /// A difference that rccl-tests marked as too large.
    Marked(f64),
}

/// A spelling of a choice, as the native engine reads it.
fn native<T: Typed>(spelling: &str) -> Option<T> {
    T::read(&T::KIND.parse(&spelling.into()).ok()?)
}

/// "all_reduce", from `all_reduce_perf`, `all_reduce_perf_mpi` or `AllReduce`.
fn op_name(program: &str) -> String {
    let file = program.rsplit(['/', '\\']).next().unwrap_or(program);
    let name = file.split("_perf").next().unwrap_or(file);
    native::<NcclOp>(name).map_or_else(|| super::text::slug(name), |op| op.to_string())
}

/// "2.28.3", from 22803.
fn version_of(code: u64) -> String {
    let major = if code < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", code / major, code % major / 100, code % 100)
}

/// The ranks of a table, as the parameters and the place of its jobs.
struct TableRanks {
    /// In each communicator.
    count: Option<u64>,
    place: RowPlace,
    axes: Params,
}

impl NcclTable {
    fn new(line: usize) -> Self {
        Self {
            test: ToolRun::new(Tool::NcclTests, line),
            name: None,
            op_on_command_line: None,
            devices: Vec::new(),
            counts: None,
            graph: false,
            iterations: 0,
            version: None,
            has_redop_column: true,
            has_root_column: true,
            results: Vec::new(),
            out_of_bounds: None,
        }
    }

    fn set_variable(&mut self, name: &str, value: &str) {
        let is_secret = ["TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL", "KEY"]
            .iter()
            .any(|word| name.contains(word));
        if name.starts_with("NCCL_") && !is_secret && self.test.env.len() < 200 {
            self.test.env.insert(name.into(), value.into());
        }
    }

    fn finish(mut self, hints: &Hints) -> ToolRun {
        let ranks = if self.devices.is_empty() { self.unlisted(hints) } else { self.listed() };
        let op = collective::identify(&self, ranks.count, hints);
        (self.test.op, self.test.ranks) = (op.clone().ok(), ranks.count);
        let has_old_algbw = collective::has_old_algbw(&self, op.as_deref().ok(), ranks.count);
        if has_old_algbw {
            self.test.note("algbw is converted: until 2020 it left out a rank's own share");
        }
        for timing in &self.results {
            let mut row = self.row(timing, op.as_deref().unwrap_or("unknown"), &ranks);
            let share = ranks.count.filter(|_| has_old_algbw).map(|n| (n - 1) as f64 / n as f64);
            add_metrics(&mut row, timing, timing.algbw / share.unwrap_or(1.0));
            row.error = op.clone().err().map(Into::into);
            self.test.rows.push(row);
        }
        if !self.results.is_empty()
            && self.results.iter().all(|one| one.check == DataCheck::NotChecked)
        {
            self.test.note("nccl-tests ran without checking its data");
        }
        if let Some(count) = self.out_of_bounds.filter(|count| *count > 0) {
            self.test.note(format!("the footer counts {count} values out of bounds"));
            if self.test.rows.iter().all(|row| row.reading.mismatch.is_none()) {
                let found = format!("{count} out of bounds");
                self.test.mismatch = Some(mismatch(Tool::NcclTests, count, found));
            }
        }
        if let Some(version) = self.version {
            let library = Library { name: "nccl".into(), path: String::new(), version };
            self.test.hosts.iter_mut().for_each(|host| host.libraries = vec![library.clone()]);
        }
        self.test
    }

    fn row(&self, timing: &NcclTiming, op: &str, ranks: &TableRanks) -> ResultRow {
        let mut row = ResultRow::new(timing.line, ranks.place.clone());
        let dtype = native::<Dtype>(&timing.dtype);
        row.axis("op", op);
        row.axis("size", timing.size);
        row.axis("dtype", dtype.map_or(timing.dtype.clone(), |dtype| dtype.to_string()));
        if let Some(redop) = timing.redop.as_deref().filter(|redop| *redop != "sum") {
            row.axis("redop", redop);
        }
        if let Some(root @ 1..) = timing.root {
            row.axis("root", root);
        }
        row.axis("in_place", Value::Bool(timing.in_place));
        if self.graph {
            row.axis("graph", Value::Bool(true));
        }
        let forced = |name: &str| self.test.env.get(name).map(String::as_str);
        if let Some(algo) = forced("NCCL_ALGO").and_then(native::<Algo>) {
            row.axis("algo", algo.to_string());
        }
        if let Some(proto) = forced("NCCL_PROTO").and_then(native::<Proto>) {
            row.axis("proto", proto.to_string());
        }
        ranks.axes.iter().for_each(|(name, value)| row.axis(name, value.clone()));
        row.fixed.set("bytes", timing.size);
        if let Some(count) = &timing.count {
            row.fixed.set("count", *count);
        }

        let wrong = match timing.check {
            DataCheck::Wrong(count) if count > 0 => Some((count, format!("{count} wrong"))),
            DataCheck::Marked(delta) => Some((1, format!("an error of {delta:e}"))),
            // The column is rounded, so a footer that found nothing wrong knows better.
            DataCheck::Delta(delta)
                if self.out_of_bounds != Some(0) && delta > allowed_delta(dtype, ranks.count) =>
            {
                Some((1, format!("an error of {delta:e}")))
            }
            _ => None,
        };
        row.reading.verified = timing.check != DataCheck::NotChecked && wrong.is_none();
        row.reading.mismatch = wrong.map(|(count, found)| mismatch(Tool::NcclTests, count, found));
        row.reading.iterations = self.iterations;
        row.reading.details = timing.details.clone();
        row
    }

    /// The ranks of a log that lists its devices.
    fn listed(&mut self) -> TableRanks {
        let (mut hosts, mut positions) = (Vec::<Host>::new(), HashMap::new());
        let (mut bindings, mut ranks_per_gpu) = (Vec::new(), HashMap::<_, u64>::new());
        for (rank, device) in self.devices.iter().enumerate() {
            let at = *positions.entry(&device.host).or_insert(hosts.len());
            if at == hosts.len() {
                hosts.push(Host::named(&device.host));
            }
            // Where the scheduler gives each rank one GPU, all are device 0, and the bus tells them
            // apart. Old releases print a bus of 0 for every GPU of some virtual machines.
            let identity = (at, device.index, &device.bus, (device.bus == "0x00").then_some(rank));
            let sharing = ranks_per_gpu.entry(identity).or_default();
            *sharing += 1;
            let mut indices = (device.index..MAX_DEVICES).chain(0..device.index);
            let free = indices.find(|index| !hosts[at].gpus.contains_key(index));
            if let Some(index) = free.filter(|_| *sharing == 1) {
                let (model, bus_id) = (device.model.clone(), device.bus.clone());
                hosts[at].gpus.insert(index, Gpu { model, bus_id, ..Gpu::default() });
                bindings.push((at, index));
            }
        }
        let count = self.devices.iter().filter(|one| one.group == self.devices[0].group).count();
        let mut axes = Params::default();
        axes.set("ranks", count);
        if count < self.devices.len() {
            axes.set("groups", self.groups(count, hosts.len()));
        }
        if let Some(most) = ranks_per_gpu.into_values().max().filter(|most| *most > 1) {
            axes.set("ranks_per_gpu", most);
        }
        self.test.hosts = hosts;
        TableRanks { count: Some(count as u64), place: RowPlace::Gpus(bindings.into()), axes }
    }

    /// How `NCCL_TESTS_SPLIT` divided the ranks into communicators of `each`.
    fn groups(&self, each: usize, hosts: usize) -> Value {
        let first = &self.devices[0];
        let members = || self.devices.iter().filter(|device| device.group == first.group);
        let on_first_host = members().filter(|device| device.host == first.host).count();
        let groups = self.devices.len() / each;
        match (on_first_host, hosts > 1) {
            (_, true) if on_first_host == each && groups == hosts => "node".into(),
            (1, true) if each == hosts => "rail".into(),
            _ => groups.into(),
        }
    }

    /// The ranks of an excerpt, from the numbers or the flags.
    fn unlisted(&mut self, hints: &Hints) -> TableRanks {
        let stated = self.counts.map(|(ranks, _)| u64::from(ranks));
        let count = stated.or_else(|| collective::ranks(self)).or(hints.ranks.map(u64::from));
        let Some(count) = count else {
            if !self.results.is_empty() {
                self.test.note("the log does not list its ranks; --ranks and --nodes count them");
            }
            return TableRanks { count: None, place: RowPlace::Unknown, axes: Params::default() };
        };
        let mut axes = Params::default();
        axes.set("ranks", count);
        let nodes = self.counts.map(|(_, nodes)| nodes).or(hints.nodes).map(u64::from);
        let each = count.div_ceil(nodes.unwrap_or(1));
        if (nodes.is_none() && each > 8) || each > u64::from(MAX_DEVICES) {
            self.test.note("the log does not list its hosts; --nodes counts them");
            return TableRanks { count: Some(count), place: RowPlace::Unknown, axes };
        }
        if nodes.is_none() {
            self.test
                .note("the log does not list its hosts, so one is assumed; --nodes counts them");
        }
        let bindings: Vec<_> =
            (0..count).map(|n| ((n / each) as usize, (n % each) as u32)).collect();
        self.test.hosts = vec![Host::default(); count.div_ceil(each) as usize];
        TableRanks { count: Some(count), place: RowPlace::Gpus(bindings.into()), axes }
    }
}

fn add_metrics(row: &mut ResultRow, timing: &NcclTiming, algbw: f64) {
    if timing.is_cpu_time {
        row.detail("cpu_time", Value::Float(timing.time));
    } else {
        row.time("latency", timing.time);
    }
    // Two decimals of GB/s leave a small size two digits at most, and the time has four.
    let exact = timing.size as f64 / timing.time;
    let is_coarse = algbw < 0.5e9 && !timing.is_cpu_time && (exact - algbw).abs() <= 0.01e9;
    let ranks = row.param("ranks").and_then(Value::as_number);
    let op = row.param("op").and_then(NcclOp::read);
    match op.zip(ranks).filter(|_| is_coarse) {
        Some((op, ranks)) => {
            row.rate("algbw", exact);
            row.rate("busbw", exact * op.bus_factor(ranks as u64));
        }
        None => {
            row.rate("algbw", algbw);
            row.rate("busbw", timing.busbw);
        }
    }
}

/// The largest difference that nccl-tests allowed until 2022.
fn allowed_delta(dtype: Option<Dtype>, ranks: Option<u64>) -> f64 {
    let each = match dtype {
        Some(Dtype::F16 | Dtype::Bf16) => 1e-2,
        Some(Dtype::F32) => 1e-5,
        Some(Dtype::F64) => 1e-12,
        _ => 0.0,
    };
    each * (ranks.unwrap_or(2).max(2) - 1) as f64
}
