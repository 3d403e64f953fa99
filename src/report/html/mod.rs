//! The report as one HTML file. Charts are SVG that is drawn here, so they print; only the table
//! of jobs needs a script. Every part but that table has a bound on its size.

mod bars;
pub(super) mod checklist;
mod heat;
mod jobs;
mod machines;
mod marks;
mod page;
mod point;
mod soak;
mod sweeps;

use std::cmp::Reverse;
use std::io::{self, Write};

pub use page::{Badge, Escaped, banner, page, table};

use super::summary::{self, SUITE_HEADINGS};
use super::text::explanation;
use crate::model::names::clip;
use crate::model::{Effect, Finding, Report, Verdict};
use point::Point;

/// The most causes, failures or charts of one kind that are shown.
const MAX_SHOWN: usize = 12;
const MAX_SUITES: usize = 200;

pub fn write(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let word = report.verdict.to_string().to_uppercase();
    page(&format!("{word}: {}", report.plan), out, |out| {
        writeln!(out, "<style>\n{}</style>", include_str!("report.css"))?;
        let lines = [summary::totals(report), summary::setting(report)];
        banner(report.verdict, &word, &report.plan, &lines, out)?;
        causes(report, out)?;
        failures(report, out)?;
        notes(report, out)?;

        let points: Vec<Point> = report.jobs.iter().filter_map(Point::of).collect();
        let (swept, single) = sweeps::split(&points);
        let mut figures = worst_first(soak::figures(report), "soaks");
        figures.extend(worst_first(sweeps::figures(&swept), "charts"));
        figures.extend(worst_first(bars::figures(&single), "charts"));
        figures.extend(worst_first(heat::figures(report), "heat maps"));
        if !figures.is_empty() {
            writeln!(
                out,
                "<h2>Measurements</h2><div class=\"figures\">{}</div>",
                figures.concat()
            )?;
        }

        suites(report, out)?;
        machines::topology(report, out)?;
        jobs::write(report, out)?;
        machines::inventory(report, out)
    })
}

/// A chart with the worst verdict in it. It is drawn only if it is shown.
struct Figure<'a> {
    verdict: Verdict,
    draw: Box<dyn Fn() -> String + 'a>,
}

/// Draws the figures. If there are too many, it is passing ones that are left out.
fn worst_first(mut figures: Vec<Figure>, what: &str) -> Vec<String> {
    figures.sort_by_key(|figure| Reverse(figure.verdict.max(Verdict::Pass)));
    let mut drawn: Vec<String> = figures.iter().take(MAX_SHOWN).map(|own| (own.draw)()).collect();
    drawn.push(left_out(figures.len(), MAX_SHOWN, &format!("Not drawn, of the {what}")));
    drawn.retain(|html| !html.is_empty());
    drawn
}

/// Says how many of `count` things were over the limit of `shown`, if any were.
fn left_out(count: usize, shown: usize, label: &str) -> String {
    match count > shown {
        true => format!("<p class=\"soft rest\">{label}: {} more.</p>", count - shown),
        false => String::new(),
    }
}

/// A figure's frame around markup.
fn card(class: &str, title: &str, subtitle: &str, body: &str) -> String {
    let (title, subtitle) = (Escaped(title), Escaped(subtitle));
    format!(
        "<figure class=\"card {class}\"><h3>{title} <span class=\"soft\">{subtitle}</span></h3>{body}</figure>\n"
    )
}

/// The worst verdict of the jobs that a finding is on, which gives it its colour.
fn tone(finding: &Finding, report: &Report) -> Verdict {
    let jobs =
        report.jobs.iter().filter(|job| job.findings.iter().any(|own| own.code == finding.code));
    match summary::verdict_of(jobs) {
        bad @ (Verdict::Fail | Verdict::Error) => bad,
        _ if finding.code.effect() == Effect::Fails => Verdict::Fail,
        _ => Verdict::Skip,
    }
}

fn causes(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    const MAX_FINDINGS: usize = 50;
    let checks: Vec<_> =
        report.checks.iter().filter(|check| check.verdict > Verdict::Pass).collect();
    if !checks.is_empty() || !report.findings.is_empty() {
        let heading =
            if report.verdict == Verdict::Pass { "Findings" } else { "Causes and findings" };
        writeln!(out, "<h2>{heading}</h2>")?;
    }
    for check in checks.iter().take(MAX_SHOWN) {
        let (badge, reason) = (Badge(check.verdict, &check.id), Escaped(&check.reason));
        writeln!(out, "<div class=\"card cause {}\">{badge}<p>{reason}</p></div>", check.verdict)?;
    }
    write!(out, "{}", left_out(checks.len(), MAX_SHOWN, "Unmet checks in the table of jobs"))?;
    let first = report.findings.iter().take(MAX_FINDINGS);
    let mut findings: Vec<_> = first.map(|finding| (tone(finding, report), finding)).collect();
    findings.sort_by_key(|(tone, _)| Reverse(*tone));
    for (tone, finding) in findings {
        writeln!(
            out,
            "<div class=\"card cause {tone}\">{}<div><p>{}</p><p class=\"soft\">Next: {}</p></div></div>",
            Badge(tone, finding.code.name()),
            Escaped(&finding.message),
            Escaped(&finding.fix)
        )?;
    }
    write!(
        out,
        "{}",
        left_out(report.findings.len(), MAX_FINDINGS, "Findings in the JSON report")
    )?;
    Ok(())
}

fn notes(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    if !report.notes.is_empty() {
        write!(out, "<h2>Notes</h2><div class=\"card\">")?;
        report.notes.iter().try_for_each(|note| write!(out, "<p>{}</p>", Escaped(note)))?;
        writeln!(out, "</div>")?;
    }
    Ok(())
}

/// The first failures, taking turns among the suites so that one large suite hides no other.
fn failures(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    const MAX_FAILURES: usize = 8;
    let bad = summary::bad_jobs(report);
    if bad.is_empty() {
        return Ok(());
    }
    let by_suite = summary::grouped(bad.iter().map(|job| (&job.suite, *job)));
    let turns = (0..MAX_FAILURES)
        .flat_map(|turn| by_suite.iter().filter_map(move |(_, jobs)| jobs.get(turn)));
    write!(out, "<h2>Failures and errors</h2><div class=\"card\" id=\"failures\">")?;
    for job in turns.take(MAX_FAILURES) {
        writeln!(
            out,
            "<details><summary>{} <code>{}</code> <span class=\"soft\">{}</span></summary><pre>{}</pre></details>",
            Badge(job.verdict, job.verdict),
            Escaped(&job.id),
            Escaped(format!(
                "on {}: {}",
                clip(&summary::hosts(&job.hosts), 40),
                summary::remark(job)
            )),
            Escaped(explanation(job))
        )?;
    }
    let rest = left_out(bad.len(), MAX_FAILURES, "are in <a href=\"#jobs\">the table of jobs</a>");
    writeln!(out, "{rest}</div>")
}

fn suites(report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut suites = summary::suites(report);
    if suites.is_empty() {
        return Ok(());
    }
    if suites.len() > MAX_SUITES {
        suites.sort_by_key(|(verdict, _)| Reverse(*verdict));
    }
    let rows = suites.iter().take(MAX_SUITES).map(|(verdict, cells)| {
        let mut cells = cells.each_ref().map(|cell| Escaped(cell).to_string());
        cells[0] = Badge(*verdict, verdict).to_string();
        cells
    });
    writeln!(out, "<h2>Suites</h2>")?;
    table(&SUITE_HEADINGS, rows, out)?;
    write!(out, "{}", left_out(suites.len(), MAX_SUITES, "suites are not listed"))
}
