/* A save. kvk_save() runs the path of an append (write/append.c) with a start of its own:
 *
 * 1. save_prefix.c finds the longest sound prefix of the prompt in the store: the base, or better.
 * 2. update_after() leaves the tokens of that prefix out of the update.
 * 3. save_target.c chooses the session to write, and keeps what that held if the prompt diverges.
 *    A public session is never chosen: it only lends its blocks.
 * 4. Once the plan is applied, save_kind.c notes what the eviction policy needs, and soundness.c
 *    withdraws any damaged sessions that were met. */
#include "session/reuse/save.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "session/check/derived.h"
#include "session/write/append.h"
#include "session/write/continuity.h"

/* What is left to do on top of a prefix. */
static kvk_update update_after(save *work, const match *prefix)
{
    const kvk_prompt *prompt = &work->prompt;
    int64_t known = prefix->position;
    size_t spans = spans_before(prompt->spans, prompt->span_count, known);
    kvk_update rest = work->rows;
    rest.tokens = prompt->count - known;
    rest.ids = prompt->ids + known;
    rest.span_count = prompt->span_count - spans;
    rest.spans = rest.span_count > 0 ? prompt->spans + spans : NULL;
    /* Rewinding to a session's end gives the state that was taken there, if that is a checkpoint's.
     */
    bool elsewhere =
        prefix->session.id != work->base.opaque[BASE_ID] || known != work->base.position;
    if (known < prefix->session.extent.position || (known > 0 && elsewhere))
        rest.rewind_to = known;
    int64_t state_at = rest.state_position == KVK_UNSET ? prompt->count : rest.state_position;
    if (known > work->base.position && state_at <= known) {
        rest.state = NULL;
        if (rest.source) {
            work->stateless = *rest.source;
            work->stateless.has_state = false;
            rest.source = &work->stateless;
        }
        rest.state_position = KVK_UNSET;
    }
    return rest;
}

/* A state or a window belongs to the prompt's end, and a name or a pin stands for all of it. */
static bool can_shorten(const save *work, const session_shape *shape)
{
    const kvk_update *rows = &work->rows;
    bool whole = shape->state_count == 0 && rows->window == KVK_NO_WINDOW &&
                 !((rows->source || rows->pages) && shape_slides(shape));
    for (size_t i = 0; rows->inputs && i < rows->input_count; i++)
        whole &= rows->inputs[i].rows == 0 || rows->inputs[i].rows == rows->tokens;
    return whole && !work->prompt.session && !(rows->flags & KVK_PIN);
}

static kvk_status shorten_save(void *context, int64_t tokens)
{
    save *work = context;
    kvk_prompt *prompt = &work->prompt;
    kvk_input *inputs = NULL;
    size_t count = work->rows.inputs ? work->rows.input_count : 0;
    ALLOC(&work->memory, inputs, count);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = work->rows.inputs[i];
        inputs[i].rows = 0;
    }
    work->rows.inputs = count > 0 ? inputs : NULL;
    prompt->count = outside_spans(prompt, prompt->count - tokens);
    prompt->span_count = spans_before(prompt->spans, prompt->span_count, prompt->count);
    work->rows.tokens = prompt->count - work->base.position;
    if (work->rows.inexact_from >= prompt->count)
        work->rows.inexact_from = KVK_UNSET;
    return KVK_OK;
}

static kvk_status start_save(txn *in, void *context, update_plan *plan)
{
    save *work = context;
    match prefix;
    TRY(save_find_prefix(in, work, plan->memory, &prefix));
    assert(work->base.position <= prefix.position && prefix.position <= work->prompt.count);
    plan->session = prefix.session;
    if (match_is_public(&prefix, &work->prompt)) {
        const session_shape *shape = &prefix.session.shape;
        plan->original = prefix.session.id;
        TRY(shape_make(work->prompt.scope, &shape->model, &shape->layout, plan->memory,
                       &plan->session.shape));
    }
    plan->update = update_after(work, &prefix);
    plan->skipped = prefix.position - work->base.position;
    TRY(save_choose_target(in, work, prefix.position, plan));
    save_find_kind(in, work, plan, prefix.position);
    plan->yielding = can_shorten(work, &plan->session.shape) ? &work->kind : NULL;
    plan->shorten = shorten_save;
    if (work->base.opaque[BASE_INEXACT] || (work->base.opaque[BASE_FLAGS] & BASE_WARY))
        plan->update.flags |= KVK_OWN_ROWS;
    /* Another conversation's sinks are no part of the prefix. */
    bool whole = retention_exact_front(&plan->session.extent) >= prefix.position;
    if (plan->approach != IN_PLACE && plan->update.sinks == KVK_UNSET && whole)
        plan->update.sinks = plan->former ? plan->former->extent.sinks : 0;
    return KVK_OK;
}

