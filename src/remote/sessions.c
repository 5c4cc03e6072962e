/* Listing and deleting the remote's sessions. */
#include "remote/prefix/index.h"
#include "remote/transfer_pool.h"

typedef struct entry {
    kvk_remote_session session;
    arena memory;
} entry;

static kvk_status summarise(kvr_published *published, entry *into)
{
    const kvr_manifest *manifest = &published->manifest;
    kvk_remote_session *session = &into->session;
    session->position = manifest->head.position;
    for (size_t i = 0; i < manifest->stream_count; i++) {
        const kvr_stream *stream = &manifest->streams[i];
        for (size_t j = 0; j < stream->piece_count; j++)
            session->bytes += size_of(&stream->pieces[j]);
        if (stream->kind == KVR_ROWS) {
            kvk_ranges held = kvr_view_holds(manifest, stream, 0);
            session->seq_len = max64(session->seq_len, kvk_ranges_size(&held));
        }
    }
    session->model = arena_string(&into->memory, manifest->head.model.name);
    return session->model ? KVK_OK : FAIL_MEMORY();
}

/* A session that has gone since the listing loses its name. */
static kvk_status describe(void *context, size_t index, const kvr_call *call, void *buffer)
{
    (void)buffer;
    entry *into = (entry *)context + index;
    kvr_published published;
    kvk_status status = kvr_published_get(call, into->session.name, &published);
    into->session.pushed_ms = published.response.modified_ms;
    if (status == KVK_DAMAGED || status == KVK_UNSUPPORTED) {
        into->session.problem = arena_string(&into->memory, kvk_error());
        status = into->session.problem ? KVK_OK : FAIL_MEMORY();
    } else if (published.readable) {
        status = summarise(&published, into);
    } else {
        into->session.name = NULL;
    }
    kvr_published_free(&published);
    return status;
}

static kvk_status report_page(const kvr_call *call, const char **names, size_t count,
                              entry *entries, const kvk_remote_listener *listener)
{
    for (size_t i = 0; i < count; i++)
        entries[i] = (entry){.session = {.name = names[i], .model = ""}};
    kvk_status status = kvr_pool_run(call, count, describe, entries);
    for (size_t i = 0; i < count; i++) {
        if (status == KVK_OK && entries[i].session.name &&
            !listener->report(listener->context, &entries[i].session))
            status = FAIL(KVK_CANCELLED, "cancelled");
        arena_free(&entries[i].memory);
    }
    return status;
}

kvk_status kvk_remote_list(kvk_remote *remote, const kvk_remote_listener *listener)
{
    if (!remote || !listener || !listener->report)
        return FAIL(KVK_INVALID, "kvk_remote_list needs a remote and a listener");
    kvr_traffic traffic = {0};
    kvr_call call = kvr_call_make(remote, &traffic, KVK_UNSET);
    arena memory = {0};
    const char **names = NULL;
    size_t count = 0;
    entry entries[2 * KVK_MAX_CONNECTIONS];
    const size_t page = sizeof entries / sizeof *entries;
    kvk_status status = kvr_session_names(&call, &memory, &names, &count);
    for (size_t i = 0; status == KVK_OK && i < count; i += page)
        status =
            report_page(&call, names + i, count - i < page ? count - i : page, entries, listener);
    arena_free(&memory);
    return status;
}

kvk_status kvk_remote_delete(kvk_remote *remote, const char *session)
{
    if (!remote)
        return FAIL(KVK_INVALID, "kvk_remote_delete needs a remote");
    TRY(kvr_check_name(session));
    kvr_traffic traffic = {0};
    kvr_call call = kvr_call_make(remote, &traffic, KVK_UNSET);
    kvr_key key = kvr_session_key(session);
    kvr_response response;
    TRY(kvr_send(&call, (kvr_request){.method = KVR_HEAD, .key = key.text}, &response));
    if (response.missing)
        return FAIL(KVK_NOT_FOUND, "the remote has no session \"%s\"; list those that it has",
                    session);
    TRY(kvr_send(&call, (kvr_request){.method = KVR_DELETE, .key = key.text}, &response));
    /* It is gone, even if these keys may not write to the index. */
    (void)kvr_index_mend(&call, session);
    return KVK_OK;
}
