#include "session/write/capture.h"

#include "base/ranges.h"
#include "base/sizes.h"
#include "core/feed.h"
#include "core/layout.h"
#include "core/paging.h"
#include "storage/index/spans.h"

#define TOO_MUCH (SIZE_MAX / 4)

/* The same steps measure and copy. While they measure there is no room, and every place is NULL. */
typedef struct packer {
    uint8_t *room;
    size_t used;
} packer;

static void *reserve(packer *to, uint64_t count, uint64_t size, size_t alignment)
{
    size_t at = (to->used + alignment - 1) & ~(alignment - 1), bytes = 0;
    bool absurd =
        __builtin_mul_overflow(count, size, &bytes) || bytes >= TOO_MUCH || at >= TOO_MUCH;
    to->used = absurd ? TOO_MUCH : at + bytes;
    return to->room ? to->room + at : NULL;
}

static void *keep(packer *to, const void *items, uint64_t count, uint64_t size)
{
    void *place = items ? reserve(to, count, size, sizeof(uint64_t)) : NULL;
    return place ? memcpy(place, items, count * size) : NULL;
}

static const char *keep_text(packer *to, const char *text)
{
    return text ? keep(to, text, strlen(text) + 1, 1) : NULL;
}

static const kvk_field *keep_fields(packer *to, const kvk_field *fields, size_t count)
{
    kvk_field *kept = keep(to, fields, count, sizeof *fields);
    for (size_t i = 0; i < count; i++) {
        kvk_field field = {keep_text(to, fields[i].key), NULL};
        field.value = keep_text(to, fields[i].value);
        if (kept)
            kept[i] = field;
    }
    return kept;
}

static const kvk_model *keep_model(packer *to, const kvk_model *model)
{
    if (!model)
        return NULL;
    kvk_model copy = *model;
    copy.name = keep_text(to, model->name);
    copy.fields = keep_fields(to, model->fields, model->field_count);
    copy.notes = keep_fields(to, model->notes, model->note_count);
    return keep(to, &copy, 1, sizeof copy);
}

static void keep_tensors(packer *to, kvk_layer *layer)
{
    kvk_tensor *tensors = keep(to, layer->tensors, layer->tensor_count, sizeof *tensors);
    kvk_state_tensor *states = keep(to, layer->states, layer->state_count, sizeof *states);
    for (size_t i = 0; i < layer->tensor_count; i++) {
        const char *name = keep_text(to, layer->tensors[i].name);
        if (tensors)
            tensors[i].name = name;
    }
    for (size_t i = 0; i < layer->state_count; i++) {
        const char *name = keep_text(to, layer->states[i].name);
        if (states)
            states[i].name = name;
    }
    layer->tensors = tensors;
    layer->states = states;
}

static const kvk_layout *keep_layout(packer *to, const kvk_layout *layout)
{
    kvk_layer *layers = keep(to, layout->layers, layout->layer_count, sizeof *layers);
    kvk_layer own = {0};
    for (size_t i = 0; i < layout->layer_count; i++) {
        if (i == 0 || !layers_share_tensors(&layout->layers[i - 1], &layout->layers[i])) {
            own = layout->layers[i];
            keep_tensors(to, &own);
        }
        if (layers) {
            layers[i].tensors = own.tensors;
            layers[i].states = own.states;
        }
    }
    return keep(to, &(kvk_layout){layers, layout->layer_count, layout->coords}, 1, sizeof *layout);
}

/* The position of the update's first token, or KVK_UNSET if only the store knows it. */
static int64_t stated_origin(const kvk_update *update)
{
    if (update->flags & (KVK_EXPECT_NEW | KVK_REPLACE))
        return 0;
    return update->rewind_to != KVK_UNSET ? update->rewind_to : update->expect_position;
}

/* Of an input with pages, only what its layer keeps may be touched. */
static kvk_ranges rows_to_keep(const kvk_update *update, const kvk_layer *layer, size_t index,
                               int64_t origin)
{
    kvk_range given = {first_row_given(update, &update->inputs[index]), update->tokens};
    kvk_ranges positions = {1, {range_shift(given, origin)}};
    return update->pages ? kvk_layer_holds(layer, &positions, positions.at[0].end) : positions;
}

