#include "kvkeep/progress.h"
#include "kvkeep/verify/findings.h"
#include "kvkeep/verify/verify.h"

static kvk_status repair(const invocation *call, json_t *repaired)
{
    kvk_open_options writing = call->open;
    writing.access = KVK_WRITE;
    kvk_store *store = NULL;
    TRY(kvk_open(call->operands[0], &writing, &store));
    kvk_verify_options options =
        findings_options(call->operands + 1, call->operand_count - 1, repaired);
    options.progress = progress_begin("repairing");
    kvk_status status = progress_end(kvk_repair(store, &options));
    kvk_close(store);
    return status;
}

/* Named sessions are taken one by one, since the repair may have deleted some. */
static kvk_status verify_again(const invocation *call, json_t *remaining)
{
    if (call->operand_count == 1)
        return findings_collect(call, NULL, 0, remaining);
    for (size_t i = 1; i < call->operand_count; i++) {
        kvk_status status = findings_collect(call, &call->operands[i], 1, remaining);
        TRY(status == KVK_NOT_FOUND ? KVK_OK : status);
    }
    return KVK_OK;
}

kvk_status verify_repair(const invocation *call, const verdict *found)
{
    if (json_array_size(found->problems) == 0)
        return KVK_OK;
    kvk_status status = repair(call, found->repaired);
    if (status == KVK_DAMAGED && json_array_size(found->repaired) == 0) {
        json_array_extend(found->remaining, found->problems);
        return KVK_OK;
    }
    TRY(status == KVK_DAMAGED || status == KVK_NOT_FOUND ? KVK_OK : status);
    return verify_again(call, found->remaining);
}
