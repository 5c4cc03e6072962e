#include "common/store.h"

#include "common/memory.h"
#include "common/output.h"
#include "common/suggest.h"
#include "common/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum {
    SILENT_WAIT_MS = 1000
};

static bool say_whom(void *context, const char *message, int64_t waited_ms)
{
    (void)context;
    static _Thread_local int64_t before_ms;
    bool said = before_ms >= SILENT_WAIT_MS && before_ms < waited_ms;
    before_ms = waited_ms;
    if (waited_ms < SILENT_WAIT_MS || said)
        return true;
    char *line = formatted("%s; waiting", message);
    output_message(line);
    free(line);
    return true;
}

kvk_waiting store_waiting(void)
{
    return (kvk_waiting){.report = say_whom};
}

kvk_status store_use(const invocation *call,
                     kvk_status (*work)(const invocation *call, kvk_store *store))
{
    kvk_store *store = NULL;
    TRY(kvk_open(call->operands[0], &call->open, &store));
    kvk_status status = work(call, store);
    kvk_close(store);
    return status;
}

static kvk_status with_snapshot(const invocation *call, kvk_store *store,
                                kvk_status (*work)(const invocation *call, kvk_snapshot *snapshot))
{
    kvk_snapshot *snapshot = NULL;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = work(call, snapshot);
    kvk_snapshot_end(snapshot);
    return status;
}

kvk_status store_read(const invocation *call,
                      kvk_status (*work)(const invocation *call, kvk_snapshot *snapshot))
{
    kvk_store *store = NULL;
    TRY(kvk_open(call->operands[0], &call->open, &store));
    kvk_status status = with_snapshot(call, store, work);
    kvk_close(store);
    return status;
}

kvk_status store_read_back(const invocation *call, kvk_store *store,
                           kvk_status (*work)(const invocation *call, kvk_snapshot *snapshot))
{
    kvk_status status = with_snapshot(call, store, work);
    return status == KVK_OK ? status
                            : kvk_fail(status, "%s; the change itself was made", kvk_error());
}

/* The guess for the first of `wanted` that does not exist. */
static suggestion guess_missing(kvk_snapshot *snapshot, const char *const *wanted, size_t count)
{
    const char *const *names = NULL;
    size_t name_count = 0;
    if (!snapshot || kvk_list(snapshot, &names, &name_count) != KVK_OK)
        return (suggestion){0};
    for (size_t i = 0; i < count; i++) {
        const kvk_session *session = NULL;
        if (kvk_find(snapshot, wanted[i], &session) != KVK_NOT_FOUND)
            continue;
        suggestion guess = {.typed = wanted[i]};
        for (size_t j = 0; j < name_count; j++)
            suggest_consider(&guess, names[j]);
        return guess;
    }
    return (suggestion){0};
}

/* Frees `cause`, a copy of the message from before the search replaced it. */
static kvk_status not_found(char *cause, suggestion guess)
{
    if (guess.nearest)
        kvk_fail(KVK_NOT_FOUND, "there is no session \"%s\"", guess.typed);
    else
        kvk_fail(KVK_NOT_FOUND, "%s", cause);
    free(cause);
    return suggest_add(KVK_NOT_FOUND, &guess, "");
}

kvk_status store_find(kvk_snapshot *snapshot, const char *name, const kvk_session **session)
{
    kvk_status status = kvk_find(snapshot, name, session);
    if (status != KVK_NOT_FOUND)
        return status;
    char *cause = must(strdup(kvk_error()));
    return not_found(cause, guess_missing(snapshot, &name, 1));
}

kvk_status store_explain(kvk_status status, kvk_store *store, const char *const *names,
                         size_t count)
{
    if (status != KVK_NOT_FOUND)
        return status;
    char *cause = must(strdup(kvk_error()));
    kvk_snapshot *snapshot = NULL;
    (void)kvk_snapshot_begin(store, NULL, &snapshot);
    status = not_found(cause, guess_missing(snapshot, names, count));
    kvk_snapshot_end(snapshot);
    return status;
}

static kvk_status check_name(const char *owner, const char *name)
{
    if (strlen(name) > KVK_MAX_NAME)
        return kvk_fail(KVK_LIMIT, "the %s's name has %zu bytes, and the limit is %d", owner,
                        strlen(name), KVK_MAX_NAME);
    if (!text_is_utf8(name))
        return kvk_fail(KVK_INVALID, "the %s's name \"%s\" is not UTF-8", owner, name);
    return KVK_OK;
}

kvk_status store_check_names(const char *session, const char *model, const char *scope)
{
    if (!*session)
        return kvk_fail(KVK_INVALID, "the session's name is empty");
    TRY(check_name("session", session));
    if (scope)
        TRY(check_name("scope", scope));
    return model ? check_name("model", model) : KVK_OK;
}

uint64_t store_file_bytes(const char *path)
{
    char *file = formatted("%s/data.mdb", path);
    struct stat about;
    bool found = stat(file, &about) == 0;
    free(file);
    return found ? (uint64_t)about.st_size : 0;
}
