/* The library's structs, from the tuples that the Python layer makes. */
#include "from_python.h"

#include "members.h"

bool dtype_from(call *c, PyObject *given, kvk_dtype *dtype)
{
    const char *name = NULL;
    return text_from(c, given, "a dtype", &name) && succeeded(kvk_dtype_parse(name, dtype));
}

/* Pads with zeros. */
static bool bytes_from(call *c, PyObject *given, void *into, size_t room)
{
    const Py_buffer *buffer = call_buffer(c, given, PyBUF_SIMPLE);
    if (!buffer)
        return false;
    if ((size_t)buffer->len > room)
        return refuse("invalid", "a digest has at most %zu bytes, not %zd", room, buffer->len);
    memset(into, 0, room);
    memcpy(into, buffer->buf, (size_t)buffer->len);
    return true;
}

bool base_from(call *c, PyObject *given, kvk_base *base)
{
    PyObject *position, *session, *opaque;
    const char *name = NULL;
    *base = (kvk_base){0};
    if (!unpack(c, given, "OOO:Base", &position, &session, &opaque) ||
        !count_from(position, "the base's position", &base->position) ||
        !name_from(c, session, &name))
        return false;
    snprintf(base->session, sizeof base->session, "%s", name);
    return bytes_from(c, opaque, base->opaque, sizeof base->opaque);
}

static bool field_from(call *c, PyObject *given, void *into)
{
    kvk_field *field = into;
    PyObject *key, *value;
    return unpack(c, given, "OO", &key, &value) && text_from(c, key, "a key", &field->key) &&
           (value == Py_None || text_from(c, value, "a key's value", &field->value));
}

bool fields_from(call *c, PyObject *given, const kvk_field **fields, size_t *count)
{
    return given == Py_None || (*fields = array_from(c, given, sizeof **fields, field_from, count));
}

static bool span_from(call *c, PyObject *given, void *into)
{
    kvk_span *span = into;
    PyObject *positions, *digest;
    return unpack(c, given, "OO:Span", &positions, &digest) &&
           range_from(c, positions, &span->positions) &&
           bytes_from(c, digest, span->digest, sizeof span->digest);
}

bool spans_from(call *c, PyObject *given, const kvk_span **spans, size_t *count)
{
    return given == Py_None || (*spans = array_from(c, given, sizeof **spans, span_from, count));
}

bool history_from(call *c, PyObject *given, const kvk_history **history)
{
    if (given == Py_None)
        return true;
    kvk_history *made = call_alloc(c, 1, sizeof *made);
    PyObject *kept, *end, *digest, **ranges;
    if (!made || !unpack(c, given, "OOO:History", &kept, &end, &digest) ||
        !(ranges = items_of(c, kept, &made->kept.count)))
        return false;
    if (made->kept.count > KVK_MAX_RANGES)
        return refuse("limit", "a history has at most %d ranges", KVK_MAX_RANGES);
    for (size_t i = 0; i < made->kept.count; i++)
        if (!range_from(c, ranges[i], &made->kept.at[i]))
            return false;
    *history = made;
    return optional_count_from(end, "digest_end", &made->digest_end) &&
           bytes_from(c, digest, made->digest, sizeof made->digest);
}

bool model_from(call *c, PyObject *given, const kvk_model **model)
{
    if (given == Py_None)
        return true;
    kvk_model *made = call_alloc(c, 1, sizeof *made);
    PyObject *name, *fields, *notes;
    *model = made;
    return made && unpack(c, given, "OOO:Model", &name, &fields, &notes) &&
           text_from(c, name, "the model's name", &made->name) &&
           fields_from(c, fields, &made->fields, &made->field_count) &&
           fields_from(c, notes, &made->notes, &made->note_count);
}

static bool tensor_from(call *c, PyObject *given, void *into)
{
    kvk_tensor *tensor = into;
    PyObject *name, *dtype, *heads, *head_size;
    return unpack(c, given, "OOOO:Tensor", &name, &dtype, &heads, &head_size) &&
           text_from(c, name, "a tensor's name", &tensor->name) &&
           dtype_from(c, dtype, &tensor->dtype) && uint32_from(heads, "heads", &tensor->heads) &&
           uint32_from(head_size, "head_size", &tensor->head_size);
}

static bool state_from(call *c, PyObject *given, void *into)
{
    kvk_state_tensor *state = into;
    PyObject *name, *dtype, *shape, **sizes;
    size_t rank = 0;
    if (!unpack(c, given, "OOO:State", &name, &dtype, &shape) ||
        !text_from(c, name, "a state's name", &state->name) ||
        !dtype_from(c, dtype, &state->dtype) || !(sizes = items_of(c, shape, &rank)))
        return false;
    if (rank > KVK_MAX_RANK)
        return refuse("limit", "a state has at most %d dimensions, not %zu", KVK_MAX_RANK, rank);
    state->rank = (uint32_t)rank;
    for (size_t i = 0; i < rank; i++)
        if (!count_from(sizes[i], "a state's dimension", (int64_t *)&state->shape[i]))
            return false;
    return true;
}

static bool layer_from(call *c, PyObject *given, void *into)
{
    kvk_layer *layer = into;
    PyObject *number, *tensors, *states, *window, *sinks;
    if (!unpack(c, given, "OOOOO:Layer", &number, &tensors, &states, &window, &sinks))
        return false;
    layer->sliding = window != Py_None;
    return uint32_from(number, "a layer's number", &layer->number) &&
           (!layer->sliding || count_from(window, "a layer's window", &layer->window)) &&
           count_from(sinks, "a layer's sinks", &layer->sinks) &&
           (layer->tensors =
                array_from(c, tensors, sizeof(kvk_tensor), tensor_from, &layer->tensor_count)) &&
           (layer->states =
                array_from(c, states, sizeof(kvk_state_tensor), state_from, &layer->state_count));
}

bool layout_from(call *c, PyObject *given, const kvk_layout **layout)
{
    if (given == Py_None)
        return true;
    kvk_layout *made = call_alloc(c, 1, sizeof *made);
    PyObject *layers, *coords;
    *layout = made;
    return made && unpack(c, given, "OO:Layout", &layers, &coords) &&
           uint32_from(coords, "coords", &made->coords) &&
           (made->layers =
                array_from(c, layers, sizeof(kvk_layer), layer_from, &made->layer_count));
}

bool prompt_from(call *c, PyObject *dict, kvk_prompt *prompt)
{
    static const member table[] = {MEMBER(kvk_prompt, scope, TEXT),
                                   MEMBER(kvk_prompt, session, TEXT),
                                   MEMBER(kvk_prompt, public_session, TEXT),
                                   {0}};
    *prompt = kvk_prompt_init(NULL, NULL, 0);
    PyObject *item;
    return members_from(c, dict, table, prompt) && (item = item_of(c, dict, "model")) &&
           model_from(c, item, &prompt->model) && (item = item_of(c, dict, "layout")) &&
           layout_from(c, item, &prompt->layout) && (item = item_of(c, dict, "ids")) &&
           int32s_from(c, item, &prompt->ids, &prompt->count) &&
           (item = item_of(c, dict, "spans")) &&
           spans_from(c, item, &prompt->spans, &prompt->span_count);
}
