//! A question as a job: a copy of the one that it is about, with its change.

use crate::catalog::placement::{Device, Placement, Spot};
use crate::catalog::sampling::Sampling;
use crate::catalog::{self, Engine, Seating};
use crate::evaluate::blame::{self, Change, End, Outcome, Question};
use crate::model::{FollowUp, Job, RunRecord, Seat, Seconds, Sharing, Value};
use crate::plan::schedule::{Hardware, Wish};

/// A job with a `duration` is followed up for this long at most.
const LONGEST_DURATION: Seconds = Seconds(5.0);
/// Any other that took longer than this is not run again.
const LONGEST_JOB: f64 = 30.0;

/// The job, with an id that still lacks its number, unless it cannot run or would take too long.
pub fn job(record: &RunRecord, question: &Question, outcome: &Outcome) -> Option<Job> {
    let source = &record.plan.jobs[question.job];
    let engine = catalog::engine(&source.engine).ok()?;
    let mut job = Job {
        id: source
            .id
            .rsplit_once('#')
            .filter(|_| source.follow_up.is_some())
            .map_or(source.id.clone(), |(id, _)| id.into()),
        limits: Default::default(),
        required: false,
        follow_up: Some(Box::new(FollowUp {
            of: source.id.clone(),
            purpose: question.purpose.clone(),
        })),
        ..source.clone()
    };
    let mut seconds = outcome.seconds;
    if let Some(duration) =
        Sampling::read(&job.params).ok()?.duration.filter(|own| *own > LONGEST_DURATION)
    {
        job.params.set("duration", Value::Float(LONGEST_DURATION.0));
        seconds = (seconds - duration.0).max(0.0) + LONGEST_DURATION.0;
    }
    if !outcome.is_broken() {
        if seconds > LONGEST_JOB {
            return None;
        }
        // New partners may be unable to reach each other, which must not cost minutes.
        job.timeout = Seconds(job.timeout.0.min(LONGEST_JOB + 10.0 * seconds));
    }

    let hardware = Hardware::of(&record.inventory, &record.plan);
    match &question.change {
        Change::Nothing => {}
        Change::Ends(ends) => {
            let wish = Wish::of(engine, &job.params, 1);
            let spots = |end: &End| match end.nic {
                Some(nic) => vec![Spot { node: end.node, device: Some((Device::Nic, nic)) }],
                None => hardware.whole(end.node, &wish),
            };
            let spots: Vec<Spot> = ends.iter().flat_map(spots).collect();
            lay_out(&mut job, engine, &spots, &hardware)?;
            job.id = format!("{}@{}+{}", blame::name_of(source), ends[0], ends[1]).into();
        }
        Change::Nodes(nodes) => {
            let all = spots_of(source, engine);
            let on = |node: &u32| {
                all.iter().copied().filter(|spot| spot.node == *node).collect::<Vec<_>>()
            };
            lay_out(&mut job, engine, &nodes.iter().flat_map(on).collect::<Vec<_>>(), &hardware)?;
        }
        Change::BindNear => {
            job.params.set("bind", "nearest");
            lay_out(&mut job, engine, &spots_of(source, engine), &hardware)?;
            let mut seats = job.ranks.iter().zip(source.ranks.iter());
            seats.find(|(new, old)| new.seat.numa.is_some() && new.seat.cpus != old.seat.cpus)?;
        }
        Change::Enlarge => {
            // A count that suits a small size could take hours at a large one.
            let counts = ["iterations", "warmup", "omit", "keep_samples"];
            let kept = job.params.iter().filter(|(name, _)| !counts.contains(&&***name));
            job.params = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
            job.params.set("size", "auto");
            lay_out(&mut job, engine, &spots_of(source, engine), &hardware)?;
            if job.route.working_set <= source.route.working_set {
                return None;
            }
            job.timeout = Seconds(source.timeout.0.min(2.0 * LONGEST_JOB));
        }
    }
    job.sharing = Sharing::OwnNodes;
    Some(job)
}

/// What `job` sits on.
fn spots_of(job: &Job, engine: &Engine) -> Vec<Spot> {
    let placement = job.placement.parse().unwrap_or_default();
    let has_gpus =
        !matches!(placement, Placement::Host | Placement::NodePairs | Placement::Cluster)
            || matches!(engine.seating, Seating::Gpus | Seating::OrderedGpus);
    let spots = |seat: &Seat, gpus: &[u32]| {
        let at = |device, index| Spot { node: seat.node, device: Some((device, index)) };
        match (seat.nic, seat.numa) {
            (Some(nic), _) if engine.seating == Seating::NicPairs => vec![at(Device::Nic, nic)],
            _ if has_gpus && seat.gpu.is_some() => {
                gpus.iter().map(|gpu| at(Device::Gpu, *gpu)).collect()
            }
            (Some(nic), _) => vec![at(Device::Nic, nic)],
            (_, Some(numa)) if placement == Placement::EachNuma => vec![at(Device::Numa, numa)],
            _ => vec![Spot { node: seat.node, device: None }],
        }
    };
    let mut all: Vec<Spot> =
        job.ranks.iter().flat_map(|rank| spots(&rank.seat, &rank.gpus)).collect();
    all.dedup();
    all
}

/// Fits `job` to these spots as planning would.
fn lay_out(job: &mut Job, engine: &Engine, spots: &[Spot], hardware: &Hardware) -> Option<()> {
    let seats = hardware.place(String::new(), spots, &Wish::of(engine, &job.params, 1)).seats;
    let seats = seats.ok().filter(|seats| !seats.is_empty())?;
    let layout = (engine.fit)(&mut job.params, &hardware.site(&seats)).ok()?;
    (job.ranks, job.route) = (layout.ranks.into(), layout.route);
    Some(())
}
