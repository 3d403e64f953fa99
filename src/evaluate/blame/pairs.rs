//! The suspects that pair results point to: what is known of each, and what to run next.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::diagnosis::{Diagnosis, LogEvidence};
use super::imported;
use super::part::HardwarePart;
use super::retest::{BATCH, Retest, RetestResult, RetestSample, RetestThresholds};
use super::score::{GROSS_LOSS, JobState, min_loss, typical_score};
use super::series::{self, Pair, PairEnd, PairSeries};
use super::suspects::{SeriesAnalysis, Suspect, analyse};
use super::{FollowUpChange, FollowUpRequest, RunResults};
use crate::model::names::counted;
use crate::model::{Purpose, RunRecord, Text};

/// The most slow pairs of a run that are probed.
const MAX_PROBED_PAIRS: usize = 16;
/// The pairs that it takes to know a series' noise.
const ENOUGH_PAIRS: usize = 64;

pub struct PairAnalysis<'a> {
    results: &'a RunResults<'a>,
    pub all: Vec<(PairSeries, SeriesAnalysis)>,
}

/// One part under suspicion in one suite, whose sizes or ops may make many series.
struct SuspectCase<'a> {
    /// Each series that it is suspected in. It is retested in the first.
    seen: Vec<(&'a PairSeries, &'a Suspect)>,
    retest: Retest,
}

impl Suspect {
    fn expected(&self, series: &PairSeries, pair: &Pair) -> f64 {
        self.reference.unwrap_or(series.typical(pair))
    }

    /// The typical score of the pairs that isolate it, and what they should have scored.
    fn scores(&self, series: &PairSeries) -> [f64; 2] {
        let isolating_pairs = || self.isolating_pairs.iter().map(|at| &series.pairs[*at]);
        let own = typical_score(isolating_pairs().map(|pair| pair.score));
        let expected = typical_score(isolating_pairs().map(|pair| self.expected(series, pair)));
        [own, expected].map(|score| score.unwrap_or(f64::NEG_INFINITY))
    }
}

/// A note if, in a small run, some end sent only to the suspect or received only from it. A fault
/// of that end would then go unseen.
fn hidden_fault_note(record: &RunRecord, series: &PairSeries, suspect: &Suspect) -> Option<String> {
    let (pairs, mut hidden) = (&series.pairs, Vec::new());
    if !series.is_directed || pairs.len() >= ENOUGH_PAIRS {
        return None;
    }
    for (at, side) in suspect.pairs.iter().flat_map(|at| [(*at, 0), (*at, 1)]) {
        let end = pairs[at].ends[side];
        let is_suspect = suspect.pairs.iter().all(|at| pairs[*at].ends.contains(&end));
        if !is_suspect && pairs.iter().filter(|pair| pair.ends[side] == end).count() == 1 {
            let host = &record.inventory.nodes.get(end.node as usize)?.host;
            hidden.push(format!("{host} {}", ["sent only to it", "received only from it"][side]));
        }
    }
    let part = suspect.part.describe(record);
    (!hidden.is_empty()).then(|| {
        format!(
            "run again once {part} is repaired, because it may hide another fault: {}",
            hidden.join(", ")
        )
    })
}

impl SuspectCase<'_> {
    fn result(&self) -> RetestResult {
        let PairSeries { noise, margin, is_time, ref pairs, .. } = *self.seen[0].0;
        let is_noise_known = pairs.len() >= ENOUGH_PAIRS;
        self.retest.result(&RetestThresholds {
            noise,
            is_noise_known,
            min_loss: min_loss(is_time),
            margin,
        })
    }
}

impl<'a> PairAnalysis<'a> {
    pub fn of(results: &'a RunResults<'a>) -> Self {
        let analysed = |series: PairSeries| {
            let analysis = analyse(&series);
            (series, analysis)
        };
        Self { results, all: series::collect(results).into_iter().map(analysed).collect() }
    }

