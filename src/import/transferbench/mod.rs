//! TransferBench's tests, and its p2p, a2a and scaling presets, as jobs of `transfer`.

mod presets;

use std::collections::HashMap;

use presets::{AllToAll, Peers, Scaling};

use super::test::{MAX_DEVICES, RowPlace};
use super::text::{LogLine, figure, pattern, whole};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::command::Tool;
use crate::model::Value;

pub const SIGNATURE: &str = r"^TransferBench v|\(TransferBench v|^Bytes Per Direction|directional copy peak bandwidth|^GPU-\w+ (All-To-All|Scaling) benchmark|^(Executor:|Transfer [0-9]+).* GB/s";

/// A memory or an executor: `C` or `G`, and its index.
type DeviceName = (char, u32);

struct TransferBenchReader<'a> {
    hints: &'a Hints,
    test: ToolRun,
    /// The environment variables that the tool echoed.
    settings: HashMap<String, u64>,
    /// The bytes of each transfer, from the last line that stated them.
    size: Option<u64>,
    open: Section,
}

/// What is being read.
enum Section {
    Nothing,
    TransferGroup(TransferGroup),
    Peers(Peers),
    AllToAll(Box<AllToAll>),
    Scaling(Scaling),
}

/// One line of a configuration: transfers that ran at once.
#[derive(Default)]
struct TransferGroup {
    line: usize,
    all: Vec<LoggedTransfer>,
    /// The time of each executor, and how many transfers it ran.
    executors: Vec<(f64, usize)>,
}

struct LoggedTransfer {
    /// "C0->D0->G0".
    path: String,
    units: u64,
    bytes: u64,
    rate: f64,
}

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let runs = lines.chunk_by(|_, next| !next.text.starts_with("TransferBench v"));
    let is_output =
        |lines: &&[LogLine]| lines.iter().any(|line| pattern!(SIGNATURE).is_match(&line.text));
    let read = |lines: &[LogLine]| {
        let test = ToolRun::new(Tool::Transferbench, lines[0].number);
        let mut reader = TransferBenchReader {
            hints,
            test,
            settings: HashMap::new(),
            size: None,
            open: Section::Nothing,
        };
        for line in lines {
            // Releases and OUTPUT_TO_CSV differ in what they put between cells.
            let cells = line.text.split([' ', '|', '│', ',']).filter(|cell| !cell.is_empty());
            if reader.read(line, &cells.collect::<Vec<_>>().join(" ")).is_none() {
                reader.test.unreadable(line);
            }
        }
        reader.open(Section::Nothing);
        reader.test
    };
    runs.filter(is_output).map(read).collect()
}

