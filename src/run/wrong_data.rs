//! Wrong data of jobs that are still running. It waits in a file beside the results, so that a
//! resume finds it even after the run was killed.

use std::fs::{self, File};
use std::io::{self, Write};

use super::store::Folder;
use crate::model::{Measurement, Run};

const FILE: &str = "wrong-data.jsonl";

/// `measurement` is what is to be stored if its attempt never ends.
pub fn note(folder: &Folder, measurement: &Measurement) -> io::Result<()> {
    let mut line = serde_json::to_vec(measurement)?;
    line.push(b'\n');
    let mut file = File::options().append(true).create(true).open(folder.path.join(FILE))?;
    file.write_all(&line)?;
    file.sync_data()
}

/// Removes the file, once the results hold all that it does.
pub fn forget(folder: &Folder) {
    // Most runs never had one.
    let _ = fs::remove_file(folder.path.join(FILE));
}

/// Adds to `run`, and to its results, the noted attempts that never ended.
pub fn recover(folder: &mut Folder, run: &mut Run) -> io::Result<()> {
    let text = match fs::read(folder.path.join(FILE)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        text => text?,
    };
    let set_aside = run.record.attempts_set_aside();
    // A kill may have cut the last line short.
    for noted in serde_json::Deserializer::from_slice(&text).into_iter().map_while(Result::ok) {
        let Measurement { job, attempt, .. } = &noted;
        let Some(number) = run.record.plan.jobs.iter().position(|own| *own.id == **job) else {
            continue;
        };
        let attempts = &mut run.attempts[number];
        if *attempt > set_aside.get(job).unwrap_or(&0) + attempts.len() as u32 {
            folder.append(&noted)?;
            attempts.push(noted);
        }
    }
    folder.sync()?;
    forget(folder);
    Ok(())
}
