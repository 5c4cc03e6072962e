/* A fork is an update that starts from another session's contents. */
#include "session/write/append.h"
#include "storage/index/lookup.h"
#include "storage/index/metadata.h"

static kvk_status start_fork(txn *in, void *parent, update_plan *plan)
{
    const char *child = plan->update.session;
    uint64_t taken = 0;
    TRY(error_in_session(name_find(in, child, &taken), child));
    if (taken != 0)
        return fail_name_taken(child);
    TRY(session_find(in, parent, plan->memory, &plan->session));
    TRY(error_in_session(checkpoints_load(in, plan->memory, &plan->session), parent));
    plan->approach = CREATE;
    plan->update.max_checkpoints = (int64_t)plan->session.header.max_checkpoints;
    plan->update.metadata_count = plan->session.header.metadata.count;
    TRY(error_in_session(metadata_load(in, &plan->session, plan->memory, &plan->update.metadata),
                         parent));
    if (plan->update.rewind_to == KVK_UNSET)
        return KVK_OK;
    /* The plan would find this out too, but blame the child. */
    extent at = plan->session.extent;
    const checkpoint *through = NULL;
    kvk_status status = retention_rewind(&plan->session.shape, &at, &plan->session.checkpoints,
                                         plan->update.rewind_to, &through);
    return error_in_session(status, parent);
}

kvk_status kvk_fork(kvk_store *store, const char *from, const char *to, int64_t position,
                    const kvk_drops *drops, kvk_change *change)
{
    REQUIRE(store);
    TRY(session_name_check(from));
    TRY(name_check(to, "the new name"));
    if (position < KVK_UNSET)
        return FAIL(KVK_INVALID, "cannot fork at %" PRId64 ": a position is 0 or more", position);
    kvk_update update = kvk_update_init(to);
    update.rewind_to = position;
    if (drops)
        update.drops = *drops;
    return append_run(store, &update, 1, (operation){start_fork, (void *)from, NULL}, change, NULL);
}
