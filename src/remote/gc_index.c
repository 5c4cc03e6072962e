/* The index's part of a collection. Its keys are only hints, so they are deleted without a claim.
 */
#include "remote/gc_index.h"

#include "remote/prefix/index.h"
#include "remote/transfer_pool.h"

#include <stdio.h>

enum {
    PAGE = 1000
};

typedef struct sweep {
    const kvr_call *call;
    kvr_names owners; /* the sessions that are left, as the index names them */
    kvr_key *keys;
    size_t count;
    atomic_bool deleted;
} sweep;

static bool has_lost_its_owner(sweep *work, const char *key)
{
    kvr_hex hex;
    kvr_hash owner;
    (void)snprintf(hex.text, sizeof hex.text, "%.*s", (int)sizeof hex.text - 1,
                   key + strlen(KVR_INDEX));
    return kvr_hex_read(hex.text, &owner, sizeof owner) && !kvr_names_have(&work->owners, &owner);
}

static kvk_status sweep_key(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    sweep *work = context;
    const char *key = work->keys[index].text;
    if (has_lost_its_owner(work, key))
        return kvr_index_mend_entry(call, key);
    bool used = false;
    TRY(kvr_index_in_use(call, key, &used));
    if (used)
        return KVK_OK;
    work->deleted = true;
    kvr_response response;
    return kvr_send(call, (kvr_request){.method = KVR_DELETE, .key = key}, &response);
}

static kvk_status flush(sweep *work)
{
    size_t count = work->count;
    work->count = 0;
    return kvr_pool_run(work->call, count, sweep_key, work);
}

static kvk_status add_key(void *context, const kvr_listed *listed)
{
    sweep *work = context;
    size_t size = strspn(listed->key, "abcdefghijklmnopqrstuvwxyz0123456789/");
    if (listed->key[size] != '\0' || size >= sizeof(kvr_key))
        return KVK_OK;
    memcpy(work->keys[work->count++].text, listed->key, size + 1);
    return work->count == PAGE ? flush(work) : KVK_OK;
}

static kvk_status sweep_all(sweep *work, kvr_inventory *bucket, arena *memory)
{
    for (size_t i = 0, before = 0; i < bucket->manifests.count; i++) {
        const kvr_item *item = &bucket->manifests.at[i];
        kvr_hash owner;
        TRY(kvr_hash_of(item->session->name, strlen(item->session->name), &owner));
        if (item->session->present && !item->removed)
            TRY(kvr_names_add(&work->owners, &owner, 1, &before));
    }
    ALLOC(memory, work->keys, PAGE);
    TRY(kvr_s3_list(work->call->remote->s3, KVR_INDEX, &work->call->limits, add_key, work));
    TRY(flush(work));
    /* A push may have taken over a stale key just before it was deleted. */
    return work->deleted ? kvr_inventory_renew(work->call, bucket, kvr_index_renew) : KVK_OK;
}

kvk_status kvr_collect_index(const kvr_call *call, kvr_inventory *bucket)
{
    sweep work = {.call = call, .owners = KVR_NO_NAMES};
    arena memory = {0};
    kvk_status status = sweep_all(&work, bucket, &memory);
    arena_free(&memory);
    kvr_names_free(&work.owners);
    return status;
}
