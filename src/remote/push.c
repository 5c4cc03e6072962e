/* A push:
 *
 * 1. It gets the remote's manifest (bucket.c), and sees the local session as streams (local/).
 * 2. compare.c finds which of the manifest's pieces the session has too, and relation.c whether one
 *    side extends the other. admit() refuses what would lose tokens.
 * 3. cut.c cuts the rest into pieces, and upload.c claims them against collections and sends
 *    those that the bucket lacks.
 * 4. publish() writes the new manifest, on condition that the old one is still there. If another
 *    push came first, it starts again.
 * 5. prefix/index.c lets others find the session by its tokens. */
#include "remote/prefix/index.h"
#include "remote/sync.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct push {
    kvr_sync sync;
    kvr_claim claim;
    char *text; /* of the new manifest */
    size_t size;
    bool unsure; /* a manifest may have landed unanswered */
    bool ahead;  /* the remote has all of the session, and more */
    bool again;
} push;

/* A manifest that is too long to download has an ETag all the same. */
static kvk_status get_manifest(kvr_sync *job)
{
    kvk_status status = kvr_published_get(&job->call, job->session, &job->remote);
    if (status != KVK_DAMAGED || !(job->options.force || job->options.repair))
        return status;
    kvr_published_free(&job->remote);
    kvr_key key = kvr_session_key(job->session);
    return kvr_send(&job->call, (kvr_request){.method = KVR_HEAD, .key = key.text},
                    &job->remote.response);
}

static kvk_status check_extends(push *work)
{
    kvr_sync *job = &work->sync;
    int64_t ours = job->local.session->position, theirs = job->remote.manifest.head.position;
    kvr_relation relation;
    TRY(kvr_relate(job, &relation));
    if (!relation.related)
        return FAIL(KVK_CONFLICT,
                    "it has diverged from the remote's, since %s; pull with force to take the "
                    "remote's, or push with force to replace it",
                    relation.why);
    work->ahead = theirs > ours;
    if (work->ahead)
        return FAIL(KVK_CONFLICT,
                    "the remote's is ahead, at position %" PRId64 " against %" PRId64
                    "; pull it, or push with force to replace it",
                    theirs, ours);
    return KVK_OK;
}

/* Refuses a push that would lose something, and chooses the lineage of any other. */
static kvk_status admit(push *work)
{
    kvr_sync *job = &work->sync;
    kvr_hash *lineage = &job->local.manifest.lineage;
    if (job->remote.readable) {
        bool unchanged = remote_unchanged(job);
        kvk_status status = unchanged && job->last_sync.grown ? KVK_OK : check_extends(work);
        if (status == KVK_OK) {
            *lineage = job->remote.manifest.lineage;
            return KVK_OK;
        }
        if ((status != KVK_CONFLICT && status != KVK_DAMAGED) || !(unchanged || job->options.force))
            return status;
    }
    return kvr_hash_random(lineage);
}

/* Pushing would undo another's rewind, metadata, state or settings, and bring nothing new. */
static bool would_revert(const kvr_sync *job)
{
    return job->last_sync.unchanged && job->remote.readable && !remote_unchanged(job) &&
           !job->options.force;
}

/* One that is the same is written too, so that a collection sees when it was last pushed. */
static kvk_status publish(push *work, bool same)
{
    kvr_sync *job = &work->sync;
    if (!same && would_revert(job))
        return FAIL(KVK_CONFLICT, "only the remote's has changed since this store last had it; "
                                  "pull it with follow, or push with force to replace it");
    kvr_response response = {0};
    kvk_status status = kvr_publish(job, &work->claim, work->text, work->size, &response);
    work->unsure |= response.unsure;
    work->again = status == KVK_OK && response.refused;
    return status;
}

