//! Skipped jobs, folded into one line for each suite.

use super::summary::{grouped, most_common};
use crate::model::names::counted;
use crate::model::{JudgedJob, Verdict};

pub struct SkippedSuite<'a> {
    pub suite: &'a str,
    pub jobs: usize,
    /// "needs 2 nodes; the run has 1".
    pub why: String,
}

impl SkippedSuite<'_> {
    /// "hbm (4 jobs)".
    pub fn title(&self) -> String {
        format!("{} ({})", self.suite, counted(self.jobs, "job"))
    }
}

pub fn of_jobs(jobs: &[JudgedJob]) -> Vec<SkippedSuite<'_>> {
    let skipped = jobs.iter().filter(|job| job.verdict == Verdict::Skip);
    fold(skipped.map(|job| (&*job.suite, &*job.reason)))
}

/// Takes the suite and the reason of each skipped job.
pub fn fold<'a>(skipped: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<SkippedSuite<'a>> {
    let of_suite = |(suite, reasons): (&'a str, Vec<&str>)| SkippedSuite {
        suite,
        jobs: reasons.len(),
        why: most_common(reasons),
    };
    grouped(skipped).into_iter().map(of_suite).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suite_gets_one_line_with_its_most_common_reasons() {
        let skipped = [("a", "x"), ("b", "w"), ("a", "x"), ("b", "y"), ("b", "z"), ("b", "z")];
        let lines = fold(skipped.into_iter()).into_iter();
        let lines: Vec<_> = lines.map(|line| format!("{}: {}", line.title(), line.why)).collect();
        assert_eq!(lines, ["a (2 jobs): x", "b (4 jobs): 2 jobs: z | 1 job: w | 1 other job"]);
    }
}
