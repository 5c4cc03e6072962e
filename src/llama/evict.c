/* Making room in a sequence. */
#include "llama/external_edits.h"

static int64_t trained_length(const kvk_llama *llama)
{
    return llama_model_n_ctx_train(llama_get_model(llama->context));
}

static bool names_rope(const kvk_llama *llama)
{
    return llama_model_rope_type(llama_get_model(llama->context)) != LLAMA_ROPE_TYPE_NONE;
}

/* llama.cpp aborts past the end of a table of positions. Any model without RoPE may have one. */
static int64_t last_position(const kvk_llama *llama)
{
    bool bounded =
        llama->learned_positions || (!names_rope(llama) && llama->mapping.state_count == 0);
    return bounded ? trained_length(llama) : INT32_MAX;
}

/* As build 9222 does for StarCoder. A shift would turn keys that have no RoPE. */
static bool names_false_rope(const kvk_llama *llama)
{
    return llama->learned_positions && names_rope(llama);
}

static int64_t capacity(const kvk_llama *llama)
{
    return kvl_attends(llama) ? min64(llama_n_ctx_seq(llama->context), last_position(llama))
                              : INT32_MAX;
}

int64_t kvl_room(const kvk_llama *llama, const kvl_sequence *sequence)
{
    return min64(capacity(llama) - kvl_held(sequence),
                 last_position(llama) - kvl_cell_position(sequence, sequence->position));
}

static bool can_shift(const kvk_llama *llama, const kvl_sequence *sequence, kvk_range gap)
{
    /* llama.cpp aborts when it turns the keys of a section that has no layers. */
    for (size_t i = 0; i < llama->form.section_count; i++)
        if (llama->form.sections[i].tensor_count == 0)
            return false;
    /* Sinks that a shift brings into a sliding window are no longer stored for its layers. */
    return llama_memory_can_shift(llama->cache) && !llama->chunked && !names_false_rope(llama) &&
           sequence->position - gap.end >= llama->window;
}

/* Evicting costs less, since what is stored stays valid. */
static bool needs_shift(const kvk_llama *llama, const kvl_sequence *sequence, kvk_range gap)
{
    int64_t free_cells = capacity(llama) - (sequence->position - range_size(gap));
    return kvl_cell_position(sequence, sequence->position) + free_cells > trained_length(llama);
}

static kvk_status close_gap(kvk_llama *llama, kvl_sequence *sequence)
{
    llama_pos after = kvl_cell_position(sequence, sequence->gap.end);
    if (after == sequence->gap.begin)
        return KVK_OK;
    TRY(kvl_unshare_cells(llama, sequence));
    llama_memory_seq_add(llama->cache, sequence->id, after, -1,
                         (llama_pos)sequence->gap.begin - after);
    llama->has_shifted = true;
    sequence->shift = range_size(sequence->gap);
    sequence->shifted_at = sequence->position;
    /* Turning rounds every key again, even those of the sinks. */
    sequence->base = (kvk_base){0};
    kvl_sequence_mark_inexact(sequence, 0);
    return KVK_OK;
}

static kvk_status evict(kvk_llama *llama, kvl_sequence *sequence, int64_t sinks, int64_t window,
                        kvk_llama_room how)
{
    kvk_range gap = {sinks, max64(sequence->gap.end, sequence->position - window)};
    if (!kvl_attends(llama) || range_size(gap) <= 0)
        return KVK_OK;
    if (how == KVK_LLAMA_SHIFT && !can_shift(llama, sequence, gap))
        return FAIL(KVK_UNSUPPORTED,
                    "this context cannot shift; evict instead. A sliding-window model can only "
                    "with swa_full, and if its whole window is kept");
    if (!llama_memory_seq_rm(llama->cache, sequence->id, (llama_pos)sinks,
                             kvl_cell_position(sequence, gap.end)))
        return FAIL(KVK_UNSUPPORTED,
                    "llama.cpp cannot evict from this cache; use a larger context");
    if (range_size(gap) > range_size(sequence->gap)) {
        sequence->gap = gap;
        sequence->gap_is_new = true;
        kvl_sequence_mark_inexact(sequence, sequence->position);
    }
    if (how == KVK_LLAMA_SHIFT || (how == KVK_LLAMA_AUTO && can_shift(llama, sequence, gap) &&
                                   needs_shift(llama, sequence, gap)))
        return close_gap(llama, sequence);
    return KVK_OK;
}

kvk_status kvl_make_room(kvk_llama *llama, kvl_sequence *sequence, int64_t sinks)
{
    int64_t cells = capacity(llama);
    if (names_false_rope(llama) && sequence->position >= last_position(llama))
        return FAIL(KVK_LIMIT,
                    "sequence %d has used all %" PRId64
                    " positions of a model that cannot shift; shorten the prompt",
                    sequence->id, last_position(llama));
    sinks = min64(sinks, sequence->gap.end > 0 ? min64(sequence->gap.begin, cells / 2) : cells / 2);
    if (llama->when_full != KVK_LLAMA_REFUSE)
        TRY(evict(llama, sequence, sinks, max64((cells - sinks) / 2, 1), llama->when_full));
    if (kvl_room(llama, sequence) > 0)
        return KVK_OK;
    return FAIL(KVK_LIMIT,
                "sequence %d has filled its context at %" PRId64
                " tokens; use a larger context, or let it shift",
                sequence->id, sequence->position);
}

kvk_status kvk_llama_evict(kvk_llama *llama, llama_seq_id sequence, int64_t sinks, int64_t window,
                           kvk_llama_room how)
{
    kvl_sequence *tracked = NULL;
    TRY(kvl_sequence_find(llama, sequence, &tracked));
    TRY(kvl_sequence_check(tracked));
    if (sinks < 0 || window <= 0 || (unsigned)how > KVK_LLAMA_SHIFT)
        return FAIL(KVK_INVALID, "evicting needs sinks of 0 or more, a window above 0, and "
                                 "KVK_LLAMA_AUTO, KVK_LLAMA_EVICT or KVK_LLAMA_SHIFT");
    if (tracked->gap.end > 0 && sinks > tracked->gap.begin)
        return FAIL(KVK_NOT_HELD, "sequence %d has only %" PRId64 " sinks left; ask for no more",
                    sequence, tracked->gap.begin);
    return evict(llama, tracked, sinks, window, how);
}
