/* Computing something for a check, unseen by the context's owner. */
#ifndef KVL_ASIDE_H
#define KVL_ASIDE_H

#include "llama/sequence.h"

/* It may do as it likes to the sequence that it is given. */
typedef struct kvl_trial {
    kvk_status (*run)(kvk_llama *llama, llama_seq_id id, void *context);
    void *context;
    bool on_a_copy; /* it needs the sequence's cells; otherwise it gets an empty one */
} kvl_trial;

/* Runs a trial in a spare sequence, or else in `sequence`, which then gets its cells back. The
 * logits of the last token stay. KVK_BUSY: there is no room, or more logits than those may be
 * awaited. */
kvk_status kvl_aside(kvk_llama *llama, kvl_sequence *sequence, kvl_trial trial);

#endif
