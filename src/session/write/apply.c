/* Carrying out a plan. Between the steps, the session's extent describes what is stored. */
#include "session/write/plan.h"

#include "base/ranges.h"
#include "session/check/bookkeeping.h"
#include "session/checkpoint.h"
#include "session/digest.h"
#include "session/lifetime.h"
#include "session/prefixes.h"
#include "storage/blocks/lane.h"
#include "storage/blocks/tail.h"
#include "storage/index/metadata.h"
#include "storage/index/spans.h"

/* Makes the plan's session the one that is written, with the contents that it starts from. */
static kvk_status establish(txn *in, update_plan *plan)
{
    if (plan->approach == IN_PLACE)
        return KVK_OK;
    stored_session written;
    if (plan->approach == REPLACE) {
        TRY(session_replace(in, plan->update.session, &written));
    } else if (plan->approach == REFILL) {
        written = *plan->former;
        TRY(session_empty(in, written.id));
    } else {
        TRY(session_create(in, plan->update.session, &written));
    }
    TRY(session_fill(in, &written, &plan->session, plan->memory));
    plan->session = written;
    return KVK_OK;
}

static kvk_status lane_go_back(txn *in, const update_plan *plan, const session_lane *lane)
{
    const stored_session *session = &plan->session;
    int64_t position = plan->rewound.position;
    if (position == 0)
        return lane_clear(in, session->id, lane->number);
    if (plan->through.owner != 0 && lane_forgets(lane)) {
        stored_session then = session_at_checkpoint(session, &plan->through);
        TRY(lane_clear(in, session->id, lane->number));
        return lane_share(in, &then, lane, session->id);
    }
    return lane->part == KVK_PART_STATE
               ? KVK_OK
               : lane_cut(in, session->id, lane, position, session->extent.position);
}

static kvk_status go_back(txn *in, update_plan *plan)
{
    stored_session *session = &plan->session;
    for (size_t i = 0; i < session->shape.lane_count; i++)
        TRY(lane_go_back(in, plan, &session->shape.lanes[i]));
    TRY(spans_cut(in, session, plan->rewound.position, &plan->after));
    session->extent = plan->rewound;
    session->header.epoch = 0;
    session->header.flags &= ~(uint64_t)SESSION_WITHDRAWN;
    digest_rewind(session);
    return checkpoints_forget(in, session, &session->extent.kept);
}

kvk_status plan_checkpoint_start(txn *in, update_plan *plan)
{
    stored_session *session = &plan->session;
    const extent *at = &session->extent;
    if (plan->update.tokens == 0 || at->position == 0 ||
        (session->shape.state_count > 0 && at->state_position != at->position) ||
        checkpoint_at(&session->checkpoints, at->position))
        return KVK_OK;
    return checkpoint_take(in, session, session, NULL, plan->memory);
}

/* `end` is where the lane's rows have ended so far. */
static kvk_status add_run(txn *in, const stored_session *to, row_run *added, int64_t end)
{
    const session_lane *lane = added->feed.lane;
    bool staged = added->first_block != 0;
    bool bulk = staged || added->bulk;
    if (bulk || added->origin + added->rows.begin != end)
        TRY(tail_close(in, to->id, lane->number, end));
    if (!bulk)
        return tail_append(in, to, added);
    if (!staged)
        TRY(run_write(in, added));
    return run_publish(in, added, to->id);
}

static kvk_status add_runs(txn *in, update_plan *plan)
{
    if (update_has_state(&plan->update))
        TRY(lane_clear(in, plan->session.id, LANE_STATE));
    for (size_t i = 0; i < plan->run_count && !plan->runs[i].checkpoint; i++) {
        row_run *added = &plan->runs[i];
        bool follows = i > 0 && added[-1].feed.lane == added->feed.lane;
        int64_t end = follows ? added[-1].origin + added[-1].rows.end : plan->rewound.position;
        TRY(add_run(in, &plan->session, added, end));
    }
    return KVK_OK;
}

static kvk_status evict_lane(txn *in, const update_plan *plan, const session_lane *lane)
{
    const stored_session *from = &plan->session;
    kvk_ranges held = retention_holds(&from->shape, &plan->rewound, lane);
    if (held.count == 0)
        return KVK_OK;
    kvk_ranges kept = retention_holds(&from->shape, &plan->after, lane);
    for (size_t i = 0; i < kept.count; i++) {
        kvk_ranges gone = ranges_within(&held, ranges_gap_before(&kept, i));
        for (size_t j = 0; j < gone.count; j++)
            TRY(lane_evict(in, from->id, lane, gone.at[j], &kept));
    }
    return KVK_OK;
}

