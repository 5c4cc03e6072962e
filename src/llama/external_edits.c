#include "llama/external_edits.h"

#include "llama/aside.h"
#include "llama/audit.h"
#include "llama/numbers.h"
#include "llama/probe.h"

static bool is_new_to_us(const kvl_sequence *sequence)
{
    return sequence->known == 0 && sequence->position > 0;
}

/* Of all the sections' lowest positions, llama.cpp reports the highest. */
static kvk_status check_sections(const kvk_llama *llama, const kvl_sequence *sequence)
{
    llama_pos lowest = llama_memory_seq_pos_min(llama->cache, sequence->id);
    if (llama->mapping.state_count > 0 &&
        lowest > kvl_cell_position(sequence, sequence->position - 1))
        return FAIL(
            KVK_CONFLICT,
            "the recurrent state of sequence %d is not of its last token; resume the prompt",
            sequence->id);
    if (llama->mapping.state_count > 0 || llama->window == 0)
        return KVK_OK;
    /* Tokens that the full layers lack too were evicted on purpose. */
    int64_t needed = max64(kvl_section_needs(llama, sequence, 1, 0).at[0].begin,
                           kvl_first_seen(llama, sequence));
    if (lowest > kvl_cell_position(sequence, needed) &&
        kvl_has_cells(llama, sequence->id, kvl_held(sequence)))
        return FAIL(KVK_CONFLICT,
                    "sequence %d was cut back past what its sliding layers kept; resume the prompt",
                    sequence->id);
    return KVK_OK;
}

kvk_status kvl_check_decodable(const kvk_llama *llama, const kvl_sequence *sequence,
                               const kvk_llama_prompt *prompt)
{
    if (sequence->position == 0)
        return KVK_OK;
    if (sequence->position == prompt->count &&
        (llama->logits_of != sequence || llama->logits_at != sequence->position))
        return FAIL(KVK_CONFLICT,
                    "sequence %d has all of the prompt, so no token is left to give logits; "
                    "resume it",
                    sequence->id);
    if (is_new_to_us(sequence) && llama->has_shifted)
        return FAIL(KVK_CONFLICT,
                    "sequence %d was filled without the adapter, and may be the copy of a shifted "
                    "one; resume the prompt",
                    sequence->id);
    return check_sections(llama, sequence);
}

kvk_status kvl_check_copied(const kvk_llama *llama, const kvl_sequence *sequence,
                            const kvk_llama_prompt *prompt)
{
    if (kvl_is_unified(llama) || !is_new_to_us(sequence))
        return KVK_OK;
    for (const kvl_sequence *other = llama->sequences;
         other < llama->sequences + llama->sequence_count; other++)
        if (other->known == sequence->position &&
            memcmp(other->ids, prompt->ids, (size_t)sequence->position * sizeof *other->ids) == 0)
            return FAIL(KVK_BUSY,
                        "sequence %d looks like a copy of %d, and llama.cpp copies the rows only "
                        "when it next decodes; decode a token in it first",
                        sequence->id, other->id);
    return KVK_OK;
}

static kvk_status audit_unchecked(kvk_llama *llama, kvl_sequence *sequence, kvl_blob *held)
{
    /* Rows that saw tokens which are gone cannot be computed again, and are inexact anyway. */
    if (sequence->gap.end > 0 ||
        (kvl_attends(llama) && !kvl_has_cells(llama, sequence->id, sequence->position)))
        return KVK_OK;
    kvl_audit audit = {
        .held = held, .ids = sequence->ids, .tokens = {sequence->checked, sequence->position}};
    TRY(kvl_blob_take(llama, sequence->id, (llama_pos)sequence->checked, held));
    kvk_status status = kvl_aside(llama, sequence, (kvl_trial){kvl_audit_run, &audit, true});
    if (status == KVK_WRONG_MODEL && kvl_blob_is_finite(llama, held))
        return FAIL(KVK_CONFLICT,
                    "in sequence %d, %s: it was shifted, or decoded from embeddings, other ids or "
                    "under other settings; resume the prompt",
                    sequence->id, kvk_error());
    return status == KVK_WRONG_MODEL ? KVK_OK : status;
}

kvk_status kvl_check_rows(kvk_llama *llama, kvl_sequence *sequence)
{
    kvk_status status = KVK_OK;
    if (sequence->checked < sequence->position && !sequence->tainted) {
        status = kvl_probe_again(llama, sequence);
        sequence->tainted = status == KVK_OK && llama->changed;
    }
    if (sequence->tainted)
        return FAIL(KVK_CONFLICT, "sequence %d cannot be saved: " KVL_CHANGED, sequence->id);
    if (sequence->checked < sequence->position && status == KVK_OK) {
        kvl_blob held = {0};
        status = audit_unchecked(llama, sequence, &held);
        kvl_blob_free(&held);
    }
    /* A program that saves because it was interrupted still has its abort callback raised. */
    if (status == KVK_BUSY || status == KVK_CANCELLED)
        kvl_sequence_mark_inexact(sequence, max64(sequence->checked, sequence->base.position));
    else
        TRY(status);
    sequence->checked = sequence->position;
    return KVK_OK;
}

kvk_status kvl_unshare_cells(const kvk_llama *llama, kvl_sequence *sequence)
{
    /* A shift that is still to be applied has done this, and would be lost on the way. */
    if (sequence->position <= sequence->shifted_at || !kvl_may_share_cells(llama, sequence->id))
        return KVK_OK;
    kvl_blob blob = {0};
    kvk_status status = kvl_blob_take(llama, sequence->id, 0, &blob);
    if (status == KVK_OK && (status = kvl_blob_give(llama, sequence->id, &blob)) != KVK_OK)
        kvl_sequence_empty(llama, sequence);
    kvl_blob_free(&blob);
    return status;
}
