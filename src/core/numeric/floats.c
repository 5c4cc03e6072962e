/* Choices are made with masks, because a branch around floating-point work keeps a loop scalar. */
#include "core/numeric/floats.h"

#include <float.h>
#include <math.h>

enum {
    HALF_GROUP = GROUP / 2,
    SCALE_BYTES = 2,
    F32_MAGNITUDE = 0x7fffffff,
    F32_INFINITY = 0x7f800000,
    F16_INFINITY = 0x7c00,
    F16_LEAST_NORMAL = 0x0400,
    F16_SHIFT = 23 - 10,             /* between the two fractions */
    F16_REBIAS = (127 - 15) << 23,   /* between the two exponents */
    F16_NORMAL_IN_F32 = 0x38800000,  /* 2^-14 */
    F16_OVERFLOW_IN_F32 = 0x477ff000 /* 65520, the first that rounds to infinity */
};

static inline uint32_t bits_of(float number)
{
    uint32_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float number = 0;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static inline int32_t magnitude_of(float number)
{
    return (int32_t)(bits_of(number) & F32_MAGNITUDE);
}

static inline int32_t choose(bool condition, int32_t yes, int32_t no)
{
    return no ^ ((yes ^ no) & -(int32_t)condition);
}

static inline uint16_t half_at(const uint8_t *from, size_t index)
{
    uint16_t bits = 0;
    memcpy(&bits, from + index * sizeof bits, sizeof bits);
    return bits;
}

static inline void put_half(uint8_t *to, size_t index, uint16_t bits)
{
    memcpy(to + index * sizeof bits, &bits, sizeof bits);
}

static inline float from_f16(uint16_t bits)
{
    int32_t code = bits & 0x7fff;
    int32_t normal = (code << F16_SHIFT) + choose(code >= F16_INFINITY, 2 * F16_REBIAS, F16_REBIAS);
    int32_t subnormal = (int32_t)bits_of((float)code * 0x1p-24F);
    return float_of((uint32_t)choose(code < F16_LEAST_NORMAL, subnormal, normal) | (bits & 0x8000U)
                                                                                       << 16U);
}

/* Every step is exact, so the caller's rounding mode has no say. */
static inline uint16_t to_f16(float number)
{
    int32_t size = magnitude_of(number);
    bool tiny = size < F16_NORMAL_IN_F32;
    float steps = float_of((uint32_t)choose(tiny, size, 0)) * 0x1p24F;
    int32_t whole = (int32_t)steps;
    int32_t rest = magnitude_of(steps - (float)whole);
    int32_t subnormal = whole + (rest + (whole & 1) > magnitude_of(0.5F));
    int32_t normal = (size - F16_REBIAS + 0xfff + (size >> F16_SHIFT & 1)) >> F16_SHIFT;
    int32_t special = choose(size > F32_INFINITY, 0x7e00, F16_INFINITY);
    int32_t code = choose(size >= F16_OVERFLOW_IN_F32, special, choose(tiny, subnormal, normal));
    return (uint16_t)((uint32_t)code | (bits_of(number) >> 16U & 0x8000U));
}

static inline uint16_t to_bf16(float number)
{
    uint32_t size = (uint32_t)magnitude_of(number);
    int32_t nearest = (int32_t)((size + 0x7fffU + (size >> 16U & 1U)) >> 16U);
    int32_t code = choose((int32_t)size > F32_INFINITY, 0x7fc0, nearest);
    return (uint16_t)((uint32_t)code | (bits_of(number) >> 16U & 0x8000U));
}

static void decode_q8_0(const uint8_t *restrict from, size_t count, float *restrict numbers)
{
    for (size_t first = 0; first < count; first += GROUP, from += SCALE_BYTES + GROUP) {
        float scale = from_f16(half_at(from, 0));
        for (size_t i = 0; i < GROUP; i++)
            numbers[first + i] = scale * (float)((from[SCALE_BYTES + i] ^ 0x80) - 0x80);
    }
}

static void decode_q4_0(const uint8_t *restrict from, size_t count, float *restrict numbers)
{
    for (size_t first = 0; first < count; first += GROUP, from += SCALE_BYTES + HALF_GROUP) {
        float scale = from_f16(half_at(from, 0));
        uint8_t levels[GROUP];
        for (size_t i = 0; i < HALF_GROUP; i++) {
            levels[i] = from[SCALE_BYTES + i] & 0x0fU;
            levels[i + HALF_GROUP] = from[SCALE_BYTES + i] >> 4U;
        }
        for (size_t i = 0; i < GROUP; i++)
            numbers[first + i] = scale * (float)(levels[i] - 8);
    }
}

bool floats_can_decode(kvk_dtype dtype)
{
    return (dtype >= KVK_F32 && dtype <= KVK_BF16) || dtype == KVK_Q8_0 || dtype == KVK_Q4_0;
}

void floats_decode(kvk_dtype dtype, const uint8_t *from, size_t count, float *numbers)
{
    if (dtype == KVK_F32)
        memcpy(numbers, from, count * sizeof *numbers);
    else if (dtype == KVK_F16)
        for (size_t i = 0; i < count; i++)
            numbers[i] = from_f16(half_at(from, i));
    else if (dtype == KVK_BF16)
        for (size_t i = 0; i < count; i++)
            numbers[i] = float_of((uint32_t)half_at(from, i) << 16U);
    else if (dtype == KVK_Q8_0)
        decode_q8_0(from, count, numbers);
    else
        decode_q4_0(from, count, numbers);
}

void floats_encode(kvk_dtype dtype, const float *numbers, size_t count, uint8_t *to)
{
    if (dtype == KVK_F32)
        memcpy(to, numbers, count * sizeof *numbers);
    else if (dtype == KVK_F16)
        for (size_t i = 0; i < count; i++)
            put_half(to, i, to_f16(numbers[i]));
    else if (dtype == KVK_BF16)
        for (size_t i = 0; i < count; i++)
            put_half(to, i, to_bf16(numbers[i]));
    else
        for (size_t i = 0; i < count; i++)
            memcpy(to + i * sizeof(double), &(double){numbers[i]}, sizeof(double));
}

/* The first of the largest magnitude. A NaN is larger than any number. */
static size_t peak_of(const float *group)
{
    int32_t largest = 0, first = GROUP - 1;
    for (int32_t i = 0; i < GROUP; i++)
        largest = magnitude_of(group[i]) > largest ? magnitude_of(group[i]) : largest;
    for (int32_t i = 0; i < GROUP; i++) {
        int32_t index = choose(magnitude_of(group[i]) == largest, i, GROUP - 1);
        first = index < first ? index : first;
    }
    return (size_t)first;
}

/* Ties go away from zero. */
static inline uint8_t byte_of(float scaled)
{
    int32_t whole = (int32_t)scaled;
    return (uint8_t)(whole + (int32_t)(2 * (scaled - (float)whole)));
}

static inline int32_t nibble_of(float scaled)
{
    int32_t level = (int32_t)(scaled + 8.5F);
    return level < 15 ? level : 15;
}

bool floats_encode_group(kvk_dtype dtype, const float *restrict group, uint8_t *restrict to,
                         size_t *peak)
{
    *peak = peak_of(group);
    float scale = dtype == KVK_Q8_0 ? fabsf(group[*peak]) / 127 : group[*peak] / -8;
    if (magnitude_of(scale) >= F16_OVERFLOW_IN_F32)
        return false;
    put_half(to, 0, to_f16(scale));

    /* A scale too small to invert is stored as zero, so its levels do not matter. */
    float inverse = fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
    if (dtype == KVK_Q8_0)
        for (size_t i = 0; i < GROUP; i++)
            to[SCALE_BYTES + i] = byte_of(group[i] * inverse);
    else
        for (size_t i = 0; i < HALF_GROUP; i++)
            to[SCALE_BYTES + i] = (uint8_t)(nibble_of(group[i] * inverse) |
                                            nibble_of(group[i + HALF_GROUP] * inverse) << 4);
    return true;
}
