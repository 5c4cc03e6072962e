#include "remote/sync.h"

#include <stdio.h>

kvk_status kvr_sync_begin(kvk_remote *remote, kvk_store *store, const char *session,
                          const kvk_sync_options *options, kvr_traffic *traffic, kvr_sync *job)
{
    if (!remote || !store)
        return FAIL(KVK_INVALID, "pushing and pulling need a remote and a store");
    TRY(kvr_check_name(session));
    kvk_sync_options taken = kvk_sync_options_init();
    TRY(options_take(&taken, options, "kvk_sync_options"));
    options = &taken;
    if (options->wait_ms < KVK_UNSET)
        return FAIL(KVK_INVALID, "the time to wait must be 0 or more");
    *traffic = (kvr_traffic){.progress = options->progress};
    *job = (kvr_sync){.call = kvr_call_make(remote, traffic, options->wait_ms),
                      .store = store,
                      .session = session,
                      .options = *options};
    return KVK_OK;
}

void kvr_sync_reset(kvr_sync *job)
{
    kvr_published_free(&job->remote);
    kvr_sync_state_free(&job->last_sync);
    kvr_local_close(&job->local);
    job->same_shape = false;
}

void kvr_sync_conclude(kvr_sync *job, kvk_outcome outcome, const char *why)
{
    job->result.outcome = outcome;
    (void)snprintf(job->result.why, sizeof job->result.why, "%s", why);
    /* A cut must not leave half a character. */
    size_t end = strlen(job->result.why);
    while (end > 0 && ((unsigned char)why[end] & 0xC0U) == 0x80U)
        job->result.why[--end] = '\0';
}

kvk_status kvr_sync_end(kvr_sync *job, kvk_status status, const char *verb, kvk_transfer *transfer)
{
    kvr_sync_reset(job);
    job->result.bytes = job->call.traffic->bytes;
    job->result.objects = job->call.traffic->objects;
    if (transfer)
        *transfer = job->result;
    if (status != KVK_OK && !job->session)
        return FAIL(status, "cannot %s the prompt: %s", verb, kvk_error());
    if (status != KVK_OK)
        return FAIL(status, "cannot %s \"%s\": %s", verb, job->session, kvk_error());
    return KVK_OK;
}

kvk_status kvr_publish(const kvr_sync *job, kvr_claim *claim, const char *text, size_t size,
                       kvr_response *response)
{
    kvr_key key = kvr_session_key(job->session);
    bool absent = job->remote.response.missing;
    if (!absent && !job->remote.response.etag[0])
        return FAIL(KVK_UNSUPPORTED, "the server gives no ETag, so a push cannot be made safe");
    kvr_request request = {.method = KVR_PUT,
                           .key = key.text,
                           .body = text,
                           .body_size = size,
                           .if_match = absent ? NULL : job->remote.response.etag,
                           .if_absent = absent};
    kvk_status status = kvr_claim_send(&job->call, claim, request, response);
    /* While the manifest may still land, the claim has to stay. */
    if (response->unsure)
        *claim = (kvr_claim){0};
    return status;
}
