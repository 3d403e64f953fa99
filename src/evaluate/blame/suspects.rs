//! The fewest parts that explain the slow pairs of a series.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::part::{FaultDirection, HardwarePart, on_path};
use super::score::GROSS_LOSS;
use super::series::{Pair, PairEnd, PairSeries, PathClass};
use crate::model::stats::{highest_first, middle_item};

/// The share of a part's pairs that must be slow.
const MIN_SLOW_SHARE: f64 = 0.8;
/// The share of a good end's pairs that may be slow without a known cause.
const MAX_UNEXPLAINED_SHARE: f64 = 0.25;
/// How many pairs are offered for a retest.
const SAMPLES: usize = 6;

/// Pairs are given by their positions in the series.
pub struct Suspect {
    pub part: HardwarePart,
    pub direction: FaultDirection,
    /// The slow pairs that it explains.
    pub pairs: Vec<usize>,
    /// Some of those, whose other end is known to be good.
    pub isolating_pairs: Vec<usize>,
    /// Healthy pairs without the part, with the same partners if possible.
    pub controls: Vec<usize>,
    /// What its pairs should score, if that is not what their own class does.
    pub reference: Option<f64>,
}

#[derive(Default)]
pub struct SeriesAnalysis {
    pub suspects: Vec<Suspect>,
    /// The slow pairs that no suspect explains.
    pub unexplained: Vec<usize>,
}

/// A pair, and the end of it that a part is at.
type PairSide = (usize, usize);

/// The pairs that are slow by one measure, and those that a suspect accounts for.
struct SuspectSearch<'a> {
    series: &'a PairSeries,
    is_slow: Vec<bool>,
    is_explained: Vec<bool>,
}

pub fn analyse(series: &PairSeries) -> SeriesAnalysis {
    let all = || series.pairs.iter();
    let mut search = SuspectSearch {
        series,
        is_slow: all().map(|pair| series.lags(pair, GROSS_LOSS)).collect(),
        is_explained: vec![false; series.pairs.len()],
    };
    // Gross faults come first, so that noise among the other pairs cannot hide them.
    let mut suspects = search.find_suspects();
    search.is_slow = all().map(|pair| series.is_slow(pair)).collect();
    suspects.extend(search.find_suspects());
    fold_into_nodes(series, &mut suspects);
    suspects.extend(search.slow_classes());
    let unexplained = (0..series.pairs.len()).filter(|at| search.is_unexplained(*at)).collect();
    SeriesAnalysis { suspects, unexplained }
}

/// If a node's loss is close to `GROSS_LOSS`, noise puts some of its directions, NICs and paths above
/// that line and some below. They would become separate suspects, so those that are no slower than
/// the rest of the node are merged into it.
fn fold_into_nodes(series: &PairSeries, suspects: &mut Vec<Suspect>) {
    let lag = |suspect: &Suspect| {
        let pairs = suspect.pairs.iter().map(|at| &series.pairs[*at]);
        middle_item(pairs.map(|pair| series.typical(pair) - pair.score), highest_first)
            .unwrap_or(f64::NAN)
    };
    // First, the directions of one part.
    for at in (0..suspects.len()).rev() {
        let own = &suspects[at];
        let is_same = |other: &Suspect| {
            other.part == own.part && (lag(own) - lag(other)).abs() < series.margin
        };
        if let Some(first) = suspects[..at].iter().position(is_same) {
            let Suspect { direction, pairs, .. } = suspects.remove(at);
            suspects[first].pairs.extend(pairs);
            if suspects[first].direction != direction {
                suspects[first].direction = FaultDirection::Both;
            }
        }
    }
    // Then, NICs and paths into their node.
    for at in (0..suspects.len()).rev() {
        let own = &suspects[at];
        let is_whole = |whole: &Suspect| {
            let HardwarePart::Node(node) = whole.part else { return false };
            let is_on_it = |at: &usize| series.pairs[*at].ends.iter().any(|end| end.node == node);
            matches!(own.part, HardwarePart::Nic(..) | HardwarePart::Link(..))
                && (whole.direction == FaultDirection::Both || whole.direction == own.direction)
                && own.pairs.iter().all(is_on_it)
                && lag(own) - lag(whole) < series.margin
        };
        if let Some(whole) = suspects.iter().position(is_whole) {
            let pairs = std::mem::take(&mut suspects[at].pairs);
            suspects[whole].pairs.extend(pairs);
            suspects.remove(at);
        }
    }
}

