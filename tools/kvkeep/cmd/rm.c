#include "common/output.h"
#include "common/store.h"

static kvk_status remove_sessions(const invocation *call, kvk_store *store)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    TRY(store_explain(kvk_delete(store, names, count), store, names, count));
    output_names("removed", names, count, call->json);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, remove_sessions);
}

const command rm_command = {
    .name = "rm",
    .operands = {"STORE", "SESSION..."},
    .summary = "Delete sessions",
    .details = "Deletes all of them, even damaged ones, or none if one is missing. Their space\n"
               "is used again, but the store's file does not shrink until kvkeep compact.",
    .example = "kvkeep rm cache chat",
    .access = KVK_WRITE,
    .run = run,
};
