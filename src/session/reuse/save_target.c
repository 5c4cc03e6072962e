/* The session that a save writes, and what becomes of the tokens that it held. */
#include "session/reuse/save.h"

#include "base/ranges.h"
#include "session/lifetime.h"
#include "session/prefixes.h"
#include "session/reuse/agree.h"
#include "storage/index/links.h"
#include "storage/index/metadata.h"

/* Loads the session that is to give up its contents. */
static kvk_status load_former(txn *in, const save *work, uint64_t id, update_plan *plan)
{
    const kvk_prompt *prompt = &work->prompt;
    ALLOC(plan->memory, plan->former, 1);
    plan->former->id = id;
    TRY(header_load(in, plan->former));
    kvk_status status = session_load(in, plan->memory, plan->former);
    if (status != KVK_OK)
        return status == KVK_DAMAGED && work->afresh ? KVK_OK : status;
    bool may_differ = (plan->update.flags & KVK_REPLACE) != 0;
    TRY(shape_compare(&plan->former->shape, prompt->scope, may_differ ? NULL : prompt->model,
                      may_differ ? NULL : prompt->layout));
    return work->afresh ? KVK_OK : checkpoints_load(in, plan->memory, plan->former);
}

static kvk_status choose_named(txn *in, save *work, update_plan *plan)
{
    uint64_t id = 0;
    TRY(name_find(in, work->prompt.session, &id));
    plan->approach = id == 0                                     ? CREATE
                     : id == plan->session.id && !plan->original ? IN_PLACE
                                                                 : REFILL;
    if (plan->approach == CREATE)
        return expectations_check(&plan->update, false, &(stored_session){0});
    if (plan->approach == REFILL)
        TRY(load_former(in, work, id, plan));
    const stored_session *target = plan->former ? plan->former : &plan->session;
    TRY(expectations_check(&plan->update, true, target));
    bool continues = plan->approach == IN_PLACE && plan->update.rewind_to == KVK_UNSET;
    if (continues || (plan->update.flags & KVK_REPLACE) || work->afresh)
        return KVK_OK;
    int64_t agreed = min64(work->prompt.count, target->extent.position);
    TRY(agree_up_to(in, target, &work->prompt, &agreed));
    work->keeps_former = agreed < target->extent.position;
    return KVK_OK;
}

/* Of a session whose name or header is damaged, nothing can be kept. */
static kvk_status replace_unreadable(update_plan *plan)
{
    const kvk_update *update = &plan->update;
    if (update->expect_position != KVK_UNSET || update->expect_revision != KVK_UNSET)
        return KVK_DAMAGED;
    plan->approach = REPLACE;
    plan->former = NULL;
    return expectations_check(update, true, &plan->session);
}

/* Whether the plan starts from just what this request's previous save left. */
static bool is_own(const save *work, int64_t known, const stored_session *session)
{
    const kvk_base *base = &work->base;
    return (base->opaque[BASE_FLAGS] & BASE_SAVED) && base->opaque[BASE_ID] == session->id &&
           base->opaque[BASE_EPOCH] == (uint64_t)session->header.epoch && known == base->position &&
           known == session->extent.position;
}

/* A request that continues a conversation takes over its metadata by setting every key anew. One
 * that only repeats a prompt may be anybody's, and must bring the same. */
