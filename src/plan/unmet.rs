//! Why a suite's `when` is false, in words.

use std::sync::LazyLock;

use regex::Regex;

use super::expr::{Lookup, Template};
use super::setting::Names;
use crate::model::names::{clip, counted};
use crate::model::{Bytes, Value};

/// The facts that count something, with what they count.
const COUNTS: [(&str, &str); 5] = [
    ("nodes", "node"),
    ("gpus", "GPU"),
    ("nics", "RDMA port"),
    ("cpus", "CPU"),
    ("numa_nodes", "NUMA node"),
];
const SIZES: [&str; 4] = ["size", "gpu_memory", "gpu_l2", "cpu_cache"];

/// "needs 2 nodes; the run has 1", from the first part that is false. Facts are those of `host`.
pub fn explain(condition: &Template, names: Names, host: &str) -> Option<String> {
    let template = condition.false_part(names)?;
    let text = template.source();
    let value = |name: &str| match names(name) {
        Lookup::Value(value) => Some(value),
        _ => None,
    };
    if let Some(words) = count_in_words(text, &value, host) {
        return Some(words);
    }
    if template.names() == [text] {
        return Some(format!("runs only if `{text}` is true"));
    }
    let describe = |name: &String| {
        let value = value(name)?;
        let shown = match value.as_number().filter(|_| SIZES.contains(&name.as_str())) {
            Some(bytes) => Bytes(bytes as u64).rounded(),
            None => clip(&value.to_string(), 80),
        };
        Some(format!("{name} is {shown}"))
    };
    let values: Vec<String> = template.names().iter().filter_map(describe).collect();
    (!values.is_empty()).then(|| format!("needs `{text}`; {}", values.join(", and ")))
}

/// For a condition such as `gpus >= 2`.
fn count_in_words(text: &str, value: &dyn Fn(&str) -> Option<Value>, host: &str) -> Option<String> {
    static COMPARISON: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^(\w+)\s*(>=|>|==)\s*(\d{1,9})$").expect("it is valid"));
    let (_, [name, relation, number]) = COMPARISON.captures(text)?.extract();
    let (_, noun) = COUNTS.into_iter().find(|(fact, _)| *fact == name)?;
    let number: usize = number.parse().ok()?;
    let needs = match (relation, number) {
        ("==", 0) => format!("is for nodes with no {noun}"),
        ("==", _) => format!("is for exactly {}", counted(number, noun)),
        _ => format!("needs {}", counted(number + usize::from(relation == ">"), noun)),
    };
    let has = value(name)?.as_number()?;
    let has = if has == 0.0 { "none".into() } else { has.to_string() };
    Some(format!("{needs}; {} has {has}", if name == "nodes" { "the run" } else { host }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_part_that_is_false_is_put_in_words() {
        let names = |name: &str| match name {
            "nodes" => Lookup::Value(Value::Int(1)),
            "gpus" => Lookup::Value(Value::Int(8)),
            "nics" => Lookup::Value(Value::Int(0)),
            "size" => Lookup::Value(Value::Int(64 << 30)),
            "gpu_memory" => Lookup::Value(Value::Int(80 << 30)),
            "tools" => Lookup::Value(Value::Bool(false)),
            _ => Lookup::Unknown(name.into()),
        };
        for (condition, words) in [
            ("nodes > 1", "needs 2 nodes; the run has 1"),
            ("{{ gpus > 0 and nics > 0 }}", "needs 1 RDMA port; gpu01 has none"),
            ("cpu_cache > 0 and gpus == 1", "is for exactly 1 GPU; gpu01 has 8"),
            ("gpus == 0", "is for nodes with no GPU; gpu01 has 8"),
            ("tools and gpus > 0", "runs only if `tools` is true"),
            ("nodes > 1 or nics > 0", "needs `nodes > 1 or nics > 0`; nics is 0, and nodes is 1"),
            (
                "gpus >= 2 and 4 * size <= gpu_memory",
                "needs `4 * size <= gpu_memory`; gpu_memory is 80 GiB, and size is 64 GiB",
            ),
        ] {
            let condition = Template::condition(condition).unwrap();
            assert_eq!(explain(&condition, &names, "gpu01").unwrap(), words);
        }
    }
}
