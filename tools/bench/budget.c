/* The space that a store takes under a budget, when far more than that is written. */
#include "conversation.h"
#include "worker.h"
#include "workloads.h"

#include <math.h>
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

/* Conversations with no name grow by turns of a few tokens up to an eighth of the budget, so the
 * holes that evictions leave seldom fit what comes next. */
void workload_turnover(void)
{
    const uint64_t budget = parameter("turnover.bytes", 128 * MIB, 32 * MIB, 8 * MIB);
    const size_t saves = parameter("turnover.saves", 3000, 500, 100);
    const conversation empty = {.token_bytes = (uint32_t)(budget / 4 / CONVERSATION_TOKENS)};
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    must(kvk_set_budget(kept.self, budget));
    conversation talks[4 * SESSIONS_AT_ONCE] = {{0}};
    uint64_t state = 1;
    double most = 0;
    for (size_t i = 0; i < saves; i++) {
        conversation *talk = &talks[random_next(&state) % COUNT(talks)];
        uint64_t longest = (uint64_t)CONVERSATION_TOKENS / 2 >> random_next(&state) % 8;
        int64_t added = 1 + (int64_t)(random_next(&state) % longest);
        if (talk->tokens == 0 || talk->tokens + added > CONVERSATION_TOKENS ||
            random_next(&state) % 8 == 0) {
            *talk = empty;
            talk->number = i;
        }
        talk->tokens += added;
        conversation_save(kept.self, talk);
        most = fmax(most, (double)tree_disk_bytes(&kept.directory));
    }
    must(kvk_verify(kept.self, NULL));
    results_add(exactly("most on disk", BYTES, most), exactly("budget", BYTES, (double)budget),
                AT_MOST, 1.15 + 2.0 * MIB / (double)budget, "Disk during %zu saves of mixed sizes",
                saves);
    instance_close(&kept);
}
