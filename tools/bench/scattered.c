/* Restoring a session that was written token by token among others, against one written in bulk. It
 * lies in pieces, which the kernel reads into small pages, until a compaction. */
#include "page_cache.h"
#include "restorer.h"
#include "workloads.h"

#include <stdlib.h>

#define SESSIONS 16

static stored store_among_others(size_t count)
{
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    uint8_t *token = tokens_make(&LLAMA3, 1);
    stream streams[SESSIONS];
    for (uint32_t i = 0; i < SESSIONS; i++)
        streams[i] = (stream){i, &LLAMA3, .window = KVK_NO_WINDOW};
    for (size_t step = 0; step < count * SESSIONS; step++) {
        stream *to = &streams[step % SESSIONS];
        tokens_fill(&LLAMA3, to->number, to->position, 1, token);
        instance_append(&kept, to, token, 1);
    }
    must(kvk_sync(kept.self));
    free(token);
    return (stored){kept, streams[SESSIONS / 2]};
}

static void compare(stored *two, bool cold, double target, const char *when)
{
    size_t bytes = held_bytes(&two[0].stream);
    uint8_t *cache = allocate(bytes);
    for (int pass = 0; pass <= cold; pass++) {
        warmth state = pass == 0 ? WARM : COLD;
        restorer both[] = {{&two[0], cache, state, 1, false}, {&two[1], cache, state, 1, false}};
        const rival rivals[] = {{"token by token", restore_seconds, &both[0]},
                                {"in bulk", restore_seconds, &both[1]}};
        figure found[2];
        measure(rivals, 2, parameter("scattered.rounds", 11, 5, 1), SECONDS, found);
        results_add(found[0], found[1], AT_MOST, target, "%s restore of %zu MiB among %d others%s",
                    state == COLD ? "Cold" : "Warm", bytes / MIB, SESSIONS - 1, when);
    }
    free(cache);
}

void workload_scattered(void)
{
    /* All the sessions, and their compacted copy, have to fit in the scratch space. */
    size_t count = parameter("scattered.tokens", 768, 128, 32);
    bool cold = page_cache_can_drop();
    uint8_t *tokens = tokens_make(&LLAMA3, count);
    stored two[] = {store_among_others(count), store_in_bulk(&KVKEEP, &LLAMA3, tokens, count)};
    free(tokens);
    compare(two, cold, 1.5, "");
    instance_suspend(&two[0].kept);
    must(kvk_compact(two[0].kept.directory.text, NULL, NULL));
    instance_resume(&two[0].kept);
    compare(two, cold, 1.2, ", compacted");
    instance_close(&two[0].kept);
    instance_close(&two[1].kept);
}
