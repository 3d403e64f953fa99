//! Finding the signatures in the lines of a log.
//!
//! A signature has only the stable part of its line: file names, line numbers and the rest of the
//! wording change between releases. The first that applies to a line explains it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::circumstances::{self, Circumstance};
use super::signature::Signature;
use super::{network_causes, node_causes};

pub use node_causes::VERDICTS;

pub static CAUSES: LazyLock<Vec<Signature>> =
    LazyLock::new(|| [node_causes::CAUSES, network_causes::CAUSES].concat());

/// Each of `signatures` that a line matches, with the position of the first such line.
pub fn first_matches<'a>(
    signatures: &'a [Signature],
    lines: &[&str],
) -> Vec<(&'a Signature, usize)> {
    // Nearly all lines hold no signature's first text, and one search shows that.
    static ANY: LazyLock<Regex> = LazyLock::new(|| {
        let texts = CAUSES.iter().chain(VERDICTS).flat_map(|signature| signature.needs[0]);
        let texts: Vec<String> = texts.map(|text| regex::escape(text)).collect();
        Regex::new(&texts.join("|")).expect("the texts are escaped")
    });
    let mut firsts = vec![None; signatures.len()];
    for (at, line) in lines.iter().enumerate() {
        let lower = line.to_ascii_lowercase();
        if ANY.is_match(&lower) {
            for (signature, first) in signatures.iter().zip(&mut firsts) {
                *first = first.or_else(|| signature.matches(&lower).then_some(at));
            }
        }
    }
    signatures.iter().zip(firsts).filter_map(|(signature, at)| Some((signature, at?))).collect()
}

/// One signature for each code that `lines` show, with the position of its line. `known` is what
/// the caller knows beside the lines.
pub fn find<'a>(
    signatures: &'a [Signature],
    lines: &[&str],
    known: &[Circumstance],
) -> Vec<(&'a Signature, usize)> {
    let mut found = first_matches(signatures, lines);
    if found.is_empty() {
        return found;
    }
    let shown = lines.iter().flat_map(|line| circumstances::shown_by(line));
    let known: BTreeSet<Circumstance> = shown.chain(known.iter().copied()).collect();
    let (mut explained, mut codes) = (BTreeSet::new(), BTreeSet::new());
    found.retain(|(signature, at)| {
        signature.applies_in(&known) && explained.insert(*at) && codes.insert(signature.code)
    });
    found
}
