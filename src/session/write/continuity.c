#include "session/write/continuity.h"

#include "base/ranges.h"
#include "core/model.h"

#define REMOVED INT64_C(-1)

static uint64_t name_hash(const char *session)
{
    return hash_bytes(session, strlen(session));
}

kvk_status continuity_check(txn *in, update_plan *plan)
{
    kvk_update *update = &plan->update;
    if ((update->flags & (KVK_EXPECT_NEW | KVK_REPLACE)) || update->expect_position != KVK_UNSET ||
        update->expect_revision != KVK_UNSET || update->rewind_to != KVK_UNSET)
        return KVK_OK;
    int64_t position = plan->session.extent.position;
    int64_t left = recall_get(&in->env->positions, name_hash(update->session));
    if (plan->approach == CREATE && (update->flags & KVK_CONTINUE) && left != REMOVED)
        return FAIL(KVK_CONFLICT,
                    "it was deleted or dropped, so these tokens would start it again; "
                    "store all its tokens, and expect position 0");
    /* What a group commit has changed so far is not noted yet. */
    if (position >= left || plan->session.header.revision > in->first_revision)
        return KVK_OK;
    if (update->tokens == 0)
        plan->leaves_gap = true;
    else if (update_has_ids(update))
        update_limit_exact(update, position);
    return KVK_OK;
}

kvk_status continuity_reserve(env *shared, const char *session)
{
    return session ? recall_reserve(&shared->positions, name_hash(session)) : KVK_OK;
}

void continuity_note(env *shared, const char *session, int64_t position)
{
    if (session)
        recall_set(&shared->positions, name_hash(session), position);
}

void continuity_forget(env *shared, const char *session)
{
    continuity_note(shared, session, REMOVED);
}

void continuity_move(env *shared, const char *from, const char *to)
{
    continuity_note(shared, to, max64(recall_get(&shared->positions, name_hash(from)), 0));
    continuity_forget(shared, from);
}

/* The next save may have more tokens, so a base is known by the longest power of two of its ids. */
static uint64_t prefix_hash(const kvk_prompt *prompt, int64_t count)
{
    const uint64_t parts[] = {model_identity(prompt->model, prompt->scope),
                              name_hash(prompt->session ? prompt->session : ""),
                              hash_bytes(prompt->ids, (size_t)count * sizeof *prompt->ids)};
    return hash_bytes(parts, sizeof parts);
}

kvk_status continuity_lose_base(env *shared, const kvk_prompt *prompt, int64_t position,
                                int64_t inexact_from)
{
    int64_t count = 1;
    while (count * 2 <= position)
        count *= 2;
    uint64_t hash = prefix_hash(prompt, count);
    TRY(recall_reserve(&shared->lost_bases, hash));
    recall_set(&shared->lost_bases, hash, inexact_from + 1);
    return KVK_OK;
}

int64_t continuity_lost_base(env *shared, const kvk_prompt *prompt, bool saved)
{
    int64_t earliest = KVK_UNSET;
    for (int64_t count = 1; count <= prompt->count && shared->lost_bases.count > 0; count *= 2) {
        uint64_t hash = prefix_hash(prompt, count);
        int64_t from = recall_get(&shared->lost_bases, hash) - 1;
        if (from != KVK_UNSET && (earliest == KVK_UNSET || from < earliest))
            earliest = from;
        /* With no name, that save may have been another request's. */
        if (saved && prompt->session)
            recall_forget(&shared->lost_bases, hash);
    }
    return earliest;
}
