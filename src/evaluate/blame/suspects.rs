//! The fewest parts that explain the slow pairs of a series.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::outcome::GROSS;
use super::part::{Part, Way, on_path};
use super::series::{End, Pair, Series};
use crate::model::stats::{highest_first, middle_item};

/// The share of a part's pairs that must be slow.
const MOSTLY: f64 = 0.8;
/// The share of a good end's pairs that may be slow without a known cause.
const SELDOM: f64 = 0.25;
/// How many pairs are offered for a trial.
const SAMPLES: usize = 6;

/// Pairs are given by their positions in the series.
pub struct Suspect {
    pub part: Part,
    pub way: Way,
    /// The slow pairs that it explains.
    pub pairs: Vec<usize>,
    /// Some of those, in which nothing else is in doubt.
    pub witnesses: Vec<usize>,
    /// Sound pairs without it, with the same partners where there are any.
    pub controls: Vec<usize>,
    /// What its pairs should score, if that is not what their own class does.
    pub reference: Option<f64>,
}

#[derive(Default)]
pub struct Analysis {
    pub suspects: Vec<Suspect>,
    /// The slow pairs that no suspect explains.
    pub leftover: Vec<usize>,
}

/// A pair, and the end of it that a part is at.
type Member = (usize, usize);

/// The pairs that are slow by one measure, and those that a suspect accounts for.
struct Sieve<'a> {
    series: &'a Series,
    is_slow: Vec<bool>,
    is_explained: Vec<bool>,
}

pub fn analyse(series: &Series) -> Analysis {
    let all = || series.pairs.iter();
    let mut sieve = Sieve {
        series,
        is_slow: all().map(|pair| series.lags(pair, GROSS)).collect(),
        is_explained: vec![false; series.pairs.len()],
    };
    // Gross faults come first, so that noise among the other pairs cannot hide them.
    let mut suspects = sieve.sift();
    sieve.is_slow = all().map(|pair| series.is_slow(pair)).collect();
    suspects.extend(sieve.sift());
    fold_into_nodes(series, &mut suspects);
    suspects.extend(sieve.slow_classes());
    let leftover = (0..series.pairs.len()).filter(|at| sieve.is_open(*at)).collect();
    Analysis { suspects, leftover }
}

