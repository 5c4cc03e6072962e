/* kvkeep_remote.h. Without that library, the table is empty. */
#include "module.h"

#ifdef KVKEEP_REMOTE
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "members.h"

#include <kvkeep_remote.h>

#define CAPSULE "kvkeep.Remote"

/* It may wait a second for a renewal of the keys to stop. */
static void close_remote(PyObject *capsule)
{
    kvk_remote *remote = PyCapsule_GetPointer(capsule, CAPSULE);
    PyThreadState *thread = PyEval_SaveThread();
    kvk_remote_close(remote);
    PyEval_RestoreThread(thread);
}

FUNCTION(remote_open)
{
    static const member table[] = {MEMBER(kvk_remote_options, endpoint, TEXT),
                                   MEMBER(kvk_remote_options, region, TEXT),
                                   MEMBER(kvk_remote_options, access_key_id, TEXT),
                                   MEMBER(kvk_remote_options, secret_access_key, TEXT),
                                   MEMBER(kvk_remote_options, session_token, TEXT),
                                   MEMBER(kvk_remote_options, ca_bundle, TEXT),
                                   MEMBER(kvk_remote_options, timeout_ms, I64),
                                   MEMBER(kvk_remote_options, retries, U32),
                                   MEMBER(kvk_remote_options, connections, U32),
                                   {0}};
    PyObject *given_url, *given;
    const char *url = NULL;
    kvk_remote_options options = kvk_remote_options_init();
    kvk_remote *remote = NULL;
    if (!PyArg_ParseTuple(args, "OO", &given_url, &given) ||
        !text_from(c, given_url, "the URL", &url) || !members_from(c, given, table, &options) ||
        !RUN(c, kvk_remote_open(url, &options, &remote)))
        return NULL;
    PyObject *capsule = PyCapsule_New(remote, CAPSULE, close_remote);
    if (!capsule)
        kvk_remote_close(remote);
    return capsule;
}

/* It takes a session's name, or a prompt if there is a function for that. */
static PyObject *transfer(call *c, PyObject *args, __typeof__(kvk_push) *function,
                          __typeof__(kvk_push_prefix) *by_prefix)
{
    static const member table[] = {MEMBER(kvk_sync_options, force, BOOL),
                                   MEMBER(kvk_sync_options, follow, BOOL),
                                   MEMBER(kvk_sync_options, repair, BOOL),
                                   MEMBER(kvk_sync_options, wait_ms, I64),
                                   {0}};
    PyObject *object, *capsule, *given_name, *given, *callable, *dropped;
    kvk_store *store;
    kvk_remote *remote;
    const char *name = NULL;
    kvk_sync_options options = kvk_sync_options_init();
    kvk_prompt prompt;
    kvk_transfer done;
    if (!PyArg_ParseTuple(args, "OOOOO", &object, &capsule, &given_name, &given, &callable) ||
        !(store = store_of(c, object)) || !(remote = PyCapsule_GetPointer(capsule, CAPSULE)) ||
        !(by_prefix && PyDict_Check(given_name) ? prompt_from(c, given_name, &prompt)
                                                : name_from(c, given_name, &name)) ||
        !members_from(c, given, table, &options) || !(dropped = collect_drops(c, &options.drops)))
        return NULL;
    options.progress = progress_to(c, callable);
    if (!RUN(c, by_prefix && !name ? by_prefix(remote, store, &prompt, &options, &done)
                                   : function(remote, store, name, &options, &done)))
        return NULL;
    return Py_BuildValue("sNKKLLO", kvk_outcome_name(done.outcome),
                         PyUnicode_DecodeUTF8(done.why, (Py_ssize_t)strlen(done.why), "replace"),
                         (unsigned long long)done.bytes, (unsigned long long)done.objects,
                         (long long)done.position, (long long)done.revision, dropped);
}

FUNCTION(push)
{
    return transfer(c, args, kvk_push, kvk_push_prefix);
}

FUNCTION(pull)
{
    return transfer(c, args, kvk_pull, NULL);
}

