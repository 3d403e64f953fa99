//! The report for a terminal: a row for each job, then what went wrong, then the verdict.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use super::text::{self, one_line, printable};
use super::{matrix, summary};
use crate::model::names::{clip, counted};
use crate::model::{Code, Finding, JudgedJob, Node, Report, Verdict};

/// Failures and errors that are explained in full. The other formats hold them all.
const MAX_EXPLAINED: usize = 20;
/// A longer table has one row for each suite and verdict, and rows for its first failures.
const MAX_ROWS: usize = 500;
const MAX_BAD_ROWS: usize = 50;
const MAX_MATRICES: usize = 32;
const MAX_LINES_OF_A_CAUSE: usize = 8;

pub fn write(report: &Report, colour: bool, out: &mut dyn Write) -> io::Result<()> {
    let paint = |verdict: Verdict, word: String| {
        let code = match verdict {
            Verdict::Pass => "32",
            Verdict::Skip => "2",
            Verdict::Error => "1;33",
            Verdict::Fail => "1;31",
        };
        if colour { format!("\x1b[{code}m{word}\x1b[0m") } else { word }
    };
    let label = |verdict: Verdict| {
        paint(
            verdict,
            if verdict > Verdict::Pass {
                format!("{verdict:5}").to_uppercase()
            } else {
                format!("{verdict:5}")
            },
        )
    };

    write_nodes(report, out)?;

    let matrices = matrix::of_jobs(&report.jobs);
    let in_a_matrix: HashSet<&str> = matrices.iter().map(|(group, _)| *group).collect();
    let has_a_row = |job: &&JudgedJob| {
        job.finished
            && (job.verdict != Verdict::Pass
                || matrix::pair_of(job).is_none_or(|(group, _)| !in_a_matrix.contains(group)))
    };
    let (listed, folded) = fold(report.jobs.iter().filter(has_a_row).collect());
    let widths = text::widths(listed.iter().copied().map(cells));
    for job in listed {
        let cells = cells(job);
        // A job without figures has its reason in their place.
        let line = if cells[1].is_empty() {
            text::row(&[cells[0].clone(), cells[2].clone()], &[widths[0], 0])
        } else {
            text::row(&cells, &widths)
        };
        writeln!(out, "{}  {line}", label(job.verdict))?;
        if &*job.engine == "transfer" && job.parts.len() > 1 && matrix::of_parts(job).is_none() {
            for part in &job.parts {
                writeln!(
                    out,
                    "       {}",
                    text::row(&[format!("  {}", part.name), part.unit.show(part.value)], &widths)
                )?;
            }
        }
    }
    for jobs in &folded {
        writeln!(out, "{}  {}", label(jobs[0].verdict), one_line(&folded_row(jobs)))?;
    }
    let of_parts = report.jobs.iter().filter_map(matrix::of_parts);
    let mut matrices = matrices.into_iter().map(|(_, matrix)| matrix).chain(of_parts);
    matrices.by_ref().take(MAX_MATRICES).try_for_each(|matrix| matrix.write(out))?;
    if let more @ 1.. = matrices.count() {
        writeln!(
            out,
            "\n{more} more matrices are left out; the CSV and JSON reports have every figure"
        )?;
    }

    let mut bad: Vec<&JudgedJob> = report
        .jobs
        .iter()
        .filter(|job| job.verdict > Verdict::Pass && job.attempts > 0 && job.finished)
        .collect();
    bad.sort_by_key(|job| job.verdict != Verdict::Fail);
    for job in one_of_each_cause_first(&bad) {
        writeln!(out, "\n{}  {}", label(job.verdict), one_line(&job.id))?;
        text::explanation(job).lines().try_for_each(|line| writeln!(out, "       {line}"))?;
    }
    if bad.len() > MAX_EXPLAINED {
        writeln!(out, "\nthe JUnit and JSON reports explain {} more", bad.len() - MAX_EXPLAINED)?;
    }

    writeln!(out)?;
    write_causes(&report.findings, out)?;
    report.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))?;
    let mut unmet = report.checks.iter().filter(|check| check.verdict != Verdict::Pass);
    for check in unmet.by_ref().take(MAX_BAD_ROWS) {
        writeln!(
            out,
            "{}  {}: {}",
            label(check.verdict),
            one_line(&check.id),
            printable(&check.reason)
        )?;
    }
    if let more @ 1.. = unmet.count() {
        writeln!(out, "unmet checks: the JUnit and JSON reports have {more} more")?;
    }
    writeln!(
        out,
        "{}: {}",
        paint(report.verdict, report.verdict.to_string().to_uppercase()),
        summary::totals(report)
    )
}

