use super::*;
use crate::model::{Mismatch, Rank};

const START: Duration = Duration::ZERO;

fn started(ranks: usize) -> Coordinator {
    let job = Job {
        ranks: vec![Rank::default(); ranks].into(),
        timeout: Seconds(60.0),
        ..Job::default()
    };
    let mut coordinator = Coordinator::default();
    coordinator.start(7, &job, &Inventory::sample(1, 0), AttemptOptions::default(), START);
    assert_eq!(std::mem::take(&mut coordinator.orders).len(), ranks);
    coordinator
}

fn rank(rank: usize) -> Ticket {
    Ticket { attempt: 1, rank }
}

fn done(result: Result<Reading, EngineError>) -> Ending {
    Ending::Done(Box::new(result))
}

#[test]
fn an_exchange_waits_for_every_rank() {
    let mut coordinator = started(2);
    coordinator.progress(rank(1), Progress::Offered("b".into()));
    assert!(coordinator.orders.is_empty());
    coordinator.progress(rank(0), Progress::Offered("a".into()));
    assert!(
        matches!(&coordinator.orders[..], [(0, ToAgent::Exchanged { values, .. })] if values[..] == ["a", "b"])
    );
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
    let fine = || done(Ok(Reading { verified: true, ..Reading::default() }));
    let ends: [&dyn Fn(&mut Coordinator); 7] = [
        &|own| own.ended(rank(1), fine(), RankOutput::default(), START),
        &|own| own.ended(rank(1), done(Err("failed".into())), RankOutput::default(), START),
        &|own| own.ended(rank(1), Ending::Died("crashed".into()), RankOutput::default(), START),
        &|own| own.tick(Duration::from_secs(60)),
        &|own| own.abandon(7, "mpirun ended".into(), START),
        &|own| own.lose(0, "hung up", START),
        &|own| own.interrupt(START),
    ];
    for end in ends {
        let mut coordinator = started(2);
        coordinator.progress(rank(1), Progress::WrongData(mismatch.clone()));
        assert_eq!(coordinator.wrong_data, [(7, mismatch.clone())]);
        coordinator.ended(rank(0), fine(), RankOutput::default(), START);
        end(&mut coordinator);
        coordinator.tick(Duration::from_secs(600));
        let reading = &coordinator.finished[0].reading;
        assert_eq!((reading.verified, reading.mismatch.as_ref()), (false, Some(&mismatch)));
    }
}

#[test]
fn a_crash_is_blamed_even_when_a_peers_error_came_first() {
    let mut coordinator = started(3);
    coordinator.progress(rank(2), Progress::Entered(Phase::Connect));
    coordinator.ended(rank(0), done(Err("remote error".into())), RankOutput::default(), START);
    assert!(matches!(coordinator.orders[..], [(0, ToAgent::Stop { attempt: 1 })]));
    coordinator.ended(rank(1), Ending::Stopped, RankOutput::default(), START);
    coordinator.ended(
        rank(2),
        Ending::Died("was killed by SIGSEGV".into()),
        RankOutput { log: "device list\n".into(), ..RankOutput::default() },
        START,
    );
    let error = coordinator.finished[0].error.as_ref().unwrap();
    assert_eq!(error.message, "rank 2 of 3 on node0 was killed by SIGSEGV in phase connect");
    assert_eq!(
        (error.kind, error.ranks[0].output.as_str()),
        (EngineErrorKind::Crashed, "device list")
    );
}

#[test]
fn a_hang_names_who_never_arrived_even_if_the_agent_falls_silent() {
    let mut coordinator = started(3);
    coordinator.progress(rank(0), Progress::Offered(Value::Null));
    coordinator.progress(rank(2), Progress::Offered(Value::Null));
    coordinator.tick(Duration::from_secs(59));
    assert!(coordinator.orders.is_empty());
    coordinator.tick(Duration::from_secs(60));
    assert!(
        matches!(coordinator.orders[..], [(0, ToAgent::Stop { .. })])
            && coordinator.finished.is_empty()
    );
    coordinator.tick(Duration::from_secs(90));
    let error = coordinator.finished[0].error.as_ref().unwrap();
    assert_eq!(error.kind, EngineErrorKind::Hung);
    assert!(error.message.contains(
        "rank 1 of 3 on node0 was in phase start; the others were waiting for ranks [1]"
    ));
}

#[test]
fn a_lost_agent_ends_its_jobs_and_later_ones() {
    let mut coordinator = started(2);
    coordinator.lose(0, "was killed by SIGKILL", START);
    coordinator.start(
        8,
        &Job { ranks: [Rank::default()].into(), ..Job::default() },
        &Inventory::sample(1, 0),
        AttemptOptions::default(),
        START,
    );
    let kinds: Vec<_> =
        coordinator.finished.iter().map(|attempt| attempt.error.as_ref().unwrap().kind).collect();
    assert_eq!(kinds, [EngineErrorKind::Crashed, EngineErrorKind::Failed]);
}
