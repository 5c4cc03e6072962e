#include "support/shapes.h"

#include "support/expect.h"

static const kvk_tensor pair[] = {{"keys", KVK_F16, 2, 4}, {"values", KVK_F16, 2, 4}};
static const kvk_state_tensor recurrent[] = {
    {"conv", KVK_F32, 2, {3, 4}},
    {"recurrent", KVK_F32, 3, {2, 16, 16}},
};
static const kvk_layer plain_layers[] = {
    {.number = 0, .tensors = pair, .tensor_count = 2},
    {.number = 1, .tensors = pair, .tensor_count = 2},
};
static const kvk_layer sliding_layers[] = {
    {.number = 0, .tensors = pair, .tensor_count = 2},
    {.number = 1, .tensors = pair, .tensor_count = 2, .sliding = true, .window = 6, .sinks = 2},
};
static const kvk_layer hybrid_layers[] = {
    {.number = 0, .tensors = pair, .tensor_count = 2},
    {.number = 1, .states = recurrent, .state_count = 2},
};

const kvk_layout plain_layout = {.layers = plain_layers, .layer_count = 2};
const kvk_layout sliding_layout = {.layers = sliding_layers, .layer_count = 2};
const kvk_layout hybrid_layout = {.layers = hybrid_layers, .layer_count = 2};

void shape_add_layer(shape *built, uint32_t number)
{
    assert_that(built->layout.layer_count < SHAPE_LAYERS, "too many layers for a shape");
    built->layout.layers = built->layers;
    built->layers[built->layout.layer_count++] = (kvk_layer){.number = number};
}

void shape_add_tensor(shape *built, kvk_dtype dtype, uint32_t heads, uint32_t head_size)
{
    static const char *const names[SHAPE_TENSORS] = {"keys", "values", "index"};
    size_t newest = built->layout.layer_count - 1;
    size_t index = built->layers[newest].tensor_count++;
    assert_that(index < SHAPE_TENSORS, "too many tensors for a shape");
    built->layers[newest].tensors = built->tensors[newest];
    built->tensors[newest][index] = (kvk_tensor){names[index], dtype, heads, head_size};
}

void shape_add_state(shape *built, kvk_dtype dtype, uint64_t rows, uint64_t columns)
{
    static const char *const names[SHAPE_TENSORS] = {"conv", "recurrent", "extra"};
    size_t newest = built->layout.layer_count - 1;
    size_t index = built->layers[newest].state_count++;
    assert_that(index < SHAPE_TENSORS, "too many state tensors for a shape");
    built->layers[newest].states = built->states[newest];
    built->states[newest][index] = (kvk_state_tensor){names[index], dtype, 2, {rows, columns}};
}

void shape_slide(shape *built, int64_t window, int64_t sinks)
{
    kvk_layer *layer = &built->layers[built->layout.layer_count - 1];
    layer->sliding = true;
    layer->window = window;
    layer->sinks = sinks;
}

const kvk_layout *shape_add_attention(shape *built, uint32_t count, kvk_dtype dtype, uint32_t heads,
                                      uint32_t head_size)
{
    for (uint32_t i = 0; i < count; i++) {
        shape_add_layer(built, (uint32_t)built->layout.layer_count);
        shape_add_tensor(built, dtype, heads, head_size);
        shape_add_tensor(built, dtype, heads, head_size);
    }
    return &built->layout;
}

const kvk_layout *shape_add_bytes(shape *built, int64_t bytes)
{
    shape_add_layer(built, (uint32_t)built->layout.layer_count);
    shape_add_tensor(built, KVK_U8, 1, (uint32_t)bytes);
    return &built->layout;
}

size_t count_tensors(const kvk_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].tensor_count;
    return count;
}

size_t count_states(const kvk_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        count += layout->layers[i].state_count;
    return count;
}

int64_t layer_token_bytes(const kvk_layer *layer)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < layer->tensor_count; i++)
        bytes += kvk_row_bytes(&layer->tensors[i]);
    return (int64_t)bytes;
}

int64_t token_bytes(const kvk_layout *layout)
{
    int64_t bytes = 0;
    for (size_t i = 0; i < layout->layer_count; i++)
        bytes += layer_token_bytes(&layout->layers[i]);
    return bytes;
}

const kvk_state_tensor *state_at(const kvk_layout *layout, size_t index)
{
    const kvk_layer *layer = layout->layers;
    for (; index >= layer->state_count; layer++)
        index -= layer->state_count;
    return &layer->states[index];
}
