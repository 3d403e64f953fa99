//! What each of nvbandwidth's test cases measures, as rows of the native engine.

use super::{NvbandwidthCase, ResultMatrix};
use crate::import::test::{MAX_DEVICES, RowPlace};
use crate::import::text::pattern;
use crate::import::{MAX_JOBS, ResultRow};
use crate::model::quantity::MIB;
use crate::model::{Dimension, EngineError, EngineErrorKind};

/// What a test case is, in the native engine's terms.
struct NativeTest {
    direction: &'static str,
    initiator: Option<&'static str>,
    /// `bandwidth`, `latency`, or the one direction that was measured while the other ran.
    metric: &'static str,
    shape: MatrixShape,
}

#[derive(Clone, Copy, PartialEq)]
enum MatrixShape {
    EachGpu,
    /// Each GPU's figure while all ran.
    AllGpus,
    /// The GPU of the row does the work.
    Pairs,
}

fn native_test(name: &str) -> Option<NativeTest> {
    use MatrixShape::*;
    let (reads, writes) = (Some("destination"), Some("source"));
    let name = name.trim_end_matches("_ce").trim_end_matches("_sm").replace("_memcpy", "");
    let (direction, initiator, metric, shape) = match name.as_str() {
        "host_to_device" => ("host_to_device", None, "bandwidth", EachGpu),
        "device_to_host" => ("device_to_host", None, "bandwidth", EachGpu),
        "host_to_device_bidirectional" => ("bidirectional", None, "to_device", EachGpu),
        "device_to_host_bidirectional" => ("bidirectional", None, "to_host", EachGpu),
        "host_to_all" => ("host_to_device", None, "bandwidth", AllGpus),
        "all_to_host" => ("device_to_host", None, "bandwidth", AllGpus),
        "host_to_all_bidirectional" => ("bidirectional", None, "to_device", AllGpus),
        "all_to_host_bidirectional" => ("bidirectional", None, "to_host", AllGpus),
        "device_local_copy" => ("within_device", None, "bandwidth", EachGpu),
        "device_to_device_read" => ("peer", reads, "bandwidth", Pairs),
        "device_to_device_write" => ("peer", writes, "bandwidth", Pairs),
        "device_to_device_bidirectional_read" => ("peer_bidirectional", reads, "bandwidth", Pairs),
        "device_to_device_bidirectional_write" => {
            ("peer_bidirectional", writes, "bandwidth", Pairs)
        }
        // These are named by who does the work, so in a read the data flows against the name.
        "all_to_one_write" => ("all_to_one", writes, "bandwidth", EachGpu),
        "all_to_one_read" => ("one_to_all", reads, "bandwidth", EachGpu),
        "one_to_all_write" => ("one_to_all", writes, "bandwidth", EachGpu),
        "one_to_all_read" => ("all_to_one", reads, "bandwidth", EachGpu),
        "host_device_latency" => ("host_to_device", None, "latency", EachGpu),
        "device_to_device_latency" => ("peer", reads, "latency", Pairs),
        _ => return None,
    };
    Some(NativeTest { direction, initiator, metric, shape })
}

impl NvbandwidthCase {
    /// Its rows, or what is wrong with it. `size` is the bytes of each copy.
    pub(super) fn rows(
        &self,
        size: u64,
        version: Option<(u32, u32)>,
        processes: &[(usize, u32)],
    ) -> Result<Vec<ResultRow>, &'static str> {
        let matrix = self.matrices.last().filter(|matrix| !matrix.rows.is_empty());
        let matrix = matrix.ok_or("has no result: the log is cut short, or the run died")?;
        if !self.matrices.iter().all(ResultMatrix::adds_up) {
            return Err("has figures that do not add up to their SUM");
        }
        if matrix.width == 0 || matrix.width * matrix.rows.len() > MAX_JOBS {
            return Err("has too many figures, or none");
        }
        let Some(native_test) = native_test(&self.name) else {
            return Ok(foreign_rows(self, size, processes));
        };
        if matrix.width > MAX_DEVICES as usize {
            return Err("has too many columns");
        }
        let row = |place: RowPlace, value: Option<f64>| {
            native_row(self, &native_test, size, place, value)
        };
        let (gpus, hosts) = (0..matrix.width, 0..matrix.rows.len());
        match native_test.shape {
            MatrixShape::Pairs => pair_rows(self, &native_test, version, row),
            _ if self.matrices.len() > 1 => Err("has more than one matrix"),
            MatrixShape::EachGpu => {
                let cells = hosts.flat_map(|host| gpus.clone().map(move |gpu| (host, gpu)));
                Ok(cells
                    .map(|(host, gpu)| row(RowPlace::Gpu(gpu as u32), matrix.cell(host, gpu)))
                    .collect())
            }
            MatrixShape::AllGpus => {
                let way = if native_test.metric == "bandwidth" {
                    native_test.direction
                } else {
                    native_test.metric
                };
                let together = |host: usize| {
                    let cells: Option<Vec<f64>> =
                        gpus.clone().map(|gpu| matrix.cell(host, gpu)).collect();
                    let place = RowPlace::Gpus(gpus.clone().map(|gpu| (0, gpu as u32)).collect());
                    let mut all = row(place, cells.as_ref().map(|cells| cells.iter().sum()));
                    for (gpu, rate) in cells.iter().flatten().enumerate() {
                        all.part(format!("gpu{gpu} {way}"), *rate);
                    }
                    if let Some(slowest) = cells.into_iter().flatten().reduce(f64::min) {
                        all.rate("slowest", slowest);
                    }
                    all
                };
                Ok(hosts.map(together).collect())
            }
        }
    }
}

