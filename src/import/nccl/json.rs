//! The JSON of nccl-tests (`-J`), and the records of rccl-tests (`-Z json`).

use serde_json::Value;

use super::{DataCheck, NcclTable, NcclTiming, RankDevice, op_name, version_of};
use crate::import::json_values::{items, number, whole};
use crate::import::test::MAX_DEVICES;
use crate::import::{Hints, MAX_RANKS, ToolRun};

pub fn from_json(document: &Value, line: usize, hints: &Hints) -> ToolRun {
    let (mut table, config) = (NcclTable::new(line), &document["config"]);
    table.name = document["args"][0].as_str().filter(|name| name.contains("_perf")).map(op_name);
    table.version = whole(&document["nccl_version"]).map(version_of);
    table.graph = whole(&config["graph"]) > Some(0);
    table.iterations = whole(&config["iterations"]).unwrap_or(0);
    for setting in items(&document["env"]).iter().filter_map(Value::as_str) {
        if let Some((name, value)) = setting.split_once('=') {
            table.set_variable(name, value);
        }
    }
    match devices(config) {
        Some(devices) => table.devices = devices,
        None => table.test.add_error("`config.devices` cannot be read"),
    }
    for (result, number) in items(&document["results"]).iter().zip(1..) {
        let halves = [("out_of_place", false), ("in_place", true)];
        let halves = halves.into_iter().filter(|(key, _)| !result[key].is_null());
        let timings: Option<Vec<NcclTiming>> =
            halves.map(|(key, in_place)| timing(result, &result[key], in_place, line)).collect();
        match timings.filter(|timings| !timings.is_empty()) {
            Some(timings) => table.results.extend(timings),
            None => table.test.add_error(format!("result {number} lacks a figure")),
        }
    }
    let footer = &document["out_of_bounds"];
    let is_bad = |okay: &Value| okay == "false" || okay == false;
    table.out_of_bounds = whole(&footer["count"]).map(|n| n.max(is_bad(&footer["okay"]).into()));
    if table.out_of_bounds.is_none() {
        table.test.add_error("the JSON has no `out_of_bounds`: the run died");
    }
    // The first releases misspelt the key.
    let averages = ["average_bus_bandwidth", "average_bus_bandwidith"];
    if averages.iter().any(|key| is_bad(&document[key]["okay"])) {
        table.test.add_error("the JSON says that the average bus bandwidth failed its check");
    }
    // This is NCCL's last warning, which a sound run can have too.
    for error in items(&document["errors"]).iter().filter_map(Value::as_str) {
        if !error.trim().is_empty() {
            table
                .test
                .note(format!("NCCL's last error: {}", crate::model::names::clip(error, 200)));
        }
    }
    table.finish(hints)
}

/// Every rank's device. The document lists only the first of each process.
fn devices(config: &Value) -> Option<Vec<RankDevice>> {
    let listed = items(&config["devices"]);
    let in_process = whole(&config["nthreads"])
        .unwrap_or(1)
        .checked_mul(whole(&config["ngpus"]).unwrap_or(1))?;
    let lists_all = listed.len() > 1 && whole(&listed[1]["rank"]) == Some(1);
    let each = if lists_all { 1 } else { in_process };
    if each.checked_mul(listed.len() as u64)? > u64::from(MAX_RANKS) {
        return None;
    }
    let mut devices = Vec::new();
    for first in listed {
        let text = |key: &str| first[key].as_str().map(|text| text.trim().to_owned());
        for offset in 0..each {
            devices.push(RankDevice {
                group: whole(&first["group"]).unwrap_or(0),
                host: text("hostname")?,
                index: u32::try_from(whole(&first["device"])? + offset)
                    .ok()
                    .filter(|n| *n < MAX_DEVICES)?,
                bus: text("device_hex").filter(|_| offset == 0).unwrap_or_default(),
                model: text("device_info").unwrap_or_default(),
            });
        }
    }
    Some(devices)
}

/// One half of a result. In a record of rccl-tests, `labels` and `figures` are the same object.
fn timing(labels: &Value, figures: &Value, in_place: bool, line: usize) -> Option<NcclTiming> {
    let first = |keys: [&str; 2]| keys.into_iter().find_map(|key| figures.get(key));
    let redop = labels["redop"].as_str().map(str::trim);
    let check = match first(["nwrong", "wrong"]).unwrap_or(&Value::Null) {
        Value::Null => DataCheck::NotChecked,
        Value::String(text) if text.trim() == "N/A" => DataCheck::NotChecked,
        wrong => DataCheck::Wrong(number(wrong)?.ceil() as u64),
    };
    Some(NcclTiming {
        line,
        size: whole(&labels["size"])?,
        count: whole(&labels["count"]),
        dtype: labels["type"].as_str()?.trim().to_owned(),
        redop: redop.filter(|redop| !["", "none"].contains(redop)).map(str::to_owned),
        root: whole(&labels["root"]),
        in_place,
        time: number(first(["time", "cpu_time"])?)? * 1e-6,
        is_cpu_time: figures.get("time").is_none(),
        algbw: number(first(["alg_bw", "algBw"])?)? * 1e9,
        busbw: number(first(["bus_bw", "busBw"])?)? * 1e9,
        check,
        ..NcclTiming::default()
    })
}

/// One test for each series of records of one collective on the same ranks.
pub fn from_records(records: &[(usize, Value)], hints: &Hints) -> Vec<ToolRun> {
    let is_same_test = |(_, a): &(usize, Value), (_, b): &(usize, Value)| {
        ["name", "nodes", "ranks", "gpus", "gpusPerRank"].iter().all(|key| a[key] == b[key])
    };
    let test = |series: &[(usize, Value)]| {
        let (line, first) = &series[0];
        let mut table = NcclTable::new(*line);
        table.name = first["name"].as_str().map(op_name);
        // Its `ranks` are MPI's processes.
        let count = |key: &str| whole(&first[key]).filter(|n| (1..=MAX_RANKS.into()).contains(n));
        let of_processes = count("ranks").map(|ranks| ranks * count("gpusPerRank").unwrap_or(1));
        let ranks = of_processes.or(count("gpus")).filter(|ranks| *ranks <= MAX_RANKS.into());
        table.counts = ranks.map(|ranks| (ranks as u32, count("nodes").unwrap_or(1) as u32));
        for (line, record) in series {
            let in_place = record["inPlace"] == true || whole(&record["inPlace"]) == Some(1);
            match timing(record, record, in_place, *line) {
                Some(timing) => table.results.push(timing),
                None => table.test.add_error(format!("a record on line {line} lacks a figure")),
            }
        }
        table.finish(hints)
    };
    records.chunk_by(is_same_test).map(test).collect()
}
