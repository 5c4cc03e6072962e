/* A snapshot, and a session as seen through one. */
#ifndef KVK_SESSION_READ_SNAPSHOT_H
#define KVK_SESSION_READ_SNAPSHOT_H

#include "base/arguments.h"
#include "storage/index/header.h"

struct kvk_snapshot {
    txn txn; /* holds a reference to its env */
    arena memory;
    kvk_read_options options;
    kvk_store store; /* a copy, since the handle may be closed first */
};

typedef struct found_session {
    kvk_session public; /* first, so that a caller's pointer leads here */
    kvk_snapshot *snapshot;
    stored_session stored;
} found_session;

/* Checks that a caller's session can be used in this process. */
static inline kvk_status found_from(const kvk_session *public, const found_session **found)
{
    if (!public)
        return FAIL(KVK_INVALID, "`session` is NULL, but is needed");
    *found = (const found_session *)public;
    return env_check_owner((*found)->snapshot->txn.env);
}

kvk_status snapshot_check(const kvk_snapshot *snapshot);

/* Describes a session, whose checkpoints are loaded, as it was at `position`. */
kvk_status snapshot_show_at(kvk_snapshot *snapshot, const stored_session *session, const char *name,
                            int64_t position, const kvk_session **shown);

#endif
