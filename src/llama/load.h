/* From a stored session to a sequence's cells. */
#ifndef KVL_LOAD_H
#define KVL_LOAD_H

#include "llama/blob.h"
#include "llama/sequence.h"

/* Empties a sequence and gives it all of `from`, whose tokens are `ids`. `kept` gets the bytes,
 * unless it is NULL, which is faster. A failure may leave some cells. Its refusals are those of a
 * kvk_loader. */
kvk_status kvl_load(const kvk_llama *llama, kvl_sequence *sequence, const kvk_session *from,
                    const llama_token *ids, kvl_blob *kept);

#endif
