//! What a parser gives: one run of a tool, in the terms of the native engine.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::Hints;

use super::text::{self, LogLine};
use crate::catalog::Engine;
use crate::catalog::command::Tool;
use crate::model::log::failures::{FailureKind, failure};
use crate::model::{
    Dimension, EngineError, EngineErrorKind, Env, Gpu, Library, Metric, Mismatch, Nic, Params,
    Part, Reading, Text, Value,
};

/// The highest GPU index and NUMA node of a host, plus one.
pub const MAX_DEVICES: u32 = 128;

pub(super) const TWO_HOSTS_ASSUMED: &str =
    "the log does not name its hosts, so two are assumed; --nodes 1 says one";

/// One run of a tool.
#[derive(Debug)]
pub struct ToolRun {
    pub tool: Tool,
    /// Where it begins.
    pub line: usize,
    /// At least one.
    pub hosts: Vec<Host>,
    pub rows: Vec<ResultRow>,
    /// The library's settings that the log shows.
    pub env: Env,
    /// What was assumed or left out, which every report shows.
    pub notes: Vec<String>,
    /// The numbers of the lines that its processes printed.
    pub printed: Vec<usize>,
    /// Those of them that bear on a finding, for the caller to fill in.
    pub relevant_lines: Vec<String>,
    pub(super) ends: Connection,
    /// The operation, for the row of a test that gave no other.
    pub(super) op: Option<String>,
    /// Its ranks, for that row too.
    pub(super) ranks: Option<u64>,
    /// Why the rows cannot be all that the tool measured.
    pub(super) errors: Vec<String>,
    /// It is the end of a test that measures nothing, so it has no row.
    pub(super) is_passive: bool,
    /// A line that says that a program died.
    pub(super) fatal_line: Option<LogLine>,
    /// Wrong data that no row accounts for.
    pub(super) mismatch: Option<Mismatch>,
}

/// What a table of perftest says of its connection.
#[derive(Clone, Debug, Default)]
pub struct Connection {
    /// The LID or the GID of the end that printed, and of the other.
    pub addresses: [Option<String>; 2],
    /// The server printed it.
    pub is_server: bool,
}

/// What a log says of one machine.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: Option<String>,
    /// By the tool's index. An empty model is unknown.
    pub gpus: BTreeMap<u32, Gpu>,
    pub nic: Option<Nic>,
    pub numa_nodes: u32,
    pub driver: Option<String>,
    pub libraries: Vec<Library>,
}

impl Host {
    pub fn named(name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..Self::default() }
    }
}

/// One job and its result.
#[derive(Clone, Debug)]
pub struct ResultRow {
    pub line: usize,
    pub place: RowPlace,
    /// The parameters that its id shows.
    pub axes: Params,
    /// The other parameters that the log states.
    pub fixed: Params,
    pub reading: Reading,
    pub error: Option<EngineError>,
}

/// Where a row was measured, among the hosts of its test.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RowPlace {
    /// The first host.
    Host,
    /// From the first host to the second, by their NICs if they have one; or within the only host.
    Ends,
    AllHosts,
    Gpu(u32),
    /// From one GPU of the first host to another.
    GpuPair(u32, u32),
    /// These GPUs together, each with the index of its host.
    Gpus(Arc<[(usize, u32)]>),
    Unknown,
}

impl ToolRun {
    pub(super) fn new(tool: Tool, line: usize) -> Self {
        Self {
            tool,
            line,
            hosts: vec![Host::default()],
            rows: Vec::new(),
            env: Env::new(),
            notes: Vec::new(),
            printed: Vec::new(),
            relevant_lines: Vec::new(),
            ends: Connection::default(),
            op: None,
            ranks: None,
            errors: Vec::new(),
            is_passive: false,
            fatal_line: None,
            mismatch: None,
        }
    }

    pub(super) fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if self.notes.len() < 20 && !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub(super) fn add_error(&mut self, error: impl Into<String>) {
        self.errors.push(error.into());
    }

    pub(super) fn unreadable(&mut self, line: &LogLine) {
        self.add_error(format!(
            "line {} is cut short, garbled or of an unknown layout: {line}",
            line.number
        ));
    }

    /// The tool says on this line that it failed.
    pub(super) fn add_tool_error(&mut self, line: &LogLine) {
        self.add_error(format!("line {} says {line}", line.number));
    }

    /// The tool says on this line that data was wrong.
    pub(super) fn add_wrong_data(&mut self, line: &LogLine) {
        let found = format!("{line} on line {}", line.number);
        self.mismatch.get_or_insert(mismatch(self.tool, 1, found));
    }

    /// The hosts of a test between two ends, for a log that does not name them.
    pub(super) fn assume_ends(&mut self, hints: &Hints) {
        self.hosts.resize(hints.nodes.map_or(2, |nodes| nodes.min(2) as usize), Host::default());
        if hints.nodes.is_none() {
            self.note(TWO_HOSTS_ASSUMED);
        }
    }

    /// A label that is not a rank, as pdsh writes them, names the host that printed.
    pub(super) fn printed_by(&mut self, label: Option<&str>) {
        let is_host = |label: &&str| !text::pattern!("^(rank)?[0-9]+$").is_match(label);
        if let Some(label) = label.filter(is_host) {
            self.hosts[0].name.get_or_insert(label.to_owned());
        }
    }

