#include "common/output.h"
#include "common/store.h"
#include "common/text.h"

static kvk_status rename_session(const invocation *call, kvk_store *store)
{
    const char *from = call->operands[1];
    const char *to = call->operands[2];
    TRY(store_explain(kvk_rename(store, from, to), store, &from, 1));
    if (call->json) {
        output_json(json_pack("{so so}", "from", text_json(from), "to", text_json(to)));
        return KVK_OK;
    }
    output_text("renamed ");
    output_escaped(from);
    output_text(" to ");
    output_escaped(to);
    output_text("\n");
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, rename_session);
}

const command rename_command = {
    .name = "rename",
    .operands = {"STORE", "FROM", "TO"},
    .summary = "Give a session another name",
    .details = "The session gets a new revision. No session may be called TO already.",
    .example = "kvkeep rename cache chat monday",
    .access = KVK_WRITE,
    .run = run,
};
