/* Fetching by prefix: a look-up (search.c), and then a save whose rows are downloaded. */
#include "remote/prefix/prefix.h"

typedef struct fetch {
    kvr_sync sync;
    kvr_search search;
    kvk_base base;
} fetch;

/* The rows are checked by the resume that follows. */
static kvk_status match(fetch *work, const kvk_prompt *prompt)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_reuse *reuse = NULL;
    kvk_read_options options = kvk_read_options_init();
    options.skip_checksums = true;
    TRY(kvk_snapshot_begin(work->sync.store, &options, &snapshot));
    kvk_status status = kvk_match(snapshot, prompt, &reuse);
    if (status == KVK_OK) {
        work->base = reuse->base;
        work->sync.result.position = reuse->tokens;
    }
    kvk_snapshot_end(snapshot);
    return status;
}

/* Another fetch may have brought the tokens while this one waited for the spool. */
static kvk_status save(fetch *work, const kvk_prompt *front)
{
    kvr_sync *job = &work->sync;
    kvk_change change;
    TRY(match(work, front));
    int64_t held = work->base.position;
    if (held == front->count) {
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the store has it already");
        return KVK_OK;
    }
    TRY(kvr_apply_prefix(job, front, &work->base, &change));
    job->result.position = work->base.position;
    job->result.revision = change.revision;
    kvr_sync_conclude(job, KVK_TRANSFERRED,
                      change.unsaved_count > 0 ? "the store has what its budget has room for"
                                               : "the store has it now");
    return KVK_OK;
}

static kvk_status download(fetch *work)
{
    kvr_sync *job = &work->sync;
    kvr_search *search = &work->search;
    const kvk_prompt front = kvr_prompt_front(&search->prompt, search->offered);
    job->remote = search->best->session;
    search->best->session = (kvr_published){0};
    const char *name = job->remote.manifest.head.name;
    kvr_spool spool;
    kvk_status status = kvr_spool_open(&job->call, job->store, name, &spool);
    job->spool = &spool;
    if (status == KVK_OK)
        status = save(work, &front);
    job->spool = NULL;
    kvr_spool_close(&spool, status == KVK_IO || status == KVK_CANCELLED);
    if (status == KVK_DAMAGED)
        return FAIL(status, "%s, or delete the remote's session \"%s\"", kvk_error(), name);
    return status;
}

static kvk_status attempt(fetch *work)
{
    kvr_sync *job = &work->sync;
    kvr_search *search = &work->search;
    TRY(kvr_search_walk(search));
    /* A resume leaves the last token to the engine, so a checkpoint after that is of no use. */
    bool spares = search->depth > 0 && !kvr_goes_back(search->prompt.layout);
    TRY(kvr_search_choose(search, search->prompt.count - spares));
    if (search->offered > job->result.position)
        return download(work);
    if (search->offered == 0)
        kvr_sync_conclude(job, KVK_NOT_ON_REMOTE, "the remote has no prefix of the prompt");
    else if (search->offered == job->result.position)
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the store has it already");
    else
        kvr_sync_conclude(job, KVK_LOCAL_AHEAD, "the store has more of the prompt than the remote");
    return KVK_OK;
}

/* The base may be evicted meanwhile, and a push and a collection may take away objects. */
static kvk_status look_up(fetch *work)
{
    TRY(kvr_search_begin(&work->search, false));
    kvk_status status = attempt(work);
    if (status != KVK_BASE_GONE && status != KVK_DAMAGED)
        return status;
    kvr_sync_reset(&work->sync);
    kvr_search_rewind(&work->search);
    return attempt(work);
}

static void pause_fetches(kvk_remote *remote)
{
    remote->paused_until_ms = kvr_now_ms() + KVK_FETCH_PAUSE_MS;
}

static kvk_status run(fetch *work, kvk_prompt prompt)
{
    kvr_sync *job = &work->sync;
    prompt.session = NULL;
    TRY(match(work, &prompt));
    const kvk_prompt needed = kvr_prompt_front(&prompt, max64(prompt.count - 1, 0));
    if (work->base.position > needed.count)
        TRY(match(work, &needed));
    if (work->base.position == needed.count) {
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the store has all that a resume can use");
        return KVK_OK;
    }
    if (!prompt.model->name[0]) {
        kvr_sync_conclude(job, KVK_NOT_ON_REMOTE, "a model with no name shares no prefixes");
        return KVK_OK;
    }
    if (kvr_now_ms() < job->call.remote->paused_until_ms)
        return FAIL(KVK_IO, "the remote failed less than a minute ago, so it was not asked");
    work->search.prompt = kvr_prompt_front(&prompt, KVK_MAX_MATCH);
    kvk_status status = look_up(work);
    if (status == KVK_IO || status == KVK_NOT_FOUND)
        pause_fetches(job->call.remote);
    return status;
}

kvk_status kvk_remote_fetch_prefix(kvk_remote *remote, kvk_store *store, const kvk_prompt *prompt,
                                   const kvk_sync_options *options, kvk_transfer *transfer)
{
    REQUIRE(prompt);
    REQUIRE(transfer);
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    kvr_traffic traffic;
    fetch work = {.search.call = &work.sync.call};
    TRY(kvr_sync_begin(remote, store, KVR_PREFIX_NAME, options, &traffic, &work.sync));
    work.sync.session = NULL;
    if (work.sync.options.wait_ms == KVK_UNSET) {
        work.sync.call = kvr_call_make(remote, &traffic, KVK_FETCH_TOTAL_MS);
        work.search.answer_ms = KVK_FETCH_ANSWER_MS;
    }
    kvk_status status = kvr_sync_end(&work.sync, run(&work, taken), "fetch", transfer);
    kvr_search_free(&work.search);
    if (status == KVK_OK || status == KVK_INVALID || status == KVK_CANCELLED ||
        status == KVK_FORKED)
        return status;
    kvr_sync_conclude(&work.sync, KVK_REMOTE_FAILED, kvk_error());
    *transfer = work.sync.result;
    return KVK_OK;
}

/* A GET, since the answer to a HEAD cannot tell a missing key from a missing bucket. */
kvk_status kvk_remote_ping(kvk_remote *remote)
{
    REQUIRE(remote);
    kvr_traffic traffic = {0};
    kvr_call call = kvr_call_make(remote, &traffic, KVK_FETCH_ANSWER_MS);
    kvk_status status = kvr_entry_get(&call, KVR_INDEX "ping", &(kvr_entry){0});
    if (status != KVK_OK)
        pause_fetches(remote);
    return status;
}
