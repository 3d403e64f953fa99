//! `--only`, `--skip` and `--tag`.

use std::collections::HashSet;

use globset::GlobBuilder;

use crate::model::{Check, Inventory, Job, JobId, ResolvedPlan, names};

#[derive(Default)]
pub struct Selection {
    only: Vec<JobFilter>,
    skip: Vec<JobFilter>,
    tags: Vec<String>,
}

struct JobFilter {
    text: String,
    matched: HashSet<JobId>,
}

impl JobFilter {
    fn new(text: &str) -> Self {
        Self { text: text.into(), matched: HashSet::new() }
    }

    /// Takes the first of these that matches a job: a whole id, a whole name with its hosts, a glob
    /// over ids and suites, and a glob over names. An id may well have glob characters.
    fn find_jobs(&mut self, jobs: &[Job], inventory: &Inventory) {
        let text = self.text.as_str();
        let glob = GlobBuilder::new(text).build().ok().map(|glob| glob.compile_matcher());
        let fits = |name: &str| name == text || glob.as_ref().is_some_and(|own| own.is_match(name));
        let rules: [&dyn Fn(&Job) -> bool; 4] = [
            &|job| *job.id == *text,
            &|job| has_the_name(job, text, inventory),
            &|job| fits(&job.id) || fits(&job.suite),
            &|job| fits(&job.id.with_hosts(inventory)),
        ];
        let ids = |rule: &dyn Fn(&Job) -> bool| -> HashSet<JobId> {
            jobs.iter().filter(|job| rule(job)).map(|job| job.id.clone()).collect()
        };
        self.matched = rules.into_iter().map(ids).find(|ids| !ids.is_empty()).unwrap_or_default();
    }

    /// With hosts such as `n1`, one job's id can be another's name.
    fn note_if_ambiguous(&self, jobs: &[Job], inventory: &Inventory) -> Option<String> {
        let text = &self.text;
        let other = jobs.iter().find(|job| has_the_name(job, text, inventory))?;
        let chosen = self.matched.iter().next().filter(|_| !self.matches(other))?;
        Some(format!(
            "`{text}` was read as an id, which is the job {}; the job named {text} has the id `{}`",
            chosen.with_hosts(inventory),
            other.id
        ))
    }

    fn matches(&self, job: &Job) -> bool {
        self.matched.contains(&job.id)
    }
}

fn has_the_name(job: &Job, name: &str, inventory: &Inventory) -> bool {
    name.starts_with(job.id.test()) && *job.id.with_hosts(inventory) == *name
}

impl Selection {
    pub fn new(only: &[String], skip: &[String], tags: &[String]) -> Self {
        let patterns = |texts: &[String]| texts.iter().map(|text| JobFilter::new(text)).collect();
        Self { only: patterns(only), skip: patterns(skip), tags: tags.to_vec() }
    }

    /// Drops the jobs that are not selected. An `--only` or `--tag` that matches no job makes the
    /// run an error, because a typo in one of several would otherwise leave a part untested.
    pub fn apply(mut self, plan: &mut ResolvedPlan, inventory: &Inventory) {
        let jobs = &mut plan.jobs;
        for filter in self.only.iter_mut().chain(&mut self.skip) {
            filter.find_jobs(jobs, inventory);
            plan.notes.extend(filter.note_if_ambiguous(jobs, inventory));
        }
        let has_tag = |job: &Job, tag: &String| job.tags.iter().any(|own| **own == **tag);
        for pattern in self.only.iter().filter(|pattern| pattern.matched.is_empty()) {
            let hint = names::nearest(
                &pattern.text,
                jobs.chunk_by(|a, b| a.suite == b.suite).map(|same| &*same[0].suite),
            );
            let hint = hint.map_or("; `benchplan plan` lists them".into(), |suite| {
                format!("; did you mean `{suite}`?")
            });
            plan.checks.push(Check::error(
                format!("--only {}", pattern.text),
                format!("it matches no job{hint}"),
            ));
        }
        for tag in self.tags.iter().filter(|tag| !jobs.iter().any(|job| has_tag(job, tag))) {
            let known = jobs.iter().flat_map(|job| job.tags.iter().map(|tag| &**tag));
            plan.checks.push(Check::error(
                format!("--tag {tag}"),
                format!("it matches no job: {}", names::unknown("tag", tag, known)),
            ));
        }
        let before = jobs.len();
        jobs.retain(|job| {
            (self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(job)))
                && (self.tags.is_empty() || self.tags.iter().any(|tag| has_tag(job, tag)))
                && !self.skip.iter().any(|pattern| pattern.matches(job))
        });
        let mut flags = Vec::new();
        flags.extend(self.only.iter().map(|pattern| format!("--only {}", pattern.text)));
        flags.extend(self.skip.iter().map(|pattern| format!("--skip {}", pattern.text)));
        flags.extend(self.tags.iter().map(|tag| format!("--tag {tag}")));
        if !flags.is_empty() {
            plan.notes.push(format!(
                "{} selects {} of {}",
                flags.join(" "),
                jobs.len(),
                names::counted(before, "job")
            ));
        }
    }
}
