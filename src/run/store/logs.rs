//! The files in `logs/`: one for each rank that printed, within bounds.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::files::{at, file_name};
use crate::model::{Measurement, secrets};

/// If more ranks than this have printed, most of them share one file.
const MAX_FILES_OF_AN_ATTEMPT: usize = 64;
/// After about this many files, the next go in `logs/2/`, then in `logs/3/`.
const MAX_FILES_IN_A_FOLDER: usize = 1000;

pub struct LogFiles {
    run_folder: PathBuf,
    /// Counts from 1, which is `logs/` itself.
    folder_number: usize,
    files_in_folder: usize,
}

impl LogFiles {
    pub fn new(run_folder: &Path) -> io::Result<Self> {
        let logs = run_folder.join("logs");
        at(run_folder, fs::create_dir_all(&logs))?;
        let files_in_folder = at(&logs, fs::read_dir(&logs))?.count();
        Ok(Self { run_folder: run_folder.into(), folder_number: 1, files_in_folder })
    }

    /// Stores what each rank printed in an attempt at job `number`. Gives the paths within the run's folder.
    pub fn write(
        &mut self,
        number: usize,
        attempt: &Measurement,
        logs: &[String],
    ) -> io::Result<Vec<String>> {
        let mut ranks: Vec<usize> =
            (0..logs.len()).filter(|rank| !logs[*rank].is_empty()).collect();
        if ranks.is_empty() {
            return Ok(Vec::new());
        }
        let mut in_shared_file = Vec::new();
        if ranks.len() > MAX_FILES_OF_AN_ATTEMPT {
            let at_fault = attempt.error.as_ref().and_then(|error| error.ranks.first());
            let at_fault = at_fault.map_or(0, |state| state.rank as usize);
            (ranks, in_shared_file) =
                ranks.into_iter().partition(|rank| [0, at_fault].contains(rank));
        }
        let (folder, job) = (self.folder_with_room()?, file_name(&attempt.job));
        let stem = format!("{folder}/{number}-{job}.attempt{}", attempt.attempt);
        let mut paths = Vec::new();
        for rank in ranks {
            let path = format!("{stem}.rank{rank}.log");
            self.create(&path, |out| out.write_all(secrets::redact(&logs[rank]).as_bytes()))?;
            paths.push(path);
        }
        if !in_shared_file.is_empty() {
            let path = format!("{stem}.other-ranks.log");
            self.create(&path, |out| {
                in_shared_file.iter().try_for_each(|rank| {
                    writeln!(
                        out,
                        "==> rank {rank} <==\n{}",
                        secrets::redact(logs[*rank].trim_end())
                    )
                })
            })?;
            paths.push(path);
        }
        Ok(paths)
    }

    fn folder_with_room(&mut self) -> io::Result<String> {
        let name =
            |number: usize| if number == 1 { "logs".into() } else { format!("logs/{number}") };
        while self.files_in_folder >= MAX_FILES_IN_A_FOLDER {
            self.folder_number += 1;
            let path = self.run_folder.join(name(self.folder_number));
            at(&path, fs::create_dir_all(&path))?;
            // A resumed run finds files there.
            self.files_in_folder = at(&path, fs::read_dir(&path))?.count();
        }
        Ok(name(self.folder_number))
    }

    fn create(
        &mut self,
        path: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        self.files_in_folder += 1;
        let path = self.run_folder.join(path);
        let mut file = BufWriter::new(at(&path, File::create(&path))?);
        at(&path, write(&mut file).and_then(|()| file.flush()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{EngineError, Phase, RankState};

    fn logs(ranks: usize) -> Vec<String> {
        (0..ranks).map(|rank| format!("printed by {rank}\n")).collect()
    }

    fn attempt() -> Measurement {
        Measurement { job: "s".into(), attempt: 1, ..Measurement::default() }
    }

    #[test]
    fn of_many_ranks_only_the_first_and_the_one_at_fault_have_files_of_their_own() {
        let folder = tempfile::tempdir().unwrap();
        let (host, output) = Default::default();
        let at_fault = RankState { rank: 700, host, phase: Phase::Connect, waiting: false, output };
        let error = Some(EngineError { ranks: vec![at_fault], .."failed".into() });
        let mut files = LogFiles::new(folder.path()).unwrap();
        let paths = files.write(3, &Measurement { error, ..attempt() }, &logs(2048)).unwrap();
        let ends = ["rank0", "rank700", "other-ranks"];
        assert_eq!(paths, ends.map(|end| format!("logs/3-s.attempt1.{end}.log")));
        let shared = fs::read_to_string(folder.path().join(&paths[2])).unwrap();
        assert!(shared.starts_with("==> rank 1 <==\nprinted by 1\n==> rank 2 <==\n"));
        assert_eq!(shared.matches("printed by").count(), 2046);
    }

    #[test]
    fn a_full_folder_is_followed_by_another_also_after_a_resume() {
        let folder = tempfile::tempdir().unwrap();
        let write = |job: usize| {
            let mut files = LogFiles::new(folder.path()).unwrap();
            files.write(job, &attempt(), &logs(50)).unwrap().remove(0)
        };
        let first_paths: Vec<String> = (0..41).map(write).collect();
        assert_eq!(first_paths[19], "logs/19-s.attempt1.rank0.log");
        assert_eq!(first_paths[20], "logs/2/20-s.attempt1.rank0.log");
        assert_eq!(first_paths[40], "logs/3/40-s.attempt1.rank0.log");
    }
}
