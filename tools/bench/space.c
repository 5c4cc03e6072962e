/* The size of the store's files against the bytes of the tokens that it holds. */
#include "workloads.h"

#include <stdlib.h>

#define SESSIONS 64
#define LONGEST_TURN 128

static uint64_t held_bytes(const stream *of)
{
    return (uint64_t)(of->position - of->first) * token_bytes(of->shape);
}

/* Sessions of mixed shapes under windows take steps, and now and then a whole turn. */
void workload_churn(bool quick)
{
    static const shape tiny = {"1 KiB", 1, 2, 128};
    static const shape small = {"12 KiB", 24, 2, 64};
    static const shape medium = {"48 KiB", 24, 8, 64};
    const shape shapes[] = {tiny, small, SMOLLM2, medium, LLAMA3};
    uint8_t *tokens = tokens_make(&LLAMA3, LONGEST_TURN);
    instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
    stream streams[SESSIONS];
    uint64_t state = 1;
    size_t count = quick ? SESSIONS / 4 : SESSIONS;
    for (uint32_t i = 0; i < count; i++)
        streams[i] = (stream){.number = i,
                              .shape = &shapes[i % COUNT(shapes)],
                              .window = 256 + (int64_t)(random_next(&state) % 512)};
    /* Each window turns over about eight times. */
    for (size_t change = 0; change < count * 2000; change++) {
        bool turn = random_next(&state) % 64 == 0;
        size_t added = turn ? 1 + random_next(&state) % LONGEST_TURN : 1;
        KVKEEP.append(kept.self, &streams[random_next(&state) % count], tokens, added);
    }
    /* Windows only fill up, so the end is the peak. */
    uint64_t live = 0;
    for (size_t i = 0; i < count; i++)
        live += held_bytes(&streams[i]);
    results_add(exactly("files", BYTES, (double)tree_bytes(&kept.directory)),
                exactly("tokens held", BYTES, (double)live), AT_MOST, 1.15,
                "Space under churn, %zu mixed sessions", count);
    instance_close(&kept);
    free(tokens);
}

void workload_small_tokens(bool quick)
{
    static const shape shapes[] = {
        {"8-byte tokens", 1, 1, 2}, {"64-byte tokens", 1, 1, 16}, {"1 KiB tokens", 1, 2, 128}};
    for (size_t i = quick ? COUNT(shapes) - 1 : 0; i < COUNT(shapes); i++) {
        uint8_t *token = tokens_make(&shapes[i], 1);
        instance kept = instance_open(&KVKEEP, KVK_NO_SYNC);
        stream only = {.shape = &shapes[i], .window = KVK_NO_WINDOW};
        while (held_bytes(&only) < 4 * MIB || only.position < 16384)
            KVKEEP.append(kept.self, &only, token, 1);
        results_add(exactly("files", BYTES, (double)tree_bytes(&kept.directory)),
                    exactly("tokens held", BYTES, (double)held_bytes(&only)), AT_MOST, 1.15,
                    "Space, one by one, %s", shapes[i].name);
        instance_close(&kept);
        free(token);
    }
}
