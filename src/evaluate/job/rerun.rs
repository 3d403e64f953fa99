//! The command that runs one job again.

use crate::catalog::sampling::together_group;
use crate::model::{Job, RunRecord};

/// The command that runs `job` alone. A baseline that says nothing of it is left out, because a
/// baseline that matches no job is an error. A job that is `together` needs the others' load.
/// One that failed by comparison with others `needs_its_suite`, because alone it would pass.
pub fn command(record: &RunRecord, job: &Job, needs_its_suite: bool) -> Option<String> {
    record.command.first()?;
    if together_group(job).is_some() {
        let words = record.command_with(record.selection.clone());
        return shlex::try_join(words.iter().map(String::as_str)).ok();
    }
    let wanted: &str = if needs_its_suite { &job.suite } else { &job.id };
    let only = if wanted.starts_with('-') {
        vec![format!("--only={wanted}")]
    } else {
        vec!["--only".into(), wanted.into()]
    };
    let mut words = record.command_with(only);
    let is_used = |path: &str| {
        job.limits
            .iter()
            .any(|limit| limit.source.strip_prefix(path).is_some_and(|rest| rest.starts_with(':')))
    };
    let is_unused_baseline = |pair: &[String]| pair[0] == "--baseline" && !is_used(&pair[1]);
    while let Some(at) =
        words.windows(2).take_while(|pair| pair[0] != "--").position(is_unused_baseline)
    {
        words.drain(at..at + 2);
    }
    shlex::try_join(words.iter().map(String::as_str)).ok()
}
