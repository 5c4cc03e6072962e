/* Reading a prompt, with its checkpoints. */
#include "llama/meddling.h"

/* Only llama_decode() is in every build. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

kvk_status kvl_decode_batch(kvk_llama *llama, llama_seq_id id, const llama_token *ids,
                            int64_t count, int64_t at, bool wants_logits)
{
    llama_batch batch = llama->batch;
    batch.n_tokens = (int32_t)count;
    batch.token = (llama_token *)ids;
    for (int64_t i = 0; i < count; i++) {
        batch.pos[i] = (llama_pos)(at + i);
        batch.n_seq_id[i] = 1;
        batch.seq_id[i] = &llama->sequences[id].id;
        batch.logits[i] = (int8_t)(wants_logits && i == count - 1);
    }
    int32_t result = llama_decode(llama->context, batch);
    /* A batch that stops midway has advanced the state of only some layers, beyond recall. */
    if ((result == 2 || result < -1) && llama->mapping.state_count > 0)
        llama_memory_seq_rm(llama->cache, id, -1, -1);
    switch (result) {
    case 0:
        return KVK_OK;
    case 1:
        return FAIL(KVK_NO_SPACE,
                    "llama.cpp has no free cells for sequence %d; remove or evict "
                    "other sequences, or use a larger context",
                    id);
    case 2:
        return FAIL(KVK_CANCELLED, "the context's abort callback stopped the decoding");
    case -1:
        return FAIL(KVK_INVALID, "llama.cpp refused the tokens; are they all of this model's "
                                 "vocabulary?");
    default:
        return FAIL(KVK_IO, "llama_decode() failed with %d; see llama.cpp's log", result);
    }
}

/* The first of the prompt's checkpoints after `position`, if the model needs any. */
static int64_t next_checkpoint(const kvk_llama *llama, const kvk_llama_prompt *prompt,
                               int64_t position)
{
    bool goes_back = llama->window == 0 && llama->mapping.state_count == 0;
    for (size_t i = 0; !goes_back && i < prompt->checkpoint_count; i++)
        if (prompt->checkpoints[i] > position)
            return prompt->checkpoints[i];
    return INT64_MAX;
}

static kvk_status decode_up_to(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt,
                               int64_t end)
{
    while (of->position < end) {
        if (kvl_room(llama, of) <= 0)
            TRY(kvl_make_room(llama, of, prompt->sinks));
        int64_t count =
            least(least(end - of->position, kvl_room(llama, of)), llama_n_batch(llama->context));
        TRY(kvl_decode_batch(llama, of->id, prompt->ids + of->position, count,
                             kvl_cell_position(of, of->position),
                             of->position + count == prompt->count));
        of->position += count;
        llama->logits_of = of->position == prompt->count ? of : NULL;
        llama->logits_at = of->position;
    }
    return KVK_OK;
}

static kvk_status decode_rest(kvk_llama *llama, kvl_sequence *of, const kvk_llama_prompt *prompt)
{
    while (of->position < prompt->count) {
        int64_t checkpoint = next_checkpoint(llama, prompt, of->position);
        TRY(decode_up_to(llama, of, prompt, least(checkpoint, prompt->count)));
        if (of->position == checkpoint)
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
    kvk_status status = decode_rest(llama, of, prompt);
    /* A batch that failed may have been decoded in part. */
    TRY(kvl_sequence_find(llama, sequence, &of));
    kvl_sequence_learn(of, prompt);
    return status;
}
