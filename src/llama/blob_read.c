#include "llama/blob_read.h"

static kvk_status plan_section(const kvk_llama *llama, const kvl_sequence *sequence,
                               kvk_ranges needs, size_t index, kvl_blob *blob)
{
    kvg_section *section = &blob->state.sections[index];
    size_t width = blob->state.coords;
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

static kvk_status read_section(const kvk_llama *llama, const kvk_session *from, kvk_ranges needs,
                               size_t section, kvl_blob *blob)
{
    const kvg_mapping *mapping = &llama->mapping;
    kvk_output *outputs = arena_alloc(&blob->memory, mapping->tensor_count, sizeof *outputs);
    if (!outputs)
        return FAIL_MEMORY();
    int64_t cell = 0;
    for (size_t i = 0; i < needs.count; cell += range_size(needs.at[i++])) {
        for (size_t t = 0; t < mapping->tensor_count; t++)
            if (mapping->tensors[t].section == section)
                outputs[t] = kvl_blob_rows(llama, blob, t, cell);
        TRY(kvk_read(from, &needs.at[i], outputs, mapping->tensor_count));
    }
    return KVK_OK;
}

kvk_status kvl_blob_read(const kvl_source *source, const kvk_ranges *needs, kvl_blob *blob)
{
    const kvk_llama *llama = source->llama;
    const kvk_session *from = source->session;
    blob->state = llama->form;
    blob->state.ids = source->ids;
    blob->state.sequence = source->sequence->id;
    for (size_t i = 0; i < blob->state.section_count; i++)
        TRY(plan_section(llama, source->sequence, needs[i], i, blob));
    TRY(kvl_blob_lay_out(blob));
    for (size_t i = 0; i < blob->state.section_count; i++)
        if (!blob->state.sections[i].recurrent)
            TRY(read_section(llama, from, needs[i], i, blob));
    for (size_t i = 0; i < llama->mapping.state_count; i++)
        TRY(kvk_read_state(from, i, NULL,
                           blob->bytes + kvl_tensor_at(blob, &llama->mapping.states[i])->offset));
    return KVK_OK;
}
