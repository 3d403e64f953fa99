// STREAM kernels: one short-lived block for each tile, and 16 bytes in each access.
#include "common.cuh"

// Vectors that each thread of `read` loads. Mirrors READ_DEPTH in stream.rs.
constexpr int READ_DEPTH = 4;

template <typename T> struct alignas(16) Vector {
    static constexpr int N = 16 / sizeof(T);
    T lane[N];
};

// `op(i, x, y)` gives element i of the output from element i of each input.
template <int INPUTS, typename T, typename Op>
INLINE void map(T *__restrict__ out, const T *__restrict__ x, const T *__restrict__ y, u64 count, Op op) {
    constexpr int N = Vector<T>::N;
    u64 at = thread_index() * N;
    if (at + N <= count) {
        Vector<T> a = {}, b = {}, result;
        if (INPUTS > 0) a = *(const Vector<T> *)(x + at);
        if (INPUTS > 1) b = *(const Vector<T> *)(y + at);
#pragma unroll
        for (int k = 0; k < N; k++) result.lane[k] = op(at + k, a.lane[k], b.lane[k]);
        *(Vector<T> *)(out + at) = result;
    } else {
#pragma unroll 1
        for (; at < count; at++) out[at] = op(at, INPUTS > 0 ? x[at] : 0, INPUTS > 1 ? y[at] : 0);
    }
}

// `op(p)` gives an output element from p[-RADIUS] to p[RADIUS]. The input has a halo on each side.
template <int RADIUS, typename T, typename Op>
INLINE void stencil(T *__restrict__ out, const T *__restrict__ x, u64 count, Op op) {
    constexpr int N = Vector<T>::N;
    u64 at = thread_index() * N;
    if (at + N <= count) {
        struct alignas(RADIUS * sizeof(T)) Edge { T lane[RADIUS]; };
        Vector<T> own = *(const Vector<T> *)(x + at), result;
        Edge left = *(const Edge *)(x + at - RADIUS), right = *(const Edge *)(x + at + N);
        T window[N + 2 * RADIUS];
#pragma unroll
        for (int k = 0; k < RADIUS; k++) window[k] = left.lane[k], window[RADIUS + N + k] = right.lane[k];
#pragma unroll
        for (int k = 0; k < N; k++) window[RADIUS + k] = own.lane[k];
#pragma unroll
        for (int k = 0; k < N; k++) result.lane[k] = op(window + RADIUS + k);
        *(Vector<T> *)(out + at) = result;
    } else {
#pragma unroll 1
        for (; at < count; at++) out[at] = op(x + at);
    }
}

// Sums the array's 32-bit words. Timed launches pass `record` = 0, as the atomics would show in
// the rate; the rare store that remains keeps the compiler from dropping the loads.
KERNEL stream_read(u32 *total, const u32 *__restrict__ x, const u32 *, u64 words, u32 record) {
    u64 vectors = words / 4, first = thread_index(), apart = thread_count();
    uint4 loaded[READ_DEPTH] = {};
#pragma unroll
    for (int k = 0; k < READ_DEPTH; k++)
        if (first + k * apart < vectors) loaded[k] = ((const uint4 *)x)[first + k * apart];
    u32 sum = first < words % 4 ? x[vectors * 4 + first] : 0;
#pragma unroll
    for (int k = 0; k < READ_DEPTH; k++) sum += loaded[k].x + loaded[k].y + loaded[k].z + loaded[k].w;
    if (record) add_to(total, sum);
    else if (sum == 0x5EED5EEDu) *total = sum;
}

#define STREAM(name, T, suffix) \
    KERNEL stream_##name##_##suffix(T *out, const T *x, const T *y, u64 count, u32 seed)

#define FOR_TYPE(T, suffix)                                                                        \
    STREAM(write, T, suffix) { map<0>(out, x, y, count, [=](u64 i, T, T) { return (T)pattern(seed, i); }); } \
    STREAM(copy, T, suffix) { map<1>(out, x, y, count, [](u64, T a, T) { return a; }); }           \
    STREAM(scale, T, suffix) { map<1>(out, x, y, count, [](u64, T a, T) { return 3 * a; }); }      \
    STREAM(add, T, suffix) { map<2>(out, x, y, count, [](u64, T a, T b) { return a + b; }); }      \
    STREAM(triad, T, suffix) { map<2>(out, x, y, count, [](u64, T a, T b) { return a + 3 * b; }); } \
    STREAM(stencil3, T, suffix) {                                                                  \
        stencil<1>(out, x, count, [](const T *p) { return (T)0.25 * (p[-1] + p[1]) + (T)0.5 * p[0]; }); \
    }                                                                                              \
    STREAM(stencil5, T, suffix) {                                                                  \
        stencil<2>(out, x, count, [](const T *p) {                                                 \
            return (T)0.125 * (p[-2] + p[2]) + (T)0.25 * (p[-1] + p[0] + p[1]);                    \
        });                                                                                        \
    }

FOR_TYPE(float, f32)
FOR_TYPE(double, f64)
