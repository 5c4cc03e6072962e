#include "llama/load.h"

#include "llama/pieces.h"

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
    if (llama->form.sections[section].recurrent)
        return (kvk_ranges){1, {{sequence->position - 1, sequence->position}}};
    bool has_oldest = from->inexact_from == KVK_UNSET;
    for (size_t i = 0; i < from->layout.layer_count; i++)
        has_oldest &= !from->layout.layers[i].sliding ||
                      from->layout.layers[i].window >= llama->stored_window;
    int64_t begin = section == 0 || has_oldest ? 0 : max64(sequence->position - llama->window, 0);
    return kvl_section_needs(llama, sequence, section, begin);
}

static kvk_status give(const kvl_source *source, bool whole, kvl_blob *blob)
{
    const kvk_llama *llama = source->llama;
    kvk_ranges needs[KVG_MAX_SECTIONS] = {0};
    for (size_t i = 0; i < llama->form.section_count; i++)
        needs[i] = rows_to_load(llama, source->sequence, source->session, i);
    if (whole || !kvl_takes_pieces(llama)) {
        TRY(kvl_blob_read(source, needs, blob));
        return kvl_blob_give(llama, source->sequence->id, blob);
    }
    for (size_t i = 0; i < needs->count; i++)
        TRY(kvl_give_pieces(source, needs->at[i]));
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

static kvk_status place(const kvk_llama *llama, kvl_sequence *sequence, const kvk_session *from,
                        arena *memory)
{
    kvl_sequence_empty(llama, sequence);
    TRY(check_layout(llama, from, memory));
    sequence->position = from->position;
    sequence->inexact_from = from->inexact_from;
    TRY(take_gap(sequence, from));
    TRY(take_shift(sequence, from, memory));
    if (kvl_room(llama, sequence) < 0)
        return FAIL(KVK_UNSUPPORTED, "what is stored needs a larger context");
    return KVK_OK;
}

kvk_status kvl_load(const kvk_llama *llama, kvl_sequence *sequence, const kvk_session *from,
                    const llama_token *ids, kvl_blob *kept)
{
    kvl_blob own = {0}, *blob = kept ? kept : &own;
    kvk_status status = place(llama, sequence, from, &blob->memory);
    if (status == KVK_OK)
        status = give(&(kvl_source){llama, sequence, from, ids}, kept != NULL, blob);
    kvl_blob_free(&own);
    return status;
}
