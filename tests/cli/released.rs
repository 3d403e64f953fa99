//! What worked with the release at commit 170d88a still works.
//!
//! Each test lists what a binary offers, and looks for all that the release offered in that list.
//! Additions are fine. The lists in `fixtures/170d88a/` were recorded from the release itself:
//! `BENCHPLAN=/path/to/release RECORD_RELEASE=1 cargo test --test cli released`.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::Value;

use crate::support::*;

/// For each subject, such as a command, its items, such as flags.
#[derive(Default)]
struct Offered(BTreeMap<String, BTreeSet<String>>);

impl Offered {
    fn add(&mut self, subject: &str, item: impl ToString) {
        self.0.entry(subject.into()).or_default().insert(item.to_string());
    }

    /// A subject on each line. After those with the same items comes one line of them, each after a tab.
    fn to_text(&self) -> String {
        let mut by_items: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (subject, items) in &self.0 {
            by_items.entry(items).or_default().push(subject);
        }
        let block = |(items, subjects): (&BTreeSet<String>, Vec<&str>)| {
            let items: String = items.iter().map(|item| format!("\t{item}")).collect();
            format!("{}\n{items}\n", subjects.join("\n"))
        };
        by_items.into_iter().map(block).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn from_text(text: &str) -> Self {
        let (mut offered, mut subjects) = (Self::default(), Vec::new());
        for line in text.lines() {
            let Some(items) = line.strip_prefix('\t') else {
                subjects.push(line);
                continue;
            };
            for subject in subjects.drain(..) {
                items.split('\t').for_each(|item| offered.add(subject, item));
            }
        }
        offered
    }

    #[track_caller]
    fn assert_keeps(&self, file: &str) {
        let path = project("fixtures/170d88a").join(file);
        if std::env::var_os("RECORD_RELEASE").is_some() {
            assert!(std::env::var_os("BENCHPLAN").is_some(), "BENCHPLAN must name the release");
            std::fs::write(&path, self.to_text()).unwrap();
        }
        let released = Self::from_text(&std::fs::read_to_string(path).unwrap());
        assert!(released.0.len() > 10, "{file} is nearly empty");
        let (mut lost, nothing) = (Vec::new(), BTreeSet::new());
        for (subject, items) in &released.0 {
            let missing: Vec<_> =
                items.difference(self.0.get(subject).unwrap_or(&nothing)).collect();
            if !missing.is_empty() {
                lost.push(format!("{subject}: {missing:?}"));
            }
        }
        assert!(lost.is_empty(), "lost since the release:\n{}", lost.join("\n"));
    }
}

fn fixture(name: &str) -> String {
    shlex::try_quote(project("fixtures").join(name).to_str().unwrap()).unwrap().into_owned()
}

fn released_plans() -> Vec<String> {
    let entries = std::fs::read_dir(project("fixtures/170d88a/plans")).unwrap().flatten();
    let files = entries.filter(|entry| entry.path().is_file());
    files.map(|entry| entry.file_name().into_string().unwrap()).collect()
}

/// The places of each job, when `name_of` turns a released plan's file into a word of the command.
fn planned_jobs(name_of: fn(&str) -> String) -> Offered {
    let (site, mut offered) = (Site::new(), Offered::default());
    for (machine, nodes) in [("h200-10-nics", 2), ("h100-4-gpu-mesh", 1)] {
        let topology = fixture(&format!("170d88a/machines/{machine}.json"));
        for file in released_plans() {
            let plan = name_of(&file);
            let ran = site
                .run(&format!("plan {plan} --topology {topology} --nodes {nodes} --format json"));
            let planned = serde_json::from_str(&ran.out).expect(&ran.err);
            let mut places: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
            for id in each(&planned, "id") {
                let (name, place) = id.rsplit_once('@').unwrap_or((id, ""));
                places.entry(name).or_default().push(place);
            }
            for (name, places) in places {
                let subject = format!("{machine} {file} {name}");
                places.iter().for_each(|place| offered.add(&subject, format!("@{place}")));
            }
        }
    }
    offered
}

#[test]
fn its_plan_files_give_the_same_job_ids() {
    planned_jobs(|file| fixture(&format!("170d88a/plans/{file}"))).assert_keeps("job-ids.txt");
}

#[test]
fn its_built_in_plans_give_the_same_job_ids() {
    planned_jobs(|file| file.split('.').next().unwrap().into()).assert_keeps("job-ids.txt");
}

#[test]
fn its_baselines_open() {
    let entries = std::fs::read_dir(project("fixtures/170d88a/plans/baselines")).unwrap();
    let paths: Vec<String> = entries.map(|own| own.unwrap().path().display().to_string()).collect();
    let files = shlex::try_join(paths.iter().map(String::as_str)).unwrap();
    let ran = Site::new().run(&format!("check {files}"));
    assert_eq!(ran.exits(0).out.matches("a valid baseline").count(), 5);
}

#[test]
fn its_runs_keep_their_verdicts_figures_junit_names_and_csv_columns() {
    let (site, mut offered) = (Site::new(), Offered::default());
    for run in ["h200-failed", "h200-passed", "h100-repeat-5", "soak", "cluster"] {
        let folder = fixture(&format!("170d88a/runs/{run}"));
        let report = |format: &str| site.run(&format!("report {folder} --format {format}"));
        let ran = report("json");
        let json: Value = serde_json::from_str(&ran.out).expect(&ran.err);
        offered.add(run, format!("exits {} with {} jobs", ran.status, jobs(&json).len()));
        for job in jobs(&json) {
            let subject = format!("{run} {}", job["id"].as_str().unwrap());
            offered.add(&subject, job["verdict"].as_str().unwrap());
            offered.add(&subject, format!("attempts={}", job["attempts"]));
            for (name, metric) in job["metrics"].as_object().unwrap() {
                offered.add(&subject, format!("{name}={}", metric["value"]));
            }
        }
        let junit = report("junit").out;
        let junit = roxmltree::Document::parse(&junit).unwrap();
        for case in junit.descendants().filter(|node| node.has_tag_name("testcase")) {
            let subject = format!("{run} {}", case.attribute("name").unwrap());
            offered.add(&subject, format!("junit={}", case.attribute("classname").unwrap()));
        }
        let csv = report("csv").out;
        for (at, column) in csv.lines().next().unwrap().split(',').enumerate() {
            offered.add(&format!("{run} csv"), format!("{at:02}={column}"));
        }
    }
    offered.assert_keeps("runs.txt");
}

/// Adds a command's flags and their listed values, and then those of its subcommands.
fn add_flags(site: &Site, command: &str, offered: &mut Offered) {
    let help = site.run(&format!("{command} -h")).exits(0).out.clone();
    let subject = format!("benchplan {command}");
    let flag = Regex::new(r"^ +(?:(-\w), )?(--[\w-]+)( <)?").unwrap();
    let listed = Regex::new(r"\[possible values: (.*?)\]").unwrap();
    // A list of values is on its flag's line or under it. Before any flag, it is an argument's.
    let mut owner = "argument".to_owned();
    for line in help.lines() {
        if let Some(found) = flag.captures(line) {
            owner = found[2].into();
            let value = if found.get(3).is_some() { "=VALUE" } else { "" };
            for name in [found.get(1), found.get(2)].into_iter().flatten() {
                offered.add(subject.trim(), format!("{}{value}", name.as_str()));
            }
        }
        if let Some(found) = listed.captures(line) {
            for value in found[1].split(", ") {
                offered.add(subject.trim(), format!("{owner}={value}"));
            }
        }
    }
    let subcommands = help.split("\n\n").filter_map(|block| block.strip_prefix("Commands:\n"));
    for line in subcommands.flat_map(str::lines).filter(|line| !line.starts_with("   ")) {
        let name = line.split_whitespace().next().unwrap();
        if name != "help" {
            add_flags(site, format!("{command} {name}").trim(), offered);
        }
    }
}

#[test]
fn its_commands_and_flags_are_still_there() {
    let mut offered = Offered::default();
    add_flags(&Site::new(), "", &mut offered);
    offered.assert_keeps("flags.txt");
}

/// Adds the types and the listed values of every field of `schema`, by their paths in a document.
/// `open` are the definitions being expanded, which a recursive type would reach again.
fn add_fields(root: &Value, schema: &Value, path: &str, open: &[&str], offered: &mut Offered) {
    let Some(keywords) = schema.as_object() else { return };
    let as_list = |value: &Value| value.as_array().cloned().unwrap_or(vec![value.clone()]);
    for (keyword, value) in keywords {
        let mut descend = |inner: &Value, step: &str| {
            add_fields(root, inner, &format!("{path}{step}"), open, offered);
        };
        match keyword.as_str() {
            "properties" => {
                for (name, inner) in value.as_object().unwrap() {
                    descend(inner, &format!(".{name}"));
                }
                for name in value.as_object().unwrap().keys() {
                    offered.add(path, format!(".{name}"));
                }
            }
            "items" | "prefixItems" => as_list(value).iter().for_each(|own| descend(own, "[]")),
            "additionalProperties" => descend(value, ".*"),
            "allOf" | "anyOf" | "oneOf" | "then" | "else" => {
                as_list(value).iter().for_each(|own| descend(own, ""));
            }
            "type" => {
                as_list(value).iter().for_each(|own| offered.add(path, own.as_str().unwrap()))
            }
            "enum" | "const" => as_list(value).iter().for_each(|own| offered.add(path, own)),
            "$ref" => {
                let pointer = value.as_str().unwrap().trim_start_matches('#');
                if !open.contains(&pointer) {
                    let open = [open, &[pointer]].concat();
                    add_fields(root, root.pointer(pointer).unwrap(), path, &open, offered);
                }
            }
            _ => {}
        }
    }
}

#[test]
fn its_json_fields_and_plan_keys_keep_their_types() {
    let (site, mut offered) = (Site::new(), Offered::default());
    for name in ["plan", "baseline", "results", "run", "measurement"] {
        let schema = site.run(&format!("schema {name}")).json(0);
        add_fields(&schema, &schema, name, &[], &mut offered);
    }
    offered.assert_keeps("fields.txt");
}