    /// Makes sure that the hosts hold every GPU that a row uses, and adds a row for what went wrong.
    pub(super) fn conclude(&mut self, hints: &Hints) {
        for place in self.rows.iter().map(|row| &row.place).collect::<HashSet<_>>() {
            let gpus = match place {
                RowPlace::Gpu(gpu) => vec![(0, *gpu)],
                RowPlace::GpuPair(from, to) => vec![(0, *from), (0, *to)],
                RowPlace::Gpus(all) => all.to_vec(),
                _ => Vec::new(),
            };
            for (host, gpu) in gpus {
                self.hosts[host].gpus.entry(gpu).or_default();
            }
        }
        let gpus = self.hosts.iter_mut().flat_map(|host| host.gpus.values_mut());
        let mut unnamed = gpus.filter(|gpu| gpu.model.is_empty()).peekable();
        match (&hints.gpu_model, unnamed.peek().is_some()) {
            (Some(model), _) => unnamed.for_each(|gpu| gpu.model = model.clone()),
            // No limit applies to a diagnostic's results.
            (None, true) if self.tool == Tool::Dcgm => {}
            (None, true) => self.note("the log does not name its GPUs; --gpu-model does"),
            (None, false) => {}
        }
        let error = self.error();
        if error.is_some() || self.mismatch.is_some() {
            let mut row = ResultRow::new(self.line, RowPlace::Unknown);
            if let Some(op) = &self.op {
                row.axis("op", op.as_str());
            }
            if let Some(ranks) = self.ranks.filter(|_| self.hosts.len() > 1) {
                row.axis("ranks", ranks);
            }
            // Limits compare sizes, and `auto` is not one.
            row.fixed.set("size", 0u64);
            (row.error, row.reading.mismatch) = (error, self.mismatch.take());
            self.rows.push(row);
        }
    }

    fn error(&self) -> Option<EngineError> {
        let mut said = Vec::new();
        said.extend(self.fatal_line.iter().map(|line| format!("line {} says {line}", line.number)));
        said.extend(self.errors.iter().take(3).cloned());
        said.dedup();
        if self.errors.len() > 3 {
            said.push(format!("and {} more faults", self.errors.len() - 3));
        }
        if said.is_empty() && self.rows.is_empty() && !self.is_passive {
            said.push("the log holds no result: it is cut short, or the run died".into());
        }
        let kind = match self.fatal_line.as_ref().and_then(|line| failure(&line.text)) {
            Some(FailureKind::Signal) => EngineErrorKind::Crashed,
            Some(FailureKind::Timeout) => EngineErrorKind::Hung,
            _ => EngineErrorKind::Failed,
        };
        (!said.is_empty()).then(|| EngineError::new(kind, said.join("; ")))
    }
}

/// Wrong data, as a tool's own check found it.
pub(super) fn mismatch(tool: Tool, count: u64, found: String) -> Mismatch {
    let (place, expected) = (format!("the check of {tool}"), "no wrong value".into());
    Mismatch { place, count, index: None, expected, found }
}

impl ResultRow {
    pub(super) fn new(line: usize, place: RowPlace) -> Self {
        let (axes, fixed) = (Params::default(), Params::default());
        Self { line, place, axes, fixed, reading: Reading::default(), error: None }
    }

    pub(super) fn axis(&mut self, name: &str, value: impl Into<Value>) {
        self.axes.set(name, value);
    }

    /// For a tool that no native engine stands for, whose jobs are those of `command` with `parse`.
    pub(super) fn set_program(&mut self, tool: Tool, program: &str) {
        self.fixed.set("command", Value::List([program.into()].into_iter().collect()));
        self.fixed.set("parse", tool.to_string());
    }

    pub(super) fn metric(&mut self, name: &str, value: f64, unit: Dimension) {
        self.reading.metrics.insert(name.into(), Metric::single(value, unit));
    }

    pub(super) fn rate(&mut self, name: &str, bytes_a_second: f64) {
        self.metric(name, bytes_a_second, Dimension::Rate);
    }

    pub(super) fn time(&mut self, name: &str, seconds: f64) {
        self.metric(name, seconds, Dimension::Time);
    }

    pub(super) fn part(&mut self, name: String, bytes_a_second: f64) {
        self.reading.parts.push(Part { name, value: bytes_a_second, unit: Dimension::Rate });
    }

    pub(super) fn detail(&mut self, name: &str, value: impl Into<Value>) {
        self.reading.details.set(name, value);
    }

    /// Keeps a column that is no metric of the engine, as it was printed.
    pub(super) fn keep_column(&mut self, title: &str, word: &str) {
        self.detail(&text::slug(title), text::figure(word).map_or(word.into(), Value::number));
    }

    /// Sets `bandwidth` to the sum of the parts, and `slowest` to the least.
    pub(super) fn sum_parts(&mut self) {
        let rates = || self.reading.parts.iter().map(|part| part.value);
        if let (sum, Some(slowest)) = (rates().sum(), rates().reduce(f64::min)) {
            self.rate("bandwidth", sum);
            self.rate("slowest", slowest);
        }
    }

    /// The name of each axis, with its value as an id shows it.
    pub fn shown_axes(&self, engine: &Engine) -> Vec<(Text, String)> {
        let axis = |(name, value): (&Text, &Value)| {
            let param = engine.visible_params().find(|param| param.name == &**name);
            (name.clone(), param.map_or_else(|| value.to_string(), |param| param.kind.show(value)))
        };
        self.axes.iter().map(axis).collect()
    }

    /// "@gpu0+gpu1", where the tool gives a figure for each GPU or pair.
    pub fn shown_gpus(&self) -> String {
        match self.place {
            RowPlace::Gpu(gpu) => format!("@gpu{gpu}"),
            RowPlace::GpuPair(from, to) => format!("@gpu{from}+gpu{to}"),
            _ => String::new(),
        }
    }

    /// Every parameter that the log states.
    pub fn params(&self) -> impl Iterator<Item = (&Text, &Value)> {
        self.axes.iter().chain(self.fixed.iter())
    }

    pub fn param(&self, name: &str) -> Option<&Value> {
        self.axes.get(name).or_else(|| self.fixed.get(name))
    }
}
