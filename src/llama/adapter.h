/* What the adapter knows of a context and of its sequences. */
#ifndef KVL_ADAPTER_H
#define KVL_ADAPTER_H

#include "ggml/mapping.h"
#include "kvkeep_llama.h"
#include "support/sizes.h"

/* Positions here are the prompt's. llama.cpp's are lower by `shift` after the gap. */
typedef struct kvl_sequence {
    llama_seq_id id;
    int64_t position; /* of the next token */
    kvk_range gap;    /* what has been evicted; {0, 0} if nothing */
    int64_t shift;
    int64_t shifted_at; /* the position at the latest shift, or KVK_UNSET */
    int64_t inexact_from;

    llama_token *ids; /* of the first `known` tokens */
    int64_t known, room;

    kvk_base base;     /* what the store has of it */
    bool gap_is_new;   /* the base has more than it */
    bool other_layout; /* its session has other windows, so a save has to replace that */
} kvl_sequence;

struct kvk_llama {
    kvk_store *store;
    struct llama_context *context;
    llama_memory_t cache;
    llama_seq_id scratch;
    bool takes_deltas; /* through the scratch sequence */
    int64_t state_interval;
    kvk_llama_room when_full;

    kvf_arena memory;
    kvg_state form; /* that of one token */
    kvg_mapping mapping;
    kvk_model model;
    int64_t window; /* that sliding layers keep, or 0 */

    kvl_sequence *sequences;
    uint32_t sequence_count;
    llama_batch batch;
    bool has_shifted; /* any sequence, ever */

    /* The sequence whose logits the adapter computed last, and its position then. */
    const kvl_sequence *logits_of;
    int64_t logits_at;

    kvk_llama_reuse reuse;
    char reused_session[KVK_MAX_NAME + 1];
    char why[1024];
};

static inline bool kvl_attends(const kvk_llama *llama)
{
    return !llama->form.sections[0].recurrent;
}

/* Makes `model` from the options, once `form` and `mapping` are known. */
kvk_status kvl_fingerprint(kvk_llama *llama, const kvk_llama_options *options,
                           const kvg_model *file);

/* Decodes up to llama_n_batch() tokens, the first at llama.cpp's position `at`. */
kvk_status kvl_decode_batch(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at, bool wants_logits);

/* How many more tokens a sequence can take as it is. */
int64_t kvl_room(const kvk_llama *llama, const kvl_sequence *of);

/* Drops half of a full sequence, in the way that the options say. */
kvk_status kvl_make_room(kvk_llama *llama, kvl_sequence *of, int64_t sinks);

/* kvk_llama_save() for a sequence that has been held against the prompt. It stores the tokens up
 * to the sequence's position. */
kvk_status kvl_save(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt,
                    kvk_llama_moment moment, const kvk_update *also, kvk_change *change);

#endif
