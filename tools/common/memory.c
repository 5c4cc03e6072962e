#include "common/memory.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("kvkeep: out of memory\n", stderr);
        _Exit(EXIT_FAILURE);
    }
    return allocated;
}

static void *allocate(size_t size)
{
    return must(malloc(size));
}

void memory_init(void)
{
    json_set_alloc_funcs(allocate, free);
}
