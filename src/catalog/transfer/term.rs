//! One memory or executor of a TransferBench line, like `G[1..3]` or `R1I0.2`, and what it picks.

use crate::model::Node;

/// A node of the job, with the NICs that the plan selects on it.
#[derive(Clone, Copy)]
pub struct TermMember<'a> {
    pub node: &'a Node,
    pub nics: &'a [u32],
}

/// `None` is `*`.
type Indices = Option<Vec<u32>>;

#[derive(Clone, Debug)]
pub struct Term {
    /// Absent without an `R`.
    pub ranks: Option<Indices>,
    pub letter: char,
    /// One for a device. A NIC has one for each end, or none if it is the nearest to the memory.
    indices: Vec<Indices>,
}

/// One of the devices that a term can stand for.
#[derive(Clone, Copy, Debug)]
pub struct IndexSelection {
    pub rank: u32,
    pub index: u32,
}

/// Why a line cannot run. A missing device is given as its rank, then its index.
#[derive(Debug, PartialEq)]
pub enum Absent {
    Rank(u32),
    Gpu(u32, u32),
    Numa(u32, u32),
    /// By its index, or any at all.
    Nic(u32, Option<u32>),
    /// No combination of this entry's wildcards can run.
    Reading(String),
    TooMany,
}

impl Term {
    /// The ranks that it names among `count`, or else `local`.
    pub fn ranks_among(&self, count: u32, local: u32) -> Result<Vec<u32>, Absent> {
        match &self.ranks {
            None => Ok(vec![local]),
            Some(ranks) => within(ranks, (0..count).collect(), Absent::Rank),
        }
    }

    /// Whether it is a bare `N`: the NIC nearest to the memory.
    pub fn follows_memory(&self) -> bool {
        self.indices.is_empty()
    }

    /// What its `at`-th index picks on `rank`: at least one.
    pub fn picks(
        &self,
        at: usize,
        rank: u32,
        member: TermMember,
    ) -> Result<Vec<IndexSelection>, Absent> {
        let (wanted, node) = (&self.indices[at], member.node);
        let indices = match self.letter {
            'C' | 'H' => {
                let present = node.numa_nodes.iter().map(|numa| numa.id).collect();
                within(wanted, present, |id| Absent::Numa(rank, id))
            }
            'I' if wanted.is_none() => {
                within(wanted, member.nics.to_vec(), |_| Absent::Nic(rank, None))
            }
            'I' => within(wanted, (0..node.nics.len() as u32).collect(), |nic| {
                Absent::Nic(rank, Some(nic))
            }),
            _ => {
                within(wanted, (0..node.gpus.len() as u32).collect(), |gpu| Absent::Gpu(rank, gpu))
            }
        };
        Ok(indices?.into_iter().map(|index| IndexSelection { rank, index }).collect())
    }

    /// Its rank and first index, where it has no wildcard. Without an `R`, it is on `local`.
    pub fn only_pick(&self, local: u32) -> Option<IndexSelection> {
        let only =
            |indices: &Indices| indices.as_ref().filter(|all| all.len() == 1).map(|all| all[0]);
        let index = self.indices.first().map_or(Some(0), only)?;
        Some(IndexSelection { rank: self.ranks.as_ref().map_or(Some(local), only)?, index })
    }
}

/// The `wanted` indices, which must all be `present`, or for `*` all that are. It is never empty.
fn within(
    wanted: &Indices,
    present: Vec<u32>,
    absent: impl Fn(u32) -> Absent,
) -> Result<Vec<u32>, Absent> {
    let Some(wanted) = wanted else {
        return if present.is_empty() { Err(absent(0)) } else { Ok(present) };
    };
    match wanted.iter().find(|index| !present.contains(index)) {
        Some(index) => Err(absent(*index)),
        None => Ok(wanted.clone()),
    }
}

