#include "llama/sequence.h"

#include "llama/batch.h"

#include <stdlib.h>

void kvl_sequence_reset(kvl_sequence *sequence)
{
    *sequence = (kvl_sequence){.id = sequence->id,
                               .shifted_at = KVK_UNSET,
                               .inexact_from = KVK_UNSET,
                               .owners_tokens = sequence->owners_tokens,
                               .ids = sequence->ids,
                               .room = sequence->room};
}

void kvl_sequence_empty(const kvk_llama *llama, kvl_sequence *sequence)
{
    llama_memory_seq_rm(llama->cache, sequence->id, -1, -1);
    kvl_sequence_reset(sequence);
}

llama_seq_id kvl_empty_sequence(const kvk_llama *llama)
{
    for (llama_seq_id id = 0; (uint32_t)id < llama->sequence_count; id++)
        if (llama_memory_seq_pos_max(llama->cache, id) < 0)
            return id;
    return -1;
}

bool kvl_is_alone(const kvk_llama *llama, llama_seq_id id)
{
    for (llama_seq_id other = 0; (uint32_t)other < llama->sequence_count; other++)
        if (other != id && llama_memory_seq_pos_max(llama->cache, other) >= 0)
            return false;
    return true;
}

/* Had the owner shifted the sequence, the last token that is still there would be another. */
static void follow_owner(kvk_llama *llama, kvl_sequence *sequence, int64_t position)
{
    int64_t decoded = llama->owners_tokens - sequence->owners_tokens; /* in whichever sequences */
    bool alone = kvl_is_alone(llama, sequence->id);
    if (position != sequence->position || (alone && decoded > 0)) {
        sequence->checked =
            max64(min64(sequence->checked, min64(position - decoded, sequence->position) - 1), 0);
        sequence->just_loaded = false;
    }
    /* Beside recurrent state that token cannot be computed again. But none can be taken back. */
    bool lost_tokens = position < sequence->position + (alone ? decoded : 0) &&
                       llama_n_rs_seq(llama->context) == 0;
    if (lost_tokens && llama->mapping.state_count > 0 && kvl_attends(llama))
        kvl_sequence_mark_inexact(sequence, 0);
    llama->in_doubt |= position > sequence->position; /* it may be a copy that awaits a decode */
    sequence->position = position;
}

kvk_status kvl_sequence_find(kvk_llama *llama, llama_seq_id id, kvl_sequence **found)
{
    if (!llama)
        return FAIL(KVK_INVALID, "`llama` is NULL, but is needed");
    if (id < 0 || (uint32_t)id >= llama->sequence_count)
        return FAIL(KVK_INVALID, "there is no sequence %d in a context whose n_seq_max is %" PRIu32,
                    id, llama->sequence_count);
    if (id == llama->scratch)
        return FAIL(KVK_INVALID, "sequence %d is the adapter's scratch; use another", id);
    kvl_sequence *sequence = *found = &llama->sequences[id];
    kvl_notice_owner(llama);
    llama_pos last = llama_memory_seq_pos_max(llama->cache, id);
    if (last < 0)
        kvl_sequence_empty(llama, sequence); /* that answer may hold for only some of the layers */
    else
        follow_owner(llama, sequence, kvl_prompt_position(sequence, last) + 1);
    sequence->owners_tokens = llama->owners_tokens;
    sequence->known = min64(sequence->known, sequence->position);
    return KVK_OK;
}