impl TransferBenchReader<'_> {
    /// Begins something new. What is still open has lost its last line.
    fn open(&mut self, next: Section) {
        if !matches!(std::mem::replace(&mut self.open, next), Section::Nothing) {
            self.test.add_error("a test has no summary: the log is cut short, or the run died");
        }
    }

    /// `None` if the line holds results that cannot be read.
    fn read(&mut self, line: &LogLine, text: &str) -> Option<()> {
        let size = pattern!(
            r"(?:^Bytes Per Direction |^- Copying |^(?:Test [0-9]+: )?\[)([0-9]+)(?: bytes|$)"
        );
        if let Some(found) = size.captures(text) {
            self.size = whole(&found[1]);
        }
        if let Some(found) = pattern!("^([A-Z0-9]+_[A-Z0-9_]+) (?:= )?([0-9]+) ").captures(text) {
            self.settings.extend(whole(&found[2]).map(|value| (found[1].to_owned(), value)));
        } else if pattern!("[Mm]ismatch at index|does not match expected").is_match(text) {
            self.test.add_wrong_data(line);
        } else if text.starts_with("[ERROR]") {
            self.test.add_tool_error(line);
        } else if let Some(found) = pattern!("^(Uni|Bi)directional copy peak").captures(text) {
            let (both_ways, reads, by_dma) =
                (&found[1] == "Bi", text.contains("Remote read"), text.contains("DMA"));
            let (columns, directions) = (Vec::new(), Vec::new());
            self.open(Section::Peers(Peers {
                both_ways,
                reads,
                by_dma,
                columns,
                directions,
                rows: 0,
            }));
        } else if let Some(found) = pattern!(r"^GPU-(\w+) All-To-All benchmark").captures(text) {
            let mut row = ResultRow::new(line.number, RowPlace::Unknown);
            row.axis("direction", "all_to_all");
            row.axis("executor", if &found[1] == "DMA" { "copy_engine" } else { "kernel" });
            self.open(Section::AllToAll(Box::new(AllToAll { row, gpus: 0, rows: 0 })));
        } else if let Some(found) =
            pattern!("^- Copying [0-9]+ bytes from GPU ([0-9]+)").captures(text)
        {
            let gpu = found[1].parse().ok().filter(|gpu| *gpu < MAX_DEVICES)?;
            self.open(Section::Scaling(Scaling { gpu, columns: Vec::new() }));
        } else if matches!(self.open, Section::AllToAll(_)) {
            self.read_all_to_all(text)?;
        } else if pattern!("^(Test [0-9]+:|Executor:|(Transfer|Link) [0-9]+.* GB/s|Aggregate )")
            .is_match(text)
        {
            self.read_transfers(line, text)?;
        } else if matches!(self.open, Section::Peers(_)) {
            self.read_peers(line, text)?;
        } else if matches!(self.open, Section::Scaling(_)) {
            self.read_scaling(line, text)?;
        } else if !pattern!("^(Iter|StandardDev|Averages|p[0-9]+ )").is_match(text) {
            // Any other table of rates is of a preset that has no reader here.
            return (!pattern!(r"[0-9]\.[0-9]{2,3} [0-9]+\.[0-9]{2,3}( |$)|Measured: ")
                .is_match(text))
            .then_some(());
        }
        Some(())
    }

    fn size(&mut self) -> u64 {
        let size = self.size.or(self.hints.size.map(|size| size.0));
        if size.is_none() && self.test.errors.is_empty() {
            self.test
                .add_error("the log does not state the size of its transfers; give it with --size");
        }
        size.unwrap_or(0)
    }

    /// Notes that the host has this device.
    fn add(&mut self, (kind, index): DeviceName) {
        let host = &mut self.test.hosts[0];
        match kind {
            'G' => _ = host.gpus.entry(index).or_default(),
            _ => host.numa_nodes = host.numa_nodes.max(index + 1),
        }
    }

    fn read_transfers(&mut self, line: &LogLine, text: &str) -> Option<()> {
        if text.starts_with("Test ") || !matches!(self.open, Section::TransferGroup(_)) {
            self.open(Section::TransferGroup(TransferGroup {
                line: line.number,
                ..TransferGroup::default()
            }));
        }
        let Section::TransferGroup(open) = &mut self.open else { return None };
        if text.starts_with("Test ") {
            return Some(());
        }
        let found = pattern!(r"([0-9.]+) GB/s ([0-9.]+) ms(?: ([0-9]+) bytes)?").captures(text)?;
        let rate = figure(&found[1])? * 1e9;
        let bytes = found.get(3).map_or(self.size, |bytes| whole(bytes.as_str()));
        if text.starts_with("Executor") {
            open.executors
                .push((bytes.map_or(figure(&found[2])? * 1e-3, |bytes| bytes as f64 / rate), 0));
        } else if text.starts_with("Aggregate") {
            let Section::TransferGroup(open) = std::mem::replace(&mut self.open, Section::Nothing)
            else {
                return None;
            };
            let total = found.get(3).and(bytes);
            let mut row = self
                .spec_row(open.line, &open.all)
                .filter(|_| total.is_none_or(|total| total == open.bytes()))?;
            // An executor's time shows whether its transfers did run at once.
            let shared =
                open.executors.iter().filter(|(_, count)| *count > 1).map(|(time, _)| *time);
            let longest = open
                .all
                .iter()
                .map(|one| one.bytes as f64 / one.rate)
                .chain(shared)
                .fold(0.0, f64::max);
            let together =
                if let [only] = &open.all[..] { only.rate } else { open.bytes() as f64 / longest };
            row.rate("bandwidth", Some(together).filter(|rate| rate.is_finite())?);
            row.time("latency", Some(longest).filter(|time| time.is_finite())?);
            row.detail("cpu_timed_bandwidth", Value::Float(rate));
            self.test.rows.push(row);
        } else {
            let (path, units) = path(text)?;
            open.all.push(LoggedTransfer { path, units, bytes: bytes?, rate });
            if let Some((_, count)) = open.executors.last_mut() {
                *count += 1;
            }
        }
        Some(())
    }

    /// The row of transfers that ran at once, with the line that asks for them as its `spec`.
    fn spec_row(&mut self, line: usize, all: &[LoggedTransfer]) -> Option<ResultRow> {
        let (first, mut row) =
            (all.first().filter(|_| all.len() <= 4096)?, ResultRow::new(line, RowPlace::Host));
        let is_plain = all.iter().all(|one| (one.units, one.bytes) == (first.units, first.bytes));
        let mut spec = if is_plain {
            format!("{} {}", all.len(), first.units)
        } else {
            format!("-{}", all.len())
        };
        for one in all {
            spec += &match is_plain {
                true => format!(" ({})", one.path),
                false => format!(" ({} {} {})", one.path, one.units, one.bytes),
            };
            row.part(one.path.clone(), one.rate);
            // As an executor, D is a copy engine; as a memory, it is on the host.
            let terms = one.path.split("->").zip(["GFUM", "GD", "GFUM"]);
            for (term, of_gpus) in terms.filter(|(term, _)| !term.starts_with('R')) {
                for found in pattern!("([A-Z])([0-9]+)").captures_iter(term) {
                    let index = found[2].parse().ok().filter(|index| *index < MAX_DEVICES)?;
                    if of_gpus.contains(&found[1]) || "CH".contains(&found[1]) {
                        self.add((if of_gpus.contains(&found[1]) { 'G' } else { 'C' }, index));
                    }
                }
            }
        }
        row.axis("spec", spec);
        row.axis("size", first.bytes);
        row.sum_parts();
        let words =
            all.iter().map(|one| format!("{} {} {}", one.path, one.units, one.bytes).into());
        row.fixed.set("transfers", Value::List(words.collect()));
        Some(row)
    }
}

impl TransferGroup {
    fn bytes(&self) -> u64 {
        self.all.iter().fold(0, |sum, one| sum.saturating_add(one.bytes))
    }
}

/// "G0->G0->G1" and its sub-executors, from any release's way to write it:
/// `G00 -> [GPU 00:004] -> G01`, `G0 -> GPU00:004 -> G1`, `G0 -> G0:4 -> G1`.
fn path(text: &str) -> Option<(String, u64)> {
    let written =
        pattern!(r"(\w+) -> \[?((?:R[0-9]+)?[A-Z]+) ?([0-9][0-9.*]*):\(?([0-9]+)\)?\]? -> (\w+)");
    let (_, [from, kind, index, units, to]) = written.captures(text)?.extract();
    let kind = kind.replace("CPU", "C").replace("GPU", "G").replace("DMA", "D").replace("NIC", "I");
    let numbered = |end: &str| if end == "N" { "N0".to_owned() } else { end.to_owned() };
    let path = format!("{}->{kind}{index}->{}", numbered(from), numbered(to));
    Some((pattern!("([A-Z])0+([0-9])").replace_all(&path, "$1$2").into_owned(), whole(units)?))
}
