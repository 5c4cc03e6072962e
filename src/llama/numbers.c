#include "llama/numbers.h"

#include "ggml/types.h"

#include <math.h>

/* kvk_decode() does not know all of ggml's types. */
static void to_floats(enum ggml_type type, const void *elements, size_t count, float *out)
{
    if (type == GGML_TYPE_F32)
        memcpy(out, elements, count * sizeof *out);
    else
        ggml_get_type_traits(type)->to_float(elements, out, (int64_t)count);
    for (size_t i = 0; i < count; i++)
        out[i] = isfinite(out[i]) ? out[i] : 0;
}

/* `cells` are indexes in the tensor's section. */
static kvk_status take_rows(const kvl_blob *blob, const kvg_place *place, const int64_t *cells,
                            size_t count, arena *memory, kvk_sample *sample)
{
    const kvg_tensor *tensor = kvl_tensor_at(blob, place);
    enum ggml_type type = (enum ggml_type)tensor->type;
    if (!kvg_is_repeatable(&blob->state, place->section, place->tensor))
        return KVK_OK;
    if (type >= GGML_TYPE_COUNT || (type != GGML_TYPE_F32 && !ggml_get_type_traits(type)->to_float))
        return KVK_OK;
    size_t width = tensor->row_bytes / ggml_type_size(type) * (size_t)ggml_blck_size(type);
    uint8_t *row = arena_alloc(memory, tensor->row_bytes, 1);
    float *floats = arena_alloc(memory, count * width, sizeof *floats);
    if (!row || !floats)
        return FAIL_MEMORY();
    for (size_t i = 0; i < count; i++) {
        if (cells[i] < 0)
            return KVK_OK;
        kvl_blob_copy_row(blob, place, cells[i], row);
        to_floats(type, row, width, floats + i * width);
    }
    *sample = (kvk_sample){KVK_F32, floats, count * width};
    return KVK_OK;
}

static void find_cells(const kvg_state *state, size_t section, kvk_range positions, int64_t *cells)
{
    const kvg_section *in = &state->sections[section];
    memset(cells, 0xff, (size_t)range_size(positions) * sizeof *cells);
    for (size_t i = 0; i < in->cell_count; i++) {
        int64_t position = in->cells[i * state->coords];
        if (position >= positions.begin && position < positions.end)
            cells[position - positions.begin] = (int64_t)i;
    }
}

kvk_status kvl_numbers_take(const kvk_llama *llama, const kvl_blob *blob, kvk_range cells,
                            arena *memory, kvl_numbers *numbers)
{
    const kvg_mapping *mapping = &llama->mapping;
    size_t tokens = (size_t)range_size(cells), count = mapping->tensor_count + mapping->state_count;
    kvk_sample *at = arena_alloc(memory, count, sizeof *at);
    int64_t *found = arena_alloc(memory, KVG_MAX_SECTIONS * tokens, sizeof *found);
    if (!at || !found)
        return FAIL_MEMORY();
    *numbers = (kvl_numbers){at, count};
    for (size_t i = 0; i < count; i++)
        at[i].dtype = KVK_F32;
    for (size_t i = 0; i < blob->state.section_count; i++)
        find_cells(&blob->state, i, cells, found + i * tokens);
    for (const kvg_place *place = mapping->tensors;
         place < mapping->tensors + mapping->tensor_count; place++)
        TRY(take_rows(blob, place, found + place->section * tokens, tokens, memory, at++));
    for (size_t i = 0; i < mapping->state_count; i++) {
        const int64_t *last = found + (mapping->states[i].section + 1) * tokens - 1;
        TRY(take_rows(blob, &mapping->states[i], last, 1, memory, at++));
    }
    return KVK_OK;
}

double kvl_numbers_distance(const kvl_numbers *one, const kvl_numbers *other)
{
    double worst = 0;
    for (size_t t = 0; t < one->count && t < other->count; t++) {
        const float *a = one->at[t].data, *b = other->at[t].data;
        double apart = 0, squares = 0;
        for (size_t i = 0; i < one->at[t].count && i < other->at[t].count; i++) {
            apart += ((double)a[i] - b[i]) * ((double)a[i] - b[i]);
            squares += ((double)a[i] * a[i] + (double)b[i] * b[i]) / 2;
        }
        worst = apart > 0 ? fmax(worst, apart / squares) : worst;
    }
    return sqrt(worst);
}

static bool has_coarse_rows(const kvk_llama *llama)
{
    for (size_t i = 0; i < llama->mapping.tensor_count; i++) {
        const kvg_place *place = &llama->mapping.tensors[i];
        int32_t type = llama->form.sections[place->section].tensors[place->tensor].type;
        if (kvg_element_bytes(kvg_dtype_of(type)) < 2 && type != GGML_TYPE_Q8_0)
            return true;
    }
    return false;
}

/* About twice what docs/internals/probes.md shows as measured. Rounding may also give a token
 * another expert. */
double kvl_rounding(const kvk_llama *llama)
{
    return (has_coarse_rows(llama) ? 0.22 : 0.1) + (llama->has_experts ? 0.08 : 0);
}

static bool all_finite(const kvl_blob *blob, const kvg_place *places, size_t count)
{
    for (const kvg_place *place = places; count > 0; place++, count--) {
        const kvg_tensor *tensor = kvl_tensor_at(blob, place);
        kvk_dtype dtype = kvg_dtype_of(tensor->type);
        uint64_t bytes = tensor->row_bytes * blob->state.sections[place->section].cell_count;
        uint64_t group = kvk_dtype_bytes(dtype, 1) > 0 ? 1 : 32;
        if (!kvk_is_finite(dtype, blob->bytes + tensor->offset,
                           bytes / kvk_dtype_bytes(dtype, group) * group))
            return false;
    }
    return true;
}

bool kvl_blob_is_finite(const kvk_llama *llama, const kvl_blob *blob)
{
    const kvg_mapping *mapping = &llama->mapping;
    return !blob->bytes || (all_finite(blob, mapping->tensors, mapping->tensor_count) &&
                            all_finite(blob, mapping->states, mapping->state_count));
}
