/* Tables of a struct's plain members, which go to and from a dict under the same names. A new
 * option of the library needs only a line in its table. */
#ifndef PYTHON_MEMBERS_H
#define PYTHON_MEMBERS_H

#include "call.h"

typedef enum member_kind {
    MEMBER_BOOL,
    MEMBER_U32,
    MEMBER_U64,
    MEMBER_I64, /* None is KVK_UNSET */
    MEMBER_TEXT
} member_kind;

typedef struct member {
    const char *name; /* NULL ends a table */
    size_t offset;
    member_kind kind;
} member;

#define MEMBER(type, name, kind)                                                                   \
    {                                                                                              \
#name, offsetof(type, name), MEMBER_##kind                                                 \
    }

/* A key that is missing or None leaves its member as it is. */
bool members_from(call *c, PyObject *dict, const member *table, void *into);

PyObject *members_to_python(const member *table, const void *from);

#endif
