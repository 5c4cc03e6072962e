#include "common/output.h"
#include "kvkeep/inspect/figures.h"
#include "kvkeep/inspect/stats.h"
#include "kvkeep/progress.h"
#include "kvkeep/verify/findings.h"
#include "kvkeep/verify/verify.h"

#include <inttypes.h>

typedef struct search {
    json_t *problems;
    int64_t opaque;
} search;

/* `session` is as it was at a checkpoint, if there is one. */
static kvk_status check_numbers(search *work, const kvk_session *session,
                                const kvk_checkpoint *checkpoint)
{
    stats_request request = {{0, INT64_MAX}, KVK_UNSET, true, checkpoint != NULL};
    json_t *result = NULL;
    TRY(stats_collect(session, &request, &result));
    if (figure_given(result, "first_bad")) {
        phrase message = {""};
        if (checkpoint)
            phrase_add(&message, "the checkpoint at %" PRId64 " has ", checkpoint->position);
        phrase_add(&message, "%s", stats_describe_bad(result).text);
        if (checkpoint)
            phrase_add(&message, "; stats needs --at %" PRId64 " to see it", checkpoint->position);
        findings_add(work->problems, session->name, message.text);
    }
    work->opaque += checkpoint ? 0 : figure_integer(result, "opaque_tensors");
    json_decref(result);
    return KVK_OK;
}

static kvk_status check_session(search *work, kvk_snapshot *snapshot, const char *name)
{
    const kvk_session *session = NULL, *earlier = NULL;
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    TRY(kvk_find(snapshot, name, &session));
    TRY(check_numbers(work, session, NULL));
    TRY(kvk_read_checkpoints(session, &checkpoints, &count));
    for (size_t i = 0; i < count && checkpoints[i].position < session->position; i++) {
        TRY(kvk_find_at(session, checkpoints[i].position, &earlier));
        TRY(check_numbers(work, earlier, &checkpoints[i]));
    }
    return KVK_OK;
}

/* Damage that is met again has been reported already. */
static kvk_status unless_known(kvk_status status, bool damaged)
{
    return status == KVK_DAMAGED && damaged ? KVK_OK : status;
}

static kvk_status check_sessions(search *work, const invocation *call, kvk_snapshot *snapshot,
                                 bool damaged)
{
    const char *const *names = call->operands + 1;
    size_t count = call->operand_count - 1;
    if (count == 0)
        TRY(kvk_list(snapshot, &names, &count));
    for (size_t i = 0; i < count; i++)
        TRY(unless_known(check_session(work, snapshot, names[i]), damaged));
    return KVK_OK;
}

kvk_status verify_finite(const invocation *call, json_t *problems)
{
    search work = {problems, 0};
    bool damaged = json_array_size(problems) > 0;
    kvk_store *store = NULL;
    kvk_snapshot *snapshot = NULL;
    kvk_status status = kvk_open(call->operands[0], &call->open, &store);
    if (status == KVK_OK)
        status = kvk_snapshot_begin(store, NULL, &snapshot);
    progress_begin("reading");
    status =
        progress_end(status == KVK_OK ? check_sessions(&work, call, snapshot, damaged) : status);
    kvk_snapshot_end(snapshot);
    kvk_close(store);
    if (work.opaque > 0) {
        phrase remark = human_count(work.opaque, "opaque tensor");
        phrase_add(&remark, " could not be checked for NaN and infinity");
        output_message(remark.text);
    }
    return unless_known(status, damaged);
}
