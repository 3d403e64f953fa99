//! Finding and reading the files that `import` and `report` are given.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use crate::import::{FileContents, Hints, MAX_BYTES};
use crate::model::hostlist;
use crate::run::store;

/// The folder of the stored run that `path` names. `None` for a log, or a folder of logs.
pub fn stored_run(path: &Path) -> Option<&Path> {
    let holds_logs = || path.is_dir() && files_under(path).is_ok_and(|files| !files.is_empty());
    store::run_folder(path).filter(|_| !holds_logs())
}

/// What each file holds, with each folder replaced by the files under it.
pub fn read(paths: &[PathBuf], hints: &Hints) -> Result<Vec<FileContents>, String> {
    let mut files = Vec::new();
    for path in paths {
        let cannot = |why: String| format!("cannot import {}: {why}", path.display());
        match path.is_dir().then(|| files_under(path)) {
            None => files.push(path.clone()),
            Some(Err(error)) => return Err(cannot(error.to_string())),
            Some(Ok(found)) if found.is_empty() && paths.len() == 1 => {
                return Err(cannot("the folder holds no log".into()));
            }
            Some(Ok(found)) => files.extend(found),
        }
    }
    let is_one_of_several = files.len() > 1;
    let contents = |path: &PathBuf| {
        let is_piped = path == Path::new("-");
        let name = if is_piped { "standard input".into() } else { path.display().to_string() };
        let cannot = |why: String| format!("cannot import {name}: {why}");
        if is_one_of_several && is_binary(path) {
            return Ok(FileContents::foreign(name));
        }
        let text = text(path, is_piped).map_err(|error| cannot(error.to_string()))?;
        FileContents::of(name.clone(), &text, hints).map_err(cannot)
    };
    // Collected in full, so that the first file at fault is always the one named.
    files.par_iter().map(contents).collect::<Vec<_>>().into_iter().collect()
}

/// Each file once, in the order of the names. Hidden files and stored runs are left out.
fn files_under(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut pending, mut seen) = (Vec::new(), vec![folder.to_owned()], HashSet::new());
    while let Some(folder) = pending.pop() {
        if store::holds_a_run(&folder) || !seen.insert(folder.canonicalize()?) {
            continue;
        }
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if path.is_dir() => pending.push(path),
                // Keep a dangling link, so that its log is reported as missing. Skip pipes and
                // sockets.
                path if path.is_file() || !path.exists() => files.push(path),
                _ => {}
            }
        }
    }
    files.sort_by_cached_key(|file| hostlist::natural_order(&file.to_string_lossy()));
    files.retain(|file| file.canonicalize().map_or(true, |own| seen.insert(own)));
    Ok(files)
}

/// Whether the file has a NUL byte near its start, as archives, pictures and core dumps do.
fn is_binary(path: &Path) -> bool {
    let mut head = Vec::new();
    path.is_file()
        && File::open(path).and_then(|file| file.take(64).read_to_end(&mut head)).is_ok()
        && encoding_rs::Encoding::for_bom(&head).is_none()
        // A log that was written over begins with nothing but zeros.
        && head.first() != Some(&0)
        && head.contains(&0)
}

/// UTF-8, or what a byte-order mark says. Other bytes are no error: programs print all sorts.
fn text(path: &Path, is_piped: bool) -> io::Result<String> {
    let source: Box<dyn Read> =
        if is_piped { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES.0 + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES.0 {
        return Err(io::Error::other(format!(
            "it is over the limit of {MAX_BYTES}; filter out the debug lines"
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
