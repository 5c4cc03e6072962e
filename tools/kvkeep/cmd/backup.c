#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "common/text.h"
#include "kvkeep/progress.h"

static kvk_status back_up(const invocation *call, kvk_store *store)
{
    const char *path = call->operands[1];
    kvk_progress progress = progress_begin("copying");
    kvk_status status = progress_end(kvk_backup(store, path, &progress));
    if (status == KVK_CANCELLED)
        return kvk_fail(status, "cancelled; no backup was made");
    TRY(status);
    uint64_t bytes = store_file_bytes(path);
    if (call->json) {
        output_json(json_pack("{so sI}", "path", text_json(path), "file_bytes", (json_int_t)bytes));
        return KVK_OK;
    }
    output_text("backed up to ");
    output_escaped(path);
    output_format(" (%s)\n", human_size(bytes).text);
    return KVK_OK;
}

static kvk_status run(const invocation *call)
{
    return store_use(call, back_up);
}

const command backup_command = {
    .name = "backup",
    .operands = {"STORE", "DIR"},
    .summary = "Copy a store while it is in use",
    .details = "Writes a checked and compacted copy of the store into DIR, which must be\n"
               "missing or empty. The copy is of one moment, has the original's permissions,\n"
               "and appears whole or not at all. To restore it, use it as the store.",
    .example = "kvkeep backup cache cache-monday",
    .access = KVK_INSPECT,
    .run = run,
};
