//! `--only`, `--skip` and `--tag`.

use globset::{GlobBuilder, GlobMatcher};

use crate::model::{Check, Job, ResolvedPlan, names};

#[derive(Default)]
pub struct Selection {
    only: Vec<JobFilter>,
    skip: Vec<JobFilter>,
    tags: Vec<String>,
}

struct JobFilter {
    text: String,
    /// Absent if the text is no valid glob, as the id of a job may well not be.
    glob: Option<GlobMatcher>,
}

impl JobFilter {
    fn new(text: &str) -> Self {
        Self {
            text: text.into(),
            glob: GlobBuilder::new(text).build().ok().map(|glob| glob.compile_matcher()),
        }
    }

    /// A filter that is exactly a job's id matches only that job, even if it has glob characters.
    fn make_literal_if_an_id(&mut self, jobs: &[Job]) {
        if jobs.iter().any(|job| *job.id == self.text) {
            self.glob = None;
        }
    }

    fn matches(&self, job: &Job) -> bool {
        [&*job.id, &*job.suite].into_iter().any(|name| {
            name == self.text || self.glob.as_ref().is_some_and(|glob| glob.is_match(name))
        })
    }
}

impl Selection {
    pub fn new(only: &[String], skip: &[String], tags: &[String]) -> Self {
        let patterns = |texts: &[String]| texts.iter().map(|text| JobFilter::new(text)).collect();
        Self { only: patterns(only), skip: patterns(skip), tags: tags.to_vec() }
    }

    /// Drops the jobs that are not selected. An `--only` or `--tag` that matches no job makes the
    /// run an error, because a typo in one of several would otherwise leave a part untested.
    pub fn apply(mut self, plan: &mut ResolvedPlan) {
        let jobs = &mut plan.jobs;
        self.only
            .iter_mut()
            .chain(&mut self.skip)
            .for_each(|pattern| pattern.make_literal_if_an_id(jobs));
        let has_tag = |job: &Job, tag: &String| job.tags.iter().any(|own| **own == **tag);
        for pattern in
            self.only.iter().filter(|pattern| !jobs.iter().any(|job| pattern.matches(job)))
        {
            let hint = names::nearest(
                &pattern.text,
                jobs.chunk_by(|a, b| a.suite == b.suite).map(|same| &*same[0].suite),
            );
            let hint = hint.map_or("; `benchplan plan` lists the ids".into(), |suite| {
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
