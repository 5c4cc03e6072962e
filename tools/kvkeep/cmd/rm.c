#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "common/values.h"

#include <unistd.h>

static const char *scope;

static kvk_status remove_names(const invocation *call, kvk_store *store)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    TRY(store_explain(kvk_delete(store, names, count), store, names, count));
    output_names("removed", names, count, call->json);
    return KVK_OK;
}

static void note(void *names, const char *session, uint64_t bytes)
{
    (void)bytes;
    if (names)
        json_array_append_new(names, text_json(session));
    else
        output_names("removed", &session, 1, false);
}

static kvk_status remove_scope(const invocation *call, kvk_store *store)
{
    json_t *names = call->json ? json_array() : NULL;
    kvk_status status = kvk_delete_scope(store, scope, &(kvk_drops){note, names});
    if (status == KVK_OK && names) {
        output_json(json_pack("{sO}", "removed", names));
    } else if (status == KVK_OK && output_pending() == 0) {
        output_text("no session has the scope \"");
        output_escaped(scope);
        output_text("\"\n");
    }
    json_decref(names);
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
    TRY(store_use(call, scope ? remove_scope : remove_names));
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
