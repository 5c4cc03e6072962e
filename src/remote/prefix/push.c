/* Pushing by prefix. The session that agrees furthest with the prompt lends its objects, whatever
 * bytes this machine has computed for those tokens. If it was pushed by prefix too, and the prompt
 * has all of it, it grows. Otherwise the prompt becomes a new session, with a random name. */
#include "remote/prefix/prefix.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct push {
    kvr_sync sync;
    kvr_search search;
    kvr_claim claim;
    char name[KVK_MAX_NAME + 1];
    char *text; /* of the new manifest */
    size_t size;
    bool alone; /* a lent object was missing, so none are taken */
    bool again;
} push;

/* Leaves in *prompt what the store has of it. */
static kvk_status open_local(kvk_store *store, kvk_prompt *prompt, kvr_local *local)
{
    const kvk_reuse *reuse = NULL;
    kvk_read_options options = kvk_read_options_init();
    options.finite_only = true;
    prompt->session = NULL;
    TRY(kvk_snapshot_begin(store, &options, &local->snapshot));
    TRY(kvk_match(local->snapshot, prompt, &reuse));
    if (reuse->tokens == 0)
        return FAIL(KVK_NOT_FOUND,
                    "the store has nothing of it that others can reuse (%s); save it first, under "
                    "a model with a name",
                    reuse->why);
    *prompt = kvr_prompt_front(prompt, reuse->tokens);
    local->session = reuse->session;
    prompt->model = &local->session->model;
    prompt->layout = &local->session->layout;
    return kvr_local_open_views(local);
}

typedef struct stop {
    int64_t position;
    const kvk_session *view; /* NULL if only the remote has it */
} stop;

static void add_stop(stop *stops, size_t *count, stop added)
{
    size_t i = 0;
    while (i < *count && stops[i].position < added.position)
        i++;
    if (i < *count && stops[i].position == added.position)
        return;
    memmove(stops + i + 1, stops + i, ((*count)++ - i) * sizeof *stops);
    stops[i] = added;
}

/* The one between the closest neighbours goes, but never the first or the last. */
static void thin(stop *stops, size_t *count)
{
    size_t least = 1;
    for (size_t i = 2; i + 1 < *count; i++)
        if (stops[i + 1].position - stops[i - 1].position <
            stops[least + 1].position - stops[least - 1].position)
            least = i;
    memmove(stops + least, stops + least + 1, (--*count - least) * sizeof *stops);
}

/* A session that grows keeps its checkpoints, and its former end as one more. */
static kvk_status merge_checkpoints(kvr_local *local, const kvr_manifest *grown)
{
    kvr_manifest *own = &local->manifest;
    stop stops[2 * KVK_MAX_CHECKPOINTS + 1];
    size_t count = 0;
    for (size_t i = 0; i < own->head.checkpoint_count; i++)
        if (own->checkpoints[i].position < own->head.position)
            add_stop(stops, &count, (stop){own->checkpoints[i].position, local->views[1 + i]});
    for (size_t i = 0; grown && i <= grown->head.checkpoint_count; i++) {
        int64_t position = i > 0 ? grown->checkpoints[i - 1].position : grown->head.position;
        add_stop(stops, &count, (stop){position, NULL});
    }
    while (count > KVK_MAX_CHECKPOINTS)
        thin(stops, &count);
    kvk_checkpoint *merged = NULL;
    ALLOC(&own->memory, merged, count);
    for (size_t i = 0; i < count; i++) {
        merged[i] = (kvk_checkpoint){.position = stops[i].position, .label = ""};
        local->views[1 + i] = stops[i].view;
    }
    own->checkpoints = merged;
    own->head.checkpoint_count = kvr_goes_back(&own->head.layout) ? 0 : count;
    return KVK_OK;
}

/* Only tokens are published. The scope is the prompt's, even where a public session has them. */
static kvk_status describe(push *work, const kvr_manifest *grown)
{
    const kvk_prompt *prompt = &work->search.prompt;
    kvr_local *local = &work->sync.local;
    kvr_manifest *own = &local->manifest;
    kvr_hash random;
    TRY(kvr_hash_random(&random));
    if (grown)
        (void)snprintf(work->name, sizeof work->name, "%s", grown->head.name);
    else
        (void)snprintf(work->name, sizeof work->name, KVR_PREFIX_NAME "%.*s", KVR_PREFIX_DIGITS,
                       kvr_hex_of(&random).text);
    own->head.name = work->sync.session = work->name;
    own->head.scope = prompt->scope;
    own->head.history = (kvk_history){.kept = {1, {{0, prompt->count}}}};
    own->head.inexact_from = KVK_UNSET;
    own->head.sinks = 0;
    own->head.pinned = false;
    own->head.max_checkpoints = KVK_MAX_CHECKPOINTS;
    own->lineage = grown ? grown->lineage : work->search.secret.manifest.lineage;
    own->keyed = true;
    TRY(merge_checkpoints(local, grown));
    return kvr_local_open_streams(local);
}

