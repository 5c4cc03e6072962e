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

static kvk_status back_up(txn *in, stored_session *session, arena *memory)
{
    stored_session copy;
    TRY(session_create(in, NULL, &copy));
    copy.header.max_checkpoints = session->header.max_checkpoints;
    if (!prefixes_offer_all(session)) {
        copy.header.displaced = session->header.displaced;
        session->header.displaced = copy.id;
    }
    TRY(session_fill(in, &copy, session, memory));
    TRY(prefixes_update(in, &copy, 0, true));
    return session_touch(in, &copy);
}

static kvk_status inherit(txn *in, stored_session *child, const stored_session *parent,
                          arena *memory)
{
    const kvk_field *fields = NULL;
    child->header.max_checkpoints = parent->header.max_checkpoints;
    TRY(metadata_load(in, parent, memory, &fields));
    return metadata_apply(in, child, fields, parent->header.metadata.count);
}

/* Makes the plan's session the one that is written, with the contents that it starts from. */
static kvk_status establish(txn *in, update_plan *applied)
{
    if (applied->backs_up)
        TRY(back_up(in, applied->former ? applied->former : &applied->session, applied->memory));
    if (applied->approach == IN_PLACE)
        return KVK_OK;
    stored_session written;
    if (applied->former) {
        written = *applied->former;
        TRY(session_empty(in, written.id));
    } else {
        if (applied->replaces)
            TRY(session_delete(in, applied->update.session));
        TRY(session_create(in, applied->update.session, &written));
    }
    TRY(session_fill(in, &written, &applied->session, applied->memory));
    if (applied->inherits)
        TRY(inherit(in, &written, &applied->session, applied->memory));
    applied->session = written;
    return KVK_OK;
}

static kvk_status lane_go_back(txn *in, const update_plan *applied, const session_lane *lane)
{
    const stored_session *session = &applied->session;
    int64_t position = applied->rewound.position;
    if (position == 0)
        return lane_clear(in, session->id, lane->number);
    if (applied->through.owner != 0 && lane_forgets(lane)) {
        stored_session then = session_at_checkpoint(session, &applied->through);
        TRY(lane_clear(in, session->id, lane->number));
        return lane_share(in, &then, lane, session->id);
    }
    return lane->part == KVK_PART_STATE
               ? KVK_OK
               : lane_cut(in, session->id, lane, position, session->extent.position);
}

static kvk_status go_back(txn *in, update_plan *applied)
{
    stored_session *session = &applied->session;
    for (size_t i = 0; i < session->shape.lane_count; i++)
        TRY(lane_go_back(in, applied, &session->shape.lanes[i]));
    TRY(spans_cut(in, session, applied->rewound.position, &applied->after));
    session->extent = applied->rewound;
    session->header.epoch = 0;
    session->header.flags &= ~(uint64_t)SESSION_WITHDRAWN;
    digest_rewind(session);
    return checkpoints_forget(in, session, &session->extent.kept);
}