static kvk_status may_take_metadata(txn *in, const save *work, const stored_session *of,
                                    arena *memory, bool *may)
{
    const kvk_update *update = &work->rows;
    metadata_effect effect;
    kvk_status status =
        metadata_foresee(in, of, update->metadata, update->metadata_count, memory, &effect);
    *may = status == KVK_OK && !effect.keeps_some &&
           (work->prompt.count > of->extent.position || !effect.changes);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

/* Whether a save with no name may write to the session that it starts from, metadata apart. */
static kvk_status may_continue(txn *in, const update_plan *plan, int64_t known, bool own, bool *may)
{
    const kvk_update *update = &plan->update;
    const stored_session *session = &plan->session;
    bool evicts = update->window != KVK_NO_WINDOW || update->inexact_from != KVK_UNSET;
    bool grows_pinned = (session->header.flags & SESSION_PINNED) && update->tokens > 0 &&
                        !(own && (update->flags & (KVK_PIN | KVK_UNPIN)));
    *may = (session->header.flags & SESSION_UNNAMED) && known == session->extent.position &&
           (own || !evicts) && !grows_pinned;
    /* A displaced session is deleted with its conversation, which this request is no part of. */
    bool displaced = false;
    if (*may && !own)
        TRY(link_is_displaced(in, session->id, &displaced));
    *may &= !displaced;
    return KVK_OK;
}

/* A stateless client sends its whole conversation each turn, and should not leave a session
 * behind each time. */
static kvk_status choose_unnamed(txn *in, save *work, int64_t known, update_plan *plan)
{
    kvk_update *update = &plan->update;
    const stored_session *session = &plan->session;
    bool own = is_own(work, known, session);
    bool plain = update->window == KVK_NO_WINDOW && update->inexact_from == KVK_UNSET &&
                 !update_has_state(update) && update->metadata_count == 0 &&
                 !(update->flags & (KVK_CHECKPOINT | KVK_PIN));
    if (session->id != 0 && update->tokens == 0 && plain && session->header.metadata.count == 0) {
        plan->approach = REUSE;
        return KVK_OK;
    }
    bool in_place = false;
    TRY(may_continue(in, plan, known, own, &in_place));
    work->keeps_former = in_place && !own;
    if (work->keeps_former)
        TRY(may_take_metadata(in, work, session, plan->memory, &in_place));
    plan->approach = in_place ? IN_PLACE : CREATE;
    /* If both requests took the session for their own, each would get the other's later metadata.
     */
    work->only_visits =
        in_place && !own && update->tokens == 0 && session->header.metadata.count == 0;
    if (own && !in_place && update->sinks == KVK_UNSET)
        update->sinks = session->extent.sinks;
    return KVK_OK;
}

kvk_status save_choose_target(txn *in, save *work, int64_t known, update_plan *plan)
{
    work->keeps_former = false;
    work->only_visits = false;
    plan->approach = CREATE;
    if (!work->prompt.session)
        return plan->original ? KVK_OK : choose_unnamed(in, work, known, plan);
    kvk_status status = choose_named(in, work, plan);
    return error_in_plan(status == KVK_DAMAGED && work->afresh ? replace_unreadable(plan) : status,
                         plan);
}

/* Makes an unnamed session of what this one holds. */
static kvk_status duplicate(txn *in, const stored_session *session, uint64_t displaced,
                            arena *memory, stored_session *copy)
{
    TRY(session_create(in, NULL, copy));
    copy->header.max_checkpoints = session->header.max_checkpoints;
    copy->header.displaced = displaced;
    TRY(session_fill(in, copy, session, memory));
    TRY(prefixes_update(in, copy, 0, true));
    return session_touch(in, copy);
}

static kvk_status back_up(txn *in, stored_session *session, arena *memory)
{
    bool indexed = prefixes_reach(session) == session->extent.position;
    stored_session copy;
    TRY(duplicate(in, session, indexed ? 0 : session->header.displaced, memory, &copy));
    if (!indexed)
        session->header.displaced = copy.id;
    return link_add(in, session->id, copy.id);
}

/* An engine may save several times in one request, and give the metadata only with the last. So a
 * request that cannot take over a session's metadata yet continues a copy, which remembers it. */
static kvk_status continue_a_copy(txn *in, update_plan *plan)
{
    stored_session copy;
    TRY(duplicate(in, &plan->session, plan->session.id, plan->memory, &copy));
    plan->session = copy;
    plan->approach = IN_PLACE;
    in->adds = true;
    return KVK_OK;
}

/* Deletes the session that the request's own is a copy of, if it can take over the metadata now
 * and nobody has changed that session since. */
static kvk_status take_over_original(txn *in, const save *work, update_plan *plan)
{
    header_fields *own = &plan->session.header;
    stored_session original = {.id = own->displaced};
    listing filed = {0};
    bool may = false;
    if (original.id != 0 && plan->update.metadata_count > 0)
        TRY(session_find_unclaimed(in, &original, &filed));
    if (filed.id != 0 && original.header.revision < own->epoch)
        TRY(may_take_metadata(in, work, &original, plan->memory, &may));
    return may ? session_delete(in, filed.name) : KVK_OK;
}

kvk_status save_keep_former(txn *in, const save *work, update_plan *plan)
{
    const session_shape *shape = &plan->session.shape;
    if (work->prompt.session)
        return work->keeps_former
                   ? back_up(in, plan->former ? plan->former : &plan->session, plan->memory)
                   : KVK_OK;
    if (!work->keeps_former)
        return plan->approach == IN_PLACE ? take_over_original(in, work, plan) : KVK_OK;
    if (plan->approach == CREATE)
        TRY(continue_a_copy(in, plan));
    else if (plan->update.tokens > 0)
        plan->session.header.displaced = 0;
    /* An unnamed session only grows, so it loses no more than its windows and its state. */
    bool moves_on = shape->state_count > 0 ? update_has_state(&plan->update) : shape_slides(shape);
    return moves_on ? plan_checkpoint_start(in, plan) : KVK_OK;
}
