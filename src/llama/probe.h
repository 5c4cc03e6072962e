/* What the context computes for a few fixed tokens, which shows settings that llama.cpp does not
 * tell. It is taken at the start, and again whenever they may have changed. */
#ifndef KVL_PROBE_H
#define KVL_PROBE_H

#include "llama/blob.h"
#include "llama/sequence.h"

/* Takes the state of the probe's first token alone, in an empty sequence. It needs no form. */
kvk_status kvl_probe_first(kvk_llama *llama, llama_seq_id id, kvl_blob *first);

/* Sets llama->probe. KVK_UNSUPPORTED if the later tokens change the first. */
kvk_status kvl_probe_take(kvk_llama *llama, llama_seq_id id, const kvl_blob *first);

/* How far the probe is from that of a new context, which has no LoRA adapter and no control vector.
 * 0 if it is the same, or if no such context can be made. */
double kvl_probe_from_plain(const kvk_llama *llama, const struct llama_context_params *params);

/* Takes the probe again, ends the doubt and sets llama->changed. Errors are kvl_aside()'s. */
kvk_status kvl_probe_again(kvk_llama *llama, kvl_sequence *sequence);

#define KVL_CHANGED                                                                                \
    "the context's LoRA adapters, control vector or attention have changed since the adapter was " \
    "opened; empty the context, and open the adapter again"

#endif
