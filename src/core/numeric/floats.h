/* Conversions between the common dtypes and floats, in loops that a compiler can vectorise. */
#ifndef KVK_CORE_NUMERIC_FLOATS_H
#define KVK_CORE_NUMERIC_FLOATS_H

#include "kvkeep.h"

enum {
    GROUP = 32,      /* numbers that share a scale in q8_0 and q4_0 */
    FLOAT_RUN = 1024 /* how many suit a buffer on the stack: whole groups */
};

/* Whether floats_decode() takes the dtype: f32, f16, bf16, q8_0 or q4_0. */
bool floats_can_decode(kvk_dtype dtype);

/* Exact. The elements may have any alignment. */
void floats_decode(kvk_dtype dtype, const uint8_t *from, size_t count, float *numbers);

/* To f64, f32, f16 or bf16: to nearest, ties to even, and to infinity on overflow. */
void floats_encode(kvk_dtype dtype, const float *numbers, size_t count, uint8_t *to);

/* One group of q8_0 or q4_0, with the bytes that ggml gives it. False if a number is not finite or
 * the scale overflows, and then group[*peak] is the cause. */
bool floats_encode_group(kvk_dtype dtype, const float *group, uint8_t *to, size_t *peak);

#endif
