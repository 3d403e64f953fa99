//! The tests of some logs as one run.
//!
//! The native engine's own `check` and `fit` lay each row out, so an imported job has the
//! parameters, the ranks and the route that the same job has when benchplan runs it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::place::{LocatedRow, locate, whole_nodes};
use super::{Hints, MAX_JOBS, ResultRow, ToolRun, ends, gpu_numbers, hardware, too_many_jobs};
use crate::catalog::command::Tool;
use crate::catalog::placement::Reach;
use crate::catalog::{Engine, Layout, Site};
use crate::model::names::counted;
use crate::model::{
    AxisValue, Binding, Check, CpuList, Env, FORMAT_VERSION, Inventory, Job, JobId, Leg,
    Measurement, Medium, Observed, Params, Place, Rank, ResolvedPlan, Run, RunRecord, Text, Value,
};

/// The most ranks of all jobs together, each of which `run.json` lists.
const MAX_BINDINGS: usize = 5_000_000;

pub struct ImportedLog {
    /// As reports are to show it.
    pub name: String,
    pub tests: Vec<ToolRun>,
}

/// `started` is the time of the import: few logs say when they were made.
pub fn assemble(mut logs: Vec<ImportedLog>, hints: &Hints, started: &str) -> Result<Run, String> {
    let checks = take_failures_of_unknown_hosts(&mut logs);
    let mut all: Vec<&mut ToolRun> = logs.iter_mut().flat_map(|log| &mut log.tests).collect();
    ends::pair(&mut all);
    gpu_numbers::unify(&mut all);
    let named: Vec<(&ImportedLog, &ToolRun)> =
        logs.iter().flat_map(|log| log.tests.iter().map(move |test| (log, test))).collect();
    let tests: Vec<&ToolRun> = named.iter().map(|(_, test)| *test).collect();
    if tests.iter().map(|test| test.rows.len()).sum::<usize>() > MAX_JOBS {
        return Err(too_many_jobs());
    }
    let (mut inventory, nodes) = hardware::inventory(&tests, hints);
    let mut jobs = ImportedJobs::new(hardware::assumed(&inventory, hints.cache), hints, started);
    for ((log, test), nodes) in named.into_iter().zip(&nodes) {
        let first = jobs.attempts.len();
        jobs.add(&log.name, test, nodes, &inventory)?;
        if !test.relevant_lines.is_empty() {
            for attempt in jobs.attempts[first..].iter_mut().flatten() {
                attempt.observed =
                    vec![Observed { lines: test.relevant_lines.clone(), ..Observed::default() }];
            }
        }
    }

    let mut plan =
        ResolvedPlan { name: "import".into(), notes: jobs.notes(), checks, ..Default::default() };
    for peak in &hints.peaks {
        let crossed = jobs.all.iter().flat_map(legs_with_nic).map(|leg| leg.medium);
        let crossed: Vec<Medium> =
            crossed.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        let medium = peak.medium_among(&crossed)?;
        peak.state(medium, &mut plan.expect, &mut inventory);
        if medium == Medium::Nic {
            jobs.all.iter_mut().for_each(|job| job.route.legs = legs_with_nic(job));
        }
    }
    plan.nics = all_nics(&inventory);
    plan.jobs = jobs.all;
    let record = RunRecord {
        version: FORMAT_VERSION,
        benchplan: env!("CARGO_PKG_VERSION").into(),
        started: started.into(),
        inventory,
        plan,
        ..RunRecord::default()
    };
    Ok(Run { record, attempts: jobs.attempts })
}

/// A test that died before it named a host must not be charged to the first of several. It
/// becomes an error of the run.
fn take_failures_of_unknown_hosts(logs: &mut [ImportedLog]) -> Vec<Check> {
    let hosts = logs.iter().flat_map(|log| &log.tests).flat_map(|test| &test.hosts);
    if hosts.filter_map(|host| host.name.as_ref()).collect::<HashSet<_>>().len() < 2 {
        return Vec::new();
    }
    let is_unplaced = |test: &mut ToolRun| {
        matches!(&test.rows[..], [row] if row.error.is_some() && row.reading.mismatch.is_none())
            && test.hosts.iter().all(|host| host.name.is_none())
            && test.ends.addresses.iter().all(Option::is_none)
    };
    let mut checks = Vec::new();
    for ImportedLog { name, tests } in logs {
        let errors = tests.extract_if(.., is_unplaced).flat_map(|test| test.rows);
        checks.extend(errors.filter_map(|row| Some((row.line, row.error?))).map(
            |(line, error)| {
                let reason = format!("{name} does not name its hosts: {}", error.message);
                Check::error(format!("log/{name}:{line}"), reason)
            },
        ));
    }
    checks
}

