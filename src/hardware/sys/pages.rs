//! Host memory straight from the kernel, so that its first touch decides its NUMA node.

use std::io;
use std::ptr::NonNull;

use super::pattern::FloatElement;

const HUGE_PAGE: usize = 2 << 20;

pub struct Pages {
    mapping: NonNull<libc::c_void>,
    mapped: usize,
    /// Where the usable bytes begin within the mapping.
    skip: usize,
    bytes: usize,
}

// SAFETY: `Pages` owns its mapping as a `Box<[u8]>` owns its bytes.
unsafe impl Send for Pages {}
// SAFETY: as above; shared access only reads.
unsafe impl Sync for Pages {}

impl Pages {
    /// Untouched memory that begins `stagger` cache lines into a huge page. Arrays that are walked
    /// together want different staggers, or they compete for the same cache sets and banks.
    pub fn new(bytes: usize, stagger: usize) -> io::Result<Self> {
        let pages = Self::plain(bytes, stagger)?;
        // SAFETY: advice on our own mapping. Where it is refused, small pages serve.
        unsafe { libc::madvise(pages.mapping.as_ptr(), pages.mapped, libc::MADV_HUGEPAGE) };
        Ok(pages)
    }

    /// As `new`, with huge pages only where the system gives them unasked, as to `malloc`.
    pub fn plain(bytes: usize, stagger: usize) -> io::Result<Self> {
        let mapped = bytes + stagger * 64 + HUGE_PAGE;
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), mapped, access, kind, -1, 0) };
        let mapping = NonNull::new(address).filter(|_| address != libc::MAP_FAILED);
        let mapping = mapping.ok_or_else(io::Error::last_os_error)?;

        let skip = address.addr().next_multiple_of(HUGE_PAGE) - address.addr() + stagger * 64;
        Ok(Self { mapping, mapped, skip, bytes })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.mapping.as_ptr().cast::<u8>().wrapping_add(self.skip)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: in bounds, and zeroed by the kernel.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes) }
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `as_bytes`, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.bytes) }
    }

    /// Reads the last byte afresh, because a device may be writing it.
    pub fn watch_last_byte(&self) -> u8 {
        // SAFETY: within the mapping, which is longer than `skip` even if there are no bytes.
        unsafe { self.start().add(self.bytes.saturating_sub(1)).read_volatile() }
    }

    pub fn elements<T: FloatElement>(&self) -> &[T] {
        // SAFETY: in bounds, aligned to 64 bytes, zeroed by the kernel, and any bits are a `FloatElement`.
        unsafe { std::slice::from_raw_parts(self.start().cast(), self.bytes / size_of::<T>()) }
    }

    pub fn elements_mut<T: FloatElement>(&mut self) -> &mut [T] {
        // SAFETY: as in `elements`, and `&mut self` makes the borrow unique.
        unsafe { std::slice::from_raw_parts_mut(self.start().cast(), self.bytes / size_of::<T>()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: our own mapping, of which no borrow outlives `self`.
        unsafe { libc::munmap(self.mapping.as_ptr(), self.mapped) };
    }
}
