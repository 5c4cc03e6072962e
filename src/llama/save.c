/* From a sequence to a stored session. */
#include "llama/external_edits.h"
#include "llama/numbers.h"
#include "llama/unsaved_rows.h"

static kvk_status also_check(const kvk_update *also)
{
    if (also->tokens != 0 || also->inputs || also->pages || also->coords || also->state ||
        also->source || also->window != KVK_NO_WINDOW || also->sinks != KVK_UNSET ||
        also->inexact_from != KVK_UNSET ||
        (also->flags & ~(uint32_t)(KVK_PIN | KVK_UNPIN | KVK_EXPECT_NEW)))
        return FAIL(KVK_INVALID, "a save takes its tokens, state and window from the sequence, and "
                                 "no flags but KVK_PIN, KVK_UNPIN and KVK_EXPECT_NEW");
    return KVK_OK;
}

/* Only that very session may be replaced. */
static bool expect_outdated(const kvk_llama *llama, const char *name, kvk_update *update)
{
    kvk_snapshot *snapshot = NULL;
    const kvk_session *session = NULL;
    bool outdated = kvk_snapshot_begin(llama->store, NULL, &snapshot) == KVK_OK &&
                    kvk_find(snapshot, name, &session) == KVK_OK && kvl_is_outdated(llama, session);
    if (outdated && update->expect_revision == KVK_UNSET)
        update->expect_revision = session->revision;
    kvk_snapshot_end(snapshot);
    return outdated;
}

static kvk_status save_update(kvk_llama *llama, kvl_sequence *sequence,
                              const kvk_llama_prompt *given, kvk_update *update, kvk_change *change)
{
    kvk_prompt prompt =
        kvl_prompt_for_store(llama, given, sequence->base.position + update->tokens);
    update->flags |= given->replace || sequence->replaces ? KVK_REPLACE : 0U;
    kvk_status status = kvk_save(llama->store, &prompt, &sequence->base, update, change);
    if (!prompt.session || (status != KVK_WRONG_MODEL && status != KVK_WRONG_LAYOUT))
        return status;
    /* Otherwise it fails again, with its message. */
    update->flags |= expect_outdated(llama, prompt.session, update) ? KVK_REPLACE : 0U;
    return kvk_save(llama->store, &prompt, &sequence->base, update, change);
}

static kvk_status save_rows(kvk_llama *llama, kvl_sequence *sequence,
                            const kvk_llama_prompt *prompt, kvk_update update, kvk_change *change)
{
    TRY(kvl_check_rows(llama, sequence));
    kvl_unsaved_rows unsaved = {0};
    kvk_status status = kvl_unsaved_rows_take(llama, sequence, &unsaved, &update);
    if (status == KVK_OK && !kvl_blob_is_finite(llama, &unsaved.blob)) {
        kvl_sequence_mark_inexact(sequence, sequence->base.position);
        llama->has_overflowed = true;
    }
    update.inexact_from = sequence->inexact_from;
    if (sequence->gap.end > 0 && (sequence->gap_is_new || sequence->base.position == 0)) {
        update.sinks = sequence->gap.begin;
        update.window = sequence->position - sequence->gap.end;
    }
    if (status == KVK_OK)
        status = save_update(llama, sequence, prompt, &update, change);
    if (status == KVK_OK) {
        sequence->lacks_room = sequence->base.position < sequence->position;
        sequence->gap_is_new = sequence->replaces = false;
    }
    kvl_blob_free(&unsaved.blob);
    return status;
}

/* Rows are of no use without the state that goes with them, so they wait for it. Checking rows that
 * the owner decoded costs several tokens' time, so those wait too. So do rows that found no room,
 * or each token would copy them all again. */
static bool can_wait(const kvk_llama *llama, const kvl_sequence *sequence,
                     const kvk_llama_prompt *prompt, kvk_llama_moment moment)
{
    bool costly = llama->mapping.state_count > 0 || sequence->checked < sequence->position;
    bool recent = sequence->position - sequence->base.position < llama->state_interval;
    return moment == KVK_LLAMA_TOKEN && !sequence->tainted && sequence->base.position > 0 &&
           ((costly && recent) || (sequence->lacks_room && !prompt->session));
}

kvk_status kvl_save(kvk_llama *llama, kvl_sequence *sequence, const kvk_llama_prompt *prompt,
                    kvk_llama_moment moment, const kvk_update *also, kvk_change *change)
{
    if (sequence->position <= sequence->shifted_at)
        return FAIL(KVK_BUSY,
                    "sequence %d was shifted, and llama.cpp turns its keys only when it next "
                    "decodes; save after that",
                    sequence->id);
    kvl_sequence_learn(sequence, prompt);
    bool had_base = sequence->base.position > 0;
    kvk_update update = also ? *also : kvk_update_init(NULL);
    update.flags |= moment == KVK_LLAMA_CHECKPOINT ? KVK_CHECKPOINT : 0U;
    kvk_status status = can_wait(llama, sequence, prompt, moment)
                            ? save_update(llama, sequence, prompt, &update, change)
                            : save_rows(llama, sequence, prompt, update, change);
    if (status == KVK_OK && sequence->lacks_room && change)
        change->unsaved_count = sequence->position - sequence->base.position;
    /* The second means that somebody has trimmed the sinks away. */
    if (!had_base || (status != KVK_BASE_GONE && status != KVK_NOT_HELD))
        return status;
    sequence->base = (kvk_base){0};
    return save_rows(llama, sequence, prompt, update, change);
}

kvk_status kvk_llama_save(kvk_llama *llama, llama_seq_id sequence, const kvk_llama_prompt *prompt,
                          kvk_llama_moment moment, const kvk_update *also, kvk_change *change)
{
    kvl_sequence *tracked = NULL;
    TRY(kvl_sequence_find(llama, sequence, &tracked));
    kvk_llama_prompt taken;
    TRY(kvl_prompt_take(prompt, &taken));
    prompt = &taken;
    if ((unsigned)moment > KVK_LLAMA_CHECKPOINT)
        return FAIL(KVK_INVALID, "the moment must be KVK_LLAMA_TURN, KVK_LLAMA_TOKEN or "
                                 "KVK_LLAMA_CHECKPOINT");
    kvk_update update = kvk_update_init(NULL);
    TRY(options_take(&update, also, "kvk_update"));
    TRY(also_check(&update));
    TRY(kvl_sequence_check(tracked));
    if (prompt->count != tracked->position)
        return FAIL(KVK_INVALID,
                    "the prompt has %" PRId64 " tokens, but sequence %d has decoded %" PRId64
                    "; give exactly those, with any that were evicted",
                    prompt->count, sequence, tracked->position);
    TRY(kvl_sequence_follows(tracked, prompt));
    TRY(kvl_check_copied(llama, tracked, prompt));
    return kvl_save(llama, tracked, prompt, moment, &update, change);
}
