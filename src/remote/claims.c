#include "remote/claims.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MINUTE_MS = 60 * 1000,
    HOUR_MS = 60 * MINUTE_MS,
    FIRST_PAUSE_MS = 50,
    LAST_PAUSE_MS = 1000
};

/* A request has the difference between the two times to reach the bucket. */
static const struct {
    const char *folder;
    int64_t used_ms;      /* by its owner, on the owner's clock */
    int64_t respected_ms; /* by others, on the server's */
} sides[] = {[KVR_PUSHING] = {"claims/push/", INT64_C(12) * HOUR_MS, INT64_C(24) * HOUR_MS},
             [KVR_COLLECTING] = {"claims/gc/", INT64_C(10) * MINUTE_MS, INT64_C(30) * MINUTE_MS}};

kvk_status kvr_claim_name(const kvr_key *key, kvr_hash *name)
{
    return kvr_hash_of(key->text, strlen(key->text), name);
}

kvk_status kvr_claim_write(const kvr_call *call, kvr_side side, const kvr_hash *names, size_t count,
                           kvr_claim *claim)
{
    kvr_hash id;
    TRY(kvr_hash_random(&id));
    if (!claim->key[0])
        (void)snprintf(claim->key, sizeof claim->key, "%s%s", sides[side].folder,
                       kvr_hex_of(&id).text);
    claim->until_ms = kvr_now_ms() + sides[side].used_ms;
    kvr_request put = {
        .method = KVR_PUT, .key = claim->key, .body = names, .body_size = count * sizeof *names};
    kvr_response response;
    return kvr_send(call, put, &response);
}

kvk_status kvr_claim_send(const kvr_call *call, const kvr_claim *claim, kvr_request request,
                          kvr_response *response)
{
    kvr_call limited = *call;
    if (call->limits.deadline_ms == 0 || call->limits.deadline_ms > claim->until_ms)
        limited.limits.deadline_ms = claim->until_ms;
    kvk_status status = kvr_send(&limited, request, response);
    if (status == KVK_IO && kvr_now_ms() >= claim->until_ms)
        return FAIL(KVK_IO, "it was held up for too long to go on safely; run it again");
    return status;
}

kvk_status kvr_claim_drop(const kvr_call *call, kvr_claim *claim, kvk_status status)
{
    char cause[1024];
    (void)snprintf(cause, sizeof cause, "%s", kvk_error());
    kvr_response response;
    if (claim->key[0])
        (void)kvr_send(call, (kvr_request){.method = KVR_DELETE, .key = claim->key}, &response);
    *claim = (kvr_claim){0};
    return status == KVK_OK ? KVK_OK : FAIL(status, "%s", cause);
}

typedef struct reader {
    const kvr_call *call;
    kvr_side side;
    kvr_names *names; /* NULL deletes the expired ones instead */
} reader;

static kvk_status add_names(const reader *from, const char *key)
{
    kvr_request get = {
        .method = KVR_GET, .key = key, .room = (KVK_MAX_OBJECTS + 1) * sizeof(kvr_hash)};
    kvr_response response;
    kvk_status status = kvr_send(from->call, get, &response);
    const kvr_hash *names = response.body;
    size_t count = names && !response.missing ? response.size / sizeof *names : 0;
    for (size_t i = 0, before = 0; status == KVK_OK && i < count; i++)
        status = kvr_names_add(from->names, &names[i], 1, &before);
    free(response.body);
    return status;
}

static kvk_status visit(void *context, const kvr_listed *listed)
{
    const reader *from = context;
    kvr_hash id;
    if (!kvr_hex_read(listed->key + strlen(sides[from->side].folder), &id, sizeof id))
        return KVK_OK;
    bool expired = listed->date_ms - listed->modified_ms > sides[from->side].respected_ms;
    if (from->names)
        return expired ? KVK_OK : add_names(from, listed->key);
    kvr_request removal = {.method = KVR_DELETE, .key = listed->key};
    kvr_response response;
    return expired ? kvr_send(from->call, removal, &response) : KVK_OK;
}

kvk_status kvr_claims_read(const kvr_call *call, kvr_side side, kvr_names *names)
{
    return kvr_s3_list(call->remote->s3, sides[side].folder, &call->limits, visit,
                       &(reader){call, side, names});
}

kvk_status kvr_claims_tidy(const kvr_call *call)
{
    TRY(kvr_claims_read(call, KVR_PUSHING, NULL));
    return kvr_claims_read(call, KVR_COLLECTING, NULL);
}

static kvk_status any_condemned(const kvr_call *call, const kvr_hash *names, size_t count,
                                bool *any)
{
    kvr_names condemned = KVR_NO_NAMES;
    kvk_status status = kvr_claims_read(call, KVR_COLLECTING, &condemned);
    *any = false;
    for (size_t i = 0; i < count && !*any; i++)
        *any = kvr_names_have(&condemned, &names[i]);
    kvr_names_free(&condemned);
    return status;
}

kvk_status kvr_claim_for_push(const kvr_call *call, const kvr_hash *names, size_t count,
                              kvr_claim *claim)
{
    TRY(kvr_claim_write(call, KVR_PUSHING, names, count, claim));
    int64_t end_ms = kvr_now_ms() + MINUTE_MS;
    if (call->limits.deadline_ms != 0)
        end_ms = min64(end_ms, call->limits.deadline_ms);
    for (int64_t pause_ms = FIRST_PAUSE_MS;; pause_ms = min64(2 * pause_ms, LAST_PAUSE_MS)) {
        bool condemned = false;
        TRY(any_condemned(call, names, count, &condemned));
        if (!condemned)
            return KVK_OK;
        if (kvr_now_ms() + pause_ms + LAST_PAUSE_MS >= end_ms)
            return FAIL(KVK_BUSY,
                        "a collection may be deleting what it needs; push again when that has "
                        "ended, or %d minutes after it was killed",
                        (int)(sides[KVR_COLLECTING].respected_ms / MINUTE_MS));
        poll(NULL, 0, (int)pause_ms);
    }
}
