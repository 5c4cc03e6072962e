#include "core/shape.h"

#include "core/hash.h"
#include "core/layout.h"
#include "core/model.h"

#include <stdlib.h>

#define MAX_LANES (LANE_FIRST_LAYERS + 1 + KVK_MAX_WINDOWS)

/* The made-up layer of a lane that holds no layers. */
typedef struct stand_in {
    kvk_layer layer;
    kvk_tensor tensor;
    uint64_t row_bytes;
    lane_layer slot;
} stand_in;

static session_lane stand_in_lane(stand_in *parts, uint8_t number, kvk_part part, kvk_tensor tensor)
{
    parts->tensor = tensor;
    parts->layer = (kvk_layer){.tensors = &parts->tensor, .tensor_count = 1};
    parts->row_bytes = kvk_row_bytes(&tensor);
    parts->slot = (lane_layer){&parts->layer, &parts->row_bytes, parts->row_bytes, 0};
    return (session_lane){number, part, &parts->slot, 1, parts->row_bytes, parts->row_bytes};
}

static bool same_window(const kvk_layer *a, const kvk_layer *b)
{
    return a->window == b->window && a->sinks == b->sinks;
}

/* Lanes are numbered in the order in which their windows first appear. */
static size_t lane_number(const kvk_layer *const *firsts, size_t count, const kvk_layer *layer)
{
    size_t number = LANE_FIRST_LAYERS;
    while (number < count && !same_window(firsts[number], layer))
        number++;
    return number;
}

static kvk_status lanes_count(session_shape *shape, const kvk_layer **firsts, size_t *layer_counts)
{
    size_t windows = 0;
    shape->lane_count = LANE_FIRST_LAYERS;
    for (size_t i = 0; i < shape->layout.layer_count; i++) {
        const kvk_layer *layer = &shape->layout.layers[i];
        shape->tensor_count += layer->tensor_count;
        shape->state_count += layer->state_count;
        if (layer->tensor_count == 0)
            continue;
        size_t number = lane_number(firsts, shape->lane_count, layer);
        if (number == shape->lane_count) {
            if (layer->sliding && ++windows > KVK_MAX_WINDOWS)
                return FAIL(KVK_LIMIT, "the layout is past the limit of %d different windows",
                            KVK_MAX_WINDOWS);
            firsts[shape->lane_count++] = layer;
        }
        layer_counts[number]++;
    }
    return KVK_OK;
}

static kvk_status lane_layers_fill(session_shape *shape, const kvk_layer *const *firsts,
                                   arena *memory)
{
    uint64_t *row_bytes = NULL;
    ALLOC(memory, row_bytes, shape->tensor_count);
    lane_layer next = {0};
    for (size_t i = 0; i < shape->layout.layer_count; i++) {
        const kvk_layer *layer = &shape->layout.layers[i];
        if (layer->tensor_count == 0)
            continue;
        if (!next.layer || !layers_share_tensors(next.layer, layer)) {
            next.row_bytes = row_bytes;
            next.bytes = 0;
            for (size_t t = 0; t < layer->tensor_count; t++, row_bytes++) {
                *row_bytes = kvk_row_bytes(&layer->tensors[t]);
                next.bytes += *row_bytes;
            }
        }
        next.layer = layer;
        session_lane *into = &shape->lanes[lane_number(firsts, shape->lane_count, layer)];
        into->layers[into->layer_count++] = next;
        into->bytes += next.bytes;
        into->widest = next.bytes > into->widest ? next.bytes : into->widest;
        next.first_tensor += layer->tensor_count;
    }
    return KVK_OK;
}

static kvk_status lanes_make(session_shape *shape, arena *memory)
{
    const kvk_layer *firsts[MAX_LANES] = {0};
    size_t layer_counts[MAX_LANES] = {0};
    TRY(lanes_count(shape, firsts, layer_counts));

    stand_in *stand_ins = NULL;
    lane_layer *layers = NULL;
    ALLOC(memory, stand_ins, LANE_FIRST_LAYERS);
    ALLOC(memory, layers, shape->layout.layer_count);
    ALLOC(memory, shape->lanes, shape->lane_count);
    shape->lanes[LANE_IDS] = stand_in_lane(&stand_ins[LANE_IDS], LANE_IDS, KVK_PART_IDS,
                                           (kvk_tensor){"ids", KVK_I32, 1, 1});
    shape->lanes[LANE_COORDS] =
        stand_in_lane(&stand_ins[LANE_COORDS], LANE_COORDS, KVK_PART_COORDS,
                      (kvk_tensor){"coords", KVK_I32, 1, shape->layout.coords});
    shape->lanes[LANE_STATE] = stand_in_lane(&stand_ins[LANE_STATE], LANE_STATE, KVK_PART_STATE,
                                             (kvk_tensor){"state", KVK_U8, 1, 1});
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count; i++) {
        shape->lanes[i] =
            (session_lane){.number = (uint8_t)i, .part = KVK_PART_ROWS, .layers = layers};
        layers += layer_counts[i];
    }
    return lane_layers_fill(shape, firsts, memory);
}

