//! The page that a vendor hands over, to print and sign.

use std::collections::HashSet;
use std::io::{self, Write};

use super::point::name_and_place;
use super::{Badge, Escaped, banner, causes, machines, page, table};
use crate::model::names::counted;
use crate::model::{JudgedJob, Report, Verdict};
use crate::report::summary::{self, grouped};

/// In a run of more jobs than this, passes that differ only in their place share a row.
const MAX_ROWS: usize = 1000;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let (word, title) =
        (report.verdict.to_string(), format!("Acceptance checklist: {}", report.plan));
    page(&title, out, |out| {
        writeln!(out, "<style>\n{}</style>", include_str!("report.css"))?;
        let lines = [summary::totals(report), summary::setting(report)];
        banner(report.verdict, &word.to_uppercase(), &title, &lines, out)?;
        provenance(report, out)?;
        causes(report, out)?;
        list("Overrides and filters", report.notes.clone(), out)?;
        list("Measured more than once", retries(report), out)?;
        list("Skipped or not covered", gaps(report), out)?;
        items(report, out)?;
        writeln!(out, "<h2>Equipment</h2>")?;
        machines::builds(&report.inventory.nodes, out)?;
        machines::devices(&report.inventory.nodes, true, out)?;
        writeln!(out, "<div id=\"signatures\"><h2>Signatures</h2>")?;
        let row = |who: &str| [who, "", "", "", ""].map(String::from);
        table(
            &["", "Name", "Organisation", "Date", "Signature"],
            ["Handed over by", "Accepted by"].map(row),
            out,
        )?;
        writeln!(out, "</div>")
    })
}

fn provenance(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let command = shlex::try_join(report.command.iter().map(String::as_str)).unwrap_or_default();
    writeln!(out, "<h2>The run</h2><dl class=\"card\">")?;
    for (name, value) in [
        ("Plan", report.plan.clone()),
        ("Plan's SHA-256", report.plan_hash.clone().unwrap_or_default()),
        ("Command", command),
        ("Started", summary::started(report)),
        ("Measured by benchplan", report.benchplan.clone()),
    ] {
        let value = if value.is_empty() { "not recorded" } else { &value };
        writeln!(out, "<dt class=\"soft\">{name}</dt><dd><code>{}</code></dd>", Escaped(value))?;
    }
    writeln!(out, "</dl>")
}

/// A heading is there even with nothing under it, because that too is signed for.
fn list(heading: &str, lines: Vec<String>, out: &mut dyn Write) -> io::Result<()> {
    write!(out, "<h2>{heading}</h2><div class=\"card list\">")?;
    if lines.is_empty() {
        write!(out, "<p class=\"soft\">None.</p>")?;
    }
    lines.iter().try_for_each(|line| writeln!(out, "<p>{}</p>", Escaped(line)))?;
    writeln!(out, "</div>")
}

fn retries(report: &Report) -> Vec<String> {
    let again = report.jobs.iter().filter(|job| job.attempts > 1);
    let line = |(attempts, jobs): (usize, Vec<&str>)| match jobs.len() {
        count if count == report.jobs.len() && count > 1 => format!("Every job, {attempts} times."),
        _ => format!("{attempts} times, judged by the median: {}", jobs.join(", ")),
    };
    grouped(again.map(|job| (job.attempts, &*job.id))).into_iter().map(line).collect()
}

/// What a reader must not take the verdict to say.
fn gaps(report: &Report) -> Vec<String> {
    let gap = |job: &JudgedJob| match job.verdict {
        Verdict::Skip => Some(format!("skipped: {}", job.reason)),
        Verdict::Pass if !job.judged_for_speed => {
            Some("with no limit, so not judged for speed".into())
        }
        _ if !job.finished => Some("not finished".into()),
        _ => None,
    };
    let unverified = report.jobs.iter().filter(|job| job.verdict == Verdict::Pass && !job.verified);
    let all = (report.jobs.iter().filter_map(|job| Some(((&job.suite, gap(job)?), ()))))
        .chain(unverified.map(|job| ((&job.suite, "whose data was not checked".into()), ())));
    let line = |((suite, gap), jobs): (_, Vec<()>)| {
        format!("{suite}: {} {gap}", counted(jobs.len(), "job"))
    };
    grouped(all).into_iter().map(line).chain(unmeasured_parts(report)).collect()
}

