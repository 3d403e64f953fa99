//! nvbandwidth, in text and in JSON, as jobs of `transfer`.

mod cases;

use std::collections::HashMap;

use serde_json::Value as Json;

use super::json_values::{items, number};
use super::test::{Host, MAX_DEVICES, RowPlace};
use super::text::{self, LogLine, figure, fixed, pattern};
use super::{Hints, MAX_JOBS, MAX_RANKS, ToolRun};
use crate::catalog::command::Tool;
use crate::model::names::{clip, counted};
use crate::model::quantity::MIB;
use crate::model::{Bytes, Dimension, Gpu};

pub const SIGNATURE: &str =
    r"^nvbandwidth Version|^Running (host|device|all|one|multinode)_\w+\.$|^memcpy (CE|SM|local) ";

/// A process that the log does not list.
const UNLISTED: (usize, u32) = (usize::MAX, 0);

/// One run of the tool.
struct NvbandwidthRun {
    test: ToolRun,
    /// 0.8 is (0, 8).
    version: Option<(u32, u32)>,
    cases: Vec<NvbandwidthCase>,
    waived: usize,
    /// Between nodes, the host and the GPU of each process.
    processes: Vec<(usize, u32)>,
    /// The tool warned that its buffers are smaller than usual, and not what they are.
    has_small_buffers: bool,
}

/// One of the tool's test cases.
#[derive(Default)]
struct NvbandwidthCase {
    name: String,
    line: usize,
    /// One, or for a pair of GPUs both ways: each direction, and their total.
    matrices: Vec<ResultMatrix>,
}

#[derive(Default)]
struct ResultMatrix {
    description: String,
    width: usize,
    /// `None` where nothing was measured.
    rows: Vec<Vec<Option<f64>>>,
    sum: Option<f64>,
}

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let runs = lines.chunk_by(|_, next| !next.text.starts_with("nvbandwidth Version"));
    let is_output =
        |lines: &&[LogLine]| lines.iter().any(|line| pattern!(SIGNATURE).is_match(&line.text));
    runs.filter(is_output).map(|lines| from_text(lines, hints)).collect()
}

fn from_text(lines: &[LogLine], hints: &Hints) -> ToolRun {
    let (mut run, mut has_ended) = (NvbandwidthRun::new(lines[0].number), false);
    for (at, line) in lines.iter().enumerate() {
        let text = line.text.as_str();
        if let Some(version) = text.strip_prefix("nvbandwidth Version: ") {
            run.version = version_of(version);
        } else if let Some(driver) = text.strip_prefix("Driver Version: ") {
            run.test.hosts[0].driver = Some(driver.into());
        } else if let Some(device) = text.strip_prefix("Device ").filter(|rest| run.add_gpu(rest)) {
            // Since 0.8, the host's name is the line above the first device.
            let above = at.checked_sub(1).map_or("", |above| &lines[above].text);
            if device.starts_with("0:") && pattern!(r"^\w[\w.-]*$").is_match(above) {
                run.test.hosts[0].name = Some(above.into());
            }
        } else if text.starts_with("Process ") {
            run.add_process(text);
        } else if let Some(found) = pattern!(r"^Running (\w+)\.$").captures(text) {
            run.cases.push(NvbandwidthCase {
                name: found[1].into(),
                line: line.number,
                ..NvbandwidthCase::default()
            });
        } else if pattern!("^Waiv(ed|ing)").is_match(text) {
            run.waived += 1;
        } else if text.starts_with("NOTE: The reported results") {
            has_ended = true;
        } else if text.contains("buffer size that is smaller") {
            run.has_small_buffers = true;
        } else if text.contains("Invalid value when checking the pattern") {
            run.test.add_wrong_data(line);
        } else if pattern!(r"^(ERROR|Error|NVML_ERROR|Not Found|ASSERT)\b").is_match(text) {
            run.test.add_tool_error(line);
        } else if run.read_matrix(line).is_none() {
            run.test.unreadable(line);
        }
    }
    let matrices = || run.cases.iter().flat_map(|case| &case.matrices);
    let prints_sums = run.version.is_some() || matrices().any(|matrix| matrix.sum.is_some());
    if prints_sums && matrices().any(|matrix| matrix.sum.is_none()) {
        run.test.add_error("a matrix has no SUM: the log is cut short, or the run died");
    } else if run.version >= Some((0, 6)) && !has_ended {
        run.test.add_error("the closing note is missing: the log is cut short, or the run died");
    }
    run.finish(hints)
}

