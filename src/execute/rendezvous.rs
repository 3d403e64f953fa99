//! The private file through which processes that a launcher started together find the first of them.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::launch::environment::LaunchedRank;
use super::listener::JoinDetails;

/// In the working directory, which the nodes must share.
fn path(launched: &LaunchedRank) -> PathBuf {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let key = Sha256::digest(format!("{} {} {words:?}", launched.job, launched.size));
    format!(".benchplan-meeting-{}", hex::encode(&key[..8])).into()
}

/// Writes the file, which only this user can read. Dropping it removes it.
pub fn write(launched: &LaunchedRank, details: &JoinDetails) -> io::Result<NamedTempFile> {
    let path = path(launched);
    let attempt = || {
        // Hydra gives a launch no name, so only the lock tells a live file from a dead run's.
        if File::open(&path)
            .is_ok_and(|old| matches!(old.try_lock_shared(), Err(TryLockError::WouldBlock)))
        {
            return Err(io::Error::other("the same command is starting in this folder already"));
        }
        let mut file = NamedTempFile::new_in(".")?;
        serde_json::to_writer(&mut file, details)?;
        file.as_file().sync_data()?;
        // Some cluster file systems have no locks.
        let _ = file.as_file().try_lock();
        Ok(NamedTempFile::from_parts(
            file.persist(&path)?,
            tempfile::TempPath::try_from_path(&path)?,
        ))
    };
    attempt().map_err(|error: io::Error| advice(&path, error))
}

pub fn read(launched: &LaunchedRank) -> io::Result<JoinDetails> {
    let path = path(launched);
    std::fs::read(&path)
        .and_then(|text| Ok(serde_json::from_slice(&text)?))
        .map_err(|error| advice(&path, error))
}

fn advice(path: &std::path::Path, error: io::Error) -> io::Error {
    io::Error::other(format!(
        "the ranks cannot meet through {}: {error}; start in a folder that all nodes share, or give --listen HOST:PORT and BENCHPLAN_SECRET",
        path.display()
    ))
}
