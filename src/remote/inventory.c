#include "remote/inventory.h"

#include "remote/transfer_pool.h"

#include <stdlib.h>

static int by_name(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(kvr_hash));
}

static void sort(kvr_items *items)
{
    if (items->count > 0)
        qsort(items->at, items->count, sizeof *items->at, by_name);
}

static kvr_item *find(const kvr_items *items, const kvr_hash *name)
{
    return items->count ? bsearch(name, items->at, items->count, sizeof *items->at, by_name) : NULL;
}

static kvk_status add(kvr_items *items, const kvr_hash *name, const kvr_listed *listed)
{
    if (items->count == items->room) {
        kvr_item *more = realloc(items->at, (2 * items->room + 1) * sizeof *more);
        if (!more)
            return FAIL_MEMORY();
        *items = (kvr_items){more, items->count, 2 * items->room + 1};
    }
    /* Dates in headers are whole seconds, so an object can seem to be from the future. */
    int64_t age_ms = listed->modified_ms > 0 ? max64(listed->date_ms - listed->modified_ms, 0) : 0;
    items->at[items->count++] = (kvr_item){
        .name = *name, .size = listed->size, .modified_ms = listed->modified_ms, .age_ms = age_ms};
    return KVK_OK;
}

static void free_items(kvr_items *items)
{
    for (size_t i = 0; i < items->count; i++) {
        if (items->at[i].session)
            free(items->at[i].session->objects);
        free(items->at[i].session);
    }
    free(items->at);
}

static kvk_status add_object(void *objects, const kvr_listed *listed)
{
    kvr_hash name;
    return kvr_object_of_key(listed->key, &name) ? add(objects, &name, listed) : KVK_OK;
}

/* One pass over the manifests that the inventory does not have as they are now. */
typedef struct survey {
    kvr_inventory *inventory;
    kvr_items found;
    bool first;
    kvr_session_task *task;
} survey;

static bool is_as_it_was(const kvr_item *known, const kvr_listed *listed)
{
    return known && !known->removed && known->modified_ms == listed->modified_ms &&
           listed->etag[0] && strcmp(known->session->etag, listed->etag) == 0;
}

static kvk_status add_manifest(void *context, const kvr_listed *listed)
{
    survey *pass = context;
    kvr_listed_session session = {0};
    if (!kvr_session_of_key(listed->key, session.name))
        return KVK_OK;
    kvr_key key = kvr_session_key(session.name);
    kvr_hash name;
    TRY(kvr_claim_name(&key, &name));
    if (is_as_it_was(find(&pass->inventory->manifests, &name), listed) &&
        !kvr_names_have(&pass->inventory->wanted, &name))
        return KVK_OK;
    TRY(add(&pass->found, &name, listed));
    kvr_item *added = &pass->found.at[pass->found.count - 1];
    if (!(added->session = malloc(sizeof session)))
        return FAIL_MEMORY();
    *added->session = session;
    return KVK_OK;
}

static kvk_status enter(kvr_inventory *inventory, kvr_published *published,
                        kvr_listed_session *session)
{
    kvr_piece **pieces = NULL;
    size_t count = 0;
    TRY(kvr_all_pieces(&published->manifest, &pieces, &count));
    if (!(session->objects = calloc(count + 1, sizeof(kvr_item *))))
        return FAIL_MEMORY();
    for (size_t i = 0; i < count; i++) {
        kvr_item *object = find(&inventory->objects, &pieces[i]->hash);
        if (object) {
            object->users++;
            session->objects[session->object_count++] = object;
        }
    }
    memcpy(session->etag, published->response.etag, sizeof session->etag);
    session->present = true;
    session->pinned = published->manifest.head.pinned;
    session->unnamed = published->manifest.head.unnamed;
    return KVK_OK;
}

static kvk_status want(kvr_inventory *inventory, const kvr_published *published,
                       const kvr_item *manifest)
{
    size_t before = 0;
    TRY(kvr_names_add(&inventory->wanted, &manifest->name, 1, &before));
    return kvr_names_add_all(&inventory->wanted, &published->manifest);
}

static kvk_status read_manifest(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    survey *pass = context;
    kvr_item *manifest = &pass->found.at[index];
    kvr_published published;
    kvk_status status = kvr_published_get(call, manifest->session->name, &published);
    if (status == KVK_OK && published.readable)
        status = pass->first ? enter(pass->inventory, &published, manifest->session)
                             : want(pass->inventory, &published, manifest);
    kvr_published_free(&published);
    if (status != KVK_OK)
        return FAIL(status, "nothing %swas removed, because of session \"%s\": %s",
                    pass->first ? "" : "more ", manifest->session->name, kvk_error());
    return pass->task ? pass->task(call, manifest->session->name) : KVK_OK;
}

/* Claims come first: a push drops its claim only once its manifest is there. */
static kvk_status run(const kvr_call *call, survey *pass)
{
    TRY(kvr_claims_read(call, KVR_PUSHING, &pass->inventory->wanted));
    TRY(kvr_s3_list(call->remote->s3, KVR_SESSIONS, &call->limits, add_manifest, pass));
    return kvr_pool_run(call, pass->found.count, read_manifest, pass);
}

kvk_status kvr_inventory_take(const kvr_call *call, kvr_inventory *inventory)
{
    *inventory = (kvr_inventory){.wanted = KVR_NO_NAMES};
    TRY(kvr_s3_list(call->remote->s3, KVR_OBJECTS, &call->limits, add_object, &inventory->objects));
    sort(&inventory->objects);
    survey pass = {.inventory = inventory, .first = true};
    kvk_status status = run(call, &pass);
    inventory->manifests = pass.found;
    sort(&inventory->manifests);
    return status;
}

kvk_status kvr_inventory_renew(const kvr_call *call, kvr_inventory *inventory,
                               kvr_session_task *task)
{
    survey pass = {.inventory = inventory, .task = task};
    kvk_status status = run(call, &pass);
    free_items(&pass.found);
    return status;
}

void kvr_inventory_free(kvr_inventory *inventory)
{
    free_items(&inventory->objects);
    free_items(&inventory->manifests);
    kvr_names_free(&inventory->wanted);
}
