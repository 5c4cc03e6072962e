/* One call from Python: all that it borrows, and the release of the GIL.
 *
 * Throughout the extension, false or NULL means that an exception is set. */
#ifndef PYTHON_CALL_H
#define PYTHON_CALL_H

#include <Python.h>

#include <kvkeep.h>
#include <stdio.h>

typedef struct cleanup cleanup;

typedef struct call {
    cleanup *cleanups;
    PyThreadState *thread; /* while the GIL is released */
    int64_t next_poll_ms;
    PyObject *progress;
} call;

/* The call that this thread is making, which is the innermost one in a callback. */
call *call_current(void);

/* Runs `body`, then lets go of all that it borrowed, newest first. */
PyObject *call_run(PyObject *(*body)(call *, PyObject *), PyObject *args);

/* Defines py_NAME for the module's table, and begins its body, which has `c` and `args`. */
#define FUNCTION(name)                                                                             \
    static PyObject *body_##name(call *c, PyObject *args);                                         \
    static PyObject *py_##name(PyObject *module, PyObject *args)                                   \
    {                                                                                              \
        (void)module;                                                                              \
        return call_run(body_##name, args);                                                        \
    }                                                                                              \
    static PyObject *body_##name(call *c __attribute__((unused)), PyObject *args)

#define METHOD(name)                                                                               \
    {                                                                                              \
#name, py_##name, METH_VARARGS, NULL                                                       \
    }

/* Has `release(value)` run when the call ends, or at once if that cannot be arranged. */
bool call_defer(call *c, void (*release)(void *), void *value);

/* These last until the call ends. The memory is zeroed. `owned` is a new reference, or NULL. */
void *call_alloc(call *c, size_t count, size_t size);
PyObject *call_keep(call *c, PyObject *owned);
Py_buffer *call_buffer(call *c, PyObject *exporter, int flags);

/* Sets the exception of kvkeep.errors that has this status word, and returns false. */
bool refuse(const char *status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Raises the library's failure, unless a callback has raised something first. */
bool succeeded(kvk_status status);

void call_release_gil(call *c);
kvk_status call_take_gil(call *c, kvk_status status);

/* Evaluates a function of the library without the GIL. */
#define UNLOCKED(c, expression) (call_release_gil(c), call_take_gil((c), (expression)))
#define RUN(c, expression) succeeded(UNLOCKED(c, expression))

#endif
