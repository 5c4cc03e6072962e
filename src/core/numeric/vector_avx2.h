/* What vector.c needs of a processor, in AVX2. */
#ifndef KVK_CORE_NUMERIC_VECTOR_AVX2_H
#define KVK_CORE_NUMERIC_VECTOR_AVX2_H

#include <immintrin.h>
#include <stdint.h>

/* Two lanes of 16 bytes. */
typedef __m256i wide;

static inline wide load(const void *from)
{
    return _mm256_loadu_si256(from);
}

static inline wide load_lanes(const void *first, const void *second)
{
    return _mm256_loadu2_m128i(second, first);
}

static inline void store(void *to, wide bytes)
{
    _mm256_storeu_si256(to, bytes);
}

/* These two write past the cache, at a multiple of their size. */
static inline void stream(void *to, wide bytes)
{
    _mm256_stream_si256(to, bytes);
}

static inline void stream_unit(uint8_t *to, const uint8_t *from)
{
    _mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
}

static inline void finish_streams(void)
{
    _mm_sfence();
}

/* In each lane, alternates the items of 2 or 4 bytes that are in the first halves of a and b. */
static inline wide zip_low(wide a, wide b, size_t size)
{
    return size == 2 ? _mm256_unpacklo_epi16(a, b) : _mm256_unpacklo_epi32(a, b);
}

static inline wide zip_high(wide a, wide b, size_t size)
{
    return size == 2 ? _mm256_unpackhi_epi16(a, b) : _mm256_unpackhi_epi32(a, b);
}

/* XXH3's steps, on four of its eight sums. */
static inline wide with_key(wide words, const uint8_t *key)
{
    return _mm256_xor_si256(words, load(key));
}

static inline wide absorb(wide sum, const uint8_t *bytes, const uint8_t *key)
{
    wide words = load(bytes), keyed = with_key(words, key);
    wide products = _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32));
    wide swapped = _mm256_shuffle_epi32(words, _MM_SHUFFLE(1, 0, 3, 2));
    return _mm256_add_epi64(sum, _mm256_add_epi64(products, swapped));
}

static inline wide scramble(wide sum, const uint8_t *key, uint32_t factor)
{
    const wide prime = _mm256_set1_epi64x(factor);
    sum = with_key(_mm256_xor_si256(sum, _mm256_srli_epi64(sum, 47)), key);
    wide high = _mm256_mul_epu32(_mm256_srli_epi64(sum, 32), prime);
    return _mm256_add_epi64(_mm256_mul_epu32(sum, prime), _mm256_slli_epi64(high, 32));
}

#endif