/* A push with nothing to publish has time to see that the objects are still there. */
static kvk_status upload(push *work)
{
    kvr_sync *job = &work->sync;
    kvr_scrutiny scrutiny = job->options.force ? KVR_LOOK : KVR_TRUST;
    scrutiny = job->options.repair ? KVR_DOWNLOAD : scrutiny;
    TRY(kvr_cut(job));
    TRY(kvr_upload(job, scrutiny, &work->claim, &work->again));
    TRY(kvr_manifest_write(&job->local.manifest, &work->text, &work->size));
    if (scrutiny == KVR_TRUST && kvr_published_is(&job->remote, work->text, work->size))
        TRY(kvr_upload(job, KVR_LOOK, &work->claim, &work->again));
    job->options.repair |= work->again;
    return KVK_OK;
}

/* A repair trusts none of the note's pieces, so that it keeps none that it has not seen. */
static kvk_status compare(kvr_sync *job)
{
    bool grown = job->last_sync.grown;
    job->last_sync.grown &= !job->options.repair;
    kvk_status status = kvr_compare(job);
    job->last_sync.grown = grown;
    return status;
}

/* The session is published, so a failure here does not fail the push. */
static void add_to_index(kvr_sync *job)
{
    if (kvr_index_pushed(&job->call, &job->local, &job->remote.manifest) == KVK_OK)
        return;
    char why[2 * sizeof job->result.why];
    (void)snprintf(why, sizeof why, "the remote has it, but only by name until the next push: %s",
                   kvk_error());
    kvr_sync_conclude(job, job->result.outcome, why);
}

static kvk_status attempt(push *work)
{
    kvr_sync *job = &work->sync;
    TRY(kvr_local_open(job->store, job->session, &job->local));
    job->result.position = job->local.session->position;
    job->result.revision = job->local.session->revision;
    kvr_sync_state_recall(job->call.remote, job->store, &job->local, &job->last_sync);
    TRY(get_manifest(job));
    TRY(compare(job));
    kvk_status status = admit(work);
    if (status == KVK_CONFLICT && work->unsure && work->ahead) {
        kvr_sync_conclude(job, KVK_TRANSFERRED, "the remote has it, and more has been added since");
        return KVK_OK;
    }
    TRY(status);
    TRY(upload(work));
    bool same = kvr_published_is(&job->remote, work->text, work->size);
    if (!work->again)
        TRY(publish(work, same));
    if (work->again)
        return KVK_OK;
    kvr_sync_state_keep(job->call.remote, job->store, &job->local, work->text, work->size);
    if (same && !work->unsure && job->call.traffic->objects == 0)
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the remote has it already");
    else
        kvr_sync_conclude(job, KVK_TRANSFERRED, "the remote has it now");
    add_to_index(job);
    return KVK_OK;
}

/* A refused manifest may have lost to its own first try, or to a prefix, so all is judged anew. */
static kvk_status attempt_until_settled(push *work)
{
    for (int i = 0; i < KVR_ATTEMPTS; i++) {
        work->again = work->ahead = false;
        kvk_status status = attempt(work);
        /* These leave no time for it, and the claim keeps what went up for the next try. */
        if (status != KVK_IO && status != KVK_CANCELLED)
            status = kvr_claim_drop(&work->sync.call, &work->claim, status);
        free(work->text);
        work->text = NULL;
        if (status != KVK_OK || !work->again)
            return status;
        kvr_sync_reset(&work->sync);
    }
    return FAIL(KVK_CONFLICT, "others keep changing it on the remote; push again");
}

kvk_status kvk_push(kvk_remote *remote, kvk_store *store, const char *session,
                    const kvk_sync_options *options, kvk_transfer *transfer)
{
    kvr_traffic traffic;
    push work = {0};
    TRY(kvr_sync_begin(remote, store, session, options, &traffic, &work.sync));
    if (kvr_is_prefix_name(session))
        return FAIL(
            KVK_INVALID,
            "the name \"%s\" is kept for prefixes; rename the session, or push it by prefix",
            session);
    kvk_status status = attempt_until_settled(&work);
    if (work.unsure && (status == KVK_IO || status == KVK_CANCELLED))
        status = FAIL(KVK_UNKNOWN_OUTCOME, "%s; the manifest may have arrived, so push again",
                      kvk_error());
    return kvr_sync_end(&work.sync, status, "push", transfer);
}
