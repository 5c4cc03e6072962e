/* The stored prefix that a save builds on. */
#include "session/reuse/save.h"

#include "base/ranges.h"
#include "core/model.h"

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
    *found = (match){.session.id = work->base.opaque[BASE_ID]};
    if (position > 0)
        TRY(match_name(in, memory, found));
    if (!found->name)
        return KVK_OK;
    TRY(error_in_session(session_load_all(in, memory, session), found->name));
    if ((uint64_t)session->header.epoch != work->base.opaque[BASE_EPOCH])
        return KVK_OK;
    bool is_public =
        prompt->public_session &&
        strncmp(prompt->public_session, work->base.session, sizeof work->base.session) == 0 &&
        match_is_public(found, prompt);
    TRY(error_in_session(shape_compare(&session->shape, is_public ? NULL : prompt->scope,
                                       prompt->model, prompt->layout),
                         found->name));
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
    /* A probe vouches for all of a session's rows, so checked and unchecked ones never mix. */
    if (!model_probe(work->prompt.model) != !model_probe(&other->session.shape.model))
        return FAIL(KVK_WRONG_MODEL, "only one of the two has a probe");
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

kvk_status save_fail_base_gone(const save *work, const char *cause)
{
    return FAIL(KVK_BASE_GONE,
                "cannot build on the %" PRId64 " tokens that were resumed from \"%.255s\" (%s); "
                "save all of the prompt, on a zeroed base",
                work->base.position, work->base.session, cause);
}

static bool should_search(const save *work, const match *base)
{
    /* Rows that were computed on an inexact base belong on that base alone. */
    if (work->afresh || (work->rows.flags & KVK_OWN_ROWS) || work->base.opaque[BASE_INEXACT] ||
        (work->base.opaque[BASE_FLAGS] & BASE_WARY))
        return false;
    if (base->position != work->base.position)
        return true;
    /* Moving to another session's longer prefix would cost a conversation its checkpoints. */
    return save_is_large(work) &&
           !(is_own(&work->prompt, base) && base->session.checkpoints.count > 0);
}

kvk_status save_find_prefix(txn *in, save *work, arena *memory, match *prefix)
{
    const kvk_prompt *prompt = &work->prompt;
    int64_t exact = work->rows.inexact_from == KVK_UNSET ? prompt->count : work->rows.inexact_from;
    match longer = {0};
    TRY(find_base(in, work, memory, prefix));
    if (should_search(work, prefix))
        TRY(find_longer(in, work, min64(exact, prompt->count), prefix, memory, &longer));
    if (longer.position > 0)
        *prefix = longer;
    if (prefix->position < work->base.position)
        return save_fail_base_gone(work, "they are no longer stored");
    if (prefix->position > 0)
        return KVK_OK;
    prefix->session = (stored_session){.extent = EXTENT_EMPTY};
    return shape_make(prompt->scope, prompt->model, prompt->layout, memory, &prefix->session.shape);
}
