/* Finds a file's layers, from their descriptions or else from the tensors' names. */
#include "formats/json.h"
#include "formats/native/read.h"

#include <stdlib.h>

/* The number in "PREFIX<number>" followed by `stop`, written as printf writes it. */
static bool parse_number(const char *name, const char *prefix, char stop, uint32_t *number)
{
    if (!starts_with(name, prefix))
        return false;
    const char *digits = name + strlen(prefix);
    size_t length = strspn(digits, "0123456789");
    unsigned long long value = strtoull(digits, NULL, 10);
    *number = (uint32_t)value;
    return length > 0 && digits[length] == stop && (length == 1 || digits[0] != '0') &&
           value <= UINT32_MAX;
}

/* Whether item `i` of the sorted header is the one that declares a layer. */
static bool declares_layer(const native_reading *r, size_t i, uint32_t *number)
{
    if (r->described)
        return parse_number(r->header.entries[i].key, KEY_LAYER, '\0', number);
    const char *name = r->header.tensors[i].name;
    return parse_number(name, LAYER_PREFIX, '.', number) &&
           strcmp(name, kvf_native_rows_name(NULL, *number, "keys").text) == 0;
}

static int by_number(const void *left, const void *right)
{
    const kvk_layer *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number);
}

static kvk_status list_layers(native_reading *r, kvk_layer **layers, size_t *count)
{
    size_t items = r->described ? r->header.entry_count : r->header.tensor_count;
    uint32_t number = 0;
    for (size_t i = 0; i < items; i++)
        *count += declares_layer(r, i, &number);
    if (*count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "it has %zu layers, and the limit is %d", *count, KVK_MAX_LAYERS);
    ALLOC(&r->file->memory, *layers, *count);
    for (size_t i = 0, found = 0; i < items; i++)
        if (declares_layer(r, i, &number))
            (*layers)[found++].number = number;
    qsort(*layers, *count, sizeof **layers, by_number);
    return KVK_OK;
}

static kvk_status assume_keys_and_values(native_reading *r, kvk_layer *layer)
{
    kvk_tensor *tensors = NULL;
    ALLOC(&r->file->memory, tensors, 2);
    tensors[0].name = "keys";
    tensors[1].name = "values";
    kvf_name values = kvf_native_rows_name(NULL, layer->number, "values");
    layer->tensors = tensors;
    const kvf_st_tensor *found = kvf_st_take_tensor(&r->header, values.text);
    layer->tensor_count = found && !has_no_width(&found->shape) ? 2 : 1;
    return KVK_OK;
}

static kvk_status parse_naming(native_reading *r, const json_t *json, size_t items,
                               const char **name, kvk_dtype *dtype)
{
    const char *text = json_string_value(json_array_get(json, 0));
    const char *dtype_name = json_string_value(json_array_get(json, 1));
    if (json_array_size(json) != items || !text || !dtype_name)
        return FAIL(KVK_INVALID, "a tensor must be [name, dtype], a state [name, dtype, shape]");
    if (strlen(text) > KVK_MAX_TENSOR_NAME)
        return FAIL(KVK_LIMIT, "a tensor's name is longer than %d bytes", KVK_MAX_TENSOR_NAME);
    TRY(kvk_dtype_parse(dtype_name, dtype));
    return keep_in_file(r->file, text, name);
}

static kvk_status parse_state(native_reading *r, const json_t *json, kvk_state_tensor *state)
{
    TRY(parse_naming(r, json, 3, &state->name, &state->dtype));
    const json_t *shape = json_array_get(json, 2);
    if (!kvf_json_sizes(shape, state->shape, KVK_MAX_RANK))
        return FAIL(KVK_INVALID, "the shape of \"%s\" must be up to %d whole numbers", state->name,
                    KVK_MAX_RANK);
    state->rank = (uint32_t)json_array_size(shape);
    return KVK_OK;
}

static kvk_status parse_window(const json_t *json, kvk_layer *layer)
{
    const json_t *window = json_object_get(json, "window"), *sinks = json_object_get(json, "sinks");
    layer->sliding = window || sinks;
    layer->window = json_integer_value(window);
    layer->sinks = json_integer_value(sinks);
    if (layer->sliding && (layer->window <= 0 || !json_is_integer(sinks) || layer->sinks < 0))
        return FAIL(KVK_INVALID, "a sliding layer needs a window above 0, and sinks of 0 or more");
    if (json_object_size(json) != (layer->sliding ? 4U : 2U))
        return FAIL(KVK_INVALID, "it has keys other than tensors, states, window and sinks");
    return KVK_OK;
}

static kvk_status parse_layer(native_reading *r, const json_t *json, kvk_layer *layer)
{
    const json_t *tensor_list = json_object_get(json, "tensors");
    const json_t *state_list = json_object_get(json, "states");
    if (!json_is_array(tensor_list) || !json_is_array(state_list))
        return FAIL(KVK_INVALID, "it needs the arrays \"tensors\" and \"states\"");
    layer->tensor_count = json_array_size(tensor_list);
    layer->state_count = json_array_size(state_list);
    if (layer->tensor_count > KVK_MAX_TENSORS || layer->state_count > KVK_MAX_TENSORS)
        return FAIL(KVK_LIMIT, "it has more than %d tensors of one kind", KVK_MAX_TENSORS);
    kvk_tensor *tensors = NULL;
    kvk_state_tensor *states = NULL;
    ALLOC(&r->file->memory, tensors, layer->tensor_count);
    ALLOC(&r->file->memory, states, layer->state_count);
    layer->tensors = tensors;
    layer->states = states;
    for (size_t t = 0; t < layer->tensor_count; t++)
        TRY(parse_naming(r, json_array_get(tensor_list, t), 2, &tensors[t].name,
                         &tensors[t].dtype));
    for (size_t s = 0; s < layer->state_count; s++)
        TRY(parse_state(r, json_array_get(state_list, s), &states[s]));
    return parse_window(json, layer);
}

static kvk_status read_description(native_reading *r, kvk_layer *layer)
{
    kvf_name key = kvf_native_layer_key(layer->number);
    json_t *json = NULL;
    TRY(kvf_json_parse_small(key.text, kvf_st_take_entry(&r->header, key.text), &json));
    kvk_status status = parse_layer(r, json, layer);
    json_decref(json);
    return status == KVK_OK ? KVK_OK : FAIL(status, "%s: %s", key.text, kvk_error());
}

kvk_status kvf_native_read_layers(native_reading *r)
{
    kvk_layer *layers = NULL;
    size_t count = 0;
    TRY(list_layers(r, &layers, &count));
    for (size_t i = 0; i < count; i++)
        TRY(r->described ? read_description(r, &layers[i]) : assume_keys_and_values(r, &layers[i]));
    r->cache->layout.layers = layers;
    r->cache->layout.layer_count = count;
    return KVK_OK;
}
