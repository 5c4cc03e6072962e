/* The only code that is particular to a processor: AVX2 on x86-64. */
#ifndef KVK_CORE_VECTOR_H
#define KVK_CORE_VECTOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Tests set this, to hold the portable code against the vector code. */
extern bool vector_disabled;

/* The other functions may be called only if this holds. */
static inline bool vector_available(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && !vector_disabled;
#else
    return false;
#endif
}

uint64_t vector_hash(const void *bytes, size_t size);
void vector_hash_more(void *state, const void *bytes, size_t size);

#define VECTOR_STREAM_UNIT 16

/* Copies `count` pieces of `size` bytes, `stride` apart, to one run at `to`, past
 * the cache. `to` and `size` are multiples of VECTOR_STREAM_UNIT. */
void vector_stream(uint8_t *to, const uint8_t *from, size_t size, ptrdiff_t stride, size_t count);

/* Makes streamed bytes visible to other threads. */
void vector_fence(void);

#endif
