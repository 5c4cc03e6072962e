#include "ggml/mapping.h"

#include "base/sizes.h"
#include "ggml/types.h"

typedef struct builder {
    const kvg_state *state;
    const kvg_model *model; /* NULL unless it accounts for the state */
    int64_t window;
    size_t taken[KVG_MAX_SECTIONS]; /* of each section's layers */
    kvk_layer *layers;
    kvk_tensor *tensors;
    kvk_state_tensor *states;
    kvg_place *tensor_places, *state_places;
    kvg_mapping *mapping;
} builder;

static size_t layers_in(const kvg_section *section)
{
    return section->recurrent ? kvg_own_tensors(section) / 2 : section->layers;
}

kvk_status kvg_settle(kvg_state *state, const kvg_model *model, arena *memory)
{
    bool has_two = state->section_count == 2 && !kvg_recurs(state);
    if (!model->indexed || !has_two || state->sections[0].indexer_layers > 0)
        return KVK_OK;
    return kvg_state_take_indexer(state, memory);
}

static bool is_in(const kvg_layer *layer, const kvg_state *state, size_t section)
{
    if (state->sections[section].recurrent)
        return layer->recurs;
    return section == 0 ? layer->attends : layer->slides;
}

static bool accounts_for(const kvg_model *model, const kvg_state *state)
{
    for (size_t s = 0; s < state->section_count; s++) {
        size_t count = 0;
        for (uint32_t i = 0; i < model->layer_count; i++)
            count += is_in(&model->layers[i], state, s);
        if (count != layers_in(&state->sections[s]))
            return false;
    }
    return true;
}

bool kvg_could_compute(const kvg_model *model, const kvg_state *state)
{
    const kvg_section *last = &state->sections[state->section_count - 1];
    size_t attention = state->section_count - last->recurrent;
    const kvg_section *first = state->sections;
    if (attention > 0 && first->layers > 0 && kvg_own_tensors(first) == first->layers &&
        !model->latent)
        return false;
    int64_t cached = 0, largest = 0, sum = 0;
    for (uint32_t i = 0; i < model->layer_count; i++) {
        const kvg_layer *layer = &model->layers[i];
        if ((layer->recurs && !last->recurrent) || (layer->slides && attention < 2))
            return false;
        cached += layer->attends || layer->slides || layer->recurs;
    }
    for (size_t s = 0; s < state->section_count; s++) {
        largest = max64(largest, (int64_t)layers_in(&state->sections[s]));
        sum += (int64_t)layers_in(&state->sections[s]);
    }
    return largest <= cached && cached <= sum;
}

static kvk_status measure(const kvg_tensor *tensor, kvk_dtype *dtype, uint64_t *elements)
{
    if (tensor->type < 0 || tensor->type > UINT8_MAX)
        return FAIL(KVK_UNSUPPORTED, "ggml has no type %" PRId32, tensor->type);
    *dtype = kvg_dtype_of(tensor->type);
    uint64_t group = kvk_dtype_bytes(*dtype, 1) > 0 ? 1 : 32;
    uint64_t group_bytes = kvk_dtype_bytes(*dtype, group);
    if (tensor->row_bytes % group_bytes != 0 ||
        (tensor->element_bytes != 0 && tensor->element_bytes != kvg_element_bytes(*dtype)))
        return FAIL(KVK_UNSUPPORTED, "a row of %" PRIu64 " bytes does not fit its type, %s",
                    tensor->row_bytes, kvk_dtype_name(*dtype));
    *elements = tensor->row_bytes / group_bytes * group;
    return KVK_OK;
}

static kvk_status add_tensor(builder *b, kvk_layer *layer, kvg_place place, const char *name)
{
    const kvg_tensor *from = &b->state->sections[place.section].tensors[place.tensor];
    if (from->row_bytes > KVK_MAX_ROW_BYTES)
        return FAIL(KVK_LIMIT, "a row is past the limit of %d bytes", KVK_MAX_ROW_BYTES);
    if (from->row_bytes == 0)
        return FAIL(KVK_UNSUPPORTED, "layer %" PRIu32 " has empty %s", layer->number, name);
    kvk_dtype dtype = 0;
    uint64_t elements = 0;
    TRY(measure(from, &dtype, &elements));
    bool has_heads = b->model && layer->number < b->model->layer_count;
    uint32_t heads = has_heads ? b->model->layers[layer->number].heads : 1;
    if (heads == 0 || elements % heads != 0 || kvk_dtype_bytes(dtype, elements / heads) == 0)
        heads = 1;
    size_t index = b->mapping->tensor_count++;
    b->tensors[index] = (kvk_tensor){name, dtype, heads, (uint32_t)(elements / heads)};
    b->tensor_places[index] = place;
    if (layer->tensor_count++ == 0)
        layer->tensors = &b->tensors[index];
    return KVK_OK;
}

/* A layer that only convolves has an S of no bytes, which is left out. */
static kvk_status add_state(builder *b, kvk_layer *layer, kvg_place place, const char *name)
{
    kvk_state_tensor tensor = {.name = name, .rank = 1};
    TRY(measure(&b->state->sections[place.section].tensors[place.tensor], &tensor.dtype,
                &tensor.shape[0]));
    if (tensor.shape[0] == 0)
        return KVK_OK;
    size_t index = b->mapping->state_count++;
    b->states[index] = tensor;
    b->state_places[index] = place;
    if (layer->state_count++ == 0)
        layer->states = &b->states[index];
    return KVK_OK;
}

