#include "llama/sequence.h"

#include "llama/batch.h"

#include <stdlib.h>

void kvl_sequence_reset(kvl_sequence *of)
{
    *of = (kvl_sequence){.id = of->id,
                         .shifted_at = KVK_UNSET,
                         .inexact_from = KVK_UNSET,
                         .owners_tokens = of->owners_tokens,
                         .ids = of->ids,
                         .room = of->room};
}

void kvl_sequence_empty(const kvk_llama *llama, kvl_sequence *of)
{
    llama_memory_seq_rm(llama->cache, of->id, -1, -1);
    kvl_sequence_reset(of);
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
static void follow_owner(kvk_llama *llama, kvl_sequence *of, int64_t position)
{
    int64_t decoded = llama->owners_tokens - of->owners_tokens; /* in whichever sequences */
    bool alone = kvl_is_alone(llama, of->id);
    if (position != of->position || (alone && decoded > 0)) {
        of->checked = max64(min64(of->checked, min64(position - decoded, of->position) - 1), 0);
        of->just_loaded = false;
    }
    /* Beside recurrent state that token cannot be computed again. But none can be taken back. */
    bool lost_tokens =
        position < of->position + (alone ? decoded : 0) && llama_n_rs_seq(llama->context) == 0;
    if (lost_tokens && llama->mapping.state_count > 0 && kvl_attends(llama))
        kvl_sequence_mark_inexact(of, 0);
    llama->in_doubt |= position > of->position; /* it may be a copy that awaits a decode */
    of->position = position;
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
    kvl_sequence *of = *found = &llama->sequences[id];
    kvl_notice_owner(llama);
    llama_pos last = llama_memory_seq_pos_max(llama->cache, id);
    if (last < 0)
        kvl_sequence_empty(llama, of); /* that answer may hold for only some of the layers */
    else
        follow_owner(llama, of, kvl_prompt_position(of, last) + 1);
    of->owners_tokens = llama->owners_tokens;
    of->known = min64(of->known, of->position);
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
    kvk_prompt made = kvk_prompt_init(&llama->model, prompt->ids, count);
    made.layout = &llama->mapping.layout;
    made.session = prompt->session;
    made.scope = prompt->scope;
    return made;
}

static kvk_status reserve_ids(kvl_sequence *of, int64_t count)
{
    if (count <= of->room)
        return KVK_OK;
    int64_t room = max64(count, 2 * of->room);
    llama_token *ids = realloc(of->ids, (size_t)room * sizeof *ids);
    if (!ids)
        return FAIL_MEMORY();
    of->ids = ids;
    of->room = room;
    return KVK_OK;
}

kvk_status kvl_sequence_check(const kvl_sequence *of)
{
    if (of->position < of->base.position || (of->gap.end > 0 && of->position <= of->gap.end))
        return FAIL(KVK_CONFLICT,
                    "sequence %d was cut back or shifted without the adapter; resume the prompt",
                    of->id);
    return KVK_OK;
}

kvk_status kvl_sequence_follows(kvl_sequence *of, const kvk_llama_prompt *prompt)
{
    TRY(kvl_sequence_check(of));
    if (prompt->count < of->position ||
        (of->known > 0 && memcmp(prompt->ids, of->ids, (size_t)of->known * sizeof *of->ids) != 0))
        return FAIL(KVK_CONFLICT,
                    "the prompt does not begin with the %" PRId64
                    " tokens of sequence %d; resume it, and include tokens that were evicted",
                    of->position, of->id);
    return reserve_ids(of, prompt->count);
}

void kvl_sequence_learn(kvl_sequence *of, const kvk_llama_prompt *prompt)
{
    for (; of->known < of->position; of->known++)
        of->ids[of->known] = prompt->ids[of->known];
}

void kvl_sequence_mark_inexact(kvl_sequence *of, int64_t position)
{
    if (of->inexact_from == KVK_UNSET || position < of->inexact_from)
        of->inexact_from = position;
}

kvk_ranges kvl_section_needs(const kvk_llama *llama, const kvl_sequence *of, size_t section,
                             int64_t begin)
{
    if (section > 0)
        begin = max64(begin, of->position - llama->window);
    kvk_ranges needs = {0};
    if (begin < of->gap.begin)
        needs.at[needs.count++] = (kvk_range){begin, of->gap.begin};
    if (max64(begin, of->gap.end) < of->position)
        needs.at[needs.count++] = (kvk_range){max64(begin, of->gap.end), of->position};
    return needs;
}

void kvl_fill_coords(const kvl_sequence *of, kvk_range positions, size_t width, int32_t *coords)
{
    for (int64_t position = positions.begin; position < positions.end; position++)
        for (size_t i = 0; i < width; i++)
            *coords++ = kvl_cell_position(of, position);
}
