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

extern const shape SMOLLM2;
extern const shape LLAMA3;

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

/* Random tokens, as [token][layer][K, V][head][element]. The caller frees them. */
uint8_t *tokens_make(const shape *of, size_t count);

/* Ends the program unless `cache`, as [layer][K, V][head][token][element], holds these tokens. */
void cache_check(const shape *of, const uint8_t *cache, const uint8_t *tokens, size_t count);

/* Copies `count` tokens to their places in such a cache of `capacity` tokens. */
void cache_fill(const shape *of, uint8_t *cache, size_t capacity, size_t first,
                const uint8_t *tokens, size_t count);

#endif
