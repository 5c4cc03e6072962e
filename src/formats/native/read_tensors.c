/* Matches the layers' tensors with those in the file. */
#include "formats/native/read.h"

static kvk_status take(native_reading *r, const char *name, const kvf_st_tensor **found)
{
    *found = kvf_st_take_tensor(&r->header, name);
    if (!*found)
        return FAIL(KVK_INVALID, "its metadata describes a tensor \"%s\" that it lacks", name);
    return KVK_OK;
}

static kvk_status read_array(const kvf_st_tensor *found, kvf_array *array)
{
    const kvf_st_shape *shape = &found->shape;
    if (shape->rank == 4 && shape->sizes[0] != 1)
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" has a batch of %" PRIu64
                    ", but a session is one sequence; save each to its own file",
                    found->name, shape->sizes[0]);
    const uint64_t *sizes = shape->sizes + (shape->rank == 4);
    if (shape->rank < 3 || shape->rank > 4 || sizes[0] == 0 || sizes[2] == 0)
        return FAIL(KVK_INVALID,
                    "tensor \"%s\" is %s, but its shape must be [heads, tokens, head size], with "
                    "a head or more of size 1 or more",
                    found->name, kvf_st_describe(shape).text);
    if (sizes[0] > KVK_MAX_ROW_BYTES || sizes[2] > KVK_MAX_ROW_BYTES)
        return FAIL(KVK_LIMIT, "tensor \"%s\" is %s, past the limit of %d bytes for one token",
                    found->name, kvf_st_describe(shape).text, KVK_MAX_ROW_BYTES);
    *array =
        (kvf_array){found->offset, sizes[0], sizes[1], kvk_dtype_bytes(shape->dtype, sizes[2])};
    return KVK_OK;
}

static kvk_status read_row_shape(const kvf_st_tensor *found, const kvf_array *array,
                                 kvk_tensor *tensor)
{
    if (!tensor->dtype)
        tensor->dtype = found->shape.dtype;
    tensor->heads = (uint32_t)array->heads;
    tensor->head_size = (uint32_t)(array->head_bytes * 32 / kvk_dtype_bytes(tensor->dtype, 32));
    if (kvf_native_rows_shape(tensor, 0).dtype != found->shape.dtype ||
        head_bytes_of(tensor) != array->head_bytes)
        return FAIL(KVK_INVALID, "tensor \"%s\" is %s, which is not the %s that its metadata says",
                    found->name, kvf_st_describe(&found->shape).text,
                    kvk_dtype_name(tensor->dtype));
    return KVK_OK;
}

static kvk_status check_tokens(native_reading *r, const kvk_layer *layer, const char *name,
                               const kvf_array *array)
{
    kvf_cache *cache = r->cache;
    if (!r->described && array == r->places->rows) {
        cache->position = (int64_t)array->rows;
        cache->history.kept = (kvk_ranges){cache->position > 0, {{0, cache->position}}};
    }
    kvk_ranges held = kvk_layer_holds(layer, &cache->history.kept, cache->position);
    if ((int64_t)array->rows == kvk_ranges_size(&held))
        return KVK_OK;
    kvf_name first = kvf_native_rows_name(NULL, cache->layout.layers[0].number, "keys");
    return FAIL(KVK_INVALID, "tensor \"%s\" has %" PRIu64 " tokens, but %s %s %" PRId64, name,
                array->rows, r->described ? "its metadata" : first.text,
                r->described ? "says" : "has", kvk_ranges_size(&held));
}

static kvk_status read_rows(native_reading *r, const kvk_layer *layer, kvf_array *arrays)
{
    /* The step before allocated these. */
    kvk_tensor *tensors = (kvk_tensor *)layer->tensors;
    for (size_t t = 0; t < layer->tensor_count; t++) {
        const kvf_st_tensor *found = NULL;
        TRY(take(r, kvf_native_rows_name(NULL, layer->number, tensors[t].name).text, &found));
        TRY(read_array(found, &arrays[t]));
        TRY(read_row_shape(found, &arrays[t], &tensors[t]));
        TRY(check_tokens(r, layer, found->name, &arrays[t]));
    }
    if (kvf_layer_bytes(layer) > KVK_MAX_ROW_BYTES)
        return FAIL(KVK_LIMIT, "layer %" PRIu32 " has %zu bytes a token, past the limit of %d",
                    layer->number, kvf_layer_bytes(layer), KVK_MAX_ROW_BYTES);
    return KVK_OK;
}

kvk_status kvf_native_take_shaped(native_reading *r, const char *name, kvf_st_shape shape,
                                  const kvf_st_tensor **found)
{
    TRY(take(r, name, found));
    if (memcmp(&shape, &(*found)->shape, sizeof shape) != 0)
        return FAIL(KVK_INVALID, "tensor \"%s\" is %s, but its metadata says %s", name,
                    kvf_st_describe(&(*found)->shape).text, kvf_st_describe(&shape).text);
    return KVK_OK;
}

kvk_status kvf_native_take_states(native_reading *r, const kvk_checkpoint *at,
                                  const kvk_layer *layer, kvf_array *arrays)
{
    for (size_t s = 0; s < layer->state_count; s++) {
        const kvf_st_tensor *found = NULL;
        kvf_name name = kvf_native_state_name(at, layer->number, layer->states[s].name);
        TRY(kvf_native_take_shaped(r, name.text, kvf_native_state_shape(&layer->states[s]),
                                   &found));
        arrays[s] = (kvf_array){found->offset, 1, found->bytes, 1};
    }
    return KVK_OK;
}

kvk_status kvf_native_read_tensors(native_reading *r)
{
    const kvk_layout *layout = &r->cache->layout;
    if (r->cache->state_position > 0 && kvf_state_count(layout) == 0)
        return FAIL(KVK_INVALID, "it has " KEY_STATE_POSITION ", but no layer has state");
    ALLOC(&r->file->memory, r->places->rows, kvf_tensor_count(layout));
    ALLOC(&r->file->memory, r->places->states, kvf_state_count(layout));
    for (size_t i = 0, tensors = 0, states = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        TRY(read_rows(r, layer, r->places->rows + tensors));
        if (r->cache->state_position > 0)
            TRY(kvf_native_take_states(r, NULL, layer, r->places->states + states));
        tensors += layer->tensor_count;
        states += layer->state_count;
    }
    return KVK_OK;
}
