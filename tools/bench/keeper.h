/* A way to keep caches: kvkeep, or something that it is measured against.
 *
 * Only kvkeep rearranges tokens into a head-major cache. The others give back bytes in the order in
 * which they got them, as if they had been handed the order that is wanted: their best case. */
#ifndef BENCH_KEEPER_H
#define BENCH_KEEPER_H

#include "shape.h"

#define TURN_TOKENS 128

/* One session's place. The workload owns it, and the keeper advances it. */
typedef struct stream {
    uint32_t number;
    const shape *shape;
    int64_t window; /* or KVK_NO_WINDOW */
    int64_t first;  /* the oldest position held */
    int64_t position;
    bool has_ids;
} stream;

static inline void stream_advance(stream *of, size_t count)
{
    of->position += (int64_t)count;
    if (of->position - of->first > of->window)
        of->first = of->position - of->window;
}

static inline size_t held_tokens(const stream *of)
{
    return (size_t)(of->position - of->first);
}

static inline size_t held_bytes(const stream *of)
{
    return held_tokens(of) * token_bytes(of->shape);
}

/* For keepers that evict by overwriting. */
static inline int64_t ring_slot(const stream *of, int64_t position)
{
    return position % of->window;
}

/* A database's value holds one token under a window, and otherwise this many. Appends must be
 * multiples of it, except for the last. */
size_t value_tokens(const stream *of);

/* A key that sorts by session and then by position. */
typedef struct token_key {
    char bytes[12];
} token_key;

token_key key_of(const stream *of, int64_t position);

/* The header sorts beside the newest token, which saves a page in each step. */
#define HEADER_POSITION (-1)

typedef struct keeper {
    const char *name;
    const char *on_two_threads; /* its name then */
    void *(*open)(const path *directory, kvk_durability durability);
    /* Adds tokens and evicts past the window, as one change. */
    void (*append)(void *self, stream *to, const uint8_t *tokens, size_t count);
    /* Reads all that is held. */
    void (*restore)(void *self, const stream *from, uint8_t *cache, uint32_t threads);
    /* Finishes work that an append left for the background. It is not timed, and may be NULL. */
    void (*settle)(void *self);
    void (*close)(void *self);
} keeper;

extern const keeper KVKEEP;
extern const keeper BARE_LMDB;
extern const keeper ROCKSDB;
extern const keeper SQLITE_FOR_STEPS, SQLITE_FOR_BULK;
extern const keeper FLAT_FILE;

/* These two write earlier tokens again, which must lie in memory just before the new ones. */
extern const keeper WHOLE_FILE, CHUNK_FILES;

/* What one thread of a restore reads. */
typedef struct share {
    void *self;
    const stream *from;
    uint32_t thread;
    kvk_range positions;
    uint8_t *out;
} share;

/* Divides a restore among threads, at multiples of `grain` tokens. */
void restore_in_shares(share whole, uint32_t threads, size_t grain, void (*read)(const share *own));

/* A keeper that is open in a scratch directory of its own. */
typedef struct instance {
    const keeper *keeper;
    kvk_durability durability;
    path directory;
    void *self;
} instance;

instance instance_open(const keeper *of, kvk_durability durability);
void instance_settle(const instance *opened);

/* Closes it for a while, and keeps its files. */
void instance_suspend(instance *opened);
void instance_resume(instance *suspended);

/* Returns the seconds that the append took. */
double instance_append(const instance *opened, stream *to, const uint8_t *tokens, size_t count);

/* Ends the program unless `cache`, which this keeper restored, holds the stream's tokens. */
void restored_check(const keeper *by, const stream *from, const uint8_t *cache);

/* Restores a stream and checks it. `cache` is room for that, or NULL. */
void instance_check(const instance *opened, const stream *from, uint8_t *cache);

/* Also removes its files. */
void instance_close(const instance *opened);

#endif
