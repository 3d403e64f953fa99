//! GPUs, NICs and nodes that are well behind their siblings, which needs no baseline to see.

use std::collections::HashMap;

use super::figures::{self, Steadiness};
use super::stats::robust_deviation;
use crate::catalog;
use crate::evaluate::job::Assessment;
use crate::model::stats::median;
use crate::model::{Bound, Code, Component, Finding, Job, RunRecord};

/// Of two, nobody can say which is the usual one.
const MIN_SIBLINGS: usize = 3;
/// How many standard deviations behind its siblings' median a laggard is.
const DEVIATIONS: f64 = 6.0;
/// A part must lag in one of this many of a suite's jobs, so that a blip in a sweep accuses nobody.
const ONE_IN: usize = 5;

/// What jobs at different places must have in common to be siblings.
#[derive(PartialEq, Eq, Hash)]
struct SiblingKey<'a> {
    /// The id without its place.
    test: &'a str,
    metric: &'a str,
    size: Option<u64>,
    model: &'a str,
    /// GPUs, or CPUs for a job that has no device.
    units: usize,
    nic_rate: Option<u64>,
}

/// One job beside its siblings.
struct SiblingLag {
    job: usize,
    centre: f64,
    siblings: usize,
    /// How much worse than the centre it is, as a share of the centre.
    lag: f64,
    /// The siblings' standard deviation, as such a share.
    deviation: f64,
}

/// Adds `laggard` findings. `jobs` are in the order of `record.plan.jobs`.
pub fn mark_laggards(record: &RunRecord, jobs: &mut [Assessment]) {
    let planned = &record.plan.jobs;
    let standings = standings(record, jobs);

    // A few siblings can agree by luck, so jobs that are alike also pool their spread.
    let class = |job: usize| (&*planned[job].suite, figures::size_class(&planned[job].params));
    let mut lags: HashMap<_, Vec<f64>> = HashMap::new();
    // The one in the middle of an odd number is at no distance, and says nothing of the spread.
    for standing in standings.iter().filter(|own| own.lag != 0.0 || own.deviation == 0.0) {
        lags.entry(class(standing.job)).or_default().push(standing.lag);
    }
    let pooled: HashMap<_, f64> = lags
        .into_iter()
        .filter(|(_, lags)| lags.len() >= 2 * MIN_SIBLINGS)
        .map(|(class, lags)| (class, robust_deviation(lags)))
        .collect();
    let is_behind = |standing: &SiblingLag| {
        let usual = pooled.get(&class(standing.job)).copied().unwrap_or(0.0);
        let noise = DEVIATIONS * standing.deviation.max(usual);
        let doubt =
            jobs[standing.job].leading_metric().map_or(0.0, |(_, metric)| metric.uncertainty());
        standing.lag > noise.max(Steadiness::of(&planned[standing.job]).scatter()) + doubt
    };

    let part = |job: usize| (&*planned[job].suite, planned[job].id.place());
    let mut tallies: HashMap<_, (usize, usize)> = HashMap::new();
    let mut behind = Vec::new();
    for standing in &standings {
        let (lagged, all) = tallies.entry(part(standing.job)).or_default();
        *all += 1;
        if is_behind(standing) {
            *lagged += 1;
            behind.push(standing);
        }
    }
    for standing in behind {
        let (lagged, all) = tallies[&part(standing.job)];
        if lagged * ONE_IN >= all {
            mark(standing, record, &mut jobs[standing.job]);
        }
    }
}

/// The bound on the worse side of a job's metric, if it has a worse side.
fn worse_side(job: &Job, metric: &str) -> Option<Bound> {
    let known = catalog::engine(&job.engine).ok()?.metrics_of(&job.params);
    known.iter().find(|info| info.name == metric)?.guard
}

