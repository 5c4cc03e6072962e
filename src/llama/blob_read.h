/* From a stored session to the bytes that llama.cpp loads. */
#ifndef KVL_BLOB_READ_H
#define KVL_BLOB_READ_H

#include "llama/blob.h"
#include "llama/sequence.h"

typedef struct kvl_source {
    const kvk_llama *llama;
    const kvl_sequence *sequence; /* with the session's gap and shift */
    const kvk_session *session;
    const llama_token *ids;
} kvl_source;

/* `needs` has the positions of each section. It does not use the context. */
kvk_status kvl_blob_read(const kvl_source *source, const kvk_ranges *needs, kvl_blob *blob);

#endif
