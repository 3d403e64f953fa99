//! `ab`: two versions measured by turns, and the diff between them.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::diff::JudgingArgs;
use super::hosts::HostArgs;
use super::progress::{Progress, say};
use super::shared_args::{LimitArgs, PlanArgs};
use super::{request, start_threads};
use crate::execute::Observer;
use crate::model::names::{clip, counted};
use crate::model::{DiffRules, Env, JobId, Seconds, Side, secrets};
use crate::report::text::{one_line, printable};
use crate::run::ab::{self, AbOptions, AbSide, AbWatcher};
use crate::run::{self, Failure, Watcher};

/// Without a terminal, the progress is printed when a job is decided, and at least this often.
const PRINT_EVERY: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 no regression, 1 a job regressed or broke, 2 bad usage or \
an invalid file, 3 a job is gone or undecided, or nothing was compared, 130 interrupted.")]
pub struct AbArgs {
    #[command(flatten)]
    plan: PlanArgs,
    /// The directory of the version to compare against. Its copy of PLAN is used, if it has one. Default: this one
    #[arg(long, value_name = "DIR")]
    before: Option<PathBuf>,
    /// The directory of the version to judge. Default: this one
    #[arg(long, value_name = "DIR")]
    after: Option<PathBuf>,
    /// Set an environment variable for the jobs before
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    before_env: Vec<(String, String)>,
    /// Set an environment variable for the jobs after
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    after_env: Vec<(String, String)>,
    /// Start no more pairs after this long. Default: 110s, or the time of 20 pairs of every job if that is longer
    #[arg(long, value_name = "TIME")]
    budget: Option<Seconds>,
    /// Measure each job at least this many times on each side, whatever the budget
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    /// Store the two runs under this folder, as `before` and `after`. Default: runs/<time>-ab
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Stop once a job has regressed or broken
    #[arg(long)]
    fail_fast: bool,
    /// `ab` runs no experiments. It takes the flag so that the words for `run` serve it too
    #[arg(long, hide = true)]
    no_experiments: bool,
    #[command(flatten)]
    judging: JudgingArgs,
    #[command(flatten)]
    hosts: HostArgs,
}

fn variable(text: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
    let (name, value) = (text.split_once('=').filter(|(name, _)| is_name(name)))
        .ok_or("write it like NCCL_ALGO=Ring")?;
    Ok((name.into(), value.into()))
}

pub fn main(args: AbArgs) -> Result<u8, Failure> {
    let cluster = args.hosts.cluster()?;
    let prepare = || {
        let before = side(&args, Side::Before, args.before.as_deref(), &args.before_env)?;
        let after = side(&args, Side::After, args.after.as_deref(), &args.after_env)?;
        Ok(([before, after], args.judging.rules(DiffRules::default())?))
    };
    let (sides, rules) = prepare().map_err(|failure| run::refuse(&cluster, failure))?;
    start_threads()?;
    let options = AbOptions {
        cluster,
        out: args.out.unwrap_or_else(new_folder),
        rules,
        budget: args.budget.map(Seconds::duration),
        min_pairs: args.repeat,
        fail_fast: args.fail_fast,
    };
    let mut progress = AbProgress::new()?;
    let measured = ab::measure(sides, &options, &mut progress);
    if let Some(line) = progress.line.take() {
        line.finish_and_clear();
    }
    measured?;

    // From the stored runs, so that `diff` on them cannot give another answer.
    let runs = Side::BOTH.map(|side| vec![options.out.join(side.name())]);
    let status = args.judging.print_diff(runs)?;
    say(format!("The runs are in {}", options.out.display()));
    if progress.is_interrupted() { Err(Failure::Interrupted) } else { Ok(status) }
}

