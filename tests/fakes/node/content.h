// What a range of memory holds, as a rule that gives any of its bytes. Large buffers hold only these.
#pragma once
#include "machine.h"

// Operations on at most this many bytes read and write every one of them.
enum { SMALL = 64 << 10 };

// These two mirror the structs in the product's check.cu and collective.cu.
typedef struct {
    float constant;
    u32 count;
    struct { u32 seed, shift; float weight; } terms[16];
} Recipe;

typedef struct { u32 bytes, exponent_bits, mantissa_bits, is_signed; } Format;
typedef struct { u32 seed, ranks, reduction; Format format; u32 tolerance; } Operands;

enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE, COPY };
#define ALL_RANKS (~0u)

typedef struct {
    // STORED bytes are in the memory itself. REDUCED is the result of a reduction over all INPUTs.
    enum { GARBAGE, STORED, REPEATED_BYTE, RECIPE, INPUT, REDUCED } kind;
    // Where the range begins within the bytes that the rule gives.
    u64 position;
    u32 byte, width, rank, reduction;
    Recipe recipe;
    Operands operands;
} Content;

// The content of the range that begins `offset` bytes later.
Content advanced(Content content, u64 offset);
void generate(const Content *content, void *out, u64 bytes);

float recipe_value(const Recipe *recipe, u64 index);
u64 input_bits(const Operands *operands, u32 rank, u64 index);
// What the product expects of a reduction. The simulated NCCL does not use it.
double expected_reduction(const Operands *operands, u64 index);

double decode(Format format, u64 bits);
u64 encode(Format format, double value);
// Reduces one element of each rank, as NCCL does.
u64 reduce(Format format, u32 reduction, const u64 *bits, u32 ranks);
