//! One node: the agent's combiner, and ranks that send what the nccl engine sends.
//!
//! Each job takes the most batches that the engine's default budget allows.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::Result;
use crate::combiner::Combiner;
use crate::engine::Answer;
use crate::model::Phase;
use crate::protocol::{
    Assignment, FromAgent, GREETING, PackedValues, RankEnding, RankEvent, RankId, ToAgent,
    ToWorker, VERSION, receive, send,
};

pub const INVENTORY_FILE: &str = "node.json";
const WARMUP_BATCHES: usize = 6;
const TIMED_BATCHES: usize = 30;
/// What NCCL prints on each rank while it forms a communicator, at `NCCL_DEBUG=INFO`.
const FIRST_LOG_LINES: usize = 400;

/// The exchanges of a job.
#[derive(Clone, Copy)]
enum Step {
    JoinGroup,
    ShareId,
    FirstBatch,
    Batch,
    Barrier,
}

/// A job's ranks on this node.
struct LocalJob {
    assignment: Box<Assignment>,
    /// Each with the phases that a rank enters before it.
    steps: Vec<(Step, &'static [Phase])>,
    /// How many steps each rank has begun.
    begun: Vec<usize>,
}

pub fn serve(host: &str) -> Result<()> {
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    writeln!(output, "{GREETING}{VERSION}")?;
    let (mut combiner, mut job) = (Combiner::default(), None);
    while let Some(message) = receive(&mut input)? {
        match message {
            ToAgent::Heartbeat => send(&mut output, &FromAgent::Heartbeat)?,
            ToAgent::Probe(_) => send(&mut output, &FromAgent::Inventory(inventory(host)?.into()))?,
            ToAgent::Start(assignment) => {
                combiner.start(&assignment);
                let job = job.insert(LocalJob::new(assignment));
                (0..job.begun.len()).for_each(|position| job.go_on(position, &mut combiner));
            }
            ToAgent::Gathered { attempt, values } => combiner.gathered(attempt, values),
            ToAgent::Answer { attempt, answer } => combiner.answer(attempt, &answer),
            other => return Err(format!("a sweep has no {other:?}").into()),
        }
        for (id, message) in std::mem::take(&mut combiner.to_workers) {
            let job = job.as_mut().ok_or("a message came before its job")?;
            match message {
                ToWorker::Gathered(values) => {
                    let answer = job.answer(PackedValues::unpack(&values)?.len());
                    combiner.progress(id, RankEvent::Answered(answer));
                }
                _ => job.go_on(id.rank - job.assignment.ranks[0].0, &mut combiner),
            }
        }
        combiner.to_coordinator.drain(..).try_for_each(|message| send(&mut output, &message))?;
    }
    Ok(())
}

fn inventory(host: &str) -> Result<Value> {
    let text = std::fs::read_to_string(INVENTORY_FILE)?.replace("GPU-", &format!("GPU-{host}"));
    let mut node: Value = serde_json::from_str(&text)?;
    node["host"] = host.into();
    Ok(node)
}

impl LocalJob {
    fn new(assignment: Box<Assignment>) -> Self {
        let mut steps: Vec<(Step, &[Phase])> =
            vec![(Step::JoinGroup, &[Phase::Setup, Phase::Connect])];
        if assignment.attempt == 1 {
            steps.push((Step::ShareId, &[]));
        }
        steps.push((Step::FirstBatch, &[Phase::Setup, Phase::Warmup]));
        for batch in 0..WARMUP_BATCHES + TIMED_BATCHES {
            steps
                .push((Step::Batch, if batch == WARMUP_BATCHES { &[Phase::Measure] } else { &[] }));
        }
        steps.push((Step::Barrier, &[Phase::Verify]));
        Self { begun: vec![0; assignment.ranks.len()], assignment, steps }
    }

    /// Takes the rank at `position` on this node to its next exchange, or to its end.
    fn go_on(&mut self, position: usize, combiner: &mut Combiner) {
        let (rank, ranks) = (self.assignment.ranks[position].0, self.assignment.total_ranks);
        let id = RankId { attempt: self.assignment.attempt, rank };
        let Some((step, phases)) = self.steps.get(self.begun[position]) else {
            let reading = if rank == 0 { reading(ranks) } else { json!({ "verified": true }) };
            let log = if id.attempt == 1 { first_log() } else { String::new() };
            return combiner.ended(
                id,
                RankEnding::Done(Ok(reading).into()),
                log,
                observed(position),
            );
        };
        self.begun[position] += 1;
        for phase in *phases {
            combiner.progress(id, RankEvent::Entered(*phase));
        }
        let seconds = 1e-3 + rank as f64 / 7e9;
        let value = match step {
            Step::JoinGroup => {
                for name in ["nccl", "cuda"] {
                    let library = json!({ "name": name, "version": "2.28.3", "path": "/usr/lib" });
                    combiner.progress(id, RankEvent::Loaded(library));
                }
                json!({ "node": rank / 8, "kept": [communicator_id(), rank, ranks] })
            }
            Step::Batch => json!({ "figures": [seconds], "wall_seconds": 2.0 * seconds }),
            Step::ShareId | Step::FirstBatch | Step::Barrier => Value::Null,
        };
        combiner.progress(id, RankEvent::Offered(value));
    }

    /// What rank 0 answers once it has the values of all `ranks`.
    fn answer(&self, ranks: usize) -> Answer {
        assert_eq!(ranks, self.assignment.total_ranks);
        let position =
            |rank| json!({ "leader": 0, "position": rank, "size": ranks, "reuses": true });
        match self.steps[self.begun[0] - 1].0 {
            Step::JoinGroup => Answer::Each((0..ranks).map(position).collect()),
            Step::ShareId => Answer::Each(vec![communicator_id().into(); ranks]),
            Step::FirstBatch | Step::Batch => {
                Answer::Same(json!({ "iterations": 20, "is_timed": true, "ends_window": false }))
            }
            Step::Barrier => Answer::Same(Value::Null),
        }
    }
}

fn communicator_id() -> String {
    "5a".repeat(128)
}

fn first_log() -> String {
    "gpu0001:4211:4290 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/0/GDRDMA\n"
        .repeat(FIRST_LOG_LINES)
}

fn observed(gpu: usize) -> Value {
    json!({
        "gpus": [{
            "index": gpu, "sm_mhz": [1980, 1980], "memory_mhz": [2619, 2619], "watts": 180, "celsius": 41,
        }],
        "lines": ["Using network IB", "via NET/IB/0/GDRDMA"],
    })
}

fn reading(ranks: usize) -> Value {
    let metric = |value: f64, unit: &str| json!({ "value": value, "unit": unit });
    let part = |rank| json!({ "name": format!("rank {rank}"), "value": 1e-3, "unit": "s" });
    json!({
        "metrics": {
            "latency": metric(1e-3, "s"),
            "algbw": metric(1e9, "B/s"),
            "busbw": metric(2e9, "B/s"),
            "slowest_rank": metric(1e-3, "s"),
            "rank_spread": metric(1e-6, "s"),
        },
        "parts": (0..ranks).map(part).collect::<Vec<_>>(),
        "verified": true,
        "iterations": 20 * TIMED_BATCHES,
    })
}
