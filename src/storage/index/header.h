/* A session's header and its shape. */
#ifndef KVK_STORAGE_INDEX_HEADER_H
#define KVK_STORAGE_INDEX_HEADER_H

#include "core/retention.h"
#include "storage/env/table.h"

/* Records that a header vouches for, so that a missing or an outdated one is noticed. */
typedef struct record_sum {
    uint64_t count;
    uint64_t bytes;
    uint64_t seals; /* their checksums, combined by exclusive or */
} record_sum;

static inline void record_sum_add(record_sum *sum, uint64_t bytes, uint64_t seal)
{
    *sum = (record_sum){sum->count + 1, sum->bytes + bytes, sum->seals ^ seal};
}

static inline void record_sum_remove(record_sum *sum, uint64_t bytes, uint64_t seal)
{
    *sum = (record_sum){sum->count - 1, sum->bytes - bytes, sum->seals ^ seal};
}

static inline bool record_sums_equal(const record_sum *a, const record_sum *b)
{
    return a->count == b->count && a->bytes == b->bytes && a->seals == b->seals;
}

enum {
    SESSION_PINNED = 1,
    SESSION_UNNAMED = 2,
    SESSION_WITHDRAWN = 4 /* found unsound, so out of the prefix index until its next epoch */
};

/* The part of a header that is stored just as it is here. */
typedef struct header_fields {
    int64_t revision;
    int64_t epoch; /* the revision of its creation or latest rewind */
    int64_t created_ms;
    int64_t changed_ms;
    int64_t used; /* use_clock() when it was last changed or resumed */
    int64_t used_ms;
    uint64_t flags;
    uint64_t displaced; /* an unnamed session that it once was, and that no index leads to; or 0 */
    uint64_t shape_checksum;
    uint64_t max_checkpoints;
    uint64_t checkpoints_seal; /* with its lowest bit set; 0 if it has none */
    record_sum metadata;
    record_sum spans;
    int64_t digest_end;
    uint8_t digest[KVK_DIGEST_BYTES];
} header_fields;

typedef struct stored_session {
    uint64_t id;
    header_fields header;
    extent extent;
    session_shape shape;
    checkpoint_list checkpoints; /* once checkpoints_load() has run */
    /* For a view of an earlier position: */
    uint64_t checkpoint_owner; /* of the lanes that forget, if not the session itself */
    int64_t real_position;     /* where its tails end */
} stored_session;

/* Whose entries a view has of its own: a checkpoint's, or the session's. */
static inline uint64_t session_owner(const stored_session *session)
{
    return session->checkpoint_owner != 0 ? session->checkpoint_owner : session->id;
}

static inline uint64_t lane_owner(const stored_session *session, const session_lane *lane)
{
    return session->checkpoint_owner != 0 && lane_forgets(lane) ? session->checkpoint_owner
                                                                : session->id;
}

/* The session as it was at one of its checkpoints. */
stored_session session_at_checkpoint(const stored_session *session, const checkpoint *at);

/* The rows that a rewind to `position` would leave it. Its checkpoints are loaded. */
kvk_status session_as_at(const stored_session *session, int64_t position, stored_session *then);

/* Reads the header of the session `session->id`, and then its shape too. */
kvk_status header_load(txn *in, stored_session *session);
kvk_status session_load(txn *in, arena *memory, stored_session *session);

kvk_status header_put(txn *in, const stored_session *session);
kvk_status shape_put(txn *in, const stored_session *session);

/* All of a session's checkpoints are one record. Putting it updates the header's seal of it. */
kvk_status checkpoints_load(txn *in, arena *memory, stored_session *session);
kvk_status checkpoints_put(txn *in, stored_session *session);

/* session_load() and checkpoints_load(). */
kvk_status session_load_all(txn *in, arena *memory, stored_session *session);

/* Reads that record without a header to vouch for it. An absent one is an empty list. */
kvk_status checkpoints_get(txn *in, uint64_t id, arena *memory, checkpoint_list *list,
                           uint64_t *seal);

/* Deletes that record, sound or not, and takes it out of the header. */
kvk_status checkpoints_discard(txn *in, stored_session *session);

/* Deletes the header and all that it vouches for, except the metadata. */
kvk_status header_erase(txn *in, uint64_t id);

#endif
