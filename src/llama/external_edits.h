/* What a context's owner may have done to a sequence through llama.cpp, and would go unnoticed. */
#ifndef KVL_EXTERNAL_EDITS_H
#define KVL_EXTERNAL_EDITS_H

#include "llama/sequence.h"

/* Checks that decoding the rest of the prompt would give its logits. */
kvk_status kvl_check_decodable(const kvk_llama *llama, const kvl_sequence *sequence,
                               const kvk_llama_prompt *prompt);

/* Checks that a sequence is not a copy that still awaits its rows. */
kvk_status kvl_check_copied(const kvk_llama *llama, const kvl_sequence *sequence,
                            const kvk_llama_prompt *prompt);

/* Checks that the rows are the model's for the sequence's ids, all of which are known. Those that
 * cannot be checked now become inexact. */
kvk_status kvl_check_rows(kvk_llama *llama, kvl_sequence *sequence);

/* Gives a sequence cells that no other has, so that it can be shifted. With KVK_NO_SPACE it is
 * empty. */
kvk_status kvl_unshare_cells(const kvk_llama *llama, kvl_sequence *sequence);

#endif
