/* The objects that own the library's handles. A handle that is closed is released only when the
 * last call and the last view that use it have ended. */
#ifndef PYTHON_HANDLES_H
#define PYTHON_HANDLES_H

#include "call.h"

bool handles_add_types(PyObject *module);

/* These take the handle over, even if they fail. The object lasts at least as long as the call. */
PyObject *store_wrap(call *c, kvk_store *store);
PyObject *writer_wrap(call *c, kvk_writer *writer);
PyObject *snapshot_wrap(call *c, kvk_snapshot *snapshot, PyObject *progress);

/* `within` is the snapshot, or another session of it. */
PyObject *session_wrap(PyObject *within, const kvk_session *session);
PyObject *view_wrap(PyObject *within, const void *data, uint64_t bytes);

/* These last as long as the call, which has the snapshot to itself meanwhile. */
kvk_store *store_of(call *c, PyObject *object);
kvk_writer *writer_of(call *c, PyObject *object);
kvk_snapshot *snapshot_of(call *c, PyObject *object);
const kvk_session *session_of(call *c, PyObject *object);

/* Calls `callable` with a session of a snapshot that the call has, and lets it use that meanwhile.
 */
PyObject *session_lend(call *c, PyObject *snapshot, const kvk_session *session, PyObject *callable);

#endif
