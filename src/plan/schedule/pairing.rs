//! Which nodes meet, in what order, and which of the two sends.

use std::collections::HashSet;

use crate::catalog::placement::{Most, Pairs};

/// The most nodes that all meet each other unless a plan says otherwise.
const MAX_FULLY_PAIRED: usize = 128;
const USUAL_SAMPLE: u32 = 8;

/// How many partners each of `nodes` nodes gets, if that is not all the others.
pub fn sampled_partners(asked: Option<Most>, nodes: usize) -> Option<u32> {
    let count = match asked {
        Some(Most::Count(count)) => count,
        None if nodes > MAX_FULLY_PAIRED => USUAL_SAMPLE,
        None | Some(Most::All) => return None,
    };
    Some(count).filter(|count| (*count as usize) + 1 < nodes)
}

/// Pairs of nodes, lower first, in an order in which all pairs of N nodes fall into N-1 rounds, or
/// N if that is odd. `groups` has each node's host group. It stops soon after `most` pairs.
pub fn choose(
    groups: &[Option<usize>],
    which: Pairs,
    partners: Option<Most>,
    most: usize,
) -> Vec<[u32; 2]> {
    let group = |node: u32| groups[node as usize];
    let mut nodes: Vec<u32> = (0..groups.len() as u32).collect();
    match which {
        Pairs::Any => tournament(nodes, partners, most, |_| true),
        Pairs::AcrossGroups => {
            nodes.retain(|node| group(*node).is_some());
            tournament(nodes, partners, most, |[a, b]| group(a) != group(b))
        }
        Pairs::WithinGroups => {
            nodes.retain(|node| group(*node).is_some());
            nodes.sort_by_key(|node| group(*node));
            let mut pairs = Vec::new();
            for members in nodes.chunk_by(|a, b| group(*a) == group(*b)) {
                let room = most.saturating_sub(pairs.len());
                pairs.extend(tournament(members.to_vec(), partners, room, |_| true));
            }
            pairs
        }
    }
}

/// The rounds of a round-robin tournament, by the circle method, until each node has its partners.
fn tournament(
    mut nodes: Vec<u32>,
    partners: Option<Most>,
    most: usize,
    may_meet: impl Fn([u32; 2]) -> bool,
) -> Vec<[u32; 2]> {
    let sample = sampled_partners(partners, nodes.len());
    if sample.is_some() {
        // Neighbours in a host list share racks and switches, which a sample must not follow.
        nodes.sort_by_key(|node| scatter(*node));
    }
    let wanted = sample.unwrap_or(u32::MAX);
    // With an even number of nodes, the last stays out of the circle and meets the odd one out.
    let circle = nodes.len().saturating_sub(1) | 1;
    let (mut pairs, mut met) = (Vec::new(), vec![0; nodes.len()]);
    for round in 0..circle {
        if pairs.len() > most || met.iter().all(|count| *count >= wanted) {
            break;
        }
        let across = (1..=circle / 2)
            .map(|step| [(round + step) % circle, (round + circle - step) % circle]);
        for [a, b] in (circle < nodes.len()).then_some([round, circle]).into_iter().chain(across) {
            let pair = [nodes[a].min(nodes[b]), nodes[a].max(nodes[b])];
            if met[a].min(met[b]) < wanted && may_meet(pair) {
                pairs.push(pair);
                met[a] += 1;
                met[b] += 1;
            }
        }
    }
    pairs
}

