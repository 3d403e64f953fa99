//! TransferBench's line syntax: `2 8 (C0->D0->G0) (G1->G1->G2)`.

use super::form::{Executor, MAX_ENDS, Memory, Ranks, Transfer};
use super::term::{self, Absent, IndexSelection, Term, TermMember};
use crate::model::Bytes;

/// The most transfers that run at once, after wildcards.
pub const MAX_TRANSFERS: usize = 256;
const MAX_UNITS: u32 = 65_535;
/// The most combinations of one entry's wildcards, whether they can run or not.
const MAX_COMBINATIONS: usize = 1 << 16;

/// One line, before its wildcards are expanded for a machine.
#[derive(Clone, Debug)]
pub struct Spec {
    /// The line with single spaces and its brackets in place, which job ids hold.
    pub text: String,
    entries: Vec<SpecEntry>,
}

#[derive(Clone, Debug)]
struct SpecEntry {
    path: String,
    sources: Vec<Term>,
    executor: Term,
    destinations: Vec<Term>,
    units: u32,
    /// Zero takes the job's `size`.
    bytes: u64,
}

impl Spec {
    pub fn parse(line: &str) -> Result<Self, String> {
        let plain = line.split('#').next().unwrap_or(line).to_uppercase();
        let plain = plain.replace("->", " ").replace(['(', ')', '→'], " ").replace(", ", ",");
        let words: Vec<&str> = plain.split_whitespace().collect();
        let count: i32 =
            (words.first().and_then(|word| word.parse().ok()).filter(|count| *count != 0))
                .ok_or("a line begins with its number of transfers, like `1 8 (C0->D0->G0)`")?;
        let (head, width) = if count > 0 { (2, 3) } else { (1, 5) };
        let wanted = head + width * count.unsigned_abs() as usize;
        if words.len() != wanted {
            let form = match count > 0 {
                true => "a number of sub-executors, then (SRC->EXE->DST) for each",
                false => "(SRC->EXE->DST SUB-EXECUTORS BYTES) for each",
            };
            return Err(format!(
                "{} transfers take {wanted} fields, but the line has {}: after the count comes {form}",
                count.unsigned_abs(),
                words.len()
            ));
        }
        let mut text = words[..head].join(" ");
        let mut entries = Vec::new();
        for fields in words[head..].chunks(width) {
            let (units, bytes) = if count > 0 { (words[1], "0") } else { (fields[3], fields[4]) };
            entries.push(SpecEntry::parse(&fields[..3], units, bytes)?);
            let extra: String = fields[3..].iter().map(|field| format!(" {field}")).collect();
            text += &format!(" ({}{extra})", fields[..3].join("->"));
        }
        Ok(Self { text, entries })
    }

    /// The highest rank that it names, if it names any. `R*` counts as the highest of all.
    pub fn last_rank(&self) -> Option<u32> {
        let named =
            self.entries.iter().flat_map(SpecEntry::terms).filter_map(|term| term.ranks.as_ref());
        named.flat_map(|ranks| ranks.clone().unwrap_or(vec![u32::MAX])).max()
    }

    /// Every transfer of the line among `members`. Wildcards give each combination that can run.
    /// As in TransferBench, the terms of an entry that name no rank are on each rank in turn,
    /// but for a bare `N`, which is on the source's.
    pub fn expand(&self, members: &[TermMember], size: u64) -> Result<Vec<Transfer>, Absent> {
        let mut transfers = Vec::new();
        for entry in &self.entries {
            let is_placed = entry.terms().all(|term| term.ranks.is_some() || term.follows_memory());
            let before = transfers.len();
            let local_ranks = if is_placed { 1 } else { members.len() as u32 };
            for local in 0..local_ranks {
                entry.expand(members, local, size, &mut transfers)?;
            }
            if transfers.len() == before {
                return Err(Absent::Reading(entry.path.clone()));
            }
        }
        Ok(transfers)
    }
}

