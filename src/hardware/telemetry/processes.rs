//! Telling other people's processes on a GPU from benchplan's own.
//!
//! In a container or a virtual machine NVML may list process ids that mean nothing here. So a
//! worker is recognised by its id where that is listed, and is otherwise allowed for in the count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

#[derive(Clone, Default)]
struct GpuUser {
    /// Every GPU that it has been given. A warm worker keeps its contexts.
    gpus: BTreeSet<u32>,
    is_working: bool,
}

/// The agent's workers that have had a GPU, by process id.
#[derive(Default)]
pub struct Workers(Mutex<BTreeMap<u32, GpuUser>>);

/// A worker with the processes that it has started.
struct ProcessTree {
    members: Vec<u32>,
    /// How many of them can have a context on the GPU.
    max_contexts: usize,
}

impl Workers {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, GpuUser>> {
        self.0.lock().expect("nothing that holds the workers' lock panics")
    }

    pub fn begin(&self, pid: u32, gpus: &[u32]) {
        let mut workers = self.lock();
        let worker = workers.entry(pid).or_default();
        worker.gpus.extend(gpus);
        worker.is_working = true;
    }

    pub fn end(&self, pid: u32, living: &[u32]) {
        let mut workers = self.lock();
        workers.entry(pid).and_modify(|worker| worker.is_working = false);
        // One that is being ended keeps its context until it is gone.
        workers.retain(|pid, _| living.contains(pid) || is_alive(*pid));
    }

    /// How many of the processes that `list` finds on `gpu` are not benchplan's.
    pub fn count_other_processes(&self, gpu: u32, list: impl Fn() -> Vec<u32>) -> u32 {
        let before = list();
        let workers = self.lock().clone();
        if before.iter().all(|pid| workers.contains_key(pid)) {
            return 0;
        }
        let on_this_gpu = workers.iter().filter(|(_, worker)| worker.gpus.contains(&gpu));
        let parents = parents();
        let trees: Vec<ProcessTree> =
            on_this_gpu.map(|(pid, worker)| process_tree(*pid, worker, &parents)).collect();
        match unexplained(&before, &trees) {
            0 => 0,
            // One of ours may have ended between the listing and the look at /proc.
            count => count.min(unexplained(&list(), &trees)) as u32,
        }
    }
}

fn is_alive(pid: u32) -> bool {
    std::fs::exists(format!("/proc/{pid}")).unwrap_or(false)
}

/// Each process with its parent.
fn parents() -> BTreeMap<u32, u32> {
    let with_parent = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = std::fs::read(entry.path().join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some((
            pid,
            status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()?,
        ))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(with_parent).collect()
}

fn process_tree(pid: u32, worker: &GpuUser, parents: &BTreeMap<u32, u32>) -> ProcessTree {
    let descends = |process: &u32| {
        let ancestors = std::iter::successors(Some(*process), |child| parents.get(child).copied());
        ancestors.take(parents.len()).any(|ancestor| ancestor == pid)
    };
    let members: Vec<u32> = parents.keys().copied().filter(descends).collect();
    // A dying process loses its memory map well before its context.
    let has_driver = |pid: &&u32| {
        std::fs::read(format!("/proc/{pid}/maps")).is_ok_and(|maps| {
            maps.is_empty() || String::from_utf8_lossy(&maps).contains("/libcuda.so")
        })
    };
    // A command may use the GPU through a daemon, as under srun or docker.
    let at_least = usize::from(worker.is_working);
    ProcessTree { max_contexts: members.iter().filter(has_driver).count().max(at_least), members }
}

fn unexplained(listed: &[u32], trees: &[ProcessTree]) -> usize {
    let is_ours = |pid: &&u32| trees.iter().any(|process_tree| process_tree.members.contains(pid));
    let unseen = trees
        .iter()
        .filter(|process_tree| !process_tree.members.iter().any(|pid| listed.contains(pid)));
    let allowed: usize = unseen.map(|process_tree| process_tree.max_contexts).sum();
    (listed.len() - listed.iter().filter(is_ours).count()).saturating_sub(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_are_told_by_id_or_else_by_count() {
        let process_tree =
            |members: &[u32]| ProcessTree { members: members.to_vec(), max_contexts: 1 };
        let ours = [process_tree(&[10, 11]), process_tree(&[20])];
        assert_eq!(unexplained(&[11, 20], &ours), 0);
        assert_eq!(unexplained(&[10, 11, 20, 99], &ours), 1);
        // The host's ids, as a container sees them; and one id for all, as some sandboxes give.
        assert_eq!(unexplained(&[7001, 7002], &ours), 0);
        assert_eq!(unexplained(&[7001, 7002, 7003], &ours), 1);
        assert_eq!(unexplained(&[1, 1, 1], &ours), 1);
        assert_eq!(unexplained(&[99], &[]), 1);
    }
}
