#include "kvkeep/show/checkpoints.h"
#include "common/output.h"
#include "common/store.h"

static kvk_status list(const invocation *call, kvk_snapshot *snapshot)
{
    checkpoint_list found = {0};
    TRY(checkpoints_find(call, snapshot, &found));
    if (call->json)
        output_json(checkpoints_json(found));
    else
        checkpoints_print(found);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_read(call, list);
}

const command checkpoints_command = {
    .name = "checkpoints",
    .operands = {"STORE", "SESSION"},
    .summary = "List a session's checkpoints",
    .details = "Each is a position that trim --rewind-to, fork --at and match can go back to.",
    .example = "kvkeep checkpoints cache chat",
    .access = KVK_INSPECT,
    .run = run,
};
