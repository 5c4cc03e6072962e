#include "llama/batch.h"

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#ifdef KVL_HAS_CAUSAL_GETTER
/* With an older libllama, the program must get as far as kvk_llama_check_build(). */
#pragma weak llama_get_causal_attn
#endif

bool kvl_may_be_causal(const kvk_llama *llama)
{
#ifdef KVL_HAS_CAUSAL_GETTER
    return llama_get_causal_attn(llama->context);
#else
    (void)llama;
    return true;
#endif
}

/* llama.cpp counts a batch's tokens when it next synchronises. It reports 1 for a count of 0, which
 * hides the first single token after a reset. */
static int64_t counted_tokens(const kvk_llama *llama)
{
    struct llama_perf_context_data counts = llama_perf_context(llama->context);
    return (int64_t)(counts.n_p_eval > 1 ? counts.n_p_eval : 0) + counts.n_eval - 1;
}

bool kvl_mark_logits(kvk_llama *llama)
{
    kvl_logits_mark before = llama->mark;
    const float *logits = llama_get_logits(llama->context);
    int64_t count = kvl_vocab_size(llama);
    if (logits)
        memcpy(&llama->mark, logits,
               (size_t)min64(count * (int64_t)sizeof *logits, sizeof llama->mark));
    return memcmp(&before, &llama->mark, sizeof before) != 0;
}

void kvl_notice_owner(kvk_llama *llama)
{
    llama_synchronize(llama->context);
    struct llama_perf_context_data counts = llama_perf_context(llama->context);
    bool was_reset = counts.t_start_ms != llama->counted_since;
    llama->was_ever_reset |= was_reset;
    int64_t counted = counted_tokens(llama), decoded = counted - (was_reset ? 0 : llama->counted);
    /* The owner may also edit logits, so they count only where the counters cannot tell. */
    bool new_logits = kvl_mark_logits(llama);
    bool may_be_hidden = was_reset || (llama->was_ever_reset && counts.n_eval == 1);
    if (decoded != 0 || (may_be_hidden && new_logits)) {
        llama->owners_tokens += max64(decoded, 1);
        llama->latest = KVL_OWNERS_BATCH;
        llama->owner_has_logits = new_logits;
        llama->in_doubt = true;
    }
    llama->counted = counted;
    llama->counted_since = counts.t_start_ms;
    llama->in_doubt |= llama->looks_ahead == kvl_may_be_causal(llama);
    llama->looks_ahead = !kvl_may_be_causal(llama);
}

/* llama.cpp has no getter for LoRA adapters and control vectors. But after either has been set, the
 * next decode plans its graphs anew, and synchronises for that: its tokens are counted early. */
static int32_t run(kvk_llama *llama, llama_batch batch)
{
    int32_t result = llama_decode(llama->context, batch);
    int64_t early = counted_tokens(llama);
    llama_synchronize(llama->context);
    llama->counted = counted_tokens(llama);
    llama->counted_since = llama_perf_context(llama->context).t_start_ms;
    kvl_mark_logits(llama);
    llama->rebuilt = llama->counted == early;
    llama->latest = batch.logits[batch.n_tokens - 1] && result == 0 ? KVL_LOGITS : KVL_NO_LOGITS;
    return result;
}

kvk_status kvl_decode_batch(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at, bool wants_logits)
{
    llama_batch batch = llama->batch;
    batch.n_tokens = (int32_t)count;
    batch.token = (llama_token *)ids;
    for (int64_t i = 0; i < count; i++) {
        batch.pos[i] = (llama_pos)(at + i);
        batch.n_seq_id[i] = 1;
        batch.seq_id[i] = &llama->sequences[id].id;
        batch.logits[i] = (int8_t)(wants_logits && i == count - 1);
    }
    int32_t result = run(llama, batch);
    /* A batch that stops midway has advanced the state of only some layers, beyond recall. */
    if ((result == 2 || result < -1) && llama->mapping.state_count > 0)
        llama_memory_seq_rm(llama->cache, id, -1, -1);
    switch (result) {
    case 0:
        return KVK_OK;
    case 1:
        return FAIL(KVK_NO_SPACE,
                    "llama.cpp has no free cells for sequence %d; remove or evict "
                    "other sequences, or use a larger context",
                    id);
    case 2:
        return FAIL(KVK_CANCELLED, "the context's abort callback stopped the decoding");
    case -1:
        return FAIL(KVK_INVALID, "llama.cpp refused the tokens; are they all of this model's "
                                 "vocabulary?");
    default:
        return FAIL(KVK_IO, "llama_decode() failed with %d; see llama.cpp's log", result);
    }
}

kvk_status kvl_decode_trial(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at)
{
    int64_t step = llama_n_ubatch(llama->context);
    for (int64_t done = 0; done < count; done += step)
        TRY(kvl_decode_batch(llama, id, ids + done, min64(step, count - done), at + done,
                             done + step >= count));
    return KVK_OK;
}
