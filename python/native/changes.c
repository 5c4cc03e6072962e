/* The functions that change sessions. */
#include "callbacks.h"
#include "from_python.h"
#include "handles.h"
#include "module.h"
#include "to_python.h"
#include "update.h"

static bool own_update_from(call *c, PyObject *given, void *into)
{
    return update_from(c, given, NULL, into);
}

FUNCTION(append)
{
    PyObject *object, *given, *dropped;
    kvk_store *store;
    kvk_update *updates;
    kvk_change *changes;
    kvk_drops drops;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !(updates = array_from(c, given, sizeof *updates, own_update_from, &count)) ||
        !(changes = call_alloc(c, count, sizeof *changes)) || !(dropped = collect_drops(c, &drops)))
        return NULL;
    if (count > 0) {
        updates[0].drops = drops;
        if (!RUN(c, kvk_append_many(store, updates, count, changes)))
            return NULL;
    }
    return Py_BuildValue("NO", list_of(changes, count, sizeof *changes, change_to_python), dropped);
}

FUNCTION(save)
{
    PyObject *object, *given_prompt, *given_base, *given_update, *dropped;
    kvk_store *store;
    kvk_prompt prompt;
    kvk_base base;
    kvk_update update;
    kvk_change change;
    if (!PyArg_ParseTuple(args, "OOOO", &object, &given_prompt, &given_base, &given_update) ||
        !(store = store_of(c, object)) || !prompt_from(c, given_prompt, &prompt) ||
        !base_from(c, given_base, &base) || !update_from(c, given_update, prompt.layout, &update) ||
        !(dropped = collect_drops(c, &update.drops)) ||
        !RUN(c, kvk_save(store, &prompt, &base, &update, &change)))
        return NULL;
    return Py_BuildValue("NNO", base_to_python(&base), change_to_python(&change), dropped);
}

FUNCTION(fork)
{
    PyObject *object, *given_from, *given_to, *given_position;
    kvk_store *store;
    const char *from = NULL, *to = NULL;
    int64_t position = 0;
    if (!PyArg_ParseTuple(args, "OOOO", &object, &given_from, &given_to, &given_position) ||
        !(store = store_of(c, object)) || !name_from(c, given_from, &from) ||
        !name_from(c, given_to, &to) ||
        !optional_count_from(given_position, "the position", &position) ||
        !RUN(c, kvk_fork(store, from, to, position, NULL, NULL)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(rename)
{
    PyObject *object, *given_from, *given_to;
    kvk_store *store;
    const char *from = NULL, *to = NULL;
    if (!PyArg_ParseTuple(args, "OOO", &object, &given_from, &given_to) ||
        !(store = store_of(c, object)) || !name_from(c, given_from, &from) ||
        !name_from(c, given_to, &to) || !RUN(c, kvk_rename(store, from, to)))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(delete)
{
    PyObject *object, *given;
    kvk_store *store;
    const char *const *names;
    size_t count = 0;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !(names = array_from(c, given, sizeof *names, name_from, &count)) ||
        (count > 0 && !RUN(c, kvk_delete(store, names, count))))
        return NULL;
    return Py_NewRef(Py_None);
}

FUNCTION(delete_scope)
{
    PyObject *object, *given, *dropped;
    kvk_store *store;
    const char *scope = NULL;
    kvk_drops drops;
    if (!PyArg_ParseTuple(args, "OO", &object, &given) || !(store = store_of(c, object)) ||
        !text_from(c, given, "the scope", &scope) || !(dropped = collect_drops(c, &drops)) ||
        !RUN(c, kvk_delete_scope(store, scope, &drops)))
        return NULL;
    return Py_NewRef(dropped);
}

PyMethodDef change_functions[] = {
    METHOD(append), METHOD(save),         METHOD(fork), METHOD(rename),
    METHOD(delete), METHOD(delete_scope), {0}};
