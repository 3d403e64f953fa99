//! The OSU micro-benchmarks, as jobs of `mpi`.

use std::collections::{BTreeMap, HashMap};

use super::test::{Host, RowPlace, mismatch};
use super::text::{self, LogLine, fixed, pattern, slug, whole};
use super::{Hints, MAX_RANKS, ResultRow, ToolRun};
use crate::catalog::Typed;
use crate::catalog::command::Tool;
use crate::catalog::mpi::MpiOp;
use crate::model::{Dimension, Value};

pub const SIGNATURE: &str = r"^(# ?)?(OSU [A-Z].* Test|Size (Bandwidth|Latency|Avg Latency|MB/s))";

/// Titles, less "OSU MPI" and "Test", of the tests that the native engine has.
const TITLES: [(&str, MpiOp); 13] = [
    ("bandwidth", MpiOp::Bandwidth),
    ("bi_directional_bandwidth", MpiOp::Bidirectional),
    ("multiple_bandwidth_message_rate", MpiOp::MultiPair),
    ("latency", MpiOp::Latency),
    ("allreduce_latency", MpiOp::AllReduce),
    ("allgather_latency", MpiOp::AllGather),
    ("reduce_scatter_latency", MpiOp::ReduceScatter),
    ("broadcast_latency", MpiOp::Broadcast),
    ("reduce_latency", MpiOp::Reduce),
    ("all_to_all_personalized_exchange_latency", MpiOp::AllToAll),
    ("gather_latency", MpiOp::Gather),
    ("scatter_latency", MpiOp::Scatter),
    ("barrier_latency", MpiOp::Barrier),
];

/// One benchmark's output.
struct OsuTable {
    test: ToolRun,
    memory: String,
    pairs: Option<u64>,
    window: Option<u64>,
    datatype: Option<String>,
    columns: Vec<String>,
    /// With `osu_mbw_mr -V`, a column for each window, and then the same for message rates.
    windows: Vec<u64>,
    is_message_rates: bool,
    /// The rows so far, by size and window.
    positions: HashMap<(u64, u64), usize>,
    /// A header has come, and no row since.
    awaits_row: bool,
    /// The host of each rank, which Intel MPI prints.
    ranks: BTreeMap<u64, String>,
}

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let (mut tables, mut ranks) = (Vec::<OsuTable>::new(), BTreeMap::new());
    for line in lines {
        let text = line.text.trim_start_matches(['#', ' ']);
        let rank = pattern!(r"^MPI startup\(\): ([0-9]+) [0-9]+ (\S+)").captures(text);
        if let Some((rank, host)) = rank.and_then(|found| Some((whole(&found[1])?, found.get(2)?)))
        {
            ranks.insert(rank, host.as_str().to_owned());
        } else if let Some(title) = pattern!(r"^OSU (.*) Test").captures(text) {
            tables.push(OsuTable::new(line, Some(&title[1]), std::mem::take(&mut ranks)));
        } else if let Some(table) = tables.last_mut() {
            table.read(line, text);
        } else if text.starts_with("Size ") {
            let mut table = OsuTable::new(line, None, std::mem::take(&mut ranks));
            table.read(line, text);
            tables.push(table);
        }
    }
    tables.into_iter().map(|table| table.finish(hints)).collect()
}

impl OsuTable {
    fn new(line: &LogLine, title: Option<&str>, ranks: BTreeMap<u64, String>) -> Self {
        let accelerator = pattern!("-(CUDA|ROCM|OPENACC|SYCL)");
        let mut test = ToolRun::new(Tool::Osu, line.number);
        test.op = title.map(|title| {
            let name = slug(&accelerator.replace(title, ""));
            let name = name.strip_prefix("mpi_").unwrap_or(&name);
            let known = TITLES.iter().find(|(own, _)| *own == name);
            known.map_or(name.to_owned(), |(_, op)| op.to_string())
        });
        let is_on_gpus = title.is_some_and(|title| accelerator.is_match(title));
        Self {
            test,
            memory: if is_on_gpus { "gpu" } else { "host" }.into(),
            pairs: None,
            window: None,
            datatype: None,
            columns: Vec::new(),
            windows: Vec::new(),
            is_message_rates: false,
            positions: HashMap::new(),
            awaits_row: false,
            ranks,
        }
    }

