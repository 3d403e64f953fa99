//! The library's public face. It is small because all of it must keep working in every release.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::model::{JudgedJob, Verdict};
use crate::run::{self, Failure, Flags, Options, Request, Unwatched};

static INITIALISED: AtomicBool = AtomicBool::new(false);

/// Call this first in `main`. benchplan measures in worker processes, which are your executable
/// started again; in those, this does their work and never returns.
pub fn init() {
    crate::execute::serve_if_asked();
    INITIALISED.store(true, Ordering::Relaxed);
}

/// One engine with its parameters, as `benchplan bench` takes them.
#[derive(Clone, Debug)]
pub struct Bench {
    engine: String,
    params: Vec<(String, String)>,
}

impl Bench {
    /// `benchplan list engines` gives the names.
    pub fn new(engine: &str) -> Self {
        Self { engine: engine.into(), params: Vec::new() }
    }

    /// Adds values for a parameter, written as on the command line: `"triad"`, `"read,write"`, `"1K..1G"`.
    #[must_use]
    pub fn set(mut self, parameter: &str, values: &str) -> Self {
        self.params.push((parameter.into(), values.into()));
        self
    }

    /// Runs every combination. A job that crashes or cannot run is an [`Outcome`] that has not passed.
    ///
    /// # Errors
    /// If a parameter is invalid, [`init`] was not called, or no worker can be started.
    pub fn run(&self) -> Result<Vec<Outcome>, Error> {
        let attempt = || {
            if !INITIALISED.load(Ordering::Relaxed) {
                return Err(Failure::invalid("call benchplan::init() at the start of main"));
            }
            let mut flags =
                Flags::new(crate::catalog::engine(&self.engine).map_err(Failure::invalid)?);
            self.params
                .iter()
                .try_for_each(|(name, values)| flags.add(name, values))
                .map_err(Failure::invalid)?;
            run::execute(Request::of(flags.plan()?), Options::default(), &mut Unwatched)
        };
        let report = attempt().map_err(|failure| Error(failure.to_string()))?;
        Ok(report.jobs.into_iter().map(Outcome).collect())
    }
}

/// What became of one job.
#[derive(Clone, Debug)]
pub struct Outcome(JudgedJob);

impl Outcome {
    /// The job's id, like `nccl/op=all_reduce,size=1KiB@n0.gpus`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Whether it was measured, and no data was wrong.
    pub fn passed(&self) -> bool {
        self.0.verdict == Verdict::Pass
    }

    /// Why it passed, failed or did not run.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The median of a metric, in bytes a second or in seconds.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.0.metrics.get(name).map(|metric| metric.value)
    }

    /// The codes of its findings, like `cache-resident`.
    pub fn findings(&self) -> impl Iterator<Item = &str> {
        self.0.findings.iter().map(|finding| finding.code.name())
    }
}

/// Why nothing could be measured.
#[derive(Clone, Debug)]
pub struct Error(String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.trim_start_matches("error: "))
    }
}

impl std::error::Error for Error {}