static kvk_status apply_save(txn *in, void *context, update_plan *plan)
{
    save *work = context;
    in->adds |= work->keeps_former;
    TRY(error_in_plan(save_keep_former(in, work, plan), plan));
    TRY(plan_apply(in, plan));
    TRY(save_note_kind(in, work, plan));
    in->totals.counters.damage += work->met_damage || work->afresh;
    if (work->met_damage || work->afresh || (work->base.opaque[BASE_FLAGS] & BASE_MET_DAMAGE))
        return withdraw_damaged(in, &work->inspector, &work->prompt, plan->session.id,
                                &work->damage_may_follow);
    return KVK_OK;
}

static kvk_status reindex_if_damaged(txn *in, void *context)
{
    (void)context;
    kvk_status status = derived_check(in);
    return status == KVK_DAMAGED ? derived_rebuild(in) : status;
}

/* A caller that has all the rows is never stopped by damage. One that has not is told to come again
 * with them. The index follows from the sessions, so making it anew changes nothing. */
static kvk_status save_past_damage(kvk_store *store, save *work, kvk_change *change, kvk_base *base)
{
    const operation how = {start_save, work, apply_save};
    const kvk_update *update = &work->rows;
    kvk_status status = append_run(store, update, 1, how, change, base);
    if (status != KVK_DAMAGED)
        return status;
    if (work->base.position > 0)
        return save_fail_base_gone(work, kvk_error());
    if (!(update->flags & KVK_DRY_RUN)) {
        TRY(txn_write(store, reindex_if_damaged, NULL));
        status = append_run(store, update, 1, how, change, base);
    }
    work->afresh = true;
    return status == KVK_DAMAGED ? append_run(store, update, 1, how, change, base) : status;
}

static kvk_status save_check(const save *work)
{
    const kvk_update *update = &work->rows;
    const kvk_prompt *prompt = &work->prompt;
    int64_t position = work->base.position;
    REQUIRE(prompt->layout);
    if (update->session || update->model || update->layout || update->scope || update->ids ||
        update->spans)
        return FAIL(KVK_INVALID, "a save takes its name, model, layout, scope, ids and spans from "
                                 "the prompt; leave them out of the update");
    if (update->history || update->checkpoints || update->rewind_to != KVK_UNSET)
        return FAIL(KVK_INVALID, "a save takes no history, copied checkpoints or rewind");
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
    if (outside_spans(prompt, position) < position)
        return FAIL(KVK_INVALID, "the base lies inside a span; save each span whole");
    return base_check(&work->base, prompt);
}

/* Rows that were computed on a lost base are as inexact as that was. */
static kvk_status save_and_remember(kvk_store *store, save *work, kvk_change *change,
                                    kvk_base *base)
{
    const kvk_base *given = &work->base;
    int64_t told = work->rows.inexact_from, inexact = (int64_t)given->opaque[BASE_INEXACT] - 1;
    if (given->position == 0)
        update_limit_exact(&work->rows, continuity_lost_base(store->env, &work->prompt, false));
    kvk_status status = save_past_damage(store, work, change, base);
    if (status == KVK_BASE_GONE && inexact >= 0 && (told == KVK_UNSET || told > inexact))
        TRY(continuity_lose_base(store->env, &work->prompt, given->position, inexact));
    if (status != KVK_OK || (work->rows.flags & KVK_DRY_RUN))
        return status;
    if (change)
        change->unsaved_count = work->whole_count - work->prompt.count;
    if (given->position == 0)
        continuity_lost_base(store->env, &work->prompt, true);
    if (work->only_visits)
        base->opaque[BASE_FLAGS] &= ~(uint64_t)BASE_SAVED;
    base->opaque[BASE_FLAGS] |= given->opaque[BASE_FLAGS] & BASE_LASTING;
    if (work->damage_may_follow)
        base->opaque[BASE_FLAGS] |= given->opaque[BASE_FLAGS] & BASE_MET_DAMAGE;
    base_sign(base, &work->prompt, save_is_large(work));
    return KVK_OK;
}

kvk_status kvk_save(kvk_store *store, const kvk_prompt *prompt, kvk_base *base,
                    const kvk_update *update, kvk_change *change)
{
    REQUIRE(store);
    REQUIRE(base);
    REQUIRE(update);
    save work = {.base = *base, .rows = kvk_update_init(NULL)};
    work.inspector.finite_only = (base->opaque[BASE_FLAGS] & BASE_FINITE) != 0;
    TRY(prompt_take(prompt, &work.prompt));
    TRY(options_take(&work.rows, update, "kvk_update"));
    TRY(save_check(&work));
    work.whole_count = work.prompt.count;
    work.rows.session = work.prompt.session;
    work.rows.layout = work.prompt.layout;
    work.rows.ids = work.prompt.ids + base->position;
    TRY(update_check(&work.rows));
    TRY(env_check_owner(store->env));
    kvk_status status = save_and_remember(store, &work, change, base);
    arena_free(&work.memory);
    return status;
}