static kvk_status state_offsets_make(session_shape *shape, arena *memory)
{
    ALLOC(memory, shape->state_offsets, shape->state_count + 1);
    int64_t *offset = shape->state_offsets;
    for (size_t i = 0; i < shape->layout.layer_count; i++) {
        const kvk_layer *layer = &shape->layout.layers[i];
        for (size_t s = 0; s < layer->state_count; s++, offset++)
            offset[1] = offset[0] + (int64_t)kvk_state_bytes(&layer->states[s]);
    }
    return KVK_OK;
}

static kvk_status shape_parse(slice encoded, arena *memory, session_shape *result)
{
    *result =
        (session_shape){.encoded = encoded, .checksum = hash_bytes(encoded.data, encoded.size)};
    byte_reader in = {.rest = encoded};
    result->scope = read_text(&in);
    TRY(model_decode(&in, memory, &result->model));
    result->identity = model_identity(&result->model, result->scope);
    result->layout_checksum = hash_bytes(in.rest.data, in.rest.size);
    TRY(layout_decode(&in, memory, &result->layout));
    if (in.failed || in.rest.size > 0 || model_check(&result->model) != KVK_OK ||
        layout_check(&result->layout) != KVK_OK)
        return FAIL_DAMAGED("the record of its model and layout");
    TRY(lanes_make(result, memory));
    return state_offsets_make(result, memory);
}

kvk_status shape_decode(slice encoded, arena *memory, session_shape *result)
{
    const char *copy = NULL;
    TRY(arena_text(memory, encoded.data, encoded.size, &copy));
    return shape_parse((slice){(const uint8_t *)copy, encoded.size}, memory, result);
}

kvk_status shape_make(const char *scope, const kvk_model *model, const kvk_layout *layout,
                      arena *memory, session_shape *result)
{
    byte_writer counted = {0};
    write_text(&counted, scope);
    model_encode(model, &counted);
    layout_encode(layout, &counted);
    byte_writer out = {0};
    ALLOC(memory, out.data, counted.size);
    write_text(&out, scope);
    model_encode(model, &out);
    layout_encode(layout, &out);
    return shape_parse((slice){out.data, out.size}, memory, result);
}

bool shape_slides(const session_shape *shape)
{
    for (size_t i = LANE_FIRST_LAYERS; i < shape->lane_count; i++)
        if (lane_forgets(&shape->lanes[i]))
            return true;
    return false;
}

kvk_status shape_compare(const session_shape *held, const char *scope, const kvk_model *model,
                         const kvk_layout *layout)
{
    /* The message must not tell one tenant of another. */
    if (scope && strcmp(scope, held->scope) != 0)
        return FAIL(KVK_WRONG_MODEL, "its scope is not \"%s\"; use another session", scope);
    if (model)
        TRY(model_compare(&held->model, model));
    return layout ? layout_compare(&held->layout, layout) : KVK_OK;
}

static int layer_by_number(const void *number, const void *layer)
{
    uint32_t wanted = *(const uint32_t *)number;
    uint32_t found = ((const kvk_layer *)layer)->number;
    return (wanted > found) - (wanted < found);
}

static int lane_layer_by_number(const void *number, const void *candidate)
{
    return layer_by_number(number, ((const lane_layer *)candidate)->layer);
}

kvk_status shape_layer(const session_shape *shape, uint32_t number, const kvk_layer **layer)
{
    const kvk_layout *layout = &shape->layout;
    *layer = bsearch(&number, layout->layers, layout->layer_count, sizeof **layer, layer_by_number);
    if (!*layer)
        return FAIL(KVK_NOT_FOUND,
                    "it has no layer %" PRIu32 "; its first is %" PRIu32 " and its last %" PRIu32,
                    number, layout->layers[0].number,
                    layout->layers[layout->layer_count - 1].number);
    return KVK_OK;
}

const session_lane *shape_lane_of(const session_shape *shape, const kvk_layer *layer,
                                  size_t *layer_index)
{
    const session_lane *found = &shape->lanes[LANE_FIRST_LAYERS];
    while (!same_window(found->layers[0].layer, layer))
        found++;
    const lane_layer *place = bsearch(&layer->number, found->layers, found->layer_count,
                                      sizeof *place, lane_layer_by_number);
    *layer_index = (size_t)(place - found->layers);
    return found;
}

const kvk_state_tensor *shape_state_at(const session_shape *shape, int64_t offset,
                                       const kvk_layer **layer)
{
    size_t index = 0;
    while (index + 1 < shape->state_count && shape->state_offsets[index + 1] <= offset)
        index++;
    for (*layer = shape->layout.layers; index >= (*layer)->state_count; (*layer)++)
        index -= (*layer)->state_count;
    return &(*layer)->states[index];
}

int64_t lane_layers_before(const session_lane *lane, size_t tensor)
{
    size_t low = 0;
    for (size_t high = lane->layer_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (lane->layers[middle].first_tensor < tensor)
            low = middle + 1;
        else
            high = middle;
    }
    return (int64_t)low;
}
