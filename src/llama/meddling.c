#include "llama/meddling.h"

#include "llama/blob.h"

static bool is_new_to_us(const kvl_sequence *of)
{
    return of->known == 0 && of->position > 0;
}

static bool is_unified(const kvk_llama *llama)
{
    return llama->form.sections[0].streams == 1;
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
    int64_t needed = kvl_section_needs(llama, of, 1, 0).at[0].begin;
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
    if (is_unified(llama) || !is_new_to_us(of))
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

static bool may_share_cells(const kvk_llama *llama, const kvl_sequence *of)
{
    for (llama_seq_id id = 0; is_unified(llama) && (uint32_t)id < llama->sequence_count; id++)
        if (id != of->id && llama_memory_seq_pos_max(llama->cache, id) >= 0)
            return true;
    return false;
}

kvk_status kvl_unshare_cells(const kvk_llama *llama, kvl_sequence *of)
{
    /* A shift that is still to be applied has done this, and would be lost on the way. */
    if (of->position <= of->shifted_at || !may_share_cells(llama, of))
        return KVK_OK;
    kvl_blob blob = {0};
    kvk_status status = kvl_blob_take(llama, of->id, 0, &blob);
    if (status == KVK_OK && (status = kvl_blob_give(llama, of->id, &blob)) != KVK_OK)
        kvl_sequence_empty(llama, of);
    kvl_blob_free(&blob);
    return status;
}
