// Transfers by kernel, and the pointer chase.
#include "common.cuh"

// Mirrors THREADS in transfer.rs.
constexpr int THREADS = 512;

// One transfer of a launch. Mirrors `Entry` in transfer.rs.
struct Entry {
    const float *sources[16];
    float *destinations[16];
    u64 count;
    u32 source_count, destination_count, first_block, blocks;
    // What it writes if it has no source.
    float constant;
    // Of the launch that stamped: what it read if it has no destination, when its first block
    // began, and when its last block ended.
    u32 word_sum;
    u64 began, ended;
};

INLINE void operator+=(float4 &a, float4 b) { a.x += b.x, a.y += b.y, a.z += b.z, a.w += b.w; }

INLINE u32 word_sum(float4 v) { return word_sum(v.x) + word_sum(v.y) + word_sum(v.z) + word_sum(v.w); }

INLINE void splat(float4 &v, float value) { v = make_float4(value, value, value, value); }

INLINE void splat(float &v, float value) { v = value; }

// Moves DEPTH elements, `stride` apart, with all of a source's loads in flight at once.
template <int DEPTH, typename V> INLINE u32 move(const Entry &entry, u64 at, u64 stride) {
    V sum[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
        if (entry.source_count == 0) splat(sum[k], entry.constant);
        else sum[k] = __ldcg((const V *)entry.sources[0] + at + k * stride);
    }
#pragma unroll 1
    for (u32 s = 1; s < entry.source_count; s++)
#pragma unroll
        for (int k = 0; k < DEPTH; k++) sum[k] += __ldcg((const V *)entry.sources[s] + at + k * stride);
#pragma unroll 1
    for (u32 d = 0; d < entry.destination_count; d++)
#pragma unroll
        for (int k = 0; k < DEPTH; k++) __stcg((V *)entry.destinations[d] + at + k * stride, sum[k]);
    u32 words = 0;
    if (entry.destination_count == 0)
#pragma unroll
        for (int k = 0; k < DEPTH; k++) words += word_sum(sum[k]);
    return words;
}

// The blocks of each entry stride through its arrays together.
KERNEL __launch_bounds__(THREADS, 2) transfer(Entry *entries, u32 stamp) {
    __shared__ Entry entry;
    Entry *own = entries;
    while (blockIdx.x >= own->first_block + own->blocks) own++;
    if (threadIdx.x < sizeof(Entry) / 8) ((u64 *)&entry)[threadIdx.x] = ((const u64 *)own)[threadIdx.x];
    if (stamp && threadIdx.x == 0) atomicMin(&own->began, nanoseconds());
    __syncthreads();

    constexpr int DEPTH = 6;
    u64 stride = (u64)entry.blocks * THREADS, vectors = entry.count / 4;
    u64 thread = (u64)(blockIdx.x - entry.first_block) * THREADS + threadIdx.x, at = thread;
    u32 words = 0;
    for (; at + (DEPTH - 1) * stride < vectors; at += DEPTH * stride) words += move<DEPTH, float4>(entry, at, stride);
    for (; at < vectors; at += stride) words += move<1, float4>(entry, at, 0);
    if (thread < entry.count % 4) words += move<1, float>(entry, vectors * 4 + thread, 0);

    if (stamp) {
        if (entry.destination_count == 0) add_to(&own->word_sum, words);
        __syncthreads();
        if (threadIdx.x == 0) atomicMax(&own->ended, nanoseconds());
    } else if (words == 0x5EED5EEDu) {
        // Keeps the compiler from dropping loads whose values go nowhere else.
        own->constant = entry.constant;
    }
}

// Two copies of one length, on alternate warps. Over a link, this holds the two directions in
// step: from blocks of their own, the writes of one delay the read requests of the other.
KERNEL interleave(const float *from_a, float *to_a, const float *from_b, float *to_b, u64 count) {
    u64 warp = thread_index() / 32, at = (warp / 2 * 32 + threadIdx.x % 32) * 4;
    const float *from = warp % 2 ? from_b : from_a;
    float *to = warp % 2 ? to_b : to_a;
    if (at + 4 <= count) __stcg((float4 *)(to + at), __ldcg((const float4 *)(from + at)));
    else for (; at < count; at++) to[at] = from[at];
}

// Makes each 128-byte line point to the next, and the last to the first.
KERNEL link_lines(u64 *lines, u64 count) {
    for (u64 i = thread_index(); i < count; i += thread_count())
        lines[i * 16] = (u64)(lines + (i + 1) % count * 16);
}

// One block follows `hops` pointers on from `state[0]`, and adds the time taken to `state[1]`.
// The host varies `turn`, so that every multiprocessor's distance counts.
KERNEL chase(u64 *state, u32 hops, u32 turn) {
    if (blockIdx.x != turn) return;
    u64 at = state[0], began = nanoseconds();
#pragma unroll 1
    for (u32 hop = 0; hop < hops; hop++)
        asm volatile("ld.global.cg.u64 %0, [%0];" : "+l"(at) : : "memory");
    state[0] = at;
    state[1] += nanoseconds() - began;
}
