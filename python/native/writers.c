/* Writing in the background. */
#include "handles.h"
#include "members.h"
#include "module.h"
#include "update.h"

FUNCTION(writer_open)
{
    static const member table[] = {
        MEMBER(kvk_writer_options, memory, U64), MEMBER(kvk_writer_options, delay_ms, I64), {0}};
    PyObject *object, *given;
    kvk_store *store;
    kvk_writer_options options = kvk_writer_options_init();
    kvk_writer *writer = NULL;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !members_from(c, given, table, &options) ||
        !RUN(c, kvk_writer_open(store, &options, &writer)))
        return NULL;
    return Py_XNewRef(writer_wrap(c, writer));
}

FUNCTION(writer_append)
{
    PyObject *object, *given;
    kvk_writer *writer;
    kvk_update update;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(writer = writer_of(c, object)) ||
        !update_from(c, given, NULL, &update))
        return NULL;
    /* The library refuses a callback here, which is right only if the caller gave one. */
    if (c->progress == Py_None)
        update.progress = (kvk_progress){0};
    return RUN(c, kvk_writer_append(writer, &update)) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(writer_flush)
{
    PyObject *object;
    kvk_writer *writer;
    if (!PyArg_ParseTuple(args, "O", &object) || !(writer = writer_of(c, object)) ||
        !RUN(c, kvk_writer_flush(writer)))
        return NULL;
    return Py_NewRef(Py_None);
}

PyMethodDef writer_functions[] = {
    METHOD(writer_open), METHOD(writer_append), METHOD(writer_flush), {0}};
