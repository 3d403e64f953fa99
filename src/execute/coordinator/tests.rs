//! The coordinator together with the combiner of each node.

use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::engine::Answer;
use crate::execute::combiner::Combiner;
use crate::execute::protocol::{FromAgent, PackedValues, RankEvent, ToWorker};
use crate::model::{Binding, EngineErrorKind, Observed, Phase, Rank, Reading, Seconds};

const START: Duration = Duration::ZERO;

/// One attempt, at job number 7.
struct Network {
    coordinator: Coordinator,
    agents: Vec<Combiner>,
    /// The node of each rank.
    nodes: Vec<u32>,
    /// What has reached workers, by rank.
    delivered: Vec<(usize, ToWorker)>,
    stopped_nodes: Vec<u32>,
    /// How many the coordinator has sent and received.
    messages: usize,
}

fn job(nodes: &[u32]) -> Job {
    let rank = |node: &u32| Rank::at(&Binding { node: *node, ..Binding::default() });
    Job { ranks: nodes.iter().map(rank).collect(), timeout: Seconds(60.0), ..Job::default() }
}

impl Network {
    fn new(nodes: &[u32]) -> Self {
        let count = nodes.iter().max().unwrap() + 1;
        let mut network = Self {
            coordinator: Coordinator::new((0..count).map(|at| format!("node{at}")).collect()),
            agents: (0..count).map(|_| Combiner::default()).collect(),
            nodes: nodes.to_vec(),
            delivered: Vec::new(),
            stopped_nodes: Vec::new(),
            messages: 0,
        };
        network.coordinator.start(7, &job(nodes), AttemptOptions::default(), START);
        network.deliver(0);
        network
    }

    /// Delivers what the agent of `node` has to say, and all that follows from it.
    fn deliver(&mut self, node: u32) {
        for message in std::mem::take(&mut self.agents[node as usize].to_coordinator) {
            self.messages += 1;
            match message {
                FromAgent::Progress { attempt, event } => {
                    self.coordinator.progress(node, attempt, event)
                }
                FromAgent::Ended(id, ending, output) => {
                    self.coordinator.ended(id, ending, Some(*output), START)
                }
                other => panic!("{other:?}"),
            }
        }
        for (node, message) in std::mem::take(&mut self.coordinator.to_agents) {
            self.messages += 1;
            let agent = &mut self.agents[node as usize];
            match message {
                ToAgent::Start(assignment) => agent.start(&assignment),
                ToAgent::Gathered { attempt, values } => agent.gathered(attempt, values),
                ToAgent::Answer { attempt, answer } => agent.answer(attempt, &answer),
                _ => self.stopped_nodes.push(node),
            }
        }
        let to_workers = self.agents.iter_mut().flat_map(|agent| agent.to_workers.drain(..));
        self.delivered.extend(to_workers.map(|(id, message)| (id.rank, message)));
    }

    fn say(&mut self, rank: usize, event: RankEvent) {
        let node = self.nodes[rank];
        self.agents[node as usize].progress(RankId { attempt: 1, rank }, event);
        self.deliver(node);
    }

    fn end_with_log(&mut self, rank: usize, ending: RankEnding, log: &str) {
        let (node, id) = (self.nodes[rank], RankId { attempt: 1, rank });
        self.agents[node as usize].ended(id, ending, log.into(), Observed::default());
        self.deliver(node);
    }

    fn end(&mut self, rank: usize, ending: RankEnding) {
        self.end_with_log(rank, ending, "");
    }

    fn wait_until(&mut self, seconds: u64) {
        self.coordinator.check_deadlines(Duration::from_secs(seconds));
        self.deliver(0);
    }

    fn error(&self) -> &EngineError {
        self.coordinator.finished[0].error.as_ref().unwrap()
    }
}

fn success() -> RankEnding {
    RankEnding::Done(Box::new(Ok(Reading { verified: true, ..Reading::default() })))
}

fn failure(why: &str) -> RankEnding {
    RankEnding::Done(Box::new(Err(why.into())))
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn an_exchange_keeps_rank_order_wherever_ranks_run_and_whenever_they_arrive(
        (nodes, order) in prop::collection::vec(0u32..4, 2..12).prop_flat_map(|nodes| {
            (Just(Vec::from_iter(0..nodes.len())).prop_shuffle(), Just(nodes))
                .prop_map(|(order, nodes)| (nodes, order))
        }),
    ) {
        let mut network = Network::new(&nodes);
        let numbers: Vec<Value> = (0..nodes.len()).map(Value::from).collect();
        for answer in [Answer::Each(numbers.clone()), Answer::Same("go".into())] {
            for rank in &order {
                prop_assert!(network.delivered.is_empty());
                network.say(*rank, RankEvent::Offered((*rank).into()));
            }
            let delivered = std::mem::take(&mut network.delivered);
            let [(0, ToWorker::Gathered(values))] = &delivered[..] else { panic!("{delivered:?}") };
            prop_assert_eq!(&PackedValues::unpack(values).unwrap(), &numbers);

            network.say(0, RankEvent::Answered(answer.clone()));
            prop_assert_eq!(network.delivered.len(), nodes.len());
            for (rank, message) in network.delivered.drain(..) {
                prop_assert!(matches!(message, ToWorker::Answer(own) if own == answer.value(rank)));
            }
        }
    }
}

