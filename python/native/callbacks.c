#include "callbacks.h"

#include "from_python.h"
#include "handles.h"
#include "to_python.h"

#include <time.h>

/* Taking the GIL can cost a whole switch interval, so it is done seldom for signals alone. */
enum {
    POLL_MS = 50
};

static bool poll_is_due(call *c)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    int64_t now = (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
    bool due = c->next_poll_ms != 0 && now >= c->next_poll_ms;
    if (due || c->next_poll_ms == 0)
        c->next_poll_ms = now + POLL_MS;
    return due;
}

/* Returns whether Python code may run. */
static bool enter_python(void)
{
    call_take_gil(call_current(), KVK_OK);
    return !PyErr_Occurred();
}

static bool leave_python(void)
{
    bool fine = !PyErr_Occurred();
    call_release_gil(call_current());
    return fine;
}

static bool report_progress(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    call *c = call_current();
    bool wanted = c->progress && c->progress != Py_None;
    if (!wanted && !poll_is_due(c))
        return true;
    if (enter_python() && PyErr_CheckSignals() == 0 && wanted)
        Py_DecRef(PyObject_CallFunction(c->progress, "KK", (unsigned long long)done,
                                        (unsigned long long)total));
    return leave_python();
}

kvk_progress progress_of_call(void)
{
    return (kvk_progress){.report = report_progress};
}

kvk_progress progress_to(call *c, PyObject *callable)
{
    c->progress = callable;
    return progress_of_call();
}

static bool report_waiting(void *context, const char *message, int64_t waited_ms)
{
    (void)context;
    (void)message;
    (void)waited_ms;
    /* A writer's thread and a destructor wait outside any call. */
    const call *c = call_current();
    if (!c || !c->thread)
        return true;
    if (enter_python())
        PyErr_CheckSignals();
    return leave_python();
}

kvk_waiting waiting_of_call(void)
{
    return (kvk_waiting){.report = report_waiting};
}

static bool report_arrival(void *callable, uint32_t layer)
{
    if (enter_python())
        Py_DecRef(PyObject_CallFunction(callable, "I", layer));
    return leave_python();
}

kvk_arrivals arrivals_to(PyObject *callable)
{
    return (kvk_arrivals){.report = report_arrival, .context = callable};
}

static void report_drop(void *dict, const char *session, uint64_t bytes)
{
    if (enter_python())
        Py_DecRef(PyObject_CallMethod(dict, "__setitem__", "NK", text_to_python(session),
                                      (unsigned long long)bytes));
    leave_python();
}

/* Drops are changes of their own, which stand even if the call then fails. */
static void attach_drops(void *dict)
{
    if (!PyErr_Occurred() || PyDict_Size(dict) == 0)
        return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject_SetAttrString(error, "dropped_sessions", dict);
    PyErr_Restore(type, error, traceback);
}

PyObject *collect_drops(call *c, kvk_drops *drops)
{
    *drops = (kvk_drops){.report = report_drop, .context = call_keep(c, PyDict_New())};
    return drops->context && call_defer(c, attach_drops, drops->context) ? drops->context : NULL;
}

static void report_problem(void *list, const char *session, const char *message)
{
    if (enter_python())
        Py_DecRef(PyObject_CallMethod(list, "append", "((NN))", text_to_python(session),
                                      text_to_python(message)));
    leave_python();
}

PyObject *collect_problems(call *c, kvk_verify_options *options)
{
    options->problem = report_problem;
    options->context = call_keep(c, PyList_New(0));
    return options->context;
}

typedef struct fetcher {
    kvk_source source;
    PyObject *fetch;
    const kvk_layout *layout;
} fetcher;

static uint64_t unit_bytes(const kvk_layout *layout, kvk_part part, size_t index)
{
    if (part == KVK_PART_STATE)
        return 1;
    if (part != KVK_PART_ROWS)
        return sizeof(int32_t) * (part == KVK_PART_IDS ? 1 : layout->coords);
    const kvk_layer *layer = layout->layers;
    for (; index >= layer->tensor_count; layer++)
        index -= layer->tensor_count;
    return kvk_row_bytes(&layer->tensors[index]);
}

static void copy_piece(PyObject *piece, uint64_t bytes, void *out)
{
    Py_buffer buffer;
    if (PyObject_GetBuffer(piece, &buffer, PyBUF_SIMPLE) < 0)
        return;
    if ((uint64_t)buffer.len == bytes)
        memcpy(out, buffer.buf, bytes);
    else
        refuse("invalid", "the source gave %zd bytes, not %" PRIu64, buffer.len, bytes);
    PyBuffer_Release(&buffer);
}

static kvk_status fetch(void *context, kvk_part part, size_t index, kvk_range range, void *out)
{
    static const char *const parts[] = {"rows", "ids", "coords", "state"};
    const fetcher *self = context;
    if (enter_python()) {
        PyObject *piece = PyObject_CallFunction(self->fetch, "snN", parts[part], (Py_ssize_t)index,
                                                range_to_python(&range));
        uint64_t units = (uint64_t)(range.end - range.begin);
        if (piece)
            copy_piece(piece, units * unit_bytes(self->layout, part, index), out);
        Py_DecRef(piece);
    }
    return leave_python() ? KVK_OK : kvk_fail(KVK_CANCELLED, "the source raised an exception");
}

bool source_from(call *c, PyObject *given, const kvk_layout *layout, const kvk_source **source)
{
    if (given == Py_None)
        return true;
    if (!layout)
        return refuse("invalid", "a source needs a layout");
    fetcher *opened = call_alloc(c, 1, sizeof *opened);
    int has_ids = 0, has_state = 0;
    if (!opened || !unpack(c, given, "Opp:Source", &opened->fetch, &has_ids, &has_state))
        return false;
    opened->layout = layout;
    opened->source = (kvk_source){fetch, opened, has_ids, has_state};
    *source = &opened->source;
    return true;
}

typedef struct lender {
    kvk_loader loader;
    PyObject *load, *snapshot;
} lender;

static kvk_status refusal_of(PyObject *answer)
{
    const char *word = NULL, *message = NULL;
    if (!answer || answer == Py_None || !PyArg_ParseTuple(answer, "sy", &word, &message))
        return KVK_OK;
    kvk_status status = KVK_INVALID;
    while (status < KVK_BASE_GONE && strcmp(kvk_status_name(status), word) != 0)
        status++;
    return kvk_fail(status, "%s", message);
}

static kvk_status load(void *context, const kvk_session *candidate)
{
    const lender *self = context;
    kvk_status status = KVK_OK;
    if (enter_python()) {
        PyObject *answer = session_lend(call_current(), self->snapshot, candidate, self->load);
        status = refusal_of(answer);
        Py_DecRef(answer);
    }
    return leave_python() ? status : kvk_fail(KVK_CANCELLED, "the loader raised an exception");
}

bool loader_from(call *c, PyObject *given, PyObject *snapshot, const kvk_loader **loader)
{
    if (given == Py_None)
        return true;
    lender *loan = call_alloc(c, 1, sizeof *loan);
    if (!loan)
        return false;
    *loan = (lender){{load, loan}, given, snapshot};
    *loader = &loan->loader;
    return true;
}
