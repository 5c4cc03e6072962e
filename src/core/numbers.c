/* Conversions between stored elements and doubles. */
#include "kvkeep.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* ---- Elements at any alignment ------------------------------------------ */

typedef union element {
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
} element;

static uint64_t load(const uint8_t *from, size_t bytes)
{
    element e;
    switch (bytes) {
    case 1:
        return *from;
    case 2:
        memcpy(&e.u16, from, 2);
        return e.u16;
    case 4:
        memcpy(&e.u32, from, 4);
        return e.u32;
    default:
        memcpy(&e.u64, from, 8);
        return e.u64;
    }
}

static void store(uint8_t *to, size_t bytes, uint64_t bits)
{
    element e = {.u64 = bits};
    if (bytes == 1)
        e.u8 = (uint8_t)bits;
    else if (bytes == 2)
        e.u16 = (uint16_t)bits;
    else if (bytes == 4)
        e.u32 = (uint32_t)bits;
    memcpy(to, &e, bytes);
}

static double power_of_two(int exponent)
{
    uint64_t bits = (uint64_t)(exponent + 1023) << 52;
    double power = 0;
    memcpy(&power, &bits, sizeof power);
    return power;
}

static kvk_status refuse(kvk_dtype dtype, const double *numbers, size_t index, const char *why)
{
    char text[32];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, numbers[index]);
        if (strtod(text, NULL) == numbers[index])
            break;
    }
    return kvk_fail(KVK_INVALID, "%s cannot hold %s (at index %zu): %s", kvk_dtype_name(dtype),
                    text, index, why);
}

static const char *const too_large = "it is out of range; use a wider dtype";
static const char *const only_finite = "it has only finite numbers; use a floating-point dtype";

/* ---- Floating point narrower than a double ------------------------------ */

typedef struct float_format {
    int fraction_bits;
    int min_exponent; /* of a normal number */
    uint32_t sign;
    uint32_t largest; /* finite */
    uint32_t nan;
    bool has_infinity; /* it follows `largest` */
} float_format;

static const float_format floats[] = {
    [KVK_F32] = {23, -126, 0x80000000, 0x7f7fffff, 0x7fc00000, true},
    [KVK_F16] = {10, -14, 0x8000, 0x7bff, 0x7e00, true},
    [KVK_BF16] = {7, -126, 0x8000, 0x7f7f, 0x7fc0, true},
    [KVK_F8_E4M3] = {3, -6, 0x80, 0x7e, 0x7f, false},
    [KVK_F8_E5M2] = {2, -14, 0x80, 0x7b, 0x7e, true},
};

static double magnitude_of(const float_format *format, uint32_t code)
{
    if (code > format->largest)
        return format->has_infinity && code == format->largest + 1 ? INFINITY : NAN;
    uint32_t binade = code >> format->fraction_bits;
    uint32_t steps = binade ? binade - 1 : 0; /* subnormals share the first exponent */
    uint32_t significand = code - (steps << format->fraction_bits);
    return significand * power_of_two((int)steps + format->min_exponent - format->fraction_bits);
}

static double widen(const float_format *format, uint32_t bits)
{
    return copysign(magnitude_of(format, bits & ~format->sign), bits & format->sign ? -1.0 : 1.0);
}

/* Rounds once, in exact steps: going through float would round twice, and rint()
 * follows the caller's rounding mode. A carry moves into the exponent by itself. */
static uint64_t nearest_code(const float_format *format, double magnitude)
{
    int exponent =
        magnitude < power_of_two(format->min_exponent) ? format->min_exponent : ilogb(magnitude);
    double scaled = ldexp(magnitude, format->fraction_bits - exponent);
    uint64_t significand = (uint64_t)scaled;
    double rest = scaled - (double)significand;
    if (rest > 0.5 || (rest == 0.5 && significand % 2 == 1))
        significand++;
    return ((uint64_t)(exponent - format->min_exponent) << format->fraction_bits) + significand;
}

static bool narrow(const float_format *format, double number, uint64_t *bits)
{
    uint64_t sign = signbit(number) ? format->sign : 0;
    if (!isfinite(number)) {
        *bits = sign | (isnan(number) ? format->nan : format->largest + 1);
        return isnan(number) || format->has_infinity;
    }
    uint64_t code = nearest_code(format, fabs(number));
    *bits = sign | code;
    return code <= format->largest;
}

static void decode_floats(kvk_dtype dtype, const uint8_t *from, size_t count, double *numbers)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, 1);
    for (size_t i = 0; i < count; i++)
        numbers[i] = widen(&floats[dtype], (uint32_t)load(from + i * bytes, bytes));
}

static kvk_status encode_floats(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, 1);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        if (!narrow(&floats[dtype], numbers[i], &bits))
            return refuse(dtype, numbers, i,
                          isinf(numbers[i]) ? "it has no infinities; use another dtype"
                                            : too_large);
        store(to + i * bytes, bytes, bits);
    }
    return KVK_OK;
}

/* ---- Integers ----------------------------------------------------------- */

static bool is_signed(kvk_dtype dtype)
{
    return dtype <= KVK_I64;
}

static void decode_integers(kvk_dtype dtype, const uint8_t *from, size_t count, double *numbers)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, 1);
    uint64_t sign = is_signed(dtype) ? UINT64_C(1) << (8 * bytes - 1) : 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = load(from + i * bytes, bytes);
        numbers[i] = sign ? (double)(int64_t)((bits ^ sign) - sign) : (double)bits;
    }
}