fn all_nics(inventory: &Inventory) -> Vec<Vec<u32>> {
    inventory.nodes.iter().map(|node| (0..node.nics.len() as u32).collect()).collect()
}

/// A job's legs, where a stated peak tells what MPI or TCP had between two nodes.
fn legs_with_nic(job: &Job) -> Vec<Leg> {
    if !job.route.legs.is_empty()
        || job.nodes().len() != 2
        || !matches!(&*job.engine, "mpi" | "tcp")
    {
        return job.route.legs.clone();
    }
    let is_both_ways = job.params.get("op") == Some(&"bidirectional".into())
        || job.params.get("bidirectional") == Some(&Value::Bool(true));
    vec![Leg {
        medium: Medium::Nic,
        gpu: None,
        nic: None,
        share: if is_both_ways { 2.0 } else { 1.0 },
    }]
}

struct ImportedJobs<'a> {
    assumed: Inventory,
    nics: Vec<Vec<u32>>,
    hints: &'a Hints,
    started: &'a str,
    all: Vec<Job>,
    attempts: Vec<Vec<Measurement>>,
    /// For each id, the latest job that would have it, and how many would.
    ids: HashMap<JobId, (usize, u32)>,
    ranks: HashSet<Arc<[Rank]>>,
    bindings: usize,
    /// Each note with the logs that it is about.
    notes: BTreeMap<String, Vec<&'a str>>,
}

impl<'a> ImportedJobs<'a> {
    fn new(assumed: Inventory, hints: &'a Hints, started: &'a str) -> Self {
        Self {
            nics: all_nics(&assumed),
            assumed,
            hints,
            started,
            all: Vec::new(),
            attempts: Vec::new(),
            ids: HashMap::new(),
            ranks: HashSet::new(),
            bindings: 0,
            notes: BTreeMap::new(),
        }
    }

    fn note(&mut self, log: &'a str, note: &str) {
        let logs = self.notes.entry(note.to_owned()).or_default();
        if logs.last() != Some(&log) {
            logs.push(log);
        }
    }

    fn notes(&self) -> Vec<String> {
        let said = |(note, logs): (&String, &Vec<&str>)| match logs.len() - 1 {
            0 => format!("{}: {note}", logs[0]),
            more => format!("{} and {}: {note}", logs[0], counted(more, "other log")),
        };
        self.notes.iter().map(said).collect()
    }

    fn add(
        &mut self,
        log: &'a str,
        test: &ToolRun,
        nodes: &[u32],
        known: &Inventory,
    ) -> Result<(), String> {
        test.notes.iter().for_each(|note| self.note(log, note));
        let (suite, engine) = (Text::from(test.tool.to_string()), test.tool.engine());
        let (env, tags) =
            (Arc::new(test.env.clone()), Arc::from([Text::from(RunRecord::IMPORTED)]));
        let mut places: HashMap<_, Option<LocatedRow>> = HashMap::new();
        for row in &test.rows {
            let placed = places
                .entry(&row.place)
                .or_insert_with(|| locate(&row.place, test, nodes, &self.assumed));
            let place = match placed {
                Some(placed) => placed.name.clone(),
                None => whole_nodes(nodes, known),
            };
            let Some(id) = self.id(log, test.tool, engine, row, &place) else { continue };
            let (params, layout) = self.lay_out(engine, row, placed.as_ref(), nodes);
            self.bindings += layout
                .ranks
                .len()
                .max(row.param("ranks").and_then(Value::as_number).map_or(0, |n| n as usize));
            if self.bindings > MAX_BINDINGS {
                return Err(format!(
                    "the jobs have more than {MAX_BINDINGS} ranks between them; import them in parts"
                ));
            }
            let gpu = layout.ranks[0]
                .gpus
                .first()
                .and_then(|gpu| known.nodes[nodes[0] as usize].gpus.get(*gpu as usize));
            let is_assumed = self.hints.cache.is_none() && gpu.is_none_or(|gpu| gpu.l2.0 == 0);
            if let Some(cache) = layout
                .route
                .cache
                .filter(|cache| is_assumed && layout.route.working_set.0 < 4 * cache.0)
            {
                self.note(
                    log,
                    &format!(
                        "the log does not state the cache, so {cache} is assumed; --cache states it"
                    ),
                );
            }
            let ranks = self.intern(layout.ranks);
            self.attempts.push(vec![self.measurement(log, &id, row)]);
            self.all.push(Job {
                id,
                suite: suite.clone(),
                engine: engine.name.into(),
                params,
                placement: placed
                    .as_ref()
                    .map_or("unknown".into(), |placed| placed.placement.to_string().into()),
                tags: Arc::clone(&tags),
                env: env.clone(),
                round: self.all.len() as u32,
                ranks,
                sharing: layout.sharing,
                route: layout.route,
                ..Job::default()
            });
        }
        Ok(())
    }

