//! `ab`: one plan on two sides by turns, until each job is decided or the budget ends.
//!
//! One set of agents serves both sides. A turn is the open jobs of one suite on one side, in new
//! workers, so that neither side keeps a lucky memory placement.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::recorder::Recorder;
use super::rounds::Runner;
use super::store::Folder;
use super::{Failure, Options, Request, Watcher, git_commit, name_the_nodes, refuse, resolve};
use crate::catalog::sampling::together_group;
use crate::evaluate;
use crate::evaluate::compare::diff::{Certainty, Diff, Lineup};
use crate::execute::{Cluster, Session};
use crate::model::{DiffRules, Env, Inventory, JobId, Pairing, Run, Side, Text, Verdict};

/// The budget, unless one is given or `DEFAULT_PAIRS` take longer.
const DEFAULT_BUDGET: Duration = Duration::from_secs(110);
/// Enough to prove a clear loss in one of a thousand jobs.
const DEFAULT_PAIRS: u32 = 20;
/// During the first fifth of the budget, a job is measured until a loss of the minimum effect is
/// ruled out. After that, it is enough to rule out a loss of the resolution.
const THOROUGH_DIVISOR: u32 = 5;
/// Each pair adds lines and logs to the runs, however short its job.
const MAX_PAIRS: u32 = 5000;

pub struct AbSide {
    pub request: Request,
    /// Where its workers run, as an absolute path.
    pub directory: Option<PathBuf>,
    /// These replace the plan's variables of the same names.
    pub env: Env,
}

pub struct AbOptions {
    pub cluster: Cluster,
    /// The runs go into `before` and `after` under this.
    pub out: PathBuf,
    pub rules: DiffRules,
    pub budget: Option<Duration>,
    /// Each job that can be compared gets this many pairs, whatever the budget.
    pub min_pairs: u32,
    pub fail_fast: bool,
}

/// Receives the progress of an `ab`.
pub trait AbWatcher: Watcher {
    /// After `pairs` passes, these of the `jobs` are still open.
    fn judged(&mut self, pairs: u32, open: &[JobId], jobs: usize);
}

/// One side's run, and the order of its jobs.
struct SideRun {
    recorder: Recorder,
    options: Options,
    /// The rounds of each suite. A round with jobs of several suites belongs to its first job's.
    rounds: HashMap<Text, Vec<Vec<usize>>>,
    suites: Vec<Text>,
}

/// Measures both sides, and stores them. After an interruption they hold what was measured.
pub fn measure(
    [before, after]: [AbSide; 2],
    options: &AbOptions,
    watcher: &mut dyn AbWatcher,
) -> Result<(), Failure> {
    let began = Instant::now();
    let claim = |side: Side| Folder::create(&options.out.join(side.name()));
    let folders = claim(Side::Before).and_then(|before| Ok((before, claim(Side::After)?)));
    let folders = folders.map_err(|why| refuse(&options.cluster, Failure::invalid(why)))?;
    let (mut session, inventory) = Session::open(&options.cluster, watcher)?;
    let pairing =
        Pairing { id: hex::encode(random::<12>()?), finished: false, rules: options.rules };
    // Both plans are expanded before either is stored, so that an invalid one leaves no run behind.
    let before = expand(before, &inventory, &pairing, &options.cluster)?;
    let after = expand(after, &inventory, &pairing, &options.cluster)?;
    let mut sides = [SideRun::begin(before, folders.0)?, SideRun::begin(after, folders.1)?];

    alternate(&mut sides, &mut session, options, began, watcher)?;
    drop(session);
    for side in &mut sides {
        if !watcher.is_interrupted() {
            side.recorder.finish_pairing();
        }
        side.recorder.finish()?;
    }
    Ok(())
}

/// A side's run with no result yet, and how its jobs are to be started.
fn expand(
    side: AbSide,
    inventory: &Inventory,
    pairing: &Pairing,
    cluster: &Cluster,
) -> Result<(Run, Options), Failure> {
    let mut record = resolve(side.request, inventory.clone())?;
    name_the_nodes(&mut record, cluster);
    record.commit = git_commit(side.directory.as_deref().unwrap_or(Path::new(".")));
    record.pairing = Some(pairing.clone());
    // A job's parameters would win over the variable, and the sides would not differ in it.
    for job in &record.plan.jobs {
        let mut own = job.ranks.iter().flat_map(|rank| rank.env.keys());
        if let Some(name) = own.find(|name| side.env.contains_key(*name)) {
            return Err(Failure::invalid(format!(
                "{} sets {name} from its parameters, so a side cannot set it; \
                 drop that parameter from the plan, or --skip the job",
                job.id
            )));
        }
    }
    let mut joined: HashMap<Arc<Env>, Arc<Env>> = HashMap::new();
    for job in &mut record.plan.jobs {
        let join = || Arc::new(Env::clone(&job.env).into_iter().chain(side.env.clone()).collect());
        job.env = joined.entry(job.env.clone()).or_insert_with(join).clone();
    }
    let directory = side.directory.map(|path| path.to_string_lossy().into_owned());
    let run = Run { attempts: vec![Vec::new(); record.plan.jobs.len()], record };
    Ok((run, Options { directory, ..Options::default() }))
}