/// The GPUs and ports on which no job that gave a figure was placed.
fn unmeasured_parts(report: &Report) -> Vec<String> {
    let (mut gpus, mut nics) = (HashSet::new(), HashSet::new());
    for rank in
        report.jobs.iter().filter(|job| !job.metrics.is_empty()).flat_map(|job| job.ranks.iter())
    {
        gpus.extend(rank.gpus.iter().map(|gpu| (rank.binding.node, *gpu)));
        nics.extend(rank.binding.nic.map(|nic| (rank.binding.node, nic)));
    }
    let idle = (0..).zip(&report.inventory.nodes).map(|(index, node)| {
        let idle_gpus = (0..node.gpus.len() as u32).filter(|gpu| !gpus.contains(&(index, *gpu)));
        let idle_nics = (0..).zip(&node.nics).filter(|(nic, _)| !nics.contains(&(index, *nic)));
        let mut parts: Vec<String> = idle_gpus.map(|gpu| format!("gpu{gpu}")).collect();
        parts.extend(idle_nics.map(|(at, nic)| format!("nic{at} ({})", nic.name)));
        (parts.join(", "), node.host.clone())
    });
    let alike = grouped(idle.filter(|(parts, _)| !parts.is_empty()));
    let line = |(parts, hosts): (String, Vec<String>)| {
        format!("No job was placed on {parts} of {}", crate::model::hostlist::compress(&hosts))
    };
    alike.into_iter().map(line).collect()
}

fn items(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let row = |id: &str, cells: [String; 3], verdict: Verdict| {
        let [hosts, required, measured] = cells.map(|cell| Escaped(cell).to_string());
        [
            format!("<code>{}</code>", Escaped(id)),
            hosts,
            required,
            measured,
            Badge(verdict, verdict).to_string(),
        ]
    };
    let is_large = report.jobs.len() + report.checks.len() > MAX_ROWS;

    let checks = grouped(report.checks.iter().map(|check| match check.id.rsplit_once('@') {
        Some((name, _)) if is_large && check.verdict == Verdict::Pass => (name, check),
        _ => (&*check.id, check),
    }));
    let checks = checks.into_iter().map(|(id, checks)| {
        let worst = checks.iter().max_by_key(|check| check.verdict).unwrap_or(&checks[0]);
        let hosts = if checks.len() > 1 { counted(checks.len(), "node") } else { String::new() };
        // "expected 8 GPUs, and node1 has 7".
        let (required, found) = worst.reason.split_once(", ").unwrap_or(("", &worst.reason));
        row(id, [hosts, required.into(), found.trim_start_matches("and ").into()], worst.verdict)
    });

    let jobs = grouped(report.jobs.iter().map(|job| {
        let is_folded = is_large && job.verdict == Verdict::Pass;
        ((if is_folded { name_and_place(job).0 } else { &job.id }, summary::limits(job)), job)
    }));
    let jobs = jobs.into_iter().map(|((id, limits), jobs)| {
        let required = if limits.is_empty() { "none".into() } else { limits };
        let [job] = jobs[..] else {
            let measured = summary::range(&jobs).unwrap_or_default();
            return row(id, [counted(jobs.len(), "place"), required, measured], Verdict::Pass);
        };
        let mut measured = vec![job.figures()];
        measured.extend((job.verdict != Verdict::Pass).then(|| summary::remark(job)));
        measured.retain(|text| !text.is_empty());
        row(&job.id, [summary::hosts(&job.hosts), required, measured.join("; ")], job.verdict)
    });
    writeln!(out, "<h2>Items</h2>")?;
    table(&["Item", "Where", "Requirement", "Measured", "Result"], checks.chain(jobs), out)
}