    fn read(&mut self, line: &LogLine, text: &str) {
        let buffers = pattern!(r"^(?:Send Buffer|Rank 0 Memory) on (\w+) .* on (\w+)");
        if let Some(found) = buffers.captures(text) {
            let [from, to] = [1, 2].map(|at| found[at].to_lowercase().replace("device", "gpu"));
            self.memory = if from == to { from } else { format!("{from}_to_{to}") };
        } else if let Some(found) =
            pattern!(r"^\[ pairs: ([0-9]+) \](?: \[ window size: ([0-9]+))?").captures(text)
        {
            self.pairs = whole(&found[1]);
            self.window = found.get(2).and_then(|window| whole(window.as_str()));
        } else if let Some(name) = text.strip_prefix("Datatype: ") {
            self.datatype = Some(name.trim_end_matches('.').to_owned());
        } else if pattern!(r"^(Size( |$)|Avg Latency|Overall\()").is_match(text) {
            let titles = pattern!(
                r"Transmit Size|Size|Validation|Iterations|Messages/s|[KMG]i?B/s|[A-Z][^()]*\([^()]*\)|\S+"
            );
            self.columns = titles.find_iter(text).map(|title| title.as_str().to_owned()).collect();
            self.awaits_row = true;
        } else if pattern!("^#( [0-9]+)+$").is_match(&line.text) && self.pairs.is_some() {
            self.windows = text.split(' ').filter_map(whole).collect();
            self.awaits_row = true;
        } else if text == "Message Rate Profile" {
            self.is_message_rates = true;
        } else if text.contains("DATA VALIDATION ERROR") {
            if self.test.rows.iter().all(|row| row.reading.mismatch.is_none()) {
                self.test.add_wrong_data(line);
            }
        } else if pattern!(r"^[0-9][0-9.,]*( ([0-9]|-?nan|-?inf)|$)").is_match(&line.text) {
            self.awaits_row = false;
            let read = match self.windows.is_empty() {
                true => self.row(line).map(|row| self.test.rows.push(row)),
                false => self.read_windows(line),
            };
            if read.is_none() {
                self.test.unreadable(line);
            }
        }
    }

    fn row(&self, line: &LogLine) -> Option<ResultRow> {
        let words = Some(line.words()).filter(|words| words.len() == self.columns.len())?;
        let mut row = ResultRow::new(line.number, RowPlace::Unknown);
        for (title, word) in self.columns.iter().zip(words) {
            let (name, unit) = title.trim_end_matches(')').rsplit_once('(').unwrap_or(("", title));
            match (name.trim(), text::unit(unit), unit) {
                ("", _, "Size") => row.axis("size", whole(word)?),
                ("", _, "Iterations") => row.reading.iterations = whole(word)?,
                ("", _, "Messages/s") => {
                    row.metric("message_rate", fixed(word, 2)?, Dimension::Number)
                }
                ("", _, "Validation") => match word {
                    "Pass" => row.reading.verified = true,
                    "Fail" => row.reading.mismatch = Some(mismatch(Tool::Osu, 1, "`Fail`".into())),
                    _ => return None,
                },
                ("" | "Bandwidth" | "Bi-Bandwidth", Some((Dimension::Rate, scale)), _) => {
                    row.rate("bandwidth", fixed(word, 2)? * scale)
                }
                ("Latency" | "Avg Latency" | "Overall", Some((Dimension::Time, scale)), _) => {
                    row.time("latency", fixed(word, 2)? * scale)
                }
                ("Max Latency", Some((Dimension::Time, scale)), _) => {
                    row.time("slowest_rank", fixed(word, 2)? * scale)
                }
                _ => row.keep_column(title, word),
            }
        }
        if let Some(name) = &self.datatype {
            row.detail("datatype", name.as_str());
        }
        if let Some(window) = self.window.filter(|window| *window != 64) {
            row.axis("window", window);
        }
        (!row.reading.metrics.is_empty()).then_some(row)
    }

