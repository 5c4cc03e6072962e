#include "core/feed.h"

#include "base/arguments.h"
#include "base/ranges.h"
#include "core/numeric/grid.h"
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

static int64_t first_row_given(const kvk_update *update, const kvk_input *input)
{
    return input->rows == 0 ? 0 : update->tokens - input->rows;
}

kvk_status input_check(const kvk_update *update, const kvk_input *input, const kvk_tensor *tensor)
{
    if (!input->data)
        return FAIL(KVK_INVALID, "the input for \"%s\" has no data", tensor->name);
    if (input->rows < 0 || input->rows > update->tokens)
        return FAIL(KVK_INVALID,
                    "the input for \"%s\" has %" PRId64 " rows, but the update has %" PRId64
                    " tokens",
                    tensor->name, input->rows, update->tokens);
    return input->element_stride != 0 ? grid_check(tensor, input->element_stride) : KVK_OK;
}

static kvk_status input_supplies(const kvk_update *update, const kvk_input *input,
                                 const kvk_tensor *tensor, int64_t first_needed)
{
    TRY(input_check(update, input, tensor));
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
            if (input_supplies(update, &update->inputs[member->first_tensor + t],
                               &member->layer->tensors[t], rows->at[0].begin) != KVK_OK)
                return FAIL(KVK_INVALID, "layer %" PRIu32 ": %s", member->layer->number,
                            kvk_error());
    }
    return KVK_OK;
}

static kvk_input input_of(const feed *from, size_t index)
{
    switch (from->lane->part) {
    case KVK_PART_IDS:
        return (kvk_input){.data = from->update->ids};
    case KVK_PART_COORDS:
        return (kvk_input){.data = from->update->coords};
    case KVK_PART_STATE:
        return (kvk_input){.data = from->update->state[index]};
    default:
        return from->update->inputs[index];
    }
}

const uint8_t *feed_row(const feed *from, const lane_layer *member, size_t tensor, int64_t row)
{
    if (from->source || from->lane->part != KVK_PART_ROWS)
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
    kvk_input input = input_of(from, index);
    int64_t first = rows.begin - first_row_given(from->update, &input);
    const uint8_t *whole =
        range_size(rows) == 1 ? feed_row(from, member, tensor, rows.begin) : NULL;
    if (whole) {
        memcpy(out, whole, member->row_bytes[tensor]);
        return KVK_OK;
    }
    grid layout = grid_of(&member->layer->tensors[tensor], member->row_bytes[tensor],
                          input.token_stride, input.head_stride, input.element_stride);
    grid_gather(&layout, (const uint8_t *)input.data + first * layout.token, out,
                (size_t)range_size(rows));
    return KVK_OK;
}
