//! The file of perftest's `--out_json`, as the table that the same run prints.
//!
//! Older releases leave out the quotation marks and add commas, so it is read key by key.

use std::collections::HashMap;

use super::text::{LogLine, figure, pattern};
use super::{Hints, ToolRun, perftest};
use crate::catalog::command::Tool;

pub const SIGNATURE: &str = r#"^(\{ ?)?"?test_info"? ?: ?\{"#;

const SETTINGS: [(&str, &str); 8] = [
    ("Device", "Device"),
    ("Dual_port", "Dual-port"),
    ("Number_of_qps", "Number of qps"),
    ("Connection_type", "Connection type"),
    ("TX_depth", "TX depth"),
    ("Mtu", "Mtu"),
    ("Link_type", "Link type"),
    ("GID_index", "GID index"),
];

pub fn parse(lines: &[LogLine], hints: &Hints) -> Vec<ToolRun> {
    let is_start = |line: &LogLine| pattern!(SIGNATURE).is_match(&line.text);
    let documents = lines.chunk_by(|_, next| !is_start(next)).filter(|lines| is_start(&lines[0]));
    let read = |lines: &[LogLine]| match table(lines) {
        Ok(table) => perftest::parse(&table, hints),
        Err(why) => {
            let mut run = ToolRun::new(Tool::Perftest, lines[0].number);
            run.add_error(why);
            vec![run]
        }
    };
    documents.flat_map(read).collect()
}

fn table(lines: &[LogLine]) -> Result<Vec<LogLine>, &'static str> {
    let (mut values, mut braces) = (HashMap::new(), 0);
    for line in lines {
        let pairs = pattern!(r#""?([\w.]+)"? ?: ?"?([^",{} ]+)"#).captures_iter(&line.text);
        values.extend(pairs.map(|pair| pair.extract().1).map(|[key, value]| (key, value)));
        braces += line.text.matches('}').count();
        // Those of `test_info`, of `results` and of the whole.
        if braces >= 3 {
            break;
        }
    }
    let (Some(name), Some(size), 3..) = (values.get("test"), values.get("MsgSize"), braces) else {
        return Err(
            "the JSON is cut short, or was written with --output, which leaves out the size",
        );
    };
    let title =
        pattern!("_(Bidirectional|Post|List|BW|Latency|Multicast|Test)").replace_all(name, " $1");
    let mut texts = vec![title.into_owned()];
    if values.contains_key("cuda_device") || values.get("Use_ROCm_memory") == Some(&"ON") {
        texts.push("Use GPU memory : ON".into());
    }
    texts.extend(
        SETTINGS.iter().filter_map(|(key, label)| Some(format!("{label} : {}", values.get(key)?))),
    );

    let mut columns =
        vec![("MsgSize", "#bytes".to_owned()), ("n_iterations", "#iterations".into())];
    if let Some(average) = values.get("BW_average") {
        let unit = rate_unit(size, average, values.get("MsgRate").unwrap_or(&""));
        let unit = unit.ok_or("`BW_average` does not fit `MsgRate` in any unit")?;
        columns.push(("BW_peak", format!("BW peak[{unit}]")));
        columns.push(("BW_average", format!("BW average[{unit}]")));
        columns.push(("MsgRate", "MsgRate[Mpps]".into()));
    }
    columns.extend(
        ["t_min", "t_max", "t_typical", "t_avg", "t_stdev"]
            .map(|key| (key, format!("{key}[usec]"))),
    );
    columns.push(("percentile_99", "99% percentile[usec]".into()));
    columns.push(("percentile_99.9", "99.9% percentile[usec]".into()));
    let cell = |(key, title): (&str, String)| {
        let value = *values.get(key)?;
        // A program that rewrote the JSON may have dropped the decimals that perftest prints.
        Some(match figure(value).filter(|_| !title.starts_with('#')) {
            Some(number) => (title, format!("{number:.6}")),
            None => (title, value.to_owned()),
        })
    };
    let (titles, cells): (Vec<String>, Vec<String>) = columns.into_iter().filter_map(cell).unzip();
    texts.extend([titles.join(" "), cells.join(" "), "---".into()]);
    Ok(texts.into_iter().map(|text| LogLine { number: lines[0].number, text }).collect())
}

/// The file does not say whether `--report_gbits` was given, but the rate of messages does.
fn rate_unit(size: &str, average: &str, message_rate: &str) -> Option<&'static str> {
    let bytes_a_second = figure(size)? * figure(message_rate)? * 1e6;
    let scale = bytes_a_second / figure(average)?;
    let units = [("MiB/sec", 1_048_576.0), ("Gb/sec", 1.25e8)];
    units.into_iter().find(|(_, own)| (0.5..2.0).contains(&(scale / own))).map(|(name, _)| name)
}
