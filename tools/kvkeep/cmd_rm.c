#include "output.h"
#include "store.h"
#include "text.h"

static void print_json(const char *const *names, size_t count)
{
    json_t *removed = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(removed, text_json(names[i]));
    output_json(json_pack("{so}", "removed", removed));
}

static void print_text(const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        output_text("removed ");
        output_escaped(names[i]);
        output_text("\n");
    }
}

static kvk_status remove_sessions(const invocation *call, kvk_store *store)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    TRY(store_explain(kvk_delete(store, names, count), store, names, count));
    if (call->json)
        print_json(names, count);
    else
        print_text(names, count);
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
    .details = "Deletes all of them, or none if one is missing. Their space is used again,\n"
               "but the store's file does not shrink.",
    .example = "kvkeep rm cache chat",
    .access = KVK_WRITE,
    .run = run,
};
