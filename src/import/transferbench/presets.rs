//! The tables of TransferBench's p2p, a2a and scaling presets.

use super::{DeviceName, LoggedTransfer, Section, TransferBenchReader};
use crate::import::ResultRow;
use crate::import::test::{MAX_DEVICES, RowPlace};
use crate::import::text::{LogLine, fixed, pattern, whole};
use crate::model::Value;

pub struct Peers {
    pub both_ways: bool,
    /// The destination's executor reads, in place of the source's writing.
    pub reads: bool,
    pub by_dma: bool,
    pub columns: Vec<DeviceName>,
    /// The `->` and `<-` rows that the next `<->` row is the sum of.
    pub directions: Vec<Vec<Option<f64>>>,
    pub rows: usize,
}

pub struct AllToAll {
    pub row: ResultRow,
    pub gpus: u32,
    pub rows: u32,
}

pub struct Scaling {
    pub gpu: u32,
    pub columns: Vec<DeviceName>,
}

fn devices(text: &str) -> Option<Vec<DeviceName>> {
    let device = |found: regex::Captures| {
        Some((
            found[1].chars().next()?,
            found[2].parse().ok().filter(|index| *index < MAX_DEVICES)?,
        ))
    };
    pattern!("([CG])PU ?([0-9]+)").captures_iter(text).map(device).collect()
}

/// Rates in GB/s, of which `N/A` ones were not measured.
fn cells(text: &str) -> Option<Vec<Option<f64>>> {
    let cell =
        |word| if word == "N/A" { Some(None) } else { fixed(word, 2).map(|rate| Some(rate * 1e9)) };
    text.split(' ').map(cell).collect()
}