/* A session resumes from its state, so if tokens come without one, its windows must stay too. */
static kvk_status keep_start(txn *in, update_plan *applied)
{
    stored_session *session = &applied->session;
    const extent *at = &session->extent;
    bool has_state = session->shape.state_count > 0;
    if (applied->update.tokens == 0 || at->position == 0 ||
        (has_state && at->state_position != at->position) ||
        checkpoint_at(&session->checkpoints, at->position))
        return KVK_OK;
    bool state_stays = has_state && !update_has_state(&applied->update);
    bool needed = state_stays
                      ? shape_slides(&session->shape)
                      : applied->checkpoints_first && (has_state || shape_slides(&session->shape));
    return needed ? checkpoint_take(in, session, session, NULL, applied->memory) : KVK_OK;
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

static kvk_status add_runs(txn *in, update_plan *applied)
{
    if (update_has_state(&applied->update))
        TRY(lane_clear(in, applied->session.id, LANE_STATE));
    for (size_t i = 0; i < applied->run_count && !applied->runs[i].checkpoint; i++) {
        row_run *added = &applied->runs[i];
        bool follows = i > 0 && added[-1].feed.lane == added->feed.lane;
        int64_t end = follows ? added[-1].origin + added[-1].rows.end : applied->rewound.position;
        TRY(add_run(in, &applied->session, added, end));
    }
    return KVK_OK;
}

static kvk_status evict_lane(txn *in, const update_plan *applied, const session_lane *lane)
{
    const stored_session *from = &applied->session;
    kvk_ranges held = retention_holds(&from->shape, &applied->rewound, lane);
    if (held.count == 0)
        return KVK_OK;
    kvk_ranges kept = retention_holds(&from->shape, &applied->after, lane);
    for (size_t i = 0; i < kept.count; i++) {
        kvk_ranges gone = ranges_within(&held, ranges_gap_before(&kept, i));
        for (size_t j = 0; j < gone.count; j++)
            TRY(lane_evict(in, from->id, lane, gone.at[j], &kept));
    }
    return KVK_OK;
}

static kvk_status evict(txn *in, update_plan *applied)
{
    stored_session *from = &applied->session;
    const kvk_ranges *kept = &applied->after.kept;
    for (size_t i = 0; i < from->shape.lane_count; i++)
        if (i != LANE_STATE)
            TRY(evict_lane(in, applied, &from->shape.lanes[i]));
    for (size_t i = 0; i < kept->count; i++)
        TRY(spans_evict(in, from, ranges_gap_before(kept, i), kept));
    if (from->header.spans.count > KVK_MAX_SPANS)
        return FAIL(KVK_LIMIT, "it would pass the limit of %d spans; trim it", KVK_MAX_SPANS);
    return KVK_OK;
}

static kvk_status copy_checkpoint(txn *in, update_plan *applied, const kvk_checkpoint *copied)
{
    uint64_t owner = 0;
    TRY(checkpoint_open(in, &applied->session, copied->position, copied->label, applied->memory,
                        &owner));
    for (size_t i = 0; i < applied->run_count; i++)
        if (applied->runs[i].checkpoint == copied)
            TRY(run_publish(in, &applied->runs[i], owner));
    return KVK_OK;
}

static kvk_status settle_checkpoints(txn *in, update_plan *applied)
{
    const kvk_update *update = &applied->update;
    stored_session *session = &applied->session;
    const checkpoint *unwanted = checkpoint_at(&session->checkpoints, update->drop_checkpoint);
    if (unwanted)
        TRY(checkpoint_drop(in, session, (size_t)(unwanted - session->checkpoints.at)));
    for (size_t i = 0; i < update->checkpoint_count; i++)
        TRY(copy_checkpoint(in, applied, &update->checkpoints[i]));
    if (update->flags & KVK_CHECKPOINT)
        TRY(checkpoint_take(in, session, session, update->checkpoint_label, applied->memory));
    if (update->max_checkpoints != KVK_UNSET)
        session->header.max_checkpoints = (uint64_t)update->max_checkpoints;
    TRY(checkpoints_forget(in, session, &session->extent.kept));
    TRY(checkpoints_thin(in, session));
    return checkpoints_put(in, session);
}

static kvk_status change_contents(txn *in, update_plan *applied)
{
    const kvk_update *update = &applied->update;
    stored_session *session = &applied->session;
    uint64_t checkpoints = session->header.checkpoints_seal;
    int64_t front = retention_exact_front(&session->extent);
    if (applied->rewound.position != session->extent.position || applied->through.owner != 0)
        TRY(go_back(in, applied));
    TRY(keep_start(in, applied));
    TRY(spans_add(in, session, update->spans, update->span_count));
    TRY(digest_advance(in, session, &applied->after, update));
    TRY(add_runs(in, applied));
    TRY(evict(in, applied));
    session->extent = applied->after;
    TRY(settle_checkpoints(in, applied));
    bool checkpoints_too =
        applied->approach != IN_PLACE || checkpoints != session->header.checkpoints_seal ||
        retention_exact_front(&session->extent) < front || session->header.epoch == 0;
    return prefixes_update(in, session, applied->rewound.position, checkpoints_too);
}

static kvk_status apply(txn *in, update_plan *applied)
{
    const kvk_update *update = &applied->update;
    stored_session *session = &applied->session;
    if (applied->approach == REUSE) {
        TRY(session_use(in, session));
        session->extent = applied->after;
        return KVK_OK;
    }
    header_fields before = session->header;
    bool changes = applied->approach != IN_PLACE || update->tokens > 0 ||
                   update_has_state(update) || !extents_equal(&session->extent, &applied->after);
    TRY(establish(in, applied));
    TRY(change_contents(in, applied));
    TRY(metadata_apply(in, session, update->metadata, update->metadata_count));
    session->header.flags |= update->flags & KVK_PIN ? SESSION_PINNED : 0U;
    session->header.flags &= ~(uint64_t)(update->flags & KVK_UNPIN ? SESSION_PINNED : 0U);
    if (changes || memcmp(&before, &session->header, sizeof before) != 0)
        TRY(session_touch(in, session));
    applied->change.revision = session->header.revision;
    return bookkeeping_settle(in);
}

kvk_status plan_apply(txn *in, update_plan *applied)
{
    return error_in_plan(apply(in, applied), applied);
}
