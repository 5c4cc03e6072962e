/* A durable step of many sessions in one transaction, against a transaction for each. */
#include "decoder.h"
#include "keeper_kvkeep.h"
#include "workloads.h"

#include <stdlib.h>

#define SESSIONS 32

typedef struct batcher {
    decoder decoder;
    request requests[SESSIONS];
    uint8_t *tokens;
} batcher;

static double batched_round(void *context)
{
    batcher *of = context;
    stream *streams = of->decoder.streams;
    size_t size = token_bytes(streams->shape);
    size_t batches = of->decoder.steps / SESSIONS;
    double spent = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        kvk_update updates[SESSIONS];
        for (uint32_t i = 0; i < SESSIONS; i++)
            tokens_fill(streams->shape, i, streams[i].position, 1, of->tokens + i * size);
        double start = seconds_now();
        for (size_t i = 0; i < SESSIONS; i++)
            updates[i] = request_update(&of->requests[i], &streams[i], of->tokens + i * size, 1);
        must(kvk_append_many(of->decoder.kept.self, updates, SESSIONS, NULL));
        spent += seconds_now() - start;
    }
    return spent / (double)batches;
}

static double separate_round(void *context)
{
    return SESSIONS * decoder_round(context);
}

/* The windows fill unsynced, to save time. */
static decoder durable_decoder(const char *name, const shape *of)
{
    stream pattern = {.shape = of, .window = (int64_t)parameter("batch.window", 128, 16, 2)};
    decoder made = decoder_open(name, instance_open(&KVKEEP, KVK_NO_SYNC), pattern, SESSIONS,
                                SESSIONS * parameter("batch.steps", 8, 2, 1));
    must(kvk_sync(made.kept.self));
    instance_suspend(&made.kept);
    made.kept.durability = KVK_DURABLE;
    instance_resume(&made.kept);
    return made;
}

static void race(const shape *of, double target)
{
    batcher *together = allocate(sizeof *together);
    together->decoder = durable_decoder("together", of);
    together->tokens = tokens_make(of, SESSIONS);
    decoder apart = durable_decoder("separately", of);
    const rival rivals[] = {{together->decoder.name, batched_round, together},
                            {apart.name, separate_round, &apart}};
    figure found[2];
    measure(rivals, 2, parameter("batch.rounds", 15, 5, 1), SECONDS, found);
    decoder_close(&together->decoder);
    decoder_close(&apart);
    results_add(found[0], found[1], FASTER, target, "%d sessions in one durable step, %s", SESSIONS,
                of->name);
    free(together->tokens);
    free(together);
}

void workload_batch(void)
{
    race(&LLAMA3, 2);
    race(&SMOLLM2, 5);
}
