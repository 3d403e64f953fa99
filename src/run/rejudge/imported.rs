//! Matches imported jobs with the jobs of a plan. Their ids differ, so the engine, the place and
//! the parameters decide.

use std::collections::{HashMap, HashSet};

use super::{JobWithAttempts, MISSING_JOB};
use crate::catalog::{self, Engine, Param, RankDevices};
use crate::model::{
    Blocked, Check, Job, JobId, Measurement, Rank, ResolvedPlan, Text, Value, Verdict,
};

/// Parameters that bear on how a figure is checked or where a library is, and not on the figure.
const IGNORED_PARAMS: [&str; 4] = ["library", "verify", "tolerance", "config"];
/// Those that every engine takes, and that a log must show if the plan sets them.
const COMPARED_COMMON_PARAMS: [&str; 2] = ["bind", "duration"];

/// Returns the planned jobs, and the imported jobs that match none of them. A planned job appears
/// once for each imported job that matches it, because all of those must pass.
pub fn pair(
    asked: Vec<Job>,
    recorded: Vec<JobWithAttempts>,
) -> (Vec<JobWithAttempts>, Vec<JobWithAttempts>) {
    let mut by_place = HashMap::<_, Vec<usize>>::new();
    for (at, (job, _)) in
        recorded.iter().enumerate().filter(|(_, (job, _))| &*job.placement != "unknown")
    {
        by_place.entry(place(job)).or_default().push(at);
    }
    let asked_places: HashSet<EngineAndDevices> = asked.iter().map(place).collect();
    let (mut paired, mut is_matched) = (Vec::new(), vec![false; recorded.len()]);
    for mut job in asked {
        let Some(engine) = catalog::engine(&job.engine).ok().filter(|_| job.blocked.is_none())
        else {
            job.blocked = job.blocked.map(skip_as_error);
            paired.push((job, Vec::new()));
            continue;
        };
        // If a placement tests each pair in one arbitrary direction, a log of either direction will
        // do.
        let is_either_way = job.nodes().len() == 2
            && !job.placement.contains('+')
            && !asked_places.contains(&reversed(&job));
        let places = [Some(place(&job)), is_either_way.then(|| reversed(&job))];
        let at_this_place: Vec<usize> = places
            .iter()
            .flatten()
            .filter_map(|place| by_place.get(place))
            .flatten()
            .copied()
            .collect();
        let mut matching: Vec<usize> = at_this_place
            .iter()
            .copied()
            .filter(|at| differences(engine, &job, &recorded[*at]).next().is_none())
            .collect();
        // Of several matches, prefer those with the plan's size, and then those with its placement:
        // on one GPU, nvbandwidth's tests of each GPU and of all at once have the same place.
        let has_its_size =
            |ran: &Job| !job.auto_size || ran.params.get("size") == job.params.get("size");
        let has_its_placement = |ran: &Job| ran.placement == job.placement;
        for is_closer in [&has_its_size as &dyn Fn(&Job) -> bool, &has_its_placement] {
            if matching.iter().any(|at| is_closer(&recorded[*at].0)) {
                matching.retain(|at| is_closer(&recorded[*at].0));
            }
        }
        for at in &matching {
            let (ran, attempts) = &recorded[*at];
            is_matched[*at] = true;
            paired.push((as_planned_job(&job, ran, matching.len() > 1), attempts.clone()));
        }
        if matching.is_empty() {
            let nearest = at_this_place
                .iter()
                .map(|at| &recorded[*at])
                .min_by_key(|ran| differences(engine, &job, ran).count());
            let why = nearest.map(|ran| {
                let texts: Vec<String> =
                    differences(engine, &job, ran).map(|one| one.to_string()).collect();
                format!("; the nearest, {}, has {}", ran.0.id, texts.join(", and "))
            });
            let other_way = by_place
                .contains_key(&reversed(&job))
                .then_some("; the logs have only the other direction");
            let why = why.or(other_way.map(Into::into));
            job.blocked = Some(Blocked::error(format!("{MISSING_JOB}{}", why.unwrap_or_default())));
            paired.push((job, Vec::new()));
        }
    }
    let others = recorded.into_iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
    (paired, others.map(|(tried, _)| tried).collect())
}

