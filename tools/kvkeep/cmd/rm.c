#include "common/memory.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"

#include <unistd.h>

static const char *scope;

/* `removed` is NULL unless the result is JSON. */
static void note(void *removed, const char *session, uint64_t bytes)
{
    (void)bytes;
    if (removed)
        json_array_append_new(removed, text_json(session));
    else
        output_names("removed", &session, 1, false);
}

/* A deletion writes before it frees, and a full disk may have room only for that of a few sessions.
 * One that is missing by its turn has gone with another. */
static kvk_status remove_alone(kvk_store *store, const char *name, json_t *removed)
{
    kvk_status status = kvk_delete(store, &name, 1);
    TRY(status == KVK_NOT_FOUND ? KVK_OK : status);
    note(removed, name, 0);
    return KVK_OK;
}

static kvk_status remove_names(const invocation *call, kvk_store *store, json_t *removed)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    kvk_status status = store_explain(kvk_delete(store, names, count), store, names, count);
    TRY(status == KVK_NO_SPACE ? KVK_OK : status);
    for (size_t i = 0; i < count; i++) {
        if (status == KVK_OK)
            note(removed, names[i], 0);
        else
            TRY(remove_alone(store, names[i], removed));
    }
    return KVK_OK;
}

/* The names are copied, since the snapshot would keep what is freed. */
static kvk_status remove_scope_singly(kvk_store *store, json_t *removed)
{
    kvk_snapshot *snapshot = NULL;
    const char *const *names = NULL;
    size_t count = 0;
    TRY(kvk_snapshot_begin(store, NULL, &snapshot));
    kvk_status status = kvk_list_scope(snapshot, scope, &names, &count);
    json_t *copies = json_array();
    for (size_t i = 0; status == KVK_OK && i < count; i++)
        json_array_append_new(copies, must(json_string_nocheck(names[i])));
    kvk_snapshot_end(snapshot);
    for (size_t i = 0; status == KVK_OK && i < count; i++)
        status = remove_alone(store, json_string_value(json_array_get(copies, i)), removed);
    json_decref(copies);
    return status;
}

static kvk_status remove_scope(kvk_store *store, json_t *removed)
{
    const kvk_drops drops = {note, removed};
    kvk_status status = kvk_delete_scope(store, scope, &drops);
    if (status != KVK_NO_SPACE)
        return status;
    TRY(remove_scope_singly(store, removed));
    /* Others may have added to the scope meanwhile. */
    return kvk_delete_scope(store, scope, &drops);
}

static kvk_status remove_sessions(const invocation *call, kvk_store *store)
{
    json_t *removed = call->json ? json_array() : NULL;
    kvk_status status = scope ? remove_scope(store, removed) : remove_names(call, store, removed);
    if (removed && (status == KVK_OK || json_array_size(removed) > 0)) {
        output_json(json_pack("{sO}", "removed", removed));
    } else if (status == KVK_OK && scope && output_pending() == 0) {
        output_text("no session has the scope \"");
        output_escaped(scope);
        output_text("\"\n");
    }
    json_decref(removed);
    return status;
}

static kvk_status check(const invocation *call)
{
    if (!scope && call->operand_count == 1)
        return kvk_fail(KVK_INVALID, "rm is missing its SESSION, or --scope");
    if (scope && call->operand_count > 1)
        return kvk_fail(KVK_INVALID, "give sessions or --scope, not both");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    TRY(store_use(call, remove_sessions));
    /* Scripts read a name from each line. */
    if (!call->json && isatty(STDOUT_FILENO))
        output_text("deleted data stays in the store's file until kvkeep gc erases it\n");
    return KVK_OK;
}

const command rm_command = {
    .name = "rm",
    .operands = {"STORE", "[SESSION...]"},
    .summary = "Delete sessions, or all of one scope",
    .details = "Deletes all the named sessions, even damaged ones, or none if one is missing.\n"
               "Earlier answers that their saves left as unnamed sessions are deleted too. With\n"
               "--scope, it deletes every session of that scope, even pinned ones. Deleted data\n"
               "stays in the store's file until kvkeep gc erases it and gives the space back.",
    .example = "kvkeep rm cache chat",
    .access = KVK_WRITE,
    .flags = {{"scope", "NAME", parse_scope, &scope, "delete this scope, such as one tenant's"}},
    .check = check,
    .run = run,
};
