/* One attempt at a push or a pull, and the steps that it is made of. */
#ifndef KVR_SYNC_H
#define KVR_SYNC_H

#include "remote/claims.h"
#include "remote/local/spool.h"
#include "remote/local/sync_state.h"
#include "remote/transfer_pool.h"

/* What a race with another writer may cost, before it counts as a conflict. */
#define KVR_ATTEMPTS 4

typedef struct kvr_sync {
    kvr_call call;
    kvk_store *store;
    const char *session;
    kvk_sync_options options;
    const kvr_spool *spool; /* of a pull */

    kvr_local local;
    kvr_sync_state last_sync;
    kvr_published remote;
    bool same_shape; /* scope, model and layout */
    kvk_transfer result;
} kvr_sync;

/* Checks the arguments of a public call. */
kvk_status kvr_sync_begin(kvk_remote *remote, kvk_store *store, const char *session,
                          const kvk_sync_options *options, kvr_traffic *traffic, kvr_sync *job);

/* Frees what one attempt has gathered. */
void kvr_sync_reset(kvr_sync *job);

/* Returns `status`, with the result or with a message that begins "cannot `verb`". */
kvk_status kvr_sync_end(kvr_sync *job, kvk_status status, const char *verb, kvk_transfer *transfer);

/* Writes the session's manifest, on condition that the remote still has what the job saw. */
kvk_status kvr_publish(const kvr_sync *job, kvr_claim *claim, const char *text, size_t size,
                       kvr_response *response);

/* Sets the outcome, and why. */
void kvr_sync_conclude(kvr_sync *job, kvk_outcome outcome, const char *why);

static inline bool remote_unchanged(const kvr_sync *job)
{
    return job->last_sync.known &&
           kvr_published_is(&job->remote, job->last_sync.text, job->last_sync.size);
}

/* compare.c: sets same_shape, and the counterparts and likenesses of the remote's streams. */
kvk_status kvr_compare(kvr_sync *job);

/* A checked object, through the spool if there is one. */
kvk_status kvr_download(const kvr_sync *job, const kvr_call *call, const kvr_piece *piece,
                        uint8_t *buffer);

/* The remote's metadata or spans, from the local session's as far as they agree. */
kvk_status kvr_remote_blob(kvr_sync *job, kvr_kind kind, kvr_blob *blob);

/* relation.c */
typedef struct kvr_relation {
    bool related;          /* the one that is no longer is a prefix of the other */
    bool same_past;        /* what only one holds before same_until fits the other too */
    int64_t same_until;    /* as far as both hold them, tokens before this have the same bytes */
    const kvk_span *spans; /* the remote's */
    size_t span_count;
    char why[256]; /* they are not related */
} kvr_relation;

kvk_status kvr_relate(kvr_sync *job, kvr_relation *relation);

/* cut.c: gives the local streams their pieces. Those that the remote has are KVR_SAME. */
kvk_status kvr_cut(kvr_sync *job);

/* upload.c: hashes the other pieces, and sees that the remote has them all. */
typedef enum kvr_scrutiny {
    KVR_TRUST,   /* the objects that the remote's manifest names */
    KVR_LOOK,    /* whether they are there */
    KVR_DOWNLOAD /* and check every object */
} kvr_scrutiny;

/* It first claims them, unless `claim` has that from an earlier call. *lost says that an object is
 * gone which the session can no longer make. */
kvk_status kvr_upload(kvr_sync *job, kvr_scrutiny scrutiny, kvr_claim *claim, bool *lost);

/* pull_plan.c: how the local session becomes the remote one. */
typedef struct kvr_pull_plan {
    int64_t from;                         /* the position that it goes on from; 0 replaces it */
    bool takes[1 + KVK_MAX_CHECKPOINTS];  /* each view's state, and a checkpoint's windows */
    int64_t surplus[KVK_MAX_CHECKPOINTS]; /* checkpoints that the remote lacks */
    size_t surplus_count;
    const kvk_span *spans; /* from `from` on */
    size_t span_count;
    kvk_field *metadata; /* the changes */
    size_t metadata_count;
} kvr_pull_plan;

kvk_status kvr_plan_pull(kvr_sync *job, const kvr_relation *relation, kvr_pull_plan *plan);

/* pull_apply.c */
kvk_status kvr_apply_pull(kvr_sync *job, const kvr_pull_plan *plan, int64_t expect_revision,
                          kvk_change *change);

#endif