fn new_folder() -> PathBuf {
    let name = format!("runs/{}-ab", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
    let numbered = (2..).map(|number| PathBuf::from(format!("{name}-{number}")));
    let mut names = std::iter::once(PathBuf::from(&name)).chain(numbered);
    names.find(|path| !path.exists()).expect("the numbers do not end")
}

fn side(
    args: &AbArgs,
    side: Side,
    directory: Option<&Path>,
    env: &[(String, String)],
) -> Result<AbSide, Failure> {
    let directory = directory.map(|path| existing_directory(side, path)).transpose()?;
    // Use the side's copy of a file. If it has none, make the path absolute, so that a rerun in the
    // side's directory finds it.
    let own_copy = |name: &String| match &directory {
        Some(directory) if directory.join(name).is_file() => text_of(&directory.join(name)),
        Some(_) if Path::new(name).is_file() => {
            std::path::absolute(name).map_or(name.clone(), |path| text_of(&path))
        }
        _ => name.clone(),
    };
    let baseline = args.plan.limits.baseline.iter().map(own_copy).collect();
    let mut request = request(&PlanArgs {
        plan: args.plan.plan.as_ref().map(own_copy),
        limits: LimitArgs { baseline, ..args.plan.limits },
        ..args.plan.clone()
    })?;
    request.command.extend(args.hosts.words());
    if directory.is_some() || !env.is_empty() {
        if directory.is_some() && request.command[0].contains('/') {
            request.command[0] = text_of(&std::path::absolute(&request.command[0])?);
        }
        let change = directory.iter().flat_map(|path| ["-C".to_owned(), text_of(path)]);
        let assignments = env.iter().map(|(name, value)| format!("{name}={value}"));
        request
            .command
            .splice(..0, ["env".to_owned()].into_iter().chain(change).chain(assignments));
    }
    request.command = request.command.iter().map(|word| secrets::redact_word(word)).collect();
    Ok(AbSide { request, directory, env: Env::from_iter(env.iter().cloned()) })
}

fn text_of(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn existing_directory(side: Side, path: &Path) -> Result<PathBuf, Failure> {
    let refusal =
        |why: &str| Failure::invalid(format!("--{} {}: {why}", side.name(), path.display()));
    let absolute = path.canonicalize().map_err(|error| refusal(&error.to_string()))?;
    if !absolute.is_dir() {
        Err(refusal("it is not a directory"))
    } else if absolute.to_str().is_none() {
        Err(refusal("its path is not UTF-8"))
    } else {
        Ok(absolute)
    }
}

/// Shows which jobs are still undecided: in one line on a terminal, and in plain lines anywhere
/// else.
struct AbProgress {
    signals: Progress,
    line: Option<ProgressBar>,
    /// When a plain line was last printed, and how many jobs were open then.
    printed: Option<(Instant, usize)>,
}

impl AbProgress {
    fn new() -> io::Result<Self> {
        // Some CI runners give their jobs a terminal.
        let is_terminal = io::stderr().is_terminal() && std::env::var_os("CI").is_none();
        let line = is_terminal.then(ProgressBar::new_spinner).filter(|line| !line.is_hidden());
        if let Some(line) = &line
            && let Ok(style) = ProgressStyle::with_template("{elapsed:>4} {wide_msg}")
        {
            line.set_style(style);
            line.set_message("measuring the first pair of each job");
            line.enable_steady_tick(Duration::from_millis(250));
        }
        Ok(Self { signals: Progress::new()?, line, printed: None })
    }
}

impl Observer for AbProgress {
    fn is_interrupted(&self) -> bool {
        self.signals.is_interrupted()
    }

    fn notice(&self, text: &str) {
        match &self.line {
            Some(line) => line.println(printable(text)),
            None => say(printable(text)),
        }
    }
}

impl Watcher for AbProgress {}

impl AbWatcher for AbProgress {
    fn judged(&mut self, pairs: u32, open: &[JobId], jobs: usize) {
        let (pairs, jobs) = (counted(pairs as usize, "pair"), counted(jobs, "job"));
        let names = open.iter().take(20).map(|id| one_line(id)).collect::<Vec<_>>().join(" ");
        let text = match open.len() {
            0 => format!("after {pairs}, no job is open"),
            count => format!("after {pairs}, {count} of {jobs} open: {}", clip(&names, 200)),
        };
        if let Some(line) = &self.line {
            line.set_message(text);
        } else if self
            .printed
            .is_none_or(|(at, was)| was != open.len() || at.elapsed() > PRINT_EVERY)
        {
            say(text);
            self.printed = Some((Instant::now(), open.len()));
        }
    }
}