pub fn from_json(document: &Json, line: usize, hints: &Hints) -> ToolRun {
    let mut run = NvbandwidthRun::new(line);
    run.version = document["version"].as_str().and_then(version_of);
    run.test.hosts[0].driver = document["Driver Version"].as_str().map(Into::into);
    run.has_small_buffers =
        document["warning"].as_str().is_some_and(|text| text.contains("smaller"));
    for device in items(&document["GPU Device list"]).iter().filter_map(Json::as_str) {
        run.add_gpu(device);
    }
    let cases = items(&document["testcases"]);
    for error in cases.iter().chain([document]).filter_map(|object| object["error"].as_str()) {
        let line = LogLine { number: line, text: error.into() };
        match error.contains("Invalid value when checking") {
            true => run.test.add_wrong_data(&line),
            false => run.test.add_tool_error(&line),
        }
    }
    for case in cases {
        let name = clip(case["name"].as_str().unwrap_or("a test"), 80);
        match (case["status"].as_str(), json_matrices(case, &name)) {
            (Some("Waived"), _) => run.waived += 1,
            (Some("Passed"), Some(matrices)) => {
                run.cases.push(NvbandwidthCase { name, line, matrices })
            }
            (Some("Passed"), None) => {
                run.test.add_error(format!("the matrix of {name} cannot be read"))
            }
            (status, _) => run
                .test
                .add_error(format!("{name} has the status `{}`", clip(status.unwrap_or(""), 80))),
        }
    }
    run.finish(hints)
}

fn json_matrices(case: &Json, name: &str) -> Option<Vec<ResultMatrix>> {
    let cell = |cell: &Json| if cell == "N/A" { Some(None) } else { number(cell).map(Some) };
    let row = |row: &Json| items(row).iter().map(cell).collect::<Option<Vec<_>>>();
    let rows: Vec<_> = items(&case["bandwidth_matrix"]).iter().map(row).collect::<Option<_>>()?;
    let width =
        rows.first().map(Vec::len).filter(|width| rows.iter().all(|row| row.len() == *width))?;
    // The three matrices of a test both ways are written as one, with the last one's description.
    let is_stacked = name.contains("device_to_device_bidirectional") && rows.len() == 3 * width;
    let description = case["bandwidth_description"].as_str().unwrap_or("");
    let matrix = |rows: &[Vec<Option<f64>>]| ResultMatrix {
        description: description.into(),
        width,
        rows: rows.to_vec(),
        sum: None,
    };
    Some(rows.chunks(if is_stacked { width } else { rows.len() }).map(matrix).collect())
}

fn version_of(text: &str) -> Option<(u32, u32)> {
    let found = pattern!(r"([0-9]+)\.([0-9]+)").captures(text)?;
    Some((found[1].parse().ok()?, found[2].parse().ok()?))
}

impl ResultMatrix {
    /// The unit in its description.
    fn unit(&self) -> (Dimension, f64) {
        let named = pattern!(r"\(([^()]+)\)$").captures(&self.description);
        named.and_then(|found| text::unit(&found[1])).unwrap_or((Dimension::Rate, 1e9))
    }

    /// In base units. The first releases print 0.00 where nothing was measured.
    fn cell(&self, row: usize, column: usize) -> Option<f64> {
        self.rows[row][column].filter(|value| *value > 0.0).map(|value| value * self.unit().1)
    }

    fn adds_up(&self) -> bool {
        let total: f64 = self.rows.iter().flatten().flatten().sum();
        let slack = 0.006 * (self.rows.len() * self.width + 1) as f64;
        self.sum.is_none_or(|sum| (sum - total).abs() <= slack)
    }
}

impl NvbandwidthRun {
    fn new(line: usize) -> Self {
        let test = ToolRun::new(Tool::Nvbandwidth, line);
        Self {
            test,
            version: None,
            cases: Vec::new(),
            waived: 0,
            processes: Vec::new(),
            has_small_buffers: false,
        }
    }

    /// Reads "0: NVIDIA H200 (00000000:00:06): (host)", of which the last two are optional.
    fn add_gpu(&mut self, text: &str) -> bool {
        let device = pattern!(r"^([0-9]+): (.*?)(?: \(([0-9a-fA-F:]+)\))?(?:: \((\S+)\))?$");
        let Some(found) = device.captures(text) else { return false };
        let (host, group) =
            (&mut self.test.hosts[0], |at| found.get(at).map(|part| part.as_str().to_owned()));
        let gpu =
            Gpu { model: found[2].into(), bus_id: group(3).unwrap_or_default(), ..Gpu::default() };
        host.gpus.extend(
            found[1].parse().ok().filter(|index| *index < MAX_DEVICES).map(|index| (index, gpu)),
        );
        host.name = host.name.take().or(group(4));
        true
    }

