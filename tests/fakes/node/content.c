#include "content.h"

#include <math.h>

Content advanced(Content content, u64 offset) {
    content.position += offset;
    return content;
}

static u32 pattern(u32 seed, u64 index) {
    u32 hash = (u32)index * 0x9E3779B1u + (u32)(index >> 32) * 0x7FEB352Du + seed * 0x846CA68Bu;
    return ((hash ^ hash >> 15) * 0x85EBCA77u >> 12) + 1;
}

float recipe_value(const Recipe *recipe, u64 index) {
    float sum = recipe->constant;
    for (u32 at = 0; at < recipe->count; at++)
        sum += recipe->terms[at].weight * pattern(recipe->terms[at].seed, index + recipe->terms[at].shift);
    return sum;
}

static int bias(Format format) { return (1 << (format.exponent_bits - 1)) - 1; }

double decode(Format format, u64 bits) {
    int spare = 64 - 8 * format.bytes, places = format.mantissa_bits;
    if (!places) return format.is_signed ? (double)((int64_t)(bits << spare) >> spare) : (double)bits;
    int top = (1 << format.exponent_bits) - 1, exponent = bits >> places & top;
    if (exponent == top) return NAN;
    u64 mantissa = (bits & ((1ull << places) - 1)) | (u64)(exponent > 0) << places;
    double size = ldexp(mantissa, MAX(exponent, 1) - bias(format) - places);
    return bits >> (8 * format.bytes - 1) ? -size : size;
}

u64 encode(Format format, double value) {
    u64 all = ~0ull >> (64 - 8 * format.bytes);
    if (!isfinite(value)) return all;
    if (!format.mantissa_bits) return (u64)(int64_t)value & all;
    if (value == 0) return 0;
    int exponent = MAX(ilogb(value), 1 - bias(format)), places = format.mantissa_bits;
    // The mantissa's leading one adds the last step to the exponent.
    u64 mantissa = llrint(ldexp(fabs(value), places - exponent));
    u64 size = ((u64)(exponent + bias(format) - 1) << places) + mantissa;
    return ((u64)(value < 0) << (8 * format.bytes - 1) | size) & all;
}

static double fold(u32 reduction, double a, double b) {
    if (reduction == PRODUCT) return a * b;
    if (reduction == MAXIMUM) return fmax(a, b);
    return reduction == MINIMUM ? fmin(a, b) : a + b;
}

static double finish(Format format, u32 reduction, double folded, u32 ranks) {
    if (reduction != AVERAGE) return folded;
    return format.mantissa_bits ? folded / ranks : floor(folded / ranks);
}

u64 reduce(Format format, u32 reduction, const u64 *bits, u32 ranks) {
    double folded = decode(format, bits[0]);
    for (u32 rank = 1; rank < ranks; rank++) folded = fold(reduction, folded, decode(format, bits[rank]));
    return encode(format, finish(format, reduction, folded, ranks));
}

// From here to `expected_reduction`, the inputs are those of the product's collective.cu.
static u64 mix(u32 seed, u32 rank, u64 index) {
    u64 hash = (index + 1) * 0x9E3779B97F4A7C15ull + ((u64)seed << 32 | rank) * 0xD1B54A32D192ED03ull;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93ull;
    return hash ^ hash >> 32;
}

static u64 exact_limit(Format format) {
    return 1ull << MIN(format.mantissa_bits ? format.mantissa_bits + 1 : format.bytes * 8 - 2, 44);
}

static u32 contributors(const Operands *operands) {
    u32 most = operands->reduction == AVERAGE ? 2 : operands->reduction == PRODUCT ? 3 : 4;
    return MIN(operands->ranks, most);
}

static double contribution(const Operands *operands, u32 position, u64 index) {
    u64 hash = mix(operands->seed, position, index), quarter = exact_limit(operands->format) / 4;
    if (operands->reduction == PRODUCT && position > 0) return 1 + (hash & 1);
    if (operands->reduction != MAXIMUM && operands->reduction != MINIMUM) return 1 + (hash & (quarter - 1));
    return 2.0 * (hash & (2 * quarter - 1)) - (operands->format.is_signed ? 2.0 * quarter : 0);
}

static double identity(const Operands *operands) {
    double limit = exact_limit(operands->format);
    if (operands->reduction == MINIMUM) return limit;
    if (operands->reduction == MAXIMUM && operands->format.is_signed) return -limit;
    return operands->reduction == PRODUCT;
}

u64 input_bits(const Operands *operands, u32 rank, u64 index) {
    if (operands->reduction == COPY) return mix(operands->seed, rank, index) >> (64 - 8 * operands->format.bytes);
    u32 first = (u32)mix(operands->seed, ALL_RANKS, index) % operands->ranks;
    u32 position = (rank + operands->ranks - first) % operands->ranks;
    bool contributes = position < contributors(operands);
    return encode(operands->format, contributes ? contribution(operands, position, index) : identity(operands));
}

double expected_reduction(const Operands *operands, u64 index) {
    double folded = identity(operands);
    for (u32 position = 0; position < contributors(operands); position++)
        folded = fold(operands->reduction, folded, contribution(operands, position, index));
    return finish(operands->format, operands->reduction, folded, operands->ranks);
}

static u64 element(const Content *content, u64 index) {
    const Operands *operands = &content->operands;
    if (content->kind == INPUT) return input_bits(operands, content->rank, index);
    if (content->kind == REDUCED) {
        u64 inputs[operands->ranks];
        for (u32 rank = 0; rank < operands->ranks; rank++) inputs[rank] = input_bits(operands, rank, index);
        return reduce(operands->format, content->reduction, inputs, operands->ranks);
    }
    union { float narrow; double wide; u64 bits; } value = {.bits = 0};
    if (content->width == 4) value.narrow = recipe_value(&content->recipe, index);
    else value.wide = recipe_value(&content->recipe, index);
    return value.bits;
}

void generate(const Content *content, void *out, u64 bytes) {
    if (content->kind == GARBAGE || content->kind == REPEATED_BYTE) {
        memset(out, content->kind == GARBAGE ? 0xA5 : content->byte, bytes);
        return;
    }
    for (u64 done = 0; done < bytes;) {
        u64 at = content->position + done, bits = element(content, at / content->width);
        u64 skip = at % content->width, length = MIN(content->width - skip, bytes - done);
        memcpy((char *)out + done, (char *)&bits + skip, length);
        done += length;
    }
}
