/* Reading a prompt, with its checkpoints. */
#include "llama/batch.h"
#include "llama/meddling.h"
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

static kvk_status decode_next(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt,
                              int64_t count)
{
    kvk_status status = kvl_decode_batch(llama, of->id, prompt->ids + of->position, count,
                                         kvl_cell_position(of, of->position),
                                         of->position + count == prompt->count);
    llama->in_doubt |= llama->rebuilt;
    TRY(status);
    of->position += count;
    llama->logits_of = of->position == prompt->count ? of : NULL;
    llama->logits_at = of->position;
    return KVK_OK;
}

/* Only a decode shows that the settings may have changed. Where the batch can be taken back, it is
 * decoded again after the probe, which would replace any embeddings or sampled token. */
static kvk_status decode_watched(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt,
                                 int64_t count)
{
    int64_t begin = of->position;
    bool was_checked = of->checked == begin;
    TRY(decode_next(llama, of, prompt, count));
    if (llama->in_doubt) {
        bool again = llama->rebuilt && llama->mapping.state_count == 0 &&
                     llama_memory_seq_rm(llama->cache, of->id, kvl_cell_position(of, begin), -1);
        of->position = again ? begin : of->position;
        kvk_status status = kvl_probe_again(llama, of);
        TRY(status == KVK_BUSY ? KVK_OK : status);
        if (again)
            TRY(decode_next(llama, of, prompt, count));
        llama->in_doubt = status == KVK_BUSY;
    }
    /* What was resumed is not this computation's. */
    if (of->just_loaded && llama->changed) {
        kvl_sequence_empty(llama, of);
        return KVK_OK;
    }
    of->tainted |= llama->changed && !llama->in_doubt;
    of->just_loaded = false;
    of->checked = was_checked && !llama->in_doubt ? of->position : of->checked;
    return KVK_OK;
}

static kvk_status decode_rest(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt)
{
    /* With attention that is not causal, llama.cpp aborts on a batch that it has to split. */
    int64_t batch = llama_n_ubatch(llama->context);
    while (of->position < prompt->count) {
        int64_t checkpoint = next_checkpoint(llama, prompt, of->position);
        if (kvl_room(llama, of) <= 0)
            TRY(kvl_make_room(llama, of, prompt->sinks));
        int64_t wanted = min64(checkpoint, prompt->count) - of->position;
        TRY(decode_watched(llama, of, prompt, min64(min64(wanted, kvl_room(llama, of)), batch)));
        if (!llama->changed && !llama->in_doubt)
            batch = llama_n_batch(llama->context);
        if (of->position == checkpoint && !of->tainted)
            TRY(kvl_save(llama, of, prompt, KVK_LLAMA_CHECKPOINT, NULL, NULL));
    }
    return KVK_OK;
}

kvk_status kvk_llama_decode(kvk_llama *llama, llama_seq_id sequence, const kvk_llama_prompt *prompt)
{
    kvl_sequence *of = NULL;
    TRY(kvl_sequence_find(llama, sequence, &of));
    kvk_llama_prompt taken;
    TRY(kvl_prompt_take(prompt, &taken));
    prompt = &taken;
    TRY(kvl_sequence_follows(of, prompt));
    TRY(kvl_check_decodable(llama, of, prompt));
    llama->has_decoded = true;
    kvk_status status = decode_rest(llama, of, prompt);
    /* A batch that failed may have been decoded in part. */
    TRY(kvl_sequence_find(llama, sequence, &of));
    kvl_sequence_learn(of, prompt);
    return status;
}
