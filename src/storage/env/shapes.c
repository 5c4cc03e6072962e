#include "storage/env/shapes.h"

#define LARGEST_CACHED ((size_t)16 << 10U)

typedef struct cached_shape {
    arena memory; /* holds this struct too */
    shape shape;
} cached_shape;

static kvk_status decode_for_cache(slice encoded, arena *memory, cached_shape **made)
{
    ALLOC(memory, *made, 1);
    TRY(shape_decode(encoded, memory, &(*made)->shape));
    (*made)->memory = *memory;
    return KVK_OK;
}

kvk_status shapes_decode(shape_cache *cache, slice encoded, uint64_t checksum, arena *memory,
                         shape *result)
{
    _Atomic(cached_shape *) *place = &cache->slots[checksum % SHAPE_SLOTS];
    cached_shape *known = atomic_load(place);
    if (!known && encoded.size <= LARGEST_CACHED) {
        arena own = {0};
        cached_shape *made = NULL;
        kvk_status status = decode_for_cache(encoded, &own, &made);
        if (status == KVK_OK && atomic_compare_exchange_strong(place, &known, made))
            known = made;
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
