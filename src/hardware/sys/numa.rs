//! Binding the calling thread and its memory. Threads and processes that it starts inherit both.

use std::io;
use std::path::Path;

use crate::model::{Bytes, CpuList};

/// Bits for 8192 CPUs or NUMA nodes.
type Mask = [libc::c_ulong; 128];
const WORD: u32 = libc::c_ulong::BITS;

fn mask(bits: impl Iterator<Item = u32>) -> Mask {
    let mut mask: Mask = [0; _];
    for bit in bits {
        if let Some(word) = mask.get_mut((bit / WORD) as usize) {
            *word |= 1 << (bit % WORD);
        }
    }
    mask
}

fn result(status: libc::c_long) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The CPUs that the calling thread may run on.
pub fn allowed_cpus() -> io::Result<CpuList> {
    let mut mask: Mask = [0; _];
    // SAFETY: the kernel writes at most the size that it is given.
    result(unsafe {
        libc::syscall(libc::SYS_sched_getaffinity, 0, size_of::<Mask>(), mask.as_mut_ptr())
    })?;
    let is_set = |cpu: &u32| mask[(cpu / WORD) as usize] >> (cpu % WORD) & 1 == 1;
    Ok((0..mask.len() as u32 * WORD).filter(is_set).collect())
}

pub fn pin(cpus: impl Iterator<Item = u32>) -> io::Result<()> {
    let mask = mask(cpus);
    // SAFETY: the kernel reads at most the size that it is given.
    result(unsafe {
        libc::syscall(libc::SYS_sched_setaffinity, 0, size_of::<Mask>(), mask.as_ptr())
    })
}

/// Takes new pages from `node` alone or, with `None`, from wherever the thread runs.
pub fn bind_memory(node: Option<u32>) -> io::Result<()> {
    let mask = mask(node.into_iter());
    let mode = if node.is_some() { libc::MPOL_BIND } else { libc::MPOL_DEFAULT };
    let bits: libc::c_ulong = 1025;
    // SAFETY: the kernel reads fewer than `bits` bits, and the mask has more.
    result(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) })
}

/// The NUMA node that holds most of `buffer`, by a sample of its pages.
pub fn node_of<T>(buffer: &[T]) -> Option<u32> {
    let step = buffer.len().div_ceil(64).max(1);
    let pages: Vec<*const T> = buffer.iter().step_by(step).map(std::ptr::from_ref).collect();
    let (mut nodes, no_move) =
        (vec![-1 as libc::c_int; pages.len()], std::ptr::null::<libc::c_int>());
    // SAFETY: with no nodes to move to, the kernel only writes one integer for each address.
    result(unsafe {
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
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    let field = |text: &str, name: &str| -> Option<u64> {
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    let mut available = field(&read("/proc/meminfo".as_ref())?, "MemAvailable:")? * 1024;
    for line in read("/proc/self/cgroup".as_ref()).unwrap_or_default().lines() {
        let (root, group, limit, anonymous) =
            match line.split_once("::").or(line.split_once(":memory:")) {
                Some(("0", group)) => ("/sys/fs/cgroup", group, "memory.max", "anon "),
                Some((_, group)) => {
                    ("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes", "total_rss ")
                }
                None => continue,
            };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = Path::new(root).join(group);
            if let Some(limit) = read(&folder.join(limit)).and_then(|text| field(&text, "")) {
                let used =
                    read(&folder.join("memory.stat")).and_then(|stat| field(&stat, anonymous));
                available = available.min(limit.saturating_sub(used.unwrap_or(0)));
            }
        }
    }
    Some(Bytes(available))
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
