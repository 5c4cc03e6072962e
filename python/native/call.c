#include "call.h"

#include <stdalign.h>

struct cleanup {
    cleanup *next;
    void (*release)(void *);
    void *value;
    alignas(max_align_t) char memory[];
};

static _Thread_local call *current;

call *call_current(void)
{
    return current;
}

PyObject *call_run(PyObject *(*body)(call *, PyObject *), PyObject *args)
{
    call c = {0}, *outer = current;
    current = &c;
    PyObject *result = body(&c, args);
    while (c.cleanups) {
        cleanup *first = c.cleanups;
        c.cleanups = first->next;
        if (first->release)
            first->release(first->value);
        PyMem_Free(first);
    }
    current = outer;
    return result;
}

void *call_alloc(call *c, size_t count, size_t size)
{
    size_t bytes = 0;
    bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < PY_SSIZE_T_MAX;
    cleanup *added = fits ? PyMem_Calloc(1, sizeof *added + bytes) : NULL;
    if (!added)
        return PyErr_NoMemory();
    added->next = c->cleanups;
    c->cleanups = added;
    return added->memory;
}

bool call_defer(call *c, void (*release)(void *), void *value)
{
    if (!call_alloc(c, 0, 0)) {
        release(value);
        return false;
    }
    c->cleanups->release = release;
    c->cleanups->value = value;
    return true;
}

static void release_object(void *object)
{
    Py_DecRef(object);
}

PyObject *call_keep(call *c, PyObject *owned)
{
    return owned && call_defer(c, release_object, owned) ? owned : NULL;
}

static void release_buffer(void *buffer)
{
    PyBuffer_Release(buffer);
}

Py_buffer *call_buffer(call *c, PyObject *exporter, int flags)
{
    Py_buffer *buffer = call_alloc(c, 1, sizeof *buffer);
    if (!buffer || PyObject_GetBuffer(exporter, buffer, flags) < 0)
        return NULL;
    return call_defer(c, release_buffer, buffer) ? buffer : NULL;
}

static void raise_error(const char *status, const char *text)
{
    /* The import can run finalizers, whose calls would replace the library's message. */
    PyObject *message = PyBytes_FromString(text);
    PyObject *errors = message ? PyImport_ImportModule("kvkeep.errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "error_for", "sO", status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_DecRef(error);
    Py_DecRef(errors);
    Py_DecRef(message);
}

bool refuse(const char *status, const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    PyErr_Clear();
    raise_error(status, message);
    return false;
}

bool succeeded(kvk_status status)
{
    if (status != KVK_OK && !PyErr_Occurred())
        raise_error(kvk_status_name(status), kvk_error());
    return !PyErr_Occurred();
}

void call_release_gil(call *c)
{
    c->thread = PyEval_SaveThread();
}

kvk_status call_take_gil(call *c, kvk_status status)
{
    PyEval_RestoreThread(c->thread);
    c->thread = NULL;
    return status;
}
