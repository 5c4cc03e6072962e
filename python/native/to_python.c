#include "to_python.h"

#include "members.h"

/* Arguments are built side by side, so any builder may find that an earlier one has failed. */
PyObject *tuple_of(const void *array, size_t count, size_t size, builder *convert)
{
    PyObject *tuple = PyErr_Occurred() ? NULL : PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = convert((const char *)array + i * size);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *list_of(const void *array, size_t count, size_t size, builder *convert)
{
    PyObject *tuple = tuple_of(array, count, size, convert);
    PyObject *list = tuple ? PySequence_List(tuple) : NULL;
    Py_DecRef(tuple);
    return list;
}

PyObject *text_to_python(const char *text)
{
    if (!text)
        return Py_NewRef(Py_None);
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
}

PyObject *count_to_python(int64_t count)
{
    return count == KVK_UNSET ? Py_NewRef(Py_None) : PyLong_FromLongLong(count);
}

static PyObject *bytes_to_python(const void *bytes, size_t size)
{
    return PyBytes_FromStringAndSize(bytes, (Py_ssize_t)size);
}

PyObject *range_to_python(const void *item)
{
    const kvk_range *range = item;
    return PyObject_CallFunction((PyObject *)&PyRange_Type, "LL", (long long)range->begin,
                                 (long long)range->end);
}

PyObject *ranges_to_python(const kvk_ranges *ranges)
{
    return tuple_of(ranges->at, ranges->count, sizeof *ranges->at, range_to_python);
}

PyObject *field_to_python(const void *item)
{
    const kvk_field *field = item;
    return Py_BuildValue("NN", text_to_python(field->key), text_to_python(field->value));
}

PyObject *span_to_python(const void *item)
{
    const kvk_span *span = item;
    return Py_BuildValue("NN", range_to_python(&span->positions),
                         bytes_to_python(span->digest, sizeof span->digest));
}

PyObject *change_to_python(const void *item)
{
    static const member table[] = {MEMBER(kvk_change, seq_len, I64),
                                   MEMBER(kvk_change, evicted_count, I64),
                                   MEMBER(kvk_change, dropped_count, I64),
                                   MEMBER(kvk_change, position, I64),
                                   MEMBER(kvk_change, revision, I64),
                                   MEMBER(kvk_change, unsaved_count, I64),
                                   {0}};
    return members_to_python(table, item);
}

PyObject *history_to_python(const kvk_history *history)
{
    return Py_BuildValue("NNN", ranges_to_python(&history->kept),
                         count_to_python(history->digest_end),
                         bytes_to_python(history->digest, sizeof history->digest));
}

PyObject *base_to_python(const kvk_base *base)
{
    return Py_BuildValue("LNN", (long long)base->position, text_to_python(base->session),
                         bytes_to_python(base->opaque, sizeof base->opaque));
}

PyObject *model_to_python(const kvk_model *model)
{
    return Py_BuildValue(
        "NNN", text_to_python(model->name),
        tuple_of(model->fields, model->field_count, sizeof(kvk_field), field_to_python),
        tuple_of(model->notes, model->note_count, sizeof(kvk_field), field_to_python));
}

static PyObject *tensor_to_python(const void *item)
{
    const kvk_tensor *tensor = item;
    return Py_BuildValue("ssII", tensor->name, kvk_dtype_name(tensor->dtype), tensor->heads,
                         tensor->head_size);
}

static PyObject *size_to_python(const void *item)
{
    return PyLong_FromUnsignedLongLong(*(const uint64_t *)item);
}

static PyObject *state_to_python(const void *item)
{
    const kvk_state_tensor *state = item;
    return Py_BuildValue("ssN", state->name, kvk_dtype_name(state->dtype),
                         tuple_of(state->shape, state->rank, sizeof(uint64_t), size_to_python));
}

static PyObject *layer_to_python(const void *item)
{
    const kvk_layer *layer = item;
    return Py_BuildValue(
        "INNNL", layer->number,
        tuple_of(layer->tensors, layer->tensor_count, sizeof(kvk_tensor), tensor_to_python),
        tuple_of(layer->states, layer->state_count, sizeof(kvk_state_tensor), state_to_python),
        count_to_python(layer->sliding ? layer->window : KVK_UNSET), (long long)layer->sinks);
}

PyObject *layout_to_python(const kvk_layout *layout)
{
    return Py_BuildValue(
        "NI", tuple_of(layout->layers, layout->layer_count, sizeof(kvk_layer), layer_to_python),
        layout->coords);
}
