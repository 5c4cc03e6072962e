/* Pulling, and resuming through a remote. */
#include "remote/sync.h"

#include <stdio.h>

typedef struct pull {
    kvr_sync sync;
    int64_t answer_ms; /* for the manifest alone, or KVK_UNSET */
    bool ignore_local; /* it is damaged, and may be replaced */
    int64_t revision;  /* to expect */
    bool absent, diverged;
} pull;

static kvk_status open_local(pull *work)
{
    kvr_sync *job = &work->sync;
    work->revision = work->ignore_local ? KVK_UNSET : 0;
    if (work->ignore_local)
        return KVK_OK;
    kvk_status status = kvr_local_open(job->store, job->session, &job->local);
    if (status != KVK_OK)
        return status == KVK_NOT_FOUND && !job->local.session ? KVK_OK : status;
    work->revision = job->result.revision = job->local.session->revision;
    job->result.position = job->local.session->position;
    if (!job->options.force)
        kvr_sync_state_recall(job->call.remote, job->store, &job->local, &job->last_sync);
    return KVK_OK;
}

static kvk_status get_manifest(pull *work)
{
    kvr_sync *job = &work->sync;
    kvr_call call = job->call;
    if (work->answer_ms != KVK_UNSET)
        call.limits.deadline_ms = min64(call.limits.deadline_ms, kvr_now_ms() + work->answer_ms);
    TRY(kvr_published_get(&call, job->session, &job->remote));
    work->absent = !job->remote.readable;
    if (work->absent)
        return FAIL(KVK_NOT_FOUND, "the remote has no such session; check the name and the URL");
    return KVK_OK;
}

/* Whether the remote's is to be taken. If not, and that is no conflict, the local one is ahead. */
static kvk_status admit(pull *work, const kvr_relation *relation, bool *take)
{
    const kvr_sync *job = &work->sync;
    const kvr_sync_state *last_sync = &job->last_sync;
    const kvr_manifest *theirs = &job->remote.manifest;
    bool only_added_to = same_hash(&last_sync->manifest.lineage, &theirs->lineage) &&
                         theirs->head.position >= last_sync->manifest.head.position;
    *take = !job->local.session || job->options.force ||
            (last_sync->unchanged && (job->options.follow || only_added_to));
    if (*take)
        return KVK_OK;
    work->diverged = !relation->related;
    if (work->diverged)
        return FAIL(KVK_CONFLICT,
                    "it has diverged from the remote's, since %s; pull with force to take the "
                    "remote's, or push with force to replace it",
                    relation->why);
    int64_t ours = job->local.session->position;
    *take =
        ours < theirs->head.position || (ours == theirs->head.position && !remote_unchanged(job));
    return KVK_OK;
}

static void remember(kvr_sync *job)
{
    kvr_local_close(&job->local);
    if (kvr_local_open(job->store, job->session, &job->local) == KVK_OK &&
        job->local.session->revision == job->result.revision)
        kvr_sync_state_keep(job->call.remote, job->store, &job->local, job->remote.response.body,
                            job->remote.response.size);
}

static kvk_status take(pull *work, const kvr_relation *relation)
{
    kvr_sync *job = &work->sync;
    kvr_pull_plan plan;
    kvk_change change;
    TRY(kvr_plan_pull(job, relation, &plan));
    TRY(kvr_apply_pull(job, &plan, work->revision, &change));
    job->result.position = change.position;
    job->result.revision = change.revision;
    if (change.revision == work->revision)
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the store has it already");
    else
        kvr_sync_conclude(job, KVK_TRANSFERRED, "the store has it now");
    remember(job);
    /* It is committed, so it is too late to cancel. */
    (void)kvr_report(&job->call);
    return KVK_OK;
}

/* The local side comes first: a push from this store must not seem to be newer than the remote. */
static kvk_status attempt(pull *work)
{
    kvr_sync *job = &work->sync;
    TRY(open_local(work));
    TRY(get_manifest(work));
    if (remote_unchanged(job) && job->last_sync.unchanged) {
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the store has it already");
        return KVK_OK;
    }
    if (!remote_unchanged(job) || !job->last_sync.grown) {
        kvr_relation relation;
        bool wanted = false;
        TRY(kvr_compare(job));
        TRY(kvr_relate(job, &relation));
        TRY(admit(work, &relation, &wanted));
        if (wanted)
            return take(work, &relation);
    }
    kvr_sync_conclude(job, KVK_LOCAL_AHEAD, "the local session is ahead of the remote's");
    return KVK_OK;
}

