/* A save is an update that starts from the longest state that the store has of its prompt. */
#include "base/ranges.h"
#include "core/model.h"
#include "session/check/derived.h"
#include "session/reuse/agree.h"
#include "session/reuse/base.h"
#include "session/reuse/soundness.h"
#include "session/write/append.h"
#include "session/write/continuity.h"
#include "storage/index/lookup.h"

/* A search costs what the prompt is long, so a save of far fewer tokens does without. */
#define SEARCH_RATIO 64

typedef struct save {
    kvk_prompt prompt;
    kvk_base base;
    bool afresh;     /* an attempt has met damage, so this one takes nothing from the store */
    bool met_damage; /* among the sessions that the index offers */
    inspector inspector;
} save;

static bool is_own(const kvk_prompt *prompt, const match *found)
{
    return prompt->session && found->name && strcmp(prompt->session, found->name) == 0;
}

/* The base, if its session still has it. */
static kvk_status find_base(txn *in, const save *work, arena *memory, match *found)
{
    const kvk_prompt *prompt = &work->prompt;
    stored_session *session = &found->session;
    int64_t position = work->base.position;
    listing filed = {0};
    *found = (match){.session.id = work->base.opaque[BASE_ID]};
    if (position > 0)
        TRY(catalog_find(in, session->id, &filed));
    if (filed.id == 0)
        return KVK_OK;
    TRY(arena_text(memory, filed.name, strlen(filed.name), &found->name));
    TRY(error_in_session(session_load_all(in, memory, session), found->name));
    if ((uint64_t)session->header.epoch != work->base.opaque[BASE_EPOCH])
        return KVK_OK;
    TRY(error_in_session(
        shape_compare(&session->shape, prompt->scope, prompt->model, prompt->layout), found->name));
    /* A trim keeps the epoch, but only the trimmed conversation itself asked to lose its front. */
    if (!is_own(prompt, found) && !work->base.opaque[BASE_INEXACT] &&
        retention_exact_front(&session->extent) < position)
        return KVK_OK;
    if (position == session->extent.position ||
        position == retention_nearest_resume(&session->shape, &session->extent,
                                             &session->checkpoints, position + 1))
        found->position = position;
    return KVK_OK;
}

/* Whether the prompt may take another's rows in place of its own. */
static kvk_status check_shareable(txn *in, save *work, const match *base, const match *other)
{
    if (model_probe(work->prompt.model) && !model_probe(&other->session.shape.model))
        return FAIL(KVK_WRONG_MODEL, "it has no probe");
    int64_t checked = other->session.id == base->session.id ? base->position : 0;
    return inspect_candidate(in, &work->inspector, other, checked);
}

/* The longest sound prefix, up to `limit`, that is better than the base as it was found. */
static kvk_status find_longer(txn *in, save *work, int64_t limit, const match *base, arena *memory,
                              match *other)
{
    rejections passed = {0};
    for (;;) {
        TRY(match_any(in, &work->prompt, limit, &passed, memory, other));
        if (other->position <= base->position || other->position < work->base.position)
            other->position = 0;
        kvk_status status = other->position > 0 ? check_shareable(in, work, base, other) : KVK_OK;
        if (status == KVK_OK)
            break;
        TRY(match_reject(&passed, other, status, memory));
    }
    work->met_damage = rejections_have(&passed, KVK_DAMAGED);
    return KVK_OK;
}

static kvk_status fail_base_gone(const save *work, const char *cause)
{
    return FAIL(KVK_BASE_GONE,
                "cannot build on the %" PRId64 " tokens that were resumed from \"%.255s\" (%s); "
                "save all of the prompt, on a zeroed base",
                work->base.position, work->base.session, cause);
}

/* Rows that were computed on an inexact base belong on that base alone. */
static kvk_status find_contents(txn *in, save *work, update_plan *plan, match *found)
{
    const kvk_update *update = &plan->update;
    const kvk_prompt *prompt = &work->prompt;
    TRY(find_base(in, work, plan->memory, found));
    bool gone = found->position != work->base.position;
    /* Moving to another session's longer prefix would cost a conversation its checkpoints. */
    bool keeps_own = is_own(prompt, found) && found->session.checkpoints.count > 0;
    bool worth_it = !keeps_own && update->tokens * SEARCH_RATIO >= prompt->count;
    bool wary = work->afresh || (work->base.opaque[BASE_FLAGS] & BASE_WARY);
    if (!work->base.opaque[BASE_INEXACT] && !wary && (gone || worth_it)) {
        int64_t exact = update->inexact_from == KVK_UNSET ? prompt->count : update->inexact_from;
        match other;
        TRY(find_longer(in, work, min64(exact, prompt->count), found, plan->memory, &other));
        if (other.position > 0) {
            *found = other;
            plan->update.rewind_to = other.position;
        }
    }
    if (found->position < work->base.position)
        return fail_base_gone(work, "they are no longer stored");
    if (found->position == 0) {
        found->session = (stored_session){.extent = EXTENT_EMPTY};
        return shape_make(prompt->scope, prompt->model, prompt->layout, plan->memory,
                          &found->session.shape);
    }
    if (found->position < found->session.extent.position)
        plan->update.rewind_to = found->position;
    return KVK_OK;
}

