/* A fork is an update that starts from another session's contents. */
#include "session/lookup.h"
#include "session/write/append.h"

static kvk_status start_fork(txn *in, void *parent, plan *made)
{
    const char *child = made->update.session;
    uint64_t taken = 0;
    TRY(error_in_session(name_find(in, child, &taken), child));
    if (taken != 0)
        return fail_name_taken(child);
    TRY(session_find(in, parent, made->memory, &made->session));
    TRY(error_in_session(checkpoints_load(in, made->memory, &made->session), parent));
    made->approach = CREATE;
    made->inherits = true;
    if (made->update.rewind_to == KVK_UNSET)
        return KVK_OK;
    /* The plan would find this out too, but blame the child. */
    extent at = made->session.extent;
    const checkpoint *through = NULL;
    kvk_status status = retention_rewind(&made->session.shape, &at, &made->session.checkpoints,
                                         made->update.rewind_to, &through);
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
    return append_run(store, &update, 1, (starter){start_fork, (void *)from, NULL}, change, NULL);
}
