/* What vector.c needs of a processor, in NEON. vector_avx2.h says what each does. */
#ifndef KVK_CORE_NUMERIC_VECTOR_NEON_H
#define KVK_CORE_NUMERIC_VECTOR_NEON_H

#include <arm_neon.h>
#include <stddef.h>

typedef struct wide {
    uint64x2_t first, second;
} wide;

static inline wide load_lanes(const void *first, const void *second)
{
    return (wide){vreinterpretq_u64_u8(vld1q_u8(first)), vreinterpretq_u64_u8(vld1q_u8(second))};
}

static inline wide load(const void *from)
{
    return load_lanes(from, (const uint8_t *)from + 16);
}

static inline void store(void *to, wide bytes)
{
    vst1q_u8(to, vreinterpretq_u8_u64(bytes.first));
    vst1q_u8((uint8_t *)to + 16, vreinterpretq_u8_u64(bytes.second));
}

/* NEON has no intrinsic that writes past the cache. Ordinary stores need no fence. */
static inline void stream(void *to, wide bytes)
{
    store(to, bytes);
}

static inline void stream_unit(uint8_t *to, const uint8_t *from)
{
    vst1q_u8(to, vld1q_u8(from));
}

static inline void finish_streams(void)
{
}

static inline uint64x2_t zip_lane(uint64x2_t a, uint64x2_t b, size_t size, size_t half)
{
    uint16x8x2_t narrow = vzipq_u16(vreinterpretq_u16_u64(a), vreinterpretq_u16_u64(b));
    uint32x4x2_t broad = vzipq_u32(vreinterpretq_u32_u64(a), vreinterpretq_u32_u64(b));
    return size == 2 ? vreinterpretq_u64_u16(narrow.val[half])
                     : vreinterpretq_u64_u32(broad.val[half]);
}

static inline wide zip_low(wide a, wide b, size_t size)
{
    return (wide){zip_lane(a.first, b.first, size, 0), zip_lane(a.second, b.second, size, 0)};
}

static inline wide zip_high(wide a, wide b, size_t size)
{
    return (wide){zip_lane(a.first, b.first, size, 1), zip_lane(a.second, b.second, size, 1)};
}

static inline wide with_key(wide words, const uint8_t *key)
{
    wide mask = load(key);
    return (wide){veorq_u64(words.first, mask.first), veorq_u64(words.second, mask.second)};
}

static inline uint64x2_t absorb_lane(uint64x2_t sum, uint64x2_t words, uint64x2_t keyed)
{
    uint64x2_t swapped = vextq_u64(words, words, 1);
    return vaddq_u64(sum, vmlal_u32(swapped, vmovn_u64(keyed), vshrn_n_u64(keyed, 32)));
}

static inline wide absorb(wide sum, const uint8_t *bytes, const uint8_t *key)
{
    wide words = load(bytes), keyed = with_key(words, key);
    return (wide){absorb_lane(sum.first, words.first, keyed.first),
                  absorb_lane(sum.second, words.second, keyed.second)};
}

static inline uint64x2_t scramble_lane(uint64x2_t sum, uint64x2_t keyed, uint32_t factor)
{
    sum = veorq_u64(keyed, vshrq_n_u64(sum, 47));
    uint64x2_t high = vmull_n_u32(vshrn_n_u64(sum, 32), factor);
    return vmlal_n_u32(vshlq_n_u64(high, 32), vmovn_u64(sum), factor);
}

static inline wide scramble(wide sum, const uint8_t *key, uint32_t factor)
{
    wide keyed = with_key(sum, key);
    return (wide){scramble_lane(sum.first, keyed.first, factor),
                  scramble_lane(sum.second, keyed.second, factor)};
}

#endif
