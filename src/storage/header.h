/* A session's three fixed records: its name, its header and its shape. */
#ifndef KVK_STORAGE_HEADER_H
#define KVK_STORAGE_HEADER_H

#include "core/retention.h"
#include "storage/table.h"

/* Records that a header vouches for, so that a missing or an outdated one is noticed. */
typedef struct tally {
    uint64_t count;
    uint64_t bytes;
    uint64_t seals; /* their checksums, combined by exclusive or */
} tally;

static inline void tally_add(tally *sum, uint64_t bytes, uint64_t seal)
{
    *sum = (tally){sum->count + 1, sum->bytes + bytes, sum->seals ^ seal};
}

static inline void tally_remove(tally *sum, uint64_t bytes, uint64_t seal)
{
    *sum = (tally){sum->count - 1, sum->bytes - bytes, sum->seals ^ seal};
}

static inline bool tallies_equal(const tally *a, const tally *b)
{
    return a->count == b->count && a->bytes == b->bytes && a->seals == b->seals;
}

/* The part of a header that is stored just as it is here. */
typedef struct header_fields {
    int64_t revision;
    int64_t epoch; /* the revision of its creation or latest rewind */
    int64_t created_ms;
    int64_t changed_ms;
    uint64_t shape_checksum;
    tally metadata;
    tally spans;
    int64_t digest_end;
    uint8_t digest[KVK_DIGEST_BYTES];
} header_fields;

typedef struct stored_session {
    uint64_t id;
    header_fields header;
    extent extent;
    shape shape;
} stored_session;

/* The id of the session with this name, or 0. */
kvk_status name_find(txn *in, const char *name, uint64_t *id);
kvk_status name_parse(const key *name, slice value, uint64_t *id);
kvk_status name_put(txn *in, const char *name, uint64_t id);

/* Reads the header of the session `of->id`, and then its shape too. */
kvk_status header_load(txn *in, stored_session *of);
kvk_status session_load(txn *in, arena *memory, stored_session *of);

kvk_status header_put(txn *in, const stored_session *of);
kvk_status shape_put(txn *in, const stored_session *of);

/* Deletes every record of a session but its name, sound or not. */
kvk_status session_erase(txn *in, uint64_t id);

#endif
