/* Beginning snapshots, and finding what is in them. */
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "members.h"
#include "module.h"
#include "to_python.h"

static bool read_options_from(call *c, PyObject *given, kvk_read_options *options)
{
    static const member table[] = {MEMBER(kvk_read_options, skip_checksums, BOOL),
                                   MEMBER(kvk_read_options, threads, U32),
                                   MEMBER(kvk_read_options, finite_only, BOOL),
                                   {0}};
    *options = kvk_read_options_init();
    options->progress = progress_of_call();
    return members_from(c, given, table, options);
}

static PyObject *reuse_to_python(PyObject *snapshot, const kvk_reuse *reuse)
{
    PyObject *session =
        reuse->session ? session_wrap(snapshot, reuse->session) : Py_NewRef(Py_None);
    return Py_BuildValue("LNiNNL", (long long)reuse->tokens, session, (int)reuse->reason,
                         text_to_python(reuse->why), base_to_python(&reuse->base),
                         (long long)reuse->agreed);
}

FUNCTION(snapshot)
{
    PyObject *object, *given, *progress;
    kvk_store *store;
    kvk_read_options options;
    kvk_snapshot *snapshot = NULL;
    if (!PyArg_ParseTuple(args, "OOO", &object, &given, &progress) ||
        !(store = store_of(c, object)) || !read_options_from(c, given, &options) ||
        !RUN(c, kvk_snapshot_begin(store, &options, &snapshot)))
        return NULL;
    return Py_XNewRef(snapshot_wrap(c, snapshot, progress));
}

FUNCTION(restore)
{
    PyObject *object, *given, *load;
    kvk_snapshot *snapshot;
    kvk_prompt prompt;
    const kvk_loader *loader = NULL;
    const kvk_reuse *reuse = NULL;
    if (!PyArg_ParseTuple(args, "OOO", &object, &given, &load) || !prompt_from(c, given, &prompt) ||
        !(snapshot = snapshot_of(c, object)) || !loader_from(c, load, object, &loader) ||
        !RUN(c, kvk_restore(snapshot, &prompt, loader, &reuse)))
        return NULL;
    return reuse_to_python(object, reuse);
}

FUNCTION(match)
{
    PyObject *object, *given;
    kvk_snapshot *snapshot;
    kvk_prompt prompt;
    const kvk_reuse *reuse = NULL;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !prompt_from(c, given, &prompt) ||
        !(snapshot = snapshot_of(c, object)) || !RUN(c, kvk_match(snapshot, &prompt, &reuse)))
        return NULL;
    return reuse_to_python(object, reuse);
}

static kvk_snapshot *only_snapshot(call *c, PyObject *args)
{
    PyObject *object;
    return PyArg_ParseTuple(args, "O", &object) ? snapshot_of(c, object) : NULL;
}

static PyObject *counter_to_python(const void *item)
{
    return PyLong_FromUnsignedLongLong(*(const uint64_t *)item);
}

static PyObject *counters_to_python(const kvk_counters *counters)
{
    static const member table[] = {MEMBER(kvk_counters, resumes, U64),
                                   MEMBER(kvk_counters, tokens_asked, U64),
                                   MEMBER(kvk_counters, tokens_reused, U64),
                                   MEMBER(kvk_counters, evictions, U64),
                                   MEMBER(kvk_counters, shortenings, U64),
                                   MEMBER(kvk_counters, evicted_bytes, U64),
                                   MEMBER(kvk_counters, damage, U64),
                                   MEMBER(kvk_counters, bytes_written, U64),
                                   {0}};
    return Py_BuildValue(
        "NN", members_to_python(table, counters),
        tuple_of(counters->reasons, KVK_UNSOUND + 1, sizeof *counters->reasons, counter_to_python));
}

FUNCTION(usage)
{
    static const member table[] = {
        MEMBER(kvk_usage, sessions, U64),   MEMBER(kvk_usage, live_bytes, U64),
        MEMBER(kvk_usage, file_bytes, U64), MEMBER(kvk_usage, format_version, U32),
        MEMBER(kvk_usage, budget, U64),     MEMBER(kvk_usage, disk_bytes, U64),
        MEMBER(kvk_usage, margin, U64),     {0}};
    kvk_snapshot *snapshot = only_snapshot(c, args);
    const kvk_usage *usage = NULL;
    if (!snapshot || !RUN(c, kvk_store_usage(snapshot, &usage)))
        return NULL;
    return Py_BuildValue("NN", members_to_python(table, usage),
                         counters_to_python(usage->counters));
}

static PyObject *process_to_python(const void *item)
{
    static const member table[] = {MEMBER(kvk_process, pid, I64),
                                   MEMBER(kvk_process, own_pid, I64),
                                   MEMBER(kvk_process, writing, BOOL),
                                   MEMBER(kvk_process, unregistered, BOOL),
                                   MEMBER(kvk_process, snapshots, U64),
                                   MEMBER(kvk_process, commits_behind, U64),
                                   {0}};
    return members_to_python(table, *(const kvk_process *const *)item);
}

FUNCTION(processes)
{
    kvk_snapshot *snapshot = only_snapshot(c, args);
    const kvk_process *const *processes = NULL;
    size_t count = 0;
    if (!snapshot || !RUN(c, kvk_list_processes(snapshot, &processes, &count)))
        return NULL;
    return list_of(processes, count, sizeof(kvk_process *), process_to_python);
}

static PyObject *name_to_python(const void *item)
{
    return text_to_python(*(const char *const *)item);
}

FUNCTION(names)
{
    kvk_snapshot *snapshot = only_snapshot(c, args);
    const char *const *names = NULL;
    size_t count = 0;
    if (!snapshot || !RUN(c, kvk_list(snapshot, &names, &count)))
        return NULL;
    return list_of(names, count, sizeof *names, name_to_python);
}

FUNCTION(scope_names)
{
    PyObject *object, *given;
    kvk_snapshot *snapshot;
    const char *scope = NULL;
    const char *const *names = NULL;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(snapshot = snapshot_of(c, object)) ||
        !text_from(c, given, "the scope", &scope) ||
        !RUN(c, kvk_list_scope(snapshot, scope, &names, &count)))
        return NULL;
    return list_of(names, count, sizeof *names, name_to_python);
}

FUNCTION(find)
{
    PyObject *object, *given;
    kvk_snapshot *snapshot;
    const char *name = NULL;
    const kvk_session *session = NULL;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(snapshot = snapshot_of(c, object)) ||
        !name_from(c, given, &name) || !RUN(c, kvk_find(snapshot, name, &session)))
        return NULL;
    return session_wrap(object, session);
}

PyMethodDef snapshot_functions[] = {METHOD(snapshot),    METHOD(restore),   METHOD(match),
                                    METHOD(usage),       METHOD(processes), METHOD(names),
                                    METHOD(scope_names), METHOD(find),      {0}};