/// Keeps the peaks that were given to `import`, and adds an error if the logs match no planned job.
pub fn apply_import_settings(
    own: &mut ResolvedPlan,
    imported: &ResolvedPlan,
    asked_for: &[Vec<Measurement>],
) {
    let (expect, stated) = (&mut own.expect, &imported.expect);
    for (own, stated) in [
        (&mut expect.gpu.memory_bandwidth, stated.gpu.memory_bandwidth),
        (&mut expect.gpu.pcie_bandwidth, stated.gpu.pcie_bandwidth),
        (&mut expect.gpu.nvlink_bandwidth, stated.gpu.nvlink_bandwidth),
        (&mut expect.host.memory_bandwidth, stated.host.memory_bandwidth),
        (&mut expect.nic.rate, stated.nic.rate),
    ] {
        *own = own.or(stated);
    }
    // Suggesting another plan for this machine makes no sense for logs from elsewhere.
    own.alternative = None;
    if asked_for.iter().all(Vec::is_empty) {
        own.checks.push(Check::error("run", "the logs answer none of the plan's jobs"));
    }
}

/// Logs show only some of a machine, so a second GPU or node that they do not show is no reason to
/// skip a job. A skip stays one only if its `when` is false, or if NCCL offers the job nowhere.
fn skip_as_error(blocked: Blocked) -> Blocked {
    match blocked.verdict {
        Verdict::Skip if !blocked.is_so_anywhere => {
            Blocked::error(format!("{MISSING_JOB}: {}, as far as the logs show", blocked.reason))
        }
        _ => blocked,
    }
}

/// What the log measured, under the plan's name and limits.
fn as_planned_job(asked: &Job, ran: &Job, is_one_of_several: bool) -> Job {
    let own = ran.limits.iter().filter(|limit| !asked.limits.contains(limit));
    let limits = asked.limits.iter().chain(own).cloned().collect();
    let id = if is_one_of_several {
        let suite = format!("{} by {}", asked.id, ran.id.suite());
        JobId::new(&suite, ran.id.axes(), ran.id.place().clone())
    } else {
        asked.id.clone()
    };
    // Keep the plan's free axes, which baselines may match on.
    let mut params = ran.params.clone();
    let is_free_axis =
        |name: &Text| catalog::engine(&asked.engine).is_ok_and(|engine| !is_known(engine, name));
    asked
        .params
        .iter()
        .filter(|(name, _)| is_free_axis(name))
        .for_each(|(name, value)| params.set(name.clone(), value.clone()));
    let tags = asked.tags.iter().chain(ran.tags.iter()).cloned().collect();
    Job {
        id,
        params,
        tags,
        limits,
        route: ran.route.clone(),
        env: ran.env.clone(),
        ..asked.clone()
    }
}

fn is_known(engine: &Engine, name: &str) -> bool {
    engine.visible_params().any(|param| param.name == name)
}

/// The engine, and each rank's node and devices.
type EngineAndDevices = (Text, Vec<(u32, RankDevices)>);

fn reversed(job: &Job) -> EngineAndDevices {
    let (engine, ranks) = place(job);
    (engine, ranks.into_iter().rev().collect())
}

fn place(job: &Job) -> EngineAndDevices {
    let traits = catalog::traits(&job.engine);
    let located = |rank: &Rank| (rank.binding.node, (traits.devices_of)(&job.params, rank));
    let mut ranks: Vec<_> = job.ranks.iter().map(located).collect();
    if !(traits.has_direction)(&job.params) {
        ranks.sort_unstable();
    }
    (job.engine.clone(), ranks)
}

/// A setting in which an imported job is not what was asked for.
struct ParamDifference {
    name: Text,
    ran: Option<String>,
    asked: Option<String>,
}

