/* Finding a session by the name that a caller gave. */
#ifndef KVK_SESSION_LOOKUP_H
#define KVK_SESSION_LOOKUP_H

#include "core/arguments.h"
#include "storage/header.h"

static inline kvk_status session_name_check(const char *name)
{
    return name_check(name, "the session's name");
}

kvk_status fail_no_session(const char *name);

/* Loads a session that must exist. Failures name it. */
kvk_status session_find(txn *in, const char *name, arena *memory, stored_session *found);

void names_sort(const char **names, size_t count);

/* All names, in byte order. */
kvk_status session_names(txn *in, arena *memory, const char *const **names, size_t *count);

/* Gives a session a new revision, and writes its header. */
kvk_status session_touch(txn *in, stored_session *changed);

/* Deletes the session with this name, sound or not. */
kvk_status session_delete(txn *in, const char *name);

#endif
