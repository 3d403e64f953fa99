//! The ranks of `mpi` jobs, which only their launcher can start. A world stays warm until another
//! job needs one of its nodes. Each rank finds its agent through `relay`.

use std::path::PathBuf;

use std::time::Duration;

use super::child::{self, Started};
use super::cluster::{Cluster, Start};
use super::coordinator::{Attempt, AttemptOptions};
use super::handshake::random_text;
use crate::catalog::{self, CollectiveLibrary};
use crate::execute::launch::environment;
use crate::execute::launch::{Kind, Launcher, Share};
use crate::hardware::sys::process;
use crate::model::{EngineError, EngineErrorKind, Env, Inventory, Job, Rank};

const VERSION_TIMEOUT: Duration = Duration::from_secs(20);
const WORKER_VARIABLE: &str = "BENCHPLAN_MPI_WORKER";
const BUILD: &str = "build it against the site's MPI, with its mpicc on the path: `cargo install --path . --features mpi --bin benchplan-mpi` in benchplan's source";

struct World {
    name: String,
    ranks: std::sync::Arc<[Rank]>,
    env: std::sync::Arc<Env>,
    launcher: Started,
    /// The job that it is running.
    job: Option<usize>,
}

/// The worker, and the launcher that fits it.
#[derive(Clone)]
struct Tools {
    worker: String,
    launcher: Launcher,
    /// What srun is to speak with the ranks.
    interface: Option<&'static str>,
}

pub struct Worlds {
    cluster: Cluster,
    tools: Option<Result<Tools, EngineError>>,
    live: Vec<World>,
    ending: Vec<Started>,
}

/// What a program prints when asked for its version.
pub fn version_of(program: &str) -> Result<String, String> {
    let command = child::command(&[program.into(), "--version".into()]);
    let mut asked = Started::new(command, false).map_err(|error| error.to_string())?;
    process::wait_until(VERSION_TIMEOUT, || asked.has_ended());
    let account = asked.account();
    match asked.child.try_wait() {
        Ok(Some(status)) if status.success() => Ok(asked.printed().trim().to_owned()),
        _ => Err(format!("`{program} --version` gives no version: {account}")),
    }
}

/// The mpirun at `program`, whichever MPI's it is.
pub fn mpirun(program: &str, arguments: Vec<String>) -> Result<Launcher, String> {
    let unknown = || {
        format!(
            "`{program}` is not the mpirun of Open MPI, MPICH or Intel MPI; name one with --mpirun"
        )
    };
    let kind = Kind::of_mpirun(&version_of(program)?).ok_or_else(unknown)?;
    Ok(Launcher { kind, program: program.into(), arguments })
}

fn find_tools(cluster: &Cluster) -> Result<Tools, EngineError> {
    let missing = |why: String| EngineError::new(EngineErrorKind::MissingLibrary, why);
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("benchplan-mpi"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).map(|folder| folder.join("benchplan-mpi"));
    let worker = (std::env::var_os(WORKER_VARIABLE).map(PathBuf::from))
        .or_else(|| beside.into_iter().chain(on_path).find(|path| path.is_file()))
        .and_then(|path| std::path::absolute(path).ok())
        .ok_or_else(|| {
            missing(format!(
                "mpi jobs need benchplan-mpi, beside benchplan or on the path; {BUILD}"
            ))
        })?;
    let worker = worker.to_string_lossy().into_owned();
    let version = version_of(&worker).map_err(|why| missing(format!("{why}; {BUILD}")))?;
    if !version.lines().any(|line| line == format!("benchplan-mpi {}", super::protocol::VERSION)) {
        return Err(format!("{worker} is of another version than this benchplan; {BUILD}").into());
    }
    let srun = || Launcher { kind: Kind::Slurm, program: "srun".into(), arguments: Vec::new() };
    let launcher = match &cluster.start {
        Start::Launch { launcher, .. } if launcher.kind != Kind::Ssh => launcher.clone(),
        Start::Lead(launched) if launched.by_srun => srun(),
        Start::Lead(_) => {
            return Err("mpirun cannot be started from within mpirun; for mpi jobs, run `benchplan run PLAN --launcher mpi --hosts ...` instead".into());
        }
        _ => mpirun(&cluster.mpirun, Vec::new()).map_err(missing)?,
    };
    let interface = if version.contains("Open MPI") { "pmix" } else { "pmi2" };
    Ok(Tools {
        worker,
        launcher,
        interface: std::env::var_os("SLURM_MPI_TYPE").is_none().then_some(interface),
    })
}

