/* Reading a prompt, with its checkpoints. */
#include "llama/batch.h"
#include "llama/external_edits.h"
#include "llama/probe.h"

/* The first of the prompt's checkpoints after `position`, if the model needs any. */
static int64_t next_checkpoint(const kvk_llama *llama, const kvk_llama_prompt *prompt,
                               int64_t position)
{
    for (size_t i = 0; !kvl_goes_back(llama) && i < prompt->checkpoint_count; i++)
        if (prompt->checkpoints[i] > position)
            return prompt->checkpoints[i];
    return INT64_MAX;
}

static kvk_status decode_next(kvk_llama *llama, kvl_sequence *sequence,
                              const kvk_llama_prompt *prompt, int64_t count)
{
    kvk_status status = kvl_decode_batch(llama, sequence->id, prompt->ids + sequence->position,
                                         count, kvl_cell_position(sequence, sequence->position),
                                         sequence->position + count == prompt->count);
    llama->in_doubt |= llama->rebuilt;
    TRY(status);
    sequence->position += count;
    llama->logits_of = sequence->position == prompt->count ? sequence : NULL;
    llama->logits_at = sequence->position;
    return KVK_OK;
}

/* Only a decode shows that the settings may have changed. Where the batch can be taken back, it is
 * decoded again after the probe, which would replace any embeddings or sampled token. */
static kvk_status decode_watched(kvk_llama *llama, kvl_sequence *sequence,
                                 const kvk_llama_prompt *prompt, int64_t count)
{
    int64_t begin = sequence->position;
    bool was_checked = sequence->checked == begin;
    TRY(decode_next(llama, sequence, prompt, count));
    if (llama->in_doubt) {
        bool again =
            llama->rebuilt && llama->mapping.state_count == 0 &&
            llama_memory_seq_rm(llama->cache, sequence->id, kvl_cell_position(sequence, begin), -1);
        sequence->position = again ? begin : sequence->position;
        kvk_status status = kvl_probe_again(llama, sequence);
        TRY(status == KVK_BUSY ? KVK_OK : status);
        if (again)
            TRY(decode_next(llama, sequence, prompt, count));
        llama->in_doubt = status == KVK_BUSY;
    }
    /* What was resumed is not this computation's. */
    if (sequence->just_loaded && llama->changed) {
        kvl_sequence_empty(llama, sequence);
        return KVK_OK;
    }
    sequence->tainted |= llama->changed && !llama->in_doubt;
    sequence->just_loaded = false;
    sequence->checked = was_checked && !llama->in_doubt ? sequence->position : sequence->checked;
    return KVK_OK;
}

static kvk_status decode_rest(kvk_llama *llama, kvl_sequence *sequence,
                              const kvk_llama_prompt *prompt)
{
    /* With attention that is not causal, llama.cpp aborts on a batch that it has to split. */
    int64_t batch = llama_n_ubatch(llama->context);
    while (sequence->position < prompt->count) {
        int64_t checkpoint = next_checkpoint(llama, prompt, sequence->position);
        if (kvl_room(llama, sequence) <= 0)
            TRY(kvl_make_room(llama, sequence, prompt->sinks));
        int64_t wanted = min64(checkpoint, prompt->count) - sequence->position;
        TRY(decode_watched(llama, sequence, prompt,
                           min64(min64(wanted, kvl_room(llama, sequence)), batch)));
        if (!llama->changed && !llama->in_doubt)
            batch = llama_n_batch(llama->context);
        if (sequence->position == checkpoint && !sequence->tainted)
            TRY(kvl_save(llama, sequence, prompt, KVK_LLAMA_CHECKPOINT, NULL, NULL));
    }
    return KVK_OK;
}

kvk_status kvk_llama_decode(kvk_llama *llama, llama_seq_id sequence, const kvk_llama_prompt *prompt)
{
    kvl_sequence *tracked = NULL;
    TRY(kvl_sequence_find(llama, sequence, &tracked));
    kvk_llama_prompt taken;
    TRY(kvl_prompt_take(prompt, &taken));
    prompt = &taken;
    TRY(kvl_sequence_follows(tracked, prompt));
    TRY(kvl_check_decodable(llama, tracked, prompt));
    llama->has_decoded = true;
    kvk_status status = decode_rest(llama, tracked, prompt);
    /* A batch that failed may have been decoded in part. */
    TRY(kvl_sequence_find(llama, sequence, &tracked));
    kvl_sequence_learn(tracked, prompt);
    return status;
}
