/* A group commit. */
#include "session/write/append.h"

#include "session/space/budget.h"
#include "session/write/continuity.h"
#include "storage/blocks/stage.h"

typedef struct group {
    const kvk_update *const *updates;
    size_t count;
    arena memory;
    drop_log drops;
    int64_t *positions; /* that each update reached */
} group;

static kvk_status apply_one(txn *in, const kvk_update *update, arena *memory, uint64_t *written,
                            int64_t *position)
{
    update_plan plan;
    TRY(plan_make(in, update, (operation){.start = start_named}, memory, &plan));
    /* The rest of a group would take the session for one that this process has just left. */
    if (plan.leaves_gap)
        return FAIL(KVK_CONFLICT, "an update of \"%s\" must be applied alone", update->session);
    TRY(plan_apply(in, &plan));
    *written = plan.session.id;
    *position = plan.change.position;
    return KVK_OK;
}

static kvk_status apply_group(txn *in, void *context)
{
    group *work = context;
    const totals before = in->totals;
    uint64_t *written = NULL;
    work->drops = (drop_log){0};
    ALLOC(&work->memory, written, work->count);
    ALLOC(&work->memory, work->positions, work->count);
    TRY(uses_flush(in));
    for (size_t i = 0; i < work->count; i++) {
        arena memory = {0};
        kvk_status status =
            apply_one(in, work->updates[i], &memory, &written[i], &work->positions[i]);
        arena_free(&memory);
        TRY(status);
    }
    eviction others = {
        .kept = {written, work->count}, .memory = &work->memory, .log = &work->drops};
    return budget_applies(in, &before) ? budget_make_room(in, &others, &(demand){0}) : KVK_OK;
}

kvk_status append_in_order(const kvk_store *store, const kvk_update *const *updates, size_t count,
                           const kvk_drops *drops)
{
    group work = {updates, .count = count};
    stage_reclaim(store);
    kvk_status status = txn_write(store, apply_group, &work);
    for (size_t i = 0; status == KVK_OK && i < count; i++)
        continuity_note(store->env, updates[i]->session, work.positions[i]);
    if (status == KVK_OK)
        drops_report(&work.drops, drops);
    arena_free(&work.memory);
    return status;
}