static kvk_status encode_integers(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, 1);
    double end = power_of_two(8 * (int)bytes - (is_signed(dtype) ? 1 : 0));
    double least = is_signed(dtype) ? -end : 0;
    for (size_t i = 0; i < count; i++) {
        double number = numbers[i];
        if (!isfinite(number))
            return refuse(dtype, numbers, i, only_finite);
        if (number != trunc(number))
            return refuse(dtype, numbers, i, "it has no fractions; use a floating-point dtype");
        if (number < least || number >= end)
            return refuse(dtype, numbers, i, too_large);
        store(to + i * bytes, bytes, number < 0 ? (uint64_t)(int64_t)number : (uint64_t)number);
    }
    return KVK_OK;
}

/* ---- ggml's groups: an f16 scale, then 32 small integers ----------------- */

enum {
    GROUP = 32,
    HALF_GROUP = GROUP / 2,
    SCALE_BYTES = 2
};

static int level_at(kvk_dtype dtype, const uint8_t *levels, size_t i)
{
    if (dtype == KVK_Q8_0)
        return (levels[i] ^ 0x80) - 0x80;
    return (i < HALF_GROUP ? levels[i] & 0x0f : levels[i - HALF_GROUP] >> 4) - 8;
}

static void decode_groups(kvk_dtype dtype, const uint8_t *from, size_t count, double *numbers)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, GROUP);
    for (size_t first = 0; first < count; first += GROUP, from += bytes) {
        double scale = widen(&floats[KVK_F16], (uint32_t)load(from, SCALE_BYTES));
        for (size_t i = 0; i < GROUP; i++)
            numbers[first + i] = scale * level_at(dtype, from + SCALE_BYTES, i);
    }
}

static unsigned nibble_of(float scaled)
{
    return (unsigned)fminf(15, scaled + 8.5F);
}

/* In float, as ggml does it, so that the bytes are ggml's. False if the scale
 * overflows, and then group[*peak] is the cause. */
static bool encode_group(kvk_dtype dtype, const double *group, uint8_t *to, size_t *peak)
{
    float values[GROUP];
    *peak = 0;
    for (size_t i = 0; i < GROUP; i++) {
        values[i] = (float)fmax(-FLT_MAX, fmin(group[i], FLT_MAX));
        if (fabsf(values[i]) > fabsf(values[*peak]))
            *peak = i;
    }
    float scale = dtype == KVK_Q8_0 ? fabsf(values[*peak]) / 127 : values[*peak] / -8;
    uint64_t bits = 0;
    if (!narrow(&floats[KVK_F16], scale, &bits))
        return false;
    store(to, SCALE_BYTES, bits);

    /* A scale too small to invert is stored as zero, so its levels do not matter. */
    float inverse = fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
    uint8_t *levels = to + SCALE_BYTES;
    for (size_t i = 0; dtype == KVK_Q8_0 && i < GROUP; i++)
        levels[i] = (uint8_t)lroundf(values[i] * inverse);
    for (size_t i = 0; dtype == KVK_Q4_0 && i < HALF_GROUP; i++)
        levels[i] = (uint8_t)(nibble_of(values[i] * inverse) |
                              nibble_of(values[i + HALF_GROUP] * inverse) << 4);
    return true;
}

static kvk_status encode_groups(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, GROUP);
    for (size_t first = 0; first < count; first += GROUP, to += bytes) {
        for (size_t i = first; i < first + GROUP; i++)
            if (!isfinite(numbers[i]))
                return refuse(dtype, numbers, i, only_finite);
        size_t peak = 0;
        if (!encode_group(dtype, numbers + first, to, &peak))
            return refuse(dtype, numbers, first + peak, too_large);
    }
    return KVK_OK;
}

/* ---- The API ------------------------------------------------------------ */

static kvk_status check_call(kvk_dtype dtype, const void *from, size_t count, const void *to)
{
    const char *name = kvk_dtype_name(dtype);
    if (!name)
        return kvk_fail(KVK_INVALID, "there is no dtype number %u", (unsigned)dtype);
    if (KVK_IS_OPAQUE(dtype))
        return kvk_fail(KVK_UNSUPPORTED, "%s is opaque to kvkeep; use its bytes as they are", name);
    if (count > 0 && (!from || !to))
        return kvk_fail(KVK_INVALID, "cannot convert %zu numbers: a buffer is NULL", count);
    if (dtype >= KVK_Q8_0 && count % GROUP != 0)
        return kvk_fail(KVK_INVALID,
                        "%s takes numbers in groups of %d, and %zu is not a multiple of that", name,
                        GROUP, count);
    return KVK_OK;
}

kvk_status kvk_decode(kvk_dtype dtype, const void *elements, size_t count, double *numbers)
{
    kvk_status status = check_call(dtype, elements, count, numbers);
    if (status != KVK_OK || count == 0)
        return status;
    if (dtype == KVK_F64)
        memcpy(numbers, elements, count * sizeof *numbers);
    else if (dtype <= KVK_F8_E5M2)
        decode_floats(dtype, elements, count, numbers);
    else if (dtype <= KVK_U64)
        decode_integers(dtype, elements, count, numbers);
    else
        decode_groups(dtype, elements, count, numbers);
    return KVK_OK;
}

kvk_status kvk_encode(kvk_dtype dtype, const double *numbers, size_t count, void *elements)
{
    kvk_status status = check_call(dtype, numbers, count, elements);
    if (status != KVK_OK || count == 0)
        return status;
    if (dtype == KVK_F64) {
        memcpy(elements, numbers, count * sizeof *numbers);
        return KVK_OK;
    }
    if (dtype <= KVK_F8_E5M2)
        return encode_floats(dtype, numbers, count, elements);
    if (dtype <= KVK_U64)
        return encode_integers(dtype, numbers, count, elements);
    return encode_groups(dtype, numbers, count, elements);
}
