//! Joins the changes of single series into changes of hosts: first by run, then by common part.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::collect::{FigureSource, SeriesPoint};
use super::output::{ChangeShape, ChangeState, ChangedFigure, HistoryChange, HostPart};
use super::series::{JobSeries, SeriesTable};
use super::trend::SeriesChange;
use crate::model::stats::middle_item;
use crate::model::{Text, hostlist};

/// A step joins others at a run where it is at least 1% as likely as at its own best run.
const MIN_LOG_LIKELIHOOD: f64 = -4.6;
/// Hosts whose shifts are within this factor of each other have one change between them.
const MAX_SHIFT_RATIO: f64 = 2.0;

/// A change in one series.
#[derive(Clone)]
pub struct ChangeMember<'a> {
    table: &'a SeriesTable,
    series: &'a JobSeries,
    change: &'a SeriesChange,
    /// The index of the first figure after the change, once the other members have had their say.
    index: usize,
}

impl<'a> ChangeMember<'a> {
    pub fn new(table: &'a SeriesTable, series: &'a JobSeries, change: &'a SeriesChange) -> Self {
        Self { table, series, change, index: change.range.start }
    }

    pub fn before(&self) -> SeriesPoint {
        self.series.figures[self.index - 1]
    }

    pub fn first(&self) -> SeriesPoint {
        self.series.figures[self.index]
    }

    /// The first figure that shows the whole change.
    pub fn after(&self) -> SeriesPoint {
        match self.change.shape {
            ChangeShape::Step => self.first(),
            ChangeShape::Drift => self.series.figures[self.change.range.end - 1],
        }
    }

    pub fn state(&self) -> ChangeState {
        self.change.state
    }

    pub fn source(&self) -> &'a FigureSource {
        self.table.source(self.first())
    }

    fn size(&self) -> f64 {
        self.change.shift().abs()
    }

    /// Each run just before which the step may have come, with its index and log-likelihood there.
    /// If the job missed some runs, it may have come before any of them.
    fn possible_runs(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        let figures = &self.series.figures;
        self.change.positions.iter().flat_map(move |&(index, likelihood)| {
            let runs = figures[index - 1].run as usize + 1..=figures[index].run as usize;
            runs.map(move |run| (run, index, likelihood))
        })
    }
}

/// The members of one change, and the parts that they have in common.
pub struct ChangeGroup<'a> {
    pub members: Vec<ChangeMember<'a>>,
    pub parts: Vec<HostPart>,
}

/// The groups, in the order of their runs.
pub fn group(members: Vec<ChangeMember>) -> Vec<ChangeGroup> {
    let mut by_kind: BTreeMap<(bool, bool), Vec<ChangeMember>> = BTreeMap::new();
    for member in members {
        let is_step = member.change.shape == ChangeShape::Step;
        by_kind.entry((is_step, member.change.is_loss)).or_default().push(member);
    }
    let mut groups = Vec::new();
    for ((is_step, _), members) in by_kind {
        let at_one_time = if is_step { steps_by_run(members) } else { drifts_by_overlap(members) };
        groups.extend(at_one_time.into_iter().flat_map(by_common_part));
    }
    groups.sort_by_cached_key(|group| (group.first_run(), group.state(), group.parts.clone()));
    groups
}

/// Noise can put the same step a run earlier in one job than in another. The run that explains
/// the most steps takes all those that may have come there, and so on with the rest.
fn steps_by_run(mut steps: Vec<ChangeMember>) -> Vec<Vec<ChangeMember>> {
    let mut sets = Vec::new();
    while let Some(first) = steps.first() {
        let mut scores = vec![0.0; first.table.runs.len()];
        for step in &steps {
            let total: f64 = step.change.positions.iter().map(|(_, own)| own.exp()).sum();
            for (run, _, likelihood) in step.possible_runs() {
                if likelihood >= MIN_LOG_LIKELIHOOD {
                    scores[run] += likelihood.exp() / total;
                }
            }
        }
        let best = (0..scores.len()).max_by(|a, b| f64::total_cmp(&scores[*a], &scores[*b]));
        let move_to_best = |step: &mut ChangeMember| {
            let found = step
                .possible_runs()
                .find(|(run, _, own)| Some(*run) == best && *own >= MIN_LOG_LIKELIHOOD);
            step.index = found.map_or(step.index, |(_, index, _)| index);
            found.is_some()
        };
        sets.push(steps.extract_if(.., move_to_best).collect());
    }
    sets
}

