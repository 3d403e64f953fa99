//! The device list that nccl-tests prints.

use super::failures::is_footer;
use super::patterns::pattern;

pub struct ListedRank<'a> {
    pub is_first: bool,
    pub pid: &'a str,
    pub host: &'a str,
    pub gpu_model: &'a str,
    /// The launcher put the host's name before the line, as pdsh does to keep hosts apart.
    is_labelled: bool,
}

pub fn listed_rank(line: &str) -> Option<ListedRank<'_>> {
    let listing = pattern!(
        r"# +Rank +([0-9]+) .*Pid +([0-9]+) on +([^ ]+) device +[0-9]+ (?:\[[^ ]*\])? *(.*)"
    );
    let found = line.contains(" device ").then(|| listing.captures(line))??;
    let (prefix, [rank, pid, host, gpu_model]) =
        (&line[..found.get_match().start()], found.extract().1);
    // Open MPI 5 tags the lines of every rank with the name of the first host.
    let is_labelled = prefix.contains(host) && !prefix.contains("<std");
    Some(ListedRank { is_first: rank == "0", pid, host, gpu_model, is_labelled })
}

/// The positions of the lines on which processes that ran side by side each call themselves rank 0.
/// That is what a launcher of the wrong MPI gives.
pub fn ran_apart(lines: &[&str]) -> Vec<usize> {
    let is_settings = |line: &&str| line.contains("# nThread");
    let firsts: Vec<(usize, ListedRank)> = (lines.iter().enumerate())
        .filter_map(|(at, line)| Some((at, listed_rank(line)?)))
        .filter(|(_, rank)| rank.is_first && !rank.is_labelled)
        .collect();
    let first_preamble = lines.iter().position(is_settings).unwrap_or(lines.len());
    let mut found = Vec::new();
    for group in firsts.chunk_by(|(a, _), (b, _)| !lines[*a..*b].iter().any(|line| is_footer(line)))
    {
        let [(start, first), .., (end, last)] = group else { continue };
        // Otherwise, these may be tests that died one after another.
        let share_a_preamble =
            first_preamble < *start && !lines[*start..*end].iter().any(is_settings);
        let rest = lines[*end..].iter().take_while(|line| !is_settings(line));
        let have_all_ended = rest.filter(|line| line.contains("Out of bounds values")).count() > 1;
        if (first.host, first.pid) != (last.host, last.pid) && (share_a_preamble || have_all_ended)
        {
            found.extend(group.iter().map(|(at, _)| *at));
        }
    }
    found
}