/* Gives `layer` the tensors of the section's next layer. */
static kvk_status take_from(builder *b, size_t s, kvk_layer *layer)
{
    const kvg_section *section = &b->state->sections[s];
    kvg_place first = {s, b->taken[s]++, layer};
    kvg_place second = {s, first.tensor + layers_in(section), layer};
    if (section->recurrent) {
        TRY(add_state(b, layer, first, KVG_CONV));
        TRY(add_state(b, layer, second, KVG_RECURRENT));
        if (layer->state_count < 2 &&
            section->tensors[first.tensor].type != section->tensors[second.tensor].type)
            return FAIL(KVK_UNSUPPORTED, "it is damaged: an empty state has a type of its own");
        for (size_t i = kvg_own_tensors(section); i < section->tensor_count; i++)
            if (section->tensors[i].layer == first.tensor)
                TRY(add_state(b, layer, (kvg_place){s, i, layer}, KVG_EMBEDDING_CONV));
        return KVK_OK;
    }
    layer->sliding = s > 0 && b->window > 0;
    layer->window = layer->sliding ? b->window : 0;
    TRY(add_tensor(b, layer, first, KVG_KEYS));
    return second.tensor < kvg_own_tensors(section) ? add_tensor(b, layer, second, KVG_VALUES)
                                                    : KVK_OK;
}

static kvk_layer *next_layer(builder *b, uint32_t number)
{
    kvk_layer *layer = &b->layers[b->mapping->layout.layer_count++];
    layer->number = number;
    return layer;
}

static kvk_status number_by_model(builder *b)
{
    for (uint32_t number = 0; number < b->model->layer_count; number++) {
        kvk_layer *layer = NULL;
        for (size_t s = 0; s < b->state->section_count; s++) {
            if (!is_in(&b->model->layers[number], b->state, s))
                continue;
            layer = layer ? layer : next_layer(b, number);
            TRY(take_from(b, s, layer));
        }
    }
    return KVK_OK;
}

static kvk_status number_as_they_come(builder *b)
{
    uint32_t number = 0;
    for (size_t s = 0; s < b->state->section_count; s++)
        while (b->taken[s] < layers_in(&b->state->sections[s]))
            TRY(take_from(b, s, next_layer(b, number++)));
    return KVK_OK;
}

/* Which layer each serves differs by architecture, and some serve several. */
static kvk_status add_indexer(builder *b)
{
    const kvg_section *first = b->state->sections;
    size_t number = b->model ? b->model->layer_count : b->mapping->layout.layer_count;
    for (size_t i = 0; i < first->indexer_layers; i++) {
        kvk_layer *layer = next_layer(b, (uint32_t)(number + i));
        size_t keys = kvg_own_tensors(first) + i, values = keys + first->indexer_layers;
        TRY(add_tensor(b, layer, (kvg_place){0, keys, layer}, KVG_INDEX_KEYS));
        if (values < first->tensor_count)
            TRY(add_tensor(b, layer, (kvg_place){0, values, layer}, KVG_INDEX_VALUES));
    }
    return KVK_OK;
}

kvk_status kvg_map(const kvg_state *state, const kvg_model *model, int64_t window, arena *memory,
                   kvg_mapping *mapping)
{
    size_t layers = 0;
    for (size_t s = 0; s < state->section_count; s++) {
        if (state->sections[s].cell_count == 0)
            return FAIL(KVK_UNSUPPORTED, "section %zu of the state has no cells", s + 1);
        layers += layers_in(&state->sections[s]) + state->sections[s].indexer_layers;
    }
    if (state->sections[0].indexer_layers > 0 && kvg_indexer_coords(state) < state->coords)
        return FAIL(KVK_UNSUPPORTED, "llama.cpp loses the coordinates of this model's indexer when "
                                     "it saves a state, and goes on from one with wrong logits");
    if (layers == 0)
        return FAIL(KVK_UNSUPPORTED, "the state has no layers");
    if (layers > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "the state is past the limit of %d layers", KVK_MAX_LAYERS);
    builder b = {.state = state,
                 .model = model && accounts_for(model, state) ? model : NULL,
                 .window = window,
                 .layers = arena_alloc(memory, layers, sizeof(kvk_layer)),
                 .tensors = arena_alloc(memory, 2 * layers, sizeof(kvk_tensor)),
                 .states = arena_alloc(memory, 3 * layers, sizeof(kvk_state_tensor)),
                 .tensor_places = arena_alloc(memory, 2 * layers, sizeof(kvg_place)),
                 .state_places = arena_alloc(memory, 3 * layers, sizeof(kvg_place)),
                 .mapping = mapping};
    if (!b.layers || !b.tensors || !b.states || !b.tensor_places || !b.state_places)
        return FAIL_MEMORY();
    *mapping = (kvg_mapping){.layout = {.layers = b.layers, .coords = state->coords},
                             .tensors = b.tensor_places,
                             .states = b.state_places};
    TRY(b.model ? number_by_model(&b) : number_as_they_come(&b));
    return add_indexer(&b);
}
