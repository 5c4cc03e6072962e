#include "remote/bucket.h"

#include <stdlib.h>

kvk_status kvk_remote_open(const char *url, const kvk_remote_options *options, kvk_remote **remote)
{
    if (remote)
        *remote = NULL;
    if (!url || !remote)
        return FAIL(KVK_INVALID, "kvk_remote_open needs a URL and a place for the remote");
    kvk_remote_options taken = kvk_remote_options_init();
    TRY(options_take(&taken, options, "kvk_remote_options"));
    options = &taken;
    if (options->connections < 1 || options->connections > KVK_MAX_CONNECTIONS)
        return FAIL(options->connections < 1 ? KVK_INVALID : KVK_LIMIT,
                    "the number of connections is %" PRIu32 ", but must be from 1 to %d",
                    options->connections, KVK_MAX_CONNECTIONS);
    kvr_s3 *s3 = NULL;
    TRY(kvr_s3_open(url, options, &s3));
    if (!(*remote = malloc(sizeof **remote))) {
        kvr_s3_close(s3);
        return FAIL_MEMORY();
    }
    **remote = (kvk_remote){.s3 = s3, .connections = options->connections};
    return KVK_OK;
}

void kvk_remote_close(kvk_remote *remote)
{
    if (remote)
        kvr_s3_close(remote->s3);
    free(remote);
}

static bool go_on(void *context)
{
    kvr_traffic *traffic = context;
    return !traffic->progress.report ||
           traffic->progress.report(traffic->progress.context, traffic->done, traffic->total);
}

kvr_call kvr_call_make(kvk_remote *remote, kvr_traffic *traffic, int64_t wait_ms)
{
    int64_t deadline = wait_ms == KVK_UNSET ? 0 : kvr_now_ms() + min64(wait_ms, INT64_MAX / 2);
    return (kvr_call){
        remote, traffic, {.deadline_ms = deadline, .go_on = go_on, .context = traffic}};
}

kvk_status kvr_report(const kvr_call *call)
{
    return go_on(call->traffic) ? KVK_OK : FAIL(KVK_CANCELLED, "cancelled");
}

kvk_status kvr_send(const kvr_call *call, kvr_request request, kvr_response *response)
{
    *response = (kvr_response){0};
    TRY(kvr_s3_send(call->remote->s3, &request, &call->limits, response));
    call->remote->paused_until_ms = 0;
    return KVK_OK;
}

static kvk_status read_published(const char *session, kvr_published *published)
{
    TRY(kvr_manifest_read(published->response.body, published->response.size,
                          &published->manifest));
    if (strcmp(published->manifest.head.name, session) != 0)
        return FAIL(KVK_DAMAGED, "it is that of another session");
    published->readable = true;
    return KVK_OK;
}

kvk_status kvr_published_get(const kvr_call *call, const char *session, kvr_published *published)
{
    *published = (kvr_published){0};
    kvr_key key = kvr_session_key(session);
    kvr_request request = {.method = KVR_GET, .key = key.text, .room = KVK_MAX_MANIFEST};
    kvk_status status = kvr_send(call, request, &published->response);
    if (status == KVK_OK && !published->response.missing)
        status = read_published(session, published);
    if (status == KVK_DAMAGED)
        return FAIL(status,
                    "the remote's manifest is damaged: %s; delete it, or push with force from a "
                    "store that has the session",
                    kvk_error());
    if (status == KVK_UNSUPPORTED)
        return FAIL(status, "cannot read the remote's manifest: %s; upgrade kvkeep", kvk_error());
    return status;
}

bool kvr_published_is(const kvr_published *published, const char *text, size_t size)
{
    return published->readable && published->response.size == size &&
           memcmp(published->response.body, text, size) == 0;
}

void kvr_published_free(kvr_published *published)
{
    free(published->response.body);
    kvr_manifest_free(&published->manifest);
    *published = (kvr_published){0};
}

kvk_status kvr_object_get(const kvr_call *call, const kvr_piece *piece, uint8_t *buffer)
{
    kvr_key key = kvr_object_key(&piece->hash);
    kvr_request get = {.method = KVR_GET, .key = key.text, .room = size_of(piece)};
    get.buffer = buffer;
    kvr_response response;
    kvk_status status = kvr_send(call, get, &response);
    if (status != KVK_DAMAGED)
        TRY(status);
    bool sound = false;
    if (status == KVK_OK && !response.missing && response.size == get.room)
        TRY(kvr_piece_is(piece, buffer, &sound));
    if (sound)
        return KVK_OK;
    return FAIL(KVK_DAMAGED,
                "the remote's %s is %s; push with repair from a store that has the session",
                key.text, response.missing ? "missing" : "damaged");
}

typedef struct name_list {
    arena *memory;
    const char **names;
    size_t count, room;
} name_list;

static kvk_status add_name(void *context, const kvr_listed *listed)
{
    name_list *list = context;
    char name[KVK_MAX_NAME + 1];
    if (!kvr_session_of_key(listed->key, name))
        return KVK_OK;
    if (list->count == list->room) {
        const char **more = arena_alloc(list->memory, 2 * list->room, sizeof(char *));
        if (!more)
            return FAIL_MEMORY();
        list->names = memcpy(more, list->names, list->count * sizeof(char *));
        list->room *= 2;
    }
    list->names[list->count] = arena_string(list->memory, name);
    return list->names[list->count++] ? KVK_OK : FAIL_MEMORY();
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

kvk_status kvr_session_names(const kvr_call *call, arena *memory, const char ***names,
                             size_t *count)
{
    name_list list = {memory, arena_alloc(memory, 1, sizeof(char *)), 0, 1};
    if (!list.names)
        return FAIL_MEMORY();
    TRY(kvr_s3_list(call->remote->s3, KVR_SESSIONS, &call->limits, add_name, &list));
    qsort(list.names, list.count, sizeof(char *), by_name);
    *names = list.names;
    *count = list.count;
    return KVK_OK;
}
