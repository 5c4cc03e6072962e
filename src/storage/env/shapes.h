/* The decoded shapes that an env has seen. Decoding one takes a tenth of a decode step. */
#ifndef KVK_STORAGE_ENV_SHAPES_H
#define KVK_STORAGE_ENV_SHAPES_H

#include "core/shape.h"

#include <stdatomic.h>

#define SHAPE_SLOTS 32

/* A slot is filled once and never changes, so threads share it without a lock. */
typedef struct shape_cache {
    _Atomic(struct cached_shape *) slots[SHAPE_SLOTS];
} shape_cache;

/* As shape_decode(). The result lasts as long as both the cache and `memory` do. */
kvk_status shapes_decode(shape_cache *cache, slice encoded, uint64_t checksum, arena *memory,
                         session_shape *result);

void shapes_free(shape_cache *cache);

#endif
