#include "common/memory.h"

#include <jansson.h>
#include <stdarg.h>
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

char *formatted(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return must(length < 0 ? NULL : text);
}

static void *allocate(size_t size)
{
    return must(malloc(size));
}

void memory_init(void)
{
    json_set_alloc_funcs(allocate, free);
}