impl TransferBenchReader<'_> {
    pub(super) fn read_peers(&mut self, line: &LogLine, text: &str) -> Option<()> {
        let Section::Peers(mut table) = std::mem::replace(&mut self.open, Section::Nothing) else {
            return None;
        };
        let is_whole = |table: &Peers| table.rows > 0 && table.rows == table.columns.len();
        let mut read = Some(());
        if text.starts_with("SRC") {
            table.columns = devices(text).unwrap_or_default();
        } else if let Some(found) =
            pattern!("^([CG]PU [0-9]+)(?: (->|<->|<-|min|max|sd))?(?: (.*))?$").captures(text)
        {
            read = self.read_peers_row(&mut table, line, &found);
        }
        // The rows say when the table is whole, so its averages need not follow.
        if !is_whole(&table) {
            self.open = Section::Peers(table);
        }
        read
    }

    fn read_peers_row(
        &mut self,
        table: &mut Peers,
        line: &LogLine,
        found: &regex::Captures,
    ) -> Option<()> {
        let rates =
            cells(found.get(3)?.as_str()).filter(|rates| rates.len() == table.columns.len())?;
        match found.get(2).map_or("", |arrow| arrow.as_str()) {
            "min" | "max" | "sd" => return Some(()),
            "->" | "<-" if table.both_ways => {
                table.directions.push(rates);
                return Some(());
            }
            _ => table.rows += 1,
        }
        let (from, directions) =
            (*devices(&found[1])?.first()?, std::mem::take(&mut table.directions));
        for (at, to) in table.columns.iter().copied().enumerate() {
            self.add(to);
            let Some(rate) = rates[at] else { continue };
            let each: Vec<f64> = directions.iter().filter_map(|rates| *rates.get(at)?).collect();
            let mut row = self.peer_row(table, line.number, from, to, &each)?;
            row.rate("bandwidth", rate);
            row.detail("keep_busy", Value::Bool(false));
            self.test.rows.push(row);
        }
        Some(())
    }

    /// A named direction where a GPU does the work, and a spec where a CPU does.
    fn peer_row(
        &mut self,
        table: &Peers,
        line: usize,
        from: DeviceName,
        to: DeviceName,
        each: &[f64],
    ) -> Option<ResultRow> {
        let size = self.size();
        let ways = [(from, to), (to, from)].into_iter().take(1 + usize::from(table.both_ways));
        let transfer = |(at, (from, to)): (usize, (DeviceName, DeviceName))| {
            let (kind, index) = if table.reads { to } else { from };
            let names = if kind == 'C' {
                ["NUM_CPU_SE", "NUM_CPU_PER_TRANSFER"]
            } else {
                ["NUM_GPU_SE"; 2]
            };
            let units =
                names.iter().find_map(|name| self.settings.get(*name)).copied().unwrap_or(0);
            let kind = if kind == 'G' && table.by_dma { 'D' } else { kind };
            let path = format!("{}{}->{kind}{index}->{}{}", from.0, from.1, to.0, to.1);
            LoggedTransfer { path, units, bytes: size, rate: each.get(at).copied().unwrap_or(0.0) }
        };
        let transfers: Vec<LoggedTransfer> = ways.enumerate().map(transfer).collect();
        let (direction, place, numa) = match (from, to, table.both_ways, table.reads) {
            (('G', a), ('G', b), false, _) if a == b => ("within_device", RowPlace::Gpu(a), None),
            (('G', a), ('G', b), false, _) => ("peer", RowPlace::GpuPair(a, b), None),
            (('G', a), ('G', b), true, _) => ("peer_bidirectional", RowPlace::GpuPair(a, b), None),
            (('G', gpu), ('C', numa), false, false) => {
                ("device_to_host", RowPlace::Gpu(gpu), Some(numa))
            }
            (('C', numa), ('G', gpu), false, true) => {
                ("host_to_device", RowPlace::Gpu(gpu), Some(numa))
            }
            _ => ("", RowPlace::Host, None),
        };
        let mut row = self.spec_row(line, &transfers)?;
        if each.len() != 2 {
            row.reading = Default::default();
        }
        if !direction.is_empty() {
            row = ResultRow { reading: row.reading, ..ResultRow::new(line, place) };
            row.axis("direction", direction);
            row.axis("executor", if table.by_dma { "copy_engine" } else { "kernel" });
            if direction.starts_with("peer") {
                row.axis("initiator", if table.reads { "destination" } else { "source" });
            }
            if let Some(numa) = &numa {
                row.axis("bind", format!("numa{numa}"));
            }
            row.axis("size", size);
        }
        Some(row)
    }

    pub(super) fn read_all_to_all(&mut self, text: &str) -> Option<()> {
        let Section::AllToAll(table) = &mut self.open else { return None };
        if text.starts_with("SRC") {
            table.gpus = devices(text)?.len().min(MAX_DEVICES as usize) as u32;
        } else if let Some(found) = pattern!("^GPU ([0-9]+) (.*)").captures(text) {
            let (from, rates) = (whole(&found[1])?, cells(&found[2])?);
            for (to, rate) in rates.get(..table.gpus as usize)?.iter().enumerate() {
                if let Some(rate) = rate {
                    table.row.part(format!("G{from}->G{to}"), *rate);
                }
            }
            table.rows += 1;
        } else if let Some(found) =
            pattern!(r"^Aggregate bandwidth \(([CG])PU Timed\): (\S+)").captures(text)
        {
            let rate = fixed(&found[2], 2)? * 1e9;
            if &found[1] == "G" {
                table.row.sum_parts();
                table.row.rate("bandwidth", rate);
                return Some(());
            }
            let Section::AllToAll(table) = std::mem::replace(&mut self.open, Section::Nothing)
            else {
                return None;
            };
            let AllToAll { mut row, gpus, rows } = *table;
            if !row.reading.metrics.contains_key("bandwidth") {
                row.sum_parts();
            }
            if gpus > 0 {
                (0..gpus).for_each(|gpu| self.add(('G', gpu)));
                row.place = RowPlace::Gpus((0..gpus).map(|gpu| (0, gpu)).collect());
            }
            let reads = self.settings.get("USE_REMOTE_READ") == Some(&1);
            row.axis("initiator", if reads { "destination" } else { "source" });
            // Modes other than 0 only read, or only write.
            if let Some(mode @ 1..) = self.settings.get("A2A_MODE") {
                row.axis("mode", *mode);
            }
            row.axis("size", self.size());
            if let Some(blocks) = self.settings.get("NUM_SUB_EXEC") {
                row.detail("blocks", *blocks);
            }
            row.detail("cpu_timed_bandwidth", Value::Float(rate));
            row.reading.metrics.get("bandwidth")?;
            self.test.rows.push(row);
            return (rows == gpus).then_some(());
        }
        Some(())
    }

    pub(super) fn read_scaling(&mut self, line: &LogLine, text: &str) -> Option<()> {
        let Section::Scaling(table) = &mut self.open else { return None };
        if text.starts_with("NumCUs") {
            table.columns = devices(text)?;
        } else if text.starts_with("Best") {
            self.open = Section::Nothing;
        } else if let Some(found) = pattern!("^([0-9]+)(?: (.*))?$").captures(text) {
            let rates =
                cells(found.get(2)?.as_str()).filter(|rates| rates.len() == table.columns.len())?;
            let (gpu, columns, units, bytes) =
                (table.gpu, table.columns.clone(), whole(&found[1])?, self.size());
            for ((kind, index), rate) in columns.into_iter().zip(rates) {
                let path = format!("G{gpu}->G{gpu}->{kind}{index}");
                let row = self
                    .spec_row(line.number, &[LoggedTransfer { path, units, bytes, rate: rate? }])?;
                self.test.rows.push(row);
            }
        }
        Some(())
    }
}
