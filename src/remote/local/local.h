/* A session in a snapshot, seen as streams. Several threads may read it. */
#ifndef KVR_REMOTE_LOCAL_LOCAL_H
#define KVR_REMOTE_LOCAL_LOCAL_H

#include "remote/manifest/blobs.h"

#include <pthread.h>

typedef struct kvr_local {
    kvk_snapshot *snapshot;
    const kvk_session *session; /* NULL if there is none */
    const kvk_session *views[1 + KVK_MAX_CHECKPOINTS];
    kvr_manifest manifest; /* only the blobs have pieces, until a push cuts the rest */
    kvr_blob blobs[KVR_SPANS + 1];
    const kvk_field *metadata;
    const kvk_span *spans;
    size_t metadata_count, span_count;
    pthread_mutex_t *turn;
} kvr_local;

/* Close it after a failure too. A zeroed one can be closed. */
kvk_status kvr_local_open(kvk_store *store, const char *name, kvr_local *local);
void kvr_local_close(kvr_local *local);

/* The two halves of opening, for a caller that finds the session, and edits the manifest's head and
 * checkpoints in between. A view that is NULL is never read. */
kvk_status kvr_local_open_views(kvr_local *local);
kvk_status kvr_local_open_streams(kvr_local *local);

/* These take the session's own streams and columns, and what those hold. */
kvk_status kvr_local_column(const kvr_local *from, const kvr_column *column, kvk_range range,
                            void *out);
kvk_status kvr_local_object(const kvr_local *from, const kvr_stream *stream, kvk_range range,
                            uint8_t *out);

/* The hash of the above, for which `buffer` has room. */
kvk_status kvr_local_hash(const kvr_local *from, const kvr_stream *stream, kvk_range range,
                          uint8_t *buffer, kvr_hash *hash);

/* The stream that has what stream `index` of a manifest with the same layout has, or NULL. */
const kvr_stream *kvr_local_counterpart(const kvr_local *local, const kvr_manifest *other,
                                        size_t index);

#endif
