//! JUnit XML as GitLab and Jenkins read it.
//!
//! GitLab shows an element's body and Jenkins its `message`, so the reason is in both. Jenkins
//! splits `classname` at its last dot, so a suite's name loses its dots there.

use std::collections::BTreeMap;
use std::io::{self, Write};

use junit_report::{Duration, OffsetDateTime, TestCase, TestResult, TestSuite};

use super::text::{explanation, one_line, printable};
use crate::model::names::{clip, counted};
use crate::model::{Check, JudgedJob, Report, Verdict};

/// GitLab takes 30 MB.
pub(super) const MAX_BYTES: usize = 28_000_000;
/// Findings about the run as a whole that are listed.
const MAX_CAUSES: usize = 200;
/// The suite of the verdicts on the run as a whole.
const RUN_SUITE: &str = "benchplan";

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    write_within(report, MAX_BYTES, out)
}

fn write_within(report: &Report, max_bytes: usize, out: &mut dyn Write) -> io::Result<()> {
    let checks = (!report.checks.is_empty())
        .then(|| suite(RUN_SUITE, report.checks.iter().map(check_case).collect(), report));
    let spent = checks.iter().flat_map(|suite| &suite.testcases).map(max_size).sum::<usize>();
    let kept = kept_cases(&report.jobs, max_bytes.saturating_sub(spent));

    let mut suites: Vec<TestSuite> = checks.into_iter().collect();
    let mut kept = kept.into_iter();
    for jobs in report.jobs.chunk_by(|a, b| a.suite == b.suite) {
        let (mut cases, mut folded) = (Vec::new(), BTreeMap::<Verdict, Vec<&JudgedJob>>::new());
        for (job, case) in jobs.iter().zip(&mut kept) {
            match case {
                Some(case) => cases.push(*case),
                None => folded.entry(job.verdict).or_default().push(job),
            }
        }
        cases.extend(folded.into_iter().map(|(verdict, jobs)| folded_case(verdict, &jobs)));
        suites.push(suite(&jobs[0].suite, cases, report));
    }
    finish(suites, out)
}

pub fn placeholder(reason: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut suite = TestSuite::new(RUN_SUITE);
    suite.add_testcase(check_case(&Check::error("run", reason)));
    finish(vec![suite], out)
}

pub(super) fn finish(suites: Vec<TestSuite>, out: &mut dyn Write) -> io::Result<()> {
    let (mut document, mut bytes) = (junit_report::Report::new(), Vec::new());
    document.add_testsuites(suites);
    document.write_xml(&mut bytes).map_err(io::Error::other)?;
    bytes.push(b'\n');
    out.write_all(&bytes)
}

/// The order in which jobs get room for a case of their own.
#[derive(Clone, Copy, PartialEq)]
enum CasePriority {
    Failed,
    Erred,
    Warned,
    Skipped,
    Unfinished,
    Passed,
}

impl CasePriority {
    const ALL: [Self; 6] =
        [Self::Failed, Self::Erred, Self::Warned, Self::Skipped, Self::Unfinished, Self::Passed];

    fn of(job: &JudgedJob) -> Self {
        match job.verdict {
            Verdict::Fail => Self::Failed,
            Verdict::Error if job.finished => Self::Erred,
            Verdict::Error => Self::Unfinished,
            Verdict::Skip => Self::Skipped,
            Verdict::Pass if job.has_warning() => Self::Warned,
            Verdict::Pass => Self::Passed,
        }
    }

    /// Whether as many as fit are listed. Of the others, either all are listed or none.
    fn may_be_listed_in_part(self) -> bool {
        matches!(self, Self::Failed | Self::Erred | Self::Warned)
    }
}

/// Each job's own case, if it fits in `room` bytes.
fn kept_cases(jobs: &[JudgedJob], mut room: usize) -> Vec<Option<Box<TestCase>>> {
    let mut kept = vec![None; jobs.len()];
    for priority in CasePriority::ALL {
        let (mut cases, mut left, mut all_fit) = (Vec::new(), room, true);
        let own = jobs.iter().enumerate().filter(|(_, job)| CasePriority::of(job) == priority);
        for (at, job) in own {
            let case = job_case(job);
            let Some(rest) = left.checked_sub(max_size(&case)) else {
                all_fit = false;
                break;
            };
            left = rest;
            cases.push((at, case));
        }
        if all_fit || priority.may_be_listed_in_part() {
            room = left;
            for (at, case) in cases {
                kept[at] = Some(Box::new(case));
            }
        }
    }
    kept
}

