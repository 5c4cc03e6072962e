/* What the adapter knows of a context and of its sequences. */
#ifndef KVL_ADAPTER_H
#define KVL_ADAPTER_H

#include "base/sizes.h"
#include "ggml/mapping.h"
#include "kvkeep_llama.h"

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

    int64_t checked;       /* the rows before this are known to be the model's for their ids */
    int64_t owners_tokens; /* the adapter's, when it last saw this sequence */
    bool just_loaded;      /* nothing has been computed on what was resumed */
    bool tainted;          /* some was computed while the context was changed */

    kvk_base base;   /* what the store has of it */
    bool gap_is_new; /* the base has more than it */
    bool lacks_room; /* the latest save of rows kept only a prefix */
    bool replaces;   /* its session has other windows or no probe, so a save replaces that */
} kvl_sequence;

/* A sample for each tensor. */
typedef struct kvl_numbers {
    const kvk_sample *at;
    size_t count;
} kvl_numbers;

typedef struct kvl_probe {
    kvl_numbers all, first; /* of its tokens */
    bool crowded;           /* it was computed among other sequences' cells */
    bool finite;
} kvl_probe;

/* What an audit found of a stored session. */
#define KVL_VERDICTS 64
typedef struct kvl_verdict {
    char session[KVK_MAX_NAME + 1];
    int64_t epoch, position;
    char why[256]; /* "" if it is sound */
} kvl_verdict;

/* A few of the numbers in llama.cpp's buffer of logits. Only a batch with outputs changes them. */
typedef struct kvl_logits_mark {
    uint32_t bits[8];
} kvl_logits_mark;

/* What the context decoded last. */
typedef enum kvl_latest {
    KVL_NO_LOGITS,
    KVL_LOGITS,
    KVL_OWNERS_BATCH
} kvl_latest;

struct kvk_llama {
    kvk_store *store;
    struct llama_context *context;
    llama_memory_t cache;
    llama_seq_id scratch;
    bool takes_deltas; /* through the scratch sequence */
    int64_t state_interval;
    kvk_llama_room when_full;
    bool may_decode, all_declared;

    arena memory;
    kvg_state form; /* that of one token */
    kvg_mapping mapping;
    kvk_model model;
    int64_t window;        /* the earlier tokens that a sliding layer sees, or 0 */
    int64_t stored_window; /* with one more, a server can compute the last token again */
    bool chunked;          /* they see only the tokens since a multiple of window + 1 */
    bool has_experts, learned_positions;

    kvl_sequence *sequences;
    uint32_t sequence_count;
    llama_batch batch;
    bool has_shifted;    /* any sequence, ever */
    bool has_decoded;    /* in kvk_llama_decode() */
    bool has_overflowed; /* cells may hold a NaN */

    kvl_probe probe;
    bool changed;     /* the latest probe was another */
    bool in_doubt;    /* that may no longer hold */
    bool rebuilt;     /* see kvl_decode_batch() */
    bool looks_ahead; /* as llama.cpp last said */
    kvl_latest latest;
    int64_t counted;      /* tokens, by llama.cpp */
    double counted_since; /* changes when the owner resets the counters */
    bool was_ever_reset;
    kvl_logits_mark mark;
    bool owner_has_logits; /* its latest batches have changed the mark */
    int64_t owners_tokens; /* decoded without the adapter */
    kvl_verdict *verdicts;
    size_t verdict_count;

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

static inline bool kvl_is_unified(const kvk_llama *llama)
{
    return llama->form.sections[0].streams == 1;
}

/* The context's own threads are idle during a load. */
static inline bool kvl_has_spare_core(const kvk_llama *llama)
{
    return llama_n_threads_batch(llama->context) > 1;
}

/* To any token. */
static inline bool kvl_goes_back(const kvk_llama *llama)
{
    return llama->window == 0 && llama->mapping.state_count == 0;
}

/* Whether a session is of the adapter's weights and settings, but from another llama.cpp or from
 * before there were probes, so that no difference is the user's doing. */
bool kvl_is_outdated(const kvk_llama *llama, const kvk_session *session);

/* Makes `model` from the options, once `form`, `mapping` and `probe` are known. */
kvk_status kvl_fingerprint(kvk_llama *llama, const kvk_llama_options *options,
                           const kvg_model *file);

/* How many more tokens a sequence can take as it is. */
int64_t kvl_room(const kvk_llama *llama, const kvl_sequence *sequence);

/* Drops half of a full sequence, in the way that the options say. */
kvk_status kvl_make_room(kvk_llama *llama, kvl_sequence *sequence, int64_t sinks);

/* kvk_llama_save() for a sequence that has been held against the prompt. It stores the tokens up
 * to the sequence's position. */
kvk_status kvl_save(kvk_llama *llama, kvl_sequence *sequence, const kvk_llama_prompt *prompt,
                    kvk_llama_moment moment, const kvk_update *also, kvk_change *change);

#endif
