/* Checking rows that the adapter did not compute, by computing some of them again. */
#ifndef KVL_AUDIT_H
#define KVL_AUDIT_H

#include "llama/blob.h"

/* The tokens must have neither a gap nor a shift. */
typedef struct kvl_audit {
    const kvl_blob *held; /* has the rows in question */
    const llama_token *ids;
    kvk_range tokens; /* in question; they end where the sequence does */

    /* May be NULL. Gives the sequence what it had at an earlier position, or KVK_NOT_HELD. */
    kvk_status (*go_back)(void *context, int64_t position);
    void *context;

    bool partial; /* some could not be computed again, since the model cannot go back to them */
} kvl_audit;

/* A trial for a sequence that holds those tokens, and which it spoils. KVK_WRONG_MODEL names the
 * first that it finds to differ. */
kvk_status kvl_audit_run(kvk_llama *llama, llama_seq_id id, void *audit);

#endif
