//! The tables that nccl-tests and rccl-tests print.

use super::{DataCheck, NcclTable, NcclTiming, RankDevice, op_name, version_of};
use crate::import::test::MAX_DEVICES;
use crate::import::text::{self, LogLine, figure, pattern, whole};
use crate::import::{Hints, MAX_RANKS, ToolRun};
use crate::model::log::ranks::ran_apart;
use crate::model::{Dimension, Value};

pub const SIGNATURE: &str = "^(# ?)?(nccl-tests version|Collective test starting|nThreads?:? [0-9]+ nGpus\
    |Using devices$|size count type )|^rccl-tests: Version";

/// The columns of a table, from its header.
struct Columns {
    /// Those before the first time: size, count, type, and perhaps redop and root.
    labels: Vec<String>,
    /// Each half's, with whether it is in place.
    halves: Vec<(bool, Vec<String>)>,
    has_timestamp: bool,
    /// Base units in the unit of the times, and in that of the rates.
    units: (f64, f64),
}

/// A table that is being read. Processes that MPI failed to join each print their own, all at once.
struct OpenTable {
    table: NcclTable,
    /// The line of settings, and how many processes printed it.
    settings: Option<(String, usize)>,
    footers: usize,
    /// Several such processes print here, so a preamble before the first footer ends nothing.
    is_shared: bool,
    /// No row has come since the last footer.
    is_closed: bool,
    /// The line above the header names only the in-place half.
    is_in_place_only: bool,
    columns: Option<Columns>,
    /// The beginning of a row that a debug line broke.
    partial_row: Option<LogLine>,
}

struct NcclLogReader<'a> {
    hints: &'a Hints,
    tests: Vec<ToolRun>,
    open: OpenTable,
    /// The collective of the last command line that the log echoed.
    op_on_command_line: Option<String>,
}

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let open = OpenTable::new(lines.first().map_or(1, |line| line.number));
    let mut reader = NcclLogReader { hints, tests: Vec::new(), open, op_on_command_line: None };
    let apart = ran_apart(&lines.iter().map(|line| line.text.as_str()).collect::<Vec<_>>());
    for (at, line) in lines.iter().enumerate() {
        reader.open.is_shared |= apart.binary_search(&at).is_ok();
        let text = reader.open.without_debug(&line.text);
        if !text.is_empty() {
            reader.read(LogLine { number: line.number, text: text.to_owned() });
        }
    }
    reader.open.is_shared = false;
    reader.next_table(0);
    reader.tests
}