/// At most `SAMPLES` of `all`, from all over it.
fn even_sample<T: Copy>(all: &[T]) -> Vec<T> {
    let count = all.len().min(SAMPLES);
    (0..count).map(|at| all[at * all.len() / count]).collect()
}

impl SuspectSearch<'_> {
    fn is_unexplained(&self, pair: usize) -> bool {
        self.is_slow[pair] && !self.is_explained[pair]
    }

    fn is_healthy(&self, pair: usize) -> bool {
        !self.is_slow[pair] && !self.is_explained[pair] && self.series.pairs[pair].score.is_finite()
    }

    /// The pairs that share a node or a host group with a slow one. No other pair says anything
    /// about a suspect.
    fn relevant_pairs(&self) -> Vec<usize> {
        let pairs = || self.series.pairs.iter().enumerate();
        let unexplained =
            || pairs().filter(|(at, _)| self.is_unexplained(*at)).map(|(_, pair)| pair);
        let nodes: BTreeSet<u32> =
            unexplained().flat_map(|pair| pair.ends.map(|end| end.node)).collect();
        let groups: BTreeSet<usize> =
            unexplained().flat_map(|pair| pair.groups).flatten().collect();
        let is_relevant = |pair: &Pair| {
            pair.ends.iter().any(|end| nodes.contains(&end.node))
                || pair.groups.iter().flatten().any(|group| groups.contains(group))
        };
        pairs().filter(|(_, pair)| is_relevant(pair)).map(|(at, _)| at).collect()
    }

    /// The pairs of each part that has a slow one.
    fn members(&self, relevant_pairs: &[usize]) -> HashMap<HardwarePart, Vec<PairSide>> {
        let (mut members, pairs) = (HashMap::new(), &self.series.pairs);
        for at in relevant_pairs.iter().filter(|at| self.is_unexplained(**at)) {
            on_path(self.series, &pairs[*at], |part, _| drop(members.insert(part, Vec::new())));
        }
        for at in relevant_pairs {
            on_path(self.series, &pairs[*at], |part, side| {
                members.entry(part).and_modify(|own| own.push((*at, side)));
            });
        }
        members
    }

    /// The unexplained slow pairs of `part`, if they point to it and not to one partner.
    fn slow_pairs_of(
        &self,
        part: HardwarePart,
        direction: FaultDirection,
        members: &[PairSide],
    ) -> Option<Vec<PairSide>> {
        let pairs = &self.series.pairs;
        let counted =
            members.iter().filter(|(at, side)| direction.covers(*side) && !self.is_explained[*at]);
        let are_mostly_slow = |all: Vec<&PairSide>| {
            let slow = all.iter().filter(|(at, _)| self.is_slow[*at]).count();
            slow >= 2 && slow as f64 >= MIN_SLOW_SHARE * all.len() as f64
        };
        if !are_mostly_slow(counted.clone().collect()) {
            return None;
        }
        let slow: Vec<PairSide> =
            counted.clone().filter(|(at, _)| self.is_slow[*at]).copied().collect();
        let varies = |end_of: &dyn Fn(&PairSide) -> PairEnd| {
            slow.iter().any(|member| end_of(member) != end_of(&slow[0]))
        };
        let node_at = |at: usize, side: usize| PairEnd { nic: None, ..pairs[at].ends[side] };
        let has_several_members = || varies(&|(at, side)| node_at(*at, *side));
        let is_singled_out = match part {
            HardwarePart::Node(_) => varies(&|(at, side)| node_at(*at, 1 - side)),
            HardwarePart::Nic(..) => varies(&|(at, side)| pairs[*at].ends[1 - side]),
            HardwarePart::Uplink(..) => has_several_members(),
            HardwarePart::Switch(..) => {
                let within = counted.filter(|(at, _)| pairs[*at].groups[0] == pairs[*at].groups[1]);
                has_several_members() && are_mostly_slow(within.collect())
            }
            _ => true,
        };
        is_singled_out.then_some(slow)
    }

    /// Takes parts in the order of how much they explain, and keeps those whose partners are good.
    fn find_suspects(&mut self) -> Vec<Suspect> {
        let relevant_pairs = self.relevant_pairs();
        let members = self.members(&relevant_pairs);
        let directions = [FaultDirection::Both, FaultDirection::Sending, FaultDirection::Receiving];
        let directions = &directions[..if self.series.is_directed { 3 } else { 1 }];
        let mut ranked = Vec::new();
        for (part, own) in &members {
            for direction in directions {
                let Some(slow) = self.slow_pairs_of(*part, *direction, own) else { continue };
                // A pair within a group is a member twice.
                let explained = slow.chunk_by(|a, b| a.0 == b.0).count();
                let all = own.iter().filter(|(_, side)| direction.covers(*side)).count();
                ranked.push((Reverse(explained), all - slow.len(), *part, *direction));
            }
        }
        // The most slow pairs first, then the fewest healthy ones, then the smallest part.
        ranked.sort_unstable();

        let mut candidates = Vec::new();
        for (.., part, direction) in ranked {
            if let Some(mut slow) = self.slow_pairs_of(part, direction, &members[&part]) {
                slow.dedup_by_key(|(at, _)| *at);
                slow.iter().for_each(|(at, _)| self.is_explained[*at] = true);
                candidates.push((part, direction, slow));
            }
        }
        if candidates.is_empty() {
            return Vec::new();
        }

        let mut pairs_of: HashMap<PairEnd, Vec<usize>> = HashMap::new();
        for at in relevant_pairs {
            for end in self.series.pairs[at].ends {
                pairs_of.entry(end).or_default().push(at);
            }
        }
        let healthy: Vec<usize> =
            (0..self.is_slow.len()).filter(|at| self.is_healthy(*at)).collect();
        let (mut suspects, mut rejected) = (Vec::new(), Vec::new());
        for (part, direction, slow) in candidates {
            match self.as_suspect(part, direction, &slow, &pairs_of, &healthy) {
                Some(suspect) => suspects.push(suspect),
                None => rejected.extend(slow),
            }
        }
        rejected.into_iter().for_each(|(at, _)| self.is_explained[at] = false);
        suspects
    }

    /// The part as a suspect, unless its partners are in doubt themselves.
    fn as_suspect(
        &self,
        part: HardwarePart,
        direction: FaultDirection,
        slow: &[PairSide],
        pairs_of: &HashMap<PairEnd, Vec<usize>>,
        healthy: &[usize],
    ) -> Option<Suspect> {
        let pairs = &self.series.pairs;
        // How many pairs of an end are healthy, and how many are slow for no known reason.
        let counts_of = |end: PairEnd| {
            let count = |is: fn(&Self, usize) -> bool| {
                pairs_of[&end].iter().filter(|at| is(self, **at)).count() as f64
            };
            (count(Self::is_healthy), count(Self::is_unexplained))
        };
        let is_in_doubt = |end: PairEnd| {
            let (healthy, unexplained) = counts_of(end);
            unexplained > MAX_UNEXPLAINED_SHARE * (healthy + unexplained)
        };
        let isolates_it = |(at, side): &&PairSide| match (part, pairs[*at].ends) {
            (HardwarePart::Link(..) | HardwarePart::Switch(..), ends) => {
                !ends.into_iter().any(is_in_doubt)
            }
            (_, ends) => counts_of(ends[1 - side]).0 > 0.0 && !is_in_doubt(ends[1 - side]),
        };
        let isolating_pairs: Vec<PairSide> = slow.iter().filter(isolates_it).copied().collect();
        if isolating_pairs.len() < 2 || healthy.is_empty() {
            return None;
        }
        let isolating_pairs = even_sample(&isolating_pairs);
        let spare = even_sample(healthy);
        let control = |(turn, (at, side)): (usize, &PairSide)| {
            let partners = pairs_of[&pairs[*at].ends[1 - side]].iter().copied();
            let alike = (partners.filter(|other| self.is_healthy(*other)))
                .min_by_key(|other| pairs[*other].class != pairs[*at].class);
            alike.unwrap_or(spare[turn % spare.len()])
        };
        Some(Suspect {
            part,
            direction,
            pairs: slow.iter().map(|(at, _)| *at).collect(),
            controls: isolating_pairs.iter().enumerate().map(control).collect(),
            isolating_pairs: isolating_pairs.iter().map(|(at, _)| *at).collect(),
            reference: None,
        })
    }

    /// The part to blame for a whole class of pairs, and the faster class that shows it.
    ///
    /// A rail is blamed if it is slower than the best comparable rail. The spine is blamed if pairs
    /// across host groups miss a limit that pairs within a group meet. Without a limit, a slower
    /// spine may be how the fabric was built.
    fn cause_of_slow_class(
        &self,
        class: &PathClass,
        limit_score: Option<f64>,
    ) -> Option<(HardwarePart, usize)> {
        let path = class.path;
        let meets_the_missed_limit = |other: &PathClass| {
            limit_score.is_some_and(|limit| class.typical < limit && other.typical >= limit)
        };
        let of_the_same_rate = self
            .series
            .classes
            .iter()
            .enumerate()
            .filter(|(_, other)| other.path.rate == path.rate);

        let rails = of_the_same_rate.clone().filter(|(_, other)| {
            other.path.rail().is_some() && other.path.crosses_groups == path.crosses_groups
        });
        if let Some(rail) = path.rail()
            && let Some((position, best)) =
                rails.max_by(|(_, a), (_, b)| a.typical.total_cmp(&b.typical))
            && (class.typical < best.typical - self.series.margin || meets_the_missed_limit(best))
        {
            return Some((HardwarePart::Rail(rail), position));
        }
        let mut within_groups = of_the_same_rate
            .filter(|(_, other)| other.path.rails == path.rails && !other.path.crosses_groups);
        let (position, _) = within_groups.find(|(_, other)| meets_the_missed_limit(other))?;
        Some((HardwarePart::Spine, position))
    }

    /// The rails, and the spine, whose pairs are all slow alike.
    fn slow_classes(&self) -> Vec<Suspect> {
        let PairSeries { pairs, classes, .. } = self.series;
        let mut members = vec![Vec::new(); classes.len()];
        for (at, pair) in pairs.iter().enumerate() {
            members[pair.class].push(at);
        }
        let mut suspects: Vec<Suspect> = Vec::new();
        for (class, own) in classes.iter().zip(&members) {
            let limit_score = own.iter().find_map(|at| pairs[*at].limit_score);
            let Some((part, best)) = self.cause_of_slow_class(class, limit_score) else { continue };
            let isolating_pairs =
                Vec::from_iter(own.iter().copied().filter(|at| !self.is_slow[*at]));
            let nodes: BTreeSet<u32> =
                isolating_pairs.iter().flat_map(|at| pairs[*at].ends.map(|end| end.node)).collect();
            let healthy = members[best].iter().copied().filter(|at| self.is_healthy(*at));
            let controls = even_sample(&Vec::from_iter(healthy));
            if nodes.len() < 3 || controls.is_empty() {
                continue;
            }
            match suspects.iter_mut().find(|other| other.part == part) {
                Some(same) => same.pairs.extend(isolating_pairs),
                None => suspects.push(Suspect {
                    part,
                    direction: FaultDirection::Both,
                    isolating_pairs: even_sample(&isolating_pairs),
                    pairs: isolating_pairs,
                    controls,
                    reference: Some(classes[best].typical),
                }),
            }
        }
        // What crosses from a slow rail to another is slow for the same reason.
        for (class, own) in
            classes.iter().zip(&members).filter(|(class, _)| class.path.rail().is_none())
        {
            let rails = class.path.rails.map(|rail| rail.map(HardwarePart::Rail));
            if let Some(suspect) = suspects.iter_mut().find(|own| rails.contains(&Some(own.part))) {
                suspect.pairs.extend(own.iter().filter(|at| pairs[**at].missed_limit));
            }
        }
        suspects
    }
}