impl SpecEntry {
    fn parse(path: &[&str], units: &str, bytes: &str) -> Result<Self, String> {
        let ends = |word: &str| match term::memories(word)? {
            ends if ends.len() > MAX_ENDS => {
                Err(format!("`{word}` has more than {MAX_ENDS} memories"))
            }
            ends => Ok(ends),
        };
        let entry = Self {
            path: path.join("->"),
            executor: term::executor(path[1])?,
            sources: ends(path[0])?,
            destinations: ends(path[2])?,
            units: (units.parse().ok().filter(|units| *units <= MAX_UNITS)).ok_or_else(|| {
                format!("`{units}` is not a number of sub-executors up to {MAX_UNITS}")
            })?,
            bytes: bytes.replace("IB", "iB").parse::<Bytes>()?.0,
        };
        if !entry.bytes.is_multiple_of(4) {
            return Err(format!("`{bytes}` is not a multiple of 4 bytes"));
        }
        // With a wildcard, one shared index and rank show whether any combination could run.
        let placed = entry.terms().filter(|term| term.ranks.is_some());
        let local =
            placed.filter_map(|term| term.only_pick(0)).map(|pick| pick.rank).min().unwrap_or(0);
        let picked: Option<Vec<IndexSelection>> =
            entry.terms().map(|term| term.only_pick(local)).collect();
        let picked = picked
            .unwrap_or_else(|| vec![IndexSelection { rank: 0, index: 0 }; entry.terms().count()]);
        match entry.to_transfer(&picked, 0, |_| None) {
            Err(reason) => Err(format!("`{}` cannot run: {reason}", entry.path)),
            Ok(_) => Ok(entry),
        }
    }

    fn terms(&self) -> impl Iterator<Item = &Term> {
        self.sources.iter().chain([&self.executor]).chain(&self.destinations)
    }

    /// Adds the transfers that have the terms without a rank on `local`.
    fn expand(
        &self,
        members: &[TermMember],
        local: u32,
        size: u64,
        transfers: &mut Vec<Transfer>,
    ) -> Result<(), Absent> {
        let mut choices: Vec<Vec<IndexSelection>> = Vec::new();
        for term in self.terms() {
            let mut picks = Vec::new();
            for rank in term.ranks_among(members.len() as u32, local)? {
                match term.letter {
                    // A NIC's indices belong to the ranks of the memories, so they come later.
                    'I' | 'N' => picks.push(IndexSelection { rank, index: 0 }),
                    _ => picks.extend(term.picks(0, rank, members[rank as usize])?),
                }
            }
            choices.push(picks);
        }
        let combinations = choices.iter().try_fold(1usize, |all, some| all.checked_mul(some.len()));
        let combinations = combinations.filter(|count| *count <= MAX_COMBINATIONS);
        let numa_of =
            |gpu: IndexSelection| members[gpu.rank as usize].node.gpus[gpu.index as usize].numa;
        for mut number in 0..combinations.ok_or(Absent::TooMany)? {
            let mut picked = Vec::new();
            for picks in choices.iter().rev() {
                picked.insert(0, picks[number % picks.len()]);
                number /= picks.len();
            }
            match self.to_transfer(&picked, size, numa_of) {
                Ok(transfer @ Transfer { executor: Executor::Nic(_), .. }) => {
                    let [from, to] = [0, 1].map(|end| self.nics(end, &transfer, members));
                    let (from, to) = (from?, to?);
                    let pairs = from.iter().flat_map(|from| to.iter().map(|to| [*from, *to]));
                    transfers.extend(pairs.map(|nics| Transfer {
                        executor: Executor::Nic(nics),
                        ..transfer.clone()
                    }));
                }
                other => transfers.extend(other),
            }
            if transfers.len() > MAX_TRANSFERS {
                return Err(Absent::TooMany);
            }
        }
        Ok(())
    }

    /// The NICs at the source (`end` 0) or the destination (1) of `transfer`.
    fn nics(
        &self,
        end: usize,
        transfer: &Transfer,
        members: &[TermMember],
    ) -> Result<Vec<u32>, Absent> {
        let (rank, memory) = match end {
            0 => (transfer.ranks.source, transfer.sources[0]),
            _ => (transfer.ranks.destination, transfer.destinations[0]),
        };
        let member @ TermMember { node, nics } = members[rank as usize];
        let nearest = |memory: Memory| {
            let found = match memory {
                Memory::Gpu(gpu) | Memory::Managed(gpu) => node.nearest_nic(gpu, nics),
                Memory::Pinned(numa) | Memory::Pageable(numa) => {
                    (nics.iter().copied()).min_by_key(|nic| {
                        (node.nics[*nic as usize].numa != numa, !node.nics[*nic as usize].active)
                    })
                }
            };
            found.ok_or(Absent::Nic(rank, None))
        };
        if self.executor.follows_memory() {
            return Ok(vec![nearest(memory)?]);
        }
        let nic = |pick: IndexSelection| match self.executor.letter {
            'N' => nearest(Memory::Gpu(pick.index)),
            _ => Ok(pick.index),
        };
        self.executor.picks(end, rank, member)?.into_iter().map(nic).collect()
    }