/// Of a node that is just about grossly slow, noise makes some directions, NICs and paths seem so
/// and others not. Those that are no slower than the rest of their node are no faults of their own.
fn fold_into_nodes(series: &Series, suspects: &mut Vec<Suspect>) {
    let lag = |suspect: &Suspect| {
        let pairs = suspect.pairs.iter().map(|at| &series.pairs[*at]);
        middle_item(pairs.map(|pair| series.typical(pair) - pair.score), highest_first)
            .unwrap_or(f64::NAN)
    };
    for at in (0..suspects.len()).rev() {
        let own = &suspects[at];
        let is_same = |other: &Suspect| {
            other.part == own.part && (lag(own) - lag(other)).abs() < series.margin
        };
        if let Some(first) = suspects[..at].iter().position(is_same) {
            let Suspect { way, pairs, .. } = suspects.remove(at);
            suspects[first].pairs.extend(pairs);
            if suspects[first].way != way {
                suspects[first].way = Way::Both;
            }
        }
    }
    for at in (0..suspects.len()).rev() {
        let own = &suspects[at];
        let is_whole = |whole: &Suspect| {
            let Part::Node(node) = whole.part else { return false };
            let is_on_it = |at: &usize| series.pairs[*at].ends.iter().any(|end| end.node == node);
            matches!(own.part, Part::Nic(..) | Part::Link(..))
                && (whole.way == Way::Both || whole.way == own.way)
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
fn spread(all: &[usize]) -> Vec<usize> {
    let count = all.len().min(SAMPLES);
    (0..count).map(|at| all[at * all.len() / count]).collect()
}

impl Sieve<'_> {
    fn is_open(&self, pair: usize) -> bool {
        self.is_slow[pair] && !self.is_explained[pair]
    }

    fn is_sound(&self, pair: usize) -> bool {
        !self.is_slow[pair] && !self.is_explained[pair] && self.series.pairs[pair].score.is_finite()
    }

    /// The pairs that share a node or a host group with a slow one. No other bears on a suspect.
    fn concerned(&self) -> Vec<usize> {
        let pairs = || self.series.pairs.iter().enumerate();
        let open = || pairs().filter(|(at, _)| self.is_open(*at)).map(|(_, pair)| pair);
        let nodes: BTreeSet<u32> = open().flat_map(|pair| pair.ends.map(|end| end.node)).collect();
        let groups: BTreeSet<usize> = open().flat_map(|pair| pair.groups).flatten().collect();
        let is_concerned = |pair: &Pair| {
            pair.ends.iter().any(|end| nodes.contains(&end.node))
                || pair.groups.iter().flatten().any(|group| groups.contains(group))
        };
        pairs().filter(|(_, pair)| is_concerned(pair)).map(|(at, _)| at).collect()
    }

    /// The pairs of each part that has a slow one.
    fn members(&self, concerned: &[usize]) -> HashMap<Part, Vec<Member>> {
        let (mut members, pairs) = (HashMap::new(), &self.series.pairs);
        for at in concerned.iter().filter(|at| self.is_open(**at)) {
            on_path(self.series, &pairs[*at], |part, _| drop(members.insert(part, Vec::new())));
        }
        for at in concerned {
            on_path(self.series, &pairs[*at], |part, side| {
                members.entry(part).and_modify(|own| own.push((*at, side)));
            });
        }
        members
    }

    /// The slow pairs of `part` that are still open, if they single it out.
    fn charge(&self, part: Part, way: Way, members: &[Member]) -> Option<Vec<Member>> {
        let pairs = &self.series.pairs;
        let counted =
            members.iter().filter(|(at, side)| way.covers(*side) && !self.is_explained[*at]);
        let are_mostly_slow = |all: Vec<&Member>| {
            let slow = all.iter().filter(|(at, _)| self.is_slow[*at]).count();
            slow >= 2 && slow as f64 >= MOSTLY * all.len() as f64
        };
        if !are_mostly_slow(counted.clone().collect()) {
            return None;
        }
        let slow: Vec<Member> =
            counted.clone().filter(|(at, _)| self.is_slow[*at]).copied().collect();
        let varies = |end_of: &dyn Fn(&Member) -> End| {
            slow.iter().any(|member| end_of(member) != end_of(&slow[0]))
        };
        let node_at = |at: usize, side: usize| End { nic: None, ..pairs[at].ends[side] };
        let has_several_members = || varies(&|(at, side)| node_at(*at, *side));
        let is_singled_out = match part {
            Part::Node(_) => varies(&|(at, side)| node_at(*at, 1 - side)),
            Part::Nic(..) => varies(&|(at, side)| pairs[*at].ends[1 - side]),
            Part::Uplink(..) => has_several_members(),
            Part::Switch(..) => {
                let within = counted.filter(|(at, _)| pairs[*at].groups[0] == pairs[*at].groups[1]);
                has_several_members() && are_mostly_slow(within.collect())
            }
            _ => true,
        };
        is_singled_out.then_some(slow)
    }

    /// Takes parts in the order of how much they explain, and keeps those whose partners are good.
    fn sift(&mut self) -> Vec<Suspect> {
        let concerned = self.concerned();
        let members = self.members(&concerned);
        let ways = [Way::Both, Way::Sending, Way::Receiving];
        let ways = &ways[..if self.series.is_directed { 3 } else { 1 }];
        let mut ranked = Vec::new();
        for (part, own) in &members {
            for way in ways {
                let Some(slow) = self.charge(*part, *way, own) else { continue };
                // A pair within a group is a member twice.
                let explained = slow.chunk_by(|a, b| a.0 == b.0).count();
                let all = own.iter().filter(|(_, side)| way.covers(*side)).count();
                ranked.push((Reverse(explained), all - slow.len(), *part, *way));
            }
        }
        ranked.sort_unstable();

        let mut charged = Vec::new();
        for (.., part, way) in ranked {
            if let Some(mut slow) = self.charge(part, way, &members[&part]) {
                slow.dedup_by_key(|(at, _)| *at);
                slow.iter().for_each(|(at, _)| self.is_explained[*at] = true);
                charged.push((part, way, slow));
            }
        }
        if charged.is_empty() {
            return Vec::new();
        }

        let mut pairs_of: HashMap<End, Vec<usize>> = HashMap::new();
        for at in concerned {
            for end in self.series.pairs[at].ends {
                pairs_of.entry(end).or_default().push(at);
            }
        }
        let sound: Vec<usize> = (0..self.is_slow.len()).filter(|at| self.is_sound(*at)).collect();
        let (mut suspects, mut released) = (Vec::new(), Vec::new());
        for (part, way, slow) in charged {
            match self.try_out(part, way, &slow, &pairs_of, &sound) {
                Some(suspect) => suspects.push(suspect),
                None => released.extend(slow),
            }
        }
        released.into_iter().for_each(|(at, _)| self.is_explained[at] = false);
        suspects
    }

    /// The part as a suspect, unless its partners are in doubt themselves.
    fn try_out(
        &self,
        part: Part,
        way: Way,
        slow: &[Member],
        pairs_of: &HashMap<End, Vec<usize>>,
        sound: &[usize],
    ) -> Option<Suspect> {
        let pairs = &self.series.pairs;
        let record_of = |end: End| {
            let count = |is: fn(&Self, usize) -> bool| {
                pairs_of[&end].iter().filter(|at| is(self, **at)).count() as f64
            };
            (count(Self::is_sound), count(Self::is_open))
        };
        let is_in_doubt = |end: End| {
            let (sound, open) = record_of(end);
            open > SELDOM * (sound + open)
        };
        let is_witness = |(at, side): &&Member| match (part, pairs[*at].ends) {
            (Part::Link(..) | Part::Switch(..), ends) => !ends.into_iter().any(is_in_doubt),
            (_, ends) => record_of(ends[1 - side]).0 > 0.0 && !is_in_doubt(ends[1 - side]),
        };
        let witnesses: Vec<Member> = slow.iter().filter(is_witness).copied().collect();
        if witnesses.len() < 2 || sound.is_empty() {
            return None;
        }
        let positions: Vec<usize> = (0..witnesses.len()).collect();
        let witnesses: Vec<Member> = spread(&positions).iter().map(|at| witnesses[*at]).collect();
        let spare = spread(sound);
        let control = |(turn, (at, side)): (usize, &Member)| {
            let partners = pairs_of[&pairs[*at].ends[1 - side]].iter().copied();
            let alike = (partners.filter(|other| self.is_sound(*other)))
                .min_by_key(|other| pairs[*other].class != pairs[*at].class);
            alike.unwrap_or(spare[turn % spare.len()])
        };
        Some(Suspect {
            part,
            way,
            pairs: slow.iter().map(|(at, _)| *at).collect(),
            controls: witnesses.iter().enumerate().map(control).collect(),
            witnesses: witnesses.iter().map(|(at, _)| *at).collect(),
            reference: None,
        })
    }

    /// Rails that are behind the best of their like, and paths across groups that miss a limit
    /// that those within groups hold. Without a limit, that may well be how the fabric was built.
    fn slow_classes(&self) -> Vec<Suspect> {
        let Series { pairs, classes, margin, .. } = self.series;
        let mut members = vec![Vec::new(); classes.len()];
        pairs.iter().enumerate().for_each(|(at, pair)| members[pair.class].push(at));
        let typical = |class: usize| classes[class].typical;
        let rail = |class: usize| {
            let [a, b] = classes[class].path.rails;
            a.filter(|_| a == b)
        };
        let mut suspects: Vec<Suspect> = Vec::new();
        for (class, own) in members.iter().enumerate() {
            let path = classes[class].path;
            let bar = own.iter().find_map(|at| pairs[*at].bar);
            let holds_what_it_misses = |other: &usize| {
                bar.is_some_and(|bar| typical(class) < bar && typical(*other) >= bar)
            };
            let others = (0..classes.len()).filter(|other| classes[*other].path.rate == path.rate);
            let is_across = |other: &usize| classes[*other].path.crosses_groups;
            let best_rail = (others.clone())
                .filter(|other| rail(*other).is_some() && is_across(other) == path.crosses_groups)
                .max_by(|a, b| typical(*a).total_cmp(&typical(*b)))
                .filter(|best| {
                    typical(class) < typical(*best) - margin || holds_what_it_misses(best)
                });
            let within = others
                .filter(|other| classes[*other].path.rails == path.rails && !is_across(other))
                .find(holds_what_it_misses);
            let (part, best) = match (rail(class).zip(best_rail), within) {
                (Some((rail, best)), _) => (Part::Rail(rail), best),
                (None, Some(within)) => (Part::Spine, within),
                (None, None) => continue,
            };
            let clear = |all: &[usize], is: &dyn Fn(usize) -> bool| {
                all.iter().copied().filter(|at| is(*at)).collect::<Vec<_>>()
            };
            let witnesses = clear(own, &|at| !self.is_slow[at]);
            let nodes: BTreeSet<u32> =
                witnesses.iter().flat_map(|at| pairs[*at].ends.map(|end| end.node)).collect();
            let controls = spread(&clear(&members[best], &|at| self.is_sound(at)));
            if nodes.len() < 3 || controls.is_empty() {
                continue;
            }
            match suspects.iter_mut().find(|other| other.part == part) {
                Some(same) => same.pairs.extend(witnesses),
                None => suspects.push(Suspect {
                    part,
                    way: Way::Both,
                    witnesses: spread(&witnesses),
                    pairs: witnesses,
                    controls,
                    reference: Some(typical(best)),
                }),
            }
        }
        // What crosses from a slow rail to another is slow for the same reason.
        for (class, own) in members.iter().enumerate().filter(|(class, _)| rail(*class).is_none()) {
            let rails = classes[class].path.rails.map(|rail| rail.map(Part::Rail));
            if let Some(suspect) = suspects.iter_mut().find(|own| rails.contains(&Some(own.part))) {
                suspect.pairs.extend(own.iter().filter(|at| pairs[**at].has_missed));
            }
        }
        suspects
    }
}
