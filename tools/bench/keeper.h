/* A way to keep caches: kvkeep, or something that it is measured against. */
#ifndef BENCH_KEEPER_H
#define BENCH_KEEPER_H

#include "shape.h"

/* One session's place. The workload owns it, and the keeper advances it. */
typedef struct stream {
    uint32_t number;
    const shape *shape;
    int64_t window; /* or KVK_NO_WINDOW */
    int64_t first;  /* the oldest position held */
    int64_t position;
} stream;

static inline void stream_advance(stream *of, size_t count)
{
    of->position += (int64_t)count;
    if (of->position - of->first > of->window)
        of->first = of->position - of->window;
}

typedef struct keeper {
    const char *name;
    void *(*open)(const path *directory, kvk_durability durability);
    /* Adds tokens and evicts past the window, as one change. */
    void (*append)(void *self, stream *to, const uint8_t *tokens, size_t count);
    /* Reads all that is held into a head-major cache. */
    void (*restore)(void *self, const stream *from, void *cache);
    void (*close)(void *self);
} keeper;

extern const keeper KVKEEP;
extern const keeper BARE_LMDB;

/* A keeper that is open in a scratch directory of its own. */
typedef struct instance {
    const keeper *keeper;
    path directory;
    void *self;
} instance;

static inline instance instance_open(const keeper *of, kvk_durability durability)
{
    instance opened = {of, scratch_directory(), NULL};
    opened.self = of->open(&opened.directory, durability);
    return opened;
}

static inline void instance_close(const instance *opened)
{
    opened->keeper->close(opened->self);
    remove_tree(&opened->directory);
}

#endif