/// One line for each kind of node.
fn write_nodes(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let kind = |node: &Node| {
        if node.fault.is_some() {
            return "no answer".into();
        }
        let mut parts = vec![node.gpu_summary()];
        parts.extend(node.driver.iter().map(|version| format!("driver {version}")));
        parts.extend((!node.cpus.is_empty()).then(|| counted(node.cpus.len(), "CPU")));
        parts.join(", ")
    };
    let nodes = report.inventory.nodes.iter().map(|node| (kind(node), node.host.clone()));
    for (kind, hosts) in summary::grouped(nodes) {
        let line = format!("{} on {}: {kind}", report.plan, summary::hosts(&hosts));
        writeln!(out, "{}", one_line(&line))?;
    }
    writeln!(out)
}

/// The jobs that keep a row of their own, and the groups of the others.
fn fold(jobs: Vec<&JudgedJob>) -> (Vec<&JudgedJob>, Vec<Vec<&JudgedJob>>) {
    if jobs.len() <= MAX_ROWS {
        return (jobs, Vec::new());
    }
    let (mut listed, mut folded) = (Vec::new(), Vec::new());
    let mut room = BTreeMap::from([(Verdict::Fail, MAX_BAD_ROWS), (Verdict::Error, MAX_BAD_ROWS)]);
    for suite in jobs.chunk_by(|a, b| a.suite == b.suite) {
        let mut by_verdict: BTreeMap<Verdict, Vec<&JudgedJob>> = BTreeMap::new();
        for job in suite {
            match room.get_mut(&job.verdict).filter(|left| **left > 0) {
                Some(left) => {
                    *left -= 1;
                    listed.push(*job);
                }
                None => by_verdict.entry(job.verdict).or_default().push(job),
            }
        }
        folded.extend(by_verdict.into_values().rev());
    }
    (listed, folded)
}

/// "hbm: 4096 jobs, bandwidth 4301 GB/s to 4395 GB/s [noisy]", for jobs of one suite and verdict.
fn folded_row(jobs: &[&JudgedJob]) -> String {
    let first = jobs[0];
    let noun = if first.verdict > Verdict::Pass { "more job" } else { "job" };
    let mut row = format!("{}: {}", first.suite, counted(jobs.len(), noun));
    row += &match summary::range(jobs) {
        Some(range) => format!(", {range}"),
        None => format!("; the first: {}", clip(&one_line(&first.reason), 160)),
    };
    let is_unjudged = |job: &&&JudgedJob| job.verdict == Verdict::Pass && !job.judged_for_speed;
    if let count @ 1.. = jobs.iter().filter(is_unjudged).count() {
        row += &format!("; {count} not judged for speed");
    }
    let mut codes: BTreeMap<Code, usize> = BTreeMap::new();
    jobs.iter()
        .flat_map(|job| &job.findings)
        .for_each(|finding| *codes.entry(finding.code).or_default() += 1);
    row.extend(codes.iter().map(|(code, count)| format!(" [{} in {count}]", code.name())));
    row
}

/// Those of `bad` that get explained. Forty failures with one cause must not hide one with another.
fn one_of_each_cause_first<'a>(bad: &[&'a JudgedJob]) -> Vec<&'a JudgedJob> {
    let mut seen = HashSet::new();
    let (mut chosen, repeats): (Vec<_>, Vec<_>) =
        bad.iter().copied().enumerate().partition(|(_, job)| {
            let codes: Vec<&str> = job.findings.iter().map(|finding| finding.code.name()).collect();
            seen.insert((&*job.suite, job.verdict == Verdict::Fail, codes))
        });
    chosen.extend(repeats);
    chosen.truncate(MAX_EXPLAINED);
    chosen.sort_by_key(|(at, _)| *at);
    chosen.into_iter().map(|(_, job)| job).collect()
}

/// The findings of each code together, with its next step once.
fn write_causes(findings: &[Finding], out: &mut dyn Write) -> io::Result<()> {
    for (code, alike) in summary::grouped(findings.iter().map(|one| (one.code.name(), one))) {
        for finding in alike.iter().take(MAX_LINES_OF_A_CAUSE) {
            writeln!(out, "{code}: {}", one_line(&finding.message))?;
        }
        if let more @ 1.. = alike.len().saturating_sub(MAX_LINES_OF_A_CAUSE) {
            writeln!(out, "{code}: the JSON report has {more} more")?;
        }
        writeln!(out, "  next: {}", one_line(&alike[0].fix))?;
    }
    Ok(())
}

/// The id, the figures, and the limits or the reason.
fn cells(job: &JudgedJob) -> [String; 3] {
    [job.id.to_string(), job.figures(), summary::remark(job)]
}
