/* Restoring a whole session, verified, into head-major buffers. */
#include "workloads.h"

#include <stdlib.h>

typedef struct restorer {
    instance kept;
    stream stream;
    const uint8_t *tokens;
    uint8_t *cache;
    size_t bytes;
} restorer;

static double time_restore(void *context)
{
    restorer *of = context;
    double start = seconds_now();
    of->kept.keeper->restore(of->kept.self, &of->stream, of->cache);
    return (double)of->bytes / (seconds_now() - start);
}

static double time_memcpy(void *context)
{
    restorer *of = context;
    double start = seconds_now();
    memcpy(of->cache, of->tokens, of->bytes);
    return (double)of->bytes / (seconds_now() - start);
}

static void restore_shape(const shape *of, size_t bytes, size_t rounds)
{
    size_t count = bytes / token_bytes(of);
    uint8_t *tokens = tokens_make(of, count);
    restorer work = {instance_open(&KVKEEP, KVK_DURABLE),
                     {.shape = of, .window = KVK_NO_WINDOW},
                     tokens,
                     allocate(count * token_bytes(of)),
                     count * token_bytes(of)};
    KVKEEP.append(work.kept.self, &work.stream, tokens, count);
    const rival rivals[] = {{"memcpy", time_memcpy, &work}, {KVKEEP.name, time_restore, &work}};
    figure found[2];
    measure(rivals, 2, rounds, BYTES_PER_SECOND, found);
    cache_check(of, work.cache, tokens, count);
    results_add(found[1], found[0], AT_LEAST, 0.5, "Warm restore of %zu MiB, %s", bytes / MIB,
                of->name);
    instance_close(&work.kept);
    free(work.cache);
    free(tokens);
}

void workload_restore(bool quick)
{
    restore_shape(&SMOLLM2, (quick ? 256 : 1024) * MIB, quick ? 5 : 11);
    restore_shape(&LLAMA3, (quick ? 256 : 1024) * MIB, quick ? 5 : 11);
}
