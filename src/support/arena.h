/* Many allocations that are freed together. A zeroed arena is empty. */
#ifndef KVF_ARENA_H
#define KVF_ARENA_H

#include <stddef.h>

typedef struct kvf_arena {
    struct kvf_chunk *chunks;
    size_t used;
} kvf_arena;

/* Zeroed room for `count` items. Both return NULL only when memory runs out. */
void *kvf_arena_array(kvf_arena *arena, size_t count, size_t size);
char *kvf_arena_text(kvf_arena *arena, const char *text);

void kvf_arena_free(kvf_arena *arena);

#endif
