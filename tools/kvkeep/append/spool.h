/* Bytes that wait in an unlinked temporary file instead of on the heap. */
#ifndef TOOL_APPEND_SPOOL_H
#define TOOL_APPEND_SPOOL_H

#include <kvkeep.h>
#include <stdio.h>

/* Starts as all zero. */
typedef struct spool {
    FILE *file;
    size_t size;
    void *data; /* set by spool_map(), unless nothing was written */
} spool;

kvk_status spool_write(spool *waiting, const void *bytes, size_t count);
kvk_status spool_map(spool *waiting);
void spool_close(spool *waiting);

#endif
