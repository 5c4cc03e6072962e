#ifndef BENCH_LLAMA_WORKLOADS_H
#define BENCH_LLAMA_WORKLOADS_H

#include "../measure.h"
#include "engine.h"

typedef struct bench {
    kvk_store *store;
    engine engine;
    struct llama_context *plain; /* like the engine's, with no adapter */
    size_t rounds;
    int32_t prompt_tokens; /* before the first token */
    int32_t answer_tokens;
} bench;

/* llama_decode() alone, into sequence 0. */
void decode_plainly(struct llama_context *context, llama_token *ids, int32_t count);

void bench_first_token(bench *run);
void bench_generation(bench *run);

#endif
