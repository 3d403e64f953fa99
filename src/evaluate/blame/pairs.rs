//! The cases that pair results make: what to run next for each, and what is known so far.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::outcome::{GROSS, State, least_loss, typical_score};
use super::part::Part;
use super::series::{self, End, Pair, Series};
use super::suspects::{Analysis, Suspect, analyse};
use super::tell::Charge;
use super::trial::{BATCH, Sample, Scale, Standing, Trial};
use super::{Change, Evidence, Question};
use crate::model::names::counted;
use crate::model::{Purpose, RunRecord, Text};

/// The most slow pairs of a run that are probed.
const MAX_PROBED: usize = 16;
/// The pairs that it takes to know a series' noise.
const ENOUGH_PAIRS: usize = 64;

pub struct Pairs<'a> {
    evidence: &'a Evidence<'a>,
    all: Vec<(Series, Analysis)>,
}

/// One part under suspicion in one suite, whose sizes or ops may make many series.
struct Case<'a> {
    /// The one that it is tried in first.
    seen: Vec<(&'a Series, &'a Suspect)>,
    trial: Trial,
}

impl Suspect {
    fn expected(&self, series: &Series, pair: &Pair) -> f64 {
        self.reference.unwrap_or(series.typical(pair))
    }

    /// The typical score of its witnesses, and what they should have scored.
    fn scores(&self, series: &Series) -> [f64; 2] {
        let witnesses = || self.witnesses.iter().map(|at| &series.pairs[*at]);
        let own = typical_score(witnesses().map(|pair| pair.score));
        let expected = typical_score(witnesses().map(|pair| self.expected(series, pair)));
        [own, expected].map(|score| score.unwrap_or(f64::NEG_INFINITY))
    }
}

/// In a small run, an end may have sent or received only with the suspect, which would hide a fault of its own.
fn overshadowed(record: &RunRecord, series: &Series, suspect: &Suspect) -> Option<String> {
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
            "run again once {part} is mended, because it may hide another fault: {}",
            hidden.join(", ")
        )
    })
}

impl Case<'_> {
    fn standing(&self) -> Standing {
        let Series { noise, margin, is_time, ref pairs, .. } = *self.seen[0].0;
        let is_noise_known = pairs.len() >= ENOUGH_PAIRS;
        self.trial.standing(&Scale {
            noise,
            is_noise_known,
            least_loss: least_loss(is_time),
            margin,
        })
    }
}

impl<'a> Pairs<'a> {
    pub fn of(evidence: &'a Evidence<'a>) -> Self {
        let analysed = |series: Series| {
            let analysis = analyse(&series);
            (series, analysis)
        };
        Self { evidence, all: series::collect(evidence).into_iter().map(analysed).collect() }
    }