impl std::fmt::Display for ParamDifference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.ran, &self.asked) {
            (Some(ran), Some(asked)) => write!(f, "`{}` {ran} in place of {asked}", self.name),
            (Some(ran), None) => write!(f, "`{}` {ran}", self.name),
            (None, asked) => {
                write!(f, "no sign of `{}` {}", self.name, asked.as_deref().unwrap_or(""))
            }
        }
    }
}

/// A parameter that the plan leaves to the engine may have any value.
fn differences<'a>(
    engine: &'static Engine,
    asked: &'a Job,
    (ran, attempts): &'a JobWithAttempts,
) -> impl Iterator<Item = ParamDifference> + 'a {
    let is_spec = asked.params.get("spec").is_some();
    let compared = move |param: &&Param| match param.name {
        "spec" | "size" if is_spec => false,
        "transfers" => is_spec,
        "ranks" => true,
        name => {
            COMPARED_COMMON_PARAMS.contains(&name)
                || !IGNORED_PARAMS.contains(&name)
                    && engine.own_params.iter().any(|own| own.name == name)
        }
    };
    let differs = move |param: &Param| {
        let nearest = || (param.name == "bind").then(|| Value::from("nearest"));
        let wanted = asked.params.get(param.name).cloned().or_else(nearest)?;
        let detail = || attempts.first()?.reading.details.get(param.name);
        let found = ran.params.get(param.name).or_else(detail).cloned().or_else(nearest);
        let is_same = found.as_ref().is_some_and(|found| match param.name {
            "size" => is_same_size(asked, ran),
            "transfers" => are_same_transfers(&wanted, found),
            _ => wanted.same(found),
        });
        let show = |value: Value| param.kind.show(&value);
        (!is_same).then(|| ParamDifference {
            name: param.name.into(),
            ran: found.map(show),
            asked: Some(show(wanted)),
        })
    };
    // A parameter that the engine lacks, such as iperf3's `protocol` udp, makes it a different
    // test.
    let unknown_params = ran.params.iter().filter(move |(name, _)| !is_known(engine, name));
    let unknown_params = unknown_params.map(|(name, value)| ParamDifference {
        name: name.clone(),
        ran: Some(value.to_string()),
        asked: None,
    });
    let env = asked.env.iter().filter(|(name, value)| ran.env.get(*name) != Some(value));
    let env = env.map(|(name, value)| ParamDifference {
        name: name.as_str().into(),
        ran: ran.env.get(name).cloned(),
        asked: Some(value.clone()),
    });
    // No tool says how often it checked, but a plan that insists on checks gets at least one.
    let is_unchecked = asked.params.get("verify") == Some(&Value::from("every"))
        && attempts.iter().any(|attempt| {
            let reading = &attempt.reading;
            !reading.verified && reading.mismatch.is_none() && attempt.error.is_none()
        });
    let unchecked = is_unchecked.then(|| ParamDifference {
        name: "verify".into(),
        ran: None,
        asked: Some("every".into()),
    });
    let own = engine.visible_params().filter(compared).filter_map(differs);
    own.chain(unknown_params).chain(env).chain(unchecked)
}

fn is_same_size(asked: &Job, ran: &Job) -> bool {
    asked.params.get("size") == ran.params.get("size")
        || (catalog::traits(&asked.engine).accepts_other_size)(asked, &ran.params)
}

/// Each is a path, its sub-executors and its bytes. If the plan has 0 sub-executors, any number
/// matches.
fn are_same_transfers(asked: &Value, ran: &Value) -> bool {
    let is_same = |(asked, ran): (&Value, &Value)| {
        let (asked, ran) = (asked.to_string(), ran.to_string());
        let mut words = asked.split(' ').zip(ran.split(' ')).enumerate();
        words.all(|(at, (asked, ran))| asked == ran || (at, asked) == (1, "0"))
    };
    asked.items().len() == ran.items().len() && asked.items().iter().zip(ran.items()).all(is_same)
}
