//! The real planner, scheduler, inquiry and judge, on fleets whose measurements are made up.

mod causes;
mod fleet;
mod nodes;

use std::rc::Rc;

use super::Inquiry;
use crate::evaluate;
use crate::model::{
    Code, Dimension, EngineError, EngineErrorKind, Inventory, Job, Measurement, Metric, NodeState,
    Report, Run, RunRecord,
};
use crate::plan::{Limits, Origin, Plan, Selection, Source};

/// SplitMix64.
struct Dice(u64);

impl Dice {
    /// From 0 up to 1.
    fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((bits ^ (bits >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    fn below(&mut self, count: u32) -> u32 {
        (self.unit() * f64::from(count)) as u32
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.unit()).ln()).sqrt() * (std::f64::consts::TAU * self.unit()).cos()
    }
}

fn plan(yaml: &str, inventory: Inventory) -> RunRecord {
    let source = Source { origin: Origin::Disk("plan.yaml".into()), text: yaml.into() };
    let plan = Plan::read(Rc::new(source), &[]).unwrap_or_else(|problems| panic!("{problems}"));
    let plan = plan.resolve(&inventory, Selection::default(), &Limits::default());
    RunRecord {
        plan: plan.unwrap_or_else(|problems| panic!("{problems}")),
        inventory,
        ..RunRecord::default()
    }
}

/// A rate of `value` GB/s, or for a latency as many microseconds. Zero hangs.
fn measurement(job: &Job, value: f64) -> Measurement {
    let mut attempt =
        Measurement { job: job.id.text(), attempt: 1, seconds: 0.3, ..Measurement::default() };
    let (name, metric) =
        match (&*job.engine, job.params.get("measure").and_then(|own| own.as_str())) {
            (_, Some("latency")) => ("latency", Metric::single(value * 1e-6, Dimension::Time)),
            ("nccl", _) => ("busbw", Metric::single(value * 1e9, Dimension::Rate)),
            _ => ("bandwidth", Metric::single(value * 1e9, Dimension::Rate)),
        };
    if value == 0.0 {
        attempt.error = Some(EngineError::new(EngineErrorKind::Hung, "no end"));
    } else {
        attempt.reading.metrics.insert(name.into(), metric);
        attempt.reading.verified = true;
    }
    attempt
}

/// Runs the planned jobs and all that the inquiry asks for, as the run loop does.
fn simulate(record: RunRecord, experiments: bool, mut measure: impl FnMut(&Job) -> f64) -> Run {
    let (mut run, mut inquiry) = (Run { record, attempts: Vec::new() }, Inquiry::new(experiments));
    loop {
        for job in &run.record.plan.jobs[run.attempts.len()..] {
            let attempt = job.blocked.is_none().then(|| measurement(job, measure(job)));
            run.attempts.push(attempt.into_iter().collect());
        }
        let (more, after) = (inquiry.next(&run), rounds(&run));
        if more.is_empty() {
            return run;
        }
        run.record
            .plan
            .jobs
            .extend(more.into_iter().map(|job| Job { round: after + job.round, ..job }));
    }
}

fn rounds(run: &Run) -> u32 {
    run.record.plan.jobs.iter().map(|job| job.round + 1).max().unwrap_or(0)
}

/// The messages of the findings that name a part.
fn blamed(report: &Report) -> Vec<&str> {
    let findings = report.findings.iter();
    let ours = findings.filter(|finding| matches!(finding.code, Code::SlowNode | Code::SlowLink));
    ours.map(|finding| &*finding.message).collect()
}

/// The indices of the nodes in `state`.
fn nodes_in(report: &Report, state: NodeState) -> Vec<u32> {
    (0..).zip(&report.nodes).filter(|(_, node)| node.state == state).map(|(at, _)| at).collect()
}

fn named(run: &Run) -> Vec<String> {
    named_in(&evaluate::judge(run))
}

/// What each finding that names a part says of it: "node3 is slow".
fn named_in(report: &Report) -> Vec<String> {
    let cause = |message: &str| {
        message.split_once("one cause: ").unwrap().1.split(". ").next().unwrap().to_owned()
    };
    blamed(report).into_iter().map(cause).collect()
}
