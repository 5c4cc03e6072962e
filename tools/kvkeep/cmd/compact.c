#include "common/human.h"
#include "common/output.h"
#include "common/store.h"
#include "kvkeep/progress.h"

static kvk_status run(const invocation *call)
{
    const char *path = call->operands[0];
    uint64_t before = store_file_bytes(path);
    kvk_progress progress = progress_begin("compacting");
    kvk_status status = progress_end(kvk_compact(path, &call->open, &progress));
    if (status == KVK_CANCELLED)
        return kvk_fail(status, "cancelled; the store is as it was");
    if (status == KVK_BUSY)
        return kvk_fail(status, "%s; 'kvkeep show %s' names the processes", kvk_error(), path);
    TRY(status);
    uint64_t after = store_file_bytes(path);
    if (call->json) {
        output_json(json_pack("{sI sI}", "file_bytes_before", (json_int_t)before, "file_bytes",
                              (json_int_t)after));
        return KVK_OK;
    }
    output_text("compacted ");
    output_escaped(path);
    output_format(" from %s to %s\n", human_size(before).text, human_size(after).text);
    return KVK_OK;
}

const command compact_command = {
    .name = "compact",
    .operands = {"STORE"},
    .summary = "Rewrite a store as a small, tightly packed file",
    .details = "Repacks the sessions for reading, and leaves out deleted and evicted data. It\n"
               "needs room for a copy of the live data. It refuses a damaged store, and one that\n"
               "another process has open; kvkeep gc gives space back while a store is in use.\n"
               "A kill or a power cut loses nothing.",
    .example = "kvkeep compact cache",
    .access = KVK_WRITE,
    .run = run,
};
