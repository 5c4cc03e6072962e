/* Finding a session by the name that a caller gave. */
#ifndef KVK_STORAGE_INDEX_LOOKUP_H
#define KVK_STORAGE_INDEX_LOOKUP_H

#include "base/arguments.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"

static inline kvk_status session_name_check(const char *name)
{
    return name_check(name, "the session's name");
}

kvk_status fail_no_session(const char *name);
kvk_status fail_name_taken(const char *name);

/* Loads a session that must exist. Failures name it. */
kvk_status session_find(txn *in, const char *name, arena *memory, stored_session *found);

void names_sort(const char **names, size_t count);

/* All names, in byte order. */
kvk_status session_names(txn *in, arena *memory, const char *const **names, size_t *count);

/* Visits every name in byte order, each with memory of its own. */
typedef kvk_status session_visitor(txn *in, const char *name, arena *memory, void *context);
kvk_status sessions_visit(txn *in, session_visitor *visit, void *context);

#endif