/* A push and a collection may have taken away objects of the manifest that was being read. */
static bool superseded(const kvr_sync *job)
{
    kvr_key key = kvr_session_key(job->session);
    kvr_response now;
    char cause[sizeof job->result.why * 2];
    (void)snprintf(cause, sizeof cause, "%s", kvk_error());
    bool changed =
        job->remote.readable &&
        kvr_send(&job->call, (kvr_request){.method = KVR_HEAD, .key = key.text}, &now) == KVK_OK &&
        strcmp(now.etag, job->remote.response.etag) != 0;
    kvk_fail(KVK_DAMAGED, "%s", cause);
    return changed;
}

static bool worth_another(pull *work, kvk_status status)
{
    if (status == KVK_CONFLICT)
        return !work->diverged;
    if (status != KVK_DAMAGED)
        return false;
    if (superseded(&work->sync))
        return true;
    bool first = work->sync.options.force && !work->ignore_local;
    work->ignore_local |= first;
    return first;
}

static kvk_status run(pull *work, kvk_transfer *transfer)
{
    kvr_sync *job = &work->sync;
    kvr_spool spool;
    kvk_status status = kvr_spool_open(&job->call, job->store, job->session, &spool);
    job->spool = &spool;
    if (status == KVK_OK)
        status = attempt(work);
    for (int i = 1; i < KVR_ATTEMPTS && worth_another(work, status); i++) {
        kvr_sync_reset(job);
        status = attempt(work);
    }
    job->spool = NULL;
    kvr_spool_close(&spool,
                    status != KVK_OK && status != KVK_NO_SPACE && !work->absent && !work->diverged);
    return kvr_sync_end(job, status, "pull", transfer);
}

kvk_status kvk_pull(kvk_remote *remote, kvk_store *store, const char *session,
                    const kvk_sync_options *options, kvk_transfer *transfer)
{
    kvr_traffic traffic;
    pull work = {.answer_ms = KVK_UNSET};
    TRY(kvr_sync_begin(remote, store, session, options, &traffic, &work.sync));
    return run(&work, transfer);
}

kvk_status kvk_remote_fetch(kvk_remote *remote, kvk_store *store, const char *session,
                            const kvk_sync_options *options, kvk_transfer *transfer)
{
    if (!transfer)
        return FAIL(KVK_INVALID, "fetching needs a place for the outcome");
    kvr_traffic traffic;
    pull work = {.answer_ms = KVK_UNSET};
    TRY(kvr_sync_begin(remote, store, session, options, &traffic, &work.sync));
    if (work.sync.options.wait_ms == KVK_UNSET) {
        work.sync.call = kvr_call_make(remote, &traffic, KVK_FETCH_TOTAL_MS);
        work.answer_ms = KVK_FETCH_ANSWER_MS;
    }
    kvk_status status = run(&work, transfer);
    if (status == KVK_OK || status == KVK_INVALID || status == KVK_CANCELLED ||
        status == KVK_FORKED)
        return status;
    kvk_outcome failed = work.diverged ? KVK_DIVERGED : KVK_REMOTE_FAILED;
    kvr_sync_conclude(&work.sync, work.absent ? KVK_NOT_ON_REMOTE : failed,
                      work.absent ? "the remote has no such session" : kvk_error());
    *transfer = work.sync.result;
    return KVK_OK;
}

kvk_status kvk_remote_resume(kvk_remote *remote, kvk_store *store, const kvk_prompt *prompt,
                             const kvk_sync_options *options, const kvk_read_options *read_options,
                             kvk_transfer *transfer, kvk_snapshot **snapshot,
                             const kvk_reuse **reuse)
{
    if (snapshot)
        *snapshot = NULL;
    if (!remote || !prompt || !transfer || !snapshot || !reuse)
        return FAIL(KVK_INVALID, "kvk_remote_resume needs a remote, a prompt and places for its "
                                 "three results");
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    TRY(taken.session ? kvk_remote_fetch(remote, store, taken.session, options, transfer)
                      : kvk_remote_fetch_prefix(remote, store, prompt, options, transfer));
    return kvk_resume(store, prompt, read_options, snapshot, reuse);
}
