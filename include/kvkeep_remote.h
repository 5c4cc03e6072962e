/* kvkeep's optional library that carries sessions between machines, through
 * S3-compatible storage. Link with kvkeep-remote. The conventions of kvkeep.h apply.
 *
 * A session goes up as immutable objects, named by their content, and one small
 * manifest that is written last. Only what the other side lacks is moved.
 *
 * Caveats
 * - The server must honour If-Match and If-None-Match on PUT. A remote tests that before its
 *   first write, which is KVK_UNSUPPORTED if not.
 * - A call runs its transfers on threads of its own, which end before it returns. Temporary
 *   credentials are renewed on one more, which ends by kvk_remote_close().
 * - Notes of what was last synced, and the objects of an unfinished pull, are kept
 *   in "remote" in the store's directory. They may be deleted between calls.
 * - Objects are checked against damage, not against somebody who may write to the bucket.
 *
 * Any call that reaches the server can fail with KVK_IO (unreachable, too slow, or
 * refusing), KVK_NOT_FOUND (no such bucket) or KVK_CANCELLED. No message holds a secret.
 */
#ifndef KVKEEP_REMOTE_H
#define KVKEEP_REMOTE_H

#include "kvkeep.h"

#ifdef __cplusplus
extern "C" {
#endif

#define KVK_REMOTE_FORMAT_VERSION 1

#define KVK_MAX_REMOTE_PREFIX 400   /* bytes after the bucket in a URL */
#define KVK_MAX_CONNECTIONS 64      /* of one call */
#define KVK_MAX_RETRIES 100         /* of one request */
#define KVK_MAX_MANIFEST (16 << 20) /* bytes */
#define KVK_MAX_OBJECTS (1 << 17)   /* that one manifest names: a few hundred GiB */

/* ---- Remotes ------------------------------------------------------------ */

/* A place in a bucket. Threads may share one. */
typedef struct kvk_remote kvk_remote;

/* Text that is NULL is taken from the environment variable beside it, or else as AWS's own tools
 * find it: from the profile, a web identity, or the role of the container or instance. */
typedef struct kvk_remote_options {
    size_t size;
    const char *endpoint;          /* AWS_ENDPOINT_URL; Amazon's for the region if there is none */
    const char *region;            /* AWS_REGION; us-east-1 if there is none */
    const char *access_key_id;     /* AWS_ACCESS_KEY_ID; if it is given, all three are as given */
    const char *secret_access_key; /* AWS_SECRET_ACCESS_KEY */
    const char *session_token;     /* AWS_SESSION_TOKEN; optional */
    const char *ca_bundle;         /* AWS_CA_BUNDLE; a file to trust in place of the system's */
    int64_t timeout_ms;   /* for a connection to open, or to move again; 30,000 by default */
    uint32_t retries;     /* of a request, after a 5xx, throttling or a break; 5 by default */
    uint32_t connections; /* that one call uses at a time, with 4 MiB each; 32 by default */
} kvk_remote_options;

static inline kvk_remote_options kvk_remote_options_init(void)
{
    kvk_remote_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.timeout_ms = 30000;
    options.retries = 5;
    options.connections = 32;
    return options;
}

/* Prepares to use `url`, which is s3://bucket or s3://bucket/prefix. It does not connect to
 * the server. If nothing else gives credentials, it asks the instance's metadata service, which
 * takes about a second where there is none, unless AWS_EC2_METADATA_DISABLED is true.
 * TLS is always verified. `options` may be NULL. On failure *remote is NULL.
 * Errors: KVK_INVALID (also for missing credentials), KVK_LIMIT. */
KVK_API kvk_status kvk_remote_open(const char *url, const kvk_remote_options *options,
                                   kvk_remote **remote);

/* Closes a remote that no other thread is using; NULL is allowed. */
KVK_API void kvk_remote_close(kvk_remote *remote);

/* ---- Pushing and pulling ------------------------------------------------ */

typedef struct kvk_sync_options {
    size_t size;
    bool force;      /* overwrite the other side, even if it has tokens that this side lacks */
    bool follow;     /* a pull may do so if the session is as this store last pushed or pulled it */
    bool repair;     /* a push downloads every object, and replaces the missing and the damaged */
    int64_t wait_ms; /* give up on the server after so long in all; see each call for KVK_UNSET */
    kvk_progress progress;
    kvk_drops drops; /* of a pull, under the store's budget */
} kvk_sync_options;

static inline kvk_sync_options kvk_sync_options_init(void)
{
    kvk_sync_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.wait_ms = KVK_UNSET;
    return options;
}

/* The numbers are permanent. */
typedef enum kvk_outcome {
    KVK_UP_TO_DATE = 0,  /* both sides had the same */
    KVK_TRANSFERRED = 1, /* now they have */
    KVK_LOCAL_AHEAD = 2, /* a pull found nothing new, and the local session has yet to be pushed */
    /* The rest come only from kvk_remote_fetch(), which then left the store as it was. */
    KVK_NOT_ON_REMOTE = 3,
    KVK_DIVERGED = 4,     /* each side has something that the other lacks */
    KVK_REMOTE_FAILED = 5 /* down, too slow, refusing or damaged; or the store refused the result */
} kvk_outcome;

/* An outcome as a word, such as "up_to_date". */
KVK_API const char *kvk_outcome_name(kvk_outcome outcome);

typedef struct kvk_transfer {
    kvk_outcome outcome;
    uint64_t bytes;   /* of the objects that went up or came down, without the manifest */
    uint64_t objects; /* their number */
    int64_t position; /* of the local session, as it was pushed or is after the pull */
    int64_t revision;
    int64_t reserved[4];
    char why[512]; /* the outcome, as a sentence with its details */
} kvk_transfer;

/* Publishes one committed state of a session under the same name, all or nothing.
 *
 * It succeeds if the remote has no such session, has a prefix of the local one, or has not
 * changed since this store last pushed or pulled it; so a rewind can be pushed. Metadata and
 * settings are not merged, but a push with nothing new undoes neither another's nor a rewind. Of
 * two machines that push different continuations, one gets KVK_CONFLICT. An interrupted push keeps
 * the objects that went up. With wait_ms unset it takes as long as it needs. `options` and
 * `transfer` may be NULL.
 * Errors: KVK_NOT_FOUND, KVK_CONFLICT, KVK_DAMAGED and KVK_UNSUPPORTED (of the manifest that
 * is there), KVK_LIMIT, KVK_UNKNOWN_OUTCOME (the manifest got no answer: push again), KVK_BUSY
 * (a collection has been deleting what it needs for a minute, or was killed at that). */
KVK_API kvk_status kvk_push(kvk_remote *remote, kvk_store *store, const char *session,
                            const kvk_sync_options *options, kvk_transfer *transfer);

/* Makes the local session what the remote one is, in one transaction and in bounded memory,
 * checking every object. Only its revision, epoch and dates are the store's own. If several
 * checkpoints of the same conversation have to go, all but one go just after that transaction.
 *
 * It succeeds if there is no local session, or if that is a prefix of the remote one. A local
 * session that is ahead is left as it is. Any other is KVK_CONFLICT; `follow` takes over another
 * machine's rewind. An interrupted pull keeps the objects that came down. With wait_ms unset it
 * takes as long as it needs. `options` and `transfer` may be NULL.
 * Errors: KVK_NOT_FOUND, KVK_CONFLICT, KVK_DAMAGED (push with `repair` from a store that has
 * the session), KVK_UNSUPPORTED, and those of kvk_append(). */
KVK_API kvk_status kvk_pull(kvk_remote *remote, kvk_store *store, const char *session,
                            const kvk_sync_options *options, kvk_transfer *transfer);

/* ---- Resuming through a remote ------------------------------------------ */

#define KVK_FETCH_ANSWER_MS 2000
#define KVK_FETCH_TOTAL_MS 30000
#define KVK_FETCH_PAUSE_MS 60000

/* A pull that an engine can do without, for use before any way of resuming. Whatever keeps it
 * from pulling is an outcome in `transfer`, and no error. With wait_ms unset, the server has
 * KVK_FETCH_ANSWER_MS to send the manifest and KVK_FETCH_TOTAL_MS for everything.
 * `options` may be NULL. Errors: KVK_INVALID, KVK_CANCELLED, KVK_FORKED. */
KVK_API kvk_status kvk_remote_fetch(kvk_remote *remote, kvk_store *store, const char *session,
                                    const kvk_sync_options *options, kvk_transfer *transfer);

/* Brings into the store, as an unnamed session, what it lacks of the longest prefix that any
 * machine has pushed under the prompt's model and scope. Outcomes, errors and time limits are those
 * of kvk_remote_fetch(). After a bucket has failed or been too slow, it returns at once, until some
 * request to the bucket succeeds or KVK_FETCH_PAUSE_MS have passed. */
KVK_API kvk_status kvk_remote_fetch_prefix(kvk_remote *remote, kvk_store *store,
                                           const kvk_prompt *prompt,
                                           const kvk_sync_options *options, kvk_transfer *transfer);

/* Publishes what the store has of a prompt, under the prompt's scope, so that others find it by its
 * tokens. It sends only those that the remote lacks, and conflicts with no other push. `force` and
 * `repair` do not apply. `options` and `transfer` may be NULL.
 * Errors: KVK_NOT_FOUND (the store has nothing of it that others can reuse), KVK_LIMIT. */
KVK_API kvk_status kvk_push_prefix(kvk_remote *remote, kvk_store *store, const kvk_prompt *prompt,
                                   const kvk_sync_options *options, kvk_transfer *transfer);

/* One small request, for a server's background thread while the bucket is down. Success ends the
 * pause of kvk_remote_fetch_prefix(), and failure renews it. It waits for KVK_FETCH_ANSWER_MS. */
KVK_API kvk_status kvk_remote_ping(kvk_remote *remote);

/* kvk_remote_fetch() of the prompt's session, or kvk_remote_fetch_prefix() if it names none, and
 * then kvk_resume(). Either kind of options may be NULL. */
KVK_API kvk_status kvk_remote_resume(kvk_remote *remote, kvk_store *store, const kvk_prompt *prompt,
                                     const kvk_sync_options *options,
                                     const kvk_read_options *read_options, kvk_transfer *transfer,
                                     kvk_snapshot **snapshot, const kvk_reuse **reuse);

/* ---- Listing, deleting and collecting garbage --------------------------- */

/* It lasts as long as the report, and may gain fields. */
typedef struct kvk_remote_session {
    const char *name;
    const char *problem; /* NULL, or why its manifest is unreadable; then the next four are empty */
    const char *model;
    int64_t position;
    int64_t seq_len;
    uint64_t bytes;    /* of its objects, some of which other sessions may use too */
    int64_t pushed_ms; /* since 1970, UTC, by the server's clock */
} kvk_remote_session;

/* Returning false cancels the listing. It runs on the calling thread. */
typedef struct kvk_remote_listener {
    bool (*report)(void *context, const kvk_remote_session *session);
    void *context;
} kvk_remote_listener;

/* Reports every session, in the byte order of their names. Those that were pushed by prefix are
 * called "prefix:" and 24 hexadecimal digits, which kvk_push() does not take for a name. */
KVK_API kvk_status kvk_remote_list(kvk_remote *remote, const kvk_remote_listener *listener);

/* Deletes a session's manifest, even a damaged one. Its objects stay until kvk_remote_gc().
 * KVK_NOT_FOUND if there is none. */
KVK_API kvk_status kvk_remote_delete(kvk_remote *remote, const char *session);

typedef struct kvk_remote_gc_options {
    size_t size;
    int64_t grace_ms; /* younger objects stay, if max_bytes has room; a day by default */
    bool dry_run;
    kvk_progress progress; /* counts the bytes that are removed */
    int64_t max_bytes;     /* of all objects; or KVK_UNSET */
    int64_t
        older_than_ms; /* delete the sessions that nobody has pushed for so long; or KVK_UNSET */
    kvk_drops drops;   /* told of each session that is deleted, on the calling thread */
} kvk_remote_gc_options;

static inline kvk_remote_gc_options kvk_remote_gc_options_init(void)
{
    kvk_remote_gc_options options;
    memset(&options, 0, sizeof options);
    options.size = sizeof options;
    options.grace_ms = INT64_C(24) * 60 * 60 * 1000;
    options.max_bytes = options.older_than_ms = KVK_UNSET;
    return options;
}

typedef struct kvk_collection {
    uint64_t sessions;                 /* that are left */
    uint64_t kept_objects, kept_bytes; /* in use, or too young to go */
    uint64_t removed_objects, removed_bytes;
    uint64_t retained_bytes; /* of those, what the bucket keeps as old versions; 0 in a dry run */
    uint64_t reserved[2];
} kvk_collection;

/* Removes the objects that no manifest names and that are older than the grace period, by the
 * server's clock. Only max_bytes and older_than_ms make it delete sessions, and their objects with
 * them. For the size, unnamed ones go first, and of each kind the least recently pushed. Sessions
 * that are pinned or being pushed stay, so kept_bytes can be above max_bytes.
 *
 * Others may push, pull and collect meanwhile, whatever the grace period. If any manifest cannot be
 * read, it removes nothing. `options` and `collection` may be NULL.
 * Errors: KVK_DAMAGED, KVK_UNSUPPORTED. */
KVK_API kvk_status kvk_remote_gc(kvk_remote *remote, const kvk_remote_gc_options *options,
                                 kvk_collection *collection);

#ifdef __cplusplus
}
#endif

#endif