/// An upper bound on the bytes that a case takes in the file.
pub(super) fn max_size(case: &TestCase) -> usize {
    let escaped = |text: &str| text.len() + 5 * text.matches(['<', '>', '&', '"', '\'']).count();
    let outcome = match &case.result {
        TestResult::Error { message, cause, .. }
        | TestResult::Failure { message, cause, .. }
        | TestResult::SkippedWithCause { message, cause, .. } => {
            escaped(message) + cause.as_ref().map_or(0, String::len)
        }
        _ => 0,
    };
    160 + escaped(&case.name)
        + case.classname.as_deref().map_or(0, escaped)
        + outcome
        + case.system_out.as_ref().map_or(0, String::len)
}

/// For an attribute, in which a line break would not survive.
pub(super) fn attribute(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// For a CDATA section, which `]]>` would end: it goes on in a second section.
pub(super) fn body(text: &str) -> String {
    printable(text).replace("]]>", "]]]]><![CDATA[>")
}

pub(super) fn case(
    name: &str,
    suite: &str,
    verdict: Verdict,
    seconds: f64,
    reason: &str,
    text: &str,
) -> TestCase {
    let (message, cause) = (attribute(&clip(&one_line(reason), 1000)), Some(body(text)));
    // GitLab casts on `type`, so it is never the user's text.
    let type_ = verdict.to_string();
    TestCase {
        name: attribute(name),
        time: Duration::milliseconds((seconds * 1e3).round().clamp(0.0, 1e12) as i64),
        classname: Some(format!("benchplan.{}", attribute(suite).replace('.', "_"))),
        filepath: None,
        system_out: cause.clone().filter(|_| verdict == Verdict::Pass),
        system_err: None,
        result: match verdict {
            Verdict::Pass => TestResult::Success,
            Verdict::Skip => TestResult::SkippedWithCause { type_, message, cause },
            Verdict::Error => TestResult::Error { type_, message, cause },
            Verdict::Fail => TestResult::Failure { type_, message, cause },
        },
    }
}

fn check_case(check: &Check) -> TestCase {
    case(&check.id, "run", check.verdict, 0.0, &check.reason, &check.reason)
}

fn job_case(job: &JudgedJob) -> TestCase {
    case(&job.id, &job.suite, job.verdict, job.seconds, &job.reason, &explanation(job))
}

fn folded_case(verdict: Verdict, jobs: &[&JudgedJob]) -> TestCase {
    let unjudged =
        jobs.iter().filter(|job| job.verdict == Verdict::Pass && !job.judged_for_speed).count();
    let mut reason = format!(
        "{} with the verdict {verdict}, folded to keep this file small; the first: {}",
        counted(jobs.len(), "job"),
        one_line(&jobs[0].reason)
    );
    if unjudged > 0 {
        reason += &format!("\n{unjudged} not judged for speed");
    }
    let warned = jobs.iter().filter(|job| job.has_warning()).count();
    if warned > 0 {
        reason += &format!("\n{warned} with a warning");
    }
    let (suite, seconds) = (&jobs[0].suite, jobs.iter().map(|job| job.seconds).sum());
    case(&format!("{suite} (folded: {verdict})"), suite, verdict, seconds, &reason, &reason)
}

/// `started` is in RFC 3339.
pub(super) fn timestamp(started: &str) -> OffsetDateTime {
    let seconds = started.parse::<jiff::Timestamp>().map_or(0, |time| time.as_second().max(0));
    OffsetDateTime::from_unix_timestamp(seconds).unwrap_or(OffsetDateTime::UNIX_EPOCH)
}

fn suite(name: &str, cases: Vec<TestCase>, report: &Report) -> TestSuite {
    let mut suite = TestSuite::new(&attribute(name));
    suite.timestamp = timestamp(&report.started);
    suite.package = attribute(&report.plan);
    suite.hostname = attribute(report.inventory.nodes.first().map_or("", |node| &node.host));
    let causes = report.findings.iter().filter(|_| name == RUN_SUITE).take(MAX_CAUSES);
    let causes = causes.map(|finding| {
        format!("{}: {}\nnext: {}", finding.code.name(), finding.message, finding.fix)
    });
    let said: Vec<String> = report.notes.iter().cloned().chain(causes).collect();
    suite.system_out = (!said.is_empty()).then(|| body(&said.join("\n")));
    suite.testcases = cases;
    // The schema allows three decimals, and the library prints 1.118 s as 1.1179999999999999.
    while decimals(suite.time().as_seconds_f64()) > 3 {
        suite.testcases[0].time += Duration::milliseconds(1);
    }
    suite
}

fn decimals(seconds: f64) -> usize {
    seconds.to_string().split_once('.').map_or(0, |(_, decimals)| decimals.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Inventory, Job, Run, RunRecord};
    use proptest::prelude::*;

    /// A report whose jobs have these verdicts, and `text` wherever a user's text can be.
    fn report(verdicts: &[Verdict], text: &str, seconds: f64) -> Report {
        let mut run = Run {
            record: RunRecord { inventory: Inventory::sample(1, 0), ..RunRecord::default() },
            attempts: vec![Vec::new(); verdicts.len()],
        };
        run.record.plan.jobs = (0..verdicts.len())
            .map(|at| Job {
                id: format!("{text}{at}").into(),
                suite: text.into(),
                ..Job::default()
            })
            .collect();
        (run.record.plan.name, run.record.plan.notes) = (text.into(), vec![text.into()]);
        let mut report = crate::evaluate::judge(&run);
        for (job, verdict) in report.jobs.iter_mut().zip(verdicts) {
            (job.verdict, job.reason, job.finished, job.seconds) =
                (*verdict, text.into(), true, seconds);
        }
        report
    }

    fn xml(report: &Report, max_bytes: usize) -> String {
        let mut bytes = Vec::new();
        write_within(report, max_bytes, &mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn count(xml: &str, tag: &str) -> usize {
        roxmltree::Document::parse(xml)
            .unwrap()
            .descendants()
            .filter(|node| node.has_tag_name(tag))
            .count()
    }

    #[test]
    fn the_reason_is_in_the_message_and_the_body_as_it_was_written() {
        let xml = xml(
            &report(&[Verdict::Fail, Verdict::Error, Verdict::Skip], "a.b ]]> <&\"", 0.0),
            MAX_BYTES,
        );
        let document = roxmltree::Document::parse(&xml).unwrap();
        for tag in ["failure", "error", "skipped"] {
            let node = document.descendants().find(|node| node.has_tag_name(tag)).unwrap();
            assert_eq!(
                (node.attribute("message"), node.text()),
                (Some("a.b ]]> <&\""), Some("a.b ]]> <&\""))
            );
            assert_eq!(
                node.parent().unwrap().attribute("classname"),
                Some("benchplan.a_b ]]> <&\"")
            );
        }
    }

    #[test]
    fn a_large_report_folds_passes_first_and_never_loses_a_failure() {
        let verdicts = [vec![Verdict::Pass; 900], vec![Verdict::Fail; 100]].concat();
        let roomy = xml(&report(&verdicts, "x", 0.0), 40_000);
        assert_eq!((count(&roomy, "testcase"), count(&roomy, "failure")), (101, 100));
        let tight = xml(&report(&verdicts, "x", 0.0), 4000);
        assert!(tight.len() < 5000 && tight.contains("jobs with the verdict fail, folded"));
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn any_text_gives_well_formed_xml_with_valid_times(text in r"(\]\]>|[\x00-\x20<>&\]\x7f-\x9f\x{FFFE}\x{FFFF}]|.){0,12}", millis in 0u32..100_000) {
            let xml = xml(&report(&[Verdict::Pass, Verdict::Fail, Verdict::Skip], &text, f64::from(millis) / 1e3), MAX_BYTES);
            let document = roxmltree::Document::parse(&xml).unwrap();
            let time = document.descendants().find(|node| node.has_tag_name("testsuite")).unwrap().attribute("time").unwrap();
            prop_assert!(count(&xml, "testcase") == 3 && time.split('.').nth(1).unwrap_or("").len() <= 3);
        }
    }
}
