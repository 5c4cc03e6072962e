/* Numbers, text and containers. */
#include "from_python.h"

PyObject *item_of(call *c, PyObject *dict, const char *key)
{
    if (!PyDict_Check(dict))
        return PyErr_Format(PyExc_TypeError, "expected a dict, not %R", Py_TYPE(dict));
    PyObject *value = PyDict_GetItemString(dict, key);
    return value ? call_keep(c, Py_NewRef(value)) : Py_None;
}

PyObject **items_of(call *c, PyObject *sequence, size_t *count)
{
    PyObject *tuple = call_keep(c, PySequence_Tuple(sequence));
    if (!tuple)
        return NULL;
    *count = (size_t)PyTuple_Size(tuple);
    PyObject **items = call_alloc(c, *count, sizeof(PyObject *));
    for (size_t i = 0; items && i < *count; i++)
        items[i] = PyTuple_GetItem(tuple, (Py_ssize_t)i);
    return items;
}

bool unpack(call *c, PyObject *sequence, const char *format, ...)
{
    PyObject *tuple = PyTuple_Check(sequence) ? sequence : call_keep(c, PySequence_Tuple(sequence));
    va_list arguments;
    va_start(arguments, format);
    bool parsed = tuple && PyArg_VaParse(tuple, format, arguments);
    va_end(arguments);
    return parsed;
}

void *array_from(call *c, PyObject *sequence, size_t size, converter *convert, size_t *count)
{
    PyObject **items = items_of(c, sequence, count);
    char *array = items ? call_alloc(c, *count, size) : NULL;
    for (size_t i = 0; array && i < *count; i++)
        if (!convert(c, items[i], array + i * size))
            return NULL;
    return array;
}

bool bool_from(PyObject *given, bool *value)
{
    int truth = PyObject_IsTrue(given);
    *value = truth > 0;
    return truth >= 0;
}

bool count_from(PyObject *given, const char *what, int64_t *value)
{
    if (!PyIndex_Check(given)) {
        PyErr_Format(PyExc_TypeError, "%s must be an integer, not %R", what, given);
        return false;
    }
    int overflow = 0;
    *value = PyLong_AsLongLongAndOverflow(given, &overflow);
    if (PyErr_Occurred())
        return false;
    if (overflow > 0)
        return refuse("limit", "%s is too large", what);
    return *value >= 0 || refuse("invalid", "%s must be 0 or more", what);
}

bool uint32_from(PyObject *given, const char *what, uint32_t *value)
{
    int64_t wide = 0;
    if (!count_from(given, what, &wide))
        return false;
    *value = (uint32_t)wide;
    return wide <= UINT32_MAX || refuse("limit", "%s is too large", what);
}

bool optional_count_from(PyObject *given, const char *what, int64_t *value)
{
    *value = KVK_UNSET;
    return given == Py_None || count_from(given, what, value);
}

bool text_from(call *c, PyObject *given, const char *what, const char **text)
{
    if (!PyUnicode_Check(given)) {
        PyErr_Format(PyExc_TypeError, "%s must be a string, not %R", what, Py_TYPE(given));
        return false;
    }
    Py_ssize_t size = 0;
    *text = PyUnicode_AsUTF8AndSize(given, &size);
    if (!*text && PyErr_ExceptionMatches(PyExc_UnicodeEncodeError))
        return refuse("invalid", "%s has a lone surrogate, which UTF-8 cannot hold", what);
    if (*text && strlen(*text) != (size_t)size)
        return refuse("invalid", "%s has a NUL character; leave it out", what);
    return *text && call_keep(c, Py_NewRef(given));
}

bool name_from(call *c, PyObject *given, void *into)
{
    return text_from(c, given, "the session's name", into);
}

bool path_from(call *c, PyObject *given, const char **path)
{
    PyObject *bytes = NULL;
    if (!PyUnicode_FSConverter(given, &bytes) || !call_keep(c, bytes))
        return false;
    *path = PyBytes_AsString(bytes);
    return true;
}

static bool attribute_from(call *c, PyObject *range, const char *name, int64_t *value)
{
    PyObject *attribute = call_keep(c, PyObject_GetAttrString(range, name));
    return attribute && count_from(attribute, "each number of a range", value);
}

bool range_from(call *c, PyObject *given, kvk_range *range)
{
    if (!Py_IS_TYPE(given, &PyRange_Type)) {
        PyErr_Format(PyExc_TypeError, "positions must be a range, not %R", Py_TYPE(given));
        return false;
    }
    int64_t step = 0;
    if (!attribute_from(c, given, "start", &range->begin) ||
        !attribute_from(c, given, "stop", &range->end) || !attribute_from(c, given, "step", &step))
        return false;
    return (step == 1 && range->begin <= range->end) ||
           refuse("invalid", "positions must be a range that ascends in steps of 1");
}

bool optional_range_from(call *c, PyObject *given, const kvk_range **range)
{
    if (given == Py_None)
        return true;
    kvk_range *ranges = call_alloc(c, 1, sizeof *ranges);
    *range = ranges;
    return ranges && range_from(c, given, ranges);
}

bool int32s_from(call *c, PyObject *given, const int32_t **values, int64_t *count)
{
    if (given == Py_None)
        return true;
    const Py_buffer *buffer = call_buffer(c, given, PyBUF_SIMPLE);
    if (!buffer)
        return false;
    static const int32_t none[1];
    *count = buffer->len / (Py_ssize_t)sizeof **values;
    *values = *count > 0 ? buffer->buf : none;
    return true;
}
