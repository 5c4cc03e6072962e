#include "llama/meddling.h"

#include "llama/aside.h"
#include "llama/audit.h"
#include "llama/numbers.h"
#include "llama/probe.h"

static bool is_new_to_us(const kvl_sequence *of)
{
    return of->known == 0 && of->position > 0;
}

/* Of all the sections' lowest positions, llama.cpp reports the highest. */
static kvk_status check_sections(const kvk_llama *llama, const kvl_sequence *of)
{
    llama_pos lowest = llama_memory_seq_pos_min(llama->cache, of->id);
    if (llama->mapping.state_count > 0 && lowest > kvl_cell_position(of, of->position - 1))
        return FAIL(
            KVK_CONFLICT,
            "the recurrent state of sequence %d is not of its last token; resume the prompt",
            of->id);
    if (llama->mapping.state_count > 0 || llama->window == 0)
        return KVK_OK;
    /* Tokens that the full layers lack too were evicted on purpose. */
    int64_t needed =
        max64(kvl_section_needs(llama, of, 1, 0).at[0].begin, kvl_first_seen(llama, of));
    if (lowest > kvl_cell_position(of, needed) && kvl_has_cells(llama, of->id, kvl_held(of)))
        return FAIL(KVK_CONFLICT,
                    "sequence %d was cut back past what its sliding layers kept; resume the prompt",
                    of->id);
    return KVK_OK;
}

kvk_status kvl_check_decodable(const kvk_llama *llama, const kvl_sequence *of,
                               const kvk_llama_prompt *prompt)
{
    if (of->position == 0)
        return KVK_OK;
    if (of->position == prompt->count &&
        (llama->logits_of != of || llama->logits_at != of->position))
        return FAIL(KVK_CONFLICT,
                    "sequence %d has all of the prompt, so no token is left to give logits; "
                    "resume it",
                    of->id);
    if (is_new_to_us(of) && llama->has_shifted)
        return FAIL(KVK_CONFLICT,
                    "sequence %d was filled without the adapter, and may be the copy of a shifted "
                    "one; resume the prompt",
                    of->id);
    return check_sections(llama, of);
}

kvk_status kvl_check_copied(const kvk_llama *llama, const kvl_sequence *of,
                            const kvk_llama_prompt *prompt)
{
    if (kvl_is_unified(llama) || !is_new_to_us(of))
        return KVK_OK;
    for (const kvl_sequence *other = llama->sequences;
         other < llama->sequences + llama->sequence_count; other++)
        if (other->known == of->position &&
            memcmp(other->ids, prompt->ids, (size_t)of->position * sizeof *other->ids) == 0)
            return FAIL(KVK_BUSY,
                        "sequence %d looks like a copy of %d, and llama.cpp copies the rows only "
                        "when it next decodes; decode a token in it first",
                        of->id, other->id);
    return KVK_OK;
}

static kvk_status audit_unchecked(kvk_llama *llama, kvl_sequence *of, kvl_blob *held)
{
    /* Rows that saw tokens which are gone cannot be computed again, and are inexact anyway. */
    if (of->gap.end > 0 || (kvl_attends(llama) && !kvl_has_cells(llama, of->id, of->position)))
        return KVK_OK;
    kvl_audit audit = {.held = held, .ids = of->ids, .tokens = {of->checked, of->position}};
    TRY(kvl_blob_take(llama, of->id, (llama_pos)of->checked, held));
    kvk_status status = kvl_aside(llama, of, (kvl_trial){kvl_audit_run, &audit, true});
    if (status == KVK_WRONG_MODEL && kvl_blob_is_finite(llama, held))
        return FAIL(KVK_CONFLICT,
                    "in sequence %d, %s: it was shifted, or decoded from embeddings, other ids or "
                    "under other settings; resume the prompt",
                    of->id, kvk_error());
    return status == KVK_WRONG_MODEL ? KVK_OK : status;
}

kvk_status kvl_check_rows(kvk_llama *llama, kvl_sequence *of)
{
    kvk_status status = KVK_OK;
    if (of->checked < of->position && !of->tainted) {
        status = kvl_probe_again(llama, of);
        of->tainted = status == KVK_OK && llama->changed;
    }
    if (of->tainted)
        return FAIL(KVK_CONFLICT, "sequence %d cannot be saved: " KVL_CHANGED, of->id);
    if (of->checked < of->position && status == KVK_OK) {
        kvl_blob held = {0};
        status = audit_unchecked(llama, of, &held);
        kvl_blob_free(&held);
    }
    if (status == KVK_BUSY)
        kvl_sequence_mark_inexact(of, max64(of->checked, of->base.position));
    else
        TRY(status);
    of->checked = of->position;
    return KVK_OK;
}

kvk_status kvl_unshare_cells(const kvk_llama *llama, kvl_sequence *of)
{
    /* A shift that is still to be applied has done this, and would be lost on the way. */
    if (of->position <= of->shifted_at || !kvl_may_share_cells(llama, of->id))
        return KVK_OK;
    kvl_blob blob = {0};
    kvk_status status = kvl_blob_take(llama, of->id, 0, &blob);
    if (status == KVK_OK && (status = kvl_blob_give(llama, of->id, &blob)) != KVK_OK)
        kvl_sequence_empty(llama, of);
    kvl_blob_free(&blob);
    return status;
}
