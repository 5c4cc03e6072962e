#include "members.h"

#include "from_python.h"
#include "to_python.h"

static bool member_from(call *c, PyObject *value, const member *one, void *into)
{
    switch (one->kind) {
    case MEMBER_BOOL:
        return bool_from(value, into);
    case MEMBER_U32:
        return uint32_from(value, one->name, into);
    case MEMBER_TEXT:
        return text_from(c, value, one->name, into);
    default:
        return count_from(value, one->name, into);
    }
}

bool members_from(call *c, PyObject *dict, const member *table, void *into)
{
    for (; table->name; table++) {
        PyObject *value = item_of(c, dict, table->name);
        if (!value)
            return false;
        if (value != Py_None && !member_from(c, value, table, (char *)into + table->offset))
            return false;
    }
    return true;
}

static PyObject *member_to_python(member_kind kind, const void *from)
{
    switch (kind) {
    case MEMBER_BOOL:
        return PyBool_FromLong(*(const bool *)from);
    case MEMBER_U32:
        return PyLong_FromUnsignedLong(*(const uint32_t *)from);
    case MEMBER_U64:
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)from);
    case MEMBER_TEXT:
        return text_to_python(*(const char *const *)from);
    default:
        return count_to_python(*(const int64_t *)from);
    }
}

PyObject *members_to_python(const member *table, const void *from)
{
    PyObject *dict = PyDict_New();
    for (; dict && table->name; table++) {
        PyObject *value = member_to_python(table->kind, (const char *)from + table->offset);
        if (!value || PyDict_SetItemString(dict, table->name, value) < 0)
            Py_CLEAR(dict);
        Py_DecRef(value);
    }
    return dict;
}
