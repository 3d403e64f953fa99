//! perftest (`ib_write_bw`, `ib_read_lat` and the rest), as jobs of `rdma`.

use std::collections::BTreeMap;

use super::test::{Connection, RowPlace};
use super::text::{self, LogLine, fixed, pattern, slug, whole};
use super::{Hints, ResultRow, ToolRun};
use crate::catalog::command::Tool;
use crate::model::{Dimension, Gpu, Nic, Value};

pub const SIGNATURE: &str = r"^(RDMA_\w+|Send\w*|Atomic)( \S+)* (BW|Latency)( \S+)* Test$|^#bytes .*#iterations|Waiting for client to connect|^initializing CUDA$";

/// What one end printed, or both ends where they printed at once.
struct PerftestTable {
    test: ToolRun,
    title: Option<String>,
    /// "Device" is "mlx5_0", and so on.
    settings: BTreeMap<String, String>,
    /// The model of the GPU that holds the buffers, which is empty if it is unknown.
    gpu: Option<String>,
    /// The LID or the GID of the local end and of the remote one.
    addresses: [Option<String>; 2],
    last_address: usize,
    /// It waited for a client before its title.
    has_waited: bool,
    columns: Vec<String>,
    /// The one direction that a table of `--report-both` is of.
    direction: Option<&'static str>,
    /// A rule has come since the last row.
    is_closed: bool,
}

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let mut tables = vec![PerftestTable::new(lines.first().map_or(1, |line| line.number))];
    let (mut gpu, mut is_waiting) = (None, false);
    for line in lines {
        let at = tables.len() - 1;
        let title =
            pattern!(r"^((?:RDMA_|Send|Atomic).* (?:BW|Latency).*) Test$").captures(&line.text);
        if let Some(title) = title {
            let table = &tables[at];
            let is_another = table.title.as_deref().is_some_and(|own| *own != title[1]);
            if is_another || !table.test.rows.is_empty() || !table.columns.is_empty() {
                tables.push(PerftestTable::new(line.number));
            }
            let at = tables.len() - 1;
            tables[at].title = Some(title[1].to_owned());
            tables[at].gpu = gpu.take().or(tables[at].gpu.take());
            tables[at].has_waited = std::mem::take(&mut is_waiting);
        } else if line.text.contains("Waiting for client to connect") {
            is_waiting = true;
        } else if let Some(found) =
            pattern!(r"device name = \[(.*)\]|^initializing CUDA$|^Use \w+ memory : ON")
                .captures(&line.text)
        {
            // Releases differ in whether this comes before the title or after it.
            let model = Some(found.get(1).map_or("", |model| model.as_str()).to_owned());
            let is_own = tables[at].title.is_some() && tables[at].test.rows.is_empty();
            let known = if is_own { &mut tables[at].gpu } else { &mut gpu };
            *known = known.take().max(model);
        } else {
            tables[at].read(line);
        }
    }
    tables.into_iter().map(|table| table.finish(hints)).collect()
}

impl PerftestTable {
    fn new(line: usize) -> Self {
        Self {
            test: ToolRun::new(Tool::Perftest, line),
            title: None,
            settings: BTreeMap::new(),
            gpu: None,
            addresses: [None, None],
            last_address: 0,
            has_waited: false,
            columns: Vec::new(),
            direction: None,
            is_closed: false,
        }
    }

