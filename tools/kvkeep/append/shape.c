#include "kvkeep/append/shape.h"

#include "common/command.h"
#include "common/human.h"

static bool is_keys(const kvk_tensor *tensor)
{
    return strcmp(tensor->name, "keys") == 0;
}

void shape_init(shape *wanted, kvk_dtype dtype)
{
    kvk_dtype chosen = dtype ? dtype : KVK_F64;
    *wanted = (shape){
        .tensors = {{"keys", chosen, 1, 0}, {"values", chosen, 1, 0}},
        .layer = {.tensors = wanted->tensors, .tensor_count = 2},
        .layout = {.layers = &wanted->layer, .layer_count = 1},
    };
}

/* What a session has that a line cannot supply, or "". */
static phrase obstacle(const kvk_session *session)
{
    if (session->layout.layer_count != 1)
        return human_count((int64_t)session->layout.layer_count, "layer");
    if (session->state_count)
        return (phrase){"recurrent state"};
    if (session->layout.coords)
        return (phrase){"coordinates for each token"};
    const kvk_layer *layer = session->layout.layers;
    for (size_t i = 0; i < layer->tensor_count; i++) {
        if (!is_keys(&layer->tensors[i]) && strcmp(layer->tensors[i].name, "values") != 0) {
            phrase words = {""};
            phrase_add(&words, "a tensor \"%s\"", layer->tensors[i].name);
            return words;
        }
    }
    return (phrase){""};
}

kvk_status shape_adopt(shape *wanted, const char *name, const kvk_session *session, kvk_dtype dtype)
{
    phrase extra = obstacle(session);
    if (*extra.text)
        return kvk_fail(KVK_WRONG_LAYOUT,
                        "session \"%s\" has %s, but a line holds only one layer's key and value; "
                        "extend it with import",
                        name, extra.text);
    const kvk_layer *layer = session->layout.layers;
    for (size_t i = 0; i < layer->tensor_count; i++) {
        const kvk_tensor *tensor = &layer->tensors[i];
        if (dtype && dtype != tensor->dtype)
            return kvk_fail(
                KVK_WRONG_LAYOUT, "--dtype is %s, but session \"%s\" holds %s of dtype %s",
                kvk_dtype_name(dtype), name, tensor->name, kvk_dtype_name(tensor->dtype));
        wanted->tensors[i] = *tensor;
        wanted->tensors[i].name = is_keys(tensor) ? "keys" : "values";
    }
    wanted->layer = *layer;
    wanted->layer.tensors = wanted->tensors;
    wanted->layer.states = NULL;
    wanted->session = name;
    if (session->position > 0)
        wanted->ids = session->has_ids ? IDS_PRESENT : IDS_ABSENT;
    return KVK_OK;
}

static phrase elements(const shape *wanted, size_t count)
{
    return human_count((int64_t)count, KVK_IS_OPAQUE(wanted->tensors[0].dtype) ? "byte" : "number");
}

static phrase decider(const shape *wanted)
{
    phrase words = {""};
    if (wanted->session)
        phrase_add(&words, "session \"%s\" holds", wanted->session);
    else
        phrase_add(&words, "the lines before have");
    return words;
}

static kvk_status decide_lengths(shape *wanted, size_t key_length, size_t value_length)
{
    kvk_dtype dtype = wanted->tensors[0].dtype;
    if (key_length == 0 || value_length == 0)
        return kvk_fail(KVK_INVALID, "\"%s\" is missing", key_length ? "value" : "key");
    if (key_length != value_length)
        return kvk_fail(KVK_INVALID, "the key has %s but the value has %zu; the lengths must match",
                        elements(wanted, key_length).text, value_length);
    if (kvk_dtype_bytes(dtype, key_length) == 0)
        return kvk_fail(KVK_INVALID, "the key has %s, but %s needs a multiple of 32",
                        elements(wanted, key_length).text, kvk_dtype_name(dtype));
    wanted->tensors[0].head_size = wanted->tensors[1].head_size = (uint32_t)key_length;
    return KVK_OK;
}

static kvk_status fit_length(const shape *wanted, const char *field, size_t length)
{
    size_t expected = 0;
    for (size_t i = 0; i < wanted->layer.tensor_count; i++)
        if (strcmp(shape_field(&wanted->tensors[i]), field) == 0)
            expected = (size_t)wanted->tensors[i].heads * wanted->tensors[i].head_size;
    if (length == expected)
        return KVK_OK;
    if (length == 0)
        return kvk_fail(KVK_INVALID, "\"%s\" is missing", field);
    if (expected == 0)
        return kvk_fail(KVK_WRONG_LAYOUT, "there is a %s, but %s no %ss", field,
                        decider(wanted).text, field);
    return kvk_fail(KVK_WRONG_LAYOUT, "the %s has %s, but %s %ss of dimension %zu", field,
                    elements(wanted, length).text, decider(wanted).text, field, expected);
}

kvk_status shape_fit_lengths(shape *wanted, size_t key_length, size_t value_length)
{
    if (wanted->tensors[0].head_size == 0)
        return decide_lengths(wanted, key_length, value_length);
    TRY(fit_length(wanted, "key", key_length));
    return fit_length(wanted, "value", value_length);
}

kvk_status shape_fit_id(shape *wanted, bool has_id)
{
    shape_ids ids = has_id ? IDS_PRESENT : IDS_ABSENT;
    if (wanted->ids != IDS_UNDECIDED && wanted->ids != ids)
        return kvk_fail(KVK_WRONG_LAYOUT,
                        "there is %s \"token\", but the tokens before it have %s; a session has "
                        "ids for all its tokens or for none",
                        has_id ? "a" : "no", has_id ? "no ids" : "ids");
    wanted->ids = ids;
    return KVK_OK;
}

const char *shape_field(const kvk_tensor *tensor)
{
    return is_keys(tensor) ? "key" : "value";
}

size_t shape_offset(const shape *wanted, size_t tensor)
{
    size_t offset = 0;
    for (size_t i = 0; i < tensor; i++)
        offset += (size_t)kvk_row_bytes(&wanted->tensors[i]);
    return offset;
}
