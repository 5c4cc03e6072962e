#include "llama/aside.h"

#include "llama/batch.h"
#include "llama/blob.h"

static kvk_status in_spare(kvk_llama *llama, const kvl_sequence *sequence, llama_seq_id spare,
                           kvl_trial trial)
{
    if (trial.on_a_copy)
        llama_memory_seq_cp(llama->cache, sequence->id, spare, -1, -1);
    kvk_status status = trial.run(llama, spare, trial.context);
    llama_memory_seq_rm(llama->cache, spare, -1, -1);
    return status;
}

/* A shift or a copy waits for the next decode, and would be lost with the cells. */
static kvk_status apply_pending(kvk_llama *llama, const kvl_sequence *sequence)
{
    if (llama->latest != KVL_OWNERS_BATCH && sequence->checked == sequence->position)
        return KVK_OK;
    if (llama->mapping.state_count > 0 || kvl_room(llama, sequence) <= 0)
        return KVK_OK;
    llama_pos next = kvl_cell_position(sequence, sequence->position);
    kvk_status status = kvl_decode_trial(llama, sequence->id, &(llama_token){0}, 1, next);
    llama_memory_seq_rm(llama->cache, sequence->id, next, -1);
    return status == KVK_NO_SPACE ? KVK_OK : status;
}

static kvk_status in_place(kvk_llama *llama, kvl_sequence *sequence, kvl_trial trial,
                           kvl_blob *cells)
{
    TRY(apply_pending(llama, sequence));
    TRY(kvl_blob_take(llama, sequence->id, 0, cells));
    if (!trial.on_a_copy)
        llama_memory_seq_rm(llama->cache, sequence->id, -1, -1);
    kvk_status status = trial.run(llama, sequence->id, trial.context);
    kvk_status given = kvl_blob_give(llama, sequence->id, cells);
    if (given != KVK_OK)
        kvl_sequence_empty(llama, sequence);
    return given == KVK_OK ? status : FAIL(KVK_IO, "%s", kvk_error());
}

static kvk_status anywhere(kvk_llama *llama, kvl_sequence *sequence, kvl_trial trial)
{
    llama_seq_id spare = sequence->position == 0 ? sequence->id : kvl_empty_sequence(llama);
    kvk_status status = spare >= 0 ? in_spare(llama, sequence, spare, trial) : KVK_NO_SPACE;
    /* Cells that are shared might not fit again. */
    if (status == KVK_NO_SPACE && sequence->position > 0 &&
        !kvl_may_share_cells(llama, sequence->id)) {
        kvl_blob cells = {0};
        status = in_place(llama, sequence, trial, &cells);
        kvl_blob_free(&cells);
    }
    if (status == KVK_NO_SPACE)
        return FAIL(KVK_BUSY, "the context has no free sequence or cells in which to check what it "
                              "computes; give it a scratch sequence, and more cells");
    return status;
}

kvk_status kvl_aside(kvk_llama *llama, kvl_sequence *sequence, kvl_trial trial)
{
    kvl_latest latest = llama->latest;
    if (latest == KVL_OWNERS_BATCH && !llama->may_decode && !kvl_is_alone(llama, sequence->id))
        return FAIL(KVK_BUSY, "checking what the context computes would replace the logits of the "
                              "program's own batch; take those first, and set may_decode");
    size_t bytes = sizeof(float) * (size_t)kvl_vocab_size(llama);
    /* Asking for logits that were not computed aborts a debug build. */
    bool has_logits =
        latest == KVL_LOGITS || (latest == KVL_OWNERS_BATCH && llama->owner_has_logits);
    const float *last = has_logits                   ? llama_get_logits_ith(llama->context, -1)
                        : latest == KVL_OWNERS_BATCH ? llama_get_logits(llama->context)
                                                     : NULL;
    float *kept = last ? malloc(bytes) : NULL;
    if (last && !kept)
        return FAIL_MEMORY();
    if (kept)
        memcpy(kept, last, bytes);
    kvk_status status = anywhere(llama, sequence, trial);
    float *now =
        kept && llama->latest == KVL_LOGITS ? llama_get_logits_ith(llama->context, -1) : NULL;
    if (now)
        memcpy(now, kept, bytes);
    kvl_mark_logits(llama);
    free(kept);
    return status;
}
