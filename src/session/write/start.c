/* What an ordinary update starts from. */
#include "session/write/plan.h"

#include "session/write/continuity.h"
#include "storage/index/lookup.h"

#define READ_AGAIN "; another writer came first, so read it again"

kvk_status expectations_check(const kvk_update *update, bool exists, const stored_session *found)
{
    if (exists && (update->flags & KVK_EXPECT_NEW))
        return FAIL(KVK_CONFLICT, "it already exists, but was expected to be new; choose another "
                                  "name, or replace it");
    if (update->expect_position != KVK_UNSET && update->expect_position != found->extent.position)
        return FAIL(KVK_CONFLICT,
                    "it is at position %" PRId64 ", not the expected %" PRId64 READ_AGAIN,
                    found->extent.position, update->expect_position);
    if (update->expect_revision != KVK_UNSET && update->expect_revision != found->header.revision)
        return FAIL(KVK_CONFLICT,
                    "it is at revision %" PRId64 ", not the expected %" PRId64 READ_AGAIN,
                    found->header.revision, update->expect_revision);
    return KVK_OK;
}

/* Loads the session that the update applies to, or describes the one that it creates. */
static kvk_status find_or_describe(txn *in, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    arena *memory = plan->memory;
    stored_session *found = &plan->session;
    bool replace = (update->flags & KVK_REPLACE) != 0;
    bool expects = update->expect_position != KVK_UNSET || update->expect_revision != KVK_UNSET;
    kvk_status status = name_find(in, update->session, &found->id);
    /* Replacing is how a damaged session gets computed again. */
    if (status != KVK_DAMAGED || !replace || expects)
        TRY(status);
    bool exists = found->id != 0 || status == KVK_DAMAGED;
    if (exists && (!replace || expects))
        TRY(replace ? header_load(in, found) : session_load_all(in, memory, found));
    TRY(expectations_check(update, exists, found));
    if (exists && !replace)
        return shape_compare(&found->shape, update->scope, update->model, update->layout);
    if (!update->layout)
        return KVK_NOT_FOUND;
    plan->approach = exists ? REPLACE : CREATE;
    *found = (stored_session){.extent = EXTENT_EMPTY};
    return shape_make(update->scope ? update->scope : "",
                      update->model ? update->model : &(kvk_model){.name = ""}, update->layout,
                      memory, &found->shape);
}

kvk_status start_named(txn *in, void *context, update_plan *plan)
{
    (void)context;
    kvk_status status = find_or_describe(in, plan);
    if (status == KVK_OK)
        status = continuity_check(in, plan);
    return status == KVK_NOT_FOUND ? fail_no_session(plan->update.session)
                                   : error_in_plan(status, plan);
}
