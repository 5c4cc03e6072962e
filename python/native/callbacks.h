/* The library's callbacks. Each takes the GIL, and leaves any exception for the call to raise. */
#ifndef PYTHON_CALLBACKS_H
#define PYTHON_CALLBACKS_H

#include "call.h"

/* Runs signal handlers, and the current call's `progress` unless that is NULL or None. */
kvk_progress progress_of_call(void);

/* Makes `callable` the call's progress, and returns the above. */
kvk_progress progress_to(call *c, PyObject *callable);

/* Runs signal handlers while a call waits for another writer. */
kvk_waiting waiting_of_call(void);

/* Calls `callable` with each layer's number. */
kvk_arrivals arrivals_to(PyObject *callable);

/* Makes a dict, which lasts as long as the call, and has `drops` fill it. */
PyObject *collect_drops(call *c, kvk_drops *drops);

/* The same with a list of (session, message). */
PyObject *collect_problems(call *c, kvk_verify_options *options);

/* A kvkeep.Source of tensors with this layout, or None. */
bool source_from(call *c, PyObject *given, const kvk_layout *layout, const kvk_source **source);

/* None, or a callable that takes a session of the snapshot, and returns None or the status word and
 * the message with which to pass it over. */
bool loader_from(call *c, PyObject *given, PyObject *snapshot, const kvk_loader **loader);

#endif
