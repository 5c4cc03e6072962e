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
    slot slot;
} stand_in;

static lane stand_in_lane(stand_in *made, uint8_t number, kvk_part part, kvk_tensor tensor)
{
    made->tensor = tensor;
    made->layer = (kvk_layer){.tensors = &made->tensor, .tensor_count = 1};
    made->row_bytes = kvk_row_bytes(&tensor);
    made->slot = (slot){&made->layer, &made->row_bytes, made->row_bytes, 0};
    return (lane){number, part, &made->slot, 1, made->row_bytes, made->row_bytes};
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

static kvk_status lanes_count(shape *made, const kvk_layer **firsts, size_t *slot_counts)
{
    size_t windows = 0;
    made->lane_count = LANE_FIRST_LAYERS;
    for (size_t i = 0; i < made->layout.layer_count; i++) {
        const kvk_layer *layer = &made->layout.layers[i];
        made->tensor_count += layer->tensor_count;
        made->state_count += layer->state_count;
        if (layer->tensor_count == 0)
            continue;
        size_t number = lane_number(firsts, made->lane_count, layer);
        if (number == made->lane_count) {
            if (layer->sliding && ++windows > KVK_MAX_WINDOWS)
                return FAIL(KVK_LIMIT, "the layout is past the limit of %d different windows",
                            KVK_MAX_WINDOWS);
            firsts[made->lane_count++] = layer;
        }
        slot_counts[number]++;
    }
    return KVK_OK;
}

static kvk_status slots_fill(shape *made, const kvk_layer *const *firsts, arena *memory)
{
    uint64_t *row_bytes = NULL;
    ALLOC(memory, row_bytes, made->tensor_count);
    slot next = {0};
    for (size_t i = 0; i < made->layout.layer_count; i++) {
        const kvk_layer *layer = &made->layout.layers[i];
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
        lane *into = &made->lanes[lane_number(firsts, made->lane_count, layer)];
        into->slots[into->slot_count++] = next;
        into->bytes += next.bytes;
        into->widest = next.bytes > into->widest ? next.bytes : into->widest;
        next.first_tensor += layer->tensor_count;
    }
    return KVK_OK;
}

static kvk_status lanes_make(shape *made, arena *memory)
{
    const kvk_layer *firsts[MAX_LANES] = {0};
    size_t slot_counts[MAX_LANES] = {0};
    TRY(lanes_count(made, firsts, slot_counts));

    stand_in *stand_ins = NULL;
    slot *slots = NULL;
    ALLOC(memory, stand_ins, LANE_FIRST_LAYERS);
    ALLOC(memory, slots, made->layout.layer_count);
    ALLOC(memory, made->lanes, made->lane_count);
    made->lanes[LANE_IDS] = stand_in_lane(&stand_ins[LANE_IDS], LANE_IDS, KVK_PART_IDS,
                                          (kvk_tensor){"ids", KVK_I32, 1, 1});
    made->lanes[LANE_COORDS] =
        stand_in_lane(&stand_ins[LANE_COORDS], LANE_COORDS, KVK_PART_COORDS,
                      (kvk_tensor){"coords", KVK_I32, 1, made->layout.coords});
    made->lanes[LANE_STATE] = stand_in_lane(&stand_ins[LANE_STATE], LANE_STATE, KVK_PART_STATE,
                                            (kvk_tensor){"state", KVK_U8, 1, 1});
    for (size_t i = LANE_FIRST_LAYERS; i < made->lane_count; i++) {
        made->lanes[i] = (lane){.number = (uint8_t)i, .part = KVK_PART_ROWS, .slots = slots};
        slots += slot_counts[i];
    }
    return slots_fill(made, firsts, memory);
}

static kvk_status state_offsets_make(shape *made, arena *memory)
{
    ALLOC(memory, made->state_offsets, made->state_count + 1);
    int64_t *offset = made->state_offsets;
    for (size_t i = 0; i < made->layout.layer_count; i++) {
        const kvk_layer *layer = &made->layout.layers[i];
        for (size_t s = 0; s < layer->state_count; s++, offset++)
            offset[1] = offset[0] + (int64_t)kvk_state_bytes(&layer->states[s]);
    }
    return KVK_OK;
}

static kvk_status shape_parse(slice encoded, arena *memory, shape *result)
{
    *result = (shape){.encoded = encoded, .checksum = hash_bytes(encoded.data, encoded.size)};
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

kvk_status shape_decode(slice encoded, arena *memory, shape *result)
{
    const char *copy = NULL;
    TRY(arena_text(memory, encoded.data, encoded.size, &copy));
    return shape_parse((slice){(const uint8_t *)copy, encoded.size}, memory, result);
}

kvk_status shape_make(const char *scope, const kvk_model *model, const kvk_layout *layout,
                      arena *memory, shape *result)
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

bool shape_slides(const shape *of)
{
    for (size_t i = LANE_FIRST_LAYERS; i < of->lane_count; i++)
        if (lane_forgets(&of->lanes[i]))
            return true;
    return false;
}

kvk_status shape_compare(const shape *held, const char *scope, const kvk_model *model,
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

static int slot_by_number(const void *number, const void *candidate)
{
    return layer_by_number(number, ((const slot *)candidate)->layer);
}

kvk_status shape_layer(const shape *of, uint32_t number, const kvk_layer **layer)
{
    const kvk_layout *layout = &of->layout;
    *layer = bsearch(&number, layout->layers, layout->layer_count, sizeof **layer, layer_by_number);
    if (!*layer)
        return FAIL(KVK_NOT_FOUND,
                    "it has no layer %" PRIu32 "; its first is %" PRIu32 " and its last %" PRIu32,
                    number, layout->layers[0].number,
                    layout->layers[layout->layer_count - 1].number);
    return KVK_OK;
}

const lane *shape_lane_of(const shape *of, const kvk_layer *layer, size_t *slot_index)
{
    const lane *found = &of->lanes[LANE_FIRST_LAYERS];
    while (!same_window(found->slots[0].layer, layer))
        found++;
    const slot *place =
        bsearch(&layer->number, found->slots, found->slot_count, sizeof *place, slot_by_number);
    *slot_index = (size_t)(place - found->slots);
    return found;
}

const kvk_state_tensor *shape_state_at(const shape *of, int64_t offset, const kvk_layer **layer)
{
    size_t index = 0;
    while (index + 1 < of->state_count && of->state_offsets[index + 1] <= offset)
        index++;
    for (*layer = of->layout.layers; index >= (*layer)->state_count; (*layer)++)
        index -= (*layer)->state_count;
    return &(*layer)->states[index];
}