static kvk_status evict(txn *in, update_plan *plan)
{
    stored_session *from = &plan->session;
    const kvk_ranges *kept = &plan->after.kept;
    for (size_t i = 0; i < from->shape.lane_count; i++)
        if (i != LANE_STATE)
            TRY(evict_lane(in, plan, &from->shape.lanes[i]));
    for (size_t i = 0; i < kept->count; i++)
        TRY(spans_evict(in, from, ranges_gap_before(kept, i), kept));
    if (from->header.spans.count > KVK_MAX_SPANS)
        return FAIL(KVK_LIMIT, "it would pass the limit of %d spans; trim it", KVK_MAX_SPANS);
    return KVK_OK;
}

static kvk_status copy_checkpoint(txn *in, update_plan *plan, const kvk_checkpoint *copied)
{
    uint64_t owner = 0;
    TRY(checkpoint_open(in, &plan->session, copied->position, copied->label, plan->memory, &owner));
    for (size_t i = 0; i < plan->run_count; i++)
        if (plan->runs[i].checkpoint == copied)
            TRY(run_publish(in, &plan->runs[i], owner));
    return KVK_OK;
}

static kvk_status settle_checkpoints(txn *in, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    stored_session *session = &plan->session;
    const checkpoint *unwanted = checkpoint_at(&session->checkpoints, update->drop_checkpoint);
    if (unwanted)
        TRY(checkpoint_drop(in, session, (size_t)(unwanted - session->checkpoints.at)));
    for (size_t i = 0; i < update->checkpoint_count; i++)
        TRY(copy_checkpoint(in, plan, &update->checkpoints[i]));
    if (update->flags & KVK_CHECKPOINT)
        TRY(checkpoint_take(in, session, session, update->checkpoint_label, plan->memory));
    if (update->max_checkpoints != KVK_UNSET)
        session->header.max_checkpoints = (uint64_t)update->max_checkpoints;
    TRY(checkpoints_forget(in, session, &session->extent.kept));
    TRY(checkpoints_thin(in, session));
    return checkpoints_put(in, session);
}

static kvk_status change_contents(txn *in, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    stored_session *session = &plan->session;
    uint64_t checkpoints = session->header.checkpoints_seal;
    int64_t front = retention_exact_front(&session->extent);
    if (plan->rewound.position != session->extent.position || plan->through.owner != 0)
        TRY(go_back(in, plan));
    assert(session->extent.position + update->tokens == plan->after.position);
    /* A session resumes from its state, so if tokens come without one, its windows must stay too.
     */
    if (session->shape.state_count > 0 && !update_has_state(update) &&
        shape_slides(&session->shape))
        TRY(plan_checkpoint_start(in, plan));
    TRY(spans_add(in, session, update->spans, update->span_count));
    TRY(digest_advance(in, session, &plan->after, update));
    TRY(add_runs(in, plan));
    TRY(evict(in, plan));
    session->extent = plan->after;
    TRY(settle_checkpoints(in, plan));
    bool checkpoints_too =
        plan->approach != IN_PLACE || checkpoints != session->header.checkpoints_seal ||
        retention_exact_front(&session->extent) < front || session->header.epoch == 0;
    return prefixes_update(in, session, plan->rewound.position, checkpoints_too);
}

static kvk_status apply(txn *in, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    stored_session *session = &plan->session;
    if (plan->approach == REUSE) {
        if (use_covers(session, plan->after.position))
            TRY(session_use(in, session));
        session->extent = plan->after;
        return KVK_OK;
    }
    header_fields before = session->header;
    bool changes = plan->approach != IN_PLACE || update->tokens > 0 || update_has_state(update) ||
                   !extents_equal(&session->extent, &plan->after);
    TRY(establish(in, plan));
    TRY(change_contents(in, plan));
    TRY(metadata_apply(in, session, update->metadata, update->metadata_count));
    session->header.flags |= update->flags & KVK_PIN ? SESSION_PINNED : 0U;
    session->header.flags &= ~(uint64_t)(update->flags & KVK_UNPIN ? SESSION_PINNED : 0U);
    if (changes || memcmp(&before, &session->header, sizeof before) != 0)
        TRY(session_touch(in, session));
    plan->change.revision = session->header.revision;
    return bookkeeping_settle(in);
}

kvk_status plan_apply(txn *in, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    in->adds |= plan->approach != IN_PLACE || update->tokens > 0 || plan->run_count > 0 ||
                update->metadata_count > 0 || (update->flags & KVK_CHECKPOINT);
    in->lengthens |= plan->approach != IN_PLACE || update->metadata_count > 0 ||
                     plan->change.evicted_count < update->tokens;
    return error_in_plan(apply(in, plan), plan);
}