fn memory_letter(letter: char) -> Result<(), String> {
    match letter {
        'C' | 'G' | 'H' | 'P' | 'M' | 'N' => Ok(()),
        'U' => {
            Err("memory `U` is AMD's uncached GPU memory; for unpinned host memory, write H".into())
        }
        'B' | 'D' | 'F' | 'K' => {
            Err(format!("memory `{letter}` exists only on AMD GPUs; use C, H, P, G, M or N"))
        }
        _ => Err(format!("unknown memory `{letter}`; use C, H, P, G, M or N")),
    }
}

/// The memories of `G0G[1..3]`, without any `N`, which means no memory.
pub fn memories(word: &str) -> Result<Vec<Term>, String> {
    let mut terms = Vec::new();
    for (ranks, letter, rest) in split(word)? {
        memory_letter(letter)?;
        if letter != 'N' || !rest.is_empty() {
            let indices = vec![single(rest, word)?];
            terms.extend((letter != 'N').then_some(Term { ranks, letter, indices }));
        }
    }
    // As in `R1G0G1`, a rank holds until the next.
    for at in 1..terms.len() {
        terms[at].ranks = terms[at].ranks.take().or_else(|| terms[at - 1].ranks.clone());
    }
    Ok(terms)
}

pub fn executor(word: &str) -> Result<Term, String> {
    let Ok([(ranks, letter, rest)]) = <[_; 1]>::try_from(split(word)?) else {
        return Err(format!("`{word}` must be one executor"));
    };
    let indices = match letter {
        'C' | 'G' | 'D' => vec![single(rest, word)?],
        'N' if rest.is_empty() => Vec::new(),
        'I' | 'N' => {
            let dot = rest.find(']').filter(|_| rest.starts_with('[')).map(|end| end + 1);
            let both = dot.or(rest.find('.')).map(|dot| rest.split_at(dot));
            let Some((from, Some(to))) = both.map(|(from, to)| (from, to.strip_prefix('.'))) else {
                return Err(format!("`{word}` needs an index for each end, like {letter}0.2"));
            };
            vec![single(from, word)?, single(to, word)?]
        }
        _ => {
            return Err(format!(
                "executor `{letter}` is unknown, or exists only on AMD GPUs; use C, G, D, I or N"
            ));
        }
    };
    Ok(Term { ranks, letter, indices })
}

fn malformed(word: &str) -> String {
    format!("`{word}` is not like G0, G*, G[0,2], G[1..3] or R1G0")
}

/// A letter, with the ranks before it and the text after it.
type Piece<'a> = (Option<Indices>, char, &'a str);

fn split(word: &str) -> Result<Vec<Piece<'_>>, String> {
    let letters = word.chars().filter(|c| c.is_alphabetic());
    let (mut parts, mut ranks) = (Vec::new(), None);
    for (letter, rest) in letters.zip(word.split(char::is_alphabetic).skip(1)) {
        match letter {
            'R' if ranks.is_none() => ranks = Some(single(rest, word)?),
            'R' => return Err(malformed(word)),
            _ => parts.push((ranks.take(), letter, rest)),
        }
    }
    if word.starts_with(char::is_alphabetic) && ranks.is_none() {
        Ok(parts)
    } else {
        Err(malformed(word))
    }
}

fn single(text: &str, word: &str) -> Result<Indices, String> {
    match text {
        "*" => Ok(None),
        _ if !text.starts_with('[') && text.contains('.') => {
            Err(format!("`{word}` picks an engine or XCC, which only AMD GPUs allow"))
        }
        _ => index_list(text).map(Some).ok_or_else(|| malformed(word)),
    }
}

fn index_list(text: &str) -> Option<Vec<u32>> {
    let Some(list) = text.strip_prefix('[') else { return Some(vec![text.parse().ok()?]) };
    let mut indices = Vec::new();
    for part in list.strip_suffix(']')?.split(',') {
        let (first, last) = part.split_once("..").unwrap_or((part, part));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= 1024 || indices.len() >= 1024 {
            return None;
        }
        indices.extend(first..=last);
    }
    Some(indices)
}
