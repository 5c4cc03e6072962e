/* The functions that need no store. */
#include "from_python.h"
#include "memory.h"
#include "module.h"
#include "to_python.h"

/* Weights come from main memory, where xxHash's own distance is a fifth slower. GCC takes a
 * prefetch beyond the state's buffer for a read. */
#define XXH_PREFETCH_DIST 2048
#define XXH_INLINE_ALL
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Warray-bounds"
#include <xxhash.h>
#pragma GCC diagnostic pop

FUNCTION(digest)
{
    size_t count = 0;
    PyObject **items = items_of(c, args, &count);
    const Py_buffer **buffers = items ? call_alloc(c, count, sizeof(Py_buffer *)) : NULL;
    if (!buffers)
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (!(buffers[i] = call_buffer(c, items[i], PyBUF_SIMPLE)))
            return NULL;
    XXH3_state_t state;
    XXH128_canonical_t digest;
    call_release_gil(c);
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (size_t i = 0; i < count; i++)
        XXH3_128bits_update(&state, buffers[i]->buf, (size_t)buffers[i]->len);
    XXH128_canonicalFromHash(&digest, XXH3_128bits_digest(&state));
    call_take_gil(c, KVK_OK);
    return PyBytes_FromStringAndSize((const char *)digest.digest, sizeof digest.digest);
}

static bool bytes_of(kvk_dtype dtype, int64_t count, Py_ssize_t *bytes)
{
    *bytes = (Py_ssize_t)kvk_dtype_bytes(dtype, (uint64_t)count);
    return *bytes > 0 || count == 0 ||
           refuse("wrong_layout", "%" PRId64 " numbers are not whole groups of %s", count,
                  kvk_dtype_name(dtype));
}

FUNCTION(dtype_bytes)
{
    PyObject *name, *elements;
    kvk_dtype dtype = 0;
    int64_t count = 0;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(args, "OO", &name, &elements) || !dtype_from(c, name, &dtype) ||
        !count_from(elements, "the count", &count) || !bytes_of(dtype, count, &bytes))
        return NULL;
    return PyLong_FromSsize_t(bytes);
}

FUNCTION(encode)
{
    PyObject *name, *given, *result;
    kvk_dtype dtype = 0;
    const Py_buffer *numbers;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(args, "OO", &name, &given) || !dtype_from(c, name, &dtype) ||
        !(numbers = call_buffer(c, given, PyBUF_SIMPLE)))
        return NULL;
    size_t count = (size_t)numbers->len / sizeof(double);
    if (!bytes_of(dtype, (int64_t)count, &bytes) ||
        !(result = call_keep(c, PyBytes_FromStringAndSize(NULL, bytes))) ||
        !succeeded(kvk_encode(dtype, numbers->buf, count, PyBytes_AsString(result))))
        return NULL;
    return Py_NewRef(result);
}

FUNCTION(decode)
{
    PyObject *name, *given, *number, *result;
    kvk_dtype dtype = 0;
    const Py_buffer *elements;
    int64_t count = 0;
    Py_ssize_t bytes = 0;
    if (!PyArg_ParseTuple(args, "OOO", &name, &given, &number) || !dtype_from(c, name, &dtype) ||
        !(elements = call_buffer(c, given, PyBUF_SIMPLE)) ||
        !count_from(number, "the count", &count) || !bytes_of(dtype, count, &bytes))
        return NULL;
    if (bytes != elements->len || count / 2 > bytes)
        return PyErr_Format(PyExc_ValueError, "the bytes are not %R elements", number);
    result = call_keep(c, PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(double)));
    if (!result || !succeeded(kvk_decode(dtype, elements->buf, (size_t)count,
                                         (void *)PyBytes_AsString(result))))
        return NULL;
    return Py_NewRef(result);
}

FUNCTION(narrow)
{
    PyObject *given, *into;
    int is_signed = 0;
    bool fit = false;
    if (!PyArg_ParseTuple(args, "OpO", &given, &is_signed, &into) ||
        !integers_narrow(c, given, is_signed, into, &fit))
        return NULL;
    return PyBool_FromLong(fit);
}

FUNCTION(history_extend)
{
    PyObject *given, *given_ids, *given_spans;
    const kvk_history *before = NULL;
    const int32_t *ids = NULL;
    const kvk_span *spans = NULL;
    int64_t count = 0;
    size_t span_count = 0;
    if (!PyArg_ParseTuple(args, "OOO", &given, &given_ids, &given_spans) ||
        !history_from(c, given, &before) || !int32s_from(c, given_ids, &ids, &count) ||
        !spans_from(c, given_spans, &spans, &span_count))
        return NULL;
    if (!before || before->digest_end == KVK_UNSET || before->digest_end > KVK_MAX_POSITION) {
        refuse("invalid", "a history whose digest is unknown cannot be extended");
        return NULL;
    }
    kvk_history history = *before;
    kvk_history_extend(&history, ids, (size_t)count, spans, span_count);
    return history_to_python(&history);
}

static bool sample_from(call *c, PyObject *given, void *into)
{
    kvk_sample *sample = into;
    kvk_state_tensor packed = {.name = "probe", .rank = 1};
    const kvk_layer layer = {0};
    place at = {&layer, .state = &packed};
    PyObject *name = NULL;
    Py_ssize_t count = 0;
    void *data = NULL;
    if (!unpack(c, given, "OnO:sample", &name, &count, &at.given) ||
        !dtype_from(c, name, &packed.dtype))
        return false;
    packed.shape[0] = (uint64_t)count;
    if (!state_memory_from(c, &at, false, &data))
        return false;
    *sample = (kvk_sample){packed.dtype, data, (size_t)count};
    return true;
}

FUNCTION(probe)
{
    PyObject *given;
    const kvk_sample *samples;
    double tolerance = 0;
    size_t count = 0;
    kvk_probe probe;
    if (!PyArg_ParseTuple(args, "Od", &given, &tolerance) ||
        !(samples = array_from(c, given, sizeof *samples, sample_from, &count)) ||
        !RUN(c, kvk_probe_make(samples, count, tolerance, &probe)))
        return NULL;
    return PyUnicode_FromString(probe.text);
}

FUNCTION(probe_distance)
{
    const char *a = NULL, *b = NULL;
    return PyArg_ParseTuple(args, "ss", &a, &b) ? PyFloat_FromDouble(kvk_probe_distance(a, b))
                                                : NULL;
}

PyMethodDef number_functions[] = {{"digest", py_digest, METH_VARARGS,
                                   "digest(*buffers)\n--\n\nThe 16 bytes of XXH3-128 over "
                                   "contiguous buffers, one after another."},
                                  METHOD(dtype_bytes),
                                  METHOD(encode),
                                  METHOD(decode),
                                  METHOD(narrow),
                                  METHOD(history_extend),
                                  METHOD(probe),
                                  METHOD(probe_distance),
                                  {0}};