impl Worlds {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), tools: None, live: Vec::new(), ending: Vec::new() }
    }

    /// Ends the worlds in the way of `job`. For an mpi job, gives the name of the one that serves it.
    pub fn enter(
        &mut self,
        number: usize,
        job: &Job,
        inventory: &Inventory,
        options: &AttemptOptions,
    ) -> Result<Option<String>, EngineError> {
        let is_mpi = catalog::traits(&job.engine).collective == Some(CollectiveLibrary::Mpi);
        for world in
            self.live.iter_mut().filter(|world| is_mpi && !options.fresh && world.job.is_none())
        {
            if world.ranks == job.ranks && world.env == job.env && !world.launcher.has_ended() {
                world.job = Some(number);
                return Ok(Some(world.name.clone()));
            }
        }
        if !self.live.is_empty() {
            let nodes = job.nodes();
            self.end(|world| {
                world.job.is_none()
                    && world
                        .ranks
                        .iter()
                        .any(|rank| nodes.binary_search(&rank.binding.node).is_ok())
            });
        }
        is_mpi.then(|| self.launch(number, job, inventory, options)).transpose()
    }

    fn launch(
        &mut self,
        number: usize,
        job: &Job,
        inventory: &Inventory,
        options: &AttemptOptions,
    ) -> Result<String, EngineError> {
        let Tools { worker, launcher, interface } =
            self.tools.get_or_insert_with(|| find_tools(&self.cluster)).clone()?;
        let name = format!("benchplan-{}", random_text().map_err(|error| error.to_string())?);
        let share = |ranks: &[Rank]| Share {
            host: match self.cluster.start {
                Start::Local => "localhost".into(),
                // mpirun takes no `user@`.
                _ => inventory.nodes[ranks[0].binding.node as usize]
                    .host
                    .rsplit('@')
                    .take(1)
                    .collect(),
            },
            count: ranks.len(),
            command: vec![worker.clone(), name.clone()],
        };
        let shares: Vec<Share> =
            job.ranks.chunk_by(|a, b| a.binding.node == b.binding.node).map(share).collect();
        let passed: Vec<String> =
            environment::travelling().into_keys().chain(job.env.keys().cloned()).collect();
        let mut command = child::command(&launcher.ranks(&shares, &passed, interface));
        command.envs(&*job.env);
        if let Some(directory) = &options.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        let launcher = Started::new(command, false).map_err(|error| error.to_string())?;
        self.live.push(World {
            name: name.clone(),
            ranks: job.ranks.clone(),
            env: job.env.clone(),
            launcher,
            job: Some(number),
        });
        Ok(name)
    }

    /// Frees the world that ran `attempt`. After error, it ends, and its launcher's words join the result.
    pub fn leave(&mut self, attempt: &mut Attempt) {
        let Some(world) = self.live.iter_mut().find(|world| world.job == Some(attempt.job)) else {
            return;
        };
        let Some(error) = &mut attempt.error else {
            world.job = None;
            return;
        };
        if error.kind == EngineErrorKind::Crashed {
            // Only the launcher knows the signal.
            process::wait_until(Duration::from_secs(3), || world.launcher.has_ended());
        }
        if error.kind != EngineErrorKind::Failed {
            error.message += &format!("\n{}", world.launcher.account());
        }
        attempt.logs.iter_mut().take(1).for_each(|log| *log += &world.launcher.printed());
        self.end(|world| world.job == Some(attempt.job));
    }

    /// The jobs whose launcher has ended under them, each with its last words.
    pub fn collapsed(&mut self) -> Vec<(usize, String)> {
        self.ending.retain_mut(|launcher| !launcher.has_ended());
        let collapse = |world: &mut World| {
            Some((world.job.filter(|_| world.launcher.has_ended())?, world.launcher.account()))
        };
        self.live.iter_mut().filter_map(collapse).collect()
    }

    fn end(&mut self, chosen: impl Fn(&World) -> bool) {
        for mut world in self.live.extract_if(.., |world| chosen(world)) {
            world.launcher.stop();
            self.ending.push(world.launcher);
        }
    }

    pub fn close(&mut self) {
        self.end(|_| true);
    }
}
