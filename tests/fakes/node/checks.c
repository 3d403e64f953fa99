// The kernels that fill and check arrays.
#include <math.h>

#include "cuda.h"

// Of a large range that one rule gives, this many bytes are looked at in each of three places.
enum { SAMPLE = 256 };

typedef struct { u64 wrong, first, expected, found, word_sum; } Findings;

// Whether element `index`, which holds `bits`, is right. It says what was expected and found.
typedef bool Judge(const Launch *launch, u64 index, u64 bits, u64 *expected, u64 *found);

static u64 bits_of(double value) {
    u64 bits;
    return memcpy(&bits, &value, sizeof bits), bits;
}

static void judge_all(const Launch *launch, u32 width, u64 from, u64 to, Judge *judge, Findings *findings) {
    for (u64 index = from; index < to; index++) {
        u64 bits = 0, expected, found;
        read_memory(ARGUMENT(u64, 0) + index * width, &bits, width);
        if (judge(launch, index, bits, &expected, &found)) continue;
        if (findings->wrong++ == 0) *findings = (Findings){1, index, expected, found};
    }
}

// Every check kernel's first arguments are the array and a range of its elements.
static int search(const Launch *launch, u32 width, Judge *judge, Findings *findings) {
    u64 array = ARGUMENT(u64, 0), from = ARGUMENT(u64, 1), to = ARGUMENT(u64, 2), sample = SAMPLE / width;
    TRY(check_access(launch->stream->gpu, array + from * width, (to - from) * width));
    while (from < to) {
        u64 bytes = (to - from) * width;
        Content content = content_at(array + from * width, &bytes);
        u64 end = from + (bytes + width - 1) / width, middle = (from + end) / 2;
        if (content.kind == STORED || end - from < 4 * sample) {
            judge_all(launch, width, from, end, judge, findings);
        } else {
            judge_all(launch, width, from, from + sample, judge, findings);
            judge_all(launch, width, middle, middle + sample, judge, findings);
            judge_all(launch, width, end - sample, end, judge, findings);
        }
        from = end;
    }
    return 0;
}

u32 word_sum(void (*read)(const void *source, u64 offset, void *out, u64 bytes), const void *source, u64 bytes) {
    u64 starts[] = {0, bytes / 16 * 8, bytes - SAMPLE}, length = bytes > SMALL ? SAMPLE : bytes;
    u32 words[SMALL / 4], sum = 0;
    for (int at = 0; at < (bytes > SMALL ? 3 : 1); at++) {
        read(source, starts[at], words, length);
        for (u64 word = 0; word < length / 4; word++) sum += words[word];
    }
    return sum;
}

static void read_content(const void *content, u64 offset, void *out, u64 bytes) {
    Content part = advanced(*(const Content *)content, offset);
    generate(&part, out, bytes);
}

int fill_kernel(const Launch *launch) {
    u64 array = ARGUMENT(u64, 0), bytes = ARGUMENT(u64, 1) * launch->width;
    TRY(check_access(launch->stream->gpu, array, bytes));
    fill_memory(array, (Content){.kind = RECIPE, .width = launch->width, .recipe = ARGUMENT(Recipe, 2)}, bytes);
    return 0;
}

static bool follows_recipe(const Launch *launch, u64 index, u64 bits, u64 *expected, u64 *found) {
    union { u64 bits; float narrow; double wide; } element = {bits};
    double wanted = recipe_value(&ARGUMENT(Recipe, 3), index);
    double value = launch->width == 4 ? element.narrow : element.wide;
    *expected = bits_of(wanted);
    *found = bits_of(value);
    return value == wanted;
}

int check_kernel(const Launch *launch) {
    u32 width = launch->width;
    Findings findings = {.first = ~0ull};
    // With no array, it only sums what the recipe gives.
    if (ARGUMENT(u64, 0)) TRY(search(launch, width, follows_recipe, &findings));
    Content expected = {RECIPE, ARGUMENT(u64, 1) * width, .width = width, .recipe = ARGUMENT(Recipe, 3)};
    findings.word_sum = word_sum(read_content, &expected, (ARGUMENT(u64, 2) - ARGUMENT(u64, 1)) * width);
    return write_memory(ARGUMENT(u64, 4), &findings, sizeof findings), 0;
}

int collective_fill_kernel(const Launch *launch) {
    Content input = {.kind = INPUT, .operands = ARGUMENT(Operands, 2), .rank = ARGUMENT(u32, 3)};
    input.width = input.operands.format.bytes;
    TRY(check_access(launch->stream->gpu, ARGUMENT(u64, 0), ARGUMENT(u64, 1) * input.width));
    return fill_memory(ARGUMENT(u64, 0), input, ARGUMENT(u64, 1) * input.width), 0;
}

static bool is_result(const Launch *launch, u64 index, u64 bits, u64 *expected, u64 *found) {
    const Operands *operands = &ARGUMENT(Operands, 3);
    Format format = operands->format;
    u32 source = ARGUMENT(u32, 4);
    index += ARGUMENT(u64, 5);
    if (source != ALL_RANKS) return (*expected = input_bits(operands, source, index)) == (*found = bits);
    double wanted = expected_reduction(operands, index), value = decode(format, bits), allowed = 0;
    if (format.mantissa_bits && wanted != 0) {
        int lowest = 2 - (1 << (format.exponent_bits - 1));
        allowed = ldexp(operands->tolerance, MAX(ilogb(wanted), lowest) - (int)format.mantissa_bits);
    }
    *expected = bits_of(wanted);
    *found = bits_of(value);
    return fabs(value - wanted) <= allowed;
}

int collective_check_kernel(const Launch *launch) {
    Findings findings = {.first = ~0ull};
    TRY(search(launch, ARGUMENT(Operands, 3).format.bytes, is_result, &findings));
    return write_memory(ARGUMENT(u64, 6), &findings, sizeof findings), 0;
}
