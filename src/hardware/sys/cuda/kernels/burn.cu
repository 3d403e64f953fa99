// Tensor cores, shared memory and GPU memory at once, with every result checked.
// Needs compute capability 8.0.
#include "common.cuh"

// These mirror the constants in burn.rs. A warp multiplies 64 x 128 by 128 x 64 in steps of 16.
constexpr int THREADS = 256;
constexpr int STEPS = 8;
constexpr int SETS = 16;
// Vectors of 16 bytes that a thread has in flight. A warp's 32 x DEPTH make a tile.
constexpr int DEPTH = 8;
constexpr u32 TILE_TRAFFIC = 2 * 32 * DEPTH * 16;
constexpr u32 PRODUCT_OPERATIONS = 2 * 64 * 64 * 16 * STEPS;

// Two matrices of f16, already in the order of mma's fragments, and each lane's checksum of
// their product, which the host worked out in integers.
struct Operands {
    uint4 fragments[STEPS][8][32];
    u32 checksums[32];
};

// Mirrors `Fault` in burn.rs.
struct Fault {
    u64 count, place, expected, found;

    INLINE void note(u64 at, u64 wanted, u64 got) {
        if (count++ == 0) place = at, expected = wanted, found = got;
    }

    // The first thread to report gives the example.
    INLINE void report(Fault *all) const {
        if (count > 0 && atomicAdd(&all->count, count) == 0)
            all->place = place, all->expected = expected, all->found = found;
    }
};

// Mirrors `Outcome` in burn.rs.
struct Outcome {
    u64 tiles, products;
    Fault memory, tensor;
};

// What vector `index` holds after `pass`. No two vectors are alike, which shows a wrong address,
// and an odd pass inverts the one before, so that every bit is seen to hold both values.
INLINE ulonglong2 contents(u64 pass, u64 index) {
    u64 x = (index + (pass / 2 + 1) * 0xD1342543DE82EF95ull) * 0x9E3779B97F4A7C15ull;
    x ^= x >> 32;
    u64 y = x * 0xBF58476D1CE4E5B9ull, invert = 0 - pass % 2;
    return {x ^ invert, y ^ y >> 32 ^ invert};
}

INLINE void mma(float (&sum)[4], const uint4 &a, u32 b0, u32 b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// This lane's checksum of the product. Every partial sum is a whole number below 2^24, so the
// order of the steps does not matter; `turn` varies it, or the compiler would multiply only once.
INLINE u32 multiply(const uint4 (&fragments)[STEPS][8][32], u32 lane, u32 turn) {
    float sums[4][8][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const auto &own = fragments[(step + turn) % STEPS];
        uint4 a[4];
#pragma unroll
        for (int row = 0; row < 4; row++) a[row] = own[row][lane];
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            uint4 b = own[4 + pair][lane];
#pragma unroll
            for (int row = 0; row < 4; row++) {
                mma(sums[row][2 * pair], a[row], b.x, b.y);
                mma(sums[row][2 * pair + 1], a[row], b.z, b.w);
            }
        }
    }
    u32 checksum = 0;
    // Adding zero makes the two zeros one.
#pragma unroll
    for (int at = 0; at < 128; at++) checksum += word_sum(__fadd_rn(sums[at / 32][at / 4 % 8][at % 4], 0));
    return checksum;
}

INLINE u32 multiprocessor() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// Checks that `memory` holds what the pass before left, and writes this pass's pattern. While a
// tile is on its way, the warp does `intensity` operations for each byte that it moves.
// Pass 0 has nothing to check in memory.
KERNEL __launch_bounds__(THREADS, 1)
burn(ulonglong2 *memory, u64 tiles, u64 pass, u32 intensity, const Operands *sets, Outcome *outcome) {
    __shared__ uint4 fragments[STEPS][8][32];
    const Operands &operands = sets[(blockIdx.x + pass) % SETS];
    const u32 lane = threadIdx.x % 32, checksum = operands.checksums[lane];
    for (int step = 0; step < STEPS; step++)
        fragments[step][threadIdx.x / 32][lane] = operands.fragments[step][threadIdx.x / 32][lane];
    __syncthreads();

    Fault in_memory = {}, in_tensor = {};
    u32 owed = 0, products = 0, done = 0;
    for (u64 tile = thread_index() / 32; tile < tiles; tile += thread_count() / 32, done++) {
        const u64 first = tile * 32 * DEPTH + lane;
        ulonglong2 loaded[DEPTH];
#pragma unroll
        for (int k = 0; k < DEPTH; k++) loaded[k] = __ldcg(memory + first + 32 * k);

#pragma unroll 1
        for (owed += intensity * TILE_TRAFFIC; owed >= PRODUCT_OPERATIONS; owed -= PRODUCT_OPERATIONS) {
            __syncwarp();
            u32 found = multiply(fragments, lane, products++);
            if (found != checksum) in_tensor.note(multiprocessor(), checksum, found);
        }

#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            const u64 index = first + 32 * k;
            const ulonglong2 expected = contents(pass - 1, index), found = loaded[k];
            if (pass > 0 && (found.x != expected.x || found.y != expected.y)) {
                if (found.x != expected.x) in_memory.note(2 * index, expected.x, found.x);
                if (found.y != expected.y) in_memory.note(2 * index + 1, expected.y, found.y);
            }
            __stcg(memory + index, contents(pass, index));
        }
    }
    in_memory.report(&outcome->memory);
    in_tensor.report(&outcome->tensor);
    if (lane == 0) atomicAdd(&outcome->tiles, (u64)done), atomicAdd(&outcome->products, (u64)products);
}
