// Inputs for collectives whose reductions are exact in any order, and the check of their results.
#include "common.cuh"

// Mirrors `Operands` in collective.rs.
struct Operands {
    u32 seed, ranks;
    // ncclRedOp_t, or COPY.
    u32 reduction;
    u32 bytes;
    // Both 0 for an integer.
    u32 exponent_bits, mantissa_bits;
    u32 is_signed;
    // In units of the last place.
    u32 tolerance;
};

enum : u32 { SUM, PROD, MAX, MIN, AVG, COPY };
// As a source: the reduction over all ranks.
constexpr u32 ALL_RANKS = ~0u;

INLINE u64 mix(u32 seed, u32 rank, u64 index) {
    u64 h = (index + 1) * 0x9E3779B97F4A7C15ull + ((u64)seed << 32 | rank) * 0xD1B54A32D192ED03ull;
    h = (h ^ h >> 32) * 0xD6E8FEB86659FD93ull;
    return h ^ h >> 32;
}

// Whole numbers up to 2 to this power are exact in the type, and sums of them in a double.
INLINE u32 exact_bits(const Operands &o) {
    return min(o.mantissa_bits ? o.mantissa_bits + 1 : o.bytes * 8 - 2, 44u);
}

// For each element, up to four ranks in a row contribute and the rest give the identity, so that
// no partial result leaves the exact range. The row starts anywhere, so every rank is checked.
INLINE u32 contributors(const Operands &o) {
    return min(o.ranks, o.reduction == AVG ? 2u : o.reduction == PROD ? 3u : 4u);
}

INLINE u32 first_contributor(const Operands &o, u64 index) { return (u32)mix(o.seed, ALL_RANKS, index) % o.ranks; }

// What the contributor at `position` of the row gives. Max and min count down and up from the
// value of the idle ranks, across zero if the type has a sign. No result is -1, the poison.
INLINE double contribution(const Operands &o, u32 position, u64 index) {
    u64 h = mix(o.seed, position, index), quarter = 1ull << (exact_bits(o) - 2);
    if (o.reduction == PROD && position > 0) return 1 + (h & 1);
    if (o.reduction != MAX && o.reduction != MIN) return 1 + (h & (quarter - 1));
    return 2.0 * (h & (2 * quarter - 1)) - (o.is_signed ? 2.0 * quarter : 0);
}

INLINE double identity(const Operands &o) {
    double limit = 1ull << exact_bits(o);
    return o.reduction == PROD ? 1 : o.reduction == MIN ? limit : o.reduction == MAX && o.is_signed ? -limit : 0;
}

INLINE double reduced(const Operands &o, u64 index) {
    double result = identity(o);
    for (u32 position = 0; position < contributors(o); position++) {
        double value = contribution(o, position, index);
        result = o.reduction == PROD ? result * value
               : o.reduction == MAX  ? fmax(result, value)
               : o.reduction == MIN  ? fmin(result, value)
                                     : result + value;
    }
    if (o.reduction != AVG) return result;
    return o.mantissa_bits ? result / o.ranks : floor(result / o.ranks);
}

// `value` is a whole number in the exact range.
INLINE u64 encode(const Operands &o, double value) {
    if (o.mantissa_bits == 0) return (u64)(long long)value;
    if (value == 0) return 0;
    u64 bits = __double_as_longlong(value), bias = (1u << (o.exponent_bits - 1)) - 1;
    u64 exponent = (bits >> 52 & 0x7FF) - 1023 + bias, mantissa = (bits << 12) >> (64 - o.mantissa_bits);
    return (bits >> 63) << (o.bytes * 8 - 1) | exponent << o.mantissa_bits | mantissa;
}

INLINE double decode(const Operands &o, u64 bits) {
    u32 spare = 64 - o.bytes * 8;
    if (o.mantissa_bits == 0) return o.is_signed ? (double)((long long)(bits << spare) >> spare) : (double)bits;
    u64 top = (1ull << o.exponent_bits) - 1, exponent = bits >> o.mantissa_bits & top;
    u64 mantissa = bits & ((1ull << o.mantissa_bits) - 1);
    // No right result reaches the top exponent, so all of it counts as not a number.
    if (exponent == top) return __longlong_as_double(0x7FF8000000000000ll);
    if (exponent > 0) mantissa |= 1ull << o.mantissa_bits;
    double size = ldexp((double)mantissa, (int)max(exponent, 1ull) - (int)(top / 2) - (int)o.mantissa_bits);
    return bits >> (o.bytes * 8 - 1) ? -size : size;
}

INLINE u64 input(const Operands &o, u32 rank, u64 index) {
    if (o.reduction == COPY) return mix(o.seed, rank, index) >> (64 - o.bytes * 8);
    u32 position = (rank + o.ranks - first_contributor(o, index)) % o.ranks;
    return encode(o, position < contributors(o) ? contribution(o, position, index) : identity(o));
}

KERNEL collective_fill(void *buffer, u64 count, Operands o, u32 rank) {
    for (u64 i = thread_index(); i < count; i += thread_count()) {
        u64 bits = input(o, rank, i);
        if (o.bytes == 1) ((unsigned char *)buffer)[i] = bits;
        else if (o.bytes == 2) ((unsigned short *)buffer)[i] = bits;
        else if (o.bytes == 4) ((u32 *)buffer)[i] = bits;
        else ((u64 *)buffer)[i] = bits;
    }
}

// Element i must be element i + `shift` of the input of `source`, or of the reduction.
KERNEL collective_check(const void *buffer, u64 from, u64 to, Operands o, u32 source, u64 shift, Findings *findings) {
    Tally tally;
    for (u64 i = from + thread_index(); i < to; i += thread_count()) {
        u64 bits = o.bytes == 1 ? ((const unsigned char *)buffer)[i]
                 : o.bytes == 2 ? ((const unsigned short *)buffer)[i]
                 : o.bytes == 4 ? ((const u32 *)buffer)[i]
                                : ((const u64 *)buffer)[i];
        if (source != ALL_RANKS) {
            u64 expected = input(o, source, i + shift);
            if (bits != expected) tally.note(i, expected, bits);
            continue;
        }
        double expected = reduced(o, i + shift), found = decode(o, bits), allowed = 0;
        if (o.mantissa_bits && o.tolerance && expected != 0) {
            int lowest = 2 - (1 << (o.exponent_bits - 1));
            allowed = ldexp((double)o.tolerance, max(ilogb(expected), lowest) - (int)o.mantissa_bits);
        }
        if (!(fabs(found - expected) <= allowed))
            tally.note(i, __double_as_longlong(expected), __double_as_longlong(found));
    }
    tally.report(findings);
}