impl NcclLogReader<'_> {
    fn next_table(&mut self, line: usize) {
        if self.open.is_shared && self.open.footers == 0 {
            return;
        }
        let open = std::mem::replace(&mut self.open, OpenTable::new(line));
        self.tests.push(open.finish(self.hints));
    }

    /// Every line of a preamble ends the table before it.
    fn preamble(&mut self, line: &LogLine) -> &mut OpenTable {
        let open = &self.open;
        if !open.table.results.is_empty() || open.footers > 0 || open.partial_row.is_some() {
            self.next_table(line.number);
        }
        if self.open.columns.is_none() && self.op_on_command_line.is_some() {
            self.open.table.op_on_command_line = self.op_on_command_line.take();
        }
        &mut self.open
    }

    /// Begins the next table where the last died in its preamble, with what they share so far.
    fn restart(&mut self, line: &LogLine) {
        let name = self.open.table.name.clone();
        self.next_table(line.number);
        self.open.table.name = name;
    }

    fn read(&mut self, line: LogLine) {
        let text = line.text.trim_start_matches(['#', ' ']);
        if pattern!("^[0-9]").is_match(&line.text) {
            self.open.read_figures(line);
        } else if let Some(found) =
            pattern!(r"^nccl-tests version.* nccl-library=([0-9]+)").captures(text)
        {
            if self.open.table.devices.len() > 1 {
                self.next_table(line.number);
            }
            self.preamble(&line).table.version = whole(&found[1]).map(version_of);
        } else if let Some(program) = text.strip_prefix("Collective test starting: ") {
            let name = Some(op_name(program));
            if self
                .preamble(&line)
                .table
                .name
                .as_ref()
                .is_some_and(|own| Some(own) != name.as_ref())
            {
                self.next_table(line.number);
            }
            self.open.table.name = name;
        } else if pattern!("^nThreads?:? [0-9]+ nGpus").is_match(text) {
            self.read_settings(&line, text);
        } else if pattern!("^Rank [0-9]+ .*on .* device").is_match(text) {
            self.read_device(&line, text);
        } else if pattern!("^(out-of-place|in-place)").is_match(text) {
            self.preamble(&line).is_in_place_only = text.starts_with("in-place");
        } else if text.starts_with("size count type") {
            self.preamble(&line).read_header(text);
        } else if text.starts_with("(B) ") {
            self.open.read_units(text);
        } else if let Some(found) =
            pattern!("^Out of bounds values ?: ([0-9]+) (OK|FAILED)").captures(text)
        {
            let count = whole(&found[1]).unwrap_or(1).max(u64::from(&found[2] == "FAILED"));
            let open = &mut self.open;
            open.table.out_of_bounds = open.table.out_of_bounds.max(Some(count));
            (open.footers, open.is_closed) = (open.footers + 1, true);
        } else if text.starts_with("Avg bus bandwidth") && text.ends_with("FAILED") {
            self.open.table.test.add_tool_error(&line);
        } else if let Some(found) = pattern!(r"(?:^|[ /])(\w+_perf)(?:_mpi)?(?: |$)").captures(text)
        {
            if !text.starts_with("Collective test") {
                self.op_on_command_line = Some(op_name(&found[1]));
            }
        } else if text == "Using devices" || text.starts_with("rccl-tests: Version") {
            self.preamble(&line);
        }
    }

    fn read_settings(&mut self, line: &LogLine, text: &str) {
        let open = self.preamble(line);
        let is_another = open.settings.as_ref().is_some_and(|(own, _)| own != text);
        if is_another || open.table.devices.len() > 1 {
            self.restart(line);
        }
        let open = &mut self.open;
        open.settings.get_or_insert((text.to_owned(), 0)).1 += 1;
        open.table.graph = pattern!(" graph: [1-9]").is_match(text);
        let iterations =
            pattern!("(?:warmup iters|warmupIters): [0-9]+ iters: ([0-9]+)").captures(text);
        open.table.iterations = iterations.and_then(|found| whole(&found[1])).unwrap_or(0);
    }

    fn read_device(&mut self, line: &LogLine, text: &str) {
        let table = &mut self.preamble(line).table;
        let device = || {
            let found = pattern!(
                r"^Rank ([0-9]+)(?: Group ([0-9]+))?(?: Pid [0-9]+)? on (\S+) device ([0-9]+) \[(\S+)\] ?(.*)"
            )
            .captures(text)?;
            let index = found[4].parse().ok().filter(|index| *index < MAX_DEVICES)?;
            let group = found.get(2).map_or(Some(0), |group| whole(group.as_str()))?;
            let [host, bus, model] = [3, 5, 6].map(|at| found[at].to_owned());
            Some((whole(&found[1])?, RankDevice { group, host, index, bus, model }))
        };
        match device() {
            // Another process's copy of the same table.
            Some((rank, _)) if rank < table.devices.len() as u64 => {}
            Some((rank, device))
                if rank == table.devices.len() as u64 && rank < MAX_RANKS.into() =>
            {
                table.devices.push(device)
            }
            Some((rank, _)) => {
                // An excerpt that leaves ranks out would pass for a smaller job.
                if table.test.errors.is_empty() {
                    let due = table.devices.len();
                    table.test.add_error(format!(
                        "line {} lists rank {rank} where rank {due} is due",
                        line.number
                    ));
                }
            }
            None => table.test.unreadable(line),
        }
    }
}