fn alternate(
    sides: &mut [SideRun; 2],
    session: &mut Session,
    options: &AbOptions,
    began: Instant,
    watcher: &mut dyn AbWatcher,
) -> io::Result<()> {
    let mut suites = sides[0].suites.clone();
    suites
        .extend(sides[1].suites.iter().filter(|own| !sides[0].rounds.contains_key(*own)).cloned());
    let all = sides.iter().flat_map(|side| &side.recorder.run.record.plan.jobs);
    let mut open: HashSet<JobId> = all.map(|job| job.id.clone()).collect();
    let mut budget = options.budget.unwrap_or(DEFAULT_BUDGET);
    let (thorough, mut next_comparison) = (budget / THOROUGH_DIVISOR, 1);

    for pair in 1..=MAX_PAIRS {
        for suite in &suites {
            if watcher.is_interrupted() || pair > options.min_pairs && began.elapsed() >= budget {
                return Ok(());
            }
            // The significance test is exact only if the order within each pair is random.
            let first = usize::from(random::<1>()?[0] & 1);
            for side in [first, 1 - first] {
                sides[side].take_turn(suite, &open, session, watcher)?;
            }
        }
        if pair == 1 && options.budget.is_none() {
            budget = budget.max(began.elapsed() * DEFAULT_PAIRS);
        }
        // Judging reads every pair so far, so it is done less often as they grow.
        if pair < next_comparison {
            continue;
        }
        next_comparison = pair + 1 + pair / 30;
        let diff = compare(sides, options.rules);
        let wanted =
            if began.elapsed() < thorough { Certainty::Settled } else { Certainty::Coarse };
        let undecided = diff.jobs.iter().filter(|job| job.needs_pairs(options.min_pairs, wanted));
        let ids: Vec<JobId> = undecided.map(|job| job.id.clone()).collect();
        watcher.judged(pair, &ids, diff.jobs.len());
        if ids.is_empty() || options.fail_fast && diff.verdict == Verdict::Fail {
            break;
        }
        open = ids.into_iter().collect();
    }
    Ok(())
}

/// What `diff` would say of the runs as they stand.
fn compare(sides: &[SideRun; 2], rules: DiffRules) -> Diff {
    let mut lineup = Lineup::new(evaluate::judge_job);
    for (side, own) in Side::BOTH.into_iter().zip(sides) {
        let Run { record, attempts } = &own.recorder.run;
        lineup.add(side, side.name(), record.clone(), &|job| attempts[job].clone());
    }
    Diff::of(lineup, rules)
}

fn random<const BYTES: usize>() -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

impl SideRun {
    fn begin((run, options): (Run, Options), folder: Folder) -> io::Result<Self> {
        let (mut rounds, mut suites) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for round in super::rounds::due(&run).chunk_by(|a, b| a.0 == b.0) {
            let suite = &run.record.plan.jobs[round[0].1].suite;
            if !rounds.contains_key(suite) {
                suites.push(suite.clone());
            }
            rounds.entry(suite.clone()).or_default().push(round.iter().map(|job| job.1).collect());
        }
        Ok(Self { recorder: Recorder::begin(run, Some(folder), None)?, options, rounds, suites })
    }

    fn take_turn(
        &mut self,
        suite: &str,
        open: &HashSet<JobId>,
        session: &mut Session,
        watcher: &mut dyn Watcher,
    ) -> io::Result<()> {
        let rounds = self.rounds.get(suite).into_iter().flatten();
        let due: Vec<Vec<usize>> =
            rounds.map(|round| self.due(round, open)).filter(|due| !due.is_empty()).collect();
        if due.is_empty() {
            return Ok(());
        }
        Runner::new(session, &mut self.recorder, watcher, &self.options).take_turn(due)
    }

    /// The jobs of `round` that are open, with those that must run `together` with one of them.
    /// A job that has erred is not run again: more attempts would only outvote the error.
    fn due(&self, round: &[usize], open: &HashSet<JobId>) -> Vec<usize> {
        let Run { record, attempts } = &self.recorder.run;
        let job = |at: &usize| &record.plan.jobs[*at];
        let is_open = |at: &&usize| open.contains(&job(at).id);
        let needed: HashSet<Text> =
            round.iter().filter(is_open).filter_map(|at| together_group(job(at))).collect();
        let is_needed =
            |at: &&usize| together_group(job(at)).is_some_and(|name| needed.contains(&name));
        let is_sound = |at: &&usize| {
            let last = attempts[**at].last();
            last.is_none_or(|last| last.error.is_none() && last.reading.mismatch.is_none())
        };
        round.iter().filter(|at| (is_open(at) || is_needed(at)) && is_sound(at)).copied().collect()
    }
}
