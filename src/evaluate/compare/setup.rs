//! What else changed between runs: the commit, the command, the plan, the software and the machines.
//!
//! The records are compared as they are stored, so a field that a record gains is compared too.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::model::names::clip;
use crate::model::{Dimension, Inventory, RunRecord, Side, hostlist};

/// Values of one side that are named before the rest are counted.
const MAX_NAMED: usize = 4;
/// Changes of one kind that are listed: a `--set` can give each job of a sweep its own.
const MAX_LISTED: usize = 8;
const MAX_LENGTH: usize = 200;

/// Fields that differ between any two runs on an untouched machine, or that restate other fields.
const LEFT_OUT: [&str; 12] = [
    "started",
    "set_aside",
    "carried_checks",
    "limit_flags",
    "pairing",
    "notes",
    "checks",
    "free_memory",
    "shm_free",
    "gauges",
    "parent",
    "alias_of",
];
/// Fields that only hold other fields, and add nothing to their names.
const UNNAMED: [&str; 6] = ["health", "env", "chosen", "counters", "target", "figure"];

/// One thing, other than a figure, that was not the same on both sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct SetupChange {
    pub what: String,
    /// Null where it was not set, or not recorded.
    pub before: Option<String>,
    pub after: Option<String>,
    /// The hosts or jobs, where it is not the whole run.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

impl SetupChange {
    pub fn values(&self) -> [&str; 2] {
        [&self.before, &self.after].map(|value| value.as_deref().unwrap_or("(none)"))
    }
}

/// "driver: 570.86 -> 580.95 (node01)".
impl fmt::Display for SetupChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = self.values();
        write!(f, "{}: {before} -> {after}", self.what)?;
        self.place.as_ref().map_or(Ok(()), |place| write!(f, " ({place})"))
    }
}

/// What changed from one run to another, for the run as a whole and on the hosts that `is_wanted`
/// accepts. It does not look at the jobs, which a caller may drop to save memory.
pub fn setup_changes(
    before: &RunRecord,
    after: &RunRecord,
    is_wanted: impl Fn(&str) -> bool,
) -> Vec<SetupChange> {
    let mut setups = Setups::default();
    setups.add(Side::Before, before, before.is_imported());
    setups.add(Side::After, after, after.is_imported());
    setups.changes(is_wanted)
}

/// The records of the runs of two sides.
#[derive(Default)]
pub struct Setups {
    commands: Fields,
    of_runs: Fields,
    /// By the nodes' shared numbers.
    of_nodes: BTreeMap<usize, SidesOfNode>,
    /// The shared number of each host seen so far.
    numbers: HashMap<String, usize>,
    /// A log tells so little of its machine that what it lacks is no change.
    is_imported: [bool; 2],
}

#[derive(Default)]
struct SidesOfNode {
    hosts: [BTreeSet<String>; 2],
    fields: Fields,
}

impl Setups {
    /// Gives the number that each of the run's nodes has in all the runs.
    pub fn add(&mut self, side: Side, record: &RunRecord, is_imported: bool) -> Vec<usize> {
        let mut whole = record.clone();
        (whole.inventory, whole.plan.jobs) = Default::default();
        for hash in whole.commit.iter_mut().chain([&mut whole.plan.hash]) {
            *hash = hash.chars().take(12).collect();
        }
        let command = std::mem::take(&mut whole.command);
        self.commands.add(side, &RunRecord { command, ..RunRecord::default() });
        self.of_runs.add(side, &whole);
        self.of_runs.add(side, &BTreeMap::from([("nodes", record.inventory.nodes.len())]));
        self.is_imported[side as usize] |= is_imported;

        let numbers = self.number_nodes(&record.inventory);
        for (node, number) in record.inventory.nodes.iter().zip(&numbers) {
            let known = self.of_nodes.entry(*number).or_default();
            known.hosts[side as usize].insert(node.host.clone());
            known.fields.add(side, node);
        }
        numbers
    }

    /// A node has its host's number, if an earlier run had the host, and otherwise the lowest
    /// that no other node of this run has.
    fn number_nodes(&mut self, inventory: &Inventory) -> Vec<usize> {
        let mut taken = HashSet::new();
        let known: Vec<Option<usize>> = (inventory.nodes.iter())
            .map(|node| self.numbers.get(&node.host).copied().filter(|own| taken.insert(*own)))
            .collect();
        let mut free = (0..).filter(|number| !taken.contains(number));
        let numbers: Vec<usize> =
            known.into_iter().filter_map(|known| known.or_else(|| free.next())).collect();
        for (node, number) in inventory.nodes.iter().zip(&numbers) {
            self.numbers.entry(node.host.clone()).or_insert(*number);
        }
        numbers
    }