    fn read(&mut self, line: &LogLine) {
        let text = line.text.as_str();
        if text.starts_with("---") {
            self.is_closed = true;
        } else if text.starts_with("#bytes") {
            let titles = pattern!(r"#\w+|tps average|[^ \[][^\[]*\[[^\]]*\]|\S+").find_iter(text);
            self.columns = titles.map(|title| title.as_str().to_owned()).collect();
        } else if pattern!(r"^[0-9]+( [0-9]|$)").is_match(text) {
            self.is_closed = false;
            match (self.row(line), self.direction, self.test.rows.last_mut()) {
                (None, ..) => self.test.unreadable(line),
                (Some(mut one_way), Some(direction), Some(both)) => {
                    let rate = one_way.reading.metrics.remove("bandwidth");
                    both.reading.metrics.extend(rate.map(|rate| (direction.to_owned(), rate)));
                }
                (Some(row), ..) => self.test.rows.push(row),
            }
        } else if let Some(found) = pattern!("^(Local|Remote) results").captures(text) {
            self.direction = Some(if &found[1] == "Local" { "forward" } else { "reverse" });
        } else if let Some(found) = pattern!(r"^(local|remote) address: LID (\S+)").captures(text) {
            self.last_address = usize::from(&found[1] == "remote");
            if !found[2].trim_start_matches(['0', 'x']).is_empty() {
                self.addresses[self.last_address].get_or_insert(found[2].to_owned());
            }
        } else if let Some(gid) = text.strip_prefix("GID: ") {
            self.addresses[self.last_address].get_or_insert(gid.to_owned());
        } else if pattern!(r"(?i)validation.*(FAILED|mismatch|errors[=:] ?[1-9])").is_match(text) {
            self.test.add_wrong_data(line);
        } else if pattern!("^(Couldn't|Unable to|Failed to|Failed status|Port number .* state is)")
            .is_match(text)
        {
            self.test.add_tool_error(line);
        } else {
            let setting = pattern!(
                r"(Device|Number of qps|Connection type|TX depth|Mtu|Link type|GID index|Dual-port) ?: ([^ \[]+)"
            );
            for found in setting.captures_iter(text) {
                self.settings.entry(found[1].to_owned()).or_insert(found[2].to_owned());
            }
        }
    }

    fn row(&self, line: &LogLine) -> Option<ResultRow> {
        let words = Some(line.words()).filter(|words| words.len() == self.columns.len())?;
        let mut row = ResultRow::new(line.number, RowPlace::Ends);
        let has_median = self.columns.iter().any(|title| title.starts_with("t_typical"));
        for (title, word) in self.columns.iter().zip(words) {
            let (name, unit) = title.trim_end_matches(']').split_once('[').unwrap_or((title, ""));
            // Its "MB" has always been 2^20 bytes; later releases say so.
            let scale = text::unit(&unit.replace("MB/", "MiB/")).filter(|_| !unit.is_empty());
            match (name, scale) {
                ("#bytes", _) => row.axis("size", whole(word)?),
                ("#iterations", _) => row.reading.iterations = whole(word)?,
                ("BW average", Some((Dimension::Rate, scale))) => {
                    // It prints 0.00 when it could not tell the CPU's frequency.
                    row.rate("bandwidth", fixed(word, 2).filter(|rate| *rate > 0.0)? * scale)
                }
                ("t_typical", Some((Dimension::Time, scale))) => {
                    row.time("latency", fixed(word, 2)? * scale)
                }
                ("t_avg", Some((Dimension::Time, scale))) if !has_median => {
                    row.time("latency", fixed(word, 2)? * scale)
                }
                ("MsgRate", _) => {
                    row.metric("message_rate", fixed(word, 2)? * 1e6, Dimension::Number)
                }
                (_, Some((_, scale))) => {
                    let figure = text::figure(word).map(|figure| Value::Float(figure * scale));
                    row.detail(&slug(name), figure.unwrap_or(word.into()))
                }
                _ => row.keep_column(name, word),
            }
        }
        let is_measured =
            ["bandwidth", "latency"].iter().any(|name| row.reading.metrics.contains_key(name));
        (is_measured && row.param("size").is_some()).then_some(row)
    }