    /// The id of a row's job. A row that comes again gets a job of its own, since the two may be
    /// of different machines; but `None` for the copy that the other end of perftest prints.
    fn id(
        &mut self,
        log: &'a str,
        tool: Tool,
        engine: &Engine,
        row: &ResultRow,
        place: &Place,
    ) -> Option<JobId> {
        let mut axes = row.shown_axes(engine);
        let id = |axes: &[(Text, String)]| {
            let axes = axes.iter().map(|(name, value)| AxisValue { name, value });
            JobId::new(&tool.to_string(), axes, place.clone())
        };
        let (latest, count) = self.ids.entry(id(&axes)).or_insert((0, 0));
        let is_copy = tool == Tool::Perftest && *count > 0 && row.error.is_none() && {
            let (own, other) = (&row.reading, &self.attempts[*latest][0].reading);
            !own.metrics.is_empty()
                && (&own.metrics, own.iterations) == (&other.metrics, other.iterations)
        };
        if is_copy {
            // Only the client prints its depth.
            row.fixed.iter().for_each(|(name, value)| {
                self.all[*latest].params.set(name.clone(), value.clone())
            });
            self.note(log, "a result that both ends printed is one job");
            return None;
        }
        (*latest, *count) = (self.all.len(), *count + 1);
        axes.extend((*count > 1).then(|| ("nth".into(), count.to_string())));
        Some(id(&axes))
    }

    /// A row that the native engine could not run keeps what its log states, and has no route.
    fn lay_out(
        &self,
        engine: &Engine,
        row: &ResultRow,
        placed: Option<&LocatedRow>,
        nodes: &[u32],
    ) -> (Params, Layout) {
        let mut params: Params =
            row.params().map(|(name, value)| (name.clone(), value.clone())).collect();
        let is_result = !row.reading.metrics.is_empty() || placed.is_some();
        for param in engine.own_params.iter().filter(|_| is_result) {
            if let (None, Some(value)) = (params.get(param.name), param.default_value()) {
                params.set(param.name, value);
            }
        }
        let Some(LocatedRow { placement, bindings, .. }) = placed else {
            let rank = |node: &u32| Rank::at(&Binding { node: *node, ..Binding::default() });
            return (
                params,
                Layout { ranks: nodes.iter().map(rank).collect(), ..Layout::default() },
            );
        };
        let mut fitted = params.clone();
        // Neither changes the route, and the engine might refuse them: nccl-tests also times in
        // place the collectives that NCCL cannot run in place.
        for (name, plain) in [("in_place", Value::Bool(false)), ("groups", Value::Int(1))] {
            if engine.param(name).is_some() {
                fitted.set(name, plain);
            }
        }
        let site = Site::new(&self.assumed, bindings, &self.nics);
        let reach = if bindings[0].gpu.is_none() { Reach::NoGpu } else { placement.reach() };
        let layout = (engine.check)(&mut fitted, reach)
            .ok()
            .and_then(|()| (engine.fit)(&mut fitted, &site).ok());
        for (name, value) in fitted.iter() {
            if params.get(name).is_none() {
                params.set(name.clone(), value.clone());
            }
        }
        (
            params,
            layout.unwrap_or_else(|| Layout {
                ranks: bindings.iter().map(Rank::at).collect(),
                ..Layout::default()
            }),
        )
    }

    /// The ranks without what was only assumed, shared with the jobs that have the same.
    fn intern(&mut self, ranks: Vec<Rank>) -> Arc<[Rank]> {
        let none = CpuList::default();
        let plain = |rank: Rank| Rank {
            binding: Binding { cpus: none.clone(), ..rank.binding },
            gpus: rank.gpus,
            env: Env::new(),
        };
        let ranks: Arc<[Rank]> = ranks.into_iter().map(plain).collect();
        self.ranks.get(&ranks).cloned().unwrap_or_else(|| {
            self.ranks.insert(ranks.clone());
            ranks
        })
    }

    fn measurement(&self, log: &str, id: &JobId, row: &ResultRow) -> Measurement {
        let (mut reading, mut error) = (row.reading.clone(), row.error.clone());
        reading.details.set("source", format!("{log}:{}", row.line));
        if let Some(error) = &mut error {
            error.message = format!("{log}: {}", error.message);
        }
        Measurement {
            job: id.text(),
            attempt: 1,
            started: self.started.into(),
            reading,
            error,
            ..Measurement::default()
        }
    }
}