    /// Reads "Process 2 (host): device 0: NVIDIA GB200 (00000008:01:00)". They come in any order.
    fn add_process(&mut self, text: &str) -> Option<()> {
        let listed =
            pattern!(r"^Process ([0-9]+) \((\S+)\): device ([0-9]+): (.*) \(([0-9a-fA-F:]+)\)$");
        let [rank, name, index, model, bus_id] = listed.captures(text)?.extract().1;
        let rank = rank.parse::<u32>().ok().filter(|rank| *rank < MAX_RANKS)? as usize;
        let index = index.parse().ok().filter(|index| *index < MAX_DEVICES)?;
        let hosts = &mut self.test.hosts;
        hosts[0].name.get_or_insert(name.into());
        let at =
            hosts.iter().position(|host| host.name.as_deref() == Some(name)).unwrap_or_else(|| {
                hosts.push(Host::named(name));
                hosts.len() - 1
            });
        hosts[at]
            .gpus
            .insert(index, Gpu { model: model.into(), bus_id: bus_id.into(), ..Gpu::default() });
        self.processes.resize(self.processes.len().max(rank + 1), UNLISTED);
        self.processes[rank] = (at, index);
        Some(())
    }

    /// Takes a line that may belong to a matrix. `None` if it does, and cannot be read.
    fn read_matrix(&mut self, line: &LogLine) -> Option<()> {
        let is_description = pattern!(r"\((GB/s|ns)\)$|^Bisect bench").is_match(&line.text);
        let is_figures =
            pattern!(r"^[0-9][0-9.]*( ([0-9]|N/?A?)|$)| [0-9]+\.[0-9]{2}$").is_match(&line.text);
        let sum = pattern!(r"^(?:SUM|&&&& PERF) \w+ ([0-9.]+)").captures(&line.text);
        let Some(case) = self.cases.last_mut() else { return (!is_description).then_some(()) };
        if is_description {
            case.matrices
                .push(ResultMatrix { description: line.text.clone(), ..ResultMatrix::default() });
            return Some(());
        }
        let Some(matrix) = case.matrices.last_mut().filter(|matrix| matrix.sum.is_none()) else {
            return Some(());
        };
        let words = line.words();
        if let Some(sum) = sum {
            matrix.sum = Some(figure(&sum[1])?);
        } else if is_figures && matrix.width == 0 {
            matrix.width = Some(words.len()).filter(|_| !line.text.contains('.'))?;
        } else if is_figures {
            let label = words.len().checked_sub(matrix.width).filter(|label| *label > 0)?;
            let is_in_turn = text::whole(words[0])
                .is_none_or(|row| (label, row) == (1, matrix.rows.len() as u64));
            let cell =
                |word: &&str| if *word == "N/A" { Some(None) } else { fixed(word, 2).map(Some) };
            let cells = words[label..].iter().map(cell).collect::<Option<_>>();
            matrix.rows.push(cells.filter(|_| is_in_turn)?);
        }
        Some(())
    }

    /// The bytes of each copy, which the tool does not print.
    fn size(&mut self, hints: &Hints) -> u64 {
        if let Some(size) = hints.size {
            return size.0;
        }
        let matrices = self.cases.iter().flat_map(|case| &case.matrices);
        let has_zeros =
            matrices.flat_map(|matrix| &matrix.rows).any(|row| row.contains(&Some(0.0)));
        let is_old = self.version.map_or(has_zeros, |version| version < (0, 7));
        let size = if is_old { 64 * MIB } else { 512 * MIB };
        if self.has_small_buffers {
            self.test.add_error(
                "the buffers were smaller than the default; give their size with --size",
            );
        }
        self.test.note(format!(
            "the log does not state the size of its copies, so the tool's {} is assumed; --size states it",
            Bytes(size)
        ));
        size
    }

    fn finish(mut self, hints: &Hints) -> ToolRun {
        let size = self.size(hints);
        if self.processes.contains(&UNLISTED) {
            self.processes.clear();
        }
        if self.waived > 0 {
            self.test.note(format!("nvbandwidth waived {}", counted(self.waived, "test")));
        }
        // Two test cases give the two directions of one native job.
        let mut halves: HashMap<(bool, RowPlace), usize> = HashMap::new();
        for case in std::mem::take(&mut self.cases) {
            if self.test.rows.len() > MAX_JOBS {
                break;
            }
            let rows = match case.rows(size, self.version, &self.processes) {
                Ok(rows) => rows,
                Err(why) => {
                    self.test.add_error(format!("{} on line {} {why}", case.name, case.line));
                    continue;
                }
            };
            for row in rows {
                let is_half =
                    row.param("direction") == Some(&"bidirectional".into()) && row.error.is_none();
                let key = (case.name.ends_with("_sm"), row.place.clone());
                let other = is_half.then(|| halves.remove(&key)).flatten();
                if !other.is_some_and(|at| cases::join_directions(&mut self.test.rows[at], &row)) {
                    halves.extend(is_half.then_some((key, self.test.rows.len())));
                    self.test.rows.push(row);
                }
            }
        }
        self.test
    }
}
