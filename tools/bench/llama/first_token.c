/* From an empty sequence to the first token after a long prompt. */
#include "workloads.h"

#include <stdlib.h>

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef struct trial {
    const engine *model;
    struct llama_context *plain;
    llama_token *ids;
    kvk_llama_prompt prompt;
    float *logits; /* that recomputing gives */
    size_t logit_bytes;
    double loading; /* of the latest resume, before its one token was decoded */
} trial;

void decode_plainly(struct llama_context *context, llama_token *ids, int32_t count)
{
    int32_t most = (int32_t)llama_n_ubatch(context);
    for (int32_t done = 0; done < count; done += most) {
        int32_t step = count - done < most ? count - done : most;
        if (llama_decode(context, llama_batch_get_one(ids + done, step)) != 0)
            die("llama.cpp cannot decode");
    }
}

static void empty_sequence(struct llama_context *context)
{
    llama_memory_clear(llama_get_memory(context), true);
}

/* The last token goes alone, as it does after a resume, so that the logits can be equal. */
static double recompute(void *context)
{
    trial *work = context;
    int32_t last = (int32_t)work->prompt.count - 1;
    empty_sequence(work->plain);
    double start = seconds_now();
    decode_plainly(work->plain, work->ids, last);
    decode_plainly(work->plain, work->ids + last, 1);
    llama_sampler_sample(work->model->sampler, work->plain, -1);
    double took = seconds_now() - start;
    memcpy(work->logits, llama_get_logits_ith(work->plain, -1), work->logit_bytes);
    return took;
}

static double resume(void *context)
{
    trial *work = context;
    const kvk_llama_reuse *reused = NULL;
    empty_sequence(work->model->context);
    double start = seconds_now();
    must(kvk_llama_resume(work->model->adapter, 0, &work->prompt, &reused));
    work->loading = seconds_now() - start;
    if (reused->tokens != work->prompt.count - 1)
        die("not all was resumed: %s", reused->why);
    must(kvk_llama_decode(work->model->adapter, 0, &work->prompt));
    llama_sampler_sample(work->model->sampler, work->model->context, -1);
    double took = seconds_now() - start;
    const void *logits = llama_get_logits_ith(work->model->context, -1);
    if (memcmp(logits, (const void *)work->logits, work->logit_bytes) != 0)
        die("the logits after resuming differ from those after recomputing");
    return took;
}

static double its_loading(void *context)
{
    return ((const trial *)context)->loading;
}

static void store_prompt(const trial *work)
{
    kvk_llama *adapter = work->model->adapter;
    kvk_llama_prompt front = work->prompt;
    int64_t all = work->prompt.count - 1;
    must(kvk_llama_resume(adapter, 0, &front, NULL));
    for (front.count = 0; front.count < all;) {
        int64_t end = front.count + llama_n_ubatch(work->model->context);
        front.count = end < all ? end : all;
        must(kvk_llama_decode(adapter, 0, &front));
    }
    must(kvk_llama_save(adapter, 0, &front, KVK_LLAMA_TURN, NULL, NULL));
}

void bench_first_token(bench *run)
{
    size_t words = (size_t)llama_vocab_n_tokens(run->engine.vocab);
    trial work = {.model = &run->engine, .plain = run->plain, .logit_bytes = words * sizeof(float)};
    work.logits = allocate(work.logit_bytes);
    work.ids = allocate((size_t)run->prompt_tokens * sizeof *work.ids);
    uint64_t random = 1;
    for (int32_t i = 0; i < run->prompt_tokens; i++)
        work.ids[i] = (llama_token)(random_next(&random) % words);
    work.prompt = kvk_llama_prompt_init("first token", work.ids, run->prompt_tokens);
    store_prompt(&work);
    bench_load(run, &work.prompt);

    const rival rivals[] = {
        {"recompute", recompute, &work}, {"resume", resume, &work}, {"load", its_loading, &work}};
    figure figures[COUNT(rivals)];
    measure(rivals, COUNT(rivals), run->rounds, SECONDS, figures);
    results_add(figures[0], figures[1], AT_LEAST, 100, "First token after %d", run->prompt_tokens);
    results_add(figures[0], figures[2], AT_LEAST, 100, "The same, less the last token's decoding");
    free(work.ids);
    free(work.logits);
}
