/* Reading a session's tensors and ids. */
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "memory.h"
#include "module.h"
#include "to_python.h"

static bool rows_held(const kvk_session *session, const kvk_layer *layer, int64_t *rows)
{
    kvk_ranges held;
    if (!succeeded(kvk_held(session, layer->number, &held)))
        return false;
    *rows = kvk_ranges_size(&held);
    return true;
}

static PyObject *rows_to_python(const void *item)
{
    return count_to_python(*(const int64_t *)item);
}

FUNCTION(row_counts)
{
    PyObject *object;
    const kvk_session *session;
    int64_t *counts;
    if (!PyArg_ParseTuple(args, "O", &object) || !(session = session_of(c, object)) ||
        !(counts = call_alloc(c, session->tensor_count, sizeof *counts)))
        return NULL;
    const kvk_layout *layout = &session->layout;
    for (size_t l = 0, n = 0; l < layout->layer_count; l++)
        for (size_t i = 0; i < layout->layers[l].tensor_count; i++)
            if (!rows_held(session, &layout->layers[l], &counts[n++]))
                return NULL;
    return list_of(counts, session->tensor_count, sizeof *counts, rows_to_python);
}

/* The array is checked against the dtype that it is to get, unless that is 0. */
static bool rows_as(call *c, place at, kvk_dtype dtype, const arrangement *form, kvk_output *output)
{
    kvk_tensor tensor = *at.tensor;
    tensor.dtype = dtype != 0 ? dtype : tensor.dtype;
    at.tensor = &tensor;
    bool fits = rows_from(c, &at, form, true, output);
    output->dtype = dtype;
    return fits;
}

static bool output_from(call *c, const kvk_session *session, const place *at,
                        const kvk_range *range, const arrangement *form, kvk_dtype dtype,
                        kvk_output *output)
{
    int64_t held = 0;
    if (!rows_as(c, *at, dtype, form, output) || !rows_held(session, at->layer, &held))
        return false;
    if (form->pages)
        return true;
    int64_t wanted = range ? range->end - range->begin : held;
    if (wanted > held)
        return refuse("not_held",
                      "layer %" PRIu32 " of \"%s\" holds only %" PRId64 " tokens, not %" PRId64,
                      at->layer->number, session->name, held, wanted);
    return output->rows == wanted ||
           refuse("wrong_layout",
                  "the array for \"%s\" of layer %" PRIu32 " has %" PRId64 " tokens; give %" PRId64,
                  at->tensor->name, at->layer->number, output->rows, wanted);
}

FUNCTION(read)
{
    PyObject *object, *positions, *given, *on_layer, *wanted, *pages;
    kvk_dtype dtype = 0;
    int token_major = 0;
    const kvk_session *session;
    const kvk_range *range = NULL;
    const place *places;
    kvk_output *outputs;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "OOOpOOO", &object, &positions, &given, &token_major, &on_layer,
                          &wanted, &pages) ||
        (wanted != Py_None && !dtype_from(c, wanted, &dtype)) ||
        !optional_range_from(c, positions, &range) || !(session = session_of(c, object)) ||
        !(places = places_from(c, given, &session->layout, false, &count)) ||
        !(outputs = call_alloc(c, count, sizeof *outputs)))
        return NULL;
    arrangement form = {.token_major = token_major};
    if (!paging_from(c, pages, count, &form))
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (places[i].given != Py_None &&
            !output_from(c, session, &places[i], range, &form, dtype, &outputs[i]))
            return NULL;
    kvk_arrivals arrivals = arrivals_to(on_layer);
    const kvk_arrivals *told = on_layer != Py_None ? &arrivals : NULL;
    bool read = false;
    if (form.pages)
        read = RUN(c, kvk_read_pages(session, range, outputs, count, form.pages, told));
    else if (told)
        read = RUN(c, kvk_read_in_order(session, range, outputs, count, told));
    else
        read = RUN(c, kvk_read(session, range, outputs, count));
    return read ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(read_state)
{
    PyObject *object, *given;
    const kvk_session *session;
    const place *places;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(session = session_of(c, object)) ||
        !(places = places_from(c, given, &session->layout, true, &count)))
        return NULL;
    for (size_t i = 0; i < count; i++) {
        void *out = NULL;
        if (places[i].given != Py_None &&
            (!state_memory_from(c, &places[i], true, &out) ||
             !RUN(c, kvk_read_state(session, i, NULL, out)) || PyErr_CheckSignals() < 0))
            return NULL;
    }
    return Py_NewRef(Py_None);
}

FUNCTION(read_ids)
{
    PyObject *object, *positions;
    int coords = 0;
    const kvk_session *session;
    const kvk_range *range = NULL;
    if (!PyArg_ParseTuple(args, "OOp", &object, &positions, &coords) ||
        !optional_range_from(c, positions, &range) || !(session = session_of(c, object)))
        return NULL;
    int64_t kept = kvk_ranges_size(&session->history.kept);
    int64_t tokens = range ? range->end - range->begin : kept;
    if (tokens > kept) {
        refuse("not_held", "\"%s\" keeps only %" PRId64 " tokens, not %" PRId64, session->name,
               kept, tokens);
        return NULL;
    }
    int64_t bytes = tokens * (coords ? session->layout.coords : 1) * (int64_t)sizeof(int32_t);
    PyObject *result = call_keep(c, PyBytes_FromStringAndSize(NULL, bytes));
    if (!result)
        return NULL;
    void *out = PyBytes_AsString(result);
    bool read = RUN(c, (coords ? kvk_read_coords : kvk_read_ids)(session, range, out));
    return read ? Py_NewRef(result) : NULL;
}

FUNCTION(view_rows)
{
    PyObject *object;
    const kvk_session *session;
    unsigned number = 0, index = 0;
    long long position = 0;
    kvk_view view;
    if (!PyArg_ParseTuple(args, "OIIL", &object, &number, &index, &position) ||
        !(session = session_of(c, object)) ||
        !RUN(c, kvk_view_rows(session, number, index, position, &view)))
        return NULL;
    const kvk_layer *layer = session->layout.layers;
    while (layer->number != number)
        layer++;
    uint64_t rows = (uint64_t)(view.positions.end - view.positions.begin);
    return Py_BuildValue(
        "NN", range_to_python(&view.positions),
        view_wrap(object, view.data, rows * kvk_row_bytes(&layer->tensors[index])));
}

PyMethodDef read_functions[] = {METHOD(row_counts), METHOD(read),      METHOD(read_state),
                                METHOD(read_ids),   METHOD(view_rows), {0}};
