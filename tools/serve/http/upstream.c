#include "serve/http/upstream.h"

#include "common/memory.h"
#include "serve/http/transfer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>

static _Thread_local long last_status;

static kvk_status read_answer(transfer *call, const char *path, json_t **answer)
{
    TRY(transfer_begin(call));
    while (!call->complete)
        TRY(transfer_continue(call));
    if (call->status == 200 && !answer)
        return KVK_OK;
    json_t *parsed = json_loadb(call->bytes, call->size, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    if (call->status == 200 && parsed) {
        *answer = parsed;
        return KVK_OK;
    }
    const char *words =
        json_string_value(json_object_get(json_object_get(parsed, "error"), "message"));
    kvk_fail(KVK_INVALID, "llama-server answered %.*s with status %ld: %s", (int)strcspn(path, "?"),
             path, call->status, words ? words : "not the JSON that was expected");
    json_decref(parsed);
    return KVK_INVALID;
}

kvk_status upstream_call(const caller *who, const char *path, const json_t *body, json_t **answer)
{
    last_status = 0;
    if (answer)
        *answer = NULL;
    char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    if (body && !text)
        return FAIL(KVK_INVALID, "a request for %s cannot be written as JSON", path);
    char *target = formatted("%s%s", server_prefix, path);
    transfer call = {
        .method = text ? "POST" : "GET",
        .target = target,
        .body = text,
        .body_size = text ? strlen(text) : 0,
        .client = who->client,
    };
    if (text)
        transfer_add_header(&call, "Content-Type", "application/json");
    if (who->api_key) {
        char *credentials = formatted("Bearer %s", who->api_key);
        transfer_add_header(&call, "Authorization", credentials);
        free(credentials);
    }
    kvk_status status = read_answer(&call, path, answer);
    last_status = call.status;
    transfer_end(&call);
    free(target);
    free(text);
    return status;
}

long upstream_status(void)
{
    return last_status;
}

bool caller_leaves_within(const caller *who, int milliseconds)
{
    struct pollfd client = {.fd = who->client, .events = POLLRDHUP};
    while (poll(&client, 1, milliseconds) < 0 && errno == EINTR)
        continue;
    return client.revents != 0;
}

bool caller_is_gone(const caller *who)
{
    return caller_leaves_within(who, 0);
}
