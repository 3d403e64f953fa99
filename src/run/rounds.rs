//! The loop: run what is due, round by round, then what the results so far call for.

use std::io;

use super::inquiry::Inquiry;
use super::recorder::Recorder;
use super::{Options, Watcher};
use crate::evaluate::{self, diagnose::describe_mismatch};
use crate::execute::{AttemptOptions, Session};
use crate::model::{Run, RunRecord, Verdict};

pub struct Runner<'a> {
    pub session: &'a mut Session,
    pub recorder: &'a mut Recorder,
    pub watcher: &'a mut dyn Watcher,
    pub options: &'a Options,
    /// The patterns of `options.hold`.
    pub held: globset::GlobSet,
    /// Something has failed or erred.
    pub has_failed: bool,
}

/// The round and the index of each job that lacks a result or a repeat, sorted by round.
pub fn due(run: &Run) -> Vec<(u32, usize)> {
    let jobs = run.record.plan.jobs.iter().zip(&run.attempts).zip(0..);
    let mut due: Vec<(u32, usize)> = jobs
        .filter(|((job, attempts), _)| !job.is_finished(attempts))
        .map(|((job, _), at)| (job.round, at))
        .collect();
    due.sort_unstable();
    due
}

/// Whether the run cannot pass, whatever is measured.
pub fn has_failed_already(record: &RunRecord) -> bool {
    let blocked = record.plan.jobs.iter().filter(|job| job.blocked.is_some());
    let blocked = blocked.map(|job| evaluate::judge_job(record, job, &[]).verdict);
    let checks = evaluate::checks(record);
    checks.iter().map(|check| check.verdict).chain(blocked).any(|verdict| verdict > Verdict::Pass)
}

impl<'a> Runner<'a> {
    /// A runner with no `--hold` patterns and no failure so far.
    pub fn new(
        session: &'a mut Session,
        recorder: &'a mut Recorder,
        watcher: &'a mut dyn Watcher,
        options: &'a Options,
    ) -> Self {
        Self {
            session,
            recorder,
            watcher,
            options,
            held: globset::GlobSet::empty(),
            has_failed: false,
        }
    }

    /// Measures the jobs of these rounds once more, and then ends their workers.
    pub fn take_turn(mut self, rounds: Vec<Vec<usize>>) -> io::Result<()> {
        for round in rounds {
            if !self.must_stop() {
                self.round(round)?;
            }
        }
        self.session.retire_workers();
        Ok(())
    }

    fn must_stop(&self) -> bool {
        self.watcher.is_interrupted() || self.options.fail_fast && self.has_failed
    }

    /// Each repeat is a pass over the whole plan, so that a job's attempts see the run's drift.
    pub fn run(mut self) -> io::Result<()> {
        let mut inquiry = Inquiry::new(self.options.experiments);
        let mut pass = due(&self.recorder.run);
        while !self.must_stop() {
            if pass.is_empty() {
                self.recorder.extend(inquiry.next(&self.recorder.run))?;
                pass = due(&self.recorder.run);
                if pass.is_empty() {
                    break;
                }
            }
            for round in pass.chunk_by(|a, b| a.0 == b.0) {
                if !self.must_stop() {
                    self.round(round.iter().map(|(_, at)| *at).collect())?;
                }
            }
            pass = due(&self.recorder.run);
            if !pass.is_empty() {
                self.session.retire_workers();
            }
        }
        Ok(())
    }

    fn start(&mut self, number: usize, fresh: bool) {
        let record = &self.recorder.run.record;
        let job = &record.plan.jobs[number];
        let held = self.held.is_match(&*job.id)
            || self.held.is_match(&*job.suite)
            || self.options.hold.iter().any(|id| **id == *job.id);
        self.watcher.started(&job.id.with_hosts(&record.inventory));
        self.session.start(
            number,
            job,
            &record.inventory,
            AttemptOptions { fresh, held, world: None, directory: self.options.directory.clone() },
        );
    }

    /// Stores and announces wrong data without waiting for its job, which may never end.
    fn note_wrong_data(&mut self) -> io::Result<()> {
        for (number, mismatch) in self.session.take_wrong_data() {
            let record = &self.recorder.run.record;
            let name = record.plan.jobs[number].id.with_hosts(&record.inventory);
            let notice = format!("{name}: {}", describe_mismatch(&mismatch));
            self.recorder.note_wrong_data(number, mismatch)?;
            self.watcher.notice(&notice);
        }
        Ok(())
    }

    /// Runs these jobs at once, then again in fresh workers those whose result is marginal.
    fn round(&mut self, mut due: Vec<usize>) -> io::Result<()> {
        let mut fresh = false;
        while !due.is_empty() {
            let mut running = due.len();
            due.drain(..).for_each(|number| self.start(number, fresh));
            while running > 0 {
                let finished = self.session.wait(self.watcher);
                self.note_wrong_data()?;
                // A signal to a whole job also reaches the workers, whose deaths are then no crashes.
                if self.watcher.is_interrupted() {
                    let cut_short = self.session.interrupt(self.watcher);
                    let mut all = finished.into_iter().chain(cut_short);
                    return all.try_for_each(|attempt| self.recorder.add_interrupted(attempt));
                }
                for attempt in finished {
                    let number = attempt.job;
                    running -= 1;
                    match self.recorder.add(attempt)? {
                        None if self.recorder.lacks_repeats(number) => {}
                        None => due.push(number),
                        Some(_)
                            if self.recorder.run.record.plan.jobs[number].follow_up.is_some() => {}
                        Some(judged) => {
                            self.has_failed |= judged.verdict > Verdict::Pass;
                            self.watcher.finished(&judged);
                        }
                    }
                }
                self.recorder.refresh_if_due()?;
            }
            fresh = true;
        }
        Ok(())
    }
}
