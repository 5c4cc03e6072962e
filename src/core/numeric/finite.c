#include "core/numeric/finite.h"

#include "core/error.h"
#include "core/numeric/floats.h"

#include <math.h>

/* A number is not finite if all of these bits are set. Adding the lowest of them then carries into
 * the sign, so that a whole word of numbers is tested at once. */
static uint64_t exponents_of(kvk_dtype dtype)
{
    switch (dtype) {
    case KVK_F64:
        return UINT64_C(0x7ff0000000000000);
    case KVK_F32:
        return UINT64_C(0x7f8000007f800000);
    case KVK_F16:
        return UINT64_C(0x7c007c007c007c00);
    case KVK_BF16:
        return UINT64_C(0x7f807f807f807f80);
    case KVK_F8_E5M2:
        return UINT64_C(0x7c7c7c7c7c7c7c7c);
    case KVK_F8_E4M3:
    case KVK_OPAQUE(43):
        return UINT64_C(0x7f7f7f7f7f7f7f7f);
    default:
        return 0;
    }
}

static bool floats_are_finite(uint64_t exponents, const uint8_t *bytes, size_t size)
{
    uint64_t lowest = exponents & ~(exponents << 1U), signs = exponents << 1U & ~exponents;
    uint64_t last = 0;
    size_t whole = size - size % sizeof last;
    memcpy(&last, bytes + whole, size - whole);
    uint64_t carries = (last & exponents) + lowest;
    for (size_t at = 0; at < whole; at += sizeof last)
        carries |= (load_u64(bytes + at) & exponents) + lowest;
    return (carries & signs) == 0;
}

/* The types of llama.cpp's caches. Each group begins with its scale, and perhaps its minimum, in
 * f16, and the rest are small integers. */
static bool groups_are_finite(kvk_dtype dtype, const uint8_t *bytes, size_t size)
{
    static const struct {
        kvk_dtype dtype;
        size_t bytes, floats;
    } kinds[] = {{KVK_Q8_0, 34, 1},      {KVK_Q4_0, 18, 1},      {KVK_OPAQUE(3), 20, 2},
                 {KVK_OPAQUE(6), 22, 1}, {KVK_OPAQUE(7), 24, 2}, {KVK_OPAQUE(20), 18, 1}};
    bool finite = true;
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++)
        for (size_t at = 0; kinds[k].dtype == dtype && at + kinds[k].bytes <= size;
             at += kinds[k].bytes) {
            uint16_t floats[2];
            memcpy(floats, bytes + at, sizeof floats);
            finite &= (floats[0] & 0x7c00U) != 0x7c00U &&
                      (floats[kinds[k].floats - 1] & 0x7c00U) != 0x7c00U;
        }
    return finite;
}

bool finite_bytes(kvk_dtype dtype, const uint8_t *bytes, size_t size)
{
    uint64_t exponents = exponents_of(dtype);
    return size == 0 || (exponents != 0 ? floats_are_finite(exponents, bytes, size)
                                        : groups_are_finite(dtype, bytes, size));
}

bool kvk_is_finite(kvk_dtype dtype, const void *elements, size_t count)
{
    return finite_bytes(dtype, elements, (size_t)kvk_dtype_bytes(dtype, count));
}

static bool has_only_minus_infinity(kvk_dtype dtype, const uint8_t *bytes, size_t size)
{
    size_t each = (size_t)kvk_dtype_bytes(dtype, 1);
    for (size_t at = 0; at < size; at += each) {
        double number = 0;
        if (each == 0 || kvk_decode(dtype, bytes + at, 1, &number) != KVK_OK ||
            !(number < INFINITY))
            return false;
    }
    return true;
}

kvk_status finite_state_check(const session_shape *shape, size_t index, kvk_range range,
                              const uint8_t *bytes)
{
    const kvk_layer *layer = NULL;
    const kvk_state_tensor *tensor = shape_state_at(shape, shape->state_offsets[index], &layer);
    int64_t unit = (int64_t)kvk_dtype_bytes(tensor->dtype, 1);
    unit = unit > 0 ? unit : (int64_t)kvk_dtype_bytes(tensor->dtype, GROUP);
    int64_t begin = (range.begin + unit - 1) / unit * unit, end = range.end / unit * unit;
    if (begin >= end)
        return KVK_OK;
    bytes += begin - range.begin;
    if (finite_bytes(tensor->dtype, bytes, (size_t)(end - begin)) ||
        has_only_minus_infinity(tensor->dtype, bytes, (size_t)(end - begin)))
        return KVK_OK;
    return FAIL(KVK_DAMAGED,
                "the state \"%s\" of layer %" PRIu32
                " holds a NaN or an infinity; compute it again",
                tensor->name, layer->number);
}
