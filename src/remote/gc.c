/* A collection takes an inventory, deletes the sessions that are past its limits, clears the
 * index of them, and then deletes the objects that no session uses. It deletes sessions and objects
 * in batches, each under a claim. */
#include "remote/gc_index.h"
#include "remote/transfer_pool.h"

#include <stdlib.h>

enum {
    /* Each batch lists the manifests again, and each push meanwhile downloads its claim. */
    BATCH = 16384,
    PARTING_MS = 5000
};

typedef struct collector {
    const kvr_call *call;
    const kvk_remote_gc_options *options;
    kvr_inventory bucket;
    arena memory;
    kvr_hash *names; /* room for a batch's */
    kvr_item **chosen, **batch;
    kvr_claim claim;
} collector;

/* ---- Deleting ----------------------------------------------------------- */

static bool is_wanted(collector *job, const kvr_item *item)
{
    return kvr_names_have(&job->bucket.wanted, &item->name);
}

static kvk_status remove_one(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    collector *job = context;
    kvr_item *item = job->batch[index];
    call->traffic->done += item->session ? 0 : item->size;
    if (is_wanted(job, item))
        return KVK_OK;
    kvr_key key =
        item->session ? kvr_session_key(item->session->name) : kvr_object_key(&item->name);
    kvr_request request = {.method = KVR_DELETE, .key = key.text};
    kvr_response response = {0};
    kvk_status status =
        job->options->dry_run ? KVK_OK : kvr_claim_send(call, &job->claim, request, &response);
    item->removed = status == KVK_OK;
    item->retained = item->removed && response.versioned;
    item->unsure = response.unsure;
    return status;
}

/* Pushes may be waiting, so this is done even if the call was cancelled. What a DELETE may still
 * reach stays claimed, until that claim expires. */
static kvk_status end_claim(collector *job, size_t count, kvk_status status)
{
    kvr_traffic silent = {0};
    kvr_call parting = kvr_call_make(job->call->remote, &silent, PARTING_MS);
    size_t unsure = 0;
    for (size_t i = 0; i < count; i++)
        if (job->batch[i]->unsure)
            job->names[unsure++] = job->batch[i]->name;
    if (unsure == 0)
        return kvr_claim_drop(&parting, &job->claim, status);
    TRY(kvr_claim_write(&parting, KVR_COLLECTING, job->names, unsure, &job->claim));
    job->claim = (kvr_claim){0};
    return status;
}

static kvk_status remove_claimed(collector *job, size_t count)
{
    for (size_t i = 0; i < count; i++)
        job->names[i] = job->batch[i]->name;
    if (!job->options->dry_run) {
        TRY(kvr_claim_write(job->call, KVR_COLLECTING, job->names, count, &job->claim));
        TRY(kvr_inventory_renew(job->call, &job->bucket, NULL));
    }
    return kvr_pool_run(job->call, count, remove_one, job);
}

static kvk_status remove_all(collector *job, kvr_item **items, size_t count)
{
    for (size_t done = 0; done < count; done += BATCH) {
        size_t size = count - done < BATCH ? count - done : BATCH;
        job->batch = items + done;
        TRY(end_claim(job, size, remove_claimed(job, size)));
    }
    return KVK_OK;
}

/* ---- Choosing ----------------------------------------------------------- */

static uint64_t size_limit(const collector *job)
{
    return job->options->max_bytes == KVK_UNSET ? UINT64_MAX : (uint64_t)job->options->max_bytes;
}

static bool is_older(const kvr_item *item, int64_t age_ms)
{
    return age_ms != KVK_UNSET && item->age_ms >= age_ms;
}

static uint64_t used_bytes(collector *job)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < job->bucket.objects.count; i++) {
        const kvr_item *object = &job->bucket.objects.at[i];
        bytes += object->users > 0 || is_wanted(job, object) ? object->size : 0;
    }
    return bytes;
}

/* Returns the bytes that only this session used. */
static uint64_t release(collector *job, const kvr_listed_session *session)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < session->object_count; i++) {
        kvr_item *object = session->objects[i];
        object->orphaned = --object->users == 0;
        bytes += object->orphaned && !is_wanted(job, object) ? object->size : 0;
    }
    return bytes;
}

static void retain(const kvr_listed_session *session)
{
    for (size_t i = 0; i < session->object_count; i++)
        session->objects[i]->users++;
}

static int by_turn(const void *first, const void *second)
{
    const kvr_item *a = *(kvr_item *const *)first, *b = *(kvr_item *const *)second;
    if (a->session->unnamed != b->session->unnamed)
        return a->session->unnamed ? -1 : 1;
    if (a->modified_ms != b->modified_ms)
        return a->modified_ms < b->modified_ms ? -1 : 1;
    return strcmp(a->session->name, b->session->name);
}

