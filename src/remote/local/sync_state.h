/* What a store remembers of a session's latest push or pull. It is best effort: without a note,
 * everything is compared. */
#ifndef KVR_REMOTE_LOCAL_SYNC_STATE_H
#define KVR_REMOTE_LOCAL_SYNC_STATE_H

#include "remote/local/folder.h"
#include "remote/local/local.h"

/* Zeroed, it says nothing. */
typedef struct kvr_sync_state {
    json_t *json;
    const char *text; /* of the manifest that the session then had */
    size_t size;
    kvr_manifest manifest;
    bool known;     /* the local session has come from that one */
    bool grown;     /* and only by gaining or evicting tokens, so its pieces still hold */
    bool unchanged; /* or not at all */
} kvr_sync_state;

void kvr_sync_state_recall(const kvk_remote *remote, const kvk_store *store, const kvr_local *local,
                           kvr_sync_state *last_sync);
void kvr_sync_state_keep(const kvk_remote *remote, kvk_store *store, const kvr_local *local,
                         const char *text, size_t size);
void kvr_sync_state_free(kvr_sync_state *last_sync);

#endif
