/* Opening and looking after a whole store. */
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "members.h"
#include "module.h"

static const member open_options[] = {
    MEMBER(kvk_open_options, access, U32),         MEMBER(kvk_open_options, durability, U32),
    MEMBER(kvk_open_options, mode, U32),           MEMBER(kvk_open_options, timeout_ms, I64),
    MEMBER(kvk_open_options, allow_network, BOOL), {0}};

FUNCTION(open)
{
    PyObject *given_path, *given, *object;
    const char *path = NULL;
    kvk_open_options options = kvk_open_options_init();
    options.waiting = waiting_of_call();
    kvk_store *store = NULL;
    if (!PyArg_ParseTuple(args, "OO", &given_path, &given) || !path_from(c, given_path, &path) ||
        !members_from(c, given, open_options, &options) ||
        !RUN(c, kvk_open(path, &options, &store)) || !(object = store_wrap(c, store)))
        return NULL;
    return Py_BuildValue("ON", object, PyUnicode_DecodeFSDefault(kvk_store_path(store)));
}

FUNCTION(compact)
{
    PyObject *given_path, *given, *callable;
    const char *path = NULL;
    kvk_open_options options = kvk_open_options_init();
    options.waiting = waiting_of_call();
    if (!PyArg_ParseTuple(args, "OOO", &given_path, &given, &callable) ||
        !path_from(c, given_path, &path) || !members_from(c, given, open_options, &options))
        return NULL;
    kvk_progress progress = progress_to(c, callable);
    return RUN(c, kvk_compact(path, &options, &progress)) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(sync)
{
    PyObject *object;
    kvk_store *store;
    if (!PyArg_ParseTuple(args, "O", &object) || !(store = store_of(c, object)) ||
        !RUN(c, kvk_sync(store)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(wait)
{
    PyObject *object, *given_name, *given_revision;
    kvk_store *store;
    const char *name = NULL;
    long long timeout_ms = 0;
    int64_t revision = 0, latest = 0;
    if (!PyArg_ParseTuple(args, "OOOL", &object, &given_name, &given_revision, &timeout_ms) ||
        !(store = store_of(c, object)) || !name_from(c, given_name, &name) ||
        !count_from(given_revision, "the revision", &revision) ||
        !RUN(c, kvk_wait(store, name, revision, timeout_ms, &latest)))
        return NULL;
    return PyLong_FromLongLong(latest);
}

FUNCTION(set_budget)
{
    PyObject *object, *given;
    kvk_store *store;
    int64_t bytes = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !count_from(given, "the budget", &bytes) || !RUN(c, kvk_set_budget(store, (uint64_t)bytes)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(set_margin)
{
    PyObject *object, *given;
    kvk_store *store;
    int64_t bytes = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !optional_count_from(given, "the margin", &bytes) || !RUN(c, kvk_set_margin(store, bytes)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(gc)
{
    static const member table[] = {MEMBER(kvk_gc_options, max_bytes, I64),
                                   MEMBER(kvk_gc_options, older_than_ms, I64),
                                   MEMBER(kvk_gc_options, dry_run, BOOL),
                                   {0}};
    PyObject *object, *given, *dropped;
    kvk_store *store;
    kvk_gc_options options = kvk_gc_options_init();
    uint64_t live_bytes = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !members_from(c, given, table, &options) || !(dropped = collect_drops(c, &options.drops)) ||
        !RUN(c, kvk_gc(store, &options, &live_bytes)))
        return NULL;
    return Py_BuildValue("OK", dropped, (unsigned long long)live_bytes);
}

FUNCTION(backup)
{
    PyObject *object, *given_path, *callable;
    kvk_store *store;
    const char *path = NULL;
    if (!PyArg_ParseTuple(args, "OOO", &object, &given_path, &callable) ||
        !(store = store_of(c, object)) || !path_from(c, given_path, &path))
        return NULL;
    kvk_progress progress = progress_to(c, callable);
    return RUN(c, kvk_backup(store, path, &progress)) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(verify)
{
    PyObject *object, *names, *callable, *problems;
    kvk_store *store;
    int repair = 0;
    kvk_verify_options options = kvk_verify_options_init();
    if (!PyArg_ParseTuple(args, "OOpO", &object, &names, &repair, &callable) ||
        !(store = store_of(c, object)) || !(problems = collect_problems(c, &options)))
        return NULL;
    if (names != Py_None && !(options.sessions = array_from(c, names, sizeof(char *), name_from,
                                                            &options.session_count)))
        return NULL;
    options.progress = progress_to(c, callable);
    kvk_status status = UNLOCKED(c, (repair ? kvk_repair : kvk_verify)(store, &options));
    bool listed = !repair && status == KVK_DAMAGED && PyList_Size(problems) > 0;
    return succeeded(listed ? KVK_OK : status) ? Py_NewRef(problems) : NULL;
}

PyMethodDef store_functions[] = {
    METHOD(open),       METHOD(compact), METHOD(sync),   METHOD(wait),   METHOD(set_budget),
    METHOD(set_margin), METHOD(gc),      METHOD(backup), METHOD(verify), {0}};