    fn cases(&self) -> Vec<Case<'_>> {
        let jobs = &self.evidence.record.plan.jobs;
        let mut found: BTreeMap<(&Text, Part), Vec<(&Series, &Suspect)>> = BTreeMap::new();
        for (series, analysis) in &self.all {
            let suite = &jobs[series.pairs[0].job].suite;
            for suspect in &analysis.suspects {
                found.entry((suite, suspect.part)).or_default().push((series, suspect));
            }
        }
        let mut cases = Vec::new();
        for mut seen in found.into_values() {
            // A trial goes where a limit was missed, and then where the loss stands out most.
            let strength = |(series, suspect): &(&Series, &Suspect)| {
                let [own, expected] = suspect.scores(series);
                let has_missed = suspect.pairs.iter().any(|at| series.pairs[*at].has_missed);
                (own.is_finite(), has_missed, ((expected - own) / series.margin * 1e3) as i64)
            };
            seen.sort_by_cached_key(|one| std::cmp::Reverse(strength(one)));
            let trials = seen.iter().map(|(series, suspect)| self.trial(series, suspect));
            let (at, trial) =
                trials.enumerate().find(|(_, trial)| trial.asked > 0).unwrap_or_default();
            seen.swap(0, at);
            cases.push(Case { seen, trial });
        }
        cases
    }

    fn trial(&self, series: &Series, suspect: &Suspect) -> Trial {
        let (mut trial, name) = (Trial::default(), Text::from(suspect.part.to_string()));
        for (purpose, samples) in [
            (Purpose::Confirm(name.clone()), &mut trial.suspect),
            (Purpose::Control(name), &mut trial.controls),
        ] {
            for (job, of) in self.evidence.follow_ups(&purpose) {
                let Ok(at) = series.pairs.binary_search_by_key(of, |pair| pair.job) else {
                    continue;
                };
                let pair = &series.pairs[at];
                let (expected, bar) = (suspect.expected(series, pair), pair.bar);
                trial.asked += usize::from(matches!(purpose, Purpose::Confirm(_)));
                let score = self.evidence.outcomes[*job].score;
                samples.extend(score.map(|score| Sample { score, expected, bar }));
            }
        }
        trial
    }

    /// With `experiments`, a lone pair that missed its limit may borrow a partner from the run.
    pub fn questions(&self, experiments: bool) -> Vec<Question> {
        let mut questions = Vec::new();
        for case in self.cases() {
            let (series, suspect) = case.seen[0];
            let is_due = case.trial.asked == 0 || case.standing() == Standing::Undecided;
            // Errors against several good partners are proof enough, and each may cost a timeout.
            if !is_due || !suspect.scores(series)[0].is_finite() {
                continue;
            }
            let name = Text::from(suspect.part.to_string());
            for turn in case.trial.asked..case.trial.asked + BATCH {
                for (pairs, purpose) in [
                    (&suspect.witnesses, Purpose::Confirm(name.clone())),
                    (&suspect.controls, Purpose::Control(name.clone())),
                ] {
                    // Every other one first, so that a batch is drawn from all over the list.
                    let at = if pairs.len() < 2 * BATCH { turn } else { 2 * turn + turn / BATCH };
                    let job = series.pairs[pairs[at % pairs.len()]].job;
                    questions.push(Question { job, change: Change::Nothing, purpose });
                }
            }
        }
        questions.extend(self.probes(experiments));
        questions
    }

    /// Runs each stray slow pair again, and gives each end another partner if it has had none in
    /// that role. The results then point to one end, to the path, or to chance.
    fn probes(&self, experiments: bool) -> Vec<Question> {
        let jobs = &self.evidence.record.plan.jobs;
        let done: HashSet<usize> =
            self.evidence.follow_ups(&Purpose::Probe).iter().map(|(_, of)| *of).collect();
        let mut strays = Vec::new();
        for (series, analysis) in &self.all {
            let is_lone = series.pairs.iter().filter(|pair| !pair.is_probe).count() <= 2;
            let mut open: Vec<&Pair> =
                analysis.leftover.iter().map(|at| &series.pairs[*at]).collect();
            if is_lone && experiments && open.is_empty() {
                open.extend(series.pairs.iter().find(|pair| pair.has_missed));
            }
            open.retain(|pair| !pair.is_probe && pair.score.is_finite());
            // Many are no strays: something that they share is slow.
            if open.len() <= (series.pairs.len() / 10).max(4) {
                strays.extend(open.into_iter().map(|pair| (series, pair, is_lone && experiments)));
            }
        }
        let loss =
            |series: &Series, pair: &Pair| (series.typical(pair) - pair.score) / series.margin;
        strays.sort_by(|a, b| {
            (b.1.has_missed.cmp(&a.1.has_missed)).then(loss(b.0, b.1).total_cmp(&loss(a.0, a.1)))
        });
        let mut seen = HashSet::new();
        strays.retain(|(_, pair, _)| {
            seen.insert((&jobs[pair.job].suite, pair.ends)) && !done.contains(&pair.job)
        });
        strays.truncate(MAX_PROBED.saturating_sub(done.len()));

        let mut questions = Vec::new();
        for (series, pair, may_borrow) in strays {
            let moved = [0, 1].map(|side| {
                let mut ends = pair.ends;
                ends[1 - side] = self.another_partner(series, pair, side, may_borrow)?;
                Some(Change::Ends(ends))
            });
            let can_compare = series.pairs.iter().any(|other| !other.has_missed)
                || moved.iter().any(Option::is_some);
            let changes = [Change::Nothing].into_iter().chain(moved.into_iter().flatten());
            let ask = |change| Question { job: pair.job, change, purpose: Purpose::Probe };
            questions.extend(changes.map(ask).filter(|_| can_compare));
        }
        questions
    }

    /// A good end on a third node, for the end of `pair` at `side`, unless it has had one.
    fn another_partner(
        &self,
        series: &Series,
        pair: &Pair,
        side: usize,
        may_borrow: bool,
    ) -> Option<End> {
        let (own, partner) = (pair.ends[side], pair.ends[1 - side]);
        if series
            .pairs
            .iter()
            .any(|other| other.ends[side] == own && other.ends[1 - side] != partner)
        {
            return None;
        }
        let is_third = |node: u32| node != own.node && node != partner.node;
        let slow: HashSet<End> = series
            .pairs
            .iter()
            .filter(|other| series.is_slow(other))
            .flat_map(|other| other.ends)
            .collect();
        let good = (series.pairs.iter())
            .flat_map(|other| [0, 1].map(|at| (other.ends[at], other.rails[at], other.groups[at])))
            .filter(|(end, rail, _)| is_third(end.node) && *rail == pair.rails[1 - side])
            .min_by_key(|(end, _, group)| (slow.contains(end), *group != pair.groups[1 - side]));
        let nodes = (0..).zip(&self.evidence.record.inventory.nodes);
        let mut idle =
            nodes.filter(|(node, own)| may_borrow && is_third(*node) && own.fault.is_none());
        good.map(|(end, ..)| end).or_else(|| Some(End { node: idle.next()?.0, ..partner }))
    }

    /// The parts to name, and notes on failures that no part explains.
    pub fn conclude(&self) -> (Vec<Charge>, Vec<String>) {
        let (record, outcomes) = (self.evidence.record, self.evidence.outcomes);
        let (mut charges, mut notes) = (Vec::new(), Vec::new());
        for case in self.cases() {
            let (series, suspect) = case.seen[0];
            let jobs: Vec<usize> = (case.seen.iter())
                .flat_map(|(series, suspect)| suspect.pairs.iter().map(|at| &series.pairs[*at]))
                .filter(|pair| !pair.is_probe)
                .map(|pair| pair.job)
                .collect();
            let failures = jobs.iter().filter(|job| outcomes[**job].state != State::Sound).count();
            let [own, expected] = suspect.scores(series);
            let alone = match case.standing() {
                Standing::Confirmed => case.trial.medians(),
                Standing::Cleared if failures > 1 => {
                    notes.push(format!(
                        "{} of {} failed, but alone it is not clearly slower than the others; \
                         if pairs share uplinks or CPUs, lower `concurrency`",
                        counted(failures, "pair"),
                        suspect.part.describe(record),
                    ));
                    continue;
                }
                Standing::Cleared => continue,
                _ if failures > 1 || own < expected - GROSS && suspect.witnesses.len() > 2 => None,
                _ => continue,
            };
            notes.extend(overshadowed(record, series, suspect));
            charges.push(Charge {
                part: suspect.part,
                way: suspect.way,
                suite: record.plan.jobs[series.pairs[0].job].suite.clone(),
                jobs,
                is_time: series.is_time,
                in_pairs: Some([own, expected]),
                alone,
            });
        }
        notes.extend(self.widespread(&charges));
        (charges, notes)
    }

    /// A note for each suite in which most pairs miss their limit for no reason of their own.
    fn widespread(&self, charges: &[Charge]) -> Vec<String> {
        let explained: HashSet<usize> =
            charges.iter().flat_map(|charge| &charge.jobs).copied().collect();
        let mut counts: HashMap<&Text, (usize, usize)> = HashMap::new();
        for (series, _) in &self.all {
            let planned = series.pairs.iter().filter(|pair| !pair.is_probe);
            let open =
                planned.clone().filter(|pair| pair.has_missed && !explained.contains(&pair.job));
            let (open, all) = (open.count(), planned.count());
            if open > 2 && 3 * open > all {
                let suite = &self.evidence.record.plan.jobs[series.pairs[0].job].suite;
                let sums = counts.entry(suite).or_default();
                *sums = (sums.0 + open, sums.1 + all);
            }
        }
        let note = |(suite, (open, all))| {
            format!(
                "{suite}: {open} of {all} pairs miss their limit, and no one part explains them; \
                 look at what all have in common, `concurrency` and the limit itself"
            )
        };
        BTreeMap::from_iter(counts).into_iter().map(note).collect()
    }
}
