#include "storage/env/shapes.h"

#define LARGEST_CACHED ((size_t)16 << 10U)

typedef struct cached_shape {
    arena memory; /* holds this struct too */
    session_shape shape;
} cached_shape;

static kvk_status decode_for_cache(slice encoded, arena *memory, cached_shape **cached)
{
    ALLOC(memory, *cached, 1);
    TRY(shape_decode(encoded, memory, &(*cached)->shape));
    (*cached)->memory = *memory;
    return KVK_OK;
}

kvk_status shapes_decode(shape_cache *cache, slice encoded, uint64_t checksum, arena *memory,
                         session_shape *result)
{
    _Atomic(cached_shape *) *place = &cache->slots[checksum % SHAPE_SLOTS];
    cached_shape *known = atomic_load(place);
    if (!known && encoded.size <= LARGEST_CACHED) {
        arena own = {0};
        cached_shape *cached = NULL;
        kvk_status status = decode_for_cache(encoded, &own, &cached);
        if (status == KVK_OK && atomic_compare_exchange_strong(place, &known, cached))
            known = cached;
        else
            arena_free(&own);
        TRY(status);
    }
    if (!known || known->shape.encoded.size != encoded.size ||
        memcmp(known->shape.encoded.data, encoded.data, encoded.size) != 0)
        return shape_decode(encoded, memory, result);
    *result = known->shape;
    return KVK_OK;
}

void shapes_free(shape_cache *cache)
{
    for (size_t i = 0; i < SHAPE_SLOTS; i++) {
        const cached_shape *known = atomic_exchange(&cache->slots[i], NULL);
        if (known)
            arena_free(&(arena){known->memory.newest});
    }
}
