#ifndef BENCH_LLAMA_WORKLOADS_H
#define BENCH_LLAMA_WORKLOADS_H

#include "../measure.h"
#include "engine.h"

typedef struct bench {
    kvk_store *store;
    const char *model_path;
    engine engine;
    struct llama_context *plain; /* like the engine's, with no adapter */
    size_t rounds;
    int32_t prompt_tokens; /* before the first token */
    int32_t answer_tokens;
} bench;

/* llama_decode() alone, into sequence 0. */
void decode_plainly(struct llama_context *context, llama_token *ids, int32_t count);

void bench_first_token(bench *run);
/* The store has all of the prompt but its last token. */
void bench_load(bench *run, const kvk_llama_prompt *prompt);
void bench_generation(bench *run);

#endif
