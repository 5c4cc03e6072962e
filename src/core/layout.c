#include "core/layout.h"

#include <stdio.h>

static bool tensors_equal(const kvk_tensor *a, const kvk_tensor *b)
{
    return a->dtype == b->dtype && a->heads == b->heads && a->head_size == b->head_size &&
           strcmp(a->name, b->name) == 0;
}

static bool states_equal(const kvk_state_tensor *a, const kvk_state_tensor *b)
{
    return a->dtype == b->dtype && a->rank == b->rank && strcmp(a->name, b->name) == 0 &&
           memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

static bool same_tensors(const kvk_layer *a, const kvk_layer *b)
{
    if (a->tensor_count != b->tensor_count || a->state_count != b->state_count)
        return false;
    for (size_t i = 0; i < a->tensor_count; i++)
        if (!tensors_equal(&a->tensors[i], &b->tensors[i]))
            return false;
    for (size_t i = 0; i < a->state_count; i++)
        if (!states_equal(&a->states[i], &b->states[i]))
            return false;
    return true;
}

static kvk_status tensor_difference(const kvk_tensor *held, const kvk_tensor *given)
{
    if (strcmp(held->name, given->name) != 0)
        return FAIL(KVK_WRONG_LAYOUT, "the tensor \"%s\", not \"%s\"", held->name, given->name);
    if (held->dtype != given->dtype)
        return FAIL(KVK_WRONG_LAYOUT, "%s of dtype %s, not %s", held->name,
                    kvk_dtype_name(held->dtype), kvk_dtype_name(given->dtype));
    if (held->heads != given->heads)
        return FAIL(KVK_WRONG_LAYOUT, "%s whose number of heads is %" PRIu32 ", not %" PRIu32,
                    held->name, held->heads, given->heads);
    return FAIL(KVK_WRONG_LAYOUT, "%s whose dimension (head size) is %" PRIu32 ", not %" PRIu32,
                held->name, held->head_size, given->head_size);
}

typedef struct state_text {
    char text[256];
} state_text;

static state_text state_describe(const kvk_state_tensor *tensor)
{
    state_text words;
    size_t used = (size_t)snprintf(words.text, sizeof words.text, "\"%s\" of %s [", tensor->name,
                                   kvk_dtype_name(tensor->dtype));
    for (uint32_t i = 0; i < tensor->rank; i++)
        used += (size_t)snprintf(words.text + used, sizeof words.text - used, "%s%" PRIu64,
                                 i > 0 ? ", " : "", tensor->shape[i]);
    (void)snprintf(words.text + used, sizeof words.text - used, "]");
    return words;
}

/* The message completes "layer N has ...". */
static kvk_status layer_compare(const kvk_layer *held, const kvk_layer *given, bool tensors_agree)
{
    if (held->window != given->window || held->sinks != given->sinks)
        return FAIL(KVK_WRONG_LAYOUT,
                    "window %" PRId64 " and sinks %" PRId64 ", not %" PRId64 " and %" PRId64
                    " (a window of 0 is none)",
                    held->window, held->sinks, given->window, given->sinks);
    if (tensors_agree)
        return KVK_OK;
    if (held->tensor_count != given->tensor_count || held->state_count != given->state_count)
        return FAIL(KVK_WRONG_LAYOUT, "%zu per-token and %zu state tensors, not %zu and %zu",
                    held->tensor_count, held->state_count, given->tensor_count, given->state_count);
    for (size_t i = 0; i < held->tensor_count; i++)
        if (!tensors_equal(&held->tensors[i], &given->tensors[i]))
            return tensor_difference(&held->tensors[i], &given->tensors[i]);
    for (size_t i = 0; i < held->state_count; i++)
        if (!states_equal(&held->states[i], &given->states[i]))
            return FAIL(KVK_WRONG_LAYOUT, "the state %s, not %s",
                        state_describe(&held->states[i]).text,
                        state_describe(&given->states[i]).text);
    return KVK_OK;
}

#define WAY_OUT "; use the same layout, or another session"

kvk_status layout_compare(const kvk_layout *held, const kvk_layout *given)
{
    if (held->layer_count != given->layer_count)
        return FAIL(KVK_WRONG_LAYOUT, "its number of layers is %zu, not %zu" WAY_OUT,
                    held->layer_count, given->layer_count);
    if (held->coords != given->coords)
        return FAIL(KVK_WRONG_LAYOUT,
                    "it has %" PRIu32 " coordinates per token, not %" PRIu32 WAY_OUT, held->coords,
                    given->coords);
    for (size_t i = 0; i < held->layer_count; i++) {
        const kvk_layer *a = &held->layers[i];
        const kvk_layer *b = &given->layers[i];
        if (a->number != b->number)
            return FAIL(KVK_WRONG_LAYOUT, "it has layer %" PRIu32 " in place of %" PRIu32 WAY_OUT,
                        a->number, b->number);
        bool as_before = i > 0 && layers_share_tensors(a, a - 1) && layers_share_tensors(b, b - 1);
        if (layer_compare(a, b, as_before) != KVK_OK)
            return FAIL(KVK_WRONG_LAYOUT, "layer %" PRIu32 " has %s" WAY_OUT, a->number,
                        kvk_error());
    }
    return KVK_OK;
}

/* Most layers repeat the one before, and an append decodes the whole layout. */
enum {
    HAS_WINDOW = 1,
    HAS_TENSORS = 2
};

static void tensors_encode(const kvk_layer *layer, byte_writer *out)
{
    write_u32(out, (uint32_t)layer->tensor_count);
    write_u32(out, (uint32_t)layer->state_count);
    for (size_t i = 0; i < layer->tensor_count; i++) {
        write_text(out, layer->tensors[i].name);
        write_u32(out, layer->tensors[i].dtype);
        write_u32(out, layer->tensors[i].heads);
        write_u32(out, layer->tensors[i].head_size);
    }
    for (size_t i = 0; i < layer->state_count; i++) {
        const kvk_state_tensor *state = &layer->states[i];
        write_text(out, state->name);
        write_u32(out, state->dtype);
        write_u32(out, state->rank);
        write_bytes(out, state->shape, state->rank * sizeof *state->shape);
    }
}

void layout_encode(const kvk_layout *layout, byte_writer *out)
{
    write_u32(out, layout->coords);
    write_u32(out, (uint32_t)layout->layer_count);
    for (size_t i = 0; i < layout->layer_count; i++) {
        const kvk_layer *layer = &layout->layers[i];
        bool repeats = i > 0 && same_tensors(layer, layer - 1);
        write_u32(out, layer->number);
        write_u32(out, (layer->sliding ? HAS_WINDOW : 0U) | (repeats ? 0U : HAS_TENSORS));
        if (layer->sliding) {
            write_u64(out, (uint64_t)layer->window);
            write_u64(out, (uint64_t)layer->sinks);
        }
        if (!repeats)
            tensors_encode(layer, out);
    }
}

static kvk_status tensors_decode(byte_reader *in, arena *memory, kvk_layer *layer)
{
    kvk_tensor *tensors = NULL;
    kvk_state_tensor *states = NULL;
    layer->tensor_count = read_count(in, KVK_MAX_TENSORS);
    layer->state_count = read_count(in, KVK_MAX_TENSORS);
    if (layer->tensor_count > 0)
        ALLOC(memory, tensors, layer->tensor_count);
    if (layer->state_count > 0)
        ALLOC(memory, states, layer->state_count);
    for (size_t i = 0; i < layer->tensor_count; i++) {
        tensors[i].name = read_text(in);
        tensors[i].dtype = read_u32(in);
        tensors[i].heads = read_u32(in);
        tensors[i].head_size = read_u32(in);
    }
    for (size_t i = 0; i < layer->state_count; i++) {
        states[i].name = read_text(in);
        states[i].dtype = read_u32(in);
        states[i].rank = (uint32_t)read_count(in, KVK_MAX_RANK);
        read_bytes(in, states[i].shape, states[i].rank * sizeof *states[i].shape);
    }
    layer->tensors = tensors;
    layer->states = states;
    return KVK_OK;
}

kvk_status layout_decode(byte_reader *in, arena *memory, kvk_layout *layout)
{
    layout->coords = read_u32(in);
    layout->layer_count = read_count(in, KVK_MAX_LAYERS);
    kvk_layer *layers = NULL;
    ALLOC(memory, layers, layout->layer_count);
    layout->layers = layers;
    for (size_t i = 0; i < layout->layer_count && !in->failed; i++) {
        kvk_layer *layer = &layers[i];
        if (i > 0)
            *layer = layers[i - 1];
        layer->number = read_u32(in);
        size_t flags = read_count(in, HAS_WINDOW | HAS_TENSORS);
        layer->sliding = (flags & HAS_WINDOW) != 0;
        layer->window = layer->sliding ? (int64_t)read_u64(in) : 0;
        layer->sinks = layer->sliding ? (int64_t)read_u64(in) : 0;
        if (flags & HAS_TENSORS)
            TRY(tensors_decode(in, memory, layer));
    }
    return KVK_OK;
}
