/* Memory that is freed all at once, so that failures need no clean-up of their own. */
#ifndef KVK_BASE_ARENA_H
#define KVK_BASE_ARENA_H

#include "base/failure.h"

typedef struct arena {
    struct allocation *newest;
} arena;

/* Zeroed memory, or NULL. */
void *arena_alloc(arena *memory, size_t count, size_t size);
void arena_free(arena *memory);

/* Points `pointer` at `count` zeroed elements, or returns from the caller with a failure. */
#define ALLOC(memory, pointer, count)                                                              \
    do {                                                                                           \
        (pointer) = arena_alloc((memory), (count), sizeof *(pointer));                             \
        if (!(pointer))                                                                            \
            return FAIL_MEMORY();                                                                  \
    } while (0)

/* Copies `size` bytes and ends them with a zero byte. */
kvk_status arena_text(arena *memory, const void *bytes, size_t size, const char **text);

/* A copy of a string, or NULL. */
char *arena_string(arena *memory, const char *text);

#endif
