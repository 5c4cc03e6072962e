/* How long the background writer blocks a caller that decodes at a steady pace. The store is
 * durable, and the rival copies into a ring as large as the writer's queue. Most of the difference
 * is cold caches after each sleep, and checking and copying the model, the layout and the separate
 * rows. */
#include "keeper_kvkeep.h"
#include "workloads.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct paced {
    stream stream;
    kvk_writer *writer; /* or else the tokens go to the ring */
    uint8_t *ring;
    uint8_t *token;
    size_t tokens_a_round, tokens_a_second;
} paced;

static uint8_t *ring_place(const paced *of, int64_t position)
{
    return of->ring + (size_t)ring_slot(&of->stream, position) * token_bytes(&LLAMA3);
}

static void hand_over(paced *of)
{
    if (of->writer) {
        request room;
        kvk_update update = request_update(&room, &of->stream, of->token, 1);
        must(kvk_writer_append(of->writer, &update));
    } else {
        memcpy(ring_place(of, of->stream.position), of->token, token_bytes(&LLAMA3));
        stream_advance(&of->stream, 1);
    }
}

/* Returns the mean, so that a rare long wait counts. */
static double blocked_seconds(void *context)
{
    paced *of = context;
    double spent = 0;
    double began = seconds_now();
    for (size_t i = 1; i <= of->tokens_a_round; i++) {
        double early = began + (double)i / (double)of->tokens_a_second - seconds_now();
        if (early > 0)
            usleep((useconds_t)(early * 1e6));
        tokens_fill(&LLAMA3, 0, of->stream.position, 1, of->token);
        double start = seconds_now();
        hand_over(of);
        spent += seconds_now() - start;
    }
    if (of->writer)
        must(kvk_writer_flush(of->writer));
    return spent / (double)of->tokens_a_round;
}

void workload_background(void)
{
    kvk_writer_options options = kvk_writer_options_init();
    instance kept = instance_open(&KVKEEP, KVK_DURABLE);
    paced queued = {{.shape = &LLAMA3, .window = KVK_NO_WINDOW},
                    .token = tokens_make(&LLAMA3, 1),
                    .tokens_a_round = parameter("background.tokens", 50, 15, 5),
                    .tokens_a_second = parameter("background.tokens_a_second", 100, 100, 1000)};
    paced copied = queued;
    copied.ring = allocate(options.memory);
    copied.stream.window = (int64_t)(options.memory / token_bytes(&LLAMA3));
    must(kvk_writer_open(kept.self, &options, &queued.writer));
    const rival rivals[] = {{KVKEEP.name, blocked_seconds, &queued},
                            {"copy into a ring", blocked_seconds, &copied}};
    figure found[2];
    measure(rivals, 2, parameter("background.rounds", 11, 5, 1), SECONDS, found);
    must(kvk_writer_close(queued.writer));
    instance_check(&kept, &queued.stream, NULL);
    for (int64_t at = copied.stream.first; at < copied.stream.position; at++)
        cache_check(&LLAMA3, 0, (kvk_range){at, at + 1}, ring_place(&copied, at), false);
    results_add(found[0], found[1], AT_MOST, 3,
                "Blocked per token by the background writer, %zu a second", queued.tokens_a_second);
    instance_close(&kept);
    free(copied.ring);
    free(queued.token);
}
