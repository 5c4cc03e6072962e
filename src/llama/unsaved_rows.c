#include "llama/unsaved_rows.h"

#include "llama/sequence.h"

static int64_t position_of(const kvl_sequence *sequence, const kvg_state *state, size_t section,
                           size_t cell)
{
    return kvl_prompt_position(sequence, state->sections[section].cells[cell * state->coords]);
}

/* The first section of a whole state has every token that is held. */
static kvk_status notice_gap(kvl_sequence *sequence, kvl_blob *whole)
{
    const kvg_state *state = &whole->state;
    size_t held = state->sections[0].cell_count;
    if ((int64_t)held == kvl_held(sequence))
        return KVK_OK;
    bool *seen = arena_alloc(&whole->memory, held + 1, sizeof *seen);
    if (!seen)
        return FAIL_MEMORY();
    for (size_t i = 0; i < held; i++)
        seen[min64(position_of(sequence, state, 0, i), (int64_t)held)] = true;
    kvk_range gap = {0};
    while (gap.begin < (int64_t)held && seen[gap.begin])
        gap.begin++;
    gap.end = gap.begin + sequence->position - (int64_t)held;
    bool single = (int64_t)held < kvl_held(sequence);
    for (size_t i = 0; single && i < held; i++) {
        int64_t position = position_of(sequence, state, 0, i);
        single = position < gap.begin || position >= gap.end;
    }
    if (!single)
        return FAIL(KVK_UNSUPPORTED,
                    "sequence %d holds other than its first and its newest tokens, a cell for "
                    "each; evict with kvk_llama_evict(), or resume the prompt",
                    sequence->id);
    sequence->gap = gap;
    sequence->gap_is_new = true;
    /* It happened at some time since the last save. */
    kvl_sequence_mark_inexact(sequence, sequence->base.position);
    return KVK_OK;
}

static kvk_status take_state(kvl_sequence *sequence, kvl_unsaved_rows *unsaved)
{
    const kvk_llama *llama = unsaved->llama;
    bool as_known = !kvl_attends(llama) || kvl_has_cells(llama, sequence->id, kvl_held(sequence));
    if (as_known && unsaved->begin == sequence->position)
        return KVK_OK;
    bool in_part = as_known && unsaved->begin >= sequence->gap.end;
    TRY(kvl_blob_take(llama, sequence->id,
                      in_part ? kvl_cell_position(sequence, unsaved->begin) : 0, &unsaved->blob));
    return as_known ? KVK_OK : notice_gap(sequence, &unsaved->blob);
}

static kvk_status index_cells(const kvl_sequence *sequence, kvl_unsaved_rows *unsaved,
                              size_t section)
{
    const kvg_state *state = &unsaved->blob.state;
    const int32_t *cells = state->sections[section].cells;
    size_t count = (size_t)(sequence->position - unsaved->begin);
    int32_t *cell_of = arena_alloc(&unsaved->blob.memory, count, sizeof *cell_of);
    if (!(unsaved->cell_of[section] = cell_of))
        return FAIL_MEMORY();
    memset(cell_of, 0xff, count * sizeof *cell_of);
    for (size_t i = 0; i < state->sections[section].cell_count; i++, cells += state->coords) {
        int64_t position = position_of(sequence, state, section, i);
        if (position >= sequence->position || cells[state->coords / 2] != cells[0] ||
            cells[state->coords - 1] != cells[0])
            return FAIL(KVK_UNSUPPORTED,
                        "sequence %d has cells that are not text, or are left from a failed "
                        "decode; resume the prompt",
                        sequence->id);
        if (position >= unsaved->begin)
            cell_of[position - unsaved->begin] = (int32_t)i;
    }
    return KVK_OK;
}

/* Checks that a section has the cells that are needed, and tells whether they are one run. */
static kvk_status check_cells(const kvl_sequence *sequence, kvl_unsaved_rows *unsaved,
                              size_t section, bool *in_order)
{
    kvk_ranges needs = kvl_section_needs(unsaved->llama, sequence, section, unsaved->begin);
    *in_order &= needs.count == 1;
    for (const kvk_range *range = needs.at; range < needs.at + needs.count; range++)
        for (int64_t at = range->begin; at < range->end; at++) {
            const int32_t *cell = &unsaved->cell_of[section][at - unsaved->begin];
            if (*cell < 0 && (section == 0 || at >= unsaved->first_seen))
                return FAIL(KVK_UNSUPPORTED,
                            "llama.cpp no longer has position %" PRId64
                            " of sequence %d in its sliding layers; resume the prompt",
                            at, sequence->id);
            unsaved->lacks_oldest |= *cell < 0 && !unsaved->llama->chunked;
            *in_order &= *cell >= 0 && (at == range->begin || *cell == cell[-1] + 1);
        }
    return KVK_OK;
}

/* Whether a row of a sliding layer is stored although no later token sees it. */
static bool is_unseen(const kvl_unsaved_rows *unsaved, int64_t position)
{
    return unsaved->llama->chunked ? position < unsaved->first_seen
                                   : position == unsaved->first_seen - 1;
}

