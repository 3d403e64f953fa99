//! Which nodes are paired, in what order, and which of the two sends.

use std::collections::HashSet;

use crate::catalog::placement::{Most, Pairs};

/// Up to this many nodes, the default is to test every pair.
const MAX_FULLY_PAIRED: usize = 128;
const DEFAULT_PARTNERS: u32 = 8;

/// How many partners each of `nodes` nodes gets, if that is not all the others.
pub fn sampled_partners(asked: Option<Most>, nodes: usize) -> Option<u32> {
    let count = match asked {
        Some(Most::Count(count)) => count,
        None if nodes > MAX_FULLY_PAIRED => DEFAULT_PARTNERS,
        None | Some(Most::All) => return None,
    };
    Some(count).filter(|count| (*count as usize) + 1 < nodes)
}

/// Pairs of nodes, lower first, in an order in which all pairs of N nodes fall into N-1 rounds, or
/// N if that is odd. `groups` has each node's host group. It stops soon after `max_pairs` pairs.
pub fn choose(
    groups: &[Option<usize>],
    which: Pairs,
    partners: Option<Most>,
    max_pairs: usize,
) -> Vec<[u32; 2]> {
    let group = |node: u32| groups[node as usize];
    let mut nodes: Vec<u32> = (0..groups.len() as u32).collect();
    match which {
        Pairs::Any => tournament(nodes, partners, max_pairs, |_| true),
        Pairs::AcrossGroups => {
            nodes.retain(|node| group(*node).is_some());
            tournament(nodes, partners, max_pairs, |[a, b]| group(a) != group(b))
        }
        Pairs::WithinGroups => {
            nodes.retain(|node| group(*node).is_some());
            nodes.sort_by_key(|node| group(*node));
            let mut pairs = Vec::new();
            for members in nodes.chunk_by(|a, b| group(*a) == group(*b)) {
                let room = max_pairs.saturating_sub(pairs.len());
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
    max_pairs: usize,
    may_pair: impl Fn([u32; 2]) -> bool,
) -> Vec<[u32; 2]> {
    let sample = sampled_partners(partners, nodes.len());
    if sample.is_some() {
        // Neighbours in a host list share racks and switches, which a sample must not follow.
        nodes.sort_by_key(|node| shuffle_key(*node));
    }
    let wanted = sample.unwrap_or(u32::MAX);
    // With an even number of nodes, the last stays out of the circle and meets the odd one out.
    let circle = nodes.len().saturating_sub(1) | 1;
    let (mut pairs, mut partner_counts) = (Vec::new(), vec![0; nodes.len()]);
    for round in 0..circle {
        if pairs.len() > max_pairs || partner_counts.iter().all(|count| *count >= wanted) {
            break;
        }
        let across = (1..=circle / 2)
            .map(|step| [(round + step) % circle, (round + circle - step) % circle]);
        let with_last_node = (circle < nodes.len()).then_some([round, circle]);
        for [a, b] in with_last_node.into_iter().chain(across) {
            let pair = [nodes[a].min(nodes[b]), nodes[a].max(nodes[b])];
            if partner_counts[a].min(partner_counts[b]) < wanted && may_pair(pair) {
                pairs.push(pair);
                partner_counts[a] += 1;
                partner_counts[b] += 1;
            }
        }
    }
    pairs
}

/// The finaliser of SplitMix64. Job ids follow from it, so it must never change.
fn shuffle_key(node: u32) -> u64 {
    let mut bits = u64::from(node).wrapping_add(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

/// Puts the sender of each pair first, so that each node sends as often as it receives, to within
/// one. A node with one partner meets it both ways, since a fault can be in one direction only.
pub fn direct(pairs: &mut Vec<[u32; 2]>, nodes: usize) {
    let mut pairs_of_node: Vec<Vec<usize>> = vec![Vec::new(); nodes];
    for (at, pair) in pairs.iter().enumerate().rev() {
        pair.iter().for_each(|node| pairs_of_node[*node as usize].push(at));
    }
    let degrees: Vec<usize> = pairs_of_node.iter().map(Vec::len).collect();
    let (mut undirected, mut is_done) = (degrees.clone(), vec![false; pairs.len()]);
    // Direct the pairs along Euler trails, which leave a node as often as they enter it. Trails
    // from nodes of odd degree go first, and end at other such nodes.
    for odd_only in [true, false] {
        for start in 0..nodes {
            if odd_only && undirected[start] % 2 == 0 {
                continue;
            }
            let mut here = start;
            while let Some(at) = pairs_of_node[here].pop() {
                if std::mem::replace(&mut is_done[at], true) {
                    continue;
                }
                if pairs[at][0] as usize != here {
                    pairs[at].reverse();
                }
                pairs[at].iter().for_each(|node| undirected[*node as usize] -= 1);
                here = pairs[at][1] as usize;
            }
        }
    }
    let with_one_partner =
        pairs.iter().filter(|pair| pair.iter().any(|node| degrees[*node as usize] == 1));
    let back: Vec<[u32; 2]> = with_one_partner.map(|[from, to]| [*to, *from]).collect();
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
            let may_pair = |a: usize, b: usize| a != b && match (which, groups[a], groups[b]) {
                (Pairs::Any, ..) => true,
                (_, Some(a), Some(b)) => (a == b) == (which == Pairs::WithinGroups),
                _ => false,
            };
            let mut pairs = choose(&groups, which, Some(Most::Count(wanted)), usize::MAX);
            direct(&mut pairs, groups.len());
            prop_assert_eq!(BTreeSet::from_iter(&pairs).len(), pairs.len());
            prop_assert!(pairs.iter().all(|[a, b]| may_pair(*a as usize, *b as usize)));
            for node in 0..groups.len() {
                let possible = (0..groups.len()).filter(|other| may_pair(node, *other)).count();
                let [sends, receives] =
                    [0, 1].map(|end| pairs.iter().filter(|pair| pair[end] == node as u32).count());
                prop_assert!(sends + receives >= possible.min(wanted as usize));
                prop_assert!(sends.abs_diff(receives) <= 1);
                prop_assert_eq!(sends.min(receives) > 0, possible > 0);
            }
        }
    }
}