#[test]
fn the_coordinator_handles_messages_by_the_node_and_none_for_an_exchange_within_one() {
    let messages = |nodes: u32, ranks_each: u32| {
        let nodes: Vec<u32> = (0..nodes * ranks_each).map(|rank| rank / ranks_each).collect();
        let mut network = Network::new(&nodes);
        for rank in 0..nodes.len() {
            network.say(rank, RankEvent::Entered(Phase::Measure));
            network.say(rank, RankEvent::Offered(Value::Null));
        }
        network.say(0, RankEvent::Answered(Answer::Same(Value::Null)));
        network.messages
    };
    // For each node: a start, a phase, its values and an answer. For rank 0: two more.
    assert_eq!([messages(16, 1), messages(16, 8), messages(1, 8)], [66, 66, 2]);
}

#[test]
fn wrong_data_on_any_rank_reaches_the_attempt_however_that_ends() {
    let mismatch = Mismatch {
        place: "rank 1".into(),
        count: 1,
        index: Some(3),
        expected: "1".into(),
        found: "2".into(),
    };
    let ends: [&dyn Fn(&mut Network); 7] = [
        &|network| network.end(1, success()),
        &|network| network.end(1, failure("failed")),
        &|network| network.end(1, RankEnding::Died("crashed".into())),
        &|network| network.wait_until(60),
        &|network| network.coordinator.abandon(7, "mpirun ended".into(), START),
        &|network| network.coordinator.lose(0, "hung up", START),
        &|network| network.coordinator.interrupt(START),
    ];
    for end in ends {
        let mut network = Network::new(&[0, 0]);
        network.say(1, RankEvent::WrongData(mismatch.clone()));
        assert_eq!(network.coordinator.wrong_data, [(7, mismatch.clone())]);
        network.end(0, success());
        end(&mut network);
        network.wait_until(600);
        let reading = &network.coordinator.finished[0].reading;
        assert_eq!((reading.verified, reading.mismatch.as_ref()), (false, Some(&mismatch)));
    }
}

#[test]
fn a_crash_is_blamed_even_when_a_peers_error_came_first() {
    let mut network = Network::new(&[0, 0, 0]);
    network.say(2, RankEvent::Entered(Phase::Connect));
    network.end(0, failure("remote error"));
    assert_eq!(network.stopped_nodes, [0]);
    network.end(1, RankEnding::Stopped);
    network.end_with_log(2, RankEnding::Died("was killed by SIGSEGV".into()), "device list\n");
    let error = network.error();
    assert_eq!(error.message, "rank 2 of 3 on node0 was killed by SIGSEGV in phase connect");
    assert_eq!((error.kind, &*error.ranks[0].output), (EngineErrorKind::Crashed, "device list"));
}

#[test]
fn a_hang_names_the_late_rank_or_the_ranks_of_an_agent_that_does_not_answer() {
    for (agents_answer, late) in [(true, "[3]"), (false, "[2, 3]")] {
        let mut network = Network::new(&[0, 0, 1, 1]);
        (0..3).for_each(|rank| network.say(rank, RankEvent::Offered(Value::Null)));
        network.wait_until(59);
        assert!(network.stopped_nodes.is_empty());
        network.wait_until(60);
        assert!(network.stopped_nodes == [0, 1] && network.coordinator.finished.is_empty());
        if agents_answer {
            (0..4).for_each(|rank| network.end(rank, RankEnding::Stopped));
        }
        network.wait_until(91);
        let EngineError { kind, message, .. } = network.error();
        assert_eq!(*kind, EngineErrorKind::Hung);
        let expected =
            format!("on node1 was in phase start; the others were waiting for ranks {late}");
        assert!(message.contains(&expected), "{message}");
    }
}

#[test]
fn a_hang_within_a_collective_blames_no_rank() {
    let mut network = Network::new(&[0, 1]);
    (0..2).for_each(|rank| network.say(rank, RankEvent::Entered(Phase::Measure)));
    network.wait_until(60);
    (0..2).for_each(|rank| network.end(rank, RankEnding::Stopped));
    assert!(network.error().message.contains("all 2 ranks were in phase measure"));
}

#[test]
fn a_large_job_keeps_whole_logs_only_of_rank_0_and_of_ranks_that_fail() {
    let nodes: Vec<u32> = (0..8192).map(|rank| rank / 1024).collect();
    let (mut network, log) = (Network::new(&nodes), "é".repeat(10_000));
    network.end_with_log(0, success(), &log);
    network.end_with_log(1, success(), &log);
    network.end_with_log(2, failure("failed"), &log);
    network.end_with_log(3, RankEnding::Stopped, &log);
    network.wait_until(46);
    assert!(network.coordinator.finished.is_empty(), "8,192 ranks get longer to stop");
    network.wait_until(47);
    let logs = &network.coordinator.finished[0].logs;
    assert!(logs[0] == log && logs[2] == log && logs[1] == logs[3]);
    assert!(logs[1].len() < 8300 && logs[1].contains("left out 11808 bytes"));
}

#[test]
fn a_lost_agent_ends_its_jobs_and_later_ones() {
    let Network { mut coordinator, .. } = Network::new(&[0, 0]);
    coordinator.lose(0, "was killed by SIGKILL", START);
    coordinator.start(8, &job(&[0]), AttemptOptions::default(), START);
    let kinds: Vec<_> =
        coordinator.finished.iter().map(|attempt| attempt.error.as_ref().unwrap().kind).collect();
    assert_eq!(kinds, [EngineErrorKind::Crashed, EngineErrorKind::Failed]);
}
