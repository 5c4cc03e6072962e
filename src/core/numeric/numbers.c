/* Conversions between stored elements and doubles. */
#include "core/numeric/numbers.h"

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

static inline void store(uint8_t *to, size_t bytes, uint64_t bits)
{
    if (bytes == 1)
        *to = (uint8_t)bits;
    else if (bytes == 2)
        memcpy(to, &(uint16_t){(uint16_t)bits}, 2);
    else if (bytes == 4)
        memcpy(to, &(uint32_t){(uint32_t)bits}, 4);
    else
        memcpy(to, &bits, 8);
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

/* Rounds once, in integers: going through float would round twice, and rint()
 * follows the caller's rounding mode. A carry moves into the exponent by itself. */
static inline uint64_t nearest_code(const float_format *format, double magnitude)
{
    const uint64_t leading_one = UINT64_C(1) << 52;
    uint64_t bits = 0;
    memcpy(&bits, &magnitude, sizeof bits);
    uint64_t significand = (bits & (leading_one - 1)) | leading_one;
    int binade = (int)(bits >> 52) - 1023 - format->min_exponent;
    int shift = 52 - format->fraction_bits - (binade < 0 ? binade : 0);
    shift = shift < 63 ? shift : 63;
    significand += (UINT64_C(1) << (shift - 1)) - 1 + (significand >> shift & 1);
    return ((uint64_t)(binade > 0 ? binade : 0) << format->fraction_bits) + (significand >> shift);
}

/* False if the format cannot hold the number, and then *bits is its infinity, if it has one. */
static inline bool narrow(const float_format *format, double number, uint64_t *bits)
{
    uint64_t sign = (uint64_t)(signbit(number) != 0) * format->sign;
    if (!isfinite(number)) {
        *bits = sign | (isnan(number) ? format->nan : format->largest + 1);
        return isnan(number) || format->has_infinity;
    }
    uint64_t code = nearest_code(format, fabs(number));
    *bits = sign | (code <= format->largest ? code : format->largest + 1);
    return code <= format->largest;
}

static void decode_floats(kvk_dtype dtype, const uint8_t *from, size_t count, double *numbers)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, 1);
    for (size_t i = 0; i < count; i++)
        numbers[i] = widen(&floats[dtype], (uint32_t)load(from + i * bytes, bytes));
}

/* Returns the index of the first number that the format cannot hold, or `count`. */
static inline size_t narrow_each(const float_format *format, size_t bytes, const double *numbers,
                                 size_t count, uint8_t *to)
{
    size_t first = count;
    for (size_t i = count; i-- > 0;) {
        uint64_t bits = 0;
        first = narrow(format, numbers[i], &bits) ? first : i;
        store(to + i * bytes, bytes, bits);
    }
    return first;
}

/* Constants let the compiler make a tight loop for each of the common formats. */
static size_t narrow_all(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    if (dtype == KVK_F32)
        return narrow_each(&floats[KVK_F32], 4, numbers, count, to);
    if (dtype == KVK_F16)
        return narrow_each(&floats[KVK_F16], 2, numbers, count, to);
    if (dtype == KVK_BF16)
        return narrow_each(&floats[KVK_BF16], 2, numbers, count, to);
    return narrow_each(&floats[dtype], 1, numbers, count, to);
}

static kvk_status encode_floats(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    size_t i = narrow_all(dtype, numbers, count, to);
    if (i == count)
        return KVK_OK;
    return refuse(dtype, numbers, i,
                  isinf(numbers[i]) ? "it has no infinities; use another dtype" : too_large);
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

/* ---- By way of floats --------------------------------------------------- */

static void decode_common(kvk_dtype dtype, const uint8_t *from, size_t count, double *numbers)
{
    float run[FLOAT_RUN];
    for (size_t first = 0; first < count; first += FLOAT_RUN) {
        size_t step = count - first < FLOAT_RUN ? count - first : FLOAT_RUN;
        floats_decode(dtype, from + kvk_dtype_bytes(dtype, first), step, run);
        floats_encode(KVK_F64, run, step, (uint8_t *)(numbers + first));
    }
}

static kvk_status refuse_group(kvk_dtype dtype, const double *numbers, size_t first, size_t peak)
{
    for (size_t i = first; i < first + GROUP; i++)
        if (!isfinite(numbers[i]))
            return refuse(dtype, numbers, i, only_finite);
    return refuse(dtype, numbers, first + peak, too_large);
}

/* In float, as ggml does it, so that the bytes are ggml's. */
static kvk_status encode_groups(kvk_dtype dtype, const double *numbers, size_t count, uint8_t *to)
{
    size_t bytes = (size_t)kvk_dtype_bytes(dtype, GROUP);
    for (size_t first = 0; first < count; first += GROUP, to += bytes) {
        float group[GROUP];
        for (size_t i = 0; i < GROUP; i++)
            group[i] = (float)numbers[first + i];
        size_t peak = 0;
        if (!floats_encode_group(dtype, group, to, &peak))
            return refuse_group(dtype, numbers, first, peak);
    }
    return KVK_OK;
}

/* ---- From one dtype to another ------------------------------------------ */

/* A 64-bit integer whose lost bits leave a trace, so that a later rounding is the only one. */
static double sticky_integer(kvk_dtype dtype, uint64_t bits)
{
    const uint64_t lost = (1U << (64 - DBL_MANT_DIG)) - 1;
    bool negative = is_signed(dtype) && bits >> 63 != 0;
    uint64_t size = negative ? 0 - bits : bits;
    if (size >> DBL_MANT_DIG != 0 && (size & lost) != 0)
        size = (size & ~lost) | (lost + 1);
    return negative ? -(double)size : (double)size;
}

static void recast_by_doubles(kvk_dtype stored, const uint8_t *from, size_t count, kvk_dtype wanted,
                              uint8_t *to)
{
    double run[FLOAT_RUN];
    if ((stored == KVK_I64 || stored == KVK_U64) && wanted != KVK_F64)
        for (size_t i = 0; i < count; i++)
            run[i] = sticky_integer(stored, load(from + 8 * i, 8));
    else if (kvk_decode(stored, from, count, run) != KVK_OK)
        return;
    if (wanted == KVK_F64)
        memcpy(to, run, count * sizeof *run);
    else
        (void)narrow_all(wanted, run, count, to);
}

void numbers_recast(kvk_dtype stored, const uint8_t *from, size_t count, kvk_dtype wanted,
                    uint8_t *to)
{
    if (!floats_can_decode(stored)) {
        recast_by_doubles(stored, from, count, wanted, to);
        return;
    }
    float run[FLOAT_RUN];
    floats_decode(stored, from, count, run);
    floats_encode(wanted, run, count, to);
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
    else if (floats_can_decode(dtype))
        decode_common(dtype, elements, count, numbers);
    else if (dtype <= KVK_F8_E5M2)
        decode_floats(dtype, elements, count, numbers);
    else
        decode_integers(dtype, elements, count, numbers);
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