FUNCTION(remote_fetch)
{
    return transfer(c, args, kvk_remote_fetch, kvk_remote_fetch_prefix);
}

FUNCTION(remote_ping)
{
    PyObject *capsule;
    kvk_remote *remote;
    if (!PyArg_ParseTuple(args, "O", &capsule) ||
        !(remote = PyCapsule_GetPointer(capsule, CAPSULE)))
        return NULL;
    return RUN(c, kvk_remote_ping(remote)) ? Py_NewRef(Py_None) : NULL;
}

static bool add_session(void *list, const kvk_remote_session *session)
{
    call_take_gil(call_current(), KVK_OK);
    const char *problem = session->problem;
    PyObject *item =
        Py_BuildValue("NsLLKLN", PyUnicode_DecodeFSDefault(session->name), session->model,
                      (long long)session->position, (long long)session->seq_len,
                      (unsigned long long)session->bytes, (long long)session->pushed_ms,
                      problem ? PyUnicode_DecodeFSDefault(problem) : Py_NewRef(Py_None));
    bool added = item && PyList_Append(list, item) == 0 && PyErr_CheckSignals() == 0;
    Py_DecRef(item);
    call_release_gil(call_current());
    return added;
}

FUNCTION(remote_list)
{
    PyObject *capsule, *list;
    kvk_remote *remote;
    if (!PyArg_ParseTuple(args, "O", &capsule) ||
        !(remote = PyCapsule_GetPointer(capsule, CAPSULE)) || !(list = call_keep(c, PyList_New(0))))
        return NULL;
    kvk_remote_listener listener = {add_session, list};
    return RUN(c, kvk_remote_list(remote, &listener)) ? Py_NewRef(list) : NULL;
}

FUNCTION(remote_delete)
{
    PyObject *capsule, *given_name;
    kvk_remote *remote;
    const char *name = NULL;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &given_name) ||
        !(remote = PyCapsule_GetPointer(capsule, CAPSULE)) || !name_from(c, given_name, &name))
        return NULL;
    return RUN(c, kvk_remote_delete(remote, name)) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(remote_gc)
{
    static const member table[] = {MEMBER(kvk_remote_gc_options, grace_ms, I64),
                                   MEMBER(kvk_remote_gc_options, max_bytes, I64),
                                   MEMBER(kvk_remote_gc_options, older_than_ms, I64),
                                   MEMBER(kvk_remote_gc_options, dry_run, BOOL),
                                   {0}};
    static const member counts[] = {MEMBER(kvk_collection, sessions, U64),
                                    MEMBER(kvk_collection, kept_objects, U64),
                                    MEMBER(kvk_collection, kept_bytes, U64),
                                    MEMBER(kvk_collection, removed_objects, U64),
                                    MEMBER(kvk_collection, removed_bytes, U64),
                                    MEMBER(kvk_collection, retained_bytes, U64),
                                    {0}};
    PyObject *capsule, *given, *callable, *dropped;
    kvk_remote *remote;
    kvk_remote_gc_options options = kvk_remote_gc_options_init();
    kvk_collection collection;
    if (!PyArg_ParseTuple(args, "OOO", &capsule, &given, &callable) ||
        !(remote = PyCapsule_GetPointer(capsule, CAPSULE)) ||
        !members_from(c, given, table, &options) || !(dropped = collect_drops(c, &options.drops)))
        return NULL;
    options.progress = progress_to(c, callable);
    return RUN(c, kvk_remote_gc(remote, &options, &collection))
               ? Py_BuildValue("NO", members_to_python(counts, &collection), dropped)
               : NULL;
}

PyMethodDef remote_functions[] = {METHOD(remote_open),  METHOD(push),        METHOD(pull),
                                  METHOD(remote_fetch), METHOD(remote_list), METHOD(remote_delete),
                                  METHOD(remote_gc),    METHOD(remote_ping), {0}};
#else
PyMethodDef remote_functions[] = {{0}};
#endif
