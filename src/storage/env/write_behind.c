#include "storage/env/write_behind.h"

#include "storage/platform.h"

#define LEAST_BYTES ((uint64_t)2 << 20U)
#define PAUSE_MICROSECONDS 200

static void *keep_writing(void *context)
{
    write_behind *behind = context;
    while (platform_start_writing(behind->file) && !atomic_load(&behind->done))
        platform_sleep(PAUSE_MICROSECONDS);
    return NULL;
}

void write_behind_begin(write_behind *behind, int file, uint64_t bytes)
{
    behind->file = file;
    atomic_init(&behind->done, false);
    behind->running =
        bytes >= LEAST_BYTES && thread_start(&behind->thread, keep_writing, behind) == 0;
}

void write_behind_end(write_behind *behind)
{
    atomic_store(&behind->done, true);
    if (behind->running)
        pthread_join(behind->thread, NULL);
}
