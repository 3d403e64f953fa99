//! What else changed between the sides: the commit, the software, the settings and the machines.

use std::collections::{BTreeMap, BTreeSet};

use super::lineup::{Seen, Side};
use super::{Difference, JobDiff};
use crate::catalog;
use crate::evaluate::compare::figures;
use crate::model::names::{clip, counted};
use crate::model::{Library, Node, RunRecord};

/// Hosts, and values of one side, that are named before the rest are counted.
const MAX_NAMED: usize = 4;
/// Differences of one kind that are listed: a `--set` can give each job of a sweep its own.
const MAX_LISTED: usize = 8;

/// The values that each side's runs have for each fact.
type Facts = BTreeMap<String, [BTreeSet<String>; 2]>;

#[derive(Default)]
pub struct Context {
    of_runs: Facts,
    /// By the nodes' shared numbers.
    of_nodes: BTreeMap<usize, Facts>,
    /// What workers loaded.
    libraries: [Vec<Library>; 2],
    /// A log tells so little of its machine that what it lacks is no change.
    is_imported: [bool; 2],
}

fn note(facts: &mut Facts, side: Side, found: impl IntoIterator<Item = (String, String)>) {
    for (what, value) in found.into_iter().filter(|(_, value)| !value.is_empty()) {
        facts.entry(what).or_default()[side as usize].insert(value);
    }
}

impl Context {
    pub fn add_run(&mut self, side: Side, record: &RunRecord, numbers: &[usize]) {
        let commit = record.commit.iter().flat_map(|commit| commit.chars().take(12)).collect();
        let flags = record.plan.notes.iter().filter(|note| note.starts_with("--"));
        let facts = [
            ("commit", commit),
            ("benchplan", record.benchplan.clone()),
            ("plan", record.plan.name.clone()),
            ("flags", flags.map(String::as_str).collect::<Vec<_>>().join(" ")),
            ("nodes", record.inventory.nodes.len().to_string()),
        ];
        note(&mut self.of_runs, side, facts.map(|(what, value)| (what.into(), value)));
        for (node, number) in record.inventory.nodes.iter().zip(numbers) {
            note(self.of_nodes.entry(*number).or_default(), side, of_node(node));
        }
        self.is_imported[side as usize] |= record.is_imported();
    }

    pub fn add_libraries(&mut self, side: Side, loaded: Vec<Library>) {
        let known = &mut self.libraries[side as usize];
        for library in loaded {
            if known.len() < 256 && !known.contains(&library) {
                known.push(library);
            }
        }
    }

    pub fn differences(mut self) -> Vec<Difference> {
        for (side, libraries) in [Side::Before, Side::After].into_iter().zip(&self.libraries) {
            let loaded = libraries.iter().flat_map(of_library);
            note(
                &mut self.of_runs,
                side,
                loaded.map(|(what, own)| (format!("loaded {what}"), own)),
            );
        }
        let mut hosts: BTreeMap<Difference, Vec<String>> = BTreeMap::new();
        for facts in self.of_nodes.values() {
            let names = facts.get("host").cloned().unwrap_or_default();
            let has = |side: usize| facts.values().any(|sides| !sides[side].is_empty());
            // Of a node that one side lacks, that is all there is to say.
            let is_told = |own: &Difference| own.what == "host" || has(0) && has(1);
            for difference in self.changed(facts).filter(is_told) {
                hosts.entry(difference).or_default().extend(list(&names[1]));
            }
        }
        let placed = hosts.into_iter().map(|(difference, hosts)| {
            let is_some = hosts.len() < self.of_nodes.len() && difference.what != "host";
            Difference { place: list(&hosts).filter(|_| is_some), ..difference }
        });
        self.changed(&self.of_runs).chain(shorten(placed.collect())).collect()
    }

    fn changed<'a>(&'a self, facts: &'a Facts) -> impl Iterator<Item = Difference> + 'a {
        let is_known = |sides: &[BTreeSet<String>; 2]| {
            (0..2).all(|side| !self.is_imported[side] || !sides[side].is_empty())
        };
        let changed =
            facts.iter().filter(move |(_, sides)| sides[0] != sides[1] && is_known(sides));
        changed.map(|(what, [before, after])| Difference {
            what: what.clone(),
            before: list(before),
            after: list(after),
            place: None,
        })
    }
}

fn list<'a, I>(values: I) -> Option<String>
where
    I: IntoIterator<Item = &'a String, IntoIter: ExactSizeIterator>,
{
    let values = values.into_iter();
    let more = values.len().saturating_sub(MAX_NAMED);
    let named: Vec<String> = values.take(MAX_NAMED).map(|value| clip(value, 200)).collect();
    let more = if more > 0 { format!(" and {more} more") } else { String::new() };
    (!named.is_empty()).then(|| named.join(", ") + &more)
}

