/* Turning elements of one dtype into those of another. */
#ifndef KVK_CORE_NUMERIC_NUMBERS_H
#define KVK_CORE_NUMERIC_NUMBERS_H

#include "core/numeric/floats.h"

/* From any dtype but an opaque one to f64, f32, f16 or bf16, at any alignment. It rounds once, to
 * nearest and ties to even, and overflows to infinity. `count` is at most FLOAT_RUN. */
void numbers_recast(kvk_dtype stored, const uint8_t *from, size_t count, kvk_dtype wanted,
                    uint8_t *to);

#endif