static kvk_input keep_rows(packer *to, const kvk_update *update, const kvk_layer *layer,
                           const kvk_tensor *tensor, size_t index)
{
    int64_t origin = update->pages ? stated_origin(update) : 0, end = origin + update->tokens;
    kvk_ranges kept = rows_to_keep(update, layer, index, origin);
    int64_t begin = kept.count > 0 ? kept.at[0].begin : end - 1;
    uint64_t row_bytes = kvk_row_bytes(tensor);
    uint8_t *packed = reserve(to, (uint64_t)(end - begin), row_bytes, CAPTURE_ALIGNMENT);
    for (size_t i = 0; packed && i < kept.count; i++)
        input_gather(update, index, tensor, origin, kept.at[i],
                     packed + (uint64_t)(kept.at[i].begin - begin) * row_bytes);
    return (kvk_input){.data = packed, .rows = end - begin};
}

static void keep_buffers(packer *to, const kvk_update *update, kvk_update *copy)
{
    const kvk_input *inputs = update->tokens > 0 ? update->inputs : NULL;
    kvk_input *rows = keep(to, inputs, update->input_count, sizeof *rows);
    const void **state = keep(to, update->state, update->state_count, sizeof *state);
    size_t tensor = 0, index = 0;
    for (size_t i = 0; i < update->layout->layer_count; i++) {
        const kvk_layer *layer = &update->layout->layers[i];
        for (size_t t = 0; inputs && t < layer->tensor_count; t++, tensor++) {
            kvk_input kept = keep_rows(to, update, layer, &layer->tensors[t], tensor);
            if (rows)
                rows[tensor] = kept;
        }
        for (size_t t = 0; update->state && t < layer->state_count; t++, index++) {
            const void *kept =
                keep(to, update->state[index], kvk_state_bytes(&layer->states[t]), 1);
            if (state)
                state[index] = kept;
        }
    }
    copy->inputs = rows;
    copy->pages = NULL;
    copy->state = state;
}

static void pack(packer *to, const kvk_update *update)
{
    kvk_update *place = reserve(to, 1, sizeof *place, CAPTURE_ALIGNMENT);
    kvk_update copy = *update;
    uint64_t tokens = (uint64_t)update->tokens;
    copy.session = keep_text(to, update->session);
    copy.scope = keep_text(to, update->scope);
    copy.checkpoint_label = keep_text(to, update->checkpoint_label);
    copy.model = keep_model(to, update->model);
    copy.layout = keep_layout(to, update->layout);
    copy.metadata = keep_fields(to, update->metadata, update->metadata_count);
    copy.ids = keep(to, update->ids, tokens, sizeof *update->ids);
    copy.coords = keep(to, update->coords, tokens, update->layout->coords * sizeof *update->coords);
    copy.spans = keep(to, update->spans, update->span_count, sizeof *update->spans);
    keep_buffers(to, update, &copy);
    (void)reserve(to, 0, 0, CAPTURE_ALIGNMENT);
    if (place)
        *place = copy;
}

static kvk_status inputs_check(const kvk_update *update)
{
    TRY(buffers_check(update, kvf_tensor_count(update->layout), kvf_state_count(update->layout),
                      update->layout->coords));
    if (update->tokens == 0)
        return KVK_OK;
    int64_t origin = stated_origin(update);
    if (update->pages && origin == KVK_UNSET)
        return FAIL(KVK_INVALID, "a queued update with pages needs to know the position of its "
                                 "first token; give expect_position");
    if (update->pages && update->tokens > KVK_MAX_POSITION - origin)
        return FAIL(KVK_LIMIT, "the update ends past the limit of %" PRId64 " positions",
                    KVK_MAX_POSITION);
    for (size_t i = 0, index = 0; i < update->layout->layer_count; i++) {
        const kvk_layer *layer = &update->layout->layers[i];
        for (size_t t = 0; t < layer->tensor_count; t++, index++) {
            TRY(input_check(update, index, &layer->tensors[t]));
            if (!update->pages)
                continue;
            kvk_ranges kept = rows_to_keep(update, layer, index, origin);
            TRY(paging_cover(update->pages, &kept));
        }
    }
    return KVK_OK;
}

kvk_status capture_measure(const kvk_update *update, size_t *size)
{
    TRY(inputs_check(update));
    TRY(spans_check(update->spans, update->span_count, (kvk_range){0, KVK_MAX_POSITION}));
    packer measured = {0};
    pack(&measured, update);
    *size = measured.used >= TOO_MUCH ? SIZE_MAX : measured.used;
    return KVK_OK;
}

void capture_copy(const kvk_update *update, void *room)
{
    pack(&(packer){room, 0}, update);
}
