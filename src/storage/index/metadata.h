/* A session's metadata: a record for each key, so that appends do not rewrite it. */
#ifndef KVK_STORAGE_INDEX_METADATA_H
#define KVK_STORAGE_INDEX_METADATA_H

#include "storage/index/header.h"

kvk_status metadata_check(const kvk_field *fields, size_t count);

/* Sets and removes keys, and brings the header's sum of them up to date. */
kvk_status metadata_apply(txn *in, stored_session *session, const kvk_field *fields, size_t count);

/* There are header.metadata.count of them. */
kvk_status metadata_load(txn *in, const stored_session *session, arena *memory,
                         const kvk_field **fields);

typedef struct metadata_effect {
    bool keeps_some; /* a key that the session has is neither set nor removed */
    bool changes;
} metadata_effect;

/* What metadata_apply() would do. */
kvk_status metadata_foresee(txn *in, const stored_session *session, const kvk_field *fields,
                            size_t count, arena *memory, metadata_effect *effect);

/* Removes the keys that cannot be trusted, and counts the rest anew. */
kvk_status metadata_mend(txn *in, stored_session *session);

kvk_status metadata_erase(txn *in, uint64_t id);

#endif