static kvk_status fetch_rows(void *context, kvk_part part, size_t index, kvk_range range, void *out)
{
    (void)part;
    const kvl_unsaved_rows *unsaved = context;
    const kvg_place *place = &unsaved->llama->mapping.tensors[index];
    const kvg_tensor *tensor = kvl_tensor_at(&unsaved->blob, place);
    uint8_t *to = out;
    for (int64_t row = range.begin; row < range.end; row++, to += tensor->row_bytes) {
        int32_t cell = unsaved->cell_of[place->section][row];
        if (cell >= 0)
            kvl_blob_copy_row(&unsaved->blob, place, cell, to);
        else if (place->section > 0 && is_unseen(unsaved, unsaved->begin + row))
            memset(to, 0, tensor->row_bytes);
        else
            return FAIL(KVK_NOT_HELD,
                        "the session needs position %" PRId64 ", which llama.cpp has "
                        "evicted; resume the prompt",
                        unsaved->begin + row);
    }
    return KVK_OK;
}

static kvk_status point_at_rows(const kvl_sequence *sequence, kvl_unsaved_rows *unsaved,
                                kvk_update *update)
{
    const kvg_mapping *mapping = &unsaved->llama->mapping;
    kvk_input *inputs = arena_alloc(&unsaved->blob.memory, mapping->tensor_count, sizeof *inputs);
    if (!inputs)
        return FAIL_MEMORY();
    for (size_t i = 0; i < mapping->tensor_count; i++) {
        size_t section = mapping->tensors[i].section;
        kvk_range needs =
            kvl_section_needs(unsaved->llama, sequence, section, unsaved->begin).at[0];
        kvk_output rows = kvl_blob_rows(unsaved->llama, &unsaved->blob, i,
                                        unsaved->cell_of[section][needs.begin - unsaved->begin]);
        inputs[i] = (kvk_input){rows.data, rows.token_stride, rows.head_stride, rows.element_stride,
                                range_size(needs)};
    }
    update->inputs = inputs;
    update->input_count = mapping->tensor_count;
    return KVK_OK;
}

static kvk_status give_rows(const kvl_sequence *sequence, kvl_unsaved_rows *unsaved,
                            kvk_update *update)
{
    const kvg_state *state = &unsaved->blob.state;
    bool in_order = true;
    for (size_t i = 0; i < state->section_count && !state->sections[i].recurrent; i++) {
        TRY(index_cells(sequence, unsaved, i));
        TRY(check_cells(sequence, unsaved, i, &in_order));
    }
    if (in_order)
        return point_at_rows(sequence, unsaved, update);
    unsaved->source = (kvk_source){.fetch = fetch_rows, .context = unsaved};
    update->source = &unsaved->source;
    return KVK_OK;
}

static kvk_status give_state(const kvl_sequence *sequence, kvl_unsaved_rows *unsaved,
                             kvk_update *update)
{
    const kvg_mapping *mapping = &unsaved->llama->mapping;
    if (mapping->state_count == 0)
        return KVK_OK;
    if (position_of(sequence, &unsaved->blob.state, mapping->states[0].section, 0) !=
        sequence->position - 1)
        return FAIL(
            KVK_UNSUPPORTED,
            "the recurrent state of sequence %d is not of its last token; resume the prompt",
            sequence->id);
    const void **state = arena_alloc(&unsaved->blob.memory, mapping->state_count, sizeof *state);
    if (!state)
        return FAIL_MEMORY();
    for (size_t i = 0; i < mapping->state_count; i++)
        state[i] = unsaved->blob.bytes + kvl_tensor_at(&unsaved->blob, &mapping->states[i])->offset;
    update->state = state;
    update->state_count = mapping->state_count;
    return KVK_OK;
}

kvk_status kvl_unsaved_rows_take(const kvk_llama *llama, kvl_sequence *sequence,
                                 kvl_unsaved_rows *unsaved, kvk_update *update)
{
    unsaved->llama = llama;
    unsaved->begin = sequence->base.position;
    unsaved->first_seen = kvl_first_seen(llama, sequence);
    TRY(take_state(sequence, unsaved));
    update->tokens = sequence->position - unsaved->begin;
    if (update->tokens == 0)
        return KVK_OK;
    size_t width = llama->form.coords;
    int32_t *coords =
        arena_alloc(&unsaved->blob.memory, (size_t)update->tokens, width * sizeof *coords);
    if (!(update->coords = coords))
        return FAIL_MEMORY();
    kvl_fill_coords(sequence, (kvk_range){unsaved->begin, sequence->position}, width, coords);
    TRY(give_rows(sequence, unsaved, update));
    /* llama.cpp may give that row's cell to another sequence. Inexact sessions never use it. */
    if (unsaved->lacks_oldest)
        kvl_sequence_mark_inexact(sequence, unsaved->first_seen - 1);
    return give_state(sequence, unsaved, update);
}
