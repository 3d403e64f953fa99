//! `doctor`: what would make a run fail or crawl, on these nodes or in a log.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::hosts::HostArgs;
use super::shared_args::PlainFormat;
use super::{MISSED, PASSED, UNMEASURED, print};
use crate::evaluate::diagnose::log;
use crate::evaluate::diagnose::node::{NodeChecks, Status, TopicLine, name_hosts};
use crate::import::{self, Hints};
use crate::model::names::counted;
use crate::model::{Bytes, EngineErrorKind, FORMAT_VERSION, Finding, Health, Inventory};
use crate::report::json;
use crate::report::text::{one_line, printable};
use crate::run::{self, Failure};

const MAX_LOG_LENGTH: Bytes = Bytes(256 << 20);
/// With more nodes, only the first is listed topic by topic. The findings cover them all.
const MAX_LISTED: usize = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 no finding, 1 a finding, 2 bad usage or an unreadable log, 3 a node did not answer."
)]
pub struct DoctorArgs {
    /// Explain this log of NCCL, MPI, the kernel or a tool that `import` reads, in place of checking nodes. - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "HostArgs")]
    log: Option<PathBuf>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t)]
    format: PlainFormat,
    #[command(flatten)]
    hosts: HostArgs,
}

#[derive(Serialize)]
struct DoctorReport<'a> {
    version: u32,
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<Examined<'a>>,
}

#[derive(Serialize)]
struct Examined<'a> {
    host: &'a str,
    /// Why it did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    fault: Option<&'a str>,
    checks: Vec<TopicLine>,
    health: &'a Health,
}

pub fn main(args: DoctorArgs) -> Result<u8, Failure> {
    let inventory = match args.log {
        Some(_) => Inventory::default(),
        None => run::survey(&args.hosts.cluster()?)?,
    };
    let node_checks = NodeChecks::of(&inventory, None);
    let findings = match &args.log {
        Some(path) => explain(&read_log(path)?),
        None => node_checks.findings(),
    };
    let nodes = inventory.nodes.iter().enumerate().map(|(at, node)| Examined {
        host: &node.host,
        fault: node.fault.as_deref(),
        checks: node_checks.topic_lines(at),
        health: &node.health,
    });
    let diagnosis = DoctorReport { version: FORMAT_VERSION, findings, nodes: nodes.collect() };
    print(|out| match args.format {
        PlainFormat::Json => json(&diagnosis, out),
        PlainFormat::Table => write_table(&diagnosis, &inventory, out),
    })?;
    Ok(if !diagnosis.findings.is_empty() {
        MISSED
    } else if diagnosis.nodes.iter().any(|node| node.fault.is_some()) {
        UNMEASURED
    } else {
        PASSED
    })
}

/// What the log's lines say, and whatever else would keep `report` from passing it.
fn explain(text: &str) -> Vec<Finding> {
    let mut findings = log::explain(text);
    // No figure is judged here, so any size will do where a log leaves it out.
    let hints = Hints { size: Some(Bytes(1 << 30)), ..Hints::default() };
    let tests = import::read(text, &hints).unwrap_or_default();
    let rows = || tests.iter().flat_map(|test| &test.rows);
    let wrong = rows().find_map(|row| row.reading.mismatch.as_ref());
    // A row that has figures lacks only a flag, such as --op.
    let errors =
        rows().filter(|row| row.reading.metrics.is_empty()).filter_map(|row| row.error.as_ref());
    let errors: Vec<_> =
        errors.filter(|error| error.kind != EngineErrorKind::Unsupported).collect();
    log::add_read_faults(&mut findings, wrong, &errors);
    findings
}

/// Stray bytes are no reason to refuse a log: the output of ranks interleaves.
fn read_log(path: &Path) -> Result<String, Failure> {
    let cannot = |why: &dyn std::fmt::Display| {
        Failure::invalid(format!("cannot read {}: {why}", path.display()))
    };
    let source: Box<dyn Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false => Box::new(std::fs::File::open(path).map_err(|error| cannot(&error))?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_LOG_LENGTH.0 + 1).read_to_end(&mut bytes).map_err(|error| cannot(&error))?;
    if bytes.len() as u64 > MAX_LOG_LENGTH.0 {
        return Err(cannot(&format!("it is over the limit of {}", MAX_LOG_LENGTH.rounded())));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.trim() {
        "" => Err(cannot(&"it is empty")),
        // Finding nothing in an archive would read as good news.
        text if text.chars().take(64).any(|c| c == '\0') => {
            Err(cannot(&"it is not text; unpack it first"))
        }
        _ => Ok(text.into_owned()),
    }
}

fn write_table(
    diagnosis: &DoctorReport,
    inventory: &Inventory,
    out: &mut dyn Write,
) -> io::Result<()> {
    let answered =
        || diagnosis.nodes.iter().zip(&inventory.nodes).filter(|(node, _)| node.fault.is_none());
    let listed = if answered().count() > MAX_LISTED { 1 } else { MAX_LISTED };
    for (examined, node) in answered().take(listed) {
        writeln!(
            out,
            "{}",
            one_line(&format!("{}: {}, Linux {}", node.host, node.gpu_summary(), node.kernel))
        )?;
        for TopicLine { topic, status, detail } in &examined.checks {
            let status = match status {
                Status::Ok => "ok",
                Status::NotChecked => "not checked",
                Status::Warning => "WARNING",
            };
            let detail = printable(detail).replace('\n', &format!("\n{:31}", ""));
            writeln!(out, "  {status:11}  {topic:14}  {detail}")?;
        }
        writeln!(out)?;
    }
    let others: Vec<&str> = answered().skip(listed).map(|(node, _)| node.host).collect();
    if !others.is_empty() {
        writeln!(out, "Also checked: {}\n", one_line(&name_hosts(&others)))?;
    }
    for Finding { code, message, fix, .. } in &diagnosis.findings {
        writeln!(
            out,
            "{}: {}\n  next: {}\n",
            code.name(),
            printable(message).replace('\n', "\n  "),
            printable(fix)
        )?;
    }
    for node in &diagnosis.nodes {
        if let Some(fault) = node.fault {
            writeln!(
                out,
                "{}",
                printable(&format!("ERROR  {} was not checked: {fault}", node.host))
            )?;
        }
    }
    match (diagnosis.findings.len(), diagnosis.nodes.len()) {
        (0, 0) => writeln!(out, "No known cause of failure is in this log."),
        (count, 0) => writeln!(out, "{}", counted(count, "finding")),
        (count, _) => writeln!(
            out,
            "{} on {}",
            counted(count, "finding"),
            counted(answered().count(), "node")
        ),
    }
}
