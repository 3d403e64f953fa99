// Filling and checking arrays, and the gate that keeps launch cost out of timed windows.
#include "common.cuh"

// Mirrors `Recipe` in ../../pattern.rs.
struct Recipe {
    float constant;
    u32 count;
    struct { u32 seed, shift; float weight; } terms[16];
};

INLINE float value(const Recipe &recipe, u64 index) {
    float sum = recipe.constant;
    for (u32 t = 0; t < recipe.count; t++)
        sum += recipe.terms[t].weight * pattern(recipe.terms[t].seed, index + recipe.terms[t].shift);
    return sum;
}

template <typename T> INLINE void fill(T *array, u64 count, const Recipe &recipe) {
    for (u64 i = thread_index(); i < count; i += thread_count()) array[i] = value(recipe, i);
}

// With no array, it only sums what the recipe gives.
template <typename T>
INLINE void check(const T *array, u64 from, u64 to, const Recipe &recipe, Findings *findings) {
    Tally tally;
    u32 sum = 0;
    for (u64 i = from + thread_index(); i < to; i += thread_count()) {
        T expected = value(recipe, i), found = array ? array[i] : expected;
        sum += word_sum(expected);
        if (found != expected) tally.note(i, __double_as_longlong(expected), __double_as_longlong(found));
    }
    tally.report(findings);
    add_to((u32 *)&findings->word_sum, sum);
}

#define FOR_TYPE(T, name)                                                                          \
    KERNEL fill_##name(T *array, u64 count, const __grid_constant__ Recipe recipe) {               \
        fill(array, count, recipe);                                                                \
    }                                                                                              \
    KERNEL check_##name(const T *array, u64 from, u64 to, const __grid_constant__ Recipe recipe,   \
                        Findings *findings) {                                                      \
        check(array, from, to, recipe, findings);                                                  \
    }

FOR_TYPE(float, f32)
FOR_TYPE(double, f64)

// Holds its stream until the host opens it. It gives up in the end, because a host that is
// blocked on a full launch queue, or by a tool that serialises launches, never would.
KERNEL gate(volatile u32 *open, u64 most_nanoseconds) {
    u64 end = nanoseconds() + most_nanoseconds;
    while (!*open && nanoseconds() < end) {}
}
