/* The size of the store's files under a budget, after several processes have overfilled it. */
#include "workloads.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRITERS 3
#define SESSIONS_AT_ONCE 4
#define LARGEST_CHANGE (4 * MIB)

/* Each conversation takes turns of random lengths, and ends after about eight. */
static void converse(const path *directory, uint32_t writer, uint64_t bytes)
{
    void *store = KVKEEP.open(directory, KVK_NO_SYNC);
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
}

void workload_budget(bool quick)
{
    const uint64_t budget = 256 * MIB;
    const unsigned times = quick ? 3 : 20;
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    must(kvk_set_budget(kept.self, budget));
    for (uint32_t writer = 0; writer < WRITERS; writer++)
        if (fork() == 0) {
            converse(&kept.directory, writer, times * budget / WRITERS + LARGEST_CHANGE);
            _exit(0);
        }
    for (int i = 0, status = -1; i < WRITERS; i++)
        if (wait(&status) < 0 || status != 0)
            die("a writer failed");
    must(kvk_verify(kept.self, NULL));
    results_add(exactly("files", BYTES, (double)tree_bytes(&kept.directory)),
                exactly("budget", BYTES, (double)budget), AT_MOST, 1.25,
                "Space after %u budgets from %d processes", times, WRITERS);
    instance_close(&kept);
}
