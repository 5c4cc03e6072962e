/* Moving a session to and from files and other stores. */
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "members.h"
#include "module.h"
#include "to_python.h"

#include <kvkeep_formats.h>

FUNCTION(copy)
{
    PyObject *given_store, *given_session, *given_name, *callable;
    kvk_store *store;
    const kvk_session *session;
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "OOOO", &given_store, &given_session, &given_name, &callable) ||
        !(store = store_of(c, given_store)) || !(session = session_of(c, given_session)) ||
        !name_from(c, given_name, &name))
        return NULL;
    kvk_progress progress = progress_to(c, callable);
    return RUN(c, kvk_copy(session, store, name, &progress)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *error_to_python(const void *item)
{
    const kvk_tensor_error *error = item;
    return Py_BuildValue("Isddd", error->layer, error->tensor->name, error->max_error,
                         error->rms_error, error->relative_error);
}

FUNCTION(convert)
{
    static const member table[] = {
        MEMBER(kvk_convert_options, tensor, TEXT), MEMBER(kvk_convert_options, dry_run, BOOL), {0}};
    PyObject *given_store, *given_session, *given_name, *dtype, *given, *callable, *dropped;
    kvk_store *store;
    const kvk_session *session;
    const char *name = NULL;
    const kvk_conversion *conversion = NULL;
    kvk_convert_options options = kvk_convert_options_init(0);
    if (!PyArg_ParseTuple(args, "OOOOOO", &given_store, &given_session, &given_name, &dtype, &given,
                          &callable) ||
        !name_from(c, given_name, &name) || !dtype_from(c, dtype, &options.dtype) ||
        !members_from(c, given, table, &options) || !(dropped = collect_drops(c, &options.drops)) ||
        !(store = store_of(c, given_store)) || !(session = session_of(c, given_session)))
        return NULL;
    options.progress = progress_to(c, callable);
    if (!RUN(c, kvk_convert(session, store, name, &options, &conversion)))
        return NULL;
    return Py_BuildValue("KKNO", (unsigned long long)conversion->bytes_before,
                         (unsigned long long)conversion->bytes_after,
                         list_of(conversion->errors, conversion->error_count,
                                 sizeof *conversion->errors, error_to_python),
                         dropped);
}

FUNCTION(export_file)
{
    static const member table[] = {MEMBER(kvk_export_options, format, U32),
                                   MEMBER(kvk_export_options, mode, U32),
                                   MEMBER(kvk_export_options, flash_attention, U32),
                                   MEMBER(kvk_export_options, streams, U32),
                                   MEMBER(kvk_export_options, slot_version, U32),
                                   MEMBER(kvk_export_options, mlx_layout, U32),
                                   MEMBER(kvk_export_options, model, TEXT),
                                   MEMBER(kvk_export_options, layer, I64),
                                   MEMBER(kvk_export_options, tensor, TEXT),
                                   MEMBER(kvk_export_options, range.begin, I64),
                                   MEMBER(kvk_export_options, range.end, I64),
                                   {0}};
    PyObject *object, *given_path, *given, *callable;
    const kvk_session *session;
    const char *path = NULL;
    kvk_export_options options = kvk_export_options_init();
    if (!PyArg_ParseTuple(args, "OOOO", &object, &given_path, &given, &callable) ||
        !path_from(c, given_path, &path) || !members_from(c, given, table, &options) ||
        !(session = session_of(c, object)))
        return NULL;
    options.progress = progress_to(c, callable);
    return RUN(c, kvk_export(session, path, &options)) ? Py_NewRef(Py_None) : NULL;
}

static void close_file(void *file)
{
    kvk_file_close(file);
}

static kvk_file *file_from(call *c, PyObject *given_path, PyObject *given_gguf)
{
    const char *path = NULL, *gguf = NULL;
    kvk_file *file = NULL;
    if (!path_from(c, given_path, &path) || !RUN(c, kvk_file_open(path, &file)) ||
        !call_defer(c, close_file, file))
        return NULL;
    if (given_gguf == Py_None)
        return file;
    return path_from(c, given_gguf, &gguf) && RUN(c, kvk_file_use_gguf(file, gguf)) ? file : NULL;
}

FUNCTION(import_file)
{
    static const member table[] = {MEMBER(kvk_import_options, model, TEXT),
                                   MEMBER(kvk_import_options, scope, TEXT),
                                   MEMBER(kvk_import_options, replace, BOOL),
                                   {0}};
    PyObject *object, *given_name, *path, *gguf, *given, *callable, *dropped;
    kvk_store *store;
    kvk_file *file;
    const char *name = NULL;
    kvk_import_options options = kvk_import_options_init();
    kvk_change change;
    if (!PyArg_ParseTuple(args, "OOOOOO", &object, &given_name, &path, &gguf, &given, &callable) ||
        !(store = store_of(c, object)) || !name_from(c, given_name, &name) ||
        !members_from(c, given, table, &options) || !(dropped = collect_drops(c, &options.drops)) ||
        !(file = file_from(c, path, gguf)))
        return NULL;
    options.progress = progress_to(c, callable);
    if (!RUN(c, kvk_import(store, name, file, &options, &change)))
        return NULL;
    return Py_BuildValue("NO", change_to_python(&change), dropped);
}

PyMethodDef file_functions[] = {
    METHOD(copy), METHOD(convert), METHOD(export_file), METHOD(import_file), {0}};