fn standings(record: &RunRecord, jobs: &[Assessment]) -> Vec<SiblingLag> {
    // A sweep on one part has a family for each job, which would take more memory than the job.
    let mut places: HashMap<&str, usize> = HashMap::with_capacity(jobs.len());
    for job in &record.plan.jobs {
        *places.entry(job.id.test()).or_default() += 1;
    }
    places.retain(|_, count| *count >= MIN_SIBLINGS);
    places.shrink_to_fit();
    let mut families: HashMap<SiblingKey, Vec<(usize, f64)>> = HashMap::new();
    let all = record.plan.jobs.iter().zip(jobs).enumerate();
    for (at, (job, assessment)) in all.filter(|(_, (job, _))| places.contains_key(job.id.test())) {
        if let Some((sibling_key, value)) = sibling_key(record, job, assessment) {
            families.entry(sibling_key).or_default().push((at, value));
        }
    }
    let mut standings = Vec::new();
    for (sibling_key, family) in families.iter().filter(|(_, family)| family.len() >= MIN_SIBLINGS)
    {
        let Some(centre) = median(family.iter().map(|(_, value)| *value)) else { continue };
        let worse = match worse_side(&record.plan.jobs[family[0].0], sibling_key.metric) {
            Some(Bound::Min) if centre > 0.0 => -1.0,
            Some(Bound::Max) if centre > 0.0 => 1.0,
            _ => continue,
        };
        let lag = |value: f64| match (value - centre).abs() > figures::jitter(sibling_key.metric) {
            true => worse * (value - centre) / centre,
            false => 0.0,
        };
        let deviation = robust_deviation(family.iter().map(|(_, value)| lag(*value)));
        standings.extend(family.iter().map(|&(job, value)| SiblingLag {
            job,
            centre,
            siblings: family.len() - 1,
            lag: lag(value),
            deviation,
        }));
    }
    standings
}

/// `None` for a job that is not of one part, or whose figure says nothing of that part.
fn sibling_key<'a>(
    record: &'a RunRecord,
    job: &'a Job,
    assessment: &'a Assessment,
) -> Option<(SiblingKey<'a>, f64)> {
    let (name, metric) = assessment.leading_metric()?;
    let first = job.ranks.first()?;
    // A scheduler chose the GPUs of a logged collective, so it stands for its node.
    let stands_for_its_node = job.id.place().parts().len() > 2 && record.is_imported();
    let is_one_part = (job.id.place().parts().len() <= 1 || stands_for_its_node)
        && job.ranks.iter().all(|rank| rank.binding.node == first.binding.node);
    let is_sound = assessment.is_comparable() && metric.value.is_finite();
    if !is_one_part || !is_sound || job.shares_a_gpu() || job.follow_up.is_some() {
        return None;
    }
    let node = record.inventory.nodes.get(first.binding.node as usize)?;
    let gpu = first.gpus.first().and_then(|gpu| node.gpus.get(*gpu as usize));
    let nic = first.binding.nic.and_then(|nic| node.nics.get(nic as usize));
    let sibling_key = SiblingKey {
        test: job.id.test(),
        metric: name,
        size: job.params.size().map(|size| size.0),
        model: gpu.map_or(&node.cpu_model, |gpu| &gpu.model),
        units: match (gpu, nic) {
            (None, None) => first.binding.cpus.len(),
            _ => job.ranks.iter().map(|rank| rank.gpus.len()).sum(),
        },
        // A slower port may be meant for storage, unless the plan says what all must be.
        nic_rate: nic
            .filter(|_| record.plan.expect.nic.rate.is_none())
            .and_then(|nic| Some(nic.rate?.0 as u64)),
    };
    Some((sibling_key, metric.value))
}

fn mark(standing: &SiblingLag, record: &RunRecord, assessment: &mut Assessment) {
    let Some((name, metric)) = assessment.leading_metric() else { return };
    let job = &record.plan.jobs[standing.job];
    let (place, host) = (job.id.place(), job.hosts(&record.inventory).concat());
    let part =
        match place.parts().first().filter(|_| place.parts().len() == 1).map(|part| part.component)
        {
            None | Some(Component::WholeNode | Component::AllGpus) => host,
            Some(device) => format!("{device} of {host}"),
        };
    let [own, median] =
        [metric.value, standing.centre].map(|value| job.notation(name, metric.unit).show(value));
    let message = format!(
        "{part} is {:.0}% behind its {} siblings: {name} {own}, against a median of {median}",
        standing.lag * 100.0,
        standing.siblings,
    );
    let fix = "rerun the suite; if it still lags, compare the part's link, clocks and cooling \
               with a sibling's (`benchplan doctor`, `benchplan topo`)";
    let accused = job.tested_part(&record.inventory);
    assessment.add_finding(Finding::new(Code::Laggard, message, fix).accusing(accused));
}