kvk_status kvl_prompt_take(const kvk_llama_prompt *given, kvk_llama_prompt *prompt)
{
    *prompt = kvk_llama_prompt_init(NULL, NULL, 0);
    if (!given)
        return FAIL(KVK_INVALID, "`prompt` is NULL, but is needed");
    TRY(options_take(prompt, given, "kvk_llama_prompt"));
    if (prompt->count < 0 || prompt->sinks < 0)
        return FAIL(KVK_INVALID, "the prompt's count and sinks must be 0 or more");
    if (prompt->count >= INT32_MAX)
        return FAIL(KVK_LIMIT, "the prompt has more tokens than llama.cpp has positions");
    if ((prompt->count > 0 && !prompt->ids) ||
        (prompt->checkpoint_count > 0 && !prompt->checkpoints))
        return FAIL(KVK_INVALID, "the prompt has a count, but not its ids or its checkpoints");
    for (size_t i = 0; i < prompt->checkpoint_count; i++)
        if (prompt->checkpoints[i] < (i > 0 ? prompt->checkpoints[i - 1] : 0))
            return FAIL(KVK_INVALID, "the prompt's checkpoints must be positions, and ascend");
    return KVK_OK;
}

kvk_prompt kvl_prompt_for_store(const kvk_llama *llama, const kvk_llama_prompt *prompt,
                                int64_t count)
{
    kvk_prompt for_store = kvk_prompt_init(&llama->model, prompt->ids, count);
    for_store.layout = &llama->mapping.layout;
    for_store.session = prompt->session;
    for_store.scope = prompt->scope;
    return for_store;
}

static kvk_status reserve_ids(kvl_sequence *sequence, int64_t count)
{
    if (count <= sequence->room)
        return KVK_OK;
    int64_t room = max64(count, 2 * sequence->room);
    llama_token *ids = realloc(sequence->ids, (size_t)room * sizeof *ids);
    if (!ids)
        return FAIL_MEMORY();
    sequence->ids = ids;
    sequence->room = room;
    return KVK_OK;
}

kvk_status kvl_sequence_check(const kvl_sequence *sequence)
{
    if (sequence->position < sequence->base.position ||
        (sequence->gap.end > 0 && sequence->position <= sequence->gap.end))
        return FAIL(KVK_CONFLICT,
                    "sequence %d was cut back or shifted without the adapter; resume the prompt",
                    sequence->id);
    return KVK_OK;
}

kvk_status kvl_sequence_follows(kvl_sequence *sequence, const kvk_llama_prompt *prompt)
{
    TRY(kvl_sequence_check(sequence));
    if (prompt->count < sequence->position ||
        (sequence->known > 0 &&
         memcmp(prompt->ids, sequence->ids, (size_t)sequence->known * sizeof *sequence->ids) != 0))
        return FAIL(KVK_CONFLICT,
                    "the prompt does not begin with the %" PRId64
                    " tokens of sequence %d; resume it, and include tokens that were evicted",
                    sequence->position, sequence->id);
    return reserve_ids(sequence, prompt->count);
}

void kvl_sequence_learn(kvl_sequence *sequence, const kvk_llama_prompt *prompt)
{
    for (; sequence->known < sequence->position; sequence->known++)
        sequence->ids[sequence->known] = prompt->ids[sequence->known];
}

void kvl_sequence_mark_inexact(kvl_sequence *sequence, int64_t position)
{
    if (sequence->inexact_from == KVK_UNSET || position < sequence->inexact_from)
        sequence->inexact_from = position;
}

kvk_ranges kvl_section_needs(const kvk_llama *llama, const kvl_sequence *sequence, size_t section,
                             int64_t begin)
{
    if (section > 0)
        begin = max64(begin, sequence->position - llama->stored_window);
    kvk_ranges needs = {0};
    if (begin < sequence->gap.begin)
        needs.at[needs.count++] = (kvk_range){begin, sequence->gap.begin};
    if (max64(begin, sequence->gap.end) < sequence->position)
        needs.at[needs.count++] = (kvk_range){max64(begin, sequence->gap.end), sequence->position};
    return needs;
}

void kvl_fill_coords(const kvl_sequence *sequence, kvk_range positions, size_t width,
                     int32_t *coords)
{
    for (int64_t position = positions.begin; position < positions.end; position++)
        for (size_t i = 0; i < width; i++)
            *coords++ = kvl_cell_position(sequence, position);
}
