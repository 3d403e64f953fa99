//! The JSON of iperf3, from the client or the server, as a job of `tcp`.

use serde_json::{Value, json};

use super::json_values::{items, number, whole};
use super::test::{Host, RowPlace};
use super::{ResultRow, ToolRun};
use crate::catalog::command::Tool;
use crate::model::{self, names};

pub fn from_json(document: &Value, line: usize) -> ToolRun {
    let (mut test, start) = (ToolRun::new(Tool::Iperf3, line), &document["start"]);
    let settings = &start["test_start"];
    let is_reverse = whole(&settings["reverse"]) == Some(1);
    test.hosts = hosts(start, is_reverse);
    if let Some(error) = document["error"].as_str() {
        test.add_error(format!("iperf3 says `{}`", names::clip(error, 200)));
    }
    match row(document, line) {
        Some(row) => test.rows.push(row),
        None => test.add_error("the JSON has no summary of what was received"),
    }
    test
}

/// Folds the events of `--json-stream` into the documents that `--json` gives.
pub fn from_events(events: Vec<(usize, Value)>) -> Vec<ToolRun> {
    let mut documents: Vec<(usize, Value)> = Vec::new();
    for (line, mut event) in events {
        let data = event["data"].take();
        if event["event"] == "start" || documents.is_empty() {
            documents.push((line, json!({ "intervals": [] })));
        }
        let last = documents.len() - 1;
        let document = &mut documents[last].1;
        match (event["event"].as_str(), document["intervals"].as_array_mut()) {
            (Some("interval"), Some(intervals)) => intervals.push(data),
            (Some(key @ ("start" | "end" | "error")), _) => document[key] = data,
            _ => {}
        }
    }
    documents.iter().map(|(line, document)| from_json(document, *line)).collect()
}

/// The sender and then the receiver, or the one host of a loopback.
fn hosts(start: &Value, is_reverse: bool) -> Vec<Host> {
    let socket = &start["connected"][0];
    let (local, remote) = (socket["local_host"].as_str(), socket["remote_host"].as_str());
    let name = start["system_info"].as_str().and_then(|uname| uname.split(' ').nth(1)).or(local);
    let mut hosts = vec![name.map_or_else(Host::default, Host::named)];
    let is_loopback = |address: &&str| {
        let address = address.parse::<std::net::IpAddr>();
        address.is_ok_and(|address| address.to_canonical().is_loopback())
    };
    if let Some(address) = remote.filter(|address| Some(*address) != local && !is_loopback(address))
    {
        let is_client = start.get("accepted_connection").is_none();
        let dialled = start["connecting_to"]["host"].as_str().unwrap_or(address);
        hosts.insert(usize::from(is_client != is_reverse), Host::named(dialled));
    }
    hosts
}

fn row(document: &Value, line: usize) -> Option<ResultRow> {
    let (settings, end) = (&document["start"]["test_start"], &document["end"]);
    let rate = |sum: &Value| number(&sum["bits_per_second"]).map(|bits| bits / 8.0);
    let is_server = document["start"].get("accepted_connection").is_some();
    // A server that sent is not told what arrived.
    let delivered = |suffix: &str| match rate(&end[format!("sum_received{suffix}")]) {
        Some(0.0) if is_server => rate(&end[format!("sum_sent{suffix}")]),
        Some(received) => Some(received),
        // Before 3.11, UDP has one sum, of what was sent.
        None => {
            let sum = &end[format!("sum{suffix}")];
            Some(rate(sum)? * (1.0 - number(&sum["lost_percent"])?.min(100.0) / 100.0))
        }
    };
    let mut row = ResultRow::new(line, RowPlace::Ends);
    row.axis("streams", whole(&settings["num_streams"]).filter(|count| *count < 1 << 24)?);
    row.axis("size", whole(&settings["blksize"])?);
    if let Some(protocol) = settings["protocol"].as_str().filter(|protocol| *protocol != "TCP") {
        row.axis("protocol", super::text::slug(protocol));
    }
    let forward = delivered("")?;
    row.rate("bandwidth", forward);
    if whole(&settings["bidir"]) == Some(1) || end.get("sum_sent_bidir_reverse").is_some() {
        let reverse = delivered("_bidir_reverse")?;
        row.axis("bidirectional", model::Value::Bool(true));
        row.rate("bandwidth", forward + reverse);
        row.rate("forward", forward);
        row.rate("reverse", reverse);
    }
    if let Some(count) = whole(&end["sum_sent"]["retransmits"]) {
        row.detail("retransmits", count);
    }
    let intervals =
        items(&document["intervals"]).iter().filter(|one| one["sum"]["omitted"] != true);
    let both_ways =
        |one: &Value| Some(rate(&one["sum"])? + rate(&one["sum_bidir_reverse"]).unwrap_or(0.0));
    let values: Vec<f64> = intervals.filter_map(both_ways).collect();
    row.reading.iterations = values.len() as u64;
    row.reading.metrics.get_mut("bandwidth")?.values = values;
    Some(row)
}