/* Those that are too old come first, since they may make room enough. */
static size_t choose_sessions(collector *job, kvr_item **chosen)
{
    size_t old = 0, count = 0;
    for (size_t i = 0; i < job->bucket.manifests.count; i++) {
        kvr_item *item = &job->bucket.manifests.at[i];
        if (!item->session->present || item->session->pinned || is_wanted(job, item))
            continue;
        chosen[count++] = item;
        if (is_older(item, job->options->older_than_ms)) {
            chosen[count - 1] = chosen[old];
            chosen[old++] = item;
        }
    }
    qsort(chosen, old, sizeof(kvr_item *), by_turn);
    qsort(chosen + old, count - old, sizeof(kvr_item *), by_turn);
    size_t taken = 0;
    for (uint64_t used = used_bytes(job); taken < count && (taken < old || used > size_limit(job));)
        used -= release(job, chosen[taken++]->session);
    for (size_t i = 0; i < taken; i++)
        retain(chosen[i]->session);
    return taken;
}

static kvk_status remove_sessions(collector *job)
{
    const kvk_drops *drops = &job->options->drops;
    kvr_item **chosen = job->chosen;
    size_t count = choose_sessions(job, chosen);
    kvk_status status = remove_all(job, chosen, count);
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = chosen[i]->removed ? release(job, chosen[i]->session) : 0;
        if (chosen[i]->removed && drops->report)
            drops->report(drops->context, chosen[i]->session->name, bytes);
    }
    return status;
}

/* The grace period keeps an object only as far as the size allows. */
static kvk_status remove_objects(collector *job)
{
    kvr_item **chosen = job->chosen;
    uint64_t kept = used_bytes(job);
    size_t count = 0;
    for (size_t i = 0; i < job->bucket.objects.count; i++) {
        kvr_item *object = &job->bucket.objects.at[i];
        if (object->users > 0 || is_wanted(job, object))
            continue;
        if (object->orphaned || is_older(object, job->options->grace_ms) ||
            kept + object->size > size_limit(job)) {
            chosen[count++] = object;
            job->call->traffic->total += object->size;
        } else {
            kept += object->size;
        }
    }
    return remove_all(job, chosen, count);
}

/* ---- The whole ---------------------------------------------------------- */

static kvk_status collect(collector *job)
{
    TRY(kvr_inventory_take(job->call, &job->bucket));
    ALLOC(&job->memory, job->names, BATCH);
    size_t room = job->bucket.manifests.count + job->bucket.objects.count + 1;
    if (!(job->chosen = arena_alloc(&job->memory, room, sizeof(kvr_item *))))
        return FAIL_MEMORY();
    TRY(remove_sessions(job));
    if (!job->options->dry_run)
        TRY(kvr_collect_index(job->call, &job->bucket));
    TRY(remove_objects(job));
    return job->options->dry_run ? KVK_OK : kvr_claims_tidy(job->call);
}

static kvk_collection tally(const kvr_inventory *bucket)
{
    kvk_collection result = {0};
    for (size_t i = 0; i < bucket->manifests.count; i++) {
        const kvr_item *item = &bucket->manifests.at[i];
        result.sessions += item->session && item->session->present && !item->removed;
    }
    for (size_t i = 0; i < bucket->objects.count; i++) {
        const kvr_item *object = &bucket->objects.at[i];
        *(object->removed ? &result.removed_objects : &result.kept_objects) += 1;
        *(object->removed ? &result.removed_bytes : &result.kept_bytes) += object->size;
        result.retained_bytes += object->retained ? object->size : 0;
    }
    return result;
}

kvk_status kvk_remote_gc(kvk_remote *remote, const kvk_remote_gc_options *options,
                         kvk_collection *collection)
{
    if (!remote)
        return FAIL(KVK_INVALID, "kvk_remote_gc needs a remote");
    kvk_remote_gc_options taken = kvk_remote_gc_options_init();
    TRY(options_take(&taken, options, "kvk_remote_gc_options"));
    if (taken.grace_ms < 0)
        return FAIL(KVK_INVALID, "the grace period must be 0 or more");
    if (taken.max_bytes < KVK_UNSET || taken.older_than_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the size and the age must be 0 or more");
    kvr_traffic traffic = {.progress = taken.progress};
    kvr_call call = kvr_call_make(remote, &traffic, KVK_UNSET);
    collector job = {.call = &call, .options = &taken};
    kvk_status status = collect(&job);
    if (collection)
        *collection = tally(&job.bucket);
    kvr_inventory_free(&job.bucket);
    arena_free(&job.memory);
    return status;
}