    fn read_windows(&mut self, line: &LogLine) -> Option<()> {
        let words = Some(line.words()).filter(|words| words.len() == self.windows.len() + 1)?;
        let size = whole(words[0])?;
        for (window, word) in self.windows.iter().zip(&words[1..]) {
            let (rows, figure) = (&mut self.test.rows, fixed(word, 2)?);
            if self.is_message_rates {
                let at = self.positions.get(&(size, *window))?;
                rows[*at].metric("message_rate", figure, Dimension::Number);
                continue;
            }
            let mut row = ResultRow::new(line.number, RowPlace::Unknown);
            row.axis("size", size);
            row.axis("window", *window);
            row.rate("bandwidth", figure * 1e6);
            self.positions.insert((size, *window), rows.len());
            rows.push(row);
        }
        Some(())
    }

    fn finish(mut self, hints: &Hints) -> ToolRun {
        if self.awaits_row {
            self.test.add_error("a table has no row: the log is cut short, or the run died");
        }
        let flagged = hints.op.as_deref().map(|op| op.trim_start_matches("osu_"));
        let flagged = flagged.and_then(|op| MpiOp::KIND.parse(&op.into()).ok());
        let name = self.test.op.as_deref().map(Value::from).or(flagged);
        let op = name.as_ref().and_then(MpiOp::read);
        let (place, ranks) = self.ranks(name.as_ref().and_then(Value::as_str), op, hints);
        let hosts = self.test.hosts.len() as u64;
        if self.memory != "host" {
            self.test.hosts.iter_mut().for_each(|host| _ = host.gpus.entry(0).or_default());
        }
        for row in &mut self.test.rows {
            let own = std::mem::take(&mut row.axes);
            row.axis("op", name.clone().unwrap_or("unknown".into()));
            own.iter().for_each(|(name, value)| row.axis(name, value.clone()));
            if self.memory != "host" {
                row.axis("memory", self.memory.as_str());
            }
            if let Some(ranks) = ranks.filter(|ranks| *ranks != 2 || place != RowPlace::Ends) {
                row.axis("ranks", ranks);
                if ranks.is_multiple_of(hosts) && place != RowPlace::Unknown {
                    row.fixed.set("ranks_per_node", ranks / hosts);
                }
            }
            if row.param("size").is_none() {
                row.fixed.set("size", 8u64);
            }
            row.place = place.clone();
            if name.is_none() {
                row.error = Some("the log has no title; say which test it is with --op".into());
            }
        }
        self.test
    }

    /// Sets the hosts, and gives the place and the number of ranks.
    fn ranks(
        &mut self,
        name: Option<&str>,
        op: Option<MpiOp>,
        hints: &Hints,
    ) -> (RowPlace, Option<u64>) {
        let is_one_sided =
            name.is_some_and(|name| pattern!("^(put|get|acc|fetch|compare)").is_match(name));
        let is_one_pair = is_one_sided
            || matches!(op, Some(MpiOp::Bandwidth | MpiOp::Bidirectional | MpiOp::Latency));
        let listed = Some(self.ranks.len() as u64).filter(|count| *count > 0);
        let ranks = (is_one_pair.then_some(2))
            .or(self.pairs.map(|pairs| pairs * 2))
            .or(listed)
            .or(hints.ranks.map(u64::from))
            .filter(|ranks| (1..=MAX_RANKS.into()).contains(ranks));
        let is_pairs = is_one_pair || op == Some(MpiOp::MultiPair);
        if listed.is_some() {
            let mut seen = std::collections::HashSet::new();
            let names = self.ranks.values().filter(|name| seen.insert(*name));
            self.test.hosts = names.map(|name| Host::named(name)).collect();
        } else if let (Some(nodes), false) = (hints.nodes, is_one_pair) {
            self.test.hosts = vec![Host::default(); nodes as usize];
        } else if is_pairs {
            self.test.assume_ends(hints);
        }
        if ranks.is_none() || listed.is_none() && hints.nodes.is_none() && !is_pairs {
            self.test.note("the log does not list its ranks; --ranks and --nodes count them");
            return (RowPlace::Unknown, ranks);
        }
        (
            if is_pairs && self.test.hosts.len() <= 2 {
                RowPlace::Ends
            } else {
                RowPlace::AllHosts
            },
            ranks,
        )
    }
}