impl OpenTable {
    fn new(line: usize) -> Self {
        Self {
            table: NcclTable::new(line),
            settings: None,
            footers: 0,
            is_shared: false,
            is_closed: false,
            is_in_place_only: false,
            columns: None,
            partial_row: None,
        }
    }

    /// The line without what NCCL printed into it: a row is printed in steps, between operations.
    fn without_debug<'a>(&mut self, text: &'a str) -> &'a str {
        if !text.contains("CCL ") {
            return text;
        }
        if let Some(found) =
            pattern!(r"INFO (NCCL_\w+) set by environment to (\S*[^. ])").captures(text)
        {
            self.table.set_variable(&found[1], &found[2]);
        }
        let version = pattern!(r"[NR]CCL version:? ([0-9]+\.[0-9]+\.[0-9]+)").captures(text);
        if let Some(found) = &version {
            self.table.version = Some(found[1].to_owned());
        }
        let Some(origin) = pattern!(r":[0-9]+:[0-9]+ \[-?[0-9]+\] ").find(text) else {
            return version.map_or(text, |found| text[..found.get_match().start()].trim_end());
        };
        let head = &text[..origin.start()];
        let Some((_, last_word)) = head.rsplit_once(' ') else { return "" };
        let own_host = self.table.devices.first().map(|device| device.host.as_str());
        let head = own_host.and_then(|host| head.strip_suffix(host)).unwrap_or_else(|| {
            let glued = last_word.find(char::is_alphabetic).unwrap_or(0);
            &head[..head.len() - last_word.len() + glued]
        });
        pattern!(r"\[[0-9]{4}-.*")
            .find(head)
            .map_or(head, |stamp| &head[..stamp.start()])
            .trim_end()
    }

    fn read_header(&mut self, text: &str) {
        let names: Vec<&str> = text.split(' ').filter(|name| *name != "timestamp").collect();
        let groups = names.chunk_by(|_, next| !matches!(*next, "time" | "cputime"));
        let mut groups = groups.map(|names| names.iter().map(|name| name.to_string()).collect());
        let labels: Vec<String> = groups.next().unwrap_or_default();
        let halves = groups.zip(0..).map(|(names, at)| (at > 0 || self.is_in_place_only, names));
        self.table.has_redop_column = labels.iter().any(|label| label == "redop");
        self.table.has_root_column = labels.iter().any(|label| label == "root");
        let has_timestamp = text.ends_with("timestamp");
        let (halves, units) = (halves.collect(), (1e-6, 1e9));
        self.columns = Some(Columns { labels, halves, has_timestamp, units });
    }

    fn read_units(&mut self, text: &str) {
        let units = text.split(' ').filter_map(|word| text::unit(word.trim_matches(['(', ')'])));
        let first = |wanted: Dimension| units.clone().find(|(own, _)| *own == wanted);
        if let (Some(columns), Some(time), Some(rate)) =
            (&mut self.columns, first(Dimension::Time), first(Dimension::Rate))
        {
            columns.units = (time.1, rate.1);
        }
    }

    /// A line that begins with a digit: a row, the rest of one, or another program's.
    fn read_figures(&mut self, line: LogLine) {
        let begins_a_row = pattern!("^[0-9]+ [0-9]+ [a-z]").is_match(&line.text);
        let is_figures =
            pattern!(r"^[0-9][-+0-9.e]*( [0-9][-+0-9.e]*( |$)|$)").is_match(&line.text);
        let row = match (self.partial_row.take(), begins_a_row) {
            (partial_row, true) => {
                if let Some(partial_row) = &partial_row {
                    self.table.test.unreadable(partial_row);
                }
                line
            }
            (Some(partial_row), false) if is_figures => {
                LogLine { text: format!("{} {}", partial_row.text, line.text), ..partial_row }
            }
            (None, false) if is_figures && self.columns.is_some() && !self.is_closed => {
                return self.table.test.unreadable(&line);
            }
            (partial_row, false) => return self.partial_row = partial_row,
        };
        self.is_closed = false;
        match self.columns.as_ref().map_or(Err(RowError::Garbled), |columns| columns.read(&row)) {
            Ok(timings) => self.table.results.extend(timings),
            Err(RowError::Short) if row.text.len() < 1000 => self.partial_row = Some(row),
            Err(_) => self.table.test.unreadable(&row),
        }
    }

    fn finish(mut self, hints: &Hints) -> ToolRun {
        let test = &mut self.table.test;
        if let Some(partial_row) = &self.partial_row {
            test.unreadable(partial_row);
        }
        let copies = self.settings.as_ref().map_or(1, |(_, copies)| *copies);
        if !self.is_closed || self.footers < copies {
            test.add_error("the table has no footer: the log is cut short, or the run died");
        }
        self.table.finish(hints)
    }
}

