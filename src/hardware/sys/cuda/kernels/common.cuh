// Shared by every module. `ci/build-ptx` compiles each .cu file into the .ptx beside it.
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

// What a check found. Mirrors `Findings` in check.rs.
struct Findings {
    u64 wrong;
    u64 first;
    // Of some wrong element: the host checks `first` alone to learn that element's.
    u64 expected;
    u64 found;
    u64 word_sum;
};

INLINE u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }

INLINE u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

INLINE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A whole number from 1 to 2^20, so that sums and stencils of them are exact in f32.
// Mirrors `pattern` in ../../pattern.rs.
INLINE u32 pattern(u32 seed, u64 index) {
    u32 h = (u32)index * 0x9E3779B1u + (u32)(index >> 32) * 0x7FEB352Du + seed * 0x846CA68Bu;
    h ^= h >> 15;
    return (h * 0x85EBCA77u >> 12) + 1;
}

INLINE u32 word_sum(float value) { return __float_as_uint(value); }

INLINE u32 word_sum(double value) { return (u32)__double2hiint(value) + (u32)__double2loint(value); }

// Adds every thread's `sum` to `*total`. The whole warp must call it.
INLINE void add_to(u32 *total, u32 sum) {
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

// One thread's wrong elements, which it reports once.
struct Tally {
    u64 wrong = 0, first, expected, found;

    INLINE void note(u64 index, u64 wanted, u64 got) {
        if (wrong++ == 0) first = index, expected = wanted, found = got;
    }

    INLINE void report(Findings *findings) const {
        if (wrong == 0) return;
        atomicAdd(&findings->wrong, wrong);
        atomicMin(&findings->first, first);
        findings->expected = expected;
        findings->found = found;
    }
};
