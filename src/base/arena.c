#include "base/arena.h"

#include <stdlib.h>

struct allocation {
    struct allocation *older;
    max_align_t bytes[];
};

void *arena_alloc(arena *memory, size_t count, size_t size)
{
    if (size != 0 && count > (SIZE_MAX - sizeof(struct allocation)) / size)
        return NULL;
    struct allocation *allocation = calloc(1, sizeof *allocation + count * size);
    if (!allocation)
        return NULL;
    allocation->older = memory->newest;
    memory->newest = allocation;
    return allocation->bytes;
}

void arena_free(arena *memory)
{
    while (memory->newest) {
        struct allocation *older = memory->newest->older;
        free(memory->newest);
        memory->newest = older;
    }
}

kvk_status arena_text(arena *memory, const void *bytes, size_t size, const char **text)
{
    char *copy = NULL;
    ALLOC(memory, copy, size + 1);
    memcpy(copy, bytes, size);
    *text = copy;
    return KVK_OK;
}

char *arena_string(arena *memory, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = arena_alloc(memory, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}