/// The finaliser of SplitMix64. Job ids follow from it, so it must never change.
fn scatter(node: u32) -> u64 {
    let mut bits = u64::from(node).wrapping_add(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

/// Puts the sender of each pair first, so that each node sends as often as it receives, to within
/// one. A node with one partner meets it both ways, since a fault can be in one direction only.
pub fn direct(pairs: &mut Vec<[u32; 2]>, nodes: usize) {
    let mut open: Vec<Vec<usize>> = vec![Vec::new(); nodes];
    for (at, pair) in pairs.iter().enumerate().rev() {
        pair.iter().for_each(|node| open[*node as usize].push(at));
    }
    let degrees: Vec<usize> = open.iter().map(Vec::len).collect();
    let (mut left, mut is_done) = (degrees.clone(), vec![false; pairs.len()]);
    // A walk leaves each node that it enters. Those from odd nodes go first, and end at odd nodes.
    for odd_only in [true, false] {
        for start in 0..nodes {
            if odd_only && left[start] % 2 == 0 {
                continue;
            }
            let mut here = start;
            while let Some(at) = open[here].pop() {
                if std::mem::replace(&mut is_done[at], true) {
                    continue;
                }
                if pairs[at][0] as usize != here {
                    pairs[at].reverse();
                }
                pairs[at].iter().for_each(|node| left[*node as usize] -= 1);
                here = pairs[at][1] as usize;
            }
        }
    }
    let lone = pairs.iter().filter(|pair| pair.iter().any(|node| degrees[*node as usize] == 1));
    let back: Vec<[u32; 2]> = lone.map(|[from, to]| [*to, *from]).collect();
    pairs.extend(back);
}

/// Adds the other direction of each pair, after them all so that the rounds stay full.
pub fn add_reversed(pairs: &mut Vec<[u32; 2]>) {
    let known: HashSet<[u32; 2]> = pairs.iter().copied().collect();
    let reversed = pairs.iter().map(|[from, to]| [*to, *from]);
    let missing: Vec<[u32; 2]> = reversed.filter(|pair| !known.contains(pair)).collect();
    pairs.extend(missing);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// The rounds that the pairs take if each starts as soon as its nodes are free.
    fn rounds(pairs: &[[u32; 2]], nodes: usize) -> usize {
        let mut free = vec![0; nodes];
        for [a, b] in pairs.iter().map(|pair| pair.map(|node| node as usize)) {
            free[a] = free[a].max(free[b]) + 1;
            free[b] = free[a];
        }
        free.into_iter().max().unwrap_or(0)
    }

    #[test]
    fn all_pairs_take_one_round_less_than_the_nodes_or_as_many_if_odd() {
        for nodes in 2..=MAX_FULLY_PAIRED {
            let pairs = choose(&vec![None; nodes], Pairs::Any, None, usize::MAX);
            let all = nodes * (nodes - 1) / 2;
            assert_eq!((pairs.len(), BTreeSet::from_iter(&pairs).len()), (all, all));
            assert_eq!(rounds(&pairs, nodes), nodes - 1 + nodes % 2);
        }
    }

    #[test]
    fn a_large_fleet_is_sampled_unless_told_otherwise() {
        let fleet = [None; 4096];
        let pairs = choose(&fleet, Pairs::Any, None, usize::MAX);
        assert_eq!((pairs.len(), rounds(&pairs, 4096)), (4096 * 4, 8));
        assert_eq!(choose(&fleet, Pairs::Any, Some(Most::All), 10_000).len(), 2048 * 5);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn every_node_gets_its_partners_and_both_sends_and_receives(
            groups in prop::collection::vec(prop::option::weighted(0.9, 0usize..4), 0..40),
            which in prop::sample::select(&[Pairs::Any, Pairs::WithinGroups, Pairs::AcrossGroups]),
            wanted in 1u32..12,
        ) {
            let may_meet = |a: usize, b: usize| a != b && match (which, groups[a], groups[b]) {
                (Pairs::Any, ..) => true,
                (_, Some(a), Some(b)) => (a == b) == (which == Pairs::WithinGroups),
                _ => false,
            };
            let mut pairs = choose(&groups, which, Some(Most::Count(wanted)), usize::MAX);
            direct(&mut pairs, groups.len());
            prop_assert_eq!(BTreeSet::from_iter(&pairs).len(), pairs.len());
            prop_assert!(pairs.iter().all(|[a, b]| may_meet(*a as usize, *b as usize)));
            for node in 0..groups.len() {
                let possible = (0..groups.len()).filter(|other| may_meet(node, *other)).count();
                let [sends, receives] =
                    [0, 1].map(|end| pairs.iter().filter(|pair| pair[end] == node as u32).count());
                prop_assert!(sends + receives >= possible.min(wanted as usize));
                prop_assert!(sends.abs_diff(receives) <= 1);
                prop_assert_eq!(sends.min(receives) > 0, possible > 0);
            }
        }
    }
}