static void borrow(kvr_sync *job, int64_t agreed)
{
    kvr_manifest *theirs = &job->remote.manifest;
    for (size_t i = KVR_IDS; i < theirs->stream_count; i++) {
        kvr_stream *stream = &theirs->streams[i];
        stream->local = kvr_local_counterpart(&job->local, theirs, i);
        for (size_t j = 0; stream->local && j < stream->piece_count; j++) {
            kvr_piece *piece = &stream->pieces[j];
            int64_t end = stream->kind == KVR_STATE ? stream->taken_at : piece->range.end;
            if (end <= agreed && range_size(kvr_first_held(stream->local, piece->range)) > 0)
                piece->likeness = KVR_SAME;
        }
    }
}

/* Of two new sessions that raced with the same tokens, the later is deleted again. */
static kvk_status publish(push *work, int64_t before)
{
    kvr_sync *job = &work->sync;
    kvr_response response;
    TRY(kvr_manifest_write(&job->local.manifest, &work->text, &work->size));
    kvr_key key = kvr_session_key(work->name);
    TRY(kvr_publish(job, &work->claim, work->text, work->size, &response));
    /* Nobody else knows a new name, so there it has lost to its own first try. */
    work->again = response.refused && before > 0;
    if (work->again)
        return KVK_OK;
    bool needless = false;
    TRY(kvr_index_add(&job->call, &job->local.manifest, &work->search.prompt, before,
                      before > 0 ? NULL : &needless));
    /* Keys that may not delete leave it, where it merely takes room. */
    if (needless)
        (void)kvr_send(&job->call, (kvr_request){.method = KVR_DELETE, .key = key.text}, &response);
    kvr_sync_conclude(job, KVK_TRANSFERRED, "the remote has it now");
    return KVK_OK;
}

/* Writes the same manifest again, so that a collection counts the session as pushed. */
static kvk_status renew(push *work)
{
    kvr_sync *job = &work->sync;
    job->remote = work->search.best->session;
    work->search.best->session = (kvr_published){0};
    job->session = job->remote.manifest.head.name;
    kvr_key key = kvr_session_key(job->session);
    kvr_hash name;
    kvr_response response;
    TRY(kvr_claim_name(&key, &name));
    TRY(kvr_claim_for_push(&job->call, &name, 1, &work->claim));
    TRY(kvr_publish(job, &work->claim, job->remote.response.body, job->remote.response.size,
                    &response));
    work->again = response.refused;
    return KVK_OK;
}

static kvk_status attempt(push *work, const kvk_prompt *prompt)
{
    kvr_sync *job = &work->sync;
    kvr_search *search = &work->search;
    *search = (kvr_search){.call = &job->call, .prompt = *prompt};
    TRY(open_local(job->store, &search->prompt, &job->local));
    int64_t count = job->result.position = search->prompt.count;
    job->result.revision = job->local.session->revision;
    TRY(kvr_search_begin(search, true));
    TRY(kvr_search_walk(search));
    if (search->agreed == count)
        TRY(kvr_search_choose(search, count));
    if (search->offered == count) {
        kvr_sync_conclude(job, KVK_UP_TO_DATE, "the remote has it already");
        /* A common front must not keep somebody's whole conversation from ever growing old. */
        const kvr_manifest *holder = &search->best->session.manifest;
        bool whole = holder->keyed && holder->head.position == count;
        return whole && !work->alone ? renew(work) : KVK_OK;
    }
    kvr_visit *lender = search->depth > 0 && !work->alone ? search->path[search->depth - 1] : NULL;
    if (lender && lender->fits) {
        job->remote = lender->session;
        lender->session = (kvr_published){0};
    }
    const kvr_manifest *theirs = &job->remote.manifest;
    bool grows = theirs->keyed && theirs->head.position == search->agreed;
    TRY(describe(work, grows ? theirs : NULL));
    borrow(job, search->agreed);
    TRY(kvr_cut(job));
    /* Another session's manifest does not keep its objects for this one. */
    if (!grows) {
        kvr_published_free(&job->remote);
        job->remote.response.missing = true;
    }
    TRY(kvr_upload(job, KVR_TRUST, &work->claim, &work->again));
    work->alone |= work->again;
    return work->again ? KVK_OK : publish(work, grows ? search->agreed : 0);
}

kvk_status kvk_push_prefix(kvk_remote *remote, kvk_store *store, const kvk_prompt *prompt,
                           const kvk_sync_options *options, kvk_transfer *transfer)
{
    REQUIRE(prompt);
    kvk_prompt taken = kvk_prompt_init(NULL, NULL, 0);
    TRY(options_take(&taken, prompt, "kvk_prompt"));
    kvr_traffic traffic;
    push work = {.again = true};
    TRY(kvr_sync_begin(remote, store, KVR_PREFIX_NAME, options, &traffic, &work.sync));
    kvk_status status = KVK_OK;
    for (int i = 1; status == KVK_OK && work.again; i++) {
        /* A new session races with nobody, and nothing is renewed, so the last attempt ends it. */
        work.alone |= i == KVR_ATTEMPTS;
        work.again = false;
        status = attempt(&work, &taken);
        if (status != KVK_IO && status != KVK_CANCELLED)
            status = kvr_claim_drop(&work.sync.call, &work.claim, status);
        kvr_search_free(&work.search);
        kvr_sync_reset(&work.sync);
        free(work.text);
        work.text = NULL;
    }
    work.sync.session = NULL;
    return kvr_sync_end(&work.sync, status, "push", transfer);
}