/* Leaves out of the update what the contents have already. */
static void skip_known(const save *work, int64_t known, update_plan *plan)
{
    kvk_update *update = &plan->update;
    size_t spans = spans_before(work->prompt.spans, work->prompt.span_count, known);
    plan->skipped = known - work->base.position;
    update->tokens -= plan->skipped;
    update->ids = work->prompt.ids + known;
    update->span_count = work->prompt.span_count - spans;
    update->spans = update->span_count > 0 ? work->prompt.spans + spans : NULL;
    int64_t state =
        update->state_position == KVK_UNSET ? work->prompt.count : update->state_position;
    if (plan->skipped > 0 && state <= known) {
        update->state = NULL;
        update->state_position = KVK_UNSET;
    }
}

/* Whether a session holds tokens that the prompt does not begin with. */
static kvk_status would_lose_tokens(txn *in, const save *work, const stored_session *session,
                                    const update_plan *plan, bool *loses)
{
    int64_t agreed = min64(work->prompt.count, session->extent.position);
    *loses = false;
    if ((plan->update.flags & KVK_REPLACE) || work->afresh)
        return KVK_OK;
    TRY(agree_up_to(in, session, &work->prompt, &agreed));
    *loses = agreed < session->extent.position;
    return KVK_OK;
}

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

static kvk_status start_with_name(txn *in, const save *work, update_plan *plan)
{
    const kvk_prompt *prompt = &work->prompt;
    uint64_t id = 0;
    TRY(name_find(in, prompt->session, &id));
    if (id == 0) {
        plan->approach = CREATE;
        return expectations_check(&plan->update, false, &(stored_session){0});
    }
    const stored_session *target = &plan->session;
    plan->approach = id == target->id ? IN_PLACE : REFILL;
    if (plan->approach == REFILL) {
        TRY(load_former(in, work, id, plan));
        target = plan->former;
    }
    TRY(expectations_check(&plan->update, true, target));
    if (plan->approach == IN_PLACE && plan->update.rewind_to == KVK_UNSET)
        return KVK_OK;
    return would_lose_tokens(in, work, target, plan, &plan->backs_up);
}

/* A stateless client sends its whole conversation each turn, and should not leave a session
 * behind each time. */
static void start_without_name(const save *work, int64_t known, update_plan *plan)
{
    const kvk_update *update = &plan->update;
    const stored_session *session = &plan->session;
    bool own =
        (work->base.opaque[BASE_FLAGS] & BASE_SAVED) && work->base.opaque[BASE_ID] == session->id;
    bool evicts = update->window != KVK_NO_WINDOW || update->inexact_from != KVK_UNSET;
    bool plain = !evicts && !update->state && update->metadata_count == 0 &&
                 !(update->flags & (KVK_CHECKPOINT | KVK_PIN));
    plan->approach = CREATE;
    if (session->id != 0 && update->tokens == 0 && plain) {
        plan->approach = REUSE;
    } else if ((session->header.flags & SESSION_UNNAMED) && known == session->extent.position &&
               (own || !evicts)) {
        plan->approach = IN_PLACE;
        plan->checkpoints_first = !own;
    }
}

/* Of a session whose name or header is damaged, nothing can be kept. */
static kvk_status start_over_unreadable(update_plan *plan)
{
    const kvk_update *update = &plan->update;
    if (update->expect_position != KVK_UNSET || update->expect_revision != KVK_UNSET)
        return KVK_DAMAGED;
    plan->approach = CREATE;
    plan->former = NULL;
    plan->replaces = true;
    return expectations_check(update, true, &plan->session);
}

static kvk_status start_save(txn *in, void *context, update_plan *plan)
{
    save *work = context;
    match found;
    TRY(find_contents(in, work, plan, &found));
    plan->session = found.session;
    skip_known(work, found.position, plan);
    if (work->prompt.session) {
        kvk_status status = start_with_name(in, work, plan);
        if (status == KVK_DAMAGED && work->afresh)
            status = start_over_unreadable(plan);
        TRY(error_in_plan(status, plan));
    } else {
        start_without_name(work, found.position, plan);
    }
    /* Another conversation's sinks are no part of the prefix. */
    bool whole = retention_exact_front(&plan->session.extent) >= found.position;
    if (plan->approach != IN_PLACE && plan->update.sinks == KVK_UNSET && whole)
        plan->update.sinks = plan->former ? plan->former->extent.sinks : 0;
    return KVK_OK;
}

