#include "support/arena.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_BYTES = 64 << 10,
    LARGE = CHUNK_BYTES / 16,
    ALIGNMENT = 8
};

typedef struct kvf_chunk {
    struct kvf_chunk *next;
    size_t size, used;
    _Alignas(ALIGNMENT) char bytes[];
} chunk;

/* A large allocation goes behind the first chunk, which may still have room. */
static chunk *add_chunk(kvf_arena *arena, size_t bytes)
{
    size_t size = bytes > LARGE ? bytes : CHUNK_BYTES;
    chunk *added = calloc(1, sizeof *added + size);
    if (!added)
        return NULL;
    chunk **link = bytes > LARGE && arena->chunks ? &arena->chunks->next : &arena->chunks;
    added->size = size;
    added->next = *link;
    *link = added;
    return added;
}

void *kvf_arena_array(kvf_arena *arena, size_t count, size_t size)
{
    if (size > 0 && count > SIZE_MAX / 2 / size)
        return NULL;
    size_t bytes = (count * size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    chunk *from = arena->chunks;
    if (!from || from->size - from->used < bytes)
        from = add_chunk(arena, bytes);
    if (!from)
        return NULL;
    from->used += bytes;
    arena->used += bytes;
    return from->bytes + from->used - bytes;
}

char *kvf_arena_text(kvf_arena *arena, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = kvf_arena_array(arena, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void kvf_arena_free(kvf_arena *arena)
{
    while (arena->chunks) {
        chunk *next = arena->chunks->next;
        free(arena->chunks);
        arena->chunks = next;
    }
    arena->used = 0;
}
