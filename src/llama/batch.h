/* Decoding, and what llama.cpp's counters tell of it. */
#ifndef KVL_BATCH_H
#define KVL_BATCH_H

#include "llama/adapter.h"

/* Decodes up to llama_n_batch() tokens, the first at llama.cpp's position `at`. It sets `rebuilt`
 * if the context may have been given other settings since the decode before. */
kvk_status kvl_decode_batch(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at, bool wants_logits);

/* Decodes any number of tokens for a check, in batches that even a non-causal context takes. */
kvk_status kvl_decode_trial(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at);

/* Notices what the context's owner has decoded, or done to its attention, since the last call. */
void kvl_notice_owner(kvk_llama *llama);

/* Renews llama->mark, and tells whether it has changed. */
bool kvl_mark_logits(kvk_llama *llama);

/* False only if llama.cpp says so, which early builds cannot. */
bool kvl_may_be_causal(const kvk_llama *llama);

static inline int32_t kvl_vocab_size(const kvk_llama *llama)
{
    return llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(llama->context)));
}

#endif