    fn cases(&self) -> Vec<SuspectCase<'_>> {
        let jobs = &self.results.record.plan.jobs;
        let mut found: BTreeMap<(&Text, HardwarePart), Vec<(&PairSeries, &Suspect)>> =
            BTreeMap::new();
        for (series, analysis) in &self.all {
            let suite = &jobs[series.pairs[0].job].suite;
            for suspect in &analysis.suspects {
                found.entry((suite, suspect.part)).or_default().push((series, suspect));
            }
        }
        let mut cases = Vec::new();
        for mut seen in found.into_values() {
            // The retest goes where a limit was missed, and then where the loss stands out most.
            let priority = |(series, suspect): &(&PairSeries, &Suspect)| {
                let [own, expected] = suspect.scores(series);
                let missed_limit = suspect.pairs.iter().any(|at| series.pairs[*at].missed_limit);
                (own.is_finite(), missed_limit, ((expected - own) / series.margin * 1e3) as i64)
            };
            seen.sort_by_cached_key(|one| std::cmp::Reverse(priority(one)));
            let retests = seen.iter().map(|(series, suspect)| self.retest(series, suspect));
            // If it has been retested already, that series comes first.
            let (at, retest) =
                retests.enumerate().find(|(_, retest)| retest.requested > 0).unwrap_or_default();
            seen.swap(0, at);
            cases.push(SuspectCase { seen, retest });
        }
        cases
    }

    fn retest(&self, series: &PairSeries, suspect: &Suspect) -> Retest {
        let (mut retest, name) = (Retest::default(), Text::from(suspect.part.to_string()));
        for (purpose, samples) in [
            (Purpose::Confirm(name.clone()), &mut retest.suspect),
            (Purpose::Control(name), &mut retest.controls),
        ] {
            for (job, of) in self.results.follow_ups(&purpose) {
                let Ok(at) = series.pairs.binary_search_by_key(of, |pair| pair.job) else {
                    continue;
                };
                let pair = &series.pairs[at];
                let (expected, limit_score) = (suspect.expected(series, pair), pair.limit_score);
                retest.requested += usize::from(matches!(purpose, Purpose::Confirm(_)));
                let score = self.results.scored_jobs[*job].score;
                samples.extend(score.map(|score| RetestSample { score, expected, limit_score }));
            }
        }
        retest
    }

    /// With `experiments`, a lone pair that missed its limit may borrow a partner from the run.
    pub fn requests(&self, experiments: bool) -> Vec<FollowUpRequest> {
        let mut requests = Vec::new();
        for case in self.cases() {
            let (series, suspect) = case.seen[0];
            let is_due = case.retest.requested == 0 || case.result() == RetestResult::Undecided;
            // A part that fails with several good partners needs no retest, and each try may cost a
            // timeout.
            if !is_due || !suspect.scores(series)[0].is_finite() {
                continue;
            }
            let name = Text::from(suspect.part.to_string());
            for turn in case.retest.requested..case.retest.requested + BATCH {
                for (pairs, purpose) in [
                    (&suspect.isolating_pairs, Purpose::Confirm(name.clone())),
                    (&suspect.controls, Purpose::Control(name.clone())),
                ] {
                    // Every other one first, so that a batch is drawn from all over the list.
                    let at = if pairs.len() < 2 * BATCH { turn } else { 2 * turn + turn / BATCH };
                    let job = series.pairs[pairs[at % pairs.len()]].job;
                    requests.push(FollowUpRequest {
                        job,
                        change: FollowUpChange::Nothing,
                        purpose,
                    });
                }
            }
        }
        requests.extend(self.probes(experiments));
        requests
    }

    /// Runs each unexplained slow pair again, and gives each end another partner if it has had none
    /// in that role. The results then point to one end, to the path, or to chance.
    fn probes(&self, experiments: bool) -> Vec<FollowUpRequest> {
        let jobs = &self.results.record.plan.jobs;
        let done: HashSet<usize> =
            self.results.follow_ups(&Purpose::Probe).iter().map(|(_, of)| *of).collect();
        let mut to_probe = Vec::new();
        for (series, analysis) in &self.all {
            let is_only_pair = series.pairs.iter().filter(|pair| !pair.is_probe).count() <= 2;
            let mut unexplained: Vec<&Pair> =
                analysis.unexplained.iter().map(|at| &series.pairs[*at]).collect();
            if is_only_pair && experiments && unexplained.is_empty() {
                unexplained.extend(series.pairs.iter().find(|pair| pair.missed_limit));
            }
            unexplained.retain(|pair| !pair.is_probe && pair.score.is_finite());
            // If many are unexplained, something that they share is slow, and probing each is no
            // use.
            if unexplained.len() <= (series.pairs.len() / 10).max(4) {
                to_probe.extend(
                    unexplained.into_iter().map(|pair| (series, pair, is_only_pair && experiments)),
                );
            }
        }
        let loss =
            |series: &PairSeries, pair: &Pair| (series.typical(pair) - pair.score) / series.margin;
        to_probe.sort_by(|(series_a, a, _), (series_b, b, _)| {
            let larger_loss_first = loss(series_b, b).total_cmp(&loss(series_a, a));
            b.missed_limit.cmp(&a.missed_limit).then(larger_loss_first)
        });
        let mut seen = HashSet::new();
        to_probe.retain(|(_, pair, _)| {
            seen.insert((&jobs[pair.job].suite, pair.ends)) && !done.contains(&pair.job)
        });
        to_probe.truncate(MAX_PROBED_PAIRS.saturating_sub(done.len()));

        let mut requests = Vec::new();
        for (series, pair, may_borrow) in to_probe {
            let moved = [0, 1].map(|side| {
                let mut ends = pair.ends;
                ends[1 - side] = self.another_partner(series, pair, side, may_borrow)?;
                Some(FollowUpChange::Ends(ends))
            });
            let can_compare = series.pairs.iter().any(|other| !other.missed_limit)
                || moved.iter().any(Option::is_some);
            let changes = [FollowUpChange::Nothing].into_iter().chain(moved.into_iter().flatten());
            let request =
                |change| FollowUpRequest { job: pair.job, change, purpose: Purpose::Probe };
            if can_compare {
                requests.extend(changes.map(request));
            }
        }
        requests
    }

    /// A good end on a third node, for the end of `pair` at `side`, unless it has had one.
    fn another_partner(
        &self,
        series: &PairSeries,
        pair: &Pair,
        side: usize,
        may_borrow: bool,
    ) -> Option<PairEnd> {
        let (own, partner) = (pair.ends[side], pair.ends[1 - side]);
        let has_another_partner =
            |other: &Pair| other.ends[side] == own && other.ends[1 - side] != partner;
        if series.pairs.iter().any(has_another_partner) {
            return None;
        }
        let is_third = |node: u32| node != own.node && node != partner.node;
        let slow: HashSet<PairEnd> = series
            .pairs
            .iter()
            .filter(|other| series.is_slow(other))
            .flat_map(|other| other.ends)
            .collect();
        let good = (series.pairs.iter())
            .flat_map(|other| [0, 1].map(|at| (other.ends[at], other.rails[at], other.groups[at])))
            .filter(|(end, rail, _)| is_third(end.node) && *rail == pair.rails[1 - side])
            .min_by_key(|(end, _, group)| (slow.contains(end), *group != pair.groups[1 - side]));
        let nodes = (0..).zip(&self.results.record.inventory.nodes);
        let mut idle =
            nodes.filter(|(node, own)| may_borrow && is_third(*node) && own.fault.is_none());
        good.map(|(end, ..)| end).or_else(|| Some(PairEnd { node: idle.next()?.0, ..partner }))
    }

    /// What imported logs hold against a suspect, and the command that would retest it.
    fn weigh_logs(&self, case: &SuspectCase) -> (LogEvidence, String) {
        let (record, (series, suspect)) = (self.results.record, case.seen[0]);
        let job_of = |series: &PairSeries| &record.plan.jobs[series.pairs[0].job];
        let all = self.all.iter().map(|(series, _)| series);
        let of_suite = all.filter(|other| job_of(other).suite == job_of(series).suite);
        let pairs = suspect.isolating_pairs.iter().take(BATCH).chain(suspect.controls.first());
        let nodes = pairs.flat_map(|at| series.pairs[*at].ends.map(|end| end.node)).collect();
        let command = imported::confirming_command(record, job_of(series), &nodes);
        (imported::weigh(&case.seen, of_suite), command)
    }

    /// The parts to name, and notes on failures that no part explains.
    pub fn conclude(&self) -> (Vec<Diagnosis>, Vec<String>) {
        let (record, scored_jobs) = (self.results.record, self.results.scored_jobs);
        let (mut diagnoses, mut notes) = (Vec::new(), Vec::new());
        let is_imported = record.is_imported();
        for case in self.cases() {
            let (series, suspect) = case.seen[0];
            let from_logs = is_imported.then(|| self.weigh_logs(&case));
            let is_likely = from_logs.as_ref().is_some_and(|(own, _)| *own > LogEvidence::Weak);
            let jobs: Vec<usize> = (case.seen.iter())
                .flat_map(|(series, suspect)| suspect.pairs.iter().map(|at| &series.pairs[*at]))
                .filter(|pair| !pair.is_probe)
                .map(|pair| pair.job)
                .collect();
            let failures =
                jobs.iter().filter(|job| scored_jobs[**job].state != JobState::Healthy).count();
            let [own, expected] = suspect.scores(series);
            let retest_scores = match case.result() {
                RetestResult::Confirmed => case.retest.medians(),
                RetestResult::Cleared if failures > 1 => {
                    notes.push(format!(
                        "{} of {} failed, but in a retest it was not clearly slower than the others; \
                         if pairs share uplinks or CPUs, lower `concurrency`",
                        counted(failures, "pair"),
                        suspect.part.describe(record),
                    ));
                    continue;
                }
                RetestResult::Cleared => continue,
                // Without a retest, it takes several failures or a gross loss to name a part.
                _ if failures > 1
                    || is_likely
                    || (own < expected - GROSS_LOSS && suspect.isolating_pairs.len() > 2) =>
                {
                    None
                }
                _ => continue,
            };
            notes.extend(hidden_fault_note(record, series, suspect));
            let controls = suspect.controls.iter().filter(|_| retest_scores.is_some());
            let cleared_nodes = match suspect.part {
                // The controls of a path may be between the same two nodes.
                HardwarePart::Link(..) => Vec::new(),
                _ => controls.flat_map(|at| series.pairs[*at].ends.map(|end| end.node)).collect(),
            };
            diagnoses.push(Diagnosis {
                part: suspect.part,
                direction: suspect.direction,
                suite: record.plan.jobs[series.pairs[0].job].suite.clone(),
                jobs,
                is_time: series.is_time,
                planned_scores: Some([own, expected]),
                retest_scores,
                cleared_nodes,
                from_logs,
            });
        }
        notes.extend(self.widespread_miss_notes(&diagnoses));
        (diagnoses, notes)
    }

    /// A note for each suite in which most pairs miss their limit and no single part explains it.
    fn widespread_miss_notes(&self, diagnoses: &[Diagnosis]) -> Vec<String> {
        let explained: HashSet<usize> =
            diagnoses.iter().flat_map(|diagnosis| &diagnosis.jobs).copied().collect();
        let mut counts: HashMap<&Text, (usize, usize)> = HashMap::new();
        for (series, _) in &self.all {
            let planned = series.pairs.iter().filter(|pair| !pair.is_probe);
            let unexplained =
                planned.clone().filter(|pair| pair.missed_limit && !explained.contains(&pair.job));
            let (unexplained, all) = (unexplained.count(), planned.count());
            if unexplained > 2 && 3 * unexplained > all {
                let suite = &self.results.record.plan.jobs[series.pairs[0].job].suite;
                let sums = counts.entry(suite).or_default();
                *sums = (sums.0 + unexplained, sums.1 + all);
            }
        }
        let note = |(suite, (unexplained, all))| {
            format!(
                "{suite}: {unexplained} of {all} pairs miss their limit, and no one part explains them; \
                 look at what all have in common, `concurrency` and the limit itself"
            )
        };
        BTreeMap::from_iter(counts).into_iter().map(note).collect()
    }
}
