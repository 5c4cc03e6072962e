#include "llama/load.h"

static kvk_status take_gap(kvl_sequence *sequence, const kvk_session *from)
{
    const kvk_ranges *kept = &from->history.kept;
    size_t sinks = kept->count > 0 && kept->at[0].begin == 0;
    if (kept->count == 0 || kept->count > sinks + 1 ||
        kept->at[kept->count - 1].end != sequence->position)
        return FAIL(KVK_UNSUPPORTED,
                    "session \"%s\" holds other than its sinks and its newest tokens; trim it",
                    from->name);
    if (kept->count > sinks) {
        sequence->gap = (kvk_range){sinks ? kept->at[0].end : 0, kept->at[sinks].begin};
        kvl_sequence_mark_inexact(sequence, sequence->position);
    }
    return KVK_OK;
}

/* The stored coordinates are the cells' positions, which show any shift. */
static kvk_status take_shift(kvl_sequence *sequence, const kvk_session *from, arena *memory)
{
    int64_t held = kvl_held(sequence), width = from->layout.coords;
    int32_t *coords = arena_alloc(memory, (size_t)(held * width), sizeof *coords);
    if (!coords)
        return FAIL_MEMORY();
    TRY(kvk_read_coords(from, NULL, coords));
    sequence->shift = sequence->position - 1 - coords[(held - 1) * width];
    bool usual = sequence->shift >= 0 && sequence->shift <= range_size(sequence->gap);
    for (int64_t i = 0; usual && i < held * width; i++) {
        int64_t row = i / width;
        usual = coords[i] ==
                kvl_cell_position(
                    sequence, row + (row < sequence->gap.begin ? 0 : range_size(sequence->gap)));
    }
    return usual ? KVK_OK
                 : FAIL(KVK_UNSUPPORTED,
                        "session \"%s\" has coordinates that text would not have; remove it",
                        from->name);
}

/* The oldest row of the stored window is loaded only where it is sure to be the model's. */
static kvk_ranges rows_to_load(const kvk_llama *llama, const kvl_sequence *sequence,
                               const kvk_session *from, size_t section)
{
    bool has_oldest = from->inexact_from == KVK_UNSET;
    for (size_t i = 0; i < from->layout.layer_count; i++)
        has_oldest &= !from->layout.layers[i].sliding ||
                      from->layout.layers[i].window >= llama->stored_window;
    int64_t begin = section == 0 || has_oldest ? 0 : max64(sequence->position - llama->window, 0);
    return kvl_section_needs(llama, sequence, section, begin);
}

static kvk_status plan_section(const kvk_llama *llama, const kvl_sequence *sequence,
                               const kvk_session *from, size_t index, kvl_blob *blob)
{
    kvg_section *section = &blob->state.sections[index];
    size_t width = blob->state.coords;
    kvk_ranges needs = section->recurrent
                           ? (kvk_ranges){1, {{sequence->position - 1, sequence->position}}}
                           : rows_to_load(llama, sequence, from, index);
    section->cell_count = (uint32_t)kvk_ranges_size(&needs);
    section->cells = arena_alloc(&blob->memory, section->cell_count, width * sizeof(int32_t));
    section->tensors = arena_alloc(&blob->memory, section->tensor_count, sizeof(kvg_tensor));
    if (!section->cells || !section->tensors)
        return FAIL_MEMORY();
    memcpy(section->tensors, llama->form.sections[index].tensors,
           section->tensor_count * sizeof(kvg_tensor));
    int32_t *cell = section->cells;
    for (size_t i = 0; i < needs.count; i++) {
        kvl_fill_coords(sequence, needs.at[i], width, cell);
        cell += range_size(needs.at[i]) * (int64_t)width;
    }
    return KVK_OK;
}

static kvk_status read_section(const kvk_llama *llama, const kvl_sequence *sequence,
                               const kvk_session *from, size_t section, kvl_blob *blob)
{
    const kvg_mapping *mapping = &llama->mapping;
    kvk_output *outputs = arena_alloc(&blob->memory, mapping->tensor_count, sizeof *outputs);
    if (!outputs)
        return FAIL_MEMORY();
    kvk_ranges needs = rows_to_load(llama, sequence, from, section);
    int64_t cell = 0;
    for (size_t i = 0; i < needs.count; cell += range_size(needs.at[i++])) {
        for (size_t t = 0; t < mapping->tensor_count; t++)
            if (mapping->tensors[t].section == section)
                outputs[t] = kvl_blob_rows(llama, blob, t, cell);
        TRY(kvk_read(from, &needs.at[i], outputs, mapping->tensor_count));
    }
    return KVK_OK;
}

static kvk_status read_state(const kvk_llama *llama, const kvl_sequence *sequence,
                             const kvk_session *from, const llama_token *ids, kvl_blob *blob)
{
    blob->state = llama->form;
    blob->state.ids = ids;
    blob->state.sequence = sequence->id;
    for (size_t i = 0; i < blob->state.section_count; i++)
        TRY(plan_section(llama, sequence, from, i, blob));
    TRY(kvl_blob_lay_out(blob));
    for (size_t i = 0; i < blob->state.section_count; i++)
        if (!blob->state.sections[i].recurrent)
            TRY(read_section(llama, sequence, from, i, blob));
    for (size_t i = 0; i < llama->mapping.state_count; i++)
        TRY(kvk_read_state(from, i, NULL,
                           blob->bytes + kvl_tensor_at(blob, &llama->mapping.states[i])->offset));
    return KVK_OK;
}

/* Any window will do that has what the next token sees. */
static kvk_status check_layout(const kvk_llama *llama, const kvk_session *from, arena *memory)
{
    kvk_layout wider = llama->mapping.layout;
    kvk_layer *layers = arena_alloc(memory, wider.layer_count, sizeof *layers);
    if (!layers)
        return FAIL_MEMORY();
    bool as_many = from->layout.layer_count == wider.layer_count;
    for (size_t i = 0; i < wider.layer_count; i++) {
        const kvk_layer *stored = &(as_many ? from->layout.layers : wider.layers)[i];
        layers[i] = wider.layers[i];
        if (layers[i].sliding && (!stored->sliding || stored->window >= llama->window)) {
            layers[i].sliding = stored->sliding;
            layers[i].window = stored->window;
        }
    }
    wider.layers = layers;
    return kvk_check(from, NULL, &wider) == KVK_OK ? KVK_OK
                                                   : FAIL(KVK_UNSUPPORTED, "%s", kvk_error());
}

kvk_status kvl_load(const kvk_llama *llama, kvl_sequence *sequence, const kvk_session *from,
                    const llama_token *ids, kvl_blob *blob)
{
    kvl_sequence_empty(llama, sequence);
    TRY(check_layout(llama, from, &blob->memory));
    sequence->position = from->position;
    sequence->inexact_from = from->inexact_from;
    TRY(take_gap(sequence, from));
    TRY(take_shift(sequence, from, &blob->memory));
    if (kvl_room(llama, sequence) < 0)
        return FAIL(KVK_UNSUPPORTED, "what is stored needs a larger context");
    TRY(read_state(llama, sequence, from, ids, blob));
    return kvl_blob_give(llama, sequence->id, blob);
}