enum RowError {
    Short,
    Garbled,
}

impl Columns {
    fn read(&self, row: &LogLine) -> Result<Vec<NcclTiming>, RowError> {
        let mut words = row.text.split(' ').peekable();
        let mut shared = NcclTiming { line: row.number, ..NcclTiming::default() };
        for label in &self.labels {
            // An operation that does not reduce left this column blank until 2022.
            if label == "redop" && words.peek().is_some_and(|word| word.parse::<f64>().is_ok()) {
                continue;
            }
            let word = words.next().ok_or(RowError::Short)?;
            match label.as_str() {
                "size" => shared.size = whole(word).ok_or(RowError::Garbled)?,
                "count" => shared.count = Some(whole(word).ok_or(RowError::Garbled)?),
                "type" => shared.dtype = word.to_owned(),
                "redop" => shared.redop = Some(word.to_owned()).filter(|_| word != "none"),
                "root" if word == "-1" => {}
                "root" => shared.root = Some(whole(word).ok_or(RowError::Garbled)?),
                other => shared.details.set(text::slug(other), word),
            }
        }
        let mut timings = Vec::new();
        for (in_place, names) in &self.halves {
            if !["algbw", "busbw"].iter().all(|needed| names.iter().any(|name| name == needed)) {
                return Err(RowError::Garbled);
            }
            let mut timing = NcclTiming { in_place: *in_place, ..shared.clone() };
            for name in names {
                let word = words.next().ok_or(RowError::Short)?;
                self.read_cell(name, word, &mut timing).ok_or(RowError::Garbled)?;
            }
            timings.push(timing);
        }
        let is_whole = words.count() <= if self.has_timestamp { 2 } else { 0 };
        if is_whole && !timings.is_empty() { Ok(timings) } else { Err(RowError::Garbled) }
    }

    fn read_cell(&self, name: &str, word: &str, timing: &mut NcclTiming) -> Option<()> {
        match (name, word.strip_suffix('*')) {
            ("time" | "cputime", _) => {
                (timing.time, timing.is_cpu_time) = (figure(word)? * self.units.0, name != "time")
            }
            ("algbw", _) => timing.algbw = figure(word)? * self.units.1,
            ("busbw", _) => timing.busbw = figure(word)? * self.units.1,
            ("#wrong" | "error", _) if word == "N/A" => {}
            ("#wrong", _) => timing.check = DataCheck::Wrong(figure(word)?.ceil() as u64),
            ("error", Some(marked)) => timing.check = DataCheck::Marked(marked.parse().ok()?),
            ("error", None) => {
                let delta: f64 = word.parse().ok()?;
                timing.check = if delta.is_finite() {
                    DataCheck::Delta(delta)
                } else {
                    DataCheck::Marked(delta)
                }
            }
            _ => timing
                .details
                .set(text::slug(name), figure(word).map_or(word.into(), Value::number)),
        }
        Some(())
    }
}