    pub fn forget_commands(&mut self) {
        self.commands = Fields::default();
    }

    /// A change that several hosts share is listed once.
    pub fn changes(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<SetupChange> {
        let mut hosts: BTreeMap<SetupChange, Vec<String>> = BTreeMap::new();
        for node in self.of_nodes.values() {
            if !node.hosts.iter().flatten().any(|host| is_wanted(host)) {
                continue;
            }
            // Of a node that one side lacks, that is all there is to say.
            let is_on_both = node.hosts.iter().all(|hosts| !hosts.is_empty());
            for change in node.fields.changes(self.is_imported) {
                if is_on_both || change.what == "host" {
                    hosts.entry(change).or_default().extend(node.hosts[1].iter().cloned());
                }
            }
        }
        let placed = hosts.into_iter().map(|(change, hosts)| {
            let is_some = hosts.len() < self.of_nodes.len() && change.what != "host";
            SetupChange { place: is_some.then(|| name_hosts(hosts)), ..change }
        });
        let [commands, of_runs] =
            [&self.commands, &self.of_runs].map(|fields| fields.changes(self.is_imported));
        [commands, of_runs, shorten(placed.collect())].concat()
    }
}

/// "gpu[01-04,09]".
pub fn name_hosts(mut hosts: Vec<String>) -> String {
    hosts.sort_by_cached_key(|host| hostlist::natural_order(host));
    hosts.dedup();
    clip(&hostlist::compress(&hosts), MAX_LENGTH)
}

/// At most `MAX_LISTED` of each kind, from a list in which each kind is together.
pub fn shorten(all: Vec<SetupChange>) -> Vec<SetupChange> {
    let mut short = Vec::new();
    for kind in all.chunk_by(|a, b| a.what == b.what) {
        short.extend(kind.iter().take(MAX_LISTED).cloned());
        if let Some(last) = short.last_mut().filter(|_| kind.len() > MAX_LISTED) {
            let place = last.place.take().map_or(String::new(), |place| place + "; ");
            last.place = Some(format!("{place}{} more like it", kind.len() - MAX_LISTED));
        }
    }
    short
}

/// The values that each side has for each field of a record. A field is known by the part that
/// it belongs to, such as `gpu3` or `interface eth0`, and by its name within that.
#[derive(Default)]
pub struct Fields(BTreeMap<(String, String), [BTreeSet<String>; 2]>);

impl Fields {
    pub fn add(&mut self, side: Side, record: &impl Serialize) {
        let stored = serde_json::to_value(record).expect("a record is plain data");
        self.add_value(side, "", "", "", &stored);
    }

    /// `key` is the field's own name, and `name` has those of the fields around it too.
    fn add_value(&mut self, side: Side, part: &str, name: &str, key: &str, value: &Value) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields.iter().filter(|(key, _)| !LEFT_OUT.contains(&&***key)) {
                    let word = match &**key {
                        _ if UNNAMED.contains(&&**key) => String::new(),
                        // The name of a variable stays as it is typed.
                        _ if key.contains(char::is_uppercase) => key.clone(),
                        _ => key.replace('_', " "),
                    };
                    self.add_value(side, part, format!("{name} {word}").trim(), key, value);
                }
            }
            Value::Array(items)
                if items.first().and_then(|one| part_name(key, 0, one)).is_some() =>
            {
                for (at, item) in items.iter().enumerate() {
                    let part = part_name(key, at, item).unwrap_or_default();
                    self.note(side, &part, "", "present".into());
                    self.add_value(side, &part, "", "", item);
                }
            }
            _ => self.note(side, part, name, show(key, value)),
        }
    }

    fn note(&mut self, side: Side, part: &str, name: &str, value: String) {
        if !value.is_empty() {
            self.0.entry((part.into(), name.into())).or_default()[side as usize].insert(value);
        }
    }

    /// What an imported side lacks is no change. Of a part that one side lacks, only that is said.
    pub fn changes(&self, is_imported: [bool; 2]) -> Vec<SetupChange> {
        let (mut changes, mut absent) = (Vec::new(), None);
        for ((part, name), sides) in self.0.iter().filter(|(_, sides)| sides[0] != sides[1]) {
            if absent == Some(part) {
                continue;
            } else if name.is_empty() {
                absent = Some(part);
            }
            if (0..2).all(|side| !is_imported[side] || !sides[side].is_empty()) {
                let [before, after] = sides.each_ref().map(list);
                let what = format!("{part} {name}").trim().to_owned();
                changes.push(SetupChange { what, before, after, place: None });
            }
        }
        changes
    }
}

