/* What kind of prompt a save stores (core/outlook.h), and whether it is one that came back. */
#include "session/reuse/save.h"

#include "base/ranges.h"
#include "storage/index/returns.h"

#define FINGERPRINT_TOKENS 32
#define LENGTH_BITS 5

/* A prompt is known by its tokens before a round length, so that a longer one has few lengths to
 * try, and one whose end was rewritten is still known. */
static int64_t round_length(int64_t tokens)
{
    int64_t step = 1;
    while (tokens / step >= 1 << LENGTH_BITS)
        step *= 2;
    return tokens - tokens % step;
}

static uint32_t fingerprint_at(const save *work, const update_plan *plan, int64_t length)
{
    int64_t count = min64(length, FINGERPRINT_TOKENS);
    uint64_t parts[] = {
        hash_bytes(work->prompt.ids + length - count, (size_t)count * sizeof *work->prompt.ids),
        plan->session.shape.identity, (uint64_t)length};
    return (uint32_t)hash_bytes(parts, sizeof parts) | 1U << 31U;
}

static void find_ghost(const txn *in, save *work, const update_plan *plan, int64_t above)
{
    ghost *ghosts = in->env->ghosts;
    for (int64_t length = round_length(work->whole_count); ghosts && length > above;
         length = round_length(length - 1))
        if (ghosts_take(ghosts, fingerprint_at(work, plan, length), &work->ghost))
            return;
}

void save_find_kind(const txn *in, save *work, const update_plan *plan, int64_t known)
{
    const stored_session *origin = &plan->session;
    last_use before = use_of(&origin->header);
    bool continues = before.fingerprint != 0 && use_covers(origin, known);
    work->goes_on = (work->base.opaque[BASE_FLAGS] & BASE_SAVED) && before.has_kind &&
                    work->base.opaque[BASE_ID] == origin->id;
    if (!work->goes_on && work->ghost.fingerprint == 0 && !(work->rows.flags & KVK_DRY_RUN))
        find_ghost(in, work, plan, continues ? known : known / 2);
    prompt_kind kind = continues ? before.kind : (prompt_kind){0};
    if (work->ghost.fingerprint != 0) {
        kind = kind_after_return(work->ghost.kind, use_age(&in->totals, work->ghost.used));
        known = max64(known, work->ghost.tokens);
    }
    work->kind = work->goes_on ? before.kind : kind_after_save(kind, work->whole_count - known);
}

kvk_status save_note_kind(txn *in, const save *work, update_plan *plan)
{
    stored_session *written = &plan->session;
    const last_use before = use_of(&written->header);
    if (plan->update.tokens == 0)
        return KVK_OK;
    uint32_t fingerprint = fingerprint_at(work, plan, round_length(work->whole_count));
    /* What did not fit is as good as evicted. */
    if (work->prompt.count < work->whole_count) {
        ghost whole = {fingerprint, work->kind, work->whole_count, written->header.used};
        TRY(ghosts_add(&in->env->ghosts, whole));
        fingerprint = 0;
    }
    use_set(&written->header, (last_use){before.list, true, work->kind, fingerprint});
    if (work->goes_on && before.has_kind)
        return header_put(in, written);
    if (work->ghost.fingerprint != 0)
        TRY(returns_add_return(in, work->ghost.kind, use_age(&in->totals, work->ghost.used)));
    /* It was counted as only resumed. */
    if (before.has_kind && before.kind.size == 0)
        TRY(returns_remove_prompt(in, before.kind));
    TRY(returns_add_prompt(in, work->kind));
    return session_file(in, written);
}