/// Sets of drifts that were all under way in one run.
fn drifts_by_overlap(mut drifts: Vec<ChangeMember>) -> Vec<Vec<ChangeMember>> {
    let mut sets = Vec::new();
    while let Some(end) = drifts.iter().map(|drift| drift.after().run).min() {
        sets.push(drifts.extract_if(.., |drift| drift.first().run <= end).collect());
    }
    sets
}

/// One slow host slows its pairs with all the others, so it is in more changed jobs than any of
/// its partners. Each job is put down to those of its hosts that stand out in this way.
fn by_common_part(members: Vec<ChangeMember>) -> Vec<ChangeGroup> {
    fn hosts_of<'a>(member: &ChangeMember<'a>) -> BTreeSet<&'a Text> {
        member.source().location.parts.iter().map(|part| &part.host).collect()
    }
    let mut counts: HashMap<&Text, usize> = HashMap::new();
    // A job on the whole cluster says nothing about any one host.
    let names_its_hosts = |member: &&ChangeMember| !member.source().job.place().parts().is_empty();
    for host in members.iter().filter(names_its_hosts).flat_map(hosts_of) {
        *counts.entry(host).or_default() += 1;
    }
    let mut by_hosts: BTreeMap<BTreeSet<&Text>, Vec<ChangeMember>> = BTreeMap::new();
    for member in members {
        let mut hosts = hosts_of(&member);
        let count = |host: &&Text| counts.get(host).copied().unwrap_or(0);
        let most = hosts.iter().map(count).max().unwrap_or(0);
        hosts.retain(|host| most == 0 || 2 * count(host) > most);
        by_hosts.entry(hosts).or_default().push(member);
    }

    // Each set of similar groups, after what the first of them is like.
    let mut sets: Vec<(GroupOutline, BTreeSet<&Text>, Vec<ChangeMember>)> = Vec::new();
    for (hosts, members) in by_hosts {
        let outline = GroupOutline::of(&members);
        match sets.iter_mut().find(|(first, ..)| first.is_like(&outline)) {
            Some((_, all_hosts, all_members)) => {
                all_hosts.extend(hosts);
                all_members.extend(members);
            }
            None => sets.push((outline, hosts, members)),
        }
    }
    let to_group = |(_, hosts, members): (_, BTreeSet<&Text>, Vec<_>)| ChangeGroup {
        parts: common_parts(&hosts, &members),
        members,
    };
    sets.into_iter().map(to_group).collect()
}

/// What decides whether the changes on two hosts are one.
struct GroupOutline<'a> {
    state: ChangeState,
    size: f64,
    suites: BTreeSet<&'a str>,
}

impl<'a> GroupOutline<'a> {
    fn of(members: &[ChangeMember<'a>]) -> Self {
        let typical = typical_member(members);
        let suites = members.iter().map(|member| member.source().job.suite()).collect();
        Self { state: typical.state(), size: typical.size(), suites }
    }

    fn is_like(&self, other: &Self) -> bool {
        self.state == other.state
            && self.size.max(other.size) <= MAX_SHIFT_RATIO * self.size.min(other.size)
            && !self.suites.is_disjoint(&other.suites)
    }
}

/// The member with the median shift, among those in the most serious state.
fn typical_member<'a, 'b>(members: &'b [ChangeMember<'a>]) -> &'b ChangeMember<'a> {
    let state = members.iter().map(ChangeMember::state).min();
    let serious = members.iter().filter(|member| Some(member.state()) == state);
    middle_item(serious, |a, b| b.size().total_cmp(&a.size())).expect("a group has a member")
}

