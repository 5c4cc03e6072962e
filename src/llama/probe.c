#include "llama/probe.h"

#include "llama/aside.h"
#include "llama/batch.h"
#include "llama/numbers.h"

/* Stored probes depend on these. Far from position 0, a small change of RoPE turns keys a lot. */
static const llama_token tokens[] = {1013, 2791, 471, 3469};
enum {
    TOKENS = sizeof tokens / sizeof *tokens,
    FAR_POSITION = 2044,
    PLAIN_CELLS = 256,
    PLAIN_BATCH = 32
};

/* The same kernels, on the same cells, give the same bits. */
#define SAME 1e-3

static kvk_range probe_cells(const kvk_llama *llama, int64_t count)
{
    /* Positions may be the rows of a table, even where llama.cpp names a kind of RoPE. */
    int64_t trained = llama_model_n_ctx_train(llama_get_model(llama->context));
    int64_t begin = max64(min64(FAR_POSITION, trained - TOKENS), 0);
    return (kvk_range){begin, begin + count};
}

static kvk_status compute(kvk_llama *llama, llama_seq_id id, int64_t count, kvl_blob *blob)
{
    llama_token ids[TOKENS];
    for (size_t i = 0; i < TOKENS; i++)
        ids[i] = tokens[i] % kvl_vocab_size(llama);
    kvk_status status = kvl_decode_trial(llama, id, ids, count, probe_cells(llama, count).begin);
    if (status == KVK_OK)
        status = kvl_blob_take(llama, id, 0, blob);
    llama_memory_seq_rm(llama->cache, id, -1, -1);
    return status;
}

kvk_status kvl_probe_first(kvk_llama *llama, llama_seq_id id, kvl_blob *first)
{
    TRY(compute(llama, id, 1, first));
    for (size_t i = 0; i < first->state.section_count; i++)
        if (first->state.sections[i].cell_count != 1 ||
            first->state.sections[i].cells[0] != probe_cells(llama, 1).begin)
            return FAIL(KVK_UNSUPPORTED, "the layout of llama.cpp's state is not recognised: one "
                                         "token did not make one cell in each of its sections");
    return KVK_OK;
}

static kvk_status take(kvk_llama *llama, llama_seq_id id, arena *memory, kvl_probe *probe)
{
    kvl_blob blob = {0};
    probe->crowded = kvl_may_share_cells(llama, id);
    kvk_status status = compute(llama, id, TOKENS, &blob);
    probe->finite = status == KVK_OK && kvl_blob_is_finite(llama, &blob);
    if (status == KVK_OK)
        status = kvl_numbers_take(llama, &blob, probe_cells(llama, TOKENS), memory, &probe->all);
    if (status == KVK_OK)
        status = kvl_numbers_take(llama, &blob, probe_cells(llama, 1), memory, &probe->first);
    kvl_blob_free(&blob);
    return status;
}

kvk_status kvl_probe_take(kvk_llama *llama, llama_seq_id id, const kvl_blob *first)
{
    kvl_numbers alone;
    TRY(take(llama, id, &llama->memory, &llama->probe));
    arena memory = {0};
    kvk_status status = kvl_numbers_take(llama, first, probe_cells(llama, 1), &memory, &alone);
    bool looks_ahead =
        status == KVK_OK && kvl_numbers_distance(&alone, &llama->probe.first) > kvl_rounding(llama);
    arena_free(&memory);
    if (looks_ahead || !kvl_may_be_causal(llama))
        return FAIL(KVK_UNSUPPORTED, "this context's tokens see later ones, so its cache cannot be "
                                     "resumed; turn causal attention on");
    return status;
}

/* Among other sequences' cells llama.cpp sums in another order, but a first token has no sum. */
static bool agrees(const kvk_llama *llama, const kvl_probe *other)
{
    const kvl_probe *own = &llama->probe;
    bool reordered = (own->crowded || other->crowded) && kvl_attends(llama);
    return kvl_numbers_distance(&own->first, &other->first) <= SAME &&
           kvl_numbers_distance(&own->all, &other->all) <= (reordered ? kvl_rounding(llama) : SAME);
}

double kvl_probe_from_plain(const kvk_llama *llama, const struct llama_context_params *params)
{
    struct llama_context_params small = *params;
    small.n_ctx = PLAIN_CELLS;
    small.n_batch = small.n_ubatch = (uint32_t)min64(llama_n_ubatch(llama->context), PLAIN_BATCH);
    small.n_seq_max = 1;
    small.cb_eval = NULL;
    small.abort_callback = NULL;
    small.samplers = NULL;
    small.n_samplers = 0;
    kvk_llama plain = *llama;
    plain.context =
        llama_init_from_model((struct llama_model *)llama_get_model(llama->context), small);
    if (!plain.context)
        return 0;
    plain.cache = llama_get_memory(plain.context);
    plain.sequence_count = 1;
    arena memory = {0};
    kvl_probe probe;
    bool differs = take(&plain, 0, &memory, &probe) == KVK_OK && !agrees(llama, &probe);
    double distance = differs ? kvl_numbers_distance(&llama->probe.all, &probe.all) : 0;
    arena_free(&memory);
    llama_free(plain.context);
    return distance;
}

static kvk_status compare(kvk_llama *llama, llama_seq_id id, void *unused)
{
    (void)unused;
    arena memory = {0};
    kvl_probe probe;
    kvk_status status = take(llama, id, &memory, &probe);
    if (status == KVK_OK && llama->probe.finite && !probe.finite) {
        llama->has_overflowed = true;
        status = FAIL(KVK_BUSY, "the context's cells hold a NaN, which spreads; empty the context");
    } else if (status == KVK_OK) {
        llama->changed = !agrees(llama, &probe) || !kvl_may_be_causal(llama);
        llama->in_doubt = false;
    }
    arena_free(&memory);
    return status;
}

kvk_status kvl_probe_again(kvk_llama *llama, kvl_sequence *sequence)
{
    llama->in_doubt = true;
    return kvl_aside(llama, sequence, (kvl_trial){.run = compare});
}
