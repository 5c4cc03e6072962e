#include "remote/manifest/read.h"

kvk_status kvr_keep_text(arena *memory, const char **text, size_t longest)
{
    EXPECT(strlen(*text) <= longest, "length of text");
    *text = arena_string(memory, *text);
    return *text ? KVK_OK : FAIL_MEMORY();
}

static kvk_status read_fields(json_t *list, arena *memory, const kvk_field **read, size_t *count)
{
    kvk_field *fields = NULL;
    EXPECT(is_list(list, KVK_MAX_MODEL_FIELDS), "list of fields");
    *count = json_array_size(list);
    ALLOC(memory, fields, *count);
    for (size_t i = 0; i < *count; i++) {
        EXPECT(UNPACKS(json_array_get(list, i), "[ss]", &fields[i].key, &fields[i].value), "field");
        TRY(kvr_keep_text(memory, &fields[i].key, KVK_MAX_NAME));
        TRY(kvr_keep_text(memory, &fields[i].value, KVK_MAX_MODEL_VALUE));
    }
    *read = fields;
    return KVK_OK;
}

kvk_status kvr_read_model(json_t *json, arena *memory, kvk_model *model)
{
    json_t *fields = NULL, *notes = NULL;
    EXPECT(
        UNPACKS(json, "{s:s, s:o, s:o}", "name", &model->name, "fields", &fields, "notes", &notes),
        "model");
    TRY(kvr_keep_text(memory, &model->name, KVK_MAX_NAME));
    TRY(read_fields(fields, memory, &model->fields, &model->field_count));
    return read_fields(notes, memory, &model->notes, &model->note_count);
}

static kvk_status read_tensor(json_t *json, arena *memory, kvk_tensor *tensor)
{
    const char *dtype = NULL;
    json_int_t heads = 0, size = 0;
    const int64_t most_elements = INT64_C(2) * KVK_MAX_ROW_BYTES;
    EXPECT(UNPACKS(json, "[ssII]", &tensor->name, &dtype, &heads, &size) &&
               kvk_dtype_parse(dtype, &tensor->dtype) == KVK_OK &&
               within(heads, 1, most_elements) && within(size, 1, most_elements),
           "tensor");
    tensor->heads = (uint32_t)heads;
    tensor->head_size = (uint32_t)size;
    EXPECT(kvk_row_bytes(tensor) > 0, "tensor");
    return kvr_keep_text(memory, &tensor->name, KVK_MAX_TENSOR_NAME);
}

static kvk_status read_state(json_t *json, arena *memory, kvk_state_tensor *state)
{
    const char *dtype = NULL;
    json_t *shape = NULL;
    EXPECT(UNPACKS(json, "[sso]", &state->name, &dtype, &shape) &&
               kvk_dtype_parse(dtype, &state->dtype) == KVK_OK && is_list(shape, KVK_MAX_RANK),
           "state tensor");
    for (int64_t room = 2 * KVK_MAX_STATE_BYTES; state->rank < json_array_size(shape);) {
        json_int_t size = json_integer_value(json_array_get(shape, state->rank));
        EXPECT(within(size, 1, room), "state tensor");
        room /= size;
        state->shape[state->rank++] = (uint64_t)size;
    }
    return kvr_keep_text(memory, &state->name, KVK_MAX_TENSOR_NAME);
}

static kvk_status read_tensors(json_t *tensor_list, json_t *state_list, arena *memory,
                               kvk_layer *layer)
{
    kvk_tensor *tensors = NULL;
    kvk_state_tensor *states = NULL;
    layer->tensor_count = json_array_size(tensor_list);
    layer->state_count = json_array_size(state_list);
    ALLOC(memory, tensors, layer->tensor_count);
    ALLOC(memory, states, layer->state_count);
    for (size_t i = 0; i < layer->tensor_count; i++)
        TRY(read_tensor(json_array_get(tensor_list, i), memory, &tensors[i]));
    for (size_t i = 0; i < layer->state_count; i++)
        TRY(read_state(json_array_get(state_list, i), memory, &states[i]));
    layer->tensors = tensors;
    layer->states = states;
    return KVK_OK;
}

static kvk_status read_layer(json_t *json, arena *memory, kvk_layer *layer)
{
    json_t *tensors = NULL, *states = NULL;
    json_int_t number = 0, window = 0, sinks = 0;
    EXPECT(UNPACKS(json, "[IooII]", &number, &tensors, &states, &window, &sinks) &&
               within(number, 0, UINT32_MAX) && is_list(tensors, KVK_MAX_TENSORS) &&
               is_list(states, KVK_MAX_TENSORS) && window >= KVK_UNSET && sinks >= 0,
           "layer");
    *layer = (kvk_layer){.number = (uint32_t)number,
                         .sliding = window != KVK_UNSET,
                         .window = max64(window, 0),
                         .sinks = sinks};
    TRY(read_tensors(tensors, states, memory, layer));
    EXPECT(kvf_layer_bytes(layer) <= KVK_MAX_ROW_BYTES, "layer");
    return KVK_OK;
}

kvk_status kvr_read_layout(json_t *json, arena *memory, kvk_layout *layout)
{
    json_t *list = NULL;
    json_int_t coords = 0;
    kvk_layer *layers = NULL;
    EXPECT(UNPACKS(json, "{s:I, s:o}", "coords", &coords, "layers", &list) &&
               within(coords, 0, KVK_MAX_COORDS) && is_list(list, KVK_MAX_LAYERS),
           "layout");
    ALLOC(memory, layers, json_array_size(list));
    *layout = (kvk_layout){layers, json_array_size(list), (uint32_t)coords};
    for (size_t i = 0; i < layout->layer_count; i++)
        TRY(read_layer(json_array_get(list, i), memory, &layers[i]));
    EXPECT(kvf_tensor_count(layout) + kvf_state_count(layout) <= KVK_MAX_LAYOUT_TENSORS, "layout");
    return KVK_OK;
}
