//! Loops over cache lines, compiled for each vector width and chosen at run time.
//!
//! The caller's closure is inlined into a function built for the CPU's widest instructions, so
//! the arithmetic is written once, in safe code. Mark it `#[inline(always)]`.

use super::pattern::FloatElement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Width {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// SSE2 or NEON, which every CPU of the architecture has.
    Baseline,
}

/// A set of vector instructions that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Vectors(Width);

pub const HAS_STREAMING_STORES: bool = cfg!(target_arch = "x86_64");

impl Vectors {
    /// Widest first.
    pub fn available() -> Vec<Self> {
        let widths = [
            #[cfg(target_arch = "x86_64")]
            (Width::Avx512, is_x86_feature_detected!("avx512f")),
            #[cfg(target_arch = "x86_64")]
            (Width::Avx2, is_x86_feature_detected!("avx2")),
            (Width::Baseline, true),
        ];
        widths.into_iter().filter(|(_, present)| *present).map(|(width, _)| Self(width)).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Width::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => "avx2",
            Width::Baseline if cfg!(target_arch = "x86_64") => "sse2",
            Width::Baseline => "neon",
        }
    }

    /// Runs `work` with these instructions at the compiler's disposal.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        match self.0 {
            // SAFETY: a `Vectors` exists only for instructions that the CPU has.
            #[cfg(target_arch = "x86_64")]
            Width::Avx512 => unsafe { x86::with_avx512(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Width::Avx2 => unsafe { x86::with_avx2(work) },
            Width::Baseline => work(),
        }
    }

    /// Sets line `i` of `out` to `line(i)`, past the cache if `streaming`.
    /// A line is 64 bytes, and `out` is aligned to one.
    #[inline(always)]
    pub fn write_lines<T: FloatElement, const N: usize>(
        self,
        out: &mut [[T; N]],
        streaming: bool,
        line: impl Fn(usize) -> [T; N],
    ) {
        assert!(
            size_of::<[T; N]>() == 64 && (out.is_empty() || out.as_ptr().addr().is_multiple_of(64))
        );
        // SAFETY: the CPU has these instructions, and the lines are 64 bytes and aligned.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            match (self.0, streaming) {
                (Width::Avx512, true) => x86::stream_avx512(out, line),
                (Width::Avx512, false) => x86::store_avx512(out, line),
                (Width::Avx2, true) => x86::stream_avx2(out, line),
                (Width::Avx2, false) => x86::store_avx2(out, line),
                (Width::Baseline, true) => x86::stream_sse2(out, line),
                (Width::Baseline, false) => x86::store_sse2(out, line),
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            debug_assert!(!streaming);
            out.iter_mut().enumerate().for_each(|(at, slot)| *slot = line(at));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    #[target_feature(enable = "avx512f")]
    pub fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    #[target_feature(enable = "avx2")]
    pub fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
        work()
    }

    /// Cached stores are spelt out too: what the compiler makes of a plain loop over lines runs at
    /// a fraction of the speed.
    macro_rules! writer {
        ($name:ident, $feature:literal, $vector:ty, $store:ident) => {
            /// # Safety
            /// `L` is 64 bytes without padding, and `out` is aligned to 64 bytes.
            #[target_feature(enable = $feature)]
            pub unsafe fn $name<L: Copy>(out: &mut [L], line: impl Fn(usize) -> L) {
                for (at, slot) in out.iter_mut().enumerate() {
                    let value = line(at);
                    let (from, to) =
                        ((&raw const value).cast::<$vector>(), (&raw mut *slot).cast::<$vector>());
                    for part in 0..64 / size_of::<$vector>() {
                        // SAFETY: both stay within one line, and the fence below orders the
                        // store before any later access to it.
                        unsafe { $store(to.add(part), from.add(part).read_unaligned()) };
                    }
                }
                _mm_sfence();
            }
        };
    }

    writer!(stream_avx512, "avx512f", __m512i, _mm512_stream_si512);
    writer!(stream_avx2, "avx2", __m256i, _mm256_stream_si256);
    writer!(stream_sse2, "sse2", __m128i, _mm_stream_si128);
    writer!(store_avx512, "avx512f", __m512i, _mm512_store_si512);
    writer!(store_avx2, "avx2", __m256i, _mm256_store_si256);
    writer!(store_sse2, "sse2", __m128i, _mm_store_si128);
}