    /// The transfer with one pick for each of `terms`, or why no machine can run it.
    fn to_transfer(
        &self,
        picked: &[IndexSelection],
        size: u64,
        numa_of: impl Fn(IndexSelection) -> Option<u32>,
    ) -> Result<Transfer, &'static str> {
        let memory = |(term, pick): (&Term, &IndexSelection)| match term.letter {
            'C' => Memory::Pinned(Some(pick.index)),
            'P' => Memory::Pinned(numa_of(*pick)),
            'H' => Memory::Pageable(Some(pick.index)),
            'M' => Memory::Managed(pick.index),
            _ => Memory::Gpu(pick.index),
        };
        let (before, rest) = picked.split_at(self.sources.len());
        let (IndexSelection { mut rank, index }, after) = (rest[0], &rest[1..]);
        if self.executor.ranks.is_none()
            && self.executor.follows_memory()
            && let Some(source) = before.first()
        {
            rank = source.rank;
        }
        // If any end is on another rank, use that rank, so that `why_impossible` sees it.
        let rank_of = |ends: &[IndexSelection]| {
            ends.iter().map(|end| end.rank).find(|own| *own != rank).unwrap_or(rank)
        };
        let transfer = Transfer {
            sources: self.sources.iter().zip(before).map(memory).collect(),
            executor: match self.executor.letter {
                'C' => Executor::Cpu(index),
                'D' => Executor::CopyEngine(index),
                'I' | 'N' => Executor::Nic([0, 0]),
                _ => Executor::Kernel(index),
            },
            destinations: self.destinations.iter().zip(after).map(memory).collect(),
            ranks: Ranks { source: rank_of(before), executor: rank, destination: rank_of(after) },
            units: self.units,
            bytes: if self.bytes == 0 { size } else { self.bytes },
        };
        transfer.why_impossible().map_or(Ok(transfer), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Inventory;
    use proptest::prelude::*;

    fn on_nodes(count: usize, spec: &Spec) -> Result<Vec<Transfer>, Absent> {
        let node = &Inventory::sample(1, 4).nodes[0];
        spec.expand(&vec![TermMember { node, nics: &[0, 1, 2, 3] }; count], 1024)
    }

    fn expand(line: &str) -> Result<Vec<String>, Absent> {
        Ok(on_nodes(1, &Spec::parse(line).unwrap())?.iter().map(Transfer::to_string).collect())
    }

    fn paths(nodes: usize, path: &str) -> Result<Vec<String>, Absent> {
        let spec = Spec::parse(&format!("1 2 {path}")).unwrap();
        Ok(on_nodes(nodes, &spec)?.iter().map(Transfer::path).collect())
    }

    #[test]
    fn a_nic_goes_by_index_by_gpu_or_by_memory() {
        assert_eq!(paths(1, "G0 I0.2 G1").unwrap(), ["G0->I0.2->G1"]);
        assert_eq!(paths(1, "C0 N3.1 C0").unwrap(), ["C0->I3.1->C0"]);
        assert_eq!(paths(1, "C1 N G1").unwrap(), ["C1->I2.1->G1"]);
        assert_eq!(paths(1, "C0 I[0..1].[2,3] C0").unwrap().len(), 4);
        assert_eq!(paths(1, "C0 I*.0 C0").unwrap().len(), 4);
        assert_eq!(paths(1, "C0 I0.4 C0"), Err(Absent::Nic(0, Some(4))));
    }

    #[test]
    fn terms_without_a_rank_are_on_each_rank_in_turn() {
        assert_eq!(paths(2, "R0G0 R1N R1G3").unwrap(), ["R0G0->R1I0.3->R1G3"]);
        assert_eq!(paths(2, "R0G0 N R1G3").unwrap(), ["R0G0->R0I0.3->R1G3"]);
        assert_eq!(paths(3, "R2G0 N R1G3").unwrap(), ["R2G0->R2I0.3->R1G3"]);
        assert_eq!(paths(2, "G0 G0 G1").unwrap(), ["G0->G0->G1", "R1G0->R1G0->R1G1"]);
        assert_eq!(paths(2, "G0 N R1G0").unwrap(), ["R0G0->R0I0.0->R1G0", "R1G0->R1I0.0->R1G0"]);
        assert_eq!(paths(2, "R1G0G1 G0 N").unwrap(), ["R1G0G1->R1G0->R1N0"]);
        assert_eq!(paths(3, "G0 N R*G0").unwrap().len(), 9);
        assert_eq!(paths(2, "R0G0 R0N R2G0"), Err(Absent::Rank(2)));
        assert_eq!(paths(4096, "G0 N R*G0"), Err(Absent::TooMany));
    }

    #[test]
    fn reads_both_forms_with_or_without_brackets() {
        assert_eq!(
            expand("2 4 G0->G0->G1 g1 g1 g0").unwrap(),
            ["G0->G0->G1 4 1024", "G1->G1->G0 4 1024"]
        );
        assert_eq!(
            expand("-2 (P3 D3 G3 4 1M) (N0->G1->G0G1 2 0) # note").unwrap(),
            ["C1->D3->G3 4 1048576", "N0->G1->G0G1 2 1024"]
        );
        assert_eq!(Spec::parse(" 1  8 c0 d0 g0").unwrap().text, "1 8 (C0->D0->G0)");
    }

    #[test]
    fn wildcards_give_each_combination_that_can_run() {
        assert_eq!(
            expand("1 1 (G0->G0->G[1..2])").unwrap(),
            ["G0->G0->G1 1 1024", "G0->G0->G2 1 1024"]
        );
        assert_eq!(expand("1 1 (C0->D*->G*)").unwrap().len(), 4);
        assert_eq!(expand("1 1 (C*->C[0, 1]->N)").unwrap().len(), 4);
        assert_eq!(
            expand("2 1 (G0->D[2,3]->G1) (G0->G0->G1)"),
            Err(Absent::Reading("G0->D[2,3]->G1".into()))
        );
        assert_eq!(expand("1 1 (G0->G0->G4)"), Err(Absent::Gpu(0, 4)));
        assert_eq!(expand("1 1 (G*G*G*->G*->G*G*)"), Err(Absent::TooMany));
    }

    #[test]
    fn errors_name_the_cause() {
        for (line, cause) in [
            ("1 4 (F0->G0->G1)", "only on AMD"),
            ("1 4 (G0->G0.1->G1)", "only AMD"),
            ("2 4 (G0->G0->G1)", "take 8 fields"),
            ("1 4 (G0G1->D0->G1)", "one source"),
            ("1 4 (G0->C0->C0)", "cannot address"),
            ("1 4 (G0->I0->G1)", "each end"),
            ("1 4 (M0->N->G1)", "managed"),
            ("1 4 (R0G0->R0D0->R1G0)", "only a NIC"),
            ("1 4 (R0G0->R2N->R1G0)", "no third"),
            ("1 4 (G0R1->G0->G0)", "is not like"),
            ("-1 (G0->G0->G1 4 6)", "multiple of 4"),
            ("1 4 (N0->G0->N0)", "neither"),
        ] {
            assert!(Spec::parse(line).unwrap_err().contains(cause), "{line}");
        }
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn what_expands_reads_back(line in r"1 [0-9] (R[01*])?([CGHPMN][0-4*]){1,2}->(R[01])?([CGD][0-3*]|N|[IN][0-4*]\.[0-3])->(R[0-2])?([CGHPMN]([0-3]|\[1..2\])){1,2}") {
            for transfer in Spec::parse(&line).iter().flat_map(|spec| on_nodes(2, spec)).flatten() {
                prop_assert_eq!(transfer.to_string().parse(), Ok(transfer));
            }
        }

        #[test]
        fn a_parsed_line_keeps_its_text(line in r"-?[12] [0-9CGDNIR*é\[\].,() >-]{0,24}") {
            if let Ok(spec) = Spec::parse(&line) {
                prop_assert_eq!(Spec::parse(&spec.text).unwrap().text, spec.text);
            }
        }
    }
}