fn pair_rows(
    case: &NvbandwidthCase,
    native_test: &NativeTest,
    version: Option<(u32, u32)>,
    row: impl Fn(RowPlace, Option<f64>) -> ResultRow,
) -> Result<Vec<ResultRow>, &'static str> {
    let matrix = &case.matrices[case.matrices.len() - 1];
    let (width, is_both_ways) = (matrix.width, native_test.direction == "peer_bidirectional");
    let is_split = is_both_ways && pattern!("(Read|Write)[12]|Total").is_match(&matrix.description);
    let is_square = |matrix: &ResultMatrix| (matrix.width, matrix.rows.len()) == (width, width);
    if !case.matrices.iter().all(is_square) || case.matrices.len() != if is_split { 3 } else { 1 } {
        return Err("lacks some of its rows: the log is cut short");
    }
    // Before 0.6 a cell is one direction, but for the kernels of 0.5, which total them.
    let is_total = !is_both_ways || version == Some((0, 5)) && case.name.ends_with("_sm");
    let writes = native_test.initiator == Some("source");
    let pair = |(worker, peer): (usize, usize)| {
        let (from, to) = if writes { (worker, peer) } else { (peer, worker) };
        let mut row = row(RowPlace::GpuPair(from as u32, to as u32), matrix.cell(worker, peer));
        let directions = match &case.matrices[..] {
            [first, second, _] => [first.cell(worker, peer), second.cell(worker, peer)],
            _ if is_total => [None; 2],
            _ => [matrix.cell(worker, peer), matrix.cell(peer, worker)],
        };
        if let [Some(measured), Some(opposite)] = directions {
            row.part("one way".into(), measured);
            row.part("the other way".into(), opposite);
            row.rate("slowest", measured.min(opposite));
            if !is_split {
                row.rate("bandwidth", measured + opposite);
            }
        }
        row
    };
    let pairs = (0..width).flat_map(|worker| (0..width).map(move |peer| (worker, peer)));
    Ok(pairs.filter(|(worker, peer)| worker != peer).map(pair).collect())
}

fn native_row(
    case: &NvbandwidthCase,
    native_test: &NativeTest,
    size: u64,
    place: RowPlace,
    value: Option<f64>,
) -> ResultRow {
    let (mut row, is_latency) = (ResultRow::new(case.line, place), native_test.metric == "latency");
    row.axis("direction", native_test.direction);
    row.axis("executor", if case.name.ends_with("_sm") { "kernel" } else { "copy_engine" });
    if let Some(initiator) = &native_test.initiator {
        row.axis("initiator", *initiator);
    }
    if is_latency {
        row.axis("measure", "latency");
    }
    row.axis("size", if is_latency { 2 * MIB } else { size });
    row.detail("test", case.name.as_str());
    match value {
        Some(seconds) if is_latency => row.time("latency", seconds),
        Some(rate) => row.rate(native_test.metric, rate),
        None => {
            let why = "nvbandwidth measured nothing here, as when GPUs have no peer access";
            row.error = Some(EngineError::new(EngineErrorKind::Unsupported, why))
        }
    }
    row
}

/// Adds the opposite direction to a row that has one, or says that it has this one already.
pub fn join_directions(row: &mut ResultRow, other: &ResultRow) -> bool {
    let rate =
        |row: &ResultRow, name: &str| row.reading.metrics.get(name).map(|metric| metric.value);
    let pairs = [(&*row, other), (other, &*row)];
    let both =
        pairs.into_iter().find_map(|(a, b)| Some((rate(a, "to_device")?, rate(b, "to_host")?)));
    let Some((to_device, to_host)) = both else { return false };
    let slowest = [rate(row, "slowest"), rate(other, "slowest")].into_iter().flatten();
    row.rate("slowest", slowest.fold(to_device.min(to_host), f64::min));
    row.rate("to_device", to_device);
    row.rate("to_host", to_host);
    row.rate("bandwidth", to_device + to_host);
    row.reading.parts.extend(other.reading.parts.iter().cloned());
    true
}

/// A job for each figure of a test that the native engine does not have, as those between nodes.
fn foreign_rows(case: &NvbandwidthCase, size: u64, processes: &[(usize, u32)]) -> Vec<ResultRow> {
    let mut rows = Vec::new();
    for (matrix, number) in case.matrices.iter().zip(1u32..) {
        for (at, column) in
            (0..matrix.rows.len()).flat_map(|at| (0..matrix.width).map(move |column| (at, column)))
        {
            let Some(value) = matrix.cell(at, column) else { continue };
            let (mut row, unit) = (ResultRow::new(case.line, RowPlace::Unknown), matrix.unit().0);
            row.axis("test", case.name.as_str());
            if case.matrices.len() > 1 {
                row.axis("matrix", number);
            }
            if (matrix.rows.len(), matrix.width) == (processes.len(), processes.len())
                && at != column
            {
                row.place = RowPlace::Gpus([processes[at], processes[column]].into());
                row.fixed.set("direction", "peer");
            } else {
                row.axis("row", at);
                row.axis("column", column);
            }
            row.axis("size", size);
            row.metric(if unit == Dimension::Time { "latency" } else { "bandwidth" }, value, unit);
            rows.push(row);
        }
    }
    rows
}
