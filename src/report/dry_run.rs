//! What `plan` prints: the jobs that a run would have.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rayon::prelude::*;
use serde::Serialize;

use super::summary;
use super::text::{self, one_line, printable};
use crate::evaluate;
use crate::model::names::counted;
use crate::model::{
    Check, Inventory, Job, JudgedLimit, Params, Rank, RunRecord, Seconds, Verdict, secrets,
};

#[derive(Serialize)]
pub struct DryRun<'a> {
    pub version: u32,
    pub plan: &'a str,
    /// Rough, and without the time that commands take.
    pub estimated_seconds: Seconds,
    pub notes: &'a [String],
    pub checks: Vec<Check>,
    pub jobs: Vec<PlannedJob<'a>>,
}

#[derive(Serialize)]
pub struct PlannedJob<'a> {
    id: &'a str,
    suite: &'a str,
    engine: &'a str,
    params: Params,
    hosts: Vec<String>,
    round: u32,
    placement: &'a str,
    ranks: &'a [Rank],
    limits: Vec<JudgedLimit>,
    /// With `reason`, only for a job that would not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    verdict: Option<Verdict>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// Only for a job that would run, and that no result could pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    would: Option<Foreseen>,
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Foreseen {
    verdict: Verdict,
    reason: String,
}

impl<'a> PlannedJob<'a> {
    pub fn new(
        job: &'a Job,
        hosts: Vec<String>,
        limits: Vec<JudgedLimit>,
        outcome: Option<(Verdict, String)>,
    ) -> Self {
        let (verdict, reason) = outcome.unzip();
        let (id, suite, engine, placement) = (&job.id, &job.suite, &job.engine, &job.placement);
        Self {
            id,
            suite,
            engine,
            params: secrets::redact_params(&job.params),
            hosts,
            round: job.round,
            placement,
            ranks: &job.ranks,
            limits,
            verdict,
            reason,
            would: None,
        }
    }

    /// Its round, or its verdict if it would not run.
    fn round_cell(&self) -> String {
        self.verdict.map_or_else(|| self.round.to_string(), |verdict| verdict.to_string())
    }

    fn cells(&self) -> [String; 3] {
        let limits = || JudgedLimit::essential(&self.limits).map(ToString::to_string);
        let last = match &self.reason {
            Some(reason) => reason.clone(),
            None if self.limits.is_empty() => "no limit".into(),
            None => limits().collect::<Vec<_>>().join(", "),
        };
        [self.round_cell(), self.id.into(), last]
    }
}

impl DryRun<'_> {
    /// Adds what is certain to fail or err. Hardware that `is_saved` in a file may lack a peak that
    /// the machine itself would tell.
    pub fn foresee(&mut self, record: &RunRecord, is_saved: bool) {
        self.jobs.par_iter_mut().zip(&record.plan.jobs).for_each(|(planned, job)| {
            if !(is_saved && planned.limits.iter().any(|limit| limit.value.is_none())) {
                let foreseen = evaluate::foresee(record, job);
                planned.would = foreseen.map(|(verdict, reason)| Foreseen { verdict, reason });
            }
        });
        let skipped = self.jobs.iter().filter(|job| job.verdict == Some(Verdict::Skip));
        self.checks.extend(evaluate::nothing_ran(self.jobs.len(), skipped.count()));
    }

    /// One line for all the jobs that cannot pass for the same reason.
    fn write_foreseen(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut alike: BTreeMap<&Foreseen, (&str, usize)> = BTreeMap::new();
        for job in &self.jobs {
            if let Some(foreseen) = &job.would {
                alike.entry(foreseen).or_insert((job.id, 0)).1 += 1;
            }
        }
        for (Foreseen { verdict, reason }, (first, count)) in alike {
            let others = match count - 1 {
                0 => String::new(),
                more => format!(" and {}", counted(more, "other job")),
            };
            writeln!(out, "would {verdict}: {}{others}: {}", one_line(first), printable(reason))?;
        }
        Ok(())
    }

    /// One line for each unmet check, which the nodes that miss it in the same way share.
    fn write_unmet_checks(&self, inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
        let mut keyed = Vec::new();
        for check in self.checks.iter().filter(|check| check.verdict != Verdict::Pass) {
            let host = check
                .node()
                .and_then(|node| inventory.nodes.get(node))
                .map_or("", |node| &node.host);
            let reason = around_word(&check.reason, host).ok_or((&check.id, &check.reason));
            keyed.push(((check.verdict, check.name(), reason), (check, host.to_owned())));
        }
        for ((verdict, name, reason), alike) in summary::grouped(keyed) {
            let (checks, hosts): (Vec<&Check>, Vec<String>) = alike.into_iter().unzip();
            let (id, reason) = match reason {
                Ok([before, after]) if checks.len() > 1 => {
                    (name, [before, &summary::hosts(&hosts), after].concat())
                }
                _ => (&*checks[0].id, checks[0].reason.clone()),
            };
            writeln!(out, "would {verdict}: {}: {}", one_line(id), printable(&reason))?;
        }
        Ok(())
    }

    pub fn write_table(&self, inventory: &Inventory, out: &mut dyn Write) -> io::Result<()> {
        let header = ["round", "job", "limits"].map(String::from);
        // Nothing follows the last column, so its width does not matter.
        let leading = |job: &PlannedJob| [job.round_cell(), job.id.into(), String::new()];
        let widths = text::widths(self.jobs.iter().map(leading).chain([header.clone()]));
        writeln!(out, "{}", text::row(&header, &widths))?;
        for job in &self.jobs {
            writeln!(out, "{}", text::row(&job.cells(), &widths))?;
            let transfers = job.params.get("spec").and(job.params.get("transfers"));
            for transfer in transfers.map_or(&[][..], |all| all.items()) {
                writeln!(out, "{:1$}    {transfer}", "", widths[0])?;
            }
        }
        writeln!(out)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {}", printable(note)))?;
        self.write_unmet_checks(inventory, out)?;
        self.write_foreseen(out)?;
        let hopeless = match self.jobs.iter().filter(|job| job.would.is_some()).count() {
            0 => String::new(),
            count => format!(", and {count} would run but cannot pass"),
        };
        let running = self.jobs.iter().filter(|job| job.verdict.is_none());
        let rounds = running.clone().map(|job| job.round as usize + 1).max().unwrap_or(0);
        let (count, seconds) = (running.count(), self.estimated_seconds.0.ceil());
        writeln!(
            out,
            "{} in {}, about {seconds} s; {} would not run{hopeless}",
            counted(count, "job"),
            counted(rounds, "round"),
            self.jobs.len() - count
        )
    }
}

/// What comes before and after the first place where `word` stands by itself in `text`.
fn around_word<'a>(text: &'a str, word: &str) -> Option<[&'a str; 2]> {
    let mut places =
        text.match_indices(word).map(|(start, _)| [&text[..start], &text[start + word.len()..]]);
    places.find(|[before, after]| {
        !word.is_empty()
            && !before.ends_with(char::is_alphanumeric)
            && !after.starts_with(char::is_alphanumeric)
    })
}
