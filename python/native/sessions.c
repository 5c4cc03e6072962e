/* Describing a session of a snapshot. */
#include "from_python.h"
#include "handles.h"
#include "members.h"
#include "module.h"
#include "to_python.h"

static const member session_members[] = {
    MEMBER(kvk_session, name, TEXT),           MEMBER(kvk_session, seq_len, I64),
    MEMBER(kvk_session, position, I64),        MEMBER(kvk_session, revision, I64),
    MEMBER(kvk_session, epoch, I64),           MEMBER(kvk_session, sinks, I64),
    MEMBER(kvk_session, inexact_from, I64),    MEMBER(kvk_session, state_position, I64),
    MEMBER(kvk_session, resume_position, I64), MEMBER(kvk_session, has_ids, BOOL),
    MEMBER(kvk_session, bytes, U64),           MEMBER(kvk_session, created_ms, I64),
    MEMBER(kvk_session, changed_ms, I64),      MEMBER(kvk_session, used_ms, I64),
    MEMBER(kvk_session, scope, TEXT),          MEMBER(kvk_session, pinned, BOOL),
    MEMBER(kvk_session, unnamed, BOOL),        MEMBER(kvk_session, checkpoint_count, U64),
    MEMBER(kvk_session, max_checkpoints, U64), {0}};
_Static_assert(sizeof(size_t) == sizeof(uint64_t), "the table reads size_t as 64 bits");

static const kvk_session *only_session(call *c, PyObject *args)
{
    PyObject *object;
    return PyArg_ParseTuple(args, "O", &object) ? session_of(c, object) : NULL;
}

FUNCTION(describe)
{
    const kvk_session *session = only_session(c, args);
    if (!session)
        return NULL;
    return Py_BuildValue("{sNsNsNsN}", "fields", members_to_python(session_members, session),
                         "model", model_to_python(&session->model), "layout",
                         layout_to_python(&session->layout), "history",
                         history_to_python(&session->history));
}

FUNCTION(find_at)
{
    PyObject *object, *given;
    const kvk_session *session, *earlier = NULL;
    int64_t position = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) ||
        !count_from(given, "the position", &position) || !(session = session_of(c, object)) ||
        !RUN(c, kvk_find_at(session, position, &earlier)))
        return NULL;
    return session_wrap(object, earlier);
}

FUNCTION(check)
{
    PyObject *object, *given_model, *given_layout;
    const kvk_session *session;
    const kvk_model *model = NULL;
    const kvk_layout *layout = NULL;
    if (!PyArg_ParseTuple(args, "OOO", &object, &given_model, &given_layout) ||
        !model_from(c, given_model, &model) || !layout_from(c, given_layout, &layout) ||
        !(session = session_of(c, object)) || !RUN(c, kvk_check(session, model, layout)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(held)
{
    PyObject *object, *given;
    const kvk_session *session;
    uint32_t layer = 0;
    kvk_ranges held;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) ||
        !uint32_from(given, "the layer", &layer) || !(session = session_of(c, object)) ||
        !succeeded(kvk_held(session, layer, &held)))
        return NULL;
    return ranges_to_python(&held);
}

FUNCTION(shared_bytes)
{
    const kvk_session *session = only_session(c, args);
    uint64_t bytes = 0;
    if (!session || !RUN(c, kvk_shared_bytes(session, &bytes)))
        return NULL;
    return PyLong_FromUnsignedLongLong(bytes);
}

FUNCTION(read_spans)
{
    const kvk_session *session = only_session(c, args);
    const kvk_span *spans = NULL;
    size_t count = 0;
    if (!session || !RUN(c, kvk_read_spans(session, &spans, &count)))
        return NULL;
    return list_of(spans, count, sizeof *spans, span_to_python);
}

FUNCTION(read_metadata)
{
    const kvk_session *session = only_session(c, args);
    const kvk_field *fields = NULL;
    size_t count = 0;
    if (!session || !RUN(c, kvk_read_metadata(session, &fields, &count)))
        return NULL;
    return list_of(fields, count, sizeof *fields, field_to_python);
}

static PyObject *checkpoint_to_python(const void *item)
{
    const kvk_checkpoint *checkpoint = item;
    return Py_BuildValue("LN", (long long)checkpoint->position, text_to_python(checkpoint->label));
}

FUNCTION(read_checkpoints)
{
    const kvk_session *session = only_session(c, args);
    const kvk_checkpoint *checkpoints = NULL;
    size_t count = 0;
    if (!session || !RUN(c, kvk_read_checkpoints(session, &checkpoints, &count)))
        return NULL;
    return list_of(checkpoints, count, sizeof *checkpoints, checkpoint_to_python);
}

PyMethodDef session_functions[] = {
    METHOD(describe),      METHOD(find_at),          METHOD(check),
    METHOD(held),          METHOD(shared_bytes),     METHOD(read_spans),
    METHOD(read_metadata), METHOD(read_checkpoints), {0}};
