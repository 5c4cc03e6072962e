#include "core/feed.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "core/numeric/grid.h"
#include "core/paging.h"
#include "core/retention.h"

kvk_status buffers_check(const kvk_update *update, size_t tensors, size_t states, uint32_t coords)
{
    if (update_has_state(update) && states == 0)
        return FAIL(KVK_WRONG_LAYOUT, "the update has state, but its layout has no state tensors");
    if (update->state && update->state_count != states)
        return FAIL(KVK_WRONG_LAYOUT, "it has %zu state tensors, but the update has %zu", states,
                    update->state_count);
    for (size_t i = 0; update->state && i < update->state_count; i++)
        if (!update->state[i])
            return FAIL(KVK_INVALID, "state tensor %zu is NULL; give all of them, or none", i);
    if (update->tokens == 0)
        return KVK_OK;
    if (coords == 0 ? update->coords != NULL : !update->coords && !update->source)
        return FAIL(KVK_WRONG_LAYOUT,
                    "it has %" PRIu32 " coordinates per token, but the update has %s", coords,
                    update->coords ? "some" : "none");
    if (update->source)
        return KVK_OK;
    if (update->input_count != tensors)
        return FAIL(KVK_WRONG_LAYOUT, "it has %zu per-token tensors, but the update has %zu inputs",
                    tensors, update->input_count);
    if (tensors > 0)
        REQUIRE(update->inputs);
    return KVK_OK;
}

kvk_status input_check(const kvk_update *update, size_t index, const kvk_tensor *tensor)
{
    const kvk_input *input = &update->inputs[index];
    if (!input->data)
        return FAIL(KVK_INVALID, "the input for \"%s\" has no data", tensor->name);
    if (input->rows < 0 || input->rows > update->tokens)
        return FAIL(KVK_INVALID,
                    "the input for \"%s\" has %" PRId64 " rows, but the update has %" PRId64
                    " tokens",
                    tensor->name, input->rows, update->tokens);
    if (update->pages)
        TRY(paging_stride_check(update->pages, index, tensor));
    return input->element_stride != 0 ? grid_check(tensor, input->element_stride) : KVK_OK;
}

static kvk_status input_supplies(const kvk_update *update, size_t index, const kvk_tensor *tensor,
                                 int64_t first_needed)
{
    const kvk_input *input = &update->inputs[index];
    TRY(input_check(update, index, tensor));
    if (first_row_given(update, input) > first_needed)
        return FAIL(KVK_INVALID,
                    "the input for \"%s\" has only the newest %" PRId64
                    " rows, but the layer needs %" PRId64,
                    tensor->name, input->rows, update->tokens - first_needed);
    return KVK_OK;
}

kvk_status feed_check(const feed *from, const kvk_ranges *rows)
{
    const kvk_update *update = from->update;
    if (from->source || from->lane->part != KVK_PART_ROWS || rows->count == 0)
        return KVK_OK;
    for (size_t i = 0; i < from->lane->layer_count; i++) {
        const lane_layer *member = &from->lane->layers[i];
        for (size_t t = 0; t < member->layer->tensor_count; t++)
            if (input_supplies(update, member->first_tensor + t, &member->layer->tensors[t],
                               rows->at[0].begin) != KVK_OK)
                return FAIL(KVK_INVALID, "layer %" PRIu32 ": %s", member->layer->number,
                            kvk_error());
    }
    kvk_ranges positions = *rows;
    for (size_t i = 0; i < rows->count; i++)
        positions.at[i] = range_shift(rows->at[i], from->position);
    return update->pages ? paging_cover(update->pages, &positions) : KVK_OK;
}

void input_gather(const kvk_update *update, size_t index, const kvk_tensor *tensor, int64_t origin,
                  kvk_range positions, uint8_t *out)
{
    const kvk_input *input = &update->inputs[index];
    uint64_t row_bytes = kvk_row_bytes(tensor);
    grid layout =
        grid_of(tensor, row_bytes, input->token_stride, input->head_stride, input->element_stride);
    if (!update->pages)
        positions = range_shift(positions, -origin - first_row_given(update, input));
    while (positions.begin < positions.end) {
        page_run run = paging_cut(update->pages, index, positions);
        grid_gather(&layout, (const uint8_t *)input->data + run.offset + run.slot * layout.token,
                    out, (size_t)run.rows);
        out += (uint64_t)run.rows * row_bytes;
        positions.begin += run.rows;
    }
}

/* Ids, coordinates and state are always packed. */
static const uint8_t *packed_part(const feed *from)
{
    if (from->lane->part == KVK_PART_STATE)
        return from->update->state[from->state_index];
    return (const uint8_t *)(from->lane->part == KVK_PART_IDS ? from->update->ids
                                                              : from->update->coords);
}

const uint8_t *feed_row(const feed *from, const lane_layer *member, size_t tensor, int64_t row)
{
    if (from->source || from->lane->part != KVK_PART_ROWS || from->update->pages)
        return NULL;
    const kvk_input *input = &from->update->inputs[member->first_tensor + tensor];
    bool first = row == first_row_given(from->update, input);
    return first && input->head_stride == 0 && input->element_stride == 0 ? input->data : NULL;
}

kvk_status feed_rows(const feed *from, const lane_layer *member, size_t tensor, kvk_range rows,
                     uint8_t *out)
{
    const kvk_source *source = from->source;
    size_t index =
        from->lane->part == KVK_PART_STATE ? from->state_index : member->first_tensor + tensor;
    if (source)
        return source->fetch(source->context, from->lane->part, index, rows, out);
    uint64_t row_bytes = member->row_bytes[tensor];
    const uint8_t *whole =
        range_size(rows) == 1 ? feed_row(from, member, tensor, rows.begin) : NULL;
    if (from->lane->part != KVK_PART_ROWS)
        whole = packed_part(from) + (uint64_t)rows.begin * row_bytes;
    if (whole)
        memcpy(out, whole, (uint64_t)range_size(rows) * row_bytes);
    else
        input_gather(from->update, index, &member->layer->tensors[tensor], from->position,
                     range_shift(rows, from->position), out);
    return KVK_OK;
}
