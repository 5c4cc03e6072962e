/* On x86-64 the build gives this file -mavx2. */
#include "core/vector.h"

/* Hashing is what brings rows in from memory, so it looks further ahead than usual. */
#define XXH_PREFETCH_DIST 2048
#define XXH_INLINE_ALL
#include <xxhash.h>

bool vector_disabled;

uint64_t vector_hash(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}

void vector_hash_more(void *state, const void *bytes, size_t size)
{
    XXH3_64bits_update(state, bytes, size);
}

#ifdef __x86_64__
#include <immintrin.h>

static inline void stream_unit(uint8_t *to, const uint8_t *from)
{
    _mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
}

void vector_stream(uint8_t *to, const uint8_t *from, size_t size, ptrdiff_t stride, size_t count)
{
    for (size_t piece = 0; piece < count; piece++) {
        const uint8_t *source = from + (ptrdiff_t)piece * stride;
        size_t at = 0;
        for (; at + 64 <= size; at += 64) {
            stream_unit(to + at, source + at);
            stream_unit(to + at + 16, source + at + 16);
            stream_unit(to + at + 32, source + at + 32);
            stream_unit(to + at + 48, source + at + 48);
        }
        for (; at < size; at += VECTOR_STREAM_UNIT)
            stream_unit(to + at, source + at);
        to += size;
    }
}

void vector_fence(void)
{
    _mm_sfence();
}

#else
#include <string.h>

void vector_stream(uint8_t *to, const uint8_t *from, size_t size, ptrdiff_t stride, size_t count)
{
    for (size_t piece = 0; piece < count; piece++)
        memcpy(to + piece * size, from + (ptrdiff_t)piece * stride, size);
}

void vector_fence(void)
{
}
#endif
