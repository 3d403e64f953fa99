//! Binding the calling thread and its memory. Threads and processes that it starts inherit both.

use std::io;
use std::path::Path;

use crate::model::{Bytes, CpuList};

/// Bits for 8192 CPUs or NUMA nodes.
type BitMask = [libc::c_ulong; 128];
const WORD: u32 = libc::c_ulong::BITS;

fn mask(bits: impl Iterator<Item = u32>) -> BitMask {
    let mut mask: BitMask = [0; _];
    for bit in bits {
        if let Some(word) = mask.get_mut((bit / WORD) as usize) {
            *word |= 1 << (bit % WORD);
        }
    }
    mask
}

fn check_status(status: libc::c_long) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> io::Result<CpuList> {
    let mut mask: BitMask = [0; _];
    // SAFETY: the kernel writes at most the size that it is given.
    check_status(unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, size_of::<BitMask>(), mask.as_mut_ptr())
    })?;
    let is_set = |cpu: &u32| mask[(cpu / WORD) as usize] >> (cpu % WORD) & 1 == 1;
    Ok((0..mask.len() as u32 * WORD).filter(is_set).collect())
}

pub fn pin(cpus: impl Iterator<Item = u32>) -> io::Result<()> {
    let mask = mask(cpus);
    // SAFETY: the kernel reads at most the size that it is given.
    check_status(unsafe {
        libc::syscall(libc::SYS_sched_setaffinity, 0, size_of::<BitMask>(), mask.as_ptr())
    })
}

/// Takes new pages from `node` alone or, with `None`, from wherever the thread runs.
pub fn bind_memory(node: Option<u32>) -> io::Result<()> {
    let mask = mask(node.into_iter());
    let mode = if node.is_some() { libc::MPOL_BIND } else { libc::MPOL_DEFAULT };
    let bits: libc::c_ulong = 1025;
    // SAFETY: the kernel reads fewer than `bits` bits, and the mask has more.
    check_status(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) })
}

/// The NUMA node that holds most of `buffer`, by a sample of its pages.
pub fn node_of<T>(buffer: &[T]) -> Option<u32> {
    let step = buffer.len().div_ceil(64).max(1);
    let pages: Vec<*const T> = buffer.iter().step_by(step).map(std::ptr::from_ref).collect();
    let (mut nodes, no_move) =
        (vec![-1 as libc::c_int; pages.len()], std::ptr::null::<libc::c_int>());
    // SAFETY: with no nodes to move to, the kernel only writes one integer for each address.
    check_status(unsafe {
        let (count, nodes) = (pages.len(), nodes.as_mut_ptr());
        libc::syscall(libc::SYS_move_pages, 0, count, pages.as_ptr(), no_move, nodes, 0)
    })
    .ok()?;
    nodes.retain(|node| *node >= 0);
    nodes.sort_unstable();
    nodes.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map(|same| same[0] as u32)
}

/// The host memory that this process could take now: the kernel's estimate, within its cgroups' limits.
pub fn available_memory() -> Option<Bytes> {
    let mut available = number_in(Path::new("/proc/meminfo"), "MemAvailable:")? * 1024;
    for line in std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (files, group) = if let Some(group) = line.strip_prefix("0::") {
            (CGROUP_V2, group)
        } else if let Some((_, group)) = line.split_once(":memory:") {
            (CGROUP_V1, group)
        } else {
            continue;
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(files.root).join(group);
            if let Some(limit) = number_in(&folder.join(files.limit), "") {
                let used = number_in(&folder.join("memory.stat"), files.anonymous_key);
                available = available.min(limit.saturating_sub(used.unwrap_or(0)));
            }
        }
    }
    Some(Bytes(available))
}

/// Where a version of cgroups keeps a group's memory limit, and its use of anonymous memory.
struct CgroupFiles {
    root: &'static str,
    limit: &'static str,
    anonymous_key: &'static str,
}

const CGROUP_V1: CgroupFiles = CgroupFiles {
    root: "/sys/fs/cgroup/memory",
    limit: "memory.limit_in_bytes",
    anonymous_key: "total_rss ",
};
const CGROUP_V2: CgroupFiles =
    CgroupFiles { root: "/sys/fs/cgroup", limit: "memory.max", anonymous_key: "anon " };

/// The number after `key`, on the first line of the file that begins with `key` and a number.
fn number_in(file: &Path, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pinned_thread_keeps_to_its_cpu() {
        let last = allowed_cpus().unwrap().iter().last().unwrap();
        let pinned =
            std::thread::spawn(move || pin([last].into_iter()).and_then(|()| allowed_cpus()));
        assert_eq!(pinned.join().unwrap().unwrap().to_string(), last.to_string());
    }
}
