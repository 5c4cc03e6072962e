#include "support/batch.h"

#include "support/expect.h"
#include "support/pattern.h"
#include "support/shapes.h"

#include <stdlib.h>

static int64_t fill_rows(const batch_plan *plan, size_t index, kvk_range range, uint8_t *out)
{
    assert_that(index < count_tensors(plan->layout), "no tensor %zu", index);
    const kvk_layer *layer = plan->layout->layers;
    for (; index >= layer->tensor_count; layer++)
        index -= layer->tensor_count;
    int64_t row = (int64_t)kvk_row_bytes(&layer->tensors[index]);
    for (int64_t t = range.begin; t < range.end; t++, out += row)
        pattern_row(plan->salt, layer, index, plan->first + t, out);
    return row * (range.end - range.begin);
}

static void fill_ids(const batch_plan *plan, kvk_range range, int32_t *out)
{
    for (int64_t t = range.begin; t < range.end; t++)
        *out++ = pattern_id(plan->salt, plan->first + t);
}

static void fill_coords(const batch_plan *plan, kvk_range range, int32_t *out)
{
    for (int64_t t = range.begin; t < range.end; t++)
        for (uint32_t axis = 0; axis < plan->layout->coords; axis++)
            *out++ = pattern_coord(plan->salt, plan->first + t, axis);
}

static kvk_status fetch(void *context, kvk_part part, size_t index, kvk_range range, void *out)
{
    batch *made = context;
    const batch_plan *plan = &made->plan;
    int64_t limit = part == KVK_PART_STATE ? (int64_t)kvk_state_bytes(state_at(plan->layout, index))
                                           : plan->tokens;
    assert_that(0 <= range.begin && range.begin < range.end && range.end <= limit,
                "part %d of a source was asked for a range that it does not have", (int)part);
    int64_t bytes = 0;
    switch (part) {
    case KVK_PART_ROWS:
        bytes = fill_rows(plan, index, range, out);
        made->fetched_row_bytes += bytes;
        break;
    case KVK_PART_IDS:
        fill_ids(plan, range, out);
        break;
    case KVK_PART_COORDS:
        fill_coords(plan, range, out);
        break;
    case KVK_PART_STATE:
        pattern_state(plan->salt, index, plan->state_position, range, out);
        bytes = range.end - range.begin;
        break;
    }
    if (bytes > made->largest_fetch)
        made->largest_fetch = bytes;
    return KVK_OK;
}

static void add_inputs(batch *made)
{
    const batch_plan *plan = &made->plan;
    int64_t rows = plan->rows ? plan->rows : plan->tokens;
    made->inputs = allocate(count_tensors(plan->layout) * sizeof *made->inputs);
    made->buffers = allocate(count_tensors(plan->layout) * sizeof *made->buffers);
    size_t count = 0;
    for (size_t l = 0; l < plan->layout->layer_count; l++) {
        const kvk_layer *layer = &plan->layout->layers[l];
        for (size_t t = 0; t < layer->tensor_count; t++, count++) {
            buffer *filled = &made->buffers[count];
            *filled = buffer_new(&layer->tensors[t], rows, plan->form);
            for (int64_t i = 0; i < rows; i++)
                buffer_fill(filled, i, plan->salt, layer, plan->first + plan->tokens - rows + i);
            made->inputs[count] = buffer_input(filled);
            made->inputs[count].rows = plan->rows;
        }
    }
    made->update.inputs = made->inputs;
    made->update.input_count = count;
}

static void add_ids_and_coords(batch *made)
{
    const batch_plan *plan = &made->plan;
    size_t bytes = (size_t)plan->tokens * sizeof(int32_t);
    if (!plan->no_ids) {
        made->update.ids = made->ids = allocate(bytes);
        fill_ids(plan, (kvk_range){0, plan->tokens}, made->ids);
    }
    if (plan->layout->coords) {
        made->update.coords = made->coords = allocate(bytes * plan->layout->coords);
        fill_coords(plan, (kvk_range){0, plan->tokens}, made->coords);
    }
}

static void add_state(batch *made)
{
    const batch_plan *plan = &made->plan;
    size_t count = count_states(plan->layout);
    made->state = allocate((count + 1) * sizeof *made->state);
    for (size_t i = 0; i < count; i++) {
        uint64_t bytes = kvk_state_bytes(state_at(plan->layout, i));
        made->state[i] = allocate(bytes);
        pattern_state(plan->salt, i, plan->state_position, (kvk_range){0, (int64_t)bytes},
                      made->state[i]);
    }
    made->update.state = (const void *const *)made->state;
    made->update.state_count = count;
}

batch *batch_new(batch_plan plan)
{
    batch *made = allocate(sizeof *made);
    made->plan = plan;
    made->update = kvk_update_init(plan.session);
    made->update.layout = plan.layout;
    made->update.tokens = plan.tokens;
    if (plan.state_position && plan.state_position != plan.first + plan.tokens)
        made->update.state_position = plan.state_position;
    if (plan.from_source) {
        made->source = (kvk_source){fetch, made, !plan.no_ids, plan.state_position != 0};
        made->update.source = &made->source;
        return made;
    }
    if (plan.tokens) {
        add_inputs(made);
        add_ids_and_coords(made);
    }
    if (plan.state_position)
        add_state(made);
    return made;
}

void batch_free(batch *made)
{
    for (size_t i = 0; made->buffers && i < made->update.input_count; i++)
        free(made->buffers[i].memory);
    for (size_t i = 0; made->state && made->state[i]; i++)
        free(made->state[i]);
    free(made->state);
    free(made->coords);
    free(made->ids);
    free(made->buffers);
    free(made->inputs);
    free(made);
}