/// For each host, the devices that are in all its changed jobs, or else the whole host. Jobs that
/// use the whole node are left out of that, since any of its devices can slow them.
fn common_parts(hosts: &BTreeSet<&Text>, members: &[ChangeMember]) -> Vec<HostPart> {
    let mut common: HashMap<&Text, Vec<&HostPart>> = HashMap::new();
    for member in members {
        let parts = &member.source().location.parts;
        let devices = || parts.iter().filter(|part| part.device.is_some());
        for host in devices().map(|part| &part.host) {
            let on_host = || devices().filter(|part| part.host == *host).collect();
            common.entry(host).or_insert_with(on_host).retain(|part| parts.contains(part));
        }
    }
    let mut parts = Vec::new();
    for host in hosts {
        match common.remove(host).filter(|devices| !devices.is_empty()) {
            Some(devices) => parts.extend(devices.into_iter().cloned()),
            None => parts.push(HostPart { host: Text::clone(host), device: None, serial: None }),
        }
    }
    parts.sort_by_cached_key(|part| hostlist::natural_order(&part.host));
    parts.dedup();
    parts
}

impl<'a> ChangeGroup<'a> {
    pub fn state(&self) -> ChangeState {
        typical_member(&self.members).state()
    }

    /// The member whose runs stand for all: the first to show a step, or the one in the middle of
    /// those that drift, since the start of a drift is hard to place.
    fn dating_member(&self) -> &ChangeMember<'a> {
        let found = match self.members[0].change.shape {
            ChangeShape::Step => {
                let order = |own: &&ChangeMember| (own.first().run, u32::MAX - own.before().run);
                self.members.iter().min_by_key(order)
            }
            ChangeShape::Drift => {
                middle_item(&self.members, |a, b| a.first().run.cmp(&b.first().run))
            }
        };
        found.expect("a group has a member")
    }

    pub fn first_run(&self) -> usize {
        self.dating_member().first().run as usize
    }

    /// The last run before the change, and the first that shows all of it.
    pub fn runs_around(&self) -> [u32; 2] {
        let dating = self.dating_member();
        let after = match dating.change.shape {
            ChangeShape::Step => dating.first().run,
            ChangeShape::Drift => self.members.iter().map(|own| own.after().run).fold(0, u32::max),
        };
        [dating.before().run, after]
    }

    /// All but `differences`.
    pub fn describe(&self) -> HistoryChange {
        let (typical, dating) = (typical_member(&self.members), self.dating_member());
        let runs = &typical.table.runs;
        let name = |run: u32| runs[run as usize].run.clone();
        let recovered = |own: &ChangeMember| Some(own.series.figures[own.change.recovered_at?].run);
        let recovered_run = self.members.iter().filter_map(recovered).max();

        let mut members: Vec<&ChangeMember> = self.members.iter().collect();
        let mut seen = HashSet::new();
        let jobs = members.iter().map(|member| &member.source().job);
        let jobs = jobs.filter(|job| seen.insert(*job)).cloned().collect();
        members.sort_by(|a, b| b.size().total_cmp(&a.size()));
        let figure = |member: &ChangeMember| ChangedFigure {
            of: member.source().describe(),
            state: member.state(),
            before: member.change.levels[0],
            after: member.change.levels[1],
            shift: member.change.shift(),
        };
        let mut hosts: Vec<Text> = self.parts.iter().map(|part| part.host.clone()).collect();
        hosts.dedup();
        let (kind, state) = (typical.change.shape, typical.state());
        HistoryChange {
            kind,
            state,
            run: name(dating.first().run),
            started: runs[dating.first().run as usize].started.clone(),
            previous_run: name(dating.before().run),
            end_run: (kind == ChangeShape::Drift).then(|| name(self.runs_around()[1])),
            recovered_run: recovered_run.filter(|_| state == ChangeState::Recovered).map(name),
            hosts,
            parts: self.parts.clone(),
            jobs,
            shift: typical.change.shift(),
            metric: typical.source().metric.clone(),
            figures: members.into_iter().map(figure).collect(),
            differences: Vec::new(),
        }
    }
}