/// What to call an item of the list `key`, if that is a list of parts. A part is known by its
/// name where it has one, so that one more network interface does not change all the others.
fn part_name(key: &str, at: usize, item: &Value) -> Option<String> {
    let field = |name: &str| Some(show(name, item.get(name)?));
    match key {
        "gpus" => Some(format!("gpu{at}")),
        "nics" => Some(format!("{}:{}", field("name")?, field("port")?)),
        "nic_counters" => Some(format!("nic{at}")),
        "numa_nodes" => Some(format!("NUMA node {}", field("id")?)),
        "pcie" => Some(format!("PCIe device {}", field("bus_id")?)),
        // Those that a job loaded have a path of their own. The others were found on the node.
        "libraries" if item.get("path").is_some() => Some(format!("loaded {}", field("name")?)),
        "libraries" => Some(format!("library {}", field("name")?)),
        "limits" => Some(format!("limit on {}", field("metric")?)),
        _ => Some(format!("{} {}", key.trim_end_matches('s'), field("name")?)),
    }
}

/// The value of the field `key` for a reader. It is empty if the field holds nothing.
fn show(key: &str, value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => match (key, number.as_f64()) {
            ("rate" | "speed", Some(rate)) => format!("{} Gb/s", rate * 8.0 / 1e9),
            ("memory" | "l2" | "limit", Some(size)) => Dimension::Size.show(size),
            (_, Some(rate)) if key.ends_with("bandwidth") => Dimension::Rate.show(rate),
            _ => number.to_string(),
        },
        Value::Array(items) => {
            let between = if items.iter().all(Value::is_string) { " " } else { ", " };
            let shown = items.iter().map(|item| show(key, item)).filter(|item| !item.is_empty());
            shown.collect::<Vec<_>>().join(between)
        }
        Value::Object(fields) => {
            let shown = fields.iter().map(|(key, value)| format!("{key}={}", show(key, value)));
            shown.collect::<Vec<_>>().join(" ")
        }
    }
}

fn list(values: &BTreeSet<String>) -> Option<String> {
    let named: Vec<String> =
        values.iter().take(MAX_NAMED).map(|value| clip(value, MAX_LENGTH)).collect();
    let more = match values.len().saturating_sub(MAX_NAMED) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!named.is_empty()).then(|| named.join(", ") + &more)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Bytes, Interface, Rate};

    fn record() -> RunRecord {
        let mut record = RunRecord { inventory: Inventory::sample(3, 2), ..RunRecord::default() };
        for node in &mut record.inventory.nodes {
            let interface =
                Interface { name: "eth0".into(), mtu: Some(9000), ..Default::default() };
            node.interfaces.push(interface);
        }
        record
    }

    fn listed(after: &RunRecord, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        setup_changes(&record(), after, is_wanted).iter().map(ToString::to_string).collect()
    }

    #[test]
    fn any_stored_field_is_compared_and_named_with_its_part_and_hosts() {
        let mut after = record();
        after.plan.require_limits = true;
        let nodes = &mut after.inventory.nodes;
        nodes[0].gpus.pop();
        nodes[0].gpus[0].peers.clear();
        nodes[1].nics[1].rate = Some(Rate(25e9));
        for node in &mut nodes[1..] {
            node.interfaces[0].mtu = Some(1500);
            node.interfaces.insert(0, Interface { name: "bond0".into(), ..Default::default() });
        }
        let wanted = [
            "plan require limits: false -> true",
            "gpu0 peers: 1 -> (none) (node0)",
            "gpu1: present -> (none) (node0)",
            "interface bond0: (none) -> present (node[1-2])",
            "interface eth0 mtu: 9000 -> 1500 (node[1-2])",
            "mlx5_1:1 rate: 400 Gb/s -> 200 Gb/s (node1)",
        ];
        assert_eq!(listed(&after, |_| true), wanted);
        assert_eq!(listed(&after, |host| host == "node0"), wanted[..3]);
    }

    #[test]
    fn what_differs_between_any_two_runs_is_no_change() {
        let mut after = RunRecord { started: "2031-01-01T00:00:00Z".into(), ..record() };
        after.inventory.nodes.reverse();
        after.inventory.nodes[0].free_memory = Some(Bytes(1));
        after.inventory.nodes[0].gpus[0].free_memory = Some(Bytes(1));
        assert_eq!(listed(&after, |_| true), [""; 0]);
    }
}
