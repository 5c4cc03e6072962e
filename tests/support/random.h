/* Seeded numbers that are the same on every machine. */
#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stdbool.h>
#include <stdint.h>

typedef struct rng {
    uint64_t state;
} rng;

/* Hashes `value` into `seed`, with the finaliser of splitmix64. */
static inline uint64_t mix(uint64_t seed, uint64_t value)
{
    uint64_t x = seed + (value + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

static inline uint64_t rng_next(rng *random)
{
    random->state = mix(random->state, 0);
    return random->state;
}

/* Both ends are included. */
static inline int64_t rng_between(rng *random, int64_t low, int64_t high)
{
    return low + (int64_t)(rng_next(random) % (uint64_t)(high - low + 1));
}

static inline bool rng_percent(rng *random, int percent)
{
    return rng_between(random, 0, 99) < percent;
}

#endif
