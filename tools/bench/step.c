/* Decode steps: append one token and evict one. */
#include "workloads.h"

#include <stdlib.h>

#define WINDOW 1024
/* An engine's new token is in the processor's cache, so only a few take turns. */
#define POOL 4

typedef struct decoder {
    instance kept;
    stream stream;
    uint8_t *pool;
    size_t steps; /* in a round */
} decoder;

static void take_steps(decoder *of, size_t steps)
{
    size_t size = token_bytes(of->stream.shape);
    for (size_t i = 0; i < steps; i++)
        of->kept.keeper->append(of->kept.self, &of->stream,
                                of->pool + (size_t)of->stream.position % POOL * size, 1);
}

static double time_steps(void *context)
{
    decoder *of = context;
    double start = seconds_now();
    take_steps(of, of->steps);
    return (seconds_now() - start) / (double)of->steps;
}

/* It starts with a full window, written step by step. */
static decoder decoder_open(const keeper *by, const shape *of, int64_t window, size_t steps)
{
    decoder made = {instance_open(by, KVK_NO_SYNC),
                    {.shape = of, .window = window},
                    tokens_make(of, POOL),
                    steps};
    take_steps(&made, (size_t)window);
    return made;
}

static void decoder_close(decoder *of)
{
    const shape *kind = of->stream.shape;
    size_t held = (size_t)(of->stream.position - of->stream.first);
    size_t size = token_bytes(kind);
    uint8_t *cache = allocate(held * size);
    uint8_t *expected = allocate(held * size);
    for (size_t i = 0; i < held; i++)
        memcpy(expected + i * size, of->pool + ((size_t)of->stream.first + i) % POOL * size, size);
    of->kept.keeper->restore(of->kept.self, &of->stream, cache);
    cache_check(kind, cache, expected, held);
    free(expected);
    free(cache);
    free(of->pool);
    instance_close(&of->kept);
}

static void race(decoder *two, const char *const *names, bool quick, figure *figures)
{
    const rival rivals[] = {{names[0], time_steps, &two[0]}, {names[1], time_steps, &two[1]}};
    measure(rivals, 2, quick ? 7 : 31, SECONDS, figures);
    decoder_close(&two[0]);
    decoder_close(&two[1]);
}

void workload_step(bool quick)
{
    const shape shapes[] = {SMOLLM2, LLAMA3};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        decoder two[] = {decoder_open(&KVKEEP, &shapes[i], WINDOW, WINDOW),
                         decoder_open(&BARE_LMDB, &shapes[i], WINDOW, WINDOW)};
        figure found[2];
        race(two, (const char *[]){KVKEEP.name, BARE_LMDB.name}, quick, found);
        results_add(found[0], found[1], AT_MOST, 2, "Step, unsynced, %s", shapes[i].name);
    }
}

void workload_length(bool quick)
{
    static const shape shapes[] = {{"64-byte tokens", 1, 1, 16}, {"1 KiB tokens", 1, 2, 128}};
    for (size_t i = 0; i < (quick ? 1 : COUNT(shapes)); i++) {
        decoder two[] = {decoder_open(&KVKEEP, &shapes[i], 100000, WINDOW),
                         decoder_open(&KVKEEP, &shapes[i], 1000, WINDOW)};
        figure found[2];
        race(two, (const char *[]){"at 100,000", "at 1,000"}, quick, found);
        results_add(found[0], found[1], AT_MOST, 1.2, "Step by length, %s", shapes[i].name);
    }
}
