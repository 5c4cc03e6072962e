/* The only code that is particular to a processor: AVX2 on x86-64, NEON on 64-bit Arm. */
#ifndef KVK_CORE_NUMERIC_VECTOR_H
#define KVK_CORE_NUMERIC_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
#define VECTOR_PRIMITIVES "core/numeric/vector_avx2.h"
#elif defined(__AARCH64EL__) && defined(__ARM_NEON)
#define VECTOR_PRIMITIVES "core/numeric/vector_neon.h"
#endif

/* Tests set this, to hold the portable code against the vector code. */
extern bool vector_disabled;

/* The other functions may be called only if this holds. */
static inline bool vector_available(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && !vector_disabled;
#elif defined(VECTOR_PRIMITIVES)
    return !vector_disabled;
#else
    return false;
#endif
}

uint64_t vector_hash(const void *bytes, size_t size);

/* The same hash, of more than VECTOR_SUM_ABOVE bytes, taken while other bytes are copied. A zeroed
 * one takes nothing. */
#define VECTOR_SUM_ABOVE 240
typedef struct vector_sum {
    void (*runs_dry)(struct vector_sum *self); /* may end it, and begin another; or NULL */
    uintptr_t upcoming; /* as many bytes to fetch into the cache, which need not be readable */

    const uint8_t *bytes;
    size_t size;
    size_t stripe, stripes; /* how many have been taken, of how many */
    uint64_t words[8];
} vector_sum;

void vector_sum_begin(vector_sum *sum, const uint8_t *bytes, size_t size);

#define VECTOR_STRIPE 64

/* Writes the next `size` of the bytes that are being summed, which is a multiple of VECTOR_STRIPE,
 * and takes them in on the way. */
void vector_sum_write(vector_sum *sum, uint8_t *to, const uint8_t *from, size_t size);

/* Takes whatever is left. */
uint64_t vector_sum_end(vector_sum *sum);

/* Consecutive packed rows. */
typedef struct packed_rows {
    const uint8_t *data;
    size_t rows;
} packed_rows;

/* The same piece of every row, and the bytes from one to the next where they go. */
typedef struct line {
    size_t row_bytes, within, size;
    ptrdiff_t spacing;
} line;

#define VECTOR_STREAM_UNIT 16

#define VECTOR_CACHE_LINE 64

/* Copies a line to `to`, past the cache, and takes as many bytes into `sum`. `to`, the piece's size
 * and its spacing are multiples of VECTOR_STREAM_UNIT. */
void vector_stream(uint8_t *to, const packed_rows *runs, size_t count, line piece, vector_sum *sum);

#define BAND_ARRAYS 128

/* Arrays of items of 2 or 4 bytes. One item from each makes whole cache lines, or less than one. */
typedef struct band {
    size_t size, count;
    size_t within, items;               /* so many items of each, from this byte on */
    const uint8_t *arrays[BAND_ARRAYS]; /* those after `count` may be overwritten */
} band;

/* Puts item i of all the arrays side by side at to + i * spacing. With `sum`, whole cache lines go
 * past the cache, and as many bytes are taken into that. */
void vector_transpose(uint8_t *to, ptrdiff_t spacing, band *from, vector_sum *sum);

/* Makes streamed bytes visible to other threads. */
void vector_fence(void);

#endif
