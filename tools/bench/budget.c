/* The size of the store's files under a budget, after several processes have overfilled it. */
#include "worker.h"
#include "workloads.h"

#include <stdlib.h>

#define WRITERS 3
#define SESSIONS_AT_ONCE 4
#define LARGEST_CHANGE (4 * MIB)

typedef struct overfill {
    const path *directory;
    uint64_t bytes; /* from each writer */
} overfill;

/* Each conversation takes turns of random lengths, and ends after about eight. */
static double converse(void *context, uint32_t writer)
{
    const overfill *job = context;
    uint64_t bytes = job->bytes;
    void *store = KVKEEP.open(job->directory, KVK_NO_SYNC);
    uint8_t *tokens = tokens_make(&LLAMA3, LARGEST_CHANGE / token_bytes(&LLAMA3));
    uint64_t state = writer + 1;
    stream streams[SESSIONS_AT_ONCE] = {{0}};
    for (uint32_t number = writer; bytes > LARGEST_CHANGE;) {
        stream *to = &streams[random_next(&state) % SESSIONS_AT_ONCE];
        if (!to->shape || random_next(&state) % 8 == 0) {
            number += WRITERS;
            *to = (stream){number, random_next(&state) % 2 ? &LLAMA3 : &SMOLLM2,
                           .window = KVK_NO_WINDOW};
        }
        size_t count = 1 + random_next(&state) % (LARGEST_CHANGE / token_bytes(to->shape));
        KVKEEP.append(store, to, tokens, count);
        bytes -= count * token_bytes(to->shape);
    }
    free(tokens);
    KVKEEP.close(store);
    return 0;
}

void workload_budget(void)
{
    const uint64_t budget = parameter("budget.bytes", 256 * MIB, 256 * MIB, 64 * MIB);
    const size_t times = parameter("budget.times_written", 20, 2, 2);
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    must(kvk_set_budget(kept.self, budget));
    overfill job = {&kept.directory, times * budget / WRITERS + LARGEST_CHANGE};
    worker writers[WRITERS];
    for (uint32_t i = 0; i < WRITERS; i++) {
        writers[i] = worker_start(converse, &job);
        worker_ask(&writers[i], i);
    }
    for (uint32_t i = 0; i < WRITERS; i++) {
        worker_answer(&writers[i]);
        worker_stop(&writers[i]);
    }
    must(kvk_verify(kept.self, NULL));
    results_add(exactly("files", BYTES, (double)tree_bytes(&kept.directory)),
                exactly("budget", BYTES, (double)budget), AT_MOST, 1.25,
                "Space after %zu budgets from %d processes", times, WRITERS);
    instance_close(&kept);
}
