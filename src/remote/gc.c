/* Removing the objects that no manifest names. */
#include "remote/manifest/names.h"
#include "remote/transfer_pool.h"

enum {
    BATCH = 256
};

typedef struct candidate {
    kvr_hash hash;
    uint64_t size;
    bool removed;
} candidate;

typedef struct collector {
    const kvr_call *call;
    const kvk_remote_gc_options *options;
    const char **sessions;
    kvr_names used;
    candidate batch[BATCH];
    size_t count;
    kvk_collection result;
} collector;

static kvk_status mark(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    collector *job = context;
    kvr_published published;
    kvk_status status = kvr_published_get(call, job->sessions[index], &published);
    if (status == KVK_OK)
        status = kvr_names_add_all(&job->used, &published.manifest);
    kvr_published_free(&published);
    if (status != KVK_OK)
        return FAIL(status, "nothing was removed, because of session \"%s\": %s",
                    job->sessions[index], kvk_error());
    return KVK_OK;
}

/* Dates in headers are whole seconds, so an object can seem to be from the future. */
static bool expired(const collector *job, int64_t modified_ms, int64_t date_ms)
{
    bool dated = modified_ms > 0 && date_ms > 0;
    return job->options->grace_ms == 0 || (dated && date_ms - modified_ms > job->options->grace_ms);
}

/* A push may have renewed the object since it was listed. */
static kvk_status remove_one(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    collector *job = context;
    candidate *object = &job->batch[index];
    kvr_key key = kvr_object_key(&object->hash);
    kvr_response response;
    TRY(kvr_send(call, (kvr_request){.method = KVR_HEAD, .key = key.text}, &response));
    object->removed = response.missing || expired(job, response.modified_ms, response.date_ms);
    if (object->removed && !job->options->dry_run)
        TRY(kvr_send(call, (kvr_request){.method = KVR_DELETE, .key = key.text}, &response));
    call->traffic->done += object->size;
    return KVK_OK;
}

static void count(kvk_collection *result, uint64_t size, bool removed)
{
    *(removed ? &result->removed_objects : &result->kept_objects) += 1;
    *(removed ? &result->removed_bytes : &result->kept_bytes) += size;
}

static kvk_status flush(collector *job)
{
    TRY(kvr_pool_run(job->call, job->count, remove_one, job));
    for (size_t i = 0; i < job->count; i++)
        count(&job->result, job->batch[i].size, job->batch[i].removed);
    job->count = 0;
    return KVK_OK;
}

static kvk_status sweep(void *context, const kvr_listed *listed)
{
    collector *job = context;
    candidate object = {.size = listed->size};
    if (!kvr_object_of_key(listed->key, &object.hash))
        return KVK_OK;
    if (kvr_names_have(&job->used, &object.hash) ||
        !expired(job, listed->modified_ms, listed->date_ms)) {
        count(&job->result, object.size, false);
        return KVK_OK;
    }
    job->call->traffic->total += object.size;
    job->batch[job->count++] = object;
    return job->count == BATCH ? flush(job) : KVK_OK;
}

static kvk_status collect(collector *job, arena *memory)
{
    size_t sessions = 0;
    TRY(kvr_session_names(job->call, memory, &job->sessions, &sessions));
    job->result.sessions = sessions;
    TRY(kvr_pool_run(job->call, sessions, mark, job));
    TRY(kvr_s3_list(job->call->remote->s3, KVR_OBJECTS, &job->call->limits, sweep, job));
    return flush(job);
}

kvk_status kvk_remote_gc(kvk_remote *remote, const kvk_remote_gc_options *options,
                         kvk_collection *collection)
{
    if (!remote)
        return FAIL(KVK_INVALID, "kvk_remote_gc needs a remote");
    kvk_remote_gc_options taken = kvk_remote_gc_options_init();
    TRY(options_take(&taken, options, "kvk_remote_gc_options"));
    options = &taken;
    if (options->grace_ms < 0)
        return FAIL(KVK_INVALID, "the grace period must be 0 or more");
    kvr_traffic traffic = {.progress = options->progress};
    kvr_call call = kvr_call_make(remote, &traffic, KVK_UNSET);
    collector job = {.call = &call, .options = options, .used = KVR_NO_NAMES};
    arena memory = {0};
    kvk_status status = collect(&job, &memory);
    arena_free(&memory);
    kvr_names_free(&job.used);
    if (collection)
        *collection = job.result;
    return status;
}
