#include "core/layout.h"

#include "base/arguments.h"

uint64_t kvk_row_bytes(const kvk_tensor *tensor)
{
    return kvk_dtype_bytes(tensor->dtype, tensor->head_size) * tensor->heads;
}

/* Its elements; or, for a shape past the limit, some number that is past it too. */
static uint64_t state_elements(const kvk_state_tensor *tensor)
{
    const uint64_t most = 2 * (uint64_t)KVK_MAX_STATE_BYTES;
    uint64_t elements = 1;
    for (uint32_t i = 0; i < tensor->rank && i < KVK_MAX_RANK; i++) {
        bool too_many = tensor->shape[i] != 0 && elements > most / tensor->shape[i];
        elements = too_many ? most : elements * tensor->shape[i];
    }
    return elements;
}

uint64_t kvk_state_bytes(const kvk_state_tensor *tensor)
{
    return kvk_dtype_bytes(tensor->dtype, state_elements(tensor));
}

/* `names` holds the layer's names so far, and gains this one. */
static kvk_status naming_check(const char *name, kvk_dtype dtype, const char **names, size_t index)
{
    TRY(text_check(name, KVK_MAX_TENSOR_NAME, "a tensor's name"));
    bool plain = name[0] != '\0';
    for (const char *c = name; *c != '\0'; c++)
        plain &= (*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z') || (*c >= '0' && *c <= '9') ||
                 *c == '_';
    if (!plain)
        return FAIL(KVK_INVALID, "the tensor name \"%s\" must be ASCII letters, digits and '_'",
                    name);
    for (size_t i = 0; i < index; i++)
        if (strcmp(names[i], name) == 0)
            return FAIL(KVK_INVALID, "two tensors have the name \"%s\"", name);
    names[index] = name;
    if (!kvk_dtype_name(dtype))
        return FAIL(KVK_INVALID, "\"%s\" has the unknown dtype %" PRIu32, name, dtype);
    return KVK_OK;
}

static kvk_status tensors_check(const kvk_layer *layer, const char **names)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < layer->tensor_count; i++) {
        REQUIRE(layer->tensors);
        const kvk_tensor *tensor = &layer->tensors[i];
        TRY(naming_check(tensor->name, tensor->dtype, names, i));
        if (tensor->heads == 0 || tensor->head_size == 0)
            return FAIL(KVK_INVALID, "\"%s\" needs at least 1 head, of size 1 or more",
                        tensor->name);
        uint64_t head = kvk_dtype_bytes(tensor->dtype, tensor->head_size);
        if (head == 0)
            return FAIL(KVK_INVALID,
                        "\"%s\" has a head size of %" PRIu32 ", but %s needs a multiple of 32",
                        tensor->name, tensor->head_size, kvk_dtype_name(tensor->dtype));
        bytes += head > KVK_MAX_ROW_BYTES ? head : head * tensor->heads;
        if (bytes > KVK_MAX_ROW_BYTES)
            return FAIL(KVK_LIMIT, "one token's rows are past the limit of %d bytes",
                        KVK_MAX_ROW_BYTES);
    }
    return KVK_OK;
}

static kvk_status states_check(const kvk_layer *layer, const char **names)
{
    for (size_t i = 0; i < layer->state_count; i++) {
        REQUIRE(layer->states);
        const kvk_state_tensor *tensor = &layer->states[i];
        TRY(naming_check(tensor->name, tensor->dtype, names, layer->tensor_count + i));
        if (tensor->rank > KVK_MAX_RANK)
            return FAIL(KVK_LIMIT, "\"%s\" has rank %" PRIu32 ", past the limit of %d",
                        tensor->name, tensor->rank, KVK_MAX_RANK);
        if (kvk_state_bytes(tensor) == 0)
            return FAIL(KVK_INVALID,
                        "the shape of \"%s\" must hold at least one element, and if quantised, a "
                        "multiple of 32",
                        tensor->name);
    }
    return KVK_OK;
}

static kvk_status layer_check(const kvk_layer *layer, const kvk_layer *before)
{
    if (before && before->number >= layer->number)
        return FAIL(KVK_INVALID, "it follows layer %" PRIu32 ", but numbers must ascend",
                    before->number);
    if (layer->sliding && (layer->window <= 0 || layer->sinks < 0))
        return FAIL(KVK_INVALID, "a sliding layer needs a window above 0, and sinks of 0 or more");
    if (!layer->sliding && (layer->window != 0 || layer->sinks != 0))
        return FAIL(KVK_INVALID, "it has a window or sinks, but `sliding` is not set");
    if (before && layers_share_tensors(before, layer))
        return KVK_OK;
    if (layer->tensor_count > KVK_MAX_TENSORS || layer->state_count > KVK_MAX_TENSORS)
        return FAIL(KVK_LIMIT, "it is past the limit of %d tensors of each kind", KVK_MAX_TENSORS);
    if (layer->tensor_count + layer->state_count == 0)
        return FAIL(KVK_INVALID, "it has no tensors; leave it out of the layout");
    const char *names[2 * KVK_MAX_TENSORS];
    TRY(tensors_check(layer, names));
    return states_check(layer, names);
}

kvk_status layout_check(const kvk_layout *layout)
{
    if (layout->layer_count == 0 || !layout->layers)
        return FAIL(KVK_INVALID, "the layout has no layers");
    if (layout->layer_count > KVK_MAX_LAYERS)
        return FAIL(KVK_LIMIT, "the layout has %zu layers, past the limit of %d",
                    layout->layer_count, KVK_MAX_LAYERS);
    if (layout->coords > KVK_MAX_COORDS)
        return FAIL(KVK_LIMIT, "the layout has %" PRIu32 " coordinates, past the limit of %d",
                    layout->coords, KVK_MAX_COORDS);
    uint64_t state_bytes = 0;
    size_t tensors = 0;
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        kvk_status status = layer_check(layer, i > 0 ? layer - 1 : NULL);
        if (status != KVK_OK)
            return FAIL(status, "layer %" PRIu32 ": %s", layer->number, kvk_error());
        for (size_t j = 0; j < layer->state_count; j++)
            state_bytes += kvk_state_bytes(&layer->states[j]);
        tensors += layer->tensor_count + layer->state_count;
    }
    if (tensors > KVK_MAX_LAYOUT_TENSORS)
        return FAIL(KVK_LIMIT, "the layout has %zu tensors, past the limit of %d", tensors,
                    KVK_MAX_LAYOUT_TENSORS);
    if (state_bytes > (uint64_t)KVK_MAX_STATE_BYTES)
        return FAIL(KVK_LIMIT, "the layout's state is past the limit of %" PRId64 " bytes",
                    KVK_MAX_STATE_BYTES);
    return KVK_OK;
}
