/* The shapes of cache that are measured, and tokens of them. */
#ifndef BENCH_SHAPE_H
#define BENCH_SHAPE_H

#include "support.h"

#define MAX_LAYERS 64

/* Each layer has K and V of 16 bits. */
typedef struct shape {
    const char *name;
    uint32_t layers, heads, head_size;
} shape;

extern shape SMOLLM2;
extern shape LLAMA3;

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t head_bytes(const shape *of)
{
    return (size_t)of->head_size * 2;
}

static inline size_t tensor_count(const shape *of)
{
    return (size_t)of->layers * 2;
}

static inline size_t token_bytes(const shape *of)
{
    return tensor_count(of) * of->heads * head_bytes(of);
}

/* Tokens as [token][layer][K, V][head][element]. Their bytes do not compress, and differ for each
 * session and position. */
void tokens_fill(const shape *of, uint32_t session, int64_t first, size_t count, uint8_t *tokens);

/* The first tokens of session 0. The caller frees them. */
uint8_t *tokens_make(const shape *of, size_t count);

/* Ends the program unless `cache` holds a session's tokens at these positions: as above, or if
 * `head_major` as [layer][K, V][head][token][element]. */
void cache_check(const shape *of, uint32_t session, kvk_range positions, const uint8_t *cache,
                 bool head_major);

#endif