    /// "write", from "RDMA_Write Bidirectional BW" or from `--op ib_write_bw`.
    fn op(&self, hints: &Hints) -> Option<String> {
        let Some(title) = &self.title else {
            let flagged = pattern!("write|read|send").find(hints.op.as_deref()?)?;
            return Some(flagged.as_str().to_owned());
        };
        let verb = pattern!(" (Bidirectional|Post List|BW|Latency)").split(title).next()?;
        Some(slug(verb.trim_start_matches("RDMA_")))
    }

    fn set_hosts(&mut self, hints: &Hints) {
        match &self.addresses {
            [Some(local), Some(remote)] if local == remote => {}
            _ => self.test.assume_ends(hints),
        }
        // The log names only its own device, so the other end is assumed to have the same one.
        let nic = Nic {
            name: self.settings.get("Device").map_or("unknown".into(), String::clone),
            port: 1,
            active: true,
            link_layer: (self.settings.get("Link type"))
                .map(|layer| if layer == "IB" { "InfiniBand".into() } else { layer.clone() }),
            ..Nic::default()
        };
        for host in &mut self.test.hosts {
            host.nic = Some(nic.clone());
            host.gpus.extend(self.gpu.clone().map(|model| (0, Gpu { model, ..Gpu::default() })));
        }
    }

    fn finish(mut self, hints: &Hints) -> ToolRun {
        if !self.is_closed && !self.test.rows.is_empty() {
            self.test
                .add_error("the table has no closing rule: the log is cut short, or the run died");
        }
        let is_one_sided = self
            .title
            .as_deref()
            .is_some_and(|title| pattern!("(Read|Atomic).* Latency").is_match(title));
        // A client prints its depth before the addresses.
        let is_server = self.last_address == 1 && !self.settings.contains_key("TX depth");
        if is_one_sided && is_server && self.columns.is_empty() {
            self.test.note("the server of a read latency test prints no result");
            self.test.is_passive = true;
        }
        // Where both ends send, both print a depth.
        let do_both_send = !is_one_sided
            && (self.title.as_deref())
                .is_some_and(|title| pattern!("Bidirectional|Latency").is_match(title));
        self.test.ends = Connection {
            addresses: self.addresses.clone(),
            is_server: if do_both_send { self.has_waited } else { is_server },
        };
        self.set_hosts(hints);
        self.test.op = self.op(hints);
        let setting = |name: &str| self.settings.get(name).map(String::as_str);
        let count = |name: &str| setting(name).and_then(whole).filter(|count| *count < 1 << 24);
        for row in &mut self.test.rows {
            let (size, is_latency) =
                (row.axes.clone(), row.reading.metrics.contains_key("latency"));
            row.axes = Default::default();
            row.axis("op", self.test.op.as_deref().unwrap_or("unknown"));
            row.axis("measure", if is_latency { "latency" } else { "bandwidth" });
            size.iter().for_each(|(name, value)| row.axis(name, value.clone()));
            if self.title.as_deref().is_some_and(|title| title.contains("Bidirectional")) {
                row.axis("bidirectional", Value::Bool(true));
            }
            if let Some(pairs) = count("Number of qps").filter(|pairs| *pairs != 1) {
                row.axis("queue_pairs", pairs);
            }
            if self.gpu.is_some() {
                row.axis("memory", "gpu");
            }
            if let Some(connection) = setting("Connection type").filter(|kind| *kind != "RC") {
                row.axis("connection", slug(connection));
            }
            if setting("Dual-port") == Some("ON") {
                row.axis("ports", 2u64);
            }
            if let Some(depth) = count("TX depth").filter(|_| !is_latency) {
                row.fixed.set("depth", depth);
            }
            if let Some(device) = setting("Device") {
                row.detail("device", device);
            }
            for (name, detail) in [("Mtu", "mtu"), ("GID index", "gid_index")] {
                if let Some(value) = count(name) {
                    row.detail(detail, value);
                }
            }
            if self.test.op.is_none() {
                row.error = Some("the log has no title; say which verb it is with --op".into());
            }
        }
        self.test
    }
}