static kvk_status finish_save(txn *in, void *context, const update_plan *applied)
{
    save *work = context;
    bool needed =
        work->met_damage || work->afresh || (work->base.opaque[BASE_FLAGS] & BASE_MET_DAMAGE);
    return needed ? withdraw_damaged(in, &work->inspector, &work->prompt, applied->session.id)
                  : KVK_OK;
}

static kvk_status reindex_if_damaged(txn *in, void *context)
{
    (void)context;
    kvk_status status = derived_check(in);
    return status == KVK_DAMAGED ? derived_rebuild(in) : status;
}

/* A caller that has all the rows is never stopped by damage. One that has not is told to come again
 * with them. The index follows from the sessions, so making it anew changes nothing. */
static kvk_status save_past_damage(kvk_store *store, save *work, const kvk_update *update,
                                   kvk_change *change, kvk_base *base)
{
    const starter how = {start_save, work, finish_save};
    kvk_status status = append_run(store, update, 1, how, change, base);
    if (status != KVK_DAMAGED)
        return status;
    if (work->base.position > 0)
        return fail_base_gone(work, kvk_error());
    if (!(update->flags & KVK_DRY_RUN)) {
        TRY(txn_write(store, reindex_if_damaged, NULL));
        status = append_run(store, update, 1, how, change, base);
    }
    work->afresh = true;
    return status == KVK_DAMAGED ? append_run(store, update, 1, how, change, base) : status;
}

static kvk_status save_check(const save *work, const kvk_update *update)
{
    const kvk_prompt *prompt = &work->prompt;
    int64_t position = work->base.position;
    REQUIRE(prompt->layout);
    if (update->session || update->model || update->layout || update->scope || update->ids ||
        update->spans)
        return FAIL(KVK_INVALID, "a save takes its name, model, layout, scope, ids and spans from "
                                 "the prompt; leave them out of the update");
    if ((update->source && update->source->has_state) || update->history || update->checkpoints ||
        update->rewind_to != KVK_UNSET)
        return FAIL(KVK_INVALID,
                    "a save takes no source of state, history, copied checkpoints or rewind");
    if (!prompt->session &&
        ((update->flags & KVK_EXPECT_NEW) || update->expect_position != KVK_UNSET ||
         update->expect_revision != KVK_UNSET))
        return FAIL(KVK_INVALID, "a save with no name can expect nothing of a session");
    if (prompt->count == 0)
        return FAIL(KVK_INVALID, "the prompt is empty, so there is nothing to save");
    if (position < 0 || position > prompt->count || update->tokens != prompt->count - position)
        return FAIL(KVK_INVALID,
                    "the update has %" PRId64
                    " tokens, but must have all from the base, at %" PRId64
                    ", to the prompt's end, at %" PRId64,
                    update->tokens, position, prompt->count);
    if (span_around(prompt->spans, prompt->span_count, position))
        return FAIL(KVK_INVALID, "the base lies inside a span; save each span whole");
    return base_check(&work->base, prompt);
}

kvk_status kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                    const kvk_update *update, kvk_change *change)
{
    REQUIRE(store);
    REQUIRE(base);
    REQUIRE(update);
    save work = {.base = *base};
    kvk_update whole = kvk_update_init(NULL);
    TRY(prompt_take(prompt, &work.prompt));
    TRY(options_take(&whole, update, "kvk_update"));
    TRY(save_check(&work, &whole));
    whole.session = work.prompt.session;
    whole.layout = work.prompt.layout;
    whole.ids = work.prompt.ids + base->position;
    TRY(update_check(&whole));
    TRY(env_check_owner(store->env));
    work.inspector.finite_only = (base->opaque[BASE_FLAGS] & BASE_FINITE) != 0;
    bool untold = whole.inexact_from == KVK_UNSET, from_nothing = base->position == 0;
    if (untold && from_nothing)
        whole.inexact_from = continuity_lost_base(store->env, &work.prompt, false);
    kvk_status status = save_past_damage(store, &work, &whole, change, base);
    if (status == KVK_OK && !(whole.flags & KVK_DRY_RUN)) {
        base->opaque[BASE_FLAGS] |= work.base.opaque[BASE_FLAGS] & BASE_LASTING;
        base_sign(base, &work.prompt, whole.tokens * SEARCH_RATIO >= work.prompt.count);
        if (from_nothing)
            continuity_lost_base(store->env, &work.prompt, true);
    }
    if (status == KVK_BASE_GONE && untold && work.base.opaque[BASE_INEXACT])
        TRY(continuity_lose_base(store->env, &work.prompt, work.base.position,
                                 (int64_t)work.base.opaque[BASE_INEXACT] - 1));
    return status;
}