/// At most `MAX_LISTED` of each kind, from a list in which each kind is together.
fn shorten(all: Vec<Difference>) -> Vec<Difference> {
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

fn of_library(library: &Library) -> [(String, String); 2] {
    [
        (library.name.clone(), library.version.clone()),
        (format!("{} path", library.name), library.path.clone()),
    ]
}

/// What stays the same on a machine that nobody touches.
fn of_node(node: &Node) -> Vec<(String, String)> {
    let count = |count: usize| if count == 0 { String::new() } else { count.to_string() };
    let text = |value: Option<String>| value.unwrap_or_default();
    let mut facts = vec![
        ("host".to_owned(), node.host.clone()),
        ("kernel".into(), node.kernel.clone()),
        ("driver".into(), text(node.driver.clone())),
        ("CPU".into(), node.cpu_model.clone()),
        ("CPUs".into(), count(node.cpus.len())),
        ("NUMA nodes".into(), count(node.numa_nodes.len())),
        ("GPUs".into(), text((!node.gpus.is_empty()).then(|| node.gpu_summary()))),
        ("NICs".into(), count(node.nics.len())),
    ];
    facts.extend(node.health.settings());
    facts.extend(node.libraries.iter().flat_map(of_library));
    for (index, gpu) in node.gpus.iter().enumerate() {
        let rate = |rate: Option<crate::model::Rate>| text(rate.map(|rate| rate.to_string()));
        let own = [
            ("identity", gpu.serial.clone().unwrap_or(gpu.uuid.clone())),
            ("NUMA node", text(gpu.numa.map(|id| id.to_string()))),
            ("memory peak", rate(gpu.memory_bandwidth)),
            ("PCIe peak", rate(gpu.pcie_bandwidth)),
            ("NVLink peak", rate(gpu.nvlink_bandwidth)),
            ("peers", count(gpu.peers.len())),
            ("NVLinks up", text(gpu.nvlinks.as_ref().map(|links| links.up.to_string()))),
            ("firmware", text(gpu.firmware.clone())),
        ];
        facts.extend(own.map(|(what, value)| (format!("gpu{index} {what}"), value)));
    }
    for nic in &node.nics {
        let own = [
            ("state", if nic.active { "up" } else { "down" }.to_owned()),
            ("rate", text(nic.rate.map(|rate| format!("{} Gb/s", rate.0 * 8.0 / 1e9)))),
            ("firmware", text(nic.firmware.clone())),
            ("link layer", text(nic.link_layer.clone())),
            ("NUMA node", text(nic.numa.map(|id| id.to_string()))),
        ];
        facts.extend(own.map(|(what, value)| (format!("{}:{} {what}", nic.name, nic.port), value)));
    }
    facts
}

/// The parameters and settings in which two jobs differ.
pub fn between(before: &Seen, after: &Seen) -> Vec<Difference> {
    let mut differences = Vec::new();
    if before.params == after.params && before.env == after.env && before.engine == after.engine {
        return differences;
    }
    let mut add = |what: String, [old, new]: [Option<String>; 2]| {
        let is_unknown = old.is_none() && before.is_imported || new.is_none() && after.is_imported;
        if old != new && !is_unknown {
            let [before, after] = [old, new].map(|value| Some(clip(&value?, 200)));
            differences.push(Difference { what, before, after, place: None });
        }
    };
    add("engine".into(), [before, after].map(|seen| Some(seen.engine.to_string())));
    // These restate other parameters at length.
    let is_restated = |name: &str| {
        let engine = catalog::engine(&after.engine).ok();
        engine.is_some_and(|engine| engine.derived.iter().any(|param| param.name == name))
            && name != "ranks"
    };
    let names = before.params.iter().chain(after.params.iter()).map(|(name, _)| &**name);
    for name in names.filter(|name| !is_restated(name)).collect::<BTreeSet<_>>() {
        let value =
            |seen: &Seen| Some(figures::show_param(&seen.engine, name, seen.params.get(name)?));
        add(name.into(), [before, after].map(value));
    }
    for name in before.env.keys().chain(after.env.keys()).collect::<BTreeSet<_>>() {
        add(format!("env {name}"), [before, after].map(|seen| seen.env.get(name).cloned()));
    }
    differences
}

/// The jobs' own differences, each once.
pub fn of_jobs(jobs: &[JobDiff]) -> Vec<Difference> {
    let mut counts: BTreeMap<&Difference, usize> = BTreeMap::new();
    for difference in jobs.iter().flat_map(|job| &job.differences) {
        *counts.entry(difference).or_default() += 1;
    }
    let placed = |(difference, count): (&Difference, usize)| Difference {
        place: Some(counted(count, "job")),
        ..difference.clone()
    };
    shorten(counts.into_iter().map(placed).collect())
}
